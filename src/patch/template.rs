//! Edits of a pod template, and comparisons that ignore its CPU and memory. Persist and `restore` use them to write a
//! size into a workload, and to tell such a write from any other edit.

use serde_json::{Map, Value, json};

use crate::api::size::PodSize;
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Resources};
use crate::model::workload_size::short_hash;

/// Gives `template` the values of `size`. Values that are already equal keep their spelling.
pub fn set_size(template: &mut Value, size: &PodSize) {
    let Some(spec) = template.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    for container in containers_of(spec) {
        if let Some(resources) = container["name"].as_str().and_then(|name| size.containers.get(name)) {
            set_resources(container, resources);
        }
    }
    set_resources(spec, &size.envelope.unwrap_or_default());
    if size.envelope.is_none() {
        drop_if_empty(spec, "resources");
    }
}

/// A hash of everything in a template but its CPU and memory, and the label that its ReplicaSet adds.
pub fn fingerprint(template: &Value) -> String {
    let mut rest = template.clone();
    if let Some(spec) = rest.get_mut("spec").filter(|spec| spec.is_object()) {
        containers_of(spec).for_each(clear_resources);
        clear_resources(spec);
    }
    if let Some(labels) = rest.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.remove("pod-template-hash");
    }
    let metadata = &rest["metadata"];
    short_hash(json!([metadata["labels"], metadata["annotations"], rest["spec"]]).to_string().as_bytes())
}

/// The JSON patch that turns `before` into `after`, and that fails if the object has changed since it was read.
pub fn guarded_diff(before: &Value, after: &Value) -> Value {
    let guard =
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": before["metadata"]["resourceVersion"]});
    let edits = json_patch::diff(before, after).0.into_iter().map(|operation| json!(operation));
    [guard].into_iter().chain(edits).collect()
}

fn containers_of(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = spec.as_object_mut().into_iter().flatten();
    let lists = fields.filter(|(field, _)| ["containers", "initContainers"].contains(&field.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter(|container| container.is_object())
}

fn clear_resources(holder: &mut Value) {
    set_resources(holder, &Resources::default());
    drop_if_empty(holder, "resources");
}

fn set_resources(holder: &mut Value, resources: &Resources) {
    let field = object_at(holder, "resources");
    for key @ (resource, side) in KEYS {
        let amounts = object_at(field, side.field());
        let present = amounts[resource.name()].as_str().and_then(|text| text.parse::<Quantity>().ok());
        match (resources[key], amounts.as_object_mut()) {
            (Some(value), Some(amounts)) if present != Some(value) => {
                amounts.insert(resource.name().into(), json!(value))
            }
            (None, Some(amounts)) => amounts.remove(resource.name()),
            _ => None,
        };
        drop_if_empty(field, side.field());
    }
}

/// The object in a field of the object `parent`, made if need be.
pub fn object_at<'a>(parent: &'a mut Value, field: &str) -> &'a mut Value {
    if !parent[field].is_object() {
        parent[field] = Value::Object(Map::new());
    }
    &mut parent[field]
}

fn drop_if_empty(parent: &mut Value, field: &str) {
    if parent[field].as_object().is_some_and(Map::is_empty)
        && let Some(fields) = parent.as_object_mut()
    {
        fields.remove(field);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod_resources;

    fn template() -> Value {
        let resources = json!({"requests": {"cpu": "0.5", "memory": "1Gi"}, "limits": {"example.com/gpu": "1"}});
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app", "image": "a", "resources": resources}]}})
    }

    #[test]
    fn only_values_that_differ_are_written() {
        let mut edited = template();
        set_size(&mut edited, &pod_resources("app 500m 256Mi").size());
        let mut expected = template();
        expected["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("256Mi");
        assert_eq!(edited, expected);
    }

    #[test]
    fn a_fingerprint_sees_every_edit_but_one_of_size() {
        let mut edited = template();
        set_size(&mut edited, &pod_resources("app 1/2; pod 3").size());
        edited["metadata"]["labels"]["pod-template-hash"] = json!("abc");
        assert_eq!(fingerprint(&edited), fingerprint(&template()));
        edited["spec"]["containers"][0]["image"] = json!("b");
        assert_ne!(fingerprint(&edited), fingerprint(&template()));
    }
}
