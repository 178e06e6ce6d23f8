//! The command line. This module parses the arguments and starts the command, and each command has a module of its own.
//! A command reads the cluster with the user's credentials, calls the pure modules to decide what to show or change,
//! and prints the result. None of them talks to the podfit server.

mod backtest;
mod connect;
mod dashboard;
mod doctor;
mod explain;
mod export;
mod history;
mod oidc;
mod output;
mod prices;
mod report;
mod restore;
mod savings;
mod status;
mod steer;
mod totals;
mod usage;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::api::crds;
use crate::{agent, serve};
use output::{ClosedPipe, notice, print, program};

#[cfg(any(test, fuzzing))]
pub use backtest::fuzz_csv;

/// Keeps Kubernetes pods the right size.
#[derive(Parser)]
#[command(name = "podfit", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what podfit would change and save. It only reads, and needs nothing installed
    #[command(after_help = report::EXAMPLES)]
    Report(Box<report::Options>),
    /// Serve the report to your browser, and keep it up to date. It only reads, and needs nothing installed
    Dashboard(Box<dashboard::Options>),
    /// Print the steady sizes as a diff, or as kustomize patches for Git
    #[command(after_help = export::EXAMPLES)]
    Export(Box<export::Options>),
    /// Replay recorded usage, and show how well podfit would have sized it
    Backtest(Box<backtest::Options>),
    /// Check that the cluster suits podfit, and that podfit works
    Doctor(doctor::Options),
    /// List the workloads that podfit looks after, and where each stands
    Status(status::Options),
    /// Show why a workload has its size, and what happens next
    Explain(explain::Options),
    /// List what podfit has changed lately
    History(history::Options),
    /// Show the requests that podfit has freed, and those that it could
    Savings(savings::Options),
    /// Make no new changes to workloads
    Pause(steer::Options),
    /// Let podfit go on with workloads that were paused or restored
    Resume(steer::Options),
    /// End a canary's observation, and give its size to every pod
    Promote(steer::Options),
    /// Make podfit forget the usage, floors and backoffs of workloads
    Reset(steer::Options),
    /// Stop sizing workloads, and put back the sizes that were declared
    Restore(restore::Options),
    /// Run the admission webhook and the controller
    Serve(Box<serve::Options>),
    /// Run the node agent, which has containers rescued before they are OOM-killed
    Agent(agent::Options),
    /// Print the CustomResourceDefinitions
    Crds {
        /// Leave out the validation rules that Kubernetes 1.27 and 1.28 cannot compile
        #[arg(long)]
        no_quantity_rules: bool,
    },
    /// Print a script that completes podfit's commands and flags
    Completion { shell: clap_complete::Shell },
    #[command(hide = true)]
    OidcToken(oidc::Options),
}

pub fn main() -> ExitCode {
    // It fails only if one is installed already.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let matches = Cli::command().bin_name(program()).get_matches_from(command_first(std::env::args_os().collect()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match run(cli.command) {
        Err(error) if !error.is::<ClosedPipe>() => {
            notice(format!("podfit: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        // Reading Prometheus takes a runtime with threads.
        Command::Report(options) => tokio::runtime::Runtime::new()?.block_on(report::run(&options)),
        Command::Dashboard(options) => tokio::runtime::Runtime::new()?.block_on(dashboard::run(&options)),
        Command::Export(options) => tokio::runtime::Runtime::new()?.block_on(export::run(&options)),
        Command::Backtest(options) => print(&backtest::run(&options)?),
        Command::Doctor(options) => block_on(doctor::run(&options)),
        Command::Status(options) => block_on(status::run(&options)),
        Command::Explain(options) => block_on(explain::run(&options)),
        Command::History(options) => block_on(history::run(&options)),
        Command::Savings(options) => block_on(savings::run(&options)),
        Command::Pause(options) => block_on(steer::run(steer::Verb::Pause, &options)),
        Command::Resume(options) => block_on(steer::run(steer::Verb::Resume, &options)),
        Command::Promote(options) => block_on(steer::run(steer::Verb::Promote, &options)),
        Command::Reset(options) => block_on(steer::run(steer::Verb::Reset, &options)),
        Command::Restore(options) => block_on(restore::run(&options)),
        Command::Serve(options) => serve::run(*options),
        Command::Agent(options) => print(&agent::run(options)?),
        Command::Crds { no_quantity_rules } => print(&crds::render(!no_quantity_rules)?),
        Command::OidcToken(options) => block_on(async { print(&oidc::credential(&options).await?) }),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "podfit", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// kubectl takes `-n shop` before the command as well as after it.
fn command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    const TAKE_A_VALUE: [&str; 5] = ["-n", "--namespace", "--context", "--kubeconfig", "--as"];
    let mut position = 1;
    while let Some(flag) = arguments.get(position).and_then(|argument| argument.to_str()) {
        let has_its_value = |known: &&str| flag.strip_prefix(known).is_some_and(|rest| rest.starts_with('='));
        position += match flag {
            _ if TAKE_A_VALUE.contains(&flag) => 2,
            "-A" | "--all-namespaces" => 1,
            _ if flag.starts_with("-n") || TAKE_A_VALUE.iter().any(has_its_value) => 1,
            _ => {
                arguments[1..=position].rotate_right(1);
                break;
            }
        };
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_of_every_command_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_manual_names_every_command_and_flag() {
        let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
        let manual: String = pages.filter_map(|page| std::fs::read_to_string(page.ok()?.path()).ok()).collect();
        let mut missing = Vec::new();
        for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let name = format!("`{}`", command.get_name());
            if !include_str!("../../docs/cli.md").contains(&name) {
                missing.push(name);
            }
            let flags = command.get_arguments().filter_map(|flag| Some(format!("--{}", flag.get_long()?)));
            missing.extend(flags.filter(|flag| !manual.contains(flag)));
        }
        assert_eq!(missing, [""; 0]);
    }

    #[test]
    fn the_cluster_can_be_chosen_before_the_command() {
        let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
        for (typed, meant) in [
            ("podfit -n status --context=a -A pause web", "podfit pause -n status --context=a -A web"),
            ("podfit status -n shop", "podfit status -n shop"),
            ("podfit --help", "podfit --help"),
            ("podfit -n", "podfit -n"),
        ] {
            assert_eq!(command_first(words(typed)), words(meant));
        }
    }
}
