//! `restore`: afterwards every value is as declared, or it says which is not and why.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::api::Reply;
use crate::support::cli::{command, run};
use crate::support::envelopes::{self, Support};
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

const DECLARED_SIZE: &str = "20m/200m 64Mi/128Mi";
const SIZED: &str = "10m/100m 48Mi/96Mi";
const MARKER: &str = "podfit.dev/persisting";

fn sizing() -> Value {
    proportional(fixed("10m 48Mi"))
}

/// The spec apart from its template, and the pods with their restarts.
fn undisturbed(workload: &Workload) -> (Value, Vec<String>) {
    (with(workload.read()["spec"].take(), json!({"template": null})), identities(&workload.pods()))
}

/// With no waiting: it must hold when the command returns.
#[track_caller]
fn assert_as_declared(workload: &Workload) {
    assert_eq!(size(&workload.template(), "app"), DECLARED_SIZE, "{}", workload.path);
    for pod in workload.pods() {
        assert_eq!([size(&pod, "app"), actual_size(&pod, "app")], [DECLARED_SIZE; 2], "{}", workload.path);
        assert!(!pod["metadata"]["annotations"].to_string().contains("podfit"), "{}", pod["metadata"]);
    }
    assert_eq!([DECLARED, MARKER].map(|key| annotation(&workload.read(), key).is_some()), [false; 2]);
}

#[test]
fn pods_and_templates_go_back_with_no_pod_replaced_and_a_resume_starts_afresh() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let kinds = [("Deployment", "web"), ("StatefulSet", "db"), ("DaemonSet", "logs")];
    let running = kinds.map(|(kind, name)| ns.add(workload(kind, name, 1, running(DECLARED_SIZE))));
    let nightly = ns.add(workload("CronJob", "nightly", 0, pending(DECLARED_SIZE)));
    let bystander = ns.start(deployment("bystander", 1, pending(DECLARED_SIZE)));
    bystander.policy(sizing());
    nightly.policy(persisted_at_once(sizing()));
    for workload in &running {
        workload.await_rollout();
        workload.policy(persisted_in_place(sizing()));
    }
    let all = || running.iter().chain([&nightly]);
    all().for_each(|workload| workload.await_true("Persisted"));
    // This pod is born from the persisted template, and so carries no note of what was declared.
    let [web, ..] = &running;
    web.scale(2);
    web.await_rollout();
    let before = running.each_ref().map(undisturbed);

    let line = "restore deploy/web sts/db ds/logs cj/nightly --rate 50";
    let rehearsal = ns.run(&format!("{line} --dry-run")).ok();
    all().for_each(|workload| assert_eq!(size(&workload.template(), "app"), SIZED));
    assert!(
        web.pods().iter().all(|pod| size(pod, "app") == SIZED) && annotation(&web.read(), "podfit.dev/skip").is_none()
    );

    let mut done: Vec<String> = ns.run(line).ok().lines().map(|line| format!("{line}\n")).collect();
    all().for_each(assert_as_declared);
    done.sort();
    ns.assert_snapshot("restore", &format!("{rehearsal}\n{}", done.concat()));
    ns.podfit.catch_up();
    all().for_each(assert_as_declared);
    running.iter().for_each(Workload::await_rollout);
    assert_eq!(running.each_ref().map(undisturbed), before);
    web.assert_next_pod_untouched(DECLARED_SIZE);
    bystander.await_pods(SIZED);

    web.policy(with(sizing(), json!({"pacing": {"canaryPercent": 50, "promote": "Manual"}})));
    ns.run("resume deploy/web").ok();
    web.await_condition("ResizeBlocked", "False", "AwaitingPromotion");
    assert_eq!(web.pods().iter().filter(|pod| size(pod, "app") == SIZED).count(), 1);
}

#[test]
fn what_cannot_be_undone_in_place_is_listed_with_its_reason() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let restarts = json!({"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]});
    let specs = [
        ("bare", running("-")),
        ("enveloped", enveloped("30m 80Mi", running(DECLARED_SIZE))),
        ("fragile", running_with(&[with(container("app", DECLARED_SIZE), restarts)])),
    ];
    for (name, spec) in specs {
        let workload = ns.add(deployment(name, 0, spec));
        workload.policy(sizing());
        workload.await_true("Recommended");
        workload.scale(1);
        workload.await_rollout();
    }
    let rolled = ns.start(deployment("rolled", 1, running(DECLARED_SIZE)));
    rolled.policy(persisted_at_once(sizing()));
    until_eq(|| rolled.replica_sets().len(), 2);
    rolled.await_rollout();
    until("the persist is closed", || rolled.status()["persisting"].is_null());
    let before = identities(&rolled.pods());

    let blind = ns.run(&format!("restore --all --as {}", ns.viewer())).error();
    assert!(blind.contains("you may not read workloadsizes"), "{blind}");
    let first = ns.run("restore --all --rate 50");
    assert_eq!(first.code, 1, "{first:#?}");
    assert_eq!(identities(&rolled.pods()), before);
    let listed = |stdout: &str| stdout.split_once("Not restored:\n").unwrap().1.to_owned();
    let (snapshot, unrestorable_pods) = match envelopes::real_support() {
        Support::Full => ("restore-leftovers-resizable-envelope", 2),
        _ => ("restore-leftovers", 3),
    };
    ns.assert_snapshot(snapshot, &(listed(&first.stdout) + &first.stderr));
    let label =
        api::get(&format!("/api/v1/namespaces/{}", ns.name)).unwrap()["metadata"]["labels"]["podfit.dev/mode"].take();
    assert_eq!(label, Value::Null);

    let second = ns.run("restore --all --rate 50 --allow-rollout");
    assert_eq!(listed(&second.stdout).lines().count(), unrestorable_pods, "{second:#?}");
    rolled.await_rollout();
    assert_as_declared(&rolled);
}

#[test]
fn it_finishes_a_half_done_persist_with_the_server_and_even_its_records_gone() {
    if lab::lacks_node() {
        return;
    }
    let is_adoption = |call: &crate::support::server::Call| {
        call.writes_in().is_some()
            && (call.path().contains("/replicasets/") || call.json()["metadata"]["labels"].is_object())
    };
    let proxy = Proxy::start(move |call| match is_adoption(call) {
        true => Reply::status(503, "ServiceUnavailable", "podfit dies before this write"),
        false => forward(call),
    });
    let podfit = Turn::take().start_with(&proxy.kubeconfig);
    let ns = podfit.namespace(Some("auto"));
    let kinds = [("Deployment", "web"), ("Deployment", "forgotten"), ("StatefulSet", "db")];
    let workloads = kinds.map(|(kind, name)| ns.add(workload(kind, name, 1, running(DECLARED_SIZE))));
    workloads.iter().for_each(Workload::await_rollout);
    let before = workloads.each_ref().map(undisturbed);
    for workload in &workloads {
        workload.policy(persisted_in_place(sizing()));
    }
    until("each is half done", || workloads.iter().all(|workload| annotation(&workload.read(), MARKER).is_some()));
    podfit.kill();
    Object::of(&workloads[1].record()).delete();
    // As if the WorkloadSize had come back from a backup.
    Object::of(&workloads[2].record()).merge(json!({"status": {"persisting": null}}));
    // No policy names its kind any more, so it belongs to no workload.
    let note = json!({"version": 1, "containers": {"app": resources(DECLARED_SIZE)}}).to_string();
    let stray = with(object("Pod", "stray", pending(SIZED)), json!({"metadata": {"annotations": {DECLARED: note}}}));
    let stray = api::post(&api::collection("Pod", &ns.name), &stray).unwrap();
    let stray = Object::of(&stray);

    // The API server fails every other write to a template or its ReplicaSet.
    let writes = AtomicUsize::new(0);
    let shaky = Proxy::start(move |call| {
        let is_due = call.writes_in().is_some() && call.path().starts_with("/apis/apps") && call.json().is_array();
        match is_due && writes.fetch_add(1, Ordering::Relaxed) % 2 == 1 {
            true => Reply::status(503, "ServiceUnavailable", "try again"),
            false => forward(call),
        }
    });
    let printed = run(command(&shaky.kubeconfig, &format!("restore --all --rate 50 -n {}", ns.name))).ok();
    assert_eq!(size(&stray.read(), "app"), DECLARED_SIZE);
    assert_eq!(printed.matches("finished a persist that was half done").count(), 3, "{printed}");
    workloads.iter().for_each(assert_as_declared);
    workloads.iter().for_each(Workload::await_rollout);
    assert_eq!(workloads.each_ref().map(undisturbed), before);
    assert_eq!(ns.run("restore --all").ok(), "Every request and limit is as it was declared.\n");
}
