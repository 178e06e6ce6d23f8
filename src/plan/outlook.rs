//! What happens to a workload next, in words.

use super::pass::Pass;
use crate::api::MODE_LABEL;
use crate::api::policy::Mode;
use crate::api::workload_size::Phase;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Span;

pub fn outlook(pass: &Pass<'_>, namespace: &str, has_record: bool, blocked_by: Option<&Note>) -> Vec<String> {
    let status = &pass.status;
    let relabel = |mode: &str| format!("kubectl label namespace {namespace} {MODE_LABEL}={mode} --overwrite");
    let waiting = status.condition("ResizeBlocked").filter(|own| own.reason != Reason::ResizeUnchanged.to_string());
    let first = match (blocked_by.map(|note| note.reason), status.phase, waiting) {
        (Some(Reason::NotOptedIn), ..) => format!("Nothing, until the namespace opts in: {}", relabel("recommend")),
        _ if !has_record => "podfit has not looked at it yet. If that lasts, run `podfit doctor`".into(),
        (_, Phase::Reverting, _) => "The size that hurt is being taken back from the pods".into(),
        (Some(Reason::Paused | Reason::Skipped), ..) => "Nothing, until it is resumed".into(),
        (Some(_), ..) => "podfit goes on by itself once that has cleared".into(),
        (_, _, Some(waiting)) if waiting.reason == Reason::PodNotReady.to_string() => {
            format!("podfit is waiting: {}", waiting.message)
        }
        (_, Phase::Canary, _) => "The canary is being resized. The other pods follow once it has run well".into(),
        (_, _, Some(waiting)) => capitalised(&waiting.message),
        _ if status.mode == Mode::Recommend && pass.subject.ceiling == Mode::Recommend => {
            format!("No pod changes in mode Recommend. To size new pods: {}", relabel("initial"))
        }
        _ if status.mode == Mode::Recommend => "No pod changes while a policy sets mode: Recommend".into(),
        _ if status.mode == Mode::Initial && pass.subject.ceiling == Mode::Initial => {
            format!("New pods are sized. To resize running ones too: {}", relabel("auto"))
        }
        _ if pass.subject.settings.source.is_some() => "Nothing, until the source asks for another size".into(),
        _ => "podfit goes on measuring, and moves the size when usage calls for it".into(),
    };
    let retries = status.setbacks.iter().filter(|(_, _, setback)| pass.now < setback.backoff.retry_at).map(
        |(name, resource, setback)| {
            let (request, backoff) = (setback.request, &setback.backoff);
            format!("{name} {resource} {request} is not tried again before {}: {}", backoff.retry_at, backoff.message)
        },
    );
    let persist = status.condition("Persisted").filter(|persisted| persisted.status == "False");
    let persist = persist.map(|persisted| format!("The template is not written: {}", persisted.message));
    [first].into_iter().chain(first_decrease(pass)).chain(retries).chain(persist).collect()
}

fn first_decrease(pass: &Pass<'_>) -> Option<String> {
    pass.status.condition("Recommended").filter(|own| own.reason == Reason::InsufficientHistory.to_string())?;
    let slots = pass.status.recommendation.iter();
    let oldest = slots.filter_map(|(name, resource, _)| pass.memory.learned.coverage(name, resource).oldest()).max()?;
    let earliest = oldest + pass.subject.settings.min_history;
    (earliest - pass.now > Span(0))
        .then(|| format!("Requests may first fall at {earliest}, when minHistory has passed"))
}

fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
