//! A pod that exists: its spec's resources, its status, and podfit's notes on it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::meta::{BuiltIn, Meta, ObjectId, Uid};
use super::node::Room;
use super::placement::Scheduling;
use super::pod_edits::{edits_of, rescue_of};
use super::pod_labels::PodLabels;
use super::pod_resources::PodResources;
use super::pod_status::{Phase, PodStatus};
use super::quota::QuotaTraits;
use super::spec::PodSpec;
use crate::api::annotation::{Boost, Declared, Edit, Rescue, Resized};
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::Time;

pub const REVISION_LABEL: &str = "controller-revision-hash";

/// What most pods lack is boxed, since the index keeps one of these for every pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: Uid,
    pub resource_version: SmolStr,
    pub owner: Option<ObjectId>,
    pub created: Time,
    pub node: Option<SmolStr>,
    /// Kept only until the pod has a node.
    pub scheduling: Option<Box<Scheduling>>,
    pub revision: Option<String>,
    pub labels: PodLabels,
    pub is_terminating: bool,
    pub is_skipped: bool,
    /// Whether its spec says so. [`Nodes::runs_on_windows`](super::node::Nodes::runs_on_windows) also asks its node.
    pub is_windows: bool,
    pub never_restarts: bool,
    /// An annotation asks node autoscalers not to disrupt it.
    pub refuses_disruption: bool,
    /// An error for a pod that podfit cannot understand, and so leaves alone. Replicas share it, like `declared`.
    pub resources: Result<Arc<PodResources>, Note>,
    /// What such a pod still takes of its node.
    pub requests_if_left_alone: Option<Box<Room>>,
    pub traits: QuotaTraits,
    pub status: PodStatus,
    /// Shared with the replicas that have the same.
    pub declared: Option<Arc<Declared>>,
    pub resized: Option<Box<Resized>>,
    pub boost: Option<Box<Boost>>,
    pub edits: Vec<Edit>,
    pub rescue: Option<Box<Rescue>>,
}

impl Pod {
    pub fn digest(meta: &Meta, object: &Value) -> Self {
        let undecodable = |error: serde_json::Error| Reason::InvalidPod.because(error.to_string());
        let spec = PodSpec::deserialize(&object["spec"]).map_err(undecodable);
        let status = PodStatus::digest(&object["status"], meta.generation).map_err(undecodable);
        let (declared, resized, boost) = (meta.stored::<Declared>(), meta.stored::<Resized>(), meta.stored::<Boost>());
        let faults = [
            spec.as_ref().err(),
            status.as_ref().err(),
            declared.as_ref().err(),
            resized.as_ref().err(),
            boost.as_ref().err(),
        ];
        let fault = faults.into_iter().flatten().next().cloned();
        let noted_rescue = resized.as_ref().ok().and_then(|resized| resized.as_ref()?.rescue.clone());
        let rescue = noted_rescue.into_iter().chain(rescue_of(object)).max_by_key(|rescue| rescue.at);
        let (spec, created) = (spec.unwrap_or_default(), meta.creation_timestamp.unwrap_or_default());
        let node = spec.node_name.as_deref().filter(|name| !name.is_empty()).map(SmolStr::from);
        let scheduling = node.is_none().then(|| Box::new(Scheduling::digest(meta, object, spec.placement())));
        let resources = fault.map_or_else(|| spec.pod_resources().map(Arc::new), Err);
        Self {
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            owner: meta.controller().cloned(),
            created,
            node,
            scheduling,
            revision: meta.labels.get(REVISION_LABEL).map(|hash| hash.to_string()),
            labels: PodLabels::of(&meta.labels),
            is_terminating: meta.deletion_timestamp.is_some(),
            is_skipped: meta.is_skipped(),
            is_windows: spec.is_windows(),
            never_restarts: spec.never_restarts(),
            refuses_disruption: refuses_disruption(meta),
            requests_if_left_alone: if resources.is_err() { spec.requests().map(Box::new) } else { None },
            resources,
            traits: spec.quota_traits(),
            status: status.unwrap_or_default(),
            declared: declared.ok().flatten().map(Arc::new),
            resized: resized.ok().flatten().map(Box::new),
            boost: boost.ok().flatten().map(Box::new),
            edits: edits_of(object),
            rescue,
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Neither finished nor on its way out. The phase lags behind a container that has failed for good.
    pub fn is_active(&self) -> bool {
        let has_failed = self.never_restarts
            && self.status.containers.iter().any(|container| container.deaths > 0)
            && self.status.containers.iter().all(|container| container.running_since.is_none());
        !self.is_finished() && !self.is_terminating && !has_failed
    }

    /// Whether the pod belongs to its node: a DaemonSet's, or a static one.
    pub fn is_resident(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.built_in() == Some(BuiltIn::DaemonSet) || owner.kind == "Node")
    }

    /// When the pod got its present size from podfit.
    pub fn sized_at(&self) -> Time {
        self.resized.as_ref().map_or(self.created, |resized| resized.at.max(self.created))
    }

    /// When podfit last resized this resource, if it ever has.
    pub fn resized_at(&self, resource: Resource) -> Option<Time> {
        let resized = self.resized.as_ref()?;
        Some(resized.changed_at.map_or(resized.at, |changed_at| changed_at[resource])).filter(|at| at.0 > 0)
    }

    /// When the container last started, or else when the pod was created.
    pub fn started_at(&self, container: &str) -> Time {
        self.status.container(container).and_then(|status| status.running_since).unwrap_or_default().max(self.created)
    }

    /// How many times a container has died since podfit last sized the pod.
    pub fn deaths_since_sized(&self, container: &str) -> u32 {
        let before = self.resized.as_ref().and_then(|resized| resized.deaths.get(container)).copied().unwrap_or(0);
        self.status.container(container).map_or(0, |status| status.deaths.saturating_sub(before))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.status.is_evicted_above_request
            || self.status.containers.iter().any(|status| status.kill.is_some_and(|kill| kill.is_oom))
    }

    /// The startup boost, while any container still has the request that it was boosted to.
    pub fn active_boost(&self) -> Option<&Boost> {
        let resources = self.resources.as_deref().ok()?;
        let request = |name: &str| resources.container(name)?.resources.requests.cpu;
        self.boost
            .as_deref()
            .filter(|boost| boost.containers.iter().any(|(name, cpu)| request(name) == Some(cpu.boosted)))
    }

    /// podfit's latest resize, unless someone has made a later one.
    pub fn own_resize(&self) -> Option<&Resized> {
        self.resized.as_deref().filter(|resized| self.edits.iter().all(|edit| edit.at < resized.at))
    }
}

fn refuses_disruption(meta: &Meta) -> bool {
    let is_false = |value: &str| value.trim().eq_ignore_ascii_case("false");
    let mut of_karpenter = ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict"].into_iter();
    of_karpenter.any(|key| meta.annotation(key).is_some_and(|value| !is_false(value)))
        || meta.annotation("cluster-autoscaler.kubernetes.io/safe-to-evict").is_some_and(is_false)
}
