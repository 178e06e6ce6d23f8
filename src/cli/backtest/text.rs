//! The text of a usage file, as a stream that can be read more than once. The file may be gzipped, and is UTF-8, or UTF-16
//! with a byte order mark. Invalid bytes become U+FFFD, which does no harm in a title or in a column that is not read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const MOST_BYTES: u64 = 1 << 30;
pub const MOST_LINES: usize = 20_000_000;
const LONGEST_ROW: usize = 1 << 20;
const BUFFER: usize = 64 << 10;
const TOO_LARGE: &str = "it holds more than 1 GiB; split it by workload";

/// A pipe is first copied to a temporary file, since it can be read only once.
pub fn open(path: &Path) -> anyhow::Result<File> {
    let pipe: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        match File::open(path)? {
            file if file.metadata()?.is_file() => return Ok(file),
            pipe => Box::new(pipe),
        }
    };
    let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    ensure!(io::copy(&mut pipe.take(MOST_BYTES + 1), &mut copy)? <= MOST_BYTES, TOO_LARGE);
    Ok(copy)
}

/// Reads it through once without parsing it, which is quick.
pub fn check_size(file: &mut (impl Read + Seek)) -> anyhow::Result<()> {
    let (mut text, mut buffer) = (Text::from_start(file)?, vec![0; BUFFER]);
    let (mut bytes, mut lines) = (0, 0);
    loop {
        text.begin_row();
        let length = text.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        bytes += length as u64;
        lines += buffer[..length].iter().filter(|byte| **byte == b'\n').count();
        ensure!(bytes <= MOST_BYTES, TOO_LARGE);
        // One line break is added at the end, and the header is no row.
        ensure!(
            lines <= MOST_LINES + 2,
            "it has more than {} million lines; split it by workload",
            MOST_LINES / 1_000_000
        );
    }
}

/// Every line ends in one `\n`, the last one too.
pub struct Text<'a> {
    decoded: Box<dyn Read + 'a>,
    is_after_return: bool,
    /// Without line breaks, since any number of blank lines may come before a row.
    row_length: usize,
}

impl<'a> Text<'a> {
    pub fn from_start(file: &'a mut (impl Read + Seek)) -> anyhow::Result<Self> {
        file.rewind()?;
        let mut bytes = BufReader::with_capacity(BUFFER, file);
        let start = bytes.fill_buf()?;
        ensure!(!start.starts_with(b"PK\x03\x04"), "it is a workbook or a zip archive; save it as CSV");
        let bytes: Box<dyn Read> = if start.starts_with(b"\x1f\x8b") {
            Box::new(Unzipped(MultiGzDecoder::new(bytes)))
        } else {
            Box::new(bytes)
        };
        let decoded = DecodeReaderBytesBuilder::new().build(bytes).chain(&b"\n"[..]);
        Ok(Self { decoded: Box::new(decoded), is_after_return: false, row_length: 0 })
    }

    /// Reading fails if it goes on for too long after this, so that no row can fill the memory.
    pub fn begin_row(&mut self) {
        self.row_length = 0;
    }
}

impl Read for Text<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row_length > LONGEST_ROW {
            return Err(io::Error::other("a row is longer than 1 MiB, or has a quote that is not closed"));
        }
        loop {
            let (length, mut kept) = (self.decoded.read(buffer)?, 0);
            for position in 0..length {
                let byte = buffer[position];
                if byte != b'\n' || !self.is_after_return {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    self.row_length += usize::from(buffer[kept] != b'\n');
                    kept += 1;
                }
                self.is_after_return = byte == b'\r';
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

struct Unzipped<R>(R);

impl<R: Read> Read for Unzipped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::other(format!("it cannot be unzipped: {error}")))
    }
}
