//! The cluster-wide caps, and what has been spent against them.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::Uid;
use crate::model::node::Room;

const MINUTE: Span = Span::minutes(1);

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
    added: VecDeque<(Time, Room)>,
    evictions: VecDeque<Time>,
    rollouts: HashSet<Uid>,
    /// Resizes that are planned and not yet in the cluster's state, by workload: the node, and what each adds there.
    planned: HashMap<Uid, Vec<(Option<String>, Room)>>,
}

impl ClusterLimits {
    /// Starts from what the cluster shows, so that the caps hold across a restart.
    pub fn new(caps: Caps, cluster: &ClusterState, now: Time) -> Self {
        let namespace_states = || cluster.namespaces.values();
        let resized = namespace_states()
            .flat_map(|namespace_state| namespace_state.pods())
            .filter_map(|pod| pod.resized.as_ref());
        let mut added: Vec<_> = resized
            .filter(|resized| now < resized.at + MINUTE)
            .map(|resized| (resized.at.min(now), resized.added))
            .collect();
        added.sort_by_key(|(at, _)| *at);
        let workload_sizes = || {
            namespace_states()
                .flat_map(|namespace_state| namespace_state.workload_sizes.values())
                .filter_map(|workload_size| Some((workload_size, workload_size.status.as_ref().ok()?)))
        };
        let rollouts =
            workload_sizes().filter(|(_, status)| status.persisting.as_ref().is_some_and(|open| open.rollout));
        let history = workload_sizes().flat_map(|(_, status)| &status.history);
        let mut evictions: Vec<Time> =
            history.filter(|entry| entry.reason == Reason::Evicted).map(|entry| entry.at.min(now)).collect();
        evictions.sort();
        Self {
            caps,
            added: added.into(),
            evictions: evictions.into(),
            rollouts: rollouts.map(|(workload_size, _)| workload_size.workload.uid.clone()).collect(),
            planned: HashMap::new(),
        }
    }

    /// Whether a resize made at `at` still counts against the caps. One that could not be cancelled must not for ever.
    pub fn is_in_flight(&self, at: Time, now: Time) -> bool {
        now <= at + self.caps.resize_deadline
    }

    pub fn free_slots(&self, cluster: &ClusterState, now: Time) -> usize {
        let made = cluster.resizes_in_flight.values().filter(|at| self.is_in_flight(**at, now)).count();
        let planned: usize = self.planned.values().map(Vec::len).sum();
        self.caps.resizes_in_flight.saturating_sub(made + planned)
    }

    /// Whether the caps allow a resize that adds this much. One that is larger than a whole minute's allowance goes
    /// alone.
    pub fn allows_resize(&mut self, cluster: &ClusterState, added: Room, now: Time) -> bool {
        while self.added.pop_front_if(|(at, _)| *at + MINUTE <= now).is_some() {}
        let fits = |resource: Resource| {
            let spent: Quantity = self.added.iter().map(|(_, added)| added[resource]).sum();
            spent.min(added[resource]) == Quantity::ZERO
                || spent + added[resource] <= self.caps.added_per_minute[resource]
        };
        self.free_slots(cluster, now) > 0 && Resource::ALL.into_iter().all(fits)
    }

    pub fn spend_resize(&mut self, workload: &Uid, node: Option<&str>, added: Room, now: Time) {
        if added != Room::default() {
            while self.added.pop_front_if(|(at, _)| *at + MINUTE <= now).is_some() {}
            self.added.push_back((now, added));
        }
        self.planned.entry(workload.clone()).or_default().push((node.map(String::from), added));
    }

    /// The room on a node that planned resizes will take.
    pub fn promised_on(&self, node: &str) -> Room {
        let here = || self.planned.values().flatten().filter(|(planned_on, _)| planned_on.as_deref() == Some(node));
        Room::from_fn(|resource| here().map(|(_, added)| added[resource]).sum())
    }

    /// A workload's planned resizes have been made or refused, and the cluster's state shows which.
    pub fn settle(&mut self, workload: &Uid) {
        self.planned.remove(workload);
    }

    pub fn take_eviction(&mut self, now: Time) -> bool {
        while self.evictions.pop_front_if(|at| *at + MINUTE <= now).is_some() {}
        let is_allowed = self.evictions.len() < self.caps.evictions_per_minute;
        if is_allowed {
            self.evictions.push_back(now);
        }
        is_allowed
    }

    /// An eviction that was refused disrupted nothing.
    pub fn refund_eviction(&mut self) {
        self.evictions.pop_back();
    }

    pub fn has_rollout_slot(&self) -> bool {
        self.rollouts.len() < self.caps.rollouts
    }

    pub fn set_rolling_out(&mut self, workload: &Uid, is_rolling_out: bool) {
        if is_rolling_out {
            self.rollouts.insert(workload.clone())
        } else {
            self.rollouts.remove(workload)
        };
    }
}
