//! The state of a group of pods that share one size: each container's resources, and the change under way.
//!
//! A change is one or more moves that go through a canary together.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::resource::ResourceState;
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::{Change, MoveState, Status};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::pod_resources::PodResources;

static AT_REST: ResourceState = ResourceState::AT_REST;

#[derive(Clone, Debug, Default)]
pub struct GroupState {
    containers: BTreeMap<SmolStr, PerResource<ResourceState>>,
    change: Option<Change>,
    /// Whether `change` began since the state was loaded.
    has_new_change: bool,
}

impl GroupState {
    pub fn get(&self, container: &str, resource: Resource) -> &ResourceState {
        self.containers.get(container).map_or(&AT_REST, |states| &states[resource])
    }

    pub fn get_mut(&mut self, container: &str, resource: Resource) -> &mut ResourceState {
        &mut self.containers.entry(container.into()).or_default()[resource]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Resource, &ResourceState)> {
        let containers = self.containers.iter();
        containers.flat_map(|(name, states)| Resource::ALL.map(|resource| (name.as_str(), resource, &states[resource])))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, Resource, &mut ResourceState)> {
        self.containers.iter_mut().flat_map(|(name, PerResource { cpu, memory })| {
            [(name.as_str(), Resource::Cpu, cpu), (name.as_str(), Resource::Memory, memory)]
        })
    }

    /// One target for each resource for which `choose` gives one.
    pub fn collect_targets(&self, choose: impl Fn(&ResourceState) -> Option<ResourceTarget>) -> Targets {
        self.iter().filter_map(|(name, resource, state)| Some((name, resource, choose(state)?))).collect()
    }

    pub fn targets(&self) -> Targets {
        self.collect_targets(ResourceState::target)
    }

    /// The targets whose latest move is in `move_state`.
    pub fn targets_in(&self, move_state: MoveState) -> Targets {
        self.collect_targets(|state| if state.move_state() == Some(move_state) { state.target() } else { None })
    }

    /// The targets for new pods. While running pods are the canary, new ones keep the size from before the trial.
    pub fn admission_targets(&self) -> Targets {
        if self.has_running_canary() { self.collect_targets(ResourceState::proven_target) } else { self.targets() }
    }

    /// The targets that take every reverted size out of `pod`.
    pub fn reverts_for(&self, pod: &PodResources, is_podfits_work: bool, now: Time) -> Targets {
        let reverts = self.iter().filter_map(|(name, resource, state)| {
            let values = pod.container(name)?.resources.request_limit(resource);
            Some((name, resource, state.revert_for(values, is_podfits_work, now)?))
        });
        reverts.collect()
    }

    pub fn is_on_trial(&self) -> bool {
        self.iter().any(|(_, _, state)| state.is_on_trial())
    }

    pub fn change(&self) -> Option<&Change> {
        self.change.as_ref()
    }

    pub fn change_started(&self) -> Time {
        self.change.as_ref().map(|change| change.started_at).unwrap_or_default()
    }

    pub fn has_new_change(&self) -> bool {
        self.has_new_change
    }

    pub fn has_running_canary(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.in_place)
    }

    /// A target has moved, so the observation starts afresh. `promote` is the workload's `podfit.dev/promote`.
    pub fn begin_change(&mut self, promote: Option<&str>, now: Time) {
        self.change = Some(Change {
            started_at: now,
            in_place: self.has_running_canary(),
            promote_seen: promote.map(String::from),
            ..Change::default()
        });
        self.has_new_change = true;
    }

    /// A target has been reverted. Its earlier value needs no observation, unless another move is still on trial.
    pub fn begin_revert(&mut self, promote: Option<&str>, now: Time) {
        self.begin_change(promote, now);
        let passed = !self.is_on_trial();
        if let Some(change) = &mut self.change {
            change.passed = passed;
        }
    }

    /// Records how far the change has come. One that has just passed its observation promotes its moves.
    pub fn advance_change(&mut self, change: Change) {
        if change.passed && self.change.as_ref().is_some_and(|before| !before.passed) {
            self.iter_mut().for_each(|(_, _, state)| state.promote());
        }
        self.change = Some(change);
    }

    pub fn expire(&mut self, now: Time) {
        let settled_at = self.change.as_ref().and_then(|change| change.settled_at);
        self.iter_mut().for_each(|(_, _, state)| state.expire(settled_at, now));
    }

    /// A copy that knows only these resources.
    pub(super) fn only(&self, resources: PerResource<bool>) -> Self {
        let mut copy = self.clone();
        copy.iter_mut()
            .filter(|(_, resource, _)| !resources[*resource])
            .for_each(|(_, _, state)| *state = ResourceState::AT_REST);
        copy
    }

    /// A state that only mirrors others. `changed` is the one whose change it shows.
    pub fn mirroring<'a>(
        states: impl Iterator<Item = (&'a str, Resource, ResourceState)>,
        changed: Option<&Self>,
    ) -> Self {
        let mut mirror = Self {
            change: changed.and_then(|group| group.change.clone()),
            has_new_change: changed.is_some_and(Self::has_new_change),
            ..Self::default()
        };
        states.for_each(|(name, resource, state)| *mirror.get_mut(name, resource) = state);
        mirror
    }

    /// Drops every target, so that the next size starts afresh with a canary.
    pub fn forget_targets(&mut self) {
        self.iter_mut().for_each(|(_, _, state)| state.forget_target());
        self.change = None;
    }

    pub(super) fn load(status: &Status, is_container: impl Fn(&str) -> bool) -> Self {
        let names = (status.target.names())
            .chain(status.moves.names())
            .chain(status.proven_range.names())
            .chain(status.started_with.names())
            .chain(status.limit_raised_at.names())
            .chain(status.revert_backoffs.names())
            .chain(status.floors.iter().map(|floor| floor.container.as_str()));
        let mut containers = BTreeMap::new();
        for name in names.filter(|name| is_container(name)) {
            let load = || PerResource::from_fn(|resource| ResourceState::load(status, name, resource));
            containers.entry(name.into()).or_insert_with(load);
        }
        Self { containers, change: status.change.clone(), has_new_change: false }
    }

    /// `status` must be the one that this was loaded from, or a new one.
    pub(super) fn store(&self, status: &mut Status) {
        status.floors.clear();
        for (name, resource, state) in self.iter() {
            state.store(status, name, resource);
        }
        status.change.clone_from(&self.change);
    }
}
