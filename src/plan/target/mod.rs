//! The target: the size that a workload should have. It follows the recommendation as far as HPAs, the policy, floors
//! and revert backoffs allow.

mod event;
mod findings;
mod hpa;
pub mod hpa_fit;
mod least_limit;
mod next;
pub mod recommendation;
mod resource;
mod running;

use std::sync::Arc;

use super::context::Context;
use super::effects::Effects;
use super::gates::{Allow, Gates};
use super::state::group::GroupState;
use crate::api::condition::Verdict;
use crate::api::policy::Direction;
use crate::api::size::{ByContainer, Targets};
use crate::api::workload_size::{MoveState, Recommendation};
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::model::pod_resources::PodResources;
use crate::recommend::LONGEST_UNSEEN_LOAD;
use resource::ContainerResource;

pub use findings::TargetFindings;
pub use running::running_sizes;

/// Brings every target up to date. `running` is what the workload's pods have now.
pub fn update(
    context: &Context<'_>,
    gates: &Gates,
    running: &[Arc<PodResources>],
    group: &mut GroupState,
    effects: &mut Effects,
) -> TargetFindings {
    let names = context.sized_containers();
    let mut findings = TargetFindings::default();
    let (mut origins, mut changes, mut shortage) = (Vec::new(), Vec::new(), None);
    for (name, resource) in names.iter().flat_map(|name| Resource::ALL.map(|resource| (*name, resource))) {
        if !context.sizes_resource(resource) {
            continue;
        }
        let current = ContainerResource::new(context, group, running, name, resource);
        let (mut recommended, origin) = match recommendation::recommend(context, current.state, name, resource) {
            Ok(Some(recommended)) => (Some(recommended.clone()), Some(recommended.origin)),
            Ok(None) => (None, None),
            Err(why_not) => (None, Some(why_not)),
        };
        if current.rules.change != Direction::Never {
            origins.extend(origin);
        }
        if let Some(recommended) = &recommended {
            findings.recommendations.set(name, resource, recommended.recommendation.clone());
        }
        if gates.retarget == Allow::Reverts {
            continue;
        }

        let is_tracked = recommended.as_ref().is_some_and(|recommended| recommended.is_tracked(resource));
        if is_tracked {
            // With no samples, nothing else would cause a reconcile.
            let newest = context.learned.coverage(name, resource).newest();
            effects.requeue_at(newest.map(|newest| newest + LONGEST_UNSEEN_LOAD + Span(1)));
        }
        if let Some(recommended) = &mut recommended {
            // An increase may be taken back only on all the usage that led to it.
            let is_known = current.state.chosen_target().is_some()
                && context.learned.coverage(name, resource).oldest() <= current.change.map(|change| change.started_at);
            let must_wait = is_tracked && gates.is_short_of_writes;
            recommended.takes_back_to.take_if(|_| must_wait || !is_known);
            recommended.may_fall &= !must_wait;
        }
        let next = next::choose(&current, recommended.as_ref(), gates.retarget, &mut findings);
        let untouched = current.untouched_by(next.target);
        let state = group.get_mut(name, resource);
        if next.ends_backoff {
            state.end_backoff(context.now);
        }
        if let Some(retargeted) = state.propose(next.target, next.begins_as, untouched, context.now) {
            changes.push((name, resource, retargeted));
            findings.has_followed_load |= is_tracked;
            if next.begins_as == MoveState::Urgent {
                shortage = state.floors().after_shortage().map(|floor| floor.cause).or(shortage);
            }
        }
    }
    if context.workload.template.is_some() {
        for (_, _, state) in group.iter_mut().filter(|(name, ..)| !names.contains(name)) {
            state.forget_container();
        }
    }
    if !changes.is_empty() {
        group.begin_change(context.workload.detail.promote.as_deref(), context.now);
        if let Some(event) = event::of_changes(context, &group.targets(), &changes, shortage) {
            effects.record_event(event);
        }
    }
    effects.requeue_at(findings.changes_at);
    findings.recommended = is_recommended(context, &findings.recommendations, origins);
    findings
}

/// The targets that mode Auto would choose for these recommendations with every gate open, and what would trim them.
pub fn outlook(
    context: &Context<'_>,
    group: &GroupState,
    recommendations: &ByContainer<Recommendation>,
) -> (Targets, Vec<Note>) {
    let (mut targets, mut findings) = (Targets::default(), TargetFindings::default());
    for name in context.sized_containers() {
        for resource in Resource::ALL.into_iter().filter(|resource| context.sizes_resource(*resource)) {
            let current = ContainerResource::new(context, group, &[], name, resource);
            let mut recommended = recommendation::recommend(context, current.state, name, resource).ok().flatten();
            if let (Some(recommended), Some(given)) = (&mut recommended, recommendations.get(name, resource)) {
                recommended.recommendation = given.clone();
            }
            targets.put(
                name,
                resource,
                next::choose(&current, recommended.as_ref(), Allow::Everything, &mut findings).target,
            );
        }
    }
    (targets, findings.trims)
}

/// The `Recommended` condition. It is true only if every container that should have a recommendation does.
fn is_recommended(
    context: &Context<'_>,
    recommendations: &ByContainer<Recommendation>,
    origins: Vec<Note>,
) -> Option<Verdict> {
    let exists = |name: &str| {
        let mut pods = context.pods.all().filter_map(|pod| pod.resources.as_deref().ok()).chain([&context.template]);
        pods.any(|pod| pod.long_running().any(|container| container.name == name))
    };
    let has_pods = context.pods.all().next().is_some();
    if context.settings().source.is_some()
        && has_pods
        && !recommendations.names().any(exists)
        && let Some(name) = context.settings().named_containers().find(|name| !exists(name))
    {
        return Some(Verdict::no(
            Reason::ContainerNotFound.because(format!("no pod has a container or sidecar named {name}")),
        ));
    }
    match origins.iter().find(|origin| !origin.reason.is_usable_source()) {
        Some(obstacle) => Some(Verdict::no(obstacle.clone())),
        None => origins.into_iter().next().map(Verdict::yes),
    }
}
