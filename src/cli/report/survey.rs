//! Reads one cluster and its usage into findings. `report` does that once for each cluster, and `dashboard` again and
//! again.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::bail;

use super::policies::{Trial, TrialPolicies};
use super::{demo, inventory, runs};
use crate::cli::connect::{Contexts, Depth, NamedWorkload, Scope, Session, Snapshot};
use crate::cli::output::{count, notice, progress};
use crate::cli::prices::PriceFlags;
use crate::cli::totals::TotalsFlags;
use crate::cli::usage::{self, UsageByWorkload};
use crate::clock;
use crate::model::meta::Uid;
use crate::report::Report;
use crate::report::by::By;
use crate::report::cluster::{Cluster, Findings};
use crate::report::inputs::{Inputs, Source, WorkloadUsage};
use crate::report::nodes::{Inventory, NodeReport};
use crate::report::prices::cents;
use crate::report::summary::PolicyEffect;
use crate::usage::sample_once;

#[derive(clap::Args)]
pub struct SurveyFlags {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    pub contexts: Contexts,
    /// Show what the policies in this YAML file would do, without applying them. It may be repeated
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Work out how many nodes of each pool could go. Unless you name a namespace, it takes all
    #[arg(long)]
    pub nodes: bool,
    /// The label that names a node's pool [default: those of the big clouds, or else the instance type]
    #[arg(long, value_name = "KEY", requires = "nodes")]
    pool_label: Option<String>,
    /// Report on made-up workloads with generated usage. This needs no cluster
    #[arg(long, conflicts_with_all = [
        "namespace", "context", "contexts", "all_contexts", "kubeconfig", "user", "nodes", "read_kubelets",
        "prometheus_url", "prometheus_service", "datadog_site",
    ])]
    demo: bool,
    /// With no Prometheus and no metrics.k8s.io, sample the kubelets. This sends your credentials to the nodes
    #[arg(long)]
    read_kubelets: bool,
    /// Do not verify the kubelets' certificates
    #[arg(long, requires = "read_kubelets")]
    kubelet_insecure_tls: bool,
    #[command(flatten)]
    pub totals: TotalsFlags,
    #[command(flatten)]
    prices: PriceFlags,
    #[command(flatten)]
    usage: usage::Options,
}

pub struct Survey<'a> {
    flags: &'a SurveyFlags,
    by: By,
    policies: TrialPolicies,
}

/// What is read beside the usage.
#[derive(Default)]
struct Extras {
    /// The share of the time for which each CronJob runs.
    shares: HashMap<Uid, f64>,
    sampling_error: Option<String>,
    inventory: Option<Inventory>,
}

impl SurveyFlags {
    /// With `takes_all`, or for nodes, that is every namespace unless one is named.
    pub fn scope(&self, takes_all: bool) -> Scope {
        let mut scope = self.scope.clone();
        scope.all_namespaces |= (takes_all || self.nodes) && scope.connection.namespace.is_empty();
        scope
    }
}

impl<'a> Survey<'a> {
    pub fn new(flags: &'a SurveyFlags) -> anyhow::Result<Self> {
        if flags.contexts.scopes(&flags.scope)?.len() > 1 {
            flags.usage.check_for_several_contexts()?;
        }
        Ok(Self { flags, by: flags.totals.by(), policies: TrialPolicies::read(&flags.policy)? })
    }

    pub fn report<'b>(&self, clusters: &'b [Cluster]) -> Report<'b> {
        Report::new(clusters, &self.by, self.flags.prices.prices(), self.flags.demo, clock::now())
    }

    /// The cluster's name and its findings. Usage is read only if `kept` has none, and is left there.
    pub async fn read(
        &self,
        mut scope: Scope,
        kept: &mut Option<UsageByWorkload>,
    ) -> anyhow::Result<(String, Findings)> {
        if self.flags.demo {
            let (mut usage, workloads) = demo::generate(&scope, clock::now())?;
            let trial = self.policies.apply(&mut usage.snapshot, demo::NAMESPACE)?;
            let findings = self.conclude(demo::CLUSTER, &mut usage, &workloads, trial, &Extras::default())?;
            return Ok((demo::CLUSTER.into(), findings));
        }
        let (session, mut snapshot, workloads) = open(&mut scope).await?;
        snapshot.distrust_unseen_hpas();
        // A policy's groups bear on how usage is learned, so it comes first.
        let trial = self.policies.apply(&mut snapshot, &session.namespace)?;
        let usage = match kept {
            Some(usage) => {
                usage.snapshot = snapshot;
                usage
            }
            None => kept.insert(UsageByWorkload::take(&self.flags.usage, &session, snapshot, &workloads).await?),
        };
        let extras = Extras {
            sampling_error: self.sample(&session, usage, &workloads).await.err(),
            shares: runs::shares_of_time(&session, usage, &workloads).await?,
            inventory: if self.flags.nodes { Some(inventory::read(&session).await?) } else { None },
        };
        let findings = self.conclude(&session.cluster_name, usage, &workloads, trial, &extras)?;
        Ok((session.cluster_name, findings))
    }

    fn conclude(
        &self,
        name: &str,
        usage: &mut UsageByWorkload,
        workloads: &[NamedWorkload],
        trial: Option<Trial>,
        extras: &Extras,
    ) -> anyhow::Result<Findings> {
        let _progress = progress(format!("Sizing {} in {name}", count(workloads.len(), "workload")));
        let inputs = self.inputs(name, usage, workloads, extras);
        let mut findings = Findings { read_at: clock::now(), ..Findings::of(&inputs) };
        if let Some(cause) = &extras.sampling_error
            && !findings.has_recommendation()
        {
            let passed_over = usage.passed_over.as_ref().map(|cause| format!("{cause}. ")).unwrap_or_default();
            bail!(
                "found no usage. {passed_over}Sampling failed: {cause}. Pass --prometheus-url if you have a Prometheus"
            );
        }
        if let Some(inventory) = &extras.inventory {
            findings.nodes = Some(NodeReport::of(inventory, &inputs, self.flags.pool_label.as_deref()));
        }
        if let Some(trial) = trial {
            let matched = trial.count_matched(&usage.snapshot.cluster, workloads);
            trial.undo(&mut usage.snapshot.cluster);
            let without = Findings::of(&self.inputs(name, usage, workloads, extras));
            let saving = without.items.iter().filter_map(|item| item.monthly_saving).sum();
            findings.policy = Some(PolicyEffect { matched, monthly_saving_without: cents(saving) });
        }
        Ok(findings)
    }

    fn inputs<'b>(
        &'b self,
        name: &'b str,
        usage: &'b UsageByWorkload,
        workloads: &'b [NamedWorkload],
        extras: &'b Extras,
    ) -> Inputs<'b> {
        let with_usage = |workload| WorkloadUsage {
            workload,
            source: usage.source(workload),
            state: usage.observed(workload),
            share_of_time: extras.shares.get(&workload.key.uid).copied(),
        };
        Inputs {
            name,
            cluster: &usage.snapshot.cluster,
            namespaces: &usage.snapshot.namespaces,
            now: usage.now,
            prices: self.flags.prices.prices(),
            by: &self.by,
            workloads: workloads.iter().map(with_usage).collect(),
            store: usage.store.as_ref().map(|(source, name)| (*source, name.as_str())),
            unused_store: usage.passed_over.as_deref(),
            sampling_error: extras.sampling_error.as_deref(),
            unreadable: &usage.snapshot.unreadable,
        }
    }

    /// Without a metric store, samples the workloads that have no stored usage.
    async fn sample(
        &self,
        session: &Session,
        usage: &mut UsageByWorkload,
        workloads: &[NamedWorkload],
    ) -> Result<(), String> {
        let cluster = &usage.snapshot.cluster;
        let unknown =
            workloads.iter().filter(|workload| usage.source(workload).is_none()).map(|workload| &workload.key);
        let running: Vec<_> = unknown.filter(|key| sample_once::running_pods(cluster, key).next().is_some()).collect();
        if usage.store.is_none() && !running.is_empty() {
            let _progress =
                progress(format!("Sampling {}, for half a minute at most", count(running.len(), "workload")));
            let kubelets = self.flags.read_kubelets.then(|| (session.config.clone(), self.flags.kubelet_insecure_tls));
            let sampled = sample_once::learn(&session.api_server, kubelets, cluster, &running).await?;
            usage.add(Source::Live, sampled);
        }
        Ok(())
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
