//! The reasons to stand back from a workload, and how far back each one means.

use super::subject::Workload;
use crate::api::MODE_LABEL;
use crate::api::policy::Mode;
use crate::api::workload_size::Status;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;
use crate::model::watched_kind::{WatchHealth, WatchedKind};

/// Each level includes those before it. Undoing podfit's own work passes every gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allow {
    Undo,
    OomRecovery,
    Everything,
}

#[derive(Clone, Debug)]
pub struct Gates {
    /// The first gate that is closed.
    pub closed: Option<Note>,
    pub sizes_new_pods: bool,
    pub retarget: Allow,
    pub resize: Allow,
    /// When a gate opens by itself.
    pub opens: Option<Time>,
}

impl Gates {
    pub fn of(subject: &Workload<'_>, status: Option<&Status>, now: Time) -> Self {
        let mode = subject.settings.mode;
        let from_mode = |least| if mode >= least { Allow::Everything } else { Allow::Undo };
        let mut gates = Self {
            closed: None,
            sizes_new_pods: mode >= Mode::Initial,
            retarget: from_mode(Mode::Initial),
            resize: from_mode(Mode::Auto),
            opens: None,
        };
        let suspension = status
            .and_then(|status| status.rejection.as_ref()?.suspension.as_ref())
            .filter(|until| now < until.retry_at);
        if let Some(note) = full_stop(subject).or(suspension.map(|backoff| backoff.reason.because(&backoff.message))) {
            gates.sizes_new_pods = false;
            gates.opens = suspension.map(|backoff| backoff.retry_at);
            gates.close(note, Allow::Undo, Allow::Undo);
        }
        if subject.settings.is_paused || subject.detail.is_paused {
            let cause = if subject.detail.is_paused { "the annotation podfit.dev/paused" } else { "a policy" };
            gates.close(Reason::Paused.because(format!("paused by {cause}")), Allow::Undo, Allow::Undo);
        }
        if is_scaled_to_zero(subject) {
            gates.close(Reason::ScaledToZero.because("the workload is scaled to zero"), Allow::Everything, Allow::Undo);
        }
        if let Some(opens) =
            subject.settings.windows.iter().filter_map(|window| window.next_open(now)).min().filter(|at| *at > now)
        {
            gates.opens = Some(gates.opens.map_or(opens, |other| other.min(opens)));
            gates.close(
                Reason::OutsideWindow.because(format!("the next window opens at {opens}")),
                Allow::OomRecovery,
                Allow::OomRecovery,
            );
        }
        let rollout = subject.detail.rollout;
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

/// Older clusters have no ScaledToZero condition, and show only `replicas: 0`.
pub fn is_scaled_to_zero(subject: &Workload<'_>) -> bool {
    subject.hpas().any(|hpa| hpa.is_scaled_to_zero) || (subject.replicas() == Some(0) && !subject.is_batch())
}

/// A reason to touch neither new pods nor running ones.
fn full_stop(subject: &Workload<'_>) -> Option<Note> {
    if subject.ceiling == Mode::Disabled {
        return Some(
            Reason::NotOptedIn.because(format!("the namespace's {MODE_LABEL} label is not recommend, initial or auto")),
        );
    }
    if subject.detail.is_skipped {
        return Some(Reason::Skipped.because("the workload has the annotation podfit.dev/skip"));
    }
    if subject.settings.mode == Mode::Disabled {
        return Some(Reason::Disabled.because("a policy sets mode: Disabled"));
    }
    if subject.cluster.lacks_webhook && subject.settings.mode == Mode::Initial {
        return Some(
            Reason::ResizeForbidden.because("this podfit is installed with no webhook, so it sizes no new pod"),
        );
    }
    let conflict =
        || {
            let name = &subject.vpas().find(|vpa| vpa.is_active)?.name;
            Some(Reason::VPAConflict.because(format!(
                "VerticalPodAutoscaler {name} also sizes this workload; set its updateMode to \"Off\""
            )))
        };
    (subject.detail.fault.clone())
        .or_else(|| subject.settings.fault(&subject.policies))
        .or_else(|| failed_list(subject))
        .or_else(conflict)
}

/// A list that failed is unknown, never empty.
fn failed_list(subject: &Workload<'_>) -> Option<Note> {
    subject.cluster.health.iter().find_map(|(watched_kind, health)| {
        let reason = match watched_kind {
            WatchedKind::Hpas => Reason::HPAListUnavailable,
            WatchedKind::Vpas => Reason::VPAListUnavailable,
            WatchedKind::Custom { .. } if *watched_kind == WatchedKind::of_controller(subject.id) => {
                Reason::OwnerUnreadable
            }
            WatchedKind::Custom { .. } => return None,
            _ => Reason::CacheUnavailable,
        };
        let WatchHealth::Failing(cause) = health else { return None };
        Some(reason.because(format!("podfit cannot list {} objects: {cause}", watched_kind.kind().1)))
    })
}
