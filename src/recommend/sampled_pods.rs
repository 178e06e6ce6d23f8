//! Which of a workload's pods have given a sample lately. The one that is missing may be the busy one.

use serde::{Deserialize, Serialize};

use crate::base::schedule::{Span, Time};

/// A checkpoint can be half this old, and commands go by checkpoints.
pub const LONGEST_SILENCE: Span = Span::hours(1);

/// The end of each pod's name, and the Unix time of its newest sample, in order of the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SampledPods(Vec<(u64, i64)>);

/// The pods of one workload differ in the last few characters of their names.
fn end_of(name: &str) -> u64 {
    name.bytes().fold(0, |end, byte| (end << 8) | u64::from(byte))
}

impl SampledPods {
    pub fn observe(&mut self, pod: &str, at: Time) {
        self.set(end_of(pod), at);
    }

    /// `None` if no pod is tracked, as in usage that an earlier release learned.
    pub fn was_sampled_since(&self, pod: &str, time: Time) -> Option<bool> {
        let found = self.position(end_of(pod));
        (!self.0.is_empty()).then(|| found.is_ok_and(|position| self.0[position].1 >= time.0))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn merge(&mut self, other: Self) {
        for (end, at) in other.0 {
            self.set(end, Time(at));
        }
    }

    fn position(&self, end: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&end, |(known, _)| *known)
    }

    fn set(&mut self, end: u64, at: Time) {
        match self.position(end) {
            Ok(position) => self.0[position].1 = self.0[position].1.max(at.0),
            Err(position) => {
                self.0.insert(position, (end, at.0));
                self.0.retain(|(_, newest)| Time(*newest) >= at - LONGEST_SILENCE);
            }
        }
    }
}
