//! A stand-in for metrics-server, behind a real APIService. Each read by podfit begins a round.

use std::f64::consts::TAU;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;
use rand::prelude::*;
use serde_json::json;

use crate::api::{Api, path, until};
use crate::fleet::{MOULDS, NAMESPACE};
use crate::process::Watched;
use crate::seed::{REPLICAS, ago, pod_name};

const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";

#[derive(Clone, Copy, Default)]
pub enum Answer {
    #[default]
    Nothing,
    /// Eight days at once, for the moulds.
    History,
    Usage,
    /// As much to read, but dated before the pods began, so podfit then drops it.
    Outdated,
}

#[derive(Default)]
pub struct State {
    pub answer: Answer,
    pub workloads: usize,
    /// A DaemonSet's pods, which are named like the first replica of each workload.
    pub daemons: usize,
    pub reader: Option<Watched>,
    /// When each round began, and the reader's CPU seconds until then.
    pub rounds: Vec<(Instant, f64)>,
}

pub async fn install(api: &Api) -> Result<Arc<Mutex<State>>> {
    let state = Arc::new(Mutex::new(State::default()));
    let resource =
        json!({"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["list"]});
    let discovery =
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION, "resources": [resource]});
    let shared = state.clone();
    let router = Router::new()
        .route(&format!("/apis/{GROUP_VERSION}"), get(async move || discovery.to_string()))
        .route(&format!("/apis/{GROUP_VERSION}/namespaces/{NAMESPACE}/pods"), get(async move || begin_round(&shared)));
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let tls = crate::fixed::tls(&identity.cert.pem(), &identity.signing_key.serialize_pem())?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let service = json!({"namespace": "default", "name": "metrics", "port": listener.local_addr()?.port()});
    tokio::spawn(crate::server::run(listener, Some(tls), router, Default::default(), Default::default(), || 1024));

    api.create("Service", "default", "metrics", json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}))
        .await?;
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "insecureSkipTLSVerify": true, "service": service,
    });
    api.create("APIService", "", "v1beta1.metrics.k8s.io", json!({"spec": spec})).await?;
    let registration = path("APIService", "", "v1beta1.metrics.k8s.io");
    until("the metrics API is available", async || {
        Ok(api.get(&registration).await?["status"]["conditions"][0]["status"] == "True")
    })
    .await?;
    Ok(state)
}

fn begin_round(state: &Mutex<State>) -> String {
    let (answer, workloads, daemons) = {
        let mut state = state.lock();
        let cpu = state.reader.and_then(|reader| reader.cpu_seconds().ok()).unwrap_or(f64::NAN);
        state.rounds.push((Instant::now(), cpu));
        (state.answer, state.workloads, state.daemons)
    };
    let everyone = |at: String| {
        let pods = (0..workloads).flat_map(|workload| (0..REPLICAS).map(move |replica| (workload, replica)));
        pods.chain((0..daemons).map(|number| (number, 0)))
            .map(|(workload, replica)| item(workload, replica, &at, 1.0))
            .collect()
    };
    let items: Vec<String> = match answer {
        Answer::Nothing => Vec::new(),
        Answer::Usage => everyone(ago(0)),
        Answer::Outdated => everyone(ago(30 * 86_400)),
        Answer::History => {
            let mut random = StdRng::seed_from_u64(1);
            let samples = (0..8 * 288).rev().flat_map(|slot| (0..MOULDS).map(move |mould| (slot, mould)));
            let daily = |slot: i32| 1.0 + 0.5 * (TAU * f64::from(slot) / 288.0).sin();
            let load = |(slot, mould)| {
                // The last hours are like what follows them, so that a size that follows the load has come to rest too.
                let load = if slot < 36 { 1.0 } else { daily(slot) * random.random_range(0.5..1.5) };
                item(mould, 0, &ago(i64::from(slot) * 300), load)
            };
            samples.map(load).collect()
        }
    };
    format!(
        r#"{{"kind":"PodMetricsList","apiVersion":"{GROUP_VERSION}","metadata":{{}},"items":[{}]}}"#,
        items.join(",")
    )
}

fn item(workload: usize, replica: usize, at: &str, load: f64) -> String {
    let mould = (workload % MOULDS) as f64;
    let containers =
        [("app", 90.0 + 15.0 * mould, 140.0 + 10.0 * mould), ("proxy", 20.0, 40.0)].map(|(name, cpu, memory)| {
            let (cpu, memory) = (cpu * load * 1e6, memory * (0.9 + load / 10.0) * 1024.0);
            format!(r#"{{"name":"{name}","usage":{{"cpu":"{cpu:.0}n","memory":"{memory:.0}Ki"}}}}"#)
        });
    let (name, labels) = (pod_name(workload, replica), r#"{"app":"web","pod-template-hash":"544c45bfd5"}"#);
    let metadata =
        format!(r#"{{"name":"{name}","namespace":"{NAMESPACE}","creationTimestamp":"{at}","labels":{labels}}}"#);
    format!(r#"{{"metadata":{metadata},"timestamp":"{at}","window":"15s","containers":[{}]}}"#, containers.join(","))
}
