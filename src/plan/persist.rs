//! Decides whether to write a size to the workload's template, and which.

use super::Action;
use super::budget::ClusterLimits;
use super::draft::{Draft, draft, undo_draft};
use super::live::{Fleet, Member};
use super::pass::Pass;
use super::refresh::without_nudges;
use crate::api::policy::{Mode, PersistStrategy, PersistWhen};
use crate::api::size::PodSize;
use crate::api::workload_size::{Backoff, OpenPersist};
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Span;
use crate::model::meta::BuiltIn;
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::model::workload_size::short_hash;
use crate::patch::describe;

/// A rollout that has not finished by then stops counting against the cap.
const ROLLOUT_DEADLINE: Span = Span::minutes(15);

pub fn decide(pass: &mut Pass<'_>, fleet: &Fleet<'_>, budget: &mut ClusterLimits) {
    let undo = undo_draft(pass, fleet);
    pass.is_reverting |=
        undo.is_some() && pass.status.persist_setback.as_ref().is_none_or(|setback| setback.retry_at <= pass.now);
    close_if_ended(pass, undo.is_some());
    let is_on = pass.subject.settings.persist.when.unwrap_or_default() != PersistWhen::Never
        && pass.subject.settings.mode >= Mode::Initial;
    let is_undo = undo.is_some();
    if pass.status.persisting.is_none() && (is_on || is_undo) {
        pass.persisted = Some(match open(pass, fleet, undo, budget) {
            Ok(()) => (true, Reason::Persisted.because("the template has the size")),
            Err(why) => (false, why),
        });
    }
    if let Some(open) = pass.status.persisting.clone() {
        let is_written = pass.status.basis == open.to;
        if open.rollout && is_written {
            pass.persisted = Some((true, Reason::Persisted.because("the template has the size")));
        } else {
            pass.persisted = Some((false, Reason::PersistWaiting.because("the template is being written")));
            let is_current = open.started_at >= pass.change_started();
            pass.actions.push(Action::Persist {
                open,
                declared: pass.status.declared.clone(),
                may_begin: is_current && (is_undo || (is_on && pass.gates.closed.is_none())),
            });
        }
    }
    budget.set_rolling_out(&pass.subject.id.uid, pass.status.persisting.as_ref().is_some_and(|open| open.rollout));
}

fn close_if_ended(pass: &mut Pass<'_>, must_undo: bool) {
    let Some(open) = pass.status.persisting.clone() else { return };
    let ended = pass.memory.persist_ended.as_ref().filter(|(id, _)| *id == open.id).map(|(_, outcome)| outcome.clone());
    let outcome = if open.rollout && pass.status.basis == open.to {
        (pass.subject.detail.rollout.is_complete() || must_undo || pass.has_come(open.started_at + ROLLOUT_DEADLINE))
            .then_some(Ok(()))
    } else {
        ended
    };
    let Some(outcome) = outcome else { return };
    pass.status.persisting = None;
    match outcome {
        Ok(()) => {
            pass.status.persist_setback.take_if(|setback| setback.reason != Reason::PersistOverwritten);
            let resources = |size: &PodSize| PodResources {
                envelope: Some(size.envelope.unwrap_or_default()),
                ..pass.template.with_size(size)
            };
            let detail = format!("template: {}", describe(&resources(&open.from), &resources(&open.to)));
            pass.announce(Reason::Persisted.because(detail));
        }
        Err(note) => {
            let count = pass
                .status
                .persist_setback
                .as_ref()
                .filter(|old| old.reason == note.reason)
                .map_or(1, |old| old.count.saturating_add(1));
            let base = if note.reason == Reason::PersistInterrupted { Span::seconds(10) } else { Span::minutes(10) };
            let retry_at = pass.now + base.backoff(count, Span::days(1));
            // A later change clears the setback, so the end of an earlier one's persist must not set it again.
            if open.started_at >= pass.change_started() {
                pass.status.persist_setback =
                    Some(Backoff { reason: note.reason, message: note.detail.clone(), count, retry_at });
            }
            pass.announce(note);
        }
    }
}

/// Opens a persist if one is due. `Ok` means that the template already has the size.
fn open(pass: &mut Pass<'_>, fleet: &Fleet<'_>, undo: Option<Draft>, budget: &ClusterLimits) -> Result<(), Note> {
    let subject = pass.subject;
    let is_undo = undo.is_some();
    let draft = match undo {
        Some(draft) => draft,
        None => {
            check_ownership(pass)?;
            if pass.status.target.iter().all(|(_, _, aim)| aim.held) {
                return Err(waiting("there is no size to write yet"));
            }
            draft(pass, fleet, &pass.template, &pass.status.target)?
        }
    };
    if draft.values == pass.status.basis {
        return Ok(());
    }
    if let Some(setback) = pass.status.persist_setback.clone().filter(|setback| !pass.has_come(setback.retry_at)) {
        return Err(setback.reason.because(setback.message));
    }
    let is_on = subject.settings.persist.when.unwrap_or_default() != PersistWhen::Never;
    let replaces_pods = subject.kind() != Some(BuiltIn::CronJob);
    let rollout = replaces_pods && is_on && subject.settings.persist.strategy == Some(PersistStrategy::Rollout);
    if !is_undo {
        check_readiness(pass, fleet, &draft.pod, replaces_pods && !rollout)?;
        if rollout && !budget.has_rollout_slot() {
            pass.is_throttled = true;
            return Err(waiting("waiting for a turn under the cluster-wide cap on rollouts"));
        }
    } else if replaces_pods && !rollout && !subject.detail.rollout.is_complete() {
        return Err(waiting("the template is restored once the rollout under way has finished"));
    }
    let identity = serde_json::json!([&*subject.id.uid, pass.now, draft.values, pass.status.history]);
    let id = short_hash(identity.to_string().as_bytes());
    pass.status.persisting = Some(Box::new(OpenPersist {
        id,
        started_at: pass.now,
        generation: subject.detail.rollout.generation,
        rollout,
        from: pass.status.basis.clone(),
        to: draft.values,
    }));
    Err(waiting("the template is being written"))
}

fn waiting(detail: impl Into<String>) -> Note {
    Reason::PersistWaiting.because(detail)
}

/// Whoever else writes this template would put its own values back.
fn check_ownership(pass: &Pass<'_>) -> Result<(), Note> {
    let subject = pass.subject;
    if !matches!(
        subject.kind(),
        Some(BuiltIn::Deployment | BuiltIn::StatefulSet | BuiltIn::DaemonSet | BuiltIn::CronJob)
    ) {
        return Err(
            Reason::PersistUnsupported.because("persist works for Deployments, StatefulSets, DaemonSets and CronJobs")
        );
    }
    if let Some(owner) = &subject.controller.owner {
        return Err(Reason::PersistOperatorOwned.because(format!("{owner} owns the workload and would undo the write")));
    }
    match subject.detail.git_ops.filter(|_| subject.settings.persist.override_git_ops != Some(true)) {
        Some(tool) => Err(Reason::PersistGitOpsManaged
            .because(format!("{tool} manages the workload; change it in Git, or set persist.overrideGitOps"))),
        None => Ok(()),
    }
}

fn check_readiness(pass: &Pass<'_>, fleet: &Fleet<'_>, new_pod: &PodResources, must_match: bool) -> Result<(), Note> {
    if let Some(gate) = &pass.gates.closed {
        return Err(waiting(gate.to_string()));
    }
    if pass.subject.settings.persist.when == Some(PersistWhen::OnRecommendation) {
        return Ok(());
    }
    if !pass.status.change.as_ref().is_some_and(|change| change.passed) {
        return Err(waiting("the new size has not passed its observation"));
    }
    let is_resizing = pass.subject.resizes_in_place();
    let is_unsettled = |member: &&Member<'_>| {
        let is_stuck = member.shortfall().is_some_and(|note| {
            matches!(
                note.reason,
                Reason::NodeRoom
                    | Reason::ResizeDeferred
                    | Reason::ResizeInfeasible
                    | Reason::ResizeError
                    | Reason::ResizeRefused
            )
        });
        member.pending.is_some() || (is_resizing && (member.needs_resize() || is_stuck))
    };
    if let Some(member) = fleet.members.iter().find(is_unsettled) {
        return Err(waiting(format!("{} does not have the size yet", member.pod.name)));
    }
    let size_of = |pod: &Pod| Some(without_nudges(pod, pod.resources.as_deref().ok()?));
    let has_run = |pod: &&Pod| size_of(pod).is_some_and(|resources| resources.has_containers_of(new_pod));
    if !must_match && !fleet.members.is_empty() && !pass.pods.iter().any(has_run) {
        return Err(waiting("no pod has run with the whole of the new size yet"));
    }
    // A pod that is adopted into the new template must really be a pod of it.
    let matches =
        |resources: PodResources| resources.has_containers_of(new_pod) && resources.envelope == new_pod.envelope;
    match pass.pods.iter().find(|pod| must_match && pod.is_active() && !size_of(pod).is_some_and(matches)) {
        Some(pod) => {
            Err(waiting(format!("{} differs from the new template, and strategy: InPlace replaces no pod", pod.name)))
        }
        None => Ok(()),
    }
}
