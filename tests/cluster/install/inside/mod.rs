//! The real image, run by the kubelet under its own service account and called through its Service.

mod agent;
mod availability;
mod chart;
mod manifest;
mod platforms;
mod release;

use std::process::Command;
use std::sync::Once;
use std::thread;

use http::Request;
use kube::Config;

use super::{DECLARED_SIZE, assert_is_sized_resized_and_persisted, attempt, metric, repo_path, run};
use crate::support::namespace::ensure;
use crate::support::prelude::*;

const OWN_NAMESPACE: &str = "podfit-system";

/// podfit as installed in some namespace, and a namespace for the test's workloads.
struct Install {
    namespace: &'static str,
    shop: String,
}

fn kubectl_on_manifest(args: &[&str]) -> String {
    lab::kubectl(&[args, &["--filename", repo_path("manifests/install.yaml").to_str().unwrap()]].concat())
}

impl Install {
    /// `None` if there is no native node to run the image.
    fn prepare(namespace: &'static str) -> Option<Self> {
        static IMPORT: Once = Once::new();
        if lab::lacks_native_node() {
            return None;
        }
        let archive = repo_path("target/podfit-test-image.tar");
        IMPORT.call_once(|| drop(run(Command::new(repo_path("tests/lab/cluster")).arg("import").arg(archive))));
        let install = Self { namespace, shop: lab::unique("shop") };
        ensure(&install.shop, Some("auto"));
        Some(install)
    }

    fn from_manifest() -> Option<Self> {
        let install = Self::prepare(OWN_NAMESPACE)?;
        kubectl_on_manifest(&["apply", "--server-side"]);
        install.await_rollout();
        Some(install)
    }

    /// Waits until both replicas are of the current template and Ready, and the old ones have exited.
    fn await_rollout(&self) {
        self.await_replicas(2);
    }

    fn await_replicas(&self, count: usize) -> Vec<Value> {
        lab::kubectl(&["rollout", "status", "deployment/podfit", "--namespace", self.namespace, "--timeout=120s"]);
        until_it("the old replicas have gone", || self.replicas(), |replicas| replicas.len() == count)
    }

    fn replicas(&self) -> Vec<Value> {
        api::list(&api::collection("Pod", self.namespace))
    }

    /// Its namespace is the test's own.
    fn add(&self, workload: Value) -> Workload {
        let workload = Workload(api::apply(with(workload, json!({"metadata": {"namespace": self.shop}}))).unwrap());
        workload.await_rollout();
        workload
    }

    fn leaders(&self) -> Vec<Value> {
        self.replicas().into_iter().filter(|pod| metric(&metrics_of(pod), "podfit_leader ") == 1.0).collect()
    }

    fn leader(&self) -> Value {
        until_it("one replica leads", || self.leaders(), |leaders| leaders.len() == 1).remove(0)
    }

    fn account(&self) -> String {
        format!("system:serviceaccount:{}:podfit", self.namespace)
    }

    /// Whether podfit's account may do what `kubectl auth can-i` is asked, in the test's namespace by default.
    fn may(&self, question: &str) -> bool {
        let mut command = Command::new("kubectl");
        command.args(["auth", "can-i", "--as", &self.account(), "--namespace", &self.shop]).args(question.split(' '));
        let answer = command.output().unwrap().stdout;
        assert!(answer.starts_with(b"yes") || answer.starts_with(b"no"), "no answer to: {question}");
        answer.starts_with(b"yes")
    }

    #[track_caller]
    fn assert_does_the_main_job(&self, kind: &str) {
        assert_is_sized_resized_and_persisted(&self.add(workload(
            kind,
            &lab::unique("web"),
            1,
            running(DECLARED_SIZE),
        )));
    }

    #[track_caller]
    fn assert_nothing_is_left_in_the_way(&self) {
        for kind in ["MutatingWebhookConfiguration", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
            assert_eq!(api::list(&api::collection(kind, "")), [Value::Null; 0], "{kind}");
        }
        until_eq(|| self.replicas().len(), 0);
        let kinds = ["WorkloadSize", "SizingPolicy", "Deployment", "ReplicaSet", "Pod"];
        for kind in kinds {
            let objects = api::list(&api::collection(kind, &self.shop));
            assert!(!objects.is_empty(), "no {kind} is left");
            assert!(objects.iter().all(|object| object["metadata"]["finalizers"].is_null()), "{kind}");
        }
        let after = self.add(deployment("after", 1, running(DECLARED_SIZE)));
        assert_eq!(size(&after.pod(), "app"), DECLARED_SIZE);
    }

    fn log(&self) -> String {
        let selector = "--selector=app.kubernetes.io/name=podfit";
        attempt(Command::new("kubectl").args(["logs", selector, "--tail=200", "--namespace", self.namespace]))
            .unwrap_or_else(|error| error)
    }
}

impl Drop for Install {
    fn drop(&mut self) {
        if thread::panicking() {
            let state = attempt(Command::new("kubectl").args(["get", "pods,workloadsizes", "--all-namespaces"]));
            eprintln!("{}\n{}", self.log(), state.unwrap_or_default().lines().take(30).collect::<Vec<_>>().join("\n"));
        }
        api::delete(&format!("/api/v1/namespaces/{}", self.shop));
    }
}

/// Empty if the pod does not answer.
fn metrics_of(pod: &Value) -> String {
    let Some(address) = pod["status"]["podIP"].as_str() else { return String::new() };
    let client = api::client(Config::new(format!("http://{address}:8080").parse().unwrap()));
    api::exchange(&client, Request::get("/metrics").body(Vec::new()).unwrap()).body
}
