//! The recommender: it learns from usage samples, and estimates the request that each container needs. `cpu` and
//! `memory` each keep a compact model, and this module adds the margins. What is learned is the same for every profile
//! and policy, so a change of either needs no relearning. docs/recommender.md has the method and its scores.

mod coverage;
mod cpu;
pub mod decision;
mod level;
mod memory;
pub mod replay;
pub mod score;
mod steps;
#[cfg(test)]
mod tests;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::api::policy::{Profile, ResourceTuning};
use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use cpu::CpuModel;
use memory::MemoryModel;
use steps::{Cause, Steps};

pub use coverage::Coverage;

const FORMAT_PREFIX: &str = "1:";

/// In seconds, and aligned to UTC.
const SLOT: i64 = Span::minutes(5).0;
const HOUR: i64 = Span::hours(1).0;
const DAY: i64 = Span::days(1).0;
/// Two sightings of a weekly peak.
const DAYS_KEPT: usize = 14;
/// The fewest calendar days that always hold a whole week.
const DAYS_OF_A_WEEK: usize = 8;
/// Older usage has no bearing on a size.
pub const LONGEST_HISTORY: Span = Span::days(DAYS_KEPT as i64);

const DEFAULT_PERCENTILE: PerResource<f64> = PerResource { cpu: 95.0, memory: 100.0 };
const DEFAULT_MARGIN_PERCENT: PerResource<u16> = PerResource { cpu: 9, memory: 3 };
/// Headroom goes to memory that moves.
const SWING_SHARE: f64 = 0.25;
/// Added on the first day, and less on each day until a week is known.
const WIDENING: f64 = 0.25;
const START_UP: Span = Span::minutes(10);

/// What podfit has learned about one workload's containers, with all replicas taken together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedUsage {
    containers: ByName<ContainerModel>,
    /// Whether the history that Prometheus had from before the first sample has been taken in.
    pub is_backfilled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ContainerModel {
    cpu: CpuModel,
    memory: MemoryModel,
    /// By `Resource as usize`.
    coverage: [Coverage; 2],
}

/// One measurement of one resource of one container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation {
    pub resource: Resource,
    pub at: Time,
    /// In cores or bytes.
    pub usage: f64,
    /// When its pod started, if that is known.
    pub started: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    pub request: Quantity,
    pub steps: Steps,
}

/// What is left of the usage to draw: the high of each period that had samples, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Highs {
    pub each: Span,
    /// In cores or bytes.
    pub amounts: Vec<f64>,
}

/// The CPU that a container wanted, when it got `usage` and was throttled in a share of its scheduler periods. What
/// it was denied cannot be measured, so this is at most double, and later samples tell whether that was enough.
pub fn demand(usage: f64, throttled_share: f64) -> f64 {
    usage * (1.0 + throttled_share.clamp(0.0, 1.0))
}

impl LearnedUsage {
    /// Samples must come in order of time, give or take a slot. One that is no amount is noted, never taken as zero.
    pub fn observe(&mut self, container: &str, observation: Observation) {
        self.containers.get_or_default(container).observe(observation);
    }

    /// Takes a memory peak that fell between two samples. It is no sample itself, so it adds nothing to the history.
    pub fn observe_peak(&mut self, container: &str, bytes: f64, pod_age: Span) {
        if let Some(model) = self.containers.get_mut(container) {
            model.memory.observe_peak(bytes, pod_age <= START_UP);
        }
    }

    pub fn coverage(&self, container: &str, resource: Resource) -> Coverage {
        self.containers.get(container).map(|model| model.coverage[resource as usize]).unwrap_or_default()
    }

    pub fn estimate(
        &self,
        container: &str,
        resource: Resource,
        profile: Profile,
        tuning: &ResourceTuning,
        now: Time,
    ) -> Option<Estimate> {
        let ContainerModel { cpu, memory, .. } = self.containers.get(container)?;
        let percentile = tuning.percentile.unwrap_or(DEFAULT_PERCENTILE[resource]);
        let margin = tuning.margin_percent.unwrap_or(DEFAULT_MARGIN_PERCENT[resource]);
        let is_adaptive = profile == Profile::Adaptive;
        let memory_days = if is_adaptive { DAYS_OF_A_WEEK } else { DAYS_KEPT };
        let (mut steps, swing, active_days) = match resource {
            Resource::Cpu => (cpu.need(percentile, is_adaptive, now)?, 0.0, cpu.active_days()),
            Resource::Memory => {
                (memory.need(percentile, memory_days)?, memory.swing(memory_days), memory.active_days())
            }
        };
        steps.push(Cause::Margin(margin), steps.amount() * (1.0 + f64::from(margin) / 100.0));
        steps.raise(Cause::Swing, steps.amount() + SWING_SHARE * swing);
        let unknown = DAYS_OF_A_WEEK.saturating_sub(active_days) as f64 / (DAYS_OF_A_WEEK - 1) as f64;
        steps.raise(Cause::ShortHistory, steps.amount() * (1.0 + WIDENING * unknown));
        Some(Estimate { request: steps.request(resource), steps })
    }

    pub fn highs(&self, container: &str, resource: Resource) -> Highs {
        let of = |model: &ContainerModel| match resource {
            Resource::Cpu => model.cpu.highs(),
            Resource::Memory => model.memory.highs(),
        };
        self.containers.get(container).map(of).unwrap_or_default()
    }

    pub fn memory_peak(&self, container: &str) -> Option<Quantity> {
        Some(Quantity::from_units(self.containers.get(container)?.memory.need(100.0, DAYS_KEPT)?.amount()))
    }

    /// The time of the newest sample of any container.
    pub fn newest(&self) -> Option<Time> {
        self.containers.values().flat_map(|model| model.coverage).filter_map(|coverage| coverage.newest()).max()
    }

    /// Takes up what was learned from Prometheus, except for containers that are known for longer already.
    pub fn adopt(&mut self, history: Self) {
        self.merge(history);
        self.is_backfilled = true;
    }

    /// For each container, keeps whichever of the two has observed it for longer.
    pub fn merge(&mut self, other: Self) {
        let observed = |model: &ContainerModel| model.coverage.map(|coverage| coverage.observed()).into_iter().max();
        for (name, model) in other.containers {
            if self.containers.get(&name).is_none_or(|known| observed(known) <= observed(&model)) {
                self.containers.insert(name, model);
            }
        }
        self.is_backfilled |= other.is_backfilled;
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.containers.retain(is_wanted);
    }

    pub fn encode(&self) -> String {
        if self.containers.is_empty() {
            return String::new();
        }
        let bytes = postcard::to_stdvec(self);
        bytes.map(|bytes| format!("{FORMAT_PREFIX}{}", STANDARD_NO_PAD.encode(bytes))).unwrap_or_default()
    }

    pub fn decode(stored: &str) -> Result<Self, String> {
        if stored.is_empty() {
            return Ok(Self::default());
        }
        let encoded = stored
            .strip_prefix(FORMAT_PREFIX)
            .ok_or("its learned usage has a format that this podfit does not know")?;
        let bytes =
            STANDARD_NO_PAD.decode(encoded).map_err(|error| format!("its learned usage is damaged: {error}"))?;
        postcard::from_bytes(&bytes).map_err(|error| format!("its learned usage is damaged: {error}"))
    }
}

impl ContainerModel {
    fn observe(&mut self, Observation { resource, at, usage, started }: Observation) {
        let coverage = &mut self.coverage[resource as usize];
        if !(0.0..=Quantity::LARGEST.units()).contains(&usage) {
            return coverage.observe_invalid(at);
        }
        if coverage.newest().is_some_and(|newest| at.0 / SLOT < newest.0 / SLOT - 1) {
            return;
        }
        coverage.observe(at, started);
        match resource {
            Resource::Cpu => self.cpu.observe(at, usage),
            Resource::Memory => self.memory.observe(at, usage, started.is_some_and(|started| at - started <= START_UP)),
        }
    }
}

/// Appends to a list that holds only its latest `most` items.
fn push_keeping<T>(list: &mut Vec<T>, item: T, most: usize) {
    list.drain(..(list.len() + 1).saturating_sub(most));
    list.reserve_exact(1);
    list.push(item);
}
