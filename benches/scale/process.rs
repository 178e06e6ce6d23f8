//! The processes that the benchmark starts, and what /proc says that they cost.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// It is killed when dropped.
pub struct Process(Child);

#[derive(Clone, Copy)]
pub struct Watched(pub u32);

pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners = (0..N).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    Ok(addresses.as_slice().try_into()?)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(Stdio::null()).status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdin(Stdio::null()).spawn().with_context(|| format!("cannot start {command:?}"))?))
    }

    pub fn watched(&self) -> Watched {
        Watched(self.0.id())
    }

    pub fn check(&mut self) -> Result<()> {
        let exit = self.0.try_wait()?;
        ensure!(exit.is_none(), "process {} ended with {exit:?}", self.0.id());
        Ok(())
    }

    /// Lets it save what it has to.
    pub fn terminate(mut self) -> Result<()> {
        run(Command::new("sh").arg("-c").arg(format!("kill -TERM {}", self.0.id())))?;
        ensure!(self.0.wait()?.success(), "the process did not stop cleanly");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Watched {
    /// Of its present threads, to the nanosecond.
    pub fn cpu_seconds(self) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0))?.flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        let nanoseconds = stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).reduce(|a, b| a + b);
        Ok(nanoseconds.context("the kernel keeps no schedstat")? as f64 / 1e9)
    }

    pub fn resident_mib(self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    /// The heap and the stacks. How much of the code is resident depends on the page cache.
    pub fn anonymous_mib(self) -> Result<f64> {
        self.status_mib("RssAnon:")
    }

    pub fn peak_mib(self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    fn status_mib(self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
        Ok(value.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }

    pub fn children(self) -> Result<Vec<Self>> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.0))?;
        children.split_whitespace().map(|id| Ok(Self(id.parse()?))).collect()
    }

    /// `cores` is a list such as `0-1`.
    pub fn pin(self, cores: &str) -> Result<()> {
        run(Command::new("taskset").args(["--all-tasks", "--pid", "--cpu-list", cores, &self.0.to_string()]))
    }
}
