//! `podfit report` on the cluster in memory.

use serde_json::{Value, json};

use super::cluster::{Cluster, NAMESPACE, key};
use crate::plan::workload::workloads;
use crate::report::Report;
use crate::report::by::By;
use crate::report::cluster::{self, Findings};
use crate::report::inputs::{Inputs, WorkloadUsage};
use crate::report::namespaces::Namespaces;
use crate::report::prices::Prices;
use crate::report::workload::NamedWorkload;

pub const PRICES: Prices = Prices { core_month: 23.0, gib_month: 3.0 };

impl Cluster {
    pub fn reported(&self) -> Value {
        let (_, id, labels) = workloads(&self.state).next().unwrap();
        let workload = NamedWorkload { key: key(), id, labels };
        let findings = Findings::of(&Inputs {
            name: "test",
            cluster: &self.state,
            namespaces: &Namespaces::one(NAMESPACE),
            now: self.now,
            prices: PRICES,
            by: &By::Namespace,
            workloads: vec![WorkloadUsage {
                workload: &workload,
                source: None,
                state: &self.observed,
                share_of_time: None,
            }],
            store: None,
            unused_store: None,
            sampling_error: None,
            unreadable: &[],
        });
        let clusters = [cluster::Cluster { name: "test".into(), findings: Some(findings), error: None }];
        json!(Report::new(&clusters, &By::Namespace, PRICES, false, self.now))
    }
}
