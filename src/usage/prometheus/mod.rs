//! Prometheus as the source of usage. Each workload is backfilled once, and from then on only what is new is fetched.

mod backfill;
mod client;
mod names;
mod options;
mod past;
mod pod_owners;
mod query;
mod reader;
mod service;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{PARALLEL_READS, Reading, note_source, ticker};
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::index::Index;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::{BuiltIn, Uid};
use pod_owners::PodOwners;
use reader::{HISTORY_STEP, Reader};

pub use client::Prometheus;
pub use options::Connection;
pub use query::text as query_text;
pub use reader::Point;
pub use service::Service;

/// A workload that has fallen further behind than this is backfilled from where its record ends.
const LONGEST_CATCH_UP: Span = Span::minutes(30);

pub struct Source {
    pub prometheus: Prometheus,
    index: Arc<Index>,
    interval: Span,
    delay: Span,
    readings: mpsc::Sender<Reading>,
    /// How far each workload that has been backfilled has been read.
    positions: Mutex<HashMap<WorkloadKey, Time>>,
}

impl Source {
    pub fn new(
        prometheus: Prometheus,
        index: Arc<Index>,
        interval: Span,
        delay: Span,
        readings: mpsc::Sender<Reading>,
    ) -> Self {
        Self { prometheus, index, interval, delay, readings, positions: Mutex::default() }
    }

    pub async fn run(&self) {
        note_source(&self.index, self.reader("", self.horizon(), self.interval.min(HISTORY_STEP)).source());
        tokio::join!(self.backfill_newcomers(), self.follow());
    }

    /// The latest time for which Prometheus can be expected to have every sample.
    fn horizon(&self) -> Time {
        clock::now() - self.delay
    }

    fn reader(&self, namespace: &str, since: Time, step: Span) -> Reader<'_> {
        let cluster = self.index.cluster();
        let pod_owners =
            cluster.namespaces.get(namespace).map(|namespace_state| PodOwners::of(&cluster, namespace_state));
        Reader::new(&self.prometheus, namespace, pod_owners.unwrap_or_default(), (since, self.horizon()), step)
    }

    /// With the resizer gone, the sampler ends this source.
    async fn send(&self, reading: Reading) {
        self.readings.send(reading).await.ok();
    }

    async fn follow(&self) {
        let mut ticks = ticker(self.interval);
        loop {
            ticks.tick().await;
            let oldest = self.horizon() - self.interval - LONGEST_CATCH_UP;
            let mut namespaces = BTreeMap::<String, Vec<(Uid, Time)>>::new();
            self.positions.lock().retain(|key, position| {
                if *position >= oldest {
                    namespaces.entry(key.namespace.to_string()).or_default().push((key.uid.clone(), *position));
                }
                *position >= oldest
            });
            let reads = namespaces.into_iter().map(|(namespace, workloads)| self.read_news(namespace, workloads));
            stream::iter(reads).buffer_unordered(PARALLEL_READS).collect::<()>().await;
        }
    }

    async fn read_news(&self, namespace: String, workloads: Vec<(Uid, Time)>) {
        let Some(since) = workloads.iter().map(|(_, position)| *position).min() else { return };
        let mut reader = self.reader(&namespace, since, self.interval.min(HISTORY_STEP));
        while let Some(mut outcome) = reader.next_piece().await.transpose() {
            for (uid, position) in &workloads {
                let key = WorkloadKey { namespace: namespace.as_str().into(), uid: uid.clone() };
                let points = outcome.as_mut().map_err(|cause| cause.clone()).map(|piece| {
                    self.positions.lock().entry(key.clone()).and_modify(|own| *own = reader.position().max(*own));
                    piece.remove(uid).into_iter().flatten().filter(|point| point.at > *position).collect()
                });
                self.send(Reading::Recent(key, points)).await;
            }
            if outcome.is_err() {
                return;
            }
            note_source(&self.index, reader.source());
        }
    }
}

/// The usage of one workload, for a caller that has no cluster to ask about its pods.
pub async fn history_of(
    prometheus: &Prometheus,
    namespace: &str,
    (kind, name): (BuiltIn, &str),
    range: (Time, Time),
) -> Result<Vec<Point>, String> {
    let mut reader = Reader::new(prometheus, namespace, PodOwners::default().with(kind, name), range, HISTORY_STEP);
    reader.narrow_to([name].into_iter());
    let mut points = Vec::new();
    while let Some(piece) = reader.next_piece().await? {
        points.extend(piece.into_values().flatten());
    }
    Ok(points)
}

/// Reads the reply to a range query, and learns from it.
#[cfg(any(test, fuzzing))]
pub fn fuzz_reply(body: &[u8]) -> bool {
    use crate::base::resources::Resource;
    let Ok(client::Data { result }) = client::data_of(http::StatusCode::OK, body) else { return false };
    let (mut learned, now) = (crate::recommend::LearnedUsage::default(), Time(Span::days(30).0));
    for point in reader::points_of("pod", &result.iter().collect::<Vec<_>>(), Time(0), now) {
        Resource::ALL.into_iter().filter_map(|own| point.observation(own)).for_each(|own| learned.observe("app", own));
    }
    assert_eq!(crate::recommend::LearnedUsage::decode(&learned.encode()).as_ref(), Ok(&learned));
    let estimate = |resource| learned.estimate("app", resource, Default::default(), &Default::default(), now);
    Resource::ALL.map(estimate).iter().any(Option::is_some)
}
