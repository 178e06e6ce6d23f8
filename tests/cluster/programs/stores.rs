//! Histories that mislead, in a real Prometheus and in a real VictoriaMetrics.

use std::fs::{self, File};
use std::process::{Child, Command};

use http::Request;
use kube::Config;
use tempfile::TempDir;

use super::run_script;
use crate::prometheus::history::*;
use crate::prometheus::server::{Prometheus, unused_address};
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::{cli, namespace};

struct VictoriaMetrics {
    url: String,
    process: Child,
    _folder: TempDir,
}

impl VictoriaMetrics {
    fn start(history: &History) -> Self {
        let (folder, address) = (tempfile::tempdir_in(lab::dir()).unwrap(), unused_address());
        let log = folder.path().join("log");
        let process = Command::new(run_script("tests/lab/victoria-metrics", &[]))
            .args(["-httpListenAddr", &address, "-storageDataPath"])
            .arg(folder.path().join("data"))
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
        let samples = history.open_metrics().unwrap();
        assert_eq!(call("/api/v1/import/prometheus", samples.clone()).code, 204);
        // New series take a moment to become searchable.
        let count =
            r#"/api/v1/query?nocache=1&query=sum(count_over_time(%7B__name__!=%22%22%7D%5B20d%5D%20offset%20-1h))"#;
        let expected = format!("\"{}\"", samples.lines().count() - 1);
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

fn cases(namespace: &str, mixed: &str) -> History {
    let mut history = History::new(namespace);
    history.steady(&replica("stale", 0), -14 * DAY..-6 * DAY, 0.3, 200.0);
    for (name, rss) in [("cache", 1.0), ("grown", 240.0)] {
        history.steady(&replica(name, 0), WEEK, 0.3, 240.0);
        history.series("container_memory_rss", &replica(name, 0), WEEK, |_| rss * MI);
    }
    history.scrape_interval = 15;
    for day in 0..=7 {
        let start = -day * DAY - 10 * MINUTE;
        history.steady(&app(&format!("brief-2945376{day}-x2k4p")), start..start + 41, 0.01, 2.0);
    }
    history.scrape_interval = 5 * MINUTE;
    history.steady(&replica("sparse", 0), WEEK, 0.5, 200.0);

    history.namespace = mixed.into();
    for (cluster, cores) in [("eu", 0.3), ("us", 1.5)] {
        history.steady(&format!("{},cluster={cluster:?}", app("db-0")), WEEK, cores, 200.0);
    }
    history
}

/// `start` gives a store with that history, and its URL.
fn assert_is_not_misled<Store>(start: impl FnOnce(&History) -> (Store, String)) {
    let turn = Turn::take();
    let (name, mixed) = (lab::unique("cases"), lab::unique("mixed"));
    let (_store, url) = start(&cases(&name, &mixed));
    let _podfit = turn.start_with_flags(&lab::kubeconfig(), &["--prometheus-url", &url]);
    let add = |namespace: &str, kind, workload_name, size| {
        namespace::ensure(namespace, Some("initial"));
        let placed = json!({"metadata": {"namespace": namespace}});
        Workload(api::apply(with(workload(kind, workload_name, 1, pending(size)), placed)).unwrap())
    };
    let [stale, sparse] = ["stale", "sparse"].map(|workload| add(&name, "Deployment", workload, "2 2Gi"));
    let [cache, grown] = ["cache", "grown"].map(|workload| add(&name, "Deployment", workload, "332m 64Mi/256Mi"));
    let (brief, db) = (add(&name, "CronJob", "brief", "2 2Gi"), add(&mixed, "StatefulSet", "db", "2 2Gi"));

    sparse.await_next_pod("547m 206Mi");
    grown.await_next_pod("332m 248Mi/300Mi");
    cache.await_true("Recommended");
    stale.await_condition("Recommended", "False", "UsageUnavailable");
    let why_not = |workload: &Workload| text(&condition(&workload.status(), "Recommended")["message"]).to_owned();
    until_it("short runs are named", || why_not(&brief), |why| why.contains("samples of each run"));
    let names_the_flag =
        |why: &String| why.contains(r#"cluster="eu""#) && why.contains("--prometheus-matcher cluster=");
    until_it("the clusters are named", || why_not(&db), names_the_flag);
    for (workload, declared) in [(&stale, "2 2Gi"), (&brief, "2 2Gi"), (&db, "2 2Gi"), (&cache, "332m 64Mi/256Mi")] {
        assert_eq!(size(&workload.next_pod(), "app"), declared, "{}", workload.name);
    }

    let report = |flags: &str| cli::podfit(&format!("report --prometheus-url {url} -o json {flags}"));
    let targets = |report: Value| -> Vec<String> {
        let target = |item: &Value| {
            let [cpu, memory] = ["cpu", "memory"].map(|resource| text(&item["containers"][0][resource]["target"]));
            format!("{} {cpu} {memory}", text(&item["workload"]["name"]))
        };
        let mut all: Vec<String> = items(&report["items"]).iter().map(target).collect();
        all.sort();
        all
    };
    let as_the_server = ["brief 2 2Gi", "cache 332m 64Mi", "grown 332m 248Mi", "sparse 547m 206Mi", "stale 2 2Gi"];
    assert_eq!(targets(report(&format!("-n {name}")).json()), as_the_server);
    assert!(names_the_flag(&report(&format!("-n {mixed}")).error()));
    assert_eq!(targets(report(&format!("-n {mixed} --prometheus-matcher cluster=eu")).json()), ["db 332m 206Mi"]);
    [name, mixed].iter().for_each(|name| api::delete(&format!("/api/v1/namespaces/{name}")));
}

#[test]
#[ignore = "needs `make test-programs`"]
fn prometheus_lowers_nothing_by_old_mixed_or_sparse_usage() {
    assert_is_not_misled(|history| {
        let store = Prometheus::start(history, json!({}), &[]);
        let url = store.url();
        (store, url)
    });
}

#[test]
#[ignore = "needs `make test-programs`"]
fn victoria_metrics_lowers_nothing_by_old_mixed_or_sparse_usage() {
    assert_is_not_misled(|history| {
        let store = VictoriaMetrics::start(history);
        let url = store.url.clone();
        (store, url)
    });
}
