//! Extra CPU at CREATE, taken back in place.

use std::time::Duration;

use super::actor::{probed_actor, set_ready};
use super::evidence::*;
use super::trace::Trace;
use crate::support::api::Reply;
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

const DECLARED_SIZE: &str = "30m/100m 64Mi";
const STEADY: &str = "20m/100m 64Mi";
const BOOSTED: &str = "60m/100m 64Mi";

/// A workload with no pods yet, whose next one is boosted and does not become Ready by itself.
#[track_caller]
fn boosting(ns: &Namespace, max_duration: &str) -> Workload {
    let web = ns.add(deployment("web", 0, probed_actor(DECLARED_SIZE, json!({}))));
    web.policy(with(fixed("20m -"), json!({"startupBoost": {"factor": 3, "maxDuration": max_duration}})));
    web.await_next_pod(BOOSTED);
    web
}

#[test]
fn a_boost_ends_in_place_when_the_pod_is_ready() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = boosting(&ns, "1h");
    let trace = Trace::start(&ns);
    web.scale(1);
    web.await_resized(BOOSTED);
    ns.podfit.catch_up();
    let pod = web.pod();
    assert_eq!(size(&pod, "app"), BOOSTED);

    set_ready(&pod, true);
    web.await_resized(STEADY);
    await_event(&web, "BoostEnded", "app cpu request 60m -> 20m");
    assert_not_reverted(&ns, &web, STEADY);
    assert_eq!(trace.sizes_of(&pod), [BOOSTED, STEADY]);
    assert_eq!(identities(&web.pods()), identities(&[pod]));
}

#[test]
fn the_boost_of_a_pod_that_is_never_ready_ends_at_its_deadline_across_a_restart_of_podfit() {
    if lab::lacks_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("auto"));
    let web = boosting(&ns, "10s");
    web.scale(1);
    let pod = web.pod();
    ns.podfit.kill();
    web.await_resized(BOOSTED);
    ns.podfit.start_again(&lab::kubeconfig());

    web.await_pods(STEADY);
    let deadline = time(&pod["metadata"]["creationTimestamp"]) + Duration::from_secs(10);
    assert!(resized_at(&web.pod()) >= deadline, "it ended before {deadline}");
    web.await_resized(STEADY);
    assert!(!is_ready(&web.pod()));
    assert_eq!(identities(&web.pods()), identities(&[pod]));
}

#[test]
fn while_hpas_cannot_be_listed_no_boost_begins_and_one_under_way_still_ends() {
    if lab::lacks_node() {
        return;
    }
    let proxy = Proxy::start(|call| match call.path().ends_with("/horizontalpodautoscalers") {
        true => Reply::status(403, "Forbidden", "horizontalpodautoscalers.autoscaling is forbidden"),
        false => forward(call),
    });
    let ns = Turn::take().start().namespace(Some("auto"));
    let web = boosting(&ns, "1h");
    web.scale(1);
    web.await_resized(BOOSTED);
    ns.podfit.kill();
    ns.podfit.start_again(&proxy.kubeconfig);
    web.await_blocked("HPAListUnavailable");
    web.assert_next_pod_untouched(DECLARED_SIZE);

    set_ready(&web.pod(), true);
    web.await_resized(STEADY);
}

#[test]
fn there_is_no_boost_in_initial_mode_or_under_an_hpa_on_cpu_utilization() {
    let ns = Namespace::auto();
    let web = boosting(&ns, "1h");
    ns.set_mode(Some("initial"));
    web.await_next_pod(STEADY);
    ns.set_mode(Some("auto"));
    web.await_next_pod(BOOSTED);

    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}});
    let metrics = json!([{"type": "Resource", "resource": cpu}]);
    let spec = json!({"scaleTargetRef": web.reference(), "maxReplicas": 3, "metrics": metrics});
    ns.apply(object("HorizontalPodAutoscaler", "web", spec));
    web.await_trimmed("HPAHold");
    web.await_next_pod(DECLARED_SIZE);
}
