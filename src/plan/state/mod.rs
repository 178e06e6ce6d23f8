//! The state of a workload's sizing, which survives in its WorkloadSize. Only the transitions here change it.
//!
//! ```text
//! SizingState          one workload: OOM kills seen, refused pods, the open persist
//!   GroupState         pods that share a size (all of the workload's, so far), and the change under way
//!     ResourceState    CPU or memory of one container: target, latest move, floors, revert backoff
//! ```

pub mod floors;
pub mod group;
pub mod moves;
pub mod persist;
pub mod resource;

use super::declared::TemplateChanges;
use super::effects::Effects;
use crate::api::workload_size::{Backoff, FailedCreateState, OomKills, Status};
use crate::base::resources::{PerResource, RequestLimit, Resource, Resources};
use crate::base::schedule::Time;
use floors::Floors;
use group::GroupState;
use persist::PersistState;

/// Stands for the envelope among the stored floors. No container can have this name.
const ENVELOPE: &str = "(envelope)";

#[derive(Clone, Debug, Default)]
pub struct SizingState {
    pub group: GroupState,
    /// Only a person's raise sets these.
    envelope_floors: PerResource<Floors>,
    pub oom_kills: OomKills,
    pub failed_create: Option<FailedCreateState>,
    pub persist: PersistState,
}

impl SizingState {
    pub fn load(status: &Status) -> Self {
        Self {
            group: GroupState::load(status, |container| container != ENVELOPE),
            envelope_floors: PerResource::from_fn(|resource| Floors::load(&status.floors, ENVELOPE, resource)),
            oom_kills: status.oom_kills.clone(),
            failed_create: status.failed_create.as_deref().cloned(),
            persist: PersistState::load(status),
        }
    }

    pub fn store(&self, status: &mut Status) {
        self.group.store(status);
        for resource in Resource::ALL {
            status.floors.extend(self.envelope_floors[resource].stored(ENVELOPE, resource));
        }
        status.oom_kills.clone_from(&self.oom_kills);
        status.failed_create = self.failed_create.clone().map(Box::new);
        self.persist.store(status);
    }

    /// The backoff after a refused pod, if there has been one lately.
    pub fn suspension(&self) -> Option<&Backoff> {
        self.failed_create.as_ref()?.suspension.as_ref()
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
        for (_, _, state) in self.group.iter_mut() {
            state.expire_floors(now);
        }
        for resource in Resource::ALL {
            self.envelope_floors[resource].expire(now);
        }
    }

    pub fn next_floor_expiry(&self) -> Option<Time> {
        let of_containers = self.group.iter().map(|(_, _, state)| state.floors());
        let of_envelope = [&self.envelope_floors.cpu, &self.envelope_floors.memory];
        of_containers.chain(of_envelope).flat_map(Floors::iter).map(|floor| floor.until).min()
    }

    /// Takes in what people and their tools have done to the template.
    pub fn follow_template(&mut self, changes: &TemplateChanges, now: Time, effects: &mut Effects) {
        for edit in &changes.edits {
            let (resource, side) = edit.key;
            match &edit.container {
                Some(name) => self.group.get_mut(name, resource).respect_edit(side, edit.raised_to, now),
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
