//! The kubectl plugin. kubectl runs `kubectl podfit` by finding this name on the PATH, and this program replaces itself
//! with the `podfit` in the same directory. It must not use the podfit library, or `cargo install` would link all of
//! podfit twice.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

/// podfit reads the name that it was started under, to say `kubectl podfit` in its help and advice.
const PLUGIN_NAME: &str = "kubectl-podfit";

fn main() -> ExitCode {
    // The plugin may be reached through a link, and podfit is installed beside the real file.
    let plugin = match env::current_exe().and_then(|path| path.canonicalize()) {
        Ok(path) => path,
        Err(error) => return fail(&format!("cannot tell where it is installed: {error}; run podfit directly")),
    };
    let podfit = plugin.with_file_name("podfit");
    let path = podfit.display();
    // Otherwise it would start itself for ever.
    if podfit.canonicalize().is_ok_and(|target| target == plugin) {
        return fail(&format!("{path} is only the kubectl plugin; install podfit itself there"));
    }

    // `exec` returns only if it fails.
    let error = Command::new(&podfit).arg0(PLUGIN_NAME).args(env::args_os().skip(1)).exec();
    if error.kind() == io::ErrorKind::NotFound {
        fail(&format!("{path} is missing; put podfit in the same directory as {PLUGIN_NAME}"))
    } else {
        fail(&format!("cannot run {path}: {error}"))
    }
}

fn fail(message: &str) -> ExitCode {
    eprintln!("{PLUGIN_NAME}: {message}");
    ExitCode::FAILURE
}
