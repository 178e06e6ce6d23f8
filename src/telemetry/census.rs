//! The gauges that are read off the index at each scrape, so that none can go stale.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::registered;
use crate::api::record::Status;
use crate::model::feed::Health;
use crate::model::pod_status::Phase;
use crate::model::world::World;
use crate::reason::Note;
use crate::schedule::Time;

type Gauges = Family<[(&'static str, String); 1], Gauge>;

pub struct Census {
    pub registry: Registry,
}

impl Census {
    /// Only the leader reports on workloads, so that a sum over the replicas counts each once.
    pub fn take(world: &World, is_leader: bool, now: Time) -> Self {
        let mut census = Self { registry: Registry::with_prefix("podfit") };
        let failing = world.health.values().filter(|health| matches!(health, Health::Failing(_)));
        census.set("failing_lists", "Kinds of object that cannot be listed", count(failing));
        if is_leader {
            census.add_workloads(world, now);
            census.add_pods(world, now);
        }
        census
    }

    fn add_workloads(&mut self, world: &World, now: Time) {
        let records = world.namespaces.values().flat_map(|inventory| inventory.records.values());
        let statuses: Vec<&Status> = records.filter_map(|record| record.status.as_ref().ok()).collect();
        let by_phase: Gauges = registered(&mut self.registry, "workloads", "Workloads, by phase");
        let blocked: Gauges = registered(&mut self.registry, "blocked_workloads", "Workloads with ResizeBlocked");
        for status in &statuses {
            by_phase.get_or_create(&[("phase", format!("{:?}", status.phase))]).inc();
            // Anyone who can edit a record can put any word there.
            if let Some(Note { reason, .. }) = status.note_if_true("ResizeBlocked") {
                blocked.get_or_create(&[("reason", reason.to_string())]).inc();
            }
        }
        let persists = statuses.iter().filter_map(|status| Some(status.persisting.as_ref()?.started_at));
        self.set("oldest_persist_seconds", "The age of the oldest open persist", age(persists, now));
    }

    fn add_pods(&mut self, world: &World, now: Time) {
        let pods = || world.opted_in().flat_map(|(_, inventory)| inventory.pods());
        let running = pods().filter(|pod| pod.status.phase == Phase::Running);
        self.set("running_pods", "Running pods in namespaces that have opted in", count(running));
        let resizes = || pods().filter(|pod| world.resizes_in_flight.contains_key(&pod.uid)).map(|pod| pod.sized_at());
        self.set("resizes_in_flight", "Resizes that the kubelet has not confirmed", count(resizes()));
        self.set("oldest_resize_seconds", "The age of the oldest of those", age(resizes(), now));
    }

    fn set(&mut self, name: &str, help: &str, value: i64) {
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
    use crate::model::feed::Feed;

    fn lines(statuses: &[Value], is_leader: bool) -> Vec<String> {
        let index = Index::new(World::default());
        for (name, status) in statuses.iter().enumerate() {
            let metadata = json!({"namespace": "shop", "name": name.to_string(), "uid": name.to_string()});
            index.apply(&Feed::Records, &json!({"metadata": metadata, "status": status}), Origin::List);
        }
        let (census, mut text) = (Census::take(&index.world(), is_leader, Time(1000)), String::new());
        prometheus_client::encoding::text::encode_registry(&mut text, &census.registry).unwrap();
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
