//! A workload as a test sees it: its pods, its next pod, its policy and its WorkloadSize.

use std::ops::Deref;

use serde_json::{Value, json};

use super::api::{self, Object, Reply};
use super::build::{policy, with};
use super::namespace::dry_run;
use super::read::{DECLARED, actual_size, annotation, condition, items, size, text};
use super::wait::{until_eq, until_it};

#[derive(Clone, Debug)]
pub struct Workload(pub Object);

impl Deref for Workload {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl Workload {
    /// Creates or replaces the SizingPolicy that targets this workload by name.
    pub fn try_policy(&self, spec: Value) -> Result<Object, Reply> {
        let mut target = json!({"kind": self.kind, "name": self.name});
        if let Some(group) = self.custom_group() {
            target["apiGroup"] = group.into();
        }
        let mut policy = policy("SizingPolicy", &self.name, with(spec, json!({"target": target})));
        policy["metadata"]["namespace"] = self.namespace.clone().into();
        api::apply(policy)
    }

    #[track_caller]
    pub fn policy(&self, spec: Value) -> Object {
        self.try_policy(spec).unwrap()
    }

    fn custom_group(&self) -> Option<&'static str> {
        let (group, _) = api::describe(&self.kind).0.split_once('/')?;
        group.contains('.').then_some(group)
    }

    /// The WorkloadSize, or null.
    pub fn record(&self) -> Value {
        let group = self.custom_group().map(|group| format!(".{group}")).unwrap_or_default();
        let records = api::collection("WorkloadSize", &self.namespace);
        let kind = self.kind.to_lowercase();
        api::get(&format!("{records}/{kind}{group}-{}", self.name)).unwrap_or_default()
    }

    pub fn status(&self) -> Value {
        self.record()["status"].clone()
    }

    #[track_caller]
    pub fn await_phase(&self, phase: &str) {
        until_eq(|| self.status()["phase"].clone(), phase);
    }

    #[track_caller]
    pub fn await_true(&self, kind: &str) {
        let what = format!("{kind} is True");
        until_it(&what, || condition(&self.status(), kind), |c| c["status"] == "True");
    }

    #[track_caller]
    pub fn await_condition(&self, kind: &str, status: &str, reason: &str) {
        until_it(
            &format!("{kind} is {status} with {reason}"),
            || condition(&self.status(), kind),
            |c| c["status"] == status && c["reason"] == reason,
        );
    }

    #[track_caller]
    pub fn await_blocked(&self, reason: &str) {
        self.await_condition("ResizeBlocked", "True", reason);
    }

    /// Waits until `SizeTrimmed` lists that reason, and returns its message.
    #[track_caller]
    pub fn await_trimmed(&self, reason: &str) -> String {
        let trimmed = until_it(
            &format!("SizeTrimmed lists {reason}"),
            || condition(&self.status(), "SizeTrimmed"),
            |c| c["status"] == "True" && text(&c["message"]).contains(&format!("{reason}:")),
        );
        text(&trimmed["message"]).to_owned()
    }

    #[track_caller]
    pub fn template(&self) -> Value {
        let spec = &self.read()["spec"];
        spec.pointer("/jobTemplate/spec").unwrap_or(spec)["template"].clone()
    }

    #[track_caller]
    pub fn scale(&self, replicas: u32) {
        self.merge(json!({"spec": {"replicas": replicas}}));
    }

    #[track_caller]
    fn labelled(&self, kind: &str) -> Vec<Value> {
        let path = api::collection(kind, &self.namespace);
        let mut found = api::list(&format!("{path}?labelSelector=app%3D{}", self.name));
        found.retain(|object| object["metadata"]["deletionTimestamp"].is_null());
        found.iter_mut().for_each(|object| object["kind"] = kind.into());
        found
    }

    /// Its pods, by name, without those on their way out.
    #[track_caller]
    pub fn pods(&self) -> Vec<Value> {
        self.labelled("Pod")
    }

    #[track_caller]
    pub fn replica_sets(&self) -> Vec<Value> {
        self.labelled("ReplicaSet")
    }

    /// Waits until it has exactly one pod.
    #[track_caller]
    pub fn pod(&self) -> Value {
        until_it("there is one pod", || self.pods(), |pods| pods.len() == 1).remove(0)
    }

    /// Waits until there are pods and `app` has that size in the spec of each.
    #[track_caller]
    pub fn await_pods(&self, expected: &str) {
        self.await_each(size, expected);
    }

    /// The same, as the kubelet reports it.
    #[track_caller]
    pub fn await_resized(&self, expected: &str) {
        self.await_each(actual_size, expected);
    }

    #[track_caller]
    fn await_each(&self, read: fn(&Value, &str) -> String, expected: &str) {
        until_it(
            &format!("every pod of {} has {expected}", self.name),
            || self.pods().iter().map(|pod| read(pod, "app")).collect::<Vec<_>>(),
            |sizes| !sizes.is_empty() && sizes.iter().all(|size| size == expected),
        );
    }

    /// Waits until its controller has caught up, and its pods are Ready unless no node matches.
    #[track_caller]
    pub fn await_rollout(&self) {
        let done = |object: &Value| {
            let (spec, status) = (&object["spec"], &object["status"]);
            let (wanted, [all, updated, ready]) = match self.kind.as_str() {
                "DaemonSet" => (
                    status["desiredNumberScheduled"].as_u64().unwrap_or(0).max(1),
                    ["currentNumberScheduled", "updatedNumberScheduled", "numberReady"],
                ),
                _ => (spec["replicas"].as_u64().unwrap(), ["replicas", "updatedReplicas", "readyReplicas"]),
            };
            let full = |field: &str| status[field].as_u64().unwrap_or(0) == wanted;
            let pending = spec["template"]["spec"]["nodeSelector"]["pool"] == "none";
            status["observedGeneration"] == object["metadata"]["generation"]
                && full(all)
                && full(updated)
                && (pending || full(ready))
        };
        until_it(&format!("{} has rolled out", self.name), || self.read(), done);
    }

    /// The pod that its controller would submit next.
    #[track_caller]
    pub fn submission(&self) -> Value {
        let owner = match self.kind.as_str() {
            "Deployment" => self.newest_replica_set(),
            _ => self.read(),
        };
        let template = &owner["spec"].pointer("/jobTemplate/spec").unwrap_or(&owner["spec"])["template"];
        let identity = json!({"kind": "Pod", "metadata": {"generateName": format!("{}-", self.name)}});
        Object::of(&owner).owning(with(template.clone(), identity))
    }

    #[track_caller]
    fn newest_replica_set(&self) -> Value {
        let revision =
            |set: &Value| annotation(set, "deployment.kubernetes.io/revision").and_then(|r| r.parse::<u32>().ok());
        let sets = until_it("it has a ReplicaSet", || self.replica_sets(), |sets| !sets.is_empty());
        sets.into_iter().max_by_key(revision).unwrap()
    }

    /// Its next pod as admitted, by a dry run. Being refused fails the test.
    #[track_caller]
    pub fn next_pod(&self) -> Value {
        dry_run(&self.namespace, &self.submission()).unwrap()
    }

    /// Waits until `app` would have that size in the next pod, and returns the pod.
    #[track_caller]
    pub fn await_next_pod(&self, expected: &str) -> Value {
        let mut pod = Value::Null;
        let look = || {
            pod = self.next_pod();
            size(&pod, "app")
        };
        until_eq(look, expected);
        pod
    }

    /// Asserts that the next pod has the declared size and no mark of podfit's.
    #[track_caller]
    pub fn assert_next_pod_untouched(&self, declared: &str) {
        let pod = self.next_pod();
        assert_eq!(size(&pod, "app"), declared);
        assert_eq!(annotation(&pod, DECLARED), None);
    }

    /// The reasons of all of its WorkloadSize's conditions.
    pub fn reasons(&self) -> Vec<String> {
        let status = self.status();
        items(&status["conditions"]).iter().map(|c| text(&c["reason"]).to_owned()).collect()
    }
}
