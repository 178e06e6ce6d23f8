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

use super::output::{self, count, notice, print, print_styled, progress};
use super::prices::Prices;
use super::reach::{Depth, Scope, Session, Snapshot, Workload};
use super::survey::{self, Source, Survey};
use crate::clock;
use crate::model::meta::Uid;
use crate::resources::is_default;
use crate::schedule::Time;
use crate::usage::glance;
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
    survey: survey::Options,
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
        let (survey, workloads) = demo::survey(&options.scope, clock::now())?;
        return show(&options, &survey, &workloads, &HashMap::new(), None);
    }
    let (session, snapshot, workloads) = open(&mut options.scope).await?;
    let mut survey = Survey::take(&options.survey, &session, snapshot, &workloads).await?;
    let unsampled = sample(&options, &session, &mut survey, &workloads).await.err();
    let shares = runs::shares_of_time(&session, &survey, &workloads).await?;
    show(&options, &survey, &workloads, &shares, unsampled)
}

/// `shares` has the share of the time for which each CronJob runs, and `unsampled` why live usage could not be read.
fn show(
    options: &Options,
    survey: &Survey,
    workloads: &[Workload],
    shares: &HashMap<Uid, f64>,
    unsampled: Option<String>,
) -> anyhow::Result<()> {
    let item = |workload: &Workload| Item::of(workload, survey, shares.get(&workload.key.uid).copied(), options.prices);
    let mut items: Vec<Item> = workloads.iter().filter_map(item).collect();
    if let Some(cause) = unsampled.as_ref().filter(|_| !items.iter().any(Item::has_recommendation)) {
        let passed_over = survey.passed_over.as_ref().map(|cause| format!("{cause}. ")).unwrap_or_default();
        bail!("found no usage. {passed_over}Sampling failed: {cause}. Pass --prometheus-url if you have a Prometheus");
    }
    // The sort is stable, so ties stay in order of name.
    let weight = |item: &Item| if item.under_sized { item.shortage(options.prices) } else { item.stake() };
    items.sort_by(|a, b| b.under_sized.cmp(&a.under_sized).then(weight(b).total_cmp(&weight(a))));
    let summary = Summary::of(&items);
    let notes = words::notes(survey, &items, unsampled, options.prices);
    let namespace = survey.snapshot.namespace.clone();
    let report = Report {
        generated_at: survey.now,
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
async fn open(scope: &mut Scope) -> anyhow::Result<(Session, Snapshot, Vec<Workload>)> {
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
    survey: &mut Survey,
    workloads: &[Workload],
) -> Result<(), String> {
    let world = &survey.snapshot.world;
    let unknown = workloads.iter().filter(|own| survey.source(own).is_none()).map(|own| &own.key);
    let running: Vec<_> = unknown.filter(|key| glance::running_pods(world, key).next().is_some()).collect();
    if survey.prometheus.is_none() && !running.is_empty() {
        let _progress = progress(format!("Sampling {}, for half a minute at most", count(running.len(), "workload")));
        let kubelets = options.read_kubelets.then(|| (session.config.clone(), options.kubelet_insecure_tls));
        let usage = glance::learn(&session.cluster, kubelets, world, &running).await?;
        survey.add(Source::Live, usage);
    }
    Ok(())
}
