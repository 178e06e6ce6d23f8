//! How many replicas an HPA would keep if its pods had their declared requests.

use super::context::{Context, ManagedPod};
use super::target::hpa_fit::scaling;
use crate::api::workload_size::Utilization;
use crate::model::autoscaler::Hpa;
use crate::model::pod_resources::PodResources;
use crate::recommend::hpa::TOLERANCE;

/// The present count wherever podfit is not known to have changed it.
pub fn at_declared_requests(context: &Context<'_>, hpa: &Hpa) -> u32 {
    let replicas = context.workload.replicas().unwrap_or(0);
    if replicas <= hpa.min_replicas {
        return replicas;
    }
    let mut counts = Vec::new();
    for (metric, reading) in hpa.utilization.iter().zip(&hpa.readings) {
        let scaling = scaling(hpa, metric);
        let utilization = reading.current_percent.map_or(scaling.target(), |percent| f64::from(percent) / 100.0);
        // In units of the present request.
        let demand = utilization * f64::from(replicas);
        let is_driving = scaling.replicas_for(demand, 1.0 - TOLERANCE) >= replicas;
        counts.push(match declared_over_present(context, metric) {
            Some(declared) => (is_driving, scaling.replicas_for(demand, declared)),
            None if is_driving => (true, replicas),
            None => (false, scaling.replicas_for(demand, 1.0)),
        });
    }
    // Otherwise the HPA is waiting to scale down, or follows something that no request bears on.
    if !counts.iter().any(|(is_driving, _)| *is_driving) {
        return replicas;
    }
    counts.into_iter().map(|(_, count)| count).max().unwrap_or(replicas)
}

/// `None` if podfit has not changed the request.
fn declared_over_present(context: &Context<'_>, metric: &Utilization) -> Option<f64> {
    let request = |pod: &PodResources| pod.request_for_utilization(metric.container.as_deref(), metric.resource);
    let both = |pod: &ManagedPod<'_>| Some((request(&pod.declared)?.units(), request(pod.resources)?.units()));
    let pairs = context.managed_pods.iter().filter_map(both);
    let (declared, present) = pairs.fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1));
    (declared != present && present > 0.0).then(|| declared / present)
}
