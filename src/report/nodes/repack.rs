//! Finds the nodes that can go, for one set of pod sizes.
//!
//! 1. Pods start where they are. Those that have outgrown their node leave it, and get a new node if no other has room.
//! 2. Nodes are drained one by one, the emptiest first, with their pods packed tightly onto the rest.
//! 3. The scheduler does not pack tightly: it spreads pods, in whatever order they come. So its way is played through in
//!    many orders, and nodes are given back until every pod finds room in each.

use super::inventory::{Inventory, Node, Pod};
use super::layout::{Layout, Rules};
use super::orders::{ORDERS, Orders};
use super::scores;
use crate::model::node::Room;

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The scheduler also weighs preferences that are not modelled here, so it must have this share of a node to spare.
const SLACK: f64 = 0.05;

pub struct Repacked {
    /// Those of the inventory, and then any that had to be added.
    pub nodes: Vec<Outcome>,
    /// The names of what `Outcome::requested` and `Outcome::capacity` list.
    pub resources: Vec<String>,
}

pub struct Outcome {
    /// The position in the inventory of this node, or of the one that it is a copy of.
    pub like: usize,
    /// Why it stays. `None` if it can go.
    pub kept_by: Option<String>,
    /// The positions of the pods that no longer fit on it.
    pub outgrown_by: Vec<usize>,
    pub requested: Vec<i64>,
    pub capacity: Vec<i64>,
}

/// Where pods start from.
struct Start {
    /// `None` for a pod that has no node.
    home: Vec<Option<usize>>,
    /// The pods that need a node, whichever nodes stay.
    homeless: Vec<usize>,
    like: Vec<usize>,
}

pub fn repack(inventory: &Inventory, size: impl Fn(&Pod) -> Option<Room>) -> Repacked {
    let pods = inventory.pods.as_slice();
    let mut rules = Rules::new(&inventory.nodes, pods, size);
    let (start, placed) = make_room(&mut rules, pods);
    let mut layout = Layout::empty(&rules);
    placed.into_iter().enumerate().for_each(|(pod, node)| layout.put(pod, node));
    let mut kept_by = drain(&mut layout, pods);
    let layout = give_back(&rules, pods, &start, &mut kept_by);

    let outcome = |(node, kept_by): (usize, Option<String>)| Outcome {
        like: start.like[node],
        kept_by,
        outgrown_by: start.homeless.iter().copied().filter(|pod| start.home[*pod] == Some(node)).collect(),
        requested: layout.requested[node].clone(),
        capacity: rules.capacities[node].clone(),
    };
    Repacked {
        nodes: kept_by.into_iter().enumerate().map(outcome).collect(),
        resources: rules.resources.iter().map(ToString::to_string).collect(),
    }
}

fn can_move(pod: &Pod) -> bool {
    !pod.is_resident && pod.pin.is_none()
}

fn sort_largest_first(pods: &mut [usize], weights: &[[f64; 2]]) {
    pods.sort_by(|a, b| (weights[*b][0] + weights[*b][1]).total_cmp(&(weights[*a][0] + weights[*a][1])));
}

fn fullest_with_room(layout: &Layout<'_>, pod: usize, is_kept: impl Fn(usize) -> bool) -> Option<usize> {
    let candidates = (0..layout.requested.len()).filter(|node| is_kept(*node) && layout.fits(pod, *node));
    let scored = candidates.map(|node| (layout.fullness(node, Some(pod)).iter().sum::<f64>(), node));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| node)
}

/// Step 1. It also returns a node for each pod that can have one.
fn make_room(rules: &mut Rules<'_>, pods: &[Pod]) -> (Start, Vec<Option<usize>>) {
    let position_of: foldhash::HashMap<&str, usize> =
        rules.nodes.iter().enumerate().map(|(position, node)| (node.name.as_str(), position)).collect();
    let home: Vec<Option<usize>> = pods.iter().map(|pod| position_of.get(pod.node.as_deref()?).copied()).collect();
    let weights = rules.weights();
    let mut movable: Vec<usize> = (0..pods.len()).filter(|pod| can_move(&pods[*pod])).collect();
    sort_largest_first(&mut movable, &weights);

    let mut layout = Layout::empty(rules);
    (0..pods.len()).filter(|pod| !can_move(&pods[*pod])).for_each(|pod| layout.put(pod, home[pod]));
    let mut waiting = Vec::new();
    for pod in movable {
        match home[pod] {
            // A kubelet may have lost a device that its pod still counts, which no size of podfit's is the cause of.
            Some(node) if layout.lacks(pod, node).is_none_or(|resource| resource > 1) => layout.put(pod, Some(node)),
            _ => waiting.push(pod),
        }
    }
    let mut placed = layout.node_of;
    let mut start = Start { home, homeless: Vec::new(), like: (0..rules.nodes.len()).collect() };
    let (mut waiting, mut has_own_copy) = (waiting.into_iter().peekable(), None);
    while waiting.peek().is_some() {
        let mut layout = Layout::empty(rules);
        placed.iter().enumerate().for_each(|(pod, node)| layout.put(pod, *node));
        let mut copy = None;
        while let Some(&pod) = waiting.peek() {
            match (fullest_with_room(&layout, pod, |_| true), start.home[pod]) {
                (Some(node), _) => {
                    layout.put(pod, Some(node));
                    start.homeless.push(pod);
                }
                (None, Some(home)) if has_own_copy != Some(pod) => {
                    (copy, has_own_copy) = (Some(home), Some(pod));
                    break;
                }
                // It is Pending today, or too large even for a node of its own.
                (None, home) => layout.put(pod, home),
            }
            waiting.next();
        }
        placed = layout.node_of;
        if let Some(original) = copy {
            let residents = (0..pods.len()).filter(|pod| pods[*pod].is_resident && start.home[*pod] == Some(original));
            add_copy(rules, original, residents.collect());
            start.like.push(original);
        }
    }
    (start, placed)
}

/// The copy's DaemonSet pods do not exist, so what they would request comes off its capacity.
fn add_copy(rules: &mut Rules<'_>, original: usize, residents: Vec<usize>) {
    let name = format!("new node {}", rules.nodes.len());
    let mut copy = Node { name, pin: None, ..rules.nodes[original].clone() };
    copy.labels.insert(HOSTNAME_LABEL.into(), copy.name.as_str().into());
    for (resource, name) in rules.resources.iter().enumerate() {
        if let Some(amount) = copy.allocatable.get_mut(*name) {
            *amount -= residents.iter().map(|pod| rules.pods[*pod].requests[resource]).sum::<i64>();
        }
    }
    rules.add_node(copy);
}

/// Step 2. For each node, why it stays.
fn drain(layout: &mut Layout<'_>, pods: &[Pod]) -> Vec<Option<String>> {
    let (rules, weights) = (layout.rules, layout.rules.weights());
    let mut kept_by: Vec<Option<String>> = rules.nodes.iter().map(|node| node.pin.map(String::from)).collect();
    let mut on_node = vec![Vec::new(); rules.nodes.len()];
    for (position, pod) in pods.iter().enumerate() {
        let Some(node) = layout.node_of[position].filter(|_| !pod.is_resident) else { continue };
        on_node[node].push(position);
        if let Some(why) = pod.pin {
            kept_by[node].get_or_insert_with(|| format!("pod {}/{} {why}", pod.namespace, pod.name));
        }
    }
    let mut candidates: Vec<usize> = (0..rules.nodes.len()).filter(|node| kept_by[*node].is_none()).collect();
    let fullness = |node: &usize| layout.fullness(*node, None).into_iter().fold(0.0, f64::max);
    candidates.sort_by(|a, b| fullness(a).total_cmp(&fullness(b)));

    let mut is_kept = vec![true; rules.nodes.len()];
    for node in candidates {
        is_kept[node] = false;
        let mut leaving = std::mem::take(&mut on_node[node]);
        sort_largest_first(&mut leaving, &weights);
        leaving.iter().for_each(|pod| layout.put(*pod, None));
        for &pod in &leaving {
            let Some(target) = fullest_with_room(layout, pod, |other| is_kept[other]) else {
                kept_by[node] = Some(why_stuck(layout, &pods[pod], pod, |other| is_kept[other]));
                break;
            };
            layout.put(pod, Some(target));
        }
        is_kept[node] = kept_by[node].is_some();
        for pod in leaving {
            if is_kept[node] {
                layout.put(pod, Some(node));
            }
            layout.node_of[pod].into_iter().for_each(|target| on_node[target].push(pod));
        }
    }
    kept_by
}

fn why_stuck(layout: &Layout<'_>, pod: &Pod, position: usize, is_kept: impl Fn(usize) -> bool) -> String {
    let name = format!("pod {}/{}", pod.namespace, pod.name);
    let allowed = layout.rules.allowed(position);
    let others: Vec<usize> = (0..allowed.len()).filter(|node| is_kept(*node) && allowed[*node]).collect();
    if others.is_empty() {
        return format!("{name} may run on no other node that stays, by its selectors, tolerations or volumes");
    }
    let mut lacking = vec![0; layout.rules.resources.len()];
    for node in others.into_iter().filter(|node| !layout.is_repelled(position, *node)) {
        layout.lacks(position, node).into_iter().for_each(|resource| lacking[resource] += 1);
    }
    match lacking.iter().zip(&layout.rules.resources).rev().max_by_key(|(nodes, _)| **nodes) {
        Some((1.., resource)) => format!("no other node has room for {name}, for lack of {resource}"),
        _ => format!("anti-affinity keeps {name} off every other node"),
    }
}

/// Step 3. It returns where the scheduler might leave the pods.
fn give_back<'a>(rules: &'a Rules<'a>, pods: &[Pod], start: &Start, kept_by: &mut [Option<String>]) -> Layout<'a> {
    let orders = Orders::new(rules);
    let mut is_homeless = vec![false; pods.len()];
    start.homeless.iter().for_each(|pod| is_homeless[*pod] = true);
    let (mut turn, mut passed) = (0, 0);
    loop {
        let mut layout = Layout::empty(rules);
        let mut moving = start.homeless.clone();
        for (pod, home) in start.home.iter().enumerate().filter(|(pod, _)| !is_homeless[*pod]) {
            match home {
                Some(node) if kept_by[*node].is_none() && !pods[pod].is_resident => moving.push(pod),
                _ => layout.put(pod, *home),
            }
        }
        orders.sort(&mut moving, turn % ORDERS);
        passed += 1;
        for pod in moving {
            let mut target = as_the_scheduler_would(&layout, pod, kept_by);
            if target.is_none() {
                let mut gone = start.home[pod].into_iter().chain(0..kept_by.len());
                target = gone.find(|node| kept_by[*node].is_none() && layout.fits(pod, *node));
                if let Some(node) = target {
                    let Pod { namespace, name, .. } = &pods[pod];
                    kept_by[node] =
                        Some(format!("the scheduler spreads pods, and might leave no room for pod {namespace}/{name}"));
                    passed = 0;
                }
            }
            layout.put(pod, target);
        }
        if passed == ORDERS {
            return layout;
        }
        turn += 1;
    }
}

fn as_the_scheduler_would(layout: &Layout<'_>, pod: usize, kept_by: &[Option<String>]) -> Option<usize> {
    let has_slack = |node: usize| layout.fullness(node, Some(pod)).iter().all(|share| *share <= 1.0 - SLACK);
    let is_candidate = |node: &usize| kept_by[*node].is_some() && layout.fits(pod, *node) && has_slack(*node);
    let candidates: Vec<usize> = (0..kept_by.len()).filter(is_candidate).collect();
    scores::preferred(layout, pod, &candidates)
}
