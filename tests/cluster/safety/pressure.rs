//! A real node-pressure eviction. The node stays tainted for minutes afterwards, so this needs a cluster of its own.

use std::fs;

use super::actor::{actor, hold};
use super::evidence::*;
use super::observed;
use super::trace::Trace;
use crate::support::cgroups;
use crate::support::prelude::*;

/// Limits the cgroup that holds all of the test cluster's pods. The kubelet evicts when less than 100Mi of that is
/// left, so the pressure never reaches the machine.
fn confine_pods_to(mebibytes: u64) {
    fs::write(cgroups::memory_limit_file(&cgroups::of_all_pods("memory")), (mebibytes << 20).to_string()).unwrap();
}

#[test]
#[ignore = "needs a cluster of its own: make test-pressure"]
fn an_eviction_for_node_pressure_above_a_lowered_request_reverts() {
    if lab::lacks_native_node() {
        return;
    }
    let (old, lowered) = ("10m 384Mi", "10m 64Mi");
    let ns = Namespace::auto();
    confine_pods_to(400);
    let web = ns.start(deployment("web", 1, actor(old)));
    let trace = Trace::start(&ns);
    // Under so long an observation, the usage alone would take five minutes to count.
    web.policy(observed(fixed(lowered), 100, "1h"));
    web.await_resized(lowered);
    let pod = web.pod();
    hold(&pod, 330);

    let (_, evicted) = trace.first("the kubelet evicts the pod", |pod| pod["status"]["reason"] == "Evicted");
    assert!(text(&evicted["status"]["message"]).contains("low on resource: memory"), "{}", evicted["status"]);
    await_setback(&web, "memory", "NodePressureEviction");
    await_event(&web, "NodePressureEviction", "reverted app memory 64Mi -> 384Mi");
    let replacements = || web.pods().into_iter().filter(|other| name(other) != name(&pod));
    until_eq(|| replacements().map(|pod| size(&pod, "app")).collect::<Vec<_>>(), [old]);
    web.await_next_pod(old);
    web.await_blocked("NodePressureEviction");
}
