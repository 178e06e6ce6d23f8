//! Everything that a command needs in order to print. Tables and documents go to standard output, and progress and
//! notices to standard error. The text itself is formatted by `report::text`.

mod sparkline;

use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use crate::report::text::{BAD, Cell, DOUBTFUL, GOOD, HEADING, Table, age, count, plain, styled};
pub use sparkline::sparkline;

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

/// Several clusters are read at once, and each gets a line of its own.
static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// One line on standard error.
pub fn notice(line: impl AsRef<str>) {
    SPINNERS.suspend(|| writeln!(std::io::stderr(), "{}", plain(line.as_ref())).ok());
}

/// A spinner on standard error, if that is a terminal. It goes away when it is dropped.
pub fn progress(message: impl Into<String>) -> ProgressBar {
    let bar =
        SPINNERS.add(ProgressBar::new_spinner()).with_message(message.into()).with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::default_spinner());
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// What the user typed to start this program, for advice that can be pasted. The kubectl plugin starts podfit under
/// its own name, and a copy of podfit or a link to it may have that name too.
pub fn program() -> &'static str {
    let path = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    if path.file_stem().is_some_and(|name| name == "kubectl-podfit") { "kubectl podfit" } else { "podfit" }
}
