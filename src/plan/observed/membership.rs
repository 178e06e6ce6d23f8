//! A workload's groups as of the last reconcile, so that a sample can be learned for its pod's group.

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::api::policy::GroupBy;
use crate::base::schedule::Time;
use crate::model::meta::Uid;
use crate::model::node::Nodes;
use crate::model::pod::Pod;
use crate::plan::grouping::Grouping;
use crate::plan::pods::WorkloadPods;
use crate::plan::workload::Workload;

#[derive(Debug)]
pub struct Membership {
    grouping: Grouping,
    /// Only under `PodLabel`, where it matters when a pod has moved. The other groupings keep nothing for a pod, since a
    /// DaemonSet can have thousands.
    roles: HashMap<Uid, Role>,
}

#[derive(Debug)]
struct Role {
    name: SmolStr,
    /// Since when the pod is known to have had it.
    since: Time,
}

impl Membership {
    pub(super) fn after(earlier: Option<&Self>, workload: &Workload<'_>, grouping: Grouping, now: Time) -> Self {
        let mut membership = Self { grouping, roles: HashMap::default() };
        if membership.grouping.by.by != GroupBy::PodLabel {
            return membership;
        }
        for pod in WorkloadPods::of(workload).active() {
            let Some(name) = membership.group_of(pod, &workload.cluster.nodes).cloned() else { continue };
            let since = match earlier.and_then(|earlier| earlier.roles.get(&pod.uid)) {
                Some(role) if role.name == name => role.since,
                Some(_) => now,
                None => pod.created,
            };
            membership.roles.insert(pod.uid.clone(), Role { name, since });
        }
        membership
    }

    pub fn group_of(&self, pod: &Pod, nodes: &Nodes) -> Option<&SmolStr> {
        Some(&self.grouping.names[self.grouping.position_of(pod, nodes)?])
    }

    pub fn took_role_at(&self, pod: &Pod) -> Option<Time> {
        self.roles.get(&pod.uid).map(|role| role.since)
    }
}
