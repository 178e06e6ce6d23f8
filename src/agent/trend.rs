//! Decides whether one container is about to run out of memory, and when to poll it again. A container that grows or is
//! near its limit is polled more often, so that one at rest costs next to nothing. The time is an argument.

use std::collections::VecDeque;
use std::time::Duration;

use super::cgroup::Level;
use crate::api::agent::ALARM_PERCENT;

/// Growth is measured over this long, so that one allocation is not taken for a steady rate.
const WINDOW: Duration = Duration::from_millis(500);
/// An alarm is raised if that growth would reach the limit within this time.
const HORIZON: Duration = Duration::from_millis(1500);
/// A container that is at rest is polled before it could fill its limit at this many bytes a second.
const FASTEST_GROWTH: f64 = (1u64 << 30) as f64;
/// One that would reach its limit within this time is polled as often as can be.
const CLOSE: Duration = Duration::from_secs(10);
const BUSY_PACE: Duration = Duration::from_millis(25);
/// Each is a multiple of the last, so that the polls of many containers share one wake-up.
const RESTING_PACES: [Duration; 4] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400), SLOWEST_PACE];
pub const SLOWEST_PACE: Duration = Duration::from_millis(800);

#[derive(Default)]
pub struct Trend {
    pub level: Level,
    /// Times and bytes, oldest first. Only the first is from before the window.
    samples: VecDeque<(Duration, u64)>,
}

impl Trend {
    pub fn observe(&mut self, now: Duration, level: Level) {
        self.level = level;
        // Most containers are at rest, for which one sample says it all.
        if self.samples.iter().all(|(_, used)| *used == level.used_bytes) {
            self.samples.clear();
        }
        self.samples.push_back((now, level.used_bytes));
        while self.samples.get(1).is_some_and(|(at, _)| *at + WINDOW <= now) {
            self.samples.pop_front();
        }
    }

    /// Bytes a second, over the latest `span`. Before the first sample the container is taken to have been at rest.
    fn growth_over(&self, span: Duration) -> f64 {
        if self.samples.len() < 2 {
            return 0.0;
        }
        let (now, used) = self.samples[self.samples.len() - 1];
        let start = now.saturating_sub(span);
        let after = self.samples.partition_point(|(at, _)| *at <= start).min(self.samples.len() - 1);
        let ((from, low), (to, high)) = (self.samples[after.saturating_sub(1)], self.samples[after]);
        let share = if to > from { start.saturating_sub(from).div_duration_f64(to - from) } else { 0.0 };
        let then = low as f64 + (high as f64 - low as f64) * share;
        ((used as f64 - then) / span.as_secs_f64()).max(0.0)
    }

    /// The rate to provide for. The window understates growth that has only just begun.
    pub fn growth(&self) -> u64 {
        self.growth_over(WINDOW).max(self.growth_over(RESTING_PACES[0])) as u64
    }

    fn headroom(&self) -> Option<f64> {
        Some(self.level.limit_bytes?.saturating_sub(self.level.used_bytes) as f64)
    }

    fn fills_within(&self, span: Duration) -> bool {
        let growth = self.growth_over(WINDOW);
        growth > 0.0 && self.headroom().is_some_and(|headroom| growth * span.as_secs_f64() >= headroom)
    }

    pub fn is_alarming(&self) -> bool {
        is_high(self.level.used_bytes, self.level.limit_bytes) || self.fills_within(HORIZON)
    }

    /// The first moment after `now` on the grid of this container's pace.
    pub fn next_poll(&self, now: Duration) -> Duration {
        let is_safe = |pace: &Duration| self.headroom().is_none_or(|room| room >= FASTEST_GROWTH * pace.as_secs_f64());
        let resting = RESTING_PACES.into_iter().rfind(is_safe).unwrap_or(RESTING_PACES[0]);
        let pace = if self.fills_within(CLOSE) { BUSY_PACE } else { resting };
        now + pace - Duration::from_nanos((now.as_nanos() % pace.as_nanos()) as u64)
    }
}

pub fn is_high(bytes: u64, limit: Option<u64>) -> bool {
    limit.is_some_and(|limit| bytes >= limit / 100 * ALARM_PERCENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: f64 = (1 << 20) as f64;

    /// Follows a container under a limit in Mi, whose use in Mi is a function of seconds, for a minute. Returns the
    /// time of its first alarm, and how many polls that took.
    fn follow(limit: u64, used: impl Fn(f64) -> f64) -> (Option<f64>, usize) {
        let mut trend = Trend::default();
        let mut now = Duration::ZERO;
        let mut polls = 0;
        while now < Duration::from_secs(60) {
            polls += 1;
            let used_bytes = (used(now.as_secs_f64()) * MIB) as u64;
            trend.observe(now, Level { used_bytes, limit_bytes: Some(limit << 20) });
            if trend.is_alarming() {
                return (Some(now.as_secs_f64()), polls);
            }
            now = trend.next_poll(now);
        }
        (None, polls)
    }

    #[test]
    fn the_alarm_comes_with_time_to_spare_at_every_rate() {
        for (rate, spare) in [(5.0, 7.0), (20.0, 1.8), (100.0, 1.0), (200.0, 0.5), (400.0, 0.25)] {
            let (alarm, _) = follow(256, |time| 100.0 + rate * (time - 2.03).max(0.0));
            let death = 2.03 + 156.0 / rate;
            assert!(death - alarm.unwrap() >= spare, "at {rate} MiB/s: {alarm:?} of {death}");
        }
    }

    #[test]
    fn neither_a_step_that_leaves_room_nor_a_fall_raises_one() {
        assert_eq!(follow(256, |time| if time < 2.0 { 100.0 } else { 130.0 }).0, None);
        assert_eq!(follow(256, |time| (210.0 - 50.0 * time).max(10.0)).0, None);
        assert_eq!(follow(256, |_| 218.0).0, Some(0.0));
    }

    #[test]
    fn a_container_far_from_its_limit_is_polled_less_often() {
        assert_eq!([256, 512, 4096].map(|limit| follow(limit, |_| 100.0).1), [600, 150, 75]);
    }
}
