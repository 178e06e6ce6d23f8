//! Reads Grafana's exports: one file for each resource, with a column of times and then one for each series. Cells are as the
//! panel shows them, such as `412 MiB`, or else plain numbers.

use std::collections::HashMap;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, ensure};
use jiff::tz::TimeZone;

use super::cells::{self, Marks};
use super::records::{Header, about, bare, check_text};
use super::strays;
use super::text::{self, MOST_LINES, Text};
use super::trace::Trace;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Time;
use crate::recommend::replay::Row;
use crate::usage::history::workload_of_pod;

const NEEDED: &str = "it needs a column Time, and then one for each pod";
/// Grafana's units for bytes, and its short form for large numbers, each with the suffix of a quantity.
const UNITS: [(&str, &str); 8] =
    [("kB", "k"), ("MB", "M"), ("GB", "G"), ("TB", "T"), ("B", ""), ("K", "k"), ("Mil", "M"), ("Bil", "G")];

/// The cells of both files so far.
#[derive(Default)]
struct Export {
    /// The number of each series, which is a workload and one of its pods.
    numbers: HashMap<(String, String), u32>,
    cells: Vec<(u32, Row)>,
}

/// Grafana writes the browser's time, and no zone. Only the days' ends depend on that, so it is taken as UTC by default.
pub fn read(files: PerResource<Option<&Path>>, zone: Option<&TimeZone>) -> anyhow::Result<Trace> {
    let mut export = Export::default();
    for resource in Resource::ALL {
        if let Some(path) = files[resource] {
            let outcome = text::open(path).and_then(|mut file| export.add(&mut file, resource, zone));
            outcome.with_context(|| format!("cannot read {}", path.display()))?;
        }
    }
    export.into_trace()
}

impl Export {
    fn add(
        &mut self,
        file: &mut (impl Read + Seek),
        resource: Resource,
        zone: Option<&TimeZone>,
    ) -> anyhow::Result<()> {
        text::check_size(file)?;
        let is_header = |header: &Header| header.names.len() > 1 && header.positions_of("time") == [0];
        let header = Header::find(Text::from_start(file)?, NEEDED, is_header)?;
        let header = header.with_context(|| format!("line 1: there is no header; {NEEDED}"))?;
        let numbers = self.number_columns(&header).map_err(|cause| anyhow::anyhow!("line {}: {cause}", header.line))?;

        // The last row may be the one that says how to read the first.
        let mut marks = Marks::default();
        header.for_each_record(Text::from_start(file)?, |record| {
            marks = record.iter().skip(1).fold(marks, |marks, cell| marks.with(bare(cell)));
            Ok(())
        })?;

        let (utc, earlier_cells) = (TimeZone::UTC, self.cells.len());
        let mut times = Vec::new();
        header.for_each_record(Text::from_start(file)?, |record| {
            header.check_width(record, 1)?;
            let at = time_of(record, zone.unwrap_or(&utc), marks)?;
            times.push(at);
            for (number, cell) in numbers.iter().zip(record.iter().skip(1).map(bare)) {
                let Some(amount) = amount(cell, resource, marks)? else { continue };
                if self.cells.len() == MOST_LINES {
                    return Err(format!("there are more than {MOST_LINES} values; export fewer pods"));
                }
                let usage = PerResource::from_fn(|own| (own == resource).then_some(amount));
                self.cells.push((*number, Row { at, usage }));
            }
            Ok(())
        })?;
        ensure!(self.cells.len() > earlier_cells, "it has a header and no values");
        if let Some((stray, cause)) = strays::find(times.into_iter()) {
            header.for_each_record(Text::from_start(file)?, |record| {
                let is_stray = time_of(record, zone.unwrap_or(&utc), marks)? == stray;
                if is_stray { Err(about("time", &record[0], &cause)) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    fn number_columns(&mut self, header: &Header) -> Result<Vec<u32>, String> {
        // A container that has restarted has several series with one number, of which the highest counts.
        let mut numbers = Vec::new();
        for name in header.names.iter().skip(1).map(bare) {
            check_text("column", name)?;
            let next = self.numbers.len() as u32;
            numbers.push(*self.numbers.entry(series(name)).or_insert(next));
        }
        Ok(numbers)
    }

    /// Joins the CPU and the memory of one series at one time into one row.
    fn into_trace(mut self) -> anyhow::Result<Trace> {
        let workloads: HashMap<u32, &str> = self.numbers.iter().map(|((name, _), number)| (*number, &**name)).collect();
        self.cells.sort_by_key(|(number, row)| (row.at, *number));
        let mut trace = Trace::default();
        for cells in self.cells.chunk_by(|a, b| (a.0, a.1.at) == (b.0, b.1.at)) {
            let most = |resource| cells.iter().filter_map(|(_, row)| row.usage[resource]).reduce(f64::max);
            let (number, first) = cells[0];
            trace
                .push(workloads[&number], Row { usage: PerResource::from_fn(most), ..first })
                .map_err(anyhow::Error::msg)?;
        }
        Ok(trace)
    }
}

fn time_of(record: &csv::StringRecord, zone: &TimeZone, marks: Marks) -> Result<Time, String> {
    let cell = bare(&record[0]);
    cells::time(cell, Some(zone), marks).map_err(|cause| about("time", cell, cause))
}

/// The workload and the pod that a legend stands for. It is a pod's name, a set of labels, or any text of the user's own.
fn series(legend: &str) -> (String, String) {
    let label = |name: &str| {
        let mut pairs = legend.split(['{', ',', '}']).filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value.trim_matches('"'))
    };
    let Some(pod) = label("pod") else { return (workload_of_pod(legend).into(), legend.into()) };
    let parts = [label("namespace"), Some(workload_of_pod(pod)), label("container")];
    (parts.into_iter().flatten().collect::<Vec<_>>().join("/"), pod.into())
}

fn amount(cell: &str, resource: Resource, marks: Marks) -> Result<Option<f64>, String> {
    if cell == "undefined" {
        return Ok(None);
    }
    let (number, unit) = cell.rsplit_once(char::is_whitespace).unwrap_or((cell, ""));
    let suffix = UNITS.iter().find(|(shown, _)| *shown == unit && resource == Resource::Memory);
    let text = suffix.map_or(cell.into(), |(_, suffix)| format!("{number}{suffix}"));
    cells::amount(&text, resource, marks).map_err(|cause| about(resource.name(), cell, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(cpu: &str, memory: &str) -> Result<Trace, String> {
        let mut export = Export::default();
        for (text, resource) in [(cpu, Resource::Cpu), (memory, Resource::Memory)] {
            export.add(&mut std::io::Cursor::new(text), resource, None).map_err(|error| error.to_string())?;
        }
        Ok(export.into_trace().unwrap())
    }

    const CPU: &str = "\"Time\",\"web-7d9f8c6b5d-x2k4p\",\"web-7d9f8c6b5d-bbbbb\"\n\
        2026-01-01 00:00:00,0.250,\n2026-01-01 00:05:00,0.500,0.125\n";

    #[test]
    fn every_form_of_an_export_gives_the_same_rows() {
        let mut expected = Trace::default();
        for (at, cores, bytes) in [(0, 0.25, 2_048_000.0), (300, 0.5, 0.0), (300, 0.125, 1_024_000.0)] {
            let usage = PerResource { cpu: Some(cores), memory: Some(bytes) };
            expected.push("web", Row { at: Time(1_767_225_600 + at), usage }).unwrap();
        }
        let names = "web-7d9f8c6b5d-bbbbb,web-7d9f8c6b5d-x2k4p";
        let labels = r#""{pod=""web-7d9f8c6b5d-bbbbb""}","memory{id=""/a"", pod=""web-7d9f8c6b5d-x2k4p""}""#;
        for memory in [
            format!("Time,{names}\n2026-01-01 00:00:00,,2000 KiB\n2026-01-01 00:05:00,1000 KiB,0 B\n"),
            format!("\u{feff}sep=,\r\nTime,{names}\r\n1767225600000,undefined,2048000\r\n1767225900000,1024000,0"),
            format!("Time,{labels}\n2026-01-01 00:05:00,1024 kB,0\n2026-01-01 00:00:00,NaN,2.048 Mil\n"),
        ] {
            assert_eq!(trace(CPU, &memory).as_ref(), Ok(&expected), "{memory}");
        }
    }

    #[test]
    fn a_legend_names_its_workload() {
        for (legend, expected) in [
            ("db-0", "db"),
            ("node-exporter-x2k4p", "node-exporter"),
            ("report-29453760-x2k4p", "report"),
            ("Memory (WSS)", "Memory (WSS)"),
            (r#"{container="app", namespace="shop", pod="db-12"}"#, "shop/db/app"),
        ] {
            assert_eq!(series(legend).0, expected);
        }
    }

    #[test]
    fn an_error_names_the_line_and_the_cause() {
        let slots: String = (0..20).map(|slot| format!("{},1\n", 1_767_225_600 + slot * 300)).collect();
        for (memory, expected) in [
            ("workload,time,cpu,memory\n", "line 1: there is no header"),
            ("Time,web\n1767225600,\n", "it has a header and no values"),
            ("Time,web\n1767225600,45%\n", "line 2: memory \"45%\" is not an amount of memory"),
            ("Time,web\n1767225600,1,2\n", "line 2: it has 3 cells"),
            (&format!("Time,web\n{slots}0,1\n"), "line 22: time \"0\" is 20454 days before the rest"),
        ] {
            let error = trace(CPU, memory).unwrap_err();
            assert!(error.starts_with(expected), "{memory:?} gave {error}");
        }
    }
}
