//! The WorkloadSize's conditions. Each shows one cause, so this is where causes are ranked.

use super::findings::Findings;
use super::outlook::Outlook;
use crate::api::condition::{Condition, ConditionType, Verdict};
use crate::api::policy::Mode;
use crate::base::reason::{Note, Reason};
use crate::plan::rollout::pods::PodPlan;
use crate::plan::rollout::view::RolloutView;
use crate::plan::state::SizingState;

const MOST_TRIMS_LISTED: usize = 12;

pub fn all(
    view: &RolloutView<'_>,
    state: &SizingState,
    findings: &Findings,
    outlook: Option<&Outlook>,
    previous: &[Condition],
) -> Vec<Condition> {
    let resize_blocked = match blocker(view, state, findings) {
        Some(cause) => Verdict::yes(cause.clone()),
        None => Verdict::no(activity(view, findings)),
    };
    let verdicts = [
        (ConditionType::Recommended, findings.target.recommended.clone()),
        (ConditionType::ResizeBlocked, Some(resize_blocked)),
        (ConditionType::SizeTrimmed, Some(size_trimmed(view, findings, outlook))),
        (ConditionType::Persisted, findings.persist.persisted.clone()),
        (ConditionType::MemoryLeak, findings.leak.clone().map(Verdict::yes)),
    ];
    let now = view.context.now;
    verdicts.into_iter().filter_map(|(kind, verdict)| Some(Condition::new(kind, verdict?, previous, now))).collect()
}

/// The running pods, if podfit resizes those.
fn resized_pods<'a>(view: &RolloutView<'a>) -> impl Iterator<Item = &'a PodPlan<'a>> {
    let count = if view.context.workload.resizes_in_place() { view.pods.count() } else { 0 };
    view.pods.iter().take(count)
}

fn blocker<'a>(view: &RolloutView<'a>, state: &SizingState, findings: &'a Findings) -> Option<&'a Note> {
    let (mut firm_gate, mut passing_gate) = (None, None);
    if let Some(gate) = &view.gates.closed {
        match gate.reason {
            // The persist itself has paused the workload, or started the rollout.
            Reason::RolloutInProgress if state.persist.open().is_some() => {}
            // These come and go with the workload's own life, and must not hide why a size was reverted.
            Reason::RolloutInProgress | Reason::ScaledToZero | Reason::OutsideWindow => passing_gate = Some(gate),
            _ => firm_gate = Some(gate),
        }
    }
    let mut unconfirmed = resized_pods(view).filter_map(|pod| pod.pending.as_deref());
    let mut shortfalls = resized_pods(view).filter_map(PodPlan::shortfall);
    let mut sizing_notes = resized_pods(view).flat_map(|pod| &pod.at_target.notes);
    firm_gate
        .or(findings.target.blockers.first())
        .or(findings.pod_actions.blockers.first())
        .or(passing_gate)
        .or(view.context.unreadable_pods.first().copied())
        .or_else(|| unconfirmed.find(|note| note.reason != Reason::ResizeInProgress))
        .or_else(|| {
            shortfalls.find(|note| {
                !matches!(
                    note.reason,
                    Reason::NodeRoom | Reason::NodeMemoryPressure | Reason::RaisedByUser | Reason::Cooldown
                )
            })
        })
        .or_else(|| sizing_notes.find(|note| note.reason == Reason::QosWouldChange))
}

/// What podfit is doing with the running pods, when nothing blocks it.
fn activity(view: &RolloutView<'_>, findings: &Findings) -> Note {
    if let Some(waiting) = findings.pod_actions.waiting.as_ref().or(findings.progress.waiting.as_ref()) {
        return waiting.clone();
    }
    let context = view.context;
    if let Some(failure) = view.pods.iter().find_map(|pod| pod.failure(context.workload.is_batch(), context.now)) {
        return failure;
    }
    if let Some(fault) = context.observed.checkpoint.fault() {
        return fault.note();
    }
    let mode = context.settings().mode;
    if mode != Mode::Auto {
        return Reason::ResizeUnchanged.because(format!("mode {mode:?} does not resize running pods"));
    }
    if !view.context.workload.resizes_in_place() {
        return Reason::ResizeUnchanged.because("each run is sized as it starts");
    }
    if view.pods.is_any_resizing() || view.pods.iter().any(|pod| pod.needs_resize() && !pod.is_starting()) {
        return Reason::ResizeInProgress.because("pods are being resized");
    }
    match view.pods.iter().find(|pod| pod.needs_resize()) {
        Some(starting) => Reason::PodNotReady.because(format!("{} is resized once it has started", starting.pod.name)),
        None => Reason::ResizeUnchanged.because("no running pod needs a resize"),
    }
}

fn size_trimmed(view: &RolloutView<'_>, findings: &Findings, outlook: Option<&Outlook>) -> Verdict {
    let sized = view.pods.new_pod.iter().chain(resized_pods(view).map(|pod| &*pod.at_target));
    let by_sizing = sized.flat_map(|sized| &sized.notes).filter(|note| note.reason.is_trim());
    let mut trims: Vec<&Note> = match outlook {
        Some(outlook) => outlook.notes.iter().collect(),
        None => findings.target.trims.iter().chain(by_sizing).collect(),
    };
    trims.extend(view.context.grouping.as_ref().err());
    trims.sort();
    trims.dedup();
    let lines: Vec<String> = trims.iter().take(MOST_TRIMS_LISTED).map(ToString::to_string).collect();
    match trims.first() {
        Some(first) => Verdict::yes(first.reason.because(lines.join("; "))),
        None => Verdict::no(Reason::NotTrimmed.because("nothing holds the size back")),
    }
}
