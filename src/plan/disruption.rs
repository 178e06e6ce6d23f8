//! Restarts and evictions: only where the policy allows them, and one pod at a time.

use super::Action;
use super::budget::ClusterLimits;
use super::gates::Allow;
use super::live::{Fleet, Member};
use super::pass::Pass;
use super::progress::{canary_count, is_exposed};
use super::refresh::is_out_of_reach;
use super::rescued;
use crate::api::policy::Disruption;
use crate::base::reason::Reason;
use crate::base::resources::{KEYS, Resource};
use crate::model::meta::BuiltIn;
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::patch::describe;

/// Whether `pod` may go now: the last one is back, and every other is Ready unless this one is down anyway.
pub fn may_disrupt(pass: &mut Pass<'_>, fleet: &Fleet<'_>, pod: &Pod) -> bool {
    if let Some(hold) = pass.memory.refusals.disruptions.as_ref().filter(|hold| !pass.has_come(hold.until)) {
        match hold.note.reason {
            Reason::ResizeInProgress => pass.waiting = Some(hold.note.clone()),
            _ => pass.blockers.push(hold.note.clone()),
        }
        return false;
    }
    let is_chosen = |action: &Action| {
        matches!(action, Action::Evict { .. }) || matches!(action, Action::Resize(resize) if resize.disrupts)
    };
    let unfinished = || pass.pods.iter().filter(|pod| !pod.is_finished());
    let is_whole = unfinished().all(|other| (other.status.is_ready || !pod.status.is_ready) && !other.is_terminating)
        && (pass.subject.is_batch() || unfinished().count() >= pass.subject.replicas().unwrap_or(0) as usize)
        && fleet.members.iter().all(|member| !member.pod.is_resizing());
    if !is_whole {
        pass.waiting =
            Some(Reason::ResizeInProgress.because("waiting for every pod to be Ready before the next is disrupted"));
    }
    is_whole && !pass.actions.iter().any(is_chosen)
}

/// Evicts one pod that no resize can bring to the target, if its replacement would really differ.
pub fn evict(pass: &mut Pass<'_>, fleet: &Fleet<'_>, budget: &mut ClusterLimits) {
    let subject = pass.subject;
    // Evicting a Job's pod throws its work away.
    let is_allowed = subject.settings.disruption == Disruption::Evict
        && pass.gates.resize == Allow::Everything
        && !subject.is_batch();
    let Some(change) =
        pass.status.change.clone().filter(|change| is_allowed && !change.in_place && pass.actions.is_empty())
    else {
        return;
    };
    let exposed = fleet.members.iter().filter(|member| is_exposed(pass, member)).count();
    let Some(replacement) =
        fleet.new_pod.as_ref().filter(|_| change.passed || exposed < canary_count(pass, fleet.members.len()))
    else {
        return;
    };

    let is_candidate = |member: &&Member<'_>| {
        let is_beyond_resize = member.shortfall().is_some_and(|note| match note.reason {
            Reason::ResizeUnsupported
            | Reason::EnvelopeNotResizable
            | Reason::SidecarNotResizable
            | Reason::MemoryLimitNotResizable => true,
            Reason::QosWouldChange | Reason::LimitRangeWouldInject => true,
            // A DaemonSet's replacement would land on the same full node.
            Reason::NodeRoom | Reason::ResizeDeferred | Reason::ResizeInfeasible => {
                subject.kind() != Some(BuiltIn::DaemonSet)
            }
            _ => false,
        });
        // A pod from after the change is a replacement that the webhook missed. Evicting it could go on for ever.
        let is_old = member.pod.created <= change.started_at && !member.pod.is_skipped && member.pod.edits.is_empty();
        let needs_new_pod = is_beyond_resize && really_differs(member.resources, &replacement.resources);
        (needs_new_pod || (is_out_of_reach(member.pod) && !member.pod.status.is_ready))
            && is_old
            && rescued::holding(member.pod, pass.now).is_none()
            && member.is_scheduled()
    };
    let chosen = fleet.members.iter().filter(is_candidate).min_by_key(|member| member.pod.status.is_ready);
    let Some(member) = chosen.filter(|member| may_disrupt(pass, fleet, member.pod)) else { return };
    if !budget.take_eviction(pass.now) {
        pass.is_throttled = true;
        pass.waiting =
            Some(Reason::ClusterCapReached.because("waiting for a turn under the cluster-wide cap on evictions"));
        return;
    }
    let difference = describe(member.resources, &member.resources.with_size(&replacement.resources.size()));
    let why = Reason::Evicted.because(format!("{} cannot be resized in place: {difference}", member.pod.name));
    pass.actions.push(Action::Evict { pod: member.pod.name.clone(), uid: member.pod.uid.clone(), why });
}

/// A few percent is not worth a pod.
fn really_differs(pod: &PodResources, replacement: &PodResources) -> bool {
    replacement.long_running().any(|new| {
        let old = pod.container(&new.name).map_or(new.resources, |old| old.resources);
        KEYS.into_iter().any(|key: (Resource, _)| {
            let (old, new) = (old[key].unwrap_or_default(), new.resources[key].unwrap_or_default());
            old.distance(new) > old.scale_down(5, 100)
        })
    })
}
