//! Gathers the usage of workloads from the best source at hand, for `report` and `export`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::builder::Resettable;
use futures::{StreamExt, stream};

use super::connect::{NamedWorkload, Session, Snapshot};
use super::output::progress;
use crate::base::schedule::Time;
use crate::clock;
use crate::model::meta::{ObjectId, Uid};
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::plan::observed::WorkloadState;
use crate::plan::target::recommendation::stale_since;
use crate::recommend::LearnedUsage;
use crate::report::inputs::Source;
use crate::report::preview::{Evidence, Preview, preview};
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

pub struct UsageByWorkload {
    pub snapshot: Snapshot,
    pub now: Time,
    /// The name of the Prometheus that was read.
    pub prometheus: Option<String>,
    /// Why one that was found went unused.
    pub passed_over: Option<String>,
    usage: HashMap<Uid, KnownUsage>,
    nothing: WorkloadState,
}

struct KnownUsage {
    source: Source,
    state: WorkloadState,
    /// A checkpoint outlives the podfit that kept it. Any other source then takes its place.
    is_stale: bool,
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

    /// Reads podfit's checkpoints and Prometheus. For each container the longer history wins, as in the server.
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
        let mut stored = snapshot.stored_usage(session, workloads).await?;
        let mut usage_by_workload = Self::without_usage(snapshot, clock::now());
        for workload in workloads {
            if let Some(state) = stored.remove(&workload.key.uid)
                && (state.learned.newest().is_some() || state.checkpoint.fault().is_some())
            {
                let is_stale = stale_since(&state.learned, &workload.id, usage_by_workload.now).is_some();
                let known = KnownUsage { source: Source::Checkpoint, state, is_stale };
                usage_by_workload.usage.insert(workload.key.uid.clone(), known);
            }
        }
        if let Some(prometheus) = usage_by_workload.connect(options, session).await? {
            usage_by_workload.read(&prometheus, workloads).await?;
        }
        Ok(usage_by_workload)
    }

    pub fn add(&mut self, source: Source, usage: impl IntoIterator<Item = (Uid, LearnedUsage)>) {
        for (workload, learned) in usage.into_iter().filter(|(_, learned)| learned.newest().is_some()) {
            let nothing = || KnownUsage { source, state: WorkloadState::default(), is_stale: false };
            let known = self.usage.entry(workload).or_insert_with(nothing);
            if known.is_stale {
                *known = nothing();
            }
            if source == Source::Prometheus {
                let before = known.state.learned.newest();
                known.state.learned.adopt(learned);
                if known.state.learned.newest() != before {
                    known.source = source;
                }
            } else {
                known.state.learned = learned;
            }
        }
    }

    pub fn source(&self, workload: &NamedWorkload) -> Option<Source> {
        self.usage.get(&workload.key.uid).map(|known| known.source)
    }

    pub fn observed(&self, workload: &NamedWorkload) -> &WorkloadState {
        self.usage.get(&workload.key.uid).map_or(&self.nothing, |known| &known.state)
    }

    pub fn preview(&self, workload: &NamedWorkload, evidence: Evidence) -> Option<Preview> {
        preview(&self.snapshot.cluster, &workload.key, self.observed(workload), evidence, self.now)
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
        let namespace = self.snapshot.namespaces.single();
        let (services, doubtful): (Vec<_>, Vec<_>) =
            services.into_iter().partition(|service| service.may_be_used_unasked(namespace));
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
        let unasked = doubtful.first().map(|service| {
            format!("The Service {service} was not used, since anyone in its namespace could have made it; if it is your Prometheus, pass --prometheus-service {service}")
        });
        self.passed_over = first_cause.into_iter().chain(unasked).reduce(|first, second| format!("{first}. {second}"));
        Ok(None)
    }

    async fn read(&mut self, prometheus: &Prometheus, workloads: &[NamedWorkload]) -> anyhow::Result<()> {
        let mut namespaces = BTreeMap::<&str, Vec<&ObjectId>>::new();
        workloads.iter().for_each(|workload| namespaces.entry(&workload.key.namespace).or_default().push(&workload.id));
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
