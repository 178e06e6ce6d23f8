//! The WorkloadSize's status: the state, and what the steps have found, in the words that people and commands read.

mod conditions;
mod drift;
pub mod findings;
pub mod groups;
pub mod leak;
mod outlook;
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
use crate::base::resources::Resource;
use drift::without_drift;
use findings::Findings;
use outlook::Outlook;
use writes::Statuses;

pub fn build(
    view: &RolloutView<'_>,
    state: &SizingState,
    findings: &Findings,
    ledger: &LedgerState,
    events: &[Note],
) -> Statuses {
    let context = view.context;
    let stored = context.workload.stored().ok().flatten();
    let mut status = stored.cloned().unwrap_or_default();
    context.sizes.store(&mut status);
    state.store(&mut status);
    for event in events {
        status.add_history(event, context.now);
    }
    if context.observed.checkpoint.has_inline_usage() {
        status.usage.clear();
    }
    let mut containers = state.group.admission_targets();
    if let Some(groups) = &findings.groups {
        groups.store(&mut status);
        containers.clone_from(&groups.largest);
    }
    let sizes_new_pods = view.gates.sizes_new_pods && !containers.is_empty();
    status.format_version = FORMAT_VERSION;
    status.mode = context.settings().mode;
    status.gone_at = None;
    status.admission_target = sizes_new_pods.then_some(AdmissionTarget { containers });
    status.recommendation.clone_from(&findings.target.recommendations);
    status.savings.clone_from(&ledger.ledger);
    status.phase = phase(view, state, findings);

    let describe = |status: &mut Status| {
        let outlook = Outlook::of(view, status);
        let previous = stored.map_or(&[][..], |stored| &stored.conditions);
        status.conditions = conditions::all(view, state, findings, outlook.as_ref(), previous);
        status.summary = summary::of(view, status, outlook.as_ref());
        for (resource, column) in
            [(Resource::Cpu, &mut status.summary.cpu), (Resource::Memory, &mut status.summary.memory)]
        {
            if let Some(requests) =
                findings.groups.as_ref().map(|groups| groups.requests(resource)).filter(|all| !all.is_empty())
            {
                *column = summary::column(&requests, resource);
            }
        }
    };
    describe(&mut status);
    let lasting = stored.map(|stored| {
        let mut lasting = Status { savings: stored.savings.clone(), ..status.clone() };
        if context.is_measured() {
            lasting.recommendation = without_drift(&status.recommendation, &stored.recommendation);
        }
        if lasting.recommendation != status.recommendation {
            describe(&mut lasting);
        }
        lasting
    });
    Statuses { fresh: status, lasting }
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
