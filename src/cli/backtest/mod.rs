//! `podfit backtest`: replays recorded usage, and prints how well the sizes would have fitted. The usage comes from a
//! CSV file or from Prometheus, and goes through the same recommender as in a cluster.

mod cells;
mod history;
mod input;
mod output;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, bail};
use jiff::tz::TimeZone;

use crate::api::policy::{Mode, Profile};
use crate::base::resources::Amounts;
use crate::base::schedule::Span;
use crate::model::settings::Settings;
use crate::recommend::replay::{Row, replay};
use crate::recommend::score::Score;
use crate::usage::prometheus::{Connection, Prometheus};

#[derive(clap::Args)]
pub struct Options {
    /// CSV with the columns workload, time, cpu (cores) and memory (bytes), gzipped or not; - is standard input
    #[arg(required_unless_present = "prometheus_url", conflicts_with = "prometheus_url")]
    file: Option<PathBuf>,
    /// steady or adaptive
    #[arg(long, default_value = "steady", value_parser = profile)]
    profile: Profile,
    /// Also write the requests in force at each row to this file
    #[arg(long, value_name = "OUT.csv")]
    sizes: Option<PathBuf>,
    /// The policy's minHistory, which is also the warm-up that is not scored [default: 7d]
    #[arg(long, value_name = "DURATION")]
    min_history: Option<Span>,
    /// The zone of times in FILE that name none, such as UTC or Europe/Paris
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,

    /// The workload to replay from Prometheus; a bare name is a Deployment
    #[arg(long, value_name = "[KIND/]NAME", value_parser = history::workload)]
    #[arg(requires = "prometheus_url", conflicts_with = "file", help_heading = "Prometheus")]
    workload: Option<history::Workload>,
    /// Its namespace
    #[arg(short, long, default_value = "default", help_heading = "Prometheus")]
    namespace: String,
    /// How far back to read
    #[arg(long, value_name = "DURATION", default_value = "21d", help_heading = "Prometheus")]
    since: Span,
    #[command(flatten)]
    prometheus: Connection,
}

fn profile(text: &str) -> Result<Profile, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "steady" => Ok(Profile::Steady),
        "adaptive" => Ok(Profile::Adaptive),
        _ => Err("it must be steady or adaptive"),
    }
}

/// Rows in the order in which they were given, each with the name of its workload.
type Trace = Vec<(String, Row)>;

/// Returns what to print.
pub fn run(options: &Options) -> anyhow::Result<String> {
    let trace = read_trace(options)?;
    let mut settings = Settings::merge(Mode::Auto, &[]);
    settings.profile = options.profile;
    settings.min_history = options.min_history.unwrap_or(settings.min_history);

    let (sizes, scores) = replay_each(&trace, &settings);
    if let Some(out) = &options.sizes {
        output::write_sizes(out, &trace, &sizes).with_context(|| format!("cannot write {}", out.display()))?;
    }
    Ok(output::table(&scores, settings.min_history))
}

/// Reads a file and replays it.
#[cfg(any(test, fuzzing))]
pub fn fuzz_csv(bytes: &[u8]) -> bool {
    let Ok(trace) = input::parse(&input::decode(bytes), Some(&TimeZone::UTC)) else { return false };
    let settings = Settings::merge(Mode::Auto, &[]);
    let (sizes, scores) = replay_each(&trace, &settings);
    assert_eq!(sizes.len(), trace.len());
    !output::table(&scores, settings.min_history).is_empty()
}

fn read_trace(options: &Options) -> anyhow::Result<Trace> {
    match (&options.file, Prometheus::connect(&options.prometheus)?, &options.workload) {
        (Some(file), ..) => {
            let out = options.sizes.as_ref().and_then(|out| out.canonicalize().ok());
            if out.is_some() && out == file.canonicalize().ok() {
                bail!("--sizes would overwrite the usage in {}; name another file", file.display());
            }
            input::read(file, options.time_zone.as_ref()).with_context(|| format!("cannot read {}", file.display()))
        }
        (None, Some(prometheus), Some(workload)) => {
            history::read(&prometheus, &options.namespace, workload, options.since)
        }
        _ => bail!("name the workload to replay, such as --namespace shop --workload deployment/web"),
    }
}

/// The size at each row of the trace, and each workload's score.
fn replay_each<'a>(trace: &'a Trace, settings: &Settings<'_>) -> (Vec<Amounts>, Vec<(&'a str, Score)>) {
    let mut positions = BTreeMap::<&str, Vec<usize>>::new();
    for (position, (workload, _)) in trace.iter().enumerate() {
        positions.entry(workload).or_default().push(position);
    }
    let mut sizes = vec![Amounts::default(); trace.len()];
    let mut scores = Vec::new();
    for (workload, mut positions) in positions {
        positions.sort_by_key(|position| trace[*position].1.at);
        let rows: Vec<Row> = positions.iter().map(|position| trace[*position].1).collect();
        let replayed = replay(&rows, settings);
        scores.push((workload, Score::of(&rows, &replayed, settings.min_history)));
        positions.into_iter().zip(replayed).for_each(|(position, size)| sizes[position] = size);
    }
    (sizes, scores)
}
