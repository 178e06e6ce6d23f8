//! The digests of the other autoscalers that may have a say in a workload. A HorizontalPodAutoscaler (HPA) that scales
//! on utilization depends on the request, so podfit has to size that request for it. A VerticalPodAutoscaler (VPA) either
//! competes with podfit, or supplies its recommendations.

use serde::Deserialize;
use serde_json::Value;

use super::controller_object::Conditions;
use super::json::items;
use super::lenient::{self, or_default};
use super::meta::{Meta, ObjectId};
use super::targeting::HasTarget;
use crate::api::size::ByContainer;
use crate::api::workload_size::Utilization;
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hpa {
    pub name: String,
    pub target: ObjectId,
    pub is_scaled_to_zero: bool,
    /// At least 1, since with no pods there is no utilization.
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub utilization: Vec<Utilization>,
    /// One for each of those.
    pub readings: Vec<MetricReading>,
    pub average_values: Vec<AverageValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetricReading {
    /// In `spec.metrics`.
    pub position: usize,
    /// Kept only above `minReplicas`, so that a parked HPA's status causes no reconciles.
    pub current_percent: Option<u32>,
}

/// A target for each pod's usage, which does not depend on the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AverageValue {
    pub resource: Resource,
    pub container: Option<String>,
    pub amount: Quantity,
}

/// KEDA's ScaledObject. It keeps an HPA of its own, except while it is paused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaledObject {
    pub name: String,
    pub target: ObjectId,
    pub is_paused: bool,
    pub utilization: Vec<Utilization>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vpa {
    pub name: String,
    pub target: ObjectId,
    /// Whether it changes pods, as it does in every update mode but `Off`.
    pub is_active: bool,
    pub recommendation: ByContainer<Result<Quantity, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HpaSpec {
    #[serde(deserialize_with = "or_default")]
    scale_target_ref: ObjectId,
    #[serde(deserialize_with = "or_default")]
    metrics: Vec<Metric>,
    #[serde(deserialize_with = "or_default")]
    min_replicas: u32,
    #[serde(deserialize_with = "or_default")]
    max_replicas: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metric {
    #[serde(deserialize_with = "or_default")]
    resource: Option<ResourceMetric>,
    #[serde(deserialize_with = "or_default")]
    container_resource: Option<ResourceMetric>,
}

#[derive(Deserialize)]
struct ResourceMetric {
    name: String,
    container: Option<String>,
    target: MetricTarget,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MetricTarget {
    average_utilization: Option<u32>,
    average_value: Option<Value>,
}

/// What the HPA's status says of one of its metrics.
fn current_percent(status: &Value, metric: &Utilization) -> Option<u32> {
    let field = if metric.container.is_some() { "containerResource" } else { "resource" };
    let mut readings = items(&status["currentMetrics"]).map(|reading| &reading[field]);
    let reading = readings.find(|reading| {
        reading["name"] == metric.resource.name() && reading["container"].as_str() == metric.container.as_deref()
    })?;
    reading["current"]["averageUtilization"].as_u64()?.try_into().ok()
}

impl HasTarget for Hpa {
    fn name(&self) -> &str {
        &self.name
    }

    fn target_name(&self) -> Option<&str> {
        Some(&self.target.name)
    }
}

impl Hpa {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let spec: HpaSpec = lenient::decode(&object["spec"]);
        let conditions: Conditions = lenient::decode(&object["status"]["conditions"]);
        let min_replicas = spec.min_replicas.max(1);
        let mut hpa = Self {
            name: meta.name.clone(),
            target: spec.scale_target_ref,
            is_scaled_to_zero: conditions.is_true("ScaledToZero"),
            min_replicas,
            max_replicas: spec.max_replicas,
            utilization: Vec::new(),
            readings: Vec::new(),
            average_values: Vec::new(),
        };
        let is_awake = object["status"]["desiredReplicas"].as_u64() > Some(min_replicas.into());
        for (position, metric) in spec.metrics.into_iter().enumerate() {
            let Some(ResourceMetric { name, container, target }) = metric.resource.or(metric.container_resource) else {
                continue;
            };
            let Some(resource) = Resource::named(&name) else { continue };
            // The HPA controller goes by the field that is set, whatever `type` says, and an average value comes first.
            if let Some(value) = target.average_value {
                let amount = Quantity::deserialize(value).unwrap_or(Quantity::LARGEST);
                hpa.average_values.push(AverageValue { resource, container, amount });
            } else if let Some(percent) = target.average_utilization {
                let metric = Utilization { resource, container, percent };
                let current_percent = current_percent(&object["status"], &metric).filter(|_| is_awake);
                hpa.readings.push(MetricReading { position, current_percent });
                hpa.utilization.push(metric);
            }
        }
        hpa
    }
}

impl HasTarget for ScaledObject {
    fn name(&self) -> &str {
        &self.name
    }

    fn target_name(&self) -> Option<&str> {
        Some(&self.target.name)
    }
}

impl ScaledObject {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let reference = &object["spec"]["scaleTargetRef"];
        let field = |name: &str, default| reference[name].as_str().filter(|text| !text.is_empty()).unwrap_or(default);
        let utilization = |trigger: &Value| {
            let metadata = &trigger["metadata"];
            // Older releases of KEDA take the type in the metadata.
            if trigger["metricType"] != "Utilization" && metadata["type"] != "Utilization" {
                return None;
            }
            Some(Utilization {
                resource: Resource::named(trigger["type"].as_str()?)?,
                container: metadata["containerName"].as_str().map(String::from),
                percent: metadata["value"].as_str().and_then(|value| value.parse().ok()).unwrap_or_default(),
            })
        };
        Self {
            name: meta.name.clone(),
            target: ObjectId::new(
                field("apiVersion", "apps/v1"),
                field("kind", "Deployment"),
                field("name", ""),
                "".into(),
            ),
            is_paused: meta.is_annotated_true("autoscaling.keda.sh/paused")
                || meta.annotation("autoscaling.keda.sh/paused-replicas").is_some(),
            utilization: items(&object["spec"]["triggers"]).filter_map(utilization).collect(),
        }
    }
}

impl HasTarget for Vpa {
    fn name(&self) -> &str {
        &self.name
    }

    fn target_name(&self) -> Option<&str> {
        Some(&self.target.name)
    }
}

impl Vpa {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let mut recommendation = ByContainer::default();
        for container in items(&object["status"]["recommendation"]["containerRecommendations"]) {
            for resource in Resource::ALL {
                if let (Some(name), Some(target)) =
                    (container["containerName"].as_str(), container["target"].get(resource.name()))
                {
                    recommendation.set(
                        name,
                        resource,
                        Quantity::deserialize(target).map_err(|error| error.to_string()),
                    );
                }
            }
        }
        Self {
            name: meta.name.clone(),
            target: ObjectId::deserialize(&object["spec"]["targetRef"]).unwrap_or_default(),
            is_active: object["spec"]["updatePolicy"]["updateMode"] != "Off",
            recommendation,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_hpa_keeps_its_target_and_its_utilization_metrics_beside_those_that_cannot_be_read() {
        let metrics = json!([
            {"resource": {"name": "cpu", "target": {"averageUtilization": "high"}}},
            {"resource": {"name": "cpu", "target": {"averageUtilization": 50, "averageValue": "1"}}},
            {"external": {"metric": {"name": "queue"}}},
            {"containerResource": {"name": "memory", "container": "app", "target": {"averageUtilization": 70}}},
        ]);
        let object = json!({"spec": {"scaleTargetRef": {"name": "web"}, "metrics": metrics}, "status": 1});
        let hpa = Hpa::digest(&Meta::default(), &object);
        assert_eq!(hpa.target_name(), Some("web"));
        assert_eq!(
            hpa.utilization,
            [Utilization { resource: Resource::Memory, container: Some("app".into()), percent: 70 }]
        );
    }
}
