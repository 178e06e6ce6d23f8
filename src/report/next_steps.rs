//! What happens to a workload next, in words.

use super::remedies::remedy;
use crate::api::MODE_LABEL;
use crate::api::condition::ConditionType;
use crate::api::policy::Mode;
use crate::api::workload_size::{Phase, Status};
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;
use crate::plan::context::Context;
use crate::plan::state::group::GroupState;

pub fn next_steps(context: &Context<'_>, group: &GroupState, blocked_by: Option<&Note>) -> Vec<String> {
    let namespace = context.workload.namespace;
    let relabel = |mode: &str| format!("kubectl label namespace {namespace} {MODE_LABEL}={mode} --overwrite");

    let stored = context.workload.stored().ok().flatten();
    let mut steps = vec![match stored {
        _ if blocked_by.is_some_and(|note| note.reason == Reason::NotOptedIn) => {
            format!("Nothing, until the namespace opts in: {}", relabel("recommend"))
        }
        None => "podfit has not looked at it yet. If that lasts, run `podfit doctor`".into(),
        Some(status) => first_step(context, status, blocked_by, relabel),
    }];
    let Some(status) = stored else { return steps };
    steps.extend(first_decrease(context, status));
    if status.groups.is_empty() {
        steps.extend(backoffs(group, context.now));
    }
    if let Some(persisted) = status.condition(ConditionType::Persisted)
        && !persisted.is_true()
    {
        steps.push(format!("The template is not written: {}", persisted.message));
    }
    steps
}

pub fn backoffs(group: &GroupState, now: Time) -> impl Iterator<Item = String> {
    group.iter().filter_map(move |(name, resource, state)| {
        let reverted = state.running_backoff(now)?;
        let (request, retry_at, why) = (reverted.request, reverted.backoff.retry_at, &reverted.backoff.message);
        Some(format!("{name} {resource} {request} is not tried again before {retry_at}: {why}"))
    })
}

fn first_step(
    context: &Context<'_>,
    status: &Status,
    blocked_by: Option<&Note>,
    relabel: impl Fn(&str) -> String,
) -> String {
    let waiting = status.condition(ConditionType::ResizeBlocked);
    let waiting = waiting.filter(|condition| !condition.has_reason(Reason::ResizeUnchanged));
    let is_mode_from_label = status.mode == context.workload.namespace_mode;
    match (blocked_by, status.phase, waiting) {
        (_, Phase::Reverting, _) => "The size that hurt is being taken back from the pods".into(),
        (Some(blocker), ..) => remedy(context, blocker),
        (_, _, Some(waiting)) if waiting.has_reason(Reason::PodFailing) => {
            format!("{}. podfit has no change of its own to blame, so see the pod's Events and logs", waiting.message)
        }
        (_, _, Some(waiting)) if waiting.has_reason(Reason::PodNotReady) => {
            format!("podfit is waiting: {}", waiting.message)
        }
        (_, Phase::Canary, _) => "The canary is being resized. The other pods follow once it has run well".into(),
        (_, _, Some(waiting)) => capitalised(&waiting.message),
        _ if status.mode == Mode::Recommend && is_mode_from_label => {
            format!("No pod changes in mode Recommend. To size new pods: {}", relabel("initial"))
        }
        _ if status.mode == Mode::Recommend => "No pod changes while a policy sets mode: Recommend".into(),
        _ if status.mode == Mode::Initial && is_mode_from_label => {
            format!("New pods are sized. To resize running ones too: {}", relabel("auto"))
        }
        _ if context.settings().source.is_some() => "Nothing, until the source asks for another size".into(),
        _ => "podfit goes on measuring, and moves the size when usage calls for it".into(),
    }
}

fn first_decrease(context: &Context<'_>, status: &Status) -> Option<String> {
    let recommended = status.condition(ConditionType::Recommended)?;
    if !recommended.has_reason(Reason::InsufficientHistory) {
        return None;
    }
    // When that is depends on its schedule, and on how long it runs.
    if context.workload.is_batch() {
        return Some(capitalised(&recommended.message));
    }
    let learned = context.learned;
    let first_samples =
        status.recommendation.iter().filter_map(|(name, resource, _)| learned.coverage(name, resource).oldest());
    let earliest = first_samples.max()? + context.settings().min_history;
    (earliest > context.now).then(|| format!("Requests may first fall at {earliest}, when minHistory has passed"))
}

fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
