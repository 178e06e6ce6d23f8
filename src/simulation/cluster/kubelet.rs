//! The kubelets of 1.34 and 1.36. A resize has two stages: the kubelet first allocates the requests, or says
//! `PodResizePending`, and then changes the cgroups, or says `PodResizeInProgress` with an error.

use serde_json::{Value, json};

use super::Cluster;
use super::faults::KubeletFault;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::simulation::log::Actor;
use crate::simulation::objects::{NAMESPACE, condition, count, is_ready, is_terminating, items, name, text, time};
use crate::simulation::sizes::{
    MEMORY_LIMIT, allocatable, allocated, amount, app_status, changes, requested, restarts_on, room_for,
};

const TIME_TO_STOP: Span = Span::seconds(2);
const TIME_TO_BE_READY: Span = Span::seconds(4);
const CRASH_BACKOFF: Span = Span::seconds(10);
const LONGEST_CRASH_BACKOFF: Span = Span::minutes(5);

/// Takes each pod one step further.
pub fn run(cluster: &mut Cluster) {
    for pod in cluster.objects.all("pods").iter().filter(|pod| pod["metadata"]["namespace"] == NAMESPACE) {
        if is_terminating(pod) {
            if cluster.wait_out(time(&pod["metadata"]["deletionTimestamp"]), TIME_TO_STOP) {
                cluster.delete(Actor::Kubelet, "pods", name(pod));
            }
        } else if !pod["spec"]["nodeName"].is_null() && !is_at_rest(pod) {
            let mut pod = Value::clone(pod);
            sync_pod(cluster, &mut pod);
            cluster.update(Actor::Kubelet, "pods", pod);
        }
    }
}

fn is_at_rest(pod: &Value) -> bool {
    is_ready(pod) && pod["status"]["observedGeneration"] == pod["metadata"]["generation"] && !is_resize_stuck(pod)
}

pub fn is_resize_stuck(pod: &Value) -> bool {
    !condition(pod, "PodResizePending").is_null() || !condition(pod, "PodResizeInProgress").is_null()
}

fn sync_pod(cluster: &mut Cluster, pod: &mut Value) {
    pod["status"]["observedGeneration"] = pod["metadata"]["generation"].clone();
    if pod["status"]["phase"] == "Pending" {
        start_pod(cluster, pod);
    } else {
        resize(cluster, pod);
    }
    let state = app_status(pod)["state"].clone();
    if !state["waiting"].is_null() {
        let (died_at, backoff) = crash_backoff(pod);
        if cluster.wait_out(died_at, backoff) {
            restart_app(pod);
        }
    } else if !is_ready(pod) && cluster.wait_out(time(&state["running"]["startedAt"]), TIME_TO_BE_READY) {
        if cluster.programs.start(pod) {
            set_condition(pod, json!({"type": "Ready", "status": "True"}));
        } else {
            stop_app(pod, json!({"exitCode": 1, "reason": "Error", "finishedAt": clock::now()}));
        }
    }
}

/// When the main container died, and how long it then stays down.
fn crash_backoff(pod: &Value) -> (Time, Span) {
    let (status, death) = (app_status(pod), &app_status(pod)["lastState"]["terminated"]);
    if death["exitCode"] == 1 {
        let failures = count(&status["restartCount"]) as u32 + 1;
        return (time(&death["finishedAt"]), CRASH_BACKOFF.backoff(failures, LONGEST_CRASH_BACKOFF));
    }
    (time(&condition(pod, "Ready")["lastTransitionTime"]), CRASH_BACKOFF)
}

fn start_pod(cluster: &Cluster, pod: &mut Value) {
    let statuses = items(&pod["spec"]["containers"]).iter().enumerate().map(|(position, container)| {
        let state = json!({"running": {"startedAt": clock::now()}});
        json!({"name": container["name"], "containerID": container_id(position, 0), "restartCount": 0, "state": state})
    });
    pod["status"]["containerStatuses"] = statuses.collect();
    pod["status"]["phase"] = "Running".into();
    set_condition(pod, json!({"type": "Ready", "status": "False"}));
    allocate(cluster, pod);
    actuate(cluster, pod);
}

fn container_id(position: usize, restarts: i64) -> String {
    format!("containerd://c{position}{restarts:06x}{:056}", 0)
}

fn resize(cluster: &Cluster, pod: &mut Value) {
    let generation = pod["metadata"]["generation"].clone();
    let answer =
        |kind, reason| json!({"type": kind, "status": "True", "reason": reason, "observedGeneration": generation});
    if let Some(reason) = obstacle_to_allocation(cluster, pod) {
        return set_condition(pod, answer("PodResizePending", reason));
    }
    remove_condition(pod, "PodResizePending");
    allocate(cluster, pod);

    let containers = items(&pod["spec"]["containers"]).iter().zip(items(&pod["status"]["containerStatuses"]));
    let fails = containers.clone().any(|(wanted, actual)| match cluster.faults.kubelet {
        Some(KubeletFault::FailsEveryResize) => wanted["resources"] != actual["resources"],
        Some(KubeletFault::KeepsMemoryLimits) => amount(wanted, MEMORY_LIMIT) < amount(actual, MEMORY_LIMIT),
        _ => false,
    });
    if fails {
        return set_condition(pod, answer("PodResizeInProgress", "Error"));
    }
    let restarts = containers.take(1).any(|(wanted, actual)| {
        Resource::ALL.into_iter().any(|resource| restarts_on(wanted, resource) && changes(actual, wanted, resource))
    });
    remove_condition(pod, "PodResizeInProgress");
    actuate(cluster, pod);
    if restarts && !app_status(pod)["state"]["running"].is_null() {
        // A process that ignores SIGTERM ends just as one does whose OOM kill the runtime has missed.
        stop_app(pod, json!({"exitCode": 137, "reason": "Error", "finishedAt": clock::now()}));
        restart_app(pod);
    }
}

fn obstacle_to_allocation(cluster: &Cluster, pod: &Value) -> Option<&'static str> {
    let node = cluster.objects.get("nodes", text(&pod["spec"]["nodeName"]))?;
    let mut obstacle = None;
    for resource in Resource::ALL {
        let wanted = requested(pod, resource);
        if wanted <= allocated(pod, resource) {
            continue;
        }
        if wanted > allocatable(node, resource) || cluster.faults.kubelet == Some(KubeletFault::RejectsGrowth) {
            return Some("Infeasible");
        }
        let room = room_for(&cluster.objects, node, pod, resource, allocated);
        if wanted > room || cluster.faults.kubelet == Some(KubeletFault::DefersGrowth) {
            obstacle = Some("Deferred");
        }
    }
    obstacle
}

fn allocate(cluster: &Cluster, pod: &mut Value) {
    for position in 0..items(&pod["spec"]["containers"]).len() {
        let requests = pod["spec"]["containers"][position]["resources"]["requests"].clone();
        pod["status"]["containerStatuses"][position]["allocatedResources"] = requests;
    }
    if cluster.minor >= 36 {
        let [cpu, memory] = Resource::ALL.map(|resource| requested(pod, resource));
        pod["status"]["allocatedResources"] = json!({"cpu": cpu, "memory": memory});
    }
}

fn actuate(cluster: &Cluster, pod: &mut Value) {
    for position in 0..items(&pod["spec"]["containers"]).len() {
        let resources = pod["spec"]["containers"][position]["resources"].clone();
        pod["status"]["containerStatuses"][position]["resources"] = resources;
    }
    if cluster.minor >= 36 {
        // As in tests/recorded, the memory request here keeps its first value, and CPU is read back inexactly.
        let holder = if pod["spec"]["resources"].is_null() { &pod["spec"]["containers"][0] } else { &pod["spec"] };
        let first_memory = pod["status"]["resources"]["requests"].get("memory");
        let memory = first_memory.unwrap_or(&pod["status"]["allocatedResources"]["memory"]);
        let cpu = requested(pod, Resource::Cpu).scale_down(13, 15);
        pod["status"]["resources"] =
            json!({"requests": {"cpu": cpu, "memory": memory}, "limits": holder["resources"]["limits"]});
    }
}

/// The kernel kills the main container. Some runtimes do not say when.
pub fn oom_kill(cluster: &mut Cluster, pod: &str, has_time: bool) {
    let finished_at = has_time.then(clock::now);
    cluster.edit(Actor::Kubelet, "pods", pod, |pod| {
        stop_app(pod, json!({"exitCode": 137, "reason": "OOMKilled", "finishedAt": finished_at}));
    });
}

fn stop_app(pod: &mut Value, termination: Value) {
    let status = &mut pod["status"]["containerStatuses"][0];
    status["lastState"] = json!({"terminated": termination});
    status["lastState"]["terminated"]["startedAt"] = status["state"]["running"]["startedAt"].clone();
    status["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    status["lastState"]["terminated"]["containerID"] = status["containerID"].clone();
    set_condition(pod, json!({"type": "Ready", "status": "False"}));
}

fn restart_app(pod: &mut Value) {
    let status = &mut pod["status"]["containerStatuses"][0];
    let restarts = count(&status["restartCount"]) + 1;
    status["restartCount"] = restarts.into();
    status["containerID"] = container_id(0, restarts).into();
    status["state"] = json!({"running": {"startedAt": clock::now()}});
}

pub(super) fn set_condition(pod: &mut Value, mut new: Value) {
    let kind = text(&new["type"]).to_owned();
    let old = condition(pod, &kind);
    new["lastTransitionTime"] =
        if old["status"] == new["status"] { old["lastTransitionTime"].clone() } else { json!(clock::now()) };
    let mut conditions = items(&pod["status"]["conditions"]).to_vec();
    match conditions.iter_mut().find(|condition| condition["type"] == kind) {
        Some(condition) => *condition = new,
        None => conditions.push(new),
    }
    pod["status"]["conditions"] = conditions.into();
}

fn remove_condition(pod: &mut Value, kind: &str) {
    if let Some(conditions) = pod["status"]["conditions"].as_array_mut() {
        conditions.retain(|condition| condition["type"] != kind);
    }
}
