//! How commands name a workload: as `deployment/web` in text, and by four fields in JSON and YAML.

use std::fmt;

use serde::Serialize;

use crate::api::selector::Labels;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::ObjectId;

#[derive(Clone, Debug, PartialEq)]
pub struct NamedWorkload {
    pub key: WorkloadKey,
    pub id: ObjectId,
    pub labels: Labels,
}

/// As kubectl takes it: `deployment/web`.
impl fmt::Display for NamedWorkload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.id.kind.to_ascii_lowercase(), self.id.name)
    }
}

/// The fields by which every document names a workload.
impl Serialize for NamedWorkload {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (api_version, kind, name) = (&self.id.api_version, &self.id.kind, &self.id.name);
        let fields =
            [("namespace", self.key.namespace.as_str()), ("apiVersion", api_version), ("kind", kind), ("name", name)];
        serializer.collect_map(fields)
    }
}
