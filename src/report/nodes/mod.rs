//! `report --nodes`: how many nodes of each pool could go. The cluster's pods are repacked twice, as declared and at
//! podfit's sizes, and podfit is credited only with the difference.

mod inventory;
mod layout;
mod orders;
mod repack;
mod scores;
mod sizes;
#[cfg(test)]
mod tests;
mod text;
mod volumes;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::by::UNLABELLED;
use super::inputs::Inputs;
use super::prices::{Prices, cents};
use crate::base::resources::PerResource;
use crate::model::meta::Uid;
use inventory::Node;
use repack::{Outcome, Repacked, repack};
use sizes::PodSizes;

pub use inventory::Inventory;
pub use text::{headline, text};

/// The first that a node has names its pool.
const POOL_LABELS: [&str; 9] = [
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
];

#[derive(Serialize)]
pub struct NodeReport {
    pub pools: Vec<Pool>,
    /// At podfit's sizes.
    pub items: Vec<NodeItem>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: String,
    pub nodes: usize,
    pub needed_as_declared: usize,
    pub needed_with_podfit: usize,
    /// The difference of those two, and the price of what those nodes can allocate.
    pub freed: i64,
    pub monthly_saving: f64,
    /// The resource that is fullest on the nodes that stay, and the share of it that is requested.
    pub binds: Option<String>,
    pub requested_share: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeItem {
    pub name: String,
    pub pool: String,
    /// `None` if it can go.
    pub kept_by: Option<String>,
    /// The pods that would no longer fit on it, as `namespace/name`.
    pub outgrown_by: Vec<String>,
}

impl NodeReport {
    /// The pods of workloads that are not in `inputs` keep the size that they have.
    pub fn of(inventory: &Inventory, inputs: &Inputs<'_>, pool_label: Option<&str>) -> Self {
        let workloads = inputs.workloads.iter();
        let sizes =
            workloads.flat_map(|usage| sizes::of_pods(inputs.cluster, &usage.workload.key, usage.state, inputs.now));
        Self::at_sizes(inventory, &sizes.collect(), pool_label, inputs.prices)
    }

    fn at_sizes(
        inventory: &Inventory,
        sizes: &HashMap<Uid, PodSizes>,
        pool_label: Option<&str>,
        prices: Prices,
    ) -> Self {
        let declared = repack(inventory, |pod| Some(sizes.get(&pod.uid)?.declared));
        let sized = repack(inventory, |pod| Some(sizes.get(&pod.uid)?.sized));
        let pool_of: Vec<&str> = inventory.nodes.iter().map(|node| pool_of(node, pool_label)).collect();
        let mut counts = BTreeMap::<&str, usize>::new();
        pool_of.iter().for_each(|pool| *counts.entry(pool).or_default() += 1);

        let pool = |(name, nodes): (&str, usize)| {
            let [before, after] = [&declared, &sized].map(|repacked| {
                let stays = |node: &&Outcome| node.kept_by.is_some() && pool_of[node.like] == name;
                repacked.nodes.iter().filter(stays).collect::<Vec<_>>()
            });
            let cost =
                |nodes: &[&Outcome]| nodes.iter().map(|node| price(&inventory.nodes[node.like], prices)).sum::<f64>();
            let fullest = fullest_resource(&sized, &after);
            Pool {
                name: name.into(),
                nodes,
                needed_as_declared: before.len(),
                needed_with_podfit: after.len(),
                freed: before.len() as i64 - after.len() as i64,
                monthly_saving: cents(cost(&before) - cost(&after)),
                binds: fullest.map(|(resource, _)| resource.into()),
                requested_share: fullest.map(|(_, share)| (share * 100.0).round() / 100.0),
            }
        };
        let item = |(node, outcome): (&Node, &Outcome)| NodeItem {
            name: node.name.clone(),
            pool: pool_of[outcome.like].into(),
            kept_by: outcome.kept_by.clone(),
            outgrown_by: (outcome.outgrown_by.iter().map(|pod| &inventory.pods[*pod]))
                .map(|pod| format!("{}/{}", pod.namespace, pod.name))
                .collect(),
        };
        Self {
            pools: counts.into_iter().map(pool).collect(),
            items: inventory.nodes.iter().zip(&sized.nodes).map(item).collect(),
        }
    }
}

fn pool_of<'a>(node: &'a Node, pool_label: Option<&str>) -> &'a str {
    let value = match pool_label {
        Some(key) => node.labels.get(key),
        None => POOL_LABELS.iter().find_map(|key| node.labels.get(key)),
    };
    value.map_or(UNLABELLED, |value| value.as_str())
}

fn price(node: &Node, prices: Prices) -> f64 {
    prices.monthly(PerResource::from_fn(|resource| {
        node.allocatable.get(resource.name()).map_or(0.0, |thousandths| *thousandths as f64 / 1000.0)
    }))
}

fn fullest_resource<'a>(repacked: &'a Repacked, nodes: &[&Outcome]) -> Option<(&'a str, f64)> {
    let shares = repacked.resources.iter().enumerate().filter_map(|(resource, name)| {
        let requested: f64 = nodes.iter().map(|node| node.requested[resource] as f64).sum();
        let capacity: f64 = nodes.iter().map(|node| node.capacity[resource] as f64).sum();
        (capacity > 0.0).then(|| (name.as_str(), requested / capacity))
    });
    shares.max_by(|a, b| a.1.total_cmp(&b.1))
}
