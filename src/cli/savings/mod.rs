//! `podfit savings`: the requests that podfit has freed, and apart from them those that it could.

mod figures;
mod text;

use std::collections::BTreeMap;

use serde::Serialize;

use super::connect::{Depth, NamedWorkload, Scope};
use super::output::{Output, notice, program};
use super::prices::PriceFlags;
use crate::api::ledger::DAYS_KEPT;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::report::prices::Prices;
use crate::report::savings::{balance, obstacle};
use figures::Figures;

const DAY: Span = Span::days(1);

#[derive(clap::Args)]
pub struct Options {
    /// Add up only this many days in UTC, today included, such as 7d [default: all time]
    #[arg(long, value_name = "DAYS", value_parser = days)]
    since: Option<Span>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    prices: PriceFlags,
}

#[derive(Serialize)]
struct Document {
    prices: Prices,
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Time>,
    items: Vec<Item>,
    namespaces: BTreeMap<String, Figures>,
    total: Figures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    workload: NamedWorkload,
    #[serde(flatten)]
    figures: Figures,
    /// Why what is possible has not happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    counted_from: Option<Time>,
    counted_until: Time,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (session, snapshot, workloads) = options.scope.open(Depth::Everything).await?;
    let usage = snapshot.stored_usage(&session, &workloads).await?;
    snapshot.mention_unreadable();
    let (now, prices) = (clock::now(), options.prices.prices());
    let since = options.since.map(|span| now.round_down(DAY) + DAY - span);
    let item = |workload: NamedWorkload| {
        let status =
            snapshot.workload_size(&workload)?.inspect_err(|cause| notice(format!("Left out: {cause}"))).ok()?;
        let ledger = status.savings.as_ref();
        let figures = Figures::of(
            balance(&snapshot.cluster, &workload.key, usage.get(&workload.key.uid)?, now)?,
            ledger,
            since,
            &prices,
        );
        Some(Item {
            workload,
            reason: (!figures.possible.is_zero()).then(|| obstacle(status)),
            figures,
            counted_from: ledger.map(|ledger| ledger.since.max(since.unwrap_or_default())),
            counted_until: status.saved_at,
        })
    };
    let items: Vec<Item> = workloads.into_iter().filter_map(item).collect();
    let (mut namespaces, mut total) = (BTreeMap::<String, Figures>::new(), Figures::default());
    for Item { workload, figures, .. } in &items {
        namespaces.entry(workload.key.namespace.to_string()).or_default().add(figures, &prices);
        total.add(figures, &prices);
    }
    if items.is_empty() {
        let (place, program) = (snapshot.place(), program());
        notice(format!("podfit looks after no such workload in {place}. `{program} status` says why."));
    }
    let document = Document { prices, since, items, namespaces, total };
    options.output.print(&document, |is_wide| text::render(&document, options.scope.spans_namespaces(), is_wide, now))
}

fn days(text: &str) -> Result<Span, String> {
    let span = text.parse().ok().filter(|span: &Span| span.0 % DAY.0 == 0);
    span.filter(|span| (DAY..=Span::days(DAYS_KEPT)).contains(span))
        .ok_or_else(|| format!("write whole days from 1d to {DAYS_KEPT}d, or leave it out for all time"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_only_days_that_the_ledger_keeps() {
        assert_eq!([days("7d"), days("48h")], [Ok(Span::days(7)), Ok(Span::days(2))]);
        assert!(["0d", "36d", "90m", "7", "-1d"].into_iter().all(|text| days(text).is_err()));
    }
}
