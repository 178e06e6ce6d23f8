//! The time that `podfit savings` adds up: all of it, the latest days, or a calendar month.

use anyhow::ensure;

use crate::api::ledger::{DAYS_KEPT, MONTHS_KEPT, start_of_month};
use crate::base::schedule::{Span, Time};
use crate::clock;

pub const DAY: Span = Span::days(1);

#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Add up only this many days in UTC, today included, such as 7d [default: all time]
    #[arg(long, value_name = "DAYS", value_parser = days)]
    since: Option<Span>,
    /// Add up only this calendar month in UTC: one such as 2026-11, or this, or last
    #[arg(long, value_name = "MONTH", value_parser = |text: &str| month(text, clock::now()), conflicts_with = "since")]
    month: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    AllTime,
    Since(Time),
    /// By its start.
    Month(Time),
}

impl PeriodFlags {
    pub fn period(&self, now: Time) -> Period {
        match (self.since, self.month) {
            (Some(span), _) => Period::Since(now.round_down(DAY) + DAY - span),
            (_, Some(start)) => Period::Month(start),
            _ => Period::AllTime,
        }
    }
}

impl Period {
    pub fn start(self) -> Option<Time> {
        match self {
            Self::AllTime => None,
            Self::Since(start) | Self::Month(start) => Some(start),
        }
    }

    pub fn end(self) -> Option<Time> {
        let Self::Month(start) = self else { return None };
        Some(start_of_month(start + Span::days(31)))
    }

    pub fn has(self, time: Time) -> bool {
        self.start().is_none_or(|start| start <= time) && self.end().is_none_or(|end| time < end)
    }

    /// As the end of a sentence.
    pub fn describe(self) -> String {
        match self {
            Self::AllTime => "in all".into(),
            Self::Since(start) => format!("since {start}"),
            Self::Month(start) => jiff::Timestamp::from(start).strftime("in %B %Y").to_string(),
        }
    }
}

fn days(text: &str) -> Result<Span, String> {
    let span = text.parse().ok().filter(|span: &Span| span.0 % DAY.0 == 0);
    span.filter(|span| (DAY..=Span::days(DAYS_KEPT)).contains(span))
        .ok_or_else(|| format!("write whole days from 1d to {DAYS_KEPT}d, or leave it out for all time"))
}

fn month(text: &str, now: Time) -> anyhow::Result<Time> {
    let kept = std::iter::successors(Some(start_of_month(now)), |start| Some(start_of_month(*start - DAY)));
    let kept: Vec<Time> = kept.take(MONTHS_KEPT).collect();
    let name = |start: Time| jiff::Timestamp::from(start).strftime("%Y-%m").to_string();
    let position = ["this", "last"].iter().position(|word| *word == text);
    let position = position.or(kept.iter().position(|start| name(*start) == text)).unwrap_or(MONTHS_KEPT);
    ensure!(
        position < MONTHS_KEPT,
        "write this, last, or one from {} to {}",
        name(kept[MONTHS_KEPT - 1]),
        name(kept[0])
    );
    Ok(kept[position])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_only_days_that_the_ledger_keeps() {
        assert_eq!([days("7d"), days("48h")], [Ok(Span::days(7)), Ok(Span::days(2))]);
        assert!(["0d", "36d", "90m", "7", "-1d"].into_iter().all(|text| days(text).is_err()));
    }

    #[test]
    fn a_month_is_one_that_the_ledger_keeps() {
        let now = Time::from("2024-03-31T23:00:00Z".parse::<jiff::Timestamp>().unwrap());
        let bounds =
            |text| month(text, now).map(|start| format!("{start} {}", Period::Month(start).end().unwrap())).ok();
        assert_eq!(bounds("last").unwrap(), "2024-02-01T00:00:00Z 2024-03-01T00:00:00Z");
        assert_eq!(bounds("2023-12").unwrap(), "2023-12-01T00:00:00Z 2024-01-01T00:00:00Z");
        assert_eq!(bounds("this"), bounds("2024-03"));
        assert!(["2024-04", "2023-02", "2024-13", "March", ""].into_iter().all(|text| bounds(text).is_none()));
    }
}
