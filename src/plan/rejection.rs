//! podfit cannot foresee a policy engine or a race for quota, so a refused pod withdraws the size that it was given.

use super::gates::Gates;
use super::pass::Pass;
use super::withdraw::{Scope, withdraw};
use crate::api::size::ResourceTarget;
use crate::api::workload_size::{Backoff, Move, MoveState, RejectionState};
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::model::failed_create::FailedCreate;

const SUSPENSION: Span = Span::minutes(10);
/// A pod that was sized just before a withdrawal may be refused just after it.
const IN_FLIGHT: Span = Span::seconds(2);
const QUOTA_PATIENCE: Span = Span::seconds(20);
/// After waiting for an old pod to go, a controller's own backoff can take as long again.
const ROLLOUT_PATIENCE: Span = Span::minutes(2);
const LONGEST_PATIENCE: Span = Span::minutes(10);

pub fn answer(pass: &mut Pass<'_>) {
    let Some(rejection) = latest_rejection(pass) else { return };
    let cause =
        Reason::AdmissionRejected.because(format!("a pod was refused after its size changed: {}", rejection.message));
    let scope = if rejection.is_by_quota() { Scope::Increases(None) } else { Scope::All };
    let earlier = pass.status.rejection.take().and_then(|state| state.suspension);
    let mut suspension = earlier.clone().filter(|old| pass.now < old.retry_at + Span::days(1));
    if !withdraw(pass, &cause, scope) {
        if rejection.is_by_quota() {
            // Running pods hold the room that the new one needs, so they give back all that they gained.
            recall_moves_from_declared(pass);
            withdraw(pass, &cause, scope);
        } else {
            // The cause may have nothing to do with size, so running pods keep theirs.
            let count = suspension.map_or(1, |old| old.count.saturating_add(1));
            let retry_at = pass.now + SUSPENSION.backoff(count, Span::days(1));
            let message = format!("{}; new pods are left as declared until {retry_at}", cause.detail);
            pass.announce(cause.reason.because(&message));
            suspension = Some(Backoff { reason: cause.reason, message, count, retry_at });
        }
    }
    pass.status.rejection = Some(RejectionState { answered_at: pass.now, suspension }.into());
    pass.gates = Gates::of(pass.subject, Some(&pass.status), pass.now);
    pass.wake_at(pass.gates.opens);
}

/// The latest refusal of a pod that podfit's work had changed.
fn latest_rejection<'a>(pass: &mut Pass<'a>) -> Option<&'a FailedCreate> {
    let (namespace_state, status) = (pass.subject.namespace_state, &pass.status);
    let differs = |(name, resource, aim): (&str, Resource, &ResourceTarget)| {
        let declared = status.declared.containers.get(name).map(|own| own.request_limit(resource)).unwrap_or_default();
        declared.request != Some(aim.request) || aim.least_limit > declared.limit
    };
    let handed_out = &status.size.as_ref()?.containers;
    if !handed_out.iter().any(differs) && pass.subject.settings.startup_boost.is_none() {
        return None;
    }
    let answered = status.rejection.as_ref().map(|state| state.answered_at + IN_FLIGHT);
    let own = namespace_state
        .failed_creates
        .values()
        .filter(|rejection| *namespace_state.workload_of(&rejection.controller) == pass.subject.id.uid);
    let is_new = |rejection: &&FailedCreate| {
        (pass.change_started()..=pass.now + Span::minutes(1)).contains(&rejection.at) && Some(rejection.at) > answered
    };
    let (by_quota, others): (Vec<_>, Vec<_>) = own.filter(is_new).partition(|rejection| rejection.is_by_quota());
    others.into_iter().max_by_key(|rejection| (rejection.at, &rejection.message)).or_else(|| lasting(pass, by_quota))
}

/// Pods on their way out still count against a quota, so a refusal by one may pass. It counts once no pod has got
/// through for a while.
fn lasting<'a>(pass: &mut Pass<'a>, by_quota: Vec<&'a FailedCreate>) -> Option<&'a FailedCreate> {
    let newest_pod = pass.pods.iter().map(|pod| pod.created).max();
    let unanswered = by_quota.into_iter().filter(|rejection| Some(rejection.at) > newest_pod);
    let first = unanswered.min_by_key(|rejection| (rejection.at, &rejection.message))?;
    let patience = if pass.subject.detail.rollout.is_complete() { QUOTA_PATIENCE } else { ROLLOUT_PATIENCE };
    let is_leaving = pass.pods.iter().any(|pod| pod.is_terminating && !pod.is_finished());
    let wait = if is_leaving { LONGEST_PATIENCE } else { patience };
    pass.has_come(first.at + wait).then_some(first)
}

fn recall_moves_from_declared(pass: &mut Pass<'_>) {
    let declared = pass.subject.completed(&pass.status.declared);
    for (name, resource, aim) in pass.status.target.clone().iter() {
        let request = declared.container(name).and_then(|own| own.resources.requests[resource]);
        if request < Some(aim.request) {
            pass.status.moves.set(
                name,
                resource,
                Move { from: request.map(ResourceTarget::at), at: pass.now, state: MoveState::Promoted },
            );
        }
    }
}
