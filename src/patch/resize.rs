//! The strategic merge patch that resizes a running pod in place. It has only the requests and limits that change, with
//! the containers in the pod's order.

use serde_json::{Value, json};

use super::{changed_containers, changes};
use crate::base::resources::Resources;
use crate::model::pod_resources::PodResources;

/// The UID keeps the patch from a pod that took the name over, and the version from one that has changed since.
pub fn patch(uid: &str, resource_version: &str, before: &PodResources, after: &PodResources) -> Value {
    let mut spec = json!({});
    for (_, container, resources) in changed_containers(before, after) {
        let entry = json!({"name": container.name, "resources": changed_values(container.resources, resources)});
        match &mut spec[container.role.list()] {
            Value::Array(entries) => entries.push(entry),
            list => *list = json!([entry]),
        }
    }
    if let (Some(old), Some(new)) = (before.envelope, after.envelope)
        && old != new
    {
        spec["resources"] = changed_values(old, new);
    }
    json!({"metadata": {"uid": uid, "resourceVersion": resource_version}, "spec": spec})
}

fn changed_values(before: Resources, after: Resources) -> Value {
    let mut values = json!({});
    for ((resource, side), value) in changes(before, after) {
        values[side.field()][resource.name()] = json!(value);
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod_resources;

    #[test]
    fn one_patch_has_every_changed_key_and_no_other() {
        let before = pod_resources("sidecar:proxy 50m; b 1/2 1Gi; same 1; a 100m; pod 3");
        let after = pod_resources("sidecar:proxy 60m; b 2/2 1Gi; same 1; a 200m; pod 3260m");
        let cpu = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
        let expected = json!({
            "initContainers": [cpu("proxy", "60m")],
            "containers": [cpu("b", "2"), cpu("a", "200m")],
            "resources": {"requests": {"cpu": "3260m"}},
        });
        assert_eq!(
            patch("u", "7", &before, &after),
            json!({"metadata": {"uid": "u", "resourceVersion": "7"}, "spec": expected})
        );
    }
}
