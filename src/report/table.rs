//! The report for a terminal. The decision comes first: what is saved, what is at risk and what is held back. Then come
//! the totals, a row for each container, and the notes.

use anstyle::Style;

use super::containers::{Container, Sizes};
use super::findings::Item;
use super::remedies::fix;
use super::summary::Totals;
use super::text::{BAD, Cell, DOUBTFUL, GOOD, HEADING, Table, plain, styled};
use super::words::{amount, dollars, headline, history, place, saving, total, verdicts};
use super::{Report, nodes};
use crate::base::quantity::Quantity;

/// After more lines than this the decision has scrolled away, and is repeated.
const SCREENFUL: usize = 40;

#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub is_wide: bool,
    pub has_totals: bool,
    pub omits_workloads: bool,
}

pub fn text(report: &Report<'_>, layout: Layout) -> String {
    let mut sections = vec![decision(report)];
    if report.has_several_clusters() {
        let rows = report.clusters.iter().map(|cluster| (cluster.name, &cluster.totals, cluster.error));
        sections.push(totals("cluster", rows.collect()).to_string());
    }
    if layout.has_totals {
        let rows = report.summary.totals.iter().map(|(value, totals)| (value.as_str(), totals, None));
        sections.push(totals(report.summary.by.name(), rows.collect()).to_string());
    }
    for cluster in &report.clusters {
        sections.extend(cluster.nodes.map(|found| nodes::text(cluster.name, found, layout.is_wide)));
    }
    let mut notes: Vec<String> = report.notes.iter().map(|note| plain(note)).collect();
    if !layout.omits_workloads {
        sections.push(workloads(report, layout).to_string());
        notes.insert(0, legend(report));
    }
    sections.push(notes.join("\n") + "\n");
    if sections[1..].iter().map(|section| section.lines().count()).sum::<usize>() > SCREENFUL {
        sections.push(decision(report));
    }
    sections.join("\n")
}

fn decision(report: &Report<'_>) -> String {
    let all = &report.summary.all;
    let mut lines = Vec::new();
    if report.demo {
        lines.push(styled(DOUBTFUL, "DEMO, from generated data"));
    }
    lines.push(styled(HEADING, &format!("{}.", headline(report))));
    let (cores, gibibytes) = (total(&all.cores, "cores", "->"), total(&all.gibibytes, "GiB", "->"));
    lines.push(plain(&format!("Requests in {}: {cores}, {gibibytes}.", place(report))));
    lines.extend(verdicts(report).iter().map(|verdict| plain(verdict)));
    let mut text = lines.join("\n") + "\n";
    if all.held_back.total() > 0.0 {
        let mut table = Table::new([("HELD BACK", true), ("BY", true), ("WORKLOADS", true), ("FIX", true)]);
        for (reason, amount) in all.held_back.by_reason() {
            let holds = |item: &&&Item| item.held_back.by_reason().iter().any(|(own, _)| own == reason);
            let workloads = report.items.iter().filter(holds).count().to_string();
            table.push([
                dollars(*amount).into(),
                Cell::styled(DOUBTFUL, reason),
                workloads.into(),
                fix(*reason).into(),
            ]);
        }
        let heading = styled(HEADING, &format!("Another {} a month is held back.", dollars(all.held_back.total())));
        text += &format!("\n{heading}\n{table}");
    }
    text
}

/// A row is a name, its totals, and why it could not be read.
fn totals(heading: &str, mut rows: Vec<(&str, &Totals, Option<&str>)>) -> Table {
    rows.sort_by(|a, b| b.1.stake().total_cmp(&a.1.stake()));
    let heading = heading.to_uppercase();
    let always = [&heading, "WORKLOADS", "AT RISK", "COST", "SAVING", "HELD BACK"].map(|heading| (heading, true));
    let mut table = Table::new(always.into_iter().chain([("ERROR", rows.iter().any(|row| row.2.is_some()))]));
    for (name, totals, error) in rows {
        let mut row = vec![name.into()];
        match error {
            Some(cause) => row.extend(["?"; 5].map(Cell::from).into_iter().chain([Cell::styled(BAD, cause)])),
            None => row.extend([
                totals.workloads.to_string().into(),
                totals.under_sized.to_string().into(),
                saving(totals.monthly_cost).into(),
                money(Some(totals.monthly_saving)),
                saving(totals.held_back.total()).into(),
            ]),
        }
        table.push(row);
    }
    table
}

fn legend(report: &Report<'_>) -> String {
    let mut legend = vec!["Money is for a month. USED is the 95th percentile of CPU and the peak of memory."];
    if report.summary.all.under_sized > 0 {
        legend.push("! marks under-sized.");
    }
    let mut containers = report.items.iter().flat_map(|item| &item.containers);
    if containers.any(|container| in_brackets(&container.cpu).or(in_brackets(&container.memory)).is_some()) {
        legend.push("In brackets: recommended, but held back.");
    }
    legend.join(" ")
}

fn workloads(report: &Report<'_>, Layout { is_wide, has_totals, .. }: Layout) -> Table {
    let has_sidecars = |item: &&Item| item.containers.iter().any(|container| container.name != item.containers[0].name);
    let by = report.summary.by.name().to_uppercase();
    let mut table = Table::new([
        ("CLUSTER", report.has_several_clusters()),
        (&by, has_totals && by != "NAMESPACE"),
        ("NAMESPACE", report.namespace.is_none()),
        ("WORKLOAD", true),
        ("GROUP", report.has_groups()),
        ("CONTAINER", is_wide || report.items.iter().any(has_sidecars)),
        ("PODS", true),
        ("CPU", true),
        ("USED", true),
        ("RECOMMENDED", is_wide),
        ("LIMIT", is_wide),
        ("MEMORY", true),
        ("USED", true),
        ("RECOMMENDED", is_wide),
        ("LIMIT", is_wide),
        ("HISTORY", true),
        ("SAVING", true),
        ("HELD BACK", true),
        ("BY", true),
        ("MESSAGE", is_wide),
    ]);
    for item in &report.items {
        for (position, container) in item.containers.iter().enumerate() {
            let mut row = container_row(item, container);
            // What holds it back is the workload's, so only its first row has that.
            if position == 0 {
                let held_back = Some(item.held_back.total()).filter(|amount| *amount > 0.0).map(dollars);
                row.push(held_back.unwrap_or_default().into());
                row.extend([Cell::styled(DOUBTFUL, item.reasons().join(",")), item.messages().into()]);
            }
            table.push(row);
        }
    }
    table
}

fn container_row(item: &Item, container: &Container) -> Vec<Cell> {
    let names = [
        item.cluster.as_str(),
        &item.counted_under,
        &item.workload.key.namespace,
        &item.workload.to_string(),
        container.group.as_deref().unwrap_or_default(),
        &container.name,
        &container.pods.to_string(),
    ]
    .map(Cell::from);
    let mut row = Vec::from(names);
    row.extend(cells(&container.cpu));
    row.extend(cells(&container.memory));
    row.extend([history(container).into(), money(container.monthly_change.map(|change| -change))]);
    row
}

/// A request that moves has two numbers in its cell already.
fn in_brackets(sizes: &Sizes) -> Option<Quantity> {
    sizes.withheld().filter(|_| sizes.declared == sizes.target)
}

fn cells(sizes: &Sizes) -> [Cell; 4] {
    let withheld = in_brackets(sizes).map(|request| format!(" ({})", amount(request))).unwrap_or_default();
    let used = sizes.used.map_or("?".into(), amount);
    [
        (movement(sizes.declared, sizes.target) + &withheld).into(),
        if sizes.under_sized { Cell::styled(BAD, used + " !") } else { used.into() },
        sizes.recommended.map_or("?".into(), amount).into(),
        movement(sizes.declared_limit, sizes.target_limit).into(),
    ]
}

fn movement(before: Option<Quantity>, after: Option<Quantity>) -> String {
    let show = |quantity: Option<Quantity>| quantity.map_or("none".into(), amount);
    if before == after { show(before) } else { format!("{} -> {}", show(before), show(after)) }
}

fn money(saved: Option<f64>) -> Cell {
    let Some(saved) = saved else { return "?".into() };
    Cell::styled(if saved > 0.0 { GOOD } else { Style::new() }, saving(saved))
}
