//! Reads a usage file as people save it. It may have title lines above its header, and use any of the usual delimiters.
//! An error names the line and the cause.

use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{anyhow, bail, ensure};
use csv::{ByteRecord, StringRecord};
use jiff::tz::TimeZone;

use super::cells::{self, Marks};
use super::text::{self, Text};
use super::trace::Trace;
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::recommend::replay::Row;

const COLUMNS: [&str; 4] = ["workload", "time", "cpu", "memory"];
const DELIMITERS: [u8; 4] = *b",;\t|";
const MOST_TITLE_LINES: u64 = 100;

pub fn read(path: &Path, zone: Option<&TimeZone>) -> anyhow::Result<Trace> {
    let trace = parse(&mut text::open(path)?, zone)?;
    let peak = trace.rows().filter_map(|row| row.usage.memory).reduce(f64::max);
    if peak.is_some_and(|peak| peak < Quantity::MIB.units()) {
        eprintln!("podfit: warning: all memory is under 1Mi; a plain number is bytes, so write 512Mi and not 512");
    }
    Ok(trace)
}

fn csv_reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

fn next_line(text: &mut BufReader<Text<'_>>, number: u64) -> anyhow::Result<String> {
    let mut line = Vec::new();
    text.get_mut().begin_row();
    text.read_until(b'\n', &mut line).map_err(|error| anyhow!("line {number}: {error}"))?;
    Ok(String::from_utf8_lossy(&line).into_owned())
}

struct Header {
    delimiter: u8,
    /// Where each of `COLUMNS` is.
    positions: [usize; 4],
    width: usize,
    line: u64,
}

impl Header {
    fn find(text: Text<'_>) -> anyhow::Result<Self> {
        let (mut text, mut nearest, mut is_blank) = (BufReader::new(text), None, true);
        for number in 1..=MOST_TITLE_LINES {
            let line = next_line(&mut text, number)?;
            is_blank &= line.trim().is_empty();
            for delimiter in DELIMITERS {
                let Some(Ok(names)) = csv_reader(line.as_bytes(), delimiter).into_records().next() else { continue };
                let found = COLUMNS.map(|column| positions_of(column, &names));
                let missing: Vec<&str> =
                    COLUMNS.into_iter().zip(&found).filter(|(_, at)| at.is_empty()).map(|(name, _)| name).collect();
                if missing.is_empty() {
                    if let Some((name, _)) = COLUMNS.iter().zip(&found).find(|(_, at)| at.len() > 1) {
                        bail!("line {number}: there are two {name} columns; remove one");
                    }
                    return Ok(Self { delimiter, positions: found.map(|at| at[0]), width: names.len(), line: number });
                }
                if missing.len() < nearest.as_ref().map_or(COLUMNS.len(), |(_, fewest): &(_, Vec<_>)| fewest.len()) {
                    nearest = Some((number, missing));
                }
            }
        }
        let needed = "it needs the columns workload, time, cpu and memory";
        Err(match nearest {
            Some((number, missing)) => anyhow!("line {number}: the header has no {}; {needed}", missing.join(" or ")),
            None if is_blank && text.fill_buf()?.is_empty() => anyhow!("it is empty; {needed}"),
            None => anyhow!("line 1: there is no header; {needed}"),
        })
    }

    /// Hands over each record below the header. An error from `take` gets the number of the record's first line.
    fn for_each_record(
        &self,
        text: Text<'_>,
        mut take: impl FnMut(&StringRecord) -> Result<(), String>,
    ) -> anyhow::Result<()> {
        let mut text = BufReader::new(text);
        for number in 1..=self.line {
            next_line(&mut text, number)?;
        }
        let (mut reader, mut bytes) = (csv_reader(text, self.delimiter), ByteRecord::new());
        loop {
            let next_line = self.line + reader.position().line();
            reader.get_mut().get_mut().begin_row();
            if !reader.read_byte_record(&mut bytes).map_err(|error| anyhow!("line {next_line}: {error}"))? {
                return Ok(());
            }
            let record = StringRecord::from_byte_record_lossy(bytes);
            if let Err(cause) = take(&record) {
                // A record's own position is that of the blank lines before it, so this counts back from its end.
                let lines = 1 + record.as_slice().matches('\n').count() as u64;
                bail!("line {}: {cause}", next_line.max((self.line + reader.position().line()).saturating_sub(lines)));
            }
            bytes = record.into_byte_record();
        }
    }

    /// The cells under `COLUMNS`, or nothing for a blank row, a comment or the header again.
    fn cells<'a>(&self, record: &'a StringRecord) -> Result<Option<[&'a str; 4]>, String> {
        let cell = |position| record.get(position).map(bare);
        let is_comment = cell(0).is_some_and(|first| first.starts_with('#')) && record.len() < self.width;
        if is_comment || record.iter().all(|cell| bare(cell).is_empty()) {
            return Ok(None);
        }
        let has_extra = record.iter().skip(self.width).any(|cell| !bare(cell).is_empty());
        match self.positions.map(cell) {
            [_, _, Some(cpu), _] if cpu.eq_ignore_ascii_case("cpu") => Ok(None),
            [Some(workload), Some(time), Some(cpu), Some(memory)] if !has_extra => {
                Ok(Some([workload, time, cpu, memory]))
            }
            _ => Err(format!("it has {} cells, and the header has {}", record.len(), self.width)),
        }
    }
}

/// A space before an opening quote keeps the quotes in the cell.
fn bare(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

fn positions_of(column: &str, names: &StringRecord) -> Vec<usize> {
    names.iter().enumerate().filter(|(_, name)| bare(name).eq_ignore_ascii_case(column)).map(|(at, _)| at).collect()
}

pub fn parse(file: &mut (impl Read + Seek), zone: Option<&TimeZone>) -> anyhow::Result<Trace> {
    text::check_size(file)?;
    let header = Header::find(Text::from_start(file)?)?;

    // The last row may be the one that says how to read the first.
    let mut marks = Marks::default();
    header.for_each_record(Text::from_start(file)?, |record| {
        let amounts = header.positions[2..].iter().filter_map(|at| record.get(*at));
        marks = amounts.fold(marks, |marks, cell| marks.with(bare(cell)));
        Ok(())
    })?;

    let mut trace = Trace::default();
    header.for_each_record(Text::from_start(file)?, |record| match header.cells(record)? {
        Some(cells) => trace.push(cells[0], row(cells, zone, marks)?),
        None => Ok(()),
    })?;
    ensure!(trace.rows().next().is_some(), "it has a header and no rows");
    Ok(trace)
}

fn row([workload, time, cpu, memory]: [&str; 4], zone: Option<&TimeZone>, marks: Marks) -> Result<Row, String> {
    let about =
        |column: &str, cell: &str, cause| format!("{column} {:?} {cause}", cell.chars().take(40).collect::<String>());
    // Two names that differ only in invalid bytes would otherwise be replayed as one workload.
    for (column, cell) in COLUMNS.into_iter().zip([workload, time, cpu, memory]) {
        if cell.contains(char::REPLACEMENT_CHARACTER) {
            return Err(about(column, cell, "is not valid UTF-8; save the file as CSV UTF-8"));
        }
    }
    if workload.is_empty() || workload.contains('\n') {
        return Err(about("workload", workload, "is empty, or has a quote that is not closed"));
    }
    let at = cells::time(time, zone, marks).map_err(|cause| about("time", time, cause))?;
    let usage = PerResource::try_from_fn(|resource| {
        let cell = if resource == Resource::Cpu { cpu } else { memory };
        cells::amount(cell, resource, marks).map_err(|cause| about(resource.name(), cell, cause))
    })?;
    Ok(Row { at, usage })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::schedule::Time;

    fn trace(bytes: &[u8]) -> Result<Trace, String> {
        parse(&mut std::io::Cursor::new(bytes), None).map_err(|error| error.to_string())
    }

    #[test]
    fn every_way_of_saving_a_file_gives_the_same_rows() {
        let mut expected = Trace::default();
        for (at, cpu) in [(1_767_225_600, Some(0.5)), (1_767_225_900, None)] {
            expected.push("café", Row { at: Time(at), usage: PerResource { cpu, memory: Some(2048.0) } }).unwrap();
        }
        let plain = "workload,time,cpu,memory\ncafé,1767225600,0.5,2048\ncafé,1767225900,,2048\n";
        let spreadsheet = "\u{feff}\"Usage; January\r\n;;;;\r\nMemory;Note;CPU ;TIME;Workload\r\n\
            2Ki;\"a;b\";0,5;2026-01-01T00:00:00Z;café\r\n\r\n;;;;\r\n2048;;NaN;1767225900;café;\r\n";
        let joined = "workload,time,cpu,memory\rcafé,1767225600,500m,2048\r# part two\r\
            workload,time,cpu,memory\r \"café\", 1767225900, , 2048";
        let utf_16 = "\u{feff}"
            .encode_utf16()
            .chain(plain.replace(',', "\t").encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect();
        let title_in_windows_1252 = [b"Donn\xe9es\n", plain.as_bytes()].concat();
        for bytes in [plain.into(), spreadsheet.into(), joined.into(), utf_16, title_in_windows_1252] {
            assert_eq!(trace(&bytes).as_ref(), Ok(&expected));
        }
    }

    #[test]
    fn invalid_bytes_are_refused_only_in_a_cell_that_is_read() {
        let with_row = |row: &[u8]| trace(&[b"workload,time,cpu,memory,note\n", row].concat());
        assert_eq!(with_row(b"web,1,1,1,caf\xe9").unwrap(), with_row(b"web,1,1,1,").unwrap());
        assert_eq!(
            with_row(b"caf\xe9,1,1,1,").unwrap_err(),
            "line 2: workload \"caf\u{fffd}\" is not valid UTF-8; save the file as CSV UTF-8"
        );
        assert!(with_row(b"web,1,1,1\xa0024,").unwrap_err().contains("is not valid UTF-8"));
    }

    #[test]
    fn an_error_names_the_line_and_the_cause() {
        for (text, expected) in [
            ("", "it is empty"),
            ("web,1,2,3", "line 1: there is no header"),
            ("Title\nworkload,time,cpu,memory (MiB)", "line 2: the header has no memory"),
            ("workload,time,cpu,CPU,memory", "line 1: there are two cpu columns"),
            ("workload,time,cpu,memory\n\n", "it has a header and no rows"),
            ("Title\nworkload,time,cpu,memory\nweb,1,1,1\n\n\nweb,2,0,5,1", "line 6: it has 5 cells"),
            ("workload,time,cpu,memory\r\nweb,1,1,1\r\nweb,2", "line 3: it has 2 cells"),
            ("workload,time,cpu,memory,note\n\nweb,1,x,1,\"a\nb\"\nweb,2,1,1,", "line 3: cpu \"x\""),
            ("workload,time,cpu,memory\n,1,1,1", "line 2: workload \"\" is empty"),
            ("workload,time,cpu,memory\nweb,01/02/2026,1,1", "line 2: time \"01/02/2026\" is not a time"),
            ("workload;time;cpu;memory\nweb;1;1,250;1", "line 2: cpu \"1,250\" could have a decimal mark"),
        ] {
            let error = trace(text.as_bytes()).unwrap_err();
            assert!(error.starts_with(expected), "{text:?} gave {error}");
        }
    }
}
