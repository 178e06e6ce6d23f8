//! A real VictoriaMetrics on a loopback port, loaded with a history or scraping the kubelet.

use std::fs::{self, File};
use std::process::{Child, Command};

use http::Request;
use kube::Config;
use tempfile::TempDir;

use super::history::History;
use super::server::{installed, unused_address};
use crate::support::prelude::*;

pub struct VictoriaMetrics {
    pub url: String,
    process: Child,
    _folder: TempDir,
}

impl VictoriaMetrics {
    /// `config` is what to scrape, as Prometheus takes it.
    pub fn start(history: &History, config: Value, flags: &[&str]) -> Self {
        let (folder, address) = (tempfile::tempdir_in(lab::dir()).unwrap(), unused_address());
        let log = folder.path().join("log");
        fs::write(folder.path().join("scrape.yml"), config.to_string()).unwrap();
        let process = Command::new(installed("victoria-metrics"))
            .current_dir(&folder)
            .args(["-httpListenAddr", &address, "-storageDataPath=data", "-promscrape.config=scrape.yml"])
            .args(flags)
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let store = Self { url: format!("http://{address}"), process, _folder: folder };
        let client = api::client(Config::new(store.url.parse().unwrap()));
        let call = |path: &str, body: String| api::exchange(&client, Request::post(path).body(body.into()).unwrap());
        until_it(
            "it is ready",
            || (call("/health", String::new()).code, fs::read_to_string(&log).unwrap()),
            |seen| seen.0 == 200,
        );
        let Some(samples) = history.open_metrics() else { return store };
        assert_eq!(call("/api/v1/import/prometheus", samples.clone()).code, 204);
        // New series take a moment to become searchable. It does not store a NaN.
        let count =
            r#"/api/v1/query?nocache=1&query=sum(count_over_time(%7B__name__!=%22%22%7D%5B20d%5D%20offset%20-1h))"#;
        let expected = format!("\"{}\"", samples.lines().filter(|line| !line.contains(" NaN ")).count() - 1);
        let look = || {
            call("/internal/force_flush", String::new());
            call(count, String::new()).body
        };
        until_it(&format!("it has {expected} samples"), look, |body| body.contains(&expected));
        store
    }
}

impl Drop for VictoriaMetrics {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
