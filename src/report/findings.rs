//! What the report says about one workload: what it costs, what podfit would save, and what holds the rest back. The
//! sizes come from a preview of what the planner would do. Where the history is too short to act on, a second preview
//! shows what might follow once it is long enough.

use serde::Serialize;

use super::containers::{Container, Sizes};
use super::held_back::HeldBack;
use super::hpa::HigherTarget;
use super::inputs::{Inputs, Source, WorkloadUsage};
use super::preview::{Evidence, Preview, preview, preview_with};
use super::prices::{Prices, cents};
use super::progress::Progress;
use super::uneven;
use super::workload::NamedWorkload;
use crate::base::reason::{Note, Reason};
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::recommend::LearnedUsage;

/// The share of the cost that Adaptive must save to be worth its resizes.
const WORTH_ADAPTIVE: f64 = 0.1;

/// Money is in dollars a month, and `None` where it cannot be known.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub cluster: String,
    pub workload: NamedWorkload,
    /// Its key in the summary's `totals`.
    pub counted_under: String,
    pub source: Option<Source>,
    pub pods: u32,
    /// The share of the time for which those pods exist.
    pub share_of_time: Option<f64>,
    pub under_sized: bool,
    pub monthly_cost: Option<f64>,
    pub monthly_saving: Option<f64>,
    pub monthly_change: Option<f64>,
    /// What would come on top if the history were long enough, and looked as it does so far.
    pub provisional_monthly_change: Option<f64>,
    /// What `profile: Adaptive` would add to `monthly_change`, where that is a saving worth having.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptive_monthly_change: Option<f64>,
    pub held_back: HeldBack,
    pub held_by: Vec<Note>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub higher_target: Option<PricedTarget>,
    pub containers: Vec<Container>,
    /// The cores and bytes that all its pods request on average.
    #[serde(skip)]
    pub declared_requests: PerResource<f64>,
    #[serde(skip)]
    pub target_requests: PerResource<f64>,
    /// What it would cost to request what its containers use beyond their requests.
    #[serde(skip)]
    pub shortage: f64,
    #[serde(skip)]
    pub progress: Option<Progress>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PricedTarget {
    #[serde(flatten)]
    pub target: HigherTarget,
    /// On top of the workload's own.
    pub monthly_change: f64,
}

impl Item {
    /// `None` if the workload has no template to size.
    pub fn of(usage: &WorkloadUsage<'_>, inputs: &Inputs<'_>) -> Option<Self> {
        let (cluster, key, learned) = (inputs.cluster, &usage.workload.key, &usage.state.learned);
        let today = preview(cluster, key, usage.state, Evidence::AsPoliciesAsk, inputs.now)?;
        let mut later = None;
        if today.is_held_by(Reason::InsufficientHistory) {
            later = preview(cluster, key, usage.state, Evidence::WhateverThereIs, inputs.now);
        }
        let later = later.as_ref().unwrap_or(&today);
        let share_of_time = if today.is_batch { usage.share_of_time } else { Some(1.0) };
        let share = share_of_time.unwrap_or(0.0);
        let prices = inputs.prices.for_share(share);
        let containers = containers(&today, later, learned, share_of_time.map(|_| prices));

        let mut held_by: Vec<Note> = today.notes().into_iter().cloned().collect();
        held_by.extend(later.notes().into_iter().filter(|note| !today.notes().contains(note)).cloned());
        let mut held_back =
            HeldBack::of(&today, |adjust| preview_with(cluster, key, usage.state, adjust, inputs.now), prices);
        if let Some(setting) = today.setting_for_groups
            && let Some((note, saving)) = uneven::note(setting, &today.recommended, learned, today.pods, prices)
        {
            held_back.add(note.reason, saving);
            held_by.push(note);
        }
        let higher_target = today.higher_target.clone().map(|target| {
            let one_pod = PerResource::from_fn(|resource| today.sized.requests()[resource].units());
            let saving = target.fewer_replicas * prices.monthly(one_pod);
            held_back.add(Reason::HPAInRange, saving);
            PricedTarget { target, monthly_change: -cents(saving) }
        });

        let (declared, target) = (today.requests(|part| &part.declared), today.requests(|part| &part.sized));
        let sum = |of: fn(&Container) -> Option<f64>| containers.iter().filter_map(of).reduce(|a, b| cents(a + b));
        let monthly_change = sum(|container| container.monthly_change);
        Some(Self {
            cluster: inputs.name.into(),
            workload: usage.workload.clone(),
            counted_under: inputs.by.value_for(usage.workload, cluster),
            source: usage.source,
            pods: today.pods,
            share_of_time,
            under_sized: containers.iter().any(Container::is_under_sized),
            monthly_cost: share_of_time.map(|_| cents(prices.monthly(declared))),
            monthly_saving: monthly_change.map(|change| cents(-change)),
            monthly_change,
            provisional_monthly_change: sum(|container| container.provisional_monthly_change),
            adaptive_monthly_change: adaptive_change(&today, prices),
            declared_requests: PerResource::from_fn(|resource| share * declared[resource]),
            target_requests: PerResource::from_fn(|resource| share * target[resource]),
            shortage: shortage(&containers, prices),
            progress: Progress::of(cluster, key, usage.state, inputs.now),
            held_back,
            held_by,
            higher_target,
            containers,
        })
    }

    pub fn has_recommendation(&self) -> bool {
        self.containers.iter().any(|container| container.cpu.is_known() || container.memory.is_known())
    }

    /// How much money rides on it, either way.
    pub fn stake(&self) -> f64 {
        self.monthly_change.unwrap_or(0.0).abs().max(self.shortage) + self.held_back.total()
    }

    pub fn is_held_by(&self, reason: Reason) -> bool {
        self.held_by.iter().any(|note| note.reason == reason)
    }

    /// Each reason once, starting with those that hold back the most.
    pub fn reasons(&self) -> Vec<String> {
        let priced = self.held_back.by_reason().iter().map(|(reason, _)| *reason);
        let mut reasons = Vec::new();
        for reason in priced.chain(self.held_by.iter().map(|note| note.reason)) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons.iter().map(Reason::to_string).collect()
    }

    pub fn messages(&self) -> String {
        self.held_by.iter().map(|note| note.detail.as_str()).collect::<Vec<_>>().join("; ")
    }
}

/// One for each container in each group. Without `prices`, their cost is unknown.
fn containers(today: &Preview, later: &Preview, learned: &LearnedUsage, prices: Option<Prices>) -> Vec<Container> {
    let mut containers = Vec::new();
    for ((group, today), (_, later)) in today.parts().into_iter().zip(later.parts()) {
        let learned = group.map_or(learned, |name| learned.of_group(name, Span(0)));
        let price = |amounts| prices.map(|prices| cents(f64::from(today.pods) * prices.monthly(amounts)));
        containers.extend(Container::all(group, today, later, learned, price));
    }
    containers
}

fn adaptive_change(today: &Preview, prices: Prices) -> Option<f64> {
    let of_parts =
        today.parts().into_iter().map(|(_, part)| f64::from(part.pods) * prices.monthly(part.adaptive_change));
    let steady_cost = prices.monthly(today.requests(|part| &part.sized));
    Some(cents(of_parts.sum())).filter(|change| *change < -WORTH_ADAPTIVE * steady_cost)
}

fn shortage(containers: &[Container], prices: Prices) -> f64 {
    let lack = |sizes: &Sizes| {
        let lack = sizes.used.unwrap_or_default() - sizes.declared.unwrap_or_default();
        if sizes.under_sized { lack.units() } else { 0.0 }
    };
    let costs = containers.iter().map(|container| {
        let lacking = PerResource { cpu: lack(&container.cpu), memory: lack(&container.memory) };
        f64::from(container.pods) * prices.monthly(lacking)
    });
    costs.sum()
}
