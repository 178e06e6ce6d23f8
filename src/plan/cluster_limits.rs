//! The cluster-wide caps, and what each namespace has spent against them. [`fair`] says how they are shared.

use std::collections::{HashMap, VecDeque};

use smol_str::SmolStr;

use super::workload::Workload;
use crate::base::fair;
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::node::Room;

const MINUTE: Span = Span::minutes(1);
/// The time of a resize is in an annotation, which a tenant can write. No other replica's clock is further ahead.
const CLOCK_SKEW: Span = Span::minutes(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    pub resizes_in_flight: usize,
    pub added_per_minute: Room,
    pub rollouts: usize,
    pub evictions_per_minute: usize,
    /// How long the kubelet has to finish a resize before it is cancelled.
    pub resize_deadline: Span,
}

#[derive(Debug)]
pub struct ClusterLimits {
    pub caps: Caps,
    /// Whether the reconcile under way is out of its turn, while other work waits for the write budget.
    pub is_short_of_writes: bool,
    /// In order of time, each with its namespace.
    added: VecDeque<(Time, SmolStr, Room)>,
    evictions: VecDeque<(Time, SmolStr)>,
    rollouts: Vec<WorkloadKey>,
    /// Resizes that are planned and not yet in the cluster's state, by workload: the node, and what each adds there.
    planned: HashMap<WorkloadKey, Vec<(Option<String>, Room)>>,
}

/// How much of one cap each namespace holds.
struct Holdings<'a> {
    cap: i64,
    held: foldhash::HashMap<&'a str, i64>,
}

impl<'a> Holdings<'a> {
    fn of_amounts(cap: i64, amounts: impl Iterator<Item = (&'a SmolStr, i64)>) -> Self {
        let mut held = foldhash::HashMap::<&str, i64>::default();
        for (namespace, amount) in amounts.filter(|(_, amount)| *amount > 0) {
            let sum = held.entry(namespace).or_default();
            *sum = sum.saturating_add(amount);
        }
        Self { cap, held }
    }

    fn of_slots(cap: usize, holders: impl Iterator<Item = &'a SmolStr>) -> Self {
        Self::of_amounts(cap.try_into().unwrap_or(i64::MAX), holders.map(|namespace| (namespace, 1)))
    }

    fn free(&self, cluster: &ClusterState) -> i64 {
        if is_shared(cluster) {
            fair::free(self.cap, self.held.values().copied())
        } else {
            self.held.values().fold(self.cap, |free, held| (free - held).max(0))
        }
    }

    /// An amount that is larger than the namespace's whole share goes alone.
    fn allow(&self, workload: &Workload<'_>, amount: i64) -> bool {
        let free = self.free(workload.cluster);
        match self.held.get(workload.namespace) {
            Some(own) if is_shared(workload.cluster) => amount <= fair::room(free, *own),
            _ => amount <= free,
        }
    }
}

fn is_shared(cluster: &ClusterState) -> bool {
    cluster.opted_in().nth(1).is_some()
}

impl ClusterLimits {
    /// Starts from what the cluster shows, so that the caps hold across a restart.
    pub fn new(caps: Caps, cluster: &ClusterState, now: Time) -> Self {
        let (mut added, mut evictions, mut rollouts) = (Vec::new(), Vec::new(), Vec::new());
        for (namespace, namespace_state) in &cluster.namespaces {
            for resized in namespace_state.pods().filter_map(|pod| pod.resized.as_ref()) {
                if now < resized.at + MINUTE && resized.at <= now + CLOCK_SKEW {
                    added.push((resized.at.min(now), namespace.clone(), resized.added));
                }
            }
            for workload_size in namespace_state.workload_sizes.values() {
                let Ok(status) = &workload_size.status else { continue };
                if status.persisting.as_ref().is_some_and(|open| open.rollout) {
                    rollouts
                        .push(WorkloadKey { namespace: namespace.clone(), uid: workload_size.workload.uid.clone() });
                }
                let evicted = status.history.iter().filter(|entry| entry.reason == Reason::Evicted);
                evictions.extend(evicted.map(|entry| (entry.at.min(now), namespace.clone())));
            }
        }
        added.sort_by_key(|(at, ..)| *at);
        evictions.sort();
        Self {
            caps,
            is_short_of_writes: false,
            added: added.into(),
            evictions: evictions.into(),
            rollouts,
            planned: HashMap::new(),
        }
    }

    /// Whether a resize made at `at` still counts against the caps. One that could not be cancelled must not for ever.
    pub fn is_in_flight(&self, at: Time, now: Time) -> bool {
        at <= now + CLOCK_SKEW && now <= at + self.caps.resize_deadline
    }

    fn slots<'a>(&'a self, cluster: &'a ClusterState, now: Time) -> Holdings<'a> {
        let made = cluster.resizes_in_flight.values().filter(|(_, at)| self.is_in_flight(*at, now));
        let planned = self.planned.iter().flat_map(|(key, resizes)| resizes.iter().map(|_| &key.namespace));
        Holdings::of_slots(self.caps.resizes_in_flight, made.map(|(namespace, _)| namespace).chain(planned))
    }

    pub fn free_slots(&self, cluster: &ClusterState, now: Time) -> usize {
        self.slots(cluster, now).free(cluster).try_into().unwrap_or(0)
    }

    /// Whether the caps allow a resize that adds this much to a node. One that is larger than a whole minute's allowance
    /// goes alone.
    pub fn allows_resize(&mut self, workload: &Workload<'_>, added: Room, now: Time) -> bool {
        self.forget_old(now);
        let fits = |resource: Resource| {
            let amounts = self.added.iter().map(|(_, namespace, added)| (namespace, added[resource].millis()));
            let spent = Holdings::of_amounts(self.caps.added_per_minute[resource].millis(), amounts);
            spent.held.is_empty() || spent.allow(workload, added[resource].millis())
        };
        self.slots(workload.cluster, now).allow(workload, 1) && Resource::ALL.into_iter().all(fits)
    }

    pub fn spend_resize(&mut self, workload: &Workload<'_>, node: Option<&str>, added: Room, now: Time) {
        if added != Room::default() {
            self.forget_old(now);
            self.added.push_back((now, workload.namespace.into(), added));
        }
        self.planned.entry(workload.key()).or_default().push((node.map(String::from), added));
    }

    fn forget_old(&mut self, now: Time) {
        while self.added.pop_front_if(|(at, ..)| *at + MINUTE <= now).is_some() {}
        while self.evictions.pop_front_if(|(at, _)| *at + MINUTE <= now).is_some() {}
    }

    /// The room on a node that planned resizes will take.
    pub fn promised_on(&self, node: &str) -> Room {
        let here = || self.planned.values().flatten().filter(|(planned_on, _)| planned_on.as_deref() == Some(node));
        Room::from_fn(|resource| here().map(|(_, added)| added[resource]).sum())
    }

    /// A workload's planned resizes have been made or refused, and the cluster's state shows which.
    pub fn settle(&mut self, workload: &WorkloadKey) {
        self.planned.remove(workload);
    }

    pub fn take_eviction(&mut self, workload: &Workload<'_>, now: Time) -> bool {
        self.forget_old(now);
        let evictors = self.evictions.iter().map(|(_, namespace)| namespace);
        let is_allowed = Holdings::of_slots(self.caps.evictions_per_minute, evictors).allow(workload, 1);
        if is_allowed {
            self.evictions.push_back((now, workload.namespace.into()));
        }
        is_allowed
    }

    /// An eviction that was refused disrupted nothing.
    pub fn refund_eviction(&mut self, namespace: &str) {
        if let Some(latest) = self.evictions.iter().rposition(|(_, evictor)| evictor == namespace) {
            self.evictions.remove(latest);
        }
    }

    pub fn has_rollout_slot(&self, workload: &Workload<'_>) -> bool {
        Holdings::of_slots(self.caps.rollouts, self.rollouts.iter().map(|key| &key.namespace)).allow(workload, 1)
    }

    pub fn set_rolling_out(&mut self, workload: &WorkloadKey, is_rolling_out: bool) {
        self.rollouts.retain(|key| key != workload);
        if is_rolling_out {
            self.rollouts.push(workload.clone());
        }
    }
}
