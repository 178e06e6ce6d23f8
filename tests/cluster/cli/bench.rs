//! `make bench-report`: `report` and `dashboard` on 3,000 workloads in 300 namespaces, with 14 days in a real Prometheus.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use http::Request;

use super::browser::{Browser, Running, plain_client, start_dashboard};
use crate::prometheus::history::{CPU, DAY, MEMORY, MI, MINUTE, replica};
use crate::prometheus::server::unused_address;
use crate::support::prelude::*;

const NAMESPACES: usize = 300;
const IN_EACH: usize = 10;
const TEAMS: usize = 24;
const SCRAPE_INTERVAL: i64 = 2 * MINUTE;
/// A length of block that promtool has. It reads a file once for each block in it.
const BLOCK: i64 = 54 * 3600;

struct Application {
    namespace: String,
    name: String,
    number: usize,
    /// In millicores and Mi.
    declared: [usize; 2],
}

fn applications() -> impl Iterator<Item = Application> {
    const NAMES: [&str; IN_EACH] = ["api", "web", "worker", "cache", "search", "auth", "mail", "sync", "queue", "cron"];
    (0..NAMESPACES * IN_EACH).map(|number| Application {
        namespace: format!("product-{:03}", number / IN_EACH),
        name: NAMES[number % IN_EACH].into(),
        number,
        declared: [[100, 250, 500, 500, 750, 1500, 3500][number * 5 % 7], [256, 512, 1024, 2048, 8192][number / 3 % 5]],
    })
}

fn add_workloads() {
    for application in applications() {
        let Application { namespace, name, number, declared: [cpu, memory] } = application;
        if number % IN_EACH == 0 {
            let metadata =
                json!({"name": namespace, "labels": {"team": format!("team-{:02}", number * number / 700 % TEAMS)}});
            api::apply(json!({"kind": "Namespace", "metadata": metadata})).unwrap();
        }
        let is_guaranteed = number % 6 == 1;
        let size =
            if is_guaranteed { format!("{cpu}m/{cpu}m {memory}Mi/{memory}Mi") } else { format!("{cpu}m {memory}Mi") };
        api::apply(with(deployment(&name, 1, pending(&size)), json!({"metadata": {"namespace": namespace}}))).unwrap();
    }
}

/// Each workload has had one pod at a time, and a rollout every five days. One in twelve is only three days old.
fn write_block(file: &Path, block: i64, now: i64) {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(file).unwrap());
    let turn = std::f64::consts::TAU / DAY as f64;
    for Application { namespace, name, number, declared } in applications() {
        let born = now - if number % 12 == 5 { 3 * DAY } else { 14 * DAY };
        let [cores, bytes] = [declared[0] as f64 / 1000.0, declared[1] as f64 * MI];
        let share = if number % 37 == 0 { 1.4 } else { 0.1 + (number * 13 % 60) as f64 / 100.0 };
        let times: Vec<i64> =
            (block..(block + BLOCK).min(now)).step_by(SCRAPE_INTERVAL as usize).filter(|at| *at >= born).collect();
        let generation = |at: &i64| (now - at + number as i64 * 144) / (5 * DAY);
        for life in times.chunk_by(|a, b| generation(a) == generation(b)) {
            let labels = format!(r#"namespace="{namespace}",{}"#, replica(&name, generation(&life[0]) as usize));
            for at in life {
                let age = (at - born) as f64;
                let seconds = share * cores * (0.7 * age + 0.3 * (turn * age).sin() / turn);
                let used = share * bytes * (0.9 + 0.1 * (turn * age).cos());
                writeln!(out, "{CPU}{{{labels}}} {}e-3 {at}", (1000.0 * seconds) as i64).unwrap();
                writeln!(out, "{MEMORY}{{{labels}}} {} {at}", used as i64).unwrap();
            }
        }
    }
    writeln!(out, "# EOF").unwrap();
}

/// Making the history takes minutes. `HISTORY` names a folder in which to keep it for the runs of the next hours.
fn start_prometheus() -> (Running, String) {
    let found = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/prometheus")).output().unwrap();
    let programs = PathBuf::from(String::from_utf8(found.stdout).unwrap().trim_end());
    let folder = env::var_os("HISTORY").map_or(lab::dir().join("history"), PathBuf::from);
    if !folder.exists() {
        fs::create_dir_all(&folder).unwrap();
        let (now, file) = (jiff::Timestamp::now().as_second(), folder.join("samples"));
        for block in (now - 14 * DAY) / BLOCK..=now / BLOCK {
            write_block(&file, block * BLOCK, now);
            let mut promtool = Command::new(programs.join("promtool"));
            promtool.args(["tsdb", "create-blocks-from", "--max-block-duration=54h", "--quiet", "openmetrics"]);
            assert!(promtool.arg(&file).arg(folder.join("data")).status().unwrap().success());
        }
        fs::remove_file(file).unwrap();
    }
    let address = unused_address();
    let mut prometheus = Command::new(programs.join("prometheus"));
    prometheus
        .args(["--config.file=/dev/null", "--storage.tsdb.path=data", "--web.listen-address", &address])
        .current_dir(folder);
    let (process, url) = (Running(prometheus.stderr(Stdio::null()).spawn().unwrap()), format!("http://{address}"));
    until("Prometheus is ready", || get(&url, "/-/ready").code == 200);
    (process, url)
}

fn get(url: &str, path: &str) -> api::Reply {
    api::exchange(&plain_client(url), Request::get(path).body(Vec::new()).unwrap())
}

fn sum_of(url: &str, series: &str) -> f64 {
    let metrics = get(url, "/metrics").body;
    let lines = metrics.lines().filter(|line| line.starts_with(series));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The longest of five times from doing something on the page until the next frame has been painted.
fn milliseconds(browser: &Browser, action: &str) -> f64 {
    let painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))";
    let timed = format!(
        "(async () => {{ const t = performance.now(); {action}; await {painted}; return performance.now() - t }})()"
    );
    (0..5).map(|_| browser.evaluate(&timed).as_f64().unwrap()).fold(0.0, f64::max)
}

#[test]
#[ignore = "a benchmark: run `make bench-report`"]
fn three_thousand_workloads() {
    let (_prometheus, store) = thread::scope(|scope| {
        scope.spawn(add_workloads);
        start_prometheus()
    });
    let podfit = env::var("PODFIT").expect("PODFIT names a release build");
    let flags = format!("-A --by team --prometheus-url {store} --kubeconfig {}", lab::kubeconfig().display());
    let page = lab::dir().join("report.html");

    // Progress is shown only on a terminal, which `script` provides.
    let line = format!("stty cols 200 rows 50; {podfit} report {flags} -o html >{}", page.display());
    let (began, cpu_before) = (Instant::now(), sum_of(&store, "process_cpu_seconds_total"));
    let terminal = Command::new("script").args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").output().unwrap();
    let (taken, shown) = (began.elapsed(), String::from_utf8_lossy(&terminal.stdout).into_owned());
    assert!(terminal.status.success(), "{shown}");
    let counts_shown =
        (1..=NAMESPACES).filter(|done| shown.contains(&format!(": {done} of {NAMESPACES} namespaces"))).count();
    let queries = sum_of(&store, r#"prometheus_http_requests_total{code="200",handler="/api/v1/query"#);
    let cpu = sum_of(&store, "process_cpu_seconds_total") - cpu_before;
    println!("The report took {taken:.0?}, with {queries} queries that cost Prometheus {cpu:.0} s of CPU.");
    println!(
        "It showed {counts_shown} counts of namespaces on the way, and has {} KiB.",
        page.metadata().unwrap().len() >> 10
    );

    let browser = Browser::start();
    browser.resize(1280, 1500);
    let began = Instant::now();
    browser.open(&format!("file://{}", page.display()));
    browser.await_text(".about", "3,000 workloads");
    println!("It opens in {:.0?}, and says: {}", began.elapsed(), browser.texts("h1")[0]);
    assert!(browser.texts("footer")[0].contains("The usage of 3,000 workloads is from Prometheus"));
    browser.photograph("large-report");

    let mut dashboard = Command::new(&podfit);
    dashboard.arg("dashboard").args(flags.split(' ')).args(["--refresh", "1s"]);
    let (_dashboard, url) = start_dashboard(dashboard);
    browser.open(&url);
    let says =
        |selector: &str, part: &str| browser.texts(selector).concat().contains(part).then_some(()).ok_or(String::new());
    within(Duration::from_secs(900), "the dashboard has read the cluster", || says(".about", "3,000 workloads"));
    browser.photograph("large-dashboard");
    let typing = "search.value = search.value ? '' : 'product-1 web'; search.dispatchEvent(new Event('input'))";
    let following = "document.querySelector(location.hash.includes('team=') ? 'nav a' : '#teams a').click(); \
        await new Promise(done => addEventListener('hashchange', done, {once: true}))";
    for (name, action) in [
        ("Sorting", "document.querySelector('#workloads th:nth-child(5) button').click()"),
        ("Filtering", typing),
        ("Opening a team", following),
    ] {
        println!("{name} takes {:.0} ms at most.", milliseconds(&browser, action));
    }
    let began = Instant::now();
    api::delete("/apis/apps/v1/namespaces/product-000/deployments/api");
    within(Duration::from_secs(300), "the dashboard has the change", || says(".about", "2,999 workloads"));
    println!("A change in the cluster shows after {:.0?}.", began.elapsed());
    assert!(counts_shown > 0, "no progress was shown: {shown}");
}
