//! Savings as tables.

use anstyle::Style;

use super::figures::{Figures, Rate};
use super::period::{DAY, Period};
use super::{Document, Item};
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::cli::output::{BAD, Cell, DOUBTFUL, HEADING, Table, age, sparkline, styled};
use crate::report::by::By;

pub use crate::report::table::Layout;

const DAYS_IN_TREND: i64 = 14;

pub fn render(document: &Document, layout: Layout, now: Time) -> String {
    if document.items.is_empty() {
        return String::new();
    }
    let heading = styled(HEADING, &format!("Freed now and saved {}, net of increases", document.period.describe()));
    let mut text = format!("{heading}\n{}", freed(document, layout, now));
    if document.items.iter().any(|item| item.reason.is_some()) {
        let heading = styled(HEADING, "Only possible, and not counted above");
        text += &format!("\n{heading}\n{}", possible(document, layout));
    }
    if document.clusters.len() > 1 {
        text += &format!("\n{}", clusters(document));
    }
    text
}

struct Line<'a> {
    counted_under: &'a str,
    item: Option<&'a Item>,
    figures: &'a Figures,
}

impl Line<'_> {
    fn cells(&self, rate: Rate) -> impl Iterator<Item = Cell> {
        let [cluster, namespace, name] = match self.item {
            Some(Item { cluster, workload, .. }) => {
                [cluster.clone(), workload.key.namespace.to_string(), workload.to_string()]
            }
            None => ["", "", "TOTAL"].map(String::from),
        };
        let [cpu, memory] = Resource::ALL.map(|resource| {
            let amount = rate.net[resource];
            format!("{}{}", if amount < 0 { "-" } else { "" }, resource.unit().times(amount.saturating_abs()))
        });
        let style = if self.item.is_some() { Style::new() } else { HEADING };
        let texts = [self.counted_under.into(), cluster, namespace, name, cpu, memory, money(rate.money_per_month)];
        texts.into_iter().map(move |text| Cell::styled(style, text))
    }
}

/// The workloads that are `shown`, with their totals.
fn lines(document: &Document, layout: Layout, is_shown: impl Fn(&Item) -> bool) -> Vec<Line<'_>> {
    let items: Vec<&Item> = document.items.iter().filter(|item| is_shown(item)).collect();
    let mut lines = Vec::new();
    for group in items.chunk_by(|first, second| first.counted_under == second.counted_under) {
        let counted_under = group[0].counted_under.as_str();
        if !layout.omits_workloads {
            lines.extend(group.iter().map(|item| Line { counted_under, item: Some(item), figures: &item.figures }));
        }
        if layout.has_totals {
            lines.push(Line { counted_under, item: None, figures: &document.summary.totals[counted_under] });
        }
    }
    if layout.has_totals || items.len() > 1 {
        lines.push(Line { counted_under: "(all)", item: None, figures: &document.total });
    }
    lines
}

/// With the columns of [`Line::cells`], and then `more`.
fn table<'a>(document: &Document, layout: Layout, more: impl IntoIterator<Item = (&'a str, bool)>) -> Table {
    let (by, has_workloads) = (&document.summary.by, !layout.omits_workloads);
    let heading = by.name().to_uppercase();
    let mut columns = vec![
        (heading.as_str(), layout.has_totals),
        ("CLUSTER", has_workloads && document.clusters.len() > 1),
        ("NAMESPACE", has_workloads && *by != By::Namespace),
        ("WORKLOAD", has_workloads),
        ("CPU", true),
        ("MEMORY", true),
        ("PER-MONTH", true),
    ];
    more.into_iter().for_each(|column| columns.push(column));
    Table::new(columns)
}

fn freed(document: &Document, layout: Layout, now: Time) -> Table {
    let wide = ["CORE-HOURS", "GIB-HOURS", "FROM", "UNTIL"].map(|heading| (heading, layout.is_wide));
    let has_trend = !matches!(document.period, Period::Month(_));
    let mut table = table(document, layout, [("SAVED", true), ("TREND", has_trend)].into_iter().chain(wide));
    let today = now.round_down(DAY);
    let days = document.since.map_or(DAYS_IN_TREND, |since| (today - since).0 / DAY.0 + 1);
    for line in lines(document, layout, |_| true) {
        let (Figures { freed, saved, days: by_day, .. }, item) = (line.figures, line.item);
        let on = |ago: i64| by_day.get(&(today - Span::days(ago))).map_or(0.0, |amount| amount.money);
        let trend: Vec<f64> = (0..days).rev().map(on).filter(|_| !by_day.is_empty()).collect();
        let ago = |at: Option<Time>| at.map(|at| age(now - at) + " ago").unwrap_or_default();
        let more = [
            money(saved.money),
            sparkline(&trend),
            hours(saved.cpu_seconds),
            hours(saved.memory_byte_seconds / f64::from(1 << 30)),
            ago(item.and_then(|item| item.counted_from)),
            ago(item.and_then(|item| item.counted_from.and(Some(item.counted_until)))),
        ];
        table.push(line.cells(*freed).chain(more.map(Cell::from)));
    }
    table
}

fn possible(document: &Document, layout: Layout) -> Table {
    let mut table = table(document, layout, [("REASON", !layout.omits_workloads)]);
    for line in lines(document, layout, |item| item.reason.is_some()) {
        let reason = line.item.and_then(|item| item.reason.as_deref()).unwrap_or_default();
        table.push(line.cells(line.figures.possible).chain([Cell::styled(DOUBTFUL, reason)]));
    }
    table
}

fn clusters(document: &Document) -> Table {
    let has_error = document.clusters.iter().any(|cluster| cluster.error.is_some());
    let always = ["CLUSTER", "PER-MONTH", "SAVED", "POSSIBLE"].map(|heading| (heading, true));
    let mut table = Table::new(always.into_iter().chain([("ERROR", has_error)]));
    for cluster in &document.clusters {
        let Figures { freed, saved, possible, .. } = &cluster.figures;
        let show = |amount| if cluster.error.is_some() { "?".into() } else { money(amount).into() };
        let amounts: [Cell; 3] = [freed.money_per_month, saved.money, possible.money_per_month].map(show);
        let error = Cell::styled(BAD, cluster.error.as_deref().unwrap_or_default());
        table.push([cluster.name.as_str().into()].into_iter().chain(amounts).chain([error]));
    }
    table
}

fn hours(seconds: f64) -> String {
    format!("{:.1}", if seconds.abs() < 180.0 { 0.0 } else { seconds / 3600.0 })
}

fn money(amount: f64) -> String {
    format!("{}${:.2}", if amount <= -0.005 { "-" } else { "" }, amount.abs())
}
