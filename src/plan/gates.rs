//! Gates: the reasons to stop working on a whole workload, and how much each one stops.

use super::workload::Workload;
use crate::api::MODE_LABEL;
use crate::api::policy::Mode;
use crate::api::workload_size::Backoff;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;
use crate::model::targeting::MOST_PEERS;
use crate::model::watched_kind::{WatchHealth, WatchedKind};

/// Each level includes those before it. Reverting podfit's own work passes every gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allow {
    Reverts,
    OomRecovery,
    Everything,
}

#[derive(Clone, Debug)]
pub struct Gates {
    /// The first gate that is closed.
    pub closed: Option<Note>,
    pub sizes_new_pods: bool,
    /// For what the target may move.
    pub retarget: Allow,
    /// For what running pods may be resized.
    pub resize: Allow,
    /// When a gate opens by itself.
    pub opens: Option<Time>,
    /// The cluster's write budget is spent, so a size that follows the load may rise and not fall.
    pub is_short_of_writes: bool,
}

impl Gates {
    /// `suspension` is the backoff after a refused pod or a conflict, during which nothing is sized.
    pub fn of(workload: &Workload<'_>, suspension: Option<&Backoff>, now: Time) -> Self {
        let mode = workload.settings.mode;
        let from_mode = |least| if mode >= least { Allow::Everything } else { Allow::Reverts };
        let mut gates = Self {
            closed: None,
            sizes_new_pods: mode >= Mode::Initial,
            retarget: from_mode(Mode::Initial),
            resize: from_mode(Mode::Auto),
            opens: None,
            is_short_of_writes: false,
        };
        let suspension = suspension.filter(|backoff| backoff.is_running(now));
        if let Some(note) = full_stop(workload).or(suspension.map(Backoff::cause)) {
            gates.sizes_new_pods = false;
            gates.opens = suspension.map(|backoff| backoff.retry_at);
            gates.close(note, Allow::Reverts, Allow::Reverts);
        }
        if workload.is_paused() {
            let cause = if workload.detail.is_paused { "the annotation podfit.dev/paused" } else { "a policy" };
            gates.close(Reason::Paused.because(format!("paused by {cause}")), Allow::Reverts, Allow::Reverts);
        }
        if workload.is_scaled_to_zero() {
            let note = Reason::ScaledToZero.because("the workload is scaled to zero");
            gates.close(note, Allow::Everything, Allow::Reverts);
        }
        let next_window = workload.settings.windows.iter().filter_map(|window| window.next_open(now)).min();
        if let Some(opens) = next_window
            && opens > now
        {
            gates.opens = Some(gates.opens.map_or(opens, |other| other.min(opens)));
            let note = Reason::OutsideWindow.because(format!("the next window opens at {opens}"));
            gates.close(note, Allow::OomRecovery, Allow::OomRecovery);
        }
        let rollout = workload.rollout();
        if rollout.is_paused || !rollout.is_complete() {
            let detail =
                if rollout.is_paused { "the Deployment is paused" } else { "some pods are from an older template" };
            gates.close(Reason::RolloutInProgress.because(detail), Allow::Everything, Allow::OomRecovery);
        }
        gates
    }

    fn close(&mut self, note: Note, retarget: Allow, resize: Allow) {
        self.closed.get_or_insert(note);
        self.retarget = self.retarget.min(retarget);
        self.resize = self.resize.min(resize);
    }
}

/// A reason to touch neither new pods nor running ones.
fn full_stop(workload: &Workload<'_>) -> Option<Note> {
    if workload.namespace_mode == Mode::Disabled {
        let detail = format!("the namespace's {MODE_LABEL} label is not recommend, initial or auto");
        return Some(Reason::NotOptedIn.because(detail));
    }
    if workload.detail.is_skipped {
        return Some(Reason::Skipped.because("the workload has the annotation podfit.dev/skip"));
    }
    if workload.settings.mode == Mode::Disabled {
        return Some(Reason::Disabled.because("a policy sets mode: Disabled"));
    }
    if workload.cluster.lacks_webhook && workload.settings.mode == Mode::Initial {
        let detail = "this podfit is installed with no webhook, so it sizes no new pod";
        return Some(Reason::ResizeForbidden.because(detail));
    }
    (workload.detail.fault.clone())
        .or_else(|| too_many_policies(workload))
        .or_else(|| workload.settings.fault(&workload.policies))
        .or_else(|| failed_list(workload))
        .or_else(|| active_vpa(workload))
}

/// One of those that are not read may hold a bound or a pause.
fn too_many_policies(workload: &Workload<'_>) -> Option<Note> {
    workload.namespace_state.policies.is_overfull(&workload.id.name).then(|| {
        Reason::PolicyConflict.because(format!(
            "more than {MOST_PEERS} SizingPolicies in the namespace name this workload or name none; delete some"
        ))
    })
}

/// A list that failed is unknown, never empty.
fn failed_list(workload: &Workload<'_>) -> Option<Note> {
    workload.cluster.health.iter().find_map(|(kind, health)| {
        let WatchHealth::Failing(cause) = health else { return None };
        let reason = match kind {
            WatchedKind::Hpas | WatchedKind::ScaledObjects => Reason::HPAListUnavailable,
            WatchedKind::Vpas => Reason::VPAListUnavailable,
            WatchedKind::Custom { .. } if *kind == WatchedKind::of_controller(workload.id) => Reason::OwnerUnreadable,
            WatchedKind::Custom { .. } => return None,
            _ => Reason::CacheUnavailable,
        };
        Some(reason.because(format!("podfit cannot list {} objects: {cause}", kind.kind().1)))
    })
}

fn active_vpa(workload: &Workload<'_>) -> Option<Note> {
    let name = &workload.vpas().find(|vpa| vpa.is_active)?.name;
    let detail = format!("VerticalPodAutoscaler {name} also sizes this workload; set its updateMode to \"Off\"");
    Some(Reason::VPAConflict.because(detail))
}
