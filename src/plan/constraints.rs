//! Gathers the constraints on a workload's pods: LimitRanges, its share of each ResourceQuota, and the nodes.

use super::workload::Workload;
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Resources};
use crate::model::features::Features;
use crate::model::limit_range::LimitRange;
use crate::model::node::Nodes;
use crate::model::placement::Placement;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::quota::{Quota, QuotaTraits};
use crate::model::quota_usage::QuotaView;
use crate::sizing::{Constraints, NodeBound, QuotaEntry, QuotaShare};

/// How the pod being sized is charged to its quotas.
#[derive(Clone, Copy)]
pub enum Charge<'a> {
    /// It exists and is charged already. Its missing siblings would be made from this template.
    Existing(Option<&'a PodResources>),
    Arriving,
    /// It is a template, which adds no pod itself.
    Template,
}

#[derive(Clone)]
pub struct WorkloadConstraints<'a> {
    pub features: Features,
    pub limit_ranges: Vec<&'a LimitRange>,
    pub quotas: Vec<QuotaAccount<'a>>,
    pub nodes: &'a Nodes,
    /// The workload's replicas, and the extra pods that a rollout may add.
    pub most_pods: i64,
    /// For a group of pods with a size of its own, how many of them there are to divide what a quota has free.
    pub group_pods: Option<i64>,
}

/// What one quota leaves for this workload.
#[derive(Clone)]
pub struct QuotaAccount<'a> {
    quota: &'a Quota,
    /// The hard limit, less what other pods use and what other workloads need to reach their replica counts.
    budget: Resources,
    workload_usage: Resources,
    workload_pods: i64,
    others_missing_pods: i64,
}

impl<'a> WorkloadConstraints<'a> {
    pub fn of(workload: &Workload<'a>) -> Self {
        let (namespace, uid) = (workload.namespace_state, &workload.id.uid);
        let accounts = namespace
            .quota_usage()
            .filter_map(|(quota, usage)| QuotaAccount::new(quota, usage.totals().seen_by(usage.stake_of(uid))));
        Self {
            features: workload.cluster.features,
            limit_ranges: namespace.limit_ranges.values().collect(),
            quotas: accounts.collect(),
            nodes: &workload.cluster.nodes,
            most_pods: workload.most_pods(),
            group_pods: None,
        }
    }

    /// The constraints on one pod. `least_envelope` counts only if the pod has an envelope.
    pub fn on(
        &self,
        pod: &PodResources,
        traits: &QuotaTraits,
        charge: Charge<'_>,
        nodes: NodeBound,
        least_envelope: Resources,
    ) -> Constraints<'a> {
        let accounts = self.quotas.iter().filter(|account| account.quota.counts(traits, false));
        Constraints {
            features: self.features,
            live: None,
            left_alone: Vec::new(),
            limit_ranges: self.limit_ranges.clone(),
            quotas: accounts.map(|account| account.share(self, pod, traits, charge)).collect(),
            nodes,
            least_envelope: if pod.envelope.is_some() { least_envelope } else { Resources::default() },
        }
    }

    pub fn largest_nodes(&self, placement: &Placement) -> NodeBound {
        NodeBound::Largest(self.nodes.sizes_for(placement))
    }
}

impl<'a> QuotaAccount<'a> {
    /// `None` for a quota that limits neither CPU, memory nor pods.
    pub fn new(quota: &'a Quota, view: QuotaView) -> Option<Self> {
        if quota.hard == Resources::default() && quota.pods_left.is_none() {
            return None;
        }
        let mut budget = quota.hard;
        for key in KEYS {
            let of = |amounts: &Resources| amounts[key].unwrap_or_default();
            // The quota's own count and the pods arrive by different watches, and either may be ahead.
            let others = of(&quota.used).max(of(&view.seen)) - of(&view.workload_usage);
            budget[key] = budget[key].map(|hard| hard - others - of(&view.reserved));
        }
        Some(Self {
            quota,
            budget,
            workload_usage: view.workload_usage,
            workload_pods: view.workload_pods,
            others_missing_pods: view.others_missing_pods,
        })
    }

    /// A pod may take an equal share of the budget, but only what is free once its missing siblings are counted in.
    fn share(
        &self,
        workload: &WorkloadConstraints<'_>,
        pod: &PodResources,
        traits: &QuotaTraits,
        charge: Charge<'_>,
    ) -> QuotaShare<'a> {
        let arriving = i64::from(matches!(charge, Charge::Arriving));
        let pods = workload.most_pods.max(self.workload_pods + arriving).max(1);
        let missing = pods - self.workload_pods;
        let sibling = if let Charge::Existing(Some(template)) = charge { template } else { pod };
        // Any pod that is missing under this quota may be arriving too, and each of them sees the same free room.
        let arriving_at_once = missing + self.others_missing_pods;
        let growing =
            if matches!(charge, Charge::Arriving) { arriving_at_once } else { workload.group_pods.unwrap_or(1) };
        let mut ceiling = self.budget;
        for key in KEYS {
            let Some(budget) = self.budget[key] else { continue };
            let (present, workload_usage) = (pod.charge(key), self.workload_usage[key].unwrap_or_default());
            let free = budget - workload_usage - sibling.charge(key).times(missing);
            let equal_share = budget.scale_down(1, pods);
            // A template may follow its pods up to the size that they already have.
            let reached = match charge {
                Charge::Template => workload_usage.scale_down(1, self.workload_pods),
                _ => Quantity::ZERO,
            };
            let share_of_free = free.scale_down(1, growing.max(1));
            // Pods that differ on purpose have no equal shares.
            let most = if workload.group_pods.is_some() {
                present + share_of_free
            } else {
                equal_share.min(present.max(reached) + share_of_free)
            };
            ceiling[key] = Some(most.max(present));
        }
        let is_entering = pod.qos() == Qos::BestEffort && !self.quota.counts(traits, true);
        let has_room = self.quota.pods_left.is_none_or(|left| left >= missing.max(1));
        let entry = is_entering.then_some(if has_room { QuotaEntry::Open } else { QuotaEntry::NoMorePods });
        QuotaShare { name: &self.quota.name, ceiling, entry }
    }
}
