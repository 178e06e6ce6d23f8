//! The orders in which displaced pods might come to the scheduler.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::layout::Rules;

/// The first four are the worst of their kind. Others can be worse by chance, so the rest are shuffled.
pub const ORDERS: usize = 32;

pub struct Orders {
    pods: Vec<Difficulty>,
}

/// What makes a pod hard to place.
struct Difficulty {
    /// Its CPU and memory, as shares of the largest node's.
    weights: [f64; 2],
    allowed_nodes: usize,
    anti_affinity_terms: usize,
}

impl Orders {
    pub fn new(rules: &Rules<'_>) -> Self {
        let difficulty = |(pod, weights): (usize, [f64; 2])| Difficulty {
            weights,
            allowed_nodes: rules.allowed(pod).iter().filter(|is_allowed| **is_allowed).count(),
            anti_affinity_terms: rules.pods[pod].own_terms.len(),
        };
        Self { pods: rules.weights().into_iter().enumerate().map(difficulty).collect() }
    }

    /// `order` is below [`ORDERS`], and always gives the same result, so that two reports on one cluster agree.
    pub fn sort(&self, pods: &mut [usize], order: usize) {
        let size = |pod: usize| self.pods[pod].weights.iter().sum::<f64>();
        match order {
            0 | 1 => pods.sort_by(|a, b| self.pods[*a].weights[order].total_cmp(&self.pods[*b].weights[order])),
            2 | 3 => pods.sort_by(|a, b| size(*a).total_cmp(&size(*b))),
            _ => pods.sort_by_cached_key(|pod| FixedState::with_seed(0).hash_one((order, *pod))),
        }
        // Half of the orders then leave for last the pods that have the fewest nodes to choose from.
        match order % 4 {
            2 => pods.sort_by_key(|pod| std::cmp::Reverse(self.pods[*pod].allowed_nodes)),
            3 => pods.sort_by_key(|pod| self.pods[*pod].anti_affinity_terms),
            _ => {}
        }
    }
}
