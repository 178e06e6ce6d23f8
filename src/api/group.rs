//! The part of a WorkloadSize that is about groups of pods with sizes of their own. The comments on the fields are the CRD's
//! descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::size::{ByContainer, Targets};
use super::workload_size::{
    AdmissionTarget, Change, Floor, Move, Phase, Range, Recommendation, RevertBackoff, Status, Summary,
};
use crate::base::resources::is_default;
use crate::base::schedule::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    /// An ordinal, a number of cores or a label's value. (other) has the pods that are in no other group. Under PodLabel,
    /// (all) has every pod, and sizes memory.
    pub name: SmolStr,
    /// Where the group is in the life of a change.
    pub phase: Phase,
    /// The columns of podfit status.
    pub summary: Summary,
    /// When its last pod went. The group is forgotten 14 days later.
    #[serde(skip_serializing_if = "is_default")]
    pub empty_since: Option<Time>,
    /// As for the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub recommendation: ByContainer<Recommendation>,
    /// As for the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub target: Targets,
    /// As for the workload.
    #[serde(rename = "size", skip_serializing_if = "is_default")]
    pub admission_target: Option<AdmissionTarget>,
    /// As for the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub change: Option<Change>,
    /// As for the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub moves: ByContainer<Move>,
    /// As for the workload.
    #[serde(rename = "heldRange", skip_serializing_if = "is_default")]
    pub proven_range: ByContainer<Range>,
    /// As for the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub started_with: Targets,
    /// As for the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub limit_raised_at: ByContainer<Time>,
    /// As for the workload.
    #[serde(skip_serializing_if = "is_default")]
    pub floors: Vec<Floor>,
    /// As for the workload.
    #[serde(rename = "setbacks", skip_serializing_if = "is_default")]
    pub revert_backoffs: ByContainer<RevertBackoff>,
}

impl GroupStatus {
    /// The status of a workload that had only this group's pods, so that one piece of code serves both.
    pub fn to_status(&self) -> Status {
        let group = self.clone();
        Status {
            phase: group.phase,
            summary: group.summary,
            recommendation: group.recommendation,
            target: group.target,
            admission_target: group.admission_target,
            change: group.change,
            moves: group.moves,
            proven_range: group.proven_range,
            started_with: group.started_with,
            limit_raised_at: group.limit_raised_at,
            floors: group.floors,
            revert_backoffs: group.revert_backoffs,
            ..Status::default()
        }
    }

    pub fn from_status(name: SmolStr, empty_since: Option<Time>, status: Status) -> Self {
        Self {
            name,
            empty_since,
            phase: status.phase,
            summary: status.summary,
            recommendation: status.recommendation,
            target: status.target,
            admission_target: status.admission_target,
            change: status.change,
            moves: status.moves,
            proven_range: status.proven_range,
            started_with: status.started_with,
            limit_raised_at: status.limit_raised_at,
            floors: status.floors,
            revert_backoffs: status.revert_backoffs,
        }
    }
}
