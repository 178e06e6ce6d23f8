//! The steady sizes as a kustomize Component, with one strategic merge patch for each workload.
//!
//! It has only the sizes that differ from the declared ones. It also notes those on each workload, since a later export would
//! otherwise take the applied sizes for the declared ones, leave them out, and so undo them.

use serde_json::{Value, json};

use crate::api::annotation::{Annotation, Declared};
use crate::base::resources::{KEYS, Resources};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::BuiltIn;

use crate::patch::template::object_at;
use crate::report::preview::Preview;
use crate::report::workload::NamedWorkload;

const LISTS: [&str; 2] = ["initContainers", "containers"];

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
        let mut target = json!({"group": id.group(), "kind": id.kind, "name": name_pattern(&id.name)});
        if names_namespaces {
            target["namespace"] = key.namespace.as_str().into();
        }
        let guards = guards(kind, &spec);
        if !guards.is_empty() {
            patches.push(json!({"target": target, "patch": serde_saphyr::to_string(&guards)?}));
        }
        let (size, persisted) = (preview.declared_template.size(), Some(preview.sized_template.size()));
        let declared = Declared { size, persisted, is_exported: true, owner: None };
        let metadata = json!({"name": id.name, "annotations": {Declared::KEY: declared.text()}});
        let mut patch = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata});
        kind.template_pointer().split('/').skip(1).fold(&mut patch, object_at)["spec"] = spec;
        patches.push(json!({"target": target, "patch": serde_saphyr::to_string(&patch)?}));
    }
    let component = json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches});
    Ok(format!("# Written by `podfit export`.\n{}", serde_saphyr::to_string(&component)?))
}

/// A patch's target is a regular expression.
pub fn name_pattern(name: &str) -> String {
    name.replace('.', "[.]")
}

/// A merge would bring back, with no image, a container that has left the base. These stop the build instead.
fn guards(kind: BuiltIn, spec: &Value) -> Vec<Value> {
    let mut tests = Vec::new();
    for list in LISTS {
        for (index, container) in spec[list].as_array().into_iter().flatten().enumerate() {
            let path = format!("{}/spec/{list}/{index}/name", kind.template_pointer());
            tests.push(json!({"op": "test", "path": path, "value": container["name"]}));
        }
    }
    tests
}

/// The containers before one that changes are named too: kustomize moves those that a patch names to the front, and a
/// sidecar that overtook an init container would start too soon. `None` if nothing changes.
fn pod_spec(preview: &Preview) -> Option<Value> {
    let (declared, sized) = (&preview.declared_template, &preview.sized_template);
    let mut spec = json!({});
    for list in LISTS {
        let pairs = declared.containers.iter().zip(&sized.containers).filter(|(old, _)| old.role.list() == list);
        let mut entries: Vec<Value> = pairs
            .map(|(old, new)| match changed_values(old.resources, new.resources) {
                Some(resources) => json!({"name": old.name, "resources": resources}),
                None => json!({"name": old.name}),
            })
            .collect();
        while entries.pop_if(|last| last.get("resources").is_none()).is_some() {}
        if !entries.is_empty() {
            spec[list] = entries.into();
        }
    }
    if let Some(resources) = changed_values(declared.envelope.unwrap_or_default(), sized.envelope.unwrap_or_default()) {
        spec["resources"] = resources;
    }
    (spec != json!({})).then_some(spec)
}

/// A null removes a value.
fn changed_values(old: Resources, new: Resources) -> Option<Value> {
    let mut values = Value::Null;
    for key @ (resource, side) in KEYS.into_iter().filter(|key| old[*key] != new[*key]) {
        values[side.field()][resource.name()] = json!(new[key]);
    }
    (old != new).then_some(values)
}
