//! The records of a CSV file as people save it. It may have title lines above its header, and use any of the usual delimiters.

use std::io::{BufRead, BufReader, Read};

use anyhow::{anyhow, bail};
use csv::{ByteRecord, StringRecord};

use super::text::Text;

const DELIMITERS: [u8; 4] = *b",;\t|";
const MOST_TITLE_LINES: u64 = 100;

/// One line, as one delimiter splits it.
pub struct Header {
    pub names: StringRecord,
    pub line: u64,
    delimiter: u8,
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

impl Header {
    /// The first that `is_header`. `needed` ends the error for a file that is empty.
    pub fn find(
        text: Text<'_>,
        needed: &str,
        mut is_header: impl FnMut(&Self) -> bool,
    ) -> anyhow::Result<Option<Self>> {
        let (mut text, mut is_blank) = (BufReader::new(text), true);
        for number in 1..=MOST_TITLE_LINES {
            let line = next_line(&mut text, number)?;
            is_blank &= line.trim().is_empty();
            for delimiter in DELIMITERS {
                let Some(Ok(names)) = csv_reader(line.as_bytes(), delimiter).into_records().next() else { continue };
                let header = Self { names, line: number, delimiter };
                if is_header(&header) {
                    return Ok(Some(header));
                }
            }
        }
        if is_blank && text.fill_buf()?.is_empty() {
            bail!("it is empty; {needed}");
        }
        Ok(None)
    }

    pub fn positions_of(&self, column: &str) -> Vec<usize> {
        let names = self.names.iter().enumerate();
        names.filter(|(_, name)| bare(name).eq_ignore_ascii_case(column)).map(|(position, _)| position).collect()
    }

    /// Hands over each record below the header, apart from blank rows and comments. An error from `take` gets the number of the
    /// record's first line.
    pub fn for_each_record(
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
            let is_comment =
                record.len() < self.names.len() && record.get(0).is_some_and(|first| bare(first).starts_with('#'));
            if !is_comment
                && record.iter().any(|cell| !bare(cell).is_empty())
                && let Err(cause) = take(&record)
            {
                // A record's own position is that of the blank lines before it, so this counts back from its end.
                let lines = 1 + record.as_slice().matches('\n').count() as u64;
                bail!("line {}: {cause}", next_line.max((self.line + reader.position().line()).saturating_sub(lines)));
            }
            bytes = record.into_byte_record();
        }
    }

    /// An error unless the record has at least `least` cells, and nothing beyond the header's.
    pub fn check_width(&self, record: &StringRecord, least: usize) -> Result<(), String> {
        let width = self.names.len();
        if record.len() < least || record.iter().skip(width).any(|cell| !bare(cell).is_empty()) {
            return Err(format!("it has {} cells, and the header has {width}", record.len()));
        }
        Ok(())
    }
}

/// A space before an opening quote keeps the quotes in the cell.
pub fn bare(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

/// An error about one cell. `cause` is the end of the sentence.
pub fn about(column: &str, cell: &str, cause: &str) -> String {
    format!("{column} {:?} {cause}", cell.chars().take(40).collect::<String>())
}

/// Two names that differ only in invalid bytes would otherwise be replayed as one workload.
pub fn check_text(column: &str, cell: &str) -> Result<(), String> {
    if cell.contains(char::REPLACEMENT_CHARACTER) {
        return Err(about(column, cell, "is not valid UTF-8; save the file as CSV UTF-8"));
    }
    Ok(())
}
