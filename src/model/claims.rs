//! Running totals of what a namespace's workloads take of one quota, and of what more they may come to take. They are
//! kept as objects change, so that sizing a pod never walks the namespace.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::controller::Controller;
use super::features::Features;
use super::inventory::Inventory;
use super::limit_range::with_defaults;
use super::meta::{BuiltIn, Uid};
use super::pod::Pod;
use super::quota::Quota;
use super::shape::{Qos, Shape};
use crate::quantity::Quantity;
use crate::resources::{KEYS, Resources};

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
    missing: Sums,
    surge: Sums,
}

/// What a workload and its links hold and need. A review reads this, and not each old ReplicaSet.
#[derive(Debug, Default, PartialEq, Eq)]
struct Stake {
    held: Held,
    needs: Box<[Need]>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Claims {
    seen: Sums,
    /// By the pods' direct owner.
    held: HashMap<Uid, Held>,
    /// By workload.
    stakes: HashMap<Uid, Stake>,
    missing: Sums,
    /// For each key, how many controllers have a surge of each size.
    surges: [BTreeMap<i128, usize>; 4],
}

/// A quota as one workload sees it.
pub struct Outlook {
    /// What all pods use, its own included.
    pub seen: Resources,
    pub own_usage: Resources,
    pub own_pods: i64,
    /// Enough for every other workload to reach its replica count, and for any one of them to surge or start a run.
    pub reserved: Resources,
}

impl Sums {
    fn of(pod: &Shape, count: i64) -> Self {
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

impl Claims {
    pub fn of(quota: &Quota, inventory: &Inventory) -> Self {
        let mut claims = Self::default();
        inventory.pods().for_each(|pod| claims.count(quota, pod, 1));
        inventory.owners().for_each(|workload| claims.reckon(quota, inventory, workload));
        claims
    }

    /// Adds a pod, or with a `sign` of -1 takes it away. Its workload must then be reckoned again.
    pub fn count(&mut self, quota: &Quota, pod: &Pod, sign: i64) {
        let is_counted =
            |shape: &&Shape| !pod.is_finished() && quota.counts(&pod.traits, shape.qos() == Qos::BestEffort);
        let Some(usage) = pod.shape.as_deref().ok().filter(is_counted).map(|shape| Sums::of(shape, 1)) else { return };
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
    pub fn reckon(&mut self, quota: &Quota, inventory: &Inventory, workload: &Uid) {
        let mut held = Held::default();
        for own in family(inventory, workload).filter_map(|uid| self.held.get(uid)) {
            held.pods += own.pods;
            held.usage.add(own.usage, 1);
        }
        let controllers = family(inventory, workload).filter_map(|uid| inventory.controller(uid));
        let stake =
            Stake { held, needs: controllers.filter_map(|own| need_of(own, held.pods, quota, inventory)).collect() };
        let previous = self.stakes.remove(workload).unwrap_or_default();
        stake.needs.iter().for_each(|need| self.count_need(need, 1));
        previous.needs.iter().for_each(|need| self.count_need(need, -1));
        if stake != Stake::default() {
            self.stakes.insert(workload.clone(), stake);
        }
    }

    fn count_need(&mut self, need: &Need, sign: isize) {
        self.missing.add(need.missing, sign as i64);
        for (surges, surge) in self.surges.iter_mut().zip(need.surge.0) {
            let count = surges.entry(surge).or_default();
            *count = count.saturating_add_signed(sign);
            if *count == 0 {
                surges.remove(&surge);
            }
        }
    }

    /// Brings what `outlook` reads into the CPU's cache.
    pub fn prefetch(&self, workload: &Uid) {
        std::hint::black_box(self.stakes.get(workload).map(|stake| (stake.held, stake.needs.first().copied())));
    }

    pub fn outlook(&self, workload: &Uid) -> Outlook {
        let (held, own) = self.stakes.get(workload).map(|stake| (stake.held, &*stake.needs)).unwrap_or_default();
        let mut reserved = self.missing;
        own.iter().for_each(|need| reserved.add(need.missing, -1));
        for (key, surges) in self.surges.iter().enumerate() {
            let own_count = |surge: i128| own.iter().filter(|need| need.surge.0[key] == surge).count();
            let largest = surges.iter().rev().find(|(surge, count)| **count > own_count(**surge));
            reserved.0[key] += largest.map_or(0, |(surge, _)| *surge);
        }
        Outlook {
            seen: self.seen.resources(),
            own_usage: held.usage.resources(),
            own_pods: held.pods,
            reserved: reserved.resources(),
        }
    }
}

/// The controllers whose pods belong to `workload`.
fn family<'a>(inventory: &'a Inventory, workload: &'a Uid) -> impl Iterator<Item = &'a Uid> {
    let itself = Some(workload).filter(|_| inventory.workload_of(workload) == workload);
    inventory.links_of(workload).map(|link| &link.id.uid).filter(move |uid| *uid != workload).chain(itself)
}

fn need_of(controller: &Controller, present: i64, quota: &Quota, inventory: &Inventory) -> Option<Need> {
    let detail = controller.detail.as_ref()?;
    let template = detail.template.as_ref()?;
    // The envelope's defaults of 1.37 would charge the same, unless its request is above all containers' limits.
    let pod = with_defaults(&template.shape, inventory.limit_ranges.values(), Features::default());
    let absent = (i64::from(detail.replicas.unwrap_or(0)) - present).max(0);
    let is_cron_job = controller.id.built_in() == Some(BuiltIn::CronJob);
    let (absent, surge) = if is_cron_job { (0, absent) } else { (absent, detail.surge.into()) };
    let need = Need { missing: Sums::of(&pod, absent), surge: Sums::of(&pod, surge) };
    quota.counts(&template.traits, pod.qos() == Qos::BestEffort).then_some(need)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::spec;
    use crate::model::feed::Feed;
    use crate::model::meta::Meta;
    use crate::model::world::World;

    /// One of a few objects that own each other at random.
    fn any_object(random: &mut StdRng) -> (Feed, Value) {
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
        let (feed, count, owners, spec) = match random.random_range(0..20) {
            0 => (Feed::Quotas, 2, Value::Null, json!({"scopes": scopes})),
            1 => (Feed::LimitRanges, 1, Value::Null, json!({"limits": defaults})),
            2..5 => (Feed::Controllers(BuiltIn::Deployment), 3, Value::Null, controller),
            5..10 => (Feed::Controllers(BuiltIn::ReplicaSet), 3, set_owner, controller),
            _ => (Feed::Pods, 9, pod_owner, pod),
        };
        let name = format!("{}{}", feed.kind().1, random.random_range(0..count));
        let metadata = json!({"namespace": "shop", "name": name, "uid": name, "ownerReferences": owners});
        (feed, json!({"metadata": metadata, "spec": spec}))
    }

    #[test]
    fn the_running_totals_are_always_those_of_a_fresh_count() {
        let (mut random, mut world, mut compared) = (StdRng::seed_from_u64(1), World::default(), 0);
        for step in 0..5000 {
            let (feed, object) = any_object(&mut random);
            let meta = Meta::deserialize(&object["metadata"]).unwrap();
            world.apply(&meta, feed.digest(&meta, Some(&object).filter(|_| random.random_ratio(3, 4))));
            for inventory in world.namespaces.values() {
                for (quota, claims) in inventory.claims() {
                    assert_eq!(*claims, Claims::of(quota, inventory), "step {step}: {object}");
                    compared += usize::from(claims.missing != Sums::default() && !claims.held.is_empty());
                }
            }
        }
        assert!(compared > 2000, "{compared}");
    }
}
