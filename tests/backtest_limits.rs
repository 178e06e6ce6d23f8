//! `podfit backtest` on input that is too large, under a cap on its memory.

use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;

const HEADER: &str = "workload,time,cpu,memory\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A gzip file may consist of many, which makes a large one quickly.
fn repeated(text: &str, times: usize) -> Vec<u8> {
    [gzip(HEADER), gzip(text).repeat(times)].concat()
}

/// Its exit code, and what it printed, with 256 MiB for its data.
fn backtest(input: &[u8]) -> (Option<i32>, String) {
    let mut child = Command::new("sh")
        .args(["-c", r#"ulimit -d 262144 && exec "$0" backtest - 2>&1"#, env!("CARGO_BIN_EXE_podfit")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn input_beyond_a_limit_is_refused_by_name() {
    let workloads: String = (0..100_001).map(|number| format!("w{number},1,1,1\n")).collect();
    for (input, expected) in [
        (repeated(&"\n".repeat(1 << 20), 800), "more than 20 million lines"),
        (repeated(&",".repeat(1 << 20), 10), "line 2: a row is longer than 1 MiB"),
        (
            [gzip(&format!("{HEADER}\"")), repeated(&"web,1,1,1\n".repeat(100_000), 10)].concat(),
            "a quote that is not closed",
        ),
        (
            repeated(&format!("{},1,1,1\n", "w".repeat(10_000)), 1),
            "line 2: the workload's name is longer than 1024 bytes",
        ),
        (repeated(&workloads, 1), "line 100002: there are more than 100000 workloads"),
    ] {
        let (code, printed) = backtest(&input);
        assert!(code == Some(1) && printed.contains(expected), "{code:?} {printed}");
    }
}

#[test]
fn rows_that_hold_nothing_take_no_memory() {
    let input = [repeated(&"\n".repeat(1 << 20), 15), gzip("web,1767225600,0.5,2Gi\n")].concat();
    let (code, printed) = backtest(&input);
    assert!(code == Some(0) && printed.contains("\nweb "), "{code:?} {printed}");
}
