//! A pod's `managedFields`, as far as resizes write them. A manager takes over each value that it changes.

use serde_json::{Value, json};

use crate::base::resources::KEYS;
use crate::clock;
use crate::simulation::objects::{items, remove_field};
use crate::simulation::sizes::amount;

/// A resize of pod-level resources leaves nothing here.
pub fn record_resize(before: &Value, after: &mut Value, manager: &str) {
    let mut entries = items(&before["metadata"]["managedFields"]).to_vec();
    if !entries.iter().any(|entry| entry["manager"] == manager) {
        entries.push(json!({"manager": manager, "operation": "Update", "subresource": "resize", "fieldsV1": {}}));
    }
    for (old, new) in items(&before["spec"]["containers"]).iter().zip(items(&after["spec"]["containers"])) {
        let container = format!("k:{}", json!({"name": new["name"]}));
        for (resource, side) in KEYS.into_iter().filter(|key| amount(old, *key) != amount(new, *key)) {
            let (side, resource) = (format!("f:{}", side.field()), format!("f:{resource}"));
            let path = ["f:spec", "f:containers", &container, "f:resources", &side, &resource];
            for entry in &mut entries {
                if entry["manager"] == manager {
                    entry["time"] = json!(clock::now());
                    *path.iter().fold(&mut entry["fieldsV1"], |fields, step| &mut fields[*step]) = json!({});
                } else {
                    disown(&mut entry["fieldsV1"], &path);
                }
            }
        }
    }
    entries.retain(|entry| entry["fieldsV1"] != json!({}));
    after["metadata"]["managedFields"] = entries.into();
}

/// Removes the field at `path`, and each parent that this leaves empty.
fn disown(fields: &mut Value, path: &[&str]) {
    let [step, rest @ ..] = path else { return };
    let Some(child) = fields.get_mut(*step) else { return };
    disown(child, rest);
    if *child == json!({}) {
        remove_field(fields, step);
    }
}
