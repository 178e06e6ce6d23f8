//! Notices memory that grows at a steady rate, and so will fill any limit.

use serde::{Deserialize, Serialize};

use super::{DAY, HOUR};
use crate::base::quantity::Quantity;
use crate::base::schedule::{Span, Time};

const PERIOD: i64 = 4 * HOUR;
const PERIODS_IN_DAY: usize = (DAY / PERIOD) as usize;
/// Each is a number of means, and the periods in each mean. The first spans more than a day, so no daily cycle can fill it. The
/// second finds a slow leak under such a cycle, and spans more than a working week.
const SCALES: [(usize, usize); 2] = [(PERIODS_IN_DAY + 1, 1), (6, PERIODS_IN_DAY)];
const PERIODS_KEPT: usize = SCALES[1].0 * SCALES[1].1;
/// A program that warms up grows by less in each step, and one that takes on work grows in a single step.
const MOST_UNEVEN_STEP: f32 = 2.0;
const LEAST_GROWTH_BYTES: f32 = (32 << 20) as f32;
const LEAST_GROWTH_SHARE: f32 = 0.05;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// The number of the period that is open, and its samples so far.
    period: u32,
    samples: u32,
    mean: f32,
    /// The mean bytes of the periods before, with no gap between them, oldest first.
    means: Vec<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leak {
    pub bytes_per_day: f64,
    /// For how long it has been seen.
    pub lasted: Span,
    /// Where the memory was at the end of that time.
    bytes: f64,
}

impl Growth {
    pub fn observe(&mut self, at: Time, bytes: f64) {
        let period = (at.0 / PERIOD) as u32;
        if period > self.period {
            if period == self.period + 1 {
                super::push_keeping(&mut self.means, self.mean, PERIODS_KEPT);
            } else {
                self.means.clear();
            }
            (self.period, self.samples, self.mean) = (period, 0, 0.0);
        }
        self.samples = self.samples.saturating_add(1);
        self.mean += (bytes as f32 - self.mean) / self.samples as f32;
    }

    /// The longer scale comes first, since its rate is the surer.
    pub fn leak(&self) -> Option<Leak> {
        SCALES.into_iter().rev().find_map(|(count, periods)| self.leak_over(count, periods))
    }

    fn leak_over(&self, count: usize, periods: usize) -> Option<Leak> {
        let latest = &self.means[self.means.len().checked_sub(count * periods)?..];
        let means: Vec<f32> = latest.chunks(periods).map(|chunk| chunk.iter().sum::<f32>() / periods as f32).collect();
        let (first, last) = (means[0], means[count - 1]);
        let usual_step = (last - first) / (count - 1) as f32;
        let steady = usual_step / MOST_UNEVEN_STEP..=usual_step * MOST_UNEVEN_STEP;
        let is_steady = means.windows(2).all(|pair| steady.contains(&(pair[1] - pair[0])));
        let is_large = last - first >= LEAST_GROWTH_BYTES.max(LEAST_GROWTH_SHARE * first);
        (is_steady && is_large).then(|| Leak {
            bytes_per_day: f64::from(usual_step) * (PERIODS_IN_DAY / periods) as f64,
            lasted: Span(PERIOD * (count * periods) as i64),
            bytes: f64::from(last + usual_step / 2.0),
        })
    }
}

impl Leak {
    pub fn each_day(&self) -> Quantity {
        Quantity::from_units(self.bytes_per_day + Quantity::MIB.units() / 2.0).round_down(Quantity::MIB)
    }

    pub fn time_until(&self, limit: Quantity) -> Span {
        Span(((limit.units() - self.bytes).max(0.0) / self.bytes_per_day * DAY as f64) as i64)
    }
}
