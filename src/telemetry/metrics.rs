//! What podfit counts as it happens. Every label's values here come from a fixed set, never from a name in the cluster.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::collector::Collector;
use super::delivery::Delivery;
use super::workload_gauges::WorkloadGauges;
use crate::api::agent::AGENT;
use crate::base::reason::Reason;
use crate::base::schedule::Time;
use crate::clock;
use crate::index::Index;
use crate::model::meta::{BuiltIn, Uid};
use crate::model::watched_kind::WatchedKind;

type Counters<const LABELS: usize> = Family<[(&'static str, String); LABELS], Counter>;

/// Up to the webhook's timeout.
const ADMISSION_SECONDS: [f64; 10] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.0];

/// From an alarm's arrival to the API server's answer.
const RESCUE_SECONDS: [f64; 7] = [0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

pub struct Metrics {
    registry: Registry,
    index: Arc<Index>,
    admissions: Counters<2>,
    /// The one of those that nearly every admission request adds to.
    sized: OnceLock<Counter>,
    admission_duration: Histogram,
    actions: Counters<1>,
    reverts: Counter,
    agent_reports: Counters<1>,
    rescues: Counters<1>,
    rescue_duration: Histogram,
    bypassed_pods: Counter,
    /// The pods in that count, which a replica that leads again would otherwise add again.
    counted: Mutex<HashMap<Uid, Time>>,
    pub leader: Gauge,
    pub workqueue_depth: Gauge,
    pub usage_timestamp: Gauge,
    pub usage_events: Delivery,
    pub certificate_expiry: Gauge,
    pub certificate_fault: Gauge,
    pub workloads: WorkloadGauges,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Sized,
    Unchanged,
    Skipped(Reason),
    /// podfit could not understand the pod, and admitted it as it was.
    Unreadable(Reason),
    BadRequest,
}

pub(super) fn registered<M: prometheus_client::registry::Metric + Clone + Default>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(index: Arc<Index>) -> Self {
        let mut registry = Registry::with_prefix("podfit");
        let admission_duration = Histogram::new(ADMISSION_SECONDS);
        registry.register("build", "podfit's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register(
            "admission_duration_seconds",
            "Time taken to answer an admission request",
            admission_duration.clone(),
        );
        let rescue_duration = Histogram::new(RESCUE_SECONDS);
        registry.register("rescue_duration_seconds", "Time from an alarm to its resize", rescue_duration.clone());
        let into = &mut registry;
        let rescues: Counters<1> =
            registered(into, "rescues", "Memory limits that were raised on an alarm, or could not be");
        // An alert on a counter's increase misses the first one, unless it has seen the zero.
        for reason in [Reason::Rescued, Reason::RescueExhausted, Reason::RescueRefused] {
            rescues.get_or_create(&[("reason", reason.to_string())]).inc_by(0);
        }
        let agent_reports: Counters<1> =
            registered(into, "agent_reports", "Reports from node agents, by what became of them");
        agent_reports.get_or_create(&[("outcome", "taken".into())]).inc_by(0);
        Self {
            admissions: registered(into, "admissions", "Admission requests, by what became of the pod"),
            actions: registered(into, "actions", "Changes of size, resizes, evictions and persists, by reason"),
            reverts: registered(into, "reverts", "Sizes that were reverted because they did harm"),
            agent_reports,
            rescues,
            rescue_duration,
            bypassed_pods: registered(into, "bypassed_pods", "Pods that the webhook should have sized and did not"),
            leader: registered(into, "leader", "1 while this replica holds the Lease"),
            workqueue_depth: registered(into, "workqueue_depth", "Workloads that are due a reconcile, or are in one"),
            usage_timestamp: registered(into, "usage_timestamp_seconds", "The time of the leader's newest sample"),
            usage_events: Delivery::register(into),
            certificate_expiry: registered(
                into,
                "certificate_expiry_timestamp_seconds",
                "When the certificate being served, or its CA, expires",
            ),
            certificate_fault: registered(into, "certificate_fault", "1 while a certificate cannot be put to use"),
            workloads: WorkloadGauges::default(),
            admission_duration,
            sized: OnceLock::new(),
            counted: Mutex::default(),
            index,
            registry,
        }
    }

    pub fn count_admission(&self, outcome: Outcome, took: Duration) {
        let (name, reason) = match outcome {
            Outcome::Sized => ("sized", None),
            Outcome::Unchanged => ("unchanged", None),
            Outcome::Skipped(reason) => ("skipped", Some(reason)),
            Outcome::Unreadable(reason) => ("unreadable", Some(reason)),
            Outcome::BadRequest => ("bad_request", None),
        };
        let counter = || {
            let reason = reason.map(|reason| reason.to_string()).unwrap_or_default();
            self.admissions.get_or_create(&[("outcome", name.into()), ("reason", reason)]).clone()
        };
        if outcome == Outcome::Sized {
            self.sized.get_or_init(counter).inc()
        } else {
            counter().inc()
        };
        self.admission_duration.observe(took.as_secs_f64());
    }

    pub fn count_action(&self, reason: Reason) {
        self.actions.get_or_create(&[("reason", reason.to_string())]).inc();
        if reason.is_harm() {
            self.reverts.inc();
        }
    }

    pub fn count_agent_report(&self, outcome: &str) {
        self.agent_reports.get_or_create(&[("outcome", outcome.into())]).inc();
    }

    pub fn count_rescue(&self, reason: Reason, took: Option<Duration>) {
        self.rescues.get_or_create(&[("reason", reason.to_string())]).inc();
        took.into_iter().for_each(|took| self.rescue_duration.observe(took.as_secs_f64()));
    }

    /// Each pod comes with the time after which it will not be reported again.
    pub fn count_bypassed(&self, pods: Vec<(Uid, Time)>, now: Time) {
        if !pods.is_empty() {
            let mut counted = self.counted.lock();
            counted.retain(|_, until| now < *until);
            let known = counted.len();
            counted.extend(pods);
            self.bypassed_pods.inc_by((counted.len() - known) as u64);
        }
    }

    pub(super) fn render(&self) -> String {
        use prometheus_client::encoding::text::{encode, encode_registry};
        let is_leader = self.leader.get() == 1;
        let mut collector = Collector::take(&self.index.cluster(), is_leader, clock::now());
        if is_leader {
            self.workloads.add_to(&mut collector.registry);
        }
        let has_agent = self.index.has(&WatchedKind::Controllers(BuiltIn::DaemonSet), AGENT, AGENT);
        collector.set("agent_installed", "1 while the node agent's DaemonSet exists", has_agent.into());
        let mut text = String::new();
        let encoded = encode_registry(&mut text, &collector.registry).and_then(|()| encode(&mut text, &self.registry));
        encoded.map(|()| text).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cluster_state::ClusterState;

    #[test]
    fn a_pod_that_bypassed_the_webhook_counts_once() {
        let metrics = Metrics::new(Arc::new(Index::new(ClusterState::default())));
        for pods in [["a", "b"], ["b", "c"]] {
            metrics.count_bypassed(pods.map(|uid| (uid.into(), Time(100))).into(), Time(0));
        }
        assert!(metrics.render().contains("\npodfit_bypassed_pods_total 3\n"));
    }

    #[test]
    fn only_a_reverted_size_counts_as_a_revert() {
        let metrics = Metrics::new(Arc::new(Index::new(ClusterState::default())));
        for reason in [Reason::Resized, Reason::OOMRecovery, Reason::OOMKilled, Reason::AdmissionRejected] {
            metrics.count_action(reason);
        }
        assert!(metrics.render().contains("\npodfit_reverts_total 2\n"));
    }
}
