//! The fields that podfit reads from a controller's JSON, apart from its pod template and its common metadata.
//!
//! One set of structs serves every kind. A field that a kind does not have is left at its default.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::lenient::or_default;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ControllerObject {
    #[serde(deserialize_with = "or_default")]
    pub metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(deserialize_with = "or_default")]
    pub generation: i64,
    #[serde(deserialize_with = "or_default")]
    pub managed_fields: Vec<ManagedFields>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ManagedFields {
    pub manager: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(deserialize_with = "or_default")]
    pub replicas: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    pub paused: bool,
    /// A Deployment's.
    #[serde(deserialize_with = "or_default")]
    pub strategy: Option<Strategy>,
    /// A DaemonSet's or a StatefulSet's.
    #[serde(deserialize_with = "or_default")]
    pub update_strategy: Option<Strategy>,
    /// A Job's.
    #[serde(deserialize_with = "or_default")]
    pub parallelism: Option<u32>,
    /// A CronJob's.
    #[serde(deserialize_with = "or_default")]
    pub job_template: JobTemplate,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Strategy {
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    pub max_surge: Option<IntOrString>,
}

#[derive(Default, Deserialize)]
pub struct JobTemplate {
    pub spec: JobSpec,
}

#[derive(Default, Deserialize)]
pub struct JobSpec {
    pub parallelism: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(deserialize_with = "or_default")]
    pub observed_generation: i64,
    #[serde(deserialize_with = "or_default")]
    pub replicas: i64,
    #[serde(deserialize_with = "or_default")]
    pub updated_replicas: i64,
    #[serde(deserialize_with = "or_default")]
    pub desired_number_scheduled: u32,
    #[serde(deserialize_with = "or_default")]
    pub current_number_scheduled: i64,
    #[serde(deserialize_with = "or_default")]
    pub updated_number_scheduled: i64,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Conditions,
}

/// The `status.conditions` of any kind.
#[derive(Default, Deserialize)]
pub struct Conditions(Vec<Condition>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl Conditions {
    pub fn is_true(&self, condition_type: &str) -> bool {
        self.0.iter().any(|condition| condition.r#type == condition_type && condition.status == "True")
    }
}
