//! A hold: something keeps podfit from moving one request of one container.
//!
//! An HPA that scales on utilization divides usage by the request, so a new request would change the replica count. Under
//! `hpa.mode: Fit`, `target::hpa_fit` may still move such a request, and nothing else does.

use super::state::floors::Floors;
use super::workload::Workload;
use crate::api::policy::{Direction, HpaMode};
use crate::api::workload_size::{RememberedHpa, Utilization};
use crate::base::quantity::Quantity;
use crate::base::resources::{Resource, Side};
use crate::model::autoscaler::Hpa;

#[derive(Clone, Copy, Debug)]
pub enum Hold<'a> {
    /// A policy says `change: Never`, or skips the container.
    Policy,
    Hpa(Autoscaler<'a>),
    /// The program reads the request through the downward API, which makes it one of its settings.
    Environment,
}

#[derive(Clone, Copy, Debug)]
pub enum Autoscaler<'a> {
    Hpa(&'a str),
    ScaledObject(&'a str),
    /// An HPA that has been deleted, and may well come back.
    Gone(&'a RememberedHpa),
}

impl<'a> Hold<'a> {
    pub fn on(workload: &Workload<'a>, container: &str, resource: Resource) -> Option<Self> {
        if workload.settings.rules(container, resource).change == Direction::Never {
            return Some(Self::Policy);
        }
        if let Some(autoscaler) = autoscaler_of(workload, container, resource) {
            return Some(Self::Hpa(autoscaler));
        }
        let is_fixed = workload.settings.source.is_some_and(|source| source.fixed.is_some());
        (!is_fixed && reads_request(workload, container, resource)).then_some(Self::Environment)
    }
}

fn autoscaler_of<'a>(workload: &Workload<'a>, container: &str, resource: Resource) -> Option<Autoscaler<'a>> {
    let holds = |metrics: &[Utilization]| metrics.iter().any(|metric| metric.covers(container, resource));
    if let Some(hpa) =
        workload.hpas().find(|hpa| holds(&hpa.utilization) && can_scale(workload, hpa.min_replicas, hpa.max_replicas))
    {
        return Some(Autoscaler::Hpa(&hpa.name));
    }
    // While KEDA has its HPA, that has said all there is to say.
    let lacks_hpa = !workload.hpas().any(|hpa| holds(&hpa.utilization));
    if let Some(object) = workload.scaled_objects().find(|object| holds(&object.utilization) && lacks_hpa) {
        return Some(Autoscaler::ScaledObject(&object.name));
    }
    let mut remembered = workload.stored().ok()??.hpas.iter();
    let gone = remembered.find(|old| {
        holds(&old.utilization)
            && can_scale(workload, old.min_replicas, old.max_replicas)
            && workload.hpas().all(|hpa| hpa.name != old.name)
    });
    gone.map(Autoscaler::Gone)
}

/// With equal bounds, no request changes the replica count.
fn can_scale(workload: &Workload<'_>, min_replicas: u32, max_replicas: u32) -> bool {
    min_replicas != max_replicas || max_replicas == 0 || workload.settings.hpa_mode == HpaMode::Hold
}

/// The HPAs that podfit fits requests to. A source that names a request has not taken any into account.
pub fn fitted_hpas<'a>(workload: &Workload<'a>) -> impl Iterator<Item = &'a Hpa> {
    let is_on = workload.settings.hpa_mode == HpaMode::Fit && workload.settings.source.is_none();
    workload.hpas().filter(move |hpa| is_on && hpa.min_replicas < hpa.max_replicas)
}

pub fn is_fitted(workload: &Workload<'_>, container: &str, resource: Resource) -> bool {
    fitted_hpas(workload).any(|hpa| hpa.utilization.iter().any(|metric| metric.covers(container, resource)))
        && workload.settings.rules(container, resource).change != Direction::Never
        && !reads_request(workload, container, resource)
}

fn reads_request(workload: &Workload<'_>, name: &str, resource: Resource) -> bool {
    let in_template = workload.template.as_ref().and_then(|template| template.resources.container(name));
    let injected = || {
        let pods = workload.namespace_state.pods_of(&workload.id.uid);
        pods.into_iter().rev().find_map(|pod| pod.resources.as_deref().ok()?.container(name))
    };
    in_template.or_else(injected).is_some_and(|container| container.program.reads((resource, Side::Request)))
}

/// The memory limit that a lack of memory calls for while the request is held. The limit may still rise, except in a
/// Guaranteed pod, whose request would rise with it.
pub fn limit_despite_hold(floors: &Floors, is_guaranteed: bool) -> Option<Quantity> {
    if is_guaranteed {
        return None;
    }
    floors.after_shortage()?.limit
}
