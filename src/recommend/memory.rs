//! The memory that one container needs: the peak of its last days, or of its last start-up. Too little memory gets a
//! container killed, so this model keeps each day's peak where the CPU model keeps a histogram.

use serde::{Deserialize, Serialize};

use super::{DAY, DAYS_KEPT, Highs, SLOT, fall};
use crate::base::schedule::{Span, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryModel {
    /// The Unix time of the newest sample.
    last: i64,
    /// The days that had samples, oldest first, so idle time forgets nothing.
    days: Vec<Day>,
    /// The last Unix day on which a pod started, and the peak of that day's starts. It outlasts `days`, since the
    /// next start will need as much.
    start: (i64, f64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Day {
    peak: f64,
    sum: f64,
    samples: u32,
    slots: u16,
}

impl Day {
    fn mean(&self) -> f64 {
        if self.samples == 0 { self.peak } else { self.sum / f64::from(self.samples) }
    }
}

impl MemoryModel {
    pub fn observe(&mut self, at: Time, bytes: f64, is_starting: bool) {
        self.observe_smaller_pod(at, bytes, is_starting);
        if let Some(today) = self.days.last_mut() {
            (today.sum, today.samples) = (today.sum + bytes, today.samples.saturating_add(1));
        }
    }

    /// Such a sample stays out of the day's mean, since the gap between pods is no movement over time.
    pub fn observe_smaller_pod(&mut self, at: Time, bytes: f64, is_starting: bool) {
        if self.days.is_empty() || at.0 / DAY > self.last / DAY {
            // Otherwise the day of the fall would be the only earlier one tomorrow, and would pass for a spike.
            if self.days.len() == DAYS_KEPT && self.days_since_fall() == Some(DAYS_KEPT - 2) {
                self.days.drain(..2);
            }
            super::push_keeping(&mut self.days, Day::default(), DAYS_KEPT);
        }
        if let Some(today) = self.days.last_mut() {
            let is_new_slot = today.slots == 0 || at.0 / SLOT > self.last / SLOT;
            today.slots = today.slots.saturating_add(is_new_slot.into());
        }
        self.last = self.last.max(at.0);
        self.observe_peak(bytes, is_starting);
    }

    /// Raises the peak of the latest day that had a sample.
    pub fn observe_peak(&mut self, bytes: f64, is_starting: bool) {
        let Some(today) = self.days.last_mut() else { return };
        today.peak = today.peak.max(bytes);
        if is_starting {
            let today = self.last / DAY;
            self.start = (today, if self.start.0 == today { self.start.1.max(bytes) } else { bytes });
        }
    }

    pub fn highs(&self) -> Highs {
        Highs { each: Span(DAY), amounts: self.days.iter().map(|day| day.peak).collect() }
    }

    pub fn newest(&self) -> Time {
        Time(self.last)
    }

    /// The highest of the days' means.
    pub fn highest_mean(&self) -> f64 {
        self.days.iter().map(Day::mean).fold(0.0, f64::max)
    }

    pub fn active_days(&self) -> usize {
        self.days.len()
    }

    fn last_days(&self, count: usize) -> &[Day] {
        &self.days[self.days.len().saturating_sub(count)..]
    }

    /// A percentile of the peaks of the latest days.
    pub fn peak(&self, percentile: f64, days: usize) -> Option<f64> {
        let mut peaks: Vec<f64> = self.last_days(days).iter().map(|day| day.peak).collect();
        peaks.sort_by(f64::total_cmp);
        let rank = (peaks.len() as f64 * percentile / 100.0).ceil() as usize;
        peaks.get(rank.saturating_sub(1)).or(peaks.last()).copied()
    }

    pub fn start_up_peak(&self) -> f64 {
        self.start.1
    }

    /// The most that it is known to have needed, before a fall too.
    pub fn highest(&self) -> Option<f64> {
        Some(self.peak(100.0, DAYS_KEPT)?.max(self.start_up_peak()))
    }

    /// Against the earlier days' means, since two days without a spike are no fall.
    pub fn days_since_fall(&self) -> Option<usize> {
        fall::days_since(&self.highs().amounts, &self.days.iter().map(Day::mean).collect::<Vec<_>>())
    }

    /// How far today's peak is above the mean of so many days ago.
    pub fn growth(&self, days: usize) -> f64 {
        let days = self.last_days(days + 1);
        days.first().zip(days.last()).map_or(0.0, |(first, last)| last.peak - first.mean())
    }

    /// How far a day's peak is above its mean, on average. A day counts for as long as it had samples.
    pub fn swing(&self, days: usize) -> f64 {
        let days = self.last_days(days).iter();
        let slots: f64 = days.clone().map(|day| f64::from(day.slots)).sum();
        days.map(|day| (day.peak - day.mean()) * f64::from(day.slots)).sum::<f64>() / slots
    }
}
