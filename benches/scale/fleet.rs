//! Fills a namespace with settled workloads, by copying a few that podfit itself has learned and resized.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Api, text};
use crate::etcd::stored_form;
use crate::seed::{REPLICAS, token};

pub const NAMESPACE: &str = "bench";
/// Each has its own usage, and so its own size. Workload `n` is a copy of workload `n % MOULDS`.
pub const MOULDS: usize = 5;
pub const KINDS: [&str; 5] = ["Deployment", "ReplicaSet", "Pod", "WorkloadSize", "UsageCheckpoint"];
const WORKLOADS_PER_NODE: usize = 100 / REPLICAS;
/// The copies were last saved at moments spread over this many seconds, as on a cluster that has run for a while.
const SAVE_SPREAD: usize = 1830;
const SAVED_AT: &str = "@saved-at@";

#[derive(Default)]
pub struct Fleet {
    /// By kind: the mould that an object belongs to, its name and its JSON.
    objects: HashMap<&'static str, Vec<(usize, String, String)>>,
    /// For each mould, what new pods are to get, by container.
    sizes: Vec<Value>,
    /// For each workload, the Unix time at which its WorkloadSize and its checkpoint say that they were saved.
    pub saved_at: Vec<i64>,
}

pub async fn add_node(api: &Api, number: usize) -> Result<()> {
    let room = json!({"cpu": "256", "memory": "512Gi", "pods": "110"});
    let labels = json!({"kubernetes.io/hostname": format!("node-{number}"), "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
    let node = json!({"metadata": {"labels": labels}, "status": {"capacity": room, "allocatable": room}});
    api.create("Node", "", &format!("node-{number}"), node).await.map(drop)
}

/// Of a WorkloadSize or a UsageCheckpoint.
pub fn saved_at(object: &Value) -> Result<i64> {
    let fields = object.get("status").unwrap_or(&object["spec"]);
    Ok(text(&fields["savedAt"]).parse::<Timestamp>()?.as_second())
}

impl Fleet {
    /// Takes the workloads that are in the namespace as the moulds.
    pub async fn cast(api: &Api) -> Result<Self> {
        let mut fleet = Self::default();
        for kind in KINDS {
            for mut object in api.list(kind, NAMESPACE).await? {
                let mould = (0..MOULDS).find(|mould| text(&object["metadata"]["name"]).contains(&token(*mould)));
                let mould = mould.context("an object belongs to no mould")?;
                if kind == "WorkloadSize" {
                    fleet.sizes.push(object["status"]["size"]["containers"].clone());
                    fleet.saved_at.push(saved_at(&object)?);
                    object["status"]["savedAt"] = SAVED_AT.into();
                    object["metadata"]["uid"] = format!("{}-d313-4b87-ad54-2d265f23dee0", token(mould)).into();
                }
                if kind == "UsageCheckpoint" {
                    object["spec"]["savedAt"] = SAVED_AT.into();
                    object["metadata"]["uid"] = format!("{}-d314-4b87-ad54-2d265f23dee0", token(mould)).into();
                }
                let (name, object) = stored_form(object)?;
                fleet.objects.entry(kind).or_default().push((mould, name, object));
            }
        }
        Ok(fleet)
    }

    pub fn workloads(&self) -> usize {
        self.saved_at.len()
    }

    pub fn size_of(&self, workload: usize) -> &Value {
        &self.sizes[workload % MOULDS]
    }

    pub async fn grow_to(&mut self, api: &Api, workloads: usize) -> Result<()> {
        let (new, now) = (self.workloads()..workloads, Timestamp::now().as_second());
        for node in new.start.div_ceil(WORKLOADS_PER_NODE)..new.end.div_ceil(WORKLOADS_PER_NODE) {
            add_node(api, node).await?;
        }
        self.saved_at.extend(new.clone().map(|workload| now - (workload * 733 % SAVE_SPREAD) as i64));
        for kind in KINDS {
            self.copy(api, kind, NAMESPACE, new.clone()).await?;
        }
        Ok(())
    }

    pub async fn copy(&self, api: &Api, kind: &str, namespace: &str, workloads: Range<usize>) -> Result<()> {
        let copies = workloads.flat_map(|workload| {
            let own = self.objects[kind].iter().filter(move |(mould, ..)| *mould == workload % MOULDS);
            let saved_at =
                Timestamp::from_second(self.saved_at.get(workload).copied().unwrap_or(0)).unwrap_or_default();
            own.map(move |(mould, name, object)| {
                let object = (object.replace(&token(*mould), &token(workload)))
                    .replace(&format!("\"{NAMESPACE}\""), &format!("\"{namespace}\""))
                    .replace("\"node-0\"", &format!("\"node-{}\"", workload / WORKLOADS_PER_NODE))
                    .replace(SAVED_AT, &saved_at.to_string());
                (name.replace(&token(*mould), &token(workload)), object)
            })
        });
        api.store(kind, namespace, copies).await
    }
}
