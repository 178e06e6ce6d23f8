//! What a report or an export says that podfit would do.

use serde_json::json;

use super::cluster::{Cluster, key};
use super::{fixed, persisted};
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::fixtures::pod_resources;
use crate::model::watched_kind::WatchedKind;
use crate::report::preview::{Evidence, Preview, preview};

fn look(web: &Cluster, evidence: Evidence) -> Preview {
    preview(&web.state, &key(), &web.observed, evidence, web.now).unwrap()
}

#[track_caller]
fn assert_preview(web: &Cluster, sized: &str, held_by: &[Reason]) {
    let preview = look(web, Evidence::AsPoliciesAsk);
    let reasons: Vec<Reason> = preview.held_by.iter().map(|note| note.reason).collect();
    assert_eq!((preview.sized.size(), reasons.as_slice()), (pod_resources(sized).size(), held_by));
}

#[test]
fn a_preview_is_what_auto_mode_then_does() {
    let mut web = Cluster::new("app 2/4 64Mi/96Mi", 2);
    web.label("recommend");
    web.set_policy(json!({"minHistory": "5m"}));
    web.run_holding(92.0, 92.0, Span::minutes(10));
    web.label("");
    let foreseen = look(&web, Evidence::AsPoliciesAsk);
    assert_eq!(foreseen.sized.size(), pod_resources("app 69m/4 115Mi/115Mi").size());
    web.label("auto");
    web.wait(Span::minutes(20));
    web.assert_pods("app 69m/4 115Mi/115Mi");
    assert_eq!(look(&web, Evidence::AsPoliciesAsk).sized, foreseen.sized);
}

#[test]
fn a_short_history_changes_nothing_yet() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.run_using(0.3, 100.0, Span::minutes(10));
    assert_preview(&web, "app 2 1Gi", &[Reason::InsufficientHistory; 2]);
    assert_eq!(look(&web, Evidence::WhateverThereIs).sized.size(), pod_resources("app 415m 129Mi").size());
}

#[test]
fn what_podfit_persisted_is_not_declared() {
    let mut web = Cluster::new("app 2 1Gi", 2);
    web.set_policy(fixed("app 500m 256Mi", persisted(json!({}))));
    web.wait(Span::minutes(30));
    assert_eq!(web.template(), pod_resources("app 500m 256Mi"));
    let preview = look(&web, Evidence::AsPoliciesAsk);
    assert_eq!([preview.declared_template, preview.sized_template], ["app 2 1Gi", "app 500m 256Mi"].map(pod_resources));

    // A closed gate must not have an export undo it.
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    web.put(&WatchedKind::Vpas, "web", json!({"spec": {"targetRef": target}}));
    assert_eq!(look(&web, Evidence::AsPoliciesAsk).sized_template, pod_resources("app 500m 256Mi"));
}

#[test]
fn a_size_that_was_reverted_is_not_offered_again() {
    let mut web = Cluster::new("app 2 1Gi/1Gi", 2);
    web.set_policy(fixed("app - 256Mi", json!({"memory": {"limits": "Proportional"}})));
    web.wait(Span::minutes(1));
    let canary = web.pods.iter().position(|pod| pod.declared.is_some()).unwrap();
    web.oom(canary);
    web.wait(Span::minutes(10));
    let preview = look(&web, Evidence::AsPoliciesAsk);
    assert_eq!(preview.sized, preview.declared);
    assert_eq!(preview.held_by[0].reason, Reason::OOMKilled);
}

#[test]
fn a_request_that_an_hpa_holds_stays_as_declared() {
    let mut web = Cluster::new("app 2 1Gi", 2);
    web.set_policy(fixed("app 500m 256Mi", json!({})));
    web.wait(Span::minutes(30));
    let metric = json!({"resource": {"name": "cpu", "target": {"averageUtilization": 70}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    web.put(&WatchedKind::Hpas, "web", json!({"spec": {"scaleTargetRef": target, "metrics": [metric]}}));
    web.settle();
    assert_preview(&web, "app 2 256Mi", &[Reason::HPAHold]);
}

#[test]
fn constraints_trim_a_preview_and_a_vpa_stops_it() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    for (watched_kind, spec, sized, reason) in [
        (
            WatchedKind::LimitRanges,
            json!({"limits": [{"type": "Container", "min": {"cpu": "700m"}}]}),
            "app 700m 4Gi",
            Reason::LimitRange,
        ),
        (WatchedKind::Quotas, json!({"hard": {"requests.memory": "3Gi"}}), "app 500m 3Gi", Reason::Quota),
        (WatchedKind::Vpas, json!({"targetRef": target}), "app 2 1Gi", Reason::VPAConflict),
    ] {
        let mut web = Cluster::new("app 2 1Gi", 1);
        web.label("");
        web.set_policy(fixed("app 500m 4Gi", json!({})));
        web.put(&watched_kind, "rule", json!({"spec": spec, "status": {"used": {"requests.memory": "1Gi"}}}));
        assert_preview(&web, sized, &[reason]);
    }
}

#[test]
fn a_decrease_under_an_envelope_or_an_init_container_frees_nothing() {
    for rest in ["app {}; pod 3", "init:migrate 3; app {}"] {
        let mut web = Cluster::new(&rest.replace("{}", "2"), 1);
        web.set_policy(fixed("app 500m", json!({})));
        assert_preview(&web, &rest.replace("{}", "500m"), &[Reason::NotFreed]);
    }
}

#[test]
fn an_adaptive_workload_is_shown_at_its_steady_size() {
    let mut web = Cluster::new("app 4 1Gi", 1);
    web.set_policy(json!({"profile": "Adaptive", "minHistory": "1d"}));
    for hour in 0..5 * 24 - 8 {
        web.run_using(if hour % 24 < 6 { 2.0 } else { 0.2 }, 100.0, Span::hours(1));
    }
    let cores = |pod: &crate::model::pod_resources::PodResources| pod.requests()[Resource::Cpu].units();
    let (running, steady) =
        (cores(web.pods[0].resources.as_ref().unwrap()), cores(&look(&web, Evidence::AsPoliciesAsk).sized));
    assert!(running < 0.5 && (2.0..3.0).contains(&steady), "{running} {steady}");
}

#[test]
fn stale_usage_lowers_nothing() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.set_policy(json!({"minHistory": "5m"}));
    web.run_using(0.3, 100.0, Span::minutes(20));
    web.observed.usage_fault = Some("it is from long ago".into());
    assert_preview(&web, "app 2 1Gi", &[Reason::UsageUnavailable; 2]);
}

#[test]
fn the_report_prices_what_adaptive_then_saves() {
    let mut web = Cluster::new("app 4 1Gi", 2);
    web.set_policy(json!({"minHistory": "1d"}));
    // Returns the mean of the cores requested.
    let run_day = |web: &mut Cluster| {
        let mut requested = 0.0;
        for slot in 0..288 {
            web.now = web.now + Span::minutes(5);
            for pod in &web.pods {
                web.observed.observe(
                    pod,
                    &web.state.nodes,
                    "app",
                    Resource::Cpu,
                    web.now,
                    if slot < 72 { 2.0 } else { 0.2 },
                );
                web.observed.observe(pod, &web.state.nodes, "app", Resource::Memory, web.now, 1e8);
            }
            web.settle();
            requested +=
                web.pods.iter().map(|pod| pod.resources.as_ref().unwrap().requests().cpu.units()).sum::<f64>() / 288.0;
        }
        requested
    };
    let steady = (0..9).fold(0.0, |_, _| run_day(&mut web));
    let foreseen = web.reported()["summary"]["adaptiveMonthlyChange"].as_f64().unwrap();
    web.set_policy(json!({"minHistory": "1d", "profile": "Adaptive"}));
    run_day(&mut web);
    let saved = (run_day(&mut web) - steady) * super::reports::PRICES.core_month;
    assert!(foreseen < -50.0 && (saved / foreseen - 1.0).abs() < 0.1, "{foreseen} {saved}");
}
