//! Histories that mislead, in a real Prometheus and in a real VictoriaMetrics. The modules test the managed stores.

mod clouds;
mod datadog;
mod history_only;
mod stand_ins;

use crate::prometheus::history::*;
use crate::prometheus::server::Prometheus;
use crate::prometheus::victoria_metrics::VictoriaMetrics;
use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::{cli, namespace};

/// Each workload of a report in JSON, with the targets of its first container.
fn targets(report: Value) -> Vec<String> {
    let target = |item: &Value| {
        let [cpu, memory] = ["cpu", "memory"].map(|resource| text(&item["containers"][0][resource]["target"]));
        format!("{} {cpu} {memory}", text(&item["workload"]["name"]))
    };
    let mut all: Vec<String> = items(&report["items"]).iter().map(target).collect();
    all.sort();
    all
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
    let as_the_server = ["brief 2 2Gi", "cache 332m 64Mi", "grown 332m 248Mi", "sparse 547m 206Mi", "stale 2 2Gi"];
    assert_eq!(targets(report(&format!("-n {name}")).json()), as_the_server);
    assert!(names_the_flag(&report(&format!("-n {mixed}")).error()));
    assert_eq!(targets(report(&format!("-n {mixed} --prometheus-matcher cluster=eu")).json()), ["db 332m 206Mi"]);
    let kubeconfig = lab::kubeconfig_with(|config| {
        let context = |name: &str| json!({"name": name, "context": config["contexts"][0]["context"]});
        config["contexts"] = json!([context("eu"), context("us")]);
    });
    let by_context = |flags: &str| {
        cli::run(cli::command(&kubeconfig, &format!("report -n {mixed} --prometheus-url {url} -o json {flags}")))
    };
    let of_us = by_context("--context us --prometheus-matcher cluster={context}").json();
    assert_eq!(targets(of_us), targets(report(&format!("-n {mixed} --prometheus-matcher cluster=us")).json()));
    assert!(by_context("--all-contexts --prometheus-matcher cluster=eu").error().contains("write {context}"));
    let both = by_context("--contexts eu,us --prometheus-matcher cluster=~{context}").json();
    assert_eq!(targets(both), ["db 332m 206Mi"], "they are one cluster, which counts under the first");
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
        let store = VictoriaMetrics::start(history, json!({}), &[]);
        let url = store.url.clone();
        (store, url)
    });
}
