//! `podfit backtest`: replays recorded usage, and prints how well the sizes would have fitted. The usage comes from a
//! CSV file, Grafana's exports, Prometheus or Datadog, and goes through the same recommender as in a cluster.

mod cells;
mod grafana;
mod history;
mod html;
mod input;
mod output;
mod records;
mod strays;
mod text;
mod trace;

use std::path::PathBuf;

use anyhow::{Context, bail};
use jiff::tz::TimeZone;

use crate::api::policy::{Mode, Profile};
use crate::base::quantity::Quantity;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::model::settings::Settings;
use crate::recommend::hpa::Scaling;
use crate::recommend::hpa_replay::Autoscaled;
use crate::usage::datadog::{self, Datadog};
use crate::usage::prometheus::{Connection, Prometheus};
use output::Scored;
use trace::Trace;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("store").args(["prometheus_url", "datadog_site"]))]
pub struct Options {
    /// CSV with the columns workload, time, cpu (cores) and memory (bytes), gzipped or not; - is standard input
    #[arg(required_unless_present_any = ["store", "cpu", "memory"], conflicts_with = "store")]
    file: Option<PathBuf>,
    /// A Grafana export of CPU usage, with a column Time and then one for each pod
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "store"])]
    cpu: Option<PathBuf>,
    /// The same for memory
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "store"])]
    memory: Option<PathBuf>,
    /// html has charts of usage against size
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// steady or adaptive: the one for each workload's scores and for --sizes. The means of both are compared
    #[arg(long, default_value = "steady", value_parser = profile)]
    profile: Profile,
    /// Replay under an HPA with these replica bounds and this target for CPU utilization, such as 2:10:70
    #[arg(long, value_name = "MIN:MAX:PERCENT", value_parser = scaling, conflicts_with = "profile")]
    hpa: Option<Scaling>,
    /// The CPU request that the HPA was tuned for [default: none, so the request keeps the HPA parked]
    #[arg(long, value_name = "QUANTITY", requires = "hpa", value_parser = declared_cpu)]
    declared_cpu: Option<Quantity>,
    /// Also write the requests in force at each row to this file
    #[arg(long, value_name = "OUT.csv")]
    sizes: Option<PathBuf>,
    /// The policy's minHistory, which is also the warm-up that is not scored [default: 7d]
    #[arg(long, value_name = "DURATION")]
    min_history: Option<Span>,
    /// The zone of times in FILE that name none, such as UTC or Europe/Paris
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,

    /// The workload to replay from Prometheus or Datadog; a bare name is a Deployment
    #[arg(long, value_name = "[KIND/]NAME", value_parser = history::workload)]
    #[arg(requires = "store", conflicts_with = "file", help_heading = "Prometheus")]
    workload: Option<history::Workload>,
    /// Its namespace
    #[arg(short, long, default_value = "default", help_heading = "Prometheus")]
    namespace: String,
    /// How far back to read
    #[arg(long, value_name = "DURATION", default_value = "21d", help_heading = "Prometheus")]
    since: Span,
    #[command(flatten)]
    prometheus: Connection,
    #[command(flatten)]
    datadog: datadog::Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Html,
}

fn profile(text: &str) -> Result<Profile, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "steady" => Ok(Profile::Steady),
        "adaptive" => Ok(Profile::Adaptive),
        _ => Err("it must be steady or adaptive"),
    }
}

fn scaling(text: &str) -> Result<Scaling, &'static str> {
    let numbers: Result<Vec<u32>, _> = text.trim_end_matches('%').split(':').map(str::parse).collect();
    let Ok(&[min_replicas, max_replicas, percent]) = numbers.as_deref() else {
        return Err("write three whole numbers, such as 2:10:70");
    };
    if max_replicas < min_replicas.max(1) || percent == 0 {
        return Err("MAX must be at least MIN and 1, and PERCENT above 0");
    }
    Ok(Scaling { min_replicas: min_replicas.max(1), max_replicas, percent })
}

fn declared_cpu(text: &str) -> Result<Quantity, &'static str> {
    text.parse().ok().filter(|cpu| *cpu > Quantity::ZERO).ok_or("it must be an amount of CPU above 0, such as 500m")
}

/// Returns what to print.
pub fn run(options: &Options) -> anyhow::Result<String> {
    let trace = read_trace(options)?;
    let peak = trace.rows().filter_map(|row| row.usage.memory).reduce(f64::max);
    if peak.is_some_and(|peak| peak < Quantity::MIB.units()) {
        eprintln!("podfit: warning: all memory is under 1Mi; a plain number is bytes, so write 512Mi and not 512");
    }
    let mut settings = Settings::merge(Mode::Auto, &[]);
    settings.min_history = options.min_history.unwrap_or(settings.min_history);
    let hpa = options.hpa.map(|scaling| Autoscaled { scaling, declared_cpu: options.declared_cpu });
    let profiles: &[Profile] = match options.profile {
        _ if hpa.is_some() => &[Profile::Steady],
        Profile::Steady => &[Profile::Steady, Profile::Adaptive],
        Profile::Adaptive => &[Profile::Adaptive, Profile::Steady],
    };
    let mut runs = Vec::new();
    for profile in profiles.iter().copied() {
        settings.profile = profile;
        runs.push(Scored { profile, replays: trace.replay(&settings, hpa) });
    }
    if let Some(out) = &options.sizes {
        output::write_sizes(out, trace.sizes(&runs[0].replays))
            .with_context(|| format!("cannot write {}", out.display()))?;
    }
    Ok(match options.output {
        Format::Table => output::tables(&runs, settings.min_history),
        Format::Html => html::page(&trace, &runs, settings.min_history),
    })
}

/// Reads a file and replays it.
#[cfg(any(test, fuzzing))]
pub fn fuzz_csv(bytes: &[u8]) -> bool {
    let Ok(trace) = input::parse(&mut std::io::Cursor::new(bytes), Some(&TimeZone::UTC)) else { return false };
    let settings = Settings::merge(Mode::Auto, &[]);
    let replays = trace.replay(&settings, None);
    assert_eq!(trace.sizes(&replays).count(), trace.rows().count());
    !output::tables(&[Scored { profile: settings.profile, replays }], settings.min_history).is_empty()
}

fn read_trace(options: &Options) -> anyhow::Result<Trace> {
    let out = options.sizes.as_ref().and_then(|out| out.canonicalize().ok());
    for file in [&options.file, &options.cpu, &options.memory].into_iter().flatten() {
        if out.is_some() && out == file.canonicalize().ok() {
            bail!("--sizes would overwrite the usage in {}; name another file", file.display());
        }
    }
    let (exports, zone) =
        (PerResource { cpu: options.cpu.as_deref(), memory: options.memory.as_deref() }, options.time_zone.as_ref());
    if exports != PerResource::default() {
        return grafana::read(exports, zone);
    }
    if let Some(file) = &options.file {
        return input::read(file, zone).with_context(|| format!("cannot read {}", file.display()));
    }
    let (prometheus, datadog) = (Prometheus::connect(&options.prometheus)?, Datadog::connect(&options.datadog)?);
    match (&options.workload, prometheus, datadog) {
        (Some(workload), Some(store), _) => history::read(&store, &options.namespace, workload, options.since),
        (Some(workload), _, Some(store)) => history::read(&store, &options.namespace, workload, options.since),
        _ => bail!("name the workload to replay, such as --namespace shop --workload deployment/web"),
    }
}
