//! Starts a watch for each custom kind that owns workloads, and stops it when nothing names that kind any more.
//!
//! Any tenant can name any kind in an owner reference, so the cost is bounded. Discovery is asked about two missing kinds
//! a second at most, for each namespace in turn, and one namespace causes only so many watches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use smol_str::SmolStr;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::{ApiServer, watch};
use crate::clock;
use crate::index::Index;
use crate::model::meta::group_of;
use crate::model::watched_kind::WatchedKind;

const MOST_FOR_A_NAMESPACE: usize = 16;
const ROUND_GAP: Duration = Duration::from_millis(500);
/// An extension API that hangs must not hold up the other namespaces' kinds.
const DISCOVERY_DEADLINE: Duration = Duration::from_secs(2);
/// A kind's CRD may be installed after the objects that name it.
const ASK_AGAIN: Duration = Duration::from_secs(10);
/// Starting or stopping a watch has every workload reconciled, so a kind that comes and goes keeps its watch.
const LINGER: Duration = Duration::from_secs(30);

/// By namespace.
type NamedKinds = BTreeMap<SmolStr, BTreeSet<WatchedKind>>;

struct Running {
    task: AbortHandle,
    needed_at: Instant,
}

#[derive(Default)]
struct Watches {
    tasks: JoinSet<()>,
    running: BTreeMap<WatchedKind, Running>,
    /// When discovery last failed to find each of these.
    missing: BTreeMap<WatchedKind, Instant>,
    last_namespace: SmolStr,
}

/// It returns only if a watch has panicked.
pub async fn run(api_server: ApiServer, index: Arc<Index>) {
    let (mut watches, mut structure) = (Watches::default(), index.structure());
    loop {
        structure.mark_unchanged();
        while let Some(ended) = watches.tasks.try_join_next() {
            if ended.is_err_and(|error| error.is_panic()) {
                return;
            }
        }
        let named = index.cluster().custom_kinds();
        watches.stop_unneeded(&named, &index, clock::instant());
        let has_more_to_ask = watches.start_needed(&named, &api_server, &index).await;
        sleep(ROUND_GAP).await;
        if named.is_empty() && watches.running.is_empty() {
            structure.changed().await.ok();
        } else if !has_more_to_ask {
            timeout(ASK_AGAIN, structure.changed()).await.ok();
        }
    }
}

impl Watches {
    fn stop_unneeded(&mut self, named: &NamedKinds, index: &Index, now: Instant) {
        let needed: BTreeSet<&WatchedKind> = named.values().flatten().collect();
        self.missing.retain(|kind, _| needed.contains(kind));
        let mut stopped = Vec::new();
        for (kind, running) in &mut self.running {
            if needed.contains(kind) {
                running.needed_at = now;
            }
            if running.task.is_finished() || now - running.needed_at > LINGER {
                running.task.abort();
                stopped.push(kind.clone());
            }
        }
        for kind in stopped {
            self.running.remove(&kind);
            // Another version of the kind has the same objects, which must stay.
            if !self.running.keys().any(|other| is_same_in_any_version(other, &kind)) {
                index.begin_list(&kind);
                index.end_list(&kind);
            }
            index.update(|cluster| cluster.health.remove(&kind).is_some());
        }
    }

    /// Goes on until a kind turns out to be missing, and returns whether one did.
    async fn start_needed(&mut self, named: &NamedKinds, api_server: &ApiServer, index: &Arc<Index>) -> bool {
        while let Some((namespace, kind)) = self.next_to_ask_about(named, clock::instant()) {
            self.last_namespace.clone_from(namespace);
            let Ok(Ok(Some(_))) = timeout(DISCOVERY_DEADLINE, api_server.discover(kind)).await else {
                self.missing.insert(kind.clone(), clock::instant());
                return true;
            };
            let task = self.tasks.spawn(watch::follow(api_server.clone(), index.clone(), kind.clone()));
            self.running.insert(kind.clone(), Running { task, needed_at: clock::instant() });
        }
        false
    }

    fn next_to_ask_about<'a>(&self, named: &'a NamedKinds, now: Instant) -> Option<(&'a SmolStr, &'a WatchedKind)> {
        let (had_turn, next): (Vec<_>, Vec<_>) = named.iter().partition(|(name, _)| **name <= self.last_namespace);
        next.into_iter().chain(had_turn).find_map(|(namespace, kinds)| {
            let (watched, unwatched): (Vec<_>, Vec<_>) = kinds.iter().partition(|kind| self.running.contains_key(kind));
            let longest_unasked = unwatched.into_iter().min_by_key(|kind| self.missing.get(kind))?;
            let is_due = self.missing.get(longest_unasked).is_none_or(|asked| now - *asked >= ASK_AGAIN);
            (is_due && watched.len() < MOST_FOR_A_NAMESPACE).then_some((namespace, longest_unasked))
        })
    }
}

fn is_same_in_any_version(one: &WatchedKind, other: &WatchedKind) -> bool {
    let [(one_version, one_kind), (other_version, other_kind)] = [one.kind(), other.kind()];
    one_kind == other_kind && group_of(one_version) == group_of(other_version)
}
