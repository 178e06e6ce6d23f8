//! A pod that exists: its spec's resources, podfit's notes on it, and whether the kubelet has caught up.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

use super::meta::{BuiltIn, Meta, ObjectId, Uid};
use super::node::Room;
use super::pod_edits::{Edit, edits_of, rescue_of};
use super::pod_status::{Phase, PodStatus};
use super::quota::QuotaTraits;
use super::shape::Shape;
use super::spec::PodSpec;
use crate::api::annotation::{Boost, Declared, Rescue, Resized};
use crate::quantity::Quantity;
use crate::reason::{Note, Reason};
use crate::resources::{KEYS, Key, Resource, Resources, Side};
use crate::schedule::Time;

pub const REVISION_LABEL: &str = "controller-revision-hash";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: Uid,
    pub resource_version: SmolStr,
    pub owner: Option<ObjectId>,
    pub created: Time,
    pub node: Option<SmolStr>,
    pub revision: Option<String>,
    pub is_terminating: bool,
    pub is_skipped: bool,
    pub is_windows: bool,
    pub never_restarts: bool,
    /// An error for a pod that podfit cannot understand, and so leaves alone. Replicas share it, like `declared`.
    pub shape: Result<Arc<Shape>, Note>,
    pub traits: QuotaTraits,
    pub status: PodStatus,
    /// Shared with the replicas that have the same.
    pub declared: Option<Arc<Declared>>,
    pub resized: Option<Resized>,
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
        let rescue = rescue_of(object).or_else(|| resized.as_ref().ok()?.as_ref()?.rescue.clone());
        let (spec, created) = (spec.unwrap_or_default(), meta.creation_timestamp.unwrap_or_default());
        Self {
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            owner: meta.controller().cloned(),
            created,
            node: spec.node_name.as_deref().filter(|name| !name.is_empty()).map(SmolStr::from),
            revision: meta.labels.get(REVISION_LABEL).map(|hash| hash.to_string()),
            is_terminating: meta.deletion_timestamp.is_some(),
            is_skipped: meta.is_skipped(),
            is_windows: spec.is_windows(),
            never_restarts: spec.never_restarts(),
            shape: fault.map_or_else(|| spec.shape().map(Arc::new), Err),
            traits: spec.quota_traits(),
            status: status.unwrap_or_default(),
            declared: declared.ok().flatten().map(Arc::new),
            resized: resized.ok().flatten(),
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
            && self.status.containers.iter().any(|own| own.deaths > 0)
            && self.status.containers.iter().all(|own| own.running_since.is_none());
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
        let shape = self.shape.as_deref().ok()?;
        let request = |name: &str| shape.container(name)?.resources.requests.cpu;
        self.boost
            .as_deref()
            .filter(|boost| boost.containers.iter().any(|(name, cpu)| request(name) == Some(cpu.boosted)))
    }

    /// Whether podfit is waiting for the kubelet to confirm a resize.
    pub fn is_resizing(&self) -> bool {
        self.own_resize().is_some() && self.is_active() && self.unfinished_resize().is_some()
    }

    /// podfit's latest resize, unless someone has made a later one.
    pub fn own_resize(&self) -> Option<&Resized> {
        self.resized.as_ref().filter(|resized| self.edits.iter().all(|edit| edit.at < resized.at))
    }

    /// The pod with the sizes that its status reports, where it reports any.
    pub fn actual_shape(&self) -> Option<Shape> {
        let mut shape = self.shape.as_deref().ok()?.clone();
        let adopt = |own: &mut Resources, actual: Option<Resources>| {
            for key in KEYS {
                own[key] = own[key].map(|spec| actual.and_then(|actual| actual[key]).unwrap_or(spec));
            }
        };
        for container in &mut shape.containers {
            adopt(&mut container.resources, self.status.container(&container.name).and_then(|status| status.actual));
        }
        if let Some(envelope) = &mut shape.envelope {
            adopt(envelope, self.status.envelope);
        }
        Some(shape)
    }

    /// What the pod holds on its node, if it holds anything. A resize shows here once the kubelet has confirmed it.
    pub fn held_shape(&self) -> Option<Cow<'_, Shape>> {
        let shape = self.shape.as_deref().ok().filter(|_| self.node.is_some() && !self.is_finished())?;
        match self.unfinished_resize() {
            Some(_) => self.actual_shape().map(Cow::Owned),
            None => Some(Cow::Borrowed(shape)),
        }
    }

    /// The room that the pod takes on its node. During a resize that is the largest of what its spec asks for, what
    /// the kubelet has allocated, and what its containers have.
    pub fn footprint(&self) -> Room {
        let (Ok(spec), Some(mut largest)) = (&self.shape, self.actual_shape()) else { return Room::default() };
        for resource in Resource::ALL {
            for (container, own) in largest.containers.iter_mut().zip(&spec.containers) {
                let allocated = self.status.container(&own.name).and_then(|status| status.allocated[resource]);
                let request = &mut container.resources.requests[resource];
                *request = (*request).max(own.resources.requests[resource]).max(allocated);
            }
            if let (Some(envelope), Some(own)) = (&mut largest.envelope, spec.envelope) {
                envelope.requests[resource] = envelope.requests[resource].max(own.requests[resource]);
            }
        }
        largest.requests()
    }

    /// Why the pod does not yet have what its spec says. The kubelet sets its conditions late, so their absence proves
    /// nothing: the sizes in the status must agree too.
    pub fn unfinished_resize(&self) -> Option<Note> {
        let shape = self.shape.as_deref().ok()?;
        // A container with no limit of its own may report the pod's, so only keys in the spec are compared.
        let lags = |wanted: &Resources, actual: Option<Resources>| {
            let differs = |actual: Resources, key: Key| {
                wanted[key]
                    .is_some_and(|wanted| as_enforced(wanted, key) != as_enforced(actual[key].unwrap_or_default(), key))
            };
            actual.is_some_and(|actual| KEYS.into_iter().any(|key| differs(actual, key)))
        };
        let actual_of = |name: &str| self.status.container(name).and_then(|status| status.actual);
        let is_behind = shape.envelope.is_some_and(|envelope| lags(&envelope, self.status.envelope))
            || shape.long_running().any(|own| lags(&own.resources, actual_of(&own.name)));
        let waiting = || Reason::ResizeInProgress.because("the pod's status does not show the new size yet");
        self.status.resize.clone().or_else(|| is_behind.then(waiting))
    }
}

/// The nearest value that a cgroup can hold, which is what some kubelets report back.
fn as_enforced(amount: Quantity, key: Key) -> Quantity {
    match key {
        (Resource::Memory, _) => amount.round_up(Quantity::ONE),
        (Resource::Cpu, Side::Request) => amount.max(Quantity::from_millis(2)),
        (Resource::Cpu, Side::Limit) => amount.max(Quantity::from_millis(10)),
    }
}
