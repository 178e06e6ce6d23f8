//! Whether a canary's observation has passed. Harm is not judged here: `safety` has reverted a move that showed any.

use super::pods::PodPlan;
use crate::api::policy::Promote;
use crate::api::workload_size::Change;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::{Span, Time};
use crate::plan::actions::Watch;
use crate::plan::context::Context;

/// A source that has not mentioned throttling for this long cannot read it.
const THROTTLING_IS_READ_WITHIN: Span = Span::minutes(15);

pub enum Judgement {
    /// No pod has run with the change yet.
    NotBegun,
    Waiting {
        cause: Note,
        until: Option<Time>,
    },
    /// With the Event for it.
    Passed(Note),
}

/// It passes if nothing speaks against it, or if a person says so.
pub fn judge(
    context: &Context<'_>,
    change: &Change,
    is_on_trial: bool,
    exposed: &[&PodPlan<'_>],
    watch: &Watch,
) -> Judgement {
    let promote = &context.workload.detail.promote;
    if is_on_trial && promote.is_some() && *promote != change.promote_seen {
        return Judgement::Passed(Reason::Promoted.because("the canary was promoted by annotation"));
    }
    let Some(since) = change.observed_since else { return Judgement::NotBegun };
    let ends = since + context.settings().observe;
    if context.now < ends {
        let cause = Reason::ResizeInProgress.because(format!("the new size is observed until {ends}"));
        return Judgement::Waiting { cause, until: Some(ends) };
    }
    let has_lost_readiness =
        |pod: &&&PodPlan<'_>| !pod.is_ready() && pod.pod.resized.as_ref().is_some_and(|resized| resized.was_ready);
    let cause = if let Some(pod) = exposed.iter().find(has_lost_readiness) {
        Some(Reason::ResizeInProgress.because(format!("waiting for {} to be Ready", pod.pod.name)))
    } else if is_on_trial && context.settings().promote == Promote::Manual {
        Some(Reason::AwaitingPromotion.because("run `podfit promote` on the workload to go on"))
    } else {
        unread_guardrail(context, watch, since).or_else(|| unread_throttling(context, watch, exposed))
    };
    match cause {
        Some(cause) => Judgement::Waiting { cause, until: None },
        None => Judgement::Passed(Reason::Promoted.because("the canary ran well")),
    }
}

/// A guardrail that cannot be read has not been passed.
fn unread_guardrail(context: &Context<'_>, watch: &Watch, since: Time) -> Option<Note> {
    watch.guardrails.iter().find_map(|guardrail| {
        let cause = match context.observed.guardrail_since(&guardrail.name, since) {
            Some(Ok(_)) => return None,
            Some(Err(cause)) => cause,
            None => "it has not been read yet",
        };
        let detail = format!("the guardrail {} holds the canary: {cause}", guardrail.name);
        Some(Reason::GuardrailUnavailable.because(detail))
    })
}

/// A throttled container uses less CPU, so without this measure a starved canary would look healthy.
fn unread_throttling(context: &Context<'_>, watch: &Watch, exposed: &[&PodPlan<'_>]) -> Option<Note> {
    if !watch.throttling || context.settings().observe == Span(0) {
        return None;
    }
    let is_unread = |pod: &&&PodPlan<'_>| {
        let mut containers = pod.resources.long_running().zip(pod.managed.declared.long_running());
        containers.any(|(container, declared)| {
            let read_at = context.signals(pod.pod, &container.name).map(|signals| signals.throttling_read_at);
            container.resources.limits.cpu < declared.resources.limits.cpu
                && read_at.is_none_or(|at| at + THROTTLING_IS_READ_WITHIN < context.now)
        })
    };
    let name = &exposed.iter().filter(|pod| pod.is_ready()).find(is_unread)?.pod.name;
    Some(Reason::ThrottlingUnavailable.because(format!(
        "the canary {name} has a lower CPU limit, and podfit cannot read whether it is throttled; that takes the node agent, \
         cAdvisor's CFS series in Prometheus, or kubelets that podfit trusts (--kubelet-insecure-tls)"
    )))
}
