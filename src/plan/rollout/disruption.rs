//! Restarts and evictions: only where the policy allows them, and one pod at a time.
//!
//! The API server checks PodDisruptionBudgets for an eviction. For a resize that restarts a container, the controller
//! reads them just before the write, and `model::disruption_budget` decides.

use super::canary::{canary_count, is_exposed};
use super::pod_actions::PodActions;
use super::pods::PodPlan;
use super::view::RolloutView;
use crate::api::policy::Disruption;
use crate::api::workload_size::Backoff;
use crate::base::reason::Reason;
use crate::base::resources::KEYS;
use crate::model::meta::BuiltIn;
use crate::model::node::covers;
use crate::model::pod_resources::PodResources;
use crate::patch::describe;
use crate::plan::actions::Action;
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::effects::Effects;
use crate::plan::gates::Allow;
use crate::plan::nudges::is_out_of_reach;
use crate::plan::pods::recent_rescue;
use crate::plan::refusal::do_not_disrupt;

/// Why a pod may not be disrupted now.
pub enum Obstacle<'a> {
    /// After the last disruption, or the last refusal of one.
    Backoff(&'a Backoff),
    OtherPodsAreDown,
    AnotherIsChosen,
}

impl Obstacle<'_> {
    pub fn report(self, chosen: &mut PodActions, effects: &mut Effects) {
        match self {
            Self::Backoff(backoff) => {
                effects.requeue_at(backoff.retry_at);
                if backoff.reason == Reason::ResizeInProgress {
                    chosen.waiting = Some(backoff.cause());
                } else {
                    chosen.blockers.push(backoff.cause());
                }
            }
            Self::OtherPodsAreDown => {
                let detail = "waiting for every pod to be Ready before the next is disrupted";
                chosen.waiting = Some(Reason::ResizeInProgress.because(detail));
            }
            Self::AnotherIsChosen => {}
        }
    }
}

/// A pod may go once the last one is back, and every other is Ready. Those need not be if this one is down anyway.
pub fn obstacle<'a>(view: &RolloutView<'a>, pod: &PodPlan<'_>, chosen: &[Action]) -> Option<Obstacle<'a>> {
    let (context, workload) = (view.context, view.context.workload);
    if let Some(backoff) = &context.observed.refusals.disruptions
        && backoff.is_running(context.now)
    {
        return Some(Obstacle::Backoff(backoff));
    }
    let mut others = context.whole().pods.unfinished();
    let is_any_missing = !workload.is_batch() && others.clone().count() < workload.replicas().unwrap_or(0) as usize;
    let is_any_down = others.any(|other| other.is_terminating || (pod.is_ready() && !other.status.is_ready));
    if is_any_missing || is_any_down || context.whole().managed_pods.iter().any(|other| other.pod.is_resizing()) {
        return Some(Obstacle::OtherPodsAreDown);
    }
    chosen.iter().any(Action::is_disruptive).then_some(Obstacle::AnotherIsChosen)
}

/// Evicts one pod that no resize can bring to the target, if its replacement would really differ.
pub fn add_eviction(
    view: &RolloutView<'_>,
    chosen: &mut PodActions,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) {
    let Some((plan, replacement)) = pod_to_evict(view) else { return };
    if plan.pod.refuses_disruption {
        chosen.blockers.push(do_not_disrupt(plan.pod));
        return;
    }
    if let Some(obstacle) = obstacle(view, plan, &chosen.actions) {
        obstacle.report(chosen, effects);
        return;
    }
    if !limits.take_eviction(view.context.workload, view.context.now) {
        chosen.wait_for_cluster_cap("cap on evictions");
        return;
    }
    let difference = describe(plan.resources, &plan.resources.with_size(&replacement.size()));
    let why = Reason::Evicted.because(format!("{} cannot be resized in place: {difference}", plan.pod.name));
    chosen.actions.push(Action::Evict { pod: plan.pod.name.clone(), uid: plan.pod.uid.clone(), why });
}

/// The pod, and the size that its replacement would get.
fn pod_to_evict<'a>(view: &RolloutView<'a>) -> Option<(&'a PodPlan<'a>, &'a PodResources)> {
    let (context, group) = (view.context, view.group);
    let (change, replacement) = (group.change()?, &view.pods.new_pod.as_ref()?.resources);
    // Evicting a Job's pod throws its work away.
    let is_allowed = context.settings().disruption == Disruption::Evict
        && view.gates.resize == Allow::Everything
        && !context.workload.is_batch();
    if !is_allowed || change.in_place {
        return None;
    }
    let exposed = view.pods.iter().filter(|pod| is_exposed(context, group, pod)).count();
    if !change.passed && exposed >= canary_count(context, group, view.pods.count()) {
        return None;
    }
    let is_candidate = |plan: &&PodPlan<'_>| {
        let pod = plan.pod;
        // A pod from after the change is a replacement that the webhook missed. Evicting it could go on for ever.
        let is_spared = pod.created > change.started_at
            || pod.is_skipped
            || !pod.edits.is_empty()
            || recent_rescue(pod, context.now).is_some();
        let needs_new_size = is_beyond_resize(view, plan, replacement) && really_differs(plan.resources, replacement);
        let needs_new_cgroup = is_out_of_reach(pod) && !plan.is_ready();
        (needs_new_size || needs_new_cgroup) && !is_spared && plan.is_scheduled()
    };
    // One that is down anyway goes first.
    Some((
        view.pods.iter().filter(is_candidate).min_by_key(|plan| (plan.pod.refuses_disruption, plan.is_ready()))?,
        replacement,
    ))
}

fn is_beyond_resize(view: &RolloutView<'_>, plan: &PodPlan<'_>, replacement: &PodResources) -> bool {
    plan.shortfall().is_some_and(|note| match note.reason {
        Reason::ResizeUnsupported
        | Reason::EnvelopeNotResizable
        | Reason::SidecarNotResizable
        | Reason::MemoryLimitNotResizable
        | Reason::QosWouldChange
        | Reason::LimitRangeWouldInject => true,
        // A DaemonSet's replacement would land on the same full node.
        Reason::NodeRoom | Reason::ResizeDeferred | Reason::ResizeInfeasible => {
            view.context.workload.kind() != Some(BuiltIn::DaemonSet) && is_there_room_for(view, replacement)
        }
        _ => false,
    })
}

/// Otherwise the webhook would trim the replacement to the room that the evicted pod has left.
fn is_there_room_for(view: &RolloutView<'_>, replacement: &PodResources) -> bool {
    let (workload, needed) = (view.context.workload, replacement.requests());
    let Some(template) = &workload.template else { return false };
    let nodes = &workload.cluster.nodes;
    nodes.can_grow() || nodes.free_rooms(&template.placement, true).any(|room| covers(&room, &needed))
}

/// A few percent is not worth a pod.
fn really_differs(pod: &PodResources, replacement: &PodResources) -> bool {
    replacement.long_running().any(|new| {
        let old = pod.container(&new.name).map_or(new.resources, |old| old.resources);
        KEYS.into_iter().any(|key| {
            let (old, new) = (old[key].unwrap_or_default(), new.resources[key].unwrap_or_default());
            old.distance(new) > old.scale_down(5, 100)
        })
    })
}
