//! Signs of distress in one container, as samples and the node agent show them.

use crate::base::quantity::Quantity;
use crate::base::resources::PerResource;
use crate::base::schedule::{Span, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signals {
    /// The latest share of throttled periods, and its time.
    pub(super) throttled_share: (f64, Time),
    /// When a source last said whether it was throttled.
    pub throttling_read_at: Time,
    /// The latest sample of CPU.
    pub cpu: Quantity,
    /// Its unreclaimable memory, if the latest sample of that was near its limit.
    pub near_limit: Option<Quantity>,
    pub above_request: PerResource<Option<Streak>>,
    pub throttled: Option<Streak>,
    pub peak: Option<Peak>,
    pub child_kill: Option<ChildKill>,
}

/// The most memory that the node agent has seen a container use lately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peak {
    pub amount: Quantity,
    /// When it last rose by more than a trifle, and to what. A slow leak adds up from there.
    pub rose_at: Time,
    pub(super) rose_to: Quantity,
}

/// The latest OOM kill that a container outlived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChildKill {
    pub at: Time,
    pub limit: Option<Quantity>,
    /// The container's deaths so far, and the kills in its present life. Together they name this one.
    pub deaths: u32,
    pub total: u64,
}

/// The first and the latest of an unbroken run of bad samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streak {
    pub since: Time,
    pub until: Time,
}

impl Streak {
    /// Whether it has gone on for `duration`, counting from `since` at the earliest.
    pub fn has_lasted(streak: Option<Self>, since: Time, duration: Span) -> bool {
        streak.is_some_and(|streak| streak.until - streak.since.max(since) >= duration)
    }

    /// The streak after one more sample.
    pub(super) fn extended(streak: Option<Self>, is_bad: bool, at: Time) -> Option<Self> {
        is_bad.then(|| Self { since: streak.map_or(at, |streak| streak.since), until: at })
    }
}
