//! The report's totals: what some workloads cost as declared, what podfit would save, and what is held back.

use std::collections::BTreeMap;

use serde::Serialize;

use super::by::By;
use super::findings::Item;
use super::held_back::HeldBack;
use super::prices::cents;
use super::remedies::fix;
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub all: Totals,
    /// For each reason that holds money back.
    pub fixes: BTreeMap<String, &'static str>,
    pub by: By,
    pub totals: BTreeMap<String, Totals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyEffect>,
}

/// Sums of whole cents, so the totals of any parts add up to that of the whole.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub workloads: usize,
    pub under_sized: usize,
    pub monthly_cost: f64,
    pub monthly_saving: f64,
    pub monthly_change: f64,
    pub provisional_monthly_change: f64,
    pub adaptive_monthly_change: f64,
    pub held_back: HeldBack,
    pub cores: Requests,
    pub gibibytes: Requests,
}

#[derive(Serialize)]
pub struct Requests {
    pub declared: f64,
    pub target: f64,
}

/// What the policies from `--policy` come to.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyEffect {
    /// The workloads that one of them applies to.
    pub matched: usize,
    /// With the cluster's policies as they are.
    pub monthly_saving_without: f64,
}

impl Summary {
    pub fn of(items: &[&Item], by: &By, policy: Option<PolicyEffect>) -> Self {
        let mut by_value = BTreeMap::<&str, Vec<&Item>>::new();
        for item in items {
            by_value.entry(&item.counted_under).or_default().push(item);
        }
        let all = Totals::of(items);
        Self {
            fixes: all.held_back.by_reason().iter().map(|(reason, _)| (reason.to_string(), fix(*reason))).collect(),
            by: by.clone(),
            totals: by_value.into_iter().map(|(value, items)| (value.into(), Totals::of(&items))).collect(),
            policy,
            all,
        }
    }
}

impl Totals {
    pub fn of(items: &[&Item]) -> Self {
        let money = |of: fn(&Item) -> Option<f64>| cents(items.iter().filter_map(|item| of(item)).sum());
        let requests = |resource: Resource, unit: Quantity| {
            let sum = |requests: fn(&Item) -> PerResource<f64>| {
                let amount = items.iter().map(|item| requests(item)[resource]).sum::<f64>() / unit.units();
                // Adding zero turns the negative zero of an empty sum into a plain one.
                (amount * 1000.0).round() / 1000.0 + 0.0
            };
            Requests { declared: sum(|item| item.declared_requests), target: sum(|item| item.target_requests) }
        };
        let mut held_back = HeldBack::default();
        for (reason, dollars) in items.iter().flat_map(|item| item.held_back.by_reason()) {
            held_back.add(*reason, *dollars);
        }
        Self {
            workloads: items.len(),
            under_sized: items.iter().filter(|item| item.under_sized).count(),
            monthly_cost: money(|item| item.monthly_cost),
            monthly_saving: money(|item| item.monthly_saving),
            monthly_change: money(|item| item.monthly_change),
            provisional_monthly_change: money(|item| item.provisional_monthly_change),
            adaptive_monthly_change: money(|item| item.adaptive_monthly_change),
            held_back,
            cores: requests(Resource::Cpu, Quantity::ONE),
            gibibytes: requests(Resource::Memory, Quantity::GIB),
        }
    }

    pub fn stake(&self) -> f64 {
        self.monthly_saving.abs() + self.held_back.total()
    }
}
