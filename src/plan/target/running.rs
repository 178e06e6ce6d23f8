//! The size that a workload's running pods have.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::resources::{RequestLimit, Resource};
use crate::base::sharer::Sharer;
use crate::model::meta::BuiltIn;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};
use crate::plan::context::Context;
use crate::plan::pods::was_ever_rescued;

/// The pods whose values say what the workload runs with now. During a rollout none can be trusted to.
pub fn running_sizes(context: &Context<'_>) -> Vec<Arc<PodResources>> {
    let workload = context.workload;
    // Nor can a pod that has just changed its role.
    if !workload.rollout().is_complete() || context.is_role() {
        return Vec::new();
    }
    // Other kinds keep pods from older templates, and say nothing about it.
    let replaces_pods =
        matches!(workload.kind(), Some(BuiltIn::Deployment | BuiltIn::StatefulSet | BuiltIn::DaemonSet));
    let declared = context.declared_template();
    let sizes = context.pods.representative().filter_map(|pod| {
        let actual = without_rescue(pod, pod.actual_resources()?, &declared);
        let is_from_this_template =
            || context.baseline.declared_pod(&actual, pod.declared.as_deref()).has_containers_of(&declared);
        (replaces_pods || !pod.edits.is_empty() || is_from_this_template()).then_some(actual)
    });
    let mut sharer = Sharer::default();
    sizes.map(|size| sharer.share(size)).collect()
}

/// A rescue is generous, and may have been a false alarm. What it has shown to be needed comes through a floor.
fn without_rescue(pod: &Pod, mut actual: PodResources, declared: &PodResources) -> PodResources {
    let is_guaranteed = actual.qos() == Qos::Guaranteed;
    for container in actual.containers.iter_mut().filter(|container| was_ever_rescued(pod, &container.name)) {
        let Some(original) = declared.container(&container.name) else { continue };
        let original = original.resources.request_limit(Resource::Memory);
        let request = if is_guaranteed { original.request } else { container.resources.requests.memory };
        let memory = RequestLimit { request, limit: original.limit.max(request) };
        container.resources.set_request_limit(Resource::Memory, memory);
    }
    actual
}

/// The values that most of `pods` have.
pub fn commonest(pods: &[Arc<PodResources>], name: &str, resource: Resource) -> Option<RequestLimit> {
    let mut counts = BTreeMap::<_, usize>::new();
    for container in pods.iter().filter_map(|pod| pod.container(name)) {
        let RequestLimit { request, limit } = container.resources.request_limit(resource);
        *counts.entry((request, limit)).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|((request, limit), _)| RequestLimit { request, limit })
}
