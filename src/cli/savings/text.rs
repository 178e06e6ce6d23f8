//! Savings as tables.

use anstyle::Style;

use super::figures::{Figures, Rate};
use super::{DAY, Document, Item};
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::cli::output::{Cell, DOUBTFUL, HEADING, Table, age, sparkline, styled};

const DAYS_IN_TREND: i64 = 14;

pub fn render(document: &Document, by_namespace: bool, is_wide: bool, now: Time) -> String {
    if document.items.is_empty() {
        return String::new();
    }
    let period = document.since.map_or("in all".into(), |since| format!("since {since}"));
    let heading = styled(HEADING, &format!("Freed now and saved {period}, net of increases"));
    let mut text = format!("{heading}\n{}", freed(document, by_namespace, is_wide, now));
    if document.items.iter().any(|item| item.reason.is_some()) {
        let heading = styled(HEADING, "Only possible, and not counted above");
        text += &format!("\n{heading}\n{}", possible(document, by_namespace));
    }
    text
}

struct Line<'a> {
    namespace: &'a str,
    item: Option<&'a Item>,
    figures: &'a Figures,
}

impl Line<'_> {
    fn cells(&self, rate: Rate) -> impl Iterator<Item = Cell> {
        let name = self.item.map_or("TOTAL".into(), |item| item.workload.to_string());
        let [cpu, memory] = Resource::ALL.map(|resource| {
            let amount = rate.net[resource];
            format!("{}{}", if amount < 0 { "-" } else { "" }, resource.unit().times(amount.saturating_abs()))
        });
        let style = if self.item.is_some() { Style::new() } else { HEADING };
        let texts = [self.namespace.into(), name, cpu, memory, money(rate.money_per_month)];
        texts.into_iter().map(move |text| Cell::styled(style, text))
    }
}

/// The workloads that are `shown`, with their totals.
fn lines(document: &Document, by_namespace: bool, is_shown: impl Fn(&Item) -> bool) -> Vec<Line<'_>> {
    let items: Vec<&Item> = document.items.iter().filter(|item| is_shown(item)).collect();
    let mut lines = Vec::new();
    for group in items.chunk_by(|first, second| first.workload.key.namespace == second.workload.key.namespace) {
        let namespace = group[0].workload.key.namespace.as_str();
        lines.extend(group.iter().map(|item| Line { namespace, item: Some(item), figures: &item.figures }));
        let total = document.namespaces.get(namespace).filter(|_| by_namespace);
        lines.extend(total.map(|figures| Line { namespace, item: None, figures }));
    }
    let has_total = by_namespace || items.len() > 1;
    lines.extend(has_total.then_some(Line { namespace: "(all)", item: None, figures: &document.total }));
    lines
}

fn columns(by_namespace: bool) -> impl Iterator<Item = (&'static str, bool)> {
    let always = ["WORKLOAD", "CPU", "MEMORY", "PER-MONTH"].map(|heading| (heading, true));
    [("NAMESPACE", by_namespace)].into_iter().chain(always)
}

fn freed(document: &Document, by_namespace: bool, is_wide: bool, now: Time) -> Table {
    let wide = ["CORE-HOURS", "GIB-HOURS", "FROM", "UNTIL"].map(|heading| (heading, is_wide));
    let mut table = Table::new(columns(by_namespace).chain([("SAVED", true), ("TREND", true)]).chain(wide));
    let today = now.round_down(DAY);
    let days = document.since.map_or(DAYS_IN_TREND, |since| (today - since).0 / DAY.0 + 1);
    for line in lines(document, by_namespace, |_| true) {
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

fn possible(document: &Document, by_namespace: bool) -> Table {
    let mut table = Table::new(columns(by_namespace).chain([("REASON", true)]));
    for line in lines(document, by_namespace, |item| item.reason.is_some()) {
        let reason = line.item.and_then(|item| item.reason.as_deref()).unwrap_or_default();
        table.push(line.cells(line.figures.possible).chain([Cell::styled(DOUBTFUL, reason)]));
    }
    table
}

fn hours(seconds: f64) -> String {
    format!("{:.1}", if seconds.abs() < 180.0 { 0.0 } else { seconds / 3600.0 })
}

fn money(amount: f64) -> String {
    format!("{}${:.2}", if amount <= -0.005 { "-" } else { "" }, amount.abs())
}
