//! The optional gauges for each workload's requests and savings. The controller keeps the figures current, so that a
//! scrape only has to choose among them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::registered;
use super::workload_figures::{Figures, choose};
use crate::base::resources::Resource;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::ObjectId;

/// No object's name is longer, but an owner reference can claim any.
const LONGEST_LABEL: usize = 253;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(id = "telemetry")]
#[command(next_help_heading = "Metrics")]
pub struct Options {
    /// The most workloads that get gauges for their requests and savings, at ten series each. 0 turns them off
    #[arg(long, env = "PODFIT_WORKLOAD_METRICS", value_name = "N", default_value_t = 0)]
    workload_metrics: usize,
}

#[derive(Default)]
pub struct WorkloadGauges {
    most_workloads: usize,
    workloads: Mutex<HashMap<WorkloadKey, (ObjectId, Figures)>>,
}

impl WorkloadGauges {
    pub fn new(options: Options) -> Self {
        Self { most_workloads: options.workload_metrics, ..Self::default() }
    }

    pub fn are_on(&self) -> bool {
        self.most_workloads > 0
    }

    /// `None` forgets the workload.
    pub fn set(&self, key: WorkloadKey, workload: Option<(ObjectId, Figures)>) {
        match workload {
            Some(workload) => self.workloads.lock().insert(key, workload),
            None => self.workloads.lock().remove(&key),
        };
    }

    pub fn clear(&self) {
        *self.workloads.lock() = HashMap::default();
    }

    pub(super) fn add_to(&self, registry: &mut Registry) {
        if !self.are_on() {
            return;
        }
        // The controller does not wait for the rest of a scrape.
        let workloads = self.workloads.lock().clone();
        // Two owners can claim one name, and Prometheus takes no series twice.
        let mut by_labels = BTreeMap::<Labels, Figures>::new();
        for (key, (id, figures)) in workloads {
            let sum = by_labels.entry(labels_of(&key.namespace, &id)).or_default();
            *sum = sum.plus(figures);
        }
        let (count, sum) = (by_labels.len(), by_labels.values().copied().fold(Figures::default(), Figures::plus));
        let mut ranked = Vec::from_iter(by_labels);
        // The sort is stable, so equal workloads keep their places from one scrape to the next.
        ranked.sort_by(|(_, one), (_, other)| other.stake().total_cmp(&one.stake()));
        let chosen = choose(ranked, self.most_workloads, |(labels, _)| &labels[0].1);

        let left_out: Gauge = registered(registry, "workload_metrics_left_out", "Workloads that the cap leaves out");
        left_out.set((count - chosen.len()) as i64);
        add_series(registry, "workload_sum", "all workloads", &[(Labels::new(), sum)]);
        add_series(registry, "workload", "one workload", &chosen);
    }
}

fn add_series(registry: &mut Registry, prefix: &str, subject: &str, rows: &[(Labels, Figures)]) {
    for (resource, unit) in [(Resource::Cpu, "cores"), (Resource::Memory, "bytes")] {
        let mut family = |measure: &str| -> Gauges {
            let help = format!("The {resource} {measure} of the pods of {subject}");
            registered(registry, &format!("{prefix}_{resource}_{measure}_{unit}"), &help)
        };
        let (requests, savings) = (family("request"), family("saving"));
        for (labels, figures) in rows {
            for (gauges, label, value, amount) in [
                (&requests, "size", "declared", figures.declared),
                (&requests, "size", "recommended", figures.recommended()),
                (&requests, "size", "actual", figures.actual),
                (&savings, "saving", "freed", figures.freed),
                (&savings, "saving", "possible", figures.possible),
            ] {
                let labels = [&labels[..], &[(label, value.into())]].concat();
                // Sums of millicores are not exact as floats.
                gauges.get_or_create(&labels).set((amount[resource] * 1000.0).round() / 1000.0);
            }
        }
    }
}

/// The namespace is first. Its label is not `namespace`, since a scrape gives that name to podfit's own.
fn labels_of(namespace: &str, workload: &ObjectId) -> Labels {
    let kind = match workload.built_in() {
        Some(_) => workload.kind.clone(),
        None => format!("{}.{}", workload.kind, workload.group()),
    };
    let labels = [("workload_namespace", namespace), ("workload_kind", &kind), ("workload", &workload.name)];
    labels.map(|(label, value)| (label, label_value(value))).into()
}

/// The encoder writes a value as it is given.
fn label_value(text: &str) -> String {
    let text: String = text.chars().take(LONGEST_LABEL).collect();
    text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::index::Index;
    use crate::model::cluster_state::ClusterState;
    use crate::telemetry::Metrics;
    use crate::telemetry::workload_figures::Amount;

    fn leader_with_cap(workload_metrics: usize) -> Metrics {
        let mut metrics = Metrics::new(Arc::new(Index::new(ClusterState::default())));
        metrics.workloads = WorkloadGauges::new(Options { workload_metrics });
        metrics.leader.set(1);
        metrics
    }

    fn add(metrics: &Metrics, id: ObjectId, freed_cores: f64) {
        let figures = Figures { freed: Amount { cpu: freed_cores, memory: 0.0 }, ..Figures::default() };
        metrics.workloads.set(WorkloadKey { namespace: "shop".into(), uid: id.uid.clone() }, Some((id, figures)));
    }

    fn deployment(name: &str) -> ObjectId {
        ObjectId::new("apps/v1", "Deployment", name, name.into())
    }

    fn nonzero_lines(metrics: &Metrics) -> Vec<String> {
        let page = metrics.render();
        let lines = page.lines().filter(|line| line.starts_with("podfit_workload_") && !line.ends_with(" 0.0"));
        let mut lines: Vec<String> = lines.map(|line| line.replace(r#"workload_namespace="shop","#, "")).collect();
        lines.sort();
        lines
    }

    #[test]
    fn the_cap_keeps_the_largest_changes_either_way_and_the_sum_has_all() {
        let metrics = leader_with_cap(2);
        for (name, freed) in [("small", 0.1), ("shrunk", 2.2), ("grown", -1.0)] {
            add(&metrics, deployment(name), freed);
        }
        assert_eq!(
            nonzero_lines(&metrics),
            [
                r#"podfit_workload_cpu_saving_cores{workload_kind="Deployment",workload="grown",saving="freed"} -1.0"#,
                r#"podfit_workload_cpu_saving_cores{workload_kind="Deployment",workload="shrunk",saving="freed"} 2.2"#,
                "podfit_workload_metrics_left_out 1",
                r#"podfit_workload_sum_cpu_saving_cores{saving="freed"} 1.3"#,
            ]
        );
        assert_eq!(metrics.render().matches(r#"workload="grown""#).count(), 10);
    }

    #[test]
    fn there_are_no_such_gauges_by_default_or_on_a_replica_that_does_not_lead() {
        for (cap, is_leader) in [(0, true), (5, false)] {
            let metrics = leader_with_cap(cap);
            metrics.leader.set(is_leader.into());
            add(&metrics, deployment("web"), 1.0);
            assert!(!metrics.render().contains("podfit_workload_"));
        }
    }

    #[test]
    fn a_name_stays_text_and_two_owners_that_claim_it_share_a_series() {
        let metrics = leader_with_cap(5);
        for uid in ["1", "2"] {
            add(&metrics, ObjectId::new("example.com/v1", "Shard", "a\"} 1\nb\\", uid.into()), 1.0);
        }
        assert_eq!(
            nonzero_lines(&metrics)[0],
            r#"podfit_workload_cpu_saving_cores{workload_kind="Shard.example.com",workload="a\"} 1\nb\\",saving="freed"} 2.0"#
        );
    }
}
