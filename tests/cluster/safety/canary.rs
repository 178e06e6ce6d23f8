//! A new size goes to a few pods first.

use std::io::{self, Write};
use std::time::Duration;

use super::actor::{actor, await_survival, cue, spike};
use super::evidence::*;
use super::observed;
use super::trace::Trace;
use crate::support::prelude::*;

const OLD: &str = "20m 64Mi";
const NEW: &str = "10m 48Mi";

#[track_caller]
fn await_canary(web: &Workload, expected: &str) -> Value {
    web.await_phase("Observing");
    let mut canaries = pods_at(web, expected);
    assert_eq!(canaries.len(), 1, "{:?}", sizes(web));
    canaries.remove(0)
}

#[test]
fn of_ten_replicas_only_the_canary_runs_out_of_memory_and_it_is_reverted() {
    if lab::lacks_node() {
        return;
    }
    let (old, small) = ("10m 128Mi/256Mi", "10m 32Mi/64Mi");
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 10, actor(old)));
    let trace = Trace::start(&ns);
    web.policy(observed(proportional(fixed("- 32Mi")), 10, "1h"));
    let canary = await_canary(&web, small);
    let others = || web.pods().into_iter().filter(|pod| name(pod) != name(&canary)).collect::<Vec<_>>();
    let before = others();

    // The spike reaches the canary first. Measured in another pod, it would have podfit raise the canary's limit.
    cue(&canary, &spike(96));
    let has_died = |pod: &Value| !last_death(pod).is_null();
    let (reported, dead) = trace.first("the kubelet reports a death", has_died);
    before.iter().for_each(|pod| cue(pod, &spike(96)));
    assert_eq!((name(&dead), text(&last_death(&dead)["reason"])), (name(&canary), "OOMKilled"));
    let (patched, _) = trace.first("the canary is reverted", |pod| has_died(pod) && size(pod, "app") == old);
    let (applied, _) = trace.first("the kubelet confirms it", |pod| has_died(pod) && actual_size(pod, "app") == old);
    let (to_patch, to_apply) = (patched - reported, applied - reported);
    // Unlike `eprintln!`, this is not captured.
    let line = format!("\nfrom the report of the OOM kill: reverted in {to_patch:.2?}, confirmed in {to_apply:.2?}\n");
    io::stderr().write_all(line.as_bytes()).unwrap();

    await_revert(&ns, &web, "memory", "OOMKilled", old);
    await_event(&web, "OOMKilled", "reverted app memory 32Mi -> 128Mi");
    await_event(&web, "Reverted", "app memory request 32Mi -> 128Mi, app memory limit");
    for pod in &before {
        await_survival(pod);
        assert_eq!(trace.sizes_of(pod), [old]);
    }
    assert_eq!(identities(&others()), identities(&before));

    cue(&canary, &spike(96));
    await_survival(&canary);
    assert_eq!(trace.most_at_once(|pod| size(pod, "app") != old), 1);
    until_eq(|| restarts(&Object::of(&canary).read()), 1);
}

#[test]
fn a_canary_is_promoted_after_its_observation_and_until_then_new_pods_get_the_old_size() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 3, running(OLD)));
    let trace = Trace::start(&ns);
    web.policy(observed(fixed(NEW), 10, "1h"));
    let canary = await_canary(&web, NEW);
    web.scale(4);
    web.await_rollout();
    ns.podfit.catch_up();
    assert_eq!(sizes(&web), [NEW, OLD, OLD, OLD]);
    let before = identities(&web.pods());

    web.policy(observed(fixed(NEW), 10, "15s"));
    web.await_resized(NEW);
    web.await_next_pod(NEW);
    web.await_phase("Settled");
    assert_eq!(identities(&web.pods()), before);
    await_event(&web, "Promoted", "the canary ran well");

    // By podfit's own notes, which no slow machine can bring closer together.
    let observed_until = resized_at(&canary) + Duration::from_secs(15);
    for other in web.pods().iter().filter(|pod| name(pod) != name(&canary)) {
        assert!(resized_at(other) >= observed_until, "{} followed before {observed_until}", name(other));
    }
    let is_resizing = |pod: &Value| size(pod, "app") == NEW && actual_size(pod, "app") != NEW;
    assert_eq!(trace.most_at_once(is_resizing), 1, "a quarter of the pods at a time");
}

#[test]
fn an_only_pod_whose_sandbox_cannot_be_made_holds_new_pods_back_for_a_while_and_podfit_says_why() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    ns.apply(json!({"kind": "RuntimeClass", "metadata": {"name": ns.name}, "handler": "missing"}));
    let web = ns.add(deployment("web", 1, with(running(OLD), json!({"runtimeClassName": ns.name}))));
    let failures = format!("/api/v1/namespaces/{}/events?fieldSelector=reason%3DFailedCreatePodSandBox", ns.name);
    until("its sandbox has failed", || !api::list(&failures).is_empty());
    web.policy(observed(fixed(NEW), 10, "0s"));
    web.await_condition("ResizeBlocked", "False", "PodNotReady");
    web.await_next_pod(NEW);
    web.await_condition("ResizeBlocked", "False", "AwaitingNewPod");
    assert_eq!(size(&web.pod(), "app"), OLD);
}

#[test]
fn a_manual_promotion_waits_for_a_new_value_of_the_annotation() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 2, running(OLD)));
    let steps = [(OLD, NEW, "first"), (NEW, "30m 96Mi", "second")];
    for (old, new, token) in steps {
        web.policy(with(observed(fixed(new), 10, "0s"), json!({"pacing": {"promote": "Manual"}})));
        web.await_condition("ResizeBlocked", "False", "AwaitingPromotion");
        ns.podfit.catch_up();
        assert_eq!([old, new].map(|expected| pods_at(&web, expected).len()), [1, 1]);
        assert_eq!(size(&web.next_pod(), "app"), old);

        web.annotate("podfit.dev/promote", Some(token));
        web.await_resized(new);
        web.await_next_pod(new);
        web.await_phase("Settled");
    }
    await_event(&web, "Promoted", "promoted by annotation");
}

#[test]
fn events_on_the_workload_give_the_old_and_the_new_values() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, running(OLD)));
    web.policy(persisted_in_place(fixed(NEW)));
    let change = "app cpu request 20m -> 10m, app memory request 64Mi -> 48Mi";
    until_eq(|| events(&web, "Persisted"), [format!("Normal: template: {change}")]);
    assert_eq!(events(&web, "SizeChanged"), ["Normal: app cpu 20m -> 10m, app memory 64Mi -> 48Mi"]);
    assert_eq!(events(&web, "Resized"), [format!("Normal: {}: {change}", name(&web.pod()))]);
}
