//! `UnevenPods`: what it would save to size the pods of one workload apart, and the setting that does.

use super::prices::Prices;
use super::words::dollars;
use crate::api::size::ByContainer;
use crate::api::workload_size::Recommendation;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource};
use crate::model::meta::BuiltIn;
use crate::model::settings::DEFAULT_MIN;
use crate::plan::context::Context;
use crate::recommend::LearnedUsage;
use crate::recommend::score::mean;

const LEAST_SHARE_SAVED: f64 = 0.15;

pub fn setting(context: &Context<'_>) -> Option<&'static str> {
    let workload = context.workload;
    let has_groups = matches!(context.whole().grouping, Ok(Some(_)));
    if has_groups || workload.is_batch() || !context.is_measured() || workload.is_scaled_on_utilization() {
        return None;
    }
    Some(match workload.kind() {
        Some(BuiltIn::StatefulSet) => "set groups: {by: Ordinal}",
        Some(BuiltIn::DaemonSet) => "set groups: {by: NodeSize}, or by: NodeLabel",
        _ => "set groups: {by: PodLabel, label: KEY} for cpu, or split the workload for memory",
    })
}

/// A pod's own size is taken to be the common one, scaled by its usage against that of the busiest. The note comes
/// with the saving in dollars a month.
pub fn note(
    setting: &str,
    recommended: &ByContainer<Recommendation>,
    learned: &LearnedUsage,
    pods: u32,
    prices: Prices,
) -> Option<(Note, f64)> {
    let (mut together, mut apart) = (PerResource::<f64>::default(), PerResource::<f64>::default());
    for (name, resource, recommendation) in recommended.iter() {
        let request = recommendation.request.units();
        let own = |share: PerResource<f64>| (request * share[resource]).max(DEFAULT_MIN[resource].units().min(request));
        together[resource] += request;
        apart[resource] += mean(learned.shares_of_pods(name).into_iter().map(own)).unwrap_or(request);
    }
    let saving = prices.monthly(together) - prices.monthly(apart);
    let share = saving / prices.monthly(together);
    let saves_in = |resource: &Resource| apart[*resource] <= (1.0 - LEAST_SHARE_SAVED) * together[*resource];
    let resources: Vec<&str> = Resource::ALL
        .iter()
        .filter(|resource| together[**resource] > 0.0)
        .filter(|resource| saves_in(resource))
        .map(|resource| resource.name())
        .collect();
    (pods > 1 && share >= LEAST_SHARE_SAVED).then(|| {
        let saving = saving * f64::from(pods);
        let note = Reason::UnevenPods.because(format!(
            "its pods differ in {}, and each gets what the busiest needs; sizes of their own would save about {} a month, so {setting}",
            resources.join(" and "),
            dollars(saving),
        ));
        (note, saving)
    })
}
