//! A pod that podfit's increase may be keeping Pending, though some node seems to have room for it.
//!
//! podfit does not model every scheduling rule. The zone of a volume, for one, can keep a pod off the only nodes that
//! have room for its increase. That is no reason to revert the workload, so only this pod gives the increase up.

use crate::base::schedule::Time;
use crate::model::node::covers;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::state::group::GroupState;

/// From when a pod that the scheduler has found no room for counts as stuck.
pub fn stuck_at(context: &Context<'_>, pod: &ManagedPod<'_>) -> Option<Time> {
    let unschedulable = pod.pod.status.unschedulable.as_deref()?;
    let since = unschedulable.cpu.max(unschedulable.memory).filter(|_| pod.pod.node.is_none())?;
    Some(since.max(pod.pod.created) + context.time_to_start())
}

/// Whether the pod is stuck, and some node has room for its declared requests but not for the target.
pub fn needs_declared_requests(context: &Context<'_>, group: &GroupState, pod: &ManagedPod<'_>) -> bool {
    let (Some(scheduling), Some(stuck_at)) = (&pod.pod.scheduling, stuck_at(context, pod)) else { return false };
    if context.now < stuck_at {
        return false;
    }
    let wanted = context.size_unconstrained(&pod.declared, &pod.declared, &group.admission_targets()).requests();
    let sibling_nodes = context.whole().pods.unfinished().filter_map(|sibling| sibling.node.as_deref());
    let free = context.workload.cluster.nodes.free_room_for(scheduling, sibling_nodes);
    // With no room for the target anywhere, the increase is reverted for the whole workload instead.
    free.iter().any(|room| covers(room, &wanted))
        && free.iter().any(|room| covers(room, &pod.declared.requests()) && !covers(room, &wanted))
}
