//! The part of a WorkloadSize that adds up the requests that podfit has freed.

use std::collections::BTreeMap;

use jiff::tz::Offset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::resources::{PerResource, Resource, is_default};
use crate::base::schedule::{Span, Time};

pub const DAYS_KEPT: i64 = 35;
/// With the days, that reaches back to the same month of last year.
pub const MONTHS_KEPT: usize = 13;

/// Whole millicores and Mi, or those times seconds. An increase is negative.
pub type Net = PerResource<i64>;

/// The requests that podfit has freed, net of increases, up to savedAt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ledger {
    /// When the pods first differed from what was declared.
    pub since: Time,
    /// What all pods declare less what they hold, in millicores and Mi.
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Net,
    /// The rate over all the time that podfit has watched, in millicore-seconds and Mi-seconds.
    #[serde(skip_serializing_if = "is_default")]
    pub total: Net,
    /// The same for each of the last 35 days that had any, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub days: Vec<Day>,
    /// The days before those, added up by calendar month, for 13 months.
    #[serde(skip_serializing_if = "is_default")]
    pub months: Vec<Day>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Day {
    /// Its start, at midnight UTC.
    pub start: Time,
    #[serde(flatten)]
    pub freed: Net,
}

impl Ledger {
    /// Enters the present rate for the time between two moments.
    pub fn accrue(&mut self, from: Time, until: Time) {
        if self.rate == Net::default() {
            return;
        }
        for (start, span) in from.slices(until, Span::days(1)) {
            if self.days.last().is_none_or(|last| last.start < start) {
                self.close_days_until(start - Span::days(DAYS_KEPT));
                self.days.push(Day { start, freed: Net::default() });
            }
            for sum in self.days.last_mut().map(|day| &mut day.freed).into_iter().chain([&mut self.total]) {
                for resource in Resource::ALL {
                    sum[resource] = sum[resource].saturating_add(self.rate[resource].saturating_mul(span.0));
                }
            }
        }
    }

    fn close_days_until(&mut self, last: Time) {
        for day in self.days.extract_if(.., |day| day.start <= last) {
            let start = start_of_month(day.start);
            match self.months.last_mut().filter(|month| month.start == start) {
                Some(month) => month.freed = sum(month.freed, day.freed),
                None => self.months.push(Day { start, freed: day.freed }),
            }
        }
        self.months.drain(..self.months.len().saturating_sub(MONTHS_KEPT));
    }

    /// What was freed in each calendar month, by its start.
    pub fn by_month(&self) -> BTreeMap<Time, Net> {
        let mut months = BTreeMap::<Time, Net>::new();
        for period in self.months.iter().chain(&self.days) {
            let month = months.entry(start_of_month(period.start)).or_default();
            *month = sum(*month, period.freed);
        }
        months
    }
}

pub fn sum(first: Net, second: Net) -> Net {
    Net::from_fn(|resource| first[resource].saturating_add(second[resource]))
}

/// In cores and bytes.
pub fn in_units(net: Net) -> PerResource<f64> {
    PerResource::from_fn(|resource: Resource| net[resource] as f64 * resource.unit().millis() as f64 / 1000.0)
}

/// In UTC.
pub fn start_of_month(time: Time) -> Time {
    let day = Offset::UTC.to_datetime(time.into()).day();
    time.round_down(Span::days(1)) - Span::days(i64::from(day) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_split_at_midnight_and_the_total_outlasts_the_days() {
        let mut ledger = Ledger { rate: Net { cpu: 2, memory: -1 }, ..Ledger::default() };
        ledger.accrue(Time(86_390), Time(86_430));
        let days: Vec<_> = ledger.days.iter().map(|day| (day.start.0, day.freed.cpu, day.freed.memory)).collect();
        assert_eq!(days, [(0, 20, -10), (86_400, 60, -30)]);

        ledger.accrue(Time(86_430), Time(100 * 86_400));
        assert_eq!((ledger.days.len(), ledger.total.cpu), (35, 2 * (99 * 86_400 + 10)));
    }

    #[test]
    fn calendar_months_outlast_the_days() {
        let mut ledger = Ledger { rate: Net { cpu: 1, memory: 0 }, ..Ledger::default() };
        let days_in =
            |ledger: &Ledger| -> Vec<i64> { ledger.by_month().values().map(|net| net.cpu / 86_400).collect() };
        ledger.accrue(Time(0), Time(100 * 86_400));
        assert_eq!(days_in(&ledger), [31, 28, 31, 10]);
        ledger.accrue(Time(100 * 86_400), Time(730 * 86_400));
        assert_eq!(days_in(&ledger), [30, 31, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]);
    }
}
