//! How much usage an estimate rests on, and whether that is enough to act on. An increase needs an hour of history, and
//! a decrease needs the policy's `minHistory`. For a batch workload it also counts the runs.

use serde::{Deserialize, Serialize};

use crate::base::schedule::{Span, Time};

const HISTORY_FOR_INCREASE: Span = Span::hours(1);
/// Samples further apart than this leave a hole in the history.
const LONGEST_GAP: Span = Span::hours(1);
/// A sample after this long without one is from another run, even if its pod's age is unknown.
const GAP_BETWEEN_RUNS: Span = Span::minutes(10);
/// Pods that start this close together are one run.
const SAME_START: Span = Span::seconds(30);
/// A part-time workload needs three stretches of this length, on average, as a CronJob needs three runs.
const SHORTEST_STRETCH: Span = Span::minutes(15);
const LEAST_HOLES_OF_PART_TIME: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// The Unix times of the oldest and the newest sample.
    ends: Option<(i64, i64)>,
    /// The seconds between those that are in no hole.
    observed: i64,
    runs: u32,
    latest_start: i64,
    latest_invalid: Option<i64>,
    holes: u32,
    /// The seconds of those in which the container is known to have run.
    missed: i64,
}

/// The coverage as version 1 stored it.
#[derive(Clone, Copy, Deserialize)]
pub struct CoverageVersion1 {
    ends: Option<(i64, i64)>,
    observed: i64,
    runs: u32,
    latest_start: i64,
    latest_invalid: Option<i64>,
}

impl From<CoverageVersion1> for Coverage {
    fn from(CoverageVersion1 { ends, observed, runs, latest_start, latest_invalid }: CoverageVersion1) -> Self {
        Self { ends, observed, runs, latest_start, latest_invalid, ..Self::default() }
    }
}

impl Coverage {
    pub(super) fn observe(&mut self, at: Time, started: Option<Time>) {
        let gap = self.newest().map(|newest| at - newest);
        let is_new_pod = started.is_some_and(|started| started > Time(self.latest_start) + SAME_START);
        if is_new_pod || gap.is_none_or(|gap| gap > GAP_BETWEEN_RUNS) {
            self.runs = self.runs.saturating_add(1);
            self.latest_start = self.latest_start.max(started.unwrap_or(at).0);
        }
        if let Some(gap) = gap.filter(|gap| *gap > LONGEST_GAP) {
            self.holes = self.holes.saturating_add(1);
            self.missed = self.missed.saturating_add(started.map_or(0, |started| (at - started).0.clamp(0, gap.0)));
        }
        self.observed =
            self.observed.saturating_add(gap.filter(|gap| *gap <= LONGEST_GAP).map_or(0, |gap| gap.0.max(0)));
        self.ends = Some(self.ends.map_or((at.0, at.0), |(oldest, newest)| (oldest, newest.max(at.0))));
    }

    pub(super) fn observe_invalid(&mut self, at: Time) {
        self.latest_invalid = self.latest_invalid.max(Some(at.0));
    }

    pub fn oldest(&self) -> Option<Time> {
        self.ends.map(|(oldest, _)| Time(oldest))
    }

    pub fn newest(&self) -> Option<Time> {
        self.ends.map(|(_, newest)| Time(newest))
    }

    pub fn observed(&self) -> Span {
        Span(self.observed)
    }

    pub fn runs(&self) -> u32 {
        self.runs
    }

    /// Whether the source has given something that is no amount, and nothing good since.
    pub fn ends_invalid(&self) -> bool {
        self.latest_invalid.is_some_and(|invalid| self.newest().is_none_or(|newest| Time(invalid) > newest))
    }

    /// Whether its history is mostly holes, and those are times at which it did not run.
    pub fn is_part_time(&self) -> bool {
        let span = self.ends.map_or(0, |(oldest, newest)| newest.saturating_sub(oldest));
        let least_observed = (SHORTEST_STRETCH.0 * (i64::from(self.holes) + 1)).max(self.missed);
        self.holes >= LEAST_HOLES_OF_PART_TIME && (least_observed..span / 2).contains(&self.observed)
    }

    /// Whether the samples span `needed`, and fill half of it. That of a batch or part-time workload is mostly holes.
    pub fn covers(&self, needed: Span, is_batch: bool) -> bool {
        let spans = self.ends.is_some_and(|(oldest, newest)| Time(newest) - Time(oldest) >= needed);
        spans && (is_batch || self.is_part_time() || self.observed >= needed.0 / 2)
    }

    pub fn allows_increase(&self, min_history: Span, is_batch: bool) -> bool {
        self.covers(min_history.min(HISTORY_FOR_INCREASE), is_batch)
    }
}
