//! Finds the group that a pod in the history was in. The cluster tells that of the pods and nodes that still exist, and the
//! source of the others, and of a label that a pod has since lost.

use std::collections::HashMap;

use smol_str::SmolStr;

use super::{Error, HistorySource, PastGroups, RangeQuery};
use crate::api::policy::{GroupBy, Groups};
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::Uid;
use crate::model::node::Nodes;
use crate::plan::grouping::{Grouping, fixed_key};
use crate::plan::workload::with_workload;
use crate::recommend::LearnedUsage;

#[derive(Default)]
pub struct PodGroups {
    groupings: HashMap<Uid, Grouping>,
    /// One for each grouping that some workload has.
    known: Vec<(Groups, PastGroups)>,
}

impl PodGroups {
    pub fn of<'a>(
        cluster: &ClusterState,
        namespace: &str,
        workloads: impl Iterator<Item = &'a Uid>,
        now: Time,
    ) -> Self {
        let mut all = Self::default();
        for uid in workloads {
            let key = WorkloadKey { namespace: namespace.into(), uid: uid.clone() };
            let Some(Ok(Some(grouping))) = with_workload(cluster, &key, |workload| Grouping::of(workload, now)) else {
                continue;
            };
            if all.known.iter().all(|(by, _)| *by != grouping.by) {
                all.known.push((grouping.by.clone(), present(cluster, namespace, &grouping.by)));
            }
            all.groupings.insert(uid.clone(), grouping);
        }
        all
    }

    /// Readies a workload's usage to learn by its groups.
    pub fn prepare(&self, workload: &Uid, learned: &mut LearnedUsage) {
        if let Some(grouping) = self.groupings.get(workload) {
            learned.keep_groups(grouping.by.to_string(), &grouping.names);
        }
    }

    /// Takes in what the source knows of one piece of the history.
    pub async fn read(&mut self, source: &dyn HistorySource, query: &RangeQuery<'_>) -> Result<(), Error> {
        for (by, known) in self.known.iter_mut().filter(|(by, _)| by.by != GroupBy::Ordinal) {
            let past = source.groups(query, by).await?;
            past.nodes_of_pods.into_iter().for_each(|(pod, node)| _ = known.nodes_of_pods.entry(pod).or_insert(node));
            past.keys_of_nodes.into_iter().for_each(|(node, key)| _ = known.keys_of_nodes.entry(node).or_insert(key));
            known.labels = past.labels;
        }
        Ok(())
    }

    /// `None` if that is unknown, and then only the whole workload learns from the pod.
    pub fn group_of(&self, workload: &Uid, pod: &str, at: Time) -> Option<SmolStr> {
        let grouping = self.groupings.get(workload)?;
        let (by, known) = self.known.iter().find(|(by, _)| *by == grouping.by)?;
        let key = match by.by {
            GroupBy::Ordinal => fixed_key(by, pod, None, &Nodes::default())?,
            GroupBy::NodeSize | GroupBy::NodeLabel => known.keys_of_nodes.get(known.nodes_of_pods.get(pod)?)?.clone(),
            GroupBy::PodLabel => known.labels.get(pod)?.get(&at)?.clone()?,
        };
        Some(grouping.names[grouping.position_of_key(Some(&key))?].clone())
    }
}

fn present(cluster: &ClusterState, namespace: &str, by: &Groups) -> PastGroups {
    let mut known = PastGroups::default();
    if matches!(by.by, GroupBy::NodeSize | GroupBy::NodeLabel) {
        for pod in cluster.namespaces.get(namespace).into_iter().flat_map(|namespace| namespace.pods()) {
            let Some(node) = pod.node.as_deref() else { continue };
            known.nodes_of_pods.insert(pod.name.clone(), node.into());
            known
                .keys_of_nodes
                .extend(fixed_key(by, &pod.name, Some(node), &cluster.nodes).map(|key| (node.into(), key)));
        }
    }
    known
}
