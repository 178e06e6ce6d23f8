//! `podfit savings`: the requests that podfit has freed, and apart from them those that it could.

mod csv;
mod figures;
mod period;
mod text;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::connect::{Contexts, Depth, NamedWorkload, Scope};
use super::output::{self, notice, print, print_styled, program};
use super::prices::PriceFlags;
use super::totals::TotalsFlags;
use crate::api::ledger::Ledger;
use crate::base::schedule::Time;
use crate::clock;
use crate::report::by::By;
use crate::report::prices::Prices;
use crate::report::savings::{balance, obstacle};
use figures::Figures;
use period::{Period, PeriodFlags};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    period: PeriodFlags,
    /// Print more columns, a document for programs, or a spreadsheet
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    contexts: Contexts,
    #[command(flatten)]
    totals: TotalsFlags,
    #[command(flatten)]
    prices: PriceFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
}

#[derive(Serialize)]
struct Document {
    prices: Prices,
    #[serde(skip)]
    period: Period,
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Time>,
    /// In order of what they are counted under.
    items: Vec<Item>,
    summary: Summary,
    clusters: Vec<Cluster>,
    namespaces: BTreeMap<String, Figures>,
    total: Figures,
}

#[derive(Serialize)]
struct Summary {
    by: By,
    totals: BTreeMap<String, Figures>,
}

#[derive(Serialize)]
struct Cluster {
    name: String,
    error: Option<String>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    cluster: String,
    workload: NamedWorkload,
    counted_under: String,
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
    let now = clock::now();
    let period = options.period.period(now);
    let outcomes =
        options.contexts.read_each(&options.scope, async |scope| read(options, &scope, period).await).await?;
    let document = Document::of(outcomes, period, options.totals.by(), options.prices.prices());
    match options.output {
        Some(Format::Json) => print(&output::json(&document)?),
        Some(Format::Yaml) => print(&serde_saphyr::to_string(&document)?),
        Some(Format::Csv) if options.totals.totals => print(&csv::totals(&document)?),
        Some(Format::Csv) => print(&csv::workloads(&document)?),
        format => {
            let layout = text::Layout {
                is_wide: format == Some(Format::Wide),
                has_totals: options.scope.spans_namespaces()
                    || options.totals.are_given()
                    || options.contexts.are_given(),
                omits_workloads: options.totals.totals,
            };
            print_styled(&text::render(&document, layout, now))
        }
    }
}

/// One cluster's name, and its workloads.
async fn read(options: &Options, scope: &Scope, period: Period) -> anyhow::Result<(String, Vec<Item>)> {
    let (session, snapshot, workloads) = scope.open(Depth::Everything).await?;
    let usage = snapshot.stored_usage(&session, &workloads).await?;
    snapshot.mention_unreadable();
    let (now, prices, by) = (clock::now(), options.prices.prices(), options.totals.by());
    let item = |workload: NamedWorkload| {
        let status =
            snapshot.workload_size(&workload)?.inspect_err(|cause| notice(format!("Left out: {cause}"))).ok()?;
        let ledger = status.savings.as_ref();
        let balance = balance(&snapshot.cluster, &workload.key, usage.get(&workload.key.uid)?, now)?;
        let figures = Figures::of(balance, ledger.unwrap_or(&Ledger::default()), period, &prices);
        let counted_until = status.saved_at.min(period.end().unwrap_or(status.saved_at));
        let counted_from = ledger.map(|ledger| ledger.since.max(period.start().unwrap_or_default()));
        Some(Item {
            cluster: session.cluster_name.clone(),
            counted_under: by.value_for(&workload, &snapshot.cluster),
            workload,
            reason: (!figures.possible.is_zero()).then(|| obstacle(status)),
            figures,
            counted_from: counted_from.filter(|from| period.has(*from)),
            counted_until,
        })
    };
    let items: Vec<Item> = workloads.into_iter().filter_map(item).collect();
    if items.is_empty() {
        let (place, program) = (snapshot.place(), program());
        notice(format!("podfit looks after no such workload in {place}. `{program} status` says why."));
    }
    Ok((session.cluster_name, items))
}

impl Document {
    fn of(outcomes: Vec<(String, Result<Vec<Item>, String>)>, period: Period, by: By, prices: Prices) -> Self {
        let mut document = Self {
            prices,
            period,
            since: period.start(),
            until: period.end(),
            items: Vec::new(),
            summary: Summary { by, totals: BTreeMap::new() },
            clusters: Vec::new(),
            namespaces: BTreeMap::new(),
            total: Figures::default(),
        };
        // Two contexts often lead to one cluster, whose workloads must count once.
        let mut seen = HashSet::new();
        for (name, outcome) in outcomes {
            let mut cluster = Cluster { name, error: outcome.as_ref().err().cloned(), figures: Figures::default() };
            for item in outcome.into_iter().flatten().filter(|item| seen.insert(item.workload.key.uid.clone())) {
                let of_namespace = document.namespaces.entry(item.workload.key.namespace.to_string()).or_default();
                let of_value = document.summary.totals.entry(item.counted_under.clone()).or_default();
                for sum in [of_namespace, of_value, &mut cluster.figures, &mut document.total] {
                    sum.add(&item.figures, &prices);
                }
                document.items.push(item);
            }
            document.clusters.push(cluster);
        }
        document.items.sort_by(|a, b| a.counted_under.cmp(&b.counted_under));
        document
    }
}
