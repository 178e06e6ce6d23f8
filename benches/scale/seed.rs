//! The objects of one workload as it is before podfit has seen it. The API server completes each once, with its
//! defaults and managed fields, and all others are copies.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::{Api, path};
use crate::etcd::stored_form;

pub const REPLICAS: usize = 4;
const OLD_REPLICA_SETS: usize = 6;
/// Recorded from kube-apiserver 1.34: a pod with the containers `app` and `proxy`.
const REVIEW: &str = include_str!("../../tests/cluster/reviews/deployment.json");
const NAMESPACE: &str = "seed";

/// Stands in every name and UID of one workload, so that replacing it gives another.
pub fn token(workload: usize) -> String {
    format!("fe{workload:06}")
}

pub fn name(workload: usize) -> String {
    format!("checkout-{}", token(workload))
}

fn replica_set_name(workload: usize, revision: usize) -> String {
    format!("{}-544c45bfd{revision}", name(workload))
}

pub fn pod_name(workload: usize, replica: usize) -> String {
    format!("{}-x2k4{replica}", replica_set_name(workload, 0))
}

fn uid(workload: usize, kind: usize, number: usize) -> String {
    format!("{}-d31{kind}-4b87-ad54-2d265f23dee{number}", token(workload))
}

pub fn replica_set_uid(workload: usize) -> String {
    uid(workload, 1, 0)
}

pub fn ago(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() - SignedDuration::from_secs(seconds))
}

/// The review of a new pod of `workload`.
pub fn review(namespace: &str, workload: usize) -> String {
    (REVIEW.trim().replace(r#""shop""#, &json!(namespace).to_string()))
        .replace("web-544c45bfd5", &replica_set_name(workload, 0))
        .replace("fbbf8033-d315-4b87-ad54-2d265f23dee3", &replica_set_uid(workload))
}

pub fn pod_of(review: &str) -> Result<Value> {
    let mut pod = serde_json::from_str::<Value>(review)?["request"]["object"].take();
    json_patch::merge(&mut pod, &json!({"metadata": {"managedFields": null}}));
    Ok(pod)
}

pub struct Seed {
    deployment: Value,
    replica_set: Value,
    pod: Value,
}

impl Seed {
    /// Containers beyond the second are named `extra-2` and so on.
    pub async fn make(api: &Api, containers: usize) -> Result<Self> {
        api.namespace(NAMESPACE, json!({})).await.ok();
        let mut pod = pod_of(&review(NAMESPACE, 0))?;
        let own = |n: usize| json!({"name": format!("extra-{n}"), "image": "registry.k8s.io/pause:3.10"});
        let mut all: Vec<Value> = serde_json::from_value(pod["spec"]["containers"].take())?;
        all.extend((2..containers).map(own));
        pod["spec"]["containers"] = json!(all);
        let labels = pod["metadata"]["labels"].clone();
        let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
        let controller = json!({"metadata": {"labels": labels}, "spec": spec});
        pod["spec"]["nodeName"] = "node-0".into();

        let name = format!("seed-{containers}");
        let make = async |kind, object, status| {
            api.create(kind, NAMESPACE, &name, object).await?;
            api.merge(&(path(kind, NAMESPACE, &name) + "/status"), json!({"status": status})).await
        };
        let counts = json!({"observedGeneration": 1, "replicas": REPLICAS, "updatedReplicas": REPLICAS, "readyReplicas": REPLICAS});
        let seed = Self {
            deployment: make("Deployment", controller.clone(), counts).await?,
            replica_set: make("ReplicaSet", controller, json!({"observedGeneration": 1})).await?,
            pod: make("Pod", pod, running(&all)).await?,
        };
        for kind in ["Deployment", "ReplicaSet", "Pod"] {
            api.erase(kind, NAMESPACE).await?;
        }
        Ok(seed)
    }

    /// Stores one DaemonSet's pods, each on the node of its own number.
    pub async fn plant_daemons(&self, api: &Api, namespace: &str, numbers: Range<usize>) -> Result<()> {
        if numbers.start == 0 {
            let spec = json!({"selector": self.deployment["spec"]["selector"], "template": self.deployment["spec"]["template"]});
            api.create("DaemonSet", namespace, "daemon", json!({"spec": spec})).await?;
        }
        let counts = ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled"]
            .map(|field| (field, numbers.end));
        let mut status = json!(HashMap::from(counts));
        status["observedGeneration"] = 1.into();
        let owner = api.merge(&(path("DaemonSet", namespace, "daemon") + "/status"), json!({"status": status})).await?;
        let owners = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "daemon", "uid": owner["metadata"]["uid"], "controller": true}]);
        let pods = numbers.map(|number| {
            let metadata = json!({"namespace": namespace, "name": pod_name(number, 0), "uid": uid(number, 2, 0), "ownerReferences": owners, "creationTimestamp": ago(9 * 86_400)});
            let mut pod = self.pod.clone();
            json_patch::merge(&mut pod, &json!({"metadata": metadata, "spec": {"nodeName": format!("edge-{number}")}}));
            stored_form(pod)
        });
        api.store("Pod", namespace, pods.collect::<Result<Vec<_>>>()?.into_iter()).await
    }

    /// Stores one workload, nine days old, with all that it owns.
    pub async fn plant(&self, api: &Api, namespace: &str, workload: usize) -> Result<()> {
        let copy = |object: &Value, name: String, uid: String, owner: Option<&Value>| {
            let owners = owner.map(|owner| {
                let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
                json!([{"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
            });
            let metadata = json!({"namespace": namespace, "name": name, "uid": uid, "ownerReferences": owners, "creationTimestamp": ago(9 * 86_400)});
            let mut copy = object.clone();
            json_patch::merge(&mut copy, &json!({"metadata": metadata}));
            copy
        };
        let deployment = copy(&self.deployment, name(workload), uid(workload, 0, 0), None);
        let mut sets: Vec<Value> = (0..=OLD_REPLICA_SETS)
            .map(|n| copy(&self.replica_set, replica_set_name(workload, n), uid(workload, 1, n), Some(&deployment)))
            .collect();
        sets[1..].iter_mut().for_each(|old| old["spec"]["replicas"] = 0.into());
        let pods = (0..REPLICAS).map(|n| copy(&self.pod, pod_name(workload, n), uid(workload, 2, n), Some(&sets[0])));
        let pods = pods.collect();
        for (kind, objects) in [("Deployment", vec![deployment]), ("ReplicaSet", sets), ("Pod", pods)] {
            let objects: Vec<_> = objects.into_iter().map(stored_form).collect::<Result<_>>()?;
            api.store(kind, namespace, objects.into_iter()).await?;
        }
        Ok(())
    }
}

/// With no resources in it, a resize counts as done at once. The server then takes one only if no container has a state.
fn running(containers: &[Value]) -> Value {
    let since = ago(9 * 86_400);
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": since}));
    let statuses = containers.iter().map(|container| {
        json!({
            "name": container["name"], "image": container["image"], "ready": true, "started": true, "restartCount": 0,
            "imageID": format!("registry.k8s.io/pause@sha256:{}", "e".repeat(64)),
            "containerID": format!("containerd://{}", "c".repeat(64)),
        })
    });
    json!({
        "phase": "Running", "startTime": since, "hostIP": "10.0.0.1", "podIP": "10.1.0.1",
        "conditions": conditions, "containerStatuses": statuses.collect::<Vec<_>>(),
    })
}
