//! A workload that Helm 4 has installed. Helm applies on the server side, and fails on a field that another manager owns.

use std::fs;
use std::process::Command;

use super::run_script;
use crate::support::prelude::*;

const DECLARED_SIZE: &str = "20m 64Mi";
const WANTED: &str = "10m 48Mi";

/// Installs or upgrades a chart with one workload, `web`.
#[track_caller]
fn upgrade(ns: &Namespace, kind: &str, release: &str, size: &str) -> Workload {
    let chart = lab::dir().join(&ns.name);
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    let app = with(container("app", size), json!({"env": [{"name": "RELEASE", "value": release}]}));
    let manifest = with(workload(kind, "web", 1, running_with(&[app])), json!({"apiVersion": "apps/v1"}));
    fs::write(chart.join("templates/web.yaml"), format!("{manifest:#}")).unwrap();

    let mut helm = Command::new(run_script("tests/lab/helm", &[]));
    helm.envs(["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"].map(|home| (home, lab::dir().join("helm"))));
    let output = helm.args(["upgrade", "--install", "web", "--namespace", &ns.name]).arg(chart).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let web = Workload(Object::of(&api::get(&format!("{}/web", api::collection(kind, &ns.name))).unwrap()));
    web.await_rollout();
    web
}

fn overriding() -> Value {
    with(persisted_in_place(fixed(WANTED)), json!({"persist": {"overrideGitOps": true}}))
}

#[test]
#[ignore = "needs `make test-programs`"]
fn helms_templates_are_left_alone_and_an_upgrade_works_even_after_a_persist_that_was_insisted_on() {
    if lab::lacks_node() {
        return;
    }
    for kind in ["Deployment", "StatefulSet"] {
        let ns = Namespace::auto();
        let web = upgrade(&ns, kind, "1", DECLARED_SIZE);
        web.policy(persisted_in_place(fixed(WANTED)));
        web.await_resized(WANTED);
        web.await_condition("Persisted", "False", "PersistGitOpsManaged");
        upgrade(&ns, kind, "2", DECLARED_SIZE);

        web.policy(overriding());
        until_eq(|| size(&web.template(), "app"), WANTED);
        web.await_true("Persisted");
        web.await_phase("Settled");
        web.policy(fixed(WANTED));
        ns.podfit.catch_up();
        assert_eq!(size(&upgrade(&ns, kind, "3", "30m 64Mi").template(), "app"), "30m 64Mi");
    }
}

#[test]
#[ignore = "needs `make test-programs`"]
fn restore_gives_up_the_fields_that_an_earlier_podfit_still_owns() {
    if lab::lacks_node() {
        return;
    }
    let ns = Podfit::shared().namespace(None);
    let web = upgrade(&ns, "Deployment", "1", DECLARED_SIZE);
    // The first release's persist, and its restore, left these behind.
    for size in [WANTED, DECLARED_SIZE] {
        let containers = json!([{"name": "app", "resources": resources(size)}]);
        let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        api::patch(&format!("{}?fieldManager=podfit", web.path), api::STRATEGIC, &patch).unwrap();
    }
    web.await_rollout();
    let is_owner = || items(&web.read()["metadata"]["managedFields"]).iter().any(|entry| entry["manager"] == "podfit");
    assert!(is_owner());
    ns.run("restore --all").ok();
    assert!(!is_owner());
    assert_eq!(size(&upgrade(&ns, "Deployment", "2", "30m 64Mi").template(), "app"), "30m 64Mi");
}
