//! The report's rows as the JSON that page.js draws. The type definitions at the top of page.js describe the same
//! fields, so change the two together.

use serde_json::{Value, json};

use crate::base::quantity::Quantity;
use crate::base::schedule::Span;
use crate::report::findings::{Container, Item, Sizes};
use crate::report::text::{age, count};
use crate::report::words::{amount, history, signed_dollars};

/// More points than this would only make the page heavy.
const MOST_POINTS: usize = 112;

pub fn rows(items: &[Item]) -> Value {
    items.iter().map(workload).collect()
}

fn workload(item: &Item) -> Value {
    json!({
        "namespace": item.workload.key.namespace,
        "kind": item.workload.id.kind,
        "name": item.workload.id.name,
        "pods": item.pods,
        "heldBy": item.held_by,
        "containers": item.containers.iter().map(container).collect::<Value>(),
    })
}

/// A figure is a pair: the number to sort and draw by, and its text.
fn container(container: &Container) -> Value {
    let later = container.provisional_monthly_change.filter(|later| *later != 0.0);
    let money = |change: Option<f64>| change.map(|change| (change, signed_dollars(change)));
    json!({
            "name": match &container.group {
        Some(group) => format!("{}, group {group} ({})", container.name, count(container.pods as usize, "pod")),
        None => container.name.clone(),
    },
            "history": (container.history.0, history(container)),
            "change": money(container.monthly_change),
            "later": money(later.zip(container.monthly_change).map(|(later, change)| later + change)),
            "cpu": sizes(&container.cpu, Quantity::MILLI),
            "memory": sizes(&container.memory, Quantity::MIB),
        })
}

fn sizes(sizes: &Sizes, unit: Quantity) -> Value {
    let in_units = |amount: f64| (amount / unit.units()).ceil() as i64;
    let figure = |quantity: Option<Quantity>| quantity.map(|quantity| (in_units(quantity.units()), amount(quantity)));
    let together = sizes.highs.amounts.len().div_ceil(MOST_POINTS).max(1);
    let highs = sizes.highs.amounts.chunks(together).map(|chunk| in_units(chunk.iter().copied().fold(0.0, f64::max)));
    json!({
        "declared": figure(sizes.declared),
        "used": figure(sizes.used),
        "recommended": figure(sizes.recommended),
        "target": figure(sizes.target),
        "limits": [figure(sizes.declared_limit), figure(sizes.target_limit)],
        "withheld": sizes.withheld().is_some(),
        "short": sizes.under_sized,
        "steps": sizes.steps,
        "each": age(Span(sizes.highs.each.0.saturating_mul(together as i64))),
        "highs": highs.collect::<Value>(),
    })
}
