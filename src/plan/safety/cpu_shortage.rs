//! Two answers to a lack of CPU that cannot wait for the recommendation, which follows days of usage.

use super::regression::symptom_duration;
use crate::api::policy::{LimitMode, Mode};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::Resource::Cpu;
use crate::base::schedule::Span;
use crate::model::pod::Pod;
use crate::model::pod_resources::Container;
use crate::model::pod_status::START_UP;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::effects::Effects;
use crate::plan::hold::Hold;
use crate::plan::observed::signals::{Signals, Streak};
use crate::plan::state::floors::Floor;
use crate::plan::state::group::GroupState;
use crate::plan::state::resource::ResourceState;

const LASTING_THROTTLING: Span = Span::minutes(10);
const THROTTLED_LIMIT_PERCENT: i64 = 150;
const THROTTLING_FLOOR_LASTS: Span = Span::days(14);

/// A release's first day includes its first daily peak.
const RELEASE_IS_NEW_FOR: Span = Span::days(1);
const REQUEST_OVER_USAGE_PERCENT: i64 = 110;
/// By then the median of the last hour has taken the recommendation up too, if the usage has lasted.
const RELEASE_FLOOR_LASTS: Span = Span::minutes(90);

struct Running<'a> {
    pod: &'a Pod,
    container: &'a Container,
    declared: &'a Container,
    signals: &'a Signals,
}

pub fn answer(context: &Context<'_>, group: &mut GroupState, effects: &mut Effects) {
    if !context.is_measured() || context.settings().mode < Mode::Initial || context.workload.is_paused() {
        return;
    }
    for ManagedPod { pod, resources, declared } in context.managed_pods.iter().filter(|managed| !managed.pod.is_skipped)
    {
        for (container, declared) in resources.long_running().zip(declared.long_running()) {
            let name = &container.name;
            let Some(signals) = context.signals(pod, name) else { continue };
            let is_short = signals.throttled.is_some() || signals.above_request.cpu.is_some();
            if is_short && context.workload.sizes_container(name) && Hold::on(context.workload, name, Cpu).is_none() {
                let running = Running { pod, container, declared, signals };
                relieve_throttling(context, &running, group.get_mut(name, Cpu), effects);
                follow_release(context, &running, group.get_mut(name, Cpu));
            }
        }
    }
}

/// A program that works in bursts is throttled far below its limit, so a larger request would not help it.
fn relieve_throttling(context: &Context<'_>, running: &Running<'_>, state: &mut ResourceState, effects: &mut Effects) {
    let (pod, name) = (running.pod, &running.container.name);
    let (Some(limit), Some(declared)) = (running.container.resources.limits.cpu, running.declared.resources.limits.cpu)
    else {
        return;
    };
    let since = (pod.started_at(name) + START_UP).max(pod.resized_at(Cpu).unwrap_or_default());
    let rules = context.settings().rules(name, Cpu);
    if rules.limits == LimitMode::Keep || !Streak::has_lasted(running.signals.throttled, since, LASTING_THROTTLING) {
        return;
    }
    let raised = limit.scale_up(THROTTLED_LIMIT_PERCENT, 100).min(rules.highest_limit(declared));
    if raised > limit && Some(raised) > state.floors().limit() {
        let (cause, until) = (Reason::LastingThrottling, context.now + THROTTLING_FLOOR_LASTS);
        state.raise_floor(Floor { cause, request: None, limit: Some(raised), until });
        let what =
            format!("{name} in {} was heavily throttled at its limit of {limit} for {LASTING_THROTTLING}", pod.name);
        effects.record_event(cause.because(what));
    }
}

/// A release can be a new program, of which the history says nothing.
fn follow_release(context: &Context<'_>, running: &Running<'_>, state: &mut ResourceState) {
    let (pod, name) = (running.pod, &running.container.name);
    let Some(released_at) = context.released_at.filter(|at| context.now < *at + RELEASE_IS_NEW_FOR) else { return };
    let since = released_at.max(pod.resized_at(Cpu).unwrap_or_default());
    if !Streak::has_lasted(running.signals.above_request.cpu, since, symptom_duration(context)) {
        return;
    }
    let mut needed = running.signals.cpu.scale_up(REQUEST_OVER_USAGE_PERCENT, 100);
    // What a start takes is no sign of what the program needs, so that only takes back a decrease.
    if context.now < pod.started_at(name) + START_UP {
        needed = needed.min(running.declared.resources.requests.cpu.unwrap_or(Quantity::ZERO));
    }
    let request = Some(context.settings().rules(name, Cpu).bound(needed, Cpu));
    let in_force = state.target().map(|target| target.request).or(running.container.resources.requests.cpu);
    let provided = in_force.max(state.floors().request());
    if needed > Quantity::ZERO && request > provided.map(|provided| provided.scale_up(REQUEST_OVER_USAGE_PERCENT, 100))
    {
        let until = context.now + RELEASE_FLOOR_LASTS;
        state.raise_floor(Floor { cause: Reason::NewRelease, request, limit: None, until });
    }
}
