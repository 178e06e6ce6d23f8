//! A real Prometheus on a loopback port, loaded with a history or scraping the kubelet.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

use tempfile::TempDir;

use super::history::History;
use crate::support::prelude::*;

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| installed("prometheus"));

/// The path that the script of this name in tests/lab prints.
pub fn installed(name: &str) -> PathBuf {
    let found = Command::new(format!("{}/tests/lab/{name}", env!("CARGO_MANIFEST_DIR"))).output().unwrap();
    assert!(found.status.success(), "run tests/lab/{name} first: {}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim_end().into()
}

pub struct Prometheus {
    pub address: String,
    process: Child,
    folder: TempDir,
}

pub fn unused_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl Prometheus {
    /// JSON is YAML, so `config` is its configuration file.
    pub fn start(history: &History, config: Value, flags: &[&str]) -> Self {
        Self::start_on("127.0.0.1", history, config, flags)
    }

    /// A Service cannot lead to loopback, but it can to the node's address.
    pub fn start_on(host: &str, history: &History, config: Value, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(lab::dir()).unwrap();
        history.load(folder.path());
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let (address, log) = (unused_address().replace("127.0.0.1", host), folder.path().join("log"));
        let process = Command::new(PROGRAMS.join("prometheus"))
            .current_dir(&folder)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address])
            .args(flags)
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let prometheus = Self { address, process, folder };
        until_it("Prometheus is ready", || fs::read_to_string(&log).unwrap(), |log| log.contains("Server is ready"));
        prometheus
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The queries that it has answered, if its configuration has `query_log_file: queries`.
    pub fn queries(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.path().join("queries")).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.stop();
    }
}

impl History {
    fn load(&self, folder: &Path) {
        let Some(text) = self.open_metrics() else { return };
        fs::write(folder.join("history"), text).unwrap();
        let arguments = ["tsdb", "create-blocks-from", "--max-block-duration=500h", "openmetrics", "history", "data"];
        let output = Command::new(PROGRAMS.join("promtool")).current_dir(folder).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
