//! Measures the pods of opted-in namespaces: from Prometheus if one is given, else from metrics.k8s.io if the
//! cluster has it, else from the kubelets.

mod guardrails;
mod kubelet;
mod metrics_api;
mod options;
pub mod prometheus;
pub mod sample_once;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior};

use crate::api::agent::Usage;
use crate::api::workload_size::UsageSource;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::index::{Index, Name};
use crate::k8s::ApiServer;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::model::pod_status::Phase;
use crate::plan::actions::Watch;
use crate::plan::observed::GuardrailReading;
use crate::recommend::LearnedUsage;

use kubelet::Kubelets;
use prometheus::{Point, Prometheus};

pub use options::Options;

/// How many nodes, namespaces or queries are read at once.
const PARALLEL_READS: usize = 8;
/// So many samples go to the resizer at a time, so that a large cluster's are never all held at once.
const BATCH: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub pod: Arc<Name>,
    pub container: SmolStr,
    /// The source's own timestamp.
    pub at: Time,
    pub measure: Measure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// In cores or bytes.
    Usage(Resource, f64),
    /// The share of scheduler periods in which the container was throttled.
    Throttling(f64),
}

#[derive(Debug)]
pub enum Reading {
    Samples(Vec<Sample>),
    /// All that Prometheus had about a workload, or why it cannot be read. It comes before any `Recent`.
    History(WorkloadKey, Result<LearnedUsage, String>),
    Recent(WorkloadKey, Result<Vec<Point>, String>),
    Guardrail(WorkloadKey, String, GuardrailReading),
    Node(Vec<NodeUsage>),
}

/// What a node agent saw of one container.
#[derive(Debug)]
pub struct NodeUsage {
    pub workload: WorkloadKey,
    pub pod: Uid,
    pub container: SmolStr,
    pub usage: Usage,
}

/// The workloads for which the resizer wants more than usage, with their names.
pub type Watchlist = Arc<Mutex<HashMap<WorkloadKey, (String, Watch)>>>;

pub struct Sampler {
    api_server: ApiServer,
    index: Arc<Index>,
    kubelets: Kubelets,
    prometheus: Option<Arc<prometheus::Source>>,
    interval: Span,
    watchlist: Watchlist,
    readings: mpsc::Sender<Reading>,
}

/// The resizer's end of a sampler.
pub struct Tap {
    pub watchlist: Watchlist,
    pub readings: mpsc::Receiver<Reading>,
}

impl Sampler {
    pub fn new(
        options: &Options,
        config: kube::Config,
        api_server: ApiServer,
        index: Arc<Index>,
    ) -> anyhow::Result<(Self, Tap)> {
        let (watchlist, (sender, readings)) = (Watchlist::default(), mpsc::channel(64));
        let prometheus = Prometheus::connect(&options.prometheus)?.map(|prometheus| {
            let (interval, delay) = (options.usage_interval, options.prometheus_delay);
            Arc::new(prometheus::Source::new(prometheus, index.clone(), interval, delay, sender.clone()))
        });
        let sampler = Self {
            api_server,
            index,
            kubelets: Kubelets::new(config, options.kubelet_insecure_tls)
                .context("cannot set up the kubelet client")?,
            prometheus,
            interval: options.usage_interval,
            watchlist: watchlist.clone(),
            readings: sender,
        };
        Ok((sampler, Tap { watchlist, readings }))
    }

    /// A way to the resizer for readings that come from elsewhere.
    pub fn inlet(&self) -> mpsc::Sender<Reading> {
        self.readings.clone()
    }

    pub async fn run(mut self) {
        self.index.synced().await;
        match self.prometheus.clone() {
            Some(source) => tokio::select! { () = source.run() => {}, () = self.poll() => {} },
            None => self.poll().await,
        }
    }

    /// Reads guardrails, and without Prometheus usage too, until the resizer is gone.
    async fn poll(&mut self) {
        let mut ticks = ticker(self.interval);
        while !self.readings.is_closed() {
            ticks.tick().await;
            if self.prometheus.is_none() {
                self.sample().await;
            }
            let prometheus = self.prometheus.as_ref().map(|source| &source.prometheus);
            for reading in guardrails::read(prometheus, &self.watchlist).await {
                self.readings.send(reading).await.ok();
            }
        }
    }

    async fn sample(&mut self) {
        // The CPU that is learned depends on the throttling at the time, so that goes first.
        let throttled = self.kubelets.throttling(&self.kubelets_to_watch()).await;
        self.readings.send(Reading::Samples(throttled)).await.ok();
        let usage = self.read_usage().await;
        let fault = usage.as_ref().err().cloned();
        if self.index.update(|cluster| std::mem::replace(&mut cluster.usage_fault, fault.clone()) != fault) {
            fault.inspect(|cause| tracing::warn!(cause, "cannot read usage"));
        }
        self.readings.send(Reading::Samples(usage.unwrap_or_default())).await.ok();
    }

    /// Returns the samples that it has not yet passed on.
    async fn read_usage(&mut self) -> Result<Vec<Sample>, String> {
        let namespaces: BTreeSet<String> = (self.index.cluster().opted_in())
            .filter(|(_, namespace_state)| namespace_state.pods().any(is_running))
            .map(|(name, _)| name.to_string())
            .collect();
        if namespaces.is_empty() {
            return Ok(Vec::new());
        }
        let pass_on = |samples: &mut Vec<Sample>| {
            if samples.len() >= BATCH
                && let Ok(place) = self.readings.try_reserve()
            {
                place.send(Reading::Samples(std::mem::replace(samples, Vec::with_capacity(samples.capacity()))));
            }
        };
        let (name, samples) = match metrics_api::read(&self.api_server, &namespaces, &pass_on).await {
            Ok(samples) => ("metrics.k8s.io", samples),
            Err(first) => {
                let samples = self.kubelets.usage(&self.busy_kubelets(), &namespaces).await;
                ("the kubelets", samples.map_err(|second| format!("{first}, and {second}"))?)
            }
        };
        note_source(&self.index, UsageSource { name: name.into(), query: None });
        Ok(samples)
    }

    /// Those with a running pod of an opted-in namespace.
    fn busy_kubelets(&self) -> BTreeSet<String> {
        let cluster = self.index.cluster();
        let pods =
            cluster.opted_in().flat_map(|(_, namespace_state)| namespace_state.pods()).filter(|pod| is_running(pod));
        let nodes: BTreeSet<&str> = pods.filter_map(|pod| pod.node.as_deref()).collect();
        nodes.into_iter().filter_map(|node| cluster.nodes.kubelet(node)).map(String::from).collect()
    }

    /// Throttling is costly to read, so only the nodes of pods with a freshly lowered CPU limit are asked.
    fn kubelets_to_watch(&self) -> BTreeSet<String> {
        let watched: Vec<WorkloadKey> = self
            .watchlist
            .lock()
            .iter()
            .filter(|(_, (_, watch))| watch.throttling)
            .map(|(key, _)| key.clone())
            .collect();
        let cluster = self.index.cluster();
        let pods =
            watched.iter().filter_map(|key| Some(cluster.namespaces.get(&key.namespace)?.pods_of(&key.uid))).flatten();
        let sized = pods.filter(|pod| pod.is_active() && pod.declared.is_some());
        sized.filter_map(|pod| cluster.nodes.kubelet(pod.node.as_deref()?)).map(String::from).collect()
    }
}

fn is_running(pod: &Pod) -> bool {
    pod.status.phase == Phase::Running
}

/// Each record takes it up at its next save, so no workload needs a fresh look.
fn note_source(index: &Index, source: UsageSource) {
    if index.cluster().usage_source.as_ref() != Some(&source) {
        index.update(|cluster| {
            cluster.usage_source = Some(source);
            false
        });
    }
}

fn ticker(interval: Span) -> Interval {
    let mut ticks = tokio::time::interval(interval.duration());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// All that could be read. It is an error only if nothing could, so that one dead node does not blind podfit.
fn gather<T>(results: Vec<Result<Vec<T>, String>>) -> Result<Vec<T>, String> {
    match results
        .iter()
        .all(Result::is_err)
        .then(|| results.iter().filter_map(|result| result.as_ref().err()).min())
        .flatten()
    {
        Some(error) => Err(error.clone()),
        None => Ok(results
            .into_iter()
            .flatten()
            .reduce(|mut all, more| {
                all.extend(more);
                all
            })
            .unwrap_or_default()),
    }
}
