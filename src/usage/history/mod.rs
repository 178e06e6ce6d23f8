//! Sources that know the past, and all that is the same for any of them.
//!
//! A [`HistorySource`] only fetches points by pod name. `reader` walks a range of time in pieces that the source can
//! bear, and `pod_owners` finds the workload of each pod, even of one that is long gone. In the server, `backfill`
//! learns each new workload's past once, and `follower` then fetches only what is new. Commands use `read_once`.

mod backfill;
mod follower;
mod pod_groups;
mod pod_names;
mod pod_owners;
mod read_once;
mod reader;

use std::collections::{BTreeMap, HashMap};

use futures::future::BoxFuture;
use smol_str::SmolStr;

use super::Point;
use crate::api::policy::Groups;
use crate::api::workload_size::UsageSource;
use crate::base::schedule::{Span, Time};

pub use follower::{Follower, Store};
pub use pod_names::workload_of_pod;
pub use read_once::{learn, points_of_workload};

/// Fewer scheduler periods than this say nothing about throttling.
pub const LEAST_PERIODS: u32 = 10;

pub trait HistorySource: Send + Sync {
    /// What a WorkloadSize says about usage that was read with this step and CPU window.
    fn describe(&self, step: Span, cpu_window: Span) -> UsageSource;

    /// What to check if it has no usage for pods that have run.
    fn advice_if_empty(&self) -> &'static str;

    /// A partial result may lack the very peak that matters, so it must be an error.
    fn usage<'a>(&'a self, query: &'a RangeQuery<'a>) -> BoxFuture<'a, Result<RangeUsage, Error>>;

    /// The owners that a namespace's pods, ReplicaSets and Jobs had in the `span` before `until`. A source that does not
    /// know returns none, and past pods are then matched by their names.
    fn owners<'a>(
        &'a self,
        namespace: &'a str,
        span: Span,
        until: Time,
    ) -> BoxFuture<'a, Result<Vec<Ownership>, Error>>;

    /// What tells the groups of the pods in that range. A source that does not know returns nothing.
    fn groups<'a>(&'a self, _query: &'a RangeQuery<'a>, _by: &'a Groups) -> BoxFuture<'a, Result<PastGroups, Error>> {
        Box::pin(async { Ok(PastGroups::default()) })
    }
}

#[derive(Default)]
pub struct PastGroups {
    pub nodes_of_pods: HashMap<String, String>,
    pub keys_of_nodes: HashMap<String, SmolStr>,
    /// By pod, the label's value at each step. `None` for a step in which it had two.
    pub labels: HashMap<String, HashMap<Time, Option<SmolStr>>>,
}

/// Asks for each container's usage in the steps that end at `first`, `first + step` and so on up to `last`.
pub struct RangeQuery<'a> {
    pub namespace: &'a str,
    /// If given, the source may leave out the pods whose names begin with none of these.
    pub pod_prefixes: Option<&'a [String]>,
    pub first: Time,
    pub last: Time,
    /// Memory is its peak within the step.
    pub step: Span,
    /// CPU is its average over this long.
    pub cpu_window: Span,
    /// If not, the source may leave out how many scrapes each step has, which matters only for the runs of a Job.
    pub needs_scrapes: bool,
}

pub struct RangeUsage {
    /// By the name of the pod.
    pub points: BTreeMap<String, Vec<Point>>,
    /// The one that was asked for, or a wider one if the source's samples are too far apart for that.
    pub cpu_window: Span,
}

/// A kind and a name.
pub type KindAndName = (String, String);

pub struct Ownership {
    pub object: KindAndName,
    pub owner: KindAndName,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A shorter range of time may work.
    #[error("{0}")]
    TooMuch(String),
    #[error("{0}")]
    Failed(String),
}
