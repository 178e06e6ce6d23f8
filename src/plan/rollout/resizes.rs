//! Chooses the pods to resize now: first those that cannot wait, then the rest at the policy's pace.

use super::canary::Canaries;
use super::pod_actions::PodActions;
use super::pods::PodPlan;
use super::resize_action::ResizeIntent;
use super::urgent::{self, UrgentStep};
use super::view::RolloutView;
use super::{cgroup_workaround, disruption, pending};
use crate::base::reason::Reason;
use crate::base::schedule::{Span, Time};
use crate::model::node::Room;
use crate::model::pod_resources::PodResources;
use crate::plan::actions::{Action, added_requests};
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::effects::Effects;
use crate::plan::gates::Allow;

/// Room that others give up requeues nobody, so a workload that is short of it is reconciled again after this.
const ROOM_RETRY: Span = Span::seconds(20);
/// The kubelet lowers a memory limit only once it has measured the container, and tries again only a minute later.
const UNMEASURED: Span = Span::seconds(20);

/// Returns the pods that can be resized and have nothing urgent.
pub fn add_urgent<'a>(
    view: &RolloutView<'a>,
    chosen: &mut PodActions,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) -> Vec<&'a PodPlan<'a>> {
    let mut routine = Vec::new();
    for pod in view.pods.iter() {
        effects.requeue_at(pod.retry_at);
        effects.requeue_at(pod.counts_as_failing_at());
        effects.requeue_at(pending::stuck_at(view.context, pod.managed));
        if pod.at_target.notes.iter().any(|note| note.reason.is_lack_of_room()) {
            effects.requeue_at(view.context.now + ROOM_RETRY);
        }
        if pod.blocked_by.is_some() {
            continue;
        }
        let Some(work) = urgent::find(view, pod, limits, effects) else {
            routine.push(pod);
            continue;
        };
        chosen.is_reverting |= work.is_revert;
        match work.step {
            UrgentStep::Resize(intent) => add_resize(view, pod, *intent, chosen, limits, effects),
            UrgentStep::Blocked(cause) => chosen.blockers.push(cause),
            UrgentStep::Wait => {}
        }
    }
    routine
}

pub fn add_routine(
    view: &RolloutView<'_>,
    mut pods: Vec<&PodPlan<'_>>,
    canaries: &Canaries,
    chosen: &mut PodActions,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) {
    let (context, now) = (view.context, view.context.now);
    if view.gates.resize < Allow::Everything || !context.workload.resizes_in_place() {
        return;
    }
    pods.retain(|pod| pod.pending.is_none() && !pod.is_starting() && !pod.is_boosted() && !pod.pod.is_skipped);
    // Pods that shrink go first, since they make room for those that grow.
    pods.sort_by_key(|pod| added_requests(pod.resources, &pod.at_target.resources) != Room::default());

    let all_pods = &context.whole().managed_pods;
    let resized_at = all_pods.iter().filter(|pod| pod.pod.is_resizing()).map(|pod| pod.pod.sized_at());
    let in_flight: Vec<Time> = resized_at.filter(|at| limits.is_in_flight(*at, now)).collect();
    effects.requeue_at(in_flight.iter().min().map(|at| *at + limits.caps.resize_deadline + Span(1)));
    let max_parallel = context.settings().max_parallel.map_or(all_pods.len().div_ceil(4), |most| most as usize);

    let (for_canaries, for_unscheduled) = (view.group.targets(), view.group.admission_targets());
    // What is on trial is left as it is in other running pods. One that has no node yet is as good as new.
    let for_others = view.group.collect_targets(|state| if state.is_on_trial() { None } else { state.target() });
    for pod in pods {
        if in_flight.len() + chosen.actions.len() >= max_parallel.max(1) {
            break;
        }
        let targets = match canaries.includes(pod.pod) {
            true if !pod.needs_resize() => continue,
            true => &for_canaries,
            false if pod.is_scheduled() => &for_others,
            false => &for_unscheduled,
        };
        let after = view.next_resize(pod, targets, limits);
        if after == *pod.resources {
            continue;
        }
        if let Some(measured_at) = lowered_limit_measured_at(pod, &after)
            && now < measured_at
        {
            effects.requeue_at(measured_at);
            continue;
        }
        if !limits.allows_resize(context.workload, added_to_node(pod, &after), now) {
            chosen.wait_for_cluster_cap("caps on resizes");
            break;
        }
        add_resize(view, pod, ResizeIntent::new(after, Reason::Resized), chosen, limits, effects);
    }
}

/// Adds the resize, unless it would restart a container out of turn.
fn add_resize(
    view: &RolloutView<'_>,
    pod: &PodPlan<'_>,
    mut intent: ResizeIntent,
    chosen: &mut PodActions,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) {
    // Another group has the same pod. This one gets its turn once that write has come back.
    if chosen.actions.iter().any(|action| matches!(action, Action::Resize(resize) if resize.uid == pod.pod.uid)) {
        return;
    }
    if intent.reason != Reason::CgroupRefreshed && intent.stuck.is_none() {
        intent = cgroup_workaround::begin(view, pod, intent, limits);
    }
    let room_for_nudges = cgroup_workaround::room_needed(&intent);
    let resize = intent.into_action(view, pod);
    if resize.after == resize.before && !pod.may_tidy {
        return;
    }
    if resize.disrupts
        && let Some(obstacle) = disruption::obstacle(view, pod, &chosen.actions)
    {
        obstacle.report(chosen, effects);
        return;
    }
    let mut added = added_to_node(pod, &resize.after);
    added.memory = added.memory + room_for_nudges;
    limits.spend_resize(view.context.workload, pod.pod.node.as_deref(), added, view.context.now);
    chosen.actions.push(Action::Resize(Box::new(resize)));
}

fn added_to_node(plan: &PodPlan<'_>, after: &PodResources) -> Room {
    if plan.is_scheduled() { added_requests(plan.resources, after) } else { Room::default() }
}

/// When the kubelet will have measured every restarted container whose memory limit `after` lowers.
fn lowered_limit_measured_at(plan: &PodPlan<'_>, after: &PodResources) -> Option<Time> {
    let containers = plan.resources.containers.iter().zip(&after.containers);
    let lowered = containers
        .filter(|(old, new)| new.resources.limits.memory < old.resources.limits.memory && !old.restarts_on.memory);
    let statuses = lowered.filter_map(|(old, _)| plan.pod.status.container(&old.name));
    let restarted_at = statuses.filter(|status| status.deaths > 0).filter_map(|status| status.running_since).max()?;
    Some(restarted_at + UNMEASURED)
}
