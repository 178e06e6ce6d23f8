//! Lets equal values share one allocation. Most of a workload's pods have the same size, so a copy for each would make a
//! reconcile's memory grow with its pods.

use std::sync::Arc;

/// Values that are all different must not cost a comparison with every earlier one.
const MOST_REMEMBERED: usize = 8;

/// Remembers the latest values that differed, oldest first.
pub struct Sharer<T>(Vec<Arc<T>>);

impl<T> Default for Sharer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: PartialEq> Sharer<T> {
    pub fn share(&mut self, value: T) -> Arc<T> {
        if let Some(equal) = self.0.iter().rev().find(|known| ***known == value) {
            return equal.clone();
        }
        if self.0.len() == MOST_REMEMBERED {
            self.0.remove(0);
        }
        let shared = Arc::new(value);
        self.0.push(shared.clone());
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_share_an_allocation_and_others_keep_their_own() {
        let mut sharer = Sharer::default();
        let [first, other, again] = ["a", "b", "a"].map(|value| sharer.share(value));
        assert!(Arc::ptr_eq(&first, &again));
        assert_eq!((*first, *other), ("a", "b"));
    }
}
