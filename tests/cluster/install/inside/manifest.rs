//! manifests/install.yaml: what it can do, what it may not do, and what it leaves behind.

use std::fs;
use std::process::Command;

use super::super::{DECLARED_SIZE, repo_path, run};
use super::{Install, kubectl_on_manifest, metrics_of};
use crate::support::cli::podfit;
use crate::support::prelude::*;

#[test]
fn it_does_the_main_job_and_an_uninstall_leaves_nothing_in_the_way() {
    let Some(install) = Install::from_manifest() else { return };
    for kind in ["Deployment", "StatefulSet"] {
        install.assert_does_the_main_job(kind);
    }
    let doctor = format!("doctor -n {} -o json", install.shop);
    let verdicts =
        |checks: Value| items(&checks["items"]).iter().skip(5).map(|check| check["result"].clone()).collect::<Vec<_>>();
    assert_eq!(verdicts(podfit(&doctor).json()), ["PASS"; 8]);
    lab::kubectl(&["delete", "clusterrolebinding", "podfit"]);
    until("doctor misses the permissions", || podfit(&doctor).stdout.contains("service account podfit may not list"));
    let log = install.log();
    assert!(log.contains("starting"), "{log}");
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(entry["message"].is_string(), "{line}");
    }
    kubectl_on_manifest(&[
        "delete",
        "--selector=app.kubernetes.io/component!=crds",
        "--ignore-not-found",
        "--timeout=60s",
    ]);
    install.assert_nothing_is_left_in_the_way();
}

#[test]
fn the_image_has_both_tags_and_nothing_but_the_binary_and_root_certificates() {
    if lab::lacks_native_node() {
        return;
    }
    let unpacked = tempfile::tempdir().unwrap();
    let tar = |args: &[&str]| run(Command::new("tar").current_dir(&unpacked).args(args));
    let read = |name: &str| serde_json::from_slice::<Value>(&fs::read(unpacked.path().join(name)).unwrap()).unwrap();
    tar(&["-xf", repo_path("target/podfit-test-image.tar").to_str().unwrap()]);
    let image = read("manifest.json")[0].take();
    let mut tags: Vec<_> = items(&image["RepoTags"]).iter().map(text).collect();
    tags.sort_unstable();
    assert_eq!(tags, ["", "v"].map(|prefix| format!("localhost/podfit:{prefix}{}", env!("CARGO_PKG_VERSION"))));
    assert_eq!(read(text(&image["Config"]))["config"]["User"], "65532:65532");
    let listing: String = items(&image["Layers"]).iter().map(|layer| tar(&["-tf", text(layer)])).collect();
    let files: Vec<_> = listing.lines().filter(|path| !path.ends_with('/')).collect();
    assert_eq!(files, ["etc/ssl/certs/ca-certificates.crt", "podfit"]);
}

#[test]
fn its_account_lacks_what_podfit_does_not_need() {
    let Some(install) = Install::from_manifest() else { return };
    assert!(install.may("update secrets/podfit-webhook-tls --namespace podfit-system"));
    for question in [
        "list secrets",
        "create secrets",
        "get secrets/other --namespace podfit-system",
        "create pods",
        "delete pods",
        "create pods --subresource eviction",
        "get nodes --subresource proxy",
        "get nodes --subresource metrics",
        "patch mutatingwebhookconfigurations/other",
    ] {
        assert!(!install.may(question), "{question}");
    }
}

#[test]
fn a_feature_that_lacks_its_permission_says_so() {
    let Some(install) = Install::from_manifest() else { return };
    // No version can give a running BestEffort pod a request.
    let web = install.add(deployment("web", 1, running("-")));
    web.policy(with(fixed("40m -"), json!({"disruption": "Evict"})));
    web.await_blocked("EvictionRefused");

    lab::install_crd("Worker");
    let owner = with(object("Worker", "own", json!({})), json!({"metadata": {"namespace": install.shop}}));
    let owner = Workload(api::apply(owner).unwrap());
    let replica_set = owner.owning(workload("ReplicaSet", "own", 1, pending(DECLARED_SIZE)));
    api::apply(with(replica_set, json!({"metadata": {"namespace": install.shop}}))).unwrap();
    owner.await_blocked("OwnerUnreadable");
}

#[test]
fn every_metric_that_the_alerts_and_the_dashboard_use_is_served() {
    let Some(install) = Install::from_manifest() else { return };
    let web = install.add(deployment("web", 0, pending(DECLARED_SIZE)));
    web.policy(fixed("50m -"));
    web.await_next_pod("50m 32Mi");
    web.await_blocked("ScaledToZero");
    let files = ["alerts.yaml", "dashboard.json"].map(|name| repo_path("manifests/chart/files").join(name));
    let queries = files.map(|file| fs::read_to_string(file).unwrap()).concat();
    let words = queries.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // The gauges for workloads are off by default. The Grafana test covers them.
    let words = words.filter(|word| !word.starts_with("podfit_workload_"));
    let names: Vec<_> = words.filter(|word| word.starts_with("podfit_")).collect();
    assert!(!names.is_empty());
    let missing = || {
        let pages: String = install.replicas().iter().map(metrics_of).collect();
        let is_served = |name: &&str| pages.lines().any(|line| line.split([' ', '{']).next() == Some(name));
        names.iter().copied().filter(|name| !is_served(name)).collect::<Vec<_>>()
    };
    until_eq(missing, [""; 0]);
}
