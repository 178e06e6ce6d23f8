//! A stored WorkloadSize, and the name under which a workload's is kept.

use std::fmt::Display;

use aws_lc_rs::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::failed_create::names_memory_limit;
use super::meta::{BuiltIn, Meta, ObjectId};
use crate::api::workload_size::{FORMAT_VERSION, RevertBackoff, Status};
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredWorkloadSize {
    pub resource_version: SmolStr,
    pub workload: ObjectId,
    pub created: Time,
    /// It has an owner, with which it would be deleted.
    pub is_owned: bool,
    pub status: Result<Status, Unreadable>,
}

/// A stored object that a later podfit wrote, or that someone damaged. podfit never overwrites one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("WorkloadSize {name} cannot be read: it has format {version}; upgrade podfit")]
    LaterFormat { name: String, version: u64 },
    #[error("WorkloadSize {name} cannot be read: {cause}; delete it to start afresh")]
    Damaged { name: String, cause: String },
    #[error("the WorkloadSize cannot be read in full: {0}; upgrade podfit, or run `podfit reset` on the workload")]
    InlineUsage(String),
    #[error("UsageCheckpoint {name} cannot be read: {cause}; upgrade podfit, or run `podfit reset` on the workload")]
    Checkpoint { name: String, cause: String },
}

impl Unreadable {
    pub fn inline_usage(cause: impl Display) -> Self {
        Self::InlineUsage(cause.to_string())
    }

    pub fn checkpoint(name: &str, cause: impl Display) -> Self {
        Self::Checkpoint { name: name.into(), cause: cause.to_string() }
    }

    pub fn note(&self) -> Note {
        Reason::RecordUnreadable.because(self.to_string())
    }
}

/// Whether a workload's WorkloadSize and checkpoint stay when it is deleted, for a later one of the same name. Jobs come
/// and go by the thousand, each under a name of its own.
pub fn is_remembered(workload: &ObjectId) -> bool {
    workload.built_in() != Some(BuiltIn::Job)
}

impl StoredWorkloadSize {
    /// `workload` must be one with this object's name.
    pub fn belongs_to(&self, workload: &ObjectId) -> bool {
        self.workload.uid == workload.uid || is_remembered(workload)
    }

    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let name = || meta.name.clone();
        let status = match object["status"]["formatVersion"].as_u64() {
            None if object["status"].is_null() => Ok(Status::default()),
            Some(version) if version > u64::from(FORMAT_VERSION) => {
                Err(Unreadable::LaterFormat { name: name(), version })
            }
            _ => Status::deserialize(&object["status"])
                .map(migrate)
                .map_err(|error| Unreadable::Damaged { name: name(), cause: error.to_string() }),
        };
        Self {
            resource_version: meta.resource_version.clone(),
            workload: ObjectId::deserialize(&object["spec"]["workload"]).unwrap_or_default(),
            created: meta.creation_timestamp.unwrap_or_default(),
            is_owned: !object["metadata"]["ownerReferences"][0].is_null(),
            status,
        }
    }
}

/// The first release told that a memory limit had been refused only in the message of a revert's backoff.
fn migrate(mut status: Status) -> Status {
    status.revert_backoffs = status.revert_backoffs.filter_map(|_, _, revert| {
        let was_refused = revert.backoff.reason == Reason::AdmissionRejected;
        let from_message = was_refused.then(|| names_memory_limit(&revert.backoff.message));
        Some(RevertBackoff { limit_refused: revert.limit_refused.or(from_message), ..revert.clone() })
    });
    status
}

/// `<kind>-<name>` in lower case, with the group for a custom kind.
pub fn workload_size_name(workload: &ObjectId) -> String {
    const LONGEST: usize = 253;
    let group = if workload.built_in().is_none() { workload.group() } else { "" };
    let mut name =
        [workload.kind.as_str(), if group.is_empty() { "" } else { "." }, group, "-", &workload.name].concat();
    name[..workload.kind.len()].make_ascii_lowercase();
    if name.len() <= LONGEST {
        return name;
    }
    let hash = short_hash(name.as_bytes());
    let start: String = name.chars().take(LONGEST - hash.len() - 1).collect();
    format!("{}-{hash}", start.trim_end_matches(['.', '-']))
}

/// Twelve hexadecimal digits that are the same in every release.
pub fn short_hash(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_of(api_version: &str, kind: &str, name: &str) -> String {
        workload_size_name(&ObjectId::new(api_version, kind, name, "".into()))
    }

    #[test]
    fn format_1_opens_whole_and_a_later_format_is_left_alone() {
        let mut stored: Value = serde_json::from_str(include_str!("stored/record-1.json")).unwrap();
        let open = |status: &Value| {
            StoredWorkloadSize::digest(&Meta::default(), &serde_json::json!({"status": status})).status
        };
        assert_eq!(serde_json::json!(open(&stored).unwrap()), stored);
        stored["formatVersion"] = 2.into();
        assert!(open(&stored).unwrap_err().to_string().contains("upgrade podfit"));
    }

    #[test]
    fn a_refused_limit_is_recognized_in_what_the_first_release_stored() {
        let is_refused = |requested: &str| {
            let message =
                format!("a pod was refused after its size changed: exceeded quota: q, requested: {requested}");
            let revert = serde_json::json!({"request": "1Gi", "decrease": false, "reason": "AdmissionRejected",
                "message": message, "count": 1, "retryAt": "2026-01-01T00:00:00Z"});
            let stored = serde_json::json!({"status": {"formatVersion": 1, "setbacks": {"app": {"memory": revert}}}});
            let status = StoredWorkloadSize::digest(&Meta::default(), &stored).status.unwrap();
            status.revert_backoffs.iter().all(|(_, _, revert)| revert.is_limit_refused())
        };
        assert_eq!(["limits.memory=2Gi", "requests.memory=1Gi"].map(is_refused), [true, false]);
    }

    #[test]
    fn a_custom_kind_carries_its_group() {
        assert_eq!(name_of("apps/v1", "StatefulSet", "db"), "statefulset-db");
        assert_eq!(name_of("apps.kruise.io/v1", "StatefulSet", "db"), "statefulset.apps.kruise.io-db");
    }

    #[test]
    fn long_names_are_shortened_and_stay_apart() {
        let long = |last| name_of("apps/v1", "Deployment", &format!("{}.{}{last}", "a".repeat(228), "b".repeat(20)));
        assert!(long('x').len() <= 253 && !long('x').contains(".-"));
        assert_ne!(long('x'), long('y'));
    }
}
