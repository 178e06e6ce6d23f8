//! One cluster's part of a report. It holds nothing of the cluster itself, so a report on many keeps little of each.

use super::findings::Item;
use super::inputs::Inputs;
use super::namespaces::Namespaces;
use super::nodes::NodeReport;
use super::notes;
use super::summary::PolicyEffect;
use crate::base::schedule::Time;

pub struct Cluster {
    /// The kube context's.
    pub name: String,
    /// `None` if it has never been read.
    pub findings: Option<Findings>,
    /// Why the latest reading failed. The dashboard then still has the findings of an earlier one.
    pub error: Option<String>,
}

pub struct Findings {
    pub read_at: Time,
    pub namespaces: Namespaces,
    /// In order of namespace and name.
    pub items: Vec<Item>,
    pub notes: Vec<String>,
    pub nodes: Option<NodeReport>,
    pub policy: Option<PolicyEffect>,
}

impl Findings {
    pub fn of(inputs: &Inputs<'_>) -> Self {
        let items: Vec<Item> = inputs.workloads.iter().filter_map(|usage| Item::of(usage, inputs)).collect();
        Self {
            read_at: inputs.now,
            namespaces: inputs.namespaces.clone(),
            notes: notes::on_cluster(inputs, &items),
            items,
            nodes: None,
            policy: None,
        }
    }

    pub fn has_recommendation(&self) -> bool {
        self.items.iter().any(Item::has_recommendation)
    }
}
