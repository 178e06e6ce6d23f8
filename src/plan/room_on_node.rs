//! How far a running pod can grow on its own node.

use crate::model::node::{Nodes, Room};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;

/// The most that the pod may request after a resize from `present`, if other resizes are about to take `promised` of
/// its node. `None` if the node is unknown.
pub fn most_requests(nodes: &Nodes, pod: &Pod, present: &PodResources, promised: Room) -> Option<Room> {
    let free = nodes.free(pod.node.as_deref()?)?;
    let (footprint, requested) = (pod.footprint(), present.requests());
    let actual = pod.actual_resources().map_or(requested, |actual| actual.requests());
    Some(Room::from_fn(|resource| {
        if free[resource] > promised[resource] {
            footprint[resource] + (free[resource] - promised[resource])
        } else {
            // While a resize moves requests from one container to another, the footprint has the larger value of each.
            // The kubelet never granted that sum, so a full node may not have it.
            requested[resource].max(actual[resource])
        }
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{quantity, spec};
    use crate::model::meta::Meta;
    use crate::model::node::{Node, Tenancy};

    /// For a pod that is alone on its node, in the middle of moving 100m from `side` to `app`.
    fn most_cpu(allocatable: &str, promised: &str) -> String {
        let status = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
        let statuses = [status("app", "200m"), status("side", "200m")];
        let mut object = json!({"spec": spec("app 300m; side 100m"), "status": {"containerStatuses": statuses}});
        object["spec"]["nodeName"] = "node".into();
        let pod = Pod::digest(&Meta::default(), &object);
        let node = json!({"status": {"allocatable": {"cpu": allocatable, "memory": "1Gi"}}});
        let mut nodes = Nodes::default();
        nodes.set("node", Node::digest(&Meta::default(), &node));
        nodes.charge(&Tenancy::of(&pod).unwrap());
        let promised = Room { cpu: quantity(promised), ..Room::default() };
        most_requests(&nodes, &pod, pod.resources.as_ref().unwrap(), promised).unwrap().cpu.to_string()
    }

    #[test]
    fn a_resize_between_containers_earns_no_room_that_the_node_lacks() {
        assert_eq!(most_cpu("400m", "0"), "400m");
        assert_eq!(most_cpu("600m", "200m"), "400m");
        assert_eq!(most_cpu("600m", "0"), "600m");
        assert_eq!(most_cpu("600m", "50m"), "550m");
    }
}
