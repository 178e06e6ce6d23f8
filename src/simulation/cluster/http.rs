//! The API server as podfit's client sees it: paths, verbs, patches, dry runs and conflicts. It stores any kind.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use kube::client::Body;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::faults::Fate;
use super::{Cluster, Refusal, SharedCluster};
use crate::simulation::log::{Actor, Record};
use crate::simulation::objects::{Object, items, name, text, uid};
use crate::simulation::user;

/// Calls take no time here, so a loop of them would keep the clock from ever moving.
pub const MOST_REQUESTS_IN_A_ROW: usize = 2000;

pub fn client(cluster: SharedCluster) -> kube::Client {
    let service = tower::service_fn(move |request: Request<Body>| {
        let cluster = cluster.clone();
        async move {
            let call = Call::read(request).await;
            let answer = cluster.lock().answer_despite_faults(&call);
            let (code, body) = match answer {
                None => return Err(io::Error::from(io::ErrorKind::ConnectionReset)),
                Some(Ok(object)) => (200, object.to_string()),
                Some(Err(Refusal { code, message, cause })) => {
                    let causes: Vec<Value> = cause.iter().map(|cause| json!({"reason": cause})).collect();
                    let details = json!({"name": call.name, "causes": causes});
                    let status = json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "details": details});
                    (code, status.to_string())
                }
            };
            Ok(Response::builder().status(code).body(Body::from(body.into_bytes())).unwrap())
        }
    });
    kube::Client::new(service, "default")
}

struct Call {
    method: Method,
    namespace: Option<String>,
    plural: String,
    name: Option<String>,
    subresource: Option<String>,
    query: String,
    content_type: String,
    body: Value,
}

impl Call {
    async fn read(request: Request<Body>) -> Self {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let segments: Vec<&str> = head.uri.path().split('/').collect();
        let (namespace, rest) = match &segments[if segments[1] == "api" { 3 } else { 4 }..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(namespace.to_string()), rest),
            rest => (None, rest),
        };
        Self {
            method: head.method.clone(),
            namespace,
            plural: rest[0].into(),
            name: rest.get(1).map(|name| name.to_string()),
            subresource: rest.get(2).map(|subresource| subresource.to_string()),
            query: head.uri.query().unwrap_or_default().into(),
            content_type: head.headers.get(header::CONTENT_TYPE).map_or("", |value| value.to_str().unwrap()).into(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        }
    }

    fn parameter(&self, key: &str) -> String {
        let value = self.query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
        percent_decode_str(value.unwrap_or_default()).decode_utf8_lossy().into()
    }

    fn is_dry_run(&self) -> bool {
        self.parameter("dryRun") == "All"
    }

    fn actor(&self) -> Actor {
        if self.parameter("fieldManager") == "podfit-rescue" { Actor::Rescue } else { Actor::Podfit }
    }
}

impl Cluster {
    /// `None` if no answer reaches podfit.
    fn answer_despite_faults(&mut self, call: &Call) -> Option<Result<Object, Refusal>> {
        self.requests_in_a_row += 1;
        if self.faults.has_podfit_crashed || self.requests_in_a_row > MOST_REQUESTS_IN_A_ROW {
            return None;
        }
        if call.plural == "tokenreviews" {
            return Some(Ok(review_token(&call.body).into()));
        }
        if call.plural == "events" {
            return Some(self.answer(call));
        }
        self.raise_if_persisting();
        if call.method == Method::GET || call.is_dry_run() {
            return Some(self.answer(call));
        }
        self.written.notify_one();
        let fate = self.faults.fates.pop_front().unwrap_or(Fate::Lands);
        if fate != Fate::Lands {
            self.record(Record::Fault(fate, call.plural.clone()));
        }
        match fate {
            Fate::Lands => Some(self.answer(call)),
            Fate::Fails => Some(Err(Refusal::new(500, "etcdserver: request timed out"))),
            Fate::LosesRace => {
                if let Ok(stored) = self.find(call) {
                    let marker = stored["metadata"]["resourceVersion"].clone();
                    self.edit(Actor::Controller, &call.plural, name(&stored), |object| {
                        object["metadata"]["labels"]["example.com/seen"] = marker;
                    });
                }
                Some(self.answer(call))
            }
            Fate::ReplyLost | Fate::Crash => {
                self.answer(call).ok();
                self.faults.has_podfit_crashed = fate == Fate::Crash;
                None
            }
        }
    }

    fn raise_if_persisting(&mut self) {
        let Some(raise) = &mut self.faults.raise_during_persist else { return };
        let sizes = self.objects.all("workloadsizes");
        let Some(persisting) = sizes.iter().find(|size| size["status"]["phase"] == "Persisting") else { return };
        let workload = self.objects.workload(text(&persisting["spec"]["workload"]["name"]));
        match &mut raise.requests_before {
            Some(left) if *left > 0 => return *left -= 1,
            None if workload["metadata"]["annotations"]["podfit.dev/persisting"].is_null() => return,
            _ => {}
        }
        let resource = raise.resource;
        self.faults.raise_during_persist = None;
        user::raise_template(self, text(&workload["metadata"]["name"]), resource);
        self.written.notify_one();
    }

    fn answer(&mut self, call: &Call) -> Result<Object, Refusal> {
        match (&call.method, &call.name, call.subresource.as_deref()) {
            (&Method::GET, None, _) => Ok(self.list(call).into()),
            (&Method::GET, Some(_), None) => self.find(call),
            (&Method::POST, None, _) => self.post(call),
            (&Method::POST, Some(_), Some("eviction")) => self.evict(&*self.find(call)?, &call.body),
            (&Method::PUT | &Method::PATCH, Some(_), _) => self.put_or_patch(call),
            (&Method::DELETE, Some(name), None) => {
                let stored = self.find(call)?;
                self.delete(call.actor(), &call.plural, name);
                Ok(stored)
            }
            _ => Err(Refusal::new(405, "the server does not allow this method on the requested resource")),
        }
    }

    fn find(&self, call: &Call) -> Result<Object, Refusal> {
        let name = call.name.as_deref().unwrap_or_default();
        let stored = self.objects.get(&call.plural, name).cloned();
        stored.ok_or_else(|| Refusal::new(404, format!("{} {name:?} not found", call.plural)))
    }

    fn list(&self, call: &Call) -> Value {
        let selector = call.parameter("labelSelector");
        let labels: Vec<(&str, &str)> = selector.split(',').filter_map(|term| term.split_once('=')).collect();
        let mut found = self.objects.all(&call.plural);
        found.retain(|object| {
            let metadata = &object["metadata"];
            call.namespace.as_ref().is_none_or(|namespace| metadata["namespace"] == *namespace)
                && labels.iter().all(|(key, value)| metadata["labels"][key] == *value)
        });
        json!({"metadata": {"resourceVersion": self.resource_version.to_string()}, "items": found})
    }

    fn post(&mut self, call: &Call) -> Result<Object, Refusal> {
        let mut object = call.body.clone();
        if self.objects.get(&call.plural, name(&object)).is_some() {
            return Err(Refusal::new(409, format!("{} {:?} already exists", call.plural, name(&object))));
        }
        if let Some(namespace) = &call.namespace {
            object["metadata"]["namespace"] = json!(namespace);
        }
        Ok(if call.is_dry_run() { object.into() } else { self.create(call.actor(), &call.plural, object) })
    }

    fn put_or_patch(&mut self, call: &Call) -> Result<Object, Refusal> {
        let stored = self.find(call)?;
        let mut object = patched(&stored, call)?;
        let differs = |field: &str| {
            !object["metadata"][field].is_null() && object["metadata"][field] != stored["metadata"][field]
        };
        if differs("resourceVersion") {
            return Err(Refusal::new(
                409,
                "the object has been modified; please apply your changes to the latest version",
            ));
        }
        if differs("uid") {
            return Err(Refusal::new(422, "metadata.uid: Invalid value: field is immutable"));
        }
        if let Some(namespace) = &call.namespace {
            object["metadata"]["namespace"] = json!(namespace);
        }
        if call.subresource.as_deref() == Some("resize") {
            let admitted = self.admit_resize(&stored, &object, &call.parameter("fieldManager"));
            if admitted.as_ref().is_err_and(|refusal| refusal.code == 403) {
                self.record(Record::DeniedResize(uid(&stored).into()));
            }
            object = admitted?;
        } else if call.plural == "pods" && object["spec"] != stored["spec"] {
            return Err(Refusal::new(422, "pod updates may not change fields other than `spec.containers[*].image`"));
        }
        Ok(if call.is_dry_run() { object.into() } else { self.update(call.actor(), &call.plural, object) })
    }
}

fn patched(stored: &Value, call: &Call) -> Result<Value, Refusal> {
    let mut object = stored.clone();
    match call.content_type.as_str() {
        "application/json" => object = call.body.clone(),
        "application/merge-patch+json" => json_patch::merge(&mut object, &call.body),
        "application/strategic-merge-patch+json" => merge_strategically(&mut object, &call.body),
        "application/json-patch+json" => {
            let rejected = || Refusal::new(422, "the server rejected our request due to an error in our request");
            let patch: json_patch::Patch = serde_json::from_value(call.body.clone()).map_err(|_| rejected())?;
            json_patch::patch(&mut object, &patch).map_err(|_| rejected())?;
        }
        other => panic!("the simulated API server does not know the patch type {other}"),
    }
    Ok(object)
}

/// Every list that podfit patches this way has the merge key `name`.
fn merge_strategically(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (field, change) in changes {
                if change.is_null() {
                    fields.remove(field);
                } else {
                    merge_strategically(fields.entry(field).or_insert(Value::Null), change);
                }
            }
        }
        (Value::Array(list), Value::Array(changes)) => {
            for change in changes {
                match list.iter_mut().find(|item| item["name"] == change["name"]) {
                    Some(item) => merge_strategically(item, change),
                    None => list.push(change.clone()),
                }
            }
        }
        (target, patch) => *target = patch.clone(),
    }
}

/// The unsigned token of the agent's pod on a node.
pub fn agent_token(node: &str) -> String {
    let claims = json!({"sub": "system:serviceaccount:podfit-agent:podfit-agent", "aud": ["podfit"], "node": node});
    format!("header.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn review_token(review: &Value) -> Value {
    let claims = URL_SAFE_NO_PAD.decode(text(&review["spec"]["token"]).split('.').nth(1).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    let user =
        json!({"username": claims["sub"], "extra": {"authentication.kubernetes.io/node-name": [claims["node"]]}});
    json!({"status": {"authenticated": true, "audiences": items(&claims["aud"]), "user": user}})
}
