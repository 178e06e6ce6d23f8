//! WorkloadSize: podfit's state for one workload. All that must survive a restart is here, in the workload's
//! UsageCheckpoint, or on its pods. The comments on the fields are the CRD's descriptions.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::condition::{Condition, ConditionType};
use super::group::GroupStatus;
use super::ledger::Ledger;
use super::lines::Lines;
use super::policy::{Groups, Mode};
use super::size::{ByContainer, PodSize, ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Resource, is_default};
use crate::base::schedule::{Span, Time};

pub const FORMAT_VERSION: u32 = 1;
const LONGEST_HISTORY: usize = 12;

/// Names the workload that this WorkloadSize is about.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "podfit.dev", version = "v1alpha1", kind = "WorkloadSize", namespaced)]
#[kube(shortname = "wls", category = "podfit", status = "Status")]
#[kube(doc = "What podfit recommends for one workload, what it has done, and why. podfit writes it; people read it.")]
pub struct WorkloadSizeSpec {
    /// The workload. A later one of the same kind and name takes this object over.
    pub workload: WorkloadRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRef {
    /// The workload's API version.
    pub api_version: String,
    /// The workload's kind.
    pub kind: String,
    /// The workload's name.
    pub name: String,
    /// The workload's UID.
    pub uid: String,
}

/// The recommendation, the size in force, and the state of any change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The version of this object's format.
    pub format_version: u32,
    /// The mode in force: the namespace's label, lowered by any policy.
    pub mode: Mode,
    /// Where the workload is in the life of a change.
    pub phase: Phase,
    /// The columns of kubectl get.
    pub summary: Summary,
    /// Recommended, ResizeBlocked, SizeTrimmed and, when persist is on, Persisted.
    pub conditions: Vec<Condition>,
    /// The template's requests and limits as the user wrote them.
    #[serde(skip_serializing_if = "is_default")]
    pub declared: PodSize,
    /// The template's requests and limits as podfit last wrote them.
    #[serde(skip_serializing_if = "is_default")]
    pub persisted: Option<PodSize>,
    /// Those values came from podfit export by way of Git, so podfit leaves the template to Git.
    #[serde(skip_serializing_if = "is_default")]
    pub merged: bool,
    /// The template's requests and limits as last seen. The webhook never lowers a value that arrives above these.
    #[serde(skip_serializing_if = "is_default")]
    pub basis: PodSize,
    /// The requests that the source asks for, by container, and how each was reached.
    #[serde(skip_serializing_if = "is_default")]
    pub recommendation: ByContainer<Recommendation>,
    /// The size that the workload is at or moving to, by container.
    #[serde(skip_serializing_if = "is_default")]
    pub target: Targets,
    /// The size that new pods get: the target, or while a canary is observed the size from before it.
    #[serde(rename = "size", skip_serializing_if = "is_default")]
    pub admission_target: Option<AdmissionTarget>,
    /// The latest change of the target.
    #[serde(skip_serializing_if = "is_default")]
    pub change: Option<Change>,
    /// What recent changes moved, by container, so that they can be reverted.
    #[serde(skip_serializing_if = "is_default")]
    pub moves: ByContainer<Move>,
    /// The requests that have passed an observation since the last revert, by container.
    #[serde(rename = "heldRange", skip_serializing_if = "is_default")]
    pub proven_range: ByContainer<Range>,
    /// The smallest size below the declared one at which a container has started and stayed Ready, by container.
    #[serde(skip_serializing_if = "is_default")]
    pub started_with: Targets,
    /// When a lack of memory last raised a limit, by container.
    #[serde(skip_serializing_if = "is_default")]
    pub limit_raised_at: ByContainer<Time>,
    /// The policy's groups that are in force.
    #[serde(skip_serializing_if = "is_default")]
    pub grouped_by: Option<Box<Groups>>,
    /// The groups of pods that have sizes of their own. The fields above then give the largest.
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<GroupStatus>,
    /// The program that the template runs.
    #[serde(skip_serializing_if = "is_default")]
    pub release: Option<Release>,
    /// The HorizontalPodAutoscalers that scale on utilization, or did so lately.
    #[serde(skip_serializing_if = "is_default")]
    pub hpas: Vec<RememberedHpa>,
    /// How often something else has lately undone podfit's work.
    #[serde(skip_serializing_if = "is_default")]
    pub conflict: Option<Box<Conflict>>,
    /// The value of podfit.dev/reset that podfit last acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub reset_at: Option<Time>,
    /// When the workload was found to be gone. This object is deleted a day later.
    #[serde(skip_serializing_if = "is_default")]
    pub gone_at: Option<Time>,
    /// Values that the target may not go below for a time.
    #[serde(skip_serializing_if = "is_default")]
    pub floors: Vec<Floor>,
    /// Sizes that were reverted, by container, and when each may be tried again.
    #[serde(rename = "setbacks", skip_serializing_if = "is_default")]
    pub revert_backoffs: ByContainer<RevertBackoff>,
    /// The OOM kills that podfit has seen.
    #[serde(skip_serializing_if = "is_default")]
    pub oom_kills: OomKills,
    /// The latest refusal of a sized pod.
    #[serde(rename = "rejection", skip_serializing_if = "is_default")]
    pub failed_create: Option<Box<FailedCreateState>>,
    /// A persist that has begun and not ended.
    #[serde(skip_serializing_if = "is_default")]
    pub persisting: Option<Box<OpenPersist>>,
    /// A hash of the target for which podfit last started a rollout.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_out_target: Option<SmolStr>,
    /// Why the latest persist did not hold, and when to try again.
    #[serde(rename = "persistSetback", skip_serializing_if = "is_default")]
    pub persist_backoff: Option<Box<Backoff>>,
    /// The requests that podfit has freed, net of increases, up to savedAt.
    #[serde(skip_serializing_if = "is_default")]
    pub savings: Option<Ledger>,
    /// The latest changes, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<HistoryEntry>,
    /// Learned usage that an earlier release kept here. podfit moves it to the UsageCheckpoint.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: String,
    /// Where measured usage was last read.
    #[serde(skip_serializing_if = "is_default")]
    pub usage_source: Option<UsageSource>,
    /// When podfit last wrote this object.
    pub saved_at: Time,
}

impl Status {
    pub fn group(&self, name: &str) -> Option<&GroupStatus> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.is_about(kind))
    }

    pub fn note_if_true(&self, kind: ConditionType) -> Option<Note> {
        let condition = self.condition(kind).filter(|condition| condition.is_true())?;
        Some(Reason::named(&condition.reason)?.because(&*condition.message))
    }

    pub fn add_history(&mut self, event: &Note, at: Time) {
        self.history.push(HistoryEntry { at, reason: event.reason, message: event.detail.as_str().into() });
        // A size that follows the load changes many times a day, which must not push out every revert.
        let is_routine = |entry: &HistoryEntry| entry.reason == Reason::SizeChanged;
        if self.history.len() > LONGEST_HISTORY
            && self.history.iter().filter(|entry| is_routine(entry)).count() > LONGEST_HISTORY / 2
            && let Some(oldest) = self.history.iter().position(is_routine)
        {
            self.history.remove(oldest);
        }
        self.history.drain(..self.history.len().saturating_sub(LONGEST_HISTORY));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsageSource {
    /// Prometheus, metrics.k8s.io or the kubelets.
    pub name: SmolStr,
    /// For Prometheus, what went into the query. podfit explain prints it whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub query: Option<UsageQuery>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsageQuery {
    /// The label matchers, apart from the namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matchers: String,
    /// The labels that the store names otherwise, such as pod=k8s_pod_name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: String,
    /// The span over which memory's peak is taken.
    pub step: Span,
    /// The span over which CPU's rate is taken.
    pub window: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Disabled,
    #[default]
    Learning,
    Recommended,
    Canary,
    Observing,
    Rolling,
    Settled,
    Persisting,
    Reverting,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    /// One pod's CPU requests: declared, then the target or the recommendation.
    pub cpu: SmolStr,
    /// The same for memory.
    pub memory: SmolStr,
    /// The pods that have the target size, out of all.
    pub pods: SmolStr,
    /// What most needs attention.
    pub reason: SmolStr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Recommendation {
    /// The recommended request.
    pub request: Quantity,
    /// How it was reached.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub steps: Lines,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AdmissionTarget {
    /// By container name.
    pub containers: Targets,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    /// When the target last moved.
    pub started_at: Time,
    /// Whether running pods are the canary. If not, new pods are.
    #[serde(skip_serializing_if = "is_default")]
    pub in_place: bool,
    /// When the canary was confirmed to have the new size.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_since: Option<Time>,
    /// Whether the observation has passed.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: bool,
    /// When the last pod that could be resized was confirmed.
    #[serde(skip_serializing_if = "is_default")]
    pub settled_at: Option<Time>,
    /// The value of podfit.dev/promote when the change began. Any other value promotes it.
    #[serde(skip_serializing_if = "is_default")]
    pub promote_seen: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// What was in force before. Absent if the container had no request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<ResourceTarget>,
    /// When it moved.
    pub at: Time,
    /// Trial while the canary has it, then Promoted, or Untried until some pod has it. Urgent after an OOM kill.
    /// Withdrawn while it is being reverted.
    pub state: MoveState,
    /// When the last pod that could be resized had it.
    #[serde(rename = "settledAt", default, skip_serializing_if = "is_default")]
    pub settled_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MoveState {
    Trial,
    #[serde(rename = "Untried")]
    AwaitingPod,
    #[serde(rename = "Promoted")]
    Watched,
    Urgent,
    #[serde(rename = "Withdrawn")]
    Reverted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Range {
    /// The smallest.
    pub min: Quantity,
    /// The largest.
    pub max: Quantity,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Floor {
    /// The container's name.
    pub container: String,
    /// cpu or memory.
    pub resource: Resource,
    /// The least request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Option<Quantity>,
    /// The least limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<Quantity>,
    /// What set the floor.
    pub reason: Reason,
    /// When it ends.
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevertBackoff {
    /// The request that was reverted.
    pub request: Quantity,
    /// Whether it had been a decrease.
    pub decrease: bool,
    /// After a refused pod, whether the refusal was of its memory limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit_refused: Option<bool>,
    #[serde(flatten)]
    pub backoff: Backoff,
}

impl RevertBackoff {
    pub fn is_limit_refused(&self) -> bool {
        self.limit_refused == Some(true)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backoff {
    /// What went wrong.
    pub reason: Reason,
    /// The same, for people.
    pub message: String,
    /// How often it has. Each time doubles the wait.
    pub count: u32,
    /// When podfit may try again.
    pub retry_at: Time,
}

impl Backoff {
    pub fn until(cause: &Note, retry_at: Time) -> Self {
        Self { reason: cause.reason, message: cause.detail.clone(), count: 1, retry_at }
    }

    /// The backoff for one more failure: `first` if there is no `previous` one, and twice as long each time after.
    pub fn after(previous: Option<&Self>, cause: &Note, first: Span, longest: Span, now: Time) -> Self {
        let count = previous.map_or(1, |previous| previous.count.saturating_add(1));
        Self { count, ..Self::until(cause, now + first.backoff(count, longest)) }
    }

    pub fn is_running(&self, now: Time) -> bool {
        now < self.retry_at
    }

    pub fn cause(&self) -> Note {
        self.reason.because(&self.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OomKills {
    /// How many, each counted once.
    pub count: u32,
    /// Hashes of those that pods still report.
    #[serde(skip_serializing_if = "is_default")]
    pub seen: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailedCreateState {
    /// When podfit last answered a refusal. Older ones are ignored.
    pub answered_at: Time,
    /// Set when no recent change was left to revert. Until retryAt, pods are neither sized nor resized.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspension: Option<Backoff>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenPersist {
    /// Ties the workload's podfit.dev/persisting annotation to this persist.
    pub id: String,
    /// When it began.
    pub started_at: Time,
    /// The workload's generation then. The first write is made only to that generation, and so only once.
    pub generation: i64,
    /// Whether it is a plain write, which starts a rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: bool,
    /// The template's values before.
    pub from: PodSize,
    /// The template's values after.
    pub to: PodSize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// When it happened.
    pub at: Time,
    /// What happened, as one word.
    pub reason: Reason,
    /// What happened, with the old and new values.
    pub message: SmolStr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    /// A hash of the containers' images, commands and environments.
    pub hash: SmolStr,
    /// When it replaced another. Absent for the first that podfit saw.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RememberedHpa {
    /// Its name.
    pub name: String,
    /// What it scales on.
    pub utilization: Vec<Utilization>,
    /// Its minReplicas.
    #[serde(default)]
    pub min_replicas: u32,
    /// Its maxReplicas.
    #[serde(default)]
    pub max_replicas: u32,
    /// When those or a target last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed_at: Option<Time>,
    /// Since when it has had more replicas than the declared request would have given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaled_out_at: Option<Time>,
    /// When it disappeared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gone_at: Option<Time>,
}

/// A resource that an HPA scales on as a percentage of the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Utilization {
    /// cpu or memory.
    pub resource: Resource,
    /// The container. Absent: all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// The target.
    pub percent: u32,
}

impl Utilization {
    pub fn covers(&self, container: &str, resource: Resource) -> bool {
        self.resource == resource && self.container.as_deref().is_none_or(|only| only == container)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Conflict {
    /// How often.
    pub count: u32,
    /// When it last happened.
    pub last_at: Time,
    /// Set from the third time. Until retryAt, pods are neither sized nor resized.
    #[serde(skip_serializing_if = "is_default")]
    pub suspension: Option<Backoff>,
}
