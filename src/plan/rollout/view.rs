//! What the steps after the canary's choice read. By then the target and the change are settled for this reconcile.

use super::pods::{PodPlan, PodPlans};
use super::running_pod::RunningPodSizer;
use crate::api::size::Targets;
use crate::model::pod_resources::PodResources;
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::context::Context;
use crate::plan::gates::Gates;
use crate::plan::state::group::GroupState;

pub struct RolloutView<'a> {
    pub context: &'a Context<'a>,
    pub gates: &'a Gates,
    pub group: &'a GroupState,
    pub pods: &'a PodPlans<'a>,
}

impl RolloutView<'_> {
    /// The pod as near to `targets` as resizes could take it now.
    pub fn resized(&self, pod: &PodPlan<'_>, targets: &Targets, limits: &ClusterLimits) -> PodResources {
        RunningPodSizer::new(self.context, self.group, pod.managed, limits).size(targets).resources
    }

    /// What the pod's next resize towards `targets` should ask for.
    pub fn next_resize(&self, pod: &PodPlan<'_>, targets: &Targets, limits: &ClusterLimits) -> PodResources {
        RunningPodSizer::new(self.context, self.group, pod.managed, limits).next_resize(targets)
    }
}
