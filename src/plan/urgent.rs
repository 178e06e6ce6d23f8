//! The resizes that no pacing holds back: reverts, OOM recovery, the end of a boost, and taking back a stuck resize.

use super::budget::ClusterLimits;
use super::gates::Allow;
use super::live::{Fleet, Member};
use super::order::Order;
use super::pass::Pass;
use super::{boost, refresh};
use crate::api::policy::Mode;
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::MoveState;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Resource, Side};
use crate::base::schedule::Span;
use crate::model::pod_resources::{PodResources, Qos};

/// Until then, what the pod's status says may be about the resize that a rescue has replaced.
const RESCUE_LANDS: Span = Span::seconds(10);

/// Returns whether the pod has something that cannot wait.
pub fn attend(pass: &mut Pass<'_>, fleet: &Fleet<'_>, member: &Member<'_>, budget: &mut ClusterLimits) -> bool {
    let is_podfits_work = member.pod.declared.is_some() || member.declared != *member.resources;
    let own = |name: &str, resource| {
        member.resources.container(name).map(|own| own.resources.request_limit(resource)).unwrap_or_default()
    };
    let is_stopped = pass.subject.detail.is_skipped || pass.subject.ceiling == Mode::Disabled;
    let is_let_go = is_stopped && member.declared == *member.resources && member.pod.resized.is_none();
    // A request that podfit never touched is not its work to undo, even if it equals the size that hurt.
    let undo = pass.undoing(member.resources, is_podfits_work).filter_map(|name, resource, aim| {
        let declared = pass.status.declared.containers.get(name).and_then(|declared| declared.requests[resource]);
        // Nor is one that `podfit restore` has put back.
        let is_ours = member.pod.declared.is_some() && !is_let_go;
        (is_ours || own(name, resource).request != declared).then_some(*aim)
    });
    let may_recover = pass.gates.resize >= Allow::OomRecovery && !member.pod.is_skipped;
    let recovery = if may_recover { pass.aims_in(MoveState::Urgent) } else { Targets::default() };
    // Recovery lowers no limit: that is not urgent, and fails so soon after a restart.
    let recovery = recovery.filter_map(|name, resource, aim| {
        Some(ResourceTarget { least_limit: aim.least_limit.max(own(name, resource).limit), ..*aim })
    });
    let boost_end = boost::end(pass, member);
    let is_boosting = member.is_boosted() && boost_end.is_none();

    // A floor or a person's edit can leave nothing of a boost to take back. Then only its annotation goes.
    let is_boost_spent = boost_end.as_ref().is_some_and(|targets| {
        let ended = fleet.resize(pass, member, targets, budget);
        ended.resources == *member.resources && member.retry_at.is_none_or(|_| !member.pod.edits.is_empty())
    });
    let has_urgent_memory = [pass.aims_in(MoveState::Withdrawn), recovery.clone()]
        .iter()
        .flat_map(Targets::iter)
        .any(|(_, resource, _)| resource == Resource::Memory);
    let urgent = [
        (Reason::Reverted, undo),
        (Reason::OOMRecovery, recovery),
        (Reason::BoostEnded, boost_end.unwrap_or_default()),
    ];
    let needed = urgent.into_iter().filter(|(_, targets)| !targets.is_empty()).find_map(|(reason, targets)| {
        let targets =
            targets.filter_map(|_, resource, aim| (resource == Resource::Memory || !is_boosting).then_some(*aim));
        let after = Some(fleet.next_step(pass, member, &targets, budget)).filter(|after| after != member.resources)?;
        let unhindered =
            without_pending_decreases(member, targets).map(|targets| fleet.resize(pass, member, &targets, budget));
        Some((reason, unhindered.map_or(after, |sized| sized.resources)))
    });
    pass.is_reverting |= matches!(needed, Some((Reason::Reverted, _)));

    let is_in_the_way = needed.is_some() || (has_urgent_memory && awaits_memory_limit(member));
    let order = if let Some((after, stuck)) = stuck_resize(pass, member, is_in_the_way, budget) {
        Some(Order { stuck: Some(stuck.clone()), ..Order::new(after, stuck.reason) })
    } else if let Some(order) = refresh::next(pass, member, needed.as_ref().map(|(_, after)| after)) {
        order
    } else if let Some((reason, after)) = needed {
        (!member.is_starting()).then(|| Order::new(after, reason))
    } else if is_boost_spent {
        Some(Order::new(member.resources.clone(), Reason::BoostEnded))
    } else {
        return false;
    };
    order.into_iter().for_each(|order| order.place(pass, fleet, member, budget));
    true
}

/// `aims` with the memory limits put back that podfit has lowered and the kubelet has not, since the kubelet holds
/// every other change behind those. `None` if there are none. An ordinary resize tries them again.
fn without_pending_decreases(member: &Member<'_>, mut targets: Targets) -> Option<Targets> {
    let actual = member.pod.own_resize().and(member.pod.actual_resources())?;
    let mut is_any_pending = false;
    for (own, actual) in member.resources.containers.iter().zip(&actual.containers) {
        let (spec, limit) = (own.resources.request_limit(Resource::Memory), actual.resources.limits.memory);
        if spec.limit < limit && !own.restarts_on.memory {
            let aim =
                targets.get(&own.name, Resource::Memory).copied().unwrap_or(ResourceTarget::at(spec.request_or_zero()));
            targets.set(&own.name, Resource::Memory, ResourceTarget { least_limit: aim.least_limit.max(limit), ..aim });
            is_any_pending = true;
        }
    }
    is_any_pending.then_some(targets)
}

/// Whether the pod is waiting for a memory limit that it could have without a larger request.
fn awaits_memory_limit(member: &Member<'_>) -> bool {
    let limit = |resources: &PodResources| resources.total((Resource::Memory, Side::Limit));
    member.resources.qos() != Qos::Guaranteed
        && member.pod.actual_resources().is_some_and(|actual| limit(&actual) < limit(member.resources))
}

/// The pod as it really is, if podfit's resize of it should be taken back: the spec keeps a bad value until then.
fn stuck_resize(
    pass: &mut Pass<'_>,
    member: &Member<'_>,
    is_in_the_way: bool,
    budget: &ClusterLimits,
) -> Option<(PodResources, Note)> {
    let (pod, pending) = (member.pod, member.pending.as_ref()?);
    let rescued_at =
        pod.rescue.as_ref().map(|rescue| rescue.at).filter(|at| pod.edits.iter().all(|edit| edit.at < *at));
    let since = pod.own_resize().map(|resized| resized.at).max(rescued_at)?;
    if rescued_at.is_some_and(|at| !pass.has_come(at + RESCUE_LANDS)) {
        return None;
    }
    let mut actual = pod.actual_resources().filter(|_| member.may_tidy)?;
    if !pass.subject.cluster.features.lowers_memory_limits() {
        let is_guaranteed = actual.qos() == Qos::Guaranteed;
        for (own, spec) in actual.containers.iter_mut().zip(&member.resources.containers) {
            own.resources.limits.memory = own.resources.limits.memory.max(spec.resources.limits.memory);
            own.resources.requests.memory =
                if is_guaranteed { own.resources.limits.memory } else { own.resources.requests.memory };
        }
    }
    if actual == *member.resources {
        return None;
    }
    let deadline = budget.caps.resize_deadline;
    let reason = match pending.reason {
        Reason::ResizeInfeasible => pending.reason,
        // The kubelet holds every later change behind a deferred one.
        Reason::ResizeDeferred if is_in_the_way => pending.reason,
        _ if !pass.has_come(since + deadline) => return None,
        Reason::ResizeInProgress => Reason::ResizeError,
        reason => reason,
    };
    Some((actual, reason.because(format!("the resize of {} was taken back: {}", pod.name, pending.detail))))
}
