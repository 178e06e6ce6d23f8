//! The meter on a fake clock, and the outbox against a receiver on loopback.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Redirect};
use axum::routing::post;
use serde::Deserialize;
use serde_json::{Value, json};

use super::event::{Batch, batches};
use super::meter::{Meter, Timing, Window};
use super::outbox::Outbox;
use super::receiver::Receiver;
use super::tenant::{Payer, Tenant};
use super::{Options, measure};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::index::Name;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::ObjectId;
use crate::telemetry::Delivery;
use crate::usage::{Point, Reading};

const TIMING: Timing = Timing { window: Span(60), lag: Span(30), longest_gap: Span(45) };

fn pod(name: &str) -> Name {
    ("shop".into(), name.into())
}

/// Pods that request half a core and 100 bytes each.
fn pods_of(workload: &str, names: &[&str]) -> Vec<(Name, Tenant)> {
    let id = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": workload, "uid": workload});
    let payer = Arc::new(Payer { namespace: "shop".into(), id: ObjectId::deserialize(id).unwrap() });
    let requests = PerResource { cpu: 0.5, memory: 100.0 };
    let tenant = Tenant { payer, is_orphan: false, requests, running: vec![("app".into(), Time(0))] };
    names.iter().map(|name| (pod(name), tenant.clone())).collect()
}

fn events(windows: &[Window]) -> Vec<Value> {
    let bodies = windows.iter().flat_map(batches);
    bodies.flat_map(|batch| serde_json::from_slice::<Vec<Value>>(&batch.body).unwrap()).collect()
}

fn ids(windows: &[Window]) -> Vec<Value> {
    events(windows).iter().map(|event| event["id"].clone()).collect()
}

#[test]
fn a_late_sample_goes_to_the_window_that_it_is_about_and_unknown_usage_is_absent() {
    let mut meter = Meter::new(TIMING, Time(0));
    for (now, names) in [(20, &["a"][..]), (40, &["a", "b"]), (80, &["a", "b"])] {
        assert!(meter.advance(Time(now), pods_of("web", names)).is_empty());
    }
    for (at, cores) in [(30, 9.0), (50, 0.25), (50, 0.25), (55, f64::NAN), (70, 1.0)] {
        meter.measure(&pod("a"), "app", Resource::Cpu, Time(at), cores);
        meter.measure(&pod("a"), "app", Resource::Memory, Time(at), 0.0);
    }
    let expected = json!({
        "specversion": "1.0", "type": "dev.podfit.usage.v1", "source": "podfit", "id": "web-20-60", "subject": "shop",
        "time": "1970-01-01T00:00:20Z", "datacontenttype": "application/json",
        "data": {
            "workload": {"namespace": "shop", "apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web"},
            "start": "1970-01-01T00:00:20Z", "end": "1970-01-01T00:01:00Z", "podSeconds": 60,
            "requested": {"cpuSeconds": 30.0, "memoryByteSeconds": 6000.0},
            "used": {"cpuSeconds": 15.0, "cpuCoverage": 0.5},
        },
    });
    assert_eq!(events(&meter.advance(Time(90), pods_of("web", &["a"]))), [expected]);

    // The source was silent for too long.
    meter.advance(Time(130), pods_of("web", &["a"]));
    meter.measure(&pod("a"), "app", Resource::Cpu, Time(130), 1.0);
    let rest = events(&meter.stop());
    assert_eq!(rest[0]["data"]["used"], json!({"cpuSeconds": 10.0, "cpuCoverage": 0.111}));
    assert_eq!((&rest[1]["id"], rest[1]["data"].get("used")), (&json!("web-120-130"), None));
}

#[test]
fn points_from_prometheus_count_only_while_their_pod_was_there() {
    let mut meter = Meter::new(TIMING, Time(0));
    meter.advance(Time(0), pods_of("web", &["a"]));
    meter.advance(Time(25), Vec::new());
    meter.advance(Time(50), Vec::new());
    let point = |at| Point {
        pod: "a".into(),
        container: "app".into(),
        at: Time(at),
        usage: PerResource { cpu: Some(1.0), memory: Some(10.0) },
        throttled: Some(0.5),
        ..Point::default()
    };
    let key = WorkloadKey { namespace: "shop".into(), uid: "web".into() };
    measure(&mut meter, &Reading::Recent(key, Ok([-15, 15, 45].map(point).into())));
    let used = json!({"cpuSeconds": 25.0, "cpuCoverage": 1.0, "memoryByteSeconds": 250.0, "memoryCoverage": 1.0});
    assert_eq!(events(&meter.stop())[0]["data"]["used"], used);
}

#[test]
fn no_moment_is_counted_twice_or_unseen_whatever_the_clock_does() {
    let mut meter = Meter::new(TIMING, Time(10));
    let polls = [0, 5, 10, 20, 15, 30, 1000, 1005];
    let mut windows: Vec<Window> =
        polls.iter().flat_map(|now| meter.advance(Time(*now), pods_of("web", &["a"]))).collect();
    windows.extend(meter.stop());
    for now in [1001, 1010, 1015] {
        meter.advance(Time(now), pods_of("web", &["a"]));
    }
    windows.extend(meter.stop());
    assert_eq!(ids(&windows), ["web-10-30", "web-1000-1005", "web-1010-1015"]);
}

#[test]
fn the_time_between_two_runs_is_not_billed_as_used() {
    let mut meter = Meter::new(TIMING, Time(0));
    meter.advance(Time(0), pods_of("db", &["db-0"]));
    meter.advance(Time(10), Vec::new());
    meter.measure(&pod("db-0"), "app", Resource::Cpu, Time(5), 1.0);
    let mut reborn = pods_of("db", &["db-0"]);
    reborn[0].1.running[0].1 = Time(30);
    meter.advance(Time(30), reborn.clone());
    meter.advance(Time(40), reborn);
    meter.measure(&pod("db-0"), "app", Resource::Cpu, Time(40), 1.0);
    assert_eq!(events(&meter.stop())[0]["data"]["used"]["cpuSeconds"], 10.0);
}

#[test]
fn a_pod_that_outlives_its_replica_set_stays_with_its_workload() {
    let mut meter = Meter::new(TIMING, Time(0));
    meter.advance(Time(0), pods_of("web", &["a"]));
    let mut orphans = pods_of("web-5d9c7b", &["a"]);
    orphans[0].1.is_orphan = true;
    meter.advance(Time(5), orphans.clone());
    meter.advance(Time(10), orphans);
    assert_eq!(ids(&meter.stop()), ["web-0-10"]);
}

fn receiver(url: &str, token_file: Option<PathBuf>) -> anyhow::Result<Receiver> {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let options = Options {
        usage_events_url: Some(url.into()),
        usage_events_interval: Span(60),
        usage_events_token_file: token_file,
        usage_events_ca_file: None,
    };
    Receiver::new(&options).map(Option::unwrap)
}

fn batch(body: &'static str) -> Batch {
    Batch { key: body.into(), body: body.into(), events: 2 }
}

async fn serve(router: Router) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

#[tokio::test]
async fn a_full_backlog_drops_its_oldest_and_counts_them_and_an_endless_reply_is_not_read() {
    let (sender, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    let endless = move |body: Bytes| async move {
        sender.send(body).unwrap();
        Body::from_stream(futures::stream::pending::<std::io::Result<Bytes>>())
    };
    let address = serve(Router::new().fallback(endless)).await;
    let metrics = Delivery::default();
    let outbox = Outbox::new(receiver(&format!("http://{address}"), None).unwrap(), 6, metrics.clone());
    outbox.push(["one", "two", "six"].into_iter().map(batch));
    assert_eq!((metrics.dropped.get(), metrics.waiting.get()), (2, 4));
    outbox.flush().await;
    assert_eq!((metrics.sent.get(), metrics.waiting.get()), (4, 0));
    assert_eq!([bodies.try_recv().unwrap(), bodies.try_recv().unwrap()], ["two", "six"]);
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_no_error_holds_a_credential() {
    let moved = post(|| async { Redirect::temporary("/new").into_response() });
    let address = serve(Router::new().route("/old", moved).route("/new", post(|| async {}))).await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut errors = Vec::new();
    for address in [address, closed] {
        let receiver = receiver(&format!("http://me:hunter2@{address}/old?key=hunter2"), None).unwrap();
        errors.push(receiver.post(&batch("one")).await.unwrap_err());
    }
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "hunter2\nhunter2").unwrap();
    for url in ["me:hunter2@billing", "http://me:hunter2@billing", "http://billing"] {
        errors.extend(receiver(url, Some(token.path().into())).err());
    }
    let causes = ["307 Temporary Redirect", "refused", "is not a URL", "give either", "on one line"];
    assert_eq!(errors.len(), causes.len());
    for (error, cause) in errors.iter().map(|error| format!("{error:#}")).zip(causes) {
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
