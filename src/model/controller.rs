//! The digest of a controller: a Deployment, a Job, a custom kind, or anything else that owns pods, directly or through
//! another controller. It keeps the pod template's resources, the number of replicas and how far a rollout has got.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::controller_object::{ControllerObject, Spec};
use super::json::items;
use super::lenient;
use super::meta::{BuiltIn, Meta, ObjectId};
use super::spec::{PodSpec, PodTemplate};
use super::workload_size::short_hash;
use crate::api::annotation::{Declared, Marker};
use crate::api::selector::Labels;
use crate::api::{MANAGER, PAUSED_ANNOTATION, PROMOTE_ANNOTATION, RESET_ANNOTATION};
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
    pub reset_at: Option<Time>,
    /// The tool that applies the object from files of its own.
    pub git_ops: Option<&'static str>,
    /// The API server has podfit down as the owner of some field of the spec, which makes others' applies conflict.
    pub is_owned_by_podfit: bool,
    /// The marker of a persist that has the workload paused or on `OnDelete`.
    pub held_by: Option<Box<Marker>>,
    /// A hash of the template's images, commands and environments.
    pub release: Option<SmolStr>,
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
        Self::of_decoded(Some(kind), &lenient::decode(object))
    }

    /// A kind that has no rollouts is always complete.
    fn of_decoded(kind: Option<BuiltIn>, ControllerObject { metadata, spec, status }: &ControllerObject) -> Self {
        let outdated_pods = match kind {
            Some(BuiltIn::Deployment | BuiltIn::StatefulSet) => status.replicas.saturating_sub(status.updated_replicas),
            Some(BuiltIn::DaemonSet) => status.current_number_scheduled.saturating_sub(status.updated_number_scheduled),
            _ => return Self { is_observed: true, ..Self::default() },
        };
        Self {
            generation: metadata.generation,
            is_observed: status.observed_generation >= metadata.generation,
            outdated_pods,
            is_paused: spec.paused,
        }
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
        let release = kind.and_then(|kind| release_of(object.pointer(kind.template_pointer())?));
        let held_by = meta.stored::<Marker>().ok().flatten().filter(|marker| marker.holds(object)).map(Box::new);
        let is_owned_by_podfit = items(&object["metadata"]["managedFields"]).any(is_podfits_claim);
        let object: ControllerObject = lenient::decode(object);
        let replicas = kind.map(|kind| replicas_of(kind, &object));
        Self {
            labels: meta.labels.clone(),
            created: meta.creation_timestamp.unwrap_or_default(),
            is_skipped: meta.is_skipped(),
            is_paused: meta.is_annotated_true(PAUSED_ANNOTATION),
            is_terminating: meta.deletion_timestamp.is_some(),
            promote: meta.annotation(PROMOTE_ANNOTATION).map(String::from),
            reset_at: meta.annotation(RESET_ANNOTATION).and_then(|text| Time::deserialize(Value::from(text)).ok()),
            git_ops: git_ops_tool(meta, &object),
            is_owned_by_podfit,
            held_by,
            release,
            fault: template.as_ref().err().or(declared.as_ref().err()).cloned(),
            declared: declared.ok().flatten().map(Box::new),
            template: template.ok().flatten(),
            replicas,
            surge: surge_of(&object.spec, replicas.unwrap_or(0)),
            rollout: Rollout::of_decoded(kind, &object),
        }
    }
}

pub fn template_of(kind: BuiltIn, object: &Value) -> Result<PodTemplate, Note> {
    let template = object.pointer(kind.template_pointer()).unwrap_or(&Value::Null);
    PodSpec::deserialize(&template["spec"])
        .map_err(|error| Reason::InvalidPod.because(error.to_string()))?
        .pod_template()
}

/// Whether an entry of `managedFields` gives podfit any field of the spec.
pub fn is_podfits_claim(entry: &Value) -> bool {
    entry["manager"] == MANAGER && !entry["fieldsV1"]["f:spec"].is_null()
}

fn release_of(template: &Value) -> Option<SmolStr> {
    let containers = items(&template["spec"]["initContainers"]).chain(items(&template["spec"]["containers"]));
    let programs: Vec<_> = containers
        .map(|container| ["image", "command", "args", "env", "envFrom"].map(|field| &container[field]))
        .collect();
    (!programs.is_empty()).then(|| short_hash(json!(programs).to_string().as_bytes()).into())
}

fn replicas_of(kind: BuiltIn, ControllerObject { spec, status, .. }: &ControllerObject) -> u32 {
    match kind {
        BuiltIn::DaemonSet => status.desired_number_scheduled,
        BuiltIn::Job if status.conditions.is_true("Complete") || status.conditions.is_true("Failed") => 0,
        BuiltIn::Job => spec.parallelism.unwrap_or(1),
        BuiltIn::CronJob => spec.job_template.spec.parallelism.unwrap_or(1),
        BuiltIn::Deployment | BuiltIn::ReplicaSet | BuiltIn::StatefulSet => spec.replicas.unwrap_or(1),
    }
}

fn surge_of(spec: &Spec, replicas: u32) -> u32 {
    let strategy = spec.strategy.as_ref().or(spec.update_strategy.as_ref());
    match strategy.and_then(|strategy| strategy.rolling_update.as_ref()?.max_surge.as_ref()) {
        Some(IntOrString::Int(pods)) => u32::try_from(*pods).unwrap_or(0),
        Some(IntOrString::String(text)) => {
            let percent = text.strip_suffix('%').and_then(|digits| digits.parse().ok()).unwrap_or(0);
            replicas.saturating_mul(percent).div_ceil(100)
        }
        None => 0,
    }
}

fn git_ops_tool(meta: &Meta, object: &ControllerObject) -> Option<&'static str> {
    let managers = object.metadata.managed_fields.iter().map(|entry| entry.manager.as_str());
    let annotations = meta.annotations.iter().flat_map(|annotations| annotations.keys()).map(String::as_str);
    let keys = meta.labels.keys().map(|key| key.as_str()).chain(annotations);
    let mut signs = keys.chain(managers);
    // Flux installs charts with Helm, and is then the tool to name.
    let is_from_helm = signs.clone().any(|sign| sign == "meta.helm.sh/release-name" || sign == "helm");
    let controller = signs.find_map(|sign| match sign {
        "argocd.argoproj.io/tracking-id"
        | "argocd.argoproj.io/instance"
        | "argocd-controller"
        | "argocd-application-controller" => Some("Argo CD"),
        "kustomize.toolkit.fluxcd.io/name"
        | "helm.toolkit.fluxcd.io/name"
        | "kustomize-controller"
        | "helm-controller" => Some("Flux"),
        _ => None,
    });
    controller.or(is_from_helm.then_some("Helm"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn detail(api_version: &str, kind: &str, object: &Value) -> Box<Detail> {
        Controller::digest(api_version, kind, &Meta::default(), object).detail.unwrap()
    }

    #[test]
    fn each_kind_says_in_its_own_way_how_many_pods_it_wants() {
        let finished = json!({"conditions": [{"type": "Failed", "status": "True"}]});
        for (kind, object, expected) in [
            (BuiltIn::Deployment, json!({"spec": {}}), 1),
            (BuiltIn::StatefulSet, json!({"spec": {"replicas": 3}}), 3),
            (BuiltIn::DaemonSet, json!({"status": {"desiredNumberScheduled": 4}}), 4),
            (BuiltIn::Job, json!({"spec": {"parallelism": 5}}), 5),
            (BuiltIn::Job, json!({"spec": {"parallelism": 5}, "status": finished}), 0),
            (BuiltIn::CronJob, json!({"spec": {"jobTemplate": {"spec": {"parallelism": 6}}}}), 6),
        ] {
            let (api_version, kind, _) = kind.names();
            assert_eq!(detail(api_version, kind, &object).replicas, Some(expected), "{object}");
        }
    }

    #[test]
    fn a_surge_is_a_count_or_a_percentage_rounded_up() {
        let surge = |field: &str, max_surge: Value| {
            let object = json!({"spec": {"replicas": 10, field: {"rollingUpdate": {"maxSurge": max_surge}}}});
            detail("apps/v1", "Deployment", &object).surge
        };
        assert_eq!([surge("strategy", json!("25%")), surge("updateStrategy", json!(2))], [3, 2]);
    }

    #[test]
    fn a_field_of_another_type_costs_only_that_field() {
        let object = json!({
            "metadata": {"generation": 2, "managedFields": [{"manager": "helm-controller"}]},
            "spec": {"replicas": 3, "strategy": "canary", "paused": true},
            "status": {"observedGeneration": "abc", "replicas": 3, "updatedReplicas": 1, "conditions": {}},
        });
        let detail = detail("apps/v1", "Deployment", &object);
        assert_eq!((detail.replicas, detail.surge, detail.git_ops), (Some(3), 0, Some("Flux")));
        assert_eq!(detail.rollout, Rollout { generation: 2, is_observed: false, outdated_pods: 2, is_paused: true });
    }
}
