//! Whether an increase is what keeps a pod Pending.
//!
//! The scheduler's message cannot tell. It counts "Insufficient cpu" over all nodes, and checks resources before
//! affinity and volumes, so it says that about nodes where the pod could never have run.

use super::exposure::{Exposure, Finding};
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::model::node::{Room, covers};
use crate::plan::context::Context;
use crate::plan::state::group::GroupState;

/// Room that comes free on a node requeues no workload.
const CHECK_AGAIN: Span = Span::seconds(30);

pub fn check(context: &Context<'_>, group: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let (pod, resource) = (exposure.pod, exposure.resource);
    let since = pod.status.unschedulable.as_ref().and_then(|since| since[resource]);
    let (Some(since), Some(scheduling)) = (since, &pod.scheduling) else {
        return Finding::Nothing;
    };
    if !pod.is_active() || pod.node.is_some() {
        return Finding::Nothing;
    }
    // A node autoscaler first gets time to add room.
    let patience = context.time_to_start();
    let deadline = since.max(pod.sized_at()) + patience;
    if context.now < deadline {
        return Finding::UndecidedUntil(deadline);
    }
    let (old, new) = (requests_before_increases(context, group, exposure), exposure.pod_resources.requests());
    let sibling_nodes = context.whole().pods.unfinished().filter_map(|sibling| sibling.node.as_deref());
    let free = context.workload.cluster.nodes.free_room_for(scheduling, sibling_nodes);
    let fits_new_size = free.iter().any(|room| covers(room, &new));
    let fits_only_old_size = free.iter().any(|room| covers(room, &old) && room[resource] < new[resource]);
    if fits_new_size || !fits_only_old_size {
        return Finding::UndecidedUntil(context.now + CHECK_AGAIN);
    }
    let detail = format!("no node has had room for the raised {resource} of {} for {patience}", pod.name);
    Finding::Harm(Reason::Unschedulable.because(detail))
}

/// What the pod would ask of a node if every increase that can still be reverted were.
fn requests_before_increases(context: &Context<'_>, group: &GroupState, exposure: &Exposure<'_>) -> Room {
    let targets = group.collect_targets(|state| match state.watched_move() {
        Some(latest) if !latest.is_decrease() => latest.from,
        _ => state.target(),
    });
    let declared = context.baseline.declared_pod(exposure.pod_resources, exposure.pod.declared.as_deref());
    context.size_unconstrained(&declared, &declared, &targets).requests()
}
