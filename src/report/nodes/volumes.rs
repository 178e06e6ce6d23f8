//! What a pod's persistent volumes ask of its node: a zone or a host, and one of its attachments.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::quantity::Quantity;
use crate::model::json::items;
use crate::model::meta::Meta;
use crate::model::placement::{NodeSelector, Placement};

/// The start of the name under which a CSI driver's attachments count as a resource.
pub const ATTACHMENTS: &str = "volumes of ";
/// Volumes from before CSI have their zones and region in these labels, with `__` between several.
const TOPOLOGY_LABELS: [[&str; 2]; 2] = [
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
];

#[derive(Default)]
pub struct Volumes {
    by_name: HashMap<String, Volume>,
    /// By namespace and name, the volume that each claim is bound to.
    claims: HashMap<(String, String), String>,
}

struct Volume {
    nodes: Vec<NodeSelector>,
    driver: Option<String>,
    is_exclusive: bool,
}

#[derive(Default)]
pub struct Mounts {
    pub placements: Vec<Placement>,
    /// The name of a resource, once for each volume that takes of it.
    pub attachments: Vec<String>,
    pub exclusive_claims: Vec<String>,
    pub has_unknown: bool,
}

impl Volumes {
    pub fn limits_of(csi_node: &Value) -> impl Iterator<Item = (String, i64)> {
        items(&csi_node["spec"]["drivers"]).filter_map(|driver| {
            let count = Quantity::ONE.times(driver["allocatable"]["count"].as_i64()?);
            Some((format!("{ATTACHMENTS}{}", driver["name"].as_str()?), count.millis()))
        })
    }

    pub fn add_volume(&mut self, meta: Meta, object: &Value) {
        let spec = &object["spec"];
        let mut selectors = vec![spec["nodeAffinity"]["required"].clone()];
        for keys in TOPOLOGY_LABELS {
            let Some(places) = keys.iter().find_map(|key| meta.labels.get(key)) else { continue };
            let values: Vec<&str> = places.split("__").collect();
            let terms = keys.map(|key| json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]}));
            selectors.push(json!({"nodeSelectorTerms": terms}));
        }
        let is_shared = |mode: &Value| mode == "ReadWriteMany" || mode == "ReadOnlyMany";
        let volume = Volume {
            nodes: selectors.iter().filter_map(|selector| NodeSelector::deserialize(selector).ok()).collect(),
            driver: spec["csi"]["driver"].as_str().map(String::from),
            is_exclusive: !items(&spec["accessModes"]).any(is_shared),
        };
        self.by_name.insert(meta.name, volume);
    }

    pub fn add_claim(&mut self, meta: Meta, object: &Value) {
        if let Some(volume) = object["spec"]["volumeName"].as_str() {
            self.claims.insert((meta.namespace, meta.name), volume.into());
        }
    }

    pub fn of_pod(&self, meta: &Meta, spec: &Value) -> Mounts {
        let mut mounts = Mounts::default();
        for source in items(&spec["volumes"]) {
            let claim = match (source["persistentVolumeClaim"]["claimName"].as_str(), source["name"].as_str()) {
                (Some(claim), _) => claim.to_owned(),
                (None, Some(name)) if source["ephemeral"].is_object() => format!("{}-{name}", meta.name),
                _ => continue,
            };
            let bound = self.claims.get(&(meta.namespace.clone(), claim.clone()));
            let Some(volume) = bound.and_then(|name| self.by_name.get(name)) else {
                mounts.has_unknown = true;
                continue;
            };
            let only_on = |nodes: &NodeSelector| Placement { required: Some(nodes.clone()), ..Placement::default() };
            mounts.placements.extend(volume.nodes.iter().map(only_on));
            mounts.attachments.extend(volume.driver.iter().map(|driver| format!("{ATTACHMENTS}{driver}")));
            if volume.is_exclusive && !mounts.exclusive_claims.contains(&claim) {
                mounts.exclusive_claims.push(claim);
            }
        }
        mounts
    }
}
