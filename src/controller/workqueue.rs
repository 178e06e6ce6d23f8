//! The workloads that need a reconcile: now, in their turn, at a set time, or when a cluster-wide cap has room.
//! In each of these lines, namespaces take turns.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;
use tokio::time::sleep_until;

use crate::base::fair::FairQueue;
use crate::base::pace::Pace;
use crate::clock;
use crate::model::cluster_state::WorkloadKey;

/// The room that an empty line keeps.
const USUAL_LINE: usize = 64;
/// How often a workload that a cap holds back is offered a turn, if no resize has ended meanwhile.
const THROTTLE_TICK: Duration = Duration::from_secs(1);

pub struct WorkQueue {
    ready: Line,
    /// Workloads that have not changed themselves. One policy edit can put thousands here, which must neither swamp the API
    /// server nor stand before an OOM kill.
    routine: Line,
    pace: Pace,
    writes_per_second: u32,
    throttled: Line,
    next_release: Option<Instant>,
    last_free_slots: usize,
    timers: BTreeSet<(Instant, WorkloadKey)>,
    timer_of: HashMap<WorkloadKey, Instant>,
    /// Workloads with an execution running or a failure to sit out, and whether each was pushed meanwhile.
    held: HashMap<WorkloadKey, Held>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Prompt,
    Routine,
}

enum Held {
    Busy { is_wanted: bool },
    BackingOff,
}

/// No workload is in it twice.
#[derive(Default)]
struct Line {
    turns: FairQueue<Turn>,
    members: HashSet<WorkloadKey>,
}

enum Turn {
    Reconcile(WorkloadKey),
    /// The namespace owes the pace this many writes.
    Repay(SmolStr, u32),
}

impl Line {
    fn push(&mut self, key: WorkloadKey) {
        if self.members.insert(key.clone()) {
            self.turns.push(&key.namespace.clone(), Turn::Reconcile(key));
        }
    }

    fn pop(&mut self, may_go: impl Fn(&str) -> bool) -> Option<Turn> {
        let turn = self.turns.pop(may_go)?;
        if let Turn::Reconcile(key) = &turn {
            self.members.remove(key);
        }
        // Every workload is in line once after a start, and few are from then on.
        if self.members.is_empty() {
            self.members.shrink_to(USUAL_LINE);
        }
        Some(turn)
    }
}

impl WorkQueue {
    pub fn new(routine_writes_per_second: NonZeroU32, now: Instant) -> Self {
        let rate = routine_writes_per_second.get();
        let pace = Pace::new(rate, Duration::from_secs(1) / rate, now);
        let (ready, routine, throttled, timers, timer_of, held) = Default::default();
        Self {
            ready,
            routine,
            pace,
            writes_per_second: rate,
            throttled,
            next_release: None,
            last_free_slots: 0,
            timers,
            timer_of,
            held,
        }
    }

    pub fn push_to(&mut self, lane: Lane, key: WorkloadKey) {
        match lane {
            Lane::Prompt => self.push(key),
            Lane::Routine => self.routine.push(key),
        }
    }

    pub fn push(&mut self, key: WorkloadKey) {
        match self.held.get_mut(&key) {
            Some(Held::Busy { is_wanted }) => *is_wanted = true,
            Some(Held::BackingOff) => {}
            None => self.ready.push(key),
        }
    }

    /// The next workload of a namespace that `has_worker`.
    pub fn pop(&mut self, now: Instant, has_worker: impl Fn(&str) -> bool) -> Option<(WorkloadKey, Lane)> {
        let mut lane = Lane::Prompt;
        loop {
            if let Some(Turn::Reconcile(key)) = self.ready.pop(&has_worker) {
                return Some((key, lane));
            }
            if !self.pace.wait(now).is_zero() {
                return None;
            }
            lane = Lane::Routine;
            match self.routine.pop(&has_worker)? {
                Turn::Reconcile(key) => self.push(key),
                Turn::Repay(namespace, writes) => self.charge(&namespace, writes, now),
            }
        }
    }

    /// The workloads that are due in either lane. Those that wait for a timer or a cap are not.
    pub fn depth(&self) -> usize {
        self.ready.members.len() + self.routine.members.len()
    }

    pub fn has_ready(&self, now: Instant, has_worker: impl Fn(&str) -> bool) -> bool {
        self.ready.turns.has_any(&has_worker)
            || (self.pace.wait(now).is_zero() && self.routine.turns.has_any(&has_worker))
    }

    pub fn is_short_of_writes(&self, now: Instant) -> bool {
        !self.pace.wait(now).is_zero()
    }

    fn next_turn(&self, now: Instant) -> Option<Instant> {
        (!self.routine.turns.is_empty()).then(|| now + self.pace.wait(now))
    }

    /// Makes the routine lane wait for the writes that a reconcile has led to. A turn pays for a second's worth
    /// at most, and the namespace's next turns pay the rest. So one huge workload holds other namespaces up for a second.
    pub fn charge(&mut self, namespace: &SmolStr, writes: u32, now: Instant) {
        let paid = writes.min(self.writes_per_second);
        self.pace.take_turns(paid, now);
        if writes > paid {
            self.routine.turns.push_front(namespace, Turn::Repay(namespace.clone(), writes - paid));
        }
    }

    pub fn mark_busy(&mut self, key: WorkloadKey) {
        self.held.insert(key, Held::Busy { is_wanted: false });
    }

    /// After a failure nothing wakes the workload until `pause` is over, not even the failed execution's own writes.
    pub fn mark_idle(&mut self, key: &WorkloadKey, pause: Option<Duration>) {
        let was_wanted = matches!(self.held.remove(key), Some(Held::Busy { is_wanted: true }));
        if let Some(pause) = pause {
            self.held.insert(key.clone(), Held::BackingOff);
            self.set_timer(key, Some(clock::instant() + pause));
        } else if was_wanted {
            self.push(key.clone());
        }
    }

    pub fn set_timer(&mut self, key: &WorkloadKey, at: Option<Instant>) {
        if let Some(old) = self.timer_of.remove(key) {
            self.timers.remove(&(old, key.clone()));
        }
        if let Some(at) = at {
            self.timer_of.insert(key.clone(), at);
            self.timers.insert((at, key.clone()));
        }
    }

    pub fn hasten_timer(&mut self, key: &WorkloadKey, at: Instant) {
        self.set_timer(key, Some(self.timer_of.get(key).map_or(at, |old| at.min(*old))));
    }

    pub fn throttle(&mut self, key: WorkloadKey) {
        self.throttled.push(key);
        self.next_release.get_or_insert_with(|| clock::instant() + THROTTLE_TICK);
    }

    /// Offers a turn to those who have waited longest: as slots come free, and at each tick for the other caps.
    pub fn release_throttled(&mut self, free_slots: usize) {
        let is_tick = self.next_release.is_some_and(|at| at <= clock::instant());
        let newly_free = free_slots.saturating_sub(std::mem::replace(&mut self.last_free_slots, free_slots));
        for _ in 0..if is_tick { free_slots.max(1) } else { newly_free } {
            let Some(Turn::Reconcile(key)) = self.throttled.pop(|_| true) else { break };
            self.push(key);
        }
        if is_tick {
            self.next_release = (!self.throttled.turns.is_empty()).then(|| clock::instant() + THROTTLE_TICK);
        }
    }

    /// Waits for the next timer or the next turn after `now`, and queues every workload whose time has come.
    pub async fn next_timer(&mut self, now: Instant) {
        let turn = self.next_turn(now).filter(|at| *at > now);
        match [self.timers.first().map(|(at, _)| *at), self.next_release, turn].into_iter().flatten().min() {
            Some(at) => sleep_until(at.into()).await,
            None => std::future::pending().await,
        }
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= clock::instant()).cloned() {
            self.set_timer(&key, None);
            if matches!(self.held.get(&key), Some(Held::BackingOff)) {
                self.held.remove(&key);
            }
            self.push(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> WorkloadKey {
        WorkloadKey { namespace: "shop".into(), uid: number.to_string().into() }
    }

    /// A hundred workloads wait for their turn, at five writes a second.
    fn swept(now: Instant) -> WorkQueue {
        let mut queue = WorkQueue::new(NonZeroU32::new(5).unwrap(), now);
        (0..100).for_each(|number| queue.push_to(Lane::Routine, key(number)));
        queue
    }

    fn start_executions(queue: &mut WorkQueue, now: Instant) -> Vec<WorkloadKey> {
        let mut started = Vec::new();
        while let Some((key, lane)) = queue.pop(now, |_| true) {
            queue.mark_busy(key.clone());
            queue.charge(&key.namespace, (lane == Lane::Routine).into(), now);
            started.push(key);
        }
        assert!(!queue.has_ready(now, |_| true));
        started
    }

    #[test]
    fn routine_executions_keep_the_pace_and_rest_saves_up_no_more_than_a_second() {
        let now = clock::instant();
        let mut queue = swept(now);
        assert_eq!(start_executions(&mut queue, now), [0, 1, 2, 3, 4].map(key));
        assert_eq!(queue.next_turn(now), Some(now + Duration::from_millis(200)));
        assert_eq!(start_executions(&mut queue, now + Duration::from_millis(400)), [5, 6].map(key));
        assert_eq!(start_executions(&mut queue, now + Duration::from_secs(60)).len(), 5);
    }

    #[test]
    fn a_large_change_starts_at_once_and_only_its_own_namespace_waits_for_all_of_it() {
        let start = clock::instant();
        let mut queue = swept(start);
        assert_eq!(queue.pop(start, |_| true), Some((key(0), Lane::Routine)));
        queue.charge(&"shop".into(), 54, start);
        let other = WorkloadKey { namespace: "bank".into(), ..key(0) };
        queue.push_to(Lane::Routine, other.clone());
        let mut moments = (0..).map(|tenths| start + Duration::from_millis(100 * tenths));
        let mut next = || moments.find_map(|now| Some((queue.pop(now, |_| true)?.0, (now - start).as_secs()))).unwrap();
        assert_eq!([next(), next()], [(other, 1), (key(1), 10)]);
    }

    #[test]
    fn a_namespace_with_no_worker_is_passed_over() {
        let now = clock::instant();
        let mut queue = swept(now);
        let other = WorkloadKey { namespace: "bank".into(), ..key(0) };
        [key(7), other.clone()].into_iter().for_each(|key| queue.push(key));
        let has_worker = |namespace: &str| namespace != "shop";
        assert_eq!([queue.pop(now, has_worker), queue.pop(now, has_worker)], [Some((other, Lane::Prompt)), None]);
        assert!(!queue.has_ready(now, has_worker) && queue.has_ready(now, |_| true));
    }

    #[test]
    fn a_workload_that_has_changed_goes_first_and_takes_no_turn() {
        let now = clock::instant();
        let mut queue = swept(now);
        queue.push(key(99));
        assert_eq!(start_executions(&mut queue, now), [99, 0, 1, 2, 3, 4].map(key));
        queue.push(key(98));
        assert_eq!(start_executions(&mut queue, now), [key(98)]);
    }

    #[test]
    fn reconciles_that_write_nothing_do_not_wait() {
        let now = clock::instant();
        let mut queue = swept(now);
        assert_eq!(std::iter::from_fn(|| queue.pop(now, |_| true)).count(), 100);
    }

    #[test]
    fn a_workload_whose_turn_comes_during_its_execution_is_reconciled_after_it() {
        let now = clock::instant();
        let mut queue = swept(now);
        queue.push(key(0));
        assert_eq!(start_executions(&mut queue, now), [0, 1, 2, 3, 4, 5].map(key));
        queue.mark_idle(&key(0), None);
        assert_eq!(start_executions(&mut queue, now), [key(0)]);
    }
}
