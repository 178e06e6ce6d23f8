//! The leader's task that reads usage. It runs the history source if there is one, and polls the live sources unless
//! that also gives what is new. On the same interval it evaluates guardrails.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::history::Follower;
use super::live::{self, Choice, Faults, KubeletAccess, KubeletThrottling, KubeletUsage, MetricsApi, Scope};
use super::options::Source;
use super::prometheus::Prometheus;
use super::{Options, Reading, Sample, guardrails, note_source, ticker};
use crate::api::workload_size::UsageSource;
use crate::base::schedule::Span;
use crate::index::Index;
use crate::k8s::ApiServer;
use crate::model::cluster_state::WorkloadKey;
use crate::model::pod_status::Phase;
use crate::plan::actions::Watch;

/// So many samples go to the controller at a time, so that a large cluster's are never all held at once.
const BATCH: usize = 1024;

/// The workloads for which the controller wants more than usage, with their names.
pub type Watchlist = Arc<Mutex<HashMap<WorkloadKey, (String, Watch)>>>;

pub struct Sampler {
    index: Arc<Index>,
    history: Option<Arc<Follower>>,
    live_sources: Choice,
    throttling: KubeletThrottling,
    /// For guardrails, which are written in PromQL.
    prometheus: Option<Arc<Prometheus>>,
    interval: Span,
    watchlist: Watchlist,
    readings: mpsc::Sender<Reading>,
}

/// The controller's end of a sampler.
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
        let (sender, readings) = mpsc::channel(64);
        let interval = options.usage_interval;
        let prometheus = Prometheus::connect(&options.prometheus)?.map(Arc::new);
        let history =
            options.store()?.map(|store| Arc::new(Follower::new(store, index.clone(), interval, sender.clone())));
        let kubelets = KubeletAccess::for_server(
            config,
            options.kubelet_insecure_tls,
            api_server.clone(),
            &index.cluster().own_namespace,
            options.asks_for_kubelets(),
        );
        let live_sources = Choice::among(match options.usage_source {
            Source::MetricsApi => vec![Box::new(MetricsApi::new(api_server))],
            Source::Kubelet => vec![Box::new(KubeletUsage::new(kubelets.clone()))],
            Source::Auto | Source::Prometheus => live::sources(api_server, Some(kubelets.clone())),
        });
        let tap = Tap { watchlist: Watchlist::default(), readings };
        let sampler = Self {
            index,
            history,
            live_sources,
            throttling: KubeletThrottling::new(kubelets),
            prometheus,
            interval,
            watchlist: tap.watchlist.clone(),
            readings: sender,
        };
        Ok((sampler, tap))
    }

    /// A channel to the controller for readings that come from elsewhere.
    pub fn inlet(&self) -> mpsc::Sender<Reading> {
        self.readings.clone()
    }

    /// Returns once the controller is gone.
    pub async fn run(mut self) {
        self.index.synced().await;
        match self.history.clone() {
            Some(history) => tokio::select! { () = history.run() => {}, () = self.poll() => {} },
            None => self.poll().await,
        }
    }

    async fn poll(&mut self) {
        let mut ticks = ticker(self.interval);
        while !self.readings.is_closed() {
            ticks.tick().await;
            if self.history.as_ref().is_none_or(|history| history.store.is_history_only) {
                self.sample_usage().await;
            }
            for reading in guardrails::read(self.prometheus.as_deref(), &self.watchlist).await {
                self.readings.send(reading).await.ok();
            }
        }
    }

    async fn sample_usage(&mut self) {
        let (scope, kubelets) = (self.running_pods(), self.kubelets_to_watch());
        if scope.namespaces.is_empty() {
            self.publish_faults(Faults::new());
            return;
        }
        let source = self.live_sources.source().await;
        // The CPU that is learned depends on the throttling at the time, so that goes first.
        if !source.has_throttling() {
            self.readings.send(Reading::Samples(self.throttling.read(&kubelets).await)).await.ok();
        }
        let readings = &self.readings;
        let send_batch = |samples: &mut Vec<Sample>| {
            if samples.len() >= BATCH
                && let Ok(permit) = readings.try_reserve()
            {
                permit.send(Reading::Samples(std::mem::replace(samples, Vec::with_capacity(samples.capacity()))));
            }
        };
        let mut round = source.read(&scope, &send_batch).await;
        if round.outage(&scope).is_none() {
            note_source(&self.index, UsageSource { name: source.name().into(), query: None });
        }
        // In an outage nothing may fall, not even in a namespace whose only workload is a CronJob between two runs.
        if let Some(cause) = round.outage(&scope).map(String::from) {
            for (namespace, _) in self.index.cluster().opted_in() {
                round.faults.entry(namespace.into()).or_insert_with(|| cause.clone());
            }
        }
        self.publish_faults(round.faults);
        self.readings.send(Reading::Samples(round.samples)).await.ok();
    }

    fn publish_faults(&self, faults: Faults) {
        let known = self.index.cluster().usage_faults.clone();
        if faults == known {
            return;
        }
        // One cause usually hits many namespaces, and gets one line.
        let mut by_cause = BTreeMap::<&str, Vec<&str>>::new();
        for (namespace, cause) in faults.iter().filter(|(namespace, cause)| known.get(*namespace) != Some(cause)) {
            by_cause.entry(cause).or_default().push(namespace);
        }
        for (cause, namespaces) in by_cause {
            tracing::warn!(cause, namespace = namespaces[0], namespaces = namespaces.len(), "cannot read usage");
        }
        self.index.update(|cluster| {
            cluster.usage_faults = faults;
            true
        });
    }

    fn running_pods(&self) -> Scope {
        let cluster = self.index.cluster();
        let mut scope = Scope::default();
        for (namespace, namespace_state) in cluster.opted_in() {
            for pod in namespace_state.pods().filter(|pod| pod.status.phase == Phase::Running) {
                scope.add(namespace, pod.node.as_deref().and_then(|node| cluster.nodes.kubelet(node)));
            }
        }
        scope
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
