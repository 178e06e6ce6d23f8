//! What a report is made from: one reading of the cluster, each workload's usage, and what could not be read. The
//! command gathers all of it first, so that building the report needs no I/O.

use serde::Serialize;

use super::by::By;
use super::namespaces::Namespaces;
use super::prices::Prices;
use super::workload::NamedWorkload;
use crate::base::schedule::Time;
use crate::model::cluster_state::ClusterState;
use crate::model::watched_kind::WatchedKind;
use crate::plan::observed::WorkloadState;

pub struct Inputs<'a> {
    /// The kube context's.
    pub name: &'a str,
    pub cluster: &'a ClusterState,
    pub namespaces: &'a Namespaces,
    pub now: Time,
    pub prices: Prices,
    pub by: &'a By,
    /// In order of namespace and name.
    pub workloads: Vec<WorkloadUsage<'a>>,
    /// The metric store that was read, and its name.
    pub store: Option<(Source, &'a str)>,
    /// Why a store that was found went unused.
    pub unused_store: Option<&'a str>,
    /// Why live usage could not be sampled.
    pub sampling_error: Option<&'a str>,
    /// The kinds that the user may not list.
    pub unreadable: &'a [WatchedKind],
}

pub struct WorkloadUsage<'a> {
    pub workload: &'a NamedWorkload,
    /// `None` if no usage was found.
    pub source: Option<Source>,
    pub state: &'a WorkloadState,
    /// The share of the time for which a CronJob's pods exist, if its Jobs tell.
    pub share_of_time: Option<f64>,
}

/// Where a workload's usage came from. The names are part of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Source {
    Prometheus,
    Datadog,
    /// What the controller has learned and stored.
    #[serde(rename = "Record")]
    Checkpoint,
    /// One sample, taken by the command.
    Live,
    /// Made up for the demo.
    Generated,
}
