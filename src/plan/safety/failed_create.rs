//! Answers a `FailedCreate` Event. podfit cannot foresee a policy engine or a race for quota, so a refused pod reverts
//! the size that it was given.

use super::revert::{RefusedMoves, Scope, revert};
use crate::api::workload_size::{Backoff, FailedCreateState};
use crate::base::reason::Reason;
use crate::base::schedule::{Span, Time};
use crate::model::failed_create::FailedCreate;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::state::SizingState;

const SUSPENSION: Span = Span::minutes(10);
/// It is also how long after its end a suspension still doubles the next.
const LONGEST_SUSPENSION: Span = Span::days(1);
/// A pod that was sized just before a revert may be refused just after it.
const IN_FLIGHT: Span = Span::seconds(2);
const QUOTA_PATIENCE: Span = Span::seconds(20);
/// After waiting for an old pod to go, a controller's own backoff can take as long again.
const ROLLOUT_PATIENCE: Span = Span::minutes(2);
const LONGEST_PATIENCE: Span = Span::minutes(10);

/// An Event does not say which group the pod would have been in, so the moves of all are suspect.
pub fn answer(context: &Context<'_>, contexts: &[&Context<'_>], state: &mut SizingState, effects: &mut Effects) {
    let now = context.now;
    let answered_at = state.failed_create.as_ref().map(|state| state.answered_at);
    let changed_at = state.sized_groups().map(|group| group.change_started()).max().unwrap_or_default();
    let Some((failure, counts_from)) = unanswered_failure(context, changed_at, answered_at) else { return };
    if now < counts_from {
        effects.requeue_at(counts_from);
        return;
    }
    let cause =
        Reason::AdmissionRejected.because(format!("a pod was refused after its size changed: {}", failure.message));
    let mut suspension = state.failed_create.take().and_then(|state| state.suspension);
    let mut try_revert = |moves| {
        let scope = Scope::Refused { moves, is_limit_refused: failure.is_about_memory_limit };
        let mut is_any_reverted = false;
        for (context, group) in contexts.iter().zip(state.sized_groups()) {
            effects.turn_to(context.group_name());
            is_any_reverted |= revert(context, group, &cause, scope, effects);
        }
        effects.turn_to(None);
        is_any_reverted
    };

    suspension.take_if(|backoff| now >= backoff.retry_at + LONGEST_SUSPENSION);
    if failure.is_by_quota {
        if !try_revert(RefusedMoves::RecentIncreases) {
            // Running pods have the room that the new one needs, so they give back all that they gained.
            try_revert(RefusedMoves::AboveDeclared);
        }
    } else if !try_revert(RefusedMoves::Recent) {
        // The cause may have nothing to do with size, so running pods keep theirs.
        let mut backoff = Backoff::after(suspension.as_ref(), &cause, SUSPENSION, LONGEST_SUSPENSION, now);
        backoff.message = format!("{}; new pods are left as declared until {}", cause.detail, backoff.retry_at);
        effects.record_event(backoff.cause());
        suspension = Some(backoff);
    }
    state.failed_create = Some(FailedCreateState { answered_at: now, suspension });
}

/// A refusal of a pod that podfit had changed, and the time from which it counts.
fn unanswered_failure<'a>(
    context: &Context<'a>,
    changed_at: Time,
    answered_at: Option<Time>,
) -> Option<(&'a FailedCreate, Time)> {
    if !changes_new_pods(context) {
        return None;
    }
    let namespace = context.workload.namespace_state;
    let is_unanswered = |failure: &&FailedCreate| {
        *namespace.workload_of(&failure.controller) == context.workload.id.uid
            && (changed_at..=context.now + Span::minutes(1)).contains(&failure.at)
            && answered_at.is_none_or(|answered_at| failure.at > answered_at + IN_FLIGHT)
    };
    let (by_quota, others): (Vec<_>, Vec<_>) =
        namespace.failed_creates.values().filter(is_unanswered).partition(|failure| failure.is_by_quota);
    if let Some(latest) = others.into_iter().max_by_key(|failure| (failure.at, &failure.message)) {
        return Some((latest, context.now));
    }

    // Pods on their way out still count against a quota, so a refusal by one may pass. It counts once no pod has got
    // through for a while.
    let newest_pod = context.pods.all().map(|pod| pod.created).max();
    let since_newest_pod = by_quota.into_iter().filter(|failure| newest_pod.is_none_or(|created| failure.at > created));
    let first = since_newest_pod.min_by_key(|failure| (failure.at, &failure.message))?;
    let patience = if context.pods.unfinished().any(|pod| pod.is_terminating) {
        LONGEST_PATIENCE
    } else if context.workload.rollout().is_complete() {
        QUOTA_PATIENCE
    } else {
        ROLLOUT_PATIENCE
    };
    Some((first, first.at + patience))
}

/// Whether what the webhook has been told to give new pods differs from what is declared.
fn changes_new_pods(context: &Context<'_>) -> bool {
    let Ok(Some(status)) = context.workload.stored() else { return false };
    let of_groups = status.groups.iter().map(|group| &group.admission_target);
    let mut published = of_groups.chain([&status.admission_target]).flatten().peekable();
    (published.peek().is_some() && context.settings().startup_boost.is_some())
        || published.flat_map(|published| published.containers.iter()).any(|(name, resource, target)| {
            let declared = context.sizes.declared.containers.get(name).copied().unwrap_or_default();
            declared.requests[resource] != Some(target.request) || target.least_limit > declared.limits[resource]
        })
}
