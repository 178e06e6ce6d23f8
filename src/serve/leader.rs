//! What only the Lease holder runs. Each tenure starts from nothing but what the cluster has stored.

use std::sync::Arc;

use anyhow::bail;
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Options;
use crate::agent_api::Inlet;
use crate::chargeback::Chargeback;
use crate::controller;
use crate::index::Index;
use crate::k8s::ApiServer;
use crate::k8s::events::Events;
use crate::k8s::lease::Elector;
use crate::k8s::write_fence::WriteFence;
use crate::telemetry::Metrics;
use crate::telemetry::health::Pulse;
use crate::usage::Sampler;

pub struct Candidate {
    pub options: Arc<Options>,
    pub config: kube::Config,
    pub api_server: ApiServer,
    pub index: Arc<Index>,
    pub metrics: Arc<Metrics>,
    pub pulse: Arc<Pulse>,
    /// Lends the means to write to tasks that run on every replica.
    pub writer: watch::Sender<Option<ApiServer>>,
    /// Lends a way to the controller, for what node agents report.
    pub inlet: watch::Sender<Inlet>,
    pub chargeback: Option<Chargeback>,
    pub stop: CancellationToken,
    /// Where the duties run. The Lease is kept from elsewhere, so that they cannot delay it.
    pub controller_thread: Handle,
}

impl Candidate {
    /// Returns once it has been told to stop and has released the Lease, or if one of the leader's tasks has died.
    pub async fn run(self, mut elector: Elector) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        self.stop.run_until_cancelled(self.index.synced()).await;
        while outcome.is_ok() && !self.stop.is_cancelled() {
            if let Some(write_fence) = self.stop.run_until_cancelled(elector.acquire()).await {
                outcome = self.lead(&mut elector, &write_fence).await;
            }
        }
        elector.release().await;
        if let Some(chargeback) = &self.chargeback {
            chargeback.flush().await;
        }
        outcome
    }

    async fn lead(&self, elector: &mut Elector, write_fence: &WriteFence) -> anyhow::Result<()> {
        let (api_server, index) = (self.api_server.during(write_fence.clone()), self.index.clone());
        let (events, post_events) = Events::new(api_server.clone());
        let (sampler, mut tap) =
            Sampler::new(&self.options.usage, self.config.clone(), api_server.clone(), index.clone())?;
        let metering = self
            .chargeback
            .as_ref()
            .map(|chargeback| chargeback.begin(index.clone(), write_fence.clone(), elector.handover()));
        let overhearing = metering.clone().map(|metering| metering.overhear(&mut tap.readings));
        let context = controller::Context::new(api_server.clone(), index.clone(), events, self.metrics.clone());
        let (caps, pace) = (self.options.caps(), self.options.max_writes_per_second);
        let reconciler = controller::run(context, caps, pace, tap, self.pulse.clone(), self.stop.clone());

        self.inlet.send_replace(Some(sampler.inlet()));
        let mut duties = JoinSet::new();
        duties.spawn_on(reconciler.map(|()| "the controller"), &self.controller_thread);
        duties.spawn_on(
            controller::policy_status::run(api_server.clone(), index).map(|()| "the policies' status"),
            &self.controller_thread,
        );
        duties.spawn_on(sampler.run().map(|()| "the usage sampler"), &self.controller_thread);
        duties.spawn_on(post_events.map(|()| "the posting of Events"), &self.controller_thread);
        if let Some(overhearing) = overhearing {
            duties.spawn_on(overhearing.map(|()| "the metering"), &self.controller_thread);
        }
        self.writer.send_replace(Some(api_server));
        self.metrics.leader.set(1);

        // The Lease is renewed all through a shutdown, which ends when the controller has saved what it learned.
        let ended = tokio::select! {
            why = elector.hold(write_fence) => {
                tracing::warn!("no longer the leader: {why}");
                None
            }
            ended = duties.join_next() => ended,
        };
        self.metrics.leader.set(0);
        self.writer.send_replace(None);
        self.inlet.send_replace(None);
        metering.inspect(|metering| metering.end());
        write_fence.end().await;
        duties.shutdown().await;
        self.metrics.workqueue_depth.set(0);
        self.metrics.workloads.clear();
        self.pulse.rest();
        match ended.transpose()? {
            Some(duty) if !self.stop.is_cancelled() => bail!("{duty} stopped unexpectedly"),
            _ => Ok(()),
        }
    }
}
