//! A pod that moves between the groups of `by: PodLabel`, as in a failover. It gets more CPU at once, and less only after the
//! cooldown, since the role may come back.

use crate::api::size::Targets;
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::state::group::GroupState;

/// After this, a raise takes its turn like any other.
const PROMOTION_IS_URGENT_FOR: Span = Span::minutes(10);

/// The requests of its new role that are above those that the pod has.
pub fn promotion_targets(context: &Context<'_>, group: &GroupState, pod: &ManagedPod<'_>) -> Targets {
    if !context.is_role() || joined_at(context, pod.pod).is_none_or(|at| context.now >= at + PROMOTION_IS_URGENT_FOR) {
        return Targets::default();
    }
    group.admission_targets().filter_map(|name, resource, target| {
        (pod.resources.container(name)?.resources.requests[resource] < Some(target.request)).then_some(*target)
    })
}

/// Until when the pod keeps the CPU that it came into its role with.
pub fn keeps_cpu_until(context: &Context<'_>, pod: &Pod) -> Option<Time> {
    Some(joined_at(context, pod)? + context.settings().cooldown).filter(|until| context.now < *until)
}

fn joined_at(context: &Context<'_>, pod: &Pod) -> Option<Time> {
    context.observed.took_role_at(pod).filter(|_| context.is_role())
}
