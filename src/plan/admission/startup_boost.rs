//! The startup boost: extra CPU at CREATE. `rollout::urgent` removes it in place once the pod is Ready.

use smol_str::SmolStr;

use crate::api::annotation::{Boost, BoostedCpu};
use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::resources::Resource::Cpu;
use crate::base::schedule::Span;
use crate::model::pod_resources::{PodResources, Qos, Role};
use crate::sizing::{Constraints, Live, SizingInput, size};

const DEFAULT_FACTOR: f64 = 2.0;
pub const DEFAULT_DURATION: Span = Span::minutes(5);

/// The boosted pod and the annotation that says how to end the boost. `input` is the one that gave `steady`.
pub(super) fn apply(
    boostable: &[SmolStr],
    input: &SizingInput<'_>,
    steady: &PodResources,
) -> Option<(PodResources, Boost)> {
    let (wish, features) = (input.settings.startup_boost?, input.constraints.features);
    let can_be_ended = features.has_resize_subresource && (steady.envelope.is_none() || features.resizes_envelopes());
    if boostable.is_empty() || !can_be_ended || steady.qos() == Qos::BestEffort {
        return None;
    }
    let (mut boosted_targets, mut steady_targets) = (input.targets.clone(), Targets::default());
    for container in steady.long_running().filter(|container| boostable.contains(&container.name)) {
        let Some(request) = container.resources.requests.cpu else { continue };
        let is_resizable =
            !container.restarts_on.cpu && (container.role == Role::Regular || features.resizes_sidecars());
        let by_factor = || Quantity::from_units(request.units() * wish.factor.unwrap_or(DEFAULT_FACTOR) - 1e-9);
        let raised = wish.cpu.unwrap_or_else(by_factor).min(input.settings.rules(&container.name, Cpu).max);
        if raised > request && is_resizable {
            boosted_targets.set(&container.name, Cpu, ResourceTarget::at(raised));
            steady_targets.set(&container.name, Cpu, ResourceTarget::at(request));
        }
    }
    // Starting from the steady pod, the boost can only take room that the steady size has left.
    let boosted = size(&SizingInput { pod: steady, targets: &boosted_targets, ..*input }).resources;
    let limit_ranges = input.constraints.limit_ranges.clone();
    let live = Constraints { features, live: Some(Live::default()), limit_ranges, ..Constraints::default() };
    if size(&SizingInput { pod: &boosted, targets: &steady_targets, constraints: &live, ..*input }).resources != *steady
    {
        return None;
    }
    let raised = steady_targets.iter().filter_map(|(name, _, steady)| {
        let boosted = boosted.container(name)?.resources.requests.cpu.filter(|boosted| *boosted > steady.request)?;
        Some((name.to_owned(), BoostedCpu { steady: steady.request, boosted }))
    });
    let boost = Boost { max_duration: wish.max_duration.unwrap_or(DEFAULT_DURATION), containers: raised.collect() };
    (!boost.containers.is_empty()).then_some((boosted, boost))
}
