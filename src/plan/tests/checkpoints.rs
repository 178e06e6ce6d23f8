//! When learned usage is saved, and what podfit makes of a checkpoint that it did not write.

use serde_json::json;

use super::cluster::{Cluster, key};
use super::{fixed, proportional};
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::meta::BuiltIn;
use crate::model::watched_kind::WatchedKind;
use crate::plan::reconcile::reconcile;

fn stored(workload: &str, usage: &str) -> StoredCheckpoint {
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": workload});
    let spec = json!({"workload": workload, "savedAt": "2027-01-01T00:00:00Z", "usage": usage});
    StoredCheckpoint::digest(&json!({"metadata": {"name": "deployment-web", "resourceVersion": "7"}, "spec": spec}))
}

fn after_an_hour() -> Cluster {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.run_using(0.3, 100.0, Span::hours(1));
    web
}

fn observed(web: &Cluster) -> Span {
    web.observed.learned.coverage("app", Resource::Cpu).observed()
}

#[test]
fn usage_is_in_the_checkpoint_and_never_in_the_workload_size() {
    let mut web = after_an_hour();
    let writes = web.driver.checkpoint_writes;
    web.run_using(0.3, 100.0, Span::hours(4));
    assert_eq!(web.driver.checkpoint_writes - writes, 8);
    assert!(web.driver.checkpoint.unwrap().usage.starts_with("2:"));
    assert_eq!(web.workload_size.unwrap().usage, "");
}

#[test]
fn a_checkpoint_that_cannot_be_read_is_named_lowers_nothing_and_is_not_replaced() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.set_policy(json!({"minHistory": "1m"}));
    web.observed.load_checkpoint(stored("web", "9:from a later release"), &key().uid, web.now);
    web.run_using(0.3, 100.0, Span::minutes(30));
    web.assert_pods("app 2 1Gi");
    assert_eq!((web.condition("Recommended").as_str(), web.driver.checkpoint_writes), ("False UsageUnavailable", 0));
    assert!(web.status().conditions[0].message.contains("UsageCheckpoint deployment-web cannot be read"));

    // Only a create is tried, which succeeds once someone has deleted the checkpoint.
    web.run_using(0.3, 100.0, Span::minutes(1));
    assert_eq!(web.driver.checkpoint.as_ref().unwrap().replaces, None);
    web.run_using(0.3, 100.0, Span::minutes(1));
    assert_eq!(web.condition("Recommended"), "True MeasuredUsage");
}

#[test]
fn a_checkpoint_that_turns_up_is_merged_even_if_an_earlier_workload_of_that_name_left_it() {
    let longer = after_an_hour().observed.learned.encode();
    for owner in ["web", "an-earlier-web"] {
        let mut web = Cluster::new("app 2 1Gi", 1);
        web.run_using(0.3, 100.0, Span::minutes(5));
        web.observed.load_checkpoint(stored(owner, &longer), &key().uid, web.now);
        assert!(observed(&web) > Span::minutes(30));
        web.observed.observe(&web.pods[0], &web.state.nodes, "app", Resource::Cpu, web.now + Span::hours(2), 0.3);
        web.observed.must_save = true;
        web.run_podfit();
        assert_eq!(web.driver.checkpoint.unwrap().replaces.as_deref(), Some("7"));
    }
}

#[test]
fn usage_leaves_a_workload_size_only_once_a_checkpoint_has_it() {
    let mut web = after_an_hour();
    let usage = web.observed.learned.encode();
    web.workload_size.as_mut().unwrap().usage.clone_from(&usage);
    web.driver.checkpoint = None;
    web.restart_podfit();

    // The first write of the checkpoint fails, and meanwhile the WorkloadSize has to be written.
    web.label("initial");
    let plan = reconcile(&web.state, &key(), &mut web.observed, &mut web.limits, web.now).unwrap().unwrap();
    assert_eq!((&plan.checkpoint.unwrap().usage, &plan.save.unwrap().status.usage), (&usage, &usage));
    web.observed.checkpoint.save_failed(web.now);
    web.settle();
    assert_eq!(web.status().usage, usage);

    web.wait(Span::minutes(1));
    web.settle();
    web.settle();
    assert_eq!((web.status().usage.as_str(), &web.driver.checkpoint.as_ref().unwrap().usage), ("", &usage));
}

#[test]
fn usage_from_long_ago_lowers_nothing() {
    let mut web = Cluster::new("app 2 1Gi", 1);
    web.label("recommend");
    web.set_policy(json!({"minHistory": "10m"}));
    web.run_using(0.3, 100.0, Span::hours(1));
    web.wait(Span::days(2));
    web.label("auto");
    web.wait(Span::hours(1));
    web.assert_pods("app 2 1Gi");
    assert_eq!(web.condition("Recommended"), "False UsageUnavailable");

    web.run_using(0.3, 100.0, Span::minutes(20));
    assert_eq!(web.count_with("app 2 1Gi"), 0);
}

#[test]
fn damaged_usage_in_a_workload_size_is_named_and_reverts_still_work() {
    for usage in ["1:////", "9:from a later release"] {
        let mut web = Cluster::new("app 2 1Gi/1Gi", 2);
        web.set_policy(proportional(fixed("app - 256Mi", json!({}))));
        web.wait(Span::minutes(20));
        web.workload_size.as_mut().unwrap().usage = usage.into();
        web.restart_podfit();
        web.settle();
        assert_eq!(web.status().summary.reason, "RecordUnreadable");
        web.oom(0);
        web.settle();
        web.assert_pods("app 2 1Gi/1Gi");
        assert_eq!(web.status().usage, usage);
    }
}

#[test]
fn a_reset_forgets_usage_floors_and_backoffs_for_good() {
    let mut web = Cluster::new("app 2 1Gi/1Gi", 1);
    web.set_policy(proportional(json!({"minHistory": "10m"})));
    web.run_using(0.3, 100.0, Span::hours(1));
    web.oom(0);
    web.settle();
    assert!(!web.status().floors.is_empty() && !web.status().revert_backoffs.is_empty());
    let before = web.driver.checkpoint.clone();
    web.wait(Span::minutes(1));
    web.annotate("podfit.dev/reset", &web.now.to_string());
    web.settle();
    assert!(web.status().floors.is_empty() && web.status().revert_backoffs.is_empty());
    assert_eq!((observed(&web), web.driver.checkpoint.as_ref().unwrap().usage.as_str()), (Span(0), ""));

    // As if that write had been lost.
    web.driver.checkpoint = before;
    web.restart_podfit();
    web.run_using(0.3, 100.0, Span::minutes(5));
    assert!(observed(&web) < Span::minutes(11));
    assert_eq!(web.driver.events.iter().filter(|event| event.reason == Reason::Reset).count(), 1);
}

#[test]
fn a_workload_size_stays_for_a_day_after_its_workload_has_gone() {
    let mut web = after_an_hour();
    web.is_controller_down = true;
    web.delete(&WatchedKind::Controllers(BuiltIn::Deployment), "web");
    web.wait(Span::hours(23));
    assert_eq!((web.condition("ResizeBlocked").as_str(), web.driver.checkpoint.is_some()), ("True WorkloadGone", true));
    web.wait(Span::hours(1));
    assert!(web.workload_size.is_none() && web.driver.checkpoint.is_none());
}
