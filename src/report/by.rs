//! What `--by` adds workloads up by: their namespace, or a label such as `team`.

use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::workload::NamedWorkload;
use crate::api::selector::Labels;
use crate::model::cluster_state::ClusterState;

/// No label's value can have brackets, so this is nobody's name.
pub const UNLABELLED: &str = "(none)";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum By {
    #[default]
    Namespace,
    Label(String),
}

impl By {
    pub fn name(&self) -> &str {
        match self {
            Self::Namespace => "namespace",
            Self::Label(key) => key,
        }
    }

    /// A workload's own label wins over its namespace's.
    pub fn value_for(&self, workload: &NamedWorkload, cluster: &ClusterState) -> String {
        let Self::Label(key) = self else { return workload.key.namespace.to_string() };
        let value_in = |labels: &Labels| labels.get(key).filter(|value| !value.is_empty()).map(ToString::to_string);
        let of_namespace = || value_in(cluster.namespaces.get(&workload.key.namespace)?.labels.as_ref()?);
        value_in(&workload.labels).or_else(of_namespace).unwrap_or_else(|| UNLABELLED.into())
    }
}

impl FromStr for By {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_in_key = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
        match text {
            "namespace" => Ok(Self::Namespace),
            key if !key.is_empty() && key.chars().all(is_in_key) => Ok(Self::Label(key.into())),
            _ => Err("write namespace, or the key of one label, such as team"),
        }
    }
}

impl Serialize for By {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
