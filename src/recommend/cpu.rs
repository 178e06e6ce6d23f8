//! The CPU that one container needs: a percentile of its decayed history or, for Adaptive, a forecast from the same
//! hour of earlier days and weeks. Samples are gathered into five-minute slots, and each slot goes into a histogram
//! whose older weight decays.

use serde::{Deserialize, Serialize};

use super::level::{Histogram, Level, MaybeLevel, PER_DOUBLING, TopTwo, cores_at, level_of, median};
use super::steps::{Cause, Steps};
use super::{DAY, DAYS_KEPT, HOUR, Highs, SLOT};
use crate::base::schedule::{Span, Time};

/// It keeps a busy day of last week near the top 5% of the weight.
const HALF_LIFE: Span = Span::days(3);
const SLOTS_IN_HOUR: usize = 12;
const HOURS_KEPT: usize = DAYS_KEPT * 24;
/// The sample that stands for a slot. Among replicas that is a busy one, but not the busiest of many.
const SLOT_PERCENTILE: f64 = 90.0;
/// A forecast error counts as at most 16 times, either way.
const LARGEST_ERROR: Level = 4 * PER_DOUBLING;
const LEAST_DAYS_FOR_FORECAST: usize = 3;
/// With no sample for this long, the forecast is for an hour that may have passed, and can only raise the size.
const STALE: Span = Span::minutes(15);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuModel {
    /// The Unix time of the newest sample.
    last: i64,
    /// The samples in the slot of `last`.
    open: Histogram,
    usage: Histogram,
    /// How far samples were above or below what was expected of them.
    errors: Histogram,
    /// The latest slots that had samples, oldest first.
    recent: Vec<Level>,
    /// Each hour's high, at its Unix hour modulo `HOURS_KEPT`. Idle time clears nothing.
    hours: Vec<MaybeLevel>,
    /// The days that had samples, oldest first.
    days: Vec<TopTwo>,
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
            }
            // Weeks at zero replicas age the history by one day.
            let factor = 0.5f64.powf(slots.saturating_mul(SLOT).min(DAY) as f64 / HALF_LIFE.0 as f64) as f32;
            self.usage.decay(factor);
            self.errors.decay(factor);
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
        let expected = self.forecast().map(|forecast| self.expected(forecast));
        let open = std::mem::take(&mut self.open);
        for (level, share) in open.shares() {
            self.usage.add(level, share);
            if let Some(expected) = expected {
                self.errors.add(level.saturating_sub(expected).clamp(-LARGEST_ERROR, LARGEST_ERROR), share);
            }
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

    fn expected(&self, forecast: Level) -> Level {
        self.recent_high().map_or(forecast, |high| high.max(forecast))
    }

    /// The level of this hour and the next. They are medians, so that one odd day or week cannot set it.
    fn forecast(&self) -> Option<Level> {
        let hour = |hours_ago| self.high_of_hour(hours_ago);
        let days_ago = |days: i64| hour(24 * days).max(hour(24 * days - 1));
        let known: Vec<Level> = (1..=7).filter_map(days_ago).collect();
        if known.len() < LEAST_DAYS_FOR_FORECAST {
            return None;
        }
        let daily = median(known)?;
        match days_ago(7).zip(days_ago(14)) {
            Some((last_week, week_before)) => median(vec![daily, last_week, week_before]),
            None => Some(daily),
        }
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

    /// The cores needed, before any margin. It takes two samples. With an `unevenness` above 1, they are the busiest pod's.
    pub fn need(&self, percentile: f64, unevenness: f64, follows_cycle: bool, now: Time) -> Option<Steps> {
        let ceiling = TopTwo::of(self.days.iter().flat_map(|day| [day.first, day.second]).flatten()).second?;
        let mut closed = self.clone();
        closed.close_slot();

        let mut steps = Steps::from(Cause::UsagePercentile(percentile), cores_at(closed.usage.percentile(percentile)?));
        let percentile = 100.0 - (100.0 - percentile) / unevenness;
        let usual = closed.usage.percentile(percentile)?;
        steps.raise(Cause::BusiestPod, cores_at(usual));
        steps.raise(Cause::RecentMedian, cores_at(median(closed.recent.clone())?));
        // The forecast is not of the busiest pod.
        if follows_cycle
            && unevenness == 1.0
            && let Some(adaptive) = closed.need_at_this_hour(percentile, usual)
            && (now - Time(self.last) <= STALE || adaptive.amount() > steps.amount())
        {
            steps = adaptive;
        }
        steps.cap(Cause::SecondHighestSample, cores_at(ceiling));
        Some(steps)
    }

    fn need_at_this_hour(&self, percentile: f64, usual: Level) -> Option<Steps> {
        let forecast = self.forecast()?;
        let expected = self.expected(forecast);
        let error = self.errors.percentile(percentile)?;
        let mut steps = Steps::from(Cause::Forecast, cores_at(forecast));
        steps.raise(Cause::RecentHigh, cores_at(expected));
        steps.push(Cause::ErrorPercentile(percentile), cores_at(expected.saturating_add(error)));
        steps.cap(Cause::UsualOrExpected, cores_at(usual.max(expected)));
        Some(steps)
    }
}
