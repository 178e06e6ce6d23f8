//! A container whose one process takes anonymous memory at exactly the pace that the test sets.
//!
//! `dd` fills one huge buffer from a pipe, and the test writes to that pipe. So the test knows how much the process
//! has at every moment, and gets an error the moment that it is killed.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::super::{Install, run};
use crate::support::cgroups;
use crate::support::prelude::*;

pub const DECLARED: &str = "10m 128Mi/256Mi";
pub const LIMIT: f64 = 256.0;
pub const START: f64 = 100.0;
pub const END: f64 = 700.0;
/// Too slow to raise an alarm on the way to `START`.
const GENTLE: f64 = 40.0;
const MIB: f64 = (1 << 20) as f64;
const TICK: Duration = Duration::from_millis(2);

pub struct Grower {
    pub workload: Workload,
    pub pod: Object,
    pub cgroup: PathBuf,
    pipe: File,
    /// In Mi, as are all amounts here.
    pub held: f64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Killed;

/// A Deployment of one pod, whose container runs `script` with a folder of the node's disk at /own.
pub fn scripted(install: &Install, name: &str, script: &str, policy: Value) -> Workload {
    let app = json!({"command": ["sh", "-c", script], "volumeMounts": [{"name": "own", "mountPath": "/own"}]});
    let volume = json!({"name": "own", "hostPath": {"path": lab::dir().join(name), "type": "DirectoryOrCreate"}});
    let spec = with(running_with(&[with(container("app", DECLARED), app)]), json!({"volumes": [volume]}));
    let workload = install.add(deployment(name, 1, spec));
    let policy = workload.policy(policy);
    until("podfit has seen the policy", || policy.read()["status"]["matched"] == 1);
    workload
}

impl Grower {
    /// It holds `START`, and has the declared limit.
    pub fn start(install: &Install, policy: Value) -> Self {
        let name = lab::unique("grower");
        let pipe = lab::dir().join(&name).join("pipe");
        fs::create_dir(pipe.parent().unwrap()).unwrap();
        run(Command::new("mkfifo").arg(&pipe));
        let workload =
            scripted(install, &name, "exec dd if=/own/pipe of=/dev/null bs=3G count=1 iflag=fullblock", policy);
        let (pod, pipe) = (workload.pod(), File::options().write(true).open(pipe).unwrap());
        let mut grower =
            Self { workload, pod: Object::of(&pod), cgroup: cgroups::of_container(&pod, "memory"), pipe, held: 0.0 };
        // Small steps, so that it never catches up on lost time with a burst.
        while grower.held < START {
            grower.grow(grower.held + 2.0, GENTLE, |_| {}).unwrap();
        }
        assert_eq!(grower.limit(), Some(LIMIT));
        grower
    }

    /// The limit in the cgroup, while there is one.
    pub fn limit(&self) -> Option<f64> {
        Some(cgroups::number_in(&cgroups::memory_limit_file(&self.cgroup))? / MIB)
    }

    /// Grows at `rate` Mi a second, and calls `watch` every few milliseconds.
    pub fn grow(&mut self, to: f64, rate: f64, mut watch: impl FnMut(&Self)) -> Result<(), Killed> {
        let (started, from, zeros) = (Instant::now(), self.held, vec![0; 1 << 20]);
        while self.held < to {
            let due = (from + rate * started.elapsed().as_secs_f64()).min(to) - self.held;
            let bytes = ((due * MIB).ceil() as usize).min(zeros.len());
            self.pipe.write_all(&zeros[..bytes]).map_err(|_| Killed)?;
            self.held += bytes as f64 / MIB;
            watch(self);
            if bytes < zeros.len() {
                sleep(TICK);
            }
        }
        Ok(())
    }

    pub fn restarts(&self) -> u64 {
        self.pod.read()["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap()
    }
}
