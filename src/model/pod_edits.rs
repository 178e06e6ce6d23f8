//! Who has resized a pod by hand, and whether it has been rescued, read from its `managedFields`. The API server notes
//! there which client last set each request and limit, and when.

use serde::Deserialize;
use serde_json::Value;

use super::json::items;
use crate::api::annotation::{Edit, Rescue};
use crate::api::{MANAGER, RESCUE_MANAGER};
use crate::base::resources::{Resource, Side};
use crate::base::schedule::Time;

fn containers_in(spec: &Value) -> impl Iterator<Item = (String, &Value)> {
    let lists = ["f:containers", "f:initContainers"].into_iter().filter_map(|list| spec[list].as_object());
    lists.flatten().filter_map(|(key, fields)| {
        let key: Value = serde_json::from_str(key.strip_prefix("k:")?).ok()?;
        Some((key["name"].as_str()?.to_owned(), fields))
    })
}

pub fn rescue_of(pod: &Value) -> Option<Box<Rescue>> {
    let entry = items(&pod["metadata"]["managedFields"]).find(|entry| entry["manager"] == RESCUE_MANAGER)?;
    let raised = containers_in(&entry["fieldsV1"]["f:spec"])
        .filter(|(_, fields)| fields["f:resources"]["f:limits"].get("f:memory").is_some());
    let containers: Vec<String> = raised.map(|(name, _)| name).collect();
    let at = Time::deserialize(&entry["time"]).ok()?;
    (!containers.is_empty()).then(|| Box::new(Rescue { containers, at }))
}

/// The values that are owned by someone other than podfit and the pod's creator.
pub fn edits_of(pod: &Value) -> Vec<Edit> {
    let mut edits = Vec::new();
    let is_by_podfit = |entry: &Value| entry["manager"] == MANAGER || entry["manager"] == RESCUE_MANAGER;
    for entry in items(&pod["metadata"]["managedFields"]).filter(|entry| !is_by_podfit(entry)) {
        let spec = &entry["fieldsV1"]["f:spec"];
        // The server fills in dnsPolicy at creation and it never changes, so its owner is the creator.
        if spec.get("f:dnsPolicy").is_some() {
            continue;
        }
        let Ok(at) = Time::deserialize(&entry["time"]) else { continue };
        let containers = containers_in(spec).map(|(name, fields)| (Some(name), fields));
        for (container, fields) in containers.chain([(None, spec)]) {
            let owns = |resource: &Resource| {
                Side::ALL.iter().any(|side| {
                    fields["f:resources"][format!("f:{}", side.field())].get(format!("f:{resource}")).is_some()
                })
            };
            edits.extend(Resource::ALL.into_iter().filter(owns).map(|resource| Edit {
                container: container.clone(),
                resource,
                at,
            }));
        }
    }
    edits
}
