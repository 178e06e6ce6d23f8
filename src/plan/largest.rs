//! The largest size among a workload's groups. A template holds one size, and a pod whose group is unknown must not start
//! short.

use super::context::Context;
use super::state::group::GroupState;
use super::state::resource::ResourceState;
use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;

/// Each group's context, with something that belongs to that group.
pub type ByGroup<'a, T> = [(&'a Context<'a>, T)];

/// A group with no target runs as the template says.
fn request(whole: &Context<'_>, name: &str, resource: Resource, target: Option<ResourceTarget>) -> Option<Quantity> {
    target.map(|target| target.request).or_else(|| whole.template.container(name)?.resources.requests[resource])
}

fn sizing<'a, T>(groups: &'a ByGroup<'_, T>, resource: Resource) -> impl Iterator<Item = &'a T> + Clone {
    groups.iter().filter(move |(context, _)| context.sizes_resource(resource)).map(|(_, value)| value)
}

fn container_resources<'a>(whole: &'a Context<'_>) -> impl Iterator<Item = (&'a str, Resource)> {
    whole.sized_containers().into_iter().flat_map(|name| Resource::ALL.map(|resource| (name, resource)))
}

pub fn targets(whole: &Context<'_>, groups: &ByGroup<'_, Targets>) -> Targets {
    let largest = container_resources(whole).filter_map(|(name, resource)| {
        let all = sizing(groups, resource).map(|targets| targets.get(name, resource).copied());
        let least_limit = all.clone().filter_map(|target| target?.least_limit).max();
        let target = match all.max_by_key(|target| (request(whole, name, resource, *target), target.is_some()))? {
            Some(target) => target,
            None => ResourceTarget::at(least_limit.and(request(whole, name, resource, None))?),
        };
        Some((name, resource, ResourceTarget { least_limit, ..target }))
    });
    largest.collect()
}

/// Its change is one that is still under way, if a group with pods has one.
pub fn state(whole: &Context<'_>, groups: &ByGroup<'_, &GroupState>) -> GroupState {
    let largest = container_resources(whole).filter_map(|(name, resource)| {
        let all = sizing(groups, resource).map(|group| group.get(name, resource));
        let largest = all
            .clone()
            .max_by_key(|state| (request(whole, name, resource, state.target()), state.target().is_some()))?;
        Some((name, resource, all.fold(largest.clone(), ResourceState::with_limit_of)))
    });
    let with_pods = groups.iter().filter(|(context, _)| !context.managed_pods.is_empty()).map(|(_, group)| *group);
    let changed = with_pods.max_by_key(|group| group.change().map(|change| (!change.passed, change.started_at)));
    GroupState::mirroring(largest, changed)
}
