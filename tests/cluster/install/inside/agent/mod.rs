//! manifests/agent.yaml on a real kubelet. `make test-agent` runs the test, and `make bench-rescue` the benchmarks.

mod bench;
mod cgroup_v2;
mod forgery;
mod grower;

use std::{fs, thread};

use super::{Install, metric, metrics_of, repo_path};
use crate::safety::evidence::await_event;
use crate::support::cgroups;
use crate::support::prelude::*;
use grower::{DECLARED, END, Grower, Killed, scripted};

const AGENT_NAMESPACE: &str = "podfit-agent";

fn up_to_2gi() -> Value {
    json!({"memory": {"maxLimit": "2Gi"}})
}

fn disabled() -> Value {
    with(up_to_2gi(), json!({"rescue": {"mode": "Disabled"}}))
}

impl Install {
    fn with_agent() -> Option<Self> {
        let install = Self::from_manifest()?;
        lab::kubectl(&["apply", "--server-side", "--filename", repo_path("manifests/agent.yaml").to_str().unwrap()]);
        install.await_agent();
        Some(install)
    }

    fn await_agent(&self) {
        let taken = |pod: &Value| metric(&metrics_of(pod), r#"podfit_agent_reports_total{outcome="taken"}"#);
        until("the agent has reported", || self.replicas().iter().map(taken).sum::<f64>() > 0.0);
    }
}

fn agent_on(node: &str) -> Value {
    let path = format!("{}?fieldSelector=spec.nodeName%3D{node}", api::collection("Pod", AGENT_NAMESPACE));
    until_it("the node has an agent", || api::list(&path), |pods| pods.len() == 1).remove(0)
}

/// A busy machine can hold the kubelet up for any time, so the process waits just short of its limit for a rescue
/// that is late. `make bench-rescue` lets it run.
fn wait_at_the_brink(grower: &Grower) {
    until("the limit has risen", || grower.limit() > Some(grower.held + 8.0));
}

#[test]
#[ignore = "needs a cluster of its own"]
fn the_agent_has_containers_rescued_and_outlives_the_server_and_its_ca() {
    let Some(install) = Install::with_agent() else { return };
    let scenes = [
        a_growing_process_survives_unless_rescue_is_disabled,
        a_leak_ends_at_the_ceiling,
        page_cache_is_left_alone_and_a_killed_child_is_answered,
        forgery::only_a_nodes_own_agent_is_believed,
    ];
    let shared = &install;
    thread::scope(|scope| scenes.into_iter().for_each(|scene| drop(scope.spawn(move || scene(shared)))));

    let account = format!("system:serviceaccount:{AGENT_NAMESPACE}:podfit-agent");
    let rules = lab::kubectl(&["auth", "can-i", "--list", "--as", &account, "--namespace", install.namespace]);
    let writes = |rule: &&str| ["create", "update", "patch", "delete", "[*]"].iter().any(|verb| rule.contains(verb));
    assert_eq!(rules.lines().filter(writes).find(|rule| !rule.starts_with("selfsubject")), None);
    assert!(!rules.contains("secrets"), "{rules}");

    let (agent, old_ca) = (identities(&[agent_on("node1")]), super::super::ca_bundle());
    lab::kubectl(&["delete", "secret", "podfit-webhook-tls", "--namespace", install.namespace]);
    until("there is a new CA", || super::super::ca_bundle() != old_ca);
    lab::kubectl(&["delete", "pods", "--all", "--grace-period=1", "--namespace", install.namespace]);
    install.await_agent();
    assert_eq!(identities(&[agent_on("node1")]), agent);
}

fn a_growing_process_survives_unless_rescue_is_disabled(install: &Install) {
    let [mut rescued, mut left] = [up_to_2gi(), disabled()].map(|policy| Grower::start(install, policy));
    left.grow(240.0, 100.0, |_| {}).unwrap();
    assert_eq!(rescued.grow(END, 100.0, wait_at_the_brink), Ok(()));
    assert_eq!(left.grow(END, 100.0, |_| {}), Err(Killed));
    assert!(left.held < 260.0, "it lived to {} Mi", left.held);

    await_event(&rescued.workload, "Rescued", "app memory limit 256Mi ->");
    assert!(annotation(&rescued.pod.read(), crate::support::read::DECLARED).unwrap().contains("256Mi"));
    let follows = |pod: &Value| (700..720).contains(&mebibytes(pod, "app"));
    until_it("the request has followed", || rescued.pod.read(), follows);
    let next = until_it("new pods get the peak", || rescued.workload.next_pod(), follows);
    assert!(thousandths(&resources_of(&next, "app")["limits"]["memory"]) >= (875 * 1000) << 20, "{next}");
    assert_eq!(rescued.restarts(), 0);
}

fn a_leak_ends_at_the_ceiling(install: &Install) {
    let mut leak = Grower::start(install, json!({"memory": {"maxLimit": "400Mi"}}));
    leak.grow(380.0, 100.0, wait_at_the_brink).unwrap();
    await_event(&leak.workload, "RescueExhausted", "maxLimit of 400Mi");
    assert_eq!(leak.limit(), Some(400.0));
    assert_eq!(leak.grow(END, 100.0, |_| {}), Err(Killed));
    assert!(leak.held < 404.0, "it lived to {} Mi", leak.held);
}

fn page_cache_is_left_alone_and_a_killed_child_is_answered(install: &Install) {
    let fill = "dd if=/dev/zero of=/own/file bs=1M count=320 conv=fsync && cat /own/file >/dev/null; touch /own/full";
    let cache = scripted(install, "cache", &format!("{fill}; sleep 600"), up_to_2gi());
    let spike = "until [ -e /own/go ]; do sleep 0.2; done; dd if=/dev/zero of=/dev/null bs=300M count=1; sleep 600";
    let parent = scripted(install, "parent", spike, disabled());
    until("the cache is full", || lab::dir().join("cache/full").exists());
    let peak = cgroups::number_in(&cgroups::memory_peak_file(&cgroups::of_container(&cache.pod(), "memory")));
    assert!(peak > Some(f64::from(250 << 20)), "{peak:?}");

    let before = identities(&parent.pods());
    fs::write(lab::dir().join("parent/go"), "").unwrap();
    parent.await_resized("10m 192Mi/384Mi");
    assert_eq!(identities(&parent.pods()), before);
    assert_eq!(size(&cache.pod(), "app"), DECLARED);
}
