//! The nodes and pods of a whole cluster, with what the scheduler looks at. The server's digests leave most of that out.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::volumes::Volumes;
use crate::api::selector::{Labels, Selector};
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;
use crate::model::disruption_budget::{DisruptionBudget, may_disrupt};
use crate::model::json::items;
use crate::model::meta::{BuiltIn, Meta, Uid};
use crate::model::placement::{Placement, Taint};
use crate::model::pod;
use crate::model::spec::PodSpec;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Thousandths, by the resource's name in a node's `allocatable`.
pub type Amounts = BTreeMap<String, i64>;

#[derive(Default)]
pub struct Inventory {
    pub nodes: Vec<Node>,
    pub pods: Vec<Pod>,
    volumes: Volumes,
    /// By namespace.
    budgets: HashMap<String, Vec<DisruptionBudget>>,
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
    /// Why it stays, whatever runs on it.
    pub pin: Option<&'static str>,
}

pub struct Pod {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub node: Option<String>,
    pub requests: Amounts,
    /// It belongs to its node, and goes with it.
    pub is_resident: bool,
    /// Its controller, if the scheduler spreads that one's pods by default.
    pub replica_of: Option<Uid>,
    /// Its own and those of its volumes, which must all allow a node.
    pub placements: Vec<Placement>,
    pub avoids: Vec<AntiAffinity>,
    /// Why it stays where it is, as the end of a sentence about it.
    pub pin: Option<&'static str>,
    /// The claims that only one node at a time can mount.
    exclusive_claims: Vec<String>,
}

/// One required term.
#[derive(Clone, PartialEq)]
pub struct AntiAffinity {
    pub topology_key: String,
    selector: Selector,
    /// `None` for all.
    namespaces: Option<Vec<String>>,
}

impl Inventory {
    /// The API version and plural of each kind to list, in the order in which [`Self::add`] needs them.
    pub const KINDS: [(&str, &str); 6] = [
        ("v1", "nodes"),
        ("storage.k8s.io/v1", "csinodes"),
        ("v1", "persistentvolumes"),
        ("v1", "persistentvolumeclaims"),
        ("policy/v1", "poddisruptionbudgets"),
        ("v1", "pods"),
    ];

    pub fn add(&mut self, plural: &str, object: &Value) {
        let Ok(meta) = Meta::deserialize(&object["metadata"]) else { return };
        match plural {
            "nodes" => self.nodes.push(Node::digest(meta, object)),
            "csinodes" => {
                if let Some(node) = self.nodes.iter_mut().find(|node| node.name == meta.name) {
                    node.allocatable.extend(Volumes::limits_of(object));
                }
            }
            "persistentvolumes" => self.volumes.add_volume(meta, object),
            "persistentvolumeclaims" => self.volumes.add_claim(meta, object),
            "poddisruptionbudgets" => {
                self.budgets.entry(meta.namespace).or_default().push(DisruptionBudget::digest(object));
            }
            _ => self.pods.extend(self.digest_pod(meta, object)),
        }
    }

    /// To be called once every pod has been added.
    pub fn pin_pods_that_share_a_volume(&mut self) {
        let mut users = HashMap::<(String, String), usize>::new();
        for pod in &self.pods {
            for claim in &pod.exclusive_claims {
                *users.entry((pod.namespace.clone(), claim.clone())).or_default() += 1;
            }
        }
        for pod in &mut self.pods {
            if pod.exclusive_claims.iter().any(|claim| users[&(pod.namespace.clone(), claim.clone())] > 1) {
                pod.pin = pod.pin.or(Some("shares a volume with another pod"));
            }
        }
    }

    /// `None` for a pod that has ended or is ending.
    fn digest_pod(&self, meta: Meta, object: &Value) -> Option<Pod> {
        let (digest, spec) = (pod::Pod::digest(&meta, object), &object["spec"]);
        if digest.is_finished() || digest.is_terminating {
            return None;
        }
        let mut requests = other_requests(spec);
        requests.extend(Resource::ALL.map(|resource| (resource.name().into(), digest.footprint()[resource].millis())));
        requests.insert("pods".into(), Quantity::ONE.millis());

        let placement = PodSpec::deserialize(spec).map(|spec| Placement { node_name: None, ..spec.placement() });
        let mounts = self.volumes.of_pod(&meta, spec);
        let terms = items(&spec["affinity"]["podAntiAffinity"][REQUIRED]);
        let budgets = self.budgets.get(&meta.namespace).map_or(&[][..], Vec::as_slice);
        let pins = [
            (placement.is_err(), "cannot be read"),
            (digest.owner.is_none(), "has no controller to replace it"),
            (digest.refuses_disruption, "asks not to be disrupted"),
            (!may_disrupt(budgets, &meta.labels), "has a PodDisruptionBudget that allows no disruption"),
            (mounts.has_unknown, "has a volume that is unbound, or that you may not read"),
        ];
        let pin = pins.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why);
        for attachment in mounts.attachments {
            *requests.entry(attachment).or_default() += Quantity::ONE.millis();
        }
        // The scheduler spreads the pods of a Service too, which those of a custom kind mostly are.
        let is_spread = |kind| !matches!(kind, Some(BuiltIn::Job | BuiltIn::DaemonSet));
        Some(Pod {
            node: digest.node.as_deref().map(String::from),
            requests,
            is_resident: digest.is_resident(),
            replica_of: digest
                .owner
                .as_ref()
                .filter(|owner| is_spread(owner.built_in()))
                .map(|owner| owner.uid.clone()),
            placements: placement.into_iter().chain(mounts.placements).collect(),
            avoids: terms.filter_map(|term| AntiAffinity::digest(term, &meta.namespace)).collect(),
            pin: pin.or_else(|| rule_not_modelled(object)),
            exclusive_claims: mounts.exclusive_claims,
            uid: meta.uid,
            namespace: meta.namespace,
            name: meta.name,
            labels: meta.labels,
        })
    }
}

impl Node {
    fn digest(meta: Meta, object: &Value) -> Self {
        let has_role = |role: &str| meta.labels.get(&format!("node-role.kubernetes.io/{role}")).is_some();
        let kept_by_annotation =
            ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
        let pin = if has_role("control-plane") || has_role("master") {
            Some("it is part of the control plane")
        } else if kept_by_annotation.iter().any(|key| meta.is_annotated_true(key)) {
            Some("an annotation forbids its removal")
        } else {
            None
        };
        let allocatable = amounts(&object["status"]["allocatable"]).collect();
        Self { name: meta.name, labels: meta.labels, taints: Taint::of_node(object), allocatable, pin }
    }
}

impl AntiAffinity {
    /// `None` for a term with no selector, which matches no pod.
    fn digest(term: &Value, own_namespace: &str) -> Option<Self> {
        let mut namespaces: Vec<String> = Vec::deserialize(&term["namespaces"]).unwrap_or_default();
        if namespaces.is_empty() {
            namespaces.push(own_namespace.into());
        }
        Some(Self {
            topology_key: term["topologyKey"].as_str()?.into(),
            selector: Selector::deserialize(&term["labelSelector"]).ok()?,
            // Taking a selector of namespaces for all of them can only keep more pods apart.
            namespaces: term["namespaceSelector"].is_null().then_some(namespaces),
        })
    }

    pub fn matches(&self, pod: &Pod) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(&pod.namespace))
            && self.selector.matches(&pod.labels)
    }
}

fn amounts(by_name: &Value) -> impl Iterator<Item = (String, i64)> {
    let entries = by_name.as_object().into_iter().flatten();
    entries.filter_map(|(name, amount)| Some((name.clone(), Quantity::parse_ceiling(amount.as_str()?).ok()?.millis())))
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["initContainers"]).chain(items(&spec["containers"]))
}

/// Such as GPUs and ephemeral storage. Init containers count as if they ran beside the others, which is never too little.
fn other_requests(spec: &Value) -> Amounts {
    let mut sums = Amounts::new();
    for (name, amount) in containers(spec).flat_map(|container| amounts(&container["resources"]["requests"])) {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
    sums
}

fn rule_not_modelled(pod: &Value) -> Option<&'static str> {
    let spec = &pod["spec"];
    let is_strict = |constraint: &Value| constraint["whenUnsatisfiable"] == "DoNotSchedule";
    let is_on_host = |port: &Value| port["hostPort"].as_u64() > Some(0);
    // The scheduler's binding leaves no such entry, so it came with the pod.
    let names_node = |entry: &Value| !entry["fieldsV1"]["f:spec"]["f:nodeName"].is_null();
    let rules = [
        (items(&spec["affinity"]["podAffinity"][REQUIRED]).next().is_some(), "has a required pod affinity"),
        (items(&spec["topologySpreadConstraints"]).any(is_strict), "has a strict topology spread constraint"),
        (containers(spec).flat_map(|container| items(&container["ports"])).any(is_on_host), "has a host port"),
        (items(&spec["volumes"]).any(|volume| volume["hostPath"].is_object()), "has a hostPath volume"),
        (items(&spec["resourceClaims"]).next().is_some(), "has a resource claim"),
        (items(&spec["schedulingGates"]).next().is_some(), "has a scheduling gate"),
        (spec["schedulerName"].as_str().is_some_and(|name| name != "default-scheduler"), "has another scheduler"),
        (items(&pod["metadata"]["managedFields"]).any(names_node), "names its node"),
    ];
    rules.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
}
