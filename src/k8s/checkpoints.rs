//! Reads and writes UsageCheckpoints. Nothing watches them: the leader is their only writer, and reads them as it starts.

use serde_json::json;

use super::workload_record::{WorkloadRecord, reference_to};
use super::{ApiServer, Error, path};
use crate::api::API_VERSION;
use crate::api::checkpoint::PLURAL;
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::meta::ObjectId;
use crate::plan::observed::checkpoint::SaveCheckpoint;

pub enum Saved {
    /// With the new resourceVersion.
    Stored(String),
    /// Another checkpoint is there than the one that the write was meant to replace.
    Conflict(StoredCheckpoint),
    /// The one that it was meant to replace has been deleted.
    Gone,
}

/// `None` stands for every namespace.
pub async fn for_each(
    api_server: &ApiServer,
    namespace: Option<&str>,
    mut take: impl FnMut(StoredCheckpoint),
) -> Result<(), Error> {
    api_server.for_each(&path(API_VERSION, namespace, &[PLURAL]), |object| take(StoredCheckpoint::digest(object))).await
}

pub async fn save(
    api_server: &ApiServer,
    namespace: &str,
    workload: &ObjectId,
    save: &SaveCheckpoint,
) -> Result<Saved, Error> {
    let spec = json!({"workload": reference_to(workload), "savedAt": save.saved_at, "usage": save.usage});
    let object = WorkloadRecord { kind: "UsageCheckpoint", plural: PLURAL, namespace, name: &save.name, workload };
    match object.write(api_server, save.replaces.as_deref(), [("spec", spec)]).await {
        Ok(stored) => Ok(Saved::Stored(stored["metadata"]["resourceVersion"].as_str().unwrap_or_default().into())),
        Err(error) if error.code() == Some(409) => {
            let stored = api_server.get(&path(API_VERSION, Some(namespace), &[PLURAL, &save.name])).await?;
            Ok(Saved::Conflict(StoredCheckpoint::digest(&stored)))
        }
        Err(error) if error.code() == Some(404) && save.replaces.is_some() => Ok(Saved::Gone),
        Err(error) => Err(error),
    }
}
