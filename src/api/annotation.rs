//! The versioned JSON that podfit keeps in annotations, so that it survives with the object it is about.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::size::PodSize;
use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource, Resources, is_default};
use crate::base::schedule::{Span, Time};

const VERSION: u32 = 1;

pub trait Annotation: Serialize + DeserializeOwned {
    const KEY: &str;

    fn parse(text: &str) -> Result<Self, String> {
        let undecodable = |error: serde_json::Error| format!("the annotation {} does not decode: {error}", Self::KEY);
        let value: Value = serde_json::from_str(text).map_err(undecodable)?;
        if value["version"] != VERSION {
            return Err(format!(
                "the annotation {} has version {}, and this podfit reads {VERSION}",
                Self::KEY,
                value["version"]
            ));
        }
        serde_json::from_value(value).map_err(undecodable)
    }

    fn text(&self) -> String {
        let mut value = json!(self);
        value["version"] = VERSION.into();
        value.to_string()
    }
}

/// On a pod or a workload: the size that the user wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    #[serde(flatten)]
    pub size: PodSize,
    /// On a pod, its controller's UID. It tells podfit's own note from one pasted into a template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// What podfit wrote to the template, where that differs from the declared size. On a pod, the size that it was
    /// submitted with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persisted: Option<PodSize>,
    /// On a workload, `persisted` came from a kustomize Component of `podfit export`, and not from a persist.
    #[serde(rename = "exported", default, skip_serializing_if = "is_default")]
    pub is_exported: bool,
}

/// On a pod: how things stood at podfit's latest resize, so that later harm can be told from earlier.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resized {
    pub at: Time,
    pub was_ready: bool,
    /// When podfit last changed each resource, in this resize or an earlier one. The first release left it out.
    #[serde(skip_serializing_if = "is_default")]
    pub changed_at: Option<PerResource<Time>>,
    /// How many times each container had ended.
    #[serde(skip_serializing_if = "is_default")]
    pub deaths: ByName<u32>,
    /// The requests that the resize added.
    #[serde(skip_serializing_if = "is_default")]
    pub added: PerResource<Quantity>,
    #[serde(skip_serializing_if = "is_default")]
    pub refresh: Option<Box<Refresh>>,
    /// A pod's status does not tell its envelope exactly, so this is what a stuck resize goes back to.
    #[serde(skip_serializing_if = "is_default")]
    pub envelope: Option<Box<EnvelopeChange>>,
    /// The memory limit that each nudged container would have without its nudges.
    #[serde(skip_serializing_if = "is_default")]
    pub nudged: ByName<Quantity>,
    /// A rescue shows in `managedFields` only until the limit is next written, so each resize carries it on.
    #[serde(skip_serializing_if = "is_default")]
    pub rescue: Option<Box<Rescue>>,
    /// The same goes for a person's resize.
    #[serde(skip_serializing_if = "is_default")]
    pub edits: Box<[Edit]>,
}

/// A person's resize of one resource of a running pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// `None` for the envelope.
    pub container: Option<String>,
    pub resource: Resource,
    pub at: Time,
}

impl Edit {
    pub fn is_of(&self, container: &str, resource: Resource) -> bool {
        self.container.as_deref() == Some(container) && self.resource == resource
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvelopeChange {
    pub from: Resources,
    pub to: Resources,
}

/// The containers whose memory limit a rescue has raised, and the time of the latest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rescue {
    pub containers: Vec<String>,
    pub at: Time,
}

/// A memory limit was raised while its container was down, so the pod's own cgroup may still have the old one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refresh {
    pub container: String,
    /// What the container is meant to have.
    pub settled: Resources,
    /// How many nudges have been made, and the limit that the latest set.
    pub nudges: u32,
    pub limit: Option<Quantity>,
}

/// On a pod: the CPU requests that a startup boost raised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Boost {
    pub max_duration: Span,
    pub containers: BTreeMap<String, BoostedCpu>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoostedCpu {
    pub steady: Quantity,
    pub boosted: Quantity,
}

/// On a workload, from the first write of a persist without a rollout to its last: how to finish.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Marker {
    /// The marker counts only while the WorkloadSize has an open persist with this id.
    pub id: String,
    /// A hash of the template apart from CPU and memory. A different one means that someone else has edited it.
    pub template: String,
    pub deadline: Time,
    /// A wait ran out, and the old template is going back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undoing: bool,
    /// A Deployment's current ReplicaSet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica_set: Option<String>,
    /// The update strategy of a StatefulSet or DaemonSet, to be put back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Value>,
}

impl Marker {
    /// Whether the workload is still paused, or on `OnDelete`, as this persist left it.
    pub fn holds(&self, workload: &Value) -> bool {
        let spec = &workload["spec"];
        if self.strategy.is_some() { spec["updateStrategy"] == on_delete() } else { spec["paused"] == true }
    }
}

pub fn on_delete() -> Value {
    json!({"type": "OnDelete"})
}

impl Annotation for Declared {
    const KEY: &str = super::DECLARED_ANNOTATION;

    /// The same text without a `Value` in between, since every admission request needs one. The fields are in order of name.
    fn text(&self) -> String {
        #[derive(Serialize)]
        struct Versioned<'a> {
            #[serde(flatten)]
            note: &'a Declared,
            version: u32,
        }
        serde_json::to_string(&Versioned { note: self, version: VERSION }).unwrap_or_default()
    }
}

impl Annotation for Resized {
    const KEY: &str = super::RESIZED_ANNOTATION;
}

impl Annotation for Boost {
    const KEY: &str = super::BOOST_ANNOTATION;
}

impl Annotation for Marker {
    const KEY: &str = super::PERSISTING_ANNOTATION;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_opens_whole<T: Annotation>(stored: &str) {
        assert_eq!(T::parse(stored).unwrap().text(), stored);
    }

    #[test]
    fn version_1_of_every_annotation_opens_whole() {
        assert_opens_whole::<Declared>(
            r#"{"containers":{"app":{"limits":{"cpu":"1"},"requests":{"cpu":"500m"}}},"envelope":{"requests":{"memory":"1Gi"}},"owner":"uid","persisted":{"containers":{"app":{"requests":{"cpu":"100m"}}}},"version":1}"#,
        );
        assert_opens_whole::<Resized>(
            r#"{"added":{"cpu":"100m"},"at":"2026-01-01T00:00:00Z","deaths":{"app":2},"nudged":{"app":"96Mi"},"refresh":{"container":"app","limit":"97Mi","nudges":1,"settled":{"limits":{"memory":"96Mi"}}},"rescue":{"at":"2026-01-01T00:00:00Z","containers":["app"]},"version":1,"wasReady":true}"#,
        );
        assert_opens_whole::<Boost>(
            r#"{"containers":{"app":{"boosted":"1","steady":"500m"}},"maxDuration":"5m","version":1}"#,
        );
        assert_opens_whole::<Marker>(
            r#"{"deadline":"2026-01-01T00:00:00Z","id":"a","replicaSet":"web-1","strategy":{"type":"RollingUpdate"},"template":"b","undoing":true,"version":1}"#,
        );
    }

    #[test]
    fn a_later_version_is_not_guessed_at() {
        assert!(Declared::parse(r#"{"version":2}"#).unwrap_err().contains("has version 2"));
        assert!(Declared::parse("[]").is_err());
    }
}
