//! UsageCheckpoint: the usage that podfit has learned for one workload. It is apart from the WorkloadSize because it is
//! larger than all the rest, and only the leader and the commands read it.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::workload_size::WorkloadRef;
use crate::base::schedule::Time;

pub const PLURAL: &str = "usagecheckpoints";

/// One workload's learned usage.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "podfit.dev", version = "v1alpha1", kind = "UsageCheckpoint", namespaced)]
#[kube(doc = "The usage that podfit has learned for one workload, saved so that it survives a restart.")]
#[serde(rename_all = "camelCase")]
pub struct UsageCheckpointSpec {
    /// The workload. A later one of the same kind and name takes this object over.
    pub workload: WorkloadRef,
    /// When podfit last wrote this object.
    pub saved_at: Time,
    /// The learned usage, in a compact form that begins with its version.
    pub usage: String,
}
