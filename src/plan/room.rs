//! Gathers the constraints on a workload's pods: LimitRanges, its share of each quota, and the nodes.

use super::baseline::raised_envelope;
use super::subject::Workload;
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Resources};
use crate::model::placement::Placement;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::quota::{Quota, QuotaTraits};
use crate::model::quota_usage::{QuotaUsage, QuotaView};
use crate::sizing::{Constraints, NodeBound, QuotaEntry, QuotaShare};

/// Whether the pod being sized is already charged to its quotas.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Existing,
    Arriving,
    /// A template: it adds no pod itself.
    Template,
}

pub struct Room<'a> {
    subject: &'a Workload<'a>,
    accounts: Vec<Account<'a>>,
}

/// What one quota leaves for this workload.
struct Account<'a> {
    quota: &'a Quota,
    /// The hard limit, less what other pods use and what other workloads need to reach their replica counts.
    budget: Resources,
    own_usage: Resources,
    own_pods: i64,
}

impl<'a> Room<'a> {
    pub fn of(subject: &'a Workload<'a>) -> Self {
        let quotas = subject.namespace_state.quota_usage();
        let quotas = quotas.filter(|(quota, _)| quota.hard != Resources::default() || quota.pods_left.is_some());
        Self {
            subject,
            accounts: quotas.map(|(quota, quota_usage)| Account::of(subject, quota, quota_usage)).collect(),
        }
    }

    pub fn constraints(
        &self,
        pod: &PodResources,
        traits: &QuotaTraits,
        standing: Standing,
        nodes: NodeBound,
    ) -> Constraints<'a> {
        let accounts = self.accounts.iter().filter(|account| account.quota.counts(traits, false));
        Constraints {
            features: self.subject.cluster.features,
            live: None,
            limit_ranges: self.subject.namespace_state.limit_ranges.values().collect(),
            quotas: accounts.map(|account| account.share(self.subject, pod, traits, standing)).collect(),
            nodes,
            least_envelope: raised_envelope(self.subject, pod, standing),
        }
    }

    pub fn largest_nodes(&self, placement: &Placement) -> NodeBound {
        NodeBound::Largest(self.subject.cluster.nodes.sizes_for(placement))
    }
}

impl<'a> Account<'a> {
    fn of(subject: &Workload<'_>, quota: &'a Quota, quota_usage: &QuotaUsage) -> Self {
        let QuotaView { seen, own_usage, own_pods, reserved } = quota_usage.outlook(&subject.id.uid);
        let mut budget = quota.hard;
        for key in KEYS {
            let of = |amounts: &Resources| amounts[key].unwrap_or_default();
            // The quota's own count and the pods arrive by different watches, and either may be ahead.
            let others = of(&quota.used).max(of(&seen)) - of(&own_usage);
            budget[key] = budget[key].map(|hard| hard - others - of(&reserved));
        }
        Self { quota, budget, own_usage, own_pods }
    }

    /// A pod may take an equal share of the budget, but only what is free once its missing siblings are counted in.
    fn share(
        &self,
        subject: &Workload<'_>,
        pod: &PodResources,
        traits: &QuotaTraits,
        standing: Standing,
    ) -> QuotaShare<'a> {
        let wanted_pods = i64::from(subject.replicas().unwrap_or(0)) + i64::from(subject.detail.surge);
        let slots = wanted_pods.max(self.own_pods + i64::from(standing == Standing::Arriving)).max(1);
        let missing = slots - self.own_pods;
        let template = subject
            .template
            .as_ref()
            .filter(|_| standing == Standing::Existing)
            .map(|own| subject.defaulted(&own.resources));
        let mut ceiling = self.budget;
        for key in KEYS {
            let Some(budget) = self.budget[key] else { continue };
            let (charge, own_usage) = (pod.charge(key), self.own_usage[key].unwrap_or_default());
            let free = budget - own_usage - template.as_ref().unwrap_or(pod).charge(key).times(missing);
            let fair = budget.scale_down(1, slots);
            // A template may follow its pods up to the size that they already have.
            let reached =
                if standing == Standing::Template { own_usage.scale_down(1, self.own_pods) } else { Quantity::ZERO };
            ceiling[key] = Some(fair.min(charge.max(reached) + free).max(charge));
        }
        let is_entering = pod.qos() == Qos::BestEffort && !self.quota.counts(traits, true);
        let has_room = self.quota.pods_left.is_none_or(|left| left >= missing.max(1));
        let entry = is_entering.then_some(if has_room { QuotaEntry::Open } else { QuotaEntry::NoMorePods });
        QuotaShare { name: &self.quota.name, ceiling, entry }
    }
}
