//! The rollout: brings running pods to the target, a canary first and then the rest.
//!
//! [`pods`] works out what each pod should have, and [`canary`] which pods may have it now. [`choose_actions`] then
//! picks the resizes that cannot wait, the routine ones, and an eviction where no resize will do.

pub mod canary;
mod cgroup_workaround;
mod disruption;
mod observation;
mod pending;
pub mod pod_actions;
pub mod pods;
mod resize_action;
mod resizes;
mod roles;
mod running_pod;
mod urgent;
pub mod view;

use super::cluster_limits::ClusterLimits;
use super::effects::Effects;
use canary::Canaries;
use pod_actions::PodActions;
use view::RolloutView;

/// Adds to `chosen`, which has the actions of the workload's other groups.
pub fn choose_actions(
    view: &RolloutView<'_>,
    canaries: &Canaries,
    chosen: &mut PodActions,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) {
    let routine = resizes::add_urgent(view, chosen, limits, effects);
    resizes::add_routine(view, routine, canaries, chosen, limits, effects);
    if chosen.actions.is_empty() {
        disruption::add_eviction(view, chosen, limits, effects);
    }
}
