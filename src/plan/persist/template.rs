//! The values that a persist would write to a template.

use crate::api::size::{PodSize, Targets};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{KEYS, Resource, Side};
use crate::model::pod_resources::{Container, PodResources};
use crate::patch::describe;
use crate::plan::constraints::Charge;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::state::group::GroupState;
use crate::sizing::{SizingInput, check_limit_ranges, check_validity, size};

/// A template's new values, and the pod that they make.
pub struct NewTemplate {
    pub values: PodSize,
    pub pod: PodResources,
    /// What is injected into that pod, at the size that the webhook would give it.
    pub injected: Vec<Container>,
}

/// The template without the reverted sizes, if podfit had written any of them there.
pub fn reverted(context: &Context<'_>, group: &GroupState) -> Option<NewTemplate> {
    context.sizes.persisted.as_ref().filter(|_| !context.sizes.is_merged)?;
    let declared = context.baseline.declared_pod(&context.template, None);
    let reverts = group.reverts_for(&context.template, true, context.now);
    let (mut start, mut targets) = (context.template.clone(), Targets::default());
    for (container, declared) in start.containers.iter_mut().zip(&declared.containers) {
        for resource in Resource::ALL {
            let state = group.get(&container.name, resource);
            let restored = reverts.get(&container.name, resource).copied();
            // A container that had no request before goes back to having none, and so has no target.
            let has_harmful_size = restored.is_some() || (state.is_reverted() && state.target().is_none());
            let declared = declared.resources.request_limit(resource);
            if has_harmful_size && container.resources.request_limit(resource) != declared {
                container.resources.set_request_limit(resource, declared);
                targets.put(&container.name, resource, restored);
            }
        }
    }
    if start == context.template {
        return None;
    }
    // The envelope follows the containers only along resources that have a target.
    for (name, resource, target) in group.targets().iter() {
        let request = start.container(name).and_then(|container| container.resources.requests[resource]);
        if targets.get(name, resource).is_none() && request == Some(target.request) {
            targets.set(name, resource, *target);
        }
    }
    sized(context, &start, &targets).ok().filter(|new| new.values != context.sizes.in_template)
}

/// Sizes the template as the webhook sizes its pods, with their injected containers counted and not written.
pub fn sized(context: &Context<'_>, start: &PodResources, targets: &Targets) -> Result<NewTemplate, Note> {
    let Some(template) = &context.workload.template else {
        return Err(Reason::PersistWaiting.because("the template cannot be read"));
    };
    let is_of_template = |pod: &&ManagedPod<'_>| {
        start.containers.iter().all(|container| pod.resources.container(&container.name).is_some())
            && (start.envelope.is_none() || pod.resources.envelope.is_some())
    };
    // An envelope that the pods have and the template lacks comes along from here.
    let pod = match context.managed_pods.iter().rev().find(is_of_template) {
        Some(newest) => newest.declared.with_size(&start.size()),
        None => start.clone(),
    };
    let declared = context.baseline.declared_pod(&pod, None);
    let nodes = context.constraints.largest_nodes(&template.placement.ignoring_passing_taints());
    let mut constraints =
        context.constraints.on(&pod, &template.traits, Charge::Template, nodes, context.least_envelope);
    let names = pod.containers.iter().map(|container| &container.name);
    constraints.left_alone = names.filter(|name| !context.workload.sizes_container(name)).cloned().collect();
    let input = SizingInput {
        pod: &pod,
        declared: &declared,
        targets,
        settings: context.settings(),
        constraints: &constraints,
    };
    let sized = size(&input).resources;

    let written = values_that_give(context, &template.resources, &sized);
    // A template accepts values that no pod can be created from.
    let new_pod = context.workload.defaulted(&written);
    for resource in Resource::ALL {
        let checked = check_validity(&new_pod, resource, constraints.features)
            .and_then(|()| check_limit_ranges(&sized, resource, &constraints.limit_ranges));
        checked.map_err(|cause| {
            Reason::PersistRefused.because(format!("no pod could be created from the template: {}", cause.detail))
        })?;
    }
    let injected = sized.long_running().filter(|container| new_pod.container(&container.name).is_none());
    Ok(NewTemplate { values: written.size(), injected: injected.cloned().collect(), pod: new_pod })
}

/// `template` changed so that the API server completes it to `wanted`. Values that defaults supply stay out of it.
fn values_that_give(context: &Context<'_>, template: &PodResources, wanted: &PodResources) -> PodResources {
    let declared = template.with_size(&context.sizes.declared);
    let mut written = template.clone();
    if wanted.envelope.is_some() {
        written.envelope.get_or_insert_default();
    }
    // Writing one value can change another's default, hence twice.
    for _ in 0..2 {
        let completed = context.workload.defaulted(&written);
        let containers = written.containers.iter_mut().zip(&completed.containers).zip(&declared.containers);
        for ((container, completed), declared) in containers {
            let Some(wanted) = wanted.container(&container.name) else { continue };
            for key in KEYS.into_iter().filter(|key| completed.resources[*key] != wanted.resources[*key]) {
                let may_be_removed = key == (Resource::Cpu, Side::Limit);
                container.resources[key] =
                    wanted.resources[key].or(declared.resources[key].filter(|_| !may_be_removed));
            }
        }
        if let (Some(envelope), Some(completed), Some(wanted)) =
            (&mut written.envelope, completed.envelope, wanted.envelope)
        {
            for key in KEYS.into_iter().filter(|key| completed[*key] != wanted[*key]) {
                envelope[key] = wanted[key];
            }
        }
    }
    written
}

/// A change of the template's values, in words.
pub fn describe_change(context: &Context<'_>, from: &PodSize, to: &PodSize) -> String {
    let [from, to] = [from, to].map(|size| PodResources {
        envelope: Some(size.envelope.unwrap_or_default()),
        ..context.template.with_size(size)
    });
    describe(&from, &to)
}
