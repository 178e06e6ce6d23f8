//! Whether a recommendation is worth acting on: the policy's bounds, the deadband and the cooldown.

use crate::api::policy::Direction;
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::settings::{Rules, Settings};

/// Memory's is under its margin, so that slow growth is followed before it overruns.
const DEFAULT_MIN_CHANGE_PERCENT: PerResource<u16> = PerResource { cpu: 10, memory: 2 };
/// A VPA's target has a wide margin, and moves in steps of 5%.
const VPA_MIN_CHANGE_PERCENT: u16 = 10;
/// The tracker has a pace of its own.
const TRACKED_MIN_CHANGE_PERCENT: u16 = 1;
/// An estimate from a short history moves a good deal, and its widening narrows each day. Neither is a reason to take back.
const CLEARLY_TOO_LARGE: f64 = 2.0;

/// What a source asks for, and how far it can be trusted.
#[derive(Clone, Debug)]
pub struct SourceRecommendation {
    pub recommendation: Recommendation,
    pub may_rise: bool,
    pub may_fall: bool,
    /// A person chose this value, so no deadband or cooldown applies.
    pub is_exact: bool,
    /// It follows the load, so a raise needs no canary, and nor does a value within the range already held.
    pub follows_load: bool,
    /// Only a short history keeps it from falling, so podfit may still take back its own increase, down to this.
    pub takes_back_to: Option<Quantity>,
    /// Where it comes from, or why it cannot be acted on in full yet.
    pub origin: Note,
    /// Why it may not fall, if that is not for a lack of history.
    pub held_by: Option<Note>,
}

impl SourceRecommendation {
    /// Whether it is the tracker's, which needs no deadband to keep it calm.
    pub fn is_tracked(&self, resource: Resource) -> bool {
        self.follows_load && resource == Resource::Cpu
    }

    /// How long after a change it may not fall. Where CPU follows the load, memory might never see an hour without one.
    pub fn cooldown(&self, settings: &Settings<'_>) -> Span {
        if self.follows_load && !settings.is_cooldown_chosen { Span(0) } else { settings.cooldown }
    }

    /// Where to take an increase back to.
    fn taken_back(&self, goal: Quantity, in_force: Quantity, resource: Resource) -> Option<Quantity> {
        let goal = goal.max(self.takes_back_to.filter(|_| !self.may_fall)?);
        let least_ratio = if self.is_tracked(resource) { 1.0 } else { CLEARLY_TOO_LARGE };
        (in_force.units() > goal.units() * least_ratio).then_some(goal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Stay,
    Move(Quantity),
    /// The request would fall, but not before this.
    CoolUntil(Time),
}

/// `cooling` is the end of a cooldown that is still running.
pub fn decide(
    wanted: &SourceRecommendation,
    rules: &Rules,
    resource: Resource,
    in_force: Option<Quantity>,
    cooling: Option<Time>,
) -> Decision {
    let asked = wanted.recommendation.request;
    let is_within = |request| (rules.min..=rules.max).contains(&request);
    let goal = if in_force == Some(asked) && is_within(asked) { asked } else { rules.bound(asked, resource) };
    let Some(in_force) = in_force else { return if wanted.may_rise { Decision::Move(goal) } else { Decision::Stay } };
    let taken_back = wanted.taken_back(goal, in_force, resource).filter(|back| is_within(*back));
    let goal = taken_back.unwrap_or(goal);
    let is_allowed = if goal > in_force { wanted.may_rise } else { wanted.may_fall || taken_back.is_some() };
    let default_percent = if wanted.origin.reason == Reason::VPASource {
        VPA_MIN_CHANGE_PERCENT
    } else if wanted.is_tracked(resource) {
        TRACKED_MIN_CHANGE_PERCENT
    } else {
        DEFAULT_MIN_CHANGE_PERCENT[resource]
    };
    let deadband = in_force.scale_up(rules.tuning.min_change_percent.unwrap_or(default_percent).into(), 100);
    match cooling {
        _ if rules.change == Direction::Up && goal < in_force => Decision::Stay,
        _ if !is_within(in_force) => Decision::Move(if is_allowed { goal } else { rules.bound(in_force, resource) }),
        _ if wanted.is_exact => Decision::Move(goal),
        _ if !is_allowed || goal == in_force || goal.distance(in_force) < deadband => Decision::Stay,
        Some(until) if goal < in_force => Decision::CoolUntil(until),
        _ => Decision::Move(goal),
    }
}
