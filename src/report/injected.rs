//! Containers that another webhook injects, such as a service mesh's proxy. They cost as much as any other, but podfit
//! sizes one only if a policy names it.

use crate::api::size::ByContainer;
use crate::api::workload_size::Recommendation;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::model::pod_resources::Container;
use crate::plan::context::Context;
use crate::plan::hold::Hold;
use crate::plan::state::group::GroupState;
use crate::plan::target::recommendation::recommend;

/// As the newest pod declares them.
pub fn containers(context: &Context<'_>) -> Vec<Container> {
    let mut containers = context.declared_whole_pod().containers;
    containers.retain(|container| context.template.container(&container.name).is_none());
    containers
}

/// For a container that no policy names, adds what podfit would recommend if one did, and says so.
pub fn recommend_unsized(
    context: &Context<'_>,
    group: &GroupState,
    container: &Container,
    recommendations: &mut ByContainer<Recommendation>,
) -> Option<Note> {
    let name = container.name.as_str();
    if context.workload.sizes_container(name) || !context.is_measured() {
        return None;
    }
    for resource in Resource::ALL.into_iter().filter(|resource| Hold::on(context.workload, name, *resource).is_none()) {
        if let Ok(Some(recommended)) = recommend(context, group.get(name, resource), name, resource) {
            recommendations.set(name, resource, recommended.recommendation);
        }
    }
    Some(Reason::InjectedContainer.because(format!("{name} is injected, and no policy names it")))
}
