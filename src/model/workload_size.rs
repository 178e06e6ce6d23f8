//! A stored WorkloadSize, and the name under which a workload's record is kept.

use aws_lc_rs::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::meta::{Meta, ObjectId, Uid};
use crate::api::workload_size::{FORMAT_VERSION, Status};

#[derive(Clone, Debug, PartialEq)]
pub struct StoredWorkloadSize {
    pub resource_version: SmolStr,
    pub workload: Uid,
    /// An error for a record that a later podfit wrote or that someone damaged. Such a record is never overwritten.
    pub status: Result<Status, String>,
}

impl StoredWorkloadSize {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let status = match object["status"]["formatVersion"].as_u64() {
            None if object["status"].is_null() => Ok(Status::default()),
            Some(version) if version > u64::from(FORMAT_VERSION) => {
                Err(format!("it has format {version}; upgrade podfit"))
            }
            _ => Status::deserialize(&object["status"]).map_err(|error| format!("{error}; delete it to start afresh")),
        };
        Self {
            resource_version: meta.resource_version.clone(),
            workload: object["spec"]["workload"]["uid"].as_str().unwrap_or_default().into(),
            status: status.map_err(|error| format!("WorkloadSize {} cannot be read: {error}", meta.name)),
        }
    }

    /// Whether it holds learned usage, and not just a receipt for it.
    pub fn has_usage(&self) -> bool {
        self.status.as_ref().is_ok_and(|status| !status.usage.is_empty() && !status.usage.starts_with(RECEIPT))
    }

    /// Swaps the learned usage, which is most of a record, for a receipt, while the resizer holds it decoded.
    pub fn lend_usage(&mut self) {
        if let (true, Ok(status)) = (self.has_usage(), &mut self.status) {
            status.usage = receipt_for(&status.usage);
        }
    }

    pub fn take_back_usage(&mut self, usage: String) {
        if let Some(status) = self.status.as_mut().ok().filter(|status| status.usage.starts_with(RECEIPT)) {
            status.usage = usage;
        }
    }
}

/// No version of learned usage starts like this. So a receipt never decodes, and cannot be taken for no usage.
const RECEIPT: &str = "lent:";

fn receipt_for(usage: &str) -> String {
    format!("{RECEIPT}{}", short_hash(usage.as_bytes()))
}

/// Whether what a record has is `usage`, or a receipt for it.
pub fn is_same_usage(recorded: &str, usage: &str) -> bool {
    recorded == usage || recorded == receipt_for(usage)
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
        assert!(open(&stored).unwrap_err().contains("upgrade podfit"));
    }

    #[test]
    fn usage_that_is_lent_is_still_recognized_and_never_reads_as_none() {
        let mut workload_size =
            StoredWorkloadSize::digest(&Meta::default(), &serde_json::json!({"status": {"usage": "1:AAA"}}));
        let usage = |workload_size: &StoredWorkloadSize| workload_size.status.as_ref().unwrap().usage.clone();
        workload_size.take_back_usage("1:older".into());
        workload_size.lend_usage();
        workload_size.lend_usage();
        assert!(is_same_usage(&usage(&workload_size), "1:AAA") && !is_same_usage(&usage(&workload_size), "1:AAB"));
        assert!(crate::recommend::LearnedUsage::decode(&usage(&workload_size)).is_err());
        workload_size.take_back_usage("1:newer".into());
        assert_eq!(usage(&workload_size), "1:newer");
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
