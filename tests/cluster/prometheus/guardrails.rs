//! Guardrails, answered by a real Prometheus.

use super::history::History;
use super::server::Prometheus;
use super::start_podfit;
use super::victoria_metrics::VictoriaMetrics;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

/// 1 for the workload named `slow`, and 0 for any other.
const IS_SLOW: &str = r#"label_replace(vector(1), "w", "slow", "", "")
    and on(w) label_replace(vector(1), "w", "$workload", "", "") or vector(0)"#;

#[test]
fn a_guardrail_reverts_a_decrease_when_breached_and_holds_the_canary_when_it_fails() {
    let turn = Turn::take();
    let prometheus = Prometheus::start(&History::new(""), json!({}), &[]);
    assert_guardrails_work(turn, &prometheus.url(), "parse error");
}

#[test]
#[ignore = "needs `make test-victoria-metrics`"]
fn victoria_metrics_answers_guardrails() {
    let turn = Turn::take();
    let store = VictoriaMetrics::start(&History::new(""), json!({}), &[]);
    assert_guardrails_work(turn, &store.url, "unparsed data");
}

/// `parse_error` is what the store says of a query that is cut short.
fn assert_guardrails_work(turn: Turn, url: &str, parse_error: &str) {
    if lab::lacks_node() {
        return;
    }
    let ns = start_podfit(turn, url, &[]).namespace(Some("auto"));
    let guard = |name: &str, target: Value, query: &str| {
        let guardrails = json!([{"name": "latency", "query": query, "above": "0.5"}]);
        let spec = json!({"namespaceSelector": ns.selector(), "target": target, "guardrails": guardrails});
        ns.apply(policy("ClusterSizingPolicy", &format!("{}-{name}", ns.name), spec));
    };
    guard("all", json!({}), IS_SLOW);
    guard("broken", json!({"name": "unknown"}), "rate(");
    ns.podfit.catch_up();

    let [fine, slow, unknown] = ["fine", "slow", "unknown"].map(|name| {
        let web = ns.start(deployment(name, 2, running("20m -")));
        web.policy(with(fixed("10m -"), json!({"pacing": {"canaryPercent": 50}})));
        web
    });
    fine.await_resized("10m -");
    slow.await_blocked("GuardrailBreached");
    slow.await_resized("20m -");
    let blocked = || condition(&unknown.status(), "ResizeBlocked");
    let held = until_it("the query has failed", blocked, |found| text(&found["message"]).contains(parse_error));
    assert_eq!(held["reason"], "GuardrailUnavailable");
    assert_eq!(unknown.pods().iter().filter(|pod| size(pod, "app") == "10m -").count(), 1);
}
