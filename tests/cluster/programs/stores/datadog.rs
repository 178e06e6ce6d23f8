//! History from a stand-in for Datadog, in `backtest`, `report` and the server.

use super::history_only::{Namespaces, assert_backfills_once_and_lowers_nothing_on_a_fault};
use super::stand_ins::{StandIns, Variables, assert_fails_with};
use super::targets;
use crate::prometheus::history::{DAY, HOUR, MI};
use crate::support::namespace::ensure;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

struct Datadog {
    stand_ins: StandIns,
    series: Vec<Value>,
}

impl Datadog {
    fn start() -> Self {
        Self { stand_ins: StandIns::start(""), series: Vec::new() }
    }

    fn flags(&self) -> String {
        let [api_key, app_key] = ["api", "app"].map(|key| self.stand_ins.file(key, &format!("s3cr3t-{key}-key\n")));
        let site = format!("--datadog-site {}/datadog --datadog-rate 100", self.stand_ins.url);
        format!("{site} --datadog-api-key-file {api_key} --datadog-app-key-file {app_key}")
    }

    /// A series that repeats `values`, one a minute, for nine days.
    fn add(&mut self, [cluster, namespace, workload]: [&str; 3], metric: &str, values: &[f64]) {
        let tags = [
            format!("kube_cluster_name:{cluster}"),
            format!("kube_namespace:{namespace}"),
            format!("pod_name:{workload}-7d9f8c6b5d-x2k4p"),
            "kube_container_name:app".into(),
        ];
        // A first step that had only some of the values would have another mean.
        let now = jiff::Timestamp::now().as_second() / HOUR * HOUR;
        let (metric, from) = (format!("kubernetes.{metric}"), now - 9 * DAY);
        self.series.push(json!({"metric": metric, "tags": tags, "from": from, "to": now + DAY, "values": values}));
        self.stand_ins.file("datadog.json", &json!(self.series).to_string());
    }

    /// In each five minutes its CPU has a mean of 0.3 cores, and its memory a peak of 200Mi.
    fn add_usual(&mut self, workload: [&str; 3]) {
        self.add(workload, "cpu.usage.total", &[1e8, 2e8, 3e8, 4e8, 5e8]);
        self.add(workload, "memory.working_set", &[50.0, 50.0, 200.0, 50.0, 50.0].map(|mebibytes| mebibytes * MI));
    }
}

#[test]
#[ignore = "needs `make test-programs`"]
fn the_commands_read_it_in_the_right_units_and_steps_and_name_each_refusal() {
    lab::prepare();
    let (mut datadog, name) = (Datadog::start(), lab::unique("datadog"));
    for workload in ["web", "throttled"] {
        datadog.add_usual(["prod", &name, workload]);
    }
    datadog.add(["prod", &name, "throttled"], "cpu.cfs.periods", &[10.0]);
    datadog.add(["prod", &name, "throttled"], "cpu.cfs.throttled.periods", &[5.0]);
    datadog.add_usual(["eu", "mixed", "web"]);
    datadog.add(["us", "mixed", "web"], "cpu.usage.total", &[2e9]);
    let (stand_ins, flags) = (&datadog.stand_ins, datadog.flags());

    ensure(&name, None);
    for workload in ["web", "throttled", "unknown"] {
        let placed = json!({"metadata": {"namespace": name}});
        api::apply(with(deployment(workload, 1, pending("2 2Gi")), placed)).unwrap();
    }
    let report = |more: &str| stand_ins.run(&Variables::new(), &format!("report -n {name} {flags} {more}"));
    // The same sizes as from a Prometheus with that usage.
    let sized = targets(report("-o json").json());
    assert!(["throttled 501m 206Mi", "web 332m 206Mi"].iter().all(|size| sized.contains(&(*size).into())), "{sized:?}");
    assert!(!stand_ins.events("coarsened").is_empty());
    let in_one_line = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(in_one_line(report("").ok()).contains("is from Datadog at http://127.0.0.1:"));
    let elsewhere = report("--datadog-tag kube_cluster_name:staging");
    assert!(
        in_one_line(format!("{} {}", elsewhere.stdout, elsewhere.stderr)).contains("Datadog has no usage"),
        "{elsewhere:?}"
    );
    api::delete(&format!("/api/v1/namespaces/{name}"));

    let backtest =
        |more: &str| stand_ins.run(&Variables::new(), &format!("backtest --workload web --since 10d {flags} {more}"));
    let table = in_one_line(backtest("-n mixed --datadog-tag kube_cluster_name:eu").ok());
    assert!(table.contains("mixed/web/app ") && table.contains(" 0.33 0.20 "), "{table}");
    stand_ins.set(3600, json!({"denied": "denied", "throttled": "throttled", "scarce": "scarce"}));
    for (namespace, causes) in [
        ("mixed", ["\"eu\" and \"us\"", "--datadog-tag kube_cluster_name:"]),
        ("denied", ["403", "timeseries_query (Failed permission"]),
        ("throttled", ["rate limit", "--datadog-rate"]),
        ("scarce", ["rate limit", "30 min"]),
        ("empty", ["no usage", "--datadog-tag"]),
        ("a}", ["\"a}\"", "not the name of a namespace"]),
    ] {
        assert_fails_with(backtest(&format!("-n {namespace}")), &causes);
    }
    assert_eq!(stand_ins.events("scarce").len(), 1, "the rest of the limit is left to others");
    stand_ins.file("app", "s3cr3t-typo");
    assert_fails_with(backtest("-n mixed"), &["403", "the keys must be of this --datadog-site"]);
}

#[test]
#[ignore = "needs `make test-programs`"]
fn the_server_backfills_from_it() {
    let (turn, namespaces, mut datadog) = (Turn::take(), Namespaces::new(), Datadog::start());
    for namespace in namespaces.with_history() {
        datadog.add_usual(["prod", namespace, "web"]);
    }
    let podfit = datadog.stand_ins.serve(turn, &Variables::new(), &datadog.flags());
    let causes = ["(Forbidden)", "(Failed permission"];
    assert_backfills_once_and_lowers_nothing_on_a_fault(podfit, &datadog.stand_ins, &namespaces, causes);
}
