//! The resizes that no pacing delays: cancelling a stuck resize, a revert, OOM recovery, the end of a startup
//! boost, freeing a Pending pod of its increase, and a promotion.

use super::cgroup_workaround::{self, NextNudge};
use super::pods::PodPlan;
use super::resize_action::ResizeIntent;
use super::view::RolloutView;
use super::{pending, roles};
use crate::api::policy::Mode;
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::MoveState;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::pod_resources::{PodResources, Qos};
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::effects::Effects;
use crate::plan::gates::Allow;

/// Until then, what the pod's status says may be about the resize that a rescue has replaced.
const RESCUE_LANDS: Span = Span::seconds(10);

/// What a pod needs ahead of any routine resize.
pub struct UrgentWork {
    pub step: UrgentStep,
    /// The pod still has a size that was reverted.
    pub is_revert: bool,
}

pub enum UrgentStep {
    Resize(Box<ResizeIntent>),
    Wait,
    Blocked(Note),
}

pub fn find(
    view: &RolloutView<'_>,
    pod: &PodPlan<'_>,
    limits: &ClusterLimits,
    effects: &mut Effects,
) -> Option<UrgentWork> {
    let boost_end = match boost_ends_at(pod) {
        Some(ends) if !pod.is_ready() && view.context.now < ends => {
            effects.requeue_at(ends);
            None
        }
        _ => boost_end_targets(view, pod),
    };
    let recovery = oom_recovery_targets(view, pod);
    let needed = needed_resize(view, pod, &recovery, boost_end.as_ref(), limits);
    let is_revert = needed.as_ref().is_some_and(|intent| intent.reason == Reason::Reverted);
    let work = |step| Some(UrgentWork { step, is_revert });
    let resize = |intent| work(UrgentStep::Resize(Box::new(intent)));

    let is_in_the_way = needed.is_some() || (has_urgent_memory(view, &recovery) && awaits_memory_limit(pod));
    if let Some(stuck) = stuck_resize(view, pod, is_in_the_way, limits.caps.resize_deadline) {
        if view.context.now >= stuck.cancel_at {
            let intent = ResizeIntent::new(stuck.actual, stuck.cause.reason);
            return resize(ResizeIntent { stuck: Some(stuck.cause), ..intent });
        }
        effects.requeue_at(stuck.cancel_at);
    }
    match cgroup_workaround::next(view, pod, needed.as_ref().map(|intent| &intent.after)) {
        Some(NextNudge::Resize(intent)) => return resize(*intent),
        Some(NextNudge::OutOfReach(cause)) => return work(UrgentStep::Blocked(cause)),
        Some(NextNudge::Wait) => return work(UrgentStep::Wait),
        Some(NextNudge::WaitUntil(time)) => {
            effects.requeue_at(time);
            return work(UrgentStep::Wait);
        }
        None => {}
    }
    if let Some(intent) = needed {
        return if pod.is_starting() { work(UrgentStep::Wait) } else { resize(intent) };
    }
    // A floor or a person's edit can leave nothing of a boost to remove. Then only its annotation goes.
    let is_refused = pod.retry_at.is_some() && pod.pod.edits.is_empty();
    if !is_refused && view.resized(pod, &boost_end?, limits) == *pod.resources {
        return resize(ResizeIntent::new(pod.resources.clone(), Reason::BoostEnded));
    }
    None
}

/// The first of the urgent resizes that would change the pod.
fn needed_resize(
    view: &RolloutView<'_>,
    pod: &PodPlan<'_>,
    recovery: &Targets,
    boost_end: Option<&Targets>,
    limits: &ClusterLimits,
) -> Option<ResizeIntent> {
    let keeps_boost = pod.is_boosted() && boost_end.is_none();
    let (reverts, none) = (revert_targets(view, pod), Targets::default());
    let shortage =
        recovery.iter().find_map(|(name, resource, _)| view.group.get(name, resource).floors().after_shortage());
    let shortage = shortage.map(|floor| floor.cause);
    let kinds = [
        (Reason::Reverted, &reverts),
        (shortage.unwrap_or(Reason::OOMRecovery), recovery),
        (Reason::BoostEnded, boost_end.unwrap_or(&none)),
        (Reason::Resized, &stuck_pod_targets(view, pod)),
        (Reason::Resized, &promotion_targets(view, pod)),
    ];
    for (reason, targets) in kinds.into_iter().filter(|(_, targets)| !targets.is_empty()) {
        let targets =
            targets.filter_map(|_, resource, target| (resource == Resource::Memory || !keeps_boost).then_some(*target));
        let after = view.next_resize(pod, &targets, limits);
        if after != *pod.resources {
            let unhindered = without_pending_decreases(pod, targets).map(|targets| view.resized(pod, &targets, limits));
            return Some(ResizeIntent::new(unhindered.unwrap_or(after), reason));
        }
    }
    None
}

fn revert_targets(view: &RolloutView<'_>, plan: &PodPlan<'_>) -> Targets {
    let (context, pod) = (view.context, plan.pod);
    let is_as_declared = *plan.managed.declared == *plan.resources;
    let is_stopped = context.workload.detail.is_skipped || context.workload.namespace_mode == Mode::Disabled;
    let is_restored = is_stopped && is_as_declared && pod.resized.is_none();
    let was_sized = pod.declared.is_some() && !is_restored;
    let reverts = view.group.reverts_for(plan.resources, plan.managed.was_sized(), context.now);
    let has_given_way = view.gates.closed.as_ref().is_some_and(|gate| gate.reason == Reason::ControllerConflict);
    // A request that podfit never touched, or that `podfit restore` has put back, is not its work to revert, even if it
    // equals the size that hurt. Nor is one that a rival has set, and would only set again.
    reverts.filter_map(|name, resource, target| {
        if has_given_way && pod.edits.iter().any(|edit| edit.is_of(name, resource)) {
            return None;
        }
        let declared = context.sizes.declared.containers.get(name).and_then(|declared| declared.requests[resource]);
        let present = plan.resources.container(name)?.resources.requests[resource];
        (was_sized || present != declared).then_some(*target)
    })
}

fn oom_recovery_targets(view: &RolloutView<'_>, plan: &PodPlan<'_>) -> Targets {
    if view.gates.resize < Allow::OomRecovery || plan.pod.is_skipped {
        return Targets::default();
    }
    // Recovery lowers no limit: that is not urgent, and fails so soon after a restart.
    view.group.targets_in(MoveState::Urgent).filter_map(|name, resource, target| {
        let limit = plan.resources.container(name).and_then(|container| container.resources.limits[resource]);
        Some(ResourceTarget { least_limit: target.least_limit.max(limit), ..*target })
    })
}

/// A rollout that is stuck on this pod has closed the gate to routine resizes.
fn stuck_pod_targets(view: &RolloutView<'_>, plan: &PodPlan<'_>) -> Targets {
    let may_resize = view.gates.resize >= Allow::OomRecovery && !plan.pod.is_skipped;
    if may_resize && pending::needs_declared_requests(view.context, view.group, plan.managed) {
        view.group.admission_targets()
    } else {
        Targets::default()
    }
}

fn promotion_targets(view: &RolloutView<'_>, plan: &PodPlan<'_>) -> Targets {
    if view.gates.resize < Allow::OomRecovery || plan.pod.is_skipped {
        return Targets::default();
    }
    roles::promotion_targets(view.context, view.group, plan.managed)
}

/// When a startup boost ends if the pod has not become Ready by then.
fn boost_ends_at(plan: &PodPlan<'_>) -> Option<Time> {
    Some(plan.pod.created + plan.pod.active_boost()?.max_duration)
}

/// The pod goes back to where it would have been without its boost, but not below what a person has raised since.
fn boost_end_targets(view: &RolloutView<'_>, plan: &PodPlan<'_>) -> Option<Targets> {
    let targets = plan.pod.active_boost()?.containers.iter().map(|(name, cpu)| {
        let floors = view.group.get(name, Resource::Cpu).floors();
        let request = floors.lift(cpu.steady).min(cpu.boosted);
        (name.as_str(), Resource::Cpu, ResourceTarget { least_limit: floors.limit(), ..ResourceTarget::at(request) })
    });
    Some(targets.collect())
}

/// `targets` with the memory limits put back that podfit has lowered and the kubelet has not, since the kubelet keeps
/// every other change waiting behind those. `None` if there are none. A routine resize tries them again.
fn without_pending_decreases(plan: &PodPlan<'_>, mut targets: Targets) -> Option<Targets> {
    plan.pod.own_resize()?;
    let actual = plan.pod.actual_resources()?;
    let mut is_any_pending = false;
    for (container, actual) in plan.resources.containers.iter().zip(&actual.containers) {
        let (spec, limit) = (container.resources.request_limit(Resource::Memory), actual.resources.limits.memory);
        if spec.limit < limit && !container.restarts_on.memory {
            let target = targets.get(&container.name, Resource::Memory).copied();
            let target = target.unwrap_or(ResourceTarget::at(spec.request_or_zero()));
            let least_limit = target.least_limit.max(limit);
            targets.set(&container.name, Resource::Memory, ResourceTarget { least_limit, ..target });
            is_any_pending = true;
        }
    }
    is_any_pending.then_some(targets)
}

fn has_urgent_memory(view: &RolloutView<'_>, recovery: &Targets) -> bool {
    let reverted = view.group.targets_in(MoveState::Reverted);
    reverted.iter().chain(recovery.iter()).any(|(_, resource, _)| resource == Resource::Memory)
}

/// Whether the pod is waiting for a memory limit that it could have without a larger request.
fn awaits_memory_limit(plan: &PodPlan<'_>) -> bool {
    let limit = |pod: &PodResources| pod.total((Resource::Memory, Side::Limit));
    plan.resources.qos() != Qos::Guaranteed
        && plan.pod.actual_resources().is_some_and(|actual| limit(&actual) < limit(plan.resources))
}

/// A resize by podfit that the kubelet has not made. The spec keeps its values until podfit cancels it.
struct StuckResize {
    /// What the pod really has, which is what the spec goes back to.
    actual: PodResources,
    cause: Note,
    cancel_at: Time,
}

fn stuck_resize(
    view: &RolloutView<'_>,
    plan: &PodPlan<'_>,
    is_in_the_way: bool,
    deadline: Span,
) -> Option<StuckResize> {
    let (pod, pending) = (plan.pod, plan.pending.as_deref()?);
    let rescued_at =
        pod.rescue.as_ref().map(|rescue| rescue.at).filter(|at| pod.edits.iter().all(|edit| edit.at < *at));
    let since = pod.own_resize().map(|resized| resized.at).max(rescued_at)?;
    let mut actual = pod.actual_resources()?;
    if !view.context.workload.cluster.features.lowers_memory_limits() {
        let is_guaranteed = actual.qos() == Qos::Guaranteed;
        for (container, spec) in actual.containers.iter_mut().zip(&plan.resources.containers) {
            let resources = &mut container.resources;
            resources.limits.memory = resources.limits.memory.max(spec.resources.limits.memory);
            if is_guaranteed {
                resources.requests.memory = resources.limits.memory;
            }
        }
    }
    if !plan.may_tidy || actual == *plan.resources {
        return None;
    }
    let (reason, mut cancel_at) = match pending.reason {
        Reason::ResizeInfeasible => (pending.reason, view.context.now),
        // The kubelet keeps every later change waiting behind a deferred one.
        Reason::ResizeDeferred if is_in_the_way => (pending.reason, view.context.now),
        Reason::ResizeInProgress => (Reason::ResizeError, since + deadline),
        reason => (reason, since + deadline),
    };
    if let Some(rescued_at) = rescued_at {
        cancel_at = cancel_at.max(rescued_at + RESCUE_LANDS);
    }
    let cause = reason.because(format!("the resize of {} was taken back: {}", pod.name, pending.detail));
    Some(StuckResize { actual, cause, cancel_at })
}
