//! A Kubernetes cluster in memory. This file is its storage; the others are the API server, the controllers, the
//! scheduler and the kubelet. They follow what the real ones do, and know nothing of podfit's code.

pub mod controllers;
mod deployment;
pub mod faults;
pub mod http;
pub mod kubelet;
mod managed_fields;
pub mod pod_api;
pub mod programs;
mod revisioned;
pub mod scheduler;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::log::{Actor, Entry, Record, Write};
use super::objects::{Object, Objects, count, name, text};
use crate::base::schedule::{Span, Time};
use crate::clock;
use faults::Faults;
use programs::Programs;

pub type SharedCluster = Arc<Mutex<Cluster>>;

#[derive(Default)]
pub struct Cluster {
    /// The 34 of 1.34.
    pub minor: u32,
    pub objects: Objects,
    pub log: Vec<Entry>,
    pub faults: Faults,
    pub programs: Programs,
    /// Signals each write by podfit.
    pub written: Arc<Notify>,
    /// podfit's requests since the controllers last had a turn.
    pub requests_in_a_row: usize,
    /// When a controller or a kubelet next has something to do that no write will prompt.
    pub next_timer: Option<Time>,
    /// By the UID of a controller whose pods are refused: how often in a row, and when it tries again.
    create_backoffs: BTreeMap<String, (u32, Time)>,
    resource_version: u64,
}

impl Cluster {
    pub fn record(&mut self, record: Record) {
        self.log.push(Entry { at: clock::now(), record });
    }

    pub fn tell(&mut self, line: impl Into<String>) {
        self.record(Record::Story(line.into()));
    }

    pub fn create(&mut self, actor: Actor, plural: &str, mut object: Value) -> Object {
        let (metadata, serial) = (&mut object["metadata"], self.resource_version + 1);
        if let (None, Some(prefix)) = (metadata["name"].as_str(), metadata["generateName"].as_str()) {
            metadata["name"] = format!("{prefix}{serial:05}").into();
        }
        metadata["uid"] = format!("uid-{serial:05}").into();
        metadata["creationTimestamp"] = json!(clock::now());
        metadata["generation"] = 1.into();
        self.store(actor, plural, None, object)
    }

    /// Takes in an object from another cluster, with its UID and resourceVersion.
    pub fn import(&mut self, plural: &str, object: Value) {
        let version = text(&object["metadata"]["resourceVersion"]).parse().unwrap();
        self.resource_version = self.resource_version.max(version);
        let object = Arc::new(object);
        self.objects.set(plural, name(&object), Some(object.clone()));
    }

    /// As on a real server, a write that changes nothing gets no new resourceVersion.
    pub fn update(&mut self, actor: Actor, plural: &str, mut object: Value) -> Object {
        let before = self.objects.get(plural, name(&object)).expect("the object exists").clone();
        for field in ["uid", "creationTimestamp", "generation", "resourceVersion"] {
            object["metadata"][field] = before["metadata"][field].clone();
        }
        if object == *before {
            return before;
        }
        // A Deployment's annotations count as its spec, because they are copied to its ReplicaSet.
        let has_new_annotations = object["metadata"]["annotations"] != before["metadata"]["annotations"];
        if object["spec"] != before["spec"] || (plural == "deployments" && has_new_annotations) {
            object["metadata"]["generation"] = (count(&before["metadata"]["generation"]) + 1).into();
        }
        self.store(actor, plural, Some(before), object)
    }

    pub fn edit(&mut self, actor: Actor, plural: &str, name: &str, change: impl FnOnce(&mut Value)) -> Object {
        let mut object = Value::clone(self.objects.get(plural, name).expect("the object exists"));
        change(&mut object);
        self.update(actor, plural, object)
    }

    pub fn delete(&mut self, actor: Actor, plural: &str, name: &str) {
        let Some(before) = self.objects.get(plural, name).cloned() else { return };
        self.objects.set(plural, name, None);
        self.record(Record::Write(Write { actor, plural: plural.into(), before: Some(before), after: None }));
    }

    fn store(&mut self, actor: Actor, plural: &str, before: Option<Object>, mut object: Value) -> Object {
        self.resource_version += 1;
        object["metadata"]["resourceVersion"] = self.resource_version.to_string().into();
        let object = Arc::new(object);
        self.objects.set(plural, name(&object), Some(object.clone()));
        self.record(Record::Write(Write { actor, plural: plural.into(), before, after: Some(object.clone()) }));
        object
    }

    /// Whether `delay` has passed since `start`. If not, the stand-ins get another turn when it has.
    fn wait_out(&mut self, start: Time, delay: Span) -> bool {
        let due = start + delay;
        if clock::now() >= due {
            return true;
        }
        self.next_timer = Some(self.next_timer.map_or(due, |other| other.min(due)));
        false
    }
}

/// An answer of the API server other than success.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
    pub cause: Option<&'static str>,
}

impl Refusal {
    fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), cause: None }
    }
}
