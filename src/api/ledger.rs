//! The part of a WorkloadSize that adds up the requests that podfit has freed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::resources::{PerResource, Resource, is_default};
use crate::base::schedule::{Span, Time};

pub const DAYS_KEPT: i64 = 35;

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
                self.days.retain(|day| day.start > start - Span::days(DAYS_KEPT));
                self.days.push(Day { start, freed: Net::default() });
            }
            for sum in self.days.last_mut().map(|day| &mut day.freed).into_iter().chain([&mut self.total]) {
                for resource in Resource::ALL {
                    sum[resource] = sum[resource].saturating_add(self.rate[resource].saturating_mul(span.0));
                }
            }
        }
    }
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
}
