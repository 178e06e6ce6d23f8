//! What the workload controllers share: making pods from a template, and backing off when one is refused.

use serde_json::{Value, json};

use super::{Cluster, deployment, revisioned};
use crate::base::schedule::Span;
use crate::clock;
use crate::simulation::log::Actor;
use crate::simulation::objects::{NAMESPACE, name, remove_field, text, uid, workload_of};

const LONGEST_BACKOFF: Span = Span::seconds(1000);

/// Gives every controller one turn. Returns the pods that they want, which have yet to pass admission.
pub fn run(cluster: &mut Cluster) -> Vec<Value> {
    if cluster.faults.are_controllers_down {
        return Vec::new();
    }
    let mut pods = Vec::new();
    for workload in cluster.objects.workloads() {
        if workload["kind"] == "Deployment" {
            pods.extend(deployment::sync(cluster, &workload));
        } else {
            pods.extend(revisioned::sync(cluster, &workload));
        }
    }
    pods.retain(|pod| match cluster.create_backoffs.get(text(&owner_of(pod)["uid"])).copied() {
        Some((failures, failed_at)) => cluster.wait_out(failed_at, Span(2).backoff(failures, LONGEST_BACKOFF)),
        None => true,
    });
    pods
}

/// Creates a pod that the webhook has answered for, or reports why that failed.
pub fn create(cluster: &mut Cluster, pod: Value) {
    let owner = owner_of(&pod).clone();
    let Err(why) = cluster.create_pod(pod) else {
        cluster.create_backoffs.remove(text(&owner["uid"]));
        return;
    };
    let (failures, failed_at) = cluster.create_backoffs.entry(text(&owner["uid"]).into()).or_default();
    *failures += 1;
    *failed_at = clock::now();

    let event_name = format!("{}.failed-create", text(&owner["name"]));
    let event = json!({
        "metadata": {"name": event_name, "namespace": NAMESPACE},
        "involvedObject": owner,
        "reason": "FailedCreate",
        "message": format!("Error creating: {why}"),
        "lastTimestamp": clock::now(),
    });
    if cluster.objects.get("events", &event_name).is_some() {
        cluster.update(Actor::Controller, "events", event);
    } else {
        cluster.create(Actor::Controller, "events", event);
    }
}

/// A pod that the workload's present template would give, for a dry run. `None` until its controller has seen that.
pub fn next_pod(cluster: &Cluster, workload: &Value) -> Option<Value> {
    match text(&workload["kind"]) {
        "Deployment" => deployment::current_replica_set(cluster, workload).map(|set| pod_from_template(&set)),
        "DaemonSet" => Some(revisioned::pod_for_slot(workload, name(&cluster.objects.all("nodes")[0]), "")),
        _ => Some(revisioned::pod_for_slot(workload, &format!("{}-0", name(workload)), "")),
    }
}

fn owner_of(pod: &Value) -> &Value {
    &pod["metadata"]["ownerReferences"][0]
}

/// The metadata of an object that `owner` makes.
pub(super) fn child_metadata(owner: &Value) -> Value {
    let reference = json!({"apiVersion": "apps/v1", "kind": owner["kind"], "name": name(owner), "uid": uid(owner), "controller": true});
    json!({"namespace": NAMESPACE, "labels": {"app": workload_of(&owner["spec"]["template"])}, "ownerReferences": [reference]})
}

pub(super) fn pod_from_template(owner: &Value) -> Value {
    let template = &owner["spec"]["template"];
    let mut metadata = child_metadata(owner);
    metadata["generateName"] = format!("{}-", name(owner)).into();
    metadata["labels"] = template["metadata"]["labels"].clone();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

/// Compares a workload's template with the copy in a ReplicaSet or a ControllerRevision.
pub(super) fn is_same_template(template: &Value, copy: &Value) -> bool {
    let mut metadata = copy["metadata"].clone();
    remove_field(&mut metadata["labels"], "pod-template-hash");
    template["spec"] == copy["spec"] && template["metadata"] == metadata
}
