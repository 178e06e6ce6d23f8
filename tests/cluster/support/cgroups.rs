//! The native node's cgroups as the host sees them, on cgroup v1 and v2.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::lab;
use super::read::text;

pub fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// The cgroup that holds all of the node's pods. On v1 each controller has its own.
pub fn of_all_pods(controller: &str) -> PathBuf {
    let roots = fs::read_to_string(lab::dir().join("cgroups")).unwrap();
    let root = roots.lines().find(|root| is_v2() || root.starts_with(&format!("/sys/fs/cgroup/{controller}/")));
    Path::new(root.unwrap()).join("kubepods")
}

/// The cgroup of a Burstable pod's first container.
pub fn of_container(pod: &Value, controller: &str) -> PathBuf {
    let id = text(&pod["status"]["containerStatuses"][0]["containerID"]).rsplit('/').next().unwrap();
    of_all_pods(controller).join(format!("burstable/pod{}/{id}", text(&pod["metadata"]["uid"])))
}

pub fn memory_limit_file(cgroup: &Path) -> PathBuf {
    cgroup.join(if is_v2() { "memory.max" } else { "memory.limit_in_bytes" })
}

pub fn memory_peak_file(cgroup: &Path) -> PathBuf {
    cgroup.join(if is_v2() { "memory.peak" } else { "memory.max_usage_in_bytes" })
}

pub fn memory_usage_file(cgroup: &Path) -> PathBuf {
    cgroup.join(if is_v2() { "memory.current" } else { "memory.usage_in_bytes" })
}

/// The CPU time of a Burstable pod's first container so far.
pub fn cpu_nanoseconds(pod: &Value) -> f64 {
    let cgroup = of_container(pod, "cpuacct");
    if !is_v2() {
        return number_in(&cgroup.join("cpuacct.usage")).unwrap();
    }
    let statistics = fs::read_to_string(cgroup.join("cpu.stat")).unwrap();
    1000.0 * statistics.lines().find_map(|line| line.strip_prefix("usage_usec ")).unwrap().parse::<f64>().unwrap()
}

pub fn number_in(file: &Path) -> Option<f64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}
