//! Keeps the controller supplied from a history source. Each workload is backfilled once, and from then on one query
//! for each namespace fetches what is new, unless the store is only for history.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::HistorySource;
use super::pod_owners::PodOwners;
use super::reader::{HISTORY_STEP, Reader};
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::index::Index;
use crate::model::cluster_state::WorkloadKey;
use crate::usage::{PARALLEL_READS, Reading, note_source, ticker};

/// A workload that has fallen further behind than this is backfilled again, from where its stored usage ends.
const LONGEST_CATCH_UP: Span = Span::minutes(30);

/// A history source, and how the server is to use it.
pub struct Store {
    pub source: Arc<dyn HistorySource>,
    /// How long a sample may take to reach it.
    pub delay: Span,
    /// Whether what is new comes from a live source instead.
    pub is_history_only: bool,
}

pub struct Follower {
    pub store: Store,
    pub(super) index: Arc<Index>,
    pub(super) interval: Span,
    readings: mpsc::Sender<Reading>,
    /// How far each workload that has been backfilled has been read.
    pub(super) positions: Mutex<HashMap<WorkloadKey, Time>>,
    /// What each workload needed when its backfill began.
    pub(super) extras: Mutex<HashMap<WorkloadKey, Vec<Extra>>>,
}

/// What only some workloads need to have learned.
#[derive(PartialEq)]
pub(super) enum Extra {
    TotalDemand,
    Groups(String),
    /// An injected container, which is learned only once a policy names it.
    Sidecar(String),
}

impl Follower {
    pub fn new(store: Store, index: Arc<Index>, interval: Span, readings: mpsc::Sender<Reading>) -> Self {
        Self { store, index, interval, readings, positions: Mutex::default(), extras: Mutex::default() }
    }

    /// Never returns.
    pub async fn run(&self) {
        if self.store.is_history_only {
            return self.backfill_new_workloads().await;
        }
        note_source(&self.index, self.reader("", self.horizon(), self.step()).describe());
        tokio::join!(self.backfill_new_workloads(), self.follow());
    }

    fn step(&self) -> Span {
        self.interval.min(HISTORY_STEP)
    }

    /// The latest time for which the source can be expected to have every sample.
    pub(super) fn horizon(&self) -> Time {
        clock::now() - self.store.delay
    }

    pub(super) fn reader(&self, namespace: &str, since: Time, step: Span) -> Reader<'_> {
        let pod_owners = PodOwners::of(&self.index.cluster(), namespace);
        Reader::new(&*self.store.source, namespace, pod_owners, (since, self.horizon()), step)
    }

    /// An error is ignored: once the controller is gone, the sampler ends this task.
    pub(super) async fn send(&self, reading: Reading) {
        self.readings.send(reading).await.ok();
    }

    async fn follow(&self) {
        let mut ticks = ticker(self.interval);
        loop {
            ticks.tick().await;
            let namespaces = self.workloads_to_follow().into_iter();
            let reads = namespaces.map(|(namespace, workloads)| self.read_recent(namespace, workloads));
            stream::iter(reads).buffer_unordered(PARALLEL_READS).collect::<()>().await;
        }
    }

    /// By namespace, with their positions. One that is too far behind loses its position, which backfill notices.
    fn workloads_to_follow(&self) -> BTreeMap<String, Vec<(WorkloadKey, Time)>> {
        let oldest = self.horizon() - self.interval - LONGEST_CATCH_UP;
        let mut positions = self.positions.lock();
        positions.retain(|_, position| *position >= oldest);
        let mut namespaces = BTreeMap::<String, Vec<_>>::new();
        for (key, position) in positions.iter() {
            namespaces.entry(key.namespace.to_string()).or_default().push((key.clone(), *position));
        }
        namespaces
    }

    async fn read_recent(&self, namespace: String, workloads: Vec<(WorkloadKey, Time)>) {
        let Some(since) = workloads.iter().map(|(_, position)| *position).min() else { return };
        let mut reader = self.reader(&namespace, since, self.step());
        loop {
            let mut piece = match reader.next_piece().await {
                Ok(Some(piece)) => piece,
                Ok(None) => return,
                Err(error) => {
                    for (key, _) in workloads {
                        self.send(Reading::Recent(key, Err(error.to_string()))).await;
                    }
                    return;
                }
            };
            for (key, already_read) in &workloads {
                if let Some(position) = self.positions.lock().get_mut(key) {
                    *position = reader.position().max(*position);
                }
                let mut points = piece.remove(&key.uid).unwrap_or_default();
                points.retain(|point| point.at > *already_read);
                self.send(Reading::Recent(key.clone(), Ok(points))).await;
            }
            note_source(&self.index, reader.describe());
        }
    }
}
