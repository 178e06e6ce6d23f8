//! Looks for signs that a recent change hurt, and has it withdrawn.

use super::memory::{Signals, Streak};
use super::pass::{Pass, has_moved, is_decrease};
use super::withdraw::{Scope, withdraw};
use super::{rejection, unschedulable};
use crate::api::policy::LimitMode;
use crate::api::size::ResourceTarget;
use crate::api::workload_size::{Move, MoveState};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_status::Phase;

/// The kubelet stamps a kill in whole seconds, on its own clock.
const KILL_SLACK: Span = Span::seconds(2);
const CLOCK_SLACK: Span = Span::seconds(5);
const REPEATED_RESTARTS: u32 = 2;
/// A new pod may be a slow starter.
const START_UP_GRACE: Span = Span::minutes(10);
/// After a change has settled, every sign of harm counts for this long, and a lack of memory for a day.
const CLOSE_WATCH: Span = Span::hours(1);

/// A move that can still be withdrawn.
struct Watched<'a> {
    name: &'a str,
    resource: Resource,
    moved: Move,
    aim: ResourceTarget,
}

impl Watched<'_> {
    fn is_decrease(&self) -> bool {
        is_decrease(self.moved.from, &self.aim)
    }

    fn pair_of(&self, pod: &Pod) -> Option<RequestLimit> {
        Some(pod.resources.as_deref().ok()?.container(self.name)?.resources.request_limit(self.resource))
    }

    /// Since when this pod has run with the move, if it has.
    fn exposure(&self, pod: &Pod) -> Option<Time> {
        let pair = self.pair_of(pod)?;
        let is_by_podfit = pod.sized_at() + CLOCK_SLACK >= self.moved.at || pair.request == Some(self.aim.request);
        (has_moved(pair, self.moved.from, &self.aim) && is_by_podfit).then(|| pod.sized_at().max(self.moved.at))
    }
}

pub fn respond(pass: &mut Pass<'_>) {
    if let Some((note, scope)) = find(pass) {
        withdraw(pass, &note, scope);
    }
    if pass.status.change.as_ref().is_some_and(|change| change.in_place) {
        withdraw(
            pass,
            &Reason::TrialCancelled.because("an HPA or a policy now holds what the canary was trying"),
            Scope::Held,
        );
    }
    rejection::answer(pass);
}

fn find(pass: &mut Pass<'_>) -> Option<(Note, Scope)> {
    let (moves, target) = (pass.status.moves.clone(), pass.status.target.clone());
    let watched = moves.iter().filter(|(_, _, moved)| moved.state != MoveState::Withdrawn);
    let mut watched: Vec<Watched<'_>> = watched
        .filter_map(|(name, resource, moved)| {
            Some(Watched { name, resource, moved: *moved, aim: *target.get(name, resource)? })
        })
        .collect();
    // When both were lowered, an OOM kill is memory's doing.
    watched.sort_by_key(|watched| watched.resource != Resource::Memory);
    let deleted_oom_pods = pass.subject.namespace_state.deleted_oom_pods_of(&pass.subject.id.uid);
    let pods: Vec<&Pod> = pass.pods.iter().copied().chain(deleted_oom_pods).collect();

    let mut exposed_to_decrease = None;
    for watched in &watched {
        let is_close = is_watched_closely(pass, &watched.moved);
        for (pod, since) in pods.iter().filter_map(|pod| Some((*pod, watched.exposure(pod)?))) {
            if !watched.is_decrease() {
                if let Some(note) = unschedulable::check(pass, pod, watched.resource) {
                    return Some((note, Scope::Increases(Some(watched.resource))));
                }
                continue;
            }
            if let Some(note) = lack_of_memory(pass, watched, pod, since, is_close) {
                return Some((note, Scope::Decreases(Some(watched.resource))));
            }
            if is_close && pod.is_active() {
                exposed_to_decrease = Some(exposed_to_decrease.map_or(since, |first: Time| first.min(since)));
                let follows_request =
                    pass.subject.settings.rules(watched.name, watched.resource).limits == LimitMode::Proportional;
                pass.watch.throttling |= watched.resource == Resource::Cpu && follows_request;
                let found = strain(pass, watched, pod, since).map(|note| (note, Some(watched.resource)));
                if let Some((note, culprit)) =
                    found.or_else(|| instability(pass, watched, pod, since).map(|note| (note, None)))
                {
                    return Some((note, Scope::Decreases(culprit)));
                }
            }
        }
    }
    let since = exposed_to_decrease?;
    pass.watch.guardrails = pass.subject.settings.guardrails.to_vec();
    breached_guardrail(pass, since).map(|note| (note, Scope::Decreases(None)))
}

fn is_watched_closely(pass: &mut Pass<'_>, moved: &Move) -> bool {
    let Some(change) = pass.status.change.as_ref() else { return false };
    let ends = change.settled_at.map(|settled| settled + pass.subject.settings.observe.max(CLOSE_WATCH));
    moved.state == MoveState::Trial || (moved.at >= change.started_at && ends.is_none_or(|ends| !pass.has_come(ends)))
}

/// How long a symptom must last. Half the observation leaves time for it to show before the canary is promoted.
fn lasting(pass: &Pass<'_>) -> Span {
    Span(pass.subject.settings.observe.0 / 2).clamp(Span::seconds(30), Span::minutes(5))
}

fn lack_of_memory(pass: &Pass<'_>, watched: &Watched<'_>, pod: &Pod, since: Time, is_close: bool) -> Option<Note> {
    let is_memory = watched.resource == Resource::Memory;
    if is_memory && pod.status.is_evicted_above_request {
        return Some(
            Reason::NodePressureEviction
                .because(format!("{} was evicted while above its lowered memory request", pod.name)),
        );
    }
    let child_kill = pass.memory.signals.get(&pod.uid).and_then(|signals| signals.get(watched.name)?.child_kill);
    if is_memory && child_kill.is_some_and(|kill| kill.at >= since) {
        let detail =
            format!("a process of {} in {} was OOM-killed after its memory was lowered", watched.name, pod.name);
        return Some(Reason::OOMKilled.because(detail));
    }
    let kill = pod.status.container(watched.name)?.kill?;
    let is_after = kill.at.map_or(pod.deaths_since_sized(watched.name) > 0, |at| at + KILL_SLACK >= since);
    // A pod that is being shut down, or a restart that the resize itself causes, also ends in exit code 137.
    let restarts =
        pod.resized.is_some() && pod.resources.as_deref().ok()?.container(watched.name)?.restarts_on[watched.resource];
    let is_expected = pod.is_terminating
        || (pod.is_finished() && !pass.subject.is_batch())
        || (restarts && pod.deaths_since_sized(watched.name) <= 1);
    let how = match kill.is_oom {
        true if is_memory || is_close => "was OOM-killed",
        false if is_memory && !is_expected => "was killed with exit code 137",
        _ => return None,
    };
    is_after.then(|| {
        Reason::OOMKilled
            .because(format!("{} in {} {how} after its {} was lowered", watched.name, pod.name, watched.resource))
    })
}

/// Measured signs that the container needs more than it was left with.
fn strain(pass: &Pass<'_>, watched: &Watched<'_>, pod: &Pod, since: Time) -> Option<Note> {
    let (name, resource, lasting) = (watched.name, watched.resource, lasting(pass));
    let signals: &Signals = pass.memory.signals.get(&pod.uid)?.get(name)?;
    let lasts = |streak: Option<Streak>| streak.is_some_and(|streak| streak.until - streak.since.max(since) >= lasting);
    if resource == Resource::Cpu && lasts(signals.throttled) {
        Some(Reason::CPUThrottled.because(format!("{name} in {} was heavily throttled for {lasting}", pod.name)))
    } else if lasts(signals.above_request[resource]) {
        Some(
            Reason::UsageAboveRequest
                .because(format!("{name} in {} used more {resource} than its lowered request for {lasting}", pod.name)),
        )
    } else {
        None
    }
}

fn instability(pass: &mut Pass<'_>, watched: &Watched<'_>, pod: &Pod, since: Time) -> Option<Note> {
    // A pod that was failing before its resize says nothing about the size.
    if pod.resized.as_ref().is_some_and(|resized| !resized.was_ready) {
        return None;
    }
    let restarts_on = pod.resources.as_deref().ok()?.container(watched.name)?.restarts_on;
    let expected = u32::from(pod.resized.is_some() && (restarts_on.cpu || restarts_on.memory));
    let deaths = pod.deaths_since_sized(watched.name);
    if deaths >= REPEATED_RESTARTS + expected {
        return Some(
            Reason::RepeatedRestarts
                .because(format!("{} in {} has died {deaths} times at the new size", watched.name, pod.name)),
        );
    }
    if pod.status.is_ready || pod.status.phase != Phase::Running || pass.subject.is_batch() {
        return None;
    }
    let lost_at = pod.status.readiness_changed?.max(since);
    let is_starting = expected > 0 || (pod.resized.is_none() && lost_at <= pod.created.max(since) + Span::minutes(1));
    let patience = if is_starting { START_UP_GRACE } else { lasting(pass) };
    pass.has_come(lost_at + patience).then(|| {
        Reason::ReadinessLost.because(format!("{} has not been Ready for {patience} at the new size", pod.name))
    })
}

fn breached_guardrail(pass: &Pass<'_>, since: Time) -> Option<Note> {
    pass.subject.settings.guardrails.iter().find_map(|guardrail| {
        let reading = pass.memory.guardrails.get(&guardrail.name).filter(|reading| reading.at >= since)?;
        let value = *reading.value.as_ref().ok()?;
        let detail = || format!("the guardrail {} is at {value}, above {}", guardrail.name, guardrail.above);
        (value > guardrail.above.parse().ok()?).then(|| Reason::GuardrailBreached.because(detail()))
    })
}
