//! What a reconcile asks the controller to do.

use crate::api::policy::Guardrail;
use crate::api::size::PodSize;
use crate::api::workload_size::{OpenPersist, Status};
use crate::base::reason::Note;
use crate::base::resources::PerResource;
use crate::base::schedule::Time;
use crate::model::meta::Uid;
use crate::model::node::Room;
use crate::model::pod_resources::PodResources;

/// A write of a WorkloadSize.
#[derive(Debug)]
pub struct Save {
    pub name: String,
    /// The resourceVersion of the stored WorkloadSize, if there is one.
    pub replaces: Option<String>,
    pub status: Status,
}

/// What should be measured for a workload while a decrease is on trial, beyond its usage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watch {
    pub throttling: bool,
    pub guardrails: Vec<Guardrail>,
}

impl Watch {
    pub fn or(self, other: Self) -> Self {
        let guardrails = if self.guardrails.is_empty() { other.guardrails } else { self.guardrails };
        Self { throttling: self.throttling || other.throttling, guardrails }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Resize(Box<Resize>),
    Evict {
        pod: String,
        uid: Uid,
        why: Note,
    },
    /// Takes a persist as far as it can go. Its first write is made only if `may_begin`.
    Persist {
        open: Box<OpenPersist>,
        declared: PodSize,
        may_begin: bool,
    },
    /// Deletes the WorkloadSize and the checkpoint with this name, if their workload really is gone.
    Remove {
        name: String,
        resource_version: String,
    },
}

impl Action {
    /// Whether it takes a Ready pod out of service.
    pub fn is_disruptive(&self) -> bool {
        match self {
            Self::Resize(resize) => resize.disrupts,
            Self::Evict { .. } => true,
            Self::Persist { .. } | Self::Remove { .. } => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub pod: String,
    pub uid: Uid,
    pub resource_version: String,
    pub before: PodResources,
    pub after: PodResources,
    /// Written before the resize, so that what was declared is never lost. One with no value is removed.
    pub annotations: Vec<(&'static str, Option<String>)>,
    /// False for an urgent resize of a pod that already says what was declared.
    pub needs_annotations: bool,
    /// The resize restarts a container of a Ready pod, so the pod's PodDisruptionBudgets must allow it.
    pub disrupts: bool,
    pub why: Note,
    /// Set when this cancels a stuck resize, which must then not be tried again at once.
    pub stuck: Option<Note>,
    /// The pod's status shows that its node can resize envelopes.
    pub node_resizes_envelopes: bool,
    /// Identifies the change that this belongs to. Refusals are forgotten when it does.
    pub change: Time,
}

impl Resize {
    /// Which of CPU and memory it changes.
    pub fn resources(&self) -> PerResource<bool> {
        self.before.differs_in(&self.after)
    }
}

/// The requests that a resize adds to the pod's node. A decrease adds nothing.
pub fn added_requests(before: &PodResources, after: &PodResources) -> Room {
    let (before, after) = (before.requests(), after.requests());
    Room::from_fn(|resource| after[resource] - before[resource])
}
