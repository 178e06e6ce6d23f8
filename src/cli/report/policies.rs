//! `--policy FILE`: puts policies into the command's own reading of the cluster, as `kubectl apply` would put them into
//! the cluster.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::Deserialize;
use serde_json::Value;

use crate::api::API_VERSION;
use crate::api::schema::policy_fault;
use crate::cli::connect::{NamedWorkload, Snapshot};
use crate::model::cluster_state::ClusterState;
use crate::model::json::items;
use crate::model::meta::Meta;
use crate::model::policy::Policy;
use crate::model::watched_kind::Digest;
use crate::plan::workload::with_workload;

/// The metadata of a SizingPolicy may lack its namespace.
pub struct TrialPolicies(Vec<(Meta, Policy)>);

/// The policies that have been put in, each with the one of its name that was there before.
pub struct Trial(Vec<(Meta, Option<Policy>)>);

impl TrialPolicies {
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut policies = Vec::new();
        for file in files {
            policies.extend(read_file(file).with_context(|| format!("cannot use {}", file.display()))?);
        }
        Ok(Self(policies))
    }

    /// `None` if there is no policy to try.
    pub fn apply(&self, snapshot: &mut Snapshot, default_namespace: &str) -> anyhow::Result<Option<Trial>> {
        let (cluster, mut replaced) = (&mut snapshot.cluster, Vec::new());
        for (meta, policy) in &self.0 {
            let mut meta = meta.clone();
            let previous = if policy.is_cluster_wide {
                cluster.cluster_policies.get(&meta.name).map(|policy| &**policy)
            } else {
                if meta.namespace.is_empty() {
                    meta.namespace = default_namespace.into();
                }
                let Some(namespace) = cluster.namespaces.get(meta.namespace.as_str()) else {
                    bail!("{policy} is for namespace {}, which is not in this report; pass -n or -A", meta.namespace);
                };
                namespace.policies.get(&meta.name)
            };
            replaced.push((meta.clone(), previous.cloned()));
            cluster.apply(&meta, Digest::Policy(Some(Box::new(policy.clone()))));
        }
        Ok((!replaced.is_empty()).then_some(Trial(replaced)))
    }
}

impl Trial {
    pub fn count_matched(&self, cluster: &ClusterState, workloads: &[NamedWorkload]) -> usize {
        let is_tried = |policy: &Policy, namespace: &str| {
            let namespace = if policy.is_cluster_wide { "" } else { namespace };
            self.0.iter().any(|(meta, _)| meta.name == policy.name && meta.namespace == namespace)
        };
        let is_matched = |named: &&NamedWorkload| {
            with_workload(cluster, &named.key, |workload| {
                workload.policies.iter().any(|policy| is_tried(policy, workload.namespace))
            })
            .unwrap_or(false)
        };
        workloads.iter().filter(is_matched).count()
    }

    pub fn undo(self, cluster: &mut ClusterState) {
        for (meta, previous) in self.0.into_iter().rev() {
            cluster.apply(&meta, Digest::Policy(previous.map(Box::new)));
        }
    }
}

/// Other kinds are passed over, so the file may be all of an application's manifests.
fn read_file(file: &Path) -> anyhow::Result<Vec<(Meta, Policy)>> {
    let mut text = String::new();
    DecodeReaderBytes::new(std::fs::File::open(file)?).read_to_string(&mut text)?;
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text)?;
    let objects = documents.iter().flat_map(|document| items(&document["items"]).chain([document]));
    let is_of_podfit = |object: &&Value| {
        let starts_with = |field: &str, start: &str| object[field].as_str().is_some_and(|text| text.starts_with(start));
        starts_with("apiVersion", "podfit.dev")
            || object["kind"] == "SizingPolicy"
            || object["kind"] == "ClusterSizingPolicy"
    };
    let policies: Vec<_> = objects.filter(is_of_podfit).map(digest).collect::<Result<_, _>>()?;
    ensure!(!policies.is_empty(), "it has no SizingPolicy and no ClusterSizingPolicy");
    Ok(policies)
}

fn digest(object: &Value) -> anyhow::Result<(Meta, Policy)> {
    let is_cluster_wide = match object["kind"].as_str() {
        Some("ClusterSizingPolicy") => true,
        Some("SizingPolicy") => false,
        _ => bail!("the kind {} is neither SizingPolicy nor ClusterSizingPolicy", object["kind"]),
    };
    let meta = Meta::deserialize(&object["metadata"]).ok().filter(|meta| !meta.name.is_empty());
    let meta = meta.context("a policy has no metadata.name")?;
    // A policy tells its kind by having a namespace.
    let [namespace, stand_in] = if is_cluster_wide { ["", ""] } else { [meta.namespace.as_str(), "default"] };
    let policy = Policy::digest(&Meta::naming(stand_in, &meta.name, meta.uid.clone()), object);
    ensure!(object["apiVersion"] == API_VERSION, "{policy} must have apiVersion: {API_VERSION}");
    if let Some(fault) = policy_fault(object, is_cluster_wide).or(policy.tuning.clone().err()) {
        bail!("{policy} is invalid: {fault}");
    }
    Ok((Meta::naming(namespace, &meta.name, meta.uid.clone()), policy))
}
