//! Reads one workload's usage from a metric store, and turns it into the same rows that a usage file gives.

use anyhow::{anyhow, ensure};

use super::trace::Trace;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::cli::connect::built_in_kind;
use crate::clock;
use crate::model::meta::BuiltIn;
use crate::recommend::replay::Row;
use crate::usage::history::{HistorySource, points_of_workload};

#[derive(Clone)]
pub struct Workload(BuiltIn, String);

/// Reads `statefulset/db`, or `web` for a Deployment.
pub fn workload(text: &str) -> Result<Workload, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or(("deployment", text));
    match built_in_kind(kind) {
        Some(kind) if !name.is_empty() => Ok(Workload(kind, name.into())),
        _ => Err("write KIND/NAME, with deployment, statefulset, daemonset, replicaset, cronjob or job"),
    }
}

/// Each container is a series of its own, with a row for each replica at each step.
pub fn read(
    store: &dyn HistorySource,
    namespace: &str,
    Workload(kind, name): &Workload,
    since: Span,
) -> anyhow::Result<Trace> {
    let now = clock::now();
    let reading = points_of_workload(store, namespace, (*kind, name), (now - since.min(Span(now.0)), now));
    let points = tokio::runtime::Runtime::new()?.block_on(reading).map_err(|cause| anyhow!(cause))?;
    ensure!(
        !points.is_empty(),
        "the store has no usage for the pods of {} {name} in the namespace {namespace} in the last {since}; {}",
        kind.names().1,
        store.advice_if_empty()
    );
    let mut trace = Trace::default();
    for point in &points {
        let usage =
            PerResource::from_fn(|resource| Some(point.observation(resource)?.usage).filter(|usage| usage.is_finite()));
        let series = format!("{namespace}/{name}/{}", point.container);
        trace.push(&series, Row { at: point.at, usage }).map_err(|cause| anyhow!(cause))?;
    }
    Ok(trace)
}
