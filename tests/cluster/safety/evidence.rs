//! Reading what happened: to a pod, and in podfit's Events and the WorkloadSize.

use std::time::Duration;

use crate::support::prelude::*;

/// A symptom must last 30 s, and the kubelet refreshes its samples only every 10 to 20 s.
const SLOWEST_REVERT: Duration = Duration::from_secs(150);

pub fn name(pod: &Value) -> &str {
    text(&pod["metadata"]["name"])
}

pub fn is_ready(pod: &Value) -> bool {
    condition(&pod["status"], "Ready")["status"] == "True"
}

pub fn restarts(pod: &Value) -> u64 {
    pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0)
}

/// How the container last ended, or null.
pub fn last_death(pod: &Value) -> &Value {
    let status = &pod["status"]["containerStatuses"][0];
    status["state"].get("terminated").unwrap_or(&status["lastState"]["terminated"])
}

pub fn time(value: &Value) -> jiff::Timestamp {
    text(value).parse().unwrap()
}

/// The pods in which the kubelet reports that size.
pub fn pods_at(web: &Workload, expected: &str) -> Vec<Value> {
    web.pods().into_iter().filter(|pod| actual_size(pod, "app") == expected).collect()
}

/// The sizes in the pods' specs, sorted.
pub fn sizes(web: &Workload) -> Vec<String> {
    let mut sizes: Vec<_> = web.pods().iter().map(|pod| size(pod, "app")).collect();
    sizes.sort();
    sizes
}

/// podfit's Events on the workload with that reason, as `Type: message`.
pub fn events(web: &Workload, reason: &str) -> Vec<String> {
    let selector = format!("involvedObject.uid%3D{},reason%3D{reason},source%3Dpodfit", web.uid);
    let found = api::list(&format!("/api/v1/namespaces/{}/events?fieldSelector={selector}", web.namespace));
    found.iter().map(|event| format!("{}: {}", text(&event["type"]), text(&event["message"]))).collect()
}

#[track_caller]
pub fn await_event(web: &Workload, reason: &str, words: &str) {
    let what = format!("a {reason} Event says {words:?}");
    until_it(&what, || events(web, reason), |events| events.iter().any(|event| event.contains(words)));
}

/// Waits until a size of `app` has been withdrawn, and checks why.
#[track_caller]
pub fn await_setback(web: &Workload, resource: &str, reason: &str) {
    let setback = within(SLOWEST_REVERT, &format!("the {resource} is withdrawn"), || {
        let status = web.status();
        status["setbacks"]["app"].get(resource).cloned().ok_or_else(|| status["phase"].to_string())
    });
    assert_eq!((text(&setback["reason"]), &setback["count"]), (reason, &json!(1)), "{setback}");
}

/// When podfit last resized the pod, by its own note.
pub fn resized_at(pod: &Value) -> jiff::Timestamp {
    time(&resized(pod)["at"])
}

/// What podfit has noted on the pod about its latest resize, or null.
fn resized(pod: &Value) -> Value {
    annotation(pod, "podfit.dev/resized").map_or(Value::Null, |resized| serde_json::from_str(resized).unwrap())
}

/// The size in the pod's spec, less its nudges. Whether there are any depends on a race with the container's restart.
fn size_before_nudges(pod: &Value) -> String {
    let (mut resources, meant) = (resources_of(pod, "app").clone(), &resized(pod)["nudged"]["app"]);
    let mebibytes = |amount: &Value| thousandths(amount) / (1000 << 20);
    if !meant.is_null() && (1..=8).any(|nudges| mebibytes(meant) + nudges == mebibytes(&resources["limits"]["memory"]))
    {
        resources["limits"]["memory"] = meant.clone();
    }
    show(&resources)
}

/// Waits until every pod has that size, nudges aside, the kubelet reports exactly its spec, and no nudge is to come.
#[track_caller]
pub fn await_settled(web: &Workload, expected: &str) {
    within(PATIENCE, &format!("every pod has settled at {expected}"), || {
        let is_settled = |pod: &Value| {
            size_before_nudges(pod) == expected
                && actual_size(pod, "app") == size(pod, "app")
                && resized(pod)["refresh"].is_null()
        };
        let look = |pod: &Value| format!("{}, really {}, {}", size(pod, "app"), actual_size(pod, "app"), resized(pod));
        let pods = web.pods();
        let is_done = !pods.is_empty() && pods.iter().all(is_settled);
        is_done.then_some(()).ok_or_else(|| format!("{:?}", pods.iter().map(look).collect::<Vec<_>>()))
    });
}

/// Waits for a revert, and checks that running and new pods have the old size and keep it.
#[track_caller]
pub fn await_revert(ns: &Namespace, web: &Workload, resource: &str, reason: &str, old: &str) {
    await_setback(web, resource, reason);
    await_settled(web, old);
    web.await_blocked(reason);
    ns.podfit.catch_up();
    assert_sizes(web, old);
    assert_eq!(size(&web.next_pod(), "app"), old);
}

#[track_caller]
pub fn assert_not_reverted(ns: &Namespace, web: &Workload, expected: &str) {
    ns.podfit.catch_up();
    assert_eq!(web.status()["setbacks"], Value::Null);
    assert_sizes(web, expected);
}

#[track_caller]
fn assert_sizes(web: &Workload, expected: &str) {
    let sizes: Vec<_> = web.pods().iter().map(size_before_nudges).collect();
    assert_eq!(sizes, vec![expected; sizes.len().max(1)]);
}
