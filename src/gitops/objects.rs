//! Finds workloads and their `resources` blocks among Kubernetes objects, whether those are written or rendered.

use serde_json::Value;

use super::location::Holder;
use super::yaml::{Path, Step, at, joined};
use crate::model::meta::group_of;
use crate::report::workload::NamedWorkload;

const POD_SPECS: [&[&str]; 2] = [&["spec", "template", "spec"], &["spec", "jobTemplate", "spec", "template", "spec"]];

/// Each object in a list of documents, those in a `List` too.
pub fn all(documents: &Value) -> Vec<(Path, &Value)> {
    let mut objects = Vec::new();
    for (position, document) in documents.as_array().into_iter().flatten().enumerate() {
        let path = vec![Step::Index(position)];
        match document["items"].as_array() {
            Some(items) if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) => {
                let item_path = |index| [joined(&path, &["items"]), vec![Step::Index(index)]].concat();
                objects.extend(items.iter().enumerate().map(|(index, item)| (item_path(index), item)));
            }
            _ => objects.push((path, document)),
        }
    }
    objects
}

/// An object with no namespace may be applied to any.
pub fn is_workload(object: &Value, workload: &NamedWorkload) -> bool {
    let metadata = &object["metadata"];
    metadata["name"] == *workload.id.name
        && is_of_kind(object, workload)
        && metadata["namespace"]
            .as_str()
            .is_none_or(|namespace| namespace.is_empty() || namespace == workload.key.namespace)
}

pub fn is_of_kind(object: &Value, workload: &NamedWorkload) -> bool {
    object["kind"] == workload.id.kind && object["apiVersion"].as_str().map(group_of) == Some(workload.id.group())
}

pub fn pod_spec(object: &Value) -> Option<Path> {
    POD_SPECS.into_iter().map(|keys| joined(&[], keys)).find(|path| at(object, path).is_object())
}

/// The path of each block within an object, whether it exists or not, with the name of its container.
pub fn blocks(object: &Value) -> Vec<(Option<&str>, Path)> {
    let Some(spec) = pod_spec(object) else { return Vec::new() };
    let mut blocks = vec![(None, joined(&spec, &["resources"]))];
    for list in ["initContainers", "containers"].map(|list| joined(&spec, &[list])) {
        for (index, container) in at(object, &list).as_array().into_iter().flatten().enumerate() {
            let path = [list.clone(), vec![Step::Index(index), "resources".into()]].concat();
            blocks.extend(container["name"].as_str().map(|name| (Some(name), path)));
        }
    }
    blocks
}

/// The paths of a holder's block in a list of documents.
pub fn blocks_of(documents: &Value, holder: &Holder<'_>) -> Vec<Path> {
    let own = all(documents).into_iter().filter(|(_, object)| is_workload(object, holder.workload));
    own.filter_map(|(path, object)| Some([path, block_in(object, holder)?].concat())).collect()
}

pub fn block_in(object: &Value, holder: &Holder<'_>) -> Option<Path> {
    blocks(object).into_iter().find(|(name, _)| *name == holder.container).map(|(_, path)| path)
}
