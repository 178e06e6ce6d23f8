//! A size that hurts is taken back, and one that does not is kept.

use std::time::Duration;

use super::actor::{actor, crash, cue, hold, probed_actor, set_ready, spike};
use super::allocatable;
use super::evidence::*;
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

const OLD: &str = "20m 96Mi";
const LOWERED: &str = "10m 32Mi";

#[track_caller]
fn lower(web: &Workload) {
    web.policy(fixed(LOWERED));
    web.await_resized(LOWERED);
    web.await_phase("Settled");
}

fn forget_finish_times(pod: &mut Value) {
    for state in ["state", "lastState"] {
        if let Some(Value::Object(death)) = pod.pointer_mut(&format!("/status/containerStatuses/0/{state}/terminated"))
        {
            death.remove("finishedAt");
        }
    }
}

#[test]
fn an_undated_oom_kill_while_podfit_is_down_reverts_the_pods_the_webhook_and_the_template_for_good() {
    if lab::lacks_node() {
        return;
    }
    let (old, small) = ("10m 512Mi/512Mi", "10m 256Mi/256Mi");
    let proxy = Proxy::rewriting(forward, forget_finish_times);
    let ns = Turn::take().start_with(&proxy.kubeconfig).namespace(Some("auto"));
    let web = ns.start(deployment("web", 1, actor(old)));
    web.policy(persisted_in_place(proportional(fixed("- 256Mi"))));
    web.await_resized(small);
    web.await_true("Persisted");
    assert_eq!(size(&web.template(), "app"), small);

    ns.podfit.kill();
    let pod = web.pod();
    crash(&pod, &spike(300));
    ns.podfit.start_again(&proxy.kubeconfig);
    await_revert(&ns, &web, "memory", "OOMKilled", old);
    until_eq(|| size(&web.template(), "app"), old);
    web.await_phase("Settled");
    assert_eq!(name(&web.pod()), name(&pod), "the template is restored without a rollout");

    ns.podfit.kill();
    ns.podfit.start_again(&proxy.kubeconfig);
    web.scale(2);
    web.await_rollout();
    await_revert(&ns, &web, "memory", "OOMKilled", old);
    assert_eq!(size(&web.template(), "app"), old);
}

#[test]
fn an_oom_kill_from_before_the_resize_reverts_nothing() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, actor("20m 32Mi/64Mi")));
    crash(&web.pod(), &spike(80));
    await_settled(&web, "20m 64Mi/96Mi");
    web.policy(fixed("20m 90Mi"));
    await_settled(&web, "20m 90Mi/96Mi");
    web.await_phase("Settled");
    let killed = time(&last_death(&web.pod())["finishedAt"]);
    until("the kill is clearly in the past", || jiff::Timestamp::now() > killed + Duration::from_secs(3));

    web.policy(fixed("10m 72Mi"));
    await_settled(&web, "10m 72Mi/96Mi");
    web.await_phase("Settled");
    assert_eq!(last_death(&web.pod())["reason"], "OOMKilled");
    assert_not_reverted(&ns, &web, "10m 72Mi/96Mi");
}

#[test]
fn an_unexplained_exit_137_reverts_even_a_paused_workload() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, actor(OLD)));
    lower(&web);
    web.annotate("podfit.dev/paused", Some("true"));
    web.await_blocked("Paused");

    crash(&web.pod(), "exit 137");
    assert_eq!(last_death(&web.pod())["reason"], "Error");
    web.await_resized(OLD);
    web.annotate("podfit.dev/paused", None);
    await_revert(&ns, &web, "memory", "OOMKilled", OLD);
}

#[test]
fn a_restart_of_all_containers_by_a_restart_rule_reverts_nothing() {
    if lab::lacks_version(36) || lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let rule = json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}});
    let mut spec = actor("10m 32Mi");
    let trigger = json!({"name": "trigger", "restartPolicy": "Always", "restartPolicyRules": [rule]});
    spec["containers"] = json!([container("app", OLD), with(spec["containers"][0].take(), trigger)]);
    let web = ns.start(deployment("web", 1, spec));
    lower(&web);
    crash(&web.pod(), "exit 42");
    assert_eq!(last_death(&web.pod())["exitCode"], 137);
    assert_not_reverted(&ns, &web, LOWERED);
}

#[test]
fn one_restart_is_tolerated_and_a_second_reverts() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, actor(OLD)));
    lower(&web);
    crash(&web.pod(), "exit 1");
    assert_not_reverted(&ns, &web, LOWERED);

    cue(&web.pod(), "exit 1");
    await_revert(&ns, &web, "cpu", "RepeatedRestarts", OLD);
}

#[test]
fn a_readiness_blip_is_tolerated_and_a_lasting_loss_reverts() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 1, probed_actor(OLD, json!({}))));
    let pod = web.pod();
    set_ready(&pod, true);
    web.await_rollout();
    lower(&web);
    set_ready(&pod, false);
    ns.podfit.catch_up();
    set_ready(&pod, true);
    assert_not_reverted(&ns, &web, LOWERED);

    set_ready(&pod, false);
    let lost_at = time(&condition(&web.pod()["status"], "Ready")["lastTransitionTime"]);
    await_revert(&ns, &web, "cpu", "ReadinessLost", OLD);
    assert!(resized_at(&web.pod()) >= lost_at + Duration::from_secs(30), "the blip counted");
}

#[test]
fn heavy_throttling_under_a_lowered_cpu_limit_reverts() {
    if lab::lacks_node() {
        return;
    }
    // With the request at the limit, usage cannot pass the request, and throttling is the only symptom.
    let old = "50m/50m 32Mi";
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, actor(old)));
    web.policy(proportional(fixed("20m -")));
    web.await_resized("20m/20m 32Mi");
    cue(&web.pod(), "timeout 200 sh -c 'while :; do :; done'");
    await_revert(&ns, &web, "cpu", "CPUThrottled", old);
    assert_eq!(restarts(&web.pod()), 0);
}

#[test]
fn lasting_usage_above_a_lowered_request_reverts() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, actor("50m 96Mi")));
    web.policy(fixed("- 32Mi"));
    web.await_resized("50m 32Mi");
    hold(&web.pod(), 48);
    await_revert(&ns, &web, "memory", "UsageAboveRequest", "50m 96Mi");
}

#[test]
fn an_increase_that_leaves_a_pod_unschedulable_is_reverted_and_the_pod_starts() {
    if lab::lacks_node() {
        return;
    }
    // There is room for it when it is created, but the first pod, which `initial` leaves as it is, gets there first.
    let [old, raised] = [3, 8].map(|tenths| format!("10m {}Mi", (allocatable().1 * tenths / 10) | 1));
    let old = old.as_str();
    let ns = Podfit::shared().namespace(Some("initial"));
    let web = ns.add(deployment("web", 1, with(running(old), json!({"schedulingGates": [{"name": "test/wait"}]}))));
    let first = web.pod();
    web.policy(fixed(&raised));
    web.await_next_pod(&raised);
    web.scale(2);
    let mut pods = until_it("there are two pods", || web.pods(), |pods| pods.len() == 2);
    pods.sort_by_key(|pod| pod["metadata"]["uid"] != first["metadata"]["uid"]);
    for pod in pods.iter().map(Object::of) {
        pod.merge(json!({"spec": {"schedulingGates": null}}));
        until("the scheduler has tried it", || {
            condition(&pod.read()["status"], "PodScheduled")["reason"] != "SchedulingGated"
        });
    }
    let is_unschedulable = |pod: &Value| condition(&pod["status"], "PodScheduled")["reason"] == "Unschedulable";
    until("the new pod is unschedulable", || web.pods().iter().any(is_unschedulable));

    await_revert(&ns, &web, "memory", "Unschedulable", old);
    web.await_rollout();
}

#[test]
fn a_size_that_was_reverted_stays_ruled_out_after_a_recreation_and_after_a_restored_backup() {
    if lab::lacks_node() {
        return;
    }
    let old = "10m 512Mi/512Mi";
    let ns = Namespace::auto();
    let manifest = deployment("web", 1, actor(old));
    let mut web = ns.start(manifest.clone());
    web.policy(proportional(fixed("- 256Mi")));
    web.await_resized("10m 256Mi/256Mi");
    crash(&web.pod(), &spike(300));
    await_revert(&ns, &web, "memory", "OOMKilled", old);
    let backup = web.record();

    for is_workload_size_lost in [false, true] {
        web.delete();
        web.await_blocked("WorkloadGone");
        until("its pods have gone", || web.pods().is_empty());
        if is_workload_size_lost {
            Object::of(&backup).delete();
            ns.apply(with(
                backup.clone(),
                json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}}),
            ));
        }
        web = ns.start(manifest.clone());
        until_eq(|| web.record()["spec"]["workload"]["uid"].take(), web.uid.as_str());
        await_revert(&ns, &web, "memory", "OOMKilled", old);
        assert_eq!(web.status()["floors"], backup["status"]["floors"]);
    }

    assert_eq!(ns.run("reset deploy/web").ok(), "deployment/web reset\n");
    web.await_resized("10m 256Mi/256Mi");
}

#[test]
fn a_pod_that_cannot_start_at_a_lowered_size_is_given_the_old_one() {
    if lab::lacks_node() {
        return;
    }
    let old = "10m 256Mi/256Mi";
    let ns = Namespace::auto();
    let limit = "$(cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes)";
    let script = format!("[ {limit} -gt 200000000 ] && exec sleep 600");
    let app = with(container("app", old), json!({"command": ["sh", "-c", script]}));
    let web = ns.start(deployment("web", 1, running_with(&[app])));
    web.policy(proportional(fixed("- 64Mi")));
    web.await_resized("10m 64Mi/64Mi");
    web.await_phase("Settled");
    Object::of(&web.pod()).delete();
    web.await_next_pod(old);
    await_settled(&web, old);
    web.await_rollout();
}
