//! Turns what has been learned into the request that a container needs: the profile's model, and then the margins.

use super::leak::Leak;
use super::memory::MemoryModel;
use super::steps::{Cause, Steps};
use super::{ContainerModel, DAY, DAYS_KEPT, LearnedUsage};
use crate::api::policy::{Profile, ResourceTuning};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};

/// The fewest calendar days that always hold a whole week.
const DAYS_OF_A_WEEK: usize = 8;
const DEFAULT_PERCENTILE: PerResource<f64> = PerResource { cpu: 95.0, memory: 100.0 };
const DEFAULT_MARGIN_PERCENT: PerResource<u16> = PerResource { cpu: 9, memory: 3 };
/// Headroom goes to memory that moves.
const SWING_SHARE: f64 = 0.25;
/// Under Adaptive, this much of the way from the peak of today and yesterday to that of the week.
const SHARE_OF_WEEKS_PEAK: f64 = 0.15;
/// Added on the first day, and less on each day until a week is known.
const WIDENING: f64 = 0.25;
/// A pod always holds a little beyond its containers, for its sandbox.
const NEGLIGIBLE_SHARED_BYTES: f64 = (8 << 20) as f64;
/// With no sample for this long the load may have risen unseen, so Adaptive gives at least what Steady does.
pub const LONGEST_UNSEEN_LOAD: Span = Span::minutes(15);

#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    pub request: Quantity,
    pub steps: Steps,
}

/// What an estimate of memory depends on apart from usage.
#[derive(Clone, Copy, Debug)]
pub struct MemoryRole {
    /// The container's request also covers what the pod holds outside its containers.
    pub covers_shared: bool,
    /// That is in a memory-backed volume, and so cannot be reclaimed.
    pub is_shared_unreclaimable: bool,
    /// The most that page cache may call for.
    pub cache_ceiling: Quantity,
}

impl LearnedUsage {
    /// An estimate from the container's own usage alone.
    pub fn estimate(
        &self,
        container: &str,
        resource: Resource,
        profile: Profile,
        tuning: &ResourceTuning,
        now: Time,
    ) -> Option<Estimate> {
        let model = self.containers.get(container)?;
        let is_load_known = model.coverage[Resource::Cpu as usize].newest() >= Some(now - LONGEST_UNSEEN_LOAD);
        let steps = match (resource, profile) {
            (Resource::Memory, _) => memory_steps(&model.memory, 0.0, profile, tuning),
            (Resource::Cpu, Profile::Steady) => self.steady_cpu(model, tuning),
            (Resource::Cpu, Profile::Adaptive) if is_load_known => adaptive_cpu(model, tuning),
            (Resource::Cpu, Profile::Adaptive) => {
                let both = [adaptive_cpu(model, tuning), self.steady_cpu(model, tuning)].into_iter().flatten();
                both.max_by(|one, other| one.amount().total_cmp(&other.amount()))
            }
        }?;
        Some(Estimate { request: steps.request(resource), steps })
    }

    fn steady_cpu(&self, model: &ContainerModel, tuning: &ResourceTuning) -> Option<Steps> {
        let percentile = tuning.percentile.unwrap_or(DEFAULT_PERCENTILE.cpu);
        let mut steps = model.cpu.need(percentile, model.spread.unevenness(self.pods.count()))?;
        add_margin(&mut steps, tuning.margin_percent.unwrap_or(DEFAULT_MARGIN_PERCENT.cpu));
        widen(&mut steps, model.cpu.active_days());
        Some(steps)
    }

    /// An estimate that adds what the pod holds, and in which page cache counts only up to a ceiling.
    pub fn estimate_memory(
        &self,
        container: &str,
        profile: Profile,
        tuning: &ResourceTuning,
        role: MemoryRole,
    ) -> Option<Estimate> {
        let model = self.containers.get(container)?;
        // A mean, since the pod and its containers are measured at different moments, and their difference is noisy.
        let shared = self.shared.as_ref().filter(|_| role.covers_shared).map_or(0.0, |shared| shared.highest_mean());
        let shared = if shared < NEGLIGIBLE_SHARED_BYTES { 0.0 } else { shared };
        let mut steps = memory_steps(&model.memory, shared, profile, tuning)?;
        if let Some(unreclaimable) = model.current_unreclaimable() {
            let needed =
                memory_steps(unreclaimable, if role.is_shared_unreclaimable { shared } else { 0.0 }, profile, tuning)?;
            steps.cap(Cause::PageCache, needed.amount().max(role.cache_ceiling.units()));
        }
        Some(Estimate { request: steps.request(Resource::Memory), steps })
    }

    /// The cores that Adaptive asks for now, before any margin. This is much cheaper than an estimate.
    pub fn tracked_cpu(&self, container: &str) -> f64 {
        self.containers.get(container).map_or(0.0, |model| model.tracker.size())
    }

    /// The CPU request that Adaptive would have given on average.
    pub fn mean_adaptive_cpu(&self, container: &str, tuning: &ResourceTuning) -> Option<Quantity> {
        let mut steps = Steps::from(Cause::RecentHigh, self.containers.get(container)?.tracker.mean_size()?);
        add_margin(&mut steps, tuning.margin_percent.unwrap_or(0));
        Some(steps.request(Resource::Cpu))
    }

    /// Growth that is known to be page cache is no leak.
    pub fn leak(&self, container: &str) -> Option<Leak> {
        let model = self.containers.get(container)?;
        let leak = model.growth.leak()?;
        let days = (leak.lasted.0 / DAY) as usize;
        let is_cache =
            |unreclaimable: &MemoryModel| unreclaimable.growth(days) < leak.bytes_per_day * days as f64 / 2.0;
        (!model.current_unreclaimable().is_some_and(is_cache)).then_some(leak)
    }
}

fn adaptive_cpu(model: &ContainerModel, tuning: &ResourceTuning) -> Option<Steps> {
    let mut steps = model.tracker.need(tuning.percentile)?;
    if let Some(percent) = tuning.margin_percent {
        add_margin(&mut steps, percent);
    }
    widen(&mut steps, model.cpu.active_days());
    Some(steps)
}

fn memory_steps(model: &MemoryModel, shared: f64, profile: Profile, tuning: &ResourceTuning) -> Option<Steps> {
    let longest = if profile == Profile::Adaptive { DAYS_OF_A_WEEK } else { DAYS_KEPT };
    let since_fall = model.days_since_fall().filter(|days| *days < longest);
    let days = since_fall.unwrap_or(longest);
    let percentile = tuning.percentile.unwrap_or(DEFAULT_PERCENTILE.memory);
    let mut steps = Steps::from(Cause::PeakPercentile(percentile), model.peak(percentile, longest)?);
    steps.cap(Cause::SinceFall, model.peak(percentile, days)?);
    let swing = model.swing(days);
    let (cause, headroom) = if profile == Profile::Adaptive {
        let latest = model.peak(100.0, 2)?;
        steps.cap(Cause::LatestPeak, latest + SHARE_OF_WEEKS_PEAK * (steps.amount() - latest));
        (Cause::RoomForSwing, room_for_swing(swing, latest))
    } else {
        (Cause::Swing, SWING_SHARE * swing)
    };
    steps.raise(Cause::StartUpPeak, model.start_up_peak());
    steps.raise(Cause::SharedMemory, steps.amount() + shared);
    add_margin(&mut steps, tuning.margin_percent.unwrap_or(DEFAULT_MARGIN_PERCENT.memory));
    steps.raise(cause, steps.amount() + headroom);
    widen(&mut steps, model.active_days());
    Some(steps)
}

/// A square root gives relatively more to small swings, which are cheap to cover. The cap is for small containers.
fn room_for_swing(swing: f64, peak: f64) -> f64 {
    (0.75 * (swing.max(0.0) * Quantity::GIB.units()).sqrt()).min(3.0 * swing + 0.05 * peak)
}

fn add_margin(steps: &mut Steps, percent: u16) {
    steps.push(Cause::Margin(percent), steps.amount() * (1.0 + f64::from(percent) / 100.0));
}

fn widen(steps: &mut Steps, active_days: usize) {
    let unknown = DAYS_OF_A_WEEK.saturating_sub(active_days) as f64 / (DAYS_OF_A_WEEK - 1) as f64;
    steps.raise(Cause::ShortHistory, steps.amount() * (1.0 + WIDENING * unknown));
}
