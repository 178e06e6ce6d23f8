//! The report for a spreadsheet. It has a row for each container, with plain numbers in cores and MiB that can be added
//! up.

use super::Report;
use super::findings::Sizes;
use super::text::as_text;
use crate::base::quantity::Quantity;
use crate::base::schedule::Span;

const SIZES: [&str; 6] = ["declared", "used", "recommended", "target", "declared_limit", "target_limit"];

pub fn sheet(report: &Report) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let sizes =
        [("cpu", "cores"), ("memory", "mib")].map(|(name, unit)| SIZES.map(|size| format!("{name}_{size}_{unit}")));
    let has_groups = report.has_groups();
    let first = ["namespace", "kind", "name", "container", "pods", "under_sized"].map(String::from);
    let last = ["history_days", "monthly_change", "provisional_monthly_change", "held_by", "message"].map(String::from);
    writer.write_record(
        first.into_iter().chain(sizes.into_iter().flatten()).chain(last).chain(has_groups.then(|| "group".into())),
    )?;
    for item in &report.items {
        let workload = &item.workload;
        for container in &item.containers {
            let names =
                [workload.key.namespace.as_str(), &workload.id.kind, &workload.id.name, &container.name].map(as_text);
            let days = container.history.0 as f64 / Span::days(1).0 as f64;
            let row = names
                .into_iter()
                .chain([container.pods.to_string(), container.is_under_sized().to_string()])
                .chain(amounts(&container.cpu, Quantity::ONE))
                .chain(amounts(&container.memory, Quantity::MIB))
                .chain([Some(days), container.monthly_change, container.provisional_monthly_change].map(number))
                .chain([item.reasons().join(" "), as_text(&item.messages())])
                .chain(has_groups.then(|| as_text(container.group.as_deref().unwrap_or_default())));
            writer.write_record(row)?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn amounts(sizes: &Sizes, unit: Quantity) -> [String; SIZES.len()] {
    [sizes.declared, sizes.used, sizes.recommended, sizes.target, sizes.declared_limit, sizes.target_limit]
        .map(|amount| number(amount.map(|amount| amount.units() / unit.units())))
}

/// What is unknown is an empty cell.
fn number(value: Option<f64>) -> String {
    value.map(|value| ((value * 1000.0).round() / 1000.0).to_string()).unwrap_or_default()
}
