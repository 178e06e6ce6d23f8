//! Renders what a backtest gives: the tables of scores, and the CSV file of sizes that `--sizes` asks for.

use std::path::Path;

use super::trace::Replayed;
use crate::api::policy::Profile;
use crate::base::quantity::Quantity;
use crate::base::resources::Amounts;
use crate::base::schedule::{Span, Time};
use crate::recommend::score::{Score, mean};
use crate::report::text::{as_text, plain};

/// Every workload's replay under one profile.
pub struct Scored<'a> {
    pub profile: Profile,
    pub replays: Vec<Replayed<'a>>,
}

type Column = (&'static str, fn(&Score) -> Option<f64>);

const COLUMNS: [Column; 11] = [
    ("unused_cores", |score| score.unused.cpu),
    ("unused_gib", |score| Some(score.unused.memory? / Quantity::GIB.units())),
    ("cpu_short", |score| score.cpu_short),
    ("cpu_depth", |score| score.cpu_depth),
    ("memory_overrun_days", |score| score.memory_overrun_days),
    ("resizes_per_day", |score| score.resizes_per_day),
    ("cpu_slack", |score| score.slack.cpu),
    ("memory_slack", |score| score.slack.memory),
    ("cores", |score| score.mean_request.cpu),
    ("gib", |score| Some(score.mean_request.memory? / Quantity::GIB.units())),
    ("replicas", |score| score.mean_replicas),
];
const NARROWEST_COLUMN: usize = 6;
const WIDEST_NAME: usize = 80;

const LEGEND: [&str; 3] = [
    "unused: the request less usage, on average. slack: the same in % of the request. cores, gib: the mean request.",
    "cpu_short: % of samples above the request. cpu_depth: % of usage that was above it.",
    "memory_overrun_days: % of days on which usage passed the request.",
];

impl Scored<'_> {
    pub fn name(&self) -> &'static str {
        match self.profile {
            Profile::Steady => "steady",
            Profile::Adaptive => "adaptive",
        }
    }

    fn means(&self) -> Vec<String> {
        let mean_of =
            |(_, figure): &Column| show(mean(self.replays.iter().filter_map(|replayed| figure(&replayed.score))));
        columns(&self.replays).iter().map(mean_of).collect()
    }
}

fn is_under_hpa(replays: &[Replayed<'_>]) -> bool {
    replays.iter().any(|replayed| replayed.score.mean_replicas.is_some())
}

/// The last is only for an HPA.
pub fn columns(replays: &[Replayed<'_>]) -> &'static [Column] {
    &COLUMNS[..COLUMNS.len() - usize::from(!is_under_hpa(replays))]
}

pub fn show(figure: Option<f64>) -> String {
    figure.map_or("-".into(), |figure| format!("{figure:.2}"))
}

/// Each profile's means over the workloads.
pub fn comparison(runs: &[Scored<'_>]) -> Vec<(String, Vec<String>)> {
    runs.iter().map(|run| (run.name().to_owned(), run.means())).collect()
}

/// Each workload's scores in the first of `runs`, and then all of those side by side.
pub fn tables(runs: &[Scored<'_>], warm_up: Span) -> String {
    let replays = &runs[0].replays;
    let columns = columns(replays);
    let heading =
        |first: &str| (first.to_owned(), columns.iter().map(|(name, _)| (*name).to_owned()).collect::<Vec<_>>());
    let mut lines = vec![heading("workload")];
    for Replayed { workload, score, .. } in replays {
        lines.push((
            workload.replace(char::is_control, " "),
            columns.iter().map(|(_, figure)| show(figure(score))).collect(),
        ));
    }
    if replays.len() > 1 {
        lines.push(("mean".into(), runs[0].means()));
    }
    if runs.len() > 1 {
        lines.extend([(String::new(), Vec::new()), heading("profile")]);
        lines.extend(comparison(runs));
    }
    let widest = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(WIDEST_NAME);
    let mut text = String::new();
    for (name, cells) in lines {
        let mut line = format!("{name:widest$}");
        for (cell, (heading, _)) in cells.iter().zip(columns) {
            line += &format!("  {cell:>0$}", heading.len().max(NARROWEST_COLUMN));
        }
        text += line.trim_end();
        text.push('\n');
    }
    format!("{text}\n{}\n", notes(replays, warm_up).join("\n"))
}

pub fn notes(replays: &[Replayed<'_>], warm_up: Span) -> Vec<String> {
    let mut notes = Vec::from(LEGEND.map(String::from));
    notes.push(format!("The first {warm_up} of each workload is warm-up, and is not scored."));
    if is_under_hpa(replays) {
        notes.push("Under the HPA, each figure is of replicas times request. replicas: their mean number.".into());
    }
    if replays.iter().any(|replayed| replayed.score == Score::default()) {
        notes.push(
            "A workload with no figures ends within it (try --min-history), or has rows over an hour apart.".into(),
        );
    }
    for (workload, leak) in replays.iter().filter_map(|replayed| Some((replayed.workload, replayed.leak?))) {
        notes.push(format!("MemoryLeak: the memory of {} grows by about {} a day.", plain(workload), leak.each_day()));
    }
    notes
}

pub fn write_sizes<'a>(path: &Path, sizes: impl Iterator<Item = (&'a str, Time, Amounts)>) -> csv::Result<()> {
    let mut writer = csv::Writer::from_path(path)?;
    writer.write_record(["workload", "time", "cpu", "memory"])?;
    let show = |request: Option<Quantity>| request.map(|request| request.units().to_string()).unwrap_or_default();
    for (workload, at, size) in sizes {
        writer.write_record([as_text(workload), at.0.to_string(), show(size.cpu), show(size.memory)])?;
    }
    Ok(writer.flush()?)
}
