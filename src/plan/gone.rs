//! What becomes of a WorkloadSize whose workload is gone. It stays for a day, since a deploy or a restore from a backup may
//! bring back a workload of the same name, which then needs its floors and its history.

use super::actions::{Action, Save};
use crate::api::condition::{Condition, ConditionType, Verdict};
use crate::api::workload_size::{Phase, Status, Summary};
use crate::base::reason::Reason;
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::ObjectId;
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::model::workload_size::is_remembered;

const KEPT_FOR: Span = Span::days(1);
/// The removal checks with the API server that the workload is gone, and may find otherwise.
const REMOVAL_RETRY: Span = Span::hours(1);

pub struct Gone {
    pub workload: ObjectId,
    pub save: Option<Save>,
    pub removal: Option<Action>,
    pub requeue_at: Time,
}

/// `None` unless a readable WorkloadSize names the workload `key`, and no other has taken its place.
pub fn plan(cluster: &ClusterState, key: &WorkloadKey, now: Time) -> Option<Gone> {
    let namespace = cluster.namespaces.get(&key.namespace)?;
    let (name, stored) = namespace.workload_size_naming(&key.uid)?;
    let workload = stored.workload.clone();
    let is_known_absent = match cluster.health.get(&WatchedKind::of_controller(&workload)) {
        Some(WatchHealth::Synced | WatchHealth::Absent) => true,
        Some(WatchHealth::Failing(_)) => false,
        // A custom kind is watched only once something names it as its owner.
        None => namespace.reference_to(&key.uid).is_none(),
    };
    if !is_known_absent || !is_remembered(&workload) || namespace.holder_of(name, stored).is_some() {
        return None;
    }
    let (status, resource_version) = (stored.status.as_ref().ok()?, stored.resource_version.to_string());
    Some(match status.gone_at {
        None => {
            let save = Save { name: name.into(), replaces: Some(resource_version), status: marked(status, now) };
            Gone { workload, save: Some(save), removal: None, requeue_at: now + KEPT_FOR }
        }
        Some(gone_at) if now < gone_at + KEPT_FOR => {
            Gone { workload, save: None, removal: None, requeue_at: gone_at + KEPT_FOR }
        }
        Some(_) => {
            let removal = Some(Action::Remove { name: name.into(), resource_version });
            Gone { workload, save: None, removal, requeue_at: now + REMOVAL_RETRY }
        }
    })
}

/// The size for new pods stays, since those of a successor can arrive before its first reconcile.
fn marked(stored: &Status, now: Time) -> Status {
    let cause =
        Reason::WorkloadGone.because(format!("the workload is gone, and podfit remembers it until {}", now + KEPT_FOR));
    let mut status = Status {
        phase: Phase::Disabled,
        summary: Summary { reason: cause.reason.to_string().into(), ..Summary::default() },
        conditions: vec![Condition::new(ConditionType::ResizeBlocked, Verdict::yes(cause), &stored.conditions, now)],
        persisting: None,
        gone_at: Some(now),
        saved_at: now,
        ..stored.clone()
    };
    if let Some(ledger) = &mut status.savings {
        ledger.rate = Default::default();
    }
    status
}
