//! The startup boost: extra CPU at CREATE, taken back in place.

use super::live::Member;
use super::pass::Pass;
use super::subject::Workload;
use crate::api::annotation::{Boost, BoostedCpu};
use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::resources::Resource::Cpu;
use crate::base::schedule::Span;
use crate::model::pod_resources::{PodResources, Qos, Role};
use crate::sizing::{Constraints, Job, Live, size};

const DEFAULT_FACTOR: f64 = 2.0;
pub const DEFAULT_DURATION: Span = Span::minutes(5);

/// The boosted pod and the note that says how to end the boost. `job` is the one that gave `steady`.
pub fn begin(subject: &Workload<'_>, job: &Job<'_>, steady: &PodResources) -> Option<(PodResources, Boost)> {
    let (wish, features) = (subject.settings.startup_boost?, subject.cluster.features);
    if !features.has_resize_subresource
        || (steady.envelope.is_some() && !features.resizes_envelopes())
        || steady.qos() == Qos::BestEffort
    {
        return None;
    }
    let (mut boosted_aims, mut steady_aims) = (job.targets.clone(), Targets::default());
    for container in steady.long_running().filter(|container| subject.sizes_container(&container.name)) {
        let (name, rules) = (&container.name, subject.settings.rules(&container.name, Cpu));
        let Some(request) = container.resources.requests.cpu else { continue };
        let is_resizable =
            !container.restarts_on.cpu && (container.role == Role::Regular || features.resizes_sidecars());
        let raised = wish
            .cpu
            .unwrap_or_else(|| Quantity::from_units(request.units() * wish.factor.unwrap_or(DEFAULT_FACTOR) - 1e-9))
            .min(rules.max);
        if raised > request && is_resizable && !subject.holds(name, Cpu) {
            boosted_aims.set(name, Cpu, ResourceTarget::at(raised));
            steady_aims.set(name, Cpu, ResourceTarget::at(request));
        }
    }
    // Starting from the steady pod, the boost can only take room that the steady size has left.
    let boosted = size(&Job { pod: steady, targets: &boosted_aims, ..*job }).resources;
    let limit_ranges = job.constraints.limit_ranges.clone();
    let live = Constraints { features, live: Some(Live::default()), limit_ranges, ..Constraints::default() };
    if size(&Job { pod: &boosted, targets: &steady_aims, constraints: &live, ..*job }).resources != *steady {
        return None;
    }
    let raised = steady_aims.iter().filter_map(|(name, _, aim)| {
        let boosted = boosted.container(name)?.resources.requests.cpu.filter(|boosted| *boosted > aim.request)?;
        Some((name.to_owned(), BoostedCpu { steady: aim.request, boosted }))
    });
    let boost = Boost { max_duration: wish.max_duration.unwrap_or(DEFAULT_DURATION), containers: raised.collect() };
    (!boost.containers.is_empty()).then_some((boosted, boost))
}

/// The aims that end a pod's boost, once it is Ready or its time is up.
pub fn end(pass: &mut Pass<'_>, member: &Member<'_>) -> Option<Targets> {
    let boost = member.pod.active_boost()?;
    if !member.pod.status.is_ready && !pass.has_come(member.pod.created + boost.max_duration) {
        return None;
    }
    // The pod goes back to where it would have been, but not below what a person has raised since.
    let targets = boost.containers.iter().map(|(name, cpu)| {
        let floors = pass.status.floors.iter().filter(|floor| floor.container == *name && floor.resource == Cpu);
        let request = floors.clone().filter_map(|floor| floor.request).fold(cpu.steady, Quantity::max).min(cpu.boosted);
        (
            name.as_str(),
            Cpu,
            ResourceTarget { least_limit: floors.filter_map(|floor| floor.limit).max(), ..ResourceTarget::at(request) },
        )
    });
    Some(targets.collect())
}
