//! What is learned from a running pod, and how each profile acts on it.

use serde_json::json;

use super::cluster::{Cluster, key};
use crate::api::condition::ConditionType;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::fixtures::quantity;
use crate::plan::reconcile::reconcile;

fn recommended_cpu(web: &Cluster) -> Quantity {
    web.status().recommendation.get("app", Resource::Cpu).unwrap().request
}

#[test]
fn throttled_cpu_is_not_taken_for_low_demand() {
    let after = |template: &str, throttled: Option<f64>| {
        let mut web = Cluster::new(template, 1);
        for _ in 0..5 {
            throttled.inspect(|share| web.observed.observe_throttling(&web.pods[0], "app", web.now, Some(*share)));
            web.run_using(0.3, 100.0, Span::minutes(1));
        }
        recommended_cpu(&web)
    };
    let free = after("app 300m/2 1Gi", None);
    assert_eq!(after("app 300m/300m 1Gi", Some(0.0)), free);
    assert!(after("app 300m/300m 1Gi", None) >= free.scale_down(120, 100));
    assert!(after("app 300m/2 1Gi", Some(0.8)) >= free.scale_down(175, 100));
}

#[test]
fn only_adaptive_skips_the_canary_and_only_within_the_range_that_it_has_held() {
    for (profile, pods_moved_at_once) in [("Steady", 1), ("Adaptive", 4)] {
        let mut web = Cluster::new("app 2 1Gi", 4);
        let mut moved_by = |margin: u16| {
            web.set_policy(json!({
                "profile": profile, "minHistory": "5m", "pacing": {"cooldown": "0s", "observe": "10m"},
                "cpu": {"marginPercent": margin}, "memory": {"change": "Never"},
            }));
            web.run_using(0.2, 100.0, Span::minutes(7));
            let moved = web.count_with(&format!("app {} 1Gi", recommended_cpu(&web)));
            web.run_using(0.2, 100.0, Span::minutes(15));
            moved
        };
        assert_eq!([200, 10, 100].map(&mut moved_by), [1, 1, pods_moved_at_once], "{profile}");
    }
}

#[test]
fn what_was_learned_survives_a_restart_and_a_rollout() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.run_using(0.3, 100.0, Span::hours(1));
    web.restart_podfit();
    web.edit_template("app 3 1Gi");
    web.run_using(0.01, 100.0, Span::minutes(5));
    assert_eq!(recommended_cpu(&web), quantity("415m"));
}

#[test]
fn samples_wait_for_a_pass_only_while_a_workload_is_at_rest_and_shows_no_strain() {
    let mut web = Cluster::new("app 2 1Gi", 2);
    let calm_for = |web: &mut Cluster| {
        let plan = reconcile(&web.state, &key(), &mut web.observed, &mut web.limits, web.now).unwrap().unwrap();
        plan.resync_at.map(|until| until - web.now)
    };
    web.run_using(0.3, 100.0, Span::minutes(20));
    assert_eq!(calm_for(&mut web), Some(Span(0)));
    web.run_using(0.3, 100.0, Span::minutes(50));
    assert!(calm_for(&mut web).is_some_and(|span| Span(0) < span && span <= Span::minutes(5)));
    assert!(!web.observed.is_strained);
    web.run_using(0.3, 1100.0, Span::minutes(1));
    assert!(web.observed.is_strained);
    assert_eq!(calm_for(&mut web), None);
}

fn cpu_of_pods(web: &Cluster) -> Vec<i64> {
    let request = |pod: &crate::model::pod::Pod| pod.resources.as_ref().unwrap().containers[0].resources.requests.cpu;
    web.pods.iter().map(|pod| request(pod).unwrap().millis()).collect()
}

/// It has come down to 200m and its margins.
fn following(template: &str) -> Cluster {
    let mut web = Cluster::new(template, 4);
    web.set_policy(json!({"profile": "Adaptive", "minHistory": "1h", "memory": {"change": "Never"}}));
    web.run_using(1.0, 100.0, Span::hours(2));
    web.run_using(0.2, 100.0, Span::hours(2));
    web
}

#[test]
fn adaptive_raises_every_pod_at_once_and_takes_that_for_no_harm() {
    let mut web = following("app 2 1Gi");
    assert!(cpu_of_pods(&web).iter().all(|millis| (200..300).contains(millis)), "{:?}", cpu_of_pods(&web));
    web.observed.is_strained = false;
    web.run_using(3.0, 100.0, Span::minutes(1));
    assert!(web.observed.is_strained);
    assert!(cpu_of_pods(&web).iter().all(|millis| *millis > 3000), "{:?}", cpu_of_pods(&web));
    web.run_using(3.0, 100.0, Span::minutes(20));
    assert!(web.status().revert_backoffs.is_empty());
}

#[test]
fn with_the_write_budget_spent_adaptive_rises_and_waits_to_fall() {
    let mut web = following("app 2 1Gi");
    web.limits.is_short_of_writes = true;
    web.run_using(1.0, 100.0, Span::minutes(10));
    let writes = web.resizes().count();
    web.run_using(0.2, 100.0, Span::hours(3));
    assert!(cpu_of_pods(&web)[0] > 1000 && web.resizes().count() == writes);
    web.limits.is_short_of_writes = false;
    web.run_using(0.2, 100.0, Span::minutes(1));
    assert!(cpu_of_pods(&web)[0] < 1000, "{:?}", cpu_of_pods(&web));
}

#[test]
fn adaptive_goes_back_to_the_steady_size_when_usage_stops_coming() {
    let mut web = following("app 2 1Gi");
    web.idle(Span::minutes(20));
    assert!(cpu_of_pods(&web).iter().all(|millis| *millis > 1000), "{:?}", cpu_of_pods(&web));
}

#[test]
fn a_pod_that_keeps_its_first_size_gets_the_steady_one() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.set_policy(json!({"profile": "Adaptive", "minHistory": "1h", "mode": "Initial"}));
    web.run_using(1.0, 100.0, Span::hours(2));
    web.run_using(0.2, 100.0, Span::hours(2));
    assert!(recommended_cpu(&web) > quantity("1"));
}

#[test]
fn an_increase_is_taken_back_before_min_history_and_only_as_far_as_what_was_declared() {
    for profile in ["Steady", "Adaptive"] {
        let mut web = Cluster::new("app 300m 1Gi", 1);
        web.set_policy(json!({"profile": profile}));
        web.run_using(0.1, 100.0, Span::minutes(50));
        web.run_using(2.0, 100.0, Span::minutes(20));
        assert!(cpu_of_pods(&web)[0] > 2000, "{profile}");
        web.run_using(0.1, 100.0, Span::hours(9));
        assert_eq!(web.count_with("app 300m 1Gi"), 1, "{profile}: {:?}", cpu_of_pods(&web));
    }
}

#[test]
fn a_leak_gets_a_condition_and_one_event_and_loses_the_condition_when_it_ends() {
    let mut web = Cluster::new("app 300m 512Mi/1Gi", 1);
    let grow = |web: &mut Cluster, hours: i64, each_hour: f64| {
        for slot in 0..hours * 12 {
            web.now = web.now + Span::minutes(5);
            let bytes = (300.0 + each_hour * slot as f64 / 12.0) * 1_048_576.0;
            web.observed.observe(&web.pods[0], &web.state.nodes, "app", Resource::Memory, web.now, bytes);
            web.settle();
        }
        web.status().note_if_true(ConditionType::MemoryLeak).map(|note| note.detail)
    };
    assert_eq!(
        grow(&mut web, 48, 100.0 / 24.0).unwrap(),
        "the memory of app grows by about 100Mi a day; at that rate it reaches its maxLimit of 2Gi in about 16 days"
    );
    assert_eq!(web.driver.events.iter().filter(|event| event.reason == Reason::MemoryLeak).count(), 1);
    assert_eq!(grow(&mut web, 9, 0.0), None);
}

#[test]
fn the_sole_container_keeps_its_history_under_a_new_name() {
    for (before, keeps) in [("app 2 1Gi", true), ("app 2 1Gi; b 1", false)] {
        let mut web = Cluster::new(before, 1);
        web.run_using(0.3, 100.0, Span::hours(1));
        web.edit_deployment(|web| web["spec"]["template"]["spec"]["containers"][0]["name"] = "server".into());
        web.settle();
        web.restart_podfit();
        assert_eq!(web.observed.learned.coverage("server", Resource::Cpu).observed() > Span::minutes(50), keeps);
    }
}

#[test]
fn a_deployment_that_runs_an_hour_a_day_is_lowered_after_a_week() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    for _ in 0..8 {
        web.scale(1);
        web.run_using(0.3, 100.0, Span::hours(1));
        web.scale(0);
        web.wait(Span::hours(23));
    }
    web.scale(1);
    web.settle();
    assert!(cpu_of_pods(&web)[0] < 400, "{:?}", cpu_of_pods(&web));
}
