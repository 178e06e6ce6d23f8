//! The pieces of text that commands share: colours, tables, counts and ages. Names and messages come from the cluster,
//! so this module also makes them safe to put in a terminal or a spreadsheet.

mod columns;

use anstyle::{AnsiColor, Style};

use crate::base::schedule::Span;

pub use columns::{Cell, Table};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HEADING: Style = Style::new().bold();

/// Text from outside, made one line that cannot steer a terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A spreadsheet would run a cell that starts like a formula, even after white space.
pub fn as_text(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.into() }
}

/// Rows of cells as CSV. Text from outside must have been through [`as_text`].
pub fn sheet(rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A cell of a spreadsheet, which is empty for what is unknown.
pub fn number(value: Option<f64>) -> String {
    value.map(|value| ((value * 1000.0).round() / 1000.0 + 0.0).to_string()).unwrap_or_default()
}

pub fn styled(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", plain(text))
}

/// `1 pod` or `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", figure(number as f64, 0), if number == 1 { "" } else { "s" })
}

/// With commas between the thousands, if it has no decimals.
pub fn figure(number: f64, decimals: usize) -> String {
    let digits = format!("{number:.decimals$}");
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    if decimals == 0 { groups.collect::<Vec<_>>().join(",") } else { digits }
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
