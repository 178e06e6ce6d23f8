//! Calls to the test cluster's API server, as its administrator.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

pub struct Api {
    client: Client,
    pub port: u16,
}

/// The user's own kubeconfig is never a fallback.
pub fn kubeconfig() -> Result<String> {
    std::env::var("PODFIT_LAB_KUBECONFIG").context("there is no test cluster; run `make bench`")
}

/// A kind's API version and plural.
pub fn names(kind: &str) -> (&'static str, String) {
    let api_version = match kind {
        "Deployment" | "ReplicaSet" | "DaemonSet" => "apps/v1",
        "HorizontalPodAutoscaler" => "autoscaling/v2",
        "WorkloadSize" | "UsageCheckpoint" | "SizingPolicy" | "ClusterSizingPolicy" => "podfit.dev/v1alpha1",
        "Lease" => "coordination.k8s.io/v1",
        "APIService" => "apiregistration.k8s.io/v1",
        "MutatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        _ => "v1",
    };
    (api_version, (kind.to_lowercase() + "s").replace("policys", "policies"))
}

/// An empty namespace or name is left out.
pub fn path(kind: &str, namespace: &str, name: &str) -> String {
    let (api_version, plural) = names(kind);
    let root = if api_version == "v1" { "api" } else { "apis" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{plural}/{name}").trim_end_matches('/').into()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    loop {
        let outcome = holds().await;
        if matches!(outcome, Ok(true)) {
            return Ok(());
        }
        ensure!(started.elapsed() < Duration::from_secs(300), "waited five minutes until {what}: {outcome:?}");
        tokio::time::sleep(Duration::from_millis(2).max(started.elapsed() / 100)).await;
    }
}

/// The sum of the series of `name` whose labels pass, in Prometheus text.
pub fn sum(metrics: &str, name: &str, is_counted: impl Fn(&str) -> bool) -> f64 {
    let series = metrics.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    series.filter(|(labels, _)| is_counted(labels)).filter_map(|(_, value)| value.parse::<f64>().ok()).sum::<f64>()
        + 0.0
}

impl Api {
    pub async fn connect() -> Result<Self> {
        let file = Kubeconfig::read_from(kubeconfig()?)?;
        let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        (config.proxy_url, config.default_retry) = (None, false);
        ensure!(config.cluster_url.host() == Some("127.0.0.1"), "the benchmark needs a test cluster with NODES=0");
        let port = config.cluster_url.port_u16().context("the API server's address has no port")?;
        Ok(Self { client: Client::try_from(config)?, port })
    }

    pub async fn send(&self, method: &str, path: &str, body: String) -> Result<Vec<u8>> {
        let media = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("content-type", media);
        let response = self.client.send(request.body(body.into_bytes().into())?).await?;
        let (status, body) = (response.status(), response.into_body().collect_bytes().await?);
        if !status.is_success() {
            bail!("{method} {path}: {status} {}", String::from_utf8_lossy(&body));
        }
        Ok(body.into())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send("GET", path, String::new()).await?)?)
    }

    pub async fn list(&self, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        let mut items: Vec<Value> =
            serde_json::from_value(self.get(&path(kind, namespace, "")).await?["items"].take())?;
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (names(kind).0.into(), kind.into());
        }
        Ok(items)
    }

    pub async fn create(&self, kind: &str, namespace: &str, name: &str, mut object: Value) -> Result<Value> {
        json_patch::merge(&mut object, &json!({"apiVersion": names(kind).0, "kind": kind, "metadata": {"name": name}}));
        Ok(serde_json::from_slice(&self.send("POST", &path(kind, namespace, ""), object.to_string()).await?)?)
    }

    pub async fn merge(&self, path: &str, change: Value) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send("PATCH", path, change.to_string()).await?)?)
    }

    pub async fn namespace(&self, name: &str, labels: Value) -> Result<()> {
        self.create("Namespace", "", name, json!({"metadata": {"labels": labels}})).await?;
        let account = path("ServiceAccount", name, "default");
        until("a namespace has its account", async || self.get(&account).await.map(|_| true)).await
    }

    /// The API server's own count of the calls on these resources.
    pub async fn calls(&self, resources: &[&str], verbs: &[&str]) -> Result<f64> {
        let metrics = String::from_utf8(self.send("GET", "/metrics", String::new()).await?)?;
        let has =
            |labels: &str, key, values: &[&str]| values.iter().any(|own| labels.contains(&format!(",{key}=\"{own}\"")));
        Ok(sum(&metrics, "apiserver_request_total", |labels| {
            has(labels, "resource", resources) && has(labels, "verb", verbs)
        }))
    }
}
