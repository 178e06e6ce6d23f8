//! Every query of the Grafana dashboard, against a real Prometheus that scrapes a real podfit.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use http::Request;
use kube::{Client, Config};
use reqwest::Url;

use crate::prometheus::history::History;
use crate::prometheus::server::Prometheus;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

const DASHBOARD: &str = include_str!("../../manifests/chart/files/dashboard.json");
const MIB: f64 = 1_048_576.0;
/// What Grafana puts for a variable that is set to All.
const ALL: &str = ".*";

/// The value of each series in a panel, by its legend.
type Shown = BTreeMap<String, f64>;

/// Asks Prometheus what Grafana would, with these values for the dashboard's variables.
struct Grafana<'a> {
    prometheus: &'a Client,
    cluster: &'a str,
    namespace: &'a str,
    workload: &'a str,
}

impl Grafana<'_> {
    fn ask(&self, path: &str, parameter: &str, query: &str) -> Value {
        let query = (query.replace("$__rate_interval", "5m").replace("$__range", "1h"))
            .replace("$cluster", self.cluster)
            .replace("$namespace", self.namespace)
            .replace("$workload", self.workload);
        let url = Url::parse_with_params("http://localhost", [(parameter, &query)]).unwrap();
        let request = Request::get(format!("/api/v1/{path}?{}", url.query().unwrap())).body(Vec::new()).unwrap();
        let reply = api::exchange(self.prometheus, request);
        reply.json().unwrap_or_else(|refusal| panic!("Prometheus refused {query}: {refusal:?}"))["data"].take()
    }

    /// The choices of a variable, whose query is `label_values(SERIES, LABEL)`.
    fn choices(&self, variable: &Value) -> Value {
        let arguments = text(&variable["query"]).strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
        let (series, label) = arguments.and_then(|arguments| arguments.rsplit_once(", ")).unwrap();
        self.ask(&format!("label/{label}/values"), "match[]", series)
    }

    /// By title.
    fn panels(&self) -> BTreeMap<String, Shown> {
        let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
        let mut panels = BTreeMap::<String, Shown>::new();
        for panel in items(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row") {
            let shown = panels.entry(text(&panel["title"]).into()).or_default();
            for target in items(&panel["targets"]) {
                for series in items(&self.ask("query", "query", text(&target["expr"]))["result"]) {
                    shown.insert(legend(target, series), text(&series["value"][1]).parse().unwrap());
                }
            }
        }
        panels
    }
}

fn legend(target: &Value, series: &Value) -> String {
    let mut legend = String::new();
    for part in text(&target["legendFormat"]).split("{{") {
        match part.split_once("}}") {
            Some((label, rest)) => legend.extend([text(&series["metric"][label]), rest]),
            None => legend.push_str(part),
        }
    }
    legend.trim().into()
}

/// A panel's title, the legend of one of its series, and the values that are right for that.
type Expectation<'a> = (&'a str, &'a str, RangeInclusive<f64>);

fn about(value: f64) -> RangeInclusive<f64> {
    value - 1e-9..=value + 1e-9
}

/// Returns the panels.
#[track_caller]
fn await_shown(grafana: &Grafana<'_>, expectations: &[Expectation<'_>]) -> BTreeMap<String, Shown> {
    within(PATIENCE, "the dashboard shows what it should", || {
        let panels = grafana.panels();
        for (title, legend, right) in expectations {
            if !panels[*title].get(*legend).is_some_and(|value| right.contains(value)) {
                return Err(format!("{title} shows {:?}, and {legend:?} should be in {right:?}", panels[*title]));
            }
        }
        Ok(panels)
    })
}

/// It scrapes podfit twice: as the cluster `east`, and as one with no such label. Both have the label that a
/// ServiceMonitor adds.
fn start_prometheus(podfit: &Podfit) -> Prometheus {
    let jobs = ["east", ""].map(|cluster| {
        let labels = json!({"cluster": cluster, "namespace": "podfit-system"});
        let targets = json!([{"targets": [podfit.metrics_address()], "labels": labels}]);
        json!({"job_name": format!("podfit{cluster}"), "scrape_interval": "500ms", "static_configs": targets})
    });
    // It otherwise takes five seconds to find its targets.
    Prometheus::start(&History::new(""), json!({"scrape_configs": jobs}), &["--scrape.discovery-reload-interval=100ms"])
}

#[test]
fn every_query_of_the_dashboard_shows_what_podfit_has_done() {
    if lab::lacks_node() {
        return;
    }
    let podfit = Turn::take().start_with_flags(&lab::kubeconfig(), &["--workload-metrics", "2"]);
    let prometheus = start_prometheus(&podfit);
    let client = api::client(Config::new(prometheus.url().parse().unwrap()));
    let east = Grafana { prometheus: &client, cluster: "east", namespace: ALL, workload: ALL };
    // A counter's increase shows only after its zero has been scraped.
    await_shown(&east, &[("Reverts", "", about(0.0))]);

    let (shop, blog) = (podfit.namespace(Some("auto")), podfit.namespace(Some("recommend")));
    let dies_on_cue = json!({"command": ["sh", "-c", "until [ -e /tmp/die ]; do sleep 0.2; done; exit 137"]});
    let web = shop.add(deployment("web", 2, running("60m 32Mi")));
    let frail = shop.add(deployment("frail", 1, running_with(&[with(container("app", "20m 64Mi"), dies_on_cue)])));
    let idle = shop.add(deployment("idle", 0, running("20m 32Mi")));
    let posts = blog.add(deployment("posts", 1, running("40m 80Mi")));
    frail.await_rollout();
    frail.policy(fixed("20m 32Mi"));
    web.await_rollout();
    web.policy(fixed("20m 48Mi"));
    idle.policy(fixed("10m 32Mi"));
    posts.policy(fixed("10m 32Mi"));
    frail.await_resized("20m 32Mi");
    lab::kubectl(&["exec", "-n", &shop.name, text(&frail.pod()["metadata"]["name"]), "--", "touch", "/tmp/die"]);
    until("Prometheus has seen the number of sized pods grow", || {
        web.next_pod();
        east.panels()["Admissions"].get("sized").is_some_and(|rate| *rate > 0.0)
    });

    let (in_shop, in_blog) = (format!("east {}", shop.name), format!("east {}", blog.name));
    let of_posts = format!("{in_blog}/Deployment/posts");
    let expectations = [
        ("Leaders", "", about(1.0)),
        // The workloads of earlier tests may still be on their way out, though their pods are gone.
        ("Workloads", "", 4.0..=f64::MAX),
        ("Workloads left out", "", 2.0..=f64::MAX),
        ("Pods that bypassed the webhook", "", about(0.0)),
        ("Reverts", "", about(1.0)),
        ("Age of usage", "", 0.0..=600.0),
        ("Certificate expires in", "", 7.0 * 86_400.0..=3660.0 * 86_400.0),
        ("Admissions", "sized", 1e-4..=100.0),
        ("Time to answer an admission request", "median", 1e-5..=2.0),
        ("Time to answer an admission request", "99th percentile", 1e-5..=2.0),
        ("Workloads by phase", "Recommended", 1.0..=f64::MAX),
        ("Blocked workloads", "ScaledToZero", 1.0..=f64::MAX),
        ("Actions", "Resized", 0.0..=100.0),
        ("Oldest unfinished work", "resize", about(0.0)),
        ("Oldest unfinished work", "persist", about(0.0)),
        ("Rescues", "Rescued", about(0.0)),
        ("CPU freed", "", about(0.08)),
        ("Memory freed", "", about(-32.0 * MIB)),
        ("CPU still to free", "", about(0.03)),
        ("Memory still to free", "", about(48.0 * MIB)),
        ("CPU requests", "declared", about(0.18)),
        ("CPU requests", "actual", about(0.1)),
        ("CPU requests", "recommended", about(0.07)),
        ("Memory requests", "declared", about(208.0 * MIB)),
        ("Memory requests", "actual", about(240.0 * MIB)),
        ("Memory requests", "recommended", about(192.0 * MIB)),
        // The cap has left `frail` out of these, since nothing is at stake there after its revert.
        ("CPU requests of the chosen workloads", "actual", about(0.08)),
        ("Memory requests of the chosen workloads", "actual", about(176.0 * MIB)),
        ("CPU freed, by namespace", &in_shop, about(0.08)),
        ("CPU freed, by namespace", &in_blog, about(0.0)),
        ("Memory freed, by namespace", &in_shop, about(-32.0 * MIB)),
        ("CPU still to free: the ten largest", &of_posts, about(0.03)),
        ("Memory still to free: the ten largest", &of_posts, about(48.0 * MIB)),
    ];
    let panels = await_shown(&east, &expectations);
    for title in panels.keys() {
        assert!(expectations.iter().any(|(checked, ..)| checked == title), "nothing is expected of the panel {title}");
    }

    let [freed, possible] = [(&shop, "freed"), (&blog, "possible")]
        .map(|(ns, saving)| ns.run("savings -o json").json()["total"][saving].take());
    for (figures, panel) in [(freed, "freed"), (possible, "still to free")] {
        assert_eq!(figures["cpuCores"], panels[&format!("CPU {panel}")][""]);
        assert_eq!(figures["memoryBytes"], panels[&format!("Memory {panel}")][""]);
    }

    await_shown(&Grafana { cluster: ALL, ..east }, &[("Leaders", "", about(2.0)), ("CPU freed", "", about(0.16))]);
    let elsewhere = Grafana { cluster: "west", ..east }.panels();
    assert!(elsewhere.values().all(Shown::is_empty), "a panel ignores the cluster: {elsewhere:?}");
    let of_blog = Grafana { namespace: &blog.name, ..east };
    await_shown(&of_blog, &[("CPU requests of the chosen workloads", "recommended", about(0.01))]);
    let of_web = Grafana { workload: "web", ..east };
    await_shown(&of_web, &[("CPU requests of the chosen workloads", "declared", about(0.12))]);

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let variables = items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query");
    let choices: Vec<Value> = variables.map(|variable| of_blog.choices(variable)).collect();
    let [clusters, namespaces, workloads] = &choices[..] else { panic!("there are other variables: {choices:?}") };
    assert_eq!((clusters, workloads), (&json!(["east"]), &json!(["posts"])));
    assert!([&shop, &blog].iter().all(|ns| items(namespaces).contains(&json!(ns.name))), "{namespaces}");
}
