//! What the report says about one workload and each of its containers: the sizes, what they cost, and what holds them
//! back. The sizes come from a preview of what the planner would do. Where the history is too short to act on, a second
//! preview shows what might follow once it is long enough.

use serde::Serialize;
use smol_str::SmolStr;

use super::hpa::HigherTarget;
use super::inputs::{Inputs, Source, WorkloadUsage};
use super::prices::Prices;
use super::uneven;
use super::workload::NamedWorkload;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Span;
use crate::model::pod_resources::{self, PodResources};
use crate::recommend::{Highs, LearnedUsage};
use crate::report::preview::{Evidence, Preview, is_near, preview};

/// The share of the cost that Adaptive must save to be worth its resizes.
const WORTH_ADAPTIVE: f64 = 0.1;

/// Money is in dollars a month, and `None` where it cannot be known.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub workload: NamedWorkload,
    pub source: Option<Source>,
    pub pods: u32,
    /// The share of the time for which those pods exist.
    pub share_of_time: Option<f64>,
    pub under_sized: bool,
    pub monthly_cost: Option<f64>,
    pub monthly_change: Option<f64>,
    /// What would come on top if the history were long enough, and looked as it does so far.
    pub provisional_monthly_change: Option<f64>,
    /// What `profile: Adaptive` would add to `monthly_change`, where that is a saving worth having.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptive_monthly_change: Option<f64>,
    pub held_by: Vec<Note>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub higher_target: Option<PricedTarget>,
    pub containers: Vec<Container>,
    /// The cores and bytes that all its pods request on average.
    #[serde(skip)]
    pub declared_requests: PerResource<f64>,
    #[serde(skip)]
    pub target_requests: PerResource<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PricedTarget {
    #[serde(flatten)]
    pub target: HigherTarget,
    /// On top of the workload's own, and in no total.
    pub monthly_change: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    /// A workload with groups has an entry for each container in each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<SmolStr>,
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

impl Item {
    /// `None` if the workload has no template to size.
    pub fn of(usage: &WorkloadUsage<'_>, inputs: &Inputs<'_>) -> Option<Self> {
        let preview_with = |evidence| preview(inputs.cluster, &usage.workload.key, usage.state, evidence, inputs.now);
        let today = preview_with(Evidence::AsPoliciesAsk)?;
        let has_short_history = today.held_by.iter().any(|note| note.reason == Reason::InsufficientHistory);
        let later = if has_short_history { preview_with(Evidence::WhateverThereIs) } else { None };
        let later = later.as_ref().unwrap_or(&today);
        let share_of_time = if today.is_batch { usage.share_of_time } else { Some(1.0) };
        let learned = &usage.state.learned;
        // Each group's sizes as they would be today, and with enough history.
        let mut parts = vec![(None, &today, later)];
        if !today.groups.is_empty() {
            parts = today
                .groups
                .iter()
                .zip(&later.groups)
                .map(|((name, today), (_, later))| (Some(name), today, later))
                .collect();
        }
        let mut containers = Vec::new();
        for (group, today, later) in &parts {
            let learned = group.map_or(learned, |name| learned.of_group(name, Span(0)));
            let price = |amounts| {
                share_of_time.map(|share| cents(share * f64::from(today.pods) * inputs.prices.monthly(amounts)))
            };
            containers.extend(Container::all(*group, today, later, learned, price));
        }
        let requested = |pod: fn(&Preview) -> &PodResources| {
            let of_part = |today: &Preview, resource| f64::from(today.pods) * pod(today).requests()[resource].units();
            PerResource::from_fn(|resource| {
                share_of_time.unwrap_or(0.0) * parts.iter().map(|(_, today, _)| of_part(today, resource)).sum::<f64>()
            })
        };

        let sum = |of: fn(&Container) -> Option<f64>| containers.iter().filter_map(of).reduce(|a, b| cents(a + b));
        let units =
            |pod: &PodResources, pods: f64| PerResource::from_fn(|resource| pods * pod.requests()[resource].units());
        let mut held_by = Vec::new();
        for note in parts.iter().flat_map(|(_, today, later)| today.held_by.iter().chain(&later.held_by)) {
            if !held_by.contains(note) {
                held_by.push(note.clone());
            }
        }
        held_by.extend(
            today
                .setting_for_groups
                .and_then(|setting| uneven::note(setting, &today.recommended, learned, today.pods, inputs.prices)),
        );
        let by_adaptive =
            parts.iter().map(|(_, today, _)| f64::from(today.pods) * inputs.prices.monthly(today.adaptive_change));
        let steady_cost = inputs.prices.monthly(requested(|today| &today.sized));
        let adaptive_monthly_change =
            Some(cents(by_adaptive.sum())).filter(|change| *change < -WORTH_ADAPTIVE * steady_cost);
        Some(Self {
            adaptive_monthly_change,
            workload: usage.workload.clone(),
            source: usage.source,
            pods: today.pods,
            share_of_time,
            under_sized: containers.iter().any(Container::is_under_sized),
            monthly_cost: share_of_time.map(|_| cents(inputs.prices.monthly(requested(|today| &today.declared)))),
            monthly_change: sum(|container| container.monthly_change),
            provisional_monthly_change: sum(|container| container.provisional_monthly_change),
            declared_requests: requested(|today| &today.declared),
            target_requests: requested(|today| &today.sized),
            held_by,
            higher_target: today.higher_target.clone().map(|target| PricedTarget {
                monthly_change: -cents(inputs.prices.monthly(units(&today.sized, target.fewer_replicas))),
                target,
            }),
            containers,
        })
    }

    pub fn has_recommendation(&self) -> bool {
        self.containers.iter().any(|container| container.cpu.is_known() || container.memory.is_known())
    }

    /// How much money rides on it, either way.
    pub fn stake(&self) -> f64 {
        [self.monthly_change, self.provisional_monthly_change].into_iter().flatten().sum::<f64>().abs()
    }

    /// What it would cost to request what its containers use beyond their requests.
    pub fn shortage(&self, prices: Prices) -> f64 {
        let lack = |sizes: &Sizes| (sizes.used.unwrap_or_default() - sizes.declared.unwrap_or_default()).units();
        let short = self.containers.iter().filter(|container| container.is_under_sized());
        let costs = short.map(|container| {
            f64::from(container.pods)
                * prices.monthly(PerResource { cpu: lack(&container.cpu), memory: lack(&container.memory) })
        });
        costs.sum()
    }

    pub fn is_held_by(&self, reason: Reason) -> bool {
        self.held_by.iter().any(|note| note.reason == reason)
    }

    /// Each reason once.
    pub fn reasons(&self) -> Vec<String> {
        let mut reasons = Vec::new();
        for note in &self.held_by {
            if !reasons.contains(&note.reason) {
                reasons.push(note.reason);
            }
        }
        reasons.iter().map(Reason::to_string).collect()
    }

    pub fn messages(&self) -> String {
        self.held_by.iter().map(|note| note.detail.as_str()).collect::<Vec<_>>().join("; ")
    }
}

impl Container {
    /// `price` is that of so much in each of the pods.
    fn all(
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

    fn is_known(&self) -> bool {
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

/// Never the negative zero, which would print with its sign.
pub fn cents(dollars: f64) -> f64 {
    (dollars * 100.0).round() / 100.0 + 0.0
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
