//! Reads a usage file that has a row for each sample. An error names the line and the cause.

use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{anyhow, bail, ensure};
use csv::StringRecord;
use jiff::tz::TimeZone;

use super::cells::{self, Marks};
use super::records::{Header, about, bare, check_text};
use super::strays;
use super::text::{self, Text};
use super::trace::Trace;
use crate::base::resources::{PerResource, Resource};
use crate::recommend::replay::Row;

const COLUMNS: [&str; 4] = ["workload", "time", "cpu", "memory"];
const NEEDED: &str = "it needs the columns workload, time, cpu and memory";

pub fn read(path: &Path, zone: Option<&TimeZone>) -> anyhow::Result<Trace> {
    parse(&mut text::open(path)?, zone)
}

/// With where each of `COLUMNS` is.
fn find_header(text: Text<'_>) -> anyhow::Result<(Header, [usize; 4])> {
    let mut nearest = (0, Vec::from(COLUMNS));
    let found = Header::find(text, NEEDED, |header| {
        let missing: Vec<&str> = COLUMNS.into_iter().filter(|column| header.positions_of(column).is_empty()).collect();
        if missing.len() < nearest.1.len() {
            nearest = (header.line, missing);
        }
        nearest.1.is_empty()
    })?;
    let Some(header) = found else {
        return Err(match nearest {
            (0, _) => anyhow!("line 1: there is no header; {NEEDED}"),
            (line, missing) if missing == ["workload", "cpu", "memory"] => {
                anyhow!("line {line}: the header has only a time; pass Grafana's exports as --cpu FILE --memory FILE")
            }
            (line, missing) => anyhow!("line {line}: the header has no {}; {NEEDED}", missing.join(" or ")),
        });
    };
    if let Some(name) = COLUMNS.iter().find(|column| header.positions_of(column).len() > 1) {
        bail!("line {}: there are two {name} columns; remove one", header.line);
    }
    let positions = COLUMNS.map(|column| header.positions_of(column)[0]);
    Ok((header, positions))
}

pub fn parse(file: &mut (impl Read + Seek), zone: Option<&TimeZone>) -> anyhow::Result<Trace> {
    text::check_size(file)?;
    let (header, positions) = find_header(Text::from_start(file)?)?;

    // The last row may be the one that says how to read the first.
    let mut marks = Marks::default();
    header.for_each_record(Text::from_start(file)?, |record| {
        let amounts = positions[2..].iter().filter_map(|at| record.get(*at));
        marks = amounts.fold(marks, |marks, cell| marks.with(bare(cell)));
        Ok(())
    })?;

    let mut trace = Trace::default();
    header.for_each_record(Text::from_start(file)?, |record| match cells_of(&header, positions, record)? {
        Some(cells) => trace.push(cells[0], row(cells, zone, marks)?),
        None => Ok(()),
    })?;
    ensure!(trace.rows().next().is_some(), "it has a header and no rows");

    let stray_in = |workload| Some((workload, strays::find(trace.rows_of(workload).iter().map(|row| row.at))?));
    if let Some((workload, (stray, cause))) = trace.workloads().find_map(stray_in) {
        header.for_each_record(Text::from_start(file)?, |record| match cells_of(&header, positions, record)? {
            Some(cells) if cells[0] == workload && row(cells, zone, marks)?.at == stray => {
                Err(about("time", cells[1], &cause))
            }
            _ => Ok(()),
        })?;
    }
    Ok(trace)
}

/// The cells under `COLUMNS`, or nothing for the header again.
fn cells_of<'a>(
    header: &Header,
    positions: [usize; 4],
    record: &'a StringRecord,
) -> Result<Option<[&'a str; 4]>, String> {
    let cells = positions.map(|position| record.get(position).map_or("", bare));
    if cells[2].eq_ignore_ascii_case("cpu") {
        return Ok(None);
    }
    header.check_width(record, positions.into_iter().max().unwrap_or(0) + 1)?;
    Ok(Some(cells))
}

fn row([workload, time, cpu, memory]: [&str; 4], zone: Option<&TimeZone>, marks: Marks) -> Result<Row, String> {
    for (column, cell) in COLUMNS.into_iter().zip([workload, time, cpu, memory]) {
        check_text(column, cell)?;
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
    fn a_stray_time_is_refused_and_a_weekly_job_is_not() {
        let rows = |step: i64| (0..30).map(|n| format!("web,{},1,1\n", 1_767_225_600 + n * step)).collect::<String>();
        let error = |before: &str, after: &str| {
            trace(format!("workload,time,cpu,memory\n{before}{}{after}", rows(300)).as_bytes()).unwrap_err()
        };
        assert!(error("", "db,0,1,1\nweb,0,1,1\n").starts_with("line 33: time \"0\" is 20454 days before the rest"));
        assert!(error("web,1766000000,1,1\n", "").starts_with("line 2: time \"1766000000\" is 14 days before"));
        assert!(error("web,2100-01-01T00:00:00Z,1,1\n", "").contains("days after the rest"));
        assert!(trace(format!("workload,time,cpu,memory\n{}", rows(7 * 86_400)).as_bytes()).is_ok());
    }

    #[test]
    fn an_error_names_the_line_and_the_cause() {
        for (text, expected) in [
            ("", "it is empty"),
            ("web,1,2,3", "line 1: there is no header"),
            ("Title\nworkload,time,cpu,memory (MiB)", "line 2: the header has no memory"),
            ("Time,web-0,web-1", "line 1: the header has only a time; pass Grafana"),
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
