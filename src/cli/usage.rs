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
use crate::plan::observed::WorkloadState;
use crate::plan::target::recommendation::stale_since;
use crate::recommend::LearnedUsage;
use crate::report::inputs::Source;
use crate::report::preview::{Evidence, Preview, preview};
use crate::usage::datadog::{self, Datadog};
use crate::usage::history::{self, HistorySource};
use crate::usage::prometheus::{Connection, Prometheus, Service};

const MOST_CANDIDATES: usize = 8;
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const PARALLEL_NAMESPACES: usize = 4;

#[derive(clap::Args)]
#[group(id = "survey")]
#[command(mut_args(adapt_flag))]
pub struct Options {
    #[command(flatten)]
    prometheus: Connection,
    /// Reach Prometheus through the API server, such as monitoring/prometheus-k8s:9090 [default: look for one]
    #[arg(long, value_name = "NAMESPACE/NAME:PORT", conflicts_with = "prometheus_url", help_heading = "Prometheus")]
    prometheus_service: Option<Service>,
    /// Do not look for a Prometheus
    #[arg(long, conflicts_with_all = ["prometheus_url", "prometheus_service"], help_heading = "Prometheus")]
    no_prometheus: bool,
    #[command(flatten)]
    datadog: datadog::Connection,
}

impl Options {
    /// A store does not know which cluster a context leads to, so each would be sized by the same usage.
    pub fn check_for_several_contexts(&self) -> anyhow::Result<()> {
        ensure!(
            !self.prometheus.is_one_for_all_contexts(),
            "every cluster would get the same usage from that Prometheus; write {{context}} where the context's name \
             belongs, as in --prometheus-matcher 'cluster={{context}}'"
        );
        ensure!(
            !self.datadog.is_one_for_all_contexts(),
            "every cluster would get the same usage from Datadog; write {{context}} where the context's name belongs, \
             as in --datadog-tag 'kube_cluster_name:{{context}}'"
        );
        Ok(())
    }
}

/// Here headers and matchers apply to a Service too, and there are no guardrails that would need a second store.
fn adapt_flag(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "prometheus_header" | "prometheus_header_file" | "prometheus_matcher" => {
            flag.requires(Resettable::<clap::Id>::Reset)
        }
        "datadog_site" => flag.conflicts_with_all(["prometheus_url", "prometheus_service"]),
        _ => flag,
    }
}

pub struct UsageByWorkload {
    pub snapshot: Snapshot,
    pub now: Time,
    /// The metric store that was read, and its name.
    pub store: Option<(Source, String)>,
    /// Why a store that was found or named went unused.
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
        Self { snapshot, now, store: None, passed_over: None, usage: HashMap::new(), nothing: WorkloadState::default() }
    }

    /// Reads podfit's checkpoints and a metric store. For each container the longer history wins, as in the server.
    pub async fn take(
        options: &Options,
        session: &Session,
        mut snapshot: Snapshot,
        workloads: &[NamedWorkload],
    ) -> anyhow::Result<Self> {
        snapshot.distrust_unseen_hpas();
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
        if let Some(datadog) = Datadog::connect(&options.datadog.in_context(&session.cluster_name))? {
            let learned = usage_by_workload.read(&datadog, &datadog.name(), workloads).await?;
            if learned.is_empty() {
                let advice = datadog.advice_if_empty();
                usage_by_workload.passed_over = Some(format!("Datadog has no usage for these pods; {advice}"));
            }
            usage_by_workload.add(Source::Datadog, learned);
            usage_by_workload.store = Some((Source::Datadog, datadog.name()));
        } else if let Some(prometheus) = usage_by_workload.connect(options, session).await? {
            let fix = "name another with --prometheus-url or --prometheus-service, or pass --no-prometheus";
            let learned = usage_by_workload.read(&prometheus, &prometheus.name(), workloads).await;
            usage_by_workload.add(Source::Prometheus, learned.map_err(|error| anyhow!("{error}; {fix}"))?);
            usage_by_workload.store = Some((Source::Prometheus, prometheus.name()));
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
            if matches!(source, Source::Prometheus | Source::Datadog) {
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
        let connection = options.prometheus.in_context(&session.cluster_name)?;
        let inside = |service| Prometheus::inside(&session.api_server, service, &connection);
        let named = Prometheus::connect(&connection)?.or(options.prometheus_service.as_ref().map(inside));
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

    async fn read(
        &self,
        store: &dyn HistorySource,
        name: &str,
        workloads: &[NamedWorkload],
    ) -> anyhow::Result<Vec<(Uid, LearnedUsage)>> {
        let mut namespaces = BTreeMap::<&str, Vec<&ObjectId>>::new();
        workloads.iter().for_each(|workload| namespaces.entry(&workload.key.namespace).or_default().push(&workload.id));
        let total = namespaces.len();
        let bar = progress(format!("Reading two weeks of usage from {name}"));
        let reads = namespaces
            .iter()
            .map(|(namespace, ids)| history::learn(store, &self.snapshot.cluster, namespace, ids, self.now));
        let (mut reads, mut all) = (stream::iter(reads).buffer_unordered(PARALLEL_NAMESPACES), Vec::new());
        while let Some(learned) = reads.next().await {
            all.push(learned.map_err(|cause| anyhow!("cannot read usage from {name}: {cause}"))?);
            bar.set_message(format!("Reading two weeks of usage from {name}: {} of {total} namespaces", all.len()));
        }
        Ok(all.into_iter().flatten().collect())
    }
}
