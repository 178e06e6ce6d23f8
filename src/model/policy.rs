//! A SizingPolicy or ClusterSizingPolicy as podfit holds it: the workloads that it matches, and how it ranks among
//! other policies. One that cannot be read is kept with its error, so that it still blocks the workloads that it was
//! meant for.

use std::cmp::Reverse;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use super::meta::{Meta, ObjectId};
use super::settings::contradiction;
use super::targeting::HasTarget;
use crate::api::policy::{Guardrail, PolicyStatus, Target, Tuning};
use crate::api::selector::{Labels, Selector};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: String,
    pub is_cluster_wide: bool,
    pub generation: i64,
    /// What the policy sets, or why it cannot be used.
    pub tuning: Result<Tuning, String>,
    pub guardrails: Option<Vec<Guardrail>>,
    pub status: PolicyStatus,
    // These three decode apart from the rest, so that a broken policy still says which workloads it was meant for.
    target: Target,
    namespaces: Selector,
    priority: i32,
}

impl Policy {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let spec = &object["spec"];
        let namespaces = Option::<Selector>::deserialize(&spec["namespaceSelector"]);
        let guardrails = Option::<Vec<Guardrail>>::deserialize(&spec["guardrails"]);
        let tuning = match (&Option::<Tuning>::deserialize(spec), &namespaces, &guardrails) {
            (Err(error), ..) | (_, Err(error), _) | (.., Err(error)) => Err(error.to_string()),
            (Ok(tuning), ..) => Ok(tuning.clone().unwrap_or_default()),
        };
        let is_cluster_wide = meta.namespace.is_empty();
        Self {
            name: meta.name.clone(),
            is_cluster_wide,
            generation: meta.generation,
            tuning: tuning.and_then(|tuning| contradiction(&tuning).map_or(Ok(tuning), Err)),
            guardrails: if is_cluster_wide { guardrails.ok().flatten() } else { None },
            status: PolicyStatus::deserialize(&object["status"]).unwrap_or_default(),
            target: Target::deserialize(&spec["target"]).unwrap_or_default(),
            namespaces: namespaces.ok().flatten().unwrap_or_default(),
            priority: i32::deserialize(&spec["priority"]).unwrap_or(0),
        }
    }

    pub fn covers_namespace(&self, labels: &Labels) -> bool {
        self.namespaces.matches(labels)
    }

    pub fn matches(&self, workload: &ObjectId, labels: &Labels) -> bool {
        let Target { api_group, kind, name, selector } = &self.target;
        name.as_ref().is_none_or(|name| *name == workload.name)
            && kind.as_ref().is_none_or(|kind| *kind == workload.kind)
            && api_group.as_ref().is_none_or(|group| group == workload.group())
            && selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    pub fn names_kind_of(&self, object: &ObjectId) -> bool {
        self.target.kind.as_ref() == Some(&object.kind)
            && self.target.api_group.as_ref().is_none_or(|group| group == object.group())
    }

    /// The one kind and name that the policy is for, if it gives both.
    pub fn sole_target(&self) -> Option<(&str, &str)> {
        self.target.kind.as_deref().zip(self.target.name.as_deref())
    }

    pub fn takes_from_vpa(&self, name: &str) -> bool {
        let source = self.tuning.as_ref().ok().and_then(|tuning| tuning.source.as_ref());
        source.and_then(|source| source.vpa.as_ref()).is_some_and(|vpa| vpa.name == name)
    }

    /// Whether the policy picks out workloads by name or by label.
    pub fn is_specific(&self) -> bool {
        self.target.name.is_some() || self.target.selector.is_some()
    }

    /// The best policy sorts first.
    pub fn rank(&self) -> impl Ord + '_ {
        let Target { name, selector, kind, .. } = &self.target;
        (self.is_cluster_wide, Reverse(self.priority), name.is_none(), selector.is_none(), kind.is_none(), &self.name)
    }

    /// Whether two versions of a policy differ only in their status.
    pub fn has_same_spec(&self, other: &Self) -> bool {
        self.generation == other.generation && self.tuning == other.tuning && self.namespaces == other.namespaces
    }
}

impl HasTarget for Policy {
    fn name(&self) -> &str {
        &self.name
    }

    fn target_name(&self) -> Option<&str> {
        self.target.name.as_deref()
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}SizingPolicy {}", if self.is_cluster_wide { "Cluster" } else { "" }, self.name)
    }
}
