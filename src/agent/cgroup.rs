//! Reads one container's cgroup, v2 or v1: its memory and its limit, its OOM kills, and its CPU throttling. Nothing here
//! opens a file for writing.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::bail;
use serde::Serialize;

/// v1 writes "no limit" as a number near the largest.
const UNLIMITED: u64 = 1 << 62;

/// Where a version of cgroups keeps what the agent reads.
struct Layout {
    charged: &'static str,
    limit: &'static str,
    events: &'static str,
    /// The keys of memory.stat that reclaim cannot shrink. Adding them up, instead of taking the page cache off the
    /// total, keeps a count that lags from raising a false alarm. v1 does not tell kernel memory apart.
    unreclaimable: &'static [&'static str],
}

const V2: Layout = Layout {
    charged: "memory.current",
    limit: "memory.max",
    events: "memory.events",
    unreclaimable: &["anon", "shmem", "kernel_stack", "pagetables", "percpu", "sock", "slab_unreclaimable"],
};
const V1: Layout = Layout {
    charged: "memory.usage_in_bytes",
    limit: "memory.limit_in_bytes",
    events: "memory.oom_control",
    unreclaimable: &["total_rss", "total_shmem"],
};

pub struct Hierarchy {
    pub memory: PathBuf,
    cpu: PathBuf,
    layout: &'static Layout,
}

pub struct Cgroup {
    memory: PathBuf,
    cpu: PathBuf,
    layout: &'static Layout,
    /// Kept open while the container has a limit, since it is then read up to 40 times a second.
    charged: Option<File>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Level {
    pub used_bytes: u64,
    pub limit_bytes: Option<u64>,
}

/// Totals over the container's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    pub oom_kills: u64,
    pub cpu_periods: u64,
    pub throttled_periods: u64,
}

impl Hierarchy {
    pub fn at(root: &Path) -> anyhow::Result<Self> {
        if root.join("cgroup.controllers").exists() {
            Ok(Self { memory: root.into(), cpu: root.into(), layout: &V2 })
        } else if root.join("memory").join(V1.limit).exists() {
            Ok(Self { memory: root.join("memory"), cpu: root.join("cpu"), layout: &V1 })
        } else {
            bail!("{} holds no cgroups; mount the node's /sys/fs/cgroup there, or give --cgroup-root", root.display())
        }
    }

    /// The cgroup with this folder in the memory hierarchy.
    pub fn cgroup(&self, memory: PathBuf) -> Cgroup {
        let cpu = self.cpu.join(memory.strip_prefix(&self.memory).unwrap_or(&memory));
        Cgroup { memory, cpu, layout: self.layout, charged: None }
    }
}

impl Cgroup {
    /// All of its memory, page cache included. This costs a fraction of [`Self::level`].
    pub fn charged(&mut self, keep_open: bool) -> io::Result<u64> {
        let file = self.charged.take().map_or_else(|| File::open(self.memory.join(self.layout.charged)), Ok)?;
        let mut buffer = [0; 32];
        let length = file.read_at(&mut buffer, 0)?;
        self.charged = keep_open.then_some(file);
        number(&String::from_utf8_lossy(&buffer[..length]))
    }

    pub fn level(&self) -> io::Result<Level> {
        let stat = read(&self.memory.join("memory.stat"))?;
        let limit = match read(&self.memory.join(self.layout.limit))?.trim() {
            "max" => UNLIMITED,
            bytes => number(bytes)?,
        };
        Ok(Level {
            used_bytes: sum(&stat, self.layout.unreclaimable),
            limit_bytes: (limit < UNLIMITED).then_some(limit),
        })
    }

    pub fn counters(&self) -> io::Result<Counters> {
        // A node may run without the CPU controller.
        let cpu = read(&self.cpu.join("cpu.stat")).unwrap_or_default();
        Ok(Counters {
            oom_kills: sum(&read(&self.memory.join(self.layout.events))?, &["oom_kill"]),
            cpu_periods: sum(&cpu, &["nr_periods"]),
            throttled_periods: sum(&cpu, &["nr_throttled"]),
        })
    }
}

/// What the node could give out without swapping. A container's /proc/meminfo is its node's.
pub fn node_available() -> Option<u64> {
    let meminfo = read(Path::new("/proc/meminfo")).ok()?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    number(line.trim_end_matches("kB")).ok()?.checked_mul(1024)
}

/// These files claim to be empty, so `read_to_string` would feel its way with many small reads.
fn read(path: &Path) -> io::Result<String> {
    let mut buffer = [0; 4096];
    let length = File::open(path)?.read(&mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

fn number(text: &str) -> io::Result<u64> {
    text.trim().parse().map_err(io::Error::other)
}

fn sum(table: &str, keys: &[&str]) -> u64 {
    let rows = table.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| keys.contains(key));
    rows.filter_map(|(_, value)| number(value).ok()).fold(0, u64::saturating_add)
}
