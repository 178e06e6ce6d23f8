//! The report's price for what it holds back is what the fix then saves.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::measured;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::fixtures::pod_resources;
use crate::model::watched_kind::WatchedKind;

fn measure(web: &mut Cluster, policy: Value) {
    web.label("recommend");
    web.set_policy(measured(policy));
    web.run_using(0.2, 200.0, Span::minutes(30));
}

fn saving(web: &Cluster) -> f64 {
    web.reported()["summary"]["monthlySaving"].as_f64().unwrap()
}

/// `reason` must be the only one that holds money back.
#[track_caller]
fn assert_fix_brings_its_price(web: &mut Cluster, reason: &str, fix: impl FnOnce(&mut Cluster)) {
    let (summary, before) = (web.reported()["summary"].take(), saving(web));
    assert_eq!(summary["heldBack"].as_object().unwrap().keys().collect::<Vec<_>>(), [reason], "{summary}");
    assert!(!summary["fixes"][reason].as_str().unwrap().starts_with("See "), "{summary}");
    fix(web);
    let (price, gain) = (summary["heldBack"][reason].as_f64().unwrap(), saving(web) - before);
    assert!(price > 10.0 && (price - gain).abs() < 0.03, "{reason} was priced at {price}, and its fix saves {gain}");
    assert_eq!(web.reported()["summary"]["heldBack"], json!({}));
}

#[test]
fn a_setting_brings_what_it_was_priced_at() {
    for (template, held, reason, fix) in [
        ("app 1500m/1500m 2Gi/2Gi", json!({}), "QosWouldChange", json!({"qos": "Relax"})),
        ("app 2 2Gi; pod 3 3Gi", json!({}), "NotFreed", json!({"envelope": "Fit"})),
        ("app 2 2Gi", json!({"minHistory": "7d"}), "InsufficientHistory", json!({})),
        ("app 2 2Gi", json!({"cpu": {"min": "1"}}), "PolicyBound", json!({})),
        ("app 2 2Gi", json!({"memory": {"change": "Never"}}), "PolicyBound", json!({})),
        ("app 2 2Gi", json!({"mode": "Disabled"}), "Disabled", json!({})),
    ] {
        let mut web = Cluster::new(template, 3);
        measure(&mut web, json!({}));
        web.set_policy(measured(held));
        assert_fix_brings_its_price(&mut web, reason, |web| web.set_policy(measured(fix)));
    }
}

#[test]
fn removing_another_object_brings_what_it_was_priced_at() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    for (kind, spec, reason) in [
        (WatchedKind::Vpas, json!({"targetRef": target}), "VPAConflict"),
        (WatchedKind::LimitRanges, json!({"limits": [{"type": "Container", "min": {"cpu": "1"}}]}), "LimitRange"),
    ] {
        let mut web = Cluster::new("app 2 2Gi", 3);
        measure(&mut web, json!({}));
        web.put(&kind, "rule", json!({"spec": spec}));
        assert_fix_brings_its_price(&mut web, reason, |web| web.delete(&kind, "rule"));
    }
}

#[test]
fn an_injected_container_costs_money_and_is_sized_once_a_policy_names_it() {
    let mut web = Cluster::new("app 2 2Gi", 3);
    for position in 0..3 {
        web.edit_pod(position, |pod| pod.resources = Ok(pod_resources("app 2 2Gi; proxy 1 1Gi").into()));
    }
    web.set_policy(measured(json!({})));
    // As from Prometheus. The controller itself keeps no usage of a container that it does not size.
    for _ in 0..30 {
        web.now = web.now + Span::minutes(1);
        for (pod, name) in web.pods.iter().flat_map(|pod| [(pod, "app"), (pod, "proxy")]) {
            web.observed.observe(pod, &web.state.nodes, name, Resource::Cpu, web.now, 0.2);
            web.observed.observe(pod, &web.state.nodes, name, Resource::Memory, web.now, 2e8);
        }
    }
    let report = web.reported();
    assert_eq!([&report["summary"]["monthlyCost"], &report["summary"]["cores"]["declared"]], [234.0, 9.0]);
    assert_eq!(report["items"][0]["containers"][1]["injected"], true);
    let naming = json!({"containers": [{"name": "proxy"}]});
    assert_fix_brings_its_price(&mut web, "InjectedContainer", |web| web.set_policy(measured(naming)));
}

#[test]
fn each_resource_goes_to_its_own_reason_and_no_dollar_counts_twice() {
    let mut web = Cluster::new("app 2 8Gi", 3);
    measure(&mut web, json!({}));
    let unhindered = saving(&web);
    web.set_policy(json!({"cpu": {"min": "1"}}));
    web.put(
        &WatchedKind::LimitRanges,
        "rule",
        json!({"spec": {"limits": [{"type": "Container", "min": {"memory": "4Gi"}}]}}),
    );
    let held_back = web.reported()["summary"]["heldBack"].take();
    let [history, policy, range] =
        ["InsufficientHistory", "PolicyBound", "LimitRange"].map(|reason| held_back[reason].as_f64().unwrap_or(0.0));
    assert_eq!(history, 3.0 * (23.0 + 4.0 * 3.0), "{held_back}");
    assert!(policy > range && range > 30.0 && (history + policy + range - unhindered).abs() < 0.03, "{held_back}");
}
