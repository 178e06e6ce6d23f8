//! Where one resource of one container stands: in the template, in the running pods and in the target.

use std::collections::BTreeMap;

use super::baseline::declared_pod;
use super::pass::Pass;
use super::rescued::held_until;
use crate::api::policy::LimitMode;
use crate::api::size::ResourceTarget;
use crate::api::workload_size::Move;
use crate::base::quantity::Quantity;
use crate::base::resources::{RequestLimit, Resource};
use crate::model::meta::BuiltIn;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::settings::Rules;

pub struct Slot<'a> {
    pub name: &'a str,
    pub resource: Resource,
    pub rules: Rules,
    pub template: RequestLimit,
    /// What most running pods have, if any can be trusted to show it.
    pub live: Option<RequestLimit>,
    pub aim: Option<ResourceTarget>,
    pub moved: Option<Move>,
}

impl<'a> Slot<'a> {
    pub fn new(pass: &Pass<'_>, running: &[PodResources], name: &'a str, resource: Resource) -> Self {
        Self {
            name,
            resource,
            rules: pass.subject.settings.rules(name, resource),
            template: pass
                .template
                .container(name)
                .map(|own| own.resources.request_limit(resource))
                .unwrap_or_default(),
            live: commonest(running, name, resource),
            aim: pass.status.target.get(name, resource).copied(),
            moved: pass.status.moves.get(name, resource).copied(),
        }
    }

    pub fn in_force(&self) -> Option<Quantity> {
        self.aim.map(|aim| aim.request).or(self.live.unwrap_or(self.template).request)
    }

    pub fn lowers_memory_limit(&self) -> bool {
        self.rules.limits == LimitMode::Proportional && self.resource == Resource::Memory
    }

    /// An aim that keeps a pod at `pair`.
    pub fn holding(&self, pair: RequestLimit) -> Option<ResourceTarget> {
        let least_limit = pair.limit.filter(|_| pair.limit > self.template.limit || self.lowers_memory_limit());
        Some(ResourceTarget { request: pair.request?, least_limit, held: true, raise_only: false })
    }
}

/// The pods whose values say what the workload runs with now.
pub fn running_shapes(pass: &Pass<'_>) -> Vec<PodResources> {
    let subject = pass.subject;
    if !subject.detail.rollout.is_complete() {
        return Vec::new();
    }
    // Other kinds keep pods from older templates, and say nothing about it.
    let replaces_pods = matches!(subject.kind(), Some(BuiltIn::Deployment | BuiltIn::StatefulSet | BuiltIn::DaemonSet));
    let declared = subject.completed(&pass.status.declared);
    let pods = pass.pods.iter().filter(|pod| pod.is_active() && !pod.is_skipped && pod.active_boost().is_none());
    pods.filter_map(|pod| {
        let resources = without_rescue(pod, pod.actual_resources()?, &declared);
        let is_current =
            || declared_pod(subject, &pass.status, &resources, pod.declared.as_deref()).has_containers_of(&declared);
        (replaces_pods || !pod.edits.is_empty() || is_current()).then_some(resources)
    })
    .collect()
}

/// A rescue is generous, and may have been a false alarm. What it has shown to be needed comes through a floor.
fn without_rescue(pod: &Pod, mut resources: PodResources, declared: &PodResources) -> PodResources {
    let is_guaranteed = resources.qos() == Qos::Guaranteed;
    for own in resources.containers.iter_mut().filter(|own| held_until(pod, &own.name).is_some()) {
        let Some(original) = declared.container(&own.name).map(|own| own.resources.request_limit(Resource::Memory))
        else {
            continue;
        };
        let request = if is_guaranteed { original.request } else { own.resources.requests.memory };
        own.resources.set_request_limit(Resource::Memory, RequestLimit { request, limit: original.limit.max(request) });
    }
    resources
}

fn commonest(pod_resources: &[PodResources], name: &str, resource: Resource) -> Option<RequestLimit> {
    let mut counts = BTreeMap::<_, usize>::new();
    for pair in
        pod_resources.iter().filter_map(|resources| Some(resources.container(name)?.resources.request_limit(resource)))
    {
        *counts.entry((pair.request, pair.limit)).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|((request, limit), _)| RequestLimit { request, limit })
}
