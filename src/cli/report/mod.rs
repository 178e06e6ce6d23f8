//! `podfit report`: what podfit would change and save, from a cluster that need not have it.

mod csv;
mod demo;
mod findings;
mod html;
mod runs;
mod summary;
mod table;
mod words;

use std::collections::HashMap;

use anyhow::bail;
use serde::Serialize;

use super::connect::{Depth, NamedWorkload, Scope, Session, Snapshot};
use super::output::{self, count, notice, print, print_styled, progress};
use super::prices::Prices;
use super::usage::{self, Source, UsageByWorkload};
use crate::base::resources::is_default;
use crate::base::schedule::Time;
use crate::clock;
use crate::model::meta::Uid;
use crate::usage::sample_once;
use findings::Item;
use summary::Summary;

pub const EXAMPLES: &str = "\
Usage comes from a Prometheus, which is looked for among the cluster's Services, and from podfit's records. With
neither, it is sampled now. If no namespace is named and the context's has no workloads, all are read.

Examples:
  podfit report
  podfit report --demo
  podfit report -n shop deploy/web -o wide
  podfit report -A --cpu-price 30 -o html > report.html";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// Print more columns, a document for programs, a spreadsheet, or one self-contained page with charts
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Report on made-up workloads with generated usage. This needs no cluster
    #[arg(long, conflicts_with_all = [
        "namespace", "context", "kubeconfig", "user", "read_kubelets", "prometheus_url", "prometheus_service",
    ])]
    demo: bool,
    /// With no Prometheus and no metrics.k8s.io, sample the kubelets. This sends your credentials to the nodes
    #[arg(long)]
    read_kubelets: bool,
    /// Do not verify the kubelets' certificates
    #[arg(long, requires = "read_kubelets")]
    kubelet_insecure_tls: bool,
    #[command(flatten)]
    prices: Prices,
    #[command(flatten)]
    usage_by_workload: usage::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
    Html,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    generated_at: Time,
    #[serde(skip_serializing_if = "is_default")]
    demo: bool,
    /// `None` for all of them.
    namespace: Option<String>,
    prices: Prices,
    summary: Summary,
    /// Where usage came from, and what the reader should bear in mind.
    notes: Vec<String>,
    items: Vec<Item>,
}

pub async fn run(mut options: Options) -> anyhow::Result<()> {
    if options.demo {
        let (usage_by_workload, workloads) = demo::usage_by_workload(&options.scope, clock::now())?;
        return show(&options, &usage_by_workload, &workloads, &HashMap::new(), None);
    }
    let (session, snapshot, workloads) = open(&mut options.scope).await?;
    let mut usage_by_workload =
        UsageByWorkload::take(&options.usage_by_workload, &session, snapshot, &workloads).await?;
    let unsampled = sample(&options, &session, &mut usage_by_workload, &workloads).await.err();
    let shares = runs::shares_of_time(&session, &usage_by_workload, &workloads).await?;
    show(&options, &usage_by_workload, &workloads, &shares, unsampled)
}

/// `shares` has the share of the time for which each CronJob runs, and `unsampled` why live usage could not be read.
fn show(
    options: &Options,
    usage_by_workload: &UsageByWorkload,
    workloads: &[NamedWorkload],
    shares: &HashMap<Uid, f64>,
    unsampled: Option<String>,
) -> anyhow::Result<()> {
    let item = |workload: &NamedWorkload| {
        Item::of(workload, usage_by_workload, shares.get(&workload.key.uid).copied(), options.prices)
    };
    let mut items: Vec<Item> = workloads.iter().filter_map(item).collect();
    if let Some(cause) = unsampled.as_ref().filter(|_| !items.iter().any(Item::has_recommendation)) {
        let passed_over = usage_by_workload.passed_over.as_ref().map(|cause| format!("{cause}. ")).unwrap_or_default();
        bail!("found no usage. {passed_over}Sampling failed: {cause}. Pass --prometheus-url if you have a Prometheus");
    }
    // The sort is stable, so ties stay in order of name.
    let weight = |item: &Item| if item.under_sized { item.shortage(options.prices) } else { item.stake() };
    items.sort_by(|a, b| b.under_sized.cmp(&a.under_sized).then(weight(b).total_cmp(&weight(a))));
    let summary = Summary::of(&items);
    let notes = words::notes(usage_by_workload, &items, unsampled, options.prices);
    let namespace = usage_by_workload.snapshot.namespace.clone();
    let report = Report {
        generated_at: usage_by_workload.now,
        demo: options.demo,
        namespace,
        prices: options.prices,
        summary,
        notes,
        items,
    };
    match options.output {
        Some(Format::Json) => print(&output::json(&report)?),
        Some(Format::Yaml) => print(&serde_saphyr::to_string(&report)?),
        Some(Format::Html) => print(&html::page(&report)),
        Some(Format::Csv) => {
            report.notes.iter().for_each(notice);
            print(&csv::sheet(&report.items)?)
        }
        format => print_styled(&table::text(&report, format == Some(Format::Wide))),
    }
}

/// A newcomer's context often points at an empty `default`.
async fn open(scope: &mut Scope) -> anyhow::Result<(Session, Snapshot, Vec<NamedWorkload>)> {
    let (session, snapshot, workloads) = scope.open(Depth::EverythingEvenWithoutPodfit).await?;
    if !workloads.is_empty() {
        return Ok((session, snapshot, workloads));
    }
    if scope.connection.namespace.is_none() && !scope.all_namespaces && !scope.is_narrowed() {
        scope.all_namespaces = true;
        let everywhere = scope.open(Depth::EverythingEvenWithoutPodfit).await.ok();
        if let Some(opened) = everywhere.filter(|(_, _, workloads)| !workloads.is_empty()) {
            notice(format!("There are no workloads in {}, so this is about all namespaces.", snapshot.place()));
            return Ok(opened);
        }
    }
    bail!("there is no workload to report on in {}; -n chooses the namespace, and -A takes all", snapshot.place())
}

/// Without a Prometheus, samples the workloads that have no record to go by.
async fn sample(
    options: &Options,
    session: &Session,
    usage_by_workload: &mut UsageByWorkload,
    workloads: &[NamedWorkload],
) -> Result<(), String> {
    let cluster = &usage_by_workload.snapshot.cluster;
    let unknown = workloads.iter().filter(|own| usage_by_workload.source(own).is_none()).map(|own| &own.key);
    let running: Vec<_> = unknown.filter(|key| sample_once::running_pods(cluster, key).next().is_some()).collect();
    if usage_by_workload.prometheus.is_none() && !running.is_empty() {
        let _progress = progress(format!("Sampling {}, for half a minute at most", count(running.len(), "workload")));
        let kubelets = options.read_kubelets.then(|| (session.config.clone(), options.kubelet_insecure_tls));
        let usage = sample_once::learn(&session.api_server, kubelets, cluster, &running).await?;
        usage_by_workload.add(Source::Live, usage);
    }
    Ok(())
}
