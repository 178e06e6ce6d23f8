//! A stand-in for metrics-server, reached through a real APIService.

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

pub struct MetricsApi {
    usage: Arc<Mutex<Option<Value>>>,
    _server: Server,
}

impl MetricsApi {
    /// Reports `usage` for every container that runs in the namespace. It is the whole cluster's
    /// metrics API, so the namespace's podfit must not be the shared one.
    pub fn install(ns: &Namespace, usage: &str) -> Self {
        let usage = Arc::new(Mutex::new(Some(resources(usage)["requests"].take())));
        let (current, namespace) = (usage.clone(), ns.name.clone());
        let (server, _) = Server::tls(move |call| {
            let pods_of_namespace = format!("/namespaces/{namespace}/pods");
            match call.path().strip_prefix(&format!("/apis/{GROUP_VERSION}")) {
                Some("") => Reply::ok(&discovery()),
                Some(path) if path.ends_with("/pods") => {
                    let is_covered = path == "/pods" || path == pods_of_namespace;
                    let usage = if is_covered { current.lock().clone() } else { None };
                    Reply::ok(&json!({
                        "kind": "PodMetricsList", "apiVersion": GROUP_VERSION, "metadata": {},
                        "items": usage.map(|usage| samples(&namespace, &usage)).unwrap_or_default(),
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
        Self { usage, _server: server }
    }

    /// From now on it knows of no pod.
    pub fn fall_silent(&self) {
        self.usage.lock().take();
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

fn samples(namespace: &str, usage: &Value) -> Vec<Value> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let sample = |pod: &Value| {
        let containers = items(&pod["spec"]["containers"]).iter();
        let containers: Vec<_> = containers.map(|c| json!({"name": c["name"], "usage": usage})).collect();
        let metadata = &pod["metadata"];
        json!({
            "metadata": {"name": metadata["name"], "namespace": namespace, "labels": metadata["labels"]},
            "timestamp": now, "window": "2s", "containers": containers,
        })
    };
    let pods = api::list(&api::collection("Pod", namespace));
    pods.iter().filter(|pod| pod["status"]["phase"] == "Running").map(sample).collect()
}
