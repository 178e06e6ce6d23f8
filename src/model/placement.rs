//! A pod's hard rules on where it may run. These are its node name, node selector, required affinity and tolerations.
//! Sizing uses them to find the nodes that the pod must fit on.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::json::items;
use super::meta::Meta;
use crate::api::selector::{Labels, Operator, Requirement, Selector};
use crate::base::resources::null_as_default;

pub const OS_LABEL: &str = "kubernetes.io/os";
/// The prefix of the taints that come and go with a node's health, or with a cordon.
const PASSING_TAINTS: &str = "node.kubernetes.io/";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    key: String,
    takes_any_value: bool,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Option<Vec<NodeSelectorTerm>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelectorTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

/// The rules that are about nodes alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub node_name: Option<String>,
    pub labels: Labels,
    pub required: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    /// Whether nodes that are cordoned or unwell count too, as they do for a template, which outlasts that.
    pub ignores_passing_taints: bool,
}

/// All that podfit knows of where a Pending pod may run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scheduling {
    pub placement: Placement,
    /// The topology keys of its required anti-affinity to the other pods of its workload.
    pub avoids_siblings_by: Vec<String>,
}

impl Taint {
    pub fn is_passing(&self) -> bool {
        self.key.starts_with(PASSING_TAINTS)
    }

    /// The taints that keep new pods off a node. A cordon shows in its spec before it has become a taint.
    pub fn of_node(node: &Value) -> Vec<Self> {
        let mut taints = Vec::<Self>::deserialize(&node["spec"]["taints"]).unwrap_or_default();
        if node["spec"]["unschedulable"] == true {
            let key = format!("{PASSING_TAINTS}unschedulable");
            taints.push(Self { key, value: String::new(), effect: "NoSchedule".into() });
        }
        taints.retain(|taint| taint.effect != "PreferNoSchedule" && !is_about_eviction(&taint.key, &taint.effect));
        taints
    }
}

/// A passing NoExecute taint always comes with a NoSchedule one, and the API server has every pod tolerate it. So
/// neither it nor its toleration bears on where a pod goes.
fn is_about_eviction(key: &str, effect: &str) -> bool {
    key.starts_with(PASSING_TAINTS) && effect == "NoExecute"
}

/// Reads the tolerations that bear on where a pod goes.
pub fn scheduling_tolerations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Toleration>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Raw<'a> {
        #[serde(borrow)]
        key: Cow<'a, str>,
        #[serde(borrow)]
        operator: Cow<'a, str>,
        #[serde(borrow)]
        value: Cow<'a, str>,
        #[serde(borrow)]
        effect: Cow<'a, str>,
    }
    let all: Vec<Raw<'de>> = null_as_default(deserializer)?;
    let kept = all.iter().filter(|raw| !is_about_eviction(&raw.key, &raw.effect)).map(|raw| Toleration {
        key: raw.key.to_string(),
        takes_any_value: raw.operator == "Exists",
        value: raw.value.to_string(),
        effect: raw.effect.to_string(),
    });
    Ok(kept.collect())
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.takes_any_value || self.value == taint.value)
    }
}

impl NodeSelector {
    /// Whether every one of its terms asks for a Windows node.
    pub fn requires_windows(&self) -> bool {
        let asks_for_windows = |requirement: &Requirement| {
            requirement.key == OS_LABEL && requirement.accepts(Some("windows")) && !requirement.accepts(Some("linux"))
        };
        let terms = self.node_selector_terms.as_deref().unwrap_or_default();
        !terms.is_empty() && terms.iter().all(|term| term.match_expressions.iter().any(asks_for_windows))
    }
}

impl Placement {
    pub fn ignoring_passing_taints(&self) -> Self {
        Self { ignores_passing_taints: true, ..self.clone() }
    }

    fn terms(&self) -> impl Iterator<Item = &NodeSelectorTerm> {
        self.required.iter().flat_map(|required| required.node_selector_terms.iter().flatten())
    }

    /// Whether the pod names its node, as a DaemonSet's pods do.
    pub fn is_pinned(&self) -> bool {
        self.node_name.is_some() || self.terms().any(|term| !term.match_fields.is_empty())
    }

    /// The one node that the pod can run on, if its rules name it.
    pub fn only_node(&self) -> Option<&str> {
        let by_field = || {
            if self.terms().count() != 1 {
                return None;
            }
            let term = self.terms().next()?;
            let named =
                term.match_fields.iter().find(|field| field.operator == Operator::In && field.values.len() == 1)?;
            named.values.first()
        };
        self.node_name.as_ref().or_else(by_field).map(String::as_str)
    }

    pub fn allows(&self, name: &str, labels: &Labels, taints: &[Taint]) -> bool {
        if let Some(bound) = &self.node_name {
            return bound == name;
        }
        let term_holds = |term: &NodeSelectorTerm| {
            term.match_expressions.iter().all(|requirement| requirement.matches(labels))
                && term.match_fields.iter().all(|requirement| requirement.accepts(Some(name)))
        };
        let is_harmless = |taint: &Taint| {
            (self.ignores_passing_taints && taint.is_passing())
                || self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
        };
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && (self.required.is_none() || self.terms().any(term_holds))
            && taints.iter().all(is_harmless)
    }
}

impl Scheduling {
    pub fn digest(meta: &Meta, pod: &Value, placement: Placement) -> Self {
        let terms = &pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        // A term with `matchLabelKeys` tells siblings apart, and podfit does not keep their labels.
        let selects_siblings = |term: &&Value| {
            term["matchLabelKeys"].is_null()
                && (term["namespaces"].is_null() || items(&term["namespaces"]).any(|name| *name == meta.namespace))
                && Selector::deserialize(&term["labelSelector"]).is_ok_and(|selector| selector.matches(&meta.labels))
        };
        let keys = items(terms).filter(selects_siblings).filter_map(|term| term["topologyKey"].as_str());
        Self { placement, avoids_siblings_by: keys.map(String::from).collect() }
    }
}
