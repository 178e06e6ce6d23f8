//! Savings for a spreadsheet, with a row for each workload or for each total. No row adds up others, so a column's sum
//! is right.

use super::figures::Figures;
use super::{Document, Item};
use crate::base::quantity::Quantity;
use crate::report::text::{as_text, number, sheet};

const FIGURES: [&str; 9] = [
    "freed_cores",
    "freed_mib",
    "monthly_saving",
    "saved_core_hours",
    "saved_gib_hours",
    "saved",
    "possible_cores",
    "possible_mib",
    "possible_monthly_saving",
];

pub fn workloads(document: &Document) -> anyhow::Result<String> {
    let names = ["cluster", "counted_under", "namespace", "kind", "name"];
    let headings = names.into_iter().chain(FIGURES).chain(["reason", "counted_from", "counted_until"]);
    let row = |item: &Item| {
        let (key, id) = (&item.workload.key, &item.workload.id);
        let names = [item.cluster.as_str(), &item.counted_under, &key.namespace, &id.kind, &id.name].map(as_text);
        let from = item.counted_from.map(|from| from.to_string()).unwrap_or_default();
        let rest = [as_text(item.reason.as_deref().unwrap_or_default()), from, item.counted_until.to_string()];
        names.into_iter().chain(cells(&item.figures)).chain(rest).collect()
    };
    sheet([headings.map(String::from).collect()].into_iter().chain(document.items.iter().map(row)))
}

pub fn totals(document: &Document) -> anyhow::Result<String> {
    let headings = [document.summary.by.name()].into_iter().chain(FIGURES).map(as_text).collect();
    let row = |(value, figures): (&String, &Figures)| [as_text(value)].into_iter().chain(cells(figures)).collect();
    sheet([headings].into_iter().chain(document.summary.totals.iter().map(row)))
}

fn cells(Figures { freed, saved, possible, .. }: &Figures) -> [String; FIGURES.len()] {
    let (mib, gib) = (Quantity::MIB.units(), Quantity::GIB.units());
    [
        freed.cpu_cores,
        freed.memory_bytes / mib,
        freed.money_per_month,
        saved.cpu_seconds / 3600.0,
        saved.memory_byte_seconds / gib / 3600.0,
        saved.money,
        possible.cpu_cores,
        possible.memory_bytes / mib,
        possible.money_per_month,
    ]
    .map(|amount| number(Some(amount)))
}
