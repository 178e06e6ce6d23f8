//! What the commands say about an HPA: the sums behind a request that is fitted to it, and what a higher target is worth.

use serde::Serialize;

use crate::api::workload_size::Utilization;
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;
use crate::model::autoscaler::Hpa;
use crate::model::pod_resources::PodResources;
use crate::plan::context::Context;
use crate::plan::hold::fitted_hpas;
use crate::plan::target::hpa_fit::{MetricFit, scaling};
use crate::recommend::hpa::{Regime, Scaling};

/// Above this, pods would be short of CPU while the HPA's new ones start.
const HIGHEST_ADVISED_PERCENT: u32 = 80;

/// One utilization metric of one HPA.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HpaTarget {
    pub name: String,
    pub resource: Resource,
    pub container: Option<String>,
    pub average_utilization: u32,
    /// The `averageValue` that equals the target at the present request.
    pub average_value: Quantity,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// The usage of all pods together above which the HPA now leaves `minReplicas`.
    pub wakes_at: Quantity,
    /// `None` while the request is held, or its usage is unknown.
    pub fit: Option<Fit>,
}

/// Requests are those of one pod, summed over what the metric covers.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    pub regime: Regime,
    /// For CPU of all pods together, and for memory of one.
    pub peak: Quantity,
    pub p95: Option<Quantity>,
    pub declared: Quantity,
    pub to_stay_parked: Quantity,
    pub for_surge: Option<Quantity>,
    pub at_max_replicas: Option<Quantity>,
    pub wanted: Quantity,
}

/// A change to an HPA that only its owner can make.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HigherTarget {
    pub hpa: String,
    pub from_percent: u32,
    pub to_percent: u32,
    /// On average, over the demand that has been seen.
    pub fewer_replicas: f64,
    /// A command, or under KEDA a sentence.
    pub edit: String,
}

pub fn targets(context: &Context<'_>) -> Vec<HpaTarget> {
    let present = context.managed_pods.last().map_or(&context.template, |newest| newest.resources);
    let declared = context.declared_whole_pod();
    let mut targets = Vec::new();
    for hpa in context.workload.hpas() {
        for metric in &hpa.utilization {
            let (resource, container) = (metric.resource, metric.container.clone());
            let Some(request) = present.request_for_utilization(container.as_deref(), resource) else { continue };
            targets.push(HpaTarget {
                name: hpa.name.clone(),
                resource,
                container,
                average_utilization: metric.percent,
                average_value: request.scale_up(metric.percent.into(), 100).round_up(resource.unit()),
                min_replicas: hpa.min_replicas,
                max_replicas: hpa.max_replicas,
                wakes_at: Quantity::from_units(scaling(hpa, metric).wakes_at(request.units()) - 1e-7)
                    .round_up(resource.unit()),
                fit: fit(context, &declared, hpa, metric),
            });
        }
    }
    targets
}

fn fit(context: &Context<'_>, declared: &PodResources, hpa: &Hpa, metric: &Utilization) -> Option<Fit> {
    fitted_hpas(context.workload).find(|fitted| fitted.name == hpa.name)?;
    let fit = MetricFit::of(context, declared, hpa, metric).ok()?;
    let if_cpu = |units: f64| fit.demand.map(|_| fit.amount(units));
    Some(Fit {
        regime: fit.sums.regime,
        peak: fit.amount(fit.peak),
        p95: fit.demand.map(|demand| fit.amount(demand.p95())),
        declared: fit.declared,
        to_stay_parked: fit.amount(fit.sums.to_stay_parked),
        for_surge: if_cpu(fit.sums.for_surge),
        at_max_replicas: if_cpu(fit.sums.at_max_replicas),
        wanted: fit.amount(fit.sums.wanted),
    })
}

/// For an HPA that is in range, where no request saves anything.
pub fn higher_target(context: &Context<'_>) -> Option<HigherTarget> {
    let declared = context.declared_whole_pod();
    let hpa = context.workload.hpas().next()?;
    let in_range = |(position, metric)| {
        let fit = MetricFit::of(context, &declared, hpa, metric).ok()?;
        Some((position, fit.demand.filter(|_| fit.sums.regime == Regime::InRange)?, fit))
    };
    let positions = hpa.readings.iter().map(|reading| reading.position);
    let (position, demand, fit) = positions.zip(&hpa.utilization).find_map(in_range)?;

    let present = scaling(hpa, fit.metric);
    let higher = Scaling { percent: HIGHEST_ADVISED_PERCENT, ..present };
    let mean_replicas =
        |scaling: Scaling| demand.mean_of(|cores| scaling.replicas_for(cores, fit.declared.units()).into());
    let fewer_replicas = ((mean_replicas(present) - mean_replicas(higher)) * 100.0).round() / 100.0;
    (fewer_replicas > 0.0).then(|| HigherTarget {
        hpa: hpa.name.clone(),
        from_percent: present.percent,
        to_percent: higher.percent,
        fewer_replicas,
        edit: edit(context, &fit, position, higher.percent),
    })
}

fn edit(context: &Context<'_>, fit: &MetricFit<'_>, position: usize, percent: u32) -> String {
    // KEDA overwrites any edit to its HPA.
    if let Some(object) = context.workload.scaled_objects().next() {
        return format!("set the value of the cpu trigger of ScaledObject {} to {percent}", object.name);
    }
    let field = if fit.metric.container.is_some() { "containerResource" } else { "resource" };
    let path = format!("/spec/metrics/{position}/{field}/target/averageUtilization");
    let (name, namespace) = (&fit.hpa.name, context.workload.namespace);
    format!(
        r#"kubectl patch hpa {name} -n {namespace} --type json -p '[{{"op":"replace","path":"{path}","value":{percent}}}]'"#
    )
}
