//! The state of a workload's sizing, which survives in its WorkloadSize. Only the transitions here change it.
//!
//! ```text
//! SizingState          one workload: its release, its HPAs, OOM kills seen, refused pods, the open persist
//!   GroupState         pods that share a size (by default all of the workload's), and the change under way
//!     ResourceState    CPU or memory of one container: target, latest move, floors, revert backoff
//! ```

pub mod floors;
pub mod group;
pub mod hpas;
pub mod moves;
pub mod persist;
pub mod resource;

use smol_str::SmolStr;

use super::declared::TemplateChanges;
use super::effects::Effects;
use super::grouping::Grouping;
use super::workload::Workload;
use crate::api::group::GroupStatus;
use crate::api::policy::Groups;
use crate::api::workload_size::{Backoff, Conflict, FailedCreateState, OomKills, Release, RememberedHpa, Status};
use crate::base::reason::Reason;
use crate::base::resources::{PerResource, RequestLimit, Resource, Resources};
use crate::base::schedule::Time;
use floors::Floors;
use group::GroupState;
use persist::PersistState;
use resource::ResourceState;

/// Stands for the envelope among the stored floors. No container can have this name.
const ENVELOPE: &str = "(envelope)";

#[derive(Clone, Debug)]
pub struct NamedGroup {
    pub name: SmolStr,
    pub state: GroupState,
    pub empty_since: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct SizingState {
    /// With groups, this only mirrors the largest of them. A template gets that size, and a new group starts from it.
    pub group: GroupState,
    pub groups: Vec<NamedGroup>,
    grouped_by: Option<Box<Groups>>,
    /// Only a person's raise sets these.
    envelope_floors: PerResource<Floors>,
    pub oom_kills: OomKills,
    pub failed_create: Option<FailedCreateState>,
    pub conflict: Option<Conflict>,
    pub persist: PersistState,
    release: Option<Release>,
    pub hpas: Vec<RememberedHpa>,
    reset_at: Option<Time>,
}

impl SizingState {
    pub fn load(status: &Status) -> Self {
        Self {
            group: GroupState::load(status, |container| container != ENVELOPE),
            groups: status
                .groups
                .iter()
                .map(|stored| NamedGroup {
                    name: stored.name.clone(),
                    state: GroupState::load(&stored.to_status(), |_| true),
                    empty_since: stored.empty_since,
                })
                .collect(),
            grouped_by: status.grouped_by.clone(),
            envelope_floors: PerResource::from_fn(|resource| Floors::load(&status.floors, ENVELOPE, resource)),
            oom_kills: status.oom_kills.clone(),
            failed_create: status.failed_create.as_deref().cloned(),
            conflict: status.conflict.as_deref().cloned(),
            persist: PersistState::load(status),
            release: status.release.clone(),
            hpas: status.hpas.clone(),
            reset_at: status.reset_at,
        }
    }

    pub fn store(&self, status: &mut Status) {
        self.group.store(status);
        let stored = self.groups.iter().map(|group| {
            let mut of_group = status.group(&group.name).map(GroupStatus::to_status).unwrap_or_default();
            group.state.store(&mut of_group);
            GroupStatus::from_status(group.name.clone(), group.empty_since, of_group)
        });
        status.groups = stored.collect();
        status.grouped_by.clone_from(&self.grouped_by);
        for resource in Resource::ALL {
            status.floors.extend(self.envelope_floors[resource].stored(ENVELOPE, resource));
        }
        status.oom_kills.clone_from(&self.oom_kills);
        status.failed_create = self.failed_create.clone().map(Box::new);
        status.conflict = self.conflict.clone().map(Box::new);
        self.persist.store(status);
        status.release.clone_from(&self.release);
        status.hpas.clone_from(&self.hpas);
        status.reset_at = self.reset_at;
    }

    /// Adds the groups that are new, and drops those that have ended.
    pub fn follow_grouping(&mut self, grouping: Option<&Grouping>) {
        let mut known = std::mem::take(&mut self.groups);
        let grouped_by =
            std::mem::replace(&mut self.grouped_by, grouping.map(|grouping| Box::new(grouping.by.clone())));
        let Some(grouping) = grouping else { return };
        known.retain(|_| grouped_by == self.grouped_by);
        for name in &grouping.names {
            self.groups.push(match known.iter().position(|group| group.name == *name) {
                Some(position) => known.swap_remove(position),
                None => NamedGroup {
                    name: name.clone(),
                    state: self.group.only(grouping.resources_of(name)),
                    empty_since: None,
                },
            });
        }
    }

    /// The states that are sized: one for each context of `Context::split`, or else the only one.
    pub fn sized_groups(&mut self) -> impl Iterator<Item = &mut GroupState> {
        let only = self.groups.is_empty().then_some(&mut self.group);
        only.into_iter().chain(self.groups.iter_mut().map(|group| &mut group.state))
    }

    pub fn each_group(&mut self, mut change: impl FnMut(&mut GroupState)) {
        change(&mut self.group);
        self.groups.iter_mut().for_each(|group| change(&mut group.state));
    }

    fn each_resource(&mut self, change: impl Fn(&mut ResourceState)) {
        self.each_group(|group| group.iter_mut().for_each(|(_, _, state)| change(state)));
    }

    /// The backoff after a refused pod or a conflict with another controller, if there has been one lately.
    pub fn suspension(&self) -> Option<&Backoff> {
        let after_refusal = self.failed_create.as_ref().and_then(|state| state.suspension.as_ref());
        let after_conflict = self.conflict.as_ref().and_then(|conflict| conflict.suspension.as_ref());
        after_refusal.into_iter().chain(after_conflict).max_by_key(|backoff| backoff.retry_at)
    }

    /// When the present release replaced another.
    pub fn released_at(&self) -> Option<Time> {
        self.release.as_ref()?.at
    }

    /// Takes in a reset, a new release, and HPAs that come or go.
    pub fn follow_workload(&mut self, workload: &Workload<'_>, now: Time, effects: &mut Effects) {
        if workload.has_new_reset() {
            self.reset();
            effects
                .record_event(Reason::Reset.because("podfit has forgotten the workload's usage, floors and backoffs"));
        }
        self.reset_at = self.reset_at.max(workload.detail.reset_at);

        if let Some(hash) = workload.release()
            && self.release.as_ref().is_none_or(|known| known.hash != *hash)
        {
            self.release = Some(Release { hash: hash.clone(), at: self.release.is_some().then_some(now) });
            self.each_resource(ResourceState::forget_starts);
        }

        self.hpas = hpas::remember(workload, &self.hpas, now);
        effects.requeue_at(self.hpas.iter().filter_map(|hpa| Some(hpa.gone_at? + hpas::GONE_HPA_COUNTS_FOR)).min());
    }

    fn reset(&mut self) {
        self.each_resource(ResourceState::reset);
        self.envelope_floors = PerResource::default();
        if let Some(state) = &mut self.failed_create {
            state.suspension = None;
        }
        // Pods still show what was done to them before, which must not count again.
        self.conflict = self.conflict.as_ref().map(|old| Conflict { last_at: old.last_at, ..Conflict::default() });
        self.persist.forget_backoff();
        self.hpas.clear();
    }

    /// What a person has lately raised the envelope to.
    pub fn least_envelope(&self) -> Resources {
        let mut least = Resources::default();
        for resource in Resource::ALL {
            let floors = &self.envelope_floors[resource];
            least.set_request_limit(resource, RequestLimit { request: floors.request(), limit: floors.limit() });
        }
        least
    }

    pub fn expire_floors(&mut self, now: Time) {
        self.each_resource(|state| state.expire_floors(now));
        for resource in Resource::ALL {
            self.envelope_floors[resource].expire(now);
        }
    }

    pub fn next_floor_expiry(&self) -> Option<Time> {
        let groups = self.groups.iter().map(|group| &group.state).chain([&self.group]);
        let of_containers = groups.flat_map(GroupState::iter).map(|(_, _, state)| state.floors());
        let of_envelope = [&self.envelope_floors.cpu, &self.envelope_floors.memory];
        of_containers.chain(of_envelope).flat_map(Floors::iter).map(|floor| floor.until).min()
    }

    /// Takes in what people and their tools have done to the template.
    pub fn follow_template(&mut self, changes: &TemplateChanges, now: Time, effects: &mut Effects) {
        for edit in &changes.edits {
            let (resource, side) = edit.key;
            match &edit.container {
                Some(name) => {
                    self.each_group(|group| group.get_mut(name, resource).respect_edit(side, edit.raised_to, now))
                }
                None => self.envelope_floors[resource].respect_edit(side, edit.raised_to, now),
            }
        }
        if changes.is_open_persist_undone {
            self.persist.abandon();
        }
        if changes.is_persist_overwritten
            && let Some(warning) = self.persist.count_overwrite(now)
        {
            effects.record_event(warning);
        }
    }
}
