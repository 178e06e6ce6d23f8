//! The way back to the declared request under an HPA. No canary can show how an HPA answers a surge, so this watch lasts
//! for as long as the request is below the declared one.

use super::revert::{Scope, revert};
use crate::api::size::{ResourceTarget, Targets};
use crate::base::reason::Reason;
use crate::model::autoscaler::Hpa;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::hold::{fitted_hpas, is_fitted};
use crate::plan::replicas;
use crate::plan::state::SizingState;
use crate::plan::state::group::GroupState;
use crate::recommend::hpa::LONGEST_SCALE_OUT;

pub fn answer(context: &Context<'_>, state: &mut SizingState, effects: &mut Effects) {
    for hpa in fitted_hpas(context.workload) {
        let Some(remembered) = state.hpas.iter_mut().find(|known| known.name == hpa.name) else { continue };
        let since = remembered.scaled_out_at.take();
        let replicas = context.workload.replicas().unwrap_or(0);
        if replicas <= hpa.min_replicas {
            continue;
        }
        let declared = declared_where_lowered(context, &state.group, hpa);
        let how = if declared.is_empty() {
            continue;
        } else if replicas >= hpa.max_replicas {
            format!("has reached its maximum of {} replicas", hpa.max_replicas)
        } else if replicas <= replicas::at_declared_requests(context, hpa) {
            continue;
        } else if !can_resize_in_place(context, &declared) {
            // Each pod that the HPA added from now on would keep the lower request.
            "has begun to add replicas".into()
        } else if since.is_some_and(|since| context.now >= since + LONGEST_SCALE_OUT) {
            format!("has had more replicas than the declared request would give for {LONGEST_SCALE_OUT}")
        } else {
            let since = *remembered.scaled_out_at.insert(since.unwrap_or(context.now));
            effects.requeue_at(since + LONGEST_SCALE_OUT);
            continue;
        };
        let cause = Reason::HPAScaledOut.because(format!("HorizontalPodAutoscaler {} {how}", hpa.name));
        revert(context, &mut state.group, &cause, Scope::BackTo { known_good: &declared }, effects);
    }
}

/// The declared requests that the HPA scales on, where podfit has given pods less.
fn declared_where_lowered(context: &Context<'_>, group: &GroupState, hpa: &Hpa) -> Targets {
    group.targets().filter_map(|name, resource, target| {
        let is_counted = hpa.utilization.iter().any(|metric| metric.covers(name, resource));
        if !is_counted || !is_fitted(context.workload, name, resource) {
            return None;
        }
        let declared = context.declared_pod_with(name)?.container(name)?.resources.requests[resource]?;
        let sized = context.managed_pods.iter().filter(|pod| pod.was_sized());
        let mut present = sized.filter_map(|pod| pod.resources.container(name)?.resources.requests[resource]);
        let is_lowered = target.request < declared && present.any(|request| request < declared);
        is_lowered.then_some(ResourceTarget {
            request: declared,
            copies_pods: false,
            raise_only: true,
            fits_hpa: true,
            ..*target
        })
    })
}

fn can_resize_in_place(context: &Context<'_>, targets: &Targets) -> bool {
    let cluster = context.workload.cluster;
    let is_resizable = |name: &str, resource| {
        context.managed_pods.iter().all(|pod| {
            let restarts = pod.resources.container(name).is_some_and(|container| container.restarts_on[resource]);
            let is_envelope_fixed = pod.resources.envelope.is_some() && !cluster.features.resizes_envelopes();
            !restarts && !is_envelope_fixed && !cluster.nodes.runs_on_windows(pod.pod)
        })
    };
    context.workload.resizes_in_place()
        && cluster.features.has_resize_subresource
        && targets.iter().all(|(name, resource, _)| is_resizable(name, resource))
}
