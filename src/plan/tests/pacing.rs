//! How a change spreads: canaries, steps, windows, caps, restarts, evictions and boosts.

use serde_json::json;

use super::cluster::{CAPS, Cluster};
use super::{fixed, persisted, proportional};
use crate::api::workload_size::Phase;
use crate::base::reason::Reason;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Span;
use crate::fixtures::{quantity, spec};
use crate::model::watched_kind::WatchedKind;
use crate::plan::actions::Action;
use crate::plan::cluster_limits::Caps;
use crate::plan::observed::GuardrailReading;
use crate::plan::refusal::Denial;

#[test]
fn a_canary_goes_first_and_new_pods_get_the_old_size_until_it_is_promoted() {
    let mut web = Cluster::new("app 500m", 10);
    web.set_policy(fixed("app 100m", json!({})));
    web.wait(Span::seconds(299));
    assert_eq!((web.count_with("app 100m"), web.status().phase), (1, Phase::Observing));
    web.assert_next_pod("app 500m");
    web.wait(Span::seconds(1));
    web.assert_pods("app 100m");
    web.assert_next_pod("app 100m");
    assert_eq!(web.status().phase, Phase::Settled);
}

#[test]
fn a_new_size_during_the_observation_reuses_the_canary() {
    let mut web = Cluster::new("app 500m", 10);
    web.set_policy(fixed("app 100m", json!({})));
    web.wait(Span::minutes(4));
    web.set_policy(fixed("app 200m", json!({})));
    web.wait(Span::minutes(4));
    assert_eq!((web.count_with("app 200m"), web.count_with("app 500m")), (1, 9));
}

#[test]
fn a_lost_canary_is_replaced_and_observed_afresh() {
    let mut web = Cluster::new("app 500m", 3);
    web.set_policy(fixed("app 100m", json!({})));
    web.wait(Span::minutes(4));
    web.remove_pod(0);
    web.wait(Span::minutes(4));
    assert_eq!(web.count_with("app 100m"), 1);
    web.wait(Span::minutes(1));
    web.assert_pods("app 100m");
}

#[test]
fn manual_promotion_needs_a_new_value_for_each_change() {
    let mut web = Cluster::new("app 500m", 4);
    for (size, value) in [("app 100m", "1"), ("app 200m", "2")] {
        web.set_policy(fixed(size, json!({"pacing": {"promote": "Manual"}})));
        web.wait(Span::days(2));
        assert_eq!((web.count_with(size), web.condition("ResizeBlocked").as_str()), (1, "False AwaitingPromotion"));
        web.annotate("podfit.dev/promote", value);
        web.settle();
        web.assert_pods(size);
    }
}

#[test]
fn a_quarter_of_the_pods_are_resized_at_once_unless_the_policy_or_the_cluster_cap_says_less() {
    for (max_parallel, cap, expected) in [(None, 50, 3), (Some(5), 50, 5), (Some(5), 2, 2)] {
        let mut web = Cluster::new("app 500m", 10);
        web.limits.caps = Caps { resizes_in_flight: cap, ..CAPS };
        web.set_policy(fixed("app 100m", json!({"pacing": {"canaryPercent": 100, "maxParallel": max_parallel}})));
        web.run_podfit();
        web.restart_podfit();
        web.run_podfit();
        assert_eq!(web.count_with("app 100m"), expected);
    }
}

#[test]
fn the_cap_on_what_is_added_each_minute_holds_across_a_restart() {
    let mut web = Cluster::new("app 100m", 6);
    web.limits.caps = Caps { added_per_minute: PerResource { cpu: quantity("1"), memory: quantity("1Gi") }, ..CAPS };
    web.set_policy(fixed("app 600m", json!({"pacing": {"canaryPercent": 100}})));
    web.wait(Span::seconds(30));
    web.restart_podfit();
    web.wait(Span::seconds(29));
    assert_eq!((web.count_with("app 600m"), web.condition("ResizeBlocked").as_str()), (2, "False ClusterCapReached"));
    web.wait(Span::seconds(61));
    web.assert_pods("app 600m");
}

#[test]
fn steps_are_measured_from_the_live_size_and_add_up() {
    let mut web = Cluster::new("app 1", 3);
    web.set_policy(fixed("app 200m", json!({"cpu": {"maxStepPercent": 50}})));
    for size in ["app 500m", "app 250m", "app 200m"] {
        web.wait(Span::seconds(299));
        assert_eq!(web.count_with(size), 1, "{size}");
        web.wait(Span::seconds(1));
    }
    web.assert_pods("app 200m");
}

#[test]
fn outside_its_window_only_an_oom_changes_anything() {
    // The clock starts on a Friday at 09:00 UTC.
    let mut web = Cluster::new("app 500m 128Mi/128Mi", 2);
    web.set_policy(fixed(
        "app 100m",
        json!({"pacing": {"windows": [{"days": ["Sat"], "start": "02:00", "end": "06:00"}]}}),
    ));
    web.wait(Span::hours(1));
    assert_eq!(web.condition("ResizeBlocked"), "True OutsideWindow");
    web.oom(0);
    web.wait(Span::hours(15));
    web.assert_pods("app 500m 192Mi/192Mi");
    web.wait(Span::hours(2));
    web.assert_pods("app 100m 192Mi/192Mi");
}

#[test]
fn a_paused_or_rolling_workload_waits() {
    let mut web = Cluster::new("app 500m", 2);
    web.set_policy(fixed("app 100m", json!({"paused": true})));
    web.wait(Span::hours(1));
    assert_eq!(web.condition("ResizeBlocked"), "True Paused");
    web.set_policy(fixed("app 100m", json!({})));
    web.edit_deployment(|deployment| deployment["spec"]["paused"] = true.into());
    web.wait(Span::hours(1));
    assert_eq!(web.condition("ResizeBlocked"), "True RolloutInProgress");
    web.assert_pods("app 500m");
}

#[test]
fn a_guardrail_holds_the_canary_until_it_is_read_and_reverts_it_when_breached() {
    for (value, expected) in [(0.1, "app 100m"), (0.9, "app 500m")] {
        let mut web = Cluster::new("app 500m", 3);
        web.put(
            &WatchedKind::ClusterPolicies,
            "all",
            json!({"spec": {"guardrails": [{"name": "latency", "query": "q", "above": "0.5"}]}}),
        );
        web.set_policy(fixed("app 100m", json!({})));
        web.wait(Span::hours(1));
        assert_eq!(
            (web.count_with("app 100m"), web.condition("ResizeBlocked").as_str()),
            (1, "False GuardrailUnavailable")
        );
        web.observed.guardrails.insert("latency".into(), GuardrailReading { at: web.now, value: Ok(value) });
        web.settle();
        web.assert_pods(expected);
    }
}

#[test]
fn a_resize_that_restarts_needs_permission_and_then_goes_one_ready_pod_at_a_time() {
    let mut pod = spec("app 500m 512Mi");
    pod["containers"][0]["resizePolicy"] = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let mut web = Cluster::with_spec(pod, 3);
    web.set_policy(fixed("app 100m 256Mi", json!({})));
    web.wait(Span::hours(1));
    web.assert_pods("app 100m 512Mi");
    assert_eq!(web.condition("ResizeBlocked"), "True RestartRequired");

    web.set_policy(fixed("app 100m 256Mi", json!({"disruption": "Restart", "pacing": {"maxParallel": 3}})));
    web.settle();
    web.set_ready(0, false);
    web.wait(Span::minutes(1));
    assert_eq!(web.count_with("app 100m 256Mi"), 1);
    web.set_ready(0, true);
    web.wait(Span::minutes(10));
    web.assert_pods("app 100m 256Mi");
}

#[test]
fn pods_that_cannot_be_resized_are_evicted_only_if_the_policy_says_so_and_a_canary_first() {
    let mut web = Cluster::new("app 200m; pod 500m", 3);
    let message = "pods with pod-level resources cannot be resized".into();
    web.driver.refuses = Some((Resource::Cpu, Denial { code: 422, message, ..Denial::default() }));
    web.set_policy(fixed("app 800m", json!({})));
    web.wait(Span::minutes(30));
    assert_eq!((web.condition("ResizeBlocked").as_str(), web.driver.dry_runs), ("True EnvelopeNotResizable", 1));
    web.assert_next_pod("app 800m; pod 800m");

    web.set_policy(fixed("app 800m", json!({"disruption": "Evict"})));
    web.wait(Span::minutes(4));
    assert_eq!(web.count_with("app 800m; pod 800m"), 1);
    web.wait(Span::minutes(2));
    web.assert_pods("app 800m; pod 800m");
    assert_eq!(web.driver.actions.iter().filter(|action| matches!(action, Action::Evict { .. })).count(), 3);
}

#[test]
fn a_crash_looping_pod_that_cannot_be_resized_is_evicted_for_more_memory() {
    let mut web = Cluster::new("app - 64Mi/128Mi", 2);
    web.state.features.has_resize_subresource = false;
    web.set_policy(json!({"disruption": "Evict"}));
    web.set_ready(1, false);
    web.oom(1);
    web.settle();
    assert!(web.count_with("app - 96Mi/192Mi") == 1 && web.pods.iter().all(|pod| pod.status.is_ready));
}

fn boosted() -> Cluster {
    let mut web = Cluster::new("app 100m/400m", 0);
    web.set_policy(persisted(proportional(fixed(
        "app 50m",
        json!({"startupBoost": {"factor": 3, "maxDuration": "2m"}}),
    ))));
    web.settle();
    web.scale(1);
    web.reconcile();
    web.set_ready(0, false);
    web
}

#[test]
fn a_boost_ends_when_the_pod_is_ready_and_is_never_persisted() {
    let mut web = boosted();
    web.wait(Span::minutes(1));
    web.assert_pods("app 150m/600m");
    web.set_ready(0, true);
    web.wait(Span::minutes(10));
    web.assert_pods("app 50m/200m");
    assert_eq!(web.template(), crate::fixtures::pod_resources("app 50m/200m"));
}

#[test]
fn a_boost_ends_on_time_across_a_restart_and_the_removal_of_the_label() {
    let mut web = boosted();
    web.wait(Span::seconds(119));
    web.assert_pods("app 150m/600m");
    web.restart_podfit();
    web.label("");
    web.wait(Span::seconds(1));
    web.assert_pods("app 50m/200m");
    assert!(web.resizes().all(|resize| resize.why.reason == Reason::BoostEnded));
}

#[test]
fn there_is_no_boost_that_could_not_be_taken_back() {
    let boost = || fixed("app 50m", json!({"startupBoost": {"cpu": "1"}}));
    let mut initial = Cluster::new("app 100m", 0);
    initial.label("initial");
    let mut old_cluster = Cluster::new("app 100m", 0);
    old_cluster.state.features.has_resize_subresource = false;
    let cases = [
        (initial, "app 50m"),
        (old_cluster, "app 50m"),
        (Cluster::new("app 100m; pod 2", 0), "app 50m; pod 2"),
        (Cluster::new("app 100m", 0), "app 1"),
    ];
    for (mut web, expected) in cases {
        web.set_policy(boost());
        web.settle();
        web.assert_next_pod(expected);
    }
}

#[test]
fn boosted_cpu_does_not_feed_the_steady_size() {
    let mut web = boosted();
    web.settle();
    let coverage = |web: &Cluster| web.observed.learned.coverage("app", Resource::Cpu);
    let before = coverage(&web);
    web.observed.observe(&web.pods[0], &web.state.nodes, "app", Resource::Cpu, web.now, 0.6);
    assert_eq!(coverage(&web), before);
    web.set_ready(0, true);
    web.wait(Span::minutes(2));
    web.observed.observe(&web.pods[0], &web.state.nodes, "app", Resource::Cpu, web.now, 0.03);
    assert_ne!(coverage(&web), before);
}

#[test]
fn a_pod_that_a_person_has_raised_is_no_canary_for_a_decrease() {
    let mut web = Cluster::new("app 1", 4);
    web.set_policy(fixed("app 500m", json!({})));
    web.wait(Span::hours(1));
    web.resize_by_hand(0, "app 2");
    web.set_policy(fixed("app 250m", json!({})));
    web.wait(Span::minutes(1));
    assert_eq!(["app 2", "app 250m", "app 500m"].map(|size| web.count_with(size)), [1, 1, 2]);
}
