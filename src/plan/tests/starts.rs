//! The first start at a lowered size, and the first pods of a release.

use serde_json::json;

use super::cluster::Cluster;
use super::{fixed, measured, persisted, spec_with};
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::fixtures::pod_resources;

const DECLARED: &str = "app 500m 256Mi/512Mi";
const LOWERED: &str = "app 500m 53Mi/512Mi";

/// Its pods were lowered in place, long enough ago that no other watch is left.
fn lowered_long_ago(policy: serde_json::Value) -> Cluster {
    let mut web = Cluster::new(DECLARED, 2);
    web.set_policy(fixed("app - 53Mi", policy));
    web.wait(Span::days(40));
    web.assert_pods(LOWERED);
    web
}

fn crash_loop(web: &mut Cluster, position: usize) {
    for _ in 0..2 {
        web.fail_start(position);
        web.wait(Span::seconds(20));
    }
}

#[test]
fn a_failed_first_start_reverts_the_pods_and_the_template_however_late_it_comes() {
    let mut web = lowered_long_ago(persisted(json!({})));
    web.restart_podfit();
    web.replace_pod(0);
    web.fail_start(1);
    web.wait(Span::seconds(20));
    web.assert_pods(LOWERED);
    web.fail_start(1);
    web.settle();
    web.assert_pods(DECLARED);
    web.assert_next_pod(DECLARED);
    assert_eq!(
        (web.template(), web.condition("ResizeBlocked").as_str()),
        (pod_resources(DECLARED), "True FailedStart")
    );
}

#[test]
fn a_first_start_that_never_becomes_ready_is_reverted() {
    let mut web = lowered_long_ago(json!({}));
    web.replace_pod(0);
    web.set_ready(1, false);
    web.wait(Span::minutes(9));
    web.assert_pods(LOWERED);
    web.wait(Span::minutes(2));
    web.assert_pods(DECLARED);
}

#[test]
fn a_start_that_stays_ready_ends_the_watch_until_the_next_release() {
    let mut web = lowered_long_ago(json!({}));
    web.replace_pod(0);
    web.wait(Span::minutes(11));
    web.replace_pod(0);
    crash_loop(&mut web, 1);
    web.assert_pods(LOWERED);
    assert_eq!(web.status().summary.reason, "PodFailing");

    web.release("app:2");
    crash_loop(&mut web, 1);
    web.assert_pods(DECLARED);
}

#[test]
fn a_failed_start_returns_to_the_last_size_that_has_started() {
    let mut web = lowered_long_ago(json!({}));
    web.replace_pod(0);
    web.wait(Span::minutes(11));
    web.set_policy(fixed("app - 40Mi", json!({})));
    web.wait(Span::days(3));
    web.replace_pod(0);
    crash_loop(&mut web, 1);
    web.assert_pods(LOWERED);
}

#[test]
fn a_container_that_is_down_is_reverted_even_where_no_restart_is_allowed() {
    let restarts = json!({"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]});
    let mut web = Cluster::with_spec(spec_with(DECLARED, restarts), 2);
    web.set_policy(fixed("app - 53Mi", json!({})));
    web.wait(Span::hours(1));
    web.replace_pod(0);
    assert_eq!(web.count_with(LOWERED), 1);
    crash_loop(&mut web, 1);
    web.assert_pods(DECLARED);
}

fn cpu_request(web: &Cluster) -> f64 {
    web.pods[0].resources.as_ref().unwrap().requests()[Resource::Cpu].units()
}

#[test]
fn more_memory_does_not_end_the_watch_on_less_cpu() {
    let mut web = Cluster::new("app 1 512Mi", 1);
    web.set_policy(fixed("app 200m 128Mi", json!({})));
    web.run_using(0.1, 100.0, Span::minutes(10));
    web.set_policy(fixed("app 200m 256Mi", json!({})));
    web.run_using(0.1, 100.0, Span::minutes(10));
    web.run_using(0.6, 100.0, Span::minutes(5));
    assert!(web.has_event(Reason::UsageAboveRequest));
    assert_eq!(cpu_request(&web), 1.0);
}

#[test]
fn cpu_follows_a_release_within_minutes_however_long_the_history() {
    let mut web = Cluster::new("app 1 512Mi", 2);
    web.set_policy(measured(json!({})));
    web.run_using(0.1, 100.0, Span::days(2));
    assert!(cpu_request(&web) < 0.15);
    web.release("app:2");
    web.run_using(0.3, 160.0, Span::minutes(5));
    for _ in 0..36 {
        assert!((0.3..0.5).contains(&cpu_request(&web)), "{} at {}", cpu_request(&web), web.now);
        web.run_using(0.3, 160.0, Span::minutes(10));
    }
}
