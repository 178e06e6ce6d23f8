//! Whether the PodDisruptionBudgets (PDBs) of a namespace allow one more pod to be disrupted.
//!
//! The eviction API checks the budgets by itself. A resize that restarts a container does not pass through that API, so
//! podfit makes the check here.

use serde::Deserialize;
use serde_json::Value;

use crate::api::selector::{Labels, Selector};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisruptionBudget {
    pub name: String,
    /// In policy/v1, a budget with no selector covers no pod, and one with an empty selector covers them all.
    selector: Option<Selector>,
    allows_disruption: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PdbObject {
    metadata: PdbMetadata,
    spec: PdbSpec,
    status: PdbStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PdbMetadata {
    generation: i64,
}

#[derive(Default, Deserialize)]
struct PdbSpec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PdbStatus {
    observed_generation: i64,
    disruptions_allowed: i64,
}

impl DisruptionBudget {
    pub fn digest(object: &Value) -> Self {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().into();
        let Ok(PdbObject { metadata, spec, status }) = PdbObject::deserialize(object) else {
            // A budget that cannot be read may cover any pod.
            return Self { name, selector: Some(Selector::default()), allows_disruption: false };
        };
        // Until the disruption controller has seen the latest spec, its count is for an earlier one.
        let is_current = status.observed_generation >= metadata.generation;
        Self { name, selector: spec.selector, allows_disruption: is_current && status.disruptions_allowed > 0 }
    }

    pub fn covers(&self, pod_labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(pod_labels))
    }
}

/// Whether every budget that covers a pod with these labels has a disruption to spare.
pub fn may_disrupt(budgets: &[DisruptionBudget], pod_labels: &Labels) -> bool {
    budgets.iter().filter(|budget| budget.covers(pod_labels)).all(|budget| budget.allows_disruption)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pdb(selector: Value, disruptions_allowed: u32) -> Value {
        let status = json!({"observedGeneration": 2, "disruptionsAllowed": disruptions_allowed});
        json!({"metadata": {"generation": 2}, "spec": {"selector": selector}, "status": status})
    }

    fn app(name: &str) -> Value {
        json!({"matchLabels": {"app": name}})
    }

    fn may_disrupt_web(objects: &[Value]) -> bool {
        let budgets: Vec<_> = objects.iter().map(DisruptionBudget::digest).collect();
        may_disrupt(&budgets, &Labels::deserialize(json!({"app": "web"})).unwrap())
    }

    #[test]
    fn every_budget_that_covers_the_pod_must_have_a_disruption_to_spare() {
        assert!(may_disrupt_web(&[]));
        assert!(may_disrupt_web(&[pdb(app("web"), 1), pdb(app("db"), 0)]));
        assert!(!may_disrupt_web(&[pdb(app("web"), 1), pdb(app("web"), 0)]));
    }

    #[test]
    fn an_empty_selector_covers_every_pod_and_a_missing_one_covers_none() {
        assert!(!may_disrupt_web(&[pdb(json!({}), 0)]));
        assert!(may_disrupt_web(&[pdb(Value::Null, 0)]));
    }

    #[test]
    fn a_count_for_an_earlier_spec_allows_nothing() {
        let mut edited = pdb(app("web"), 1);
        edited["metadata"]["generation"] = 3.into();
        assert!(!may_disrupt_web(&[edited]));
        assert!(!may_disrupt_web(&[json!({"metadata": {"generation": 1}, "spec": {"selector": app("web")}})]));
    }

    #[test]
    fn a_budget_that_cannot_be_read_is_not_taken_for_absent() {
        let unknown = json!({"matchExpressions": [{"key": "app", "operator": "Resembles"}]});
        assert!(!may_disrupt_web(&[pdb(unknown, 1)]));
    }
}
