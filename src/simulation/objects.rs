//! Kubernetes objects as JSON, and the questions that both the cluster and the referee ask of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::base::schedule::Time;

/// The namespace of every workload.
pub const NAMESPACE: &str = "shop";
pub const WORKLOAD_PLURALS: [&str; 3] = ["deployments", "statefulsets", "daemonsets"];
pub const HPAS: &str = "horizontalpodautoscalers";
pub const PDBS: &str = "poddisruptionbudgets";
pub const REVISION_LABEL: &str = "controller-revision-hash";

pub type Object = Arc<Value>;

/// By plural and name. No two namespaces use the same name. A workload shares its name with its policy and its HPA.
#[derive(Default)]
pub struct Objects(BTreeMap<String, BTreeMap<String, Object>>);

impl Objects {
    pub fn get(&self, plural: &str, name: &str) -> Option<&Object> {
        self.0.get(plural)?.get(name)
    }

    pub fn set(&mut self, plural: &str, name: &str, object: Option<Object>) {
        let by_name = self.0.entry(plural.into()).or_default();
        match object {
            Some(object) => by_name.insert(name.into(), object),
            None => by_name.remove(name),
        };
    }

    pub fn all(&self, plural: &str) -> Vec<Object> {
        self.0.get(plural).map(|by_name| by_name.values().cloned().collect()).unwrap_or_default()
    }

    pub fn plurals(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn owned_by(&self, plural: &str, owner: &Value) -> Vec<Object> {
        let mut children = self.all(plural);
        children.retain(|child| child["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]);
        children
    }

    pub fn workloads(&self) -> Vec<Object> {
        WORKLOAD_PLURALS.iter().flat_map(|plural| self.all(plural)).collect()
    }

    pub fn workload(&self, name: &str) -> Object {
        WORKLOAD_PLURALS.iter().find_map(|plural| self.get(plural, name)).expect("no such workload").clone()
    }

    /// Without those that are terminating.
    pub fn pods_of(&self, workload: &str) -> Vec<Object> {
        let mut pods = self.all("pods");
        pods.retain(|pod| workload_of(pod) == workload && !is_terminating(pod));
        pods
    }

    pub fn pods_on(&self, node: &str) -> Vec<Object> {
        let mut pods = self.all("pods");
        pods.retain(|pod| pod["spec"]["nodeName"] == node);
        pods
    }

    /// The WorkloadSize of a workload, or null.
    pub fn workload_size(&self, workload: &str) -> Object {
        let mut all = self.all("workloadsizes").into_iter();
        all.find(|size| size["spec"]["workload"]["name"] == workload).unwrap_or_default()
    }

    pub fn may_list_hpas(&self) -> bool {
        self.get("clusterroles", "podfit").is_some_and(|role| role["rules"][0]["resources"][0] == HPAS)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn count(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

pub fn time(value: &Value) -> Time {
    Time::deserialize(value).unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn plural(workload: &Value) -> String {
    format!("{}s", text(&workload["kind"]).to_lowercase())
}

/// The name of the workload that an object is, or belongs to.
pub fn workload_of(object: &Value) -> &str {
    text(&object["metadata"]["labels"]["app"])
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// Null if the object has no such condition.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn is_ready(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True" && !is_terminating(pod)
}

pub fn remove_field(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}
