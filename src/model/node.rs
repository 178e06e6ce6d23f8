//! Nodes, and a ledger of what is already requested on each.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use parking_lot::RwLock;
use serde_json::Value;
use smol_str::SmolStr;

use super::controller_object::Conditions;
use super::json::items;
use super::lenient;
use super::meta::Meta;
use super::placement::{OS_LABEL, Placement, Scheduling, Taint};
use super::pod::Pod;
use crate::api::selector::Labels;
use crate::base::quantity::Quantity;
use crate::base::resources::{Amounts, PerResource, Resource};

pub type Room = PerResource<Quantity>;

const MOST_PLACEMENTS_KEPT: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    labels: Labels,
    taints: Vec<Taint>,
    allocatable: Room,
    has_memory_pressure: bool,
    /// The kubelet's host and port.
    kubelet: Option<String>,
}

impl Node {
    /// `None` until the node has reported its allocatable resources.
    pub fn digest(meta: &Meta, object: &Value) -> Option<Self> {
        let allocatable = &object["status"]["allocatable"];
        let amount = |resource: Resource| Quantity::parse_ceiling(allocatable[resource.name()].as_str().unwrap_or(""));
        Some(Self {
            labels: meta.labels.clone(),
            taints: Taint::of_node(object),
            allocatable: Room::try_from_fn(amount).ok()?,
            has_memory_pressure: lenient::decode::<Conditions>(&object["status"]["conditions"])
                .is_true("MemoryPressure"),
            kubelet: kubelet_of(&object["status"]),
        })
    }

    /// The node's value for each of these topology keys that it has.
    fn domains<'a>(&'a self, keys: &'a [String]) -> impl Iterator<Item = (&'a str, &'a str)> {
        keys.iter().filter_map(|key| Some((key.as_str(), self.labels.get(key)?.as_str())))
    }
}

fn kubelet_of(status: &Value) -> Option<String> {
    let of_type = |kind: &str| items(&status["addresses"]).find(|address| address["type"] == kind)?["address"].as_str();
    let host = ["InternalIP", "ExternalIP", "Hostname"].into_iter().find_map(of_type)?;
    let port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64().filter(|port| *port > 0).unwrap_or(10250);
    Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Load {
    all: Room,
    /// DaemonSet and static pods, which no other pod can displace.
    resident: Room,
    /// Terminating pods.
    leaving: Room,
}

/// What one pod takes of its node.
#[derive(Debug)]
pub struct Tenancy {
    node: Box<str>,
    footprint: Room,
    is_resident: bool,
    is_leaving: bool,
}

impl Tenancy {
    pub fn of(pod: &Pod) -> Option<Self> {
        let node = pod.node.as_deref().filter(|_| !pod.is_finished())?;
        Some(Self {
            node: node.into(),
            footprint: pod.footprint(),
            is_resident: pod.is_resident(),
            is_leaving: pod.is_terminating,
        })
    }
}

#[derive(Debug, Default)]
pub struct Nodes {
    nodes: HashMap<String, Node>,
    loads: HashMap<Box<str>, Load>,
    /// What a walk over the nodes gave, by a keyed hash of the placement, until a node or a resident pod changes.
    walked: RwLock<HashMap<u64, Vec<Room>>>,
    /// The largest node that an autoscaler could add, where the administrator has said so.
    pub largest: Amounts,
    /// The nodes whose capacity may have changed since this was last taken, and whether the Node itself has.
    changed: HashMap<SmolStr, bool>,
}

/// What bounds a new pod on one node: the node itself, and what its pods request.
#[derive(Debug)]
pub struct NodeCapacity {
    name: SmolStr,
    /// `None` if only the load has changed, and `Some(None)` if the node is gone.
    node: Option<Option<Node>>,
    load: Load,
}

impl Nodes {
    /// Returns whether anything changed.
    pub fn set(&mut self, name: &str, node: Option<Node>) -> bool {
        let previous = match node {
            Some(node) => self.nodes.insert(name.into(), node),
            None => self.nodes.remove(name),
        };
        let is_changed = previous.as_ref() != self.nodes.get(name);
        if is_changed {
            self.walked.get_mut().clear();
            self.changed.insert(name.into(), true);
        }
        is_changed
    }

    /// No nodes, and the same largest one.
    pub fn bounded_like(other: &Self) -> Self {
        Self { largest: other.largest, ..Self::default() }
    }

    pub fn take_changed(&mut self) -> Vec<NodeCapacity> {
        let changed = std::mem::take(&mut self.changed).into_iter().map(|(name, is_node_new)| NodeCapacity {
            node: is_node_new.then(|| self.nodes.get(name.as_str()).cloned()),
            load: self.loads.get(name.as_str()).copied().unwrap_or_default(),
            name,
        });
        changed.collect()
    }

    /// For a copy that only bounds new pods, and so knows no single pod.
    pub fn set_capacity(&mut self, NodeCapacity { name, node, load }: NodeCapacity) {
        let previous = if load == Load::default() {
            self.loads.remove(name.as_str())
        } else {
            self.loads.insert(name.as_str().into(), load)
        };
        if previous.unwrap_or_default().resident != load.resident {
            self.walked.get_mut().clear();
        }
        if let Some(node) = node {
            self.set(&name, node);
            self.changed.clear();
        }
    }

    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    pub fn kubelet(&self, name: &str) -> Option<&str> {
        self.nodes.get(name)?.kubelet.as_deref()
    }

    pub fn runs_on_windows(&self, pod: &Pod) -> bool {
        let node = pod.node.as_deref().and_then(|name| self.nodes.get(name));
        pod.is_windows || node.is_some_and(|node| node.labels.get(OS_LABEL).is_some_and(|os| os == "windows"))
    }

    /// Whether the administrator has said that an autoscaler adds nodes.
    pub fn can_grow(&self) -> bool {
        self.largest != Amounts::default()
    }

    pub fn has_memory_pressure(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| node.has_memory_pressure)
    }

    /// Whether the node exists, and is neither cordoned nor unwell.
    pub fn is_in_service(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| !node.taints.iter().any(Taint::is_passing))
    }

    /// The free room on each node that a new pod may go to. One that `may_wait` can also count on that of terminating pods.
    pub fn free_rooms<'a>(&'a self, placement: &'a Placement, may_wait: bool) -> impl Iterator<Item = Room> + 'a {
        let only = placement.only_node();
        let every = only.is_none().then(|| self.nodes.iter()).into_iter().flatten();
        let nodes = only.and_then(|name| self.nodes.get_key_value(name)).into_iter().chain(every);
        let allowed = nodes.filter(|(name, node)| placement.allows(name, &node.labels, &node.taints));
        allowed.map(move |(name, node)| {
            let load = self.loads.get(name.as_str()).copied().unwrap_or_default();
            let leaving = if may_wait { load.leaving } else { Room::default() };
            Room::from_fn(|resource| node.allocatable[resource] - (load.all[resource] - leaving[resource]))
        })
    }

    pub fn label(&self, name: &str, key: &str) -> Option<&SmolStr> {
        self.nodes.get(name)?.labels.get(key)
    }

    pub fn allocatable(&self, name: &str) -> Option<Room> {
        Some(self.nodes.get(name)?.allocatable)
    }

    pub fn charge(&mut self, tenancy: &Tenancy) {
        self.adjust(tenancy, |load, amount| load + amount);
    }

    pub fn refund(&mut self, tenancy: &Tenancy) {
        self.adjust(tenancy, |load, amount| load - amount);
    }

    fn adjust(&mut self, tenancy: &Tenancy, change: impl Fn(Quantity, Quantity) -> Quantity) {
        let Tenancy { node, footprint, is_resident, is_leaving } = tenancy;
        if *is_resident {
            self.walked.get_mut().clear();
        }
        self.changed.entry(SmolStr::from(&**node)).or_default();
        let load = self.loads.entry(node.clone()).or_default();
        for resource in Resource::ALL {
            load.all[resource] = change(load.all[resource], footprint[resource]);
            if *is_resident {
                load.resident[resource] = change(load.resident[resource], footprint[resource]);
            }
            if *is_leaving {
                load.leaving[resource] = change(load.leaving[resource], footprint[resource]);
            }
        }
        if *load == Load::default() {
            self.loads.remove(node);
        }
    }

    /// What nobody has requested on a node. `None` if the node is unknown.
    pub fn free(&self, name: &str) -> Option<Room> {
        let load = self.loads.get(name).copied().unwrap_or_default();
        self.nodes.get(name).map(|node| Room::from_fn(|resource| node.allocatable[resource] - load.all[resource]))
    }

    /// The free room on each node that would take a Pending pod now. `siblings` are the nodes of its workload's pods.
    pub fn free_room_for<'a>(&self, pod: &Scheduling, siblings: impl Iterator<Item = &'a str>) -> Vec<Room> {
        let mut taken = HashSet::new();
        for node in siblings.filter_map(|name| self.nodes.get(name)) {
            taken.extend(node.domains(&pod.avoids_siblings_by));
        }
        let allowed = self.nodes.iter().filter(|(name, node)| {
            pod.placement.allows(name, &node.labels, &node.taints)
                && !node.domains(&pod.avoids_siblings_by).any(|domain| taken.contains(&domain))
        });
        allowed.filter_map(|(name, _)| self.free(name)).collect()
    }

    /// The sizes of the largest nodes that can take a new pod, less their resident pods. If all that it may run on are
    /// cordoned or unwell, it will wait for one of those. Empty when no node matches, as with a pool that is scaled to
    /// zero: then nothing is known to bound the pod.
    pub fn sizes_for(&self, placement: &Placement) -> Vec<Room> {
        let sizes = match placement.only_node() {
            Some(name) => self.largest_usable(self.nodes.get_key_value(name).into_iter(), placement),
            None => self.walk(placement),
        };
        if self.can_grow() && !placement.is_pinned() {
            let seen = |resource| sizes.iter().map(|size| size[resource]).max();
            return vec![Room::from_fn(|r| self.largest[r].or_else(|| seen(r)).unwrap_or(Quantity::UNBOUNDED))];
        }
        sizes
    }

    fn walk(&self, placement: &Placement) -> Vec<Room> {
        let key = self.nodes.hasher().hash_one(placement);
        if let Some(sizes) = self.walked.read().get(&key) {
            return sizes.clone();
        }
        let sizes = self.largest_usable(self.nodes.iter(), placement);
        let mut walked = self.walked.write();
        if walked.len() >= MOST_PLACEMENTS_KEPT {
            walked.clear();
        }
        walked.insert(key, sizes.clone());
        sizes
    }

    fn largest_usable<'a>(
        &self,
        nodes: impl Iterator<Item = (&'a String, &'a Node)> + Clone,
        placement: &Placement,
    ) -> Vec<Room> {
        let sizes = self.largest_among(nodes.clone(), placement);
        if sizes.is_empty() { self.largest_among(nodes, &placement.ignoring_passing_taints()) } else { sizes }
    }

    fn largest_among<'a>(
        &self,
        nodes: impl Iterator<Item = (&'a String, &'a Node)>,
        placement: &Placement,
    ) -> Vec<Room> {
        let allowed = nodes.filter(|(name, node)| placement.allows(name, &node.labels, &node.taints));
        largest_of(allowed.map(|(name, node)| {
            let resident = self.loads.get(name.as_str()).map(|load| load.resident).unwrap_or_default();
            Room::from_fn(|resource| node.allocatable[resource] - resident[resource])
        }))
    }
}

/// Those that no other covers.
pub fn largest_of(rooms: impl Iterator<Item = Room>) -> Vec<Room> {
    let mut largest: Vec<Room> = Vec::new();
    for room in rooms {
        if !largest.iter().any(|known| covers(known, &room)) {
            largest.retain(|known| !covers(&room, known));
            largest.push(room);
        }
    }
    largest.sort_by_key(|room| (room.cpu, room.memory));
    largest
}

pub fn covers(room: &Room, need: &Room) -> bool {
    Resource::ALL.into_iter().all(|resource| need[resource] <= room[resource])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::spec::PodSpec;

    #[test]
    fn the_largest_size_follows_each_change_to_nodes_and_their_resident_pods() {
        let node =
            |cpu| Node::digest(&Meta::default(), &json!({"status": {"allocatable": {"cpu": cpu, "memory": "1Gi"}}}));
        let cpu = |nodes: &Nodes| nodes.sizes_for(&Placement::default())[0].cpu.to_string();
        let daemon = Tenancy {
            node: "b".into(),
            footprint: Room::from_fn(|_| Quantity::ONE),
            is_resident: true,
            is_leaving: false,
        };
        let mut nodes = Nodes::default();
        nodes.set("a", node("2"));
        assert_eq!(cpu(&nodes), "2");
        nodes.set("b", node("8"));
        assert_eq!(cpu(&nodes), "8");
        nodes.set("a", None);
        assert_eq!(cpu(&nodes), "8");
        nodes.charge(&daemon);
        assert_eq!(cpu(&nodes), "7");
        nodes.refund(&daemon);
        assert_eq!(cpu(&nodes), "8");
    }

    #[test]
    fn a_node_that_is_cordoned_or_unwell_counts_only_for_pods_that_tolerate_it_or_have_no_other() {
        let node = |cpu, spec: &Value| {
            let object = json!({"spec": spec, "status": {"allocatable": {"cpu": cpu, "memory": "1Gi"}}});
            Node::digest(&Meta::default(), &object)
        };
        let tainted =
            |key: &str| json!({"taints": [{"key": format!("node.kubernetes.io/{key}"), "effect": "NoSchedule"}]});
        let tolerating = |toleration: Value| {
            <PodSpec as serde::Deserialize>::deserialize(json!({"tolerations": [toleration]})).unwrap().placement()
        };
        for (key, spec) in [
            ("unschedulable", json!({"unschedulable": true})),
            ("unschedulable", tainted("unschedulable")),
            ("not-ready", tainted("not-ready")),
            ("disk-pressure", tainted("disk-pressure")),
        ] {
            let key = format!("node.kubernetes.io/{key}");
            let mut nodes = Nodes::default();
            nodes.set("large", node("8", &spec));
            let cpu = |nodes: &Nodes, placement: &Placement| nodes.sizes_for(placement)[0].cpu.to_string();
            let ordinary = tolerating(json!({"key": key, "operator": "Exists", "effect": "NoExecute"}));
            assert_eq!(cpu(&nodes, &ordinary), "8", "{spec}");
            nodes.set("small", node("2", &json!({})));
            assert_eq!(cpu(&nodes, &ordinary), "2", "{spec}");
            assert_eq!(cpu(&nodes, &ordinary.ignoring_passing_taints()), "8", "{spec}");
            assert_eq!(cpu(&nodes, &tolerating(json!({"key": key, "operator": "Exists"}))), "8", "{spec}");
        }
    }
}
