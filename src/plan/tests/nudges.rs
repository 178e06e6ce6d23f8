//! A memory limit that was raised while its container was down.

use serde_json::{Value, json};

use super::cluster::{Cluster, keeps_memory_limits};
use super::{fixed, persisted};
use crate::api::workload_size::Phase;
use crate::base::schedule::Span;
use crate::fixtures::pod_resources;

/// One pod that has died twice, got a step while it was down, and runs again.
fn recovered(template: &str, policy: Value) -> Cluster {
    let mut web = Cluster::new(template, 1);
    web.kubelet_rule = keeps_memory_limits;
    web.set_policy(policy);
    for _ in 0..2 {
        web.wait(Span::seconds(3));
        web.oom(0);
        web.edit_pod(0, |pod| pod.status.containers[0].running_since = None);
        web.settle();
    }
    let now = web.now;
    web.edit_pod(0, |pod| pod.status.containers[0].running_since = Some(now));
    web.restart_podfit();
    web.wait(Span::minutes(1));
    web
}

#[test]
fn a_limit_raised_while_its_container_was_down_is_nudged_when_it_runs_and_earns_no_second_step() {
    for (max_limit, limits) in [("1Gi", &[192, 193][..]), ("192Mi", &[184, 185, 192])] {
        let mut web = recovered("app - 64Mi/128Mi", json!({"memory": {"maxLimit": max_limit}}));
        web.wait(Span::hours(2));
        let sizes: Vec<_> =
            web.resizes().filter(|resize| resize.before != resize.after).map(|resize| resize.after.clone()).collect();
        assert_eq!(
            sizes,
            limits.iter().map(|limit| pod_resources(&format!("app - 96Mi/{limit}Mi"))).collect::<Vec<_>>()
        );
        assert_eq!(web.status().phase, Phase::Settled);
        web.assert_next_pod("app - 96Mi/192Mi");
    }
}

#[test]
fn a_kill_that_shows_just_after_the_first_nudge_earns_no_further_step() {
    let mut web = Cluster::new("app - 64Mi/128Mi", 1);
    web.set_policy(json!({"memory": {"maxLimit": "1Gi"}}));
    for pause in [20, 3, 60] {
        web.oom(0);
        web.wait(Span::seconds(pause));
    }
    web.assert_pods("app - 144Mi/290Mi");
    web.assert_next_pod("app - 144Mi/288Mi");
}

#[test]
fn a_nudge_is_no_part_of_the_next_step() {
    let mut web = recovered("app - 64Mi/128Mi", json!({"memory": {"maxLimit": "1Gi"}}));
    web.oom(0);
    web.wait(Span::minutes(1));
    web.assert_pods("app - 144Mi/289Mi");
    web.assert_next_pod("app - 144Mi/288Mi");
}

#[test]
fn later_resizes_leave_a_nudge_in_place_until_the_limit_has_to_move() {
    let mut web = recovered("app 100m 64Mi/128Mi", json!({}));
    for (wanted, expected) in [
        ("app 200m 150Mi", "app 200m 150Mi/193Mi"),
        ("app 50m 100Mi", "app 50m 100Mi/193Mi"),
        ("app 50m 196Mi", "app 50m 196Mi/196Mi"),
    ] {
        web.set_policy(fixed(wanted, json!({})));
        web.wait(Span::minutes(2));
        assert_eq!(web.pods[0].actual_resources(), Some(pod_resources(expected)));
    }

    // A small decrease that is no nudge is made.
    web.kubelet_rule = |_, _| None;
    web.set_policy(fixed("app 50m 194Mi", json!({})));
    web.wait(Span::minutes(2));
    web.assert_pods("app 50m 194Mi/194Mi");
}

#[test]
fn a_nudge_does_not_keep_a_size_from_the_template() {
    for (template, running, written) in [
        ("app 100m 64Mi/128Mi", "app 100m 96Mi/193Mi", "app 100m 96Mi/192Mi"),
        ("app 1/1 128Mi/128Mi", "app 1/1 193Mi/193Mi", "app 1/1 192Mi/192Mi"),
    ] {
        let mut web = recovered(template, json!({}));
        web.set_policy(persisted(fixed("app - 96Mi", json!({}))));
        web.wait(Span::hours(2));
        web.assert_pods(running);
        assert_eq!((web.template(), web.rollouts), (pod_resources(written), 0));
        assert_eq!(web.condition("ResizeBlocked"), "False ResizeUnchanged");
    }
}
