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
mod running_pod;
mod urgent;
pub mod view;

use super::cluster_limits::ClusterLimits;
use super::effects::Effects;
use canary::Canaries;
use pod_actions::PodActions;
use view::RolloutView;

pub fn choose_actions(
    view: &RolloutView<'_>,
    canaries: &Canaries,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) -> PodActions {
    let mut chosen = PodActions::default();
    let routine = resizes::add_urgent(view, &mut chosen, limits, effects);
    resizes::add_routine(view, routine, canaries, &mut chosen, limits, effects);
    if chosen.actions.is_empty() {
        disruption::add_eviction(view, &mut chosen, limits, effects);
    }
    chosen
}
