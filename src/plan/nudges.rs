//! Questions about nudges: the raises of 1Mi by which `rollout::cgroup_workaround` gets a memory limit to a pod's cgroup.
//!
//! A nudge stays until the limit has to move anyway. The kubelet often refuses to lower the limit of a container that
//! has restarted, and keeps every other change to the pod waiting behind that.

use crate::api::annotation::Refresh;
use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::resources::RequestLimit;
use crate::base::resources::Resource::Memory;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};

/// Each nudge races the container's next death.
pub const MOST_NUDGES: u32 = 8;
pub const ALL_NUDGES: Quantity = Quantity::from_millis(MOST_NUDGES as i64 * Quantity::MIB.millis());
/// A container that dies this often between two nudges is never seen running.
const ELUSIVE_DEATHS: u32 = 2;

pub fn under_way(pod: &Pod) -> Option<&Refresh> {
    pod.own_resize()?.refresh.as_deref()
}

/// Whether the container may still be dying at its old limit, so that its deaths say nothing about the new one.
pub fn is_limit_in_doubt(pod: &Pod, container: &str) -> bool {
    under_way(pod).is_some_and(|refresh| refresh.container == container) && !is_out_of_reach(pod)
}

/// Whether only a new pod can get the limit.
pub fn is_out_of_reach(pod: &Pod) -> bool {
    under_way(pod).is_some_and(|refresh| pod.deaths_since_sized(&refresh.container) >= ELUSIVE_DEATHS)
}

pub fn memory_of(pod: &PodResources, name: &str) -> RequestLimit {
    pod.container(name).map(|container| container.resources.request_limit(Memory)).unwrap_or_default()
}

pub fn with_memory(pod: &PodResources, name: &str, memory: RequestLimit) -> PodResources {
    let mut pod = pod.clone();
    if let Some(container) = pod.containers.iter_mut().find(|container| container.name == name) {
        container.resources.set_request_limit(Memory, memory);
    }
    pod
}

pub fn with_limit(pod: &PodResources, name: &str, limit: Quantity) -> PodResources {
    let request =
        if pod.qos() == Qos::Guaranteed { Some(limit) } else { memory_of(pod, name).request.min(Some(limit)) };
    with_memory(pod, name, RequestLimit { request, limit: Some(limit) })
}

/// What the container's memory limit in `resources` stands for, if it has been nudged and has not moved since.
pub fn limit_before_nudges(pod: &Pod, resources: &PodResources, container: &str) -> Option<Quantity> {
    let meant = *pod.resized.as_ref()?.nudged.get(container)?;
    let limit = memory_of(resources, container).limit?;
    (meant < limit && limit - meant <= ALL_NUDGES).then_some(meant)
}

/// `resources`, from the pod's spec or its status, as they would be had the pod never been nudged.
pub fn without_nudges(pod: &Pod, resources: &PodResources) -> PodResources {
    let mut plain = resources.clone();
    for container in &resources.containers {
        if let Some(meant) = limit_before_nudges(pod, resources, &container.name) {
            plain = with_limit(&plain, &container.name, meant);
        }
    }
    plain
}

/// `targets` with every nudge kept that going from `before` to `after` would only remove. `None` if there is none.
pub fn keeping_nudges(pod: &Pod, before: &PodResources, after: &PodResources, targets: &Targets) -> Option<Targets> {
    if pod.resized.as_ref()?.nudged.is_empty() {
        return None;
    }
    let keeping = targets.filter_map(|name, resource, target| {
        let (nudged, new) = (memory_of(before, name).limit, memory_of(after, name).limit);
        let only_removes_nudge = resource == Memory
            && limit_before_nudges(pod, before, name).is_some_and(|meant| Some(meant) <= new && new < nudged);
        Some(if only_removes_nudge { ResourceTarget { least_limit: nudged, ..*target } } else { *target })
    });
    (keeping != *targets).then_some(keeping)
}
