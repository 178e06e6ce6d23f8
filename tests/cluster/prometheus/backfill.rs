//! Sizes from a week of history, and histories that mislead.

use std::time::Duration;

use super::history::*;
use super::server::{Prometheus, unused_address};
use super::victoria_metrics::VictoriaMetrics;
use super::{recommended, start_podfit};
use crate::support::cli;
use crate::support::injector::{Injector, Order};
use crate::support::namespace::ensure;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

const DECLARED_SIZE: &str = "2 2Gi";
/// A week at 0.3 cores and 200Mi, with the default margins.
const USUAL: (i64, i64) = (332, 206);

/// Each workload's history is one case. Unless it says otherwise, the truth is 0.3 cores and 200Mi.
fn cases(namespace: &str) -> History {
    let mut history = History::new(namespace);
    let mut usual = |labels: &str, during| history.steady(labels, during, 0.3, 200.0);
    // 5,000 past pods, and a rollout an hour ago.
    for n in 0..5000 {
        let start = WEEK.start + n as i64 * 120;
        usual(&replica("api", n), start..start + 5 * MINUTE);
    }
    usual(&app("api-55c4b9f7c8-x2k4p"), -HOUR..1);
    usual(&replica("my.app", 0), WEEK);
    usual(&replica("just-a-week", 0), -7 * DAY..1);
    for labels in [r#"id="/a",job="kubelet""#, r#"id="/b",job="kubelet""#, r#"id="/a",job="cadvisor""#] {
        usual(&format!("{},{labels}", replica("twice", 0)), WEEK);
    }
    for name in ["throttled", "starter"] {
        usual(&replica(name, 0), WEEK);
    }
    usual(&replica("boosted", 0), WEEK.start - HOUR..1);
    usual(&app("owned-adopted"), WEEK);
    usual(&replica("renamed", 0).replace("\"app\"", "\"server\""), WEEK.start..-HOUR);
    usual(&replica("renamed", 1), -HOUR..1);
    for container in ["\"app\"", "\"mesh\""] {
        usual(&replica("meshed", 0).replace("\"app\"", container), WEEK);
    }

    history.steady(&replica("api-worker", 0), WEEK, 2.0, 900.0);
    history.steady(&replica("my-app", 0), WEEK, 2.0, 900.0);
    // The pod's own total, and its sandbox.
    for (container, mebibytes) in [("", 200.0), ("POD", 900.0)] {
        history.steady(&replica("twice", 0).replace("\"app\"", &format!("{container:?}")), WEEK, 2.0, mebibytes);
    }
    history.steady(&format!(r#"{},cluster="other""#, replica("my.app", 1)), -DAY..1, 2.0, 900.0);
    // The DaemonSet api-bcdfgh could have given this name too.
    history.steady(&app("api-bcdfgh-x2k4p"), -DAY..1, 2.0, 900.0);

    history.owner("kube_pod_owner", r#"pod="owned-adopted""#, WEEK, "ReplicaSet", "gone");
    history.owner("kube_replicaset_owner", r#"replicaset="gone""#, WEEK, "Deployment", "owned");
    history.steady(&replica("owned", 0), -DAY..1, 2.0, 900.0);
    history.owner("kube_pod_owner", r#"pod="owned-7d9f8c6b5d-bbbbb""#, -DAY..1, "Workflow", "other");

    history
        .series(CPU, &replica("dip", 0), WEEK, |at| 0.3 * (at + 11 * DAY) as f64 - if at >= -DAY { 37.0 } else { 0.0 });
    history.series(MEMORY, &replica("dip", 0), WEEK, |_| 200.0 * MI);
    history.counter("container_cpu_cfs_periods_total", &replica("throttled", 0), WEEK, 10.0);
    history.counter("container_cpu_cfs_throttled_periods_total", &replica("throttled", 0), WEEK, 5.0);
    for n in 1..100 {
        let start = -(n as i64) * 30 * MINUTE;
        history.steady(&replica("boosted", n), start..start + 20 * MINUTE, 4.0, 200.0);
    }
    // One sample of the five minutes in a step has the peak.
    history
        .series(MEMORY, &replica("starter", 1), -DAY..1, |at| MI * if at == 2 * MINUTE - DAY { 2800.0 } else { 200.0 });

    for name in ["empty", "nan", "sparse"] {
        history.counter(CPU, &replica(name, 0), WEEK, 0.3);
    }
    history.series(MEMORY, &replica("nan", 0), WEEK, |_| f64::NAN);
    for at in [WEEK.start - HOUR, -HOUR] {
        history.series(MEMORY, &replica("sparse", 0), at..at + 1, |_| 200.0 * MI);
    }

    history.scrape_interval = 30;
    for day in 0..=7 {
        let start = -day * DAY - 10 * MINUTE;
        history.steady(&app(&format!("report-2945376{day}-x2k4p")), start..start + 6 * MINUTE + 1, 0.3, 200.0);
    }
    for week in 0..2 {
        let start = -week * 7 * DAY - HOUR;
        history.steady(&app(&format!("weekly-2945376{week}-x2k4p")), start..start + 6 * MINUTE + 1, 0.3, 200.0);
    }
    history
}

#[track_caller]
fn await_sized(workload: &Workload, expected: (i64, i64)) {
    let look = || {
        (workload.name.as_str(), recommended(workload), condition(&workload.status(), "Recommended")["reason"].take())
    };
    until_eq(look, (workload.name.as_str(), expected, json!("MeasuredUsage")));
}

fn add(namespace: &str, kind: &str, name: &str) -> Workload {
    let placed = json!({"metadata": {"namespace": namespace}});
    Workload(api::apply(with(workload(kind, name, 1, pending(DECLARED_SIZE)), placed)).unwrap())
}

/// Makes the workloads of `cases`, and returns `api`. `nan_reason` is why the one whose memory is NaN has no size.
fn assert_each_case_is_sized(podfit: &Podfit, name: &str, nan_reason: &str) -> Workload {
    ensure(name, None);
    let [api, worker, dotted, dashed, twice, owned, dip, throttled, boosted, starter, empty, nan, sparse] = [
        "api",
        "api-worker",
        "my.app",
        "my-app",
        "twice",
        "owned",
        "dip",
        "throttled",
        "boosted",
        "starter",
        "empty",
        "nan",
        "sparse",
    ]
    .map(|workload_name| add(name, "Deployment", workload_name));
    let (report, daemon) = (add(name, "CronJob", "report"), add(name, "DaemonSet", "api-bcdfgh"));
    let weekly = add(name, "CronJob", "weekly");
    weekly.policy(json!({"minHistory": "0s"}));
    let just_a_week = add(name, "Deployment", "just-a-week");
    let renamed = add(name, "Deployment", "renamed");
    boosted.policy(json!({"startupBoost": {"maxDuration": "20m"}}));
    podfit.catch_up();

    ensure(name, Some("initial"));
    within(Duration::from_secs(60), "there is a recommendation", || {
        (recommended(&api).0 > 0).then_some(()).ok_or_else(|| api.status().to_string())
    });
    for workload in [&api, &dotted, &twice, &owned, &dip, &boosted, &renamed] {
        await_sized(workload, USUAL);
    }
    for workload in [&worker, &dashed] {
        await_sized(workload, (2185, 927));
    }
    await_sized(&throttled, (501, 206));
    await_sized(&report, USUAL);
    just_a_week.await_true("Recommended");
    let why_not = || condition(&weekly.status(), "Recommended")["message"].take();
    until_eq(why_not, "a decrease needs three runs, and podfit has seen 2");
    starter.await_true("Recommended");
    assert!((2884..3200).contains(&recommended(&starter).1), "{:?}", recommended(&starter));
    daemon.await_condition("Recommended", "False", "NoUsage");
    api.await_next_pod("332m 206Mi");
    for (workload, reason) in [(&empty, "NoUsage"), (&nan, nan_reason), (&sparse, "InsufficientHistory")] {
        workload.await_next_pod("332m 2Gi");
        workload.await_condition("Recommended", "False", reason);
    }
    api
}

#[test]
#[ignore = "needs `make test-victoria-metrics`"]
fn victoria_metrics_gives_the_same_sizes_from_that_history() {
    let (turn, name) = (Turn::take(), lab::unique("history"));
    let store = VictoriaMetrics::start(&cases(&name), json!({}), &[]);
    let podfit = start_podfit(turn, &store.url, &["--prometheus-matcher", "cluster!=other"]);
    assert_each_case_is_sized(&podfit, &name, "NoUsage");
    api::delete(&format!("/api/v1/namespaces/{name}"));
}

/// One Prometheus and one podfit serve all of these, since loading the history takes longer than the rest.
#[test]
fn a_week_of_history_sizes_each_workload_from_its_own_pods() {
    lab::prepare();
    let (name, partial) = (lab::unique("history"), lab::unique("partial"));
    // Queries about the one namespace also go to a remote store that is down, and so come back with a warning.
    let remote = json!({"url": format!("http://{}", unused_address()), "read_recent": true, "required_matchers": {"namespace": partial}});
    let config = json!({"global": {"query_log_file": "queries"}, "remote_read": [remote]});
    let turn = Turn::take();
    let mut history = cases(&name);
    history.namespace = partial.clone();
    history.steady(&replica("web", 0), -DAY..1, 0.3, 200.0);
    let mut prometheus = Prometheus::start(&history, config, &[]);
    let podfit = start_podfit(turn, &prometheus.url(), &["--prometheus-matcher", "cluster!=other"]);

    let api = assert_each_case_is_sized(&podfit, &name, "UsageInvalid");
    let explain = |flags: &str| cli::podfit(&format!("explain deploy/twice -n {name} {flags}"));
    let query = explain("-o json").json()["query"].take();
    until("the query is one that was run", || {
        prometheus.queries().iter().any(|logged| logged["params"]["query"] == query)
    });
    let explained = explain("").ok().replace(&name, "NAMESPACE");
    let usage = explained.lines().filter(|line| line.starts_with("  used ")).collect::<Vec<_>>();
    assert!(usage[0].contains("██████████  hourly highs of 305m, over 7d"), "{explained}");
    assert!(usage[1].contains("████████  daily highs of 200Mi, over 7d"), "{explained}");
    let steady = explained.lines().filter(|line| !usage.contains(line)).map(|line| format!("{line}\n"));
    cli::assert_snapshot("explain-measured", &steady.collect::<String>());

    let ns = Namespace::named(podfit.clone(), name.clone(), Some("initial"));
    let injector = Injector::install(&ns, Order::BeforePodfit, "/spec/containers/-", container("mesh", "1 1Gi"));
    let mut manifest = deployment("meshed", 1, pending(DECLARED_SIZE));
    manifest["spec"]["template"] = injector.marked(manifest["spec"]["template"].take());
    let meshed = ns.add(manifest);
    await_sized(&meshed, USUAL);
    meshed.policy(json!({"containers": [{"name": "mesh"}]}));
    until_eq(|| meshed.status()["target"]["mesh"]["cpu"]["request"].take(), "332m");

    ensure(&partial, Some("initial"));
    let web = add(&partial, "Deployment", "web");
    web.await_condition("Recommended", "False", "UsageUnavailable");
    assert!(text(&condition(&web.status(), "Recommended")["message"]).contains("partial result"));
    assert_eq!(recommended(&web), (0, 0));

    // After a restart, only what is new is fetched.
    podfit.terminate();
    let before = prometheus.queries().len();
    podfit.start_again(&lab::kubeconfig());
    let is_about = |query: &Value, part: &str| text(&query["params"]["query"]).contains(part);
    let later = || prometheus.queries().split_off(before).into_iter().filter(|query| is_about(query, &name));
    until("it follows new samples", || later().any(|query| query["params"]["step"] == 2));
    let yesterday = (jiff::Timestamp::now() - Duration::from_secs(DAY as u64)).to_string();
    for query in
        later().filter(|query| text(&query["params"]["start"]) < yesterday.as_str() && query["params"]["step"] != 0)
    {
        assert!(is_about(&query, r#"pod=~"(api.bcdfgh).*""#), "only the one with no history starts over: {query}");
    }
    assert!(later().all(|query| query["httpRequest"]["method"] == "POST"));
    api.policy(json!({"cpu": {"marginPercent": 100}}));
    api.await_next_pod("609m 206Mi");

    prometheus.stop();
    api.await_condition("Recommended", "False", "UsageUnavailable");
    api.policy(json!({"cpu": {"marginPercent": 0}}));
    until_eq(|| recommended(&api), (305, 206));
    assert_eq!(size(&api.next_pod(), "app"), "609m 206Mi", "nothing falls while usage cannot be read");

    podfit.assert_no_panic();
    [name, partial].iter().for_each(|name| api::delete(&format!("/api/v1/namespaces/{name}")));
}
