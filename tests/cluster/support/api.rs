//! Blocking JSON calls to the API server, as its administrator.

use std::sync::LazyLock;
use std::time::Duration;

use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::lab;
use super::read::{items, text};

pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub static ADMIN: LazyLock<Client> = LazyLock::new(|| client(admin_config()));

pub static ANONYMOUS: LazyLock<Client> = LazyLock::new(|| {
    let mut config = admin_config();
    config.auth_info = Default::default();
    client(config)
});

fn admin_config() -> Config {
    let file = Kubeconfig::read_from(lab::kubeconfig()).unwrap();
    RUNTIME.block_on(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())).unwrap()
}

pub fn client(mut config: Config) -> Client {
    config.proxy_url = None;
    config.default_retry = false;
    let _runtime = RUNTIME.enter();
    Client::try_from(config).unwrap()
}

/// An HTTP answer, whatever its status.
#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    pub body: String,
}

impl Reply {
    pub fn ok(body: &Value) -> Self {
        Self { code: 200, body: body.to_string() }
    }

    /// A failure, in the API server's form.
    pub fn status(code: u16, reason: &str, message: &str) -> Self {
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "status": "Failure",
            "code": code, "reason": reason, "message": message,
        });
        Self { code, body: status.to_string() }
    }

    pub fn json(self) -> Result<Value, Reply> {
        match serde_json::from_str(&self.body) {
            Ok(value) if self.code < 300 => Ok(value),
            _ => Err(self),
        }
    }
}

/// A call that gets no answer is reported with code 599.
pub fn exchange(client: &Client, request: Request<Vec<u8>>) -> Reply {
    let call = async {
        let response = client.send(request.map(Into::into)).await?;
        let code = response.status().as_u16();
        let body = response.into_body().collect_bytes().await?;
        let body = String::from_utf8_lossy(&body).into_owned();
        anyhow::Ok(Reply { code, body })
    };
    let bounded = async { tokio::time::timeout(Duration::from_secs(30), call).await? };
    RUNTIME.block_on(bounded).unwrap_or_else(|error| Reply::status(599, "NoAnswer", &format!("{error:#}")))
}

pub fn send(method: Method, path: &str, media: &str, body: &Value) -> Result<Value, Reply> {
    let body = match body {
        Value::Null => Vec::new(),
        body => body.to_string().into_bytes(),
    };
    let request =
        Request::builder().method(method).uri(path).header("content-type", media).header("user-agent", "a-person");
    exchange(&ADMIN, request.body(body).unwrap()).json()
}

pub fn get(path: &str) -> Result<Value, Reply> {
    send(Method::GET, path, "application/json", &Value::Null)
}

pub fn post(path: &str, body: &Value) -> Result<Value, Reply> {
    send(Method::POST, path, "application/json", body)
}

pub fn patch(path: &str, media: &str, body: &Value) -> Result<Value, Reply> {
    send(Method::PATCH, path, media, body)
}

/// Best effort, since it also runs while a failed test unwinds.
pub fn delete(path: &str) {
    let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
    let _ = send(Method::DELETE, path, "application/json", &options);
}

#[track_caller]
pub fn list(path: &str) -> Vec<Value> {
    items(&get(path).unwrap()["items"]).to_vec()
}

/// Creates or replaces an object that names its kind, and its namespace if it has one.
pub fn apply(mut object: Value) -> Result<Object, Reply> {
    object["apiVersion"] = describe(text(&object["kind"])).0.into();
    let path = Object::of(&object).path;
    let query = "fieldManager=a-person&force=true&fieldValidation=Strict";
    let media = "application/apply-patch+yaml";
    patch(&format!("{path}?{query}"), media, &object).map(|stored| Object::of(&stored))
}

/// A kind's API version and plural, and whether it is namespaced.
pub fn describe(kind: &str) -> (&'static str, String, bool) {
    let (api_version, namespaced) = match kind {
        "Namespace" | "Node" => ("v1", false),
        "Pod" | "ConfigMap" | "LimitRange" | "ResourceQuota" | "Secret" | "Service" | "ServiceAccount" => ("v1", true),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => ("apps/v1", true),
        "CronJob" | "Job" => ("batch/v1", true),
        "HorizontalPodAutoscaler" => ("autoscaling/v2", true),
        "VerticalPodAutoscaler" => ("autoscaling.k8s.io/v1", true),
        "Rollout" => ("argoproj.io/v1alpha1", true),
        "Worker" => ("example.com/v1", true),
        "SizingPolicy" | "WorkloadSize" | "UsageCheckpoint" => ("podfit.dev/v1alpha1", true),
        "ClusterSizingPolicy" => ("podfit.dev/v1alpha1", false),
        "ClusterRole" | "ClusterRoleBinding" => ("rbac.authorization.k8s.io/v1", false),
        "Role" | "RoleBinding" => ("rbac.authorization.k8s.io/v1", true),
        "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", false),
        "PriorityClass" => ("scheduling.k8s.io/v1", false),
        "RuntimeClass" => ("node.k8s.io/v1", false),
        "APIService" => ("apiregistration.k8s.io/v1", false),
        "MutatingWebhookConfiguration" | "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding" => {
            ("admissionregistration.k8s.io/v1", false)
        }
        _ => panic!("unknown kind {kind:?}"),
    };
    let plural = kind.to_lowercase() + "s";
    (api_version, plural.replace("policys", "policies").replace("classs", "classes"), namespaced)
}

/// The path of a kind's objects in a namespace, or everywhere if that is empty.
pub fn collection(kind: &str, namespace: &str) -> String {
    let (api_version, plural, namespaced) = describe(kind);
    let root = if api_version == "v1" { "api" } else { "apis" };
    if namespaced && !namespace.is_empty() {
        format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
    } else {
        format!("/{root}/{api_version}/{plural}")
    }
}

/// A handle on a stored object.
#[derive(Clone, Debug)]
pub struct Object {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub path: String,
}

impl Object {
    pub fn of(object: &Value) -> Self {
        let field = |name: &str| text(&object["metadata"][name]).to_owned();
        let kind = text(&object["kind"]).to_owned();
        let (namespace, name, uid) = (field("namespace"), field("name"), field("uid"));
        let path = format!("{}/{name}", collection(&kind, &namespace));
        Self { kind, namespace, name, uid, path }
    }

    #[track_caller]
    pub fn read(&self) -> Value {
        get(&self.path).unwrap()
    }

    #[track_caller]
    pub fn merge(&self, change: Value) {
        patch(&self.path, MERGE, &change).unwrap();
    }

    #[track_caller]
    pub fn annotate(&self, key: &str, value: Option<&str>) {
        self.merge(json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn delete(&self) {
        delete(&self.path);
    }

    /// As HPAs and VPAs name their target.
    pub fn reference(&self) -> Value {
        json!({"apiVersion": describe(&self.kind).0, "kind": self.kind, "name": self.name})
    }

    /// Makes this the controller of `child`.
    pub fn owning(&self, mut child: Value) -> Value {
        let mut owner = self.reference();
        owner["uid"] = self.uid.clone().into();
        owner["controller"] = true.into();
        child["metadata"]["ownerReferences"] = json!([owner]);
        child
    }
}
