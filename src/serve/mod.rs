//! `podfit serve`: wires the parts together, and ends the process if any of them dies.

mod leader;
mod listen;
mod options;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::{FutureExt, TryFutureExt};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch as latest;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::agent_api;
use crate::chargeback::Chargeback;
use crate::http_server::server;
use crate::index::Index;
use crate::k8s::lease::Elector;
use crate::k8s::{ApiServer, discovery, oidc, watch};
use crate::model::cluster_state::ClusterState;
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::telemetry::health::{self, Pulse};
use crate::telemetry::{self, Metrics, WorkloadGauges};
use crate::tls::{CertificateRotation, Identity};
use crate::usage::Sampler;
use crate::webhook::{self, Webhook};
use leader::Candidate;
use listen::ListenAddress;

pub use options::Options;

const MOST_PROBE_CONNECTIONS: usize = 128;

pub fn run(options: Options) -> anyhow::Result<()> {
    telemetry::start_logging(options.log_format);
    // Watches and the leader's work share one thread, so the planner never holds the index's lock while a watch wants
    // it. Admission requests have the other threads.
    let controller_runtime =
        Builder::new_multi_thread().thread_name("controller").worker_threads(1).enable_all().build()?;
    let webhook = server::runtime()?;
    let outcome = webhook.block_on(serve(Arc::new(options), controller_runtime.handle().clone()));
    // Dropping a runtime would wait for a task that is stuck.
    [controller_runtime, webhook].into_iter().for_each(Runtime::shutdown_background);
    outcome
}

async fn serve(options: Arc<Options>, controller_thread: Handle) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let metrics_listener = bind(options.metrics_listen, "--metrics-listen").await?;
    let mut config = kube::Config::infer().await.context("found no cluster to connect to; set KUBECONFIG")?;
    oidc::delegate(&mut config, None)?;
    let api_server = ApiServer::connect(config.clone()).context("cannot use the kubeconfig")?;
    let features = api_server
        .features()
        .await
        .with_context(|| format!("cannot reach the API server at {}", config.cluster_url))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), kubernetes = format!("1.{}", features.minor), "starting");

    let mut cluster = ClusterState { own_namespace: options.namespace.clone(), features, ..ClusterState::default() };
    cluster.lacks_webhook = options.no_webhook;
    cluster.nodes.largest = options.largest_node();
    let index = Arc::new(Index::sparing(cluster));
    let mut metrics = Metrics::new(index.clone());
    metrics.workloads = WorkloadGauges::new(options.telemetry);
    let (metrics, pulse) = (Arc::new(metrics), Arc::new(Pulse::default()));
    // Bad usage flags must fail now, and not on the day that this replica comes to lead.
    Sampler::new(&options.usage, config.clone(), api_server.clone(), index.clone())?;
    let chargeback = Chargeback::new(&options.usage_events, &options.usage, &metrics.usage_events)?;
    let elector = Elector::new(api_server.clone(), options.namespace.clone())?;
    let (writer, stop) = (latest::Sender::new(None), CancellationToken::new());
    let inlet = latest::Sender::new(None);

    // The first have something to finish when podfit stops. The rest just end with the process.
    let (mut draining, mut background) = (JoinSet::new(), JoinSet::new());
    let identity = (!options.no_webhook).then(Arc::<Identity>::default);
    if let Some(identity) = &identity {
        let (listener, tls) = (bind(options.listen, "--listen").await?, identity.server_config()?);
        let router =
            webhook::router(Webhook { api_server: api_server.clone(), index: index.clone(), metrics: metrics.clone() });
        let (agents, post_events) =
            agent_api::router(api_server.clone(), index.clone(), metrics.clone(), inlet.subscribe());
        background.spawn(post_events.map(|()| "the posting of rescues' Events"));
        let router = router.merge(agents);
        let room = webhook::most_connections(index.clone());
        let server = server::run(listener, Some(tls), router, stop.clone(), options.shutdown_delay(), room);
        draining.spawn(server.map(|()| Ok("the webhook")));
        let rotation = CertificateRotation {
            identity: identity.clone(),
            namespace: options.namespace.clone(),
            address: options.address(),
            mounted: options.cert_dir.clone(),
            writer: writer.subscribe(),
            metrics: metrics.clone(),
        };
        background.spawn(rotation.run(api_server.clone()).map(|()| "the certificate"));
    }
    let readiness = Readiness { index: index.clone(), identity, lease_fault: elector.fault(), stop: stop.clone() };
    let probes = health::router(metrics.clone(), pulse.clone(), move || readiness.check());
    let probes = server::run(metrics_listener, None, probes, CancellationToken::new(), Duration::ZERO, || {
        MOST_PROBE_CONNECTIONS
    });
    background.spawn(probes.map(|()| "the metrics server"));
    // A connection is driven by the thread that opened it, so a rescue or a Lease must not share one with the controller.
    let api_server = controller_thread
        .spawn(futures::future::lazy({
            let config = config.clone();
            move |_| ApiServer::connect(config)
        }))
        .await??;
    background.spawn_on(watch::run(api_server.clone(), index.clone()).map(|()| "a watch"), &controller_thread);
    background.spawn(discovery::keep_features_current(api_server.clone(), index.clone()).map(|()| "discovery"));
    if let Some(chargeback) = chargeback.clone() {
        background.spawn(chargeback.deliver().map(|()| "the sending of usage events"));
    }
    let candidate = Candidate {
        options,
        config,
        api_server,
        index,
        metrics,
        pulse,
        writer,
        inlet,
        chargeback,
        stop: stop.clone(),
        controller_thread,
    };
    draining.spawn(candidate.run(elector).map_ok(|()| "the election"));

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Some(ended) = draining.join_next() => bail!("{} stopped unexpectedly", ended??),
        Some(ended) = background.join_next() => bail!("{} stopped unexpectedly", ended?),
    }
    tracing::info!("stopping");
    stop.cancel();
    draining.join_all().await.into_iter().try_for_each(|outcome| outcome.map(drop))
}

async fn bind(address: ListenAddress, flag: &str) -> anyhow::Result<TcpListener> {
    address.bind().await.with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

#[derive(Clone)]
struct Readiness {
    index: Arc<Index>,
    identity: Option<Arc<Identity>>,
    lease_fault: latest::Receiver<Option<String>>,
    stop: CancellationToken,
}

impl Readiness {
    /// A replica that cannot list sizes nothing, so it leaves the admission requests to those that can. Autoscalers are the
    /// exception: a failure there is the same for every replica, and shows in conditions.
    fn check(&self) -> Result<(), String> {
        if self.stop.is_cancelled() {
            return Err("stopping".into());
        }
        let cluster = self.index.cluster();
        for watched_kind in WatchedKind::standard() {
            match cluster.health.get(&watched_kind) {
                None => return Err(format!("{} objects are still being listed", watched_kind.kind().1)),
                Some(WatchHealth::Failing(cause))
                    if !matches!(watched_kind, WatchedKind::Hpas | WatchedKind::ScaledObjects | WatchedKind::Vpas) =>
                {
                    return Err(format!("cannot list {} objects: {cause}", watched_kind.kind().1));
                }
                Some(_) => {}
            }
        }
        // Trouble with the Lease is no reason to leave the endpoints, but it explains why nobody has registered.
        let lease_fault = self.lease_fault.borrow().clone();
        match &self.identity {
            Some(identity) => identity.obstacle().map(|obstacle| lease_fault.unwrap_or(obstacle)),
            None => lease_fault,
        }
        .map_or(Ok(()), Err)
    }
}
