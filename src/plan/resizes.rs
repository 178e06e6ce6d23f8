//! Chooses the pods to resize now: first those that cannot wait, then the rest at the policy's pace.

use super::budget::ClusterLimits;
use super::gates::Allow;
use super::live::{Fleet, Member};
use super::order::{Order, growth};
use super::pass::Pass;
use super::progress::Canaries;
use super::urgent;
use crate::api::workload_size::MoveState;
use crate::base::reason::Reason;
use crate::base::schedule::{Span, Time};
use crate::model::node::Room;
use crate::model::pod_resources::PodResources;

/// Room that others give up wakes nobody, so a workload that is short of it looks again after this.
const ROOM_RETRY: Span = Span::seconds(20);
/// The kubelet lowers a memory limit only once it has measured the container, and tries again only a minute later.
const UNMEASURED: Span = Span::seconds(20);

pub fn choose(pass: &mut Pass<'_>, fleet: &Fleet<'_>, canaries: &Canaries, budget: &mut ClusterLimits) {
    let mut routine = Vec::new();
    for member in &fleet.members {
        pass.wake_at(member.retry_at);
        if member.at_target.notes.iter().any(|note| matches!(note.reason, Reason::NodeRoom | Reason::Quota)) {
            pass.wake_at(Some(pass.now + ROOM_RETRY));
        }
        if member.bar.is_none() && !urgent::attend(pass, fleet, member, budget) {
            routine.push(member);
        }
    }
    if pass.gates.resize < Allow::Everything || !pass.subject.resizes_in_place() {
        return;
    }

    let is_free = |member: &&Member<'_>| {
        member.pending.is_none() && !member.is_starting() && !member.is_boosted() && !member.pod.is_skipped
    };
    routine.retain(is_free);
    // Pods that shrink go first, since they make room for those that grow.
    routine.sort_by_key(|member| growth(member.resources, &member.at_target.resources) != Room::default());
    let resizing = fleet.members.iter().filter(|member| member.pod.is_resizing()).map(|member| member.pod.sized_at());
    let in_flight: Vec<Time> = resizing.filter(|at| budget.is_in_flight(*at, pass.now)).collect();
    pass.wake_at(in_flight.iter().min().map(|at| *at + budget.caps.resize_deadline + Span(1)));
    let max_parallel = pass.subject.settings.max_parallel.map_or(fleet.members.len().div_ceil(4), |most| most as usize);
    let (target, handed_out) = (pass.status.target.clone(), pass.handed_out());
    let on_trial = pass.aims_in(MoveState::Trial);
    let proven = target.filter_map(|name, resource, aim| on_trial.get(name, resource).is_none().then_some(*aim));
    for member in routine {
        if in_flight.len() + pass.actions.len() >= max_parallel.max(1) {
            break;
        }
        let is_canary = canaries.includes(member.pod);
        // What is on trial is left as it is in other running pods. One that has no node yet is as good as new.
        let targets = if is_canary {
            &target
        } else if member.is_scheduled() {
            &proven
        } else {
            &handed_out
        };
        if is_canary && !member.needs_resize() {
            continue;
        }
        let after = fleet.next_step(pass, member, targets, budget);
        if after == *member.resources || is_too_soon_to_lower(pass, member, &after) {
            continue;
        }
        if !budget.allows_resize(pass.subject.cluster, growth(member.resources, &after), pass.now) {
            pass.is_throttled = true;
            pass.waiting =
                Some(Reason::ClusterCapReached.because("waiting for a turn under the cluster-wide caps on resizes"));
            break;
        }
        Order::new(after, Reason::Resized).place(pass, fleet, member, budget);
    }
}

fn is_too_soon_to_lower(pass: &mut Pass<'_>, member: &Member<'_>, after: &PodResources) -> bool {
    let pairs = member.resources.containers.iter().zip(&after.containers);
    let lowered =
        pairs.filter(|(old, new)| new.resources.limits.memory < old.resources.limits.memory && !old.restarts_on.memory);
    let statuses = lowered.filter_map(|(old, _)| member.pod.status.container(&old.name));
    let restarted = statuses.filter(|status| status.deaths > 0).filter_map(|status| status.running_since).max();
    restarted.is_some_and(|at| !pass.has_come(at + UNMEASURED))
}
