//! podfit beside the programs that people really run: runtimes, Git, kustomize, Helm, and a second metric store. `make test-programs`
//! installs those, and runs these tests.

mod git;
mod helm;
mod memory;
mod runtimes;
mod stores;

use std::path::Path;
use std::process::Command;

/// Runs a script of the checkout, and returns the line that it has printed.
#[track_caller]
fn run_script(script: &str, arguments: &[&str]) -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let output = Command::new(root.join(script)).current_dir(root).args(arguments).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
