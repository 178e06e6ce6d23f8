//! Anything that owns pods, directly or through another controller.

use serde::Deserialize;
use serde_json::Value;

use super::autoscaler::items;
use super::meta::{BuiltIn, Meta, ObjectId};
use super::spec::{PodSpec, PodTemplate};
use crate::api::annotation::Declared;
use crate::api::selector::Labels;
use crate::api::{PAUSED_ANNOTATION, PROMOTE_ANNOTATION};
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    pub id: ObjectId,
    pub owner: Option<ObjectId>,
    /// Absent for a Deployment's ReplicaSet and a CronJob's Job, which are many and matter only as links.
    pub detail: Option<Box<Detail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    pub labels: Labels,
    pub created: Time,
    pub is_skipped: bool,
    pub is_paused: bool,
    pub is_terminating: bool,
    pub promote: Option<String>,
    /// The GitOps tool that manages the object.
    pub git_ops: Option<&'static str>,
    pub declared: Option<Box<Declared>>,
    /// Absent for a custom kind.
    pub template: Option<PodTemplate>,
    /// Why podfit cannot work with this object.
    pub fault: Option<Note>,
    /// The number of pods that it wants, if its kind says.
    pub replicas: Option<u32>,
    /// The extra pods that a rollout may add.
    pub surge: u32,
    pub rollout: Rollout,
}

/// How far a controller is from having every pod made from its current template.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rollout {
    pub generation: i64,
    pub is_observed: bool,
    pub outdated_pods: i64,
    pub is_paused: bool,
}

impl Rollout {
    pub fn of(kind: BuiltIn, object: &Value) -> Self {
        let count = |field: &str| object["status"][field].as_i64().unwrap_or(0);
        let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
        let outdated_pods = match kind {
            BuiltIn::Deployment | BuiltIn::StatefulSet => count("replicas").saturating_sub(count("updatedReplicas")),
            BuiltIn::DaemonSet => count("currentNumberScheduled").saturating_sub(count("updatedNumberScheduled")),
            _ => return Self { is_observed: true, ..Self::default() },
        };
        let is_observed = count("observedGeneration") >= generation;
        Self { generation, is_observed, outdated_pods, is_paused: object["spec"]["paused"] == true }
    }

    pub fn is_complete(self) -> bool {
        self.is_observed && self.outdated_pods <= 0
    }
}

impl Controller {
    pub fn digest(api_version: &str, kind: &str, meta: &Meta, object: &Value) -> Self {
        let id = ObjectId::new(api_version, kind, &meta.name, meta.uid.clone());
        let owner = meta.controller().cloned();
        let is_link = matches!(
            (id.built_in(), owner.as_ref().and_then(ObjectId::built_in)),
            (Some(BuiltIn::ReplicaSet), Some(BuiltIn::Deployment)) | (Some(BuiltIn::Job), Some(BuiltIn::CronJob))
        );
        let detail = (!is_link).then(|| Box::new(Detail::digest(id.built_in(), meta, object)));
        Self { id, owner, detail }
    }

    /// Stands for an owner that podfit knows only from its children's references.
    pub fn unreadable(id: &ObjectId, cause: &str) -> Self {
        let fault = Reason::OwnerUnreadable.because(format!(
            "podfit needs get, list and watch on {} in {} to see its labels and annotations: {cause}",
            id.kind, id.api_version
        ));
        Self { id: id.clone(), owner: None, detail: Some(Box::new(Detail { fault: Some(fault), ..Detail::default() })) }
    }
}

impl Detail {
    fn digest(kind: Option<BuiltIn>, meta: &Meta, object: &Value) -> Self {
        let template = kind.map(|kind| template_of(kind, object)).transpose();
        let declared = meta.stored::<Declared>();
        let replicas = kind.map(|kind| replicas_of(kind, object));
        Self {
            labels: meta.labels.clone(),
            created: meta.creation_timestamp.unwrap_or_default(),
            is_skipped: meta.is_skipped(),
            is_paused: meta.is_annotated_true(PAUSED_ANNOTATION),
            is_terminating: meta.deletion_timestamp.is_some(),
            promote: meta.annotation(PROMOTE_ANNOTATION).map(String::from),
            git_ops: git_ops_tool(meta, object),
            fault: template.as_ref().err().or(declared.as_ref().err()).cloned(),
            declared: declared.ok().flatten().map(Box::new),
            template: template.ok().flatten(),
            replicas,
            surge: surge_of(object, replicas.unwrap_or(0)),
            rollout: kind.map_or(Rollout { is_observed: true, ..Rollout::default() }, |kind| Rollout::of(kind, object)),
        }
    }
}

pub fn template_of(kind: BuiltIn, object: &Value) -> Result<PodTemplate, Note> {
    let template = object.pointer(kind.template_pointer()).unwrap_or(&Value::Null);
    PodSpec::deserialize(&template["spec"])
        .map_err(|error| Reason::InvalidPod.because(error.to_string()))?
        .pod_template()
}

fn replicas_of(kind: BuiltIn, object: &Value) -> u32 {
    let spec = &object["spec"];
    let count = match kind {
        BuiltIn::DaemonSet => return u32::deserialize(&object["status"]["desiredNumberScheduled"]).unwrap_or(0),
        BuiltIn::Job if has_finished(object) => return 0,
        BuiltIn::Job => &spec["parallelism"],
        BuiltIn::CronJob => &spec["jobTemplate"]["spec"]["parallelism"],
        _ => &spec["replicas"],
    };
    u32::deserialize(count).unwrap_or(1)
}

fn has_finished(job: &Value) -> bool {
    items(&job["status"]["conditions"]).any(|condition| {
        condition["status"] == "True" && (condition["type"] == "Complete" || condition["type"] == "Failed")
    })
}

fn surge_of(object: &Value, replicas: u32) -> u32 {
    let spec = &object["spec"];
    let strategy = spec.get("strategy").unwrap_or(&spec["updateStrategy"]);
    let surge = &strategy["rollingUpdate"]["maxSurge"];
    let percent = surge.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u32>().ok());
    percent
        .map_or_else(|| u32::deserialize(surge).unwrap_or(0), |percent| replicas.saturating_mul(percent).div_ceil(100))
}

fn git_ops_tool(meta: &Meta, object: &Value) -> Option<&'static str> {
    let managers = items(&object["metadata"]["managedFields"]).filter_map(|entry| entry["manager"].as_str());
    let annotations = meta.annotations.iter().flat_map(|annotations| annotations.keys()).map(String::as_str);
    let keys = meta.labels.keys().map(|key| key.as_str()).chain(annotations);
    keys.chain(managers).find_map(|sign| match sign {
        "argocd.argoproj.io/tracking-id"
        | "argocd.argoproj.io/instance"
        | "argocd-controller"
        | "argocd-application-controller" => Some("Argo CD"),
        "kustomize.toolkit.fluxcd.io/name"
        | "helm.toolkit.fluxcd.io/name"
        | "kustomize-controller"
        | "helm-controller" => Some("Flux"),
        _ => None,
    })
}
