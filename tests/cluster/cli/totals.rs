//! `--by` and `--contexts`: what `report` foresees is what `savings` counts once the real kubelet has resized the pods.

use std::collections::BTreeMap;

use crate::prometheus::server::unused_address;
use crate::support::cli::{command, run};
use crate::support::injector::{Injector, Order};
use crate::support::prelude::*;

/// With these, every amount below is a whole number of dollars.
const PRICES: &str = "--cpu-price 1000 --memory-price 1024";

#[test]
fn the_totals_of_a_report_add_up_and_equal_the_savings_once_auto_has_settled() {
    if lab::lacks_node() {
        return;
    }
    let [east, west] = [(); 2].map(|()| Podfit::shared().namespace(None));
    lab::kubectl(&["label", "namespace", &east.name, "team=shop"]);
    let of_search = |workload| with(workload, json!({"metadata": {"labels": {"team": "search"}}}));
    let injector = Injector::install(&west, Order::BeforePodfit, "/spec/containers/-", container("proxy", "30m 48Mi"));
    let mut meshed = of_search(deployment("meshed", 1, running("20m 32Mi")));
    meshed["spec"]["template"] = injector.marked(meshed["spec"]["template"].take());
    let workloads = [
        (east.start(deployment("web", 2, running("40m 64Mi"))), fixed("20m 32Mi")),
        (east.start(of_search(deployment("index", 1, running("10m 32Mi")))), fixed("20m 32Mi")),
        (west.start(meshed), fixed_for(&[("app", "10m 32Mi"), ("proxy", "10m 32Mi")])),
        (west.start(deployment("stray", 1, running("25m 32Mi"))), fixed("10m 32Mi")),
    ];
    workloads.iter().for_each(|(workload, policy)| drop(workload.policy(policy.clone())));

    let kubeconfig = lab::kubeconfig_with(|config| {
        let context = |name: &str, change: Value| json!({"name": name, "context": with(config["contexts"][0]["context"].clone(), change)});
        let [first, second, again] = [("east", &east), ("west", &west), ("again", &east)]
            .map(|(name, namespace)| context(name, json!({"namespace": namespace.name})));
        config["contexts"] = json!([first, context("dead", json!({"cluster": "dead"})), second, again]);
        let dead = json!({"name": "dead", "cluster": {"server": format!("http://{}", unused_address())}});
        config["clusters"].as_array_mut().unwrap().push(dead);
    });
    let podfit = |line: &str| run(command(&kubeconfig, &format!("{line} {PRICES}")));
    let by_team = [("(none)", 15.0), ("search", 36.0), ("shop", 104.0)].map(|(team, dollars)| (team.into(), dollars));
    let by_namespace = [(east.name.clone(), 94.0), (west.name.clone(), 61.0)];
    let expect = |command: &str, of_total: &str, saving: &str| {
        for (by, expected) in [("team", BTreeMap::from(by_team.clone())), ("namespace", by_namespace.clone().into())] {
            let document = podfit(&format!("{command} --all-contexts --by {by} -o json")).json();
            let dollars = |totals: &Value| totals.pointer(saving).and_then(Value::as_f64).unwrap();
            let totals = document["summary"]["totals"].as_object().unwrap();
            assert_eq!(
                totals.iter().map(|(value, of)| (value.clone(), dollars(of))).collect::<BTreeMap<_, _>>(),
                expected
            );
            assert_eq!(items(&document["clusters"]).iter().map(dollars).collect::<Vec<_>>(), [94.0, 0.0, 61.0, 0.0]);
            assert_eq!(dollars(&document[of_total]), 155.0, "{document:#}");
            assert!(text(&document["clusters"][1]["error"]).starts_with("cannot reach the cluster"));
        }
    };
    let expect_of_report = || expect("report --no-prometheus", "summary", "/monthlySaving");
    expect_of_report();

    for namespace in [&east, &west] {
        namespace.set_mode(Some("auto"));
    }
    for ((workload, _), size) in workloads.iter().zip(["20m 32Mi", "20m 32Mi", "10m 32Mi", "10m 32Mi"]) {
        workload.await_resized(size);
        workload.await_phase("Settled");
    }
    expect("savings", "total", "/freed/moneyPerMonth");
    expect_of_report();

    let table = podfit("report --no-prometheus --contexts east,dead,west --by team --totals");
    assert!(table.stderr.starts_with("Left out dead: cannot reach"), "{table:?}");
    let sheet = podfit("savings --contexts east,west --by team --totals --month this -o csv").ok();
    let rates: Vec<String> = sheet.lines().map(|row| row.split(',').take(4).collect::<Vec<_>>().join(",")).collect();
    let printed = [table.ok(), rates.join("\n"), podfit("savings --contexts dead,nowhere").error()].join("\n");
    east.assert_snapshot("totals", &printed.replace(&west.name, "NAMESPACE"));
}
