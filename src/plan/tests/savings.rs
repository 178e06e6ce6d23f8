//! What counts as freed, and when that is written.

use serde_json::json;

use super::cluster::{Cluster, key};
use super::{fixed, merged, persisted};
use crate::api::ledger::Net;
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::report::savings::balance;

const HOUR: Span = Span::hours(1);

fn settled(template: &str, replicas: usize, wanted: &str, more: serde_json::Value) -> Cluster {
    let mut cluster = Cluster::new(template, replicas);
    cluster.set_policy(fixed(wanted, merged(json!({"pacing": {"observe": "0s", "canaryPercent": 100}}), more)));
    cluster.settle();
    cluster
}

impl Cluster {
    /// Millicores and Mi: freed, then possible.
    fn balance(&self) -> [(i64, i64); 2] {
        let balance = balance(&self.state, &key(), &self.observed, self.now).unwrap();
        [balance.freed, balance.possible].map(|net| (net.cpu, net.memory))
    }

    /// The total that a shutdown would store.
    fn saved(&mut self) -> Net {
        self.observed.must_save = true;
        self.settle();
        self.observed.must_save = false;
        self.status().savings.as_ref().map(|ledger| ledger.total).unwrap_or_default()
    }
}

#[test]
fn an_increase_counts_against_a_decrease_and_is_saved_even_with_no_usage() {
    let mut cluster = settled("app 500m 100Mi", 2, "app 200m 150Mi", json!({}));
    assert_eq!(cluster.balance(), [(600, -100), (0, 0)]);
    cluster.wait(Span::days(2));
    let writes = cluster.driver.writes;
    cluster.wait(Span::days(1));
    assert_eq!(cluster.driver.writes - writes, 4);
    assert_eq!(cluster.saved(), Net { cpu: 600 * 3 * 86_400, memory: -100 * 3 * 86_400 });
    let days = &cluster.status().savings.as_ref().unwrap().days;
    assert_eq!((days.len(), days[1].freed.cpu), (4, 600 * 86_400));
}

#[test]
fn the_ledger_is_saved_along_with_the_checkpoint_and_no_more_often() {
    let [with_savings, without] = ["app 200m", "app 500m"].map(|wanted| {
        let mut cluster = settled("app 500m", 1, wanted, json!({}));
        let writes = cluster.driver.writes;
        cluster.run_using(0.1, 50.0, Span::hours(8));
        let saved = cluster.status().savings.as_ref().map(|ledger| ledger.total.cpu);
        (cluster.driver.checkpoint_writes, cluster.driver.writes - writes, saved)
    });
    // The first sample is saved at once. Then a save falls due after 30.5 minutes, and the next sample brings it.
    assert_eq!([with_savings, without], [(16, 16, Some(300 * (1 + 15 * 31) * 60)), (16, 0, None)]);
}

#[test]
fn a_pod_that_comes_and_goes_is_counted_for_its_time_and_costs_no_write() {
    let mut cluster = settled("app 500m", 2, "app 200m", json!({}));
    let writes = cluster.driver.writes;
    for node in [None, Some("node"), None, Some("node")] {
        cluster.edit_pod(0, |pod| pod.node = node.map(Into::into));
        cluster.wait(Span(10));
    }
    assert_eq!(cluster.driver.writes, writes);
    assert_eq!(cluster.saved().cpu, 300 * 40 + 300 * 20);
}

#[test]
fn a_resize_counts_only_once_the_kubelet_has_confirmed_it() {
    let mut cluster = Cluster::new("app 500m", 1);
    cluster.kubelet_answer = Some(Reason::ResizeError);
    cluster.set_policy(fixed("app 200m", json!({})));
    cluster.wait(Span::minutes(1));
    assert_eq!((cluster.resizes().count(), cluster.balance()), (1, [(0, 0), (300, 0)]));
    cluster.kubelet_answer = None;
    cluster.wait(Span(10));
    assert_eq!(cluster.saved().cpu, 3000);
}

#[test]
fn a_decrease_under_an_envelope_frees_only_what_the_envelope_gives_up() {
    let mut cluster = settled("app 500m; pod 1", 1, "app 200m", json!({}));
    cluster.wait(HOUR);
    cluster.assert_pods("app 200m; pod 1");
    assert_eq!((cluster.balance(), &cluster.status().savings), ([(0, 0); 2], &None));

    let mut cluster = settled("app 500m; pod 1", 0, "app 200m", json!({"envelope": "Fit"}));
    cluster.scale(1);
    cluster.settle();
    cluster.assert_pods("app 200m; pod 700m");
    assert_eq!(cluster.balance(), [(300, 0), (0, 0)]);
}

#[test]
fn pods_from_a_persisted_template_count_against_what_was_declared() {
    let mut cluster = settled("app 500m", 1, "app 200m", persisted(json!({})));
    cluster.wait(HOUR);
    assert!(cluster.status().persisted.is_some());
    cluster.scale(3);
    cluster.settle();
    assert_eq!(cluster.balance()[0], (900, 0));
}

#[test]
fn a_boost_and_an_oom_raise_are_increases_and_a_persons_resize_is_nothing() {
    let mut cluster = settled("app 200m 100Mi/100Mi", 0, "app 200m", json!({"startupBoost": {"factor": 2}}));
    cluster.scale(1);
    cluster.reconcile();
    assert_eq!(cluster.balance()[0], (-200, 0));
    cluster.wait(Span::minutes(1));
    cluster.oom(0);
    cluster.settle();
    assert!(matches!(cluster.balance()[0], (0, ..0)), "{:?}", cluster.balance());

    let mut cluster = settled("app 500m", 2, "app 200m", json!({}));
    cluster.resize_by_hand(0, "app 900m");
    cluster.settle();
    assert_eq!(cluster.balance()[0], (300, 0));
}

#[test]
fn time_that_podfit_did_not_see_is_not_counted() {
    let mut cluster = settled("app 500m", 1, "app 400m", json!({}));
    cluster.wait(Span(100));
    assert_eq!(cluster.saved().cpu, 10_000);

    // It dies with 50 s unsaved, and is down for ten minutes.
    cluster.wait(Span(50));
    cluster.settle();
    cluster.restart_podfit();
    cluster.now = cluster.now + Span::minutes(10);
    cluster.wait(Span(100));
    assert_eq!(cluster.saved().cpu, 20_000);

    cluster.state.health.insert(WatchedKind::Pods, WatchHealth::Failing("refused".into()));
    cluster.wait(Span::minutes(10));
    cluster.state.health.insert(WatchedKind::Pods, WatchHealth::Synced);
    cluster.settle();
    cluster.now = cluster.now + Span::days(1);
    assert_eq!(cluster.saved().cpu, 20_000);

    // The next leader's clock is a minute behind.
    cluster.wait(Span(100));
    cluster.saved();
    cluster.restart_podfit();
    cluster.now = cluster.now - Span(60);
    cluster.wait(Span(160));
    assert_eq!(cluster.saved().cpu, 40_000);

    cluster.label("off");
    cluster.settle();
    let writes = cluster.driver.writes;
    cluster.wait(Span::hours(5));
    assert_eq!((cluster.driver.writes - writes, cluster.saved().cpu), (0, 40_000));
}

#[test]
fn what_is_only_recommended_is_possible_and_never_saved() {
    for (more, possible) in [
        (json!({"mode": "Recommend"}), (600, -100)),
        (json!({"mode": "Recommend", "cpu": {"change": "Never"}}), (0, -100)),
        // Mode Auto would change nothing either.
        (json!({"paused": true}), (0, 0)),
    ] {
        let mut cluster = settled("app 500m 100Mi", 2, "app 200m 150Mi", more);
        cluster.wait(HOUR);
        assert_eq!((cluster.balance(), cluster.saved()), ([(0, 0), possible], Net::default()));
    }
}
