//! What is known of a container's starts, and of its runs if it is a batch job.
//!
//! A program often takes far more CPU while it starts than afterwards. Learning that as usage would keep the request
//! high for a week, so it is kept apart, and only bounds the limit.

use serde::{Deserialize, Serialize};

use super::{DAY, SLOT};
use crate::base::schedule::Time;

/// Starts are kept apart where they take up at most a third of the time. Otherwise they are the work itself.
const STEADY_SLOTS_FOR_EACH_STARTING: u32 = 2;
/// Samples closer together than this many seconds, as of parallel pods, see no more of a run than one does.
const SECONDS_BETWEEN_SAMPLES: i64 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Starts {
    /// The last Unix day on which a container started, and the most cores that a start used that day.
    cpu_peak: (u32, f32),
    starting: SlotCount,
    steady: SlotCount,
}

/// The slots that had a sample of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct SlotCount {
    count: u32,
    latest: u32,
}

impl Starts {
    pub fn observe(&mut self, at: Time, cores: f64, is_starting: bool) {
        let (day, slot) = ((at.0 / DAY) as u32, (at.0 / SLOT) as u32);
        let slots = if is_starting { &mut self.starting } else { &mut self.steady };
        if slots.count == 0 || slot > slots.latest {
            *slots = SlotCount { count: slots.count.saturating_add(1), latest: slot };
        }
        if is_starting {
            let earlier = if self.cpu_peak.0 == day { self.cpu_peak.1 } else { 0.0 };
            self.cpu_peak = (day, earlier.max(cores as f32));
        }
    }

    pub fn are_kept_apart(&self) -> bool {
        self.steady.count >= self.starting.count.saturating_mul(STEADY_SLOTS_FOR_EACH_STARTING)
    }

    pub fn cpu_peak(&self) -> Option<f64> {
        (self.starting.count > 0).then_some(self.cpu_peak.1.into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSamples {
    count: u32,
    latest: i64,
    /// The runs from before samples were counted.
    uncounted_runs: u32,
}

impl RunSamples {
    pub fn after(uncounted_runs: u32) -> Self {
        Self { uncounted_runs, ..Self::default() }
    }

    /// Takes the `count` samples that were made up to `at`.
    pub fn observe(&mut self, at: Time, count: u32) {
        let distinct = u32::try_from(at.0.saturating_sub(self.latest).max(0) / SECONDS_BETWEEN_SAMPLES)
            .unwrap_or(u32::MAX)
            .min(count);
        if distinct > 0 {
            self.count = self.count.saturating_add(distinct);
            self.latest = at.0;
        }
    }

    pub fn mean(&self, runs: u32) -> u32 {
        self.count / runs.saturating_sub(self.uncounted_runs).max(1)
    }
}
