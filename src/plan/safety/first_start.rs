//! The watch on the first start at a lowered size. It has no time limit.
//!
//! A resize in place never tests a start, and a program may need more to start than to run. So a size stays unproven until
//! a container has started at it and stayed Ready, and a start that fails returns to the last size that is known to work.

use super::revert::{Scope, revert};
use crate::api::size::{ByContainer, ResourceTarget};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource, Resources};
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_status::{ContainerStatus, Phase, START_UP};
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::state::group::GroupState;
use crate::plan::state::moves::{has_less_than, is_decrease};
use crate::plan::state::resource::ResourceState;

/// One death may be a database that was not up yet.
const FAILED_STARTS: u32 = 2;
/// A run's pod is admitted a moment before podfit stores the change that it got.
const CLOCK_SLACK: Span = Span::seconds(5);

/// A lowered target at which no container has started yet.
struct Unproven<'a> {
    container: &'a str,
    resource: Resource,
    target: ResourceTarget,
    known_good: ResourceTarget,
}

/// A start that has failed, and the resources to blame.
pub struct FailedStart {
    cause: Note,
    blamed: Vec<(String, Resource)>,
}

pub fn find_failure(context: &Context<'_>, group: &GroupState, effects: &mut Effects) -> Option<FailedStart> {
    let all = all_unproven(context, group);
    for pod in context.pods.as_evidence().filter(|pod| is_of_present_size(context, group, pod)) {
        // A pod with less than the target says nothing about the target.
        let has_size = |unproven: &&Unproven<'_>| {
            unproven.lowered_in(pod).is_some_and(|values| values.request >= Some(unproven.target.request))
        };
        let failures = all
            .iter()
            .filter(has_size)
            .filter_map(|unproven| Some((unproven, failure(context, unproven, pod, effects)?)));
        let failures: Vec<_> = failures.collect();
        if let Some((first, how)) = failures.first() {
            let detail = format!("{} in {} {how} when it started at its lowered size", first.container, pod.name);
            let blamed = failures.iter().map(|(unproven, _)| (unproven.container.into(), unproven.resource)).collect();
            return Some(FailedStart { cause: Reason::FailedStart.because(detail), blamed });
        }
    }
    None
}

/// Does nothing to a resource that another revert has already taken back far enough.
pub fn revert_failure(context: &Context<'_>, group: &mut GroupState, failure: &FailedStart, effects: &mut Effects) {
    let mut known_good = ByContainer::default();
    for (name, resource) in &failure.blamed {
        known_good.put(name, *resource, last_known_good(context, group.get(name, *resource), name, *resource));
    }
    revert(context, group, &failure.cause, Scope::BackTo { known_good: &known_good }, effects);
}

/// Ends the watch on each size at which a container of the present release has started and stayed Ready.
pub fn note_successes(context: &Context<'_>, group: &mut GroupState, effects: &mut Effects) {
    let all = all_unproven(context, group);
    if all.is_empty() || !context.workload.rollout().is_complete() {
        return;
    }
    // A constraint may keep every pod somewhat above the target.
    let new_pod = context.size_new_pod(&group.targets()).map(|sized| sized.resources).unwrap_or_default();
    let mut proven = Vec::new();
    for unproven in all {
        let trimmed = new_pod.container(unproven.container).and_then(|new| new.resources.requests[unproven.resource]);
        let has_size = |pod: &&Pod| {
            unproven.lowered_in(pod).is_some_and(|values| values.request <= trimmed.max(Some(unproven.target.request)))
        };
        let proven_at = context.pods.all().filter(has_size).filter_map(|pod| proven_at(context, &unproven, pod)).min();
        effects.requeue_at(proven_at);
        if proven_at.is_some_and(|at| at <= context.now) {
            proven.push((unproven.container.to_owned(), unproven.resource));
        }
    }
    for (name, resource) in proven {
        group.get_mut(&name, resource).prove_start();
    }
}

fn all_unproven<'a>(context: &Context<'_>, group: &'a GroupState) -> Vec<Unproven<'a>> {
    let unproven = group.iter().filter_map(|(container, resource, state)| {
        let known_good = last_known_good(context, state, container, resource)?;
        Some(Unproven { container, resource, target: state.target()?, known_good })
    });
    unproven.collect()
}

/// The smallest size that is known to start, if the target is below it.
fn last_known_good(
    context: &Context<'_>,
    state: &ResourceState,
    name: &str,
    resource: Resource,
) -> Option<ResourceTarget> {
    let target = state.target()?;
    let request_of = |resources: Option<&Resources>| {
        resources.and_then(|resources| resources.requests[resource].or(resources.limits[resource]))
    };
    let injected = || {
        let mut pods = context.managed_pods.iter().rev();
        pods.find_map(|pod| request_of(pod.declared.container(name).map(|container| &container.resources)))
    };
    let declared = request_of(context.sizes.declared.containers.get(name)).or_else(injected)?;
    if target.request >= declared {
        return None;
    }
    let known_good =
        state.started_with().filter(|started| started.request < declared).unwrap_or(ResourceTarget::at(declared));
    // A copy of the running pods does not say how their limit came about.
    let is_lower = if target.copies_pods || known_good.copies_pods {
        target.request < known_good.request
    } else {
        is_decrease(Some(known_good), &target)
    };
    is_lower.then_some(known_good)
}

impl Unproven<'_> {
    /// What the pod has of this resource, if podfit has given it less than the size that is known to start.
    fn lowered_in(&self, pod: &Pod) -> Option<RequestLimit> {
        let values = pod.resources.as_deref().ok()?.container(self.container)?.resources.request_limit(self.resource);
        let is_by_hand = pod.edits.iter().any(|edit| edit.resource == self.resource);
        (!is_by_hand && has_less_than(values, &self.known_good, &self.target)).then_some(values)
    }

    fn has_started_at_size(&self, pod: &Pod, status: &ContainerStatus) -> bool {
        match (status.running_since, pod.resized_at(self.resource)) {
            (Some(started), Some(resized)) => started > resized && pod.unfinished_resize().is_none(),
            (Some(_), None) => true,
            (None, _) => false,
        }
    }
}

/// Finished pods stay around, and one from before the latest change has had its say.
fn is_of_present_size(context: &Context<'_>, group: &GroupState, pod: &Pod) -> bool {
    let is_run =
        context.workload.is_batch() && !pod.is_terminating && pod.created + CLOCK_SLACK >= group.change_started();
    pod.is_active() || is_run
}

/// How the container has failed to start, if it has.
fn failure(context: &Context<'_>, unproven: &Unproven<'_>, pod: &Pod, effects: &mut Effects) -> Option<String> {
    let status = pod.status.container(unproven.container)?;
    let is_starting = status.running_since.is_none_or(|since| context.now < since + START_UP);
    if status.died_young && is_starting {
        // A resized pod's first death ends a run that began before the resize.
        let starts = pod.deaths_since_sized(unproven.container).saturating_sub(pod.resized.is_some().into());
        if status.kill.is_some_and(|kill| kill.is_oom) {
            let is_to_blame = starts > 0 && unproven.resource == Resource::Memory;
            return is_to_blame.then(|| "was OOM-killed".into());
        }
        if starts >= if pod.never_restarts { 1 } else { FAILED_STARTS } && !pod.status.is_ready {
            return Some("failed".into());
        }
    }
    let started = status.running_since?;
    let has_never_been_ready =
        !pod.status.is_ready && pod.status.readiness_changed.is_some_and(|at| at <= started + START_UP);
    if context.workload.is_batch() || pod.status.phase != Phase::Running || !has_never_been_ready {
        return None;
    }
    effects.requeue_at(started + START_UP);
    (!is_starting && unproven.has_started_at_size(pod, status)).then(|| format!("was not Ready after {START_UP}"))
}

/// When the pod proves the size, if it goes on as it is.
fn proven_at(context: &Context<'_>, unproven: &Unproven<'_>, pod: &Pod) -> Option<Time> {
    if context.workload.is_batch() {
        let is_of_release = context.released_at.is_none_or(|released_at| pod.created >= released_at);
        let is_proof = is_of_release && pod.status.phase == Phase::Succeeded && pod.resized.is_none();
        return is_proof.then_some(context.now);
    }
    let status = pod.status.container(unproven.container)?;
    let is_proof = pod.is_active() && pod.status.is_ready && unproven.has_started_at_size(pod, status);
    is_proof.then(|| pod.started_at(unproven.container) + START_UP)
}
