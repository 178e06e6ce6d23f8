//! Learns the past of each workload that is new to this process, up to 14 days of it.
//!
//! The controller gets the result whole, so it never sizes from a history that stops days ago. A workload that was
//! backfilled before a restart is read only from where its stored usage ends.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::oneshot;

use super::follower::Extra;
use super::pod_groups::PodGroups;
use super::reader::HISTORY_STEP;
use super::{Error, Follower};
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::controller::Controller;
use crate::model::meta::{BuiltIn, ObjectId};
use crate::model::namespace_state::NamespaceState;
use crate::model::workload_size::workload_size_name;
use crate::plan::workload::settings_of;
use crate::recommend::{LONGEST_HISTORY, LearnedUsage};
use crate::usage::reading::teach_all;
use crate::usage::{Reading, ticker};

const PARALLEL_NAMESPACES: usize = 4;
/// How often the index is checked for workloads that are new.
const CHECK_EVERY: Span = Span::seconds(5);
const LONGEST_RETRY: Span = Span::minutes(5);
/// Workloads that lack less than this are read apart from the others, and first.
const SHORT_GAP: Span = Span::days(1);

struct NewWorkload {
    key: WorkloadKey,
    id: ObjectId,
    /// What an earlier backfill has learned, if anything.
    learned: LearnedUsage,
    /// Where the history that it lacks begins.
    since: Time,
}

impl NewWorkload {
    fn new(key: WorkloadKey, controller: &Controller, oldest: Time) -> Self {
        let since = match &controller.detail {
            // A Job has no past, and there may be a new one every minute.
            Some(job) if controller.id.built_in() == Some(BuiltIn::Job) => job.created.max(oldest),
            _ => oldest,
        };
        Self { key, id: controller.id.clone(), learned: LearnedUsage::default(), since }
    }

    /// Usage that came from a live source alone is no place to resume from, since the history may reach further back. Nor is
    /// usage from before an HPA, groups or a named sidecar.
    fn resume_from(&mut self, stored: LearnedUsage, extras: &[Extra], oldest: Time) {
        let has_extra = |extra: &Extra| match extra {
            Extra::TotalDemand => {
                stored.total_demand.as_ref().is_some_and(|demand| demand.coverage.observed() >= SHORT_GAP)
            }
            Extra::Groups(by) => stored.has_backfilled_groups(by),
            Extra::Sidecar(name) => stored.coverage(name, Resource::Memory).observed() >= SHORT_GAP,
        };
        if stored.is_backfilled && extras.iter().all(has_extra) {
            self.since = stored.newest().map_or(self.since, |newest| newest.max(oldest));
            self.learned = stored;
        }
    }
}

struct Backoff {
    failures: u32,
    retry_at: Time,
}

/// The workloads with a WorkloadSize that can be read, which shows that the controller looks after them.
fn managed_workloads<'a>(
    namespace: &'a str,
    namespace_state: &'a NamespaceState,
) -> impl Iterator<Item = (WorkloadKey, &'a Controller)> {
    let readable = namespace_state.workload_sizes.values().filter(|workload_size| workload_size.status.is_ok());
    readable.filter_map(|workload_size| {
        let key = WorkloadKey { namespace: namespace.into(), uid: workload_size.workload.uid.clone() };
        Some((key, namespace_state.controller(&workload_size.workload.uid)?))
    })
}

fn extras_of(cluster: &ClusterState, key: &WorkloadKey) -> Vec<Extra> {
    let status = cluster.namespaces.get(&key.namespace).and_then(|namespace| {
        namespace.workload_sizes.get(&workload_size_name(&namespace.controller(&key.uid)?.id))?.status.as_ref().ok()
    });
    let Some(status) = status else { return Vec::new() };
    let newest =
        cluster.namespaces[&key.namespace].pods_of(&key.uid).last().and_then(|pod| pod.resources.as_deref().ok());
    let names = newest.into_iter().flat_map(|pod| pod.long_running()).map(|container| container.name.as_str());
    let is_named = |name: &&str| {
        settings_of(cluster, key, |settings| settings.named_containers().any(|named| named == *name)) == Some(true)
    };
    let sidecars = names.filter(|name| status.declared.containers.get(name).is_none()).filter(is_named);
    let mut extras: Vec<Extra> = sidecars.map(|name| Extra::Sidecar(name.into())).collect();
    match &status.grouped_by {
        Some(by) => extras.push(Extra::Groups(by.to_string())),
        None => extras.extend((!status.hpas.is_empty()).then_some(Extra::TotalDemand)),
    }
    extras
}

impl Follower {
    /// Never returns.
    pub(super) async fn backfill_new_workloads(&self) {
        let mut ticks = ticker(self.interval.min(CHECK_EVERY));
        let mut running = FuturesUnordered::new();
        let mut busy = HashSet::new();
        let mut backoffs = HashMap::<String, Backoff>::new();
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Some(ended) = running.next() => {
                    let (namespace, outcome): (String, Result<(), Error>) = ended;
                    busy.remove(&namespace);
                    let failures = backoffs.remove(&namespace).map_or(1, |backoff| backoff.failures + 1);
                    if let Err(error) = outcome {
                        tracing::warn!(namespace, cause = error.to_string(), "cannot read history");
                        let retry_at = clock::now() + CHECK_EVERY.backoff(failures, LONGEST_RETRY);
                        backoffs.insert(namespace, Backoff { failures, retry_at });
                    }
                }
            }
            let waiting = self.namespaces_with_new_workloads();
            backoffs.retain(|namespace, _| waiting.contains(namespace));
            for namespace in waiting {
                let may_try = backoffs.get(&namespace).is_none_or(|backoff| backoff.retry_at <= clock::now());
                if may_try && busy.len() < PARALLEL_NAMESPACES && busy.insert(namespace.clone()) {
                    running.push(async move {
                        let outcome = self.backfill(&namespace).await;
                        (namespace, outcome)
                    });
                }
            }
        }
    }

    /// Also forgets the workloads that are gone, and those that have just come to need more.
    fn namespaces_with_new_workloads(&self) -> HashSet<String> {
        let cluster = self.index.cluster();
        let workloads = cluster.opted_in().flat_map(|(name, namespace_state)| managed_workloads(name, namespace_state));
        let keys: HashSet<WorkloadKey> = workloads.map(|(key, _)| key).collect();
        let mut positions = self.positions.lock();
        let mut read_for = self.extras.lock();
        read_for.retain(|key, _| keys.contains(key));
        positions.retain(|key, _| {
            let was_read = |extra| read_for.get(key).is_some_and(|read| read.contains(extra));
            keys.contains(key) && extras_of(&cluster, key).iter().all(was_read)
        });
        keys.into_iter().filter(|key| !positions.contains_key(key)).map(|key| key.namespace.into()).collect()
    }

    fn new_workloads_in(&self, namespace: &str, oldest: Time) -> Vec<NewWorkload> {
        let cluster = self.index.cluster();
        let Some(namespace_state) = cluster.namespaces.get(namespace) else { return Vec::new() };
        let positions = self.positions.lock();
        managed_workloads(namespace, namespace_state)
            .filter(|(key, _)| !positions.contains_key(key))
            .map(|(key, controller)| NewWorkload::new(key, controller, oldest))
            .collect()
    }

    /// What the controller has learned about each workload so far, in the order of `keys`.
    async fn learned_usage(&self, keys: Vec<WorkloadKey>) -> Vec<LearnedUsage> {
        let (answer, answered) = oneshot::channel();
        self.send(Reading::LearnedUsageWanted(keys, answer)).await;
        answered.await.unwrap_or_default()
    }

    /// Returns the first error, after it has tried every new workload of the namespace.
    async fn backfill(&self, namespace: &str) -> Result<(), Error> {
        let oldest = self.horizon() - LONGEST_HISTORY;
        let mut workloads = self.new_workloads_in(namespace, oldest);
        let keys: Vec<WorkloadKey> = workloads.iter().map(|workload| workload.key.clone()).collect();
        for (workload, stored) in workloads.iter_mut().zip(self.learned_usage(keys).await) {
            let extras = extras_of(&self.index.cluster(), &workload.key);
            workload.resume_from(stored, &extras, oldest);
            self.extras.lock().insert(workload.key.clone(), extras);
        }
        let (short, long) = workloads.into_iter().partition(|workload| self.horizon() - workload.since < SHORT_GAP);
        let short_outcome = self.backfill_together(namespace, short).await;
        let long_outcome = self.backfill_together(namespace, long).await;
        short_outcome.and(long_outcome)
    }

    /// Sends the controller each workload's history, or why it cannot be read.
    async fn backfill_together(&self, namespace: &str, mut workloads: Vec<NewWorkload>) -> Result<(), Error> {
        let outcome = self.learn(namespace, &mut workloads).await;
        if outcome.is_ok() {
            self.warn_if_empty(namespace, &workloads);
        }
        for NewWorkload { key, learned, since, .. } in workloads {
            match &outcome {
                Ok(position) => {
                    // Live samples would soon make an empty history look like one to resume from, and then it would not
                    // be read again once the store or the flags were put right.
                    if self.store.is_history_only && learned.newest().is_none() {
                        self.send(Reading::Recent(key.clone(), Ok(Vec::new()))).await;
                    } else {
                        self.send(Reading::History(key.clone(), Ok(learned))).await;
                    }
                    // Only now, so that no `Recent` can come before the `History`.
                    self.positions.lock().insert(key, since.max(*position));
                }
                Err(error) => self.send(Reading::History(key, Err(error.to_string()))).await,
            }
        }
        outcome.map(drop)
    }

    /// With a live source beside the store, no condition would show that the store is being asked the wrong thing. A Job
    /// has no past to miss.
    fn warn_if_empty(&self, namespace: &str, workloads: &[NewWorkload]) {
        let may_have_past = workloads.iter().any(|workload| self.horizon() - workload.since >= SHORT_GAP);
        if may_have_past && workloads.iter().all(|workload| workload.learned.newest().is_none()) {
            let advice = format!("unless they are new, {}", self.store.source.advice_if_empty());
            tracing::warn!(
                namespace,
                workloads = workloads.len(),
                advice,
                "the store has no history of these workloads"
            );
        }
    }

    /// Returns how far it has read.
    async fn learn(&self, namespace: &str, workloads: &mut [NewWorkload]) -> Result<Time, Error> {
        let Some(since) = workloads.iter().map(|workload| workload.since).min() else { return Ok(self.horizon()) };
        let mut reader = self.reader(namespace, since, HISTORY_STEP);
        reader.narrow_if_few(&workloads.iter().map(|workload| &workload.id).collect::<Vec<_>>());
        let uids = workloads.iter().map(|workload| &workload.id.uid);
        reader.pod_groups = PodGroups::of(&self.index.cluster(), namespace, uids, clock::now());
        workloads.iter_mut().for_each(|workload| reader.pod_groups.prepare(&workload.id.uid, &mut workload.learned));
        while let Some(mut piece) = reader.next_piece().await? {
            tokio::task::block_in_place(|| {
                for NewWorkload { id, learned, since, .. } in &mut *workloads {
                    let points = piece.remove(&id.uid).unwrap_or_default();
                    teach_all(&points[points.partition_point(|point| point.at <= *since)..], learned);
                }
            });
        }
        Ok(reader.position())
    }
}
