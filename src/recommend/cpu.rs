//! The CPU that one container needs: a percentile of its decayed history or, for Adaptive, a forecast from the same
//! hour of earlier days and weeks. Samples are gathered into five-minute slots, and each slot goes into a histogram
//! whose older weight decays.

use serde::{Deserialize, Serialize};

use super::level::{Histogram, Level, MaybeLevel, TopTwo, cores_at, level_of, median};
use super::steps::{Cause, Steps};
use super::tracker::Tracker;
use super::{DAY, DAYS_KEPT, HOUR, Highs, SLOT, fall};
use crate::base::schedule::{Span, Time};

/// It keeps a busy day of last week near the top 5% of the weight.
const HALF_LIFE: Span = Span::days(3);
const SLOTS_IN_HOUR: usize = 12;
const HOURS_KEPT: usize = DAYS_KEPT * 24;
/// The sample that stands for a slot. Among replicas that is a busy one, but not the busiest of many.
const SLOT_PERCENTILE: f64 = 90.0;
/// The highs of hours say nothing about a higher percentile than this.
const PERCENTILE_OF_HOURS: f64 = 95.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuModel {
    /// The Unix time of the newest sample.
    last: i64,
    /// The samples in the slot of `last`.
    open: Histogram,
    usage: Histogram,
    /// The latest slots that had samples, oldest first.
    recent: Vec<Level>,
    /// Each hour's high, at its Unix hour modulo `HOURS_KEPT`. Idle time clears nothing.
    hours: Vec<MaybeLevel>,
    /// The days that had samples, oldest first.
    days: Vec<TopTwo>,
    /// If usage has clearly fallen, the days since, and the highest hour in them. It is worked out once an hour.
    since_fall: Option<(u8, Level)>,
}

/// The model as version 1 stored it.
#[derive(Deserialize)]
pub struct CpuVersion1 {
    last: i64,
    open: Histogram,
    usage: Histogram,
    /// How many levels samples were above a forecast that was at least the last hour's high.
    errors: Histogram,
    recent: Vec<Level>,
    hours: Vec<MaybeLevel>,
    days: Vec<TopTwo>,
}

impl CpuVersion1 {
    pub fn upgrade(self) -> (CpuModel, Tracker) {
        let Self { last, open, usage, errors, recent, hours, days } = self;
        let window = recent.iter().copied().chain(open.percentile(SLOT_PERCENTILE)).map(|level| cores_at(level) as f32);
        let ratios = errors.weights().map(|(levels, weight)| (cores_at(levels) / cores_at(0), weight));
        let tracker = Tracker::resuming(window.collect(), ratios);
        (CpuModel { last, open, usage, recent, hours, days, since_fall: None }, tracker)
    }
}

impl CpuModel {
    pub fn observe(&mut self, at: Time, cores: f64) {
        let slots = at.0 / SLOT - self.last / SLOT;
        if slots > 0 && !self.days.is_empty() {
            self.close_slot();
            if at.0 / HOUR > self.last / HOUR {
                let hour = self.hour_index(0);
                self.hours.resize(HOURS_KEPT, None.into());
                self.hours[hour] = self.recent_high().into();
                self.since_fall = self.find_fall();
            }
            // Weeks at zero replicas age the history by one day.
            let factor = 0.5f64.powf(slots.saturating_mul(SLOT).min(DAY) as f64 / HALF_LIFE.0 as f64) as f32;
            self.usage.decay(factor);
        }
        if self.days.is_empty() || at.0 / DAY > self.last / DAY {
            super::push_keeping(&mut self.days, TopTwo::default(), DAYS_KEPT);
        }
        let level = level_of(cores);
        self.open.add(level, 1.0);
        if let Some(today) = self.days.last_mut() {
            *today = today.with(level);
        }
        self.last = self.last.max(at.0);
    }

    /// Every slot weighs the same, whatever the spacing of samples and the number of replicas.
    fn close_slot(&mut self) {
        let open = std::mem::take(&mut self.open);
        for (level, share) in open.shares() {
            self.usage.add(level, share);
        }
        if let Some(level) = open.percentile(SLOT_PERCENTILE) {
            super::push_keeping(&mut self.recent, level, SLOTS_IN_HOUR);
        }
    }

    fn hour_index(&self, hours_ago: i64) -> usize {
        (self.last / HOUR - hours_ago).rem_euclid(HOURS_KEPT as i64) as usize
    }

    fn high_of_hour(&self, hours_ago: i64) -> Option<Level> {
        (*self.hours.get(self.hour_index(hours_ago))?).into()
    }

    fn recent_high(&self) -> Option<Level> {
        let top = TopTwo::of(self.recent.iter().copied());
        top.second.or(top.first)
    }

    /// It is called as an hour ends. Each day counts by its second-highest hour, so that one odd hour hides no fall.
    fn find_fall(&self) -> Option<(u8, Level)> {
        let hours_of_today = self.last % DAY / HOUR + 1;
        let top_of_day = |days_ago: i64| {
            let first_hour_ago = hours_of_today + 24 * days_ago - 1;
            TopTwo::of(
                (first_hour_ago - 23..=first_hour_ago).filter(|ago| *ago >= 0).filter_map(|ago| self.high_of_hour(ago)),
            )
        };
        let days: Vec<TopTwo> = (0..DAYS_KEPT as i64).rev().map(top_of_day).filter(|day| day.first.is_some()).collect();
        let highs: Vec<f64> = days.iter().filter_map(|day| day.second.or(day.first)).map(cores_at).collect();
        let since = fall::days_since(&highs, &highs)?;
        Some((since as u8, days.iter().rev().take(since).filter_map(|day| day.first).max()?))
    }

    /// Each hour's high, or each slot's while there are few hours.
    pub fn highs(&self) -> Highs {
        let mut closed = self.clone();
        closed.close_slot();
        let earlier = (1..HOURS_KEPT as i64).rev().filter_map(|ago| self.high_of_hour(ago));
        let (each, levels) = match earlier.chain(closed.recent_high()).collect::<Vec<_>>() {
            hours if hours.len() > 2 => (HOUR, hours),
            _ => (SLOT, closed.recent),
        };
        Highs { each: Span(each), amounts: levels.into_iter().map(cores_at).collect() }
    }

    pub fn active_days(&self) -> usize {
        self.days.len()
    }

    pub fn is_above_p95(&self, cores: f64) -> bool {
        self.usage.percentile(95.0).is_some_and(|usual| level_of(cores) > usual)
    }

    /// In cores, over the latest `days` that had samples.
    pub fn second_highest(&self, days: usize) -> Option<f64> {
        let tops = self.days.iter().rev().take(days).flat_map(|day| [day.first, day.second]);
        TopTwo::of(tops.flatten()).second.map(cores_at)
    }

    /// The cores needed, before any margin. It takes two samples. With an `unevenness` above 1, they are the busiest pod's.
    pub fn need(&self, percentile: f64, unevenness: f64) -> Option<Steps> {
        let ceiling = self.second_highest(DAYS_KEPT)?;
        let mut closed = Self {
            hours: Vec::new(),
            days: Vec::new(),
            open: self.open.clone(),
            usage: self.usage.clone(),
            recent: self.recent.clone(),
            ..*self
        };
        closed.close_slot();

        let mut steps = Steps::from(Cause::UsagePercentile(percentile), cores_at(closed.usage.percentile(percentile)?));
        let percentile = 100.0 - (100.0 - percentile) / unevenness;
        steps.raise(Cause::BusiestPod, cores_at(closed.usage.percentile(percentile)?));
        if let Some((days, highest_hour)) = self.since_fall {
            let highest_sample = self.second_highest(days.into()).unwrap_or(ceiling);
            steps.cap(
                Cause::SinceFall,
                if percentile <= PERCENTILE_OF_HOURS { cores_at(highest_hour) } else { highest_sample },
            );
        }
        steps.raise(Cause::RecentMedian, cores_at(median(closed.recent)?));
        steps.cap(Cause::SecondHighestSample, ceiling);
        Some(steps)
    }
}
