//! The other autoscalers that may have a say in a workload.

use serde::Deserialize;
use serde_json::Value;

use super::meta::{Meta, ObjectId};
use super::targeting::HasTarget;
use crate::api::size::ByContainer;
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hpa {
    pub name: String,
    pub target: ObjectId,
    pub is_scaled_to_zero: bool,
    pub utilization: Vec<Utilization>,
}

/// A resource that an HPA scales on as a percentage of the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Utilization {
    pub resource: Resource,
    /// `None` for all of them.
    pub container: Option<String>,
    pub percent: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vpa {
    pub name: String,
    pub target: ObjectId,
    /// Whether it changes pods, as it does in every update mode but `Off`.
    pub is_active: bool,
    pub recommendation: ByContainer<Result<Quantity, String>>,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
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
        let spec = &object["spec"];
        let utilization = items(&spec["metrics"]).filter_map(|metric| {
            let source = metric.get("resource").or_else(|| metric.get("containerResource"))?;
            // The HPA controller goes by the field that is set, whatever `type` says.
            let target = &source["target"];
            let resource = Resource::named(source["name"].as_str()?)?;
            let percent =
                u32::deserialize(&target["averageUtilization"]).ok().filter(|_| target["averageValue"].is_null())?;
            Some(Utilization { resource, container: source["container"].as_str().map(String::from), percent })
        });
        Self {
            name: meta.name.clone(),
            target: ObjectId::deserialize(&spec["scaleTargetRef"]).unwrap_or_default(),
            is_scaled_to_zero: items(&object["status"]["conditions"])
                .any(|condition| condition["type"] == "ScaledToZero" && condition["status"] == "True"),
            utilization: utilization.collect(),
        }
    }

    pub fn holds(&self, container: &str, resource: Resource) -> bool {
        self.utilization
            .iter()
            .any(|held| held.resource == resource && held.container.as_deref().is_none_or(|only| only == container))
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
