//! The state machine of one resource of one container.
//!
//! ```text
//!            propose            promote                 start_watch             expire
//! (at rest) ---------> Trial -----------> AwaitingPod --------------> Watched ----------> (at rest)
//!     |                  | escalate                                      ^
//!     | propose, after   v                      expire                   |
//!     +-- an OOM kill -> Urgent -----------------------------------------+
//!
//! revert takes any of these to Reverted, with a backoff and often a floor, and expire takes that to rest.
//! ```

use super::floors::{Floor, Floors};
use super::moves::{LatestMove, frees_limit, is_decrease};
use crate::api::size::ResourceTarget;
use crate::api::workload_size::{Backoff, Move, MoveState, Range, RevertBackoff, Status};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource, Side};
use crate::base::schedule::{Span, Time};

/// How long a move can still be reverted after its change has settled, and at the very most.
const WATCH: Span = Span::days(1);
const LONGEST_WATCH: Span = Span::days(7);
/// A pod that was admitted just before a revert may appear well after it.
const REVERT_LINGERS: Span = Span::hours(1);
const LONGEST_BACKOFF: Span = Span::days(16);
/// How long after its backoff a revert still doubles the next one, and its floor still stands.
const REVERT_REMEMBERED: Span = Span::days(30);
/// How far above a request that hurt its floor is.
const REVERT_FLOOR_PERCENT: i64 = 125;
/// Long enough to span two weekly peaks.
pub const MEMORY_FLOOR_LASTS: Span = Span::days(14);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceState {
    target: Option<ResourceTarget>,
    latest_move: Option<Move>,
    /// The requests that have passed an observation since the last revert.
    proven_range: Option<Range>,
    /// The smallest size below the declared one at which a container has started and stayed Ready.
    started_with: Option<ResourceTarget>,
    /// When a lack of memory last raised the limit.
    limit_raised_at: Option<Time>,
    floors: Floors,
    backoff: Option<RevertBackoff>,
}

/// How to revert a move.
#[derive(Clone, Copy, Debug)]
pub struct Revert<'a> {
    pub cause: &'a Note,
    /// The first backoff. Each further revert doubles it.
    pub backoff: Span,
    /// Whether this resource is to blame, so that it gets a floor above the size that hurt.
    pub sets_floor: bool,
    /// Whether the API server refused the memory limit. Otherwise a limit that an OOM kill called for stays, since
    /// going back to the old one would only kill the pod again.
    pub is_limit_refused: bool,
}

/// A transition's effect on the target.
#[derive(Clone, Copy, Debug)]
pub struct Retargeted {
    pub from: Option<ResourceTarget>,
    pub to: Option<ResourceTarget>,
}

/// Questions.
impl ResourceState {
    pub(super) const AT_REST: Self = Self {
        target: None,
        latest_move: None,
        proven_range: None,
        started_with: None,
        limit_raised_at: None,
        floors: Floors::NONE,
        backoff: None,
    };

    pub fn target(&self) -> Option<ResourceTarget> {
        self.target
    }

    /// The target, unless it only copies the running pods.
    pub fn chosen_target(&self) -> Option<ResourceTarget> {
        self.target.filter(|target| !target.copies_pods)
    }

    pub fn floors(&self) -> &Floors {
        &self.floors
    }

    pub fn started_with(&self) -> Option<ResourceTarget> {
        self.started_with
    }

    /// Whether a container that started at this time had a limit that a lack of memory had already raised. If it fills
    /// that one too, its usage may only be following its limit. A raise can itself restart the container, within the same second.
    pub fn was_limit_raised_before(&self, started_at: Time) -> bool {
        self.limit_raised_at.is_some_and(|raised_at| raised_at <= started_at)
    }

    pub fn has_raised_limit(&self) -> bool {
        self.limit_raised_at.is_some()
    }

    pub fn move_state(&self) -> Option<MoveState> {
        self.latest_move.map(|latest| latest.state)
    }

    pub fn is_on_trial(&self) -> bool {
        self.move_state() == Some(MoveState::Trial)
    }

    pub fn is_reverted(&self) -> bool {
        self.move_state() == Some(MoveState::Reverted)
    }

    pub fn was_reverted_since(&self, time: Time) -> bool {
        self.is_reverted() && self.latest_move.is_some_and(|latest| latest.at >= time)
    }

    pub fn latest_move(&self) -> Option<LatestMove> {
        let Move { from, at, state, settled_at } = self.latest_move?;
        Some(LatestMove { from, to: self.target?, at, state, settled_at })
    }

    /// The latest move, for as long as it can be reverted.
    pub fn watched_move(&self) -> Option<LatestMove> {
        self.latest_move().filter(|latest| latest.state != MoveState::Reverted)
    }

    /// The target without a move that is still on trial.
    pub fn proven_target(&self) -> Option<ResourceTarget> {
        match self.latest_move {
            Some(Move { from, state: MoveState::Trial, .. }) => from,
            _ => self.target,
        }
    }

    pub fn is_within_proven_range(&self, request: Quantity) -> bool {
        self.proven_range.is_some_and(|range| (range.min..=range.max).contains(&request))
    }

    /// The backoff of the latest revert, whether or not it has ended.
    pub fn last_backoff(&self) -> Option<&RevertBackoff> {
        self.backoff.as_ref()
    }

    pub fn running_backoff(&self, now: Time) -> Option<&RevertBackoff> {
        self.backoff.as_ref().filter(|revert| revert.backoff.is_running(now))
    }

    /// The target that takes a reverted size out of a container with these values, if it has that size.
    ///
    /// For as long as the backoff runs, a container with the size that hurt is brought back, whatever has changed
    /// since. So is one that podfit had moved only part of the way there.
    pub fn revert_for(&self, container: RequestLimit, is_podfits_work: bool, now: Time) -> Option<ResourceTarget> {
        let target = self.proven_target().filter(|target| !target.copies_pods)?;
        let reverted = self.running_backoff(now)?;
        let has_harmful_size = container.request == Some(reverted.request) && reverted.request != target.request;
        let edge = Some(if self.is_reverted() { target.request } else { reverted.request });
        let is_beyond_edge = if reverted.decrease {
            container.request < edge || (self.is_reverted() && container.request == edge)
        } else {
            container.request > edge
        };
        (has_harmful_size || (is_beyond_edge && is_podfits_work)).then_some(target)
    }
}

/// Transitions.
impl ResourceState {
    /// Makes `target` the target, with a move that begins in `state`. `running` is what pods have without podfit's
    /// choice. Returns the change, if it is one that pods will feel.
    pub fn propose(
        &mut self,
        target: Option<ResourceTarget>,
        state: MoveState,
        running: Option<ResourceTarget>,
        now: Time,
    ) -> Option<Retargeted> {
        if target == self.target {
            return None;
        }
        let previous = self.chosen_target();
        self.target = target;
        let Some(target) = self.chosen_target() else {
            self.latest_move = None;
            return None;
        };
        // A higher limit alone can hurt nothing, so it needs no trial, and the move that set the request stays watched.
        let is_limit_raise =
            previous.is_some_and(|old| old.request == target.request) && !is_decrease(previous, &target);
        if is_limit_raise && state != MoveState::Urgent {
            return None;
        }
        let before = previous.or(running);
        // A trial that is replaced has proved nothing, so a revert still goes back to where that began.
        let from = match self.latest_move {
            Some(Move { from, state: MoveState::Trial, .. }) => from,
            _ => before,
        };
        let is_felt = from.is_none_or(|from| differs_for_pods(&from, &target));
        self.latest_move = is_felt.then_some(Move { from, at: now, state, settled_at: None });
        (is_felt || previous.is_some()).then_some(Retargeted { from: before, to: Some(target) })
    }

    /// The observation has passed, so every pod may have the target.
    pub(super) fn promote(&mut self) {
        if let Some(ResourceTarget { request, .. }) = self.chosen_target() {
            let range = self.proven_range.unwrap_or(Range { min: request, max: request });
            self.proven_range = Some(Range { min: range.min.min(request), max: range.max.max(request) });
        }
        if self.is_on_trial() {
            self.set_move_state(MoveState::AwaitingPod);
        }
    }

    /// A pod has the promoted move. For one that only new pods can get, that may be much later than the move itself.
    pub fn start_watch(&mut self, now: Time) {
        if let Some(latest) = &mut self.latest_move {
            latest.state = MoveState::Watched;
            latest.at = latest.at.max(now - WATCH);
            latest.settled_at = None;
        }
    }

    /// A container has run out of memory, or nearly, so every pod needs an increase that is still on trial.
    pub fn escalate(&mut self) {
        if self.is_on_trial() && self.latest_move().is_some_and(|latest| !latest.is_decrease()) {
            self.set_move_state(MoveState::Urgent);
        }
    }

    /// Sets the floor under a container that has run out of memory, or nearly.
    pub fn raise_memory_floor(&mut self, cause: Reason, RequestLimit { request, limit }: RequestLimit, now: Time) {
        if limit > self.floors.after_shortage().and_then(|floor| floor.limit) {
            self.limit_raised_at = Some(now);
        }
        self.raise_floor(Floor { cause, request, limit, until: now + MEMORY_FLOOR_LASTS });
    }

    pub fn raise_floor(&mut self, floor: Floor) {
        self.floors.raise(floor);
    }

    /// Puts the target back to `earlier`, and keeps it from returning until a backoff has ended.
    pub fn revert(
        &mut self,
        earlier: Option<ResourceTarget>,
        how: Revert<'_>,
        resource: Resource,
        now: Time,
    ) -> Option<Retargeted> {
        let harmful = self.target?;
        let kept_limit =
            if how.is_limit_refused { None } else { self.floors.after_shortage().and_then(|floor| floor.limit) };
        let restored = earlier.map(|earlier| ResourceTarget {
            copies_pods: false,
            least_limit: earlier.least_limit.max(kept_limit),
            ..earlier
        });
        let previous_backoff = self.backoff.as_ref().map(|revert| &revert.backoff);
        let backoff = Backoff::after(previous_backoff, how.cause, how.backoff, LONGEST_BACKOFF, now);
        if let Some(restored) = restored
            && how.sets_floor
        {
            let above_harm = harmful.request.scale_up(REVERT_FLOOR_PERCENT, 100).round_up(resource.unit());
            // If only the limit had moved, that is what hurt.
            let limit = if restored.request == harmful.request { restored.least_limit } else { None };
            let (request, until) = (Some(above_harm.min(restored.request)), backoff.retry_at + REVERT_REMEMBERED);
            self.floors.raise(Floor { cause: how.cause.reason, request, limit, until });
        }
        self.target = restored;
        self.proven_range = None;
        self.latest_move = Some(Move { from: Some(harmful), at: now, state: MoveState::Reverted, settled_at: None });
        self.backoff = Some(RevertBackoff {
            request: harmful.request,
            decrease: is_decrease(earlier, &harmful),
            limit_refused: (how.cause.reason == Reason::AdmissionRejected).then_some(how.is_limit_refused),
            backoff,
        });
        Some(Retargeted { from: Some(harmful), to: restored })
    }

    pub fn end_backoff(&mut self, now: Time) {
        if let Some(revert) = &mut self.backoff {
            revert.backoff.retry_at = revert.backoff.retry_at.min(now);
        }
    }

    /// A person has edited the template. That ends any copy of the running pods, and a raise applies at once, whatever
    /// the gates say. A revert does not go below it either.
    pub(super) fn respect_edit(&mut self, side: Side, raised_to: Option<Quantity>, now: Time) {
        self.floors.respect_edit(side, raised_to, now);
        self.target = self.chosen_target();
        if side == Side::Limit {
            self.limit_raised_at = None;
            // Their limit replaces one that was kept only for having been raised.
            if let Some(target) = self.target.as_mut().filter(|target| target.limit_needs_evidence) {
                target.least_limit = self.floors.limit();
            }
        }
        let Some(raised_to) = raised_to else { return };
        let earlier = self.latest_move.as_mut().and_then(|latest| latest.from.as_mut());
        for target in self.target.iter_mut().chain(earlier) {
            match side {
                Side::Request => target.request = target.request.max(raised_to),
                Side::Limit => target.least_limit = target.least_limit.max(Some(raised_to)),
            }
        }
    }

    pub(super) fn expire_floors(&mut self, now: Time) {
        self.floors.expire(now);
        if self.floors.after_shortage().is_none() && self.target.is_none_or(|target| target.least_limit.is_none()) {
            self.limit_raised_at = None;
        }
    }

    /// Forgets a move that is too old to be blamed for anything, and a backoff that ended long ago.
    pub(super) fn expire(&mut self, settled_at: Option<Time>, now: Time) {
        self.backoff.take_if(|revert| now >= revert.backoff.retry_at + REVERT_REMEMBERED);
        let Some(latest) = &mut self.latest_move else { return };
        // A later change, of another resource, neither ends this one's watch nor prolongs it.
        latest.settled_at = latest.settled_at.or(settled_at);
        let latest = *latest;
        let has_been_settled_for = |span| latest.settled_at.is_some_and(|settled| now > settled + span);
        match latest.state {
            MoveState::Watched if now > latest.at + LONGEST_WATCH || has_been_settled_for(WATCH) => {
                self.latest_move = None;
            }
            MoveState::Reverted if has_been_settled_for(REVERT_LINGERS) => self.latest_move = None,
            MoveState::Urgent if settled_at.is_some() => self.set_move_state(MoveState::Watched),
            _ => {}
        }
    }

    /// Drops the target and its move. Floors and the backoff stay, since they are as true as before.
    pub fn forget_target(&mut self) {
        self.target = None;
        self.latest_move = None;
    }

    /// For a state that mirrors several, whose highest limit need not go with their largest request.
    pub fn with_limit_of(mut self, other: &Self) -> Self {
        if let (Some(own), Some(other)) = (&mut self.target, other.target) {
            own.least_limit = own.least_limit.max(other.least_limit);
        }
        self
    }

    /// The container has left the template.
    pub fn forget_container(&mut self) {
        self.forget_target();
        self.proven_range = None;
        self.started_with = None;
    }

    /// A container has started at the target, and stayed Ready.
    pub fn prove_start(&mut self) {
        self.started_with = self.target;
    }

    /// A new release may need more to start than the last.
    pub(super) fn forget_starts(&mut self) {
        self.started_with = None;
    }

    pub(super) fn reset(&mut self) {
        *self = Self {
            target: self.target,
            latest_move: self.latest_move,
            started_with: self.started_with,
            ..Self::AT_REST
        };
    }

    fn set_move_state(&mut self, state: MoveState) {
        if let Some(latest) = &mut self.latest_move {
            latest.state = state;
        }
    }
}

/// The stored form, in which each field is a map of its own.
impl ResourceState {
    pub(super) fn load(status: &Status, container: &str, resource: Resource) -> Self {
        Self {
            target: status.target.get(container, resource).copied(),
            latest_move: status.moves.get(container, resource).copied(),
            proven_range: status.proven_range.get(container, resource).copied(),
            started_with: status.started_with.get(container, resource).copied(),
            limit_raised_at: status.limit_raised_at.get(container, resource).copied(),
            floors: Floors::load(&status.floors, container, resource),
            backoff: status.revert_backoffs.get(container, resource).cloned(),
        }
    }

    pub(super) fn store(&self, status: &mut Status, container: &str, resource: Resource) {
        status.target.put(container, resource, self.target);
        status.moves.put(container, resource, self.latest_move);
        status.proven_range.put(container, resource, self.proven_range);
        status.started_with.put(container, resource, self.started_with);
        status.limit_raised_at.put(container, resource, self.limit_raised_at);
        status.floors.extend(self.floors.stored(container, resource));
        status.revert_backoffs.put(container, resource, self.backoff.clone());
    }
}

fn differs_for_pods(from: &ResourceTarget, to: &ResourceTarget) -> bool {
    // A copy of the running pods names their limit, which a target that asks for none leaves as it is.
    let leaves_limit = from.least_limit == to.least_limit || (from.copies_pods && to.least_limit.is_none());
    from.request != to.request || frees_limit(from, to) || !leaves_limit
}
