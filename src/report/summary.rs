//! The report's totals: what all the workloads request and cost as declared, and how podfit would change that.

use serde::Serialize;

use super::findings::{Item, cents};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub workloads: usize,
    pub under_sized: usize,
    pub monthly_cost: f64,
    pub monthly_change: f64,
    pub provisional_monthly_change: f64,
    pub adaptive_monthly_change: f64,
    pub cores: Total,
    pub gibibytes: Total,
}

#[derive(Serialize)]
pub struct Total {
    pub declared: f64,
    pub target: f64,
}

impl Summary {
    pub fn of(items: &[Item]) -> Self {
        let money = |of: fn(&Item) -> Option<f64>| cents(items.iter().filter_map(of).sum());
        let total = |resource: Resource, unit: Quantity| {
            let sum = |requests: fn(&Item) -> PerResource<f64>| {
                let amount = items.iter().map(|item| requests(item)[resource]).sum::<f64>() / unit.units();
                // Adding zero turns the negative zero of an empty sum into a plain one.
                (amount * 1000.0).round() / 1000.0 + 0.0
            };
            Total { declared: sum(|item| item.declared_requests), target: sum(|item| item.target_requests) }
        };
        Self {
            workloads: items.len(),
            under_sized: items.iter().filter(|item| item.under_sized).count(),
            monthly_cost: money(|item| item.monthly_cost),
            monthly_change: money(|item| item.monthly_change),
            provisional_monthly_change: money(|item| item.provisional_monthly_change),
            adaptive_monthly_change: money(|item| item.adaptive_monthly_change),
            cores: total(Resource::Cpu, Quantity::ONE),
            gibibytes: total(Resource::Memory, Quantity::GIB),
        }
    }
}
