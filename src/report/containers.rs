//! What the report says about one container: its sizes, and its share of what the pod's change is worth.

use serde::Serialize;
use smol_str::SmolStr;

use super::preview::{Preview, is_near};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource, is_default};
use crate::base::schedule::Span;
use crate::model::pod_resources::{self, PodResources};
use crate::recommend::{Highs, LearnedUsage};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    /// A workload with groups has an entry for each container in each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<SmolStr>,
    #[serde(skip_serializing_if = "is_default")]
    pub injected: bool,
    pub pods: u32,
    pub history: Span,
    pub runs: Option<u32>,
    pub monthly_change: Option<f64>,
    pub provisional_monthly_change: Option<f64>,
    pub cpu: Sizes,
    pub memory: Sizes,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sizes {
    pub declared: Option<Quantity>,
    pub used: Option<Quantity>,
    pub recommended: Option<Quantity>,
    pub target: Option<Quantity>,
    pub declared_limit: Option<Quantity>,
    pub target_limit: Option<Quantity>,
    pub under_sized: bool,
    pub steps: Vec<String>,
    #[serde(skip)]
    pub highs: Highs,
}

impl Container {
    /// `price` is that of so much in each of the pods.
    pub fn all(
        group: Option<&SmolStr>,
        today: &Preview,
        later: &Preview,
        learned: &LearnedUsage,
        price: impl Fn(PerResource<f64>) -> Option<f64>,
    ) -> Vec<Self> {
        let changes = shares_of_change(&today.declared, &today.sized);
        let later_changes = shares_of_change(&today.sized, &later.sized);
        let containers = today.declared.long_running().enumerate().map(|(position, container)| {
            let [cpu, memory] = Resource::ALL.map(|resource| Sizes::of(today, learned, &container.name, resource));
            let coverage = Resource::ALL.map(|resource| learned.coverage(&container.name, resource));
            let price = |amounts| if cpu.is_known() || memory.is_known() { price(amounts) } else { None };
            Self {
                name: container.name.to_string(),
                group: group.cloned(),
                injected: today.injected.contains(&container.name),
                pods: today.pods,
                history: coverage[0].observed().min(coverage[1].observed()),
                runs: today.is_batch.then(|| coverage[0].runs().min(coverage[1].runs())),
                monthly_change: price(changes[position]),
                provisional_monthly_change: price(later_changes[position]),
                cpu,
                memory,
            }
        });
        containers.collect()
    }

    pub fn is_under_sized(&self) -> bool {
        self.cpu.under_sized || self.memory.under_sized
    }
}

impl Sizes {
    fn of(preview: &Preview, learned: &LearnedUsage, name: &str, resource: Resource) -> Self {
        let pair = |pod: &PodResources| {
            pod.container(name).map(|container| container.resources.request_limit(resource)).unwrap_or_default()
        };
        let (declared, target) = (pair(&preview.declared), pair(&preview.sized));
        let used = preview.used.get(name, resource).copied();
        let recommended = preview.recommended.get(name, resource);
        // A container with no request of its own draws on the envelope.
        let reserved =
            declared.request.or(preview.declared.defaulted_envelope().and_then(|envelope| envelope.requests[resource]));
        let was_killed = resource == Resource::Memory && preview.killed.iter().any(|killed| killed == name);
        let is_raised = exceeds(target.request, declared.request) || exceeds(target.limit, declared.limit);
        Self {
            declared: declared.request,
            used,
            recommended: recommended.map(|recommendation| recommendation.request),
            target: target.request,
            declared_limit: declared.limit,
            target_limit: target.limit,
            under_sized: exceeds(used, reserved) || (was_killed && is_raised),
            steps: recommended
                .map(|recommendation| recommendation.steps.iter().map(ToString::to_string).collect())
                .unwrap_or_default(),
            highs: learned.highs(name, resource),
        }
    }

    pub fn is_known(&self) -> bool {
        self.recommended.is_some() || self.target != self.declared
    }

    /// The recommendation, if the target is well away from it.
    pub fn withheld(&self) -> Option<Quantity> {
        self.recommended.filter(|recommended| !is_near(self.target, *recommended))
    }
}

/// Any amount exceeds a bound that is not set.
fn exceeds(amount: Option<Quantity>, bound: Option<Quantity>) -> bool {
    amount.is_some_and(|amount| bound.is_none_or(|bound| amount > bound))
}

/// Each long-running container's part in the change of what the pod reserves, in cores and bytes. Under an envelope
/// that is not their sum, and those that move the same way as the pod share it.
fn shares_of_change(before: &PodResources, after: &PodResources) -> Vec<PerResource<f64>> {
    let by_resource = PerResource::from_fn(|resource| {
        let request = |container: &pod_resources::Container| {
            container.resources.request_limit(resource).request_or_zero().millis()
        };
        let changes: Vec<i64> =
            before.long_running().zip(after.long_running()).map(|(old, new)| request(new) - request(old)).collect();
        let whole = after.requests()[resource].millis() - before.requests()[resource].millis();
        let is_their_sum = changes.iter().map(|change| i128::from(*change)).sum::<i128>() == i128::from(whole);
        let weight = |change: &i64| if change.signum() == whole.signum() { change.abs() as f64 } else { 0.0 };
        let weights: f64 = changes.iter().map(weight).sum();
        let share = |change: &i64| match weights {
            _ if is_their_sum => *change as f64,
            0.0 => whole as f64 / changes.len() as f64,
            _ => whole as f64 * weight(change) / weights,
        };
        changes.iter().map(|change| share(change) / 1000.0).collect::<Vec<f64>>()
    });
    by_resource.cpu.into_iter().zip(by_resource.memory).map(|(cpu, memory)| PerResource { cpu, memory }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod_resources;

    #[test]
    fn the_containers_share_exactly_what_the_pod_frees_or_takes() {
        for (before, after, expected) in [
            ("a 2; b 1", "a 1; b 1500m", [-1.0, 0.5]),
            ("a 2; b 1; pod 4", "a 1; b 500m; pod 4", [0.0, 0.0]),
            ("a 2; b 1; pod 4", "a 5; b 500m; pod 5500m", [1.5, 0.0]),
            ("init:i 3; a 3; b 1", "init:i 3; a 1500m; b 500m", [-0.75, -0.25]),
        ] {
            let cores: Vec<f64> = shares_of_change(&pod_resources(before), &pod_resources(after))
                .iter()
                .map(|change| change.cpu)
                .collect();
            assert_eq!(cores, expected, "{after}");
        }
    }
}
