//! What the kubelet and the scheduler say about a pod. It reduces a pod's `status` to readiness, the state of a resize,
//! restarts and OOM kills, and hides the differences between Kubernetes versions.

use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::spec::{RawAmounts, RawResources, parse_amounts};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Amounts, PerResource, Resources};
use crate::base::schedule::{Span, Time};

/// A container counts as starting for this long.
pub const START_UP: Span = Span::minutes(10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodStatus {
    pub phase: Phase,
    pub is_ready: bool,
    pub readiness_changed: Option<Time>,
    /// What the kubelet says about the latest resize, while it is not done.
    pub resize: Option<Box<Note>>,
    /// Since when the scheduler has found no node with enough of each resource. Only for a pod that it cannot place.
    pub unschedulable: Option<Box<PerResource<Option<Time>>>>,
    /// The kubelet evicted the pod for using more memory than it requested.
    pub is_evicted_above_request: bool,
    pub containers: Vec<ContainerStatus>,
    /// The requests that the kubelet has made room for. Only one that can resize envelopes reports them.
    pub allocated: Amounts,
    /// The memory limit on the pod's own cgroup, from such a kubelet.
    pub pod_memory_limit: Option<Quantity>,
    /// The status is about the present spec. Kubelets say so from 1.34.
    pub has_observed_spec: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerStatus {
    pub name: SmolStr,
    /// The start of the runtime's ID for it, which tells it from the pod's other containers. Zero if it has none.
    pub id: u32,
    pub actual: Option<Resources>,
    pub allocated: Amounts,
    pub running_since: Option<Time>,
    /// How many times the container has failed or been restarted. Unlike `restartCount`, it rises at the death.
    pub deaths: u32,
    /// Its latest run that ended did so within [`START_UP`] of its start.
    pub died_young: bool,
    /// The latest death, if it was by SIGKILL.
    pub kill: Option<Kill>,
}

/// Without padding, which would take the status of every container in the index past 128 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed)]
pub struct Kill {
    /// When the runtime misses the OOM event, all that shows is exit code 137.
    pub is_oom: bool,
    pub at: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    phase: Phase,
    reason: String,
    message: String,
    resize: String,
    conditions: Vec<RawCondition>,
    init_container_statuses: Vec<RawContainerStatus>,
    container_statuses: Vec<RawContainerStatus>,
    resources: Option<RawResources>,
    allocated_resources: Option<RawAmounts>,
    observed_generation: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: Option<i64>,
    last_transition_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawContainerStatus {
    name: SmolStr,
    #[serde(rename = "containerID")]
    container_id: String,
    resources: Option<RawResources>,
    allocated_resources: Option<RawAmounts>,
    restart_count: u32,
    state: RawState,
    last_state: RawState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawState {
    running: Option<RawRun>,
    terminated: Option<RawTermination>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawRun {
    started_at: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawTermination {
    exit_code: i32,
    reason: String,
    started_at: Option<Time>,
    finished_at: Option<Time>,
}

impl PodStatus {
    pub fn digest(status: &Value, generation: i64) -> Result<Self, serde_json::Error> {
        let raw = Option::<RawStatus>::deserialize(status)?.unwrap_or_default();
        let ready = raw.condition("Ready");
        let unscheduled = raw.condition("PodScheduled").filter(|condition| condition.reason == "Unschedulable");
        // Up to 1.31 the kubelet reports a sidecar's resources without its requests.
        let early = raw.init_container_statuses.iter().map(ContainerStatus::from).map(|status| ContainerStatus {
            actual: status.actual.filter(|actual| actual.requests != Amounts::default()),
            ..status
        });
        Ok(Self {
            phase: raw.phase,
            is_ready: ready.is_some_and(|ready| ready.status == "True"),
            readiness_changed: ready.and_then(|ready| ready.last_transition_time),
            resize: raw.resize(generation).map(Box::new),
            unschedulable: unscheduled.map(|found| {
                let lacks = |resource| found.message.contains(&format!("Insufficient {resource}"));
                Box::new(PerResource::from_fn(|resource| found.last_transition_time.filter(|_| lacks(resource))))
            }),
            is_evicted_above_request: raw.reason == "Evicted"
                && raw.message.contains("low on resource: memory")
                && raw.message.contains("was using"),
            containers: early.chain(raw.container_statuses.iter().map(ContainerStatus::from)).collect(),
            allocated: parse_amounts(raw.allocated_resources.as_ref()).unwrap_or_default(),
            pod_memory_limit: raw.resources.as_ref().and_then(|resources| resources.parse().ok()?.limits.memory),
            has_observed_spec: raw.observed_generation.is_some_and(|observed| observed >= generation),
        })
    }

    pub fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.containers.iter().find(|status| status.name == name)
    }

    pub fn named_by_id(&self, id: &str) -> Option<&str> {
        let id = short_id(id).filter(|id| *id != 0)?;
        self.containers.iter().find(|status| status.id == id).map(|status| &*status.name)
    }
}

/// From `containerd://<id>`, or from the ID alone.
fn short_id(id: &str) -> Option<u32> {
    u32::from_str_radix(id.rsplit('/').next()?.get(..8)?, 16).ok()
}

impl RawStatus {
    fn condition(&self, kind: &str) -> Option<&RawCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Conditions say it from 1.33, and `status.resize` before. One from an older generation is about an older resize.
    fn resize(&self, generation: i64) -> Option<Note> {
        let condition = ["PodResizePending", "PodResizeInProgress"]
            .into_iter()
            .filter_map(|kind| self.condition(kind).filter(|condition| condition.status == "True"))
            .find(|condition| condition.observed_generation.is_none_or(|observed| observed >= generation));
        let word = condition
            .map(|condition| condition.reason.as_str())
            .or(Some(self.resize.as_str()).filter(|word| !word.is_empty()))?;
        // The kubelet's messages quote figures that move, and would turn every update into a WorkloadSize write.
        Some(match word {
            "Deferred" => Reason::ResizeDeferred.because("the node has no room for the resize yet"),
            "Infeasible" => Reason::ResizeInfeasible.because("the node can never make the resize"),
            "Error" => Reason::ResizeError.because("the kubelet failed to make the resize"),
            _ => Reason::ResizeInProgress.because("the kubelet is making the resize"),
        })
    }
}

impl RawTermination {
    fn was_young(&self) -> bool {
        match (self.started_at, self.finished_at) {
            (Some(start), Some(end)) if start.0 > 0 => end - start <= START_UP,
            // A container that the runtime could not even start has no time for that.
            _ => matches!(self.reason.as_str(), "StartError" | "ContainerCannotRun"),
        }
    }
}

impl From<&RawContainerStatus> for ContainerStatus {
    fn from(raw: &RawContainerStatus) -> Self {
        let last = raw.state.terminated.as_ref().or(raw.last_state.terminated.as_ref());
        // When a restart rule restarts all of a pod's containers, the kubelet gives each this reason and exit code 137,
        // and has already added it to `restartCount`.
        let last = last.filter(|last| last.reason != "RestartingAllContainers");
        let has_failed = raw.state.running.is_none() && last.is_some_and(|last| last.exit_code != 0);
        let kill = last.filter(|last| {
            last.reason == "OOMKilled" || (last.exit_code == 137 && last.reason != "ContainerStatusUnknown")
        });
        Self {
            name: raw.name.clone(),
            id: short_id(&raw.container_id).unwrap_or(0),
            actual: raw.resources.as_ref().and_then(|resources| resources.parse().ok()),
            allocated: parse_amounts(raw.allocated_resources.as_ref()).unwrap_or_default(),
            running_since: raw.state.running.as_ref().map(|running| running.started_at.unwrap_or_default()),
            deaths: raw.restart_count.saturating_add(has_failed.into()),
            died_young: last.is_some_and(RawTermination::was_young),
            kill: kill
                .map(|kill| Kill { is_oom: kill.reason == "OOMKilled", at: kill.finished_at.filter(|at| at.0 > 0) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_of_all_containers_is_one_death_of_each_and_no_kill() {
        let recorded: Value =
            serde_json::from_str(include_str!("../../tests/recorded/pods-1.36.2-restart-all.json")).unwrap();
        let states = recorded["items"].as_array().unwrap().iter().map(|pod| {
            let status = PodStatus::digest(&pod["status"], 1).unwrap();
            ["app", "trigger"]
                .map(|name| status.container(name).map(|container| (container.deaths, container.kill)).unwrap())
        });
        assert_eq!(states.collect::<Vec<_>>(), [[(0, None), (1, None)], [(1, None); 2], [(1, None); 2]]);
    }
}
