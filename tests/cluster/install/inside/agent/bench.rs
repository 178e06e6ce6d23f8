//! `make bench-rescue`: how often a growing process survives, how fast it is rescued, and what the agent costs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{fs, thread};

use parking_lot::Mutex;

use super::super::Install;
use super::grower::{END, Grower, LIMIT, START};
use super::{agent_on, disabled, up_to_2gi};
use crate::support::cgroups;
use crate::support::prelude::*;

const RUNS: usize = 20;
/// At each rate. All of them survive on a quiet machine, and one stall of a busy one must not fail the benchmark.
const LEAST_SURVIVORS: usize = 19;
/// In MiB/s, each with the number of runs that go side by side.
const RATES: [(f64, usize); 4] = [(20.0, 10), (100.0, 2), (200.0, 1), (400.0, 1)];
const QUIET_PODS: u32 = 100;
const QUIET_TIME: Duration = Duration::from_secs(30);

struct Run {
    has_survived: bool,
    /// Milliseconds from the threshold to a new limit in the cgroup.
    latency: Option<f64>,
    rate: f64,
}

/// Applies the agent's rule to what the process really has: 85% of the limit, or growth in the last 0.5 s that would
/// reach the limit within 1.5 s. So the time that the agent takes to notice is counted.
#[derive(Default)]
struct Stopwatch {
    recent: VecDeque<(Instant, f64)>,
    crossed: Option<Instant>,
    raised: Option<Instant>,
}

impl Stopwatch {
    fn watch(&mut self, grower: &Grower) {
        let now = Instant::now();
        self.recent.push_back((now, grower.held));
        while self.recent.pop_front_if(|(at, _)| now - *at > Duration::from_millis(500)).is_some() {}
        let growth = grower.held - self.recent[0].1;
        if grower.held >= 0.85 * LIMIT || grower.held + 3.0 * growth >= LIMIT {
            self.crossed.get_or_insert(now);
        }
        if self.raised.is_none() && grower.limit() > Some(LIMIT) {
            self.raised = Some(now);
        }
    }
}

fn measure(mut grower: Grower, rate: f64) -> Run {
    let (mut stopwatch, started) = (Stopwatch::default(), Instant::now());
    let outcome = grower.grow(END, rate, |grower| stopwatch.watch(grower));
    let since_start = |moment: Option<Instant>| Some((moment? - started).as_secs_f64() * 1000.0);
    let run = Run {
        rate: (grower.held - START) / started.elapsed().as_secs_f64(),
        has_survived: outcome.is_ok() && grower.restarts() == 0,
        latency: since_start(stopwatch.raised)
            .zip(since_start(stopwatch.crossed))
            .map(|(raised, crossed)| raised - crossed),
    };
    grower.workload.delete();
    run
}

/// Works through `jobs` on so many threads, which start apart so that their alarms do not come as one.
fn side_by_side<T: Send, R: Send>(jobs: Vec<T>, threads: usize, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let (jobs, results) = (Mutex::new(jobs), Mutex::new(Vec::new()));
    let next = || jobs.lock().pop();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(job) = next() {
                    let result = work(job);
                    results.lock().push(result);
                }
            });
            thread::sleep(Duration::from_millis(370));
        }
    });
    results.into_inner()
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn survivors(runs: &[Run]) -> usize {
    runs.iter().filter(|run| run.has_survived).count()
}

fn row(label: &str, runs: &[Run]) {
    let (latencies, rates) =
        (sorted(runs.iter().filter_map(|run| run.latency)), sorted(runs.iter().map(|run| run.rate)));
    let shown = |value: Option<&f64>| value.map_or("-".into(), |value| format!("{value:.0}"));
    let median = |values: &[f64]| shown(values.get(values.len() / 2));
    let survived = format!("{} of {}", survivors(runs), runs.len());
    let (rate, latency, worst) = (median(&rates), median(&latencies), shown(latencies.last()));
    println!("{label:>22} {rate:>9} {survived:>9} {latency:>10} {worst:>9}");
}

#[test]
#[ignore = "a benchmark"]
fn survival() {
    let Some(install) = Install::with_agent() else { return };
    println!("\n{:>22} {:>9} {:>9} {:>10} {:>9}", "MiB/s", "achieved", "survived", "median ms", "worst ms");
    let mut missed = Vec::new();
    for (rate, threads) in RATES {
        // Each run has a workload of its own, since new pods get what an earlier rescue has shown to be needed.
        let growers = side_by_side(vec![(); RUNS], 10, |()| Grower::start(&install, up_to_2gi()));
        let runs = side_by_side(growers, threads, |grower| measure(grower, rate));
        row(&rate.to_string(), &runs);
        if survivors(&runs) < LEAST_SURVIVORS {
            missed.push(rate);
        }
    }
    let without_rescue = [measure(Grower::start(&install, disabled()), 100.0)];
    row("100, rescue Disabled", &without_rescue);
    assert!(missed.is_empty(), "fewer than {LEAST_SURVIVORS} of {RUNS} survived at {missed:?} MiB/s");
    assert_eq!(survivors(&without_rescue), 0, "the process survives with no rescue, so the figures prove nothing");
}

#[test]
#[ignore = "a benchmark"]
fn weight() {
    let Some(install) = Install::with_agent() else { return };
    // So low a limit gets a container the most polls that one at rest can have.
    let quiet = with(
        deployment("quiet", QUIET_PODS, running("1m/100m 16Mi/64Mi")),
        json!({"metadata": {"namespace": install.shop}}),
    );
    let quiet = api::apply(quiet).unwrap();
    within(Duration::from_secs(300), "the quiet pods run", || {
        let ready = quiet.read()["status"]["readyReplicas"].take();
        (ready == QUIET_PODS).then_some(()).ok_or_else(|| ready.to_string())
    });

    let agent = agent_on("node1");
    let nanoseconds = || cgroups::cpu_nanoseconds(&agent);
    let (before, started) = (nanoseconds(), Instant::now());
    thread::sleep(QUIET_TIME);
    let percent = (nanoseconds() - before) / started.elapsed().as_nanos() as f64 * 100.0;
    let memory = cgroups::of_container(&agent, "memory");
    let process = fs::read_to_string(memory.join("cgroup.procs")).unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", process.trim())).unwrap();
    let mebibytes = |field: &str| {
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim_end_matches("kB");
        kibibytes.trim().parse::<f64>().unwrap() / 1024.0
    };
    let charged = cgroups::number_in(&cgroups::memory_usage_file(&memory)).unwrap() / f64::from(1 << 20);
    println!(
        "\nwith {QUIET_PODS} quiet containers: {percent:.2}% of a core; {:.1} MiB resident at most, {:.1} MiB of it \
         anonymous; {charged:.1} MiB charged to its cgroup",
        mebibytes("VmHWM:"),
        mebibytes("RssAnon:")
    );
    assert!(percent < 1.0 && mebibytes("VmHWM:") < 14.0, "the targets are under 1% of a core and under 14 MiB");
}
