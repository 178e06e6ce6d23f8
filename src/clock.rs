//! The one place that reads the wall clock.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::base::schedule::Time;

pub fn now() -> Time {
    Timestamp::now().into()
}

/// How long it is until `moment`, to the millisecond.
pub fn until(moment: Time) -> Duration {
    Duration::try_from(Timestamp::now().duration_until(moment.into())).unwrap_or_default() + Duration::from_millis(1)
}

/// The monotonic time that tokio's timers go by.
pub fn instant() -> Instant {
    tokio::time::Instant::now().into_std()
}
