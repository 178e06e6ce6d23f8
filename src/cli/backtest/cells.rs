//! Reads the times and amounts in a usage file's cells. A cell that could mean two things is refused. Each error is the
//! end of a sentence, which the caller starts with the cell's text.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::base::quantity::Quantity;
use crate::base::resources::Resource;
use crate::base::schedule::Time;

const GAPS: [&str; 8] = ["", "-", "nan", "null", "none", "na", "n/a", "#n/a"];
/// The year 2200.
const LATEST: f64 = 7_258_118_400.0;
/// A spreadsheet counts days from 1900.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 30_000.0..80_000.0;
const DIGITS_OF_A_TIME: usize = 10;

/// The decimal marks that a file is seen to use. They settle whether `1,234` is about one or about a thousand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    point: bool,
    comma: bool,
}

impl Marks {
    pub fn with(self, cell: &str) -> Self {
        let mark = decimal_mark(cell);
        Self { point: self.point || mark == Some('.'), comma: self.comma || mark == Some(',') }
    }

    /// The number with a decimal point and no grouping.
    fn plain(self, cell: &str) -> Result<String, &'static str> {
        let mark = match (decimal_mark(cell), self.point, self.comma) {
            (Some(mark), ..) => mark,
            (None, true, false) => '.',
            (None, false, true) => ',',
            (None, _, has_comma) if !(cell.contains(',') || has_comma && cell.contains('.')) => '.',
            _ => return Err("could have a decimal mark or a thousands separator; write it with no separator"),
        };
        let end = cell.find(|c: char| c == mark || c.is_alphabetic()).unwrap_or(cell.len());
        let (whole, rest) = (cell[..end].trim_end(), &cell[end..]);
        let groups: Vec<&str> = whole.split(|c: char| ".,'’".contains(c) || c.is_whitespace()).collect();
        if groups[1..].iter().any(|group| group.len() != 3) {
            return Err("is not a number");
        }
        Ok(groups.concat() + &rest.replacen(mark, ".", 1).replace(char::is_whitespace, ""))
    }
}

/// The decimal mark that this cell alone proves.
fn decimal_mark(cell: &str) -> Option<char> {
    let (before, after) = cell.rsplit_once(['.', ','])?;
    let (last, other) = if cell[before.len()..].starts_with('.') { ('.', ',') } else { (',', '.') };
    if before.contains(last) {
        return Some(other);
    }
    let decimals = after.bytes().take_while(u8::is_ascii_digit).count();
    let could_group = decimals == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
    (!could_group).then_some(last)
}

/// Cores or bytes, or nothing for a gap.
pub fn amount(cell: &str, resource: Resource, marks: Marks) -> Result<Option<f64>, &'static str> {
    if !cell.starts_with(|c: char| c.is_ascii_digit()) && GAPS.iter().any(|gap| cell.eq_ignore_ascii_case(gap)) {
        return Ok(None);
    }
    let as_written = if marks.comma { None } else { cell.parse::<f64>().ok() };
    let amount = match as_written {
        Some(amount) => amount,
        None => quantity(&marks.plain(cell)?, resource)?,
    };
    match amount {
        _ if amount < 0.0 => Err("is negative"),
        _ if amount <= Quantity::LARGEST.units() => Ok(Some(amount)),
        _ => Err("is out of range"),
    }
}

fn quantity(text: &str, resource: Resource) -> Result<f64, &'static str> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    let text = if text.ends_with("iB") { &text[..text.len() - 1] } else { text };
    let is_fraction = text.ends_with(['m', 'u', 'n']);
    match (resource, text.parse::<Quantity>().map(Quantity::units)) {
        (Resource::Cpu, Ok(cores)) if is_fraction => Ok(cores),
        (Resource::Cpu, _) => Err("is not an amount of CPU; write one like 0.25 or 250m"),
        // Kubernetes itself prints large amounts in thousandths of a byte.
        (Resource::Memory, Ok(bytes)) if is_fraction && bytes < 1024.0 => {
            Err("is in thousandths of a byte; write Mi or M")
        }
        (Resource::Memory, Ok(bytes)) => Ok(bytes),
        (Resource::Memory, Err(_)) => Err("is not an amount of memory; write one like 536870912, 512Mi or 537M"),
    }
}

pub fn time(cell: &str, zone: Option<&TimeZone>, marks: Marks) -> Result<Time, &'static str> {
    if let Some(number) = cell.parse().ok().or_else(|| marks.plain(cell).ok()?.parse().ok()) {
        return unix_time(cell, number);
    }
    let text = cell.strip_suffix("UTC").map_or(cell.into(), |rest| format!("{}Z", rest.trim_end()));
    let timestamp = match (text.parse::<Timestamp>(), text.parse::<DateTime>(), zone) {
        (Ok(timestamp), ..) => timestamp,
        (_, Ok(local), Some(zone)) => zone
            .to_ambiguous_timestamp(local)
            .unambiguous()
            .map_err(|_| "happens twice or never in that time zone; write it with its offset")?,
        (_, Ok(_), None) => return Err("has no time zone; end it with Z or an offset, or pass --time-zone"),
        _ => return Err("is not a time; write Unix seconds, or RFC 3339 like 2026-01-31T12:00:00Z"),
    };
    if (0..LATEST as i64).contains(&timestamp.as_second()) { Ok(timestamp.into()) } else { Err("is out of range") }
}

/// In seconds, or thousandths, millionths or billionths of one, which their size tells apart.
fn unix_time(cell: &str, number: f64) -> Result<Time, &'static str> {
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    if cell.split_once(['e', 'E']).is_some_and(|(mantissa, _)| digits(mantissa) < DIGITS_OF_A_TIME) {
        return Err("has lost digits to scientific notation; save the column as whole numbers");
    }
    if SPREADSHEET_DAYS.contains(&number) && number.fract() != 0.0 {
        return Err("looks like a spreadsheet's day number; write Unix seconds or RFC 3339");
    }
    let fractions = [1e3, 1e6, 1e9].into_iter().map(|unit| number / unit).filter(|seconds| *seconds >= 1e8);
    let seconds = [number].into_iter().chain(fractions).find(|seconds| (0.0..LATEST).contains(seconds));
    seconds.map(|seconds| Time(seconds as i64)).ok_or("is out of range")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cell: &str, resource: Resource, elsewhere: &str) -> Result<Option<f64>, &'static str> {
        amount(cell, resource, Marks::default().with(elsewhere).with(cell))
    }

    #[test]
    fn amounts_are_plain_numbers_or_quantities() {
        for (cell, cores) in [("0.25", 0.25), ("250m", 0.25), ("0,25", 0.25), ("250000000n", 0.25), ("1.250", 1.25)] {
            assert_eq!(read(cell, Resource::Cpu, ""), Ok(Some(cores)), "{cell}");
        }
        for cell in ["1572864", "1.5Mi", "1,5 MiB", "1,572,864", "1.572.864,0", "1 572 864", "1.572864E+06"] {
            assert_eq!(read(cell, Resource::Memory, ""), Ok(Some(1_572_864.0)), "{cell}");
        }
        assert_eq!(["", "NaN", "N/A"].map(|cell| read(cell, Resource::Cpu, "")), [Ok(None); 3]);
    }

    #[test]
    fn the_rest_of_the_file_settles_a_lone_separator() {
        assert_eq!(read("1,250", Resource::Cpu, "0,5"), Ok(Some(1.25)));
        assert_eq!(read("1,250", Resource::Memory, "0.5"), Ok(Some(1250.0)));
        assert_eq!(read("1.250", Resource::Memory, "0,5"), Ok(Some(1250.0)));
        assert!(read("1,250", Resource::Cpu, "2").unwrap_err().contains("thousands separator"));
    }

    #[test]
    fn amounts_that_cannot_be_meant_are_refused() {
        for cell in ["-1", "inf", "1e400", "512Mi", "25%", "1.2.3", "1 2", "é", "1,,"] {
            assert!(read(cell, Resource::Cpu, "").is_err(), "{cell}");
        }
        for cell in ["256m", "512MB", "100E", "-5Mi"] {
            assert!(read(cell, Resource::Memory, "").is_err(), "{cell}");
        }
    }

    #[test]
    fn times_are_unix_or_rfc_3339() {
        let paris = TimeZone::get("Europe/Paris").unwrap();
        for cell in [
            "1767225600",
            "1767225600.5",
            "1767225600000",
            "1,767,225,600",
            "2026-01-01T00:00:00Z",
            "2026-01-01 02:00:00+02:00",
            "2026-01-01 00:00:00 UTC",
            "2026-01-01 01:00",
        ] {
            assert_eq!(time(cell, Some(&paris), Marks::default()), Ok(Time(1_767_225_600)), "{cell}");
        }
        for cell in ["", "01/02/2026 10:00", "1.77E+09", "46023.5", "20260101000000", "-5", "nan", "2026-10-25 02:30"] {
            assert!(time(cell, Some(&paris), Marks::default()).is_err(), "{cell}");
        }
        assert!(time("2026-01-01 01:00", None, Marks::default()).unwrap_err().contains("--time-zone"));
    }
}
