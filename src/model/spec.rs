//! A pod's spec as it is on the wire, unvalidated, and its reduction to what sizing needs. The webhook reads one for
//! every admission request, so only the fields that bear on size and placement are decoded.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::json::{Text, object, objects};
use super::node::Room;
use super::placement::{NodeSelector, OS_LABEL, Placement, Toleration, scheduling_tolerations};
use super::pod_resources::{Container, PodResources, Role};
use super::program::Program;
use super::quota::QuotaTraits;
use super::spec_clues::{self, Environment, Volumes};
use crate::api::selector::Labels;
use crate::base::quantity::{ParseError, Quantity};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Amounts, PerResource, Resource, Resources, Side};

pub type RawAmounts = PerResource<Option<RawAmount>>;

/// A quantity or its fault, so that one bad value spoils the pod's resources and not the whole object.
#[derive(Debug)]
pub struct RawAmount(Result<Quantity, Box<ParseError>>);

impl<'de> Deserialize<'de> for RawAmount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Text::deserialize(deserializer)?.0.parse().map_err(Box::new)))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(deserialize_with = "objects")]
    pub init_containers: Vec<ContainerSpec>,
    #[serde(deserialize_with = "objects")]
    pub containers: Vec<ContainerSpec>,
    #[serde(deserialize_with = "object")]
    pub resources: Option<RawResources>,
    pub node_name: Option<String>,
    overhead: Option<RawAmounts>,
    node_selector: Option<Labels>,
    affinity: Option<Affinity>,
    #[serde(deserialize_with = "scheduling_tolerations")]
    tolerations: Vec<Toleration>,
    priority_class_name: Option<String>,
    active_deadline_seconds: Option<i64>,
    os: Option<Os>,
    restart_policy: Option<SmolStr>,
    priority: Option<i32>,
    preemption_policy: Option<SmolStr>,
    volumes: Volumes,
    topology_spread_constraints: Option<IgnoredAny>,
    host_network: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerSpec {
    pub name: SmolStr,
    #[serde(deserialize_with = "object")]
    pub resources: Option<RawResources>,
    restart_policy: Option<SmolStr>,
    resize_policy: Option<Vec<ResizePolicy>>,
    #[serde(deserialize_with = "spec_clues::arguments")]
    command: Program,
    #[serde(deserialize_with = "spec_clues::arguments")]
    args: Program,
    #[serde(deserialize_with = "spec_clues::image")]
    image: Program,
    env: Environment,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RawResources {
    #[serde(deserialize_with = "object")]
    requests: Option<RawAmounts>,
    #[serde(deserialize_with = "object")]
    limits: Option<RawAmounts>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: String,
    restart_policy: String,
}

#[derive(Debug, Deserialize)]
struct Os {
    name: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinity>,
    pod_affinity: Option<PodAffinity>,
    pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Debug, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Debug, Deserialize)]
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<Vec<AffinityTerm>>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Option<Vec<WeightedTerm>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WeightedTerm {
    pod_affinity_term: Option<AffinityTerm>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AffinityTerm {
    namespace_selector: Option<IgnoredAny>,
    namespaces: Option<Vec<IgnoredAny>>,
}

/// What sizing needs from a pod that does not exist yet: a template, or a pod under admission.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodTemplate {
    pub resources: PodResources,
    pub placement: Placement,
    pub traits: QuotaTraits,
    /// What is written to such a volume may be charged to no container that runs.
    pub has_memory_volume: bool,
    /// Whether more than `placement` decides where it can run.
    pub has_other_placement_rules: bool,
    /// Whether the scheduler would remove ordinary pods to make room for it. Only a pod under admission says.
    pub may_preempt: bool,
}

pub fn parse_amounts(raw: Option<&RawAmounts>) -> Result<Amounts, ParseError> {
    let parsed = |resource| raw.and_then(|raw| raw[resource].as_ref()).map(|amount| amount.0.clone());
    Amounts::try_from_fn(|resource| parsed(resource).transpose().map_err(|error| *error))
}

impl RawResources {
    pub fn has(&self, side: Side) -> bool {
        match side {
            Side::Request => self.requests.is_some(),
            Side::Limit => self.limits.is_some(),
        }
    }

    pub fn parse(&self) -> Result<Resources, ParseError> {
        Ok(Resources { requests: parse_amounts(self.requests.as_ref())?, limits: parse_amounts(self.limits.as_ref())? })
    }
}

impl ContainerSpec {
    fn parse(&self, role: Role) -> Result<Container, ParseError> {
        let restarts_on = PerResource::from_fn(|resource: Resource| {
            let mut policies = self.resize_policy.iter().flatten();
            policies
                .any(|policy| policy.resource_name == resource.name() && policy.restart_policy == "RestartContainer")
        });
        let resources = self.resources.as_ref().map(RawResources::parse).transpose()?.unwrap_or_default();
        let program = self.command.with(self.args).with(self.image).with(self.env.program);
        Ok(Container { name: self.name.clone(), role, resources, restarts_on, program })
    }
}

impl PodSpec {
    /// The resources of a whole pod object, if podfit can read it.
    pub fn resources_in(pod: &serde_json::Value) -> Option<PodResources> {
        Self::deserialize(&pod["spec"]).ok()?.pod_resources().ok()
    }

    pub fn pod_resources(&self) -> Result<PodResources, Note> {
        // Sizing compares containers with each other, and what is learned of each must fit in one object.
        const MOST_CONTAINERS: usize = 100;
        let count = self.containers.len() + self.init_containers.len();
        if count > MOST_CONTAINERS {
            let detail =
                format!("the pod has {count} containers, and podfit sizes pods with at most {MOST_CONTAINERS}");
            return Err(Reason::TooManyContainers.because(detail));
        }
        if self.containers.is_empty() {
            return Err(Reason::InvalidPod.because("the pod has no containers"));
        }
        self.parse_resources().map_err(|error| match error {
            ParseError::TooLarge(_) => Reason::QuantityOutOfRange.because(error.to_string()),
            _ => Reason::InvalidPod.because(error.to_string()),
        })
    }

    fn parse_resources(&self) -> Result<PodResources, ParseError> {
        let early = self.init_containers.iter().map(|container| {
            let is_sidecar = container.restart_policy.as_deref() == Some("Always");
            container.parse(if is_sidecar { Role::Sidecar } else { Role::Init })
        });
        let regular = self.containers.iter().map(|container| container.parse(Role::Regular));
        let overhead = parse_amounts(self.overhead.as_ref())?;
        let mut containers = Vec::with_capacity(self.init_containers.len() + self.containers.len());
        for container in early.chain(regular) {
            containers.push(container?);
        }
        self.note_field_references(&mut containers);
        Ok(PodResources {
            containers,
            envelope: self.resources.as_ref().map(RawResources::parse).transpose()?,
            overhead: PerResource::from_fn(|resource| overhead[resource].unwrap_or(Quantity::ZERO)),
        })
    }

    /// A volume or a variable can have the values of any of the pod's containers.
    fn note_field_references(&self, containers: &mut [Container]) {
        let in_variables = self
            .init_containers
            .iter()
            .chain(&self.containers)
            .flat_map(|holder| holder.env.references.iter().map(|reference| (holder.name.as_str(), reference)));
        for (holder, reference) in in_variables.chain(self.volumes.references.iter().map(|reference| ("", reference))) {
            let name = if reference.container_name.is_empty() { holder } else { &reference.container_name };
            if let Some(container) = containers.iter_mut().find(|container| container.name == name) {
                container.program.note_field_reference(&reference.resource);
            }
        }
    }

    /// What the pod asks of its node, even if podfit would not size it.
    pub fn requests(&self) -> Option<Room> {
        Some(self.parse_resources().ok()?.requests())
    }

    pub fn pod_template(&self) -> Result<PodTemplate, Note> {
        Ok(PodTemplate {
            resources: self.pod_resources()?,
            placement: self.placement(),
            traits: self.quota_traits(),
            has_memory_volume: self.volumes.has_memory_volume,
            has_other_placement_rules: self.has_other_placement_rules(),
            may_preempt: self.priority > Some(0) && self.preemption_policy.as_deref() != Some("Never"),
        })
    }

    pub fn placement(&self) -> Placement {
        Placement {
            node_name: self.node_name.clone().filter(|name| !name.is_empty()),
            labels: self.node_selector.clone().unwrap_or_default(),
            required: self.required_nodes().cloned(),
            tolerations: self.tolerations.clone(),
            ignores_passing_taints: false,
        }
    }

    fn has_other_placement_rules(&self) -> bool {
        let mut pod_affinities =
            self.affinity.iter().flat_map(|all| [&all.pod_affinity, &all.pod_anti_affinity]).flatten();
        pod_affinities.any(|affinity| affinity.required.is_some())
            || self.topology_spread_constraints.is_some()
            || self.volumes.has_claim
            || self.host_network == Some(true)
    }

    fn required_nodes(&self) -> Option<&NodeSelector> {
        self.affinity.as_ref()?.node_affinity.as_ref()?.required.as_ref()
    }

    pub fn quota_traits(&self) -> QuotaTraits {
        let mut pod_affinities =
            self.affinity.iter().flat_map(|all| [&all.pod_affinity, &all.pod_anti_affinity]).flatten();
        QuotaTraits {
            has_deadline: self.active_deadline_seconds.is_some(),
            priority_class: self.priority_class_name.clone().filter(|name| !name.is_empty()),
            crosses_namespaces: pod_affinities.any(crosses_namespaces),
        }
    }

    pub fn never_restarts(&self) -> bool {
        self.restart_policy.as_deref() == Some("Never")
    }

    /// Most Windows pods leave `spec.os` out, and say so only by the nodes that they ask for.
    pub fn is_windows(&self) -> bool {
        let selects_windows = |(key, value): (&SmolStr, &SmolStr)| match key.as_str() {
            OS_LABEL | "beta.kubernetes.io/os" => value == "windows",
            key => key == "node.kubernetes.io/windows-build",
        };
        self.os.as_ref().is_some_and(|os| os.name.as_deref() == Some("windows"))
            || self.node_selector.as_ref().is_some_and(|labels| labels.iter().any(selects_windows))
            || self.required_nodes().is_some_and(NodeSelector::requires_windows)
    }
}

fn crosses_namespaces(affinity: &PodAffinity) -> bool {
    let preferred = affinity.preferred.iter().flatten().filter_map(|weighted| weighted.pod_affinity_term.as_ref());
    let mut terms = affinity.required.iter().flatten().chain(preferred);
    terms.any(|term| term.namespace_selector.is_some() || term.namespaces.as_ref().is_some_and(|all| !all.is_empty()))
}
