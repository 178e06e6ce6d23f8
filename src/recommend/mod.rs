//! The recommender: it learns from usage samples, and estimates the request that each container needs. `cpu` and
//! `memory` each keep a compact model, `tracker` follows the load, and `estimate` adds the margins. What is learned is the same for every profile
//! and policy, so a change of either needs no relearning. docs/recommender.md has the method and its scores.

mod coverage;
mod cpu;
pub mod decision;
mod estimate;
mod fall;
mod groups;
pub mod hpa;
pub mod hpa_replay;
mod leak;
mod level;
mod memory;
pub mod replay;
mod sampled_pods;
pub mod score;
mod spread;
mod starts;
mod steps;
mod stored;
#[cfg(test)]
mod tests;
pub mod total_demand;
mod tracker;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::pod_status::START_UP;
use cpu::CpuModel;
use groups::GroupUsage;
use leak::Growth;
use memory::MemoryModel;
use sampled_pods::SampledPods;
use spread::Spread;
use starts::{RunSamples, Starts};
use total_demand::TotalDemand;
use tracker::{Surroundings, Tracker};

pub use coverage::Coverage;
pub use estimate::{Estimate, LONGEST_UNSEEN_LOAD, MemoryRole};
pub use leak::Leak;
pub use sampled_pods::LONGEST_SILENCE;
pub use spread::PodKey;

/// In seconds, and aligned to UTC.
const SLOT: i64 = Span::minutes(5).0;
const HOUR: i64 = Span::hours(1).0;
const DAY: i64 = Span::days(1).0;
/// Two sightings of a weekly peak.
const DAYS_KEPT: usize = 14;
/// Older usage has no bearing on a size.
pub const LONGEST_HISTORY: Span = Span::days(DAYS_KEPT as i64);

/// What podfit has learned about one workload's containers, with all replicas taken together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedUsage {
    containers: ByName<ContainerModel>,
    /// Whether the history that Prometheus had from before the first sample has been taken in.
    pub is_backfilled: bool,
    /// The memory that a pod holds beyond that of its running containers, if the source has a pod's own total.
    shared: Option<Box<MemoryModel>>,
    pub pods: SampledPods,
    /// Kept only for a workload that an HPA scales.
    pub total_demand: Option<Box<TotalDemand>>,
    /// Stored beside the rest, so that no checkpoint can nest groups within groups.
    #[serde(skip)]
    pub groups: Option<Box<GroupUsage>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ContainerModel {
    cpu: CpuModel,
    tracker: Tracker,
    memory: MemoryModel,
    growth: Growth,
    /// By `Resource as usize`.
    coverage: [Coverage; 2],
    starts: Starts,
    run_samples: RunSamples,
    spread: Spread,
    /// The part of `memory` that is no page cache, if the source tells them apart.
    unreclaimable: Option<Box<MemoryModel>>,
}

/// One measurement of one resource of one container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation {
    pub resource: Resource,
    pub at: Time,
    /// In cores or bytes.
    pub usage: f64,
    /// When the container started, if that is known.
    pub started: Option<Time>,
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
    pub fn observe_pod(&mut self, pod: PodKey, container: &str, observation: Observation) {
        self.containers.get_or_default(container).observe(pod, observation);
    }

    /// The same, where pods cannot be told apart.
    pub fn observe(&mut self, container: &str, observation: Observation) {
        self.observe_pod(PodKey::default(), container, observation);
    }

    /// Each pod's usage as a share of the largest.
    pub fn shares_of_pods(&self, container: &str) -> Vec<PerResource<f64>> {
        self.containers.get(container).map(|model| model.spread.shares()).unwrap_or_default()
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

    /// Takes a sample of the memory that the kernel could not reclaim from a container.
    pub fn observe_unreclaimable(&mut self, container: &str, at: Time, bytes: f64) {
        if let Some(model) = self.containers.get_mut(container).filter(|_| is_amount(bytes)) {
            model.unreclaimable.get_or_insert_default().observe(at, bytes, false);
        }
    }

    /// Takes a sample of the memory that a pod holds beyond that of its running containers.
    pub fn observe_shared(&mut self, at: Time, bytes: f64) {
        if is_amount(bytes) {
            self.shared.get_or_insert_default().observe(at, bytes, false);
        }
    }

    /// Notes that the memory sample at `at`, which is yet to be taken, is the peak of several.
    pub fn observe_scrapes(&mut self, container: &str, at: Time, count: u32) {
        self.containers.get_or_default(container).run_samples.observe(at, count);
    }

    pub fn samples_in_each_run(&self, container: &str) -> u32 {
        let runs = self.coverage(container, Resource::Memory).runs();
        self.containers.get(container).map_or(0, |model| model.run_samples.mean(runs))
    }

    pub fn knows_shared_memory(&self) -> bool {
        self.shared.is_some()
    }

    pub fn highs(&self, container: &str, resource: Resource) -> Highs {
        let of = |model: &ContainerModel| match resource {
            Resource::Cpu => model.cpu.highs(),
            Resource::Memory => model.memory.highs(),
        };
        self.containers.get(container).map(of).unwrap_or_default()
    }

    pub fn memory_peak(&self, container: &str) -> Option<Quantity> {
        self.containers.get(container)?.memory.highest().map(Quantity::from_units)
    }

    pub fn unreclaimable_peak(&self, container: &str) -> Option<Quantity> {
        self.containers.get(container)?.current_unreclaimable()?.highest().map(Quantity::from_units)
    }

    /// The most CPU that the latest starts have used.
    pub fn start_up_cpu(&self, container: &str) -> Option<Quantity> {
        self.containers.get(container)?.starts.cpu_peak().map(Quantity::from_units)
    }

    /// Whether it is seen to run only now and then, as a workload does that is scaled to zero for most of the day.
    pub fn is_part_time(&self) -> bool {
        self.containers.values().any(|model| model.coverage.iter().any(Coverage::is_part_time))
    }

    /// The time of the newest sample of any container.
    pub fn newest(&self) -> Option<Time> {
        self.containers.values().flat_map(|model| model.coverage).filter_map(|coverage| coverage.newest()).max()
    }

    /// Takes up what was learned from Prometheus, except for containers that are known for longer already.
    pub fn adopt(&mut self, mut history: Self) {
        history.each_group(|group| group.is_backfilled = true);
        self.merge(history);
        self.is_backfilled = true;
    }

    /// For each container, keeps whichever of the two has observed it for longer.
    pub fn merge(&mut self, other: Self) {
        other.containers.into_iter().for_each(|(name, model)| self.keep_longer(name, model));
        let days = |shared: &Option<Box<MemoryModel>>| shared.as_ref().map(|model| model.active_days());
        if days(&self.shared) <= days(&other.shared) {
            self.shared = other.shared;
        }
        let observed = |demand: &Option<Box<TotalDemand>>| demand.as_ref().map(|demand| demand.coverage.observed());
        if observed(&self.total_demand) <= observed(&other.total_demand) {
            self.total_demand = other.total_demand;
        }
        self.pods.merge(other.pods);
        if let Some(groups) = other.groups {
            self.merge_groups(*groups);
        }
        self.is_backfilled |= other.is_backfilled;
    }

    fn keep_longer(&mut self, name: SmolStr, model: ContainerModel) {
        let observed = |model: &ContainerModel| model.coverage.map(|coverage| coverage.observed()).into_iter().max();
        if self.containers.get(&name).is_none_or(|known| observed(known) <= observed(&model)) {
            self.containers.insert(name, model);
        }
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.containers.retain(&is_wanted);
        self.each_group(|group| group.containers.retain(&is_wanted));
    }

    /// Hands one container's history to another, unless that has a longer one.
    pub fn rename(&mut self, old: &str, new: &str) {
        self.each_group(|group| group.rename(old, new));
        if let Some(model) = self.containers.get(old).cloned() {
            self.containers.retain(|name| name != old);
            self.keep_longer(new.into(), model);
        }
    }

    /// Forgets every container of which anything was learned before `time`.
    pub fn forget_before(&mut self, time: Time) {
        self.each_group(|group| group.forget_before(time));
        self.total_demand.take_if(|demand| demand.coverage.oldest().is_some_and(|oldest| oldest < time));
        let is_older =
            |model: &ContainerModel| model.coverage.iter().filter_map(Coverage::oldest).any(|oldest| oldest < time);
        if self.containers.values().any(is_older) {
            self.containers =
                std::mem::take(&mut self.containers).into_iter().filter(|(_, model)| !is_older(model)).collect();
            self.shared = None;
        }
    }
}

impl ContainerModel {
    fn observe(&mut self, pod: PodKey, Observation { resource, at, usage, started }: Observation) {
        let coverage = &mut self.coverage[resource as usize];
        if !is_amount(usage) {
            return coverage.observe_invalid(at);
        }
        if coverage.newest().is_some_and(|newest| at.0 / SLOT < newest.0 / SLOT - 1) {
            return;
        }
        coverage.observe(at, started);
        let is_starting = started.is_some_and(|started| at - started <= START_UP);
        match resource {
            Resource::Cpu => self.observe_cpu(pod, at, usage, is_starting),
            Resource::Memory => {
                if self.spread.observe_memory(pod, at, usage) {
                    self.memory.observe(at, usage, is_starting);
                    self.growth.observe(at, usage);
                } else {
                    self.memory.observe_smaller_pod(at, usage, is_starting);
                }
                self.run_samples.observe(at, 1);
            }
        }
    }

    fn observe_cpu(&mut self, pod: PodKey, at: Time, cores: f64, is_starting: bool) {
        let was_kept_apart = self.starts.are_kept_apart();
        self.starts.observe(at, cores, is_starting);
        let is_kept_apart = self.starts.are_kept_apart();
        if is_kept_apart && !was_kept_apart && self.coverage[Resource::Cpu as usize].observed() <= Span(HOUR) {
            // The first start was learned for want of anything else. An estimate takes two samples.
            (self.cpu, self.tracker) = Default::default();
            self.cpu.observe(at, cores);
        }
        if !(is_starting && is_kept_apart) {
            self.cpu.observe(at, cores);
            self.spread.observe_cpu(pod, at, cores, || self.cpu.is_above_p95(cores));
            self.tracker.observe(at, cores, &(&self.cpu, &self.spread));
        }
    }

    /// `None` too if the source has stopped telling it apart.
    fn current_unreclaimable(&self) -> Option<&MemoryModel> {
        self.unreclaimable.as_deref().filter(|model| model.newest() + LONGEST_SILENCE >= self.memory.newest())
    }
}

impl Surroundings for (&CpuModel, &Spread) {
    fn pods(&self) -> usize {
        self.1.pods_in_last_slot()
    }

    fn unevenness(&self) -> f64 {
        self.1.unevenness(0)
    }

    fn ceiling(&self) -> Option<f64> {
        self.0.second_highest(DAYS_KEPT)
    }
}

fn is_amount(usage: f64) -> bool {
    (0.0..=Quantity::LARGEST.units()).contains(&usage)
}

/// Appends to a list that holds only its latest `most` items.
fn push_keeping<T>(list: &mut Vec<T>, item: T, most: usize) {
    list.drain(..(list.len() + 1).saturating_sub(most));
    list.reserve_exact(1);
    list.push(item);
}
