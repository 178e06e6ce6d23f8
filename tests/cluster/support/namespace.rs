//! A test's own namespace. Dropping it removes all that the test made, and after a failure first
//! prints the WorkloadSizes and podfit's log.

use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{self, Object, Reply};
use super::build::object;
use super::lab;
use super::podfit::Podfit;
use super::read::{containers, items, show, text};
use super::wait::until;
use super::workload::Workload;

pub struct Namespace {
    pub name: String,
    pub podfit: Podfit,
    cluster_scoped: Mutex<Vec<Object>>,
}

impl Namespace {
    /// A namespace in `auto` mode, served by the shared podfit.
    pub fn auto() -> Self {
        Podfit::shared().namespace(Some("auto"))
    }

    pub(super) fn create(podfit: Podfit, mode: Option<&str>) -> Self {
        let test = lab::test_name().replace("::", "-").replace('_', "-");
        Self::named(podfit, lab::unique(test[..test.len().min(44)].trim_end_matches('-')), mode)
    }

    pub fn named(podfit: Podfit, name: String, mode: Option<&str>) -> Self {
        ensure(&name, mode);
        Self { name, podfit, cluster_scoped: Mutex::default() }
    }

    pub fn set_mode(&self, mode: Option<&str>) {
        ensure(&self.name, mode);
    }

    pub fn selector(&self) -> Value {
        json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}})
    }

    /// Creates or replaces an object. A cluster-scoped one is removed with the namespace.
    pub fn try_apply(&self, mut object: Value) -> Result<Object, Reply> {
        let (.., namespaced) = api::describe(text(&object["kind"]));
        if namespaced {
            object["metadata"]["namespace"] = self.name.clone().into();
        }
        let stored = api::apply(object)?;
        if !namespaced {
            self.cluster_scoped.lock().push(stored.clone());
        }
        Ok(stored)
    }

    #[track_caller]
    pub fn apply(&self, object: Value) -> Object {
        self.try_apply(object).unwrap()
    }

    #[track_caller]
    pub fn add(&self, workload: Value) -> Workload {
        Workload(self.apply(workload))
    }

    /// Adds a workload and waits until its pods exist, so that they have the declared size.
    #[track_caller]
    pub fn start(&self, workload: Value) -> Workload {
        let workload = self.add(workload);
        workload.await_rollout();
        workload
    }

    /// Adds a ResourceQuota and waits until the server can enforce it.
    #[track_caller]
    pub fn add_quota(&self, name: &str, spec: Value) {
        let quota = self.apply(object("ResourceQuota", name, spec));
        until("the quota is counted", || quota.read()["status"]["used"].is_object());
    }

    /// What the server would store, after all of admission.
    pub fn dry_run(&self, object: &Value) -> Result<Value, Reply> {
        dry_run(&self.name, object)
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        api::list(&api::collection(kind, &self.name))
    }

    fn print_evidence(&self) {
        let list = |kind| api::get(&api::collection(kind, &self.name)).unwrap_or_default();
        eprintln!("--- namespace {}", self.name);
        for workload_size in items(&list("WorkloadSize")["items"]).iter().take(4) {
            eprintln!("WorkloadSize {}: {}", workload_size["metadata"]["name"], workload_size["status"]);
        }
        for pod in items(&list("Pod")["items"]).iter().take(8) {
            let sizes: Vec<_> = containers(pod).map(|c| show(&c["resources"])).collect();
            eprintln!("Pod {}: {} {sizes:?}", pod["metadata"]["name"], pod["status"]["phase"]);
        }
        self.podfit.print_log(&self.name);
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_evidence();
        }
        self.cluster_scoped.lock().iter().for_each(Object::delete);
        api::delete(&format!("/api/v1/namespaces/{}", self.name));
        // The namespace controller starts some seconds later, and the node's room is needed now.
        api::delete(&api::collection("Pod", &self.name));
        if !thread::panicking() {
            self.podfit.assert_no_panic();
        }
    }
}

/// Makes a namespace exist with that mode, ready for pods.
pub fn ensure(name: &str, mode: Option<&str>) {
    let labels = mode.map_or(json!({}), |mode| json!({"podfit.dev/mode": mode}));
    api::apply(json!({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})).unwrap();
    let account = format!("{}/default", api::collection("ServiceAccount", name));
    until("the default service account exists", || api::get(&account).is_ok());
}

pub fn dry_run(namespace: &str, object: &Value) -> Result<Value, Reply> {
    let kind = text(&object["kind"]);
    let mut object = object.clone();
    object["apiVersion"] = api::describe(kind).0.into();
    let path = api::collection(kind, namespace);
    api::post(&format!("{path}?dryRun=All&fieldValidation=Strict"), &object)
}
