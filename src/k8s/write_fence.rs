//! Stops the writes of a replica that may no longer be the leader.
//!
//! A fence is made each time a replica becomes the leader, and each renewal of the Lease extends it. Every write of
//! the leader takes a [`Permit`], whose deadline comes before another replica could take the Lease. So two replicas
//! never write at once, even if one of them is cut off and does not know that it has lost.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::connection::SILENCE;

/// How long after a renewal the others may take the Lease.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// How long after a renewal a write may begin.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// How long after a renewal every write is over. Clocks do not run at quite the same rate.
const WRITES_END: Duration = Duration::from_secs(14);
const _: () = assert!(RENEW_DEADLINE.as_secs() + SILENCE.as_secs() <= WRITES_END.as_secs());

#[derive(Clone)]
pub struct WriteFence {
    /// When the last renewal that succeeded was sent, which is before any other replica could see it.
    renewed: Arc<Mutex<Instant>>,
    writes: TaskTracker,
}

/// The permission for one write, to be kept until that is over.
pub struct Permit {
    pub time_left: Duration,
    _in_flight: TaskTrackerToken,
}

impl WriteFence {
    pub fn begin(sent: Instant) -> Self {
        Self { renewed: Arc::new(Mutex::new(sent)), writes: TaskTracker::new() }
    }

    pub fn renew_deadline(&self) -> Instant {
        *self.renewed.lock() + RENEW_DEADLINE
    }

    /// A fence that has lapsed stays so: someone else may have led in between.
    pub fn extend(&self, sent: Instant, now: Instant) {
        let mut renewed = self.renewed.lock();
        if now < *renewed + RENEW_DEADLINE {
            *renewed = sent;
        }
    }

    pub fn permit(&self, now: Instant) -> Option<Permit> {
        // The token comes first, so that `end` cannot miss this write.
        let in_flight = self.writes.token();
        let renewed = *self.renewed.lock();
        let is_leader = !self.writes.is_closed() && now < renewed + RENEW_DEADLINE;
        is_leader.then(|| Permit { time_left: renewed + WRITES_END - now, _in_flight: in_flight })
    }

    /// Refuses new writes from now on. The future waits for those in flight.
    pub fn end(&self) -> impl Future<Output = ()> {
        self.writes.close();
        self.writes.wait()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn no_write_begins_after_the_renew_deadline_or_can_outlast_the_lease() {
        let start = Instant::now();
        let write_fence = WriteFence::begin(start);
        for elapsed in (0..200).map(|tenths| SECOND * tenths / 10) {
            let permit = write_fence.permit(start + elapsed);
            assert_eq!(permit.is_some(), elapsed < 10 * SECOND);
            assert!(permit.is_none_or(|permit| elapsed + permit.time_left < LEASE_DURATION));
        }
    }

    #[test]
    fn a_renewal_counts_from_when_it_was_sent_and_only_if_it_is_answered_in_time() {
        let start = Instant::now();
        let write_fence = WriteFence::begin(start);
        write_fence.extend(start + 2 * SECOND, start + 5 * SECOND);
        assert_eq!(write_fence.renew_deadline(), start + 12 * SECOND);
        write_fence.extend(start + 11 * SECOND, start + 13 * SECOND);
        assert!(write_fence.permit(start + 13 * SECOND).is_none());
    }

    #[test]
    fn the_end_refuses_new_writes_and_waits_for_those_in_flight() {
        let start = Instant::now();
        let write_fence = WriteFence::begin(start);
        let write = write_fence.permit(start);
        assert!(write_fence.end().now_or_never().is_none());
        assert!(write_fence.permit(start).is_none());
        drop(write);
        assert!(write_fence.end().now_or_never().is_some());
    }
}
