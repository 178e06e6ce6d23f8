//! Certificates that were made with the recipe in certs/.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::super::load::Load;
use super::super::{DECLARED_SIZE, ca_bundle, metric, repo_path, run, serves, settle};
use crate::support::namespace::ensure;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

#[test]
fn a_mounted_pair_is_swapped_under_load_and_one_with_the_wrong_key_is_not() {
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    let read = |path: &str| fs::read_to_string(at(path)).unwrap();
    let issue = |name: &str| run(Command::new(repo_path("certs/issue")).arg(at(name)).arg("127.0.0.1"));
    // As the kubelet does it.
    let mount =
        |name: &str| symlink(at(name), at("next")).and_then(|()| fs::rename(at("next"), at("mounted"))).unwrap();
    for name in ["first", "new-ca", "mismatched"] {
        issue(name);
    }
    run(Command::new("cp").arg("-R").args([at("first"), at("renewed")]));
    issue("renewed");
    fs::copy(at("first/tls.key"), at("mismatched/tls.key")).unwrap();

    mount("first");
    let podfit = Turn::take().start_with_flags(&lab::kubeconfig(), &["--cert-dir", at("mounted").to_str().unwrap()]);
    let ns = podfit.namespace(Some("initial"));
    let web = ns.add(deployment("web", 0, pending(DECLARED_SIZE)));
    settle(&web);
    let is_served =
        |name: &str| serves(&podfit.webhook_url().replace("https://", ""), &read(&format!("{name}/tls.crt")));
    let is_trusted = |name: &str| ca_bundle().contains(&read(&format!("{name}/ca.crt")));
    let fault = || metric(&podfit.get("/metrics").body, "podfit_certificate_fault ");

    Load::assert_all_sized(&web, 0, |load| {
        mount("renewed");
        until("the renewed certificate is served", || is_served("renewed"));
        load.await_more();

        mount("new-ca");
        until("the new CA is published", || is_trusted("new-ca"));
        assert!(is_served("renewed"), "the new CA was used before it had been published for a while");
        until("the new CA's certificate is served", || is_served("new-ca"));
        assert!(is_trusted("first"));
        load.await_more();

        mount("mismatched");
        until_eq(fault, 1.0);
        load.await_more();
        assert!(is_served("new-ca") && !is_trusted("mismatched"));
        assert!(podfit.log().contains("tls.key is not the key of tls.crt"));
        mount("new-ca");
        until_eq(fault, 0.0);
    });
}

#[test]
fn a_renewal_that_is_refused_is_reported_while_the_old_certificate_serves() {
    let turn = Turn::take();
    ensure("podfit-system", None);
    let keys = tempfile::tempdir().unwrap();
    run(Command::new(repo_path("certs/issue")).arg(keys.path()).arg("127.0.0.1"));
    // With no key for its CA, podfit wants to replace it.
    let data: Value = ["tls.crt", "tls.key", "ca.crt"]
        .into_iter()
        .map(|name| (name, fs::read_to_string(keys.path().join(name)).unwrap()))
        .collect();
    let metadata = json!({"name": "podfit-webhook-tls", "annotations": {"podfit.dev/format-version": "1"}});
    let secrets = api::collection("Secret", "podfit-system");
    let stored = format!("{secrets}/podfit-webhook-tls");
    api::delete(&stored);
    api::post(&secrets, &json!({"metadata": metadata, "immutable": true, "stringData": data})).unwrap();

    let podfit = turn.start();
    let fault = || metric(&podfit.get("/metrics").body, "podfit_certificate_fault ");
    until_eq(fault, 1.0);
    assert!(podfit.log().contains("cannot store the certificate Secret"));
    api::delete(&stored);
    until_eq(fault, 0.0);
    until("the new certificate is served", || podfit.log().matches("serving a new certificate").count() == 2);
}
