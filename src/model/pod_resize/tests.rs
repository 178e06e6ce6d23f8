//! Pods as real kubelets reported them. tests/recorded/README.md says how each was made.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::reason::Reason;
use crate::fixtures::{pod_resources, quantity};
use crate::model::meta::Meta;
use crate::model::pod::Pod;

const CGROUP_V1: &str = include_str!("../../../tests/recorded/pods-1.36.2-cgroup-v1.json");
const CGROUP_V2: &str = include_str!("../../../tests/recorded/pods-1.36.2-cgroup-v2.json");

fn recorded(list: &str) -> Vec<Value> {
    serde_json::from_value(serde_json::from_str::<Value>(list).unwrap()["items"].take()).unwrap()
}

fn digest(pod: &Value) -> Pod {
    Pod::digest(&Meta::deserialize(&pod["metadata"]).unwrap(), pod)
}

/// The pod on cgroup v2 whose container and envelope have both been raised to 150m and 96Mi, after a merge patch.
fn raised_pod_with(patch: Value) -> Pod {
    let mut pod = recorded(CGROUP_V2).remove(0);
    json_patch::merge(&mut pod, &patch);
    digest(&pod)
}

/// The spec of that pod after a further raise, which its status knows nothing of.
fn raised_again() -> Value {
    crate::fixtures::spec("app 300m 200Mi/200Mi; pod 300m 200Mi/200Mi")
}

#[test]
fn every_recorded_pod_has_finished_its_resize_and_has_its_spec() {
    let pods = [recorded(CGROUP_V1), recorded(CGROUP_V2)].concat();
    assert_eq!(pods.len(), 5);
    for pod in pods.iter().map(digest) {
        assert_eq!(pod.unfinished_resize(), None, "{}", pod.name);
        assert_eq!(pod.actual_resources().as_ref(), pod.resources.as_deref().ok(), "{}", pod.name);
    }
}

#[test]
fn a_raise_of_the_envelope_alone_is_unfinished_until_it_is_allocated_and_enforced() {
    let reason = |patch| raised_pod_with(patch).unfinished_resize().map(|note| note.reason);
    for envelope in [json!({"requests": {"cpu": "151m"}}), json!({"limits": {"memory": "97Mi"}})] {
        assert_eq!(reason(json!({"spec": {"resources": envelope}})), Some(Reason::ResizeInProgress), "{envelope}");
    }
}

#[test]
fn overhead_and_the_rounding_of_cgroups_do_not_hide_a_finished_resize() {
    let with_overhead = json!({
        "spec": {"overhead": {"cpu": "250m", "memory": "120Mi"}},
        "status": {"allocatedResources": {"cpu": "400m", "memory": "216Mi"}, "resources": {"limits": {"memory": "216Mi"}}},
    });
    let rounded = json!({
        "spec": {"resources": {"limits": {"cpu": "155m", "memory": "200M"}}},
        "status": {"resources": {"limits": {"cpu": "160m", "memory": "195312Ki"}}},
    });
    for patch in [with_overhead, rounded] {
        assert_eq!(raised_pod_with(patch.clone()).unfinished_resize(), None, "{patch}");
    }
}

#[test]
fn a_stuck_resize_leads_back_to_the_noted_envelope_and_never_to_the_reported_one() {
    let [from, to] =
        [pod_resources("app; pod 150m 96Mi/96Mi").envelope, pod_resources("app; pod 300m 200Mi/200Mi").envelope];
    let note = json!({"version": 1, "at": "2026-12-29T06:00:00Z", "envelope": {"from": from, "to": to}}).to_string();
    let noted =
        raised_pod_with(json!({"spec": raised_again(), "metadata": {"annotations": {"podfit.dev/resized": note}}}));
    assert_eq!(noted.actual_resources(), Some(pod_resources("app 150m 96Mi/96Mi; pod 150m 96Mi/96Mi")));

    let not_noted = raised_pod_with(json!({"spec": raised_again()}));
    assert_eq!(not_noted.actual_resources(), Some(pod_resources("app 150m 96Mi/96Mi; pod 150m 96Mi/200Mi")));
    assert_eq!(not_noted.footprint().cpu, quantity("300m"));
}

#[test]
fn a_cpu_limit_that_is_never_reported_is_confirmed_by_the_observed_generation_and_the_conditions() {
    let reason = |generation: i64, conditions: Value| {
        let container = crate::fixtures::spec("app 150m/400m 96Mi/96Mi")["containers"].take();
        let patch = json!({
            "metadata": {"generation": generation},
            "spec": {"containers": container},
            "status": {"conditions": conditions},
        });
        raised_pod_with(patch).unfinished_resize().map(|note| note.reason)
    };
    let failed = json!([{"type": "PodResizeInProgress", "status": "True", "reason": "Error", "observedGeneration": 2}]);
    assert_eq!(reason(2, json!([])), None);
    assert_eq!(reason(3, json!([])), Some(Reason::ResizeInProgress));
    assert_eq!(reason(2, failed), Some(Reason::ResizeError));
}
