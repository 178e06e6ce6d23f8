//! The workloads that need a look: now, at a set time, or when a cluster-wide cap has room.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::{Instant, sleep_until};

use crate::model::world::WorkloadKey;

/// How often a workload that a cap holds back is offered a turn, if no resize has ended meanwhile.
const THROTTLE_TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Queue {
    ready: Fifo,
    throttled: Fifo,
    next_release: Option<Instant>,
    last_free_slots: usize,
    timers: BTreeSet<(Instant, WorkloadKey)>,
    timer_of: HashMap<WorkloadKey, Instant>,
    /// Workloads with a job running or a failure to sit out, and whether each was pushed meanwhile.
    held: HashMap<WorkloadKey, Held>,
}

enum Held {
    Busy { is_wanted: bool },
    BackingOff,
}

/// First in, first out, with no key twice.
#[derive(Default)]
struct Fifo {
    order: VecDeque<WorkloadKey>,
    members: HashSet<WorkloadKey>,
}

impl Fifo {
    fn push(&mut self, key: WorkloadKey) {
        if self.members.insert(key.clone()) {
            self.order.push_back(key);
        }
    }

    fn pop(&mut self) -> Option<WorkloadKey> {
        self.order.pop_front().inspect(|key| drop(self.members.take(key)))
    }
}

impl Queue {
    pub fn push(&mut self, key: WorkloadKey) {
        match self.held.get_mut(&key) {
            Some(Held::Busy { is_wanted }) => *is_wanted = true,
            Some(Held::BackingOff) => {}
            None => self.ready.push(key),
        }
    }

    pub fn pop(&mut self) -> Option<WorkloadKey> {
        self.ready.pop()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.order.is_empty()
    }

    pub fn mark_busy(&mut self, key: WorkloadKey) {
        self.held.insert(key, Held::Busy { is_wanted: false });
    }

    /// After a failure nothing wakes the workload until `pause` is over, not even the failed job's own writes.
    pub fn mark_idle(&mut self, key: &WorkloadKey, pause: Option<Duration>) {
        let was_wanted = matches!(self.held.remove(key), Some(Held::Busy { is_wanted: true }));
        if let Some(pause) = pause {
            self.held.insert(key.clone(), Held::BackingOff);
            self.set_timer(key, Some(Instant::now() + pause));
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
        self.next_release.get_or_insert_with(|| Instant::now() + THROTTLE_TICK);
    }

    /// Offers a turn to those who have waited longest: as slots come free, and at each tick for the other caps.
    pub fn release_throttled(&mut self, free_slots: usize) {
        let is_tick = self.next_release.is_some_and(|at| at <= Instant::now());
        let newly_free = free_slots.saturating_sub(std::mem::replace(&mut self.last_free_slots, free_slots));
        for _ in 0..if is_tick { free_slots.max(1) } else { newly_free } {
            let Some(key) = self.throttled.pop() else { break };
            self.push(key);
        }
        if is_tick {
            self.next_release = (!self.throttled.order.is_empty()).then(|| Instant::now() + THROTTLE_TICK);
        }
    }

    /// Waits for the next timer, and queues every workload whose time has come.
    pub async fn next_timer(&mut self) {
        match self.timers.first().map(|(at, _)| *at).into_iter().chain(self.next_release).min() {
            Some(at) => sleep_until(at).await,
            None => std::future::pending().await,
        }
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= Instant::now()).cloned() {
            self.set_timer(&key, None);
            if matches!(self.held.get(&key), Some(Held::BackingOff)) {
                self.held.remove(&key);
            }
            self.push(key);
        }
    }
}
