//! Why podfit did, trimmed or withheld something. One enum feeds conditions, logs and metric labels.

use std::cmp::Ordering;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The variants' names are public: docs/reasons.md explains each. Their order here means nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    // Where a recommendation comes from, or why there is none.
    FixedSource,
    VPASource,
    MeasuredUsage,
    NoUsage,
    InsufficientHistory,
    UsageUnavailable,
    UsageInvalid,
    VPANotFound,
    ContainerNotFound,

    // Gates: podfit stops for the whole workload.
    NotOptedIn,
    NoWorkload,
    Disabled,
    Skipped,
    Paused,
    PolicyInvalid,
    PolicyConflict,
    RecordUnreadable,
    OwnerUnreadable,
    CacheUnavailable,
    HPAListUnavailable,
    VPAListUnavailable,
    VPAConflict,
    ControllerConflict,
    WorkloadGone,
    AnnotationsFull,
    ScaledToZero,
    RolloutInProgress,
    OutsideWindow,
    QuantityOutOfRange,
    InvalidPod,
    TooManyContainers,

    // Trims: part of a change is made.
    NotTrimmed,
    PolicyBound,
    HPAHold,
    HPAParked,
    HPAInRange,
    HPAPinned,
    GroupsUnusable,
    UnevenPods,
    FeedsEnvironment,
    HeapFollowsLimit,
    RuntimeMinimum,
    LimitNeedsEvidence,
    SharedMemory,
    NodeMemoryPressure,
    RaisedByUser,
    Cooldown,
    MaxStep,
    LimitCap,
    MaxLimit,
    LimitRange,
    Quota,
    NodeSize,
    NodeRoom,
    QosWouldChange,
    WholeCores,
    MemoryPeak,
    EnvelopeFull,
    NotFreed,
    InjectedContainer,

    // Resizing a running pod.
    ResizeUnchanged,
    ResizeInProgress,
    ResizeDeferred,
    ResizeInfeasible,
    ResizeError,
    ResizeIncomplete,
    ResizeUnsupported,
    ResizeForbidden,
    ResizeRefused,
    EnvelopeNotResizable,
    SidecarNotResizable,
    MemoryLimitNotResizable,
    RestartRequired,
    DoNotDisrupt,
    LimitRangeWouldInject,
    DisruptionBudget,
    EvictionRefused,
    ClusterCapReached,
    PodNotReady,
    PodFailing,
    AwaitingNewPod,
    AwaitingPromotion,
    GuardrailUnavailable,
    ThrottlingUnavailable,

    // Why a size was reverted.
    OOMKilled,
    RescueNeeded,
    RepeatedRestarts,
    ReadinessLost,
    FailedStart,
    CPUThrottled,
    GuardrailBreached,
    NodePressureEviction,
    UsageAboveRequest,
    Unschedulable,
    TrialCancelled,
    HPAScaledOut,
    AdmissionRejected,

    // Persisting to the template.
    Persisted,
    PersistWaiting,
    PersistUnsupported,
    PersistOperatorOwned,
    PersistGitOpsManaged,
    PersistWouldRollOut,
    PersistTimedOut,
    PersistInterrupted,
    PersistRefused,
    PersistOverwritten,

    // Rescues.
    Rescued,
    RescuePeak,
    RescueExhausted,
    RescueRefused,

    // Changes, and a policy's own status.
    SizeChanged,
    Promoted,
    Resized,
    Reverted,
    CgroupRefreshed,
    OOMRecovery,
    MemoryGrowth,
    MemoryLeak,
    LastingThrottling,
    NewRelease,
    BoostEnded,
    Evicted,
    Restored,
    Reset,
    PolicyValid,
}

/// The reasons for which part of a change is made, from what a person chose to what the cluster imposes.
const TRIMS: [Reason; 25] = [
    Reason::PolicyBound,
    Reason::HPAHold,
    Reason::HPAInRange,
    Reason::HPAPinned,
    Reason::GroupsUnusable,
    Reason::FeedsEnvironment,
    Reason::HeapFollowsLimit,
    Reason::RuntimeMinimum,
    Reason::RaisedByUser,
    Reason::Cooldown,
    Reason::MaxStep,
    Reason::LimitCap,
    Reason::MaxLimit,
    Reason::LimitNeedsEvidence,
    Reason::SharedMemory,
    Reason::LimitRange,
    Reason::Quota,
    Reason::NodeSize,
    Reason::NodeRoom,
    Reason::NodeMemoryPressure,
    Reason::QosWouldChange,
    Reason::WholeCores,
    Reason::MemoryPeak,
    Reason::EnvelopeFull,
    Reason::HPAParked,
];

impl Reason {
    /// Whether a recommendation with this origin can be acted on in full.
    pub fn is_usable_source(self) -> bool {
        matches!(self, Self::FixedSource | Self::VPASource | Self::MeasuredUsage)
    }

    pub fn is_revert_cause(self) -> bool {
        use Reason::*;
        matches!(
            self,
            OOMKilled
                | RescueNeeded
                | RepeatedRestarts
                | ReadinessLost
                | FailedStart
                | CPUThrottled
                | GuardrailBreached
                | NodePressureEviction
                | UsageAboveRequest
                | Unschedulable
                | TrialCancelled
                | HPAScaledOut
                | AdmissionRejected
        )
    }

    /// A cancelled trial is reverted too, and so is a size that a surge has outgrown, though nothing was wrong with them.
    pub fn is_harm(self) -> bool {
        self.is_revert_cause() && !matches!(self, Self::TrialCancelled | Self::HPAScaledOut)
    }

    pub fn is_trim(self) -> bool {
        TRIMS.contains(&self)
    }

    /// Whether it ends when other pods give up room.
    pub fn is_lack_of_room(self) -> bool {
        matches!(self, Self::NodeRoom | Self::Quota)
    }

    pub fn named(word: &str) -> Option<Self> {
        Self::deserialize(serde_json::Value::from(word)).ok()
    }

    pub fn because(self, detail: impl Into<String>) -> Note {
        Note { reason: self, detail: detail.into() }
    }
}

/// A plain string in schemas, so that a new reason needs no new CRD.
impl JsonSchema for Reason {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Reason".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason, with the particulars that a person needs to act on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    pub reason: Reason,
    #[serde(rename = "message")]
    pub detail: String,
}

impl Note {
    /// The notes in a message that lists several, with `; ` between them.
    pub fn split(message: &str) -> Vec<Self> {
        let mut notes: Vec<Self> = Vec::new();
        for part in message.split("; ") {
            let begun = part.split_once(": ").and_then(|(word, detail)| Some(Reason::named(word)?.because(detail)));
            match (begun, notes.last_mut()) {
                (None, Some(last)) => last.detail = format!("{}; {part}", last.detail),
                (begun, _) => notes.extend(begun),
            }
        }
        notes
    }
}

/// Where several notes are listed, the trims come first, in the order of [`TRIMS`], and the rest by name.
impl Ord for Note {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |note: &Self| TRIMS.iter().position(|trim| *trim == note.reason).unwrap_or(TRIMS.len());
        (rank(self).cmp(&rank(other)))
            .then_with(|| self.reason.to_string().cmp(&other.reason.to_string()))
            .then_with(|| self.detail.cmp(&other.detail))
    }
}

impl PartialOrd for Note {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_notes_comes_apart_where_it_was_joined() {
        let notes =
            [Reason::QosWouldChange.because("it stays; set limits: Proportional"), Reason::Quota.because("full")];
        assert_eq!(Note::split(&format!("{}; {}", notes[0], notes[1])), notes);
    }

    #[test]
    fn the_manual_explains_every_reason() {
        let (source, manual) = (include_str!("reason.rs"), include_str!("../../docs/reasons.md"));
        let variants = source.split_once("pub enum Reason {").unwrap().1.split_once('}').unwrap().0;
        let names: Vec<&str> = variants
            .lines()
            .filter_map(|line| line.trim().strip_suffix(','))
            .filter(|name| !name.starts_with("//"))
            .collect();
        let missing: Vec<_> = names.iter().filter(|name| !manual.contains(&format!("`{name}`"))).collect();
        assert!(names.len() > 50 && missing.is_empty(), "{missing:?}");
    }
}
