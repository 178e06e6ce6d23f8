//! Measures the CPU and memory that the pods of opted-in namespaces use, and sends it to the controller as
//! [`Reading`]s.
//!
//! ```text
//! metrics.k8s.io ─┬─ live::LiveSource ─────── sampler ───────────────────┐
//! the kubelets ───┘                                                      ├─> Reading ─> controller
//! Prometheus ─────┬─ history::HistorySource ─ history::Follower ─────────┘
//! Datadog ────────┘
//! ```
//!
//! A live source knows only what pods use now. A history source also knows the past, so a new workload gets a
//! recommendation at once. If there is a history source, podfit reads nothing else, unless that is set to give only the
//! past. Otherwise it takes the first live source that the cluster has. Either kind fails for one namespace at a time,
//! and the other namespaces go on.
//!
//! # Adding a source
//!
//! - A live one: implement [`live::LiveSource`] in a file under `live/`, and add it to [`live::sources`] in order of
//!   preference. The server and `podfit report` both read that list.
//! - A history one: implement [`history::HistorySource`], as `datadog/source.rs` does. It only has to fetch points by
//!   pod name, with their throttling. Backfill, retries, splitting large queries and finding each pod's workload are in
//!   `history`, and bounded requests and rate limits in `exchange` and `turns`.
//!   1. For the server, add its flags to `options` and the chart, and return it from `Options::store`, which
//!      also decides between two that are configured. Guardrails stay with Prometheus.
//!   2. For the commands, construct it in `cli/usage.rs` and `cli/backtest/mod.rs`, and give it a name for the report in
//!      `report::inputs::Source`.
//!   3. Describe it in docs/usage.md.

mod context_name;
pub mod datadog;
mod exchange;
mod guardrails;
pub mod history;
mod live;
mod options;
pub mod prometheus;
mod reading;
pub mod sample_once;
mod sampler;
mod turns;

use tokio::time::{Interval, MissedTickBehavior};

use crate::api::workload_size::UsageSource;
use crate::base::schedule::Span;
use crate::index::Index;

pub use options::Options;
pub use reading::{Measure, NodeUsage, Point, Reading, Sample};
pub use sampler::{Sampler, Tap, Watchlist};

/// How many nodes, namespaces or queries are read at once.
const PARALLEL_READS: usize = 8;

/// Each WorkloadSize takes the source up when it is next saved, so no workload needs a reconcile for it.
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
