//! How much podfit may add to a new pod, given the room that is free on the nodes now. What it has to leave out, a resize
//! in place adds later, which can neither keep a pod Pending nor preempt another.

use crate::base::resources::Resource;
use crate::model::node::{Nodes, Room, covers, largest_of};
use crate::model::spec::PodTemplate;
use crate::sizing::NodeBound;

/// `least` is what the pod requests with none of podfit's increases, and `wanted` with all. `None` if it can have those.
pub(super) fn bound(nodes: &Nodes, pod: &PodTemplate, least: Room, wanted: Room, most_pods: i64) -> Option<NodeBound> {
    if pod.may_preempt {
        return without_preemption(nodes, pod, least, wanted, most_pods).map(|room| NodeBound::Free(vec![room]));
    }
    let rooms = || nodes.free_rooms(&pod.placement, true);
    let gets_new_node = nodes.can_grow() && !pod.placement.is_pinned();
    if gets_new_node || rooms().any(|room| covers(&room, &wanted)) {
        return None;
    }
    // A pod that has to wait for a node anyway should tell an autoscaler its whole size.
    let usable = largest_of(rooms().filter(|room| covers(room, &least)));
    (!usable.is_empty()).then_some(NodeBound::Free(usable))
}

/// The webhook does not know where the pod will go, or how many of its siblings are on their way.
fn without_preemption(nodes: &Nodes, pod: &PodTemplate, least: Room, wanted: Room, most_pods: i64) -> Option<Room> {
    let rooms: Vec<Room> = nodes.free_rooms(&pod.placement, false).filter(|room| covers(room, &least)).collect();
    let pods = if pod.placement.is_pinned() { 1 } else { most_pods.max(1) };
    let places = |room: &Room| {
        let fitting = Resource::ALL
            .into_iter()
            .filter_map(|resource| room[resource].millis().checked_div(wanted[resource].millis()));
        fitting.min().unwrap_or(pods).min(pods)
    };
    if !pod.has_other_placement_rules && rooms.iter().map(places).sum::<i64>() >= pods {
        return None;
    }
    // Then it must fit wherever it would have fitted without podfit.
    let share = Room::from_fn(|resource| {
        let spare = rooms.iter().map(|room| room[resource] - least[resource]).min().unwrap_or_default();
        least[resource] + spare.scale_down(1, pods)
    });
    (!covers(&share, &wanted)).then_some(share)
}
