//! The signs that a move hurt: one check for each cause of a revert.

use super::exposure::{self, Exposure, Finding};
use super::revert::Scope;
use super::unschedulable;
use crate::api::policy::{LimitMode, Profile};
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::pod_status::{Phase, START_UP};
use crate::plan::actions::Watch;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::observed::signals::Streak;
use crate::plan::state::group::GroupState;

/// The kubelet stamps a kill in whole seconds, on its own clock.
const KILL_SLACK: Span = Span::seconds(2);
const LONGEST_SYMPTOM: Span = Span::minutes(5);
const REPEATED_RESTARTS: u32 = 2;

/// Which moves a check is for.
#[derive(Clone, Copy)]
enum AppliesTo {
    /// Any increase that can still be reverted.
    Increases,
    /// Any decrease that can still be reverted, even in a pod that has finished or gone.
    Decreases,
    /// A decrease on close watch, in a pod that runs.
    RecentDecreases,
}

/// Which resource a sign of harm points to. That one gets a floor.
#[derive(Clone, Copy)]
enum Blames {
    MovedResource,
    EitherResource,
}

type Check = fn(&Context<'_>, &GroupState, &Exposure<'_>) -> Finding;

/// The first harm that is found gives the revert its reason.
const CHECKS: [(Check, AppliesTo, Blames); 8] = [
    (unschedulable::check, AppliesTo::Increases, Blames::MovedResource),
    (node_pressure_eviction, AppliesTo::Decreases, Blames::MovedResource),
    (process_oom_killed, AppliesTo::Decreases, Blames::MovedResource),
    (container_killed, AppliesTo::Decreases, Blames::MovedResource),
    (cpu_throttled, AppliesTo::RecentDecreases, Blames::MovedResource),
    (usage_above_request, AppliesTo::RecentDecreases, Blames::MovedResource),
    (repeated_restarts, AppliesTo::RecentDecreases, Blames::EitherResource),
    (readiness_lost, AppliesTo::RecentDecreases, Blames::EitherResource),
];

/// The cause for a revert, and the moves to revert.
pub fn find(context: &Context<'_>, group: &GroupState, effects: &mut Effects) -> Option<(Note, Scope<'static>)> {
    let exposures = exposure::all(context, group);
    for exposure in &exposures {
        if exposure.is_decrease_under_test() {
            // What is measured for it can stop then.
            effects.requeue_at(exposure::close_watch_ends(context, &exposure.latest_move));
        }
        for (check, applies, blames) in CHECKS {
            let is_applicable = match applies {
                AppliesTo::Increases => !exposure.latest_move.is_decrease(),
                AppliesTo::Decreases => exposure.latest_move.is_decrease(),
                AppliesTo::RecentDecreases => exposure.is_decrease_under_test(),
            };
            if !is_applicable {
                continue;
            }
            match check(context, group, exposure) {
                Finding::Nothing => {}
                Finding::UndecidedUntil(time) => effects.requeue_at(time),
                Finding::Harm(cause) => return Some((cause, scope(exposure, blames))),
            }
        }
    }
    // A guardrail is about the whole workload, and not about one pod.
    let under_test = exposures.iter().filter(|exposure| exposure.is_decrease_under_test());
    let since = under_test.map(|exposure| exposure.since).min()?;
    Some((guardrail_breached(context, since)?, Scope::Decreases { blamed: None }))
}

fn scope(exposure: &Exposure<'_>, blames: Blames) -> Scope<'static> {
    let blamed = match blames {
        Blames::MovedResource => Some(exposure.resource),
        Blames::EitherResource => None,
    };
    if exposure.latest_move.is_decrease() { Scope::Decreases { blamed } } else { Scope::Increases { blamed } }
}

/// Throttling and guardrails are costly to read, so they are read only while a check could use them.
pub fn measurements_needed(context: &Context<'_>, group: &GroupState) -> Watch {
    let mut watch = Watch::default();
    for exposure in exposure::all(context, group).iter().filter(|exposure| exposure.is_decrease_under_test()) {
        let limits = context.settings().rules(&exposure.container.name, exposure.resource).limits;
        watch.throttling |= exposure.resource == Resource::Cpu && limits == LimitMode::Proportional;
        if watch.guardrails.is_empty() {
            watch.guardrails = context.settings().guardrails.to_vec();
        }
    }
    watch
}

fn node_pressure_eviction(_: &Context<'_>, _: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let pod = exposure.pod;
    if exposure.resource != Resource::Memory || !pod.status.is_evicted_above_request {
        return Finding::Nothing;
    }
    let detail = format!("{} was evicted while above its lowered memory request", pod.name);
    Finding::Harm(Reason::NodePressureEviction.because(detail))
}

/// The container outlived the kill, so only the node agent sees it.
fn process_oom_killed(context: &Context<'_>, _: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let (pod, name) = (exposure.pod, &exposure.container.name);
    let kill = context.signals(pod, name).and_then(|signals| signals.child_kill);
    if exposure.resource != Resource::Memory || kill.is_none_or(|kill| kill.at < exposure.since) {
        return Finding::Nothing;
    }
    let detail = format!("a process of {name} in {} was OOM-killed after its memory was lowered", pod.name);
    Finding::Harm(Reason::OOMKilled.because(detail))
}

fn container_killed(context: &Context<'_>, _: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let Exposure { pod, container, resource, .. } = *exposure;
    let Some(kill) = pod.status.container(&container.name).and_then(|status| status.kill) else {
        return Finding::Nothing;
    };
    let deaths = pod.deaths_since_sized(&container.name);
    let is_after_move = kill.at.map_or(deaths > 0, |at| at + KILL_SLACK >= exposure.since);
    // A pod that is being shut down, or a restart that the resize itself causes, also ends in exit code 137.
    let is_shutdown = pod.is_terminating || (pod.is_finished() && !context.workload.is_batch());
    let is_resize_restart = pod.resized.is_some() && container.restarts_on[resource] && deaths <= 1;
    let is_memory = resource == Resource::Memory;
    let how = match kill.is_oom {
        _ if !is_after_move => return Finding::Nothing,
        true if is_memory || exposure.is_on_close_watch => "was OOM-killed",
        false if is_memory && !is_shutdown && !is_resize_restart => "was killed with exit code 137",
        _ => return Finding::Nothing,
    };
    let detail = format!("{} in {} {how} after its {resource} was lowered", container.name, pod.name);
    Finding::Harm(Reason::OOMKilled.because(detail))
}

/// How long a symptom must last. Half the observation leaves time for it to show before the canary is promoted.
pub(super) fn symptom_duration(context: &Context<'_>) -> Span {
    Span(context.settings().observe.0 / 2).clamp(Span::seconds(30), LONGEST_SYMPTOM)
}

/// A size that follows the load is meant to be passed now and then, and gets the time to rise by itself.
fn shortage_duration(context: &Context<'_>) -> Span {
    let follows_load = context.settings().profile == Profile::Adaptive && context.is_measured();
    if follows_load { LONGEST_SYMPTOM } else { symptom_duration(context) }
}

fn cpu_throttled(context: &Context<'_>, _: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let (pod, name, duration) = (exposure.pod, &exposure.container.name, shortage_duration(context));
    let streak = context.signals(pod, name).and_then(|signals| signals.throttled);
    if exposure.resource != Resource::Cpu || !Streak::has_lasted(streak, exposure.since, duration) {
        return Finding::Nothing;
    }
    Finding::Harm(Reason::CPUThrottled.because(format!("{name} in {} was heavily throttled for {duration}", pod.name)))
}

fn usage_above_request(context: &Context<'_>, _: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let Exposure { pod, container, resource, since, .. } = *exposure;
    let streak = context.signals(pod, &container.name).and_then(|signals| signals.above_request[resource]);
    let duration = shortage_duration(context);
    if !Streak::has_lasted(streak, since, duration) {
        return Finding::Nothing;
    }
    let detail =
        format!("{} in {} used more {resource} than its lowered request for {duration}", container.name, pod.name);
    Finding::Harm(Reason::UsageAboveRequest.because(detail))
}

/// A pod that was failing before its resize says nothing about the size.
fn was_failing_before(exposure: &Exposure<'_>) -> bool {
    exposure.pod.resized.as_ref().is_some_and(|resized| !resized.was_ready)
}

fn is_restarted_by_resize(exposure: &Exposure<'_>) -> bool {
    let restarts_on = exposure.container.restarts_on;
    exposure.pod.resized.is_some() && (restarts_on.cpu || restarts_on.memory)
}

fn repeated_restarts(_: &Context<'_>, _: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let (pod, name) = (exposure.pod, &exposure.container.name);
    let deaths = pod.deaths_since_sized(name);
    if was_failing_before(exposure) || deaths < REPEATED_RESTARTS + u32::from(is_restarted_by_resize(exposure)) {
        return Finding::Nothing;
    }
    let detail = format!("{name} in {} has died {deaths} times at the new size", pod.name);
    Finding::Harm(Reason::RepeatedRestarts.because(detail))
}

fn readiness_lost(context: &Context<'_>, _: &GroupState, exposure: &Exposure<'_>) -> Finding {
    let (pod, since) = (exposure.pod, exposure.since);
    let is_unready = pod.status.phase == Phase::Running && !pod.status.is_ready;
    if !is_unready || was_failing_before(exposure) || context.workload.is_batch() {
        return Finding::Nothing;
    }
    let Some(changed_at) = pod.status.readiness_changed else { return Finding::Nothing };
    let lost_at = changed_at.max(since);
    let is_new = pod.resized.is_none() && lost_at <= pod.created.max(since) + Span::minutes(1);
    let patience = if is_new || is_restarted_by_resize(exposure) { START_UP } else { symptom_duration(context) };
    if context.now < lost_at + patience {
        return Finding::UndecidedUntil(lost_at + patience);
    }
    let detail = format!("{} has not been Ready for {patience} at the new size", pod.name);
    Finding::Harm(Reason::ReadinessLost.because(detail))
}

fn guardrail_breached(context: &Context<'_>, since: Time) -> Option<Note> {
    context.settings().guardrails.iter().find_map(|guardrail| {
        let value = *context.observed.guardrail_since(&guardrail.name, since)?.as_ref().ok()?;
        let detail = || format!("the guardrail {} is at {value}, above {}", guardrail.name, guardrail.above);
        (value > guardrail.above.parse().ok()?).then(|| Reason::GuardrailBreached.because(detail()))
    })
}
