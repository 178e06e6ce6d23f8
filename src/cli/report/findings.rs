//! What the report says about one workload and each of its containers.

use serde::Serialize;

use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Span;
use crate::cli::connect::NamedWorkload;
use crate::cli::prices::Prices;
use crate::cli::usage::{Source, UsageByWorkload};
use crate::model::pod_resources::PodResources;
use crate::recommend::{Highs, LearnedUsage};
use crate::report::preview::{Evidence, Preview, is_near};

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
    pub held_by: Vec<Hold>,
    pub containers: Vec<Container>,
    /// The cores and bytes that all its pods request on average: as declared, and at the target.
    #[serde(skip)]
    pub requests: [PerResource<f64>; 2],
}

#[derive(PartialEq, Serialize)]
pub struct Hold {
    pub reason: Reason,
    pub message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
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
    /// `share` is that of a batch workload, where it is known.
    pub fn of(
        workload: &NamedWorkload,
        usage_by_workload: &UsageByWorkload,
        share: Option<f64>,
        prices: Prices,
    ) -> Option<Self> {
        let today = usage_by_workload.preview(workload, Evidence::AsPoliciesAsk)?;
        let is_thin = today.held_by.iter().any(|note| note.reason == Reason::InsufficientHistory);
        let later = is_thin.then(|| usage_by_workload.preview(workload, Evidence::WhateverThereIs)).flatten();
        let later = later.as_ref().unwrap_or(&today);
        let share_of_time = if today.is_batch { share } else { Some(1.0) };
        let mean_pods = share_of_time.map(|share| share * f64::from(today.pods));
        let price = |amounts: PerResource<f64>| mean_pods.map(|pods| cents(pods * prices.monthly(amounts)));

        let learned = &usage_by_workload.memory(workload).learned;
        let changes = shares_of_change(&today.declared, &today.sized);
        let later_changes = shares_of_change(&today.sized, &later.sized);
        let containers = today.declared.long_running().enumerate().map(|(position, own)| {
            let [cpu, memory] = Resource::ALL.map(|resource| Sizes::of(&today, learned, &own.name, resource));
            let coverage = Resource::ALL.map(|resource| learned.coverage(&own.name, resource));
            let price = |amounts| price(amounts).filter(|_| cpu.is_known() || memory.is_known());
            Container {
                name: own.name.to_string(),
                history: coverage[0].observed().min(coverage[1].observed()),
                runs: today.is_batch.then(|| coverage[0].runs().min(coverage[1].runs())),
                monthly_change: price(changes[position]),
                provisional_monthly_change: price(later_changes[position]),
                cpu,
                memory,
            }
        });
        let containers: Vec<Container> = containers.collect();
        let sum = |of: fn(&Container) -> Option<f64>| containers.iter().filter_map(of).reduce(|a, b| cents(a + b));
        let units =
            |pod: &PodResources, pods: f64| PerResource::from_fn(|resource| pods * pod.requests()[resource].units());
        let mut held_by = Vec::new();
        for Note { reason, detail } in today.held_by.iter().chain(&later.held_by).cloned() {
            let hold = Hold { reason, message: detail };
            held_by.extend((!held_by.contains(&hold)).then_some(hold));
        }
        Some(Self {
            workload: workload.clone(),
            source: usage_by_workload.source(workload),
            pods: today.pods,
            share_of_time,
            under_sized: containers.iter().any(Container::is_under_sized),
            monthly_cost: price(units(&today.declared, 1.0)),
            monthly_change: sum(|own| own.monthly_change),
            provisional_monthly_change: sum(|own| own.provisional_monthly_change),
            requests: [&today.declared, &today.sized].map(|pod| units(pod, mean_pods.unwrap_or(0.0))),
            held_by,
            containers,
        })
    }

    pub fn has_recommendation(&self) -> bool {
        self.containers.iter().any(|own| own.cpu.is_known() || own.memory.is_known())
    }

    /// How much money rides on it, either way.
    pub fn stake(&self) -> f64 {
        [self.monthly_change, self.provisional_monthly_change].into_iter().flatten().sum::<f64>().abs()
    }

    /// What it would cost to request what its containers use beyond their requests.
    pub fn shortage(&self, prices: Prices) -> f64 {
        let lack = |own: &Sizes| (own.used.unwrap_or_default() - own.declared.unwrap_or_default()).units();
        let short = self.containers.iter().filter(|own| own.is_under_sized());
        let of_one_pod =
            short.map(|own| prices.monthly(PerResource { cpu: lack(&own.cpu), memory: lack(&own.memory) }));
        of_one_pod.sum::<f64>() * f64::from(self.pods)
    }

    pub fn is_held_by(&self, reason: Reason) -> bool {
        self.held_by.iter().any(|hold| hold.reason == reason)
    }

    /// Each reason once.
    pub fn reasons(&self) -> Vec<String> {
        let firsts = self.held_by.iter().enumerate();
        let firsts =
            firsts.filter(|(position, hold)| self.held_by[..*position].iter().all(|own| own.reason != hold.reason));
        firsts.map(|(_, hold)| hold.reason.to_string()).collect()
    }

    pub fn messages(&self) -> String {
        self.held_by.iter().map(|hold| hold.message.as_str()).collect::<Vec<_>>().join("; ")
    }
}

impl Container {
    pub fn is_under_sized(&self) -> bool {
        self.cpu.under_sized || self.memory.under_sized
    }
}

impl Sizes {
    fn of(preview: &Preview, learned: &LearnedUsage, name: &str, resource: Resource) -> Self {
        let pair = |pod: &PodResources| {
            pod.container(name).map(|own| own.resources.request_limit(resource)).unwrap_or_default()
        };
        let (declared, target) = (pair(&preview.declared), pair(&preview.sized));
        let (used, recommended) = (preview.used.get(name, resource).copied(), preview.recommended.get(name, resource));
        // A container with no request of its own draws on the envelope.
        let reserved =
            declared.request.or(preview.declared.defaulted_envelope().and_then(|own| own.requests[resource]));
        let was_killed = resource == Resource::Memory && preview.killed.iter().any(|killed| killed == name);
        Self {
            declared: declared.request,
            used,
            recommended: recommended.map(|own| own.request),
            target: target.request,
            declared_limit: declared.limit,
            target_limit: target.limit,
            under_sized: used > reserved
                || (was_killed && (target.request > declared.request || target.limit > declared.limit)),
            steps: recommended.map(|own| own.steps.iter().map(ToString::to_string).collect()).unwrap_or_default(),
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

/// Never the negative zero, which would print with its sign.
pub fn cents(dollars: f64) -> f64 {
    (dollars * 100.0).round() / 100.0 + 0.0
}

/// Each long-running container's part in the change of what the pod reserves, in cores and bytes. Under an envelope
/// that is not their sum, and those that move the same way as the pod share it.
fn shares_of_change(before: &PodResources, after: &PodResources) -> Vec<PerResource<f64>> {
    let by_resource = PerResource::from_fn(|resource| {
        let request = |own: &crate::model::pod_resources::Container| {
            own.resources.request_limit(resource).request_or_zero().millis()
        };
        let own: Vec<i64> =
            before.long_running().zip(after.long_running()).map(|(old, new)| request(new) - request(old)).collect();
        let whole = after.requests()[resource].millis() - before.requests()[resource].millis();
        let is_their_sum = own.iter().map(|change| i128::from(*change)).sum::<i128>() == i128::from(whole);
        let weight = |change: &i64| if change.signum() == whole.signum() { change.abs() as f64 } else { 0.0 };
        let weights: f64 = own.iter().map(weight).sum();
        let share = |change: &i64| match weights {
            _ if is_their_sum => *change as f64,
            0.0 => whole as f64 / own.len() as f64,
            _ => whole as f64 * weight(change) / weights,
        };
        own.iter().map(|change| share(change) / 1000.0).collect::<Vec<f64>>()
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
            let cores: Vec<f64> =
                shares_of_change(&pod_resources(before), &pod_resources(after)).iter().map(|own| own.cpu).collect();
            assert_eq!(cores, expected, "{after}");
        }
    }
}
