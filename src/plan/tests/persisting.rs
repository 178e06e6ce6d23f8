//! Templates: podfit's writes to them, and other people's.

use serde_json::json;

use super::cluster::key;
use super::cluster::{CAPS, Cluster};
use super::driver::Fate;
use super::{fixed, persisted};
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::fixtures::{pod_resources, spec};
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::BuiltIn;
use crate::model::watched_kind::WatchedKind;
use crate::plan::cluster_limits::Caps;
use crate::plan::workload::with_workload;

/// Its pods have the new size, and the template is written at the next tick of the clock.
fn about_to_persist() -> Cluster {
    let mut web = Cluster::new("app 500m", 1);
    web.set_policy(persisted(fixed("app 100m", json!({}))));
    web.wait(Span::seconds(299));
    web.now = web.now + Span(1);
    web
}

#[test]
fn a_crash_after_any_write_leaves_nothing_paused_and_no_pod_replaced() {
    for survived in 0..6 {
        let mut web = about_to_persist();
        web.driver.fates = std::iter::repeat_n(Fate::Lands, survived).chain([Fate::Crash]).collect();
        web.settle();
        assert_eq!((web.template(), web.is_paused(), web.rollouts), (pod_resources("app 100m"), false, 0));
        assert_eq!(web.status().declared, pod_resources("app 500m").size());
    }
}

#[test]
fn a_controller_that_never_catches_up_gets_the_old_template_back() {
    let mut web = about_to_persist();
    web.is_controller_down = true;
    web.wait(Span::minutes(1));
    assert!(web.is_paused());
    web.wait(Span::minutes(4));
    assert_eq!((web.template(), web.is_paused()), (pod_resources("app 500m"), false));
    assert_eq!(
        (web.condition("Persisted").as_str(), &web.status().declared),
        ("False PersistTimedOut", &pod_resources("app 500m").size())
    );
    web.is_controller_down = false;
    web.wait(Span::minutes(10));
    assert_eq!((web.template(), web.rollouts), (pod_resources("app 100m"), 0));
}

#[test]
fn a_users_edit_in_the_middle_of_a_persist_survives_and_rolls_out() {
    let mut web = about_to_persist();
    web.run_podfit();
    web.edit_deployment(|deployment| deployment["spec"]["template"]["spec"]["containers"][0]["image"] = "v2".into());
    web.settle();
    assert_eq!((web.is_paused(), web.rollouts), (false, 1));
    assert_eq!(web.replica_sets[0]["spec"]["template"]["spec"]["containers"][0]["image"], "v2");
}

#[test]
fn a_tool_that_keeps_putting_the_old_value_back_stops_the_persist() {
    let mut web = about_to_persist();
    for _ in 0..2 {
        web.wait(Span::minutes(3));
        assert_eq!(web.template(), pod_resources("app 100m"));
        web.edit_template("app 500m");
    }
    web.wait(Span::days(1));
    assert_eq!(
        (web.template(), web.condition("Persisted").as_str()),
        (pod_resources("app 500m"), "False PersistOverwritten")
    );
    web.assert_pods("app 100m");
}

#[test]
fn a_rollout_waits_for_the_cluster_wide_cap() {
    let mut web = Cluster::new("app 500m", 1);
    web.limits.caps = Caps { rollouts: 1, ..CAPS };
    let other = WorkloadKey { uid: "other".into(), ..key() };
    web.limits.set_rolling_out(&other, true);
    web.set_policy(fixed("app 100m", json!({"persist": {"when": "OnRecommendation", "strategy": "Rollout"}})));
    web.wait(Span::seconds(10));
    assert_eq!(web.template(), pod_resources("app 500m"));
    web.limits.set_rolling_out(&other, false);
    web.wait(Span::seconds(1));
    assert_eq!((web.template(), web.rollouts), (pod_resources("app 100m"), 1));
    assert_eq!(with_workload(&web.state, &key(), |workload| web.limits.has_rollout_slot(workload)), Some(true));
}

#[test]
fn a_raise_in_the_template_wins_at_once_and_for_a_day() {
    let mut web = about_to_persist();
    web.settle();
    web.edit_template("app 300m");
    web.reconcile();
    web.assert_pods("app 300m");
    web.wait(Span::hours(23));
    web.assert_pods("app 300m");
    assert_eq!(
        (web.condition("SizeTrimmed").as_str(), &web.status().declared),
        ("True RaisedByUser", &pod_resources("app 300m").size())
    );
    web.wait(Span::hours(2));
    web.assert_pods("app 100m");
}

#[test]
fn a_raise_on_one_pod_wins_for_a_day() {
    let mut web = Cluster::new("app 500m/1", 2);
    web.set_policy(fixed("app 100m", json!({})));
    web.wait(Span::hours(1));
    web.resize_by_hand(1, "app 700m/3");
    web.wait(Span::hours(23));
    assert_eq!((web.count_with("app 100m/1"), web.count_with("app 700m/3")), (1, 1));
    web.wait(Span::hours(1));
    web.assert_pods("app 100m/1");
}

#[test]
fn what_was_declared_survives_the_loss_of_the_workload_size() {
    let mut web = about_to_persist();
    web.settle();
    web.delete(&WatchedKind::WorkloadSizes, "deployment-web");
    web.settle();
    assert_eq!(web.status().declared, pod_resources("app 500m").size());
}

#[test]
fn a_raise_of_the_envelope_wins_at_once_and_for_a_day() {
    let mut web = Cluster::new("app 600m; pod 1", 1);
    web.set_policy(fixed("app 100m", json!({"envelope": "Fit"})));
    web.wait(Span::hours(1));
    web.assert_pods("app 100m; pod 500m");
    web.edit_template("app 600m; pod 2");
    web.reconcile();
    web.wait(Span::hours(23));
    web.assert_pods("app 100m; pod 2");
    web.wait(Span::hours(2));
    web.assert_pods("app 100m; pod 1500m");
}

#[test]
fn a_pod_that_arrives_before_the_workload_size_knows_of_the_write_keeps_what_was_declared() {
    let mut web = Cluster::new("app 100m/200m", 1);
    let persist = json!({"when": "OnRecommendation", "strategy": "Rollout"});
    web.set_policy(fixed("app 300m", json!({"persist": persist, "startupBoost": {}})));
    web.run_podfit();
    web.reconcile();
    assert_eq!((web.template(), web.rollouts), (pod_resources("app 300m/300m"), 1));
    web.assert_pods("app 400m/400m");
}

#[test]
fn a_workload_that_a_lost_workload_size_has_left_paused_is_released() {
    for steps in 1..=2 {
        let mut web = about_to_persist();
        (0..steps).for_each(|_| assert!(web.run_podfit()));
        assert!(web.is_paused());
        web.delete(&WatchedKind::WorkloadSizes, "deployment-web");
        web.workload_size = None;
        web.restart_podfit();
        web.wait(Span::minutes(1));
        assert_eq!((web.is_paused(), web.rollouts, web.template()), (false, 0, pod_resources("app 100m")));
    }
}

#[test]
fn a_template_that_helm_manages_is_left_alone() {
    let mut web = Cluster::new("app 500m", 1);
    web.annotate("meta.helm.sh/release-name", "web");
    web.set_policy(persisted(fixed("app 100m", json!({}))));
    web.wait(Span::hours(1));
    web.assert_pods("app 100m");
    assert_eq!(
        (web.template(), web.condition("Persisted").as_str()),
        (pod_resources("app 500m"), "False PersistGitOpsManaged")
    );
}

#[test]
fn scaling_down_under_a_quota_starts_no_further_rollout() {
    let mut web = Cluster::new("app 200m", 6);
    web.put(
        &WatchedKind::Quotas,
        "compute",
        json!({"spec": {"hard": {"requests.cpu": "6"}}, "status": {"used": {"requests.cpu": "0"}}}),
    );
    web.set_policy(fixed("app 3", json!({"persist": {"when": "AfterSuccessfulResize", "strategy": "Rollout"}})));
    web.wait(Span::hours(1));
    assert_eq!((web.template(), web.rollouts), (pod_resources("app 1"), 1));
    for replicas in [5, 4, 3, 2] {
        web.scale(replicas);
        web.wait(Span::hours(1));
    }
    web.assert_pods("app 3");
    assert_eq!(web.rollouts, 1);
}

#[test]
fn pods_that_are_created_at_once_fit_a_quota_together() {
    for policy in [fixed("app 2", json!({})), persisted(fixed("app 2", json!({})))] {
        let mut web = Cluster::new("app 200m", 2);
        let quota = json!({"spec": {"hard": {"requests.cpu": "6"}}, "status": {"used": {"requests.cpu": "0"}}});
        web.put(&WatchedKind::Quotas, "compute", quota);
        web.set_policy(policy);
        web.wait(Span::hours(1));
        web.assert_pods("app 2");
        web.scale(6);
        // Four more replicas share the two cores that are left.
        assert_eq!(*web.next_pod().resources.unwrap(), pod_resources("app 500m"));
    }
}

#[test]
fn a_new_pod_divides_what_a_quota_has_free_with_the_missing_pods_of_other_workloads() {
    let mut web = Cluster::new("app 200m", 2);
    let quota = json!({"spec": {"hard": {"requests.cpu": "8"}}, "status": {"used": {"requests.cpu": "0"}}});
    web.put(&WatchedKind::Quotas, "compute", quota);
    web.set_policy(fixed("app 2", json!({})));
    web.wait(Span::hours(1));
    web.assert_pods("app 2");
    web.scale(3);
    assert_eq!(*web.next_pod().resources.unwrap(), pod_resources("app 2"));

    let db = json!({"metadata": {"uid": "db"}, "spec": {"replicas": 3, "template": {"spec": spec("app 600m")}}});
    web.put(&WatchedKind::Controllers(BuiltIn::StatefulSet), "db", db);
    // Two cores are free once all four missing pods have what they declare.
    assert_eq!(*web.next_pod().resources.unwrap(), pod_resources("app 700m"));
}

#[test]
fn an_annotation_of_a_later_podfit_survives_the_revert_of_a_template() {
    let mut web = about_to_persist();
    web.settle();
    let later = r#"{"v":99,"somethingNew":true}"#;
    web.annotate("podfit.dev/declared", later);
    web.run_using(0.4, 100.0, Span::minutes(10));
    web.assert_pods("app 500m");
    assert_eq!(web.deployment["metadata"]["annotations"]["podfit.dev/declared"], later);
}

#[test]
fn a_marker_that_a_lost_persist_has_left_on_a_replica_set_goes_with_the_next() {
    let mut web = Cluster::new("app 1 1Gi", 2);
    let lost = json!({"version": 1, "id": "lost", "template": "x", "deadline": web.now}).to_string();
    web.replica_sets[0]["metadata"]["annotations"]["podfit.dev/persisting"] = lost.into();
    web.set_policy(fixed("app 500m", json!({"persist": {"when": "AfterSuccessfulResize"}})));
    web.wait(Span::minutes(20));
    assert!(web.has_event(Reason::Persisted));
    assert!(web.replica_sets[0]["metadata"]["annotations"]["podfit.dev/persisting"].is_null());
}
