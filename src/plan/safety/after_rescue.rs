//! What the leader makes of a rescue: it counts as the OOM kill that it prevented, but with the true peak known.

use super::revert::{Scope, revert};
use crate::api::agent::ALARM_PERCENT;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::RequestLimit;
use crate::base::resources::Resource::Memory;
use crate::base::schedule::Span;
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::observed::signals::Peak;
use crate::plan::pods::recent_rescue;
use crate::plan::state::floors::LIMIT_OVER_PEAK_PERCENT;
use crate::plan::state::group::GroupState;
use crate::plan::state::resource::ResourceState;

/// A peak that has stood through two reports is taken as the end of the growth.
const PEAK_STANDS: Span = Span::seconds(25);

struct Rescued<'a> {
    pod: &'a Pod,
    resources: &'a PodResources,
    container: &'a str,
    peak: Peak,
}

pub fn follow(context: &Context<'_>, group: &mut GroupState, effects: &mut Effects) {
    for pod in context.pods.as_evidence_of_need() {
        let (Some(rescue), Ok(resources)) = (recent_rescue(pod, context.now), pod.resources.as_deref()) else {
            continue;
        };
        for container in rescue.containers.iter().filter(|name| context.workload.sizes_container(name)) {
            if let Some(peak) = context.signals(pod, container).and_then(|signals| signals.peak) {
                provide(context, group, &Rescued { pod, resources, container, peak }, effects);
            }
        }
    }
}

fn provide(context: &Context<'_>, group: &mut GroupState, rescued: &Rescued<'_>, effects: &mut Effects) {
    let (name, used) = (rescued.container, rescued.peak.amount.round_up(Quantity::MIB));
    let outgrows =
        |limit: Option<Quantity>| limit.is_some_and(|limit| used >= limit.scale_down(ALARM_PERCENT as i64, 100));
    let what_happened = format!("{name} in {} was rescued, and peaked at {used}", rescued.pod.name);
    let was_lowered = group.get(name, Memory).watched_move().is_some_and(|latest| latest.is_decrease());
    if was_lowered && outgrows(without_rescue(context, group, rescued).limit) {
        let cause = Reason::RescueNeeded.because(format!("{what_happened} after its memory was lowered"));
        revert(context, group, &cause, Scope::Decreases { blamed: Some(Memory) }, effects);
    }
    let at_target = without_rescue(context, group, rescued);
    let state = group.get_mut(name, Memory);
    let floor =
        state.floors().after_shortage().map(|floor| RequestLimit { request: floor.request, limit: floor.limit });
    let floor = floor.unwrap_or_default();
    if !outgrows(at_target.limit) && floor.limit.is_none() {
        // A false alarm: the growth stopped well inside the limit that every pod has.
        return;
    }

    if state.was_limit_raised_before(rescued.pod.started_at(name)) && at_target.limit.is_some_and(|limit| used < limit)
    {
        // It has absorbed the last raise, and would not have been killed. Only this pod keeps the rescue's limit.
        return;
    }

    let mut request = None;
    let growth_ends = rescued.peak.rose_at + PEAK_STANDS;
    if has_died_since(rescued) {
        // A leak that ran to its death says nothing about the request.
    } else if rescued.pod.is_active() && context.now < growth_ends {
        effects.requeue_at(growth_ends);
    } else {
        let needed = context.settings().rules(name, Memory).bound(used, Memory);
        let provided = floor.request.max(at_target.request).unwrap_or_default();
        request = (needed > provided.scale_up(105, 100)).then_some(needed);
    }
    // While the growth lasts the limit rises in steps, since each is a resize of every pod.
    let needs_limit = outgrows(at_target.limit) && (floor.limit.is_none() || outgrows(floor.limit));
    if request.is_some() || needs_limit {
        let limit = used.scale_up(LIMIT_OVER_PEAK_PERCENT, 100).round_up(Quantity::MIB).min(Quantity::LARGEST);
        state.escalate();
        state.raise_memory_floor(Reason::RescuePeak, RequestLimit { request, limit: Some(limit) }, context.now);
    }
    if request.is_some() || floor.limit.is_none() {
        effects.record_event(Reason::RescuePeak.because(what_happened));
    }
}

fn has_died_since(Rescued { pod, container, .. }: &Rescued<'_>) -> bool {
    let (Some(rescue), Some(status)) = (&pod.rescue, pod.status.container(container)) else { return false };
    let was_killed = status.kill.and_then(|kill| kill.at).is_some_and(|at| at >= rescue.at);
    was_killed || status.running_since.is_some_and(|since| since > rescue.at)
}

/// What the container would have without the rescue. A target that copies the running pods copies rescued ones too.
fn without_rescue(context: &Context<'_>, group: &GroupState, rescued: &Rescued<'_>) -> RequestLimit {
    let name = rescued.container;
    let declared = context.baseline.declared_running_pod(context.workload, rescued.pod, rescued.resources);
    let sized = context.size_unconstrained(&declared, &declared, &group.collect_targets(ResourceState::chosen_target));
    RequestLimit {
        request: sized.container(name).and_then(|container| container.resources.requests.memory),
        limit: sized.enforced_memory_limit(name).map(|limit| sized.memory_within(name, limit)),
    }
}
