//! Guaranteed pods, and the settings that free their requests and limits.

use serde_json::{Value, json};

use super::cluster::{Cluster, key};
use super::{fixed, measured, merged, persisted, proportional, spec_with};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::fixtures::{pod_resources, quantity};
use crate::model::watched_kind::WatchedKind;
use crate::report::preview::{Evidence, preview};

const GUARANTEED: &str = "app 1500m/1500m 1Gi/1Gi";

fn settled(template: &str, policy: Value) -> Cluster {
    let mut web = Cluster::new(template, 2);
    web.set_policy(policy);
    web.wait(Span::minutes(30));
    web
}

fn messages(web: &Cluster) -> String {
    json!(web.status().conditions).to_string()
}

#[track_caller]
fn assert_next_pod_and_preview(web: &Cluster, expected: &str) {
    web.assert_next_pod(expected);
    let preview = preview(&web.state, &key(), &web.observed, Evidence::AsPoliciesAsk, web.now).unwrap();
    assert_eq!(preview.sized_template.size(), pod_resources(expected).size());
}

#[test]
fn a_relaxed_pod_keeps_its_limits_and_is_resized_in_place_from_then_on() {
    let relax = json!({"qos": "Relax"});
    for more in [relax.clone(), proportional(relax)] {
        let mut web = settled(GUARANTEED, fixed("app 200m 256Mi", more.clone()));
        web.assert_pods(GUARANTEED);
        assert_eq!(web.condition("ResizeBlocked"), "True QosWouldChange");
        assert_next_pod_and_preview(&web, "app 200m/1500m 256Mi/1Gi");

        web.release("app:2");
        web.set_policy(fixed("app 400m 512Mi", more));
        web.wait(Span::minutes(30));
        web.assert_pods("app 400m/1500m 512Mi/1Gi");
    }
}

#[test]
fn eviction_and_persist_relax_pods_too() {
    let web = settled(GUARANTEED, persisted(fixed("app 200m 256Mi", json!({"qos": "Relax", "disruption": "Evict"}))));
    web.assert_pods("app 200m/1500m 256Mi/1Gi");
    assert_eq!(web.template(), pod_resources("app 200m/1500m 256Mi/1Gi"));
}

#[test]
fn the_message_names_the_setting_that_is_safe_for_the_pod() {
    assert!(messages(&settled(GUARANTEED, fixed("app 200m 256Mi", json!({})))).contains("qos: Relax frees it"));

    let pinned = settled("app 2/2 1Gi/1Gi", fixed("app 200m 256Mi", json!({"qos": "Relax"})));
    pinned.assert_next_pod("app 2/2 1Gi/1Gi");
    assert!(messages(&pinned).contains("memory.limits: Proportional") && !messages(&pinned).contains("Relax"));

    let java = json!({"command": ["java", "-XX:MaxRAMPercentage=75"]});
    for template in [GUARANTEED, "app 2/2 1Gi/1Gi"] {
        let mut web = Cluster::with_spec(spec_with(template, java.clone()), 1);
        web.set_policy(measured(json!({})));
        web.run_using(0.1, 200.0, Span::minutes(30));
        assert!(!messages(&web).contains("memory.limits: Proportional"), "{}", messages(&web));
    }
}

#[test]
fn a_guaranteed_pod_that_shrinks_is_sized_to_its_peak() {
    let mut web = Cluster::new(GUARANTEED, 1);
    web.set_policy(proportional(json!({"minHistory": "4h"})));
    web.run_using(0.1, 100.0, Span::hours(2));
    web.run_using(0.6, 100.0, Span::minutes(5));
    web.run_using(0.1, 100.0, Span::hours(3));
    let cpu = web.pods[0].resources.as_deref().unwrap().containers[0].resources.request_limit(Resource::Cpu);
    assert!(cpu.request == cpu.limit && (quantity("650m")..quantity("900m")).contains(&cpu.limit.unwrap()), "{cpu:?}");
}

#[test]
fn new_pods_and_templates_lose_their_cpu_limit_and_running_pods_keep_it() {
    let remove = json!({"cpu": {"limits": "Remove"}});
    let mut web = settled("app 500m/1 1Gi/1Gi", persisted(fixed("app 200m", remove.clone())));
    web.assert_pods("app 200m/1 1Gi/1Gi");
    assert_next_pod_and_preview(&web, "app 200m 1Gi/1Gi");
    assert_eq!(web.condition("Persisted"), "False PersistWaiting");
    for _ in 0..2 {
        web.replace_pod(0);
    }
    web.wait(Span::minutes(30));
    assert_eq!((web.template(), web.rollouts), (pod_resources("app 200m 1Gi/1Gi"), 0));

    assert_next_pod_and_preview(&settled("app 500m/1", remove), "app 500m");
}

#[test]
fn a_cpu_limit_stays_where_the_namespace_or_the_class_needs_it() {
    let remove = fixed("app 500m", json!({"cpu": {"limits": "Remove"}}));
    for (kind, spec) in [
        (WatchedKind::LimitRanges, json!({"limits": [{"type": "Container", "max": {"cpu": "4"}}]})),
        (WatchedKind::Quotas, json!({"hard": {"limits.cpu": "40"}})),
    ] {
        let mut web = settled("app 500m/1", remove.clone());
        web.put(&kind, "rule", json!({"spec": spec}));
        assert_next_pod_and_preview(&web, "app 500m/1");
    }
    assert_next_pod_and_preview(&settled("app 500m/500m 1Gi/1Gi", remove.clone()), "app 500m/500m 1Gi/1Gi");
    assert_next_pod_and_preview(
        &settled("app 500m/500m 1Gi/1Gi", merged(remove, json!({"qos": "Relax"}))),
        "app 500m 1Gi/1Gi",
    );
}

#[test]
fn a_limit_ratio_replaces_the_declared_one_on_every_write_path() {
    let ratios = |cpu: f64| proportional(json!({"cpu": {"limitRatio": cpu}, "memory": {"limitRatio": 1.5}}));
    let mut web = settled("app 1/8 1Gi/4Gi", persisted(fixed("app 200m 256Mi", ratios(3.0))));
    web.assert_pods("app 200m/600m 256Mi/384Mi");
    assert_next_pod_and_preview(&web, "app 200m/600m 256Mi/384Mi");
    assert_eq!(web.template(), pod_resources("app 200m/600m 256Mi/384Mi"));

    web.set_policy(persisted(fixed("app 200m 256Mi", ratios(5.0))));
    web.wait(Span::minutes(30));
    web.assert_pods("app 200m/1 256Mi/384Mi");
}
