//! A rate limiter with room for a burst, which behaves like a token bucket. It keeps one moment in place of a count of
//! tokens, and the caller passes the time in.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    gap: Duration,
    /// How far ahead of the clock turns may be taken.
    lead: Duration,
    /// The moment by which the turns taken so far will have been earned.
    paid_off: Instant,
}

impl Pace {
    /// `burst` turns at once, and then one after each `gap`.
    pub fn new(burst: u32, gap: Duration, now: Instant) -> Self {
        Self { gap, lead: gap * burst.saturating_sub(1), paid_off: now }
    }

    /// The time until the next turn, which is zero if there is one now.
    pub fn wait(&self, now: Instant) -> Duration {
        self.paid_off.saturating_duration_since(now + self.lead)
    }

    /// Those that are not free yet are owed.
    pub fn take_turns(&mut self, count: u32, now: Instant) {
        self.paid_off = self.paid_off.max(now) + self.gap * count;
    }

    /// Whether a whole burst is free again.
    pub fn is_rested(&self, now: Instant) -> bool {
        self.paid_off <= now
    }
}
