//! The WorkloadSize's status: the state, and what the steps have found, in the words that people and commands read.

mod conditions;
pub mod findings;
mod resync;
pub mod savings;
mod summary;
pub mod writes;

use super::observed::ledger::LedgerState;
use super::rollout::view::RolloutView;
use super::state::SizingState;
use crate::api::policy::Mode;
use crate::api::workload_size::{AdmissionTarget, FORMAT_VERSION, Phase, Status};
use crate::base::reason::Note;
use findings::Findings;

pub fn build(
    view: &RolloutView<'_>,
    state: &SizingState,
    findings: &Findings,
    ledger: &LedgerState,
    events: &[Note],
) -> Status {
    let context = view.context;
    let mut status = context.workload.stored().ok().flatten().cloned().unwrap_or_default();
    context.sizes.store(&mut status);
    state.store(&mut status);
    for event in events {
        status.add_history(event, context.now);
    }
    let containers = state.group.admission_targets();
    let sizes_new_pods = view.gates.sizes_new_pods && !containers.is_empty();
    status.format_version = FORMAT_VERSION;
    status.mode = context.settings().mode;
    status.admission_target = sizes_new_pods.then_some(AdmissionTarget { containers });
    status.recommendation.clone_from(&findings.target.recommendations);
    status.savings.clone_from(&ledger.ledger);
    status.phase = phase(view, state, findings);
    status.conditions = conditions::all(view, state, findings, &status.conditions);
    status.summary = summary::of(view, &status);
    status
}

fn phase(view: &RolloutView<'_>, state: &SizingState, findings: &Findings) -> Phase {
    let workload = view.context.workload;
    let is_change_a_revert =
        view.group.iter().any(|(_, _, state)| state.was_reverted_since(view.group.change_started()));
    if findings.pod_actions.is_reverting
        || findings.persist.is_reverting
        || (is_change_a_revert && view.pods.is_any_resizing())
    {
        return Phase::Reverting;
    }
    if state.persist.open().is_some() {
        return Phase::Persisting;
    }
    if workload.settings.mode == Mode::Disabled || workload.detail.is_skipped {
        return Phase::Disabled;
    }
    let only_recommends = workload.settings.mode == Mode::Recommend;
    if !only_recommends && view.group.change().is_some() {
        return findings.progress.phase;
    }
    if !findings.target.recommended.as_ref().is_some_and(|verdict| verdict.is_true) {
        Phase::Learning
    } else if only_recommends || view.gates.closed.is_some() {
        Phase::Recommended
    } else {
        Phase::Settled
    }
}
