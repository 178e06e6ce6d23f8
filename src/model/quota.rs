//! ResourceQuotas, and the scopes that decide which pods they count.

use serde::Deserialize;
use serde_json::Value;

use super::meta::Meta;
use crate::api::selector::{Operator, Requirement};
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Resources, Side};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub name: String,
    scopes: Vec<Requirement>,
    pub hard: Resources,
    pub used: Resources,
    /// How many more pods the quota admits, if it counts them.
    pub pods_left: Option<i64>,
}

/// What a quota's scopes ask about a pod, apart from its QoS class.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaTraits {
    pub has_deadline: bool,
    pub priority_class: Option<String>,
    pub crosses_namespaces: bool,
}

impl Quota {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let mut scopes =
            Vec::<Requirement>::deserialize(&spec["scopeSelector"]["matchExpressions"]).unwrap_or_default();
        let plain_scopes = Vec::<String>::deserialize(&spec["scopes"]).unwrap_or_default();
        scopes.extend(plain_scopes.into_iter().map(|key| Requirement {
            key,
            operator: Operator::Exists,
            values: vec![],
        }));

        // The API server enforces the status, and the spec is about to be. Usage that is not known yet leaves no room.
        let tightest = |names: &[&str]| {
            let amounts = |list: &Value| {
                let named = names.iter().filter_map(|name| Quantity::parse_ceiling(list[name].as_str()?).ok());
                named.collect::<Vec<_>>().into_iter()
            };
            let hard = amounts(&spec["hard"]).chain(amounts(&status["hard"])).min()?;
            Some((hard, amounts(&status["used"]).max().unwrap_or(hard)))
        };
        let (mut hard, mut used) = (Resources::default(), Resources::default());
        for key @ (resource, side) in KEYS {
            let name = format!("{}.{resource}", side.field());
            let alias = if side == Side::Request { resource.name() } else { &name };
            (hard[key], used[key]) = tightest(&[&name, alias]).unzip();
        }
        let pods_left = tightest(&["pods", "count/pods"]).map(|(hard, used)| (hard - used).millis() / 1000);
        Self { name: meta.name.clone(), scopes, hard, used, pods_left }
    }

    pub fn has_scopes_of(&self, other: &Self) -> bool {
        self.scopes == other.scopes
    }

    pub fn counts(&self, pod: &QuotaTraits, is_best_effort: bool) -> bool {
        self.scopes.iter().all(|scope| match scope.key.as_str() {
            "Terminating" => pod.has_deadline,
            "NotTerminating" => !pod.has_deadline,
            "BestEffort" => is_best_effort,
            "NotBestEffort" => !is_best_effort,
            "PriorityClass" => scope.accepts(pod.priority_class.as_deref()),
            "CrossNamespacePodAffinity" => pod.crosses_namespaces,
            "VolumeAttributesClass" => false,
            // A scope from a later Kubernetes may count this pod.
            _ => true,
        })
    }
}
