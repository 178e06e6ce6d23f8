//! A cluster of two nodes, of which `vm1` is a virtual machine with cgroup v2. `make test-nodes` starts it.

use std::time::Duration;

use crate::groups::{grouped, is_sized_for};
use crate::safety::actor::{actor, await_survival, crash, cue, spike};
use crate::safety::evidence::{await_event, await_setback, await_settled, last_death, name, time};
use crate::support::metrics_api::MetricsApi;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

fn cgroup_file(pod: &Value, file: &str) -> String {
    let (namespace, path) = (text(&pod["metadata"]["namespace"]), format!("/sys/fs/cgroup/{file}"));
    lab::kubectl(&["exec", "--namespace", namespace, name(pod), "--", "cat", &path]).trim().to_owned()
}

#[test]
#[ignore = "needs two nodes: make test-nodes"]
fn a_resize_reaches_the_cgroup_v2_of_a_running_container() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, on_node("vm1", running("400m/800m 48Mi/96Mi"))));
    let before = identities(&web.pods());
    web.policy(proportional(fixed("150m 64Mi")));
    web.await_resized("150m/300m 64Mi/128Mi");
    web.await_phase("Settled");
    let files = ["cpu.max", "memory.max"].map(|file| cgroup_file(&web.pod(), file));
    assert_eq!(files, ["30000 100000", "134217728"]);
    assert_eq!(identities(&web.pods()), before);
}

#[test]
#[ignore = "needs two nodes: make test-nodes"]
fn an_oom_kill_on_cgroup_v2_earns_the_memory_that_the_container_lacked() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, on_node("vm1", actor("100m 32Mi/64Mi"))));
    let pod = web.pod();
    crash(&pod, &spike(72));
    assert_eq!(last_death(&web.pod())["reason"], "OOMKilled");
    await_event(&web, "OOMRecovery", "app memory limit 64Mi -> 96Mi");
    await_settled(&web, "100m 64Mi/96Mi");
    web.await_next_pod("100m 64Mi/96Mi");
    cue(&pod, &spike(72));
    await_survival(&pod);
}

#[test]
#[ignore = "needs two nodes: make test-nodes"]
fn a_daemon_set_is_resized_on_one_node_after_the_other_and_persisted() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let daemon = ns.start(workload("DaemonSet", "daemon", 0, running("20m 32Mi")));
    let before = daemon.pods();
    assert_eq!(before.len(), 2);
    assert_ne!(before[0]["spec"]["nodeName"], before[1]["spec"]["nodeName"]);
    daemon.policy(with(persisted_in_place(fixed("30m 48Mi")), json!({"pacing": {"canaryPercent": 50}})));
    daemon.await_resized("30m 48Mi");
    await_event(&daemon, "Promoted", "the canary ran well");
    daemon.await_true("Persisted");
    daemon.await_rollout();
    assert_eq!(size(&daemon.template(), "app"), "30m 48Mi");
    assert_eq!(identities(&daemon.pods()), identities(&before));
}

#[test]
#[ignore = "needs two nodes: make test-nodes"]
fn a_daemon_set_gets_a_size_for_each_node_and_the_largest_on_a_new_one() {
    if lab::lacks_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("auto"));
    let metrics = MetricsApi::install(&ns, "1m 1Mi");
    metrics.set_usage(|pod| if pod["spec"]["nodeName"] == "vm1" { "20m 40Mi" } else { "60m 80Mi" });
    let daemon = ns.start(workload("DaemonSet", "daemon", 0, running("150m 200Mi")));
    let before = identities(&daemon.pods());
    daemon.policy(grouped(json!({"by": "NodeLabel", "label": "kubernetes.io/hostname"})));
    let has_own_size = |pod: &Value| {
        if pod["spec"]["nodeName"] == "vm1" { is_sized_for(pod, 20, 40) } else { is_sized_for(pod, 60, 80) }
    };
    let pods = until_it("each node's pod has its own size", || daemon.pods(), |pods| pods.iter().all(has_own_size));
    assert_eq!(identities(&pods), before);

    let size_on = |node: &str| {
        size(pods.iter().find(|pod| (pod["spec"]["nodeName"] == "vm1") == (node == "vm1")).unwrap(), "app")
    };
    for node in ["vm1", "node1", "new"] {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let pinned =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        let pod = with(daemon.submission(), json!({"spec": {"affinity": pinned}}));
        until_eq(|| size(&ns.dry_run(&pod).unwrap(), "app"), size_on(node));
    }
}

/// More than the virtual machine has, and less than the host.
const BEYOND_THE_VM: &str = "10m 3200Mi";

struct Cordon;

impl Cordon {
    fn native_node() -> Self {
        lab::kubectl(&["cordon", "node1"]);
        Self
    }
}

impl Drop for Cordon {
    fn drop(&mut self) {
        let _ = api::patch("/api/v1/nodes/node1", api::MERGE, &json!({"spec": {"unschedulable": false}}));
    }
}

#[test]
#[ignore = "needs two nodes: make test-nodes"]
fn while_the_largest_node_is_cordoned_a_new_pod_is_sized_for_the_other() {
    if lab::lacks_native_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("initial"));
    let web = ns.add(deployment("web", 0, running("10m 32Mi")));
    web.policy(fixed(BEYOND_THE_VM));
    web.await_next_pod(BEYOND_THE_VM);

    let cordon = Cordon::native_node();
    web.await_trimmed("NodeSize");
    web.scale(1);
    web.await_rollout();
    assert_eq!(web.pod()["spec"]["nodeName"], "vm1");
    assert!(mebibytes(&web.pod(), "app") > 2048, "{}", size(&web.pod(), "app"));
    drop(cordon);
    web.await_next_pod(BEYOND_THE_VM);
}

/// One pod on the native node, raised, and a second that anti-affinity keeps off that node and its size off the other.
fn raised_with_a_pending_replica(ns: &Namespace, name: &str, declared: &str, raised: &str) -> (Workload, Value) {
    let term = json!({"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname"});
    let rule = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let web = ns.add(deployment(name, 0, with(running(declared), rule)));
    web.policy(fixed(raised));
    web.await_next_pod(raised);
    web.scale(2);
    let verdicts = || web.pods().iter().map(|pod| condition(&pod["status"], "PodScheduled")).collect::<Vec<_>>();
    let has_both_causes = |verdict: &Value| {
        let message = text(&verdict["message"]);
        message.contains("1 Insufficient memory") && message.contains("1 node(s) didn't match pod anti-affinity rules")
    };
    let verdicts = until_it("one pod is unschedulable", verdicts, |all| all.iter().any(has_both_causes));
    (web, verdicts.into_iter().find(has_both_causes).unwrap())
}

#[test]
#[ignore = "needs two nodes: make test-nodes"]
fn a_pending_pod_reverts_an_increase_only_if_its_old_size_would_fit_a_node_that_it_may_use() {
    if lab::lacks_native_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("auto"));
    let (never_fitted, verdict) = raised_with_a_pending_replica(&ns, "never-fitted", BEYOND_THE_VM, "10m 3300Mi");
    let (outgrown, _) = raised_with_a_pending_replica(&ns, "outgrown", "10m 32Mi", BEYOND_THE_VM);
    await_setback(&outgrown, "memory", "Unschedulable");
    outgrown.await_pods("10m 32Mi");
    outgrown.await_rollout();

    let due = time(&verdict["lastTransitionTime"]) + Duration::from_secs(32);
    until("a revert of the other would have been due", || jiff::Timestamp::now() > due);
    ns.podfit.catch_up();
    assert_eq!(never_fitted.status()["setbacks"], Value::Null);
    never_fitted.await_pods("10m 3300Mi");
}
