//! The steady sizes as a kustomize Component, with one strategic merge patch for each workload.
//!
//! It has every size, changed or not. Once it is applied its sizes are the declared ones, and a later export that left
//! them out would undo them.

use serde_json::{Value, json};

use crate::base::resources::Resources;
use crate::model::cluster_state::ClusterState;
use crate::model::meta::BuiltIn;

use crate::patch::template::object_at;
use crate::report::preview::Preview;
use crate::report::workload::NamedWorkload;

/// Why a patch would not work for this workload.
pub fn obstacle(cluster: &ClusterState, workload: &NamedWorkload) -> Option<&'static str> {
    let controller =
        cluster.namespaces.get(&workload.key.namespace).and_then(|namespace| namespace.controller(&workload.key.uid));
    match workload.id.built_in() {
        None => Some("kustomize cannot merge the containers of a custom kind"),
        Some(BuiltIn::Job) => Some("a Job's template cannot change"),
        _ => controller?.owner.as_ref().map(|_| "an operator writes its template"),
    }
}

/// Manifests often get their namespace after the patches, so a target names one only if there are several.
pub fn component(sizes: &[(&NamedWorkload, Preview)], names_namespaces: bool) -> anyhow::Result<String> {
    let mut patches = Vec::new();
    for (NamedWorkload { id, key, .. }, preview) in sizes {
        let (Some(kind), Some(spec)) = (id.built_in(), pod_spec(preview)) else { continue };
        let mut patch = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": id.name}});
        kind.template_pointer().split('/').skip(1).fold(&mut patch, object_at)["spec"] = spec;
        // A target's name is a regular expression.
        let mut target = json!({"group": id.group(), "kind": id.kind, "name": id.name.replace('.', "[.]")});
        if names_namespaces {
            target["namespace"] = key.namespace.as_str().into();
        }
        patches.push(json!({"target": target, "patch": serde_saphyr::to_string(&patch)?}));
    }
    let component = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches});
    Ok(format!("# Written by `podfit export`.\n{}", serde_saphyr::to_string(&component)?))
}

/// Every container is named, in order: kustomize moves those that a patch names to the front, and a sidecar that
/// overtook an init container would start too soon. `None` if there is no size to write.
fn pod_spec(preview: &Preview) -> Option<Value> {
    let template = &preview.sized_template;
    // A patch keeps what it does not name, so a limit has to be removed by every export.
    let values = |resources: Resources, removes_cpu_limit: bool| {
        let mut values = json!(resources);
        if removes_cpu_limit && resources.limits.cpu.is_none() {
            values["limits"]["cpu"] = Value::Null;
        }
        values
    };
    let is_set = |resources: &Resources| *resources != Resources::default();
    let mut spec = json!({});
    for list in ["initContainers", "containers"] {
        let entries = template.containers.iter().filter(|container| container.role.list() == list).map(|container| {
            let is_sized =
                is_set(&container.resources) && template.long_running().any(|sized| sized.name == container.name);
            if is_sized {
                let removes_cpu_limit = preview.without_cpu_limit.iter().any(|name| *name == container.name);
                json!({"name": container.name, "resources": values(container.resources, removes_cpu_limit)})
            } else {
                json!({"name": container.name})
            }
        });
        let entries: Vec<Value> = entries.collect();
        if entries.iter().any(|entry| entry.get("resources").is_some()) {
            spec[list] = entries.into();
        }
    }
    if let Some(envelope) = template.envelope.filter(is_set) {
        spec["resources"] = values(envelope, !preview.without_cpu_limit.is_empty());
    }
    (spec != json!({})).then_some(spec)
}
