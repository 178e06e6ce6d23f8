//! Posts Kubernetes Events on workloads. They are queued, posted in the background and rate-limited, so that they never
//! hold up a resize. An Event that is dropped is still in the log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::mpsc;

use super::{ApiServer, Write, path};
use crate::base::pace::Pace;
use crate::base::reason::{Note, Reason};
use crate::clock;
use crate::model::meta::{ObjectId, Uid};

const QUEUE: usize = 1024;
const CLUSTER_WIDE_GAP: Duration = Duration::from_millis(20);
/// A workload gets this many Events of one reason at once, and then one more each minute.
const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(60);

struct Event {
    namespace: String,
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
    let mut limiter = Limiter::default();
    while let Some(Event { namespace, workload, note }) = receiver.recv().await {
        if !limiter.allows(&workload.uid, note.reason, clock::instant()) {
            continue;
        }
        let is_routine = matches!(
            note.reason,
            Reason::SizeChanged
                | Reason::Promoted
                | Reason::Resized
                | Reason::BoostEnded
                | Reason::Persisted
                | Reason::Evicted | Reason::Reset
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
            tracing::debug!(namespace, %workload, %error, "cannot post an Event");
        }
        tokio::time::sleep(CLUSTER_WIDE_GAP).await;
    }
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
