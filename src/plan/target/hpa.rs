//! The target of a resource that an HPA scales on: unless it is fitted, the request stays where the running pods have it.

use super::resource::ContainerResource;
use crate::api::policy::HpaMode;
use crate::api::size::ResourceTarget;
use crate::base::reason::{Note, Reason};
use crate::plan::hold::{Autoscaler, limit_despite_hold};
use crate::plan::state::hpas::GONE_HPA_COUNTS_FOR;

pub fn held_target(current: &ContainerResource<'_>) -> Option<ResourceTarget> {
    let state = current.state;
    let target = if is_revert_needed(current) {
        state.target()
    } else if state.target().is_some_and(|target| target.fits_hpa) && may_fit(current) {
        // Even while the HPA is away, as during a pause of KEDA.
        state.target()
    } else if current.running.is_some() {
        current.copy_of_running_pods()
    } else {
        // No pod shows what is running, so the last target stands in, unless it never reached one.
        let is_in_use = |last: &ResourceTarget| current.is_running_size_unknown() && current.any_pod_has(last.request);
        let last = state.target().filter(|last| last.copies_pods || is_in_use(last));
        last.map(|last| ResourceTarget { copies_pods: true, ..last })
    };
    let Some(limit) = limit_despite_hold(state.floors(), current.context.keeps_guaranteed()) else { return target };
    let target = target.or(current.copy_of(current.template))?;
    Some(ResourceTarget { least_limit: target.least_limit.max(Some(limit)), ..target })
}

fn may_fit(current: &ContainerResource<'_>) -> bool {
    current.context.settings().hpa_mode == HpaMode::Fit && current.context.is_measured()
}

/// A revert goes on, since it brings back the request that the HPA was tuned for. A cancelled trial that reached no pod
/// leaves nothing to revert.
fn is_revert_needed(current: &ContainerResource<'_>) -> bool {
    let state = current.state;
    if !state.is_reverted() {
        return false;
    }
    match (state.last_backoff(), state.target()) {
        (Some(reverted), Some(earlier)) if reverted.backoff.reason == Reason::TrialCancelled => {
            current.any_pod_has(reverted.request) || current.any_pod_has(earlier.request)
        }
        _ => true,
    }
}

pub fn note(
    autoscaler: Autoscaler<'_>,
    ContainerResource { context, name, resource, .. }: &ContainerResource<'_>,
) -> Note {
    let keeps = format!("so {name} keeps its request");
    Reason::HPAHold.because(match autoscaler {
        Autoscaler::Hpa(hpa) => {
            let remedy = match context.settings().hpa_mode {
                _ if !context.is_measured() => "; with no source, podfit would fit it to the HPA",
                HpaMode::Hold => "; hpa.mode: Fit would size it for the HPA",
                HpaMode::Fit => "",
            };
            format!("HorizontalPodAutoscaler {hpa} scales on {resource} utilization, {keeps}{remedy}")
        }
        Autoscaler::ScaledObject(object) => format!("ScaledObject {object} scales on {resource} utilization, {keeps}"),
        Autoscaler::Gone(hpa) => {
            let until = hpa.gone_at.map(|at| format!(" until {}", at + GONE_HPA_COUNTS_FOR)).unwrap_or_default();
            format!(
                "HorizontalPodAutoscaler {} scaled on {resource} utilization and may return, {keeps}{until}",
                hpa.name
            )
        }
    })
}
