//! A stored UsageCheckpoint.

use serde::Deserialize;
use serde_json::Value;

use super::cluster_state::WorkloadKey;
use super::meta::Uid;
use super::workload_size::Unreadable;
use crate::api::checkpoint::UsageCheckpointSpec;
use crate::base::schedule::Time;

#[derive(Debug)]
pub struct StoredCheckpoint {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    pub workload: Uid,
    pub saved_at: Time,
    /// Still encoded.
    pub usage: Result<String, Unreadable>,
}

impl StoredCheckpoint {
    pub fn digest(object: &Value) -> Self {
        let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
        let name = text(&object["metadata"]["name"]);
        let spec = UsageCheckpointSpec::deserialize(&object["spec"]);
        Self {
            namespace: text(&object["metadata"]["namespace"]),
            resource_version: text(&object["metadata"]["resourceVersion"]),
            workload: text(&object["spec"]["workload"]["uid"]).into(),
            saved_at: spec.as_ref().map(|spec| spec.saved_at).unwrap_or_default(),
            usage: spec.map(|spec| spec.usage).map_err(|error| Unreadable::checkpoint(&name, error)),
            name,
        }
    }

    pub fn key(&self) -> WorkloadKey {
        WorkloadKey { namespace: self.namespace.as_str().into(), uid: self.workload.clone() }
    }
}
