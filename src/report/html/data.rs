//! The report as the JSON that the page's scripts draw. The type definitions at the top of view.js describe the same
//! fields, so change the two together.

use serde_json::{Value, json};

use crate::base::quantity::Quantity;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::report::containers::{Container, Sizes};
use crate::report::findings::Item;
use crate::report::text::{age, count};
use crate::report::words::{amount, headline, history, verdicts};
use crate::report::{ClusterRow, Report, nodes};

/// More points than this would only make the page heavy.
const MOST_POINTS: usize = 112;

pub fn data(report: &Report<'_>) -> String {
    let data = json!({
        "isDemo": report.demo,
        "namespaces": report.namespaces.to_string(),
        "by": report.summary.by,
        "headline": headline(report),
        "verdicts": verdicts(report),
        "fixes": report.summary.fixes,
        "notes": report.notes,
        "clusters": report.clusters.iter().map(cluster).collect::<Value>(),
        "workloads": report.items.iter().copied().map(workload).collect::<Value>(),
    });
    data.to_string()
}

fn cluster(ClusterRow { name, read_at, error, nodes, .. }: &ClusterRow<'_>) -> Value {
    let headline = nodes.map(|found| nodes::headline(name, found));
    json!({"name": name, "readAt": read_at, "error": error, "nodes": nodes, "nodesHeadline": headline})
}

fn workload(item: &Item) -> Value {
    let both = |of: fn(PerResource<f64>) -> f64| [item.declared_requests, item.target_requests].map(of);
    json!({
        "cluster": item.cluster,
        "team": item.counted_under,
        "namespace": item.workload.key.namespace,
        "kind": item.workload.id.kind,
        "name": item.workload.id.name,
        "pods": item.pods,
        "isAtRisk": item.under_sized,
        "cost": item.monthly_cost,
        "saving": item.monthly_saving,
        "cores": both(|requests| requests.cpu),
        "gibibytes": both(|requests| requests.memory / Quantity::GIB.units()),
        "heldBack": item.held_back,
        "heldBy": item.held_by,
        "reasons": item.reasons(),
        "hpaEdit": item.higher_target.as_ref().map(|priced| &priced.target.edit),
        "progress": item.progress,
        "containers": item.containers.iter().map(container).collect::<Value>(),
    })
}

fn container(container: &Container) -> Value {
    let mut name = container.name.clone();
    if container.injected {
        name += " (injected)";
    }
    if let Some(group) = &container.group {
        name += &format!(", group {group} ({})", count(container.pods as usize, "pod"));
    }
    json!({
        "name": name,
        "history": history(container),
        "cpu": sizes(&container.cpu, Quantity::MILLI),
        "memory": sizes(&container.memory, Quantity::MIB),
    })
}

/// A figure is a pair: the number to draw by, and its text.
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
