//! Running totals of what a namespace's workloads take of one quota, and of what more they may come to take. They are
//! kept as objects change, so that sizing a pod never walks the namespace.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::controller::Controller;
use super::features::Features;
use super::limit_range::with_defaults;
use super::meta::{BuiltIn, Uid};
use super::namespace_state::NamespaceState;
use super::pod::Pod;
use super::pod_resources::{PodResources, Qos};
use super::quota::Quota;
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Resources};

/// One more than a workload has controllers that can surge is enough to find the largest surge of any other.
const LARGEST_SURGES_KEPT: usize = 8;

/// Millis, in the order of `KEYS`. They never saturate, so what was added can be taken away again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Sums([i128; 4]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Held {
    pods: i64,
    usage: Sums,
}

/// What one controller would add by reaching its replica count, and by a surge or a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Need {
    missing_pods: i64,
    missing: Sums,
    surge: Sums,
}

/// What a workload and its links hold and need. Admission reads this, and not each old ReplicaSet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stake {
    held: Held,
    needs: Box<[Need]>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct QuotaUsage {
    seen: Sums,
    /// By the pods' direct owner.
    held: HashMap<Uid, Held>,
    /// By workload.
    stakes: HashMap<Uid, Stake>,
    missing_pods: i64,
    missing: Sums,
    /// For each key, how many controllers have a surge of each size.
    surges: [BTreeMap<i128, usize>; 4],
}

/// The sums over all workloads, small enough to copy at each change.
#[derive(Debug)]
pub struct QuotaTotals {
    seen: Sums,
    missing_pods: i64,
    missing: Sums,
    /// For each key, the largest surges and how many controllers have each.
    largest_surges: [Vec<(i128, usize)>; 4],
}

/// A quota as one workload sees it.
pub struct QuotaView {
    /// What all pods use, its own included.
    pub seen: Resources,
    pub workload_usage: Resources,
    pub workload_pods: i64,
    /// How many pods the other workloads lack of their replica counts.
    pub others_missing_pods: i64,
    /// Enough for every other workload to reach its replica count, and for any one of them to surge or start a run.
    pub reserved: Resources,
}

impl Sums {
    fn of(pod: &PodResources, count: i64) -> Self {
        Self(KEYS.map(|key| i128::from(pod.charge(key).times(count).millis())))
    }

    fn add(&mut self, other: Self, sign: i64) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, term)| *sum += term * i128::from(sign));
    }

    fn resources(self) -> Resources {
        let mut resources = Resources::default();
        for (key, sum) in KEYS.into_iter().zip(self.0) {
            resources[key] = Some(Quantity::from_millis(sum.try_into().unwrap_or(i64::MAX)));
        }
        resources
    }
}

impl QuotaUsage {
    pub fn of(quota: &Quota, namespace_state: &NamespaceState) -> Self {
        let mut quota_usage = Self::default();
        namespace_state.pods().for_each(|pod| quota_usage.count(quota, pod, 1));
        namespace_state.owners().for_each(|workload| quota_usage.recount(quota, namespace_state, workload));
        quota_usage
    }

    /// Adds a pod, or with a `sign` of -1 takes it away. Its workload must then be recounted.
    pub fn count(&mut self, quota: &Quota, pod: &Pod, sign: i64) {
        let is_counted = |resources: &&PodResources| {
            !pod.is_finished() && quota.counts(&pod.traits, resources.qos() == Qos::BestEffort)
        };
        let Some(usage) = pod.resources.as_deref().ok().filter(is_counted).map(|resources| Sums::of(resources, 1))
        else {
            return;
        };
        self.seen.add(usage, sign);
        let Some(owner) = &pod.owner else { return };
        let held = self.held.entry(owner.uid.clone()).or_default();
        held.pods += sign;
        held.usage.add(usage, sign);
        if held.pods == 0 {
            self.held.remove(&owner.uid);
        }
    }

    /// Brings a workload's stake up to date.
    pub fn recount(&mut self, quota: &Quota, namespace_state: &NamespaceState, workload: &Uid) {
        let mut held = Held::default();
        for part in family(namespace_state, workload).filter_map(|uid| self.held.get(uid)) {
            held.pods += part.pods;
            held.usage.add(part.usage, 1);
        }
        let controllers = family(namespace_state, workload).filter_map(|uid| namespace_state.controller(uid));
        let stake = Stake {
            held,
            needs: controllers
                .filter_map(|controller| need_of(controller, held.pods, quota, namespace_state))
                .collect(),
        };
        let previous = self.stakes.remove(workload).unwrap_or_default();
        stake.needs.iter().for_each(|need| self.count_need(need, 1));
        previous.needs.iter().for_each(|need| self.count_need(need, -1));
        if stake != Stake::default() {
            self.stakes.insert(workload.clone(), stake);
        }
    }

    fn count_need(&mut self, need: &Need, sign: isize) {
        self.missing_pods += need.missing_pods * sign as i64;
        self.missing.add(need.missing, sign as i64);
        for (surges, surge) in self.surges.iter_mut().zip(need.surge.0) {
            let count = surges.entry(surge).or_default();
            *count = count.saturating_add_signed(sign);
            if *count == 0 {
                surges.remove(&surge);
            }
        }
    }

    pub fn stake_of(&self, workload: &Uid) -> &Stake {
        static NO_STAKE: LazyLock<Stake> = LazyLock::new(Stake::default);
        self.stakes.get(workload).unwrap_or(&NO_STAKE)
    }

    pub fn totals(&self) -> QuotaTotals {
        let largest = |surges: &BTreeMap<i128, usize>| {
            surges.iter().rev().take(LARGEST_SURGES_KEPT).map(|(surge, count)| (*surge, *count)).collect()
        };
        QuotaTotals {
            seen: self.seen,
            missing_pods: self.missing_pods,
            missing: self.missing,
            largest_surges: self.surges.each_ref().map(largest),
        }
    }
}

impl QuotaTotals {
    /// The quota as the workload with this stake sees it.
    pub fn seen_by(&self, stake: &Stake) -> QuotaView {
        let mut reserved = self.missing;
        stake.needs.iter().for_each(|need| reserved.add(need.missing, -1));
        for (key, surges) in self.largest_surges.iter().enumerate() {
            let in_stake = |surge: i128| stake.needs.iter().filter(|need| need.surge.0[key] == surge).count();
            let largest_of_others = surges.iter().find(|(surge, count)| *count > in_stake(*surge));
            reserved.0[key] += largest_of_others.map_or(0, |(surge, _)| *surge);
        }
        QuotaView {
            seen: self.seen.resources(),
            workload_usage: stake.held.usage.resources(),
            workload_pods: stake.held.pods,
            others_missing_pods: self.missing_pods - stake.needs.iter().map(|need| need.missing_pods).sum::<i64>(),
            reserved: reserved.resources(),
        }
    }
}

/// The controllers whose pods belong to `workload`.
fn family<'a>(namespace_state: &'a NamespaceState, workload: &'a Uid) -> impl Iterator<Item = &'a Uid> {
    let itself = Some(workload).filter(|_| namespace_state.workload_of(workload) == workload);
    namespace_state.links_of(workload).map(|link| &link.id.uid).filter(move |uid| *uid != workload).chain(itself)
}

fn need_of(controller: &Controller, present: i64, quota: &Quota, namespace_state: &NamespaceState) -> Option<Need> {
    let detail = controller.detail.as_ref()?;
    let template = detail.template.as_ref()?;
    // The envelope's defaults of 1.37 would charge the same, unless its request is above all containers' limits.
    let pod = with_defaults(&template.resources, namespace_state.limit_ranges.values(), Features::default());
    let absent = (i64::from(detail.replicas.unwrap_or(0)) - present).max(0);
    let is_cron_job = controller.id.built_in() == Some(BuiltIn::CronJob);
    let (absent, surge) = if is_cron_job { (0, absent) } else { (absent, detail.surge.into()) };
    let need = Need { missing_pods: absent, missing: Sums::of(&pod, absent), surge: Sums::of(&pod, surge) };
    quota.counts(&template.traits, pod.qos() == Qos::BestEffort).then_some(need)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::spec;
    use crate::model::cluster_state::ClusterState;
    use crate::model::meta::Meta;
    use crate::model::watched_kind::WatchedKind;

    /// One of a few objects that own each other at random.
    fn any_object(random: &mut StdRng) -> (WatchedKind, Value) {
        let mut owned_by = |kinds: &[&str]| {
            let (kind, n) = (kinds.choose(random).unwrap(), random.random_range(0..4));
            let group = if *kind == "Rollout" { "argoproj.io/v1" } else { "apps/v1" };
            json!([{"apiVersion": group, "kind": kind, "uid": format!("{kind}{n}"), "controller": n < 3}])
        };
        let (pod_owner, set_owner) = (owned_by(&["ReplicaSet"]), owned_by(&["Deployment", "Rollout"]));
        let pod = spec(["app", "app 1 1Gi", "app 200m/2"].choose(random).unwrap());
        let strategy = json!({"rollingUpdate": {"maxSurge": random.random_range(0..3)}});
        let controller =
            json!({"replicas": random.random_range(0..5), "template": {"spec": pod}, "strategy": strategy});
        let scopes = [json!([]), json!(["NotBestEffort"])].choose(random).unwrap().clone();
        let defaults = json!([{"type": "Container", "defaultRequest": {"cpu": random.random_range(1..3).to_string()}}]);
        let (watched_kind, count, owners, spec) = match random.random_range(0..20) {
            0 => (WatchedKind::Quotas, 2, Value::Null, json!({"scopes": scopes})),
            1 => (WatchedKind::LimitRanges, 1, Value::Null, json!({"limits": defaults})),
            2..5 => (WatchedKind::Controllers(BuiltIn::Deployment), 3, Value::Null, controller),
            5..10 => (WatchedKind::Controllers(BuiltIn::ReplicaSet), 3, set_owner, controller),
            _ => (WatchedKind::Pods, 9, pod_owner, pod),
        };
        let name = format!("{}{}", watched_kind.kind().1, random.random_range(0..count));
        let metadata = json!({"namespace": "shop", "name": name, "uid": name, "ownerReferences": owners});
        (watched_kind, json!({"metadata": metadata, "spec": spec}))
    }

    #[test]
    fn the_running_totals_are_always_those_of_a_fresh_count() {
        let (mut random, mut cluster, mut compared) = (StdRng::seed_from_u64(1), ClusterState::default(), 0);
        for step in 0..5000 {
            let (watched_kind, object) = any_object(&mut random);
            let meta = Meta::deserialize(&object["metadata"]).unwrap();
            cluster.apply(&meta, watched_kind.digest(&meta, Some(&object).filter(|_| random.random_ratio(3, 4))));
            for namespace_state in cluster.namespaces.values() {
                for (quota, quota_usage) in namespace_state.quota_usage() {
                    assert_eq!(*quota_usage, QuotaUsage::of(quota, namespace_state), "step {step}: {object}");
                    compared += usize::from(quota_usage.missing != Sums::default() && !quota_usage.held.is_empty());
                }
            }
        }
        assert!(compared > 2000, "{compared}");
    }
}
