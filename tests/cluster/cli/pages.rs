//! The HTML report and the dashboard, in a real Chromium. `make test-pages` runs them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use http::Request;

use super::browser::{Browser, ENTER, plain_client, start_dashboard};
use crate::prometheus::history::*;
use crate::prometheus::server::Prometheus;
use crate::support::cli::{command, run};
use crate::support::prelude::*;
use crate::support::proxy::{self, Proxy};

const HOSTILE: &str = "</script><img src=x onerror=\"document.title='run'\">#&=";
const NAMES: &str = "#workloads td:first-child a";

fn of_team(team: &str, workload: Value) -> Value {
    with(workload, json!({"metadata": {"labels": {"team": team}}}))
}

/// Five workloads, with a week of usage that follows the day.
fn shop(ns: &Namespace) -> Prometheus {
    let mut history = History::new(&ns.name);
    for (team, name, replicas, size, [cores, mebibytes]) in [
        ("web", "storefront", 12, "2 4Gi", [0.5, 1100.0]),
        ("web", "thumbnails", 3, "100m 1Gi", [0.6, 700.0]),
        ("data", "orders", 3, "3500m/3500m 8Gi/8Gi", [0.4, 2000.0]),
        ("data", "search", 4, "1 3Gi", [0.3, 1900.0]),
        ("data", "reviews", 2, "500m 1Gi", [0.1, 250.0]),
    ] {
        ns.add(of_team(team, deployment(name, replicas, pending(size))));
        let (labels, turn) = (replica(name, 0), std::f64::consts::TAU / DAY as f64);
        let during = if name == "reviews" { -2 * DAY..1 } else { WEEK };
        let seconds = |at: i64| 0.7 * (at + 30 * DAY) as f64 + 0.3 * (turn * at as f64).sin() / turn;
        history.series(CPU, &labels, during.clone(), |at| cores * seconds(at));
        history.series(MEMORY, &labels, during, |at| mebibytes * MI * (0.95 + 0.05 * (turn * at as f64).cos()));
    }
    Prometheus::start(&history, json!({}), &[])
}

fn save(page: &str) -> String {
    let path = lab::dir().join(lab::unique("report") + ".html");
    fs::write(&path, page).unwrap();
    format!("file://{}", path.display())
}

/// What a reader can do on either page.
fn explore(browser: &Browser, url: &str, name: &str, headline: &str) {
    browser.open(url);
    browser.await_text("h1", headline);
    assert_eq!(browser.texts(NAMES), ["storefront", "orders", "search", "thumbnails", "reviews"]);
    assert_eq!(browser.texts("#reasons td:first-child"), ["QosWouldChange", "InsufficientHistory"]);
    assert!(headline.contains(&format!(" {} a month", browser.texts(".tiles strong")[0])));
    browser.resize(1280, 1120);
    browser.photograph(name);

    browser.click("#workloads thead", "Pods");
    assert_eq!(browser.texts("#workloads td:nth-child(2)"), ["12", "4", "3", "3", "2"]);
    browser.click("#workloads thead", "Pods");
    assert_eq!(browser.texts("#workloads th[aria-sort=ascending]"), ["Pods"]);
    browser.click(".tools", "At risk");
    assert_eq!(browser.texts(NAMES), ["thumbnails"]);
    browser.click("#reasons", "QosWouldChange");
    assert_eq!(browser.texts(NAMES), ["orders"]);

    // From here on by keyboard alone.
    browser.open(url);
    browser.await_text("h1", headline);
    browser.tab_to("data");
    browser.press(ENTER);
    browser.await_text("h1", "data would save");
    assert_eq!(browser.texts(NAMES), ["orders", "search", "reviews"]);
    browser.tab_to("Filter workloads");
    browser.press("REV");
    assert_eq!(browser.texts(NAMES), ["reviews"]);
    browser.tab_to("Saving");
    browser.press(ENTER);
    assert_eq!((browser.texts(NAMES).len(), browser.texts(":focus")), (0, vec!["Saving 0".into()]));
    browser.tab_to("Held back");
    browser.press(ENTER);
    browser.tab_to("reviews");
    browser.press(ENTER);
    browser.await_text("main", "a month is held back by InsufficientHistory. Wait until");
    assert_eq!(browser.evaluate("document.querySelectorAll('.charts svg .used').length"), 2);
    browser.photograph(&format!("{name}-workload"));

    let link = browser.url();
    browser.back();
    browser.await_text(NAMES, "reviews");
    browser.resize(375, 800);
    for (url, part, page) in [(link.as_str(), "How it was reached: ", "workload"), (url, "storefront", "overview")] {
        browser.open(url);
        browser.await_text("main", part);
        let overflows = "[document.documentElement, ...document.querySelectorAll('.sheet')].some(e => e.scrollWidth > e.clientWidth)";
        browser.photograph(&format!("{name}-narrow-{page}"));
        assert_eq!(browser.evaluate(overflows), false, "{url}");
    }
    browser.resize(1280, 900);
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
#[ignore = "needs Chromium: run `make test-pages`"]
fn both_pages_sort_filter_and_drill_down_and_the_dashboard_follows_the_cluster() {
    let (ns, browser) = (Namespace::named(Podfit::shared(), "shop".into(), None), Browser::start());
    let prometheus = shop(&ns);
    let flags = format!("-n {} --by team --prometheus-url {}", ns.name, prometheus.url());
    let report = |format: &str| run(command(&lab::kubeconfig(), &format!("report {flags} {format}"))).ok();
    let table = report("");
    let headline = table.lines().next().unwrap().trim_end_matches('.');
    explore(&browser, &save(&report("-o html")), "report", headline);

    let only_reads = Proxy::start(|call| {
        assert_eq!(call.head.method, "GET");
        proxy::forward(call)
    });
    let (dashboard, url) = start_dashboard(command(&only_reads.kubeconfig, &format!("dashboard {flags} --refresh 1s")));
    explore(&browser, &url, "dashboard", headline);

    browser.click("#workloads", "search");
    browser.await_text("main", "podfit has changed nothing yet");
    ns.apply(policy("SizingPolicy", "search", with(fixed("250m 1Gi"), json!({"target": {"name": "search"}}))));
    ns.set_mode(Some("initial"));
    browser.await_text("h1", "search would save $93.00 a month");
    browser.await_text("#history", "app cpu 1 -> 250m");

    let ask = |method: &str, host: &str| {
        let request = Request::builder().method(method).uri("/data").header("host", host).body(Vec::new()).unwrap();
        let reply = api::exchange(&plain_client(&url), request);
        (reply.code, reply.body.contains("storefront"))
    };
    assert_eq!(ask("GET", "localhost:7410"), (200, true));
    assert_eq!([ask("GET", "rebound.example.com"), ask("POST", "localhost")], [(403, false), (405, false)]);
    assert!(url.starts_with("http://127.0.0.1:"));
    drop(dashboard);
    browser.await_text("[role=alert]", "podfit dashboard does not answer");
}

/// A second real control plane, which has never heard of podfit.
struct OtherCluster(PathBuf);

impl OtherCluster {
    fn harness(&self, verb: &str) -> bool {
        let mut harness = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/cluster"));
        harness.arg(verb).env("LAB_DIR", &self.0).env("NODES", "0").env_remove("CONTROLLERS");
        harness.status().unwrap().success()
    }

    fn kubectl(&self, line: &str) -> String {
        let kubeconfig = format!("--kubeconfig={}/kubeconfig", self.0.display());
        lab::kubectl(&line.split(' ').chain([kubeconfig.as_str()]).collect::<Vec<_>>())
    }
}

impl Drop for OtherCluster {
    fn drop(&mut self) {
        self.harness("down");
    }
}

#[test]
#[ignore = "needs Chromium: run `make test-pages`"]
fn a_lost_cluster_is_a_row_with_its_cause_and_names_stay_text() {
    let (ns, browser) = (Podfit::shared().namespace(None), Browser::start());
    let web = ns.add(of_team("web", deployment("web", 2, pending("2 1Gi"))));
    let other = OtherCluster(lab::dir().with_extension("other"));
    assert!(other.harness("up"));
    other.kubectl(&format!("create namespace {}", ns.name));
    other.kubectl(&format!("create deployment batch --image=app --replicas=3 -n {}", ns.name));
    other.kubectl(&format!("set resources deployment/batch --requests=cpu=3,memory=1Gi -n {}", ns.name));

    // The API server takes no such names, but a custom kind's owner reference or a broken proxy could bring them.
    let renaming = Proxy::rewriting(proxy::forward, |object| {
        if object["metadata"]["name"] == "web" {
            object["metadata"]["name"] = HOSTILE.into();
            object["metadata"]["labels"]["team"] = HOSTILE.into();
        }
    });
    let mut config: Value = serde_json::from_slice(&fs::read(&renaming.kubeconfig).unwrap()).unwrap();
    let far: Value = serde_json::from_str(&other.kubectl("config view --flatten --output=json")).unwrap();
    config["contexts"][0]["name"] = HOSTILE.into();
    let far_context = json!({"context": {"cluster": "far", "user": "far"}});
    for (list, entry) in [("clusters", &far["clusters"][0]), ("users", &far["users"][0]), ("contexts", &far_context)] {
        config[list].as_array_mut().unwrap().push(with(entry.clone(), json!({"name": "far"})));
    }
    fs::write(&renaming.kubeconfig, config.to_string()).unwrap();
    let file = lab::dir().join(lab::unique("policy"));
    let policy =
        with(policy("ClusterSizingPolicy", "all", fixed("1 1Gi")), json!({"apiVersion": "podfit.dev/v1alpha1"}));
    fs::write(&file, policy.to_string()).unwrap();
    let flags = format!("--all-contexts -n {} --by team --no-prometheus --policy {}", ns.name, file.display());
    let podfit = |line: &str| command(&renaming.kubeconfig, &format!("{line} {flags}"));

    let (_dashboard, url) = start_dashboard(podfit("dashboard --refresh 1s"));
    for url in [&save(&run(podfit("report -o html")).ok()), &url] {
        browser.open(url);
        browser.await_text("h1", "podfit would save $184 a month");
        assert_eq!(browser.texts("#clusters td:nth-child(5)"), ["$138", "$46.00"]);
        assert_eq!(browser.texts("#teams td:first-child"), ["(none)", HOSTILE]);
        browser.click("#clusters", HOSTILE);
        browser.await_text("h1", &format!("{HOSTILE} would save $46.00"));
        browser.click("#workloads", HOSTILE);
        browser.await_text("main", "Container app");
        assert_eq!(browser.texts("nav a")[1..3], [HOSTILE; 2]);
        assert_eq!(browser.evaluate("[document.images.length, document.title == 'run']"), json!([0, false]));
    }

    browser.click("nav", "Overview");
    drop(other);
    browser.await_text("[role=alert]", "far is lost, and its figures are from ");
    browser.await_text("#clusters", "cannot reach the cluster at https://127.0.0.1:");
    web.merge(json!({"spec": {"replicas": 4}}));
    browser.await_text("h1", "podfit would save $230 a month");
    browser.photograph("dashboard-lost");

    browser.open(&save(&run(podfit("report -o html")).ok()));
    browser.await_text("header", "That leaves out 1 cluster that could not be read");
    assert_eq!(browser.texts("#clusters td:nth-child(5)"), ["$92.00", "unknown"]);
    assert_eq!(browser.errors(), [""; 0]);
}
