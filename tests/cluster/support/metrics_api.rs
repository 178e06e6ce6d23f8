//! A stand-in for metrics-server, reached through a real APIService.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{self, Reply};
use super::build::{object, resources};
use super::namespace::Namespace;
use super::read::{condition, items};
use super::server::Server;
use super::wait::until_it;

const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";

/// Given a pod and all that run beside it, the usage of each of its containers.
type Usage = Box<dyn Fn(&Value, &[Value]) -> Value + Send>;

#[derive(Default)]
struct State {
    usage: Option<Usage>,
    /// By the label `app`. Only an HPA asks with a selector.
    looks: HashMap<String, usize>,
    answers_only_hpas: bool,
}

pub struct MetricsApi {
    state: Arc<Mutex<State>>,
    _server: Server,
}

impl MetricsApi {
    /// Reports `usage` for every container that runs in the namespace. It is the whole cluster's
    /// metrics API, so the namespace's podfit must not be the shared one.
    pub fn install(ns: &Namespace, usage: &str) -> Self {
        let usage = resources(usage)["requests"].take();
        let state =
            Arc::new(Mutex::new(State { usage: Some(Box::new(move |_, _| usage.clone())), ..State::default() }));
        let (shared, namespace) = (state.clone(), ns.name.clone());
        let (server, _) = Server::tls(move |call| {
            let pods_of_namespace = format!("/namespaces/{namespace}/pods");
            match call.path().strip_prefix(&format!("/apis/{GROUP_VERSION}")) {
                Some("") => Reply::ok(&discovery()),
                Some(path) if path.ends_with("/pods") => {
                    let is_covered = path == "/pods" || path == pods_of_namespace;
                    let app = call.head.uri.query().and_then(|query| query.strip_prefix("labelSelector=app%3D"));
                    Reply::ok(&json!({
                        "kind": "PodMetricsList",
                        "apiVersion": GROUP_VERSION,
                        "metadata": {},
                        "items": if is_covered { samples(&namespace, app, &shared) } else { Vec::new() },
                    }))
                }
                _ => Reply::status(404, "NotFound", "the server could not find the resource"),
            }
        });
        let service = json!({"type": "ExternalName", "externalName": "localhost"});
        ns.apply(object("Service", "metrics", service));
        let spec = json!({
            "group": "metrics.k8s.io", "version": "v1beta1",
            "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true,
            "service": {"namespace": ns.name, "name": "metrics", "port": server.port},
        });
        let registration = ns.apply(object("APIService", "v1beta1.metrics.k8s.io", spec));
        let available = || condition(&registration.read()["status"], "Available");
        until_it("the metrics API is available", available, |c| c["status"] == "True");
        Self { state, _server: server }
    }

    /// From now on it knows of no pod.
    pub fn fall_silent(&self) {
        self.state.lock().usage = None;
    }

    /// From now on each pod's containers use the size that `usage` gives for it.
    pub fn set_usage(&self, usage: fn(&Value) -> &'static str) {
        self.state.lock().usage = Some(Box::new(move |pod, _| resources(usage(pod))["requests"].take()));
    }

    /// From now on the pods of each of these workloads share its millicores evenly.
    pub fn set_demand(&self, demand: &[(&'static str, usize)]) {
        let demand: HashMap<&str, usize> = demand.iter().copied().collect();
        self.state.lock().usage = Some(Box::new(move |pod, all| {
            let replicas = all.iter().filter(|other| app_of(other) == app_of(pod)).count();
            json!({"cpu": format!("{}m", demand[app_of(pod)] / replicas), "memory": "20Mi"})
        }));
    }

    /// From now on podfit learns nothing from it, as if its own source lagged.
    pub fn answer_only_hpas(&self) {
        self.state.lock().answers_only_hpas = true;
    }

    /// Waits until the HPA of this workload has read its usage once more.
    pub fn await_look(&self, app: &str) {
        let looks = || self.state.lock().looks.get(app).copied();
        let before = looks();
        until_it("the HPA has looked", looks, |looks| *looks > before);
    }
}

fn discovery() -> Value {
    json!({
        "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": GROUP_VERSION,
        "resources": [{
            "name": "pods", "singularName": "", "namespaced": true,
            "kind": "PodMetrics", "verbs": ["get", "list"],
        }],
    })
}

fn app_of(pod: &Value) -> &str {
    pod["metadata"]["labels"]["app"].as_str().unwrap_or_default()
}

fn samples(namespace: &str, app: Option<&str>, state: &Mutex<State>) -> Vec<Value> {
    let mut pods = api::list(&api::collection("Pod", namespace));
    pods.retain(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null());
    let mut state = state.lock();
    if let Some(app) = app {
        *state.looks.entry(app.into()).or_default() += 1;
        pods.retain(|pod| app_of(pod) == app);
    } else if state.answers_only_hpas {
        return Vec::new();
    }
    let Some(usage) = &state.usage else { return Vec::new() };
    let now = format!("{:.0}", jiff::Timestamp::now());
    let sample = |pod: &Value| {
        let containers = items(&pod["spec"]["containers"]).iter();
        let containers: Vec<_> = containers.map(|c| json!({"name": c["name"], "usage": usage(pod, &pods)})).collect();
        let metadata = &pod["metadata"];
        json!({
            "metadata": {"name": metadata["name"], "namespace": namespace, "labels": metadata["labels"]},
            "timestamp": now, "window": "2s", "containers": containers,
        })
    };
    pods.iter().map(sample).collect()
}
