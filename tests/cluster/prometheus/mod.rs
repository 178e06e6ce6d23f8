//! Usage from a real Prometheus. The tests named `victoria_metrics` are the same ones against that store.

mod backfill;
mod backtest;
mod guardrails;
pub mod history;
mod live;
pub mod server;
pub mod victoria_metrics;

use crate::support::podfit::Turn;
use crate::support::prelude::*;

/// A podfit that reads usage from there.
fn start_podfit(turn: Turn, url: &str, flags: &[&str]) -> Podfit {
    turn.start_with_flags(&lab::kubeconfig(), &[&["--prometheus-url", url], flags].concat())
}

/// What is recommended for `app`, in millicores and Mi, with zero for nothing.
pub fn recommended(workload: &Workload) -> (i64, i64) {
    let status = workload.status();
    let request = |resource: &str| thousandths(&status["recommendation"]["app"][resource]["request"]);
    (request("cpu"), request("memory") / (1000 << 20))
}
