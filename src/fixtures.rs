//! A short notation for the objects that unit tests need.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::quantity::Quantity;
use crate::model::meta::Meta;
use crate::model::pod_resources::PodResources;
use crate::model::policy::Policy;
use crate::model::spec::PodSpec;

pub fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

/// A pod's spec from text such as `init:migrate 1; sidecar:proxy 50m; app 200m/1 256Mi/1Gi; pod 2`. Each entry has a
/// name, then CPU and memory as request/limit, with `-` for none. `pod` is the envelope.
pub fn spec(text: &str) -> Value {
    let (mut spec, mut early, mut regular) = (json!({}), Vec::new(), Vec::new());
    for entry in text.split(';') {
        let mut words = entry.split_whitespace();
        let (name, mut resources) = (words.next().unwrap(), json!({}));
        for (resource, pair) in ["cpu", "memory"].into_iter().zip(words) {
            for (side, value) in
                ["requests", "limits"].into_iter().zip(pair.split('/')).filter(|(_, value)| *value != "-")
            {
                resources[side][resource] = value.into();
            }
        }
        match name.split_once(':') {
            Some(("init", name)) => early.push(json!({"name": name, "resources": resources})),
            Some((_, name)) => early.push(json!({"name": name, "resources": resources, "restartPolicy": "Always"})),
            None if name == "pod" => spec["resources"] = resources,
            None => regular.push(json!({"name": name, "resources": resources})),
        }
    }
    if !early.is_empty() {
        spec["initContainers"] = early.into();
    }
    spec["containers"] = regular.into();
    spec
}

pub fn pod_resources(text: &str) -> PodResources {
    resources_of(&spec(text))
}

pub fn resources_of(spec: &Value) -> PodResources {
    PodSpec::deserialize(spec).unwrap().pod_resources().unwrap()
}

/// A name that starts with `cluster-` makes a ClusterSizingPolicy.
pub fn policy(name: &str, spec: &Value) -> Policy {
    let namespace = if name.starts_with("cluster-") { "" } else { "shop" };
    Policy::digest(&Meta::naming(namespace, name, name.into()), &json!({"spec": spec}))
}
