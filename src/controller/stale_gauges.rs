//! The workloads whose gauges a reconcile may have left out of date. Working their figures out costs more than the
//! reconcile did, so it is done afterwards and a little at a time, and a revert never waits for more than one batch.

use std::time::Duration;

use foldhash::HashSet;

use crate::base::fair::FairQueue;
use crate::model::cluster_state::WorkloadKey;

/// The workloads that are brought up to date after each pause.
const BATCH: usize = 16;
pub const PAUSE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct StaleGauges {
    turns: FairQueue<WorkloadKey>,
    members: HashSet<WorkloadKey>,
}

impl StaleGauges {
    pub fn add(&mut self, key: &WorkloadKey) {
        if self.members.insert(key.clone()) {
            self.turns.push(&key.namespace, key.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn take_batch(&mut self) -> Vec<WorkloadKey> {
        let batch: Vec<WorkloadKey> = std::iter::from_fn(|| self.turns.pop(|_| true)).take(BATCH).collect();
        for key in &batch {
            self.members.remove(key);
        }
        batch
    }
}
