//! What the Adaptive profile would add to the steady size's saving. The tracker runs under either profile, so the figure comes
//! from the workload's own history.

use crate::api::policy::{Direction, Profile};
use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::model::pod_resources::PodResources;
use crate::plan::context::Context;
use crate::plan::hold::Hold;
use crate::plan::persist::template;
use crate::plan::state::group::GroupState;
use crate::plan::target::recommendation::{can_follow_load, estimate, recommend};

/// The cores and bytes by which one pod's mean requests would differ from those of `steady`.
pub fn change(
    context: &Context<'_>,
    group: &GroupState,
    steady_targets: &Targets,
    steady: &PodResources,
) -> PerResource<f64> {
    let mut targets = steady_targets.clone();
    for container in steady.long_running() {
        for resource in Resource::ALL {
            let name = container.name.as_str();
            if let Some(request) = mean_request(context, group, name, resource) {
                let chosen = targets.get(name, resource).filter(|target| !target.copies_pods);
                let target =
                    chosen.map_or(ResourceTarget { raise_only: true, ..ResourceTarget::at(request) }, |target| *target);
                targets.set(name, resource, ResourceTarget { request, ..target });
            }
        }
    }
    if targets == *steady_targets {
        return PerResource::default();
    }
    // Through the same rules as the steady size, so that what holds that back holds this back too.
    let Ok(adaptive) = template::sized(context, &context.template, &targets) else { return PerResource::default() };
    PerResource::from_fn(|resource| adaptive.pod.requests()[resource].units() - steady.requests()[resource].units())
}

/// `None` where the profile would change nothing, or the history is too short to say.
fn mean_request(context: &Context<'_>, group: &GroupState, name: &str, resource: Resource) -> Option<Quantity> {
    let (rules, state) = (context.settings().rules(name, resource), group.get(name, resource));
    let is_free = context.is_measured()
        && rules.change != Direction::Up
        && Hold::on(context.workload, name, resource).is_none()
        && can_follow_load(context, name, resource);
    if !is_free || !recommend(context, state, name, resource).ok()??.may_fall {
        return None;
    }
    let request = match resource {
        Resource::Cpu => context.learned.mean_adaptive_cpu(name, &rules.tuning)?,
        Resource::Memory => estimate(context, state, name, resource, Profile::Adaptive)?.request,
    };
    Some(state.floors().lift(rules.bound(request, resource)))
}
