//! Other things that act on a workload, and other pods that podfit's changes could hurt.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::driver::refusal_of_envelopes;
use super::{fixed, measured, merged, persisted, spec_with};
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::fixtures::spec;
use crate::model::watched_kind::WatchedKind;

fn web_reference() -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"})
}

fn under_cpu_hpa() -> Cluster {
    let mut web = Cluster::new("app 100m", 2);
    let metric = json!({"resource": {"name": "cpu", "target": {"averageUtilization": 70}}});
    web.put(
        &WatchedKind::Hpas,
        "keda-hpa-web",
        json!({"spec": {"scaleTargetRef": web_reference(), "metrics": [metric]}}),
    );
    web.set_policy(fixed("app 10m", json!({})));
    web.settle();
    web
}

#[test]
fn an_hpa_that_is_deleted_still_counts_for_a_day() {
    let mut web = under_cpu_hpa();
    web.delete(&WatchedKind::Hpas, "keda-hpa-web");
    web.restart_podfit();
    web.wait(Span::hours(23));
    web.assert_pods("app 100m");
    web.assert_next_pod("app 100m");
    web.wait(Span::hours(2));
    web.assert_pods("app 10m");
}

#[test]
fn a_pause_of_keda_changes_nothing_however_long_it_lasts() {
    let on_cpu = json!({"type": "cpu", "metricType": "Utilization", "metadata": {"value": "70"}});
    for (annotation, triggers) in [("paused", json!([on_cpu])), ("paused-replicas", json!([]))] {
        let mut web = under_cpu_hpa();
        let metadata = json!({"annotations": {format!("autoscaling.keda.sh/{annotation}"): "true"}});
        let spec = json!({"scaleTargetRef": {"name": "web"}, "triggers": triggers});
        web.put(&WatchedKind::ScaledObjects, "web", json!({"metadata": metadata, "spec": spec}));
        web.delete(&WatchedKind::Hpas, "keda-hpa-web");
        web.wait(Span::days(10));
        web.assert_pods("app 100m");
        assert_eq!(web.condition("SizeTrimmed"), "True HPAHold");
    }
}

/// One pod of 1 core runs on a node of 4, of which another workload takes `taken`. The policy asks for 2 in new pods.
fn beside_a_neighbour(pod: Value, taken: &str, policy: Value) -> Cluster {
    let mut web = Cluster::with_spec(merged(spec("app 1"), pod), 1);
    web.set_node("4", "64Gi");
    web.set_policy(fixed("app 2", merged(json!({"mode": "Initial"}), policy)));
    web.wait(Span::minutes(1));
    web.occupy("node", taken);
    web.settle();
    web
}

#[test]
fn what_podfit_adds_to_a_new_pod_needs_no_preemption_and_keeps_it_from_no_node() {
    for pod in [json!({}), json!({"priority": 1000})] {
        for (taken, expected) in [("1", "app 2"), ("1500m", "app 1500m"), ("2", "app 1")] {
            beside_a_neighbour(pod.clone(), taken, json!({})).assert_next_pod(expected);
        }
    }
}

#[test]
fn a_pod_that_would_preempt_anyway_gets_no_increase_and_one_that_would_wait_anyway_gets_all() {
    beside_a_neighbour(json!({"priority": 1000}), "2500m", json!({})).assert_next_pod("app 1");
    beside_a_neighbour(json!({}), "2500m", json!({})).assert_next_pod("app 2");
}

#[test]
fn an_increase_that_was_persisted_gives_way_to_the_room_on_nodes_too() {
    let mut web = Cluster::with_spec(merged(spec("app 1"), json!({"priority": 1000})), 1);
    web.set_node("4", "64Gi");
    web.set_policy(persisted(fixed("app 2", json!({}))));
    web.wait(Span::minutes(30));
    assert_eq!(web.condition("Persisted"), "True Persisted");
    web.occupy("node", "500m");
    web.assert_next_pod("app 1500m");
}

#[test]
fn podfit_stops_after_three_undoings_and_then_waits_longer_each_time() {
    let delete: fn(&mut Cluster) = |web| web.remove_pod(0);
    let resize_back: fn(&mut Cluster) = |web| web.resize_by_hand(0, "app 500m");
    for undo in [delete, resize_back] {
        let mut web = Cluster::new("app 500m", 1);
        web.set_policy(fixed("app 900m", json!({})));
        let mut undoings_within = |span: Span| {
            let mut undoings = 0;
            for _ in 0..span.0 / 30 {
                web.wait(Span::seconds(30));
                if web.count_with("app 500m") == 0 {
                    undo(&mut web);
                    undoings += 1;
                }
            }
            assert_eq!(web.condition("ResizeBlocked"), "True ControllerConflict");
            undoings
        };
        // A deleted pod's replacement may be admitted before podfit has counted the deletion.
        assert!((3..=4).contains(&undoings_within(Span::minutes(50))));
        assert!((2..=4).contains(&undoings_within(Span::hours(6))));
    }
}

#[test]
fn scaling_rollouts_and_a_few_deleted_pods_are_no_conflict() {
    let mut web = Cluster::new("app 500m", 3);
    web.set_policy(fixed("app 900m", json!({})));
    web.wait(Span::minutes(6));
    for round in 0..4 {
        web.scale(1);
        web.wait(Span::minutes(1));
        web.scale(3);
        web.wait(Span::minutes(1));
        web.release(&format!("app:{round}"));
        web.wait(Span::minutes(1));
    }
    for _ in 0..2 {
        web.replace_pod(0);
        web.wait(Span::minutes(1));
    }
    assert!(!web.has_event(Reason::ControllerConflict));
}

#[test]
fn a_pod_that_asks_not_to_be_disrupted_is_neither_restarted_nor_evicted() {
    let restarts = json!({"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]});
    for pod in [spec_with("app 500m", restarts), spec("app 500m; pod 2")] {
        let has_envelope = pod.get("resources").is_some();
        let mut web = Cluster::with_spec(pod, 1);
        web.driver.refuses = has_envelope.then(refusal_of_envelopes);
        let disruptions = |web: &Cluster| web.driver.actions.iter().filter(|action| action.is_disruptive()).count();
        web.edit_pod(0, |pod| pod.refuses_disruption = true);
        web.set_policy(fixed("app 900m", json!({"disruption": "Evict"})));
        web.wait(Span::hours(1));
        assert_eq!((disruptions(&web), web.condition("ResizeBlocked").as_str()), (0, "True DoNotDisrupt"));
        web.edit_pod(0, |pod| pod.refuses_disruption = false);
        web.settle();
        assert_eq!(disruptions(&web), 1);
    }
}

#[test]
fn a_routine_memory_increase_waits_for_a_node_under_pressure_and_oom_recovery_does_not() {
    let set_pressure = |web: &mut Cluster, status: &str| {
        web.add_node("node", "64", json!({"status": {"conditions": [{"type": "MemoryPressure", "status": status}]}}));
    };
    let mut web = Cluster::new("app 500m 128Mi/1Gi", 1);
    set_pressure(&mut web, "True");
    web.set_policy(fixed("app 900m 256Mi", json!({})));
    web.wait(Span::hours(1));
    web.assert_pods("app 900m 128Mi/1Gi");
    assert_eq!(web.condition("SizeTrimmed"), "True NodeMemoryPressure");
    set_pressure(&mut web, "False");
    web.wait(Span::minutes(1));
    web.assert_pods("app 900m 256Mi/1Gi");

    set_pressure(&mut web, "True");
    web.set_policy(measured(json!({})));
    web.wait(Span::minutes(1));
    web.oom(0);
    web.settle();
    web.assert_pods("app 900m 384Mi/1536Mi");
}
