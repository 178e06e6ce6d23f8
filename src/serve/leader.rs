//! What only the Lease holder runs. Each tenure starts from nothing but what the cluster has stored.

use std::sync::Arc;

use anyhow::bail;
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Options;
use crate::chargeback::Chargeback;
use crate::cluster::Cluster;
use crate::cluster::events::Events;
use crate::cluster::lease::Elector;
use crate::cluster::tenure::Tenure;
use crate::index::Index;
use crate::intake::Inlet;
use crate::resizer;
use crate::telemetry::Metrics;
use crate::telemetry::health::Pulse;
use crate::usage::Sampler;

pub struct Candidate {
    pub options: Arc<Options>,
    pub config: kube::Config,
    pub cluster: Cluster,
    pub index: Arc<Index>,
    pub metrics: Arc<Metrics>,
    pub pulse: Arc<Pulse>,
    /// Lends the means to write to tasks that run on every replica.
    pub writer: watch::Sender<Option<Cluster>>,
    /// Lends a way to the resizer, for what node agents report.
    pub inlet: watch::Sender<Inlet>,
    pub chargeback: Option<Chargeback>,
    pub stop: CancellationToken,
    /// Where the duties run. The Lease is kept from elsewhere, so that they cannot delay it.
    pub resizer_thread: Handle,
}

impl Candidate {
    /// Returns once it has been told to stop and has released the Lease, or if one of the leader's tasks has died.
    pub async fn run(self, mut elector: Elector) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        self.stop.run_until_cancelled(self.index.warm()).await;
        while outcome.is_ok() && !self.stop.is_cancelled() {
            if let Some(tenure) = self.stop.run_until_cancelled(elector.acquire()).await {
                outcome = self.lead(&mut elector, &tenure).await;
            }
        }
        elector.release().await;
        if let Some(chargeback) = &self.chargeback {
            chargeback.flush().await;
        }
        outcome
    }

    async fn lead(&self, elector: &mut Elector, tenure: &Tenure) -> anyhow::Result<()> {
        let (cluster, index) = (self.cluster.during(tenure.clone()), self.index.clone());
        let (events, post_events) = Events::new(cluster.clone());
        let (sampler, mut tap) =
            Sampler::new(&self.options.usage, self.config.clone(), cluster.clone(), index.clone())?;
        let metering = self.chargeback.as_ref().map(|own| own.begin(index.clone(), tenure.clone(), elector.handover()));
        let overhearing = metering.clone().map(|metering| metering.overhear(&mut tap.readings));
        let context =
            resizer::Context { cluster: cluster.clone(), index: index.clone(), events, metrics: self.metrics.clone() };
        let (caps, pace) = (self.options.caps(), self.options.max_writes_per_second);
        let resizer = resizer::run(context, caps, pace, tap, self.pulse.clone(), self.stop.clone());

        self.inlet.send_replace(Some(sampler.inlet()));
        let mut duties = JoinSet::new();
        duties.spawn_on(resizer.map(|()| "the resizer"), &self.resizer_thread);
        duties.spawn_on(
            resizer::policy_status::run(cluster.clone(), index).map(|()| "the policies' status"),
            &self.resizer_thread,
        );
        duties.spawn_on(sampler.run().map(|()| "the usage sampler"), &self.resizer_thread);
        duties.spawn_on(post_events.map(|()| "the posting of Events"), &self.resizer_thread);
        if let Some(overhearing) = overhearing {
            duties.spawn_on(overhearing.map(|()| "the metering"), &self.resizer_thread);
        }
        self.writer.send_replace(Some(cluster));
        self.metrics.leader.set(1);

        // The Lease is renewed all through a shutdown, which ends when the resizer has saved what it learned.
        let ended = tokio::select! {
            why = elector.hold(tenure) => {
                tracing::warn!("no longer the leader: {why}");
                None
            }
            ended = duties.join_next() => ended,
        };
        self.metrics.leader.set(0);
        self.writer.send_replace(None);
        self.inlet.send_replace(None);
        metering.inspect(|metering| metering.end());
        tenure.end().await;
        duties.shutdown().await;
        self.pulse.rest();
        match ended.transpose()? {
            Some(duty) if !self.stop.is_cancelled() => bail!("{duty} stopped unexpectedly"),
            _ => Ok(()),
        }
    }
}
