//! The cluster that a history starts from: its version, nodes, workloads and policies, chosen by the seed.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::log::Actor;
use super::objects::{NAMESPACE, plural};
use super::user;
use crate::fixtures::spec;

const TEMPLATES: [&str; 5] = [
    "app 500m/1 512Mi/1Gi",
    "app 1/1 512Mi/512Mi",
    "app 200m 256Mi",
    "app 400m 384Mi/512Mi; side 50m 64Mi/128Mi",
    "app 300m/2 400Mi/400Mi; side 50m 64Mi; pod 1/2 1Gi/1Gi",
];

pub fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

/// Returns the names of the workloads.
pub fn set_up(cluster: &mut Cluster, rng: &mut StdRng) -> &'static [&'static str] {
    set_up_cluster(cluster, rng);
    // A second workload competes for the quota and the nodes, and doubles the cost of a history.
    let names: &[&str] = if rng.random_bool(0.15) { &["web", "db"] } else { &["web"] };
    for name in names {
        create_workload(cluster, rng, name);
        user::set_policy(cluster, name, policy(rng));
    }
    names
}

/// Its memory limit has room to rise many times.
pub fn set_up_one(cluster: &mut Cluster, rng: &mut StdRng, name: &str) {
    set_up_cluster(cluster, rng);
    create_workload(cluster, rng, name);
    let mut policy = policy(rng);
    policy["memory"]["maxLimit"] = "4Gi".into();
    user::set_policy(cluster, name, policy);
}

fn set_up_cluster(cluster: &mut Cluster, rng: &mut StdRng) {
    cluster.minor = pick(rng, &[34, 36]);
    let nodes = pick(rng, &[1, 2, 2, 3]);
    cluster.tell(format!("Kubernetes 1.{} with {nodes} nodes", cluster.minor));
    for (number, (cpu, memory)) in [("12", "16Gi"), ("6", "8Gi"), ("8", "6Gi")].into_iter().take(nodes).enumerate() {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let status = json!({"allocatable": {"cpu": cpu, "memory": memory}, "conditions": conditions});
        cluster.create(
            Actor::Kubelet,
            "nodes",
            json!({"metadata": {"name": format!("node-{number}")}, "status": status}),
        );
    }
    user::set_opted_in(cluster, true);
    user::let_podfit_list_hpas(cluster, true);
}

fn create_workload(cluster: &mut Cluster, rng: &mut StdRng, name: &str) {
    let kind = pick(rng, &["Deployment", "Deployment", "StatefulSet", "DaemonSet"]);
    let (size, replicas, restarts) = (pick(rng, &TEMPLATES), rng.random_range(1..=3), rng.random_bool(0.2));
    let mut pod = spec(size);
    pod["containers"][0]["image"] = "app:1".into();
    if restarts {
        pod["containers"][0]["resizePolicy"] = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    }
    let labels = json!({"app": name});
    let mut spec =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let (field, rolling_update) = match kind {
        "Deployment" => ("strategy", json!({"maxSurge": 1, "maxUnavailable": 0})),
        "StatefulSet" => ("updateStrategy", json!({"partition": 0})),
        _ => ("updateStrategy", json!({"maxSurge": 0, "maxUnavailable": 1})),
    };
    spec[field] = json!({"type": "RollingUpdate", "rollingUpdate": rolling_update});
    if kind != "DaemonSet" {
        spec["replicas"] = replicas.into();
    }
    cluster.tell(format!("{kind} {name}, replicas: {}, of {size}, restarts on memory: {restarts}", spec["replicas"]));
    let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": labels});
    let workload = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec});
    cluster.create(Actor::User, &plural(&workload), workload);
}

/// It has no `source`, so sizes follow measured usage until a user asks for one.
fn policy(rng: &mut StdRng) -> Value {
    let mut rules = json!({"limits": pick(rng, &["RaiseOnly", "Proportional", "Proportional", "Keep"])});
    if rng.random_bool(0.15) {
        rules["maxStepPercent"] = 40.into();
    }
    let mut policy = json!({
        "cpu": rules,
        "memory": rules,
        "minHistory": "30m",
        "disruption": pick(rng, &["Never", "Never", "Restart", "Evict"]),
        "pacing": {"observe": pick(rng, &["0s", "1m", "5m"]), "canaryPercent": pick(rng, &[10, 50, 100])},
    });
    if let Some(strategy) = pick(rng, &[None, Some("InPlace"), Some("InPlace"), Some("Rollout")]) {
        policy["persist"] = json!({"when": "AfterSuccessfulResize", "strategy": strategy});
    }
    if rng.random_bool(0.2) {
        policy["startupBoost"] = json!({});
    }
    policy
}
