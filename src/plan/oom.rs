//! Answers an OOM kill with more memory. It needs no usage data, which a container that dies at once never has.

use smol_str::SmolStr;

use super::baseline::declared_pod;
use super::memory::ChildKill;
use super::pass::{Pass, is_decrease};
use super::refresh::{is_in_doubt, without_nudges};
use crate::api::workload_size::{Floor, MoveState};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::RequestLimit;
use crate::base::resources::Resource::Memory;
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::model::pod_status::ContainerStatus;
use crate::model::workload_size::short_hash;
use crate::sizing::{Constraints, Job, size};

const STEP_PERCENT: i64 = 150;
const LEAST_STEP: Quantity = Quantity::from_millis(32 * Quantity::MIB.millis());
/// Long enough to span two weekly peaks.
pub const FLOOR_LASTS: Span = Span::days(14);
const RECENT: Span = Span::minutes(10);

pub fn recover(pass: &mut Pass<'_>) {
    let deleted_oom_pods = pass.subject.namespace_state.deleted_oom_pods_of(&pass.subject.id.uid);
    let pods: Vec<&Pod> = pass.pods.iter().copied().chain(deleted_oom_pods).filter(|pod| !pod.is_skipped).collect();
    let mut seen = Vec::new();
    for pod in pods {
        for status in pod.status.containers.iter().filter(|status| status.kill.is_some_and(|kill| kill.is_oom)) {
            // A pod reports the same kill for as long as it lives.
            let identity = short_hash(format!("{}/{}/{}", pod.uid, status.name, status.deaths).as_bytes());
            if !pass.status.oom_kills.seen.contains(&identity) {
                pass.status.oom_kills.count = pass.status.oom_kills.count.saturating_add(1);
                if is_at_present_size(pass, pod, status) && !is_in_doubt(pod, &status.name) {
                    raise_floor(pass, pod, &status.name);
                }
            }
            seen.push(identity);
        }
        seen.extend(answer_child_kills(pass, pod));
    }
    seen.sort();
    pass.status.oom_kills.seen = seen;
}

/// Only the node agent sees these. Returns their identities.
fn answer_child_kills(pass: &mut Pass<'_>, pod: &Pod) -> Vec<String> {
    let signals = pass.memory.signals.get(&pod.uid).into_iter().flat_map(|signals| signals.iter());
    let kills = signals.filter_map(|(name, signals)| Some((name, signals.child_kill?)));
    let answer = |(name, kill): (&SmolStr, ChildKill)| {
        let identity = short_hash(format!("{}/{name}/{}/{}", pod.uid, kill.deaths, kill.total).as_bytes());
        if !pass.status.oom_kills.seen.contains(&identity) {
            pass.status.oom_kills.count = pass.status.oom_kills.count.saturating_add(1);
            // With no limit of its own, it was the node that ran out. The kernel keeps a limit in whole pages.
            let limit =
                pod.resources.as_deref().ok().and_then(|resources| resources.container(name)?.resources.limits.memory);
            if limit.zip(kill.limit).is_some_and(|(now, then)| now < then + Quantity::MIB) {
                raise_floor(pass, pod, name);
            }
        }
        identity
    };
    kills.map(answer).collect()
}

/// An increase that is still on trial is now needed by every pod.
pub fn make_increase_urgent(pass: &mut Pass<'_>, name: &str) {
    let aim = pass.status.target.get(name, Memory).copied();
    if let (Some(mut moved), Some(aim)) = (pass.status.moves.get(name, Memory).copied(), aim)
        && moved.state == MoveState::Trial
        && !is_decrease(moved.from, &aim)
    {
        moved.state = MoveState::Urgent;
        pass.status.moves.set(name, Memory, moved);
    }
}

/// Whether the kill says something about the size that the pod has now.
fn is_at_present_size(pass: &Pass<'_>, pod: &Pod, status: &ContainerStatus) -> bool {
    let at = status.kill.and_then(|kill| kill.at);
    let since_resize = pod.resized.as_ref().is_none_or(|resized| at.is_none_or(|at| at > resized.at));
    let last_look = Some(pass.status.saved_at).filter(|saved| *saved > Time(0)).unwrap_or(pass.now);
    let horizon = if pod.status.is_ready { last_look.min(pass.now - RECENT) } else { pass.now - FLOOR_LASTS };
    pod.deaths_since_sized(&status.name) > 0 && since_resize && at.is_none_or(|at| at >= horizon)
}

fn raise_floor(pass: &mut Pass<'_>, pod: &Pod, name: &str) {
    let subject = pass.subject;
    let Some(resources) = pod.actual_resources().filter(|_| subject.sizes_container(name)) else { return };
    let resources = without_nudges(pod, &resources);
    let Some(killed) =
        resources.long_running().find(|own| own.name == name).map(|own| own.resources.request_limit(Memory))
    else {
        return;
    };

    make_increase_urgent(pass, name);

    let ceiling_of = |resources: &PodResources| {
        resources.enforced_memory_limit(name).or(resources.container(name)?.resources.requests.memory)
    };
    let declared = declared_pod(subject, &pass.status, &resources, pod.declared.as_deref());
    let constraints = Constraints { features: subject.cluster.features, ..Constraints::default() };
    let job = Job {
        pod: &resources,
        declared: &declared,
        targets: &pass.status.target,
        settings: &subject.settings,
        constraints: &constraints,
    };
    if ceiling_of(&size(&job).resources) > ceiling_of(&resources) {
        // The target already gives this pod more than it died with.
        return;
    }

    let grown = |amount: Quantity| {
        amount.scale_up(STEP_PERCENT, 100).max(amount + LEAST_STEP).round_up(Quantity::MIB).min(Quantity::LARGEST)
    };
    let limit = resources.enforced_memory_limit(name).map(grown);
    let earlier = pass.oom_floor(name, Memory);
    // At the ceiling every kill asks for the same limit, and they must not add up to a larger request either.
    let is_repeat = limit.is_some() && earlier.is_some_and(|floor| floor.limit >= limit);
    let request =
        (!is_repeat).then(|| subject.settings.rules(name, Memory).bound(grown(killed.request_or_zero()), Memory));
    hold_up(pass, name, RequestLimit { request, limit });
}

/// Sets the floor under a container that has run out of memory, or nearly.
pub fn hold_up(pass: &mut Pass<'_>, name: &str, RequestLimit { request, limit }: RequestLimit) {
    let (container, until) = (name.into(), pass.now + FLOOR_LASTS);
    pass.add_floor(Floor { container, resource: Memory, request, limit, reason: Reason::OOMRecovery, until });
}
