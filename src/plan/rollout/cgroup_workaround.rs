//! Makes a raised memory limit reach the pod's own cgroup.
//!
//! If a container is down during a resize, the kubelet (seen on 1.34) starts it with the new limit and reports the
//! resize done, but leaves the old limit on the pod's cgroup, so the container dies as before. Only a change to a
//! running container corrects that, and only a raise works on one that has just started. So podfit nudges the limit up
//! by 1Mi when the container next runs.

use super::pods::PodPlan;
use super::resize_action::ResizeIntent;
use super::view::RolloutView;
use crate::api::annotation::Refresh;
use crate::api::size::ResourceTarget;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource::Memory;
use crate::base::schedule::{Span, Time};
use crate::model::pod_resources::{PodResources, Qos};
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::nudges::{self, ALL_NUDGES, MOST_NUDGES, memory_of, with_limit, with_memory};

/// A kill from just before the first nudge landed can take this long to show. Its death earns a nudge, not a step.
const LATE_DEATH: Span = Span::seconds(8);
const CRASH_LOOP: Span = Span::minutes(1);

pub enum NextNudge {
    /// For the container to run, or for the kubelet.
    Wait,
    WaitUntil(Time),
    OutOfReach(Note),
    Resize(Box<ResizeIntent>),
}

/// `intent`, with the workaround begun if it calls for that. A limit that is going to its ceiling stops short, to leave
/// room for the nudges.
pub fn begin(view: &RolloutView<'_>, pod: &PodPlan<'_>, intent: ResizeIntent, limits: &ClusterLimits) -> ResizeIntent {
    let begun = || {
        let name = container_at_risk(pod, &intent.after, view.context.now)?;
        let settled = intent.after.container(name)?.resources;
        let limit = settled.limits.memory?;
        let request = settled.requests.memory.unwrap_or_default();
        let roomy = ResourceTarget { least_limit: Some(limit + ALL_NUDGES), ..ResourceTarget::at(request) };
        let highest = view.resized(pod, &[(name, Memory, roomy)].into_iter().collect(), limits);
        let mut after = intent.after.clone();
        if memory_of(&highest, name).limit < roomy.least_limit {
            let short = limit - ALL_NUDGES;
            after = with_limit(&after, name, short);
            if Some(short) <= memory_of(pod.resources, name).limit || after.qos() != pod.resources.qos() {
                return None;
            }
        }
        let refresh = Refresh { limit: memory_of(&after, name).limit, container: name.into(), settled, nudges: 0 };
        Some((after, refresh))
    };
    match begun() {
        Some((after, refresh)) => ResizeIntent { after, refresh: Some(refresh), ..intent },
        None => intent,
    }
}

/// The memory that the pod's node must keep free for the nudges. Only in a Guaranteed pod do they raise the request.
pub fn room_needed(intent: &ResizeIntent) -> Quantity {
    let is_beginning = intent.refresh.as_ref().is_some_and(|refresh| refresh.nudges == 0);
    if is_beginning && intent.after.qos() == Qos::Guaranteed { ALL_NUDGES } else { Quantity::ZERO }
}

/// The container whose raise to `after` the kubelet may get wrong.
fn container_at_risk<'a>(plan: &PodPlan<'_>, after: &'a PodResources, now: Time) -> Option<&'a str> {
    // The pod's cgroup has a limit of its own only if every container has one.
    if after.envelope.is_some() || after.containers.iter().any(|container| container.resources.limits.memory.is_none())
    {
        return None;
    }
    let is_at_risk = |name: &str| {
        let may_be_down = plan.pod.status.container(name).is_some_and(|status| {
            let is_recent = status.kill.and_then(|kill| kill.at).is_some_and(|at| now < at + CRASH_LOOP);
            status.deaths > 0 && (status.running_since.is_none() || (status.deaths > 1 && is_recent))
        });
        let is_raised = memory_of(after, name).limit > memory_of(plan.resources, name).limit;
        (may_be_down && is_raised) || nudges::under_way(plan.pod).is_some_and(|refresh| refresh.container == name)
    };
    let mut not_restarted = after.containers.iter().filter(|container| !container.restarts_on.memory);
    not_restarted.find(|container| is_at_risk(&container.name)).map(|container| container.name.as_str())
}

/// `None` if the workaround is not under way, or if the `urgent` resize must come first.
pub fn next(view: &RolloutView<'_>, plan: &PodPlan<'_>, urgent: Option<&PodResources>) -> Option<NextNudge> {
    let (pod, refresh, now) = (plan.pod, nudges::under_way(plan.pod)?, view.context.now);
    let name = &refresh.container;
    let limit = memory_of(plan.resources, name).limit?;
    let settled = with_memory(plan.resources, name, refresh.settled.request_limit(Memory));
    let is_patched = refresh.limit == Some(limit);
    if urgent.is_some_and(|after| *after != settled || (refresh.nudges == 0 && !is_patched)) {
        return None;
    }
    if plan.pending.is_some() || pod.status.container(name)?.running_since.is_none() {
        if !nudges::is_out_of_reach(pod) {
            return Some(NextNudge::Wait);
        }
        let detail = format!("{name} in {} dies too soon for a new memory limit to reach the pod's cgroup", pod.name);
        return Some(NextNudge::OutOfReach(Reason::ResizeIncomplete.because(detail)));
    }

    let refusals = view.context.observed.refusals.of_pod(&pod.uid, view.group.change_started());
    let free = pod.node.as_ref().and_then(|node| view.context.workload.cluster.nodes.free(node));
    let lacks_room = plan.resources.qos() == Qos::Guaranteed && free.is_some_and(|free| free.memory < Quantity::MIB);
    let is_refused = lacks_room || refusals.frozen.memory.as_ref().is_some_and(|backoff| backoff.is_running(now));
    let has_landed = refresh.nudges > 0 && is_patched && pod.deaths_since_sized(name) == 0;
    if has_landed && refresh.nudges == 1 && now < pod.sized_at() + LATE_DEATH {
        return Some(NextNudge::WaitUntil(pod.sized_at() + LATE_DEATH));
    }
    let intent = if has_landed || is_refused || refresh.nudges >= MOST_NUDGES {
        // Other pods may have taken the room for the rest of the request in the meantime.
        let growth = memory_of(&settled, name).request_or_zero() - memory_of(plan.resources, name).request_or_zero();
        let has_room = growth <= Quantity::ZERO || free.is_none_or(|free| growth <= free.memory);
        let is_short = Some(limit) < refresh.settled.limits.memory && !is_refused && has_room;
        ResizeIntent::new(if is_short { settled } else { plan.resources.clone() }, Reason::CgroupRefreshed)
    } else {
        let nudged = limit + Quantity::MIB;
        let refresh = Some(Refresh { nudges: refresh.nudges + 1, limit: Some(nudged), ..refresh.clone() });
        ResizeIntent { refresh, ..ResizeIntent::new(with_limit(plan.resources, name, nudged), Reason::CgroupRefreshed) }
    };
    Some(NextNudge::Resize(Box::new(intent)))
}
