//! The kinds of object that podfit watches, and how each is digested.

use serde_json::Value;

use super::autoscaler::{Hpa, ScaledObject, Vpa};
use super::controller::Controller;
use super::failed_create::FailedCreate;
use super::limit_range::LimitRange;
use super::meta::{BuiltIn, Meta, ObjectId, group_of};
use super::node::Node;
use super::pod::Pod;
use super::policy::Policy;
use super::quota::Quota;
use super::workload_size::StoredWorkloadSize;
use crate::api::API_VERSION;
use crate::api::selector::Labels;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WatchedKind {
    Namespaces,
    Nodes,
    Pods,
    Controllers(BuiltIn),
    Policies,
    ClusterPolicies,
    WorkloadSizes,
    LimitRanges,
    Quotas,
    Hpas,
    ScaledObjects,
    Vpas,
    FailedCreates,
    /// A custom kind that owns pods or workloads, of which only the metadata is read.
    Custom {
        api_version: String,
        kind: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchHealth {
    /// Listed in full, and kept current.
    Synced,
    /// The cluster does not have this kind, so there are no such objects.
    Absent,
    Failing(String),
}

/// An object reduced to what podfit reads. `None` stands for one that is gone or of no interest.
#[derive(Debug)]
pub enum Digest {
    Namespace(Option<Labels>),
    Node(Option<Node>),
    Pod(Option<Box<Pod>>),
    Controller(Option<Controller>),
    Policy(Option<Box<Policy>>),
    WorkloadSize(Option<Box<StoredWorkloadSize>>),
    LimitRange(Option<LimitRange>),
    Quota(Option<Quota>),
    Hpa(Option<Hpa>),
    ScaledObject(Option<ScaledObject>),
    Vpa(Option<Vpa>),
    FailedCreate(Option<FailedCreate>),
}

impl WatchedKind {
    /// Every kind that is watched from the start.
    pub fn standard() -> impl Iterator<Item = Self> {
        use WatchedKind::*;
        [
            Namespaces,
            Nodes,
            Pods,
            Policies,
            ClusterPolicies,
            WorkloadSizes,
            LimitRanges,
            Quotas,
            Hpas,
            ScaledObjects,
            Vpas,
            FailedCreates,
        ]
        .into_iter()
        .chain(BuiltIn::ALL.map(Controllers))
    }

    pub fn of_controller(id: &ObjectId) -> Self {
        let custom = || Self::Custom { api_version: id.api_version.clone(), kind: id.kind.clone() };
        id.built_in().map_or_else(custom, Self::Controllers)
    }

    /// An owner reference can name any kind. These are the ones that podfit may list for other reasons, so a reference to
    /// one would have it read every such object in the cluster as a controller.
    pub fn may_own_workloads(id: &ObjectId) -> bool {
        let is_standard = |standard: Self| standard.kind().1 == id.kind && group_of(standard.kind().0) == id.group();
        let groups = ["podfit.dev", "apps", "policy", "metrics.k8s.io"];
        !groups.contains(&id.group()) && !Self::standard().any(is_standard)
    }

    /// The API version and the kind.
    pub fn kind(&self) -> (&str, &str) {
        let (api_version, kind, _) = self.names();
        (api_version, kind)
    }

    /// `None` for a custom kind, whose plural only discovery knows.
    pub fn plural(&self) -> Option<&str> {
        Some(self.names().2).filter(|plural| !plural.is_empty())
    }

    fn names(&self) -> (&str, &str, &str) {
        match self {
            Self::Namespaces => ("v1", "Namespace", "namespaces"),
            Self::Nodes => ("v1", "Node", "nodes"),
            Self::Pods => ("v1", "Pod", "pods"),
            Self::Controllers(kind) => kind.names(),
            Self::Policies => (API_VERSION, "SizingPolicy", "sizingpolicies"),
            Self::ClusterPolicies => (API_VERSION, "ClusterSizingPolicy", "clustersizingpolicies"),
            Self::WorkloadSizes => (API_VERSION, "WorkloadSize", "workloadsizes"),
            Self::LimitRanges => ("v1", "LimitRange", "limitranges"),
            Self::Quotas => ("v1", "ResourceQuota", "resourcequotas"),
            Self::Hpas => ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
            Self::ScaledObjects => ("keda.sh/v1alpha1", "ScaledObject", "scaledobjects"),
            Self::Vpas => ("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers"),
            Self::FailedCreates => ("v1", "Event", "events"),
            Self::Custom { api_version, kind } => (api_version, kind, ""),
        }
    }

    /// Digests `object`, or its absence.
    pub fn digest(&self, meta: &Meta, object: Option<&Value>) -> Digest {
        match self {
            Self::Namespaces => Digest::Namespace(object.map(|_| meta.labels.clone())),
            Self::Nodes => Digest::Node(object.and_then(|object| Node::digest(meta, object))),
            Self::Pods => Digest::Pod(object.map(|object| Box::new(Pod::digest(meta, object)))),
            Self::Controllers(_) | Self::Custom { .. } => {
                let (api_version, kind) = self.kind();
                Digest::Controller(object.map(|object| Controller::digest(api_version, kind, meta, object)))
            }
            Self::Policies | Self::ClusterPolicies => {
                Digest::Policy(object.map(|object| Box::new(Policy::digest(meta, object))))
            }
            Self::WorkloadSizes => {
                Digest::WorkloadSize(object.map(|object| Box::new(StoredWorkloadSize::digest(meta, object))))
            }
            Self::LimitRanges => Digest::LimitRange(object.map(|object| LimitRange::digest(meta, object))),
            Self::Quotas => Digest::Quota(object.map(|object| Quota::digest(meta, object))),
            Self::Hpas => Digest::Hpa(object.map(|object| Hpa::digest(meta, object))),
            Self::ScaledObjects => Digest::ScaledObject(object.map(|object| ScaledObject::digest(meta, object))),
            Self::Vpas => Digest::Vpa(object.map(|object| Vpa::digest(meta, object))),
            Self::FailedCreates => Digest::FailedCreate(object.and_then(FailedCreate::digest)),
        }
    }
}
