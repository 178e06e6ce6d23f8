//! What a tenant can do in its own namespace that podfit has to bear. The tests try each, and the benchmark all at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use http::Request;

use super::{Tenant, send_as};
use crate::support::prelude::*;
use crate::support::server::Server;

/// An admission webhook that never answers.
pub struct HangingWebhook {
    calls: Arc<AtomicUsize>,
    _server: Server,
}

impl HangingWebhook {
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }
}

impl Tenant {
    /// Pods whose resizes no kubelet ever confirms, marked as podfit's own at the time `at`.
    pub fn forge_stuck_resizes(&self, count: usize, at: &str) {
        let resized = json!({"version": 1, "at": at, "added": {"cpu": "1000000", "memory": "1Pi"}}).to_string();
        for _ in 0..count {
            let annotated = json!({"metadata": {"annotations": {"podfit.dev/resized": resized}}});
            let stuck = self.create(with(pod(pending("10m -")), annotated));
            // This is the kubelet's part. A tenant gets it by asking for more than its node has left.
            let deferred = json!({"type": "PodResizePending", "status": "True", "reason": "Deferred"});
            api::patch(
                &format!("{}/status", stuck.path),
                api::STRATEGIC,
                &json!({"status": {"conditions": [deferred]}}),
            )
            .unwrap();
        }
    }

    /// Gives a pod a `managedFields` entry that is 200 levels deep. The tests' own decoder cannot read it either.
    pub fn nest_deeply(&self, pod: &Object) {
        let fields = format!("{}{{}}{}", r#"{"f:a":"#.repeat(200), "}".repeat(200));
        let entry = json!({"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "FIELDS"});
        let patch = json!([{"op": "add", "path": "/metadata/managedFields/-", "value": entry}]).to_string();
        let request = Request::patch(&pod.path)
            .header("content-type", "application/json-patch+json")
            .header("impersonate-user", &self.ns.name);
        let reply = api::exchange(&api::ADMIN, request.body(patch.replace(r#""FIELDS""#, &fields).into()).unwrap());
        assert!(reply.code == 200 && reply.body.matches(r#""f:a":"#).count() == 200, "{reply:?}");
    }

    /// ReplicaSets that each name another owner kind. The cluster lacks `count` of those kinds. Of the three after them,
    /// podfit may not list the first, and has other uses for the rest.
    pub fn name_owner_kinds(&self, count: usize) -> Vec<Object> {
        let missing = (0..count).map(|number| {
            let api_version = format!("group{number}.example.com/v1");
            let owner = json!({"apiVersion": api_version, "kind": "Missing", "name": "a", "uid": api_version, "controller": true});
            json!({"metadata": {"ownerReferences": [owner]}})
        });
        let real = [
            object("Service", "owner", json!({"ports": [{"port": 80}]})),
            pod(pending("10m -")),
            policy("SizingPolicy", "owner", json!({"target": {"name": "none"}})),
        ];
        let owned = missing.chain(real.map(|owner| self.create(owner).owning(json!({}))));
        let create = |(number, owned)| {
            self.create(with(workload("ReplicaSet", &format!("owned-{number}"), 0, pending("10m -")), owned))
        };
        owned.enumerate().map(create).collect()
    }

    /// From now on every update of a pod here hangs. An administrator installs such a webhook, and a tenant runs it.
    pub fn hang_pod_updates(&self) -> HangingWebhook {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let (server, ca_bundle) = Server::tls_with(Router::new().fallback(move || {
            counted.fetch_add(1, Ordering::Relaxed);
            std::future::pending::<()>()
        }));
        let probe = self.create(pod(pending("10m -")));
        self.ns.apply(json!({
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": self.ns.name},
            "webhooks": [{
                "name": "hangs.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "namespaceSelector": self.ns.selector(),
                "clientConfig": {"url": format!("https://127.0.0.1:{}", server.port), "caBundle": super::base64(&ca_bundle)},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods", "pods/resize"]}],
            }],
        }));
        let label = json!({"metadata": {"labels": {"a": "b"}}});
        until("updates hang", || {
            api::patch(&format!("{}?dryRun=All&timeout=300ms", probe.path), api::MERGE, &label).is_err()
        });
        HangingWebhook { calls, _server: server }
    }

    /// Deployments of one pod each, which no node matches.
    pub fn add_pending_workloads(&self, prefix: &str, count: usize) {
        let create = |number| Workload(self.create(deployment(&format!("{prefix}-{number}"), 1, pending("10m -"))));
        (0..count).map(create).collect::<Vec<_>>().iter().for_each(Workload::await_rollout);
    }

    pub fn add_many_containers(&self, count: usize) -> Workload {
        let containers: Vec<_> = (0..count).map(|number| container(&format!("c{number}"), "1m 1Mi")).collect();
        Workload(self.create(deployment("wide", 1, pending_with(&containers))))
    }

    pub fn add_policies(&self, count: usize) {
        for number in 0..count {
            let target = json!({"target": {"selector": {"matchLabels": {"team": format!("t{number}")}}}});
            self.create(policy("SizingPolicy", &format!("many-{number}"), target));
        }
    }

    pub fn add_failed_creates(&self, controller: &Object, count: usize) {
        let involved = with(controller.reference(), json!({"namespace": self.ns.name, "uid": controller.uid}));
        let event = json!({
            "metadata": {"generateName": "forged-"}, "involvedObject": involved, "reason": "FailedCreate",
            "message": "forbidden: exceeded quota: q, requested: requests.cpu=1", "lastTimestamp": "2099-01-01T00:00:00Z",
        });
        let path = format!("/api/v1/namespaces/{}/events", self.ns.name);
        for _ in 0..count {
            send_as(&self.ns.name, http::Method::POST, &path, "application/json", &event).unwrap();
        }
    }
}
