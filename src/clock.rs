//! The one place that reads the wall clock.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::base::schedule::Time;

pub fn now() -> Time {
    timestamp().into()
}

/// How long it is until `moment`, to the millisecond.
pub fn until(moment: Time) -> Duration {
    Duration::try_from(timestamp().duration_until(moment.into())).unwrap_or_default() + Duration::from_millis(1)
}

/// The monotonic time that tokio's timers go by.
pub fn instant() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Between half of `pause` and all of it, so that those who failed together do not all come back together. The clock's
/// smallest digits are random enough for that, and a simulation can replay them.
pub fn jittered(pause: Duration) -> Duration {
    let microseconds = timestamp().subsec_microsecond().unsigned_abs();
    pause - pause / 2 * (microseconds % 997) / 997
}

fn timestamp() -> Timestamp {
    #[cfg(test)]
    if let Some((origin, start)) = SIMULATED_ORIGIN.get() {
        return origin + (instant() - start);
    }
    Timestamp::now()
}

#[cfg(test)]
thread_local! {
    static SIMULATED_ORIGIN: std::cell::Cell<Option<(Timestamp, Instant)>> = const { std::cell::Cell::new(None) };
}

/// Makes this thread's wall clock read `origin` now, and follow tokio's clock from here on, which a test can pause.
#[cfg(test)]
pub fn follow_tokio_from(origin: Time) {
    SIMULATED_ORIGIN.set(Some((origin.into(), instant())));
}
