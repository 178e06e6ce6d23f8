//! Learns from the history that Prometheus has of workloads that are new to this process. The resizer gets the result
//! whole, so it never sizes from a history that stops days ago.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::Source;
use super::reader::HISTORY_STEP;
use crate::api::workload_size::Status;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::model::cluster_state::WorkloadKey;
use crate::model::controller::Controller;
use crate::model::meta::{BuiltIn, ObjectId};
use crate::model::namespace_state::NamespaceState;
use crate::recommend::{LONGEST_HISTORY, LearnedUsage};
use crate::usage::{Reading, ticker};

const PARALLEL_NAMESPACES: usize = 4;
/// How often the index is checked for workloads that are new.
const LOOK_EVERY: Span = Span::seconds(5);
const LONGEST_RETRY: Span = Span::minutes(5);
/// Workloads that lack less than this are read apart from the others, and first.
const SHORT_GAP: Span = Span::days(1);

struct Newcomer {
    id: ObjectId,
    /// What was learned from Prometheus before, if anything.
    learned: LearnedUsage,
    since: Time,
}

impl Newcomer {
    fn of(controller: &Controller, status: &Status, oldest: Time) -> Self {
        let learned =
            LearnedUsage::decode(&status.usage).ok().filter(|stored| stored.is_backfilled).unwrap_or_default();
        // A Job has no past, and there may be a new one every minute.
        let job = controller.detail.as_ref().filter(|_| controller.id.built_in() == Some(BuiltIn::Job));
        let since = learned.newest().or(job.map(|job| job.created)).map_or(oldest, |since| since.max(oldest));
        Self { id: controller.id.clone(), learned, since }
    }
}

/// The workloads with a record, which shows that the resizer looks after them.
fn recorded<'a>(
    namespace: &'a str,
    namespace_state: &'a NamespaceState,
) -> impl Iterator<Item = (WorkloadKey, &'a Controller, &'a Status)> {
    namespace_state.workload_sizes.values().filter_map(|workload_size| {
        let key = WorkloadKey { namespace: namespace.into(), uid: workload_size.workload.clone() };
        Some((key, namespace_state.controller(&workload_size.workload)?, workload_size.status.as_ref().ok()?))
    })
}

impl Source {
    pub(super) async fn backfill_newcomers(&self) {
        let (mut ticks, mut running) = (ticker(self.interval.min(LOOK_EVERY)), FuturesUnordered::new());
        // For each namespace, its failures in a row and when to try again.
        let (mut busy, mut setbacks) = (HashSet::new(), HashMap::<String, (u32, Time)>::new());
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Some(ended) = running.next() => {
                    let (namespace, outcome): (String, Result<(), String>) = ended;
                    busy.remove(&namespace);
                    let failures = setbacks.remove(&namespace).map_or(1, |(failures, _)| failures + 1);
                    if let Err(cause) = outcome {
                        tracing::warn!(namespace, cause, "cannot read history");
                        let retry_at = clock::now() + LOOK_EVERY.backoff(failures, LONGEST_RETRY);
                        setbacks.insert(namespace, (failures, retry_at));
                    }
                }
            }
            let waiting = self.namespaces_with_newcomers();
            setbacks.retain(|namespace, _| waiting.contains(namespace));
            for namespace in waiting {
                let may_try = setbacks.get(&namespace).is_none_or(|(_, retry_at)| *retry_at <= clock::now());
                if may_try && busy.len() < PARALLEL_NAMESPACES && busy.insert(namespace.clone()) {
                    running.push(self.backfill(namespace));
                }
            }
        }
    }

    /// Also forgets the workloads that are gone.
    fn namespaces_with_newcomers(&self) -> HashSet<String> {
        let cluster = self.index.cluster();
        let keys = cluster
            .opted_in()
            .flat_map(|(namespace, namespace_state)| recorded(namespace, namespace_state).map(|(key, ..)| key));
        let keys: HashSet<WorkloadKey> = keys.collect();
        let mut positions = self.positions.lock();
        positions.retain(|key, _| keys.contains(key));
        keys.into_iter().filter(|key| !positions.contains_key(key)).map(|key| key.namespace.into()).collect()
    }

    fn newcomers_in(&self, namespace: &str) -> Vec<Newcomer> {
        let (cluster, oldest) = (self.index.cluster(), self.horizon() - LONGEST_HISTORY);
        let all = cluster
            .namespaces
            .get(namespace)
            .into_iter()
            .flat_map(|namespace_state| recorded(namespace, namespace_state));
        let new = all.filter(|(key, ..)| !self.positions.lock().contains_key(key));
        new.map(|(_, controller, status)| Newcomer::of(controller, status, oldest)).collect()
    }

    async fn backfill(&self, namespace: String) -> (String, Result<(), String>) {
        let is_short = |own: &Newcomer| self.horizon() - own.since < SHORT_GAP;
        let (short, long): (Vec<_>, Vec<_>) = self.newcomers_in(&namespace).into_iter().partition(is_short);
        let mut failure = None;
        for mut batch in [short, long] {
            let outcome = self.learn(&namespace, &mut batch).await;
            for Newcomer { id, learned, since } in batch {
                let key = WorkloadKey { namespace: namespace.as_str().into(), uid: id.uid.clone() };
                self.send(Reading::History(key.clone(), outcome.clone().map(|_| learned))).await;
                self.positions.lock().extend(outcome.as_ref().ok().map(|position| (key, since.max(*position))));
            }
            failure = failure.or(outcome.err());
        }
        (namespace, failure.map_or(Ok(()), Err))
    }

    /// Returns how far it has read.
    async fn learn(&self, namespace: &str, batch: &mut [Newcomer]) -> Result<Time, String> {
        let Some(since) = batch.iter().map(|own| own.since).min() else { return Ok(self.horizon()) };
        let mut reader = self.reader(namespace, since, HISTORY_STEP);
        reader.narrow_if_few(&batch.iter().map(|own| &own.id).collect::<Vec<_>>());
        while let Some(mut piece) = reader.next_piece().await? {
            tokio::task::block_in_place(|| {
                for Newcomer { id, learned, since } in &mut *batch {
                    for point in piece.remove(&id.uid).iter().flatten().filter(|point| point.at > *since) {
                        point.teach(learned);
                    }
                }
            });
        }
        Ok(reader.position())
    }
}
