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

use crate::chargeback::Chargeback;
use crate::cluster::lease::Elector;
use crate::cluster::{Cluster, discovery, watch};
use crate::index::Index;
use crate::intake;
use crate::model::feed::{Feed, Health};
use crate::model::world::World;
use crate::telemetry::health::{self, Pulse};
use crate::telemetry::{self, Metrics};
use crate::tls::{Identity, Keeper};
use crate::usage::Sampler;
use crate::webhook::{self, Webhook, server};
use leader::Candidate;
use listen::ListenAddress;

pub use options::Options;

const MOST_PROBE_CONNECTIONS: usize = 128;

pub fn run(options: Options) -> anyhow::Result<()> {
    telemetry::start_logging(options.log_format);
    // Watches and the leader's work have one thread of their own. A review then never waits behind a plan or a list, and
    // the planner never holds the index's lock while a watch wants it, which would shut readers out.
    let resizer = Builder::new_multi_thread().thread_name("resizer").worker_threads(1).enable_all().build()?;
    let webhook = server::runtime()?;
    let outcome = webhook.block_on(serve(Arc::new(options), resizer.handle().clone()));
    // Dropping a runtime would wait for a task that is stuck.
    [resizer, webhook].into_iter().for_each(Runtime::shutdown_background);
    outcome
}

async fn serve(options: Arc<Options>, resizer_thread: Handle) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let metrics_listener = bind(options.metrics_listen, "--metrics-listen").await?;
    let config = kube::Config::infer().await.context("found no cluster to connect to; set KUBECONFIG")?;
    let cluster = Cluster::connect(config.clone()).context("cannot use the kubeconfig")?;
    let features =
        cluster.features().await.with_context(|| format!("cannot reach the API server at {}", config.cluster_url))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), kubernetes = format!("1.{}", features.minor), "starting");

    let mut world = World { own_namespace: options.namespace.clone(), features, ..World::default() };
    world.lacks_webhook = options.no_webhook;
    world.nodes.largest = options.largest_node();
    let index = Arc::new(Index::sparing(world));
    let (metrics, pulse) = (Arc::new(Metrics::new(index.clone())), Arc::new(Pulse::default()));
    // Bad usage flags must fail now, and not on the day that this replica comes to lead.
    Sampler::new(&options.usage, config.clone(), cluster.clone(), index.clone())?;
    let chargeback = Chargeback::new(&options.usage_events, &options.usage, &metrics.usage_events)?;
    let elector = Elector::new(cluster.clone(), options.namespace.clone())?;
    let (writer, stop) = (latest::Sender::new(None), CancellationToken::new());
    let inlet = latest::Sender::new(None);

    // The first have something to finish when podfit stops. The rest just end with the process.
    let (mut draining, mut background) = (JoinSet::new(), JoinSet::new());
    let identity = (!options.no_webhook).then(Arc::<Identity>::default);
    if let Some(identity) = &identity {
        let (listener, tls) = (bind(options.listen, "--listen").await?, identity.server_config()?);
        let router =
            webhook::router(Webhook { cluster: cluster.clone(), index: index.clone(), metrics: metrics.clone() });
        let (agents, post_events) = intake::router(cluster.clone(), index.clone(), metrics.clone(), inlet.subscribe());
        background.spawn(post_events.map(|()| "the posting of rescues' Events"));
        let router = router.merge(agents);
        let room = webhook::most_connections(index.clone());
        let server = server::run(listener, Some(tls), router, stop.clone(), options.shutdown_delay(), room);
        draining.spawn(server.map(|()| Ok("the webhook")));
        let keeper = Keeper {
            identity: identity.clone(),
            namespace: options.namespace.clone(),
            address: options.address(),
            mounted: options.cert_dir.clone(),
            writer: writer.subscribe(),
            metrics: metrics.clone(),
        };
        background.spawn(keeper.run(cluster.clone()).map(|()| "the certificate"));
    }
    let readiness = Readiness { index: index.clone(), identity, lease_fault: elector.fault(), stop: stop.clone() };
    let probes = health::router(metrics.clone(), pulse.clone(), move || readiness.check());
    let probes = server::run(metrics_listener, None, probes, CancellationToken::new(), Duration::ZERO, || {
        MOST_PROBE_CONNECTIONS
    });
    background.spawn(probes.map(|()| "the metrics server"));
    // A connection is driven by the thread that opened it, so a rescue or a Lease must not share one with the resizer.
    let cluster = resizer_thread
        .spawn(futures::future::lazy({
            let config = config.clone();
            move |_| Cluster::connect(config)
        }))
        .await??;
    background.spawn_on(watch::run(cluster.clone(), index.clone()).map(|()| "a watch"), &resizer_thread);
    background.spawn(discovery::keep_features_current(cluster.clone(), index.clone()).map(|()| "discovery"));
    if let Some(chargeback) = chargeback.clone() {
        background.spawn(chargeback.deliver().map(|()| "the sending of usage events"));
    }
    let candidate = Candidate {
        options,
        config,
        cluster,
        index,
        metrics,
        pulse,
        writer,
        inlet,
        chargeback,
        stop: stop.clone(),
        resizer_thread,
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
    /// A replica that cannot list sizes nothing, so it leaves the reviews to those that can. Autoscalers are the
    /// exception: a failure there is the same for every replica, and shows in conditions.
    fn check(&self) -> Result<(), String> {
        if self.stop.is_cancelled() {
            return Err("stopping".into());
        }
        let world = self.index.world();
        for feed in Feed::standard() {
            match world.health.get(&feed) {
                None => return Err(format!("{} objects are still being listed", feed.kind().1)),
                Some(Health::Failing(cause)) if !matches!(feed, Feed::Hpas | Feed::Vpas) => {
                    return Err(format!("cannot list {} objects: {cause}", feed.kind().1));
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
