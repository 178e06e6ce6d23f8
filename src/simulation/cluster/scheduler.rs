//! Binds each pending pod to the node with the fewest pods, among those that have room for it.

use serde_json::{Value, json};

use super::Cluster;
use super::kubelet::set_condition;
use crate::base::resources::Resource;
use crate::simulation::log::Actor;
use crate::simulation::objects::{Object, Objects, is_terminating, name};
use crate::simulation::sizes::{footprint, requested, room_for};

/// The node that a DaemonSet has made this pod for.
pub fn pinned_node(pod: &Value) -> Option<&str> {
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str()
}

pub fn allowed_nodes(objects: &Objects, pod: &Value) -> Vec<Object> {
    let mut nodes = objects.all("nodes");
    nodes.retain(|node| pinned_node(pod).is_none_or(|pinned| pinned == name(node)));
    nodes
}

pub fn run(cluster: &mut Cluster) {
    for pod in cluster.objects.all("pods") {
        if pod["spec"]["nodeName"].is_null() && !is_terminating(&pod) {
            schedule(cluster, &pod);
        }
    }
}

fn schedule(cluster: &mut Cluster, pod: &Value) {
    let nodes = allowed_nodes(&cluster.objects, pod);
    let room = |node: &Value, resource| room_for(&cluster.objects, node, pod, resource, footprint);
    let lacks = |node: &Value, resource| room(node, resource) < requested(pod, resource);
    let fitting = nodes.iter().filter(|node| !Resource::ALL.into_iter().any(|resource| lacks(node, resource)));
    if let Some(node) = fitting.min_by_key(|node| cluster.objects.pods_on(name(node)).len()) {
        cluster.edit(Actor::Controller, "pods", name(pod), |pod| {
            pod["spec"]["nodeName"] = name(node).into();
            set_condition(pod, json!({"type": "PodScheduled", "status": "True"}));
        });
        return;
    }
    let mut shortages = Vec::new();
    for resource in Resource::ALL {
        let short_nodes = nodes.iter().filter(|node| lacks(node, resource)).count();
        if short_nodes > 0 {
            shortages.push(format!("{short_nodes} Insufficient {resource}"));
        }
    }
    let message = format!("0/{} nodes are available: {}.", cluster.objects.all("nodes").len(), shortages.join(", "));
    cluster.edit(Actor::Controller, "pods", name(pod), |pod| {
        let reason = "Unschedulable";
        set_condition(pod, json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message}));
    });
}
