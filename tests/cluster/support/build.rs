//! Building objects. A size is CPU and then memory, each as `request/limit`: "100m/1 64Mi". Either
//! half of a pair may be left out, and "-" leaves out both.

use serde_json::{Value, json};

use super::api::Object;
use super::lab;

/// `base` with a JSON merge patch applied.
pub fn with(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

pub fn resources(size: &str) -> Value {
    let mut resources = json!({});
    for (resource, pair) in ["cpu", "memory"].into_iter().zip(size.split(' ')) {
        for (side, quantity) in ["requests", "limits"].into_iter().zip(pair.split('/')) {
            if !["", "-"].contains(&quantity) {
                resources[side][resource] = quantity.into();
            }
        }
    }
    resources
}

pub fn container(name: &str, size: &str) -> Value {
    json!({
        "name": name,
        "image": lab::image(),
        "imagePullPolicy": "Never",
        "resources": resources(size),
    })
}

pub fn sidecar(name: &str, size: &str) -> Value {
    with(container(name, size), json!({"restartPolicy": "Always"}))
}

/// The spec of a pod that runs. The node is small and shared: ask for tens of millicores.
pub fn running_with(containers: &[Value]) -> Value {
    json!({
        "containers": containers,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
    })
}

/// The spec of a pod that no node matches, so that it stays Pending and may be of any size.
pub fn pending_with(containers: &[Value]) -> Value {
    with(running_with(containers), json!({"nodeSelector": {"pool": "none"}}))
}

/// A running pod with one container, `app`.
pub fn running(size: &str) -> Value {
    running_with(&[container("app", size)])
}

/// A Pending pod with one container, `app`.
pub fn pending(size: &str) -> Value {
    pending_with(&[container("app", size)])
}

pub fn on_node(name: &str, pod_spec: Value) -> Value {
    with(pod_spec, json!({"nodeSelector": {"kubernetes.io/hostname": name}}))
}

pub fn enveloped(size: &str, pod_spec: Value) -> Value {
    with(pod_spec, json!({"resources": resources(size)}))
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A workload of any kind, labelled like its pods. Jobs and CronJobs are suspended, and they and
/// DaemonSets ignore `replicas`.
pub fn workload(kind: &str, name: &str, replicas: u32, pod_spec: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec});
    let job = with(json!({"template": template}), json!({"template": {"spec": {"restartPolicy": "Never"}}}));
    let selected = json!({"selector": {"matchLabels": labels}, "template": template});
    let spec = match kind {
        "Job" => with(job, json!({"suspend": true})),
        "CronJob" => json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": job}}),
        "DaemonSet" => selected,
        "StatefulSet" => {
            with(selected, json!({"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}))
        }
        _ => with(selected, json!({"replicas": replicas})),
    };
    with(object(kind, name, spec), json!({"metadata": {"labels": labels}}))
}

pub fn deployment(name: &str, replicas: u32, pod_spec: Value) -> Value {
    workload("Deployment", name, replicas, pod_spec)
}

/// A bare pod.
pub fn pod(spec: Value) -> Value {
    json!({"kind": "Pod", "metadata": {"generateName": "pod-"}, "spec": spec})
}

/// Every test policy is made here, with pacing that never makes a test wait.
pub fn policy(kind: &str, name: &str, spec: Value) -> Value {
    object(kind, name, with(json!({"pacing": {"observe": "0s", "cooldown": "0s", "canaryPercent": 100}}), spec))
}

/// A policy spec that fixes the requests of the named containers.
pub fn fixed_for(sizes: &[(&str, &str)]) -> Value {
    let entry = |(name, size): &(&str, &str)| with(resources(size)["requests"].take(), json!({"container": name}));
    json!({"source": {"fixed": sizes.iter().map(entry).collect::<Vec<_>>()}})
}

/// A policy spec that fixes the requests of `app`.
pub fn fixed(size: &str) -> Value {
    fixed_for(&[("app", size)])
}

pub fn proportional(spec: Value) -> Value {
    with(spec, json!({"cpu": {"limits": "Proportional"}, "memory": {"limits": "Proportional"}}))
}

/// `spec`, persisted after a successful resize and without a rollout.
pub fn persisted_in_place(spec: Value) -> Value {
    with(spec, json!({"persist": {"when": "AfterSuccessfulResize", "strategy": "InPlace"}}))
}

/// `spec`, persisted without waiting for a resize.
pub fn persisted_at_once(spec: Value) -> Value {
    with(spec, json!({"persist": {"when": "OnRecommendation", "strategy": "Rollout"}}))
}

pub fn limit_range(name: &str, limit: Value) -> Value {
    object("LimitRange", name, json!({"limits": [limit]}))
}

/// A VPA, named like its target, that recommends `size` for `app`.
pub fn vpa(target: &Object, update_mode: Option<&str>, size: &str) -> Value {
    let mut spec = json!({"targetRef": target.reference()});
    if let Some(mode) = update_mode {
        spec["updatePolicy"] = json!({"updateMode": mode});
    }
    let app = json!({"containerName": "app", "target": resources(size)["requests"]});
    with(
        object("VerticalPodAutoscaler", &target.name, spec),
        json!({"status": {"recommendation": {"containerRecommendations": [app]}}}),
    )
}

/// A policy spec that follows the VPA made by [`vpa`].
pub fn from_vpa(target: &Object) -> Value {
    json!({"source": {"vpa": {"name": target.name}}})
}
