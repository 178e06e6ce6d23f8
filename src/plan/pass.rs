//! The working state of one look at one workload.

use super::gates::Gates;
use super::memory::WorkloadState;
use super::subject::Workload;
use super::{Action, Watch};
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::{Change, Floor, HistoryEntry, MoveState, Status};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;

const LONGEST_HISTORY: usize = 12;

pub struct Pass<'a> {
    pub subject: &'a Workload<'a>,
    pub memory: &'a WorkloadState,
    pub now: Time,
    /// Oldest first, finished ones included.
    pub pods: Vec<&'a Pod>,
    pub gates: Gates,
    /// The template as the API server would complete it.
    pub template: PodResources,
    /// The record, which each step brings up to date.
    pub status: Status,

    /// Whether there is a recommendation, and where from or why not.
    pub recommended: Option<(bool, Note)>,
    pub trims: Vec<Note>,
    /// What keeps the wanted size from running pods, apart from the gates.
    pub blockers: Vec<Note>,
    /// What a change under way is waiting for.
    pub waiting: Option<Note>,
    /// Whether the template has the size, and why or why not.
    pub persisted: Option<(bool, Note)>,
    pub is_reverting: bool,

    pub actions: Vec<Action>,
    pub news: Vec<Note>,
    pub watch: Watch,
    pub wake: Option<Time>,
    pub is_throttled: bool,
}

impl<'a> Pass<'a> {
    pub fn new(subject: &'a Workload<'a>, memory: &'a WorkloadState, now: Time) -> Self {
        let stored = subject.stored().ok().flatten();
        let gates = Gates::of(subject, stored, now);
        Self {
            subject,
            memory,
            now,
            pods: subject.namespace_state.pods_of(&subject.id.uid),
            template: subject
                .template
                .as_ref()
                .map(|template| subject.defaulted(&template.resources))
                .unwrap_or_default(),
            status: stored.cloned().unwrap_or_default(),
            recommended: None,
            trims: Vec::new(),
            blockers: Vec::new(),
            waiting: None,
            persisted: None,
            is_reverting: false,
            actions: Vec::new(),
            news: Vec::new(),
            watch: Watch::default(),
            wake: gates.opens,
            is_throttled: false,
            gates,
        }
    }

    /// Whether `moment` has come. If not, the workload is looked at again when it does.
    pub fn has_come(&mut self, moment: Time) -> bool {
        self.wake_at(Some(moment));
        moment <= self.now
    }

    pub fn wake_at(&mut self, moment: Option<Time>) {
        self.wake = self.wake.into_iter().chain(moment.filter(|moment| *moment > self.now)).min();
    }

    pub fn announce(&mut self, note: Note) {
        let history = &mut self.status.history;
        history.push(HistoryEntry { at: self.now, reason: note.reason, message: note.detail.as_str().into() });
        history.drain(..history.len().saturating_sub(LONGEST_HISTORY));
        self.news.push(note);
    }

    /// Marks that the target has moved, so that its observation starts afresh.
    pub fn begin_change(&mut self) {
        let in_place = self.status.change.as_ref().is_some_and(|change| change.in_place);
        let promote_seen = self.subject.detail.promote.clone();
        self.status.change = Some(Change { started_at: self.now, in_place, promote_seen, ..Change::default() });
        self.status.persist_setback.take_if(|setback| setback.reason != Reason::PersistOverwritten);
    }

    pub fn change_started(&self) -> Time {
        self.status.change.as_ref().map(|change| change.started_at).unwrap_or_default()
    }

    /// How long a pod gets to find a node, or to start and become Ready, before podfit stops counting on it.
    pub fn time_to_start(&self) -> Span {
        self.subject.settings.observe.clamp(Span::seconds(30), Span::minutes(10))
    }

    pub fn is_on_trial(&self) -> bool {
        self.status.moves.iter().any(|(_, _, moved)| moved.state == MoveState::Trial)
    }

    /// The target's aims whose latest move is in `state`.
    pub fn aims_in(&self, state: MoveState) -> Targets {
        let moves = &self.status.moves;
        self.status.target.filter_map(|name, resource, aim| (moves.get(name, resource)?.state == state).then_some(*aim))
    }

    /// The target without the moves that are still on trial.
    pub fn before_trial(&self) -> Targets {
        let mut targets = self.status.target.clone();
        for (name, resource, moved) in self.status.moves.iter().filter(|(_, _, moved)| moved.state == MoveState::Trial)
        {
            targets.put(name, resource, moved.from);
        }
        targets
    }

    /// The aims that undo withdrawn sizes in `pod`. For as long as a backoff runs, a pod that has the size that hurt
    /// is brought back, whatever has changed since. So is one that podfit had moved only part of the way there.
    pub fn undoing(&self, pod: &PodResources, is_podfits_work: bool) -> Targets {
        self.before_trial().filter_map(|name, resource, aim| {
            let own = pod.container(name)?.resources.request_limit(resource);
            let setback =
                self.status.setbacks.get(name, resource).filter(|setback| self.now < setback.backoff.retry_at)?;
            let is_withdrawn =
                self.status.moves.get(name, resource).is_some_and(|moved| moved.state == MoveState::Withdrawn);
            let edge = Some(if is_withdrawn { aim.request } else { setback.request });
            let is_beyond = match setback.decrease {
                true => own.request < edge || (is_withdrawn && own.request == edge),
                false => own.request > edge,
            };
            let has_hurt_size = own.request == Some(setback.request) && setback.request != aim.request;
            (!aim.held && (has_hurt_size || (is_beyond && is_podfits_work))).then_some(*aim)
        })
    }

    /// The size for new pods.
    pub fn handed_out(&self) -> Targets {
        let has_canary = self.status.change.as_ref().is_some_and(|change| change.in_place);
        if has_canary { self.before_trial() } else { self.status.target.clone() }
    }

    /// The floor that an OOM kill has left under a container's memory.
    pub fn oom_floor(&self, name: &str, resource: Resource) -> Option<&Floor> {
        let mut floors = self.status.floors.iter();
        floors.find(|floor| (&*floor.container, floor.resource, floor.reason) == (name, resource, Reason::OOMRecovery))
    }

    /// Sets a floor. An earlier one with the same cause is raised, never lowered.
    pub fn add_floor(&mut self, new: Floor) {
        let is_same =
            |old: &&mut Floor| (&old.container, old.resource, old.reason) == (&new.container, new.resource, new.reason);
        match self.status.floors.iter_mut().find(is_same) {
            Some(old) => *old = Floor { request: old.request.max(new.request), limit: old.limit.max(new.limit), ..new },
            None => self.status.floors.push(new),
        }
    }
}

/// Whether a container with `own` has been taken at least part of the way from `from` to `to`.
pub fn has_moved(own: RequestLimit, from: Option<ResourceTarget>, to: &ResourceTarget) -> bool {
    match from {
        Some(from) if is_decrease(Some(from), to) => {
            let has_lower_limit = own.limit.is_some() && own.limit < from.least_limit;
            let follows_request = from.raise_only && !to.raise_only && own.request == Some(to.request);
            own.request < Some(from.request) || has_lower_limit || follows_request
        }
        from => own.request > from.map(|from| from.request),
    }
}

/// Whether going from `from` to `to` takes something away.
pub fn is_decrease(from: Option<ResourceTarget>, to: &ResourceTarget) -> bool {
    let frees_limit = |from: ResourceTarget| to.least_limit < from.least_limit || (from.raise_only && !to.raise_only);
    from.is_some_and(|from| to.request < from.request || (to.request == from.request && frees_limit(from)))
}
