//! `podfit agent`: watches the cgroups of one node, and tells the server what it sees. It decides nothing and writes
//! nothing.
//!
//! One thread runs three loops. The first polls the containers' memory, the second sends an alarm when one is about to
//! reach its limit, and the third reports usage every ten seconds.

mod cgroup;
mod link;
mod node;
mod tally;
#[cfg(test)]
mod tests;
mod tree;
mod trend;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::api::agent::{Reply, Report};
use crate::telemetry::{self, LogFormat};
use cgroup::Hierarchy;
use link::Link;
use node::Node;

/// This also keeps the connection open and the server's TokenReview fresh, so that an alarm waits for neither.
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// A replica that does not lead closes the connection, and the Service then picks one afresh.
const TRIES_FOR_LEADER: usize = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const LONGEST_ALARM_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_REPORT_BACKOFF: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// Where the node's /sys/fs/cgroup is mounted
    #[arg(long, value_name = "DIR", default_value = "/host/cgroup")]
    cgroup_root: PathBuf,
    /// A projected service account token for the audience podfit
    #[arg(long, value_name = "FILE", default_value = "/var/run/podfit/token")]
    token_file: PathBuf,
    /// Print what the cgroups say, as one JSON object for each container, and exit
    #[arg(long)]
    print: bool,
    /// The form of the log on standard error. PODFIT_LOG sets its level, such as podfit=debug
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

struct Agent {
    node: RefCell<Node>,
    link: Link,
    started: Instant,
    has_alarm: Notify,
    /// Why the server could not be reached, as last logged. Empty before the first try.
    fault: RefCell<Option<String>>,
}

/// Returns what to print.
pub fn run(options: Options) -> anyhow::Result<String> {
    if options.print {
        return snapshot(&options.cgroup_root);
    }
    telemetry::start_logging(options.log_format);
    let node = RefCell::new(Node::new(Hierarchy::at(&options.cgroup_root)?));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let link = Link::new(options.token_file);
        let fault = RefCell::new(Some(String::new()));
        let agent = Agent { node, link, started: Instant::now(), has_alarm: Notify::new(), fault };
        tokio::select! {
            biased;
            () = agent.watch() => {}
            () = agent.raise_alarms() => {}
            () = agent.report_usage() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(String::new())
    })
}

fn snapshot(root: &Path) -> anyhow::Result<String> {
    let mut node = Node::new(Hierarchy::at(root)?);
    node.poll(Duration::ZERO);
    let line = |(name, cgroup): (_, &cgroup::Cgroup)| {
        let mut line = json!(name);
        json_patch::merge(&mut line, &json!(cgroup.level().ok()?));
        json_patch::merge(&mut line, &json!(cgroup.counters().ok()?));
        Some(format!("{line}\n"))
    };
    let mut lines: Vec<String> = node.cgroups().filter_map(line).collect();
    ensure!(!lines.is_empty(), "found no container's cgroup under {}", root.display());
    lines.sort();
    Ok(lines.concat())
}

fn backoff(failures: u32, longest: Duration) -> Duration {
    longest.min(FIRST_BACKOFF * (1 << failures.min(16)))
}

impl Agent {
    async fn watch(&self) {
        loop {
            let (next, has_alarm) = self.node.borrow_mut().poll(self.started.elapsed());
            if has_alarm {
                self.has_alarm.notify_one();
            }
            sleep_until(self.started + next).await;
        }
    }

    async fn raise_alarms(&self) {
        let mut failures = 0;
        loop {
            self.has_alarm.notified().await;
            let alarms = self.node.borrow().alarms(self.started.elapsed());
            if alarms.is_empty() {
                continue;
            }
            let report = Report { alarms, node_available_bytes: cgroup::node_available(), ..self.link.report() };
            let Some(reply) = self.send(&report).await.filter(|reply| !reply.verdicts.is_empty()) else {
                sleep(backoff(failures, LONGEST_ALARM_BACKOFF)).await;
                failures = failures.saturating_add(1);
                continue;
            };
            failures = 0;
            for (alarm, verdict) in report.alarms.iter().zip(reply.verdicts) {
                tracing::debug!(?alarm, "{}", verdict.message);
                let wait = Duration::from_millis(verdict.retry_after_millis.into());
                self.node.borrow_mut().answered(&alarm.container, wait, self.started.elapsed());
            }
        }
    }

    async fn report_usage(&self) {
        let mut failures = 0;
        loop {
            self.link.refresh().await;
            let report = Report { usage: self.node.borrow_mut().usage(self.started.elapsed()), ..self.link.report() };
            let mut reply = None;
            for _ in 0..TRIES_FOR_LEADER {
                reply = self.send(&report).await;
                if reply.as_ref().is_none_or(|reply| reply.usage_taken) {
                    break;
                }
            }
            if reply.as_ref().is_some_and(|reply| reply.usage_taken) {
                self.node.borrow_mut().usage_taken();
            }
            failures = if reply.is_some() { 0 } else { u32::saturating_add(failures, 1) };
            let pause = backoff(failures.saturating_add(4), LONGEST_REPORT_BACKOFF);
            sleep(if reply.is_some() { REPORT_EVERY } else { pause }).await;
        }
    }

    /// Logs a fault when it begins, changes or ends.
    async fn send(&self, report: &Report) -> Option<Reply> {
        let reply = self.link.send(report).await.context("cannot report to the server");
        let fault = reply.as_ref().err().map(|error| format!("{error:#}"));
        if self.fault.replace(fault.clone()) != fault {
            match fault {
                Some(fault) => tracing::warn!("{fault}"),
                None => tracing::info!("reporting to the server"),
            }
        }
        reply.ok()
    }
}
