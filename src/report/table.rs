//! The report for a terminal: the headline and the totals, a table with a row for each container, and the notes.

use anstyle::Style;

use super::Report;
use super::findings::{Container, Sizes};
use super::text::{BAD, Cell, DOUBTFUL, GOOD, HEADING, Table, plain, styled};
use super::words::{amount, headline, history, signed_dollars, total, verdicts};
use crate::base::quantity::Quantity;

/// With more workloads than this the headline has scrolled away, and is repeated.
const SCREENFUL: usize = 25;

pub fn text(report: &Report, is_wide: bool) -> String {
    let Report { summary, items, notes, .. } = report;
    let headline = styled(HEADING, &format!("{}.", headline(summary, items)));
    let mut lines = Vec::new();
    if report.demo {
        lines.push(styled(DOUBTFUL, "DEMO, from generated data"));
    }
    lines.push(headline.clone());
    lines.push(format!(
        "Requests: {}, {}.",
        total(&summary.cores, "cores", "->"),
        total(&summary.gibibytes, "GiB", "->")
    ));
    lines.extend(verdicts(summary, items).iter().map(|verdict| plain(verdict)));
    lines.push(format!("\n{}", table(report, is_wide)));
    let mut legend = vec!["USED is the 95th percentile of CPU and the peak of memory."];
    if summary.under_sized > 0 {
        legend.push("! marks under-sized.");
    }
    let mut sizes =
        items.iter().flat_map(|item| &item.containers).flat_map(|container| [&container.cpu, &container.memory]);
    if sizes.any(|sizes| sizes.withheld().is_some()) {
        legend.push("In brackets: recommended, but held back.");
    }
    lines.push(legend.join(" "));
    lines.extend(notes.iter().map(|note| plain(note)));
    if items.len() > SCREENFUL {
        lines.push(format!("\n{headline}"));
    }
    lines.join("\n") + "\n"
}

fn table(report: &Report, is_wide: bool) -> Table {
    let has_sidecars = report
        .items
        .iter()
        .any(|item| item.containers.iter().any(|container| container.name != item.containers[0].name));
    let mut table = Table::new([
        ("NAMESPACE", report.namespace.is_none()),
        ("WORKLOAD", true),
        ("GROUP", report.has_groups()),
        ("CONTAINER", has_sidecars || is_wide),
        ("PODS", true),
        ("CPU", true),
        ("USED", true),
        ("LIMIT", is_wide),
        ("MEMORY", true),
        ("USED", true),
        ("LIMIT", is_wide),
        ("HISTORY", true),
        ("MONTHLY", true),
        ("HELD BY", true),
        ("MESSAGE", is_wide),
    ]);
    for item in &report.items {
        for (position, container) in item.containers.iter().enumerate() {
            let names = [
                item.workload.key.namespace.to_string(),
                item.workload.to_string(),
                container.group.as_deref().unwrap_or_default().into(),
                container.name.clone(),
            ];
            let mut row = Vec::from(names.map(Cell::from));
            row.push(container.pods.to_string().into());
            row.extend(cells(&container.cpu));
            row.extend(cells(&container.memory));
            row.extend([history(container).into(), money(container)]);
            // The reasons are the workload's, so only its first row has them.
            if position == 0 {
                row.extend([Cell::styled(DOUBTFUL, item.reasons().join(",")), item.messages().into()]);
            }
            table.push(row);
        }
    }
    table
}

fn cells(sizes: &Sizes) -> [Cell; 3] {
    let withheld = sizes.withheld().map(|request| format!(" ({})", amount(request))).unwrap_or_default();
    let used = sizes.used.map_or("?".into(), amount);
    [
        (movement(sizes.declared, sizes.target) + &withheld).into(),
        if sizes.under_sized { Cell::styled(BAD, used + " !") } else { used.into() },
        movement(sizes.declared_limit, sizes.target_limit).into(),
    ]
}

fn movement(before: Option<Quantity>, after: Option<Quantity>) -> String {
    let show = |quantity: Option<Quantity>| quantity.map_or("none".into(), amount);
    if before == after { show(before) } else { format!("{} -> {}", show(before), show(after)) }
}

fn money(container: &Container) -> Cell {
    let Some(change) = container.monthly_change else { return "?".into() };
    let later = container.provisional_monthly_change.filter(|later| *later != 0.0);
    let later = later.map(|later| format!(" ({})", signed_dollars(change + later))).unwrap_or_default();
    Cell::styled(if change < 0.0 { GOOD } else { Style::new() }, signed_dollars(change) + &later)
}
