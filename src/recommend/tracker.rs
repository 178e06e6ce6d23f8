//! The CPU request under the Adaptive profile: the high of the last 90 minutes, plus the rise that is worth covering. It goes
//! up at once, and comes down when it has been too large for long enough.

use serde::{Deserialize, Serialize};

use super::level::{Histogram, cores_at, level_of};
use super::steps::{Cause, Steps};
use super::{DAY, SLOT};
use crate::base::schedule::Time;

const SLOTS_IN_WINDOW: usize = 18;
const HALF_LIFE_OF_RISES_IN_SLOTS: f32 = (3 * DAY / SLOT) as f32;
const HALF_LIFE_OF_MEAN_IN_SLOTS: f32 = (7 * DAY / SLOT) as f32;
/// What it is worth to be short of CPU for 1% of the time less.
const CORES_FOR_ONE_PERCENT: f64 = 0.045;
/// However dear that is, this share of the rises is covered.
const LEAST_COVERED: f64 = 0.95;
/// A new size is this far above the need, so that the next small rise costs no resize.
const HEADROOM_OVER_NEED: f32 = 0.01;
const HEADROOM_OVER_RISE: f32 = 0.2;
/// The size falls once its spare share, summed over slots, passes this. So a fifth goes at once, and a fiftieth in an hour.
const PATIENCE: f32 = 0.2;
/// Among many pods, some sample is always high.
const SHARE_OF_SAMPLES_IGNORED: f64 = 0.01;
const MOST_SAMPLES_IGNORED: f64 = 100.0;
/// From this many samples of a pod in a slot, each is too short to raise a request by itself.
const SAMPLES_TO_IGNORE_ONE: usize = 6;

/// All amounts are in cores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tracker {
    open: OpenSlot,
    /// The figures of the latest slots that had samples, oldest first.
    window: Vec<f32>,
    /// How far each slot was above the window before it.
    rises: Histogram,
    rise: f32,
    size: f32,
    spare: f32,
    /// Of `size` over the slots, with older ones fading.
    sum: f32,
    weight: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct OpenSlot {
    number: u32,
    samples: u32,
    /// How many of its highest samples do not count. That is fixed as it opens, so that its figure can only rise.
    ignored: u8,
    /// Those, and the next. The highest is first.
    highest: Vec<f32>,
    figure: Option<f32>,
}

/// What the other models know, which the tracker needs only now and then.
pub trait Surroundings {
    fn pods(&self) -> usize;
    /// See `Spread::unevenness`.
    fn unevenness(&self) -> f64;
    /// The second-highest sample, so that one wild sample changes nothing.
    fn ceiling(&self) -> Option<f64>;
}

impl Tracker {
    /// Goes on from the figures of some recent slots, and from the shares of slots that were so many times their high.
    pub fn resuming(window: Vec<f32>, ratios: impl Iterator<Item = (f64, f32)>) -> Self {
        let mut tracker = Self { window, ..Self::default() };
        let high = f64::from(tracker.high());
        ratios.for_each(|(ratio, weight)| tracker.rises.add(level_of(high * (ratio - 1.0)), weight));
        tracker.rise = tracker.rise_worth_covering();
        tracker.size = if tracker.window.is_empty() { 0.0 } else { tracker.goal() };
        tracker
    }

    pub fn observe(&mut self, at: Time, cores: f64, surroundings: &impl Surroundings) {
        let slot = (at.0 / SLOT) as u32;
        let is_new_slot = slot > self.open.number;
        if is_new_slot {
            self.begin_slot(slot, surroundings);
        }
        let has_risen = self.open.observe(cores as f32, surroundings);
        if !(is_new_slot || has_risen) || (self.window.is_empty() && self.open.figure.is_none()) {
            return;
        }
        if is_new_slot && self.size > 0.0 {
            self.spare = (self.spare + 1.0 - self.goal() / self.size).max(0.0);
        }
        if self.high() + self.rise > self.size || self.spare > PATIENCE {
            (self.size, self.spare) = (self.goal(), 0.0);
        }
    }

    fn begin_slot(&mut self, number: u32, surroundings: &impl Surroundings) {
        let ended = std::mem::take(&mut self.open);
        if let Some(figure) = ended.figure {
            if !self.window.is_empty() {
                self.rises.decay(0.5f32.powf(1.0 / HALF_LIFE_OF_RISES_IN_SLOTS));
                self.rises.add(level_of((figure - self.high()).into()), 1.0);
                self.rise = self.rise_worth_covering();
            }
            super::push_keeping(&mut self.window, figure, SLOTS_IN_WINDOW);
            let fading = 0.5f32.powf(1.0 / HALF_LIFE_OF_MEAN_IN_SLOTS);
            (self.sum, self.weight) = (self.sum * fading + self.size, self.weight * fading + 1.0);
        }
        let of_many = f64::from(ended.samples) * SHARE_OF_SAMPLES_IGNORED / surroundings.unevenness();
        let are_short = ended.samples as usize >= SAMPLES_TO_IGNORE_ONE * surroundings.pods().max(1);
        let ignored = (of_many.min(MOST_SAMPLES_IGNORED) as u8).max(are_short.into());
        self.open = OpenSlot { number, ignored, ..OpenSlot::default() };
    }

    /// The one with the least cost, in cores that are reserved and in time that is short of them.
    fn rise_worth_covering(&self) -> f32 {
        let (mut share_above, mut cheapest) = (0.0, (f64::INFINITY, 0.0));
        for (level, share) in self.rises.shares().rev() {
            if share_above > 1.0 - LEAST_COVERED {
                break;
            }
            let cost = cores_at(level) + 100.0 * share_above * CORES_FOR_ONE_PERCENT;
            if cost < cheapest.0 {
                cheapest = (cost, cores_at(level));
            }
            share_above += f64::from(share);
        }
        cheapest.1 as f32
    }

    fn high(&self) -> f32 {
        self.window.iter().copied().chain(self.open.figure).fold(0.0, f32::max)
    }

    fn goal(&self) -> f32 {
        (self.high() + self.rise) * (1.0 + HEADROOM_OVER_NEED) + self.rise * HEADROOM_OVER_RISE
    }

    pub fn size(&self) -> f64 {
        self.size.into()
    }

    /// What the size has been on average, once about a day is known.
    pub fn mean_size(&self) -> Option<f64> {
        (self.weight >= 0.9 * (DAY / SLOT) as f32).then(|| (self.sum / self.weight).into())
    }

    /// The cores needed, before any margin. A `percentile` of the rises replaces the one that is worth covering.
    pub fn need(&self, percentile: Option<f64>) -> Option<Steps> {
        if self.size <= 0.0 {
            return None;
        }
        let chosen = percentile.and_then(|percentile| self.rises.percentile(percentile)).map(cores_at);
        let (high, rise) = (f64::from(self.high()), chosen.unwrap_or(self.rise.into()));
        let mut steps = Steps::from(Cause::RecentHigh, high);
        steps.raise(Cause::Rise, high + rise);
        steps.raise(Cause::Headroom, self.size() - f64::from(self.rise) + rise);
        Some(steps)
    }
}

impl OpenSlot {
    /// Returns whether its figure has risen.
    fn observe(&mut self, cores: f32, surroundings: &impl Surroundings) -> bool {
        self.samples = self.samples.saturating_add(1);
        let (ignored, rank) = (usize::from(self.ignored), self.highest.partition_point(|higher| *higher >= cores));
        if rank <= ignored {
            self.highest.truncate(ignored);
            self.highest.insert(rank, cores);
        }
        let counted = self.highest.get(ignored).filter(|counted| Some(**counted) > self.figure);
        let figure = counted.and_then(|counted| Some(counted.min(surroundings.ceiling()? as f32)));
        let has_risen = figure > self.figure;
        if has_risen {
            self.figure = figure;
        }
        has_risen
    }
}
