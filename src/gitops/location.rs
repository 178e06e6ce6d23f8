//! Whose size is meant, and where it is written.

use std::path::PathBuf;

use serde_json::Value;

use super::yaml::Path;
use crate::base::resources::Resources;
use crate::model::pod_resources::PodResources;
use crate::report::preview::Preview;
use crate::report::workload::NamedWorkload;

/// What has a `resources` block: a container, or the pod itself.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub workload: &'a NamedWorkload,
    pub preview: &'a Preview,
    /// `None` for the pod-level resources.
    pub container: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub struct Location {
    pub way: Way,
    pub file: PathBuf,
    /// Of the block in that file. An overlay's is that of the rendered object, since its patch may not exist yet.
    pub path: Path,
    /// The block as the checkout gives it now.
    pub block: Value,
    /// Where it comes out, if a tool renders it.
    pub rendered_at: Vec<Path>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Manifest,
    Marker,
    Kustomize,
    Helm,
}

/// `Ok(None)` if that way does not have it. An error is a doubt, with what to do about it.
pub type Search = Result<Option<Location>, String>;

impl<'a> Holder<'a> {
    pub fn all(workload: &'a NamedWorkload, preview: &'a Preview) -> impl Iterator<Item = Self> {
        let containers = preview.sized_template.containers.iter().map(|container| Some(container.name.as_str()));
        let envelope = preview.sized_template.envelope.map(|_| None);
        containers.chain(envelope).map(move |container| Self { workload, preview, container })
    }

    pub fn resources_in(&self, template: &PodResources) -> Resources {
        match self.container {
            Some(name) => template.container(name).map(|container| container.resources),
            None => template.envelope,
        }
        .unwrap_or_default()
    }

    pub fn steady(&self) -> Resources {
        self.resources_in(&self.preview.sized_template)
    }

    /// As a marker writes it.
    pub fn name(&self) -> String {
        let (namespace, id) = (&self.workload.key.namespace, &self.workload.id);
        let container = self.container.map(|name| format!("/{name}")).unwrap_or_default();
        format!("{namespace}/{}/{}{container}", id.kind, id.name)
    }

    pub fn marker_advice(&self) -> String {
        format!("put the comment \"# podfit: {}\" on the resources key that sets it", self.name())
    }
}

impl Location {
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.file, &self.path) == (&other.file, &other.path)
    }
}
