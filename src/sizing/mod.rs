//! Turns targets into requests and limits that the cluster will accept. Admission, in-place resize and persist get a
//! pod's new resources from [`size`].
//!
//! Each container has an ideal request and limit, which depend only on what was declared and its target. The pod moves
//! from where it is towards those ideals for as long as it still passes every check. So a constraint trims a change
//! without cancelling it, the result always passes the checks, and sizing the result again changes nothing.

mod check;
mod cpu_limits;
mod envelope;
mod limit;
mod runtime;
mod search;
#[cfg(test)]
mod tests;

use smol_str::SmolStr;

use crate::api::policy::QosMode;
use crate::api::size::Targets;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource, Resources};
use crate::model::features::Features;
use crate::model::limit_range::LimitRange;
use crate::model::node::Room;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::settings::Settings;

pub use check::{check_limit_ranges, check_validity};

pub struct SizingInput<'a> {
    pub pod: &'a PodResources,
    /// The same pod as the user wrote it. Ratios and ceilings come from here, so they never drift.
    pub declared: &'a PodResources,
    pub targets: &'a Targets,
    pub settings: &'a Settings<'a>,
    pub constraints: &'a Constraints<'a>,
}

impl SizingInput<'_> {
    /// Whether each request has to stay equal to its limit.
    fn stays_guaranteed(&self) -> bool {
        self.pod.qos() == Qos::Guaranteed && (self.constraints.live.is_some() || !self.settings.relaxes(self.declared))
    }

    /// Names the one setting that would let a Guaranteed pod shrink, among those that are safe for it. `may_lower_limit`
    /// says whether its limit could fall.
    fn why_guaranteed_stays(&self, what: &str, resource: Resource, may_lower_limit: bool) -> Note {
        match self.declared.with_whole_cores() {
            None if self.settings.qos == QosMode::Relax => Reason::QosWouldChange.because(format!(
                "{what}, because a running pod cannot leave the Guaranteed class; new pods are sized"
            )),
            None => {
                Reason::QosWouldChange.because(format!("{what}, because the pod is Guaranteed; qos: Relax frees it"))
            }
            Some(_) if may_lower_limit => Reason::QosWouldChange.because(format!(
                "{what}, because a Guaranteed pod with whole cores shrinks only with {resource}.limits: Proportional"
            )),
            Some(pinned) => Reason::WholeCores.because(format!(
                "{what}, because {} has whole cores, which may be pinned, so the pod stays Guaranteed",
                pinned.name
            )),
        }
    }
}

#[derive(Debug, Default)]
pub struct Constraints<'a> {
    pub features: Features,
    /// `None` for a pod that does not exist yet.
    pub live: Option<Live>,
    pub limit_ranges: Vec<&'a LimitRange>,
    pub quotas: Vec<QuotaShare<'a>>,
    pub nodes: NodeBound,
    /// What a person has raised the envelope to.
    pub least_envelope: Resources,
    /// The injected containers that no policy names.
    pub left_alone: Vec<SmolStr>,
}

impl Constraints<'_> {
    fn may_have_started(&self) -> bool {
        self.live.as_ref().is_some_and(|live| !live.is_unscheduled)
    }
}

/// What holds for a running pod only.
#[derive(Clone, Debug, Default)]
pub struct Live {
    /// The node takes changes to containers, but not to the envelope.
    pub is_envelope_fixed: bool,
    pub may_restart: bool,
    /// It has no node yet, so none of its programs has read its size.
    pub is_unscheduled: bool,
    /// Resources that must not change now, and why.
    pub frozen: PerResource<Option<Note>>,
    /// Resources whose requests may change now but not their limits, and why.
    pub fixed_limits: PerResource<Option<Note>>,
}

/// The most of one quota that this pod may take.
#[derive(Clone, Debug)]
pub struct QuotaShare<'a> {
    pub name: &'a str,
    pub ceiling: Resources,
    /// The quota counts this pod only once it has requests, and may then refuse it.
    pub entry: Option<QuotaEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaEntry {
    Open,
    NoMorePods,
}

#[derive(Clone, Debug, Default)]
pub enum NodeBound {
    #[default]
    Unknown,
    /// The pod must fit in one of these.
    Largest(Vec<Room>),
    /// A new pod must fit in the free room of one of these nodes.
    Free(Vec<Room>),
    /// The pod's own requests and the free room on its node.
    Own(Room),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sized {
    pub resources: PodResources,
    /// Why each container that fell short of its target did so.
    pub notes: Vec<Note>,
}

pub fn size(input: &SizingInput<'_>) -> Sized {
    let mut notes = Vec::new();
    match cpu_limits::remove(input, &mut notes) {
        Some(unlimited) => search::run(&SizingInput { pod: &unlimited, ..*input }, notes),
        None => search::run(input, notes),
    }
}
