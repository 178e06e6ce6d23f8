//! The report for a spreadsheet. It has a row for each container or for each total, with plain numbers in cores and MiB
//! that can be added up.

use super::Report;
use super::containers::{Container, Sizes};
use super::findings::Item;
use super::text::{as_text, number, sheet};
use crate::base::quantity::Quantity;
use crate::base::schedule::Span;

const SIZES: [&str; 6] = ["declared", "used", "recommended", "target", "declared_limit", "target_limit"];

pub fn containers(report: &Report<'_>) -> anyhow::Result<String> {
    let has_groups = report.has_groups();
    let mut headings = Vec::from(["namespace", "kind", "name", "container", "pods", "under_sized"].map(String::from));
    for (resource, unit) in [("cpu", "cores"), ("memory", "mib")] {
        headings.extend(SIZES.map(|size| format!("{resource}_{size}_{unit}")));
    }
    headings.extend(
        ["history_days", "monthly_change", "provisional_monthly_change", "held_by", "message"].map(String::from),
    );
    headings.extend(["monthly_saving", "monthly_held_back", "cluster", "counted_under"].map(String::from));
    if has_groups {
        headings.push("group".into());
    }

    let mut rows = vec![headings];
    for item in &report.items {
        for (position, container) in item.containers.iter().enumerate() {
            let mut row = container_row(item, container, position == 0);
            if has_groups {
                row.push(as_text(container.group.as_deref().unwrap_or_default()));
            }
            rows.push(row);
        }
    }
    sheet(rows)
}

/// What is held back is the workload's, so only its first row has that.
fn container_row(item: &Item, container: &Container, is_first: bool) -> Vec<String> {
    let (key, id) = (&item.workload.key, &item.workload.id);
    let days = container.history.0 as f64 / Span::days(1).0 as f64;
    let held_back = if is_first { item.held_back.total() } else { 0.0 };
    let mut row = Vec::from([key.namespace.as_str(), &id.kind, &id.name, &container.name].map(as_text));
    row.extend([container.pods.to_string(), container.is_under_sized().to_string()]);
    row.extend(amounts(&container.cpu, Quantity::ONE));
    row.extend(amounts(&container.memory, Quantity::MIB));
    row.extend([Some(days), container.monthly_change, container.provisional_monthly_change].map(number));
    row.extend([item.reasons().join(" "), as_text(&item.messages())]);
    row.extend([container.monthly_change.map(|change| -change), Some(held_back)].map(number));
    row.extend([as_text(&item.cluster), as_text(&item.counted_under)]);
    row
}

fn amounts(sizes: &Sizes, unit: Quantity) -> [String; SIZES.len()] {
    [sizes.declared, sizes.used, sizes.recommended, sizes.target, sizes.declared_limit, sizes.target_limit]
        .map(|amount| number(amount.map(|amount| amount.units() / unit.units())))
}

pub fn totals(report: &Report<'_>) -> anyhow::Result<String> {
    let by = as_text(report.summary.by.name());
    let headings = [&by, "workloads", "under_sized", "monthly_cost", "monthly_saving", "monthly_held_back"];
    let mut rows = vec![Vec::from(headings.map(String::from))];
    for (value, totals) in &report.summary.totals {
        let mut row = vec![as_text(value), totals.workloads.to_string(), totals.under_sized.to_string()];
        row.extend([totals.monthly_cost, totals.monthly_saving, totals.held_back.total()].map(Some).map(number));
        rows.push(row);
    }
    sheet(rows)
}
