//! What one container has done that the leader has not yet taken: its peak memory, its throttling, and any OOM kill of a
//! child process. It stays the same size however long the server is away.

use std::time::Duration;

use super::cgroup::Counters;
use crate::api::agent::{ChildKill, ContainerRef, Usage};

pub struct Tally {
    /// The peak of the reports that were not taken, and the one since the latest.
    peaks: [u64; 2],
    counters: Counters,
    /// The lowest limit since the counters were read.
    limit: Option<u64>,
    /// A kill, until the container is seen to have outlived it. Otherwise the pod's status tells of it.
    suspected: Option<(ChildKill, Duration)>,
    confirmed: Option<(ChildKill, Duration)>,
    throttled_share: Option<f64>,
}

impl Tally {
    /// What is in `counters` already is not reported.
    pub fn new(counters: Counters) -> Self {
        Self { peaks: [0; 2], counters, limit: None, suspected: None, confirmed: None, throttled_share: None }
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn observe(&mut self, used: u64, limit: Option<u64>) {
        self.peaks[1] = self.peaks[1].max(used);
        self.limit = self.limit.into_iter().chain(limit).min();
    }

    /// Ends a period. `counters` is `None` if the container is gone.
    pub fn close(&mut self, counters: Option<Counters>, now: Duration) {
        self.peaks = [self.peaks[0].max(self.peaks[1]), 0];
        let limit_bytes = self.limit.take();
        let suspected = self.suspected.take();
        self.throttled_share = None;
        let Some(new) = counters else { return };
        let old = std::mem::replace(&mut self.counters, new);
        self.confirmed = suspected.or(self.confirmed);
        if new.oom_kills > old.oom_kills {
            self.suspected = Some((ChildKill { total: new.oom_kills, seconds_ago: 0, limit_bytes }, now));
        }
        let periods = new.cpu_periods.saturating_sub(old.cpu_periods);
        let throttled = new.throttled_periods.saturating_sub(old.throttled_periods).min(periods);
        self.throttled_share = (periods > 0).then(|| throttled as f64 / periods as f64);
    }

    pub fn usage(&self, container: ContainerRef, now: Duration) -> Usage {
        let aged = |(kill, at): (ChildKill, Duration)| ChildKill {
            seconds_ago: now.saturating_sub(at).as_secs().try_into().unwrap_or(u32::MAX),
            ..kill
        };
        let child_kill = self.confirmed.map(aged);
        Usage { container, peak_bytes: self.peaks[0], throttled_share: self.throttled_share, child_kill }
    }

    /// The leader has taken the closed periods.
    pub fn clear(&mut self) {
        self.peaks[0] = 0;
        self.confirmed = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(tally: &mut Tally, seconds: u64, used: u64, counters: Option<Counters>) -> Usage {
        tally.observe(used, Some(100));
        tally.close(counters, Duration::from_secs(seconds));
        tally.usage(ContainerRef::default(), Duration::from_secs(seconds))
    }

    #[test]
    fn a_peak_is_kept_until_the_leader_takes_it_and_a_later_one_survives_that() {
        let mut tally = Tally::new(Counters::default());
        let quiet = Some(Counters::default());
        assert_eq!([90, 10].map(|used| period(&mut tally, 0, used, quiet).peak_bytes), [90, 90]);
        tally.observe(50, None);
        tally.clear();
        assert_eq!(period(&mut tally, 0, 10, quiet).peak_bytes, 50);
    }

    #[test]
    fn a_kill_counts_only_if_it_is_new_and_the_container_outlives_it() {
        let kills = |oom_kills| Some(Counters { oom_kills, ..Counters::default() });
        let mut tally = Tally::new(kills(3).unwrap());
        for (seconds, total) in [(10, 3), (20, 3), (30, 4)] {
            assert_eq!(period(&mut tally, seconds, 1, kills(total)).child_kill, None);
        }
        let kill = period(&mut tally, 40, 1, kills(5)).child_kill;
        assert_eq!(kill, Some(ChildKill { total: 4, seconds_ago: 10, limit_bytes: Some(100) }));
        tally.clear();
        assert_eq!(period(&mut tally, 50, 1, None).child_kill, None);
    }

    #[test]
    fn throttling_is_the_share_of_the_latest_periods() {
        let cpu = |cpu_periods, throttled_periods| Some(Counters { oom_kills: 0, cpu_periods, throttled_periods });
        let mut tally = Tally::new(cpu(1000, 1000).unwrap());
        assert_eq!([0; 2].map(|_| period(&mut tally, 0, 1, cpu(1100, 1025)).throttled_share), [Some(0.25), None]);
    }
}
