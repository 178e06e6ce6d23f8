//! Restarts and evictions: only where the policy allows them, one pod at a time, and within budgets.

use std::time::Duration;

use super::actor::{probed_actor, set_ready};
use super::evidence::*;
use super::trace::Trace;
use crate::support::prelude::*;

/// podfit leaves 5 s between disruptions whatever the pods say, and times are in whole seconds.
const PAUSE: Duration = Duration::from_secs(7);

/// Creates or changes the workload's PodDisruptionBudget, and waits until it is in force.
#[track_caller]
fn set_budget(web: &Workload, max_unavailable: u32) {
    set_budget_over(web, json!({"matchLabels": {"app": web.name}}), max_unavailable);
}

#[track_caller]
fn set_budget_over(web: &Workload, selector: Value, max_unavailable: u32) {
    let path = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets/{}", web.namespace, web.name);
    let spec = json!({"maxUnavailable": max_unavailable, "selector": selector});
    let budget = with(object("PodDisruptionBudget", &web.name, spec), json!({"apiVersion": "policy/v1"}));
    api::patch(&format!("{path}?fieldManager=a-person"), "application/apply-patch+yaml", &budget).unwrap();
    let is_current = |budget: &Value| budget["status"]["observedGeneration"] == budget["metadata"]["generation"];
    until_it("the budget is counted", || api::get(&path).unwrap(), is_current);
}

fn allowing(disruption: &str, spec: Value) -> Value {
    with(spec, json!({"disruption": disruption}))
}

#[track_caller]
fn start_ready(ns: &Namespace, replicas: u32, pod_spec: Value) -> Workload {
    let web = ns.add(deployment("web", replicas, pod_spec));
    for pod in until_it("the pods exist", || web.pods(), |pods| pods.len() == replicas as usize) {
        set_ready(&pod, true);
    }
    web.await_rollout();
    web
}

/// Makes each of the pods Ready as it reaches `new`, and checks that the next waits for that.
#[track_caller]
fn admit_one_by_one(ns: &Namespace, web: &Workload, replicas: usize, new: &str) {
    for done in 1..=replicas {
        let is_waiting = |pod: &Value| !is_ready(pod) && pod["status"]["containerStatuses"][0]["started"] == true;
        let next = || pods_at(web, new).into_iter().find(is_waiting);
        let pod = until_it("one more pod runs at the new size", next, Option::is_some).unwrap();
        if done < replicas {
            let started = time(&pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]);
            until("only readiness holds the next one back", || jiff::Timestamp::now() > started + PAUSE);
            ns.podfit.catch_up();
            assert_eq!(sizes(web).iter().filter(|size| *size == new).count(), done);
        }
        set_ready(&pod, true);
    }
}

#[test]
fn resizes_that_restart_containers_need_the_policy_and_the_budget_and_go_one_at_a_time() {
    if lab::lacks_node() {
        return;
    }
    let (old, new) = ("10m 64Mi/128Mi", "10m 48Mi/96Mi");
    let ns = Namespace::auto();
    let restarts_on_memory = json!({"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]});
    let web = start_ready(&ns, 3, probed_actor(old, restarts_on_memory));
    let (trace, before) = (Trace::start(&ns), web.pods());
    set_budget(&web, 0);
    let smaller = with(proportional(fixed("- 48Mi")), json!({"pacing": {"maxParallel": 3}}));
    web.policy(smaller.clone());
    web.await_blocked("RestartRequired");
    web.policy(allowing("Restart", smaller));
    web.await_blocked("DisruptionBudget");
    assert_eq!(sizes(&web), [old; 3]);
    assert_eq!(identities(&web.pods()), identities(&before));

    set_budget(&web, 1);
    admit_one_by_one(&ns, &web, 3, new);
    web.await_phase("Settled");
    // The container ignores SIGTERM, so each restart ends in exit code 137, which must not pass for an OOM kill.
    assert_not_reverted(&ns, &web, new);
    for (pod, earlier) in web.pods().iter().zip(&before) {
        assert_eq!((name(pod), restarts(pod)), (name(earlier), 1));
        // The kubelet of 1.36 does not always keep how a container ended that it restarted itself.
        if lab::minor() < 36 || !last_death(pod).is_null() {
            assert_eq!(last_death(pod)["exitCode"], 137);
        }
    }
    assert_eq!(trace.most_at_once(|pod| !is_ready(pod) || size(pod, "app") != actual_size(pod, "app")), 1);
}

#[test]
fn two_workloads_under_one_budget_restart_one_at_a_time() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let restarts_on_cpu = json!({"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]});
    let both =
        ["web", "api"].map(|name| ns.add(deployment(name, 1, probed_actor("10m 32Mi", restarts_on_cpu.clone()))));
    both.iter().for_each(|workload| set_ready(&workload.pod(), true));
    set_budget_over(&both[0], json!({}), 1);
    let trace = Trace::start(&ns);
    ns.apply(policy("SizingPolicy", "both", allowing("Restart", fixed("20m -"))));
    for _ in &both {
        let is_waiting = |pod: &Value| {
            restarts(pod) == 1 && !is_ready(pod) && pod["status"]["containerStatuses"][0]["started"] == true
        };
        let next = || both.iter().map(Workload::pod).find(is_waiting);
        set_ready(&until_it("one more has restarted", next, Option::is_some).unwrap(), true);
    }
    assert_eq!(trace.most_at_once(|pod| !is_ready(pod) || size(pod, "app") != actual_size(pod, "app")), 1);
}

#[test]
fn a_pod_that_node_autoscalers_are_told_to_spare_is_not_evicted() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let marks = [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];
    let spared = marks.map(|(key, value)| {
        let marked = json!({"spec": {"template": {"metadata": {"annotations": {key: value}}}}});
        ns.start(with(deployment(value, 1, running("20m 64Mi")), marked))
    });
    rule_out_resizes(&ns, &spared[0]);
    for web in &spared {
        let before = identities(&web.pods());
        web.policy(allowing("Evict", fixed("40m -")));
        web.await_blocked("DoNotDisrupt");
        ns.podfit.catch_up();
        assert_eq!(identities(&web.pods()), before);
    }
}

/// Keeps the pods that exist from being resized: the server would add this limit to them.
fn rule_out_resizes(ns: &Namespace, web: &Workload) {
    ns.apply(limit_range("newer", json!({"type": "Container", "default": {"cpu": "500m"}})));
    web.await_next_pod("20m/500m 64Mi");
}

#[test]
fn pods_that_cannot_be_resized_are_evicted_only_under_the_policy_and_the_budget_and_one_at_a_time() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = start_ready(&ns, 2, probed_actor("20m 64Mi", json!({})));
    let before = web.pods();
    rule_out_resizes(&ns, &web);
    web.policy(allowing("Restart", fixed("40m -")));
    web.await_blocked("LimitRangeWouldInject");
    ns.podfit.catch_up();
    set_budget(&web, 0);
    web.policy(allowing("Evict", fixed("40m -")));
    web.await_blocked("DisruptionBudget");
    assert_eq!(identities(&web.pods()), identities(&before));

    // This budget would let both go at once.
    set_budget(&web, 2);
    admit_one_by_one(&ns, &web, 2, "40m/500m 64Mi");
    for pod in &before {
        await_event(&web, "Evicted", &format!("{} cannot be resized in place: app cpu request 20m -> 40m", name(pod)));
    }
    let replacements = identities(&web.pods());
    web.await_condition("ResizeBlocked", "False", "ResizeUnchanged");
    assert_eq!(identities(&web.pods()), replacements);
    assert_eq!(events(&web, "Evicted").len(), 2);
}

#[test]
fn the_last_pod_of_a_workload_scaled_to_zero_is_not_evicted_and_the_next_is_sized_but_not_boosted() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, running("20m 64Mi")));
    let before = identities(&web.pods());
    rule_out_resizes(&ns, &web);
    let queue = json!({"metric": {"name": "queue"}, "target": {"type": "Value", "value": "30"}});
    let metrics = json!([{"type": "External", "external": queue}]);
    let spec = json!({"scaleTargetRef": web.reference(), "maxReplicas": 3, "metrics": metrics});
    let hpa = ns.apply(object("HorizontalPodAutoscaler", "web", spec));
    let set_scaled_to_zero = |status: &str| {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let condition = json!({"type": "ScaledToZero", "status": status, "lastTransitionTime": now});
        let patch = json!({"status": {"conditions": [condition]}});
        api::patch(&format!("{}/status", hpa.path), api::STRATEGIC, &patch).unwrap();
    };
    until("the HPA's controller has written its status", || hpa.read()["status"]["conditions"].is_array());
    set_scaled_to_zero("True");
    web.await_blocked("ScaledToZero");
    web.policy(with(allowing("Evict", fixed("40m -")), json!({"startupBoost": {"factor": 2}})));
    web.await_next_pod("40m/500m 64Mi");
    ns.podfit.catch_up();
    assert_eq!(identities(&web.pods()), before);
    assert_eq!(sizes(&web), ["20m 64Mi"]);

    set_scaled_to_zero("False");
    web.await_next_pod("80m/500m 64Mi");
    web.await_resized("40m/500m 64Mi");
    await_event(&web, "Evicted", "app cpu request 20m -> 40m");
}
