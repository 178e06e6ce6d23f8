//! Whether an increase is what keeps a pod Pending.
//!
//! The scheduler's message cannot tell. It counts "Insufficient cpu" over all nodes, and checks resources before
//! affinity and volumes, so it says that about nodes where the pod could never have run.

use super::baseline::declared_pod;
use super::pass::{Pass, is_decrease};
use crate::api::workload_size::MoveState;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::model::node::{Room, covers};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::sizing::{Constraints, Job, size};

/// Room that comes free on a node wakes no workload.
const LOOK_AGAIN: Span = Span::seconds(30);

/// The cause for a revert, if the raised `resource` keeps the pod Pending. A node autoscaler first gets time to add room.
pub fn check(pass: &mut Pass<'_>, pod: &Pod, resource: Resource) -> Option<Note> {
    let since = pod.status.unschedulable[resource].filter(|_| pod.is_active() && pod.node.is_none())?;
    let patience = pass.time_to_start();
    if !pass.has_come(since.max(pod.sized_at()) + patience) {
        return None;
    }
    let resources = pod.resources.as_deref().ok()?;
    let (old, new) = (requests_before_increases(pass, pod, resources), resources.requests());
    let siblings = pass.pods.iter().filter(|other| !other.is_finished()).filter_map(|other| other.node.as_deref());
    let free = pass.subject.cluster.nodes.free_room_for(pod.scheduling.as_deref()?, siblings);
    let fits_new_size = free.iter().any(|room| covers(room, &new));
    let fits_only_old_size = free.iter().any(|room| covers(room, &old) && room[resource] < new[resource]);
    if fits_new_size || !fits_only_old_size {
        pass.wake_at(Some(pass.now + LOOK_AGAIN));
        return None;
    }
    let detail = format!("no node has had room for the raised {resource} of {} for {patience}", pod.name);
    Some(Reason::Unschedulable.because(detail))
}

/// What the pod would ask of a node if every increase that can still be reverted were.
fn requests_before_increases(pass: &Pass<'_>, pod: &Pod, resources: &PodResources) -> Room {
    let mut targets = pass.status.target.clone();
    for (name, resource, moved) in pass.status.moves.iter() {
        let is_increase = targets.get(name, resource).is_some_and(|aim| !is_decrease(moved.from, aim));
        if is_increase && moved.state != MoveState::Withdrawn {
            targets.put(name, resource, moved.from);
        }
    }
    let subject = pass.subject;
    let declared = declared_pod(subject, &pass.status, resources, pod.declared.as_deref());
    let constraints = Constraints { features: subject.cluster.features, ..Constraints::default() };
    let job = Job {
        pod: &declared,
        declared: &declared,
        targets: &targets,
        settings: &subject.settings,
        constraints: &constraints,
    };
    size(&job).resources.requests()
}
