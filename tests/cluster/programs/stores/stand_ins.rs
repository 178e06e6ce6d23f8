//! The stand-ins in tests/stores, and commands that can reach nothing else.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::super::run_script;
use crate::support::cli::{self, Ran};
use crate::support::podfit::Turn;
use crate::support::prelude::*;

/// Every secret that the stand-ins know has this in it.
const SECRET: &str = "s3cr3t";

/// The environment variables of a process.
pub type Variables = Vec<(&'static str, String)>;

pub struct StandIns {
    pub url: String,
    process: Child,
    folder: TempDir,
}

impl StandIns {
    pub fn start(prometheus_url: &str) -> Self {
        let folder = tempfile::tempdir_in(lab::dir()).unwrap();
        let mut process = Command::new("python3")
            .args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/serve.py")])
            .arg(folder.path())
            .arg(prometheus_url)
            .env("PYTHONPATH", run_script("tests/lab/botocore", &[]))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().expect("the stand-ins start").unwrap();
        let stand_ins = Self { url: format!("http://127.0.0.1:{port}"), process, folder };
        stand_ins.set(3600, json!({}));
        stand_ins
    }

    /// The seconds that a credential lasts, and by namespace what its queries meet.
    pub fn set(&self, lifetime: u32, faults: Value) {
        let fresh = self.file("settings.new", &json!({"lifetime": lifetime, "faults": faults}).to_string());
        fs::rename(fresh, self.path("settings.json")).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and returns its path.
    pub fn file(&self, name: &str, content: &str) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    /// The events so far that have `part` in them.
    pub fn events(&self, part: &str) -> Vec<String> {
        let events = fs::read_to_string(self.path("events")).unwrap_or_default();
        events.lines().filter(|line| line.contains(part)).map(String::from).collect()
    }

    /// Every sign-in service leads here, whichever source podfit should choose.
    fn environment(&self, variables: &Variables) -> Variables {
        let endpoints = [
            ("AWS_ENDPOINT_URL_STS", format!("{}/sts", self.url)),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", self.url.clone()),
            ("GCE_METADATA_HOST", self.url.replace("http://", "")),
            ("AZURE_AUTHORITY_HOST", format!("{}/entra/", self.url)),
            ("KUBECONFIG", lab::kubeconfig().display().to_string()),
            ("PODFIT_LOG", "podfit=debug,reqsign=trace,reqwest=trace".into()),
        ];
        [&endpoints[..], variables].concat()
    }

    /// Runs a command with no other variables than these, and checks that it shows no secret.
    #[track_caller]
    pub fn run(&self, variables: &Variables, line: &str) -> Ran {
        let mut command = cli::command(&lab::kubeconfig(), line);
        command.env_clear().envs(self.environment(variables)).current_dir(&self.folder);
        let ran = cli::run(command);
        assert_has_no_secret(&format!("{ran:?}"));
        ran
    }

    /// The same for the server.
    pub fn serve(&self, turn: Turn, variables: &Variables, flags: &str) -> Podfit {
        let settings: String =
            self.environment(variables).iter().map(|(name, value)| format!(" '{name}={value}'")).collect();
        let script = format!("#!/bin/sh\nexec env -i{settings} '{}' \"$@\"\n", lab::prepare().display());
        let script = self.file("podfit", &script);
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        turn.start_binary(Path::new(&script), &lab::kubeconfig(), &flags.split_whitespace().collect::<Vec<_>>())
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[track_caller]
pub fn assert_has_no_secret(shown: &str) {
    assert_eq!(shown.lines().find(|line| line.contains(SECRET)), None);
}

#[track_caller]
pub fn assert_fails_with(ran: Ran, parts: &[&str]) {
    let error = ran.error();
    assert!(parts.iter().all(|part| error.contains(part)), "{parts:?} in {error}");
}
