//! Writes one of podfit's objects that a workload owns, so that it is deleted along with that workload.

use serde_json::{Value, json};

use super::{ApiServer, Error, Write, path};
use crate::api::API_VERSION;
use crate::model::meta::ObjectId;

pub struct OwnedObject<'a> {
    pub kind: &'a str,
    pub plural: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub owner: &'a ObjectId,
}

pub fn reference_to(workload: &ObjectId) -> Value {
    json!({"apiVersion": workload.api_version, "kind": workload.kind, "name": workload.name, "uid": workload.uid})
}

impl OwnedObject<'_> {
    /// Creates the object with these top-level fields, or sets them in the one with the resourceVersion `replaces`.
    pub async fn write(
        &self,
        api_server: &ApiServer,
        replaces: Option<&str>,
        fields: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> Result<Value, Error> {
        let owners = json!([reference_to(self.owner)]);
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
}
