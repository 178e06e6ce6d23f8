//! How far podfit has come with a workload in fact, for the page that shows it beside what podfit would do.

use serde::Serialize;

use super::explain::explain;
use crate::api::policy::Mode;
use crate::api::workload_size::{HistoryEntry, Phase};
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::plan::observed::WorkloadState;
use crate::plan::workload::with_workload;

#[derive(Serialize)]
pub struct Progress {
    mode: Mode,
    phase: Phase,
    /// How many of its pods have podfit's size, such as `2/3`.
    pods: String,
    next: Vec<String>,
    history: Vec<HistoryEntry>,
}

impl Progress {
    /// `None` if its WorkloadSize cannot be read.
    pub fn of(cluster: &ClusterState, key: &WorkloadKey, observed: &WorkloadState, now: Time) -> Option<Self> {
        with_workload(cluster, key, |workload| {
            let (explanation, stored) = (explain(workload, observed, now).ok()?, workload.stored().ok()?);
            Some(Self {
                mode: explanation.mode,
                phase: explanation.phase,
                pods: stored.map(|status| status.summary.pods.to_string()).unwrap_or_default(),
                next: explanation.next,
                history: stored.map(|status| status.history.to_vec()).unwrap_or_default(),
            })
        })?
    }
}
