//! What one tenant, or whoever has podfit's token, can do to the others.
//!
//! podfit runs beside the cluster here, as its service account and under the RBAC and the guard policies of
//! manifests/install.yaml. Those stay in the cluster, so `make test-tenants` gives these tests one of their own.

mod attacks;
mod bench;
mod clients;
mod credentials;
mod guard;
mod isolation;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use http::{Method, Request};

use crate::support::api::Reply;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

const OWN_NAMESPACE: &str = "podfit-system";
const ACCOUNT: &str = "system:serviceaccount:podfit-system:podfit";

/// The token of podfit's account, once the manifest has been applied without podfit itself.
static TOKEN: LazyLock<String> = LazyLock::new(|| {
    lab::prepare();
    let manifest = include_str!("../../../manifests/install.yaml");
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(manifest).unwrap();
    let left_out = ["CustomResourceDefinition", "Deployment", "MutatingWebhookConfiguration", "PodDisruptionBudget"];
    objects.retain(|object| !left_out.contains(&text(&object["kind"])));
    objects.into_iter().for_each(|object| drop(api::apply(object).unwrap()));
    let event = json!({"metadata": {"name": "probe"}, "source": {"component": "podfit"}, "involvedObject": {"namespace": "kube-system"}});
    let write = || {
        send_as(ACCOUNT, Method::POST, "/api/v1/namespaces/kube-system/events?dryRun=All", "application/json", &event)
    };
    until("the guard is in force", || write().is_err_and(|refusal| is_by_guard(&refusal)));
    lab::kubectl(&["create", "token", "podfit", "--namespace", OWN_NAMESPACE, "--duration=2h"]).trim().into()
});

/// A kubeconfig like `base`, with the token of podfit's account.
fn as_podfit(base: &Path) -> PathBuf {
    let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(base).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"token": *TOKEN});
    let path = base.with_file_name(lab::unique("kubeconfig"));
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

fn start(flags: &[&str]) -> Podfit {
    start_through(Turn::take(), &lab::kubeconfig(), flags)
}

/// Its account may not point the webhook anywhere, so the administrator first registers the address.
fn start_through(turn: Turn, kubeconfig: &Path, flags: &[&str]) -> Podfit {
    let own = as_podfit(kubeconfig);
    // The benchmark names a release build.
    let binary = std::env::var_os("PODFIT").map_or(lab::prepare().into(), PathBuf::from);
    let podfit = turn.start_binary(&binary, &lab::kubeconfig(), flags);
    restart(&podfit, &own);
    podfit
}

fn restart(podfit: &Podfit, kubeconfig: &Path) {
    podfit.replace_at_once(kubeconfig);
    until_it("podfit is ready", || podfit.get("/readyz"), |reply| reply.code == 200);
    until("podfit leads", || podfit.get("/metrics").body.contains("podfit_leader 1"));
}

fn send_as(user: &str, method: Method, path: &str, media: &str, body: &Value) -> Result<Value, Reply> {
    let request = Request::builder().method(method).uri(path).header("content-type", media);
    let request = request.header("impersonate-user", user).body(body.to_string().into_bytes());
    api::exchange(&api::ADMIN, request.unwrap()).json()
}

fn is_by_guard(refusal: &Reply) -> bool {
    refusal.code == 403 && refusal.body.contains("denied request: podfit may ")
}

/// Someone with the `edit` role in one namespace, which is in `auto` mode.
struct Tenant {
    ns: Namespace,
}

impl Tenant {
    fn of(podfit: &Podfit) -> Self {
        let ns = podfit.namespace(Some("auto"));
        ns.apply(json!({
            "kind": "RoleBinding",
            "metadata": {"name": "tenant"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": ns.name}],
        }));
        let path = format!("{}?dryRun=All", api::collection("SizingPolicy", &ns.name));
        let probe = with(policy("SizingPolicy", "probe", json!({})), json!({"apiVersion": "podfit.dev/v1alpha1"}));
        until("the role applies", || send_as(&ns.name, Method::POST, &path, "application/json", &probe).is_ok());
        Self { ns }
    }

    #[track_caller]
    fn create(&self, mut object: Value) -> Object {
        let kind = text(&object["kind"]).to_owned();
        object["apiVersion"] = api::describe(&kind).0.into();
        let path = api::collection(&kind, &self.ns.name);
        Object::of(&send_as(&self.ns.name, Method::POST, &path, "application/json", &object).unwrap())
    }

    /// A Deployment with a policy of its own.
    fn add_sized(&self, name: &str, replicas: u32, pod_spec: Value, spec: Value) -> Workload {
        let workload = Workload(self.create(deployment(name, replicas, pod_spec)));
        workload.await_rollout();
        self.create(policy("SizingPolicy", name, with(spec, json!({"target": {"kind": "Deployment", "name": name}}))));
        workload
    }
}

fn base64(text: &str) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text)
}
