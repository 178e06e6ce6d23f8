//! Sizes that hurt, and what follows an OOM kill.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{fixed, persisted, proportional};
use crate::base::reason::Reason;
use crate::base::schedule::{Span, Time};
use crate::fixtures::{pod_resources, spec};
use crate::model::pod_status::{Kill, Phase};
use crate::model::watched_kind::{WatchHealth, WatchedKind};

const OLD: &str = "app 500m/1 512Mi/512Mi";
const NEW: &str = "app 500m/1 256Mi/256Mi";

/// The first of three pods has just become the canary for half the memory.
fn shrinking(more: Value) -> Cluster {
    let mut web = Cluster::new(OLD, 3);
    web.set_policy(proportional(fixed("app - 256Mi", more)));
    web.settle();
    assert_eq!(web.count_with(NEW), 1);
    web
}

#[track_caller]
fn assert_reverted(web: &Cluster, reason: Reason) {
    web.assert_pods(OLD);
    web.assert_next_pod(OLD);
    assert_eq!(web.condition("ResizeBlocked"), format!("True {reason}"));
}

#[test]
fn an_oom_with_no_time_is_reverted_everywhere_and_remembered_across_a_restart() {
    let mut web = shrinking(persisted(json!({})));
    web.wait(Span::hours(2));
    assert_eq!(web.template(), pod_resources(NEW));
    web.kill(1, Some(Kill { is_oom: true, at: None }));
    web.restart_podfit();
    web.settle();
    web.restart_podfit();
    web.scale(4);
    web.wait(Span::hours(23));
    assert_reverted(&web, Reason::OOMKilled);
    assert_eq!((web.template(), web.rollouts), (pod_resources(OLD), 0));
}

#[test]
fn after_the_backoff_only_a_size_above_the_floor_is_tried_and_the_backoff_doubles() {
    let mut web = shrinking(json!({"pacing": {"promote": "Manual"}}));
    web.oom(0);
    web.wait(Span::days(1));
    assert_eq!(web.count_with("app 500m/1 320Mi/320Mi"), 1);
    web.wait(Span::minutes(1));
    web.oom(0);
    web.wait(Span::hours(47));
    assert_eq!((web.count_with("app 500m/1 512Mi/513Mi"), web.count_with(OLD)), (1, 2));
    web.wait(Span::hours(1));
    assert_eq!(web.count_with("app 500m/1 400Mi/400Mi"), 1);
}

#[test]
fn a_kill_counts_from_two_seconds_before_the_resize_and_exit_137_counts_as_one() {
    for (is_oom, before, is_reverted) in [(true, 2, true), (false, 0, true), (true, 3, false), (true, 3600, false)] {
        let mut web = shrinking(json!({}));
        web.kill(0, Some(Kill { is_oom, at: Some(Time(web.now.0 - before)) }));
        web.wait(Span::minutes(10));
        web.assert_pods(if is_reverted { OLD } else { NEW });
    }
}

#[test]
fn a_revert_passes_every_gate() {
    let gates: [fn(&mut Cluster); 4] = [
        |web| web.annotate("podfit.dev/paused", "true"),
        |web| web.label(""),
        |web| drop(web.state.health.insert(WatchedKind::Hpas, WatchHealth::Failing("forbidden".into()))),
        |web| {
            web.put(
                &WatchedKind::ClusterPolicies,
                "all",
                json!({"spec": {"pacing": {"windows": [{"start": "02:00", "end": "02:01"}]}}}),
            )
        },
    ];
    for close in gates {
        let mut web = shrinking(persisted(json!({})));
        web.wait(Span::minutes(10));
        close(&mut web);
        web.oom(2);
        web.settle();
        web.assert_pods(OLD);
        assert_eq!((web.template(), web.rollouts), (pod_resources(OLD), 0));
    }
}

#[test]
fn a_readiness_blip_or_one_restart_is_no_harm_but_lasting_loss_or_two_are() {
    let mut web = shrinking(json!({}));
    web.set_ready(0, false);
    web.kill(0, None);
    web.wait(Span::seconds(20));
    web.set_ready(0, true);
    web.wait(Span::minutes(10));
    web.assert_pods(NEW);
    web.kill(0, None);
    web.settle();
    assert_reverted(&web, Reason::RepeatedRestarts);

    let mut web = shrinking(json!({}));
    web.set_ready(0, false);
    web.wait(Span::seconds(150));
    assert_reverted(&web, Reason::ReadinessLost);
}

#[test]
fn lasting_usage_above_a_lowered_request_is_reverted() {
    let mut web = shrinking(json!({}));
    web.run_using(0.1, 300.0, Span::minutes(4));
    assert!(web.has_event(Reason::UsageAboveRequest));
    web.assert_pods(OLD);
}

#[test]
fn a_proportional_memory_limit_follows_a_new_peak_and_the_decrease_stays_watched() {
    let mut web = Cluster::new("app - 512Mi/640Mi", 2);
    web.set_policy(proportional(fixed("app - 256Mi", json!({}))));
    web.wait(Span::hours(2));
    web.assert_pods("app - 256Mi/320Mi");
    web.run_using(0.1, 300.0, Span::minutes(1));
    web.assert_pods("app - 256Mi/375Mi");
    web.wait(Span::minutes(1));
    web.oom(0);
    web.settle();
    web.assert_pods("app - 512Mi/640Mi");
}

#[test]
fn lasting_throttling_is_reverted() {
    let mut web = Cluster::new("app 500m/1", 2);
    web.set_policy(proportional(fixed("app 50m", json!({}))));
    for share in [0.9, 0.1, 0.9, 0.9, 0.9, 0.9] {
        web.wait(Span::seconds(50));
        assert_eq!(web.count_with("app 50m/100m").min(1), 1);
        web.observed.observe_throttling(&web.pods[0], "app", web.now, Some(share));
    }
    web.settle();
    assert!(web.has_event(Reason::CPUThrottled));
    web.assert_pods("app 500m/1");
}

#[test]
fn an_eviction_above_the_lowered_request_is_reverted_even_if_the_pod_is_gone_before_podfit_looks() {
    let mut web = shrinking(json!({}));
    web.edit_pod(0, |pod| (pod.status.phase, pod.status.is_evicted_above_request) = (Phase::Failed, true));
    web.remove_pod(0);
    web.settle();
    assert_reverted(&web, Reason::NodePressureEviction);
}

#[test]
fn a_container_with_no_usage_at_all_grows_by_one_step_for_each_oom() {
    let mut web = Cluster::new("app - 64Mi/128Mi", 2);
    web.set_policy(json!({"memory": {"maxLimit": "1Gi"}}));
    // A second death soon after the first earns a nudge.
    for (running, next) in [("app - 96Mi/192Mi", "app - 96Mi/192Mi"), ("app - 144Mi/289Mi", "app - 144Mi/288Mi")] {
        web.wait(Span::seconds(2));
        web.oom(0);
        web.oom(1);
        web.wait(Span::seconds(10));
        web.assert_pods(running);
        web.assert_next_pod(next);
    }
}

#[test]
fn an_oom_at_an_untouched_limit_raises_it_during_a_backoff_and_lowers_nothing_later() {
    let mut web = Cluster::new("app - 512Mi/1Gi", 2);
    web.set_policy(fixed("app - 256Mi", json!({"pacing": {"promote": "Manual"}})));
    web.wait(Span::minutes(1));
    web.oom(0);
    web.wait(Span::days(2));
    assert_eq!((web.count_with("app - 512Mi/1536Mi"), web.count_with("app - 384Mi/1536Mi")), (1, 1));
}

#[test]
fn an_oom_after_an_increase_goes_up_and_never_back_down() {
    let mut web = Cluster::new("app - 128Mi/128Mi", 3);
    web.set_policy(fixed("app - 160Mi", json!({})));
    web.wait(Span::minutes(1));
    web.oom(0);
    web.wait(Span::days(10));
    web.assert_pods("app - 240Mi/240Mi");
    assert!(web.resizes().all(|resize| resize.after.requests().memory > resize.before.requests().memory));
}

#[test]
fn ooms_at_the_ceiling_count_once_each_and_one_step_follows_when_it_is_lifted() {
    let mut web = Cluster::new("app - 128Mi/256Mi", 1);
    web.set_policy(json!({"memory": {"maxLimit": "256Mi"}}));
    for _ in 0..20 {
        web.wait(Span::seconds(10));
        web.oom(0);
        web.settle();
        web.restart_podfit();
    }
    assert_eq!((web.status().oom_kills.count, web.condition("SizeTrimmed").as_str()), (20, "True MaxLimit"));
    web.set_policy(json!({"memory": {"maxLimit": "8Gi"}}));
    web.wait(Span::hours(1));
    web.assert_pods("app - 192Mi/385Mi");
    web.assert_next_pod("app - 192Mi/384Mi");
}

fn reject(web: &mut Cluster, message: &str) {
    report_refusal(web, message);
    web.wait(Span::seconds(20));
}

fn report_refusal(web: &mut Cluster, message: &str) {
    let owner = web.pods[0].owner.clone().unwrap();
    web.put(
        &WatchedKind::FailedCreates,
        "event",
        json!({"message": message, "lastTimestamp": web.now, "involvedObject": {"uid": owner.uid}}),
    );
    web.settle();
}

#[test]
fn a_refused_pod_reverts_the_size_and_another_fixed_size_need_not_wait() {
    let mut web = Cluster::new("app 100m", 2);
    web.set_policy(fixed("app 2", json!({})));
    web.wait(Span::minutes(10));
    reject(&mut web, "admission webhook denied the request");
    web.assert_next_pod("app 100m");
    assert_eq!(web.condition("ResizeBlocked"), "True AdmissionRejected");
    web.set_policy(fixed("app 1", json!({})));
    web.wait(Span::minutes(10));
    web.assert_pods("app 1");
}

#[test]
fn a_refusal_long_after_a_change_stops_sizing_new_pods_and_only_a_quota_takes_from_running_ones() {
    for (message, running) in
        [("is forbidden: policy denied", "app 2"), ("exceeded quota: q, requested: cpu=2", "app 100m")]
    {
        let mut web = Cluster::new("app 100m", 2);
        web.set_policy(fixed("app 2", json!({})));
        web.wait(Span::days(3));
        web.settle();
        reject(&mut web, message);
        web.assert_next_pod("app 100m");
        web.assert_pods(running);
    }
}

#[test]
fn a_refusal_never_takes_back_the_limit_that_an_oom_called_for() {
    for (message, running) in
        [("policy denied", "app - 96Mi/192Mi"), ("exceeded quota: q, requested: requests.memory=1", "app - 64Mi/192Mi")]
    {
        let mut web = Cluster::new("app - 64Mi/128Mi", 2);
        web.oom(0);
        web.wait(Span::minutes(10));
        reject(&mut web, message);
        web.assert_pods(running);
    }
}

#[test]
fn a_limit_still_answers_an_oom_while_a_larger_request_is_backing_off() {
    let mut web = Cluster::new("app - 64Mi/128Mi", 1);
    web.set_policy(json!({"memory": {"maxLimit": "1Gi"}}));
    web.oom(0);
    web.wait(Span::minutes(10));
    reject(&mut web, "exceeded quota: q, requested: requests.memory=1");
    web.wait(Span::minutes(1));
    web.oom(0);
    web.wait(Span::seconds(10));
    web.assert_pods("app - 64Mi/289Mi");
    web.assert_next_pod("app - 64Mi/288Mi");
}

#[test]
fn a_move_is_watched_from_its_promotion_however_long_its_trial() {
    let mut web = shrinking(json!({"pacing": {"promote": "Manual"}}));
    web.wait(Span::days(10));
    web.annotate("podfit.dev/promote", "now");
    web.wait(Span::hours(20));
    web.oom(2);
    web.settle();
    assert_reverted(&web, Reason::OOMKilled);
}

#[test]
fn a_decrease_that_only_new_pods_can_get_is_not_persisted_and_is_watched_when_they_come() {
    let mut pod = spec(OLD);
    pod["containers"][0]["resizePolicy"] = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let mut web = Cluster::with_spec(pod, 2);
    web.set_policy(proportional(fixed("app 250m 256Mi", persisted(json!({"persist": {"strategy": "Rollout"}})))));
    web.wait(Span::days(10));
    web.settle();
    assert_eq!((web.count_with("app 250m/500m 512Mi/512Mi"), web.template().size()), (2, pod_resources(OLD).size()));
    web.scale(3);
    web.wait(Span::minutes(1));
    web.oom(web.pods.len() - 1);
    web.settle();
    assert!(web.has_event(Reason::OOMKilled));
    web.assert_next_pod("app 250m/500m 512Mi/512Mi");
}

#[test]
fn a_switch_to_proportional_limits_gets_a_canary_and_can_be_reverted() {
    for declared in ["app 1/1 1Gi/1Gi", "app 1 1Gi/1Gi"] {
        let mut web = Cluster::new(declared, 3);
        web.set_policy(fixed("app - 256Mi", json!({})));
        web.wait(Span::days(3));
        web.set_policy(proportional(fixed("app - 256Mi", json!({}))));
        web.wait(Span::minutes(1));
        let limits = |web: &Cluster| {
            web.pods
                .iter()
                .map(|pod| pod.resources.as_deref().unwrap().containers[0].resources.limits.memory.unwrap().to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(limits(&web), ["256Mi", "1Gi", "1Gi"]);
        web.oom(0);
        web.wait(Span::hours(1));
        assert_eq!(limits(&web), ["1Gi"; 3]);
    }
}

#[test]
fn a_quota_that_is_full_only_until_an_old_pod_has_gone_reverts_nothing() {
    let mut web = Cluster::new("app 100m", 2);
    web.set_policy(fixed("app 200m", json!({})));
    web.wait(Span::minutes(10));
    web.edit_pod(0, |pod| pod.is_terminating = true);
    report_refusal(&mut web, "exceeded quota: q, requested: cpu=200m");
    web.wait(Span::seconds(30));
    web.remove_pod(0);
    web.wait(Span::hours(1));
    web.assert_pods("app 200m");
}
