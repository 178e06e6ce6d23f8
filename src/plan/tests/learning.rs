//! What is learned from a running pod, and how each profile acts on it.

use serde_json::json;

use super::cluster::{Cluster, key};
use crate::base::quantity::Quantity;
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
