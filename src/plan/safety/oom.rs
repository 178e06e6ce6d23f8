//! OOM recovery: answers a kill with a floor under the container's memory. It needs no usage, which a container that
//! dies at once never has. The target step then moves to that floor with no canary.

use crate::api::workload_size::OomKills;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::RequestLimit;
use crate::base::resources::Resource::Memory;
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::model::pod_status::ContainerStatus;
use crate::model::workload_size::short_hash;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::nudges;
use crate::plan::pods::was_recently_rescued;
use crate::plan::state::SizingState;
use crate::plan::state::group::GroupState;
use crate::plan::state::resource::MEMORY_FLOOR_LASTS;

const STEP_PERCENT: i64 = 150;
const LEAST_STEP: Quantity = Quantity::from_millis(32 * Quantity::MIB.millis());
const RECENT: Span = Span::minutes(10);

struct OomKill<'a> {
    container: &'a str,
    /// A pod reports the same kill for as long as it lives, and this tells it from the next.
    identity: String,
    /// Whether it shows that the memory which the container has now is too little.
    is_at_present_size: bool,
    /// The limit at which a process was killed before a rescue could raise it.
    before_rescue: Option<Quantity>,
}

/// `contexts` has one for each of the state's sized groups.
pub fn recover(contexts: &[&Context<'_>], state: &mut SizingState, effects: &mut Effects) {
    let (mut known, mut reported) = (std::mem::take(&mut state.oom_kills), Vec::new());
    for (context, group) in
        contexts.iter().zip(state.sized_groups()).filter(|(context, _)| context.sizes_resource(Memory))
    {
        reported.extend(recover_group(context, group, &mut known, effects));
    }
    reported.sort();
    state.oom_kills = OomKills { seen: reported, ..known };
}

/// Returns the kills that its pods report.
fn recover_group(
    context: &Context<'_>,
    group: &mut GroupState,
    known: &mut OomKills,
    effects: &mut Effects,
) -> Vec<String> {
    let mut reported = Vec::new();
    for pod in context.pods.as_evidence_of_need() {
        for kill in container_kills(context, pod).chain(process_kills(context, pod)) {
            if !known.seen.contains(&kill.identity) {
                known.count = known.count.saturating_add(1);
                if kill.is_at_present_size {
                    raise_floor(context, group, pod, kill.container, None);
                } else if let Some(limit) = kill.before_rescue {
                    raise_floor(context, group, pod, kill.container, Some(limit));
                    let what = format!(
                        "a process of {} in {} was OOM-killed at {limit}, before a rescue had raised that",
                        kill.container, pod.name
                    );
                    effects.record_event(Reason::OOMRecovery.because(what));
                }
            }
            reported.push(kill.identity);
        }
    }
    reported
}

fn container_kills<'a>(context: &Context<'_>, pod: &'a Pod) -> impl Iterator<Item = OomKill<'a>> {
    let killed = pod.status.containers.iter().filter(|status| status.kill.is_some_and(|kill| kill.is_oom));
    killed.map(move |status| OomKill {
        container: &status.name,
        identity: short_hash(format!("{}/{}/{}", pod.uid, status.name, status.deaths).as_bytes()),
        is_at_present_size: is_recent(context, pod, status) && !nudges::is_limit_in_doubt(pod, &status.name),
        before_rescue: None,
    })
}

/// The kills that a container outlived. Only the node agent sees these.
fn process_kills<'a>(context: &Context<'a>, pod: &'a Pod) -> impl Iterator<Item = OomKill<'a>> {
    let now = context.now;
    let signals = context.observed.signals.get(&pod.uid).into_iter().flat_map(|signals| signals.iter());
    signals.filter_map(move |(name, signals)| {
        let kill = signals.child_kill?;
        // With no limit of its own, it was the node that ran out. The kernel keeps a limit in whole pages.
        let limit = pod.resources.as_deref().ok().and_then(|spec| spec.container(name)?.resources.limits.memory);
        Some(OomKill {
            container: name,
            identity: short_hash(format!("{}/{name}/{}/{}", pod.uid, kill.deaths, kill.total).as_bytes()),
            is_at_present_size: limit.zip(kill.limit).is_some_and(|(present, then)| present < then + Quantity::MIB),
            before_rescue: kill
                .limit
                .filter(|_| was_recently_rescued(pod, name, now))
                .map(|limit| limit.round_up(Quantity::MIB)),
        })
    })
}

/// Whether the kill came after the pod's last resize, and is not one from long ago in a pod that has run well since.
fn is_recent(context: &Context<'_>, pod: &Pod, status: &ContainerStatus) -> bool {
    if pod.deaths_since_sized(&status.name) == 0 {
        return false;
    }
    let Some(killed_at) = status.kill.and_then(|kill| kill.at) else { return true };
    if pod.resized.as_ref().is_some_and(|resized| killed_at <= resized.at) {
        return false;
    }
    if !pod.status.is_ready {
        return killed_at >= context.now - MEMORY_FLOOR_LASTS;
    }
    // podfit may have been down since it last saved.
    let saved_at = context.workload.stored().ok().flatten().map(|status| status.saved_at);
    killed_at >= context.now - RECENT || saved_at.is_some_and(|saved_at| saved_at > Time(0) && killed_at >= saved_at)
}

fn raise_floor(context: &Context<'_>, group: &mut GroupState, pod: &Pod, name: &str, before_rescue: Option<Quantity>) {
    if !context.workload.sizes_container(name) {
        return;
    }
    let Some(actual) = pod.actual_resources() else { return };
    let mut actual = nudges::without_nudges(pod, &actual);
    if let Some(limit) = before_rescue.filter(|_| nudges::memory_of(&actual, name).limit.is_some()) {
        actual = nudges::with_limit(&actual, name, limit);
    }
    let Some(killed) = actual.long_running().find(|container| container.name == name) else { return };
    group.get_mut(name, Memory).escalate();

    let most_memory =
        |pod: &PodResources| pod.enforced_memory_limit(name).or(pod.container(name)?.resources.requests.memory);
    let declared = context.baseline.declared_pod(&actual, pod.declared.as_deref());
    let is_provided_for =
        most_memory(&context.size_unconstrained(&actual, &declared, &group.targets())) > most_memory(&actual);
    // A rescue's floor is only a little above a peak that the kill has cut short.
    if is_provided_for && before_rescue.is_none() {
        // The target already gives this pod more than it died with.
        return;
    }

    let state = group.get_mut(name, Memory);
    let limit = before_rescue.or(actual.enforced_memory_limit(name)).map(grown);
    // At the ceiling every kill asks for the same limit, and they must not add up to a larger request either.
    let is_repeat = limit.is_some() && state.floors().of(Reason::OOMRecovery).is_some_and(|floor| floor.limit >= limit);
    let grown_request = grown(killed.resources.requests.memory.unwrap_or_default());
    let request = (!is_repeat).then(|| context.settings().rules(name, Memory).bound(grown_request, Memory));
    state.raise_memory_floor(Reason::OOMRecovery, RequestLimit { request, limit }, context.now);
}

fn grown(amount: Quantity) -> Quantity {
    amount.scale_up(STEP_PERCENT, 100).max(amount + LEAST_STEP).round_up(Quantity::MIB).min(Quantity::LARGEST)
}
