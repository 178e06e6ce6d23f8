//! The target of a resource that an HPA scales on: the request stays where the running pods have it.

use super::resource::ContainerResource;
use crate::api::size::ResourceTarget;
use crate::base::reason::{Note, Reason};
use crate::model::autoscaler::Hpa;
use crate::plan::hold::limit_despite_hold;

pub fn held_target(current: &ContainerResource<'_>) -> Option<ResourceTarget> {
    let state = current.state;
    // A revert goes on, since it brings back the request that the HPA was tuned for.
    if state.is_reverted() {
        return state.target();
    }
    let target = match (current.running, state.target()) {
        (Some(_), _) => current.copy_of_running_pods(),
        (None, Some(last)) if last.copies_pods || current.is_running_size_unknown() => {
            Some(ResourceTarget { copies_pods: true, ..last })
        }
        (None, _) => None,
    };
    let Some(limit) = limit_despite_hold(state.floors(), &current.context.template) else { return target };
    let target = target.or(current.copy_of(current.template))?;
    Some(ResourceTarget { least_limit: target.least_limit.max(Some(limit)), ..target })
}

pub fn note(hpa: &Hpa, ContainerResource { name, resource, .. }: &ContainerResource<'_>) -> Note {
    let hpa = &hpa.name;
    Reason::HPAHold
        .because(format!("HorizontalPodAutoscaler {hpa} scales on {resource} utilization, so {name} keeps its request"))
}
