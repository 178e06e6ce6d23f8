//! The gauges that are read off the index at each scrape, so that none can go stale.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::registered;
use crate::api::condition::ConditionType;
use crate::api::workload_size::Status;
use crate::base::reason::Note;
use crate::base::schedule::Time;
use crate::model::cluster_state::ClusterState;
use crate::model::pod_status::Phase;
use crate::model::watched_kind::WatchHealth;

type Gauges = Family<[(&'static str, String); 1], Gauge>;

pub struct Collector {
    pub registry: Registry,
}

impl Collector {
    /// Only the leader reports on workloads, so that a sum over the replicas counts each once.
    pub fn take(cluster: &ClusterState, is_leader: bool, now: Time) -> Self {
        let mut collector = Self { registry: Registry::with_prefix("podfit") };
        let failing = cluster.health.values().filter(|health| matches!(health, WatchHealth::Failing(_)));
        collector.set("failing_lists", "Kinds of object that cannot be listed", count(failing));
        if is_leader {
            collector.add_workloads(cluster, now);
            collector.add_pods(cluster, now);
        }
        collector
    }

    fn add_workloads(&mut self, cluster: &ClusterState, now: Time) {
        let workload_sizes =
            cluster.namespaces.values().flat_map(|namespace_state| namespace_state.workload_sizes.values());
        let statuses: Vec<&Status> =
            workload_sizes.filter_map(|workload_size| workload_size.status.as_ref().ok()).collect();
        let by_phase: Gauges = registered(&mut self.registry, "workloads", "Workloads, by phase");
        let blocked: Gauges = registered(&mut self.registry, "blocked_workloads", "Workloads with ResizeBlocked");
        for status in &statuses {
            by_phase.get_or_create(&[("phase", format!("{:?}", status.phase))]).inc();
            // Anyone who can edit a WorkloadSize can put any word there.
            if let Some(Note { reason, .. }) = status.note_if_true(ConditionType::ResizeBlocked) {
                blocked.get_or_create(&[("reason", reason.to_string())]).inc();
            }
        }
        let leaks = statuses.iter().filter_map(|status| status.condition(ConditionType::MemoryLeak));
        self.set("leaking_workloads", "Workloads with MemoryLeak", count(leaks));
        let persists = statuses.iter().filter_map(|status| Some(status.persisting.as_ref()?.started_at));
        self.set("oldest_persist_seconds", "The age of the oldest open persist", age(persists, now));
    }

    fn add_pods(&mut self, cluster: &ClusterState, now: Time) {
        let pods = || cluster.opted_in().flat_map(|(_, namespace_state)| namespace_state.pods());
        let running = pods().filter(|pod| pod.status.phase == Phase::Running);
        self.set("running_pods", "Running pods in namespaces that have opted in", count(running));
        let resizes =
            || pods().filter(|pod| cluster.resizes_in_flight.contains_key(&pod.uid)).map(|pod| pod.sized_at());
        self.set("resizes_in_flight", "Resizes that the kubelet has not confirmed", count(resizes()));
        self.set("oldest_resize_seconds", "The age of the oldest of those", age(resizes(), now));
    }

    pub fn set(&mut self, name: &str, help: &str, value: i64) {
        registered::<Gauge>(&mut self.registry, name, help).set(value);
    }
}

fn count<T>(all: impl Iterator<Item = T>) -> i64 {
    all.map(|_| 1).sum()
}

fn age(starts: impl Iterator<Item = Time>, now: Time) -> i64 {
    starts.min().map_or(0, |oldest| (now - oldest).0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::index::{Index, Origin};
    use crate::model::watched_kind::WatchedKind;

    fn lines(statuses: &[Value], is_leader: bool) -> Vec<String> {
        let index = Index::new(ClusterState::default());
        for (name, status) in statuses.iter().enumerate() {
            let metadata = json!({"namespace": "shop", "name": name.to_string(), "uid": name.to_string()});
            index.apply(&WatchedKind::WorkloadSizes, &json!({"metadata": metadata, "status": status}), Origin::List);
        }
        let (collector, mut text) = (Collector::take(&index.cluster(), is_leader, Time(1000)), String::new());
        prometheus_client::encoding::text::encode_registry(&mut text, &collector.registry).unwrap();
        text.lines().filter(|line| !line.starts_with('#') && !line.ends_with(" 0")).map(String::from).collect()
    }

    fn blocked(reason: &str) -> Value {
        let condition = json!({"type": "ResizeBlocked", "status": "True", "reason": reason, "message": "", "lastTransitionTime": Time(0)});
        json!({"phase": "Settled", "conditions": [condition]})
    }

    #[test]
    fn a_reason_that_podfit_does_not_know_never_becomes_a_label() {
        assert_eq!(
            lines(&[blocked("VPAConflict"), blocked("MadeUp")], true),
            [r#"podfit_workloads{phase="Settled"} 2"#, r#"podfit_blocked_workloads{reason="VPAConflict"} 1"#]
        );
    }

    #[test]
    fn only_the_leader_reports_the_oldest_open_persist() {
        let open =
            |at| json!({"persisting": {"id": "a", "startedAt": Time(at), "generation": 1, "from": {}, "to": {}}});
        let statuses = [open(900), open(400)];
        assert!(lines(&statuses, true).contains(&"podfit_oldest_persist_seconds 600".into()));
        assert_eq!(lines(&statuses, false), [""; 0]);
    }
}
