//! What people do to a workload after a persist works as it would without podfit.

use super::{DECLARED_SIZE, MARKER, WANTED};
use crate::support::prelude::*;

fn release_of(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["env"][0]["value"])
}

/// `kubectl apply --server-side`, which fails on a field that another manager owns.
#[track_caller]
fn apply(ns: &Namespace, kind: &str, release: &str, size: &str) -> Workload {
    let name = kind.to_lowercase();
    let app = with(container("app", size), json!({"env": [{"name": "RELEASE", "value": release}]}));
    let manifest = with(workload(kind, &name, 1, running_with(&[app])), json!({"apiVersion": "apps/v1"}));
    let file = lab::dir().join(lab::unique("manifest"));
    std::fs::write(&file, manifest.to_string()).unwrap();
    let applied = lab::kubectl(&["apply", "--server-side", "-o", "json", "-n", &ns.name, "-f", file.to_str().unwrap()]);
    let web = Workload(Object::of(&serde_json::from_str(&applied).unwrap()));
    web.await_rollout();
    web
}

fn assert_undo_works(kind: &str, strategy: &str) {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    apply(&ns, kind, "v1", DECLARED_SIZE);
    let web = apply(&ns, kind, "v2", DECLARED_SIZE);
    for wanted in ["15m 56Mi", WANTED] {
        web.policy(with(fixed(wanted), json!({"persist": {"when": "AfterSuccessfulResize", "strategy": strategy}})));
        until_eq(|| show(&web.status()["persisted"]["containers"]["app"]), wanted);
        web.await_phase("Settled");
        web.await_rollout();
    }
    web.policy(fixed(WANTED));
    ns.podfit.catch_up();

    for expected in ["v1", "v2"] {
        lab::kubectl(&["rollout", "undo", &format!("{kind}/{}", web.name), "-n", &ns.name]);
        web.await_rollout();
        assert_eq!([release_of(&web.template()), release_of(&web.pod())], [expected; 2]);
    }
}

#[test]
fn a_stateful_set_goes_back_a_release() {
    assert_undo_works("StatefulSet", "InPlace");
}

#[test]
fn a_daemon_set_goes_back_a_release() {
    assert_undo_works("DaemonSet", "InPlace");
}

#[test]
fn a_deployment_goes_back_a_release() {
    assert_undo_works("Deployment", "InPlace");
}

#[test]
fn a_deployment_goes_back_a_release_after_podfits_own_rollouts() {
    assert_undo_works("Deployment", "Rollout");
}

#[test]
fn a_server_side_apply_conflicts_with_no_persisted_value() {
    let ns = Namespace::auto();
    let manifest = |size| with(deployment("web", 1, pending(size)), json!({"apiVersion": "apps/v1"}));
    let web = ns.start(manifest(DECLARED_SIZE));
    web.policy(persisted_at_once(fixed(WANTED)));
    let has_claim = || items(&web.read()["metadata"]["managedFields"]).iter().any(|entry| entry["manager"] == "podfit");
    until("the persist has ended", || size(&web.template(), "app") == WANTED && !has_claim());

    let path = format!("{}?fieldManager=a-person", web.path);
    api::patch(&path, "application/apply-patch+yaml", &manifest("30m 64Mi")).unwrap();
}

#[test]
fn new_pods_of_a_persisted_template_are_reduced_to_fit_a_quota() {
    let ns = Namespace::auto();
    ns.add_quota("compute", json!({"hard": {"requests.cpu": "6"}}));
    let recreate = json!({"spec": {"strategy": {"type": "Recreate"}}});
    let web = ns.start(with(deployment("web", 2, pending("200m -")), recreate));
    web.policy(persisted_at_once(fixed("2 -")));
    until_eq(|| size(&web.template(), "app"), "2 -");
    web.await_rollout();
    lab::kubectl(&["scale", "deploy/web", "--replicas=6", "-n", &ns.name]);
    web.await_rollout();
    assert!(web.pods().iter().all(|pod| millicores(pod, "app") >= 200));
    assert_eq!(web.status()["setbacks"], Value::Null);
}

#[test]
fn a_workload_that_is_restored_from_a_backup_in_mid_persist_is_released() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let recording = include_str!("../../recorded/first-release.jsonl").lines();
    let objects: Vec<Value> = recording.map(|line| serde_json::from_str(line).unwrap()).collect();
    for kind in ["Deployment", "StatefulSet"] {
        let held =
            objects.iter().find(|object| object["kind"] == kind && annotation(object, MARKER).is_some()).unwrap();
        assert!(held["spec"]["paused"] == true || held["spec"]["updateStrategy"]["type"] == "OnDelete");
        let metadata = json!({"name": held["metadata"]["name"], "annotations": held["metadata"]["annotations"]});
        let mut backup = json!({"kind": kind, "metadata": metadata, "spec": held["spec"]});
        // The recording's clock may be ahead of this machine's.
        let marker: Value = serde_json::from_str(annotation(held, MARKER).unwrap()).unwrap();
        backup["metadata"]["annotations"][MARKER] =
            with(marker, json!({"deadline": "2026-01-01T00:00:00Z"})).to_string().into();
        let restored = ns.add(backup);
        until_it(
            "it is released",
            || restored.read(),
            |object| {
                let spec = &object["spec"];
                annotation(object, MARKER).is_none()
                    && spec["paused"] != true
                    && spec["updateStrategy"]["type"] != "OnDelete"
            },
        );
        restored.await_rollout();
    }
}
