//! Finding the workload that a pod belongs to.

use std::time::{Duration, Instant};

use crate::support::prelude::*;

#[test]
fn the_pods_of_every_built_in_kind_are_sized() {
    let ns = Namespace::auto();
    for kind in ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"] {
        let owner = ns.add(workload(kind, &kind.to_lowercase(), 0, pending("100m 64Mi")));
        owner.policy(fixed("200m 96Mi"));
        owner.await_next_pod("200m 96Mi");
        owner.await_true("Recommended");
        let expected_owner = (kind == "Job").then_some(owner.uid.as_str());
        assert_eq!(owner.record()["metadata"]["ownerReferences"][0]["uid"].as_str(), expected_owner);
    }
}

#[test]
fn a_standalone_job_with_no_source_is_no_workload() {
    let ns = Namespace::auto();
    let job = ns.add(workload("Job", "once", 0, pending("100m 64Mi")));
    ns.podfit.catch_up();
    job.assert_next_pod_untouched("100m 64Mi");
    assert_eq!(job.record(), Value::Null);
}

#[test]
fn a_pod_belongs_to_a_workload_by_uid_and_not_by_name_or_labels() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("100m -")));
    web.policy(fixed("200m -"));
    web.await_next_pod("200m -");

    let bare = with(web.submission(), json!({"metadata": {"ownerReferences": null}}));
    let mut namesake = web.submission();
    namesake["metadata"]["ownerReferences"][0]["uid"] = "00000000-0000-4000-8000-000000000000".into();
    for pod in [bare, namesake] {
        assert_eq!(size(&ns.dry_run(&pod).unwrap(), "app"), "100m -", "{pod}");
    }
}

/// When the API server stalls for this long, podfit must let the pod through as it is. Such a try is made again.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(1);

/// Creates a child of `parent` and at once a pod of that child, 200 times.
fn assert_sized_back_to_back(ns: &Namespace, parent: &Workload, child_kind: &str) {
    let sized_pod_of_new_child = |name: &str| {
        let mut child = workload(child_kind, name, 0, pending("100m -"));
        // A Deployment keeps only the ReplicaSets that its selector matches.
        child["metadata"]["labels"]["app"] = parent.name.clone().into();
        let pod = with(child["spec"]["template"].clone(), pod(json!({})));
        let child = ns.apply(parent.owning(child));
        let sent = Instant::now();
        let is_sized = size(&ns.dry_run(&child.owning(pod)).unwrap(), "app") == "200m -";
        let is_verdict = is_sized || sent.elapsed() < LOOKUP_DEADLINE;
        child.delete();
        is_verdict.then_some(is_sized)
    };
    parent.policy(fixed("200m -"));
    until("a first pod is sized", || sized_pod_of_new_child(&lab::unique("first")) == Some(true));
    let verdicts = (0..205).filter_map(|n| sized_pod_of_new_child(&format!("child-{n}")));
    assert_eq!(verdicts.take(200).collect::<Vec<_>>(), [true; 200]);
}

#[test]
fn a_pod_created_right_after_its_job_is_sized() {
    let ns = Namespace::auto();
    let nightly = ns.add(workload("CronJob", "nightly", 0, pending("100m -")));
    assert_sized_back_to_back(&ns, &nightly, "Job");
}

#[test]
fn a_pod_created_right_after_its_replica_set_is_sized() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 0, pending("100m -")));
    assert_sized_back_to_back(&ns, &web, "ReplicaSet");
}

#[test]
fn a_rollout_keeps_its_size_and_record_across_replica_sets() {
    let ns = Namespace::auto();
    let rollout = ns.add(workload("Rollout", "web", 1, pending("100m 64Mi")));
    let revision =
        |name, replicas| ns.add(rollout.owning(workload("ReplicaSet", name, replicas, pending("100m 64Mi"))));
    let first = revision("web-1", 1);
    rollout.policy(fixed("200m 96Mi"));
    first.await_pods("200m 96Mi");
    first.await_next_pod("200m 96Mi");
    rollout.await_true("Recommended");
    let record = rollout.record();

    let second = revision("web-2", 1);
    let pod = second.pod();
    assert_eq!(size(&pod, "app"), "200m 96Mi");
    assert_eq!(pod["metadata"]["generation"], 1, "it was sized at CREATE");
    first.delete();
    ns.podfit.catch_up();
    let [only] = &ns.list("WorkloadSize")[..] else {
        panic!("a Rollout has exactly one record");
    };
    assert_eq!(only["metadata"]["uid"], record["metadata"]["uid"]);
    assert_eq!(show(&only["status"]["declared"]["containers"]["app"]), "100m 64Mi");
}

#[test]
fn a_custom_controller_of_pods_is_a_workload_once_a_policy_names_its_kind() {
    let ns = Namespace::auto();
    let worker = ns.add(workload("Worker", "crunch", 1, pending("100m 64Mi")));
    ns.apply(with(worker.submission(), json!({"metadata": {"name": "crunch-0"}})));
    ns.podfit.catch_up();
    assert_eq!(worker.record(), Value::Null);

    worker.policy(fixed("200m 96Mi"));
    worker.await_pods("200m 96Mi");
    worker.await_next_pod("200m 96Mi");
    worker.await_true("Recommended");
}

#[test]
fn a_rollout_with_pods_of_two_revisions_waits_like_a_deployment() {
    let ns = Namespace::auto();
    let rollout = ns.add(workload("Rollout", "web", 1, pending("100m 64Mi")));
    let revision = |name| ns.add(rollout.owning(workload("ReplicaSet", name, 1, pending("100m 64Mi"))));
    let (stable, canary) = (revision("web-1"), revision("web-2"));
    rollout.await_blocked("RolloutInProgress");
    stable.await_pods("100m 64Mi");
    canary.await_pods("100m 64Mi");
    rollout.policy(fixed("200m 96Mi"));
    canary.await_next_pod("200m 96Mi");
    ns.podfit.catch_up();
    assert_eq!([&stable, &canary].map(|set| size(&set.pod(), "app")), ["100m 64Mi"; 2]);
    stable.scale(0);
    canary.await_pods("200m 96Mi");
}

#[test]
fn a_pod_with_no_room_for_podfits_annotation_is_admitted_as_it_is() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("100m 64Mi")));
    web.policy(fixed("200m 96Mi"));
    web.await_next_pod("200m 96Mi");
    for (spare_bytes, expected) in [(100, "100m 64Mi"), (1000, "200m 96Mi")] {
        let annotations = json!({"a": "x".repeat((256 << 10) - 1 - spare_bytes)});
        let pod = ns.dry_run(&with(web.submission(), json!({"metadata": {"annotations": annotations}}))).unwrap();
        assert_eq!(size(&pod, "app"), expected);
    }
}
