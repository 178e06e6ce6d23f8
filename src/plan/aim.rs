//! What one resource of one container should aim for next, past holds, steps, floors and backoffs.

use super::gates::Allow;
use super::pass::{Pass, is_decrease};
use super::slot::Slot;
use super::withdraw::spares_limit;
use crate::api::policy::{Change, LimitMode};
use crate::api::size::ResourceTarget;
use crate::api::workload_size::{Backoff, Floor, MoveState, Setback};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::model::pod_resources::Qos;
use crate::recommend::decision::{Decision, SourceRecommendation, decide};

/// The margin above the recent peak below which a memory limit is never taken.
const LIMIT_OVER_PEAK_PERCENT: i64 = 125;

/// The aim, and the state in which a move to it begins.
pub fn next_aim(
    pass: &mut Pass<'_>,
    slot: &Slot<'_>,
    wanted: Option<&SourceRecommendation>,
) -> (Option<ResourceTarget>, MoveState) {
    let (name, resource, subject) = (slot.name, slot.resource, pass.subject);
    let is_withdrawn = slot.moved.is_some_and(|moved| moved.state == MoveState::Withdrawn);
    if slot.rules.change == Change::Never && !is_withdrawn {
        return (None, MoveState::Trial);
    }
    let from_live = slot.live.filter(|live| *live != slot.template).and_then(|live| slot.holding(live));
    let is_live_unknown = !subject.detail.rollout.is_complete();
    if let Some(hpa) = subject.hpas().find(|hpa| hpa.holds(name, resource)) {
        let detail = format!(
            "HorizontalPodAutoscaler {} scales on {resource} utilization, so {name} keeps its request",
            hpa.name
        );
        pass.trims.extend(wanted.map(|_| Reason::HPAHold.because(detail)));
        let last_held =
            slot.aim.filter(|aim| aim.held || is_live_unknown).map(|aim| ResourceTarget { held: true, ..aim });
        let mut held = if slot.live.is_some() { from_live } else { last_held };
        // The HPA goes by the request, so the limit can still answer an OOM kill.
        if let Some(least) = pass
            .oom_floor(name, resource)
            .and_then(|floor| floor.limit)
            .filter(|_| pass.template.qos() != Qos::Guaranteed)
        {
            held = held
                .or(slot.holding(slot.template))
                .map(|aim| ResourceTarget { least_limit: aim.least_limit.max(Some(least)), ..aim });
        }
        return (if is_withdrawn { slot.aim } else { held }, MoveState::Trial);
    }

    let floors = pass.status.floors.iter().filter(|floor| floor.container == name && floor.resource == resource);
    let floors: Vec<Floor> = floors.cloned().collect();
    let now_limit = slot.aim.and_then(|aim| aim.least_limit).max(slot.template.limit);
    let lifts = |floor: &&Floor| floor.request > slot.in_force() || floor.limit > now_limit;
    let is_urgent = floors.iter().filter(lifts).any(|floor| floor.reason == Reason::OOMRecovery);

    // With nothing to move towards, a measured or floored size stays as it is. Any other follows the running pods.
    let has_cause = wanted.is_some() || subject.settings.source.is_none() || !floors.is_empty();
    let is_own = has_cause && slot.aim.is_some_and(|aim| !aim.held);
    let has_setback =
        pass.status.setbacks.get(name, resource).is_some_and(|setback| pass.now < setback.backoff.retry_at);
    let resting = if is_own || is_live_unknown || is_withdrawn || has_setback { slot.aim } else { from_live };

    // An urgent move skips the canary, so it must not carry a decrease along.
    let is_routine_allowed = pass.gates.retarget == Allow::Everything;
    let towards_wanted = wanted.filter(|_| is_routine_allowed).and_then(|wanted| step(pass, slot, wanted));
    let towards_wanted = towards_wanted.filter(|request| !is_urgent || Some(*request) > slot.in_force());
    let staying = match is_urgent {
        true => Some(slot.in_force().unwrap_or_default()),
        false => resting.filter(|aim| !aim.held && is_routine_allowed).map(|aim| aim.request),
    };
    for request in [towards_wanted, staying].into_iter().flatten() {
        let aim = above_floors(pass, slot, request, &floors);
        if is_backing_off(pass, slot, &aim, wanted) {
            continue;
        }
        let has_held = pass
            .status
            .held_range
            .get(name, resource)
            .is_some_and(|range| (range.min..=range.max).contains(&aim.request));
        let state = match wanted {
            _ if is_urgent => MoveState::Urgent,
            Some(wanted) if wanted.follows_cycle && has_held => MoveState::Promoted,
            _ => MoveState::Trial,
        };
        return (Some(aim), state);
    }
    // A larger request has been refused, but a larger limit needs no room.
    let may_raise_limit = is_urgent
        && pass.status.setbacks.get(name, resource).is_some_and(|setback| spares_limit(&setback.backoff.message));
    let least_limit = pass.oom_floor(name, resource).and_then(|floor| floor.limit);
    match resting.filter(|aim| may_raise_limit && aim.least_limit < least_limit) {
        Some(aim) => (Some(ResourceTarget { least_limit, ..aim }), MoveState::Urgent),
        None => (resting, MoveState::Trial),
    }
}

fn above_floors(pass: &mut Pass<'_>, slot: &Slot<'_>, mut request: Quantity, floors: &[Floor]) -> ResourceTarget {
    for floor in floors {
        if let Some(least) = floor.request.filter(|least| *least > request) {
            request = least;
            let detail = format!("{} {} stays at {least} or more until {}", slot.name, slot.resource, floor.until);
            pass.trims.push(floor.reason.because(detail));
        }
    }
    let floor_limit = floors.iter().filter_map(|floor| floor.limit).max();
    let raise_only = slot.rules.limits != LimitMode::Proportional;
    ResourceTarget { request, least_limit: least_limit(pass, slot, request, floor_limit), held: false, raise_only }
}

/// The request that the source justifies moving to now, if any.
fn step(pass: &mut Pass<'_>, slot: &Slot<'_>, wanted: &SourceRecommendation) -> Option<Quantity> {
    let (name, resource, rules) = (slot.name, slot.resource, slot.rules);
    let asked = wanted.recommendation.request;
    if !(rules.min..=rules.max).contains(&asked) {
        let detail =
            format!("{name} {resource} is bounded to {} by the policy's min or max", rules.bound(asked, resource));
        pass.trims.push(Reason::PolicyBound.because(detail));
    }
    let cools_until = pass.status.change.as_ref().map(|change| change.started_at + pass.subject.settings.cooldown);
    match decide(wanted, &rules, resource, slot.in_force(), cools_until.filter(|until| pass.now < *until)) {
        Decision::Stay => None,
        Decision::Move(goal) => Some(slot.in_force().map_or(goal, |in_force| capped_step(pass, slot, in_force, goal))),
        Decision::CoolUntil(until) => {
            pass.wake_at(Some(until));
            pass.trims.push(Reason::Cooldown.because(format!("{name} {resource} may fall again at {until}")));
            None
        }
    }
}

/// Steps are measured from the live size, so that each starts only when the last has reached the pods.
fn capped_step(pass: &mut Pass<'_>, slot: &Slot<'_>, in_force: Quantity, goal: Quantity) -> Quantity {
    let Some(percent) = slot.rules.tuning.max_step_percent else { return goal };
    let is_under_way = pass.status.change.as_ref().is_some_and(|change| change.settled_at.is_none());
    let before = slot.moved.and_then(|moved| moved.from).filter(|_| is_under_way).map(|from| from.request);
    let start = before.or(slot.live.and_then(|live| live.request)).unwrap_or(in_force);
    let unit = slot.resource.unit();
    let reach = start.scale_down(percent.into(), 100).max(unit);
    let lowest = (start - reach).round_up(unit).min(start);
    let capped =
        goal.clamp(lowest, (start + reach).round_down(unit).max(start)).clamp(in_force.min(goal), in_force.max(goal));
    if capped != goal {
        pass.trims.push(
            Reason::MaxStep.because(format!("{} {} moves at most {percent}% at a time", slot.name, slot.resource)),
        );
    }
    capped
}

fn least_limit(pass: &Pass<'_>, slot: &Slot<'_>, request: Quantity, floor: Option<Quantity>) -> Option<Quantity> {
    let declared = pass
        .status
        .declared
        .containers
        .get(slot.name)
        .map(|own| own.request_limit(slot.resource))
        .unwrap_or(slot.template);
    let declared_limit = declared.limit.or(slot.template.limit);
    let follows_request = slot.lowers_memory_limit();
    let ratio = declared_limit.zip(declared.request.or(slot.template.request)).filter(|_| follows_request);
    let in_proportion = ratio.map_or(request, |(limit, base)| request.scale_up(limit.millis(), base.millis()));
    let ceiling = declared_limit
        .or(pass.template.envelope.and_then(|envelope| envelope.limits.memory))
        .filter(|_| follows_request);
    let over_peak = pass
        .memory
        .learned
        .memory_peak(slot.name)
        .zip(ceiling)
        .map(|(peak, ceiling)| peak.scale_up(LIMIT_OVER_PEAK_PERCENT, 100).round_up(Quantity::MIB).min(ceiling));
    let needed = floor.max(over_peak.filter(|least| *least > in_proportion));

    // The peak moves with every sample, and the limit must not.
    let Some(current) = slot.aim.filter(|aim| aim.request == request && aim.least_limit >= floor) else {
        return needed;
    };
    let effective = |least: Option<Quantity>| least.unwrap_or_default().max(in_proportion);
    let is_near =
        effective(needed).distance(effective(current.least_limit)) <= effective(current.least_limit).scale_down(1, 10);
    let was_restored =
        slot.moved.is_some_and(|moved| moved.state == MoveState::Withdrawn) && needed < current.least_limit;
    if is_near || was_restored { current.least_limit } else { needed }
}

/// A size that was withdrawn is not tried again until its backoff ends.
fn is_backing_off(
    pass: &mut Pass<'_>,
    slot: &Slot<'_>,
    aim: &ResourceTarget,
    wanted: Option<&SourceRecommendation>,
) -> bool {
    let Some(setback) = pass.status.setbacks.get(slot.name, slot.resource).cloned() else { return false };
    let in_force = slot.aim.or(slot.template.request.map(ResourceTarget::at));
    let falls = is_decrease(in_force, aim);
    let is_same_way = if setback.decrease { falls } else { in_force.is_none_or(|old| aim.request > old.request) };
    // A refusal is about one value, so a person who has fixed another need not wait.
    let was_refused = matches!(setback.backoff.reason, Reason::AdmissionRejected | Reason::Unschedulable);
    let is_new_choice = was_refused && wanted.is_some_and(|wanted| wanted.is_exact) && aim.request != setback.request;
    let is_blocked = is_same_way && !is_new_choice && !pass.has_come(setback.backoff.retry_at);
    if is_same_way && is_new_choice {
        let retry_at = setback.backoff.retry_at.min(pass.now);
        pass.status.setbacks.set(
            slot.name,
            slot.resource,
            Setback { backoff: Backoff { retry_at, ..setback.backoff }, ..setback },
        );
    } else if is_blocked {
        let backoff = setback.backoff;
        pass.blockers
            .push(backoff.reason.because(format!("{}; not tried again before {}", backoff.message, backoff.retry_at)));
    }
    is_blocked
}
