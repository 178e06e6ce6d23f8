//! What makes `auto` safe to leave alone, on a real kubelet: canaries, reverts, OOM recovery, boosts and disruptions.

pub mod actor;
mod boost;
mod canary;
mod disruption;
pub mod evidence;
mod neighbours;
mod oom;
mod other_writers;
mod pressure;
mod reverts;
mod stuck;
pub mod trace;

use crate::support::prelude::*;

/// `spec` with a canary of that share of the pods, observed for that long.
fn observed(spec: Value, percent: u32, time: &str) -> Value {
    with(spec, json!({"pacing": {"canaryPercent": percent, "observe": time}}))
}

/// The node's allocatable millicores, and Mi.
fn allocatable() -> (i64, i64) {
    let node = api::list(&api::collection("Node", "")).remove(0);
    let amount = |resource: &str| thousandths(&node["status"]["allocatable"][resource]);
    (amount("cpu"), amount("memory") / (1000 << 20))
}
