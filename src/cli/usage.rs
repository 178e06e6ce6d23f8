//! Gathers the usage of workloads from the best source at hand, for `report` and `export`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::builder::Resettable;
use futures::{StreamExt, stream};
use serde::Serialize;

use super::connect::{NamedWorkload, Session, Snapshot};
use super::output::progress;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::model::meta::{BuiltIn, ObjectId, Uid};
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::plan::memory::WorkloadState;
use crate::plan::preview::{Evidence, Preview, preview};
use crate::recommend::LearnedUsage;
use crate::usage::history;
use crate::usage::prometheus::{Connection, Prometheus, Service};

const MOST_CANDIDATES: usize = 8;
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const PARALLEL_NAMESPACES: usize = 4;

#[derive(clap::Args)]
#[group(id = "survey")]
#[command(mut_args(without_url))]
pub struct Options {
    #[command(flatten)]
    prometheus: Connection,
    /// Reach Prometheus through the API server, such as monitoring/prometheus-k8s:9090 [default: look for one]
    #[arg(long, value_name = "NAMESPACE/NAME:PORT", conflicts_with = "prometheus_url", help_heading = "Prometheus")]
    prometheus_service: Option<Service>,
    /// Do not look for a Prometheus
    #[arg(long, conflicts_with_all = ["prometheus_url", "prometheus_service"], help_heading = "Prometheus")]
    no_prometheus: bool,
}

/// Here headers and matchers apply to a Service too.
fn without_url(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "prometheus_header" | "prometheus_matcher" => flag.requires(Resettable::<clap::Id>::Reset),
        _ => flag,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Source {
    Prometheus,
    Record,
    Live,
    Generated,
}

pub struct UsageByWorkload {
    pub snapshot: Snapshot,
    pub now: Time,
    /// The name of the Prometheus that was read.
    pub prometheus: Option<String>,
    /// Why one that was found went unused.
    pub passed_over: Option<String>,
    usage: HashMap<Uid, (Source, WorkloadState)>,
    nothing: WorkloadState,
}

impl UsageByWorkload {
    pub fn without_usage(snapshot: Snapshot, now: Time) -> Self {
        Self {
            snapshot,
            now,
            prometheus: None,
            passed_over: None,
            usage: HashMap::new(),
            nothing: WorkloadState::default(),
        }
    }

    /// Reads podfit's records and Prometheus. For each container the longer history wins, as in the server.
    pub async fn take(
        options: &Options,
        session: &Session,
        mut snapshot: Snapshot,
        workloads: &[NamedWorkload],
    ) -> anyhow::Result<Self> {
        // An HPA that cannot be seen may hold any request.
        if snapshot.unreadable.contains(&WatchedKind::Hpas) {
            snapshot.cluster.health.insert(WatchedKind::Hpas, WatchHealth::Failing("you have no permission".into()));
        }
        let mut usage_by_workload = Self::without_usage(snapshot, clock::now());
        for workload in workloads {
            let stored = usage_by_workload
                .snapshot
                .workload_size(workload)
                .and_then(|status| LearnedUsage::decode(&status.ok()?.usage).ok());
            usage_by_workload.add(Source::Record, stored.map(|learned| (workload.key.uid.clone(), learned)));
            if let Some((_, memory)) = usage_by_workload.usage.get_mut(&workload.key.uid) {
                memory.usage_fault = staleness(&memory.learned, &workload.id, usage_by_workload.now);
            }
        }
        if let Some(prometheus) = usage_by_workload.connect(options, session).await? {
            usage_by_workload.read(&prometheus, workloads).await?;
        }
        Ok(usage_by_workload)
    }

    pub fn add(&mut self, source: Source, usage: impl IntoIterator<Item = (Uid, LearnedUsage)>) {
        for (workload, learned) in usage.into_iter().filter(|(_, learned)| learned.newest().is_some()) {
            let (known_from, memory) = self.usage.entry(workload).or_insert_with(|| (source, WorkloadState::default()));
            if memory.usage_fault.take().is_some() {
                (*known_from, memory.learned) = (source, learned);
            } else if source == Source::Prometheus {
                let before = memory.learned.newest();
                memory.learned.adopt(learned);
                *known_from = if memory.learned.newest() == before { *known_from } else { source };
            } else {
                memory.learned = learned;
            }
        }
    }

    pub fn source(&self, workload: &NamedWorkload) -> Option<Source> {
        self.usage.get(&workload.key.uid).map(|(source, _)| *source)
    }

    pub fn memory(&self, workload: &NamedWorkload) -> &WorkloadState {
        self.usage.get(&workload.key.uid).map_or(&self.nothing, |(_, memory)| memory)
    }

    pub fn preview(&self, workload: &NamedWorkload, evidence: Evidence) -> Option<Preview> {
        preview(&self.snapshot.cluster, &workload.key, self.memory(workload), evidence, self.now)
    }

    async fn connect(&mut self, options: &Options, session: &Session) -> anyhow::Result<Option<Prometheus>> {
        let inside = |service| Prometheus::inside(&session.api_server, service, &options.prometheus);
        let named = Prometheus::connect(&options.prometheus)?.or(options.prometheus_service.as_ref().map(inside));
        if named.is_some() || options.no_prometheus {
            return Ok(named);
        }
        ensure!(
            !options.prometheus.has_headers(),
            "a header goes only to a Prometheus that you name; pass --prometheus-url or --prometheus-service"
        );
        let _progress = progress("Looking for Prometheus");
        let services = Service::candidates(&session.api_server, &session.namespace).await;
        let services = services.map_err(|error| session.explain("list Services", &error))?;
        let namespace = self.snapshot.namespace.as_deref();
        let probes = services.iter().take(MOST_CANDIDATES).map(inside).map(|prometheus| async move {
            let cause = match tokio::time::timeout(PROBE_DEADLINE, prometheus.has_usage(namespace)).await {
                Ok(Ok(true)) => return Ok(prometheus),
                Ok(Ok(false)) => "it has no cAdvisor series for these pods".into(),
                Ok(Err(cause)) => cause,
                Err(_) => "it does not answer".into(),
            };
            Err(format!("The Service {} was not used: {cause}", prometheus.name()))
        });
        let (mut outcomes, mut first_cause) = (stream::iter(probes).buffered(MOST_CANDIDATES), None);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(prometheus) => return Ok(Some(prometheus)),
                Err(cause) => first_cause = first_cause.or(Some(cause)),
            }
        }
        self.passed_over = first_cause;
        Ok(None)
    }

    async fn read(&mut self, prometheus: &Prometheus, workloads: &[NamedWorkload]) -> anyhow::Result<()> {
        let mut namespaces = BTreeMap::<&str, Vec<&ObjectId>>::new();
        workloads.iter().for_each(|own| namespaces.entry(&own.key.namespace).or_default().push(&own.id));
        let (name, total) = (prometheus.name(), namespaces.len());
        let bar = progress(format!("Reading two weeks of usage from {name}"));
        let reads = namespaces
            .iter()
            .map(|(namespace, ids)| history::learn(prometheus, &self.snapshot.cluster, namespace, ids, self.now));
        let (mut reads, mut all) = (stream::iter(reads).buffer_unordered(PARALLEL_NAMESPACES), Vec::new());
        while let Some(learned) = reads.next().await {
            let fix = "name another with --prometheus-url or --prometheus-service, or pass --no-prometheus";
            all.push(learned.map_err(|cause| anyhow!("cannot read usage from {name}: {cause}; {fix}"))?);
            bar.set_message(format!("Reading two weeks of usage from {name}: {} of {total} namespaces", all.len()));
        }
        drop(reads);
        self.add(Source::Prometheus, all.into_iter().flatten());
        self.prometheus = Some(name);
        Ok(())
    }
}

/// A record outlives the podfit that kept it, and usage from long ago must lower nothing.
fn staleness(learned: &LearnedUsage, workload: &ObjectId, now: Time) -> Option<String> {
    let longest = Span::days(if workload.built_in() == Some(BuiltIn::CronJob) { 8 } else { 1 });
    let newest = learned.newest().filter(|newest| now - *newest > longest)?;
    Some(format!("podfit's record has no usage since {newest}"))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::base::resources::Resource;
    use crate::recommend::Observation;

    #[test]
    fn a_record_goes_stale_after_a_day_and_a_weekly_jobs_does_not() {
        let mut learned = LearnedUsage::default();
        learned.observe("app", Observation { resource: Resource::Cpu, at: Time(0), usage: 1.0, started: None });
        let is_stale = |(api_version, kind): (&str, &str), days| {
            let id = ObjectId::deserialize(serde_json::json!({"apiVersion": api_version, "kind": kind})).unwrap();
            staleness(&learned, &id, Time(0) + Span::days(days)).is_some()
        };
        assert_eq!([1, 2].map(|days| is_stale(("apps/v1", "Deployment"), days)), [false, true]);
        assert_eq!([7, 9].map(|days| is_stale(("batch/v1", "CronJob"), days)), [false, true]);
    }
}
