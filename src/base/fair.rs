//! Sharing between namespaces, so that none can keep another waiting.
//!
//! A namespace may take more of a cap only while it holds less than is free. Alone it gets half, and however much it
//! wants, something is left for the next. Nothing that has been taken ever needs to be taken away.

use std::collections::VecDeque;

use foldhash::HashMap;
use smol_str::SmolStr;

/// What is free of `cap`, given what each namespace holds.
///
/// A namespace can hold more than its share, since reverts wait for no cap and annotations can be forged. The excess is
/// not counted, so that it costs the others nothing.
pub fn free(cap: i64, holdings: impl Iterator<Item = i64>) -> i64 {
    let mut holdings: Vec<i64> = holdings.collect();
    holdings.sort_unstable();
    holdings.into_iter().rev().fold(cap, |free, held| free - held.clamp(0, half_rounded_up(free)))
}

/// How much more a namespace may take that holds `own`.
pub fn room(free: i64, own: i64) -> i64 {
    half_rounded_up(free.saturating_sub(own))
}

fn half_rounded_up(amount: i64) -> i64 {
    (amount - amount / 2).max(0)
}

/// A queue in which namespaces take turns. Within a namespace it is first in, first out.
#[derive(Debug)]
pub struct FairQueue<T> {
    rotation: VecDeque<SmolStr>,
    waiting: HashMap<SmolStr, VecDeque<T>>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { rotation: VecDeque::new(), waiting: HashMap::default() }
    }
}

impl<T> FairQueue<T> {
    pub fn push(&mut self, namespace: &SmolStr, item: T) {
        self.line_of(namespace).push_back(item);
    }

    pub fn push_front(&mut self, namespace: &SmolStr, item: T) {
        self.line_of(namespace).push_front(item);
    }

    fn line_of(&mut self, namespace: &SmolStr) -> &mut VecDeque<T> {
        self.waiting.entry(namespace.clone()).or_insert_with(|| {
            self.rotation.push_back(namespace.clone());
            VecDeque::new()
        })
    }

    /// The next item of a namespace that `may_go`. One that may not keeps its place.
    pub fn pop(&mut self, may_go: impl Fn(&str) -> bool) -> Option<T> {
        let position = self.rotation.iter().position(|namespace| may_go(namespace))?;
        let namespace = self.rotation.remove(position)?;
        let line = self.waiting.get_mut(&namespace)?;
        let item = line.pop_front();
        if line.is_empty() {
            self.waiting.remove(&namespace);
        } else {
            self.rotation.push_back(namespace);
        }
        item
    }

    pub fn has_any(&self, may_go: impl Fn(&str) -> bool) -> bool {
        self.rotation.iter().any(|namespace| may_go(namespace))
    }

    pub fn is_empty(&self) -> bool {
        self.rotation.is_empty()
    }

    pub fn count_in(&self, namespace: &str) -> usize {
        self.waiting.get(namespace).map_or(0, VecDeque::len)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn one_namespace_gets_half_however_much_it_claims_to_hold() {
        assert_eq!(room(free(50, [].into_iter()), 0), 25);
        for held in [25, 50, i64::MAX] {
            let free = free(50, [held].into_iter());
            assert_eq!((room(free, held), room(free, 0)), (0, 13));
        }
        assert_eq!((room(1, 0), room(free(1, [1].into_iter()), 0)), (1, 0));
    }

    #[test]
    fn namespaces_that_keep_to_their_room_are_counted_exactly_and_stay_within_the_cap() {
        let mut random = StdRng::seed_from_u64(1);
        for cap in 1..60 {
            let mut held = [0; 5];
            for _ in 0..500 {
                let (free, namespace) = (free(cap, held.into_iter()), random.random_range(0..held.len()));
                assert!(free >= 0 && free == cap - held.iter().sum::<i64>(), "{held:?} of {cap}");
                held[namespace] += random.random_range(-held[namespace].min(2)..=room(free, held[namespace]));
            }
        }
    }

    #[test]
    fn namespaces_take_turns_and_one_that_may_not_go_keeps_its_place() {
        let mut queue = FairQueue::default();
        for item in ["a1", "a2", "a3", "b1", "c1", "c2"] {
            queue.push(&item[..1].into(), item);
        }
        assert_eq!(queue.pop(|namespace| namespace != "a"), Some("b1"));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop(|_| true))), ["a1", "c1", "a2", "c2", "a3"]);
        assert!(queue.is_empty());
    }
}
