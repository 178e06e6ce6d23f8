//! Whether a recommendation is worth acting on: the policy's bounds, the deadband and the cooldown.

use crate::api::policy::Direction;
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::settings::Rules;

/// Memory's is under its margin, so that slow growth is followed before it overruns.
const DEFAULT_MIN_CHANGE_PERCENT: PerResource<u16> = PerResource { cpu: 10, memory: 2 };
/// A VPA's target has a wide margin, and moves in steps of 5%.
const VPA_MIN_CHANGE_PERCENT: u16 = 10;

/// What a source asks for, and how far it can be trusted.
#[derive(Clone, Debug)]
pub struct SourceRecommendation {
    pub recommendation: Recommendation,
    pub may_rise: bool,
    pub may_fall: bool,
    /// A person chose this value, so no deadband or cooldown applies.
    pub is_exact: bool,
    /// It moves with the time of day, so a value within the range already held needs no canary.
    pub follows_cycle: bool,
    /// Where it comes from, or why it cannot be acted on in full yet.
    pub origin: Note,
    /// Why it may not fall, if that is not for a lack of history.
    pub held_by: Option<Note>,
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
    let is_allowed = if goal > in_force { wanted.may_rise } else { wanted.may_fall };
    let is_from_vpa = wanted.origin.reason == Reason::VPASource;
    let default_percent = if is_from_vpa { VPA_MIN_CHANGE_PERCENT } else { DEFAULT_MIN_CHANGE_PERCENT[resource] };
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
