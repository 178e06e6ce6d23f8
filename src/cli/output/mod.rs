//! What commands print: tables and documents on standard output, progress and notices on standard error.

mod sparkline;
mod table;

use std::io::Write;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::base::schedule::Span;

pub use sparkline::sparkline;
pub use table::{Cell, Table};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HEADING: Style = Style::new().bold();

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print more columns, or a document for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// A list as a document. It is an object, so that a later release can add to it.
#[derive(Serialize)]
pub struct List<'a, T> {
    pub items: &'a [T],
}

impl Output {
    pub fn format(&self) -> Option<Format> {
        self.output
    }

    /// Prints `document`, or else the text for people, whose argument says whether it should be wide.
    pub fn print(&self, document: &impl Serialize, for_people: impl FnOnce(bool) -> String) -> anyhow::Result<()> {
        match self.output {
            Some(Format::Json) => print(&json(document)?),
            Some(Format::Yaml) => print(&serde_saphyr::to_string(document)?),
            format => print_styled(&for_people(format == Some(Format::Wide))),
        }
    }
}

pub fn json(document: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(document)? + "\n")
}

/// The reader has seen enough. It ends the command, quietly and with success.
#[derive(Debug, thiserror::Error)]
#[error("the reader has closed the pipe")]
pub struct ClosedPipe;

/// Prints `text` byte for byte.
pub fn print(text: &str) -> anyhow::Result<()> {
    write(std::io::stdout().lock(), text)
}

/// Prints `text` with its colours, unless NO_COLOR is set or the reader is no terminal.
pub fn print_styled(text: &str) -> anyhow::Result<()> {
    write(anstream::stdout().lock(), text)
}

fn write(mut stream: impl Write, text: &str) -> anyhow::Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        outcome => Ok(outcome?),
    }
}

/// One line on standard error.
pub fn notice(line: impl AsRef<str>) {
    writeln!(std::io::stderr(), "{}", plain(line.as_ref())).ok();
}

/// Text from outside, made one line that cannot steer a terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A spreadsheet would run a cell that starts like a formula, even after white space.
pub fn as_text(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.into() }
}

pub fn styled(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", plain(text))
}

/// A spinner on standard error, if that is a terminal. It goes away when it is dropped.
pub fn progress(message: impl Into<String>) -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message(message.into()).with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::default_spinner());
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// What the user typed to start this program, for advice that can be pasted.
pub fn program() -> &'static str {
    let path = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    if path.file_stem().is_some_and(|name| name == "kubectl-podfit") { "kubectl podfit" } else { "podfit" }
}

/// `1 pod` or `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A span in its two largest units, like `3d4h`.
pub fn age(span: Span) -> String {
    let units = [Span::days(1), Span::hours(1), Span::minutes(1), Span::seconds(1)];
    let smaller = units.array_windows().find(|[larger, _]| span >= *larger).map_or(1, |[_, smaller]| smaller.0);
    Span(span.0 - span.0 % smaller).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_at_most_two_units() {
        assert_eq!([-5, 59, 61, 3661, 90_061].map(Span).map(age), ["0s", "59s", "1m1s", "1h1m", "1d1h"]);
    }
}
