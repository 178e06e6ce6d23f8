//! The containers of this node. It finds them as they come and go, polls each at the pace that its trend calls for, and
//! collects their alarms and their usage. Times count from the agent's start.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::cgroup::{Cgroup, Counters, Hierarchy};
use super::tally::Tally;
use super::tree;
use super::trend::{SLOWEST_PACE, Trend, is_high};
use crate::api::agent::{Alarm, ContainerRef, MOST_ALARMS, MOST_USAGES, Usage};

/// While the total moves by less than this, the costly breakdown is not read again.
const NOTICEABLE: u64 = 1 << 20;
const SANDBOX_BYTES: u64 = 2 << 20;
/// Until then a container may only look like a sandbox, since it has yet to start or to get its limit.
const SETTLING: Duration = Duration::from_secs(5);
/// While a sandbox's total stands still, its other files are read only this often.
const SANDBOX_PACE: Duration = Duration::from_secs(60);
/// Alarms in a row after which the server is asked at most once in `LONG_WAIT`, whatever it says.
const PATIENT_AFTER: u32 = 100;
const LONG_WAIT: Duration = Duration::from_secs(5);

pub struct Node {
    hierarchy: Hierarchy,
    roots: Vec<PathBuf>,
    /// By the inode of a pod's folder: the number of folders in it when it was last listed.
    listed: BTreeMap<u64, u64>,
    containers: Vec<Container>,
    next_scan: Duration,
}

struct Container {
    name: ContainerRef,
    pod_inode: u64,
    cgroup: Cgroup,
    found_at: Duration,
    /// The total when the breakdown was last read.
    charged: u64,
    trend: Trend,
    tally: Tally,
    next_poll: Duration,
    /// When all of its files are next read, even if it seems a sandbox.
    next_count: Duration,
    /// It stays until the leader has its last peak.
    is_gone: bool,
    /// Whether the report that is on its way has all that there is to say about it.
    is_finished: bool,
    next_alarm: Duration,
    alarms_in_a_row: u32,
}

impl Container {
    fn poll(&mut self, now: Duration, is_thorough: bool) -> io::Result<()> {
        let mut level = self.trend.level;
        let charged = self.cgroup.charged(level.limit_bytes.is_some())?;
        // Near the limit the total stands still while page cache gives way to other memory.
        if is_thorough || charged.abs_diff(self.charged) >= NOTICEABLE || is_high(charged, level.limit_bytes) {
            let old_limit = level.limit_bytes;
            level = self.cgroup.level()?;
            self.charged = charged;
            if level.limit_bytes != old_limit {
                self.next_alarm = now;
                self.alarms_in_a_row = 0;
            }
        }
        self.trend.observe(now, level);
        self.tally.observe(level.used_bytes, level.limit_bytes);
        // Half of a node's containers are pods' sandboxes, which never change. A poll at each report is enough.
        let is_sandbox = level.limit_bytes.is_none() && charged < SANDBOX_BYTES && now >= self.found_at + SETTLING;
        self.next_poll = if is_sandbox { Duration::MAX } else { self.trend.next_poll(now) };
        if !self.trend.is_alarming() {
            self.alarms_in_a_row = 0;
        }
        Ok(())
    }

    /// The counters at the end of a period.
    fn count(&mut self, now: Duration) -> io::Result<Counters> {
        let known = self.tally.counters();
        // A sandbox has no CPU limit either, and so no periods.
        let is_sandbox = self.next_poll == Duration::MAX && known == Counters::default();
        if is_sandbox && now < self.next_count && self.cgroup.charged(false)? == self.charged {
            self.tally.observe(self.trend.level.used_bytes, None);
            return Ok(known);
        }
        self.next_count = now + SANDBOX_PACE;
        self.poll(now, true)?;
        self.cgroup.counters()
    }

    /// Its pod is listed again, in case it has been replaced or the failure passes.
    fn lose(&mut self, listed: &mut BTreeMap<u64, u64>) {
        self.is_gone = true;
        listed.remove(&self.pod_inode);
    }

    fn alarm(&self, now: Duration) -> Option<Alarm> {
        if self.is_gone || now < self.next_alarm || !self.trend.is_alarming() {
            return None;
        }
        let level = self.trend.level;
        Some(Alarm {
            container: self.name.clone(),
            used_bytes: level.used_bytes,
            limit_bytes: level.limit_bytes?,
            growth_bytes_per_second: self.trend.growth(),
        })
    }
}

impl Node {
    pub fn new(hierarchy: Hierarchy) -> Self {
        Self {
            hierarchy,
            roots: Vec::new(),
            listed: BTreeMap::new(),
            containers: Vec::new(),
            next_scan: Duration::ZERO,
        }
    }

    /// Polls whatever is due. Returns when to come back, and whether there is an alarm to send.
    pub fn poll(&mut self, now: Duration) -> (Duration, bool) {
        if self.next_scan <= now {
            self.scan(now);
            while self.next_scan <= now {
                self.next_scan += SLOWEST_PACE;
            }
        }
        let mut next = self.next_scan;
        let mut has_alarm = false;
        for container in self.containers.iter_mut().filter(|container| !container.is_gone) {
            if container.next_poll <= now {
                if container.poll(now, false).is_err() {
                    container.lose(&mut self.listed);
                    continue;
                }
                has_alarm |= container.alarm(now).is_some();
            }
            next = next.min(container.next_poll);
        }
        (next, has_alarm)
    }

    fn scan(&mut self, now: Duration) {
        if self.listed.is_empty() {
            self.roots = tree::roots(&self.hierarchy.memory);
        }
        let known = std::mem::take(&mut self.listed);
        let is_first_scan = self.next_scan.is_zero();
        for pod in self.roots.iter().flat_map(|root| tree::pods(root)) {
            let inode = pod.inode();
            let count = pod.count();
            if known.get(&inode) == Some(&count) {
                self.listed.insert(inode, count);
                continue;
            }
            let Some((pod_uid, folder)) = pod.uid_and_path() else { continue };
            let (found, count) = tree::containers(&folder);
            let mut is_whole = true;
            for (container_id, folder) in found {
                let name = ContainerRef { pod_uid: pod_uid.clone(), container_id };
                if !self.containers.iter().any(|known| known.name == name && !known.is_gone) {
                    let opened = open(name, inode, self.hierarchy.cgroup(folder), is_first_scan, now);
                    is_whole &= opened.map(|container| self.containers.push(container)).is_ok();
                }
            }
            // An impossible count has the pod listed again.
            self.listed.insert(inode, if is_whole { count } else { u64::MAX });
        }
    }

    /// The most pressing first.
    pub fn alarms(&self, now: Duration) -> Vec<Alarm> {
        let mut alarms: Vec<Alarm> = self.containers.iter().filter_map(|container| container.alarm(now)).collect();
        alarms.sort_by_key(|alarm| std::cmp::Reverse(alarm.growth_bytes_per_second));
        alarms.truncate(MOST_ALARMS);
        alarms
    }

    /// Holds a container's alarms back for as long as the server has asked.
    pub fn answered(&mut self, name: &ContainerRef, wait: Duration, now: Duration) {
        for container in self.containers.iter_mut().filter(|container| container.name == *name) {
            container.alarms_in_a_row = container.alarms_in_a_row.saturating_add(1);
            container.next_alarm =
                now + if container.alarms_in_a_row > PATIENT_AFTER { wait.max(LONG_WAIT) } else { wait };
        }
    }

    /// Ends a period, and returns all that the leader has not taken.
    pub fn usage(&mut self, now: Duration) -> Vec<Usage> {
        // While the server is away, the oldest of the dead make room.
        let mut excess = self.containers.len().saturating_sub(MOST_USAGES);
        self.containers.retain(|container| {
            let is_dropped = container.is_gone && excess > 0;
            excess -= usize::from(is_dropped);
            !is_dropped
        });
        for container in &mut self.containers {
            let counters = if container.is_gone { None } else { container.count(now).ok() };
            if counters.is_none() {
                container.lose(&mut self.listed);
            }
            container.tally.close(counters, now);
            container.is_finished = container.is_gone;
        }
        self.containers
            .iter()
            .take(MOST_USAGES)
            .map(|container| container.tally.usage(container.name.clone(), now))
            .collect()
    }

    pub fn usage_taken(&mut self) {
        self.containers.retain(|container| !container.is_finished);
        self.containers.iter_mut().for_each(|container| container.tally.clear());
    }

    pub fn cgroups(&self) -> impl Iterator<Item = (&ContainerRef, &Cgroup)> {
        self.containers.iter().map(|container| (&container.name, &container.cgroup))
    }
}

fn open(
    name: ContainerRef,
    pod_inode: u64,
    cgroup: Cgroup,
    is_older_than_agent: bool,
    now: Duration,
) -> io::Result<Container> {
    // What an older container has counted so far is of unknown age.
    let counted = if is_older_than_agent { cgroup.counters()? } else { Counters::default() };
    let mut container = Container {
        name,
        pod_inode,
        tally: Tally::new(counted),
        cgroup,
        found_at: now,
        charged: 0,
        trend: Trend::default(),
        next_poll: now,
        next_count: now,
        is_gone: false,
        is_finished: false,
        next_alarm: now,
        alarms_in_a_row: 0,
    };
    container.poll(now, true).map(|()| container)
}
