//! Measured usage, and the other autoscalers.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::fixed;
use crate::base::quantity::Quantity;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::fixtures::quantity;
use crate::model::watched_kind::WatchedKind;

fn requests(web: &Cluster) -> PerResource<Quantity> {
    web.pods[0].resources.as_ref().unwrap().requests()
}

fn hpa(target: Value, status: Value) -> Value {
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": target}});
    json!({"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "metrics": [metric]}, "status": status})
}

#[test]
fn an_increase_needs_an_hour_and_a_decrease_the_whole_history() {
    let mut web = Cluster::new("app 100m 4Gi", 1);
    web.set_policy(json!({"minHistory": "3h"}));
    web.run_using(0.5, 500.0, Span::minutes(55));
    web.assert_pods("app 100m 4Gi");
    web.run_using(0.5, 500.0, Span::minutes(10));
    assert!(requests(&web).cpu > quantity("500m") && requests(&web).memory == quantity("4Gi"));
    assert_eq!(web.condition("Recommended"), "False InsufficientHistory");
    web.run_using(0.5, 500.0, Span::hours(2));
    assert!((quantity("500Mi")..quantity("800Mi")).contains(&requests(&web).memory), "{:?}", requests(&web));
}

#[test]
fn a_measured_size_falls_again_only_after_the_cooldown() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.set_policy(json!({"minHistory": "5m", "cpu": {"marginPercent": 100}}));
    web.run_using(0.2, 100.0, Span::minutes(10));
    let first = requests(&web).cpu;
    web.set_policy(json!({"minHistory": "5m", "cpu": {"marginPercent": 20}}));
    web.run_using(0.2, 100.0, Span::minutes(50));
    assert_eq!((requests(&web).cpu, web.condition("SizeTrimmed").as_str()), (first, "True Cooldown"));
    web.run_using(0.2, 100.0, Span::minutes(10));
    assert!(requests(&web).cpu < first && first < quantity("1"));
}

#[test]
fn steady_usage_costs_two_workload_size_writes_an_hour_and_missing_usage_holds_the_size() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.set_policy(json!({"minHistory": "5m"}));
    web.run_using(0.2, 100.0, Span::hours(2));
    let (size, writes) = (requests(&web), web.driver.writes);
    web.run_using(0.2, 100.0, Span::hours(2));
    assert!((1..=4).contains(&(web.driver.writes - writes)), "{} writes", web.driver.writes - writes);
    web.state.usage_faults.insert("shop".into(), "no answer".into());
    web.wait(Span::days(30));
    web.settle();
    assert_eq!((requests(&web), web.condition("Recommended").as_str()), (size, "False UsageUnavailable"));
}

#[test]
fn an_hpa_holds_its_resource_at_the_value_that_the_pods_have() {
    let mut web = Cluster::new("app 500m 512Mi", 2);
    web.set_policy(fixed("app 300m 512Mi", json!({})));
    web.wait(Span::minutes(10));
    web.put(&WatchedKind::Hpas, "web", hpa(json!({"type": "Utilization", "averageUtilization": 70}), json!({})));
    web.set_policy(fixed("app 100m 256Mi", json!({})));
    web.wait(Span::minutes(10));
    web.assert_pods("app 300m 256Mi");
    web.assert_next_pod("app 300m 256Mi");
    web.put(&WatchedKind::Hpas, "web", hpa(json!({"type": "AverageValue", "averageValue": "210m"}), json!({})));
    web.wait(Span::minutes(10));
    web.assert_pods("app 100m 256Mi");
}

#[test]
fn idle_time_lowers_nothing() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.set_policy(json!({"minHistory": "5m"}));
    web.run_using(1.0, 500.0, Span::minutes(20));
    let awake = requests(&web);
    let idle = json!({"conditions": [{"type": "ScaledToZero", "status": "True"}]});
    web.put(&WatchedKind::Hpas, "web", hpa(json!({"type": "AverageValue", "averageValue": "1"}), idle));
    web.run_using(0.001, 5.0, Span::hours(10));
    assert_eq!(web.condition("ResizeBlocked"), "True ScaledToZero");
    web.delete(&WatchedKind::Hpas, "web");
    web.wait(Span::hours(2));
    assert_eq!((requests(&web), web.next_pod().resources.unwrap().requests()), (awake, awake));
}

#[test]
fn up_never_lowers_and_never_touches_nothing() {
    let mut web = Cluster::new("app 500m 128Mi", 1);
    web.set_policy(fixed("app 100m 256Mi", json!({"cpu": {"change": "Up"}, "memory": {"change": "Never"}})));
    web.wait(Span::hours(1));
    web.assert_pods("app 500m 128Mi");
    web.set_policy(fixed("app 600m 256Mi", json!({"cpu": {"change": "Up"}, "memory": {"change": "Never"}})));
    web.wait(Span::hours(1));
    web.assert_pods("app 600m 128Mi");
}

#[test]
fn an_hpa_that_appears_during_a_trial_has_the_canary_put_back() {
    let mut web = Cluster::new("app 500m", 3);
    web.set_policy(fixed("app 100m", json!({})));
    web.wait(Span::minutes(1));
    web.put(&WatchedKind::Hpas, "web", hpa(json!({"averageUtilization": 70}), json!({})));
    web.wait(Span::days(1));
    web.assert_pods("app 500m");
}

#[test]
fn an_hpa_on_memory_holds_the_request_and_lets_the_limit_answer_an_oom() {
    let mut web = Cluster::new("app - 64Mi/128Mi", 2);
    let mut on_memory = hpa(json!({"averageUtilization": 70}), json!({}));
    on_memory["spec"]["metrics"][0]["resource"]["name"] = "memory".into();
    web.put(&WatchedKind::Hpas, "web", on_memory);
    web.oom(0);
    web.wait(Span::minutes(1));
    web.assert_pods("app - 64Mi/192Mi");
    web.assert_next_pod("app - 64Mi/192Mi");
}

#[test]
fn an_oom_just_after_an_hpa_has_cancelled_a_trial_raises_the_limit() {
    let mut web = Cluster::new("app - 64Mi/128Mi", 2);
    web.set_policy(fixed("app - 48Mi", json!({})));
    web.wait(Span::minutes(1));
    let mut on_memory = hpa(json!({"averageUtilization": 70}), json!({}));
    on_memory["spec"]["metrics"][0]["resource"]["name"] = "memory".into();
    web.put(&WatchedKind::Hpas, "web", on_memory);
    web.wait(Span::minutes(1));
    web.oom(0);
    web.wait(Span::minutes(1));
    web.assert_pods("app - 64Mi/192Mi");
}

#[test]
fn an_install_with_no_webhook_says_so_in_initial_mode() {
    let mut web = Cluster::new("app 500m", 1);
    web.state.lacks_webhook = true;
    web.label("initial");
    web.set_policy(fixed("app 100m", json!({})));
    web.settle();
    assert_eq!(
        (web.condition("ResizeBlocked").as_str(), &web.status().admission_target),
        ("True ResizeForbidden", &None)
    );
}
