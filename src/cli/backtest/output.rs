//! Renders what a backtest gives: the table of scores, and the CSV file of sizes that `--sizes` asks for.

use std::path::Path;

use super::trace::Replayed;
use crate::base::quantity::Quantity;
use crate::base::resources::Amounts;
use crate::base::schedule::{Span, Time};
use crate::recommend::score::{Score, mean};
use crate::report::text::as_text;

type Column = (&'static str, fn(&Score) -> Option<f64>);

const COLUMNS: [Column; 7] = [
    ("cpu_slack", |score| score.slack.cpu),
    ("cpu_short", |score| score.cpu_short),
    ("memory_slack", |score| score.slack.memory),
    ("memory_overrun_days", |score| score.memory_overrun_days),
    ("resizes_per_day", |score| score.resizes_per_day),
    ("cores", |score| score.mean_request.cpu),
    ("gib", |score| Some(score.mean_request.memory? / Quantity::GIB.units())),
];
const REPLICAS: Column = ("replicas", |score| score.mean_replicas);
const NARROWEST_COLUMN: usize = 6;

const LEGEND: &str = "\
slack: % of the request unused. cpu_short: % of samples above the request.
memory_overrun_days: % of days on which usage passed the request. cores, gib: the mean request.";

pub fn table(replays: &[Replayed<'_>], warm_up: Span) -> String {
    let show = |figure: Option<f64>| figure.map_or("-".into(), |figure| format!("{figure:.2}"));
    let is_under_hpa = replays.iter().any(|replayed| replayed.score.mean_replicas.is_some());
    let columns: Vec<Column> = COLUMNS.into_iter().chain(is_under_hpa.then_some(REPLICAS)).collect();
    let cells = |cell: &dyn Fn(&Column) -> String| columns.iter().map(cell).collect::<Vec<_>>();
    let mut lines = vec![("workload".to_owned(), cells(&|(name, _)| (*name).to_owned()))];
    for Replayed { workload, score, .. } in replays {
        lines.push((workload.replace(char::is_control, " "), cells(&|(_, figure)| show(figure(score)))));
    }
    if replays.len() > 1 {
        let means = cells(&|(_, figure)| show(mean(replays.iter().filter_map(|replayed| figure(&replayed.score)))));
        lines.push(("mean".into(), means));
    }
    let widest = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(80);
    let mut text = String::new();
    for (name, cells) in lines {
        text += &format!("{name:widest$}");
        for (cell, (heading, _)) in cells.iter().zip(&columns) {
            text += &format!("  {cell:>0$}", heading.len().max(NARROWEST_COLUMN));
        }
        text.push('\n');
    }
    text += &format!("\n{LEGEND}\nThe first {warm_up} of each workload is warm-up, and is not scored.\n");
    if is_under_hpa {
        text += "Under the HPA, each figure is of replicas times request. replicas: their mean number.\n";
    }
    if replays.iter().any(|replayed| replayed.score == Score::default()) {
        text += "A workload with no figures ends within it (try --min-history), or has rows over an hour apart.\n";
    }
    text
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
