//! The scheduler's filters: whether a node would take a pod, given the pods that are placed so far. Nodes and pods go by
//! their positions here, since a repacking asks this millions of times.

use std::collections::BTreeSet;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::inventory::{AntiAffinity, Node, Pod};
use super::volumes::ATTACHMENTS;
use crate::base::resources::Resource;
use crate::model::node::Room;
use crate::model::placement::Placement;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// What is the same wherever the pods go.
#[derive(Default)]
pub struct Rules<'a> {
    /// CPU and memory are first, in the order of `Resource::ALL`.
    pub resources: Vec<&'a str>,
    pub nodes: Vec<Node>,
    /// For each node, by `resources`.
    pub capacities: Vec<Vec<i64>>,
    /// `None` stands for the nodes that are in no zone.
    pub zones: Vec<Option<SmolStr>>,
    /// For each node, a position in `zones`.
    pub zone_of: Vec<usize>,
    pub pods: Vec<Needs<'a>>,
    /// The pods of each controller, by its UID.
    replicas: HashMap<&'a str, Vec<usize>>,
    /// Pods with the same placements share an entry, which says for each node whether they allow it.
    classes: Vec<(&'a [Placement], Vec<bool>)>,
    terms: Vec<&'a AntiAffinity>,
}

pub struct Needs<'a> {
    /// By `resources`.
    pub requests: Vec<i64>,
    class: usize,
    replica_of: Option<&'a str>,
    /// The anti-affinity terms that it has, and those that match it.
    pub own_terms: Vec<usize>,
    matching_terms: Vec<usize>,
}

#[derive(Clone)]
pub struct Layout<'a> {
    pub rules: &'a Rules<'a>,
    pub node_of: Vec<Option<usize>>,
    /// For each node, by resource.
    pub requested: Vec<Vec<i64>>,
    /// By term and topology domain, how many pods there have the term, and how many it matches.
    in_domain: HashMap<(usize, &'a str), [i32; 2]>,
}

impl<'a> Rules<'a> {
    /// `size` gives a pod's CPU and memory, where they are to differ from those that it has.
    pub fn new(nodes: &[Node], pods: &'a [Pod], size: impl Fn(&Pod) -> Option<Room>) -> Self {
        let mut resources = Vec::from(Resource::ALL.map(Resource::name));
        let requested: BTreeSet<&str> = pods.iter().flat_map(|pod| pod.requests.keys()).map(String::as_str).collect();
        resources.extend(requested.into_iter().filter(|name| Resource::ALL.iter().all(|own| own.name() != *name)));

        let mut terms: Vec<&AntiAffinity> = Vec::new();
        for term in pods.iter().flat_map(|pod| &pod.avoids) {
            if !terms.contains(&term) {
                terms.push(term);
            }
        }
        let (mut classes, mut class_of) = (Vec::new(), HashMap::default());
        let needs = |pod: &'a Pod| {
            let mut requests: Vec<i64> =
                resources.iter().map(|name| pod.requests.get(*name).map_or(0, |n| *n)).collect();
            if let Some(size) = size(pod) {
                requests[..2].copy_from_slice(&Resource::ALL.map(|resource| size[resource].millis()));
            }
            let class = *class_of.entry(&pod.placements).or_insert_with(|| {
                classes.push((pod.placements.as_slice(), Vec::new()));
                classes.len() - 1
            });
            let own_terms = (0..terms.len()).filter(|term| pod.avoids.contains(terms[*term])).collect();
            let matching_terms = (0..terms.len()).filter(|term| terms[*term].matches(pod)).collect();
            Needs { requests, class, replica_of: pod.replica_of.as_deref(), own_terms, matching_terms }
        };
        let pods = pods.iter().map(needs).collect();
        let mut rules = Self { resources, pods, classes, terms, ..Self::default() };
        for (position, pod) in rules.pods.iter().enumerate() {
            if let Some(controller) = pod.replica_of {
                rules.replicas.entry(controller).or_default().push(position);
            }
        }
        nodes.iter().for_each(|node| rules.add_node(node.clone()));
        rules
    }

    pub fn add_node(&mut self, node: Node) {
        let capacity = |name: &&str| match node.allocatable.get(*name) {
            Some(amount) => *amount,
            None if name.starts_with(ATTACHMENTS) => i64::MAX,
            None => 0,
        };
        self.capacities.push(self.resources.iter().map(capacity).collect());
        for (placements, allowed) in &mut self.classes {
            // The first is the pod's own. Those of its volumes know nothing of taints.
            let taints = |position| if position == 0 { node.taints.as_slice() } else { &[] };
            let mut all = placements.iter().enumerate();
            allowed.push(all.all(|(position, placement)| placement.allows(&node.name, &node.labels, taints(position))));
        }
        let zone = node.labels.get(ZONE_LABEL).cloned();
        let known = self.zones.iter().position(|known| *known == zone);
        self.zone_of.push(known.unwrap_or(self.zones.len()));
        if known.is_none() {
            self.zones.push(zone);
        }
        self.nodes.push(node);
    }

    /// For each node, whether the pod's selectors, tolerations and volumes allow it.
    pub fn allowed(&self, pod: usize) -> &[bool] {
        &self.classes[self.pods[pod].class].1
    }

    /// The pods that the scheduler spreads this one among, itself included.
    pub fn replicas(&self, pod: usize) -> Option<&[usize]> {
        Some(&self.replicas[self.pods[pod].replica_of?])
    }

    /// For each pod, its CPU and memory as shares of the largest node's, so that the two can be compared.
    pub fn weights(&self) -> Vec<[f64; 2]> {
        let largest =
            [0, 1].map(|resource| self.capacities.iter().map(|node| node[resource]).max().unwrap_or(1).max(1));
        let of_pod = |pod: &Needs<'_>| [0, 1].map(|resource| pod.requests[resource] as f64 / largest[resource] as f64);
        self.pods.iter().map(of_pod).collect()
    }

    /// The share of a node's resource that an amount is.
    pub fn share(&self, node: usize, resource: usize, amount: i64) -> f64 {
        amount as f64 / self.capacities[node][resource].max(1) as f64
    }
}

impl<'a> Layout<'a> {
    pub fn empty(rules: &'a Rules<'a>) -> Self {
        Self {
            rules,
            node_of: vec![None; rules.pods.len()],
            requested: vec![vec![0; rules.resources.len()]; rules.nodes.len()],
            in_domain: HashMap::default(),
        }
    }

    /// Takes the pod off any node that it is on, and puts it on `node`, whether or not it fits.
    pub fn put(&mut self, pod: usize, node: Option<usize>) {
        if let Some(previous) = std::mem::replace(&mut self.node_of[pod], node) {
            self.count(pod, previous, -1);
        }
        if let Some(node) = node {
            self.count(pod, node, 1);
        }
    }

    fn count(&mut self, pod: usize, node: usize, sign: i32) {
        let needs = &self.rules.pods[pod];
        for (sum, request) in self.requested[node].iter_mut().zip(&needs.requests) {
            *sum = sum.saturating_add(i64::from(sign) * request);
        }
        for (side, terms) in [&needs.own_terms, &needs.matching_terms].into_iter().enumerate() {
            for term in terms {
                if let Some(domain) = self.domain(*term, node) {
                    self.in_domain.entry((*term, domain)).or_default()[side] += sign;
                }
            }
        }
    }

    fn domain(&self, term: usize, node: usize) -> Option<&'a str> {
        self.rules.nodes[node].labels.get(&self.rules.terms[term].topology_key).map(|value| value.as_str())
    }

    /// For a pod that is on no node.
    pub fn fits(&self, pod: usize, node: usize) -> bool {
        self.rules.allowed(pod)[node] && self.lacks(pod, node).is_none() && !self.is_repelled(pod, node)
    }

    /// The first resource of which the node has too little left for the pod.
    pub fn lacks(&self, pod: usize, node: usize) -> Option<usize> {
        let (requests, capacities) = (&self.rules.pods[pod].requests, &self.rules.capacities[node]);
        (0..requests.len()).find(|resource| {
            requests[*resource] > 0 && requests[*resource] > capacities[*resource] - self.requested[node][*resource]
        })
    }

    /// Anti-affinity works both ways: a pod also stays away from those whose terms match it.
    pub fn is_repelled(&self, pod: usize, node: usize) -> bool {
        let needs = &self.rules.pods[pod];
        let has_any = |term: &usize, side: usize| {
            let counts = self.domain(*term, node).and_then(|domain| self.in_domain.get(&(*term, domain)));
            counts.is_some_and(|counts| counts[side] > 0)
        };
        needs.own_terms.iter().any(|term| has_any(term, 1)) || needs.matching_terms.iter().any(|term| has_any(term, 0))
    }

    /// The shares of the node's CPU and memory that are requested, with those of `more` if that is a pod.
    pub fn fullness(&self, node: usize, more: Option<usize>) -> [f64; 2] {
        [0, 1].map(|resource| {
            let added = more.map_or(0, |pod| self.rules.pods[pod].requests[resource]);
            self.rules.share(node, resource, self.requested[node][resource].saturating_add(added))
        })
    }
}
