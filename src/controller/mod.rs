//! The controller: runs the planner for each workload that needs it, and carries the plans out. Only the leader runs it.
//!
//! ```text
//! watches, usage, timers -> workqueue -> reconciler: plan::reconcile -> execution: API writes
//!                               ^                                          |
//!                               +----------- what the execution found -----------+
//! ```
//!
//! One task makes every plan, so that the cluster-wide caps need no lock, and executions run side by side. It never polls.

mod bypass;
mod context;
mod execution;
mod pod;
pub mod policy_status;
mod readings;
mod reconciler;
mod restarts;
mod stale_gauges;
mod workers;
mod workqueue;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::clock;
use crate::k8s::{Error, checkpoints, watch};
use crate::model::cluster_state::Touched;
use crate::plan::cluster_limits::Caps;
use crate::telemetry::health::Pulse;
use crate::usage::{Tap, Watchlist};
use reconciler::Reconciler;

pub use context::Context;

const START_RETRY: Duration = Duration::from_secs(2);
const SAVE_DEADLINE: Duration = Duration::from_secs(15);

/// Returns once it has been told to stop and has saved what it learned, or if an execution has panicked.
pub async fn run(
    context: Context,
    caps: Caps,
    writes_per_second: NonZeroU32,
    tap: Tap,
    pulse: Arc<Pulse>,
    stop: CancellationToken,
) {
    let Tap { watchlist, mut readings } = tap;
    let index = context.index.clone();
    context.metrics.usage_timestamp.set(clock::now().0);
    let start = async {
        index.synced().await;
        loop {
            match read_stored_state(&context, caps, writes_per_second, &watchlist).await {
                Ok(reconciler) => break reconciler,
                Err(error) => tracing::warn!(
                    %error,
                    "cannot read the WorkloadSizes and UsageCheckpoints, so the controller waits; `podfit doctor` says why"
                ),
            }
            tokio::time::sleep(clock::jittered(START_RETRY)).await;
        }
    };
    let Some(mut reconciler) = stop.run_until_cancelled(start).await else { return };
    let (touches, mut beats) = (index.touches(), tokio::time::interval(Pulse::INTERVAL));
    let mut gauge_turns = tokio::time::interval(stale_gauges::PAUSE);
    reconciler.touch(Touched::Everything);
    loop {
        pulse.beat();
        reconciler.reconcile_some();
        reconciler.context.metrics.workqueue_depth.set((reconciler.queue.depth() + reconciler.executions.len()) as i64);
        let now = clock::instant();
        let has_work = reconciler.has_work(now);
        tokio::select! {
            () = stop.cancelled() => break,
            touched = touches.next() => touched.into_iter().for_each(|touched| reconciler.touch(touched)),
            Some(reading) = readings.recv() => reconciler.take(reading),
            Some(ended) = reconciler.executions.join_next() => match ended {
                Ok((key, report)) => reconciler.finish(&key, report),
                Err(_) => return,
            },
            () = reconciler.queue.next_timer(now) => {}
            _ = beats.tick() => {}
            _ = gauge_turns.tick(), if !reconciler.stale_gauges.is_empty() => {
                reconciler.refresh_some_gauges();
                gauge_turns.reset();
            }
            () = tokio::task::yield_now(), if has_work => {}
        }
        reconciler.release_throttled();
    }
    if tokio::time::timeout(SAVE_DEADLINE, reconciler.save_all()).await.is_err() {
        tracing::warn!("stopped before all learned usage was saved");
    }
}

/// A watch may not yet have brought what the last leader saved as it stopped, so this reads it afresh.
async fn read_stored_state(
    context: &Context,
    caps: Caps,
    writes_per_second: NonZeroU32,
    watchlist: &Watchlist,
) -> Result<Reconciler, Error> {
    watch::refresh_workload_sizes(&context.api_server, &context.index).await?;
    let mut reconciler = Reconciler::new(context.clone(), caps, writes_per_second, watchlist.clone());
    checkpoints::for_each(&context.api_server, None, |checkpoint| reconciler.load_checkpoint(checkpoint)).await?;
    Ok(reconciler)
}
