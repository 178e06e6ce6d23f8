//! The JSON patch for a pod under admission. An `add` under a missing parent fails the pod, whatever the webhook's
//! failure policy, so parents are created first.

use serde::Serialize;
use serde_json::Map;

use super::{changed_containers, changes};
use crate::base::resources::{Resources, Side};
use crate::model::meta::Meta;
use crate::model::pod_resources::{PodResources, Role};
use crate::model::spec::{PodSpec, RawResources};

/// The operations so far, as JSON with no closing bracket. Writing them as they come keeps admission fast.
struct Operations(Vec<u8>);

/// `before` is what `spec` has. An annotation with no value is removed. `None` if nothing changes.
pub fn patch(
    meta: &Meta,
    spec: &PodSpec,
    before: &PodResources,
    after: &PodResources,
    annotations: &[(&str, Option<String>)],
) -> Option<Vec<u8>> {
    let mut operations = Operations(Vec::with_capacity(1000));
    for (position, container, resources) in changed_containers(before, after) {
        let (raw, index) = match container.role {
            Role::Regular => (&spec.containers, position - spec.init_containers.len()),
            Role::Init | Role::Sidecar => (&spec.init_containers, position),
        };
        let path = ["/spec/", container.role.list(), "/", itoa::Buffer::new().format(index), "/resources"].concat();
        operations.set_resources(&path, raw[index].resources.as_ref(), container.resources, resources);
    }
    if let (Some(old), Some(new)) = (before.envelope, after.envelope) {
        operations.set_resources("/spec/resources", spec.resources.as_ref(), old, new);
    }

    let mut has_annotations = meta.annotations.is_some();
    for (key, value) in annotations.iter().filter(|(key, value)| meta.annotation(key) != value.as_deref()) {
        if !has_annotations {
            has_annotations = true;
            operations.set("/metadata/annotations", &[], Some(Map::new()));
        }
        operations.set("/metadata/annotations", &[key], value.as_deref());
    }
    let Operations(mut text) = operations;
    if text.is_empty() {
        return None;
    }
    text.push(b']');
    Some(text)
}

impl Operations {
    fn set_resources(&mut self, path: &str, raw: Option<&RawResources>, before: Resources, after: Resources) {
        if raw.is_none() {
            self.set(path, &[], Some(Map::new()));
        }
        for side in Side::ALL {
            let mut has_parent = raw.is_some_and(|raw| raw.has(side));
            for ((resource, _), value) in changes(before, after).filter(|((_, changed), _)| *changed == side) {
                if !has_parent {
                    has_parent = true;
                    self.set(path, &[side.field()], Some(Map::new()));
                }
                self.set(path, &[side.field(), resource.name()], value);
            }
        }
    }

    /// Every part of the path is podfit's own word, never a user's, so only the slash of an annotation needs escaping.
    fn set(&mut self, parent: &str, keys: &[&str], value: Option<impl Serialize>) {
        let text = &mut self.0;
        text.push(if text.is_empty() { b'[' } else { b',' });
        text.extend_from_slice(if value.is_some() {
            br#"{"op":"add","path":""#
        } else {
            br#"{"op":"remove","path":""#
        });
        text.extend_from_slice(parent.as_bytes());
        for key in keys {
            for (position, part) in key.as_bytes().split(|byte| *byte == b'/').enumerate() {
                text.extend_from_slice(if position == 0 { b"/" } else { b"~1" });
                text.extend_from_slice(part);
            }
        }
        text.push(b'"');
        if let Some(value) = value {
            text.extend_from_slice(br#","value":"#);
            // Strings and empty maps cannot fail to be written to memory.
            serde_json::to_writer(&mut *text, &value).ok();
        }
        text.push(b'}');
    }
}
