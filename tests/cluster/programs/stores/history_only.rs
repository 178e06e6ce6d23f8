//! A server that takes history from a store, and live usage from metrics.k8s.io.

use super::stand_ins::{StandIns, assert_has_no_secret};
use crate::prometheus::recommended;
use crate::support::metrics_api::MetricsApi;
use crate::support::prelude::*;

/// Each has a Deployment `web`.
pub struct Namespaces {
    pub healthy: String,
    revoked: String,
    denied: String,
    throttled: String,
    empty: String,
}

impl Namespaces {
    pub fn new() -> Self {
        let [healthy, revoked, denied, throttled, empty] =
            ["healthy", "revoked", "denied", "throttled", "empty"].map(lab::unique);
        Self { healthy, revoked, denied, throttled, empty }
    }

    /// In these the store must have a week of `web` at 0.3 cores and 200Mi.
    pub fn with_history(&self) -> [&str; 4] {
        [&self.healthy, &self.revoked, &self.denied, &self.throttled]
    }
}

/// `causes` are what the store's errors say of a wrong credential and of a missing permission.
pub fn assert_backfills_once_and_lowers_nothing_on_a_fault(
    podfit: Podfit,
    stand_ins: &StandIns,
    namespaces: &Namespaces,
    causes: [&str; 2],
) {
    let Namespaces { healthy, revoked, denied, throttled, empty } = namespaces;
    let ns = Namespace::named(podfit.clone(), healthy.clone(), Some("recommend"));
    let metrics = MetricsApi::install(&ns, "300m 100Mi");
    let web = ns.start(deployment("web", 1, running("10m 32Mi")));
    until_eq(|| recommended(&web), (332, 206));
    web.await_true("Recommended");
    let queries = stand_ins.events(healthy).len();

    stand_ins.set(3600, json!({revoked: "revoked", denied: "denied", throttled: "throttled"}));
    let others = [revoked, denied, throttled, empty].map(|name| {
        let ns = Namespace::named(podfit.clone(), name.clone(), Some("initial"));
        (ns.add(deployment("web", 1, pending("2 2Gi"))), ns)
    });
    for ((workload, _), cause) in others.iter().zip([causes[0], causes[1], "rate limit"]) {
        let why_not = || condition(&workload.status(), "Recommended");
        let why_not = until_it(cause, why_not, |condition| text(&condition["message"]).contains(cause));
        assert_eq!(why_not["reason"], "UsageUnavailable");
        assert_has_no_secret(&workload.record().to_string());
    }
    let is_warning = |line: &str| line.contains("the store has no history") && line.contains(empty);
    until("the empty reply is logged", || podfit.log().lines().any(is_warning));
    others[3].0.await_condition("Recommended", "False", "NoUsage");
    for (workload, _) in &others {
        assert_eq!(size(&workload.next_pod(), "app"), "2 2Gi");
    }
    stand_ins.set(3600, json!({}));

    // The live source moves a size that the store has given, and costs no query.
    metrics.set_usage(|_| "300m 900Mi");
    until_it("the live peak counts", || recommended(&web), |(_, memory)| *memory >= 900);
    others[1].0.await_next_pod("332m 206Mi");
    assert_eq!(stand_ins.events(healthy).len(), queries);
    assert_has_no_secret(&podfit.log());
    podfit.assert_no_panic();
}
