//! `podfit report`: what podfit would change and save, in a cluster that need not have it. This module reads the flags,
//! the cluster and the usage, and prints. `crate::report` works out the findings and renders them.

mod demo;
mod runs;

use std::collections::HashMap;

use anyhow::bail;

use super::connect::{Depth, NamedWorkload, Scope, Session, Snapshot};
use super::output::{self, count, notice, print, print_styled, progress};
use super::prices::PriceFlags;
use super::usage::{self, UsageByWorkload};
use crate::clock;
use crate::model::meta::Uid;
use crate::report::inputs::{Inputs, Source, WorkloadUsage};
use crate::report::{Report, csv, html, table};
use crate::usage::sample_once;

pub const EXAMPLES: &str = "\
Usage comes from a Prometheus, which is looked for among the cluster's Services, and from podfit's checkpoints. With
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
    prices: PriceFlags,
    #[command(flatten)]
    usage: usage::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
    Html,
}

pub async fn run(mut options: Options) -> anyhow::Result<()> {
    if options.demo {
        let (usage, workloads) = demo::generate(&options.scope, clock::now())?;
        return show(&options, &usage, &workloads, &HashMap::new(), None);
    }
    let (session, snapshot, workloads) = open(&mut options.scope).await?;
    let mut usage = UsageByWorkload::take(&options.usage, &session, snapshot, &workloads).await?;
    let sampling_error = sample(&options, &session, &mut usage, &workloads).await.err();
    let shares = runs::shares_of_time(&session, &usage, &workloads).await?;
    show(&options, &usage, &workloads, &shares, sampling_error.as_deref())
}

/// `shares` has the share of the time for which each CronJob runs.
fn show(
    options: &Options,
    usage: &UsageByWorkload,
    workloads: &[NamedWorkload],
    shares: &HashMap<Uid, f64>,
    sampling_error: Option<&str>,
) -> anyhow::Result<()> {
    let with_usage = |workload| WorkloadUsage {
        workload,
        source: usage.source(workload),
        state: usage.observed(workload),
        share_of_time: shares.get(&workload.key.uid).copied(),
    };
    let report = Report::new(&Inputs {
        cluster: &usage.snapshot.cluster,
        namespaces: &usage.snapshot.namespaces,
        now: usage.now,
        prices: options.prices.prices(),
        is_demo: options.demo,
        workloads: workloads.iter().map(with_usage).collect(),
        prometheus: usage.prometheus.as_deref(),
        unused_prometheus: usage.passed_over.as_deref(),
        sampling_error,
        unreadable: &usage.snapshot.unreadable,
    });
    if let Some(cause) = sampling_error
        && !report.has_recommendation()
    {
        let passed_over = usage.passed_over.as_ref().map(|cause| format!("{cause}. ")).unwrap_or_default();
        bail!("found no usage. {passed_over}Sampling failed: {cause}. Pass --prometheus-url if you have a Prometheus");
    }
    match options.output {
        Some(Format::Json) => print(&output::json(&report)?),
        Some(Format::Yaml) => print(&serde_saphyr::to_string(&report)?),
        Some(Format::Html) => print(&html::page(&report)),
        Some(Format::Csv) => {
            report.notes().iter().for_each(notice);
            print(&csv::sheet(&report)?)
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
    if scope.connection.namespace.is_empty() && !scope.all_namespaces && !scope.is_narrowed() {
        scope.all_namespaces = true;
        let everywhere = scope.open(Depth::EverythingEvenWithoutPodfit).await.ok();
        if let Some(opened) = everywhere.filter(|(_, _, workloads)| !workloads.is_empty()) {
            notice(format!("There are no workloads in {}, so this is about all namespaces.", snapshot.place()));
            return Ok(opened);
        }
    }
    bail!("there is no workload to report on in {}; -n chooses the namespace, and -A takes all", snapshot.place())
}

/// Without a Prometheus, samples the workloads that have no stored usage.
async fn sample(
    options: &Options,
    session: &Session,
    usage: &mut UsageByWorkload,
    workloads: &[NamedWorkload],
) -> Result<(), String> {
    let cluster = &usage.snapshot.cluster;
    let unknown = workloads.iter().filter(|workload| usage.source(workload).is_none()).map(|workload| &workload.key);
    let running: Vec<_> = unknown.filter(|key| sample_once::running_pods(cluster, key).next().is_some()).collect();
    if usage.prometheus.is_none() && !running.is_empty() {
        let _progress = progress(format!("Sampling {}, for half a minute at most", count(running.len(), "workload")));
        let kubelets = options.read_kubelets.then(|| (session.config.clone(), options.kubelet_insecure_tls));
        let sampled = sample_once::learn(&session.api_server, kubelets, cluster, &running).await?;
        usage.add(Source::Live, sampled);
    }
    Ok(())
}
