//! Resizes a running pod in place, and writes the annotations that go with a resize.
//!
//! The controller, a rescue and `podfit restore` each choose which of these calls to make, and in which order. What a
//! call sends is decided here. Every write names the pod's UID, so it never reaches a pod that has taken the name over.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiServer, Error, Write, path};
use crate::api::selector::Labels;
use crate::index::{Index, Origin};
use crate::model::features::Features;
use crate::model::pod_resources::PodResources;
use crate::model::spec::PodSpec;
use crate::model::watched_kind::WatchedKind;
use crate::patch;

/// The calls that change one pod. Those that take a `version` fail with a conflict if the pod has changed since that
/// `resourceVersion`.
pub struct PodApi<'a> {
    pub api_server: &'a ApiServer,
    /// It is given the reply to each write, so that the next decision need not wait for the watch.
    pub index: Option<&'a Index>,
    pub features: Features,
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

/// A key with no value is removed.
pub type Annotations = [(&'static str, Option<String>)];

/// What the API server would make of a resize.
pub enum DryRun {
    /// The pod would get exactly the resources that were asked for.
    AsAsked { labels: Labels },
    /// It would get these instead. A LimitRange that is newer than the pod adds its defaults to every container during
    /// a resize.
    Altered(PodResources),
}

impl PodApi<'_> {
    pub async fn dry_run_resize(
        &self,
        version: &str,
        before: &PodResources,
        after: &PodResources,
    ) -> Result<DryRun, Error> {
        let patch = patch::resize::patch(self.uid, version, before, after);
        let pod = self.api_server.dry_run(Write::StrategicPatch, &self.resize_path(), &patch).await?;
        Ok(match PodSpec::resources_in(&pod) {
            Some(result) if result != *after => DryRun::Altered(result),
            _ => DryRun::AsAsked { labels: Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default() },
        })
    }

    pub async fn resize(&self, version: &str, before: &PodResources, after: &PodResources) -> Result<(), Error> {
        let patch = patch::resize::patch(self.uid, version, before, after);
        let pod = self.api_server.write(Write::StrategicPatch, &self.resize_path(), &patch).await?;
        self.update_index(&pod);
        Ok(())
    }

    /// The resize subresource drops changes to annotations, so they need a patch of their own. Returns the pod's new
    /// version.
    pub async fn annotate(&self, version: Option<&str>, annotations: &Annotations) -> Result<String, Error> {
        let patch = self.annotation_patch(version, annotations);
        let pod = self.api_server.write(Write::MergePatch, &self.pod_path(), &patch).await?;
        self.update_index(&pod);
        Ok(pod["metadata"]["resourceVersion"].as_str().or(version).unwrap_or_default().into())
    }

    pub async fn dry_run_annotate(&self, version: &str, annotations: &Annotations) -> Result<(), Error> {
        let patch = self.annotation_patch(Some(version), annotations);
        self.api_server.dry_run(Write::MergePatch, &self.pod_path(), &patch).await.map(drop)
    }

    fn annotation_patch(&self, version: Option<&str>, annotations: &Annotations) -> Value {
        let annotations: Value = annotations.iter().cloned().collect();
        let mut metadata = json!({"uid": self.uid, "annotations": annotations});
        if let Some(version) = version {
            metadata["resourceVersion"] = version.into();
        }
        json!({"metadata": metadata})
    }

    fn pod_path(&self) -> String {
        path("v1", Some(self.namespace), &["pods", self.name])
    }

    /// Before Kubernetes had the subresource, a resize was a patch of the pod itself.
    fn resize_path(&self) -> String {
        if self.features.has_resize_subresource { self.pod_path() + "/resize" } else { self.pod_path() }
    }

    fn update_index(&self, pod: &Value) {
        if let Some(index) = self.index {
            index.apply(&WatchedKind::Pods, pod, Origin::Reply);
        }
    }
}
