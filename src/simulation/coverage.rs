//! Counts what the histories really put to the test. A check that is never reached proves nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{DEFAULT_SEEDS, Kind};

const LONG_RUN: u64 = 1000;

/// What the default seeds reach. A change to how stories are drawn may move an entry to the next list.
const COMMON: &[&str] = &[
    "Event BoostEnded",
    "Event CgroupRefreshed",
    "Event FailedCreate",
    "Event OOMKilled",
    "Event OOMRecovery",
    "Event Persisted",
    "Event Promoted",
    "Event RescuePeak",
    "Event Rescued",
    "Event ResizeDeferred",
    "Event ResizeInfeasible",
    "Event Reverted",
    "ResizeBlocked HPAListUnavailable",
    "ResizeBlocked NotOptedIn",
    "ResizeBlocked Paused",
    "ResizeBlocked ScaledToZero",
    "SizeTrimmed HPAHold",
    "SizeTrimmed Quota",
    "fault: Crash",
    "fault: Fails",
    "fault: LosesRace",
    "fault: ReplyLost",
    "persist InPlace of a DaemonSet",
    "persist InPlace of a Deployment",
    "persist InPlace of a StatefulSet",
    "persist Rollout of a Deployment",
    "promise 1: a pod grows only into its node's room",
    "promise 1: a sized pod fits a node",
    "promise 1: a sized pod fits the quota",
    "promise 2: a resize that restarts a container",
    "promise 2: a rollout has a cause",
    "promise 2: an eviction",
    "promise 2: one pod is disrupted at a time",
    "promise 3: no pod is sized without the label, or while a list fails",
    "promise 3: only undoing passes a closed gate",
    "promise 3: too little usage lowers nothing",
    "promise 4: a new pod in a steady cluster needs no resize",
    "promise 4: a new pod under an HPA gets no new request",
    "promise 4: a resize leaves an HPA's resource alone",
    "promise 4: hours with no write at a fixed size",
    "promise 5: a rescued pod keeps its limit",
    "promise 5: a size that hurt is gone",
    "promise 5: a size that hurt is not tried again",
    "promise 5: nothing is left half done",
    "promise 6: a write changes only what podfit may",
    "promise 6: an admission changes only sizes",
    "promise 7: a persist keeps a raise",
    "promise 7: a raise while a persist is half done",
    "promise 7: a resize keeps a raise",
    "promise 7: an admission keeps a raise",
    "promise 8: every pod is in one group",
    "groups have sizes of their own",
    "promise 8: a persisted template has the size that was asked for",
    "promise 8: a settled pod has the size that was asked for",
    "resize of a DaemonSet to a fixed size",
    "resize of a Deployment to a fixed size",
    "resize of a Deployment to a measured size",
    "resize of a StatefulSet to a fixed size",
    "resize of a StatefulSet to a measured size",
    "resize of a pod with pod-level resources",
    "resize: Rescue",
    "resize: TakeBack",
    "resize: on one of several nodes",
];
/// What only a long run is sure to reach.
const RARE: &[&str] = &[
    "Event AdmissionRejected",
    "Event PersistInterrupted",
    "Event PersistTimedOut",
    "Event RescueExhausted",
    "Event RescueNeeded",
    "Event RescueRefused",
    "Event ResizeError",
    "Event TrialCancelled",
    "Event Unschedulable",
    "Event UsageAboveRequest",
    "ResizeBlocked DisruptionBudget",
    "ResizeBlocked ResizeRefused",
    "SizeTrimmed NodeRoom",
    "SizeTrimmed NodeSize",
    "persist Rollout of a DaemonSet",
    "persist Rollout of a StatefulSet",
    "promise 4: hours with no write at a measured size",
    "resize of a DaemonSet to a measured size",
];

/// What the default seeds reach with awkward programs.
const AWKWARD: &[&str] = &[
    "Event ControllerConflict",
    "Event FailedStart",
    "Event MemoryGrowth",
    "ResizeBlocked PodFailing",
    "promise 4: a limit has risen once",
    "promise 4: podfit has given way to a rival",
    "promise 5: no pod is left failing at its start",
    "promise 8: a failing pod is not Settled without a reason",
];

/// Its clones share their counts.
#[derive(Clone, Default)]
pub struct Coverage(Arc<Mutex<BTreeMap<String, u64>>>);

impl Coverage {
    pub fn count(&self, what: impl Into<String>) {
        *self.0.lock().entry(what.into()).or_default() += 1;
    }

    pub fn print(&self) {
        for (what, count) in self.0.lock().iter() {
            println!("{count:>9}  {what}");
        }
    }

    /// What these seeds should have reached, and did not.
    pub fn missing(&self, kind: Kind, seeds: &Range<u64>) -> Vec<&'static str> {
        let [common, rare] = if kind == Kind::Awkward { [AWKWARD, &[]] } else { [COMMON, RARE] };
        let mut expected = if seeds.end - seeds.start >= LONG_RUN {
            [common, rare].concat()
        } else if *seeds == DEFAULT_SEEDS {
            common.to_vec()
        } else {
            Vec::new()
        };
        expected.retain(|what| !self.0.lock().contains_key(*what));
        expected
    }
}
