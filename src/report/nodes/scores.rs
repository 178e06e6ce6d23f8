//! The scheduler's default scores: which it would pick of the nodes that would take a pod.

use super::layout::Layout;

/// The scheduler spreads the replicas of one controller even if they do not ask for it. These are the `maxSkew` of its
/// two default constraints, and their weight against that of resources.
const MAX_SKEW_BY_NODE: f64 = 3.0;
const MAX_SKEW_BY_ZONE: f64 = 5.0;
const SPREAD_WEIGHT: f64 = 2.0;

pub fn preferred(layout: &Layout<'_>, pod: usize, candidates: &[usize]) -> Option<usize> {
    let crowding = crowding(layout, pod, candidates);
    let most_crowding = crowding.iter().copied().fold(1.0, f64::max);
    let penalties = candidates.iter().zip(crowding).map(|(node, crowding)| {
        // One score prefers the emptiest node and one the most evenly filled. Their sum goes by the fuller resource.
        let [cpu, memory] = layout.fullness(*node, Some(pod));
        (cpu.max(memory) + SPREAD_WEIGHT * crowding / most_crowding, *node)
    });
    penalties.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| node)
}

/// For each candidate, a number that grows with the pod's fellow replicas on that node and in its zone.
fn crowding(layout: &Layout<'_>, pod: usize, candidates: &[usize]) -> Vec<f64> {
    let rules = layout.rules;
    let Some(replicas) = rules.replicas(pod) else { return vec![0.0; candidates.len()] };
    let (mut on_node, mut in_zone) = (vec![0.0; rules.nodes.len()], vec![0.0; rules.zones.len()]);
    for node in replicas.iter().filter_map(|replica| layout.node_of[*replica]) {
        on_node[node] += 1.0;
        in_zone[rules.zone_of[node]] += 1.0;
    }

    // A replica counts for more where there are more places to choose from.
    let weight = |places: usize| (places as f64 + 2.0).ln();
    let has_candidate = |zone: &usize| candidates.iter().any(|node| rules.zone_of[*node] == *zone);
    let node_weight = weight(candidates.len());
    let zone_weight = weight((0..rules.zones.len()).filter(has_candidate).count());
    let of_node = |node: &usize| {
        let zone = rules.zone_of[*node];
        let mut crowding = on_node[*node] * node_weight + MAX_SKEW_BY_NODE - 1.0;
        if rules.zones[zone].is_some() {
            crowding += in_zone[zone] * zone_weight + MAX_SKEW_BY_ZONE - 1.0;
        }
        crowding.round()
    };
    candidates.iter().map(of_node).collect()
}
