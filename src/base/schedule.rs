//! Moments and lengths of time, in whole seconds as Kubernetes keeps them, and weekly windows. Nothing here reads the
//! clock: a caller passes the time in.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Seconds since the Unix epoch. Arithmetic saturates, since times arrive from outside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Timestamp", into = "Timestamp")]
pub struct Time(pub i64);

/// A length of time in seconds, written like `90s`, `5m`, `1h30m` or `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub i64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write one like 30s, 5m, 1h30m or 7d")]
pub struct BadSpan(String);

const UNITS: [(char, i64); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

impl Span {
    pub const fn seconds(count: i64) -> Self {
        Self(count)
    }

    pub const fn minutes(count: i64) -> Self {
        Self(count * 60)
    }

    pub const fn hours(count: i64) -> Self {
        Self(count * 3600)
    }

    pub const fn days(count: i64) -> Self {
        Self(count * 86_400)
    }

    /// Reads a flag that sets a timer.
    pub fn parse_interval(text: &str) -> Result<Self, String> {
        let span = text.parse::<Self>().map_err(|error| error.to_string())?;
        if (Self(1)..=Self::days(1)).contains(&span) { Ok(span) } else { Err("it must be between 1s and 1d".into()) }
    }

    /// This span doubled for each failure after the first, up to `longest`.
    pub fn backoff(self, failures: u32, longest: Self) -> Self {
        Self(self.0.saturating_mul(1 << failures.saturating_sub(1).min(30))).min(longest)
    }

    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_secs(self.0.max(0).unsigned_abs())
    }
}

impl Time {
    /// The multiple of `period` at or before this moment. For a day, that is midnight UTC.
    pub fn round_down(self, period: Span) -> Self {
        self - Span(self.0.rem_euclid(period.0))
    }

    /// The time from here to `until`, cut at the multiples of `period`: each period's start, and the time within it.
    pub fn slices(self, until: Self, period: Span) -> impl Iterator<Item = (Self, Span)> {
        let starts = std::iter::successors(Some(self.round_down(period)), move |start| Some(*start + period));
        let slices = starts.map(move |start| (start, until.min(start + period) - self.max(start)));
        slices.take_while(|(_, span)| span.0 > 0)
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_second())
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        Self::from_second(time.0.clamp(0, Self::MAX.as_second())).unwrap_or(Self::MAX)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from(*self).fmt(f)
    }
}

impl FromStr for Span {
    type Err = BadSpan;

    fn from_str(text: &str) -> Result<Self, BadSpan> {
        let part_seconds = |part: &str| {
            UNITS
                .iter()
                .find_map(|(suffix, unit)| Some(i64::from(part.strip_suffix(*suffix)?.parse::<u32>().ok()?) * unit))
        };
        let mut parts = text.split_inclusive(|c: char| !c.is_ascii_digit());
        let total = parts.try_fold(0i64, |total, part| total.checked_add(part_seconds(part)?));
        match total {
            Some(seconds) if !text.is_empty() => Ok(Self(seconds)),
            _ => Err(BadSpan(text.chars().take(40).collect())),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 <= 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (suffix, unit) in UNITS {
            if rest >= unit {
                write!(f, "{}{suffix}", rest / unit)?;
                rest %= unit;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Span {
    type Error = BadSpan;
    fn try_from(text: String) -> Result<Self, BadSpan> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32, "pattern": "^([0-9]{1,7}[smhd]){1,4}$"})
    }
}

/// A weekly stretch of local time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which the window opens. Absent: every day.
    #[schemars(length(min = 1, max = 7))]
    pub days: Option<Vec<Day>>,
    /// When it opens, as HH:MM.
    #[schemars(pattern("^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// When it closes, as HH:MM. A time that is not after start is on the next day.
    #[schemars(pattern("^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub end: String,
    /// An IANA time zone, such as Europe/Paris. Default: UTC.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl Window {
    pub fn check(&self) -> Result<(), String> {
        self.parse().map(drop)
    }

    fn parse(&self) -> Result<(TimeZone, civil::Time, civil::Time), String> {
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        let zone =
            TimeZone::get(name).map_err(|_| format!("{name:?} is not an IANA time zone such as Europe/Paris"))?;
        let time = |text: &String| text.parse().map_err(|_| format!("{text:?} is not a time such as 02:00"));
        Ok((zone, time(&self.start)?, time(&self.end)?))
    }

    /// `now` if the window is open, else when it next opens.
    pub fn next_open(&self, now: Time) -> Option<Time> {
        let (zone, start, end) = self.parse().ok()?;
        let yesterday = zone.to_datetime(now.into()).date().yesterday().ok()?;
        let opens_on = |date: &civil::Date| {
            self.days
                .as_ref()
                .is_none_or(|days| days.iter().any(|day| *day as i8 == date.weekday().to_monday_zero_offset()))
        };
        // A window can vanish into a change to summer time, so the search covers two weeks.
        yesterday.series(jiff::Span::new().days(1)).take(16).filter(opens_on).find_map(|date| {
            let last_day = if end > start { date } else { date.tomorrow().ok()? };
            let opens = Time::from(zone.to_timestamp(date.to_datetime(start)).ok()?).max(now);
            let closes = Time::from(zone.to_timestamp(last_day.to_datetime(end)).ok()?);
            (opens < closes).then_some(opens)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_and_print_in_all_four_units() {
        for (text, seconds) in [("0s", 0), ("45s", 45), ("1h30m", 5400), ("7d", 604_800)] {
            assert_eq!(text.parse(), Ok(Span(seconds)));
            assert_eq!(Span(seconds).to_string(), text);
        }
    }

    #[test]
    fn a_duration_needs_a_whole_number_and_a_unit() {
        for text in ["", "5", "m", "1.5h", "-1s", "+1s", "1w", "5ms", "99999999999999999999d", "1é"] {
            assert_eq!(text.parse::<Span>(), Err(BadSpan(text.into())));
        }
    }

    #[test]
    fn a_backoff_doubles_up_to_its_cap() {
        let after = |failures| Span::hours(1).backoff(failures, Span::days(1));
        assert_eq!([after(1), after(2), after(3), after(u32::MAX)], [1, 2, 4, 24].map(Span::hours));
    }

    fn next_open(days: &[Day], start: &str, end: &str, now: &str) -> String {
        let time_zone = Some("Europe/Paris".into());
        let window = Window { days: Some(days.to_vec()), start: start.into(), end: end.into(), time_zone };
        window.next_open(now.parse::<Timestamp>().unwrap().into()).unwrap().to_string()
    }

    #[test]
    fn a_window_opens_in_its_own_time_zone() {
        let weekend = |now| next_open(&[Day::Sat, Day::Sun], "02:00", "06:00", now);
        assert_eq!(weekend("2026-01-07T12:00:00Z"), "2026-01-10T01:00:00Z");
        assert_eq!(weekend("2026-07-08T12:00:00Z"), "2026-07-11T00:00:00Z");
        assert_eq!(weekend("2026-01-11T04:59:59Z"), "2026-01-11T04:59:59Z");
        assert_eq!(weekend("2026-01-11T05:00:00Z"), "2026-01-17T01:00:00Z");
    }

    #[test]
    fn a_window_runs_past_midnight_and_can_vanish_into_summer_time() {
        assert_eq!(next_open(&[Day::Fri], "22:00", "02:00", "2026-01-10T00:30:00Z"), "2026-01-10T00:30:00Z");
        assert_eq!(next_open(&[Day::Sun], "02:00", "03:00", "2026-03-28T12:00:00Z"), "2026-04-05T00:00:00Z");
    }

    #[test]
    fn a_time_beyond_the_calendar_still_prints() {
        assert!((Time(i64::MAX) + Span::days(1)).to_string().starts_with("9999-"));
    }
}
