//! The Deployment and ReplicaSet controllers. A rollout surges by one pod, and lets none be unavailable.

use serde_json::{Value, json};

use super::Cluster;
use super::controllers::{child_metadata, is_same_template, pod_from_template};
use crate::simulation::log::Actor;
use crate::simulation::objects::{Object, count, is_ready, is_terminating, name, uid};

const MAX_SURGE: i64 = 1;
const REVISION_HISTORY_LIMIT: usize = 2;

pub fn sync(cluster: &mut Cluster, deployment: &Value) -> Vec<Value> {
    let is_paused = deployment["spec"]["paused"] == true;
    let mut current = current_replica_set(cluster, deployment);
    if current.is_none() && !is_paused {
        current = Some(create_replica_set(cluster, deployment));
    }
    if let Some(current) = &current {
        copy_annotations(cluster, deployment, current);
    }
    match &current {
        Some(current) if !is_paused => roll(cluster, deployment, current),
        _ => scale_while_paused(cluster, deployment, current.as_deref()),
    }

    let (mut wanted_pods, mut replicas, mut updated) = (Vec::new(), 0, 0);
    for set in replica_sets(cluster, deployment) {
        let is_current = current.as_ref().is_some_and(|current| uid(current) == uid(&set));
        let actor = if is_current || is_paused { Actor::Controller } else { Actor::Rollout };
        wanted_pods.extend(sync_replica_set(cluster, &set, actor));
        let pods = active_pods(cluster, &set).len();
        replicas += pods;
        if is_current {
            updated += pods;
        }
    }
    let generation = &deployment["metadata"]["generation"];
    let status = json!({"observedGeneration": generation, "replicas": replicas, "updatedReplicas": updated});
    if deployment["status"] != status {
        cluster.edit(Actor::Controller, "deployments", name(deployment), |deployment| deployment["status"] = status);
    }
    wanted_pods
}

/// Oldest first.
fn replica_sets(cluster: &Cluster, deployment: &Value) -> Vec<Object> {
    cluster.objects.owned_by("replicasets", deployment)
}

/// If several have the Deployment's template, the real controller also takes the oldest.
pub fn current_replica_set(cluster: &Cluster, deployment: &Value) -> Option<Object> {
    let mut sets = replica_sets(cluster, deployment).into_iter();
    sets.find(|set| is_same_template(&deployment["spec"]["template"], &set["spec"]["template"]))
}

fn create_replica_set(cluster: &mut Cluster, deployment: &Value) -> Object {
    let hash = format!("{:05}", cluster.resource_version);
    let (mut metadata, mut template) = (child_metadata(deployment), deployment["spec"]["template"].clone());
    metadata["name"] = format!("{}-{hash}", name(deployment)).into();
    template["metadata"]["labels"]["pod-template-hash"] = hash.into();
    let set = json!({"kind": "ReplicaSet", "metadata": metadata, "spec": {"replicas": 0, "template": template}});
    cluster.create(Actor::Rollout, "replicasets", set)
}

/// The real controller never removes one that it has copied.
fn copy_annotations(cluster: &mut Cluster, deployment: &Value, set: &Value) {
    let mut annotations = set["metadata"]["annotations"].clone();
    for (key, value) in deployment["metadata"]["annotations"].as_object().into_iter().flatten() {
        annotations[key] = value.clone();
    }
    if annotations != set["metadata"]["annotations"] {
        cluster.edit(Actor::Controller, "replicasets", name(set), |set| set["metadata"]["annotations"] = annotations);
    }
}

fn wanted(controller: &Value) -> i64 {
    count(&controller["spec"]["replicas"])
}

fn scale(cluster: &mut Cluster, set: &Value, replicas: i64) {
    if wanted(set) != replicas {
        cluster.edit(Actor::Controller, "replicasets", name(set), |set| set["spec"]["replicas"] = replicas.into());
    }
}

fn roll(cluster: &mut Cluster, deployment: &Value, current: &Value) {
    let mut old_sets = replica_sets(cluster, deployment);
    old_sets.retain(|set| uid(set) != uid(current));
    let old_replicas: i64 = old_sets.iter().map(|set| wanted(set)).sum();
    let room = wanted(deployment) + MAX_SURGE - old_replicas;
    scale(cluster, current, room.max(wanted(current)).min(wanted(deployment)));

    // Old pods go as new ones become Ready, and those that are not Ready go first.
    let ready = |cluster: &Cluster, set: &Value| active_pods(cluster, set).iter().filter(|pod| is_ready(pod)).count();
    let mut surplus = old_replicas + ready(cluster, current) as i64 - wanted(deployment);
    old_sets.sort_by_key(|set| ready(cluster, set) as i64 >= wanted(set));
    for set in &old_sets {
        let removed = surplus.clamp(0, wanted(set));
        scale(cluster, set, wanted(set) - removed);
        surplus -= removed;
    }

    old_sets.retain(|set| wanted(set) == 0 && cluster.objects.owned_by("pods", set).is_empty());
    for set in old_sets.iter().rev().skip(REVISION_HISTORY_LIMIT) {
        cluster.delete(Actor::Controller, "replicasets", name(set));
    }
}

/// The real controller shares a change out when several ReplicaSets have pods. This one leaves that until the unpause.
fn scale_while_paused(cluster: &mut Cluster, deployment: &Value, current: Option<&Value>) {
    let sets = replica_sets(cluster, deployment);
    let active: Vec<&Object> = sets.iter().filter(|set| wanted(set) > 0).collect();
    match active[..] {
        [] => scale(cluster, current.unwrap_or(sets.last().unwrap()), wanted(deployment)),
        [only] => scale(cluster, only, wanted(deployment)),
        _ => {}
    }
}

fn active_pods(cluster: &Cluster, set: &Value) -> Vec<Object> {
    let mut pods = cluster.objects.owned_by("pods", set);
    pods.retain(|pod| !is_terminating(pod));
    pods
}

/// Returns a pod to create, if the ReplicaSet is short of any.
fn sync_replica_set(cluster: &mut Cluster, set: &Value, actor: Actor) -> Option<Value> {
    let mut pods = active_pods(cluster, set);
    pods.sort_by_key(|pod| !is_ready(pod));
    for pod in pods.iter().skip(wanted(set) as usize) {
        cluster.terminate_pod(actor, pod);
    }
    (pods.len() < wanted(set) as usize).then(|| pod_from_template(set))
}
