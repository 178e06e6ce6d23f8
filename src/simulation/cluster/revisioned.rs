//! The StatefulSet and DaemonSet controllers. Each keeps one pod in every slot, which is an ordinal or a node, and
//! tells an outdated pod by its `controller-revision-hash` label alone.

use serde_json::{Value, json};

use super::Cluster;
use super::controllers::{child_metadata, is_same_template, pod_from_template};
use super::scheduler::pinned_node;
use crate::simulation::log::Actor;
use crate::simulation::objects::{Object, REVISION_LABEL, count, is_ready, is_terminating, name, plural, text};

pub fn sync(cluster: &mut Cluster, workload: &Value) -> Vec<Value> {
    let is_daemon_set = workload["kind"] == "DaemonSet";
    let revision = current_revision(cluster, workload);
    let label = if is_daemon_set { text(&revision["metadata"]["labels"][REVISION_LABEL]) } else { name(&revision) };
    let slots: Vec<String> = if is_daemon_set {
        cluster.objects.all("nodes").iter().map(|node| name(node).into()).collect()
    } else {
        (0..count(&workload["spec"]["replicas"])).map(|ordinal| format!("{}-{ordinal}", name(workload))).collect()
    };
    let slot_of = |pod: &Value| pinned_node(pod).unwrap_or(name(pod)).to_owned();
    let is_outdated = |pod: &Value| pod["metadata"]["labels"][REVISION_LABEL] != label;

    let pods = cluster.objects.owned_by("pods", workload);
    for pod in pods.iter().filter(|pod| !slots.contains(&slot_of(pod))) {
        cluster.terminate_pod(Actor::Controller, pod);
    }
    let empty_slots: Vec<&String> =
        slots.iter().filter(|slot| !pods.iter().any(|pod| slot_of(pod) == **slot)).collect();

    // One pod at a time, and only while those that have been replaced are Ready.
    let is_waiting = pods.iter().any(|pod| is_terminating(pod) || (!is_outdated(pod) && !is_ready(pod)));
    if workload["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        && empty_slots.is_empty()
        && !is_waiting
        && let Some(pod) = pods.iter().rev().find(|pod| is_outdated(pod))
    {
        cluster.terminate_pod(Actor::Rollout, pod);
    }

    let updated = pods.iter().filter(|pod| !is_outdated(pod) && !is_terminating(pod)).count();
    let mut status = if is_daemon_set {
        json!({"desiredNumberScheduled": slots.len(), "currentNumberScheduled": pods.len(), "updatedNumberScheduled": updated})
    } else {
        json!({"replicas": pods.len(), "updatedReplicas": updated})
    };
    status["observedGeneration"] = workload["metadata"]["generation"].clone();
    if workload["status"] != status {
        cluster.edit(Actor::Controller, &plural(workload), name(workload), |workload| workload["status"] = status);
    }
    empty_slots.iter().map(|slot| pod_for_slot(workload, slot, label)).collect()
}

/// A template that comes back gets its old ControllerRevision, with the next number.
fn current_revision(cluster: &mut Cluster, workload: &Value) -> Object {
    let revisions = cluster.objects.owned_by("controllerrevisions", workload);
    let latest = revisions.iter().map(|revision| count(&revision["revision"])).max().unwrap_or(0);
    let template = &workload["spec"]["template"];
    match revisions.iter().find(|revision| is_same_template(template, &revision["data"]["spec"]["template"])) {
        Some(revision) if revision["revision"] == latest => revision.clone(),
        Some(revision) => cluster.edit(Actor::Controller, "controllerrevisions", name(revision), |revision| {
            revision["revision"] = (latest + 1).into();
        }),
        None => {
            let hash = format!("{:05}", cluster.resource_version);
            let (mut metadata, mut template) = (child_metadata(workload), template.clone());
            metadata["name"] = format!("{}-{hash}", name(workload)).into();
            let label = if workload["kind"] == "DaemonSet" { REVISION_LABEL } else { "controller.kubernetes.io/hash" };
            metadata["labels"][label] = hash.into();
            template["$patch"] = "replace".into();
            let revision =
                json!({"metadata": metadata, "revision": latest + 1, "data": {"spec": {"template": template}}});
            cluster.create(Actor::Controller, "controllerrevisions", revision)
        }
    }
}

pub fn pod_for_slot(workload: &Value, slot: &str, revision_label: &str) -> Value {
    let mut pod = pod_from_template(workload);
    pod["metadata"]["labels"][REVISION_LABEL] = revision_label.into();
    if workload["kind"] == "DaemonSet" {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [slot]}]});
        pod["spec"]["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    } else {
        pod["metadata"]["name"] = slot.into();
    }
    pod
}
