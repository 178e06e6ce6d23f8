//! `kubectl-podfit`, the small program that starts the `podfit` beside it. None of this needs a cluster.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Output};

const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-podfit");
const PODFIT: &str = env!("CARGO_BIN_EXE_podfit");

fn run(program: impl AsRef<Path>, argument: &str) -> Output {
    Command::new(program.as_ref()).env_clear().arg(argument).output().unwrap()
}

/// It is on the binaries' file system, so that they can be hard-linked into it. A fresh copy cannot be run while
/// another test's child process still holds it open for writing.
fn directory() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[track_caller]
fn assert_fails_with(output: &Output, code: i32, text: &str) {
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(text), "{output:?}");
}

#[test]
fn the_plugin_passes_on_the_arguments_the_exit_code_and_its_name() {
    assert_eq!(run(PLUGIN, "--version"), run(PODFIT, "--version"));
    assert_fails_with(&run(PLUGIN, "--no-such-flag"), 2, "Usage: kubectl podfit");
    assert_fails_with(&run(PODFIT, "--no-such-flag"), 2, "Usage: podfit");
}

#[test]
fn a_link_to_either_program_is_a_plugin_too() {
    for program in [PLUGIN, PODFIT] {
        let directory = directory();
        let link = directory.path().join("kubectl-podfit");
        symlink(program, &link).unwrap();
        assert_fails_with(&run(link, "--no-such-flag"), 2, "Usage: kubectl podfit");
    }
}

#[test]
fn without_podfit_the_plugin_says_where_to_put_it() {
    let directory = directory();
    let plugin = directory.path().join("kubectl-podfit");
    fs::hard_link(PLUGIN, &plugin).unwrap();
    assert_fails_with(&run(&plugin, "status"), 1, "/podfit is missing; put podfit in the same directory");

    symlink(&plugin, directory.path().join("podfit")).unwrap();
    assert_fails_with(&run(&plugin, "status"), 1, "/podfit is only the kubectl plugin");
}
