//! Writes one of the objects that podfit keeps for a workload. Only a Job owns them, since they outlast any other workload.

use serde_json::{Value, json};

use super::{ApiServer, Error, Write, path};
use crate::api::API_VERSION;
use crate::model::meta::ObjectId;
use crate::model::workload_size::is_remembered;

pub struct WorkloadRecord<'a> {
    pub kind: &'a str,
    pub plural: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub workload: &'a ObjectId,
}

pub fn reference_to(workload: &ObjectId) -> Value {
    json!({"apiVersion": workload.api_version, "kind": workload.kind, "name": workload.name, "uid": workload.uid})
}

impl WorkloadRecord<'_> {
    /// Creates the object with these top-level fields, or sets them in the one with the resourceVersion `replaces`.
    pub async fn write(
        &self,
        api_server: &ApiServer,
        replaces: Option<&str>,
        fields: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> Result<Value, Error> {
        let owners = if is_remembered(self.workload) { json!([]) } else { json!([reference_to(self.workload)]) };
        let Some(version) = replaces else {
            let metadata = json!({"name": self.name, "ownerReferences": owners});
            let mut object = json!({"apiVersion": API_VERSION, "kind": self.kind, "metadata": metadata});
            for (field, value) in fields {
                object[field] = value;
            }
            let collection = path(API_VERSION, Some(self.namespace), &[self.plural]);
            return api_server.write(Write::Create, &collection, &object).await;
        };
        // A patch, so that labels and annotations that others have added stay.
        let mut patch = vec![
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}),
            json!({"op": "add", "path": "/metadata/ownerReferences", "value": owners}),
        ];
        for (field, value) in fields {
            let mut operation = json!({"op": "add", "path": format!("/{field}")});
            operation["value"] = value;
            patch.push(operation);
        }
        let object = path(API_VERSION, Some(self.namespace), &[self.plural, self.name]);
        api_server.write(Write::JsonPatch, &object, &patch.into()).await
    }

    /// With a `version`, only if the object is still at that one.
    pub async fn delete(&self, api_server: &ApiServer, version: Option<&str>) -> Result<(), Error> {
        let object = path(API_VERSION, Some(self.namespace), &[self.plural, self.name]);
        match api_server.write(Write::Delete, &object, &json!({"preconditions": {"resourceVersion": version}})).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
