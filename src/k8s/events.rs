//! Posts Kubernetes Events on workloads. They are queued, posted in the background and rate-limited, so that they never
//! hold up a resize. Namespaces take turns. An Event that is dropped is still in the log.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;
use smol_str::SmolStr;
use tokio::sync::mpsc;

use super::{ApiServer, Write, path};
use crate::base::fair::{self, FairQueue};
use crate::base::pace::Pace;
use crate::base::reason::{Note, Reason};
use crate::clock;
use crate::model::meta::{ObjectId, Uid};

const QUEUE: usize = 2048;
/// Each is for another namespace, since an admission webhook can make one hang.
const PARALLEL_POSTS: usize = 4;
const CLUSTER_WIDE_GAP: Duration = Duration::from_millis(20);
/// A workload gets this many Events of one reason at once, and then one more each minute.
const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(60);

struct Event {
    namespace: SmolStr,
    workload: ObjectId,
    note: Note,
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// The handle, and the task that posts.
    pub fn new(api_server: ApiServer) -> (Self, impl Future<Output = ()>) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        (Self(sender), post_all(api_server, receiver))
    }

    pub fn publish(&self, namespace: &str, workload: &ObjectId, note: Note) {
        tracing::info!(namespace, %workload, reason = %note.reason, "{}", note.detail);
        if self.0.try_send(Event { namespace: namespace.into(), workload: workload.clone(), note }).is_err() {
            tracing::debug!("the queue of Events is full");
        }
    }
}

#[derive(Default)]
struct Limiter(HashMap<(Uid, Reason), Pace>);

impl Limiter {
    fn allows(&mut self, workload: &Uid, reason: Reason, now: Instant) -> bool {
        self.0.retain(|_, pace| !pace.is_rested(now));
        let pace = self.0.entry((workload.clone(), reason)).or_insert(Pace::new(BURST, REFILL, now));
        let is_allowed = pace.wait(now).is_zero();
        pace.take_turns(is_allowed.into(), now);
        is_allowed
    }
}

async fn post_all(api_server: ApiServer, mut receiver: mpsc::Receiver<Event>) {
    let (mut limiter, mut queue, mut queued) = (Limiter::default(), FairQueue::default(), 0);
    let (mut posts, mut posting_to) = (FuturesUnordered::new(), HashSet::<SmolStr>::new());
    let mut next_post = clock::instant();
    loop {
        let can_post = posts.len() < PARALLEL_POSTS && queue.has_any(|namespace| !posting_to.contains(namespace));
        tokio::select! {
            biased;
            Some(namespace) = posts.next() => drop(posting_to.remove(&namespace)),
            () = tokio::time::sleep_until(next_post.into()), if can_post => {
                let Some(event): Option<Event> = queue.pop(|namespace| !posting_to.contains(namespace)) else { continue };
                queued -= 1;
                posting_to.insert(event.namespace.clone());
                posts.push(post(&api_server, event));
                next_post = clock::instant() + CLUSTER_WIDE_GAP;
            }
            Some(event) = receiver.recv() => {
                let has_room = fair::room(QUEUE as i64 - queued, queue.count_in(&event.namespace) as i64) > 0;
                if has_room && limiter.allows(&event.workload.uid, event.note.reason, clock::instant()) {
                    queued += 1;
                    queue.push(&event.namespace.clone(), event);
                }
            }
            else => return,
        }
    }
}

/// Returns the namespace.
async fn post(api_server: &ApiServer, Event { namespace, workload, note }: Event) -> SmolStr {
    let is_routine = matches!(
        note.reason,
        Reason::SizeChanged
            | Reason::Promoted
            | Reason::Resized
            | Reason::BoostEnded
            | Reason::Persisted
            | Reason::Evicted
            | Reason::Reset
    );
    let now = clock::now();
    let event = json!({
        "metadata": {"generateName": "podfit-"},
        "involvedObject": {"apiVersion": workload.api_version, "kind": workload.kind, "namespace": namespace, "name": workload.name, "uid": workload.uid},
        "type": if is_routine { "Normal" } else { "Warning" },
        "reason": note.reason,
        "message": note.detail.chars().take(1000).collect::<String>(),
        "source": {"component": "podfit"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    if let Err(error) = api_server.write(Write::Create, &path("v1", Some(&namespace), &["events"]), &event).await {
        tracing::debug!(%namespace, %workload, %error, "cannot post an Event");
    }
    namespace
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_reason_is_cut_off_and_leaves_room_for_others() {
        let mut limiter = Limiter::default();
        let web = Uid::from("web");
        let start = clock::instant();
        let mut allowed = |reason, at| (0..100).filter(|_| limiter.allows(&web, reason, at)).count();
        assert_eq!(allowed(Reason::Resized, start), 10);
        assert_eq!(allowed(Reason::OOMKilled, start), 10);
        assert_eq!(allowed(Reason::Resized, start + 2 * REFILL), 2);
    }
}
