//! The next target of one resource of one container. The first of these that applies decides:
//!
//! 1. A policy or an HPA holds the request, or the program reads it. One that is fitted to its HPA still follows 3 and 4.
//! 2. A lack of memory has left a floor above what is in force, so the target rises at once, with no canary.
//! 3. The recommendation is far enough from what is in force, so the target moves towards it.
//! 4. The target stays, or rises to a new floor.
//!
//! A floor lifts the request in 2 to 4. A revert backoff rules out a move in the direction that was reverted.

use super::findings::TargetFindings;
use super::resource::ContainerResource;
use super::{hpa, least_limit};
use crate::api::policy::LimitMode;
use crate::api::size::ResourceTarget;
use crate::api::workload_size::{MoveState, RevertBackoff};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::schedule::{Span, Time};
use crate::plan::gates::Allow;
use crate::plan::hold::{Hold, limit_despite_hold};
use crate::plan::state::floors::Floor;
use crate::plan::state::moves::is_decrease;
use crate::recommend::decision::{Decision, SourceRecommendation, decide};

pub struct NextTarget {
    pub target: Option<ResourceTarget>,
    /// The state in which a move to it begins.
    pub begins_as: MoveState,
    /// It is a new choice by a person, which the backoff of a refused one does not apply to.
    pub ends_backoff: bool,
}

impl NextTarget {
    fn on_trial(target: Option<ResourceTarget>) -> Self {
        Self { target, begins_as: MoveState::Trial, ends_backoff: false }
    }
}

pub fn choose(
    current: &ContainerResource<'_>,
    recommended: Option<&SourceRecommendation>,
    allow: Allow,
    findings: &mut TargetFindings,
) -> NextTarget {
    match Hold::on(current.context.workload, current.name, current.resource) {
        Some(Hold::Hpa(_)) if current.fitted_from.is_some() => return fitted(current, recommended, allow, findings),
        Some(Hold::Hpa(holder)) => {
            if let Some(recommended) = recommended {
                let why = recommended.held_by.clone().filter(|why| why.reason == Reason::HPAHold);
                findings.trims.push(why.unwrap_or_else(|| hpa::note(holder, current)));
            }
            return NextTarget::on_trial(hpa::held_target(current));
        }
        // A revert has to reach the pods first.
        Some(Hold::Policy) if current.state.is_reverted() => return NextTarget::on_trial(current.state.target()),
        Some(Hold::Policy) => return NextTarget::on_trial(None),
        Some(Hold::Environment) => {
            if recommended.is_some() {
                let detail = format!(
                    "{} reads its {} request as it starts, so usage does not move that",
                    current.name, current.resource
                );
                findings.trims.push(Reason::FeedsEnvironment.because(detail));
            }
            return as_declared(current, allow);
        }
        None => {}
    }

    let resting = resting_target(current, recommended.is_some());
    let towards_recommendation = match recommended {
        Some(recommended) if allow == Allow::Everything => step_towards(current, recommended, findings),
        _ => None,
    };
    if is_short_of_memory(current) {
        return recover_from_oom(current, recommended, towards_recommendation, resting, findings);
    }
    let staying = match resting {
        Some(target) if !target.copies_pods && allow == Allow::Everything => Some(target.request),
        _ if allow == Allow::Everything && is_short_of_cpu(current) => current.request_in_force(),
        _ => None,
    };
    let Some(mut next) = first_allowed(current, recommended, [towards_recommendation, staying], findings) else {
        return NextTarget::on_trial(resting);
    };
    if recommended.is_some_and(|recommended| recommended.follows_load) && is_proven(current, next.target) {
        next.begins_as = MoveState::Watched;
    }
    // A size that a new release is already using needs no canary either.
    if current.state.floors().of(Reason::NewRelease).is_some_and(|floor| floor.request > current.request_in_force()) {
        next.begins_as = MoveState::Watched;
    }
    next
}

/// Whether a size that follows the load can do without a canary: it is within the range that has passed one, or a raise.
fn is_proven(current: &ContainerResource<'_>, target: Option<ResourceTarget>) -> bool {
    let proven = current.state.proven_target().map(|proven| proven.request).or(current.request_in_force());
    target.is_some_and(|target| current.state.is_within_proven_range(target.request) || Some(target.request) > proven)
}

fn fitted(
    current: &ContainerResource<'_>,
    recommended: Option<&SourceRecommendation>,
    allow: Allow,
    findings: &mut TargetFindings,
) -> NextTarget {
    findings.trims.extend(recommended.and_then(|recommended| recommended.held_by.clone()));
    let held = hpa::held_target(current);
    if current.state.is_reverted() {
        return NextTarget::on_trial(held);
    }
    let towards_recommendation = match recommended {
        Some(recommended) if allow == Allow::Everything => step_towards(current, recommended, findings),
        _ => None,
    };
    let staying = held.filter(|target| target.fits_hpa).map(|target| target.request);
    let Some(mut next) = first_allowed(current, recommended, [towards_recommendation, staying], findings) else {
        return NextTarget::on_trial(held);
    };
    // The HPA may be about to wake, and the declared request needs no proof.
    let request = next.target.map(|target| target.request);
    if (current.request_in_force()..=current.fitted_from).contains(&request) {
        next.begins_as = if is_short_of_memory(current) { MoveState::Urgent } else { MoveState::Watched };
    }
    next
}

/// The declared request, for pods that podfit has given another, and the limit that a lack of memory calls for.
fn as_declared(current: &ContainerResource<'_>, allow: Allow) -> NextTarget {
    let (context, state) = (current.context, current.state);
    let least_limit = limit_despite_hold(state.floors(), context.keeps_guaranteed());
    let is_urgent = least_limit > state.target().and_then(|target| target.least_limit).max(current.template.limit);
    if state.is_reverted() || (allow < Allow::Everything && !is_urgent) {
        return NextTarget::on_trial(state.target());
    }
    let declared = context
        .declared_pod_with(current.name)
        .and_then(|pod| pod.container(current.name)?.resources.requests[current.resource]);
    let request = declared.filter(|_| state.target().is_some() || least_limit.is_some());
    let target = request.map(|request| ResourceTarget { least_limit, raise_only: true, ..ResourceTarget::at(request) });
    NextTarget {
        begins_as: if is_urgent { MoveState::Urgent } else { MoveState::Trial },
        ..NextTarget::on_trial(target)
    }
}

fn is_short_of_cpu(current: &ContainerResource<'_>) -> bool {
    [Reason::LastingThrottling, Reason::NewRelease].into_iter().any(|cause| current.state.floors().of(cause).is_some())
}

/// The target if nothing moves it. One that podfit has a reason for stays. Any other follows the running pods.
fn resting_target(current: &ContainerResource<'_>, has_recommendation: bool) -> Option<ResourceTarget> {
    let state = current.state;
    let is_measured = current.context.settings().source.is_none();
    let has_reason = has_recommendation || is_measured || !state.floors().is_empty();
    let stays = (has_reason && state.chosen_target().is_some())
        || current.is_running_size_unknown()
        || state.is_reverted()
        || state.running_backoff(current.context.now).is_some();
    let target = if stays { state.target() } else { current.copy_of_running_pods() };
    // A pod that takes on this role has the request of its last one, and needs a target to leave that.
    let as_in_template = current.template.request.filter(|_| current.context.is_role());
    target.or(as_in_template.map(|request| ResourceTarget { raise_only: true, ..ResourceTarget::at(request) }))
}

fn is_short_of_memory(current: &ContainerResource<'_>) -> bool {
    let limit = current.state.target().and_then(|target| target.least_limit).max(current.template.limit);
    let floor = current.state.floors().after_shortage();
    floor.is_some_and(|floor| floor.request > current.request_in_force() || floor.limit > limit)
}

fn recover_from_oom(
    current: &ContainerResource<'_>,
    recommended: Option<&SourceRecommendation>,
    towards_recommendation: Option<Quantity>,
    resting: Option<ResourceTarget>,
    findings: &mut TargetFindings,
) -> NextTarget {
    let in_force = current.request_in_force().unwrap_or_default();
    // An urgent move skips the canary, so it must not carry a decrease along.
    let raise = towards_recommendation.filter(|request| *request > in_force);
    if let Some(next) = first_allowed(current, recommended, [raise, Some(in_force)], findings) {
        return NextTarget { begins_as: MoveState::Urgent, ..next };
    }
    // A larger request has been refused, but a larger limit needs no room.
    let is_limit_refused = current.state.last_backoff().is_some_and(RevertBackoff::is_limit_refused);
    let least_limit = current.state.floors().after_shortage().and_then(|floor| floor.limit);
    match resting {
        Some(target) if !is_limit_refused && target.least_limit < least_limit => NextTarget {
            target: Some(ResourceTarget { least_limit, ..target }),
            begins_as: MoveState::Urgent,
            ends_backoff: false,
        },
        _ => NextTarget::on_trial(resting),
    }
}

/// The first of `requests` that, once lifted to the floors, no backoff rules out.
fn first_allowed(
    current: &ContainerResource<'_>,
    recommended: Option<&SourceRecommendation>,
    requests: [Option<Quantity>; 2],
    findings: &mut TargetFindings,
) -> Option<NextTarget> {
    for request in requests.into_iter().flatten() {
        let target =
            above_floors(current, request, recommended.is_some_and(|recommended| recommended.may_fall), findings);
        let Some(reverted) = backoff_against(current, &target) else {
            return Some(NextTarget::on_trial(Some(target)));
        };
        // A refusal is about one value, so a person who has fixed another need not wait.
        let backoff = &reverted.backoff;
        let was_refused = matches!(backoff.reason, Reason::AdmissionRejected | Reason::Unschedulable);
        if was_refused && recommended.is_some_and(|fixed| is_another_choice(current, fixed, &target, reverted)) {
            return Some(NextTarget { ends_backoff: true, ..NextTarget::on_trial(Some(target)) });
        }
        let detail = format!("{}; not tried again before {}", backoff.message, backoff.retry_at);
        findings.blockers.push(backoff.reason.because(detail));
        findings.lasts_until(backoff.retry_at);
    }
    None
}

/// Whether a policy now fixes another request than the one that led to the revert.
fn is_another_choice(
    current: &ContainerResource<'_>,
    recommended: &SourceRecommendation,
    target: &ResourceTarget,
    reverted: &RevertBackoff,
) -> bool {
    let fixed = current.rules.bound(recommended.recommendation.request, current.resource);
    if !recommended.is_exact || fixed == reverted.request || target.request == reverted.request {
        return false;
    }
    if current.rules.tuning.max_step_percent.is_none() {
        return true;
    }
    // What was refused may have been one step on the way to the same request.
    if reverted.decrease { fixed > reverted.request } else { fixed < reverted.request }
}

/// The running backoff of a revert, if `target` moves the same way as what was reverted.
fn backoff_against<'a>(current: &ContainerResource<'a>, target: &ResourceTarget) -> Option<&'a RevertBackoff> {
    let reverted = current.state.running_backoff(current.context.now)?;
    let in_force = current.state.target().or(current.template.request.map(ResourceTarget::at));
    let is_same_way = if reverted.decrease {
        is_decrease(in_force, target)
    } else {
        in_force.is_none_or(|in_force| target.request > in_force.request)
    };
    is_same_way.then_some(reverted)
}

fn above_floors(
    current: &ContainerResource<'_>,
    asked: Quantity,
    may_fall: bool,
    findings: &mut TargetFindings,
) -> ResourceTarget {
    let (name, resource, floors) = (current.name, current.resource, current.state.floors());
    let mut request = floors.lift(asked);
    if let Some(declared) = current.fitted_from {
        // Above the declared request, a floor would take replicas away.
        request = request.min(asked.max(declared));
    }
    // In a Guaranteed pod, a floor under the limit is one under the request too.
    let is_guaranteed = current.context.keeps_guaranteed();
    let least = |floor: &Floor| if is_guaranteed { floor.request.max(floor.limit) } else { floor.request };
    let highest = floors.iter().filter_map(least).max().unwrap_or_default();
    if highest > asked
        && (request == highest || current.fitted_from.is_none())
        && let Some(floor) = floors.iter().filter(|floor| least(floor) == Some(highest)).max_by_key(|floor| floor.until)
    {
        let detail = format!("{name} {resource} stays at {highest} or more until {}", floor.until);
        findings.trims.push(floor.cause.because(detail));
    }
    let least_limit = least_limit::for_request(current, request, may_fall);
    let is_for_hpa = least_limit.is_some() && least_limit == least_limit::for_average_value(current);
    if is_guaranteed
        && is_for_hpa
        && let Some(limit) = least_limit.filter(|limit| *limit > request.max(highest))
    {
        let detail = format!(
            "{name} {resource} stays at {limit}, so that it can pass its HPA's averageValue; a lower one frees more"
        );
        findings.trims.push(Reason::HPAHold.because(detail));
    } else if is_guaranteed
        && current.memory_limit_follows_request()
        && let Some(limit) = least_limit.filter(|limit| *limit > request.max(highest))
    {
        let detail = format!("{name} memory stays at {limit}, which leaves room above its recent peak");
        findings.trims.push(Reason::MemoryPeak.because(detail));
    }
    ResourceTarget {
        request,
        least_limit,
        copies_pods: false,
        raise_only: current.rules.limits != LimitMode::Proportional,
        limit_needs_evidence: current.limit_needs_evidence(),
        fits_hpa: current.fitted_from.is_some(),
        limit_percent: current.rules.limit_percent(),
    }
}

/// The request that the recommendation justifies moving to now, if any.
fn step_towards(
    current: &ContainerResource<'_>,
    recommended: &SourceRecommendation,
    findings: &mut TargetFindings,
) -> Option<Quantity> {
    let ContainerResource { context, name, resource, rules, .. } = *current;
    let asked = recommended.recommendation.request;
    if !(rules.min..=rules.max).contains(&asked) {
        let bounded = rules.bound(asked, resource);
        let detail = format!("{name} {resource} is bounded to {bounded} by the policy's min or max");
        findings.trims.push(Reason::PolicyBound.because(detail));
    }
    if Some(asked) < current.request_in_force() {
        findings.trims.extend(recommended.held_by.clone());
    }
    // A person who edits an HPA expects the request to follow.
    let change = current
        .change
        .filter(|change| current.fitted_from.is_none() || Some(change.started_at) >= context.hpa_changed_at);
    let mut cooldown = recommended.cooldown(context.settings());
    if recommended.follows_load && current.state.is_on_trial() {
        // Each move starts the observation afresh.
        cooldown = cooldown.max(Span(context.settings().observe.0 + context.time_to_start().0));
    }
    let cooldown_ends = change.map(|change| change.started_at + cooldown);
    let cooling_until = cooldown_ends.filter(|ends| context.now < *ends);
    match decide(recommended, &rules, resource, current.request_in_force(), cooling_until) {
        Decision::Stay => None,
        Decision::Move(goal) => Some(within_max_step(current, goal, findings)),
        // The wait to name is the longest, and asking for the decrease brings that one to light.
        Decision::CoolUntil(until) if is_kept_up_beyond(current, until) => Some(rules.bound(asked, resource)),
        Decision::CoolUntil(until) => {
            findings.lasts_until(until);
            findings.trims.push(Reason::Cooldown.because(format!("{name} {resource} may fall again at {until}")));
            None
        }
    }
}

/// Whether a floor or a revert backoff rules out any decrease until after `time`.
fn is_kept_up_beyond(current: &ContainerResource<'_>, time: Time) -> bool {
    let mut floors = current.state.floors().iter();
    floors.any(|floor| floor.until > time && floor.request >= current.request_in_force())
        || current.state.running_backoff(time).is_some_and(|reverted| reverted.decrease)
}

/// Steps are measured from the running pods, so that each starts only when the last has reached them.
fn within_max_step(current: &ContainerResource<'_>, goal: Quantity, findings: &mut TargetFindings) -> Quantity {
    let (Some(percent), Some(in_force)) = (current.rules.tuning.max_step_percent, current.request_in_force()) else {
        return goal;
    };
    let is_under_way = current.change.is_some_and(|change| change.settled_at.is_none());
    let start = match current.state.latest_move().and_then(|latest| latest.from) {
        Some(from) if is_under_way => from.request,
        _ => current.running.and_then(|running| running.request).unwrap_or(in_force),
    };
    let unit = current.resource.unit();
    let longest_step = start.scale_down(percent.into(), 100).max(unit);
    let lowest = (start - longest_step).round_up(unit).min(start);
    let highest = (start + longest_step).round_down(unit).max(start);
    let capped = goal.clamp(lowest, highest).clamp(in_force.min(goal), in_force.max(goal));
    if capped != goal {
        let detail = format!("{} {} moves at most {percent}% at a time", current.name, current.resource);
        findings.trims.push(Reason::MaxStep.because(detail));
    }
    capped
}
