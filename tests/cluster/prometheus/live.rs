//! A Prometheus that scrapes the real kubelet.

use std::time::Duration;

use super::history::History;
use super::server::Prometheus;
use super::victoria_metrics::VictoriaMetrics;
use super::{recommended, start_podfit};
use crate::support::podfit::Turn;
use crate::support::prelude::*;

#[test]
fn usage_and_throttling_come_from_a_prometheus_that_scrapes_the_kubelet() {
    if lab::lacks_node() {
        return;
    }
    let turn = Turn::take();
    let prometheus = Prometheus::start(&History::new(""), scraping_the_kubelet(), &[]);
    assert_usage_and_throttling_arrive(turn, &prometheus.url());
}

#[test]
#[ignore = "needs `make test-victoria-metrics`"]
fn victoria_metrics_scrapes_the_kubelet() {
    if lab::lacks_node() {
        return;
    }
    let turn = Turn::take();
    // By default it holds back the last 30 seconds, which is longer than this podfit's delay.
    let store = VictoriaMetrics::start(&History::new(""), scraping_the_kubelet(), &["-search.latencyOffset=1s"]);
    assert_usage_and_throttling_arrive(turn, &store.url);
}

fn scraping_the_kubelet() -> Value {
    let kubelet = lab::kubelet_address(&api::list("/api/v1/nodes")[0]);
    let token = lab::kubectl(&["config", "view", "--raw", "--output=jsonpath={.users[0].user.token}"]);
    // The kubelet reports usage on both paths, and many clusters scrape both.
    let jobs = ["cadvisor", "resource"].map(|path| {
        json!({
            "job_name": path, "scheme": "https", "metrics_path": format!("/metrics/{path}"), "scrape_interval": "2s",
            "tls_config": {"insecure_skip_verify": true}, "authorization": {"credentials": token},
            "static_configs": [{"targets": [kubelet]}],
        })
    });
    json!({"scrape_configs": jobs})
}

fn assert_usage_and_throttling_arrive(turn: Turn, url: &str) {
    let ns = start_podfit(turn, url, &["--prometheus-delay", "4s"]).namespace(Some("auto"));
    let script = "dd if=/dev/zero of=/dev/shm/held bs=1M count=24 && timeout 300 sh -c 'while :; do :; done'";
    let busy = with(container("app", "50m/50m 256Mi"), json!({"command": ["sh", "-c", script]}));
    let web = ns.start(deployment("web", 1, running_with(std::slice::from_ref(&busy))));
    let lowered = ns.start(deployment("lowered", 1, running_with(&[busy])));
    lowered.policy(with(proportional(fixed("45m -")), json!({"pacing": {"observe": "1m"}})));

    // It gets 50m. With the margins that is 70m, and 87m if being at the limit were the only sign of throttling.
    within(Duration::from_secs(150), "throttled usage is recommended for", || match recommended(&web) {
        (100..=200, 24..=64) => Ok(()),
        other => Err(format!("{other:?}")),
    });
    within(Duration::from_secs(150), "the throttled decrease is withdrawn", || {
        let setback = &lowered.status()["setbacks"]["app"]["cpu"];
        (setback["reason"] == "CPUThrottled").then_some(()).ok_or_else(|| setback.to_string())
    });
    lowered.await_resized("50m/50m 256Mi");
}
