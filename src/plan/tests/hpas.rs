//! Requests that an HPA scales on.

use serde_json::{Value, json};

use super::autoscaler::{Autoscaled, Spec};
use super::cluster::{Cluster, key};
use super::{merged, proportional};
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::fixtures::{pod_resources, quantity};
use crate::model::watched_kind::WatchedKind;
use crate::plan::workload::with_workload;
use crate::recommend::hpa::Regime;
use crate::report::explain::explain;
use crate::report::preview::{Evidence, preview};
use crate::report::savings::balance;

const LEARNING: Span = Span::hours(5);

fn policy(more: Value) -> Value {
    merged(json!({"minHistory": "2h", "memory": {"change": "Never"}}), more)
}

fn after_learning(template: &str, spec: Spec, cores: f64, more: Value) -> Autoscaled {
    let mut hpa = Autoscaled::of(template, spec);
    hpa.web.set_policy(policy(more));
    hpa.run(cores, LEARNING);
    hpa
}

fn parked() -> Autoscaled {
    after_learning("app 1", Spec::USUAL, 0.35, json!({}))
}

#[test]
fn a_parked_workload_shrinks_to_where_its_hpa_still_sleeps() {
    let hpa = parked();
    hpa.web.assert_pods("app 275m");
    hpa.web.assert_next_pod("app 275m");
    assert_eq!((hpa.replicas(), hpa.web.condition("SizeTrimmed").as_str()), (2, "True HPAParked"));
    assert_eq!(hpa.web.deployment["metadata"]["generation"], 1, "the HPA has scaled");

    let web = &hpa.web;
    let explained = with_workload(&web.state, &key(), |workload| explain(workload, &web.observed, web.now));
    let target = explained.unwrap().unwrap().hpa_targets.remove(0);
    assert_eq!((target.fit.unwrap().regime, target.wakes_at), (Regime::Parked, quantity("424m")));
    assert_eq!(balance(&web.state, &key(), &web.observed, web.now).unwrap().freed.cpu, 1450);
}

#[test]
fn one_in_range_is_left_alone_and_a_pinned_one_grows() {
    let in_range = after_learning("app 1", Spec::USUAL, 3.9, json!({}));
    assert_eq!(
        (in_range.web.resizes().count(), in_range.web.condition("SizeTrimmed").as_str()),
        (0, "True HPAInRange")
    );
    let web = &in_range.web;
    let higher =
        preview(&web.state, &key(), &web.observed, Evidence::AsPoliciesAsk, web.now).unwrap().higher_target.unwrap();
    assert_eq!((higher.to_percent, higher.fewer_replicas), (80, 1.0));

    let pinned = after_learning("app 1", Spec::USUAL, 16.0, json!({}));
    pinned.web.assert_pods("app 1744m");
    assert_eq!(pinned.web.condition("SizeTrimmed"), "True HPAPinned");
}

#[test]
fn hold_leaves_the_request_and_names_fit() {
    let hpa = after_learning("app 1", Spec::USUAL, 0.35, json!({"hpa": {"mode": "Hold"}}));
    hpa.web.assert_pods("app 1");
    assert!(json!(hpa.web.status().conditions).to_string().contains("hpa.mode: Fit would size it"));
}

#[test]
fn the_declared_request_returns_at_once_at_the_maximum_even_behind_a_gate() {
    for more in [json!({}), json!({"paused": true})] {
        let mut hpa = parked();
        hpa.web.set_policy(policy(more));
        hpa.react(3.5);
        assert_eq!(hpa.replicas(), 10);
        hpa.web.assert_pods("app 1");
        hpa.web.assert_next_pod("app 1");
        assert!(hpa.web.has_event(Reason::HPAScaledOut));
        hpa.react(3.5);
        assert_eq!(hpa.replicas(), 5);
    }
}

#[test]
fn it_returns_after_a_quarter_of_an_hour_of_extra_replicas_which_count_against_the_saving() {
    let mut hpa = parked();
    hpa.react(0.9);
    let freed = balance(&hpa.web.state, &key(), &hpa.web.observed, hpa.web.now).unwrap().freed.cpu;
    assert_eq!((hpa.replicas(), freed), (5, 2000 - 5 * 275));
    hpa.web.wait(Span::minutes(10));
    hpa.web.restart_podfit();
    hpa.web.wait(Span::minutes(4));
    hpa.web.assert_pods("app 275m");
    hpa.web.wait(Span::minutes(2));
    hpa.web.assert_pods("app 1");
}

#[test]
fn the_request_follows_an_edit_of_the_hpa_at_once() {
    let mut hpa = parked();
    hpa.spec.percent = 35;
    hpa.react(0.35);
    hpa.web.wait(Span::minutes(1));
    hpa.react(0.35);
    hpa.web.assert_pods("app 550m");
    assert_eq!(hpa.replicas(), 2);
}

#[test]
fn the_sum_is_shared_out_over_what_the_metric_covers() {
    let of_app = Spec { container: Some("app"), ..Spec::USUAL };
    let fixed_proxy = json!({"containers": [{"name": "proxy", "cpu": {"change": "Never"}}]});
    // The pods want 350m together, of which the sidecar takes 70m.
    for (template, spec, more, expected) in [
        ("sidecar:proxy 200m; app 800m", Spec::USUAL, json!({}), "sidecar:proxy 55m; app 220m"),
        ("app 800m; proxy 100m", Spec::USUAL, fixed_proxy.clone(), "app 175m; proxy 100m"),
        ("app 800m; proxy 100m", of_app, fixed_proxy, "app 220m; proxy 100m"),
        ("app 800m; proxy 200m; pod 1", Spec::USUAL, json!({"envelope": "Fit"}), "app 220m; proxy 55m; pod 275m"),
    ] {
        let hpa = after_learning(template, spec, 0.28, more);
        hpa.web.assert_pods(expected);
        assert_eq!(hpa.replicas(), 2);
    }
}

#[test]
fn an_injected_container_counts_and_keeps_its_request() {
    let mut web = Cluster::new("app 800m", 2);
    for position in 0..2 {
        web.edit_pod(position, |pod| {
            let resources = pod_resources("app 800m; mesh 100m");
            let mut status = pod.status.containers[0].clone();
            (status.name, status.actual) = ("mesh".into(), Some(resources.containers[1].resources));
            status.allocated = resources.containers[1].resources.requests;
            pod.status.containers = [pod.status.containers[0].clone(), status].into_iter().collect();
            pod.resources = Ok(resources.into());
        });
    }
    web.set_policy(policy(json!({})));
    let mut hpa = Autoscaled::new(web, Spec::USUAL);
    hpa.run(0.28, LEARNING);
    hpa.web.assert_pods("app 175m; mesh 100m");
}

#[test]
fn no_limit_falls_and_a_missing_request_is_not_added() {
    after_learning("app 1/2", Spec::USUAL, 0.35, proportional(json!({}))).web.assert_pods("app 275m/2");

    let mut hpa = Autoscaled::of("app 1; proxy", Spec::USUAL);
    hpa.web.set_policy(policy(json!({})));
    for _ in 0..10 {
        hpa.web.wait(Span::minutes(30));
        hpa.sample(0.35, 100.0);
    }
    hpa.web.assert_next_pod("app 1; proxy");
    assert_eq!(hpa.web.condition("SizeTrimmed"), "True HPAHold");
}

#[test]
fn equal_bounds_count_as_no_hpa() {
    let hpa = after_learning("app 1", Spec { most: 2, ..Spec::USUAL }, 0.6, json!({}));
    let request = hpa.web.pods[0].resources.as_deref().unwrap().requests()[Resource::Cpu];
    assert!((quantity("330m")..quantity("420m")).contains(&request), "{request}");
}

#[test]
fn a_pause_of_keda_keeps_the_fitted_request() {
    let mut hpa = parked();
    let metadata = json!({"annotations": {"autoscaling.keda.sh/paused": "true"}});
    hpa.web.put(
        &WatchedKind::ScaledObjects,
        "web",
        json!({"metadata": metadata, "spec": {"scaleTargetRef": {"name": "web"}}}),
    );
    hpa.web.delete(&WatchedKind::Hpas, "web");
    for _ in 0..100 {
        hpa.web.wait(Span::minutes(30));
        hpa.sample(0.02, 100.0);
    }
    hpa.web.assert_pods("app 275m");
    hpa.web.assert_next_pod("app 275m");
}

fn under_metric(template: &str, metric: Value, more: Value) -> Cluster {
    let mut web = Cluster::new(template, 2);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec =
        json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 10, "metrics": [{"resource": metric}]});
    web.put(&WatchedKind::Hpas, "web", json!({"spec": spec}));
    web.set_policy(merged(json!({"minHistory": "10m"}), more));
    web.run_using(0.1, 140.0, Span::minutes(40));
    web
}

#[test]
fn memory_stays_above_the_peak_of_one_pod_over_the_target() {
    let metric = json!({"name": "memory", "target": {"averageUtilization": 70}});
    under_metric("app 1 1Gi/2Gi", metric, proportional(json!({"cpu": {"change": "Never"}})))
        .assert_pods("app 1 220Mi/2Gi");
}

#[test]
fn a_limit_stays_above_an_average_value() {
    let metric = json!({"name": "cpu", "target": {"averageValue": "800m"}});
    let web = under_metric("app 2/2", metric, proportional(json!({"memory": {"change": "Never"}})));
    let cpu = web.pods[0].resources.as_deref().unwrap().containers[0].resources.request_limit(Resource::Cpu);
    assert!(cpu.request < Some(quantity("200m")) && cpu.limit == Some(quantity("1")), "{cpu:?}");
}
