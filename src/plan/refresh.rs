//! Makes a raised memory limit reach the pod's own cgroup.
//!
//! If a container is down during a resize, the kubelet (seen on 1.34) starts it with the new limit and reports the
//! resize done, but leaves the old limit on the pod's cgroup, so the container dies as before. Only a change to a
//! running container corrects that, and only a raise works on one that has just started. So podfit nudges the limit up
//! by 1Mi when the container next runs.
//!
//! A nudge stays until the limit has to move anyway. The kubelet often refuses to lower the limit of a container that
//! has restarted, and holds every other change to the pod behind that.

use std::collections::BTreeMap;

use super::budget::ClusterLimits;
use super::live::{Fleet, Member};
use super::order::Order;
use super::pass::Pass;
use crate::api::annotation::Refresh;
use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::RequestLimit;
use crate::base::resources::Resource::Memory;
use crate::base::schedule::Span;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};

/// Each nudge races the container's next death.
const MOST_NUDGES: u32 = 8;
/// A container that dies this often between two nudges is never seen running.
const ELUSIVE_DEATHS: u32 = 2;
/// A kill from just before the first nudge landed can take this long to show. Its death earns a nudge, not a step.
const LATE_DEATH: Span = Span::seconds(8);
const CRASH_LOOP: Span = Span::minutes(1);

fn under_way(pod: &Pod) -> Option<&Refresh> {
    pod.own_resize()?.refresh.as_deref()
}

/// Whether the container may still be dying at its old limit, so that its deaths say nothing about the new one.
pub fn is_in_doubt(pod: &Pod, container: &str) -> bool {
    under_way(pod).is_some_and(|refresh| refresh.container == container) && !is_out_of_reach(pod)
}

/// Whether only a new pod can get the limit.
pub fn is_out_of_reach(pod: &Pod) -> bool {
    under_way(pod).is_some_and(|refresh| pod.deaths_since_sized(&refresh.container) >= ELUSIVE_DEATHS)
}

fn memory_of(pod: &PodResources, name: &str) -> RequestLimit {
    pod.container(name).map(|container| container.resources.request_limit(Memory)).unwrap_or_default()
}

fn with_memory(pod: &PodResources, name: &str, pair: RequestLimit) -> PodResources {
    let mut pod = pod.clone();
    pod.containers
        .iter_mut()
        .filter(|own| own.name == name)
        .for_each(|own| own.resources.set_request_limit(Memory, pair));
    pod
}

fn with_limit(pod: &PodResources, name: &str, limit: Quantity) -> PodResources {
    let request =
        if pod.qos() == Qos::Guaranteed { Some(limit) } else { memory_of(pod, name).request.min(Some(limit)) };
    with_memory(pod, name, RequestLimit { request, limit: Some(limit) })
}

fn all_nudges() -> Quantity {
    Quantity::MIB.times(MOST_NUDGES.into())
}

/// What the container's memory limit in `shape` stands for, if it has been nudged and has not moved since.
fn limit_before_nudges(pod: &Pod, resources: &PodResources, container: &str) -> Option<Quantity> {
    let (meant, limit) = (*pod.resized.as_ref()?.nudged.get(container)?, memory_of(resources, container).limit?);
    (meant < limit && limit - meant <= all_nudges()).then_some(meant)
}

/// `shape`, which is the pod's spec or its status, as it would be had the pod never been nudged.
pub fn without_nudges(pod: &Pod, resources: &PodResources) -> PodResources {
    let names = resources.containers.iter().map(|own| &own.name);
    let nudged = names.filter_map(|name| Some((name, limit_before_nudges(pod, resources, name)?)));
    nudged.fold(resources.clone(), |resources, (name, meant)| with_limit(&resources, name, meant))
}

/// The nudges that the pod will have once the order is carried out.
pub fn nudged_after(member: &Member<'_>, order: &Order) -> BTreeMap<String, Quantity> {
    let meant = |name: &str| {
        let (known, limit) =
            (limit_before_nudges(member.pod, member.resources, name), memory_of(&order.after, name).limit);
        match order.refresh.as_ref().filter(|refresh| refresh.container == name && refresh.nudges > 0) {
            Some(refresh) => known.or(refresh.settled.limits.memory).filter(|meant| Some(*meant) < limit),
            None => known.filter(|_| limit == memory_of(member.resources, name).limit),
        }
    };
    order.after.containers.iter().filter_map(|own| Some((own.name.to_string(), meant(&own.name)?))).collect()
}

/// `aims` with every nudge kept that going to `after` would only take back. `None` if there is no such nudge.
pub fn keeping_nudges(member: &Member<'_>, targets: &Targets, after: &PodResources) -> Option<Targets> {
    member.pod.resized.as_ref().filter(|resized| !resized.nudged.is_empty())?;
    let keeping = targets.filter_map(|name, resource, aim| {
        let (own, new) = (memory_of(member.resources, name).limit, memory_of(after, name).limit);
        let is_taken_back = resource == Memory
            && limit_before_nudges(member.pod, member.resources, name)
                .is_some_and(|meant| Some(meant) <= new && new < own);
        Some(if is_taken_back { ResourceTarget { least_limit: own, ..*aim } } else { *aim })
    });
    Some(keeping).filter(|keeping| keeping != targets)
}

/// The container whose raise to `after` the kubelet may get wrong.
fn at_risk<'a>(pass: &Pass<'_>, member: &Member<'_>, after: &'a PodResources) -> Option<&'a str> {
    // The pod's cgroup has a limit of its own only if every container has one.
    if after.envelope.is_some() || after.containers.iter().any(|container| container.resources.limits.memory.is_none())
    {
        return None;
    }
    let is_at_risk = |name: &str| {
        let may_be_down = member.pod.status.container(name).is_some_and(|status| {
            let is_recent = status.kill.and_then(|kill| kill.at).is_some_and(|at| pass.now < at + CRASH_LOOP);
            status.deaths > 0 && (status.running_since.is_none() || (status.deaths > 1 && is_recent))
        });
        let is_raised = memory_of(after, name).limit > memory_of(member.resources, name).limit;
        (may_be_down && is_raised) || under_way(member.pod).is_some_and(|refresh| refresh.container == name)
    };
    after.containers.iter().find(|own| !own.restarts_on.memory && is_at_risk(&own.name)).map(|own| own.name.as_str())
}

/// Starts a refresh if the order calls for one. A limit that is going to its ceiling stops short, to leave room for
/// the nudges.
pub fn begin(
    pass: &Pass<'_>,
    fleet: &Fleet<'_>,
    member: &Member<'_>,
    order: &mut Order,
    budget: &ClusterLimits,
) -> Option<()> {
    let name = at_risk(pass, member, &order.after)?.to_owned();
    let settled = order.after.container(&name)?.resources;
    let (limit, reserve) = (settled.limits.memory?, all_nudges());
    let roomy = ResourceTarget {
        least_limit: Some(limit + reserve),
        ..ResourceTarget::at(settled.request_limit(Memory).request_or_zero())
    };
    let highest = fleet.resize(pass, member, &[(name.as_str(), Memory, roomy)].into_iter().collect(), budget).resources;
    if memory_of(&highest, &name).limit < roomy.least_limit {
        let short = Some(limit - reserve).filter(|short| Some(*short) > memory_of(member.resources, &name).limit)?;
        order.after =
            Some(with_limit(&order.after, &name, short)).filter(|short| short.qos() == member.resources.qos())?;
    }
    order.refresh = Some(Refresh { limit: memory_of(&order.after, &name).limit, container: name, settled, nudges: 0 });
    Some(())
}

/// `None` when no refresh is under way, or `urgent` must come first. `Some(None)` when it has to wait.
pub fn next(pass: &mut Pass<'_>, member: &Member<'_>, urgent: Option<&PodResources>) -> Option<Option<Order>> {
    let (pod, refresh) = (member.pod, under_way(member.pod)?);
    let (name, limit) = (&refresh.container, memory_of(member.resources, &refresh.container).limit?);
    let settled = with_memory(member.resources, name, refresh.settled.request_limit(Memory));
    let is_patched = refresh.limit == Some(limit);
    if urgent.is_some_and(|after| *after != settled || (refresh.nudges == 0 && !is_patched)) {
        return None;
    }
    if member.pending.is_some() || pod.status.container(name)?.running_since.is_none() {
        if is_out_of_reach(pod) {
            let detail =
                format!("{name} in {} dies too soon for a new memory limit to reach the pod's cgroup", pod.name);
            pass.blockers.push(Reason::ResizeIncomplete.because(detail));
        }
        return Some(None);
    }

    let refusals = pass.memory.refusals.of_pod(&pod.uid, pass.change_started());
    let is_refused = refusals.and_then(|own| own.frozen.memory.as_ref()).is_some_and(|hold| pass.now < hold.until);
    let has_landed = refresh.nudges > 0 && is_patched && pod.deaths_since_sized(name) == 0;
    if has_landed && refresh.nudges == 1 && !pass.has_come(pod.sized_at() + LATE_DEATH) {
        return Some(None);
    }
    if has_landed || is_refused || refresh.nudges >= MOST_NUDGES {
        let is_short = Some(limit) < refresh.settled.limits.memory && !is_refused;
        return Some(Some(Order::new(
            if is_short { settled } else { member.resources.clone() },
            Reason::CgroupRefreshed,
        )));
    }
    let nudged = limit + Quantity::MIB;
    let refresh = Some(Refresh { nudges: refresh.nudges + 1, limit: Some(nudged), ..refresh.clone() });
    Some(Some(Order { refresh, ..Order::new(with_limit(member.resources, name, nudged), Reason::CgroupRefreshed) }))
}
