//! What the source recommends, and how far that can be trusted. The source is a policy's fixed requests, a VPA's
//! target, or measured usage.

use crate::api::policy::Profile;
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::meta::{BuiltIn, ObjectId};
use crate::plan::context::Context;
use crate::plan::state::resource::ResourceState;
use crate::recommend::LearnedUsage;
use crate::recommend::decision::SourceRecommendation;

const RUNS_FOR_DECREASE: u32 = 3;
/// History is read from Prometheus in steps and a little late, which takes up to this much off its ends.
const LOST_IN_BACKFILL: Span = Span::minutes(15);
const STALE_AFTER: Span = Span::days(1);
/// A weekly job is silent for a week.
const CRON_JOB_STALE_AFTER: Span = Span::days(8);

/// An error says why there is none. `Ok(None)` is a source that leaves this resource out on purpose.
pub fn recommend(
    context: &Context<'_>,
    state: &ResourceState,
    container: &str,
    resource: Resource,
) -> Result<Option<SourceRecommendation>, Note> {
    let source = context.settings().source;
    if let Some(fixed) = source.and_then(|source| source.fixed.as_ref()) {
        let request = fixed.iter().find(|entry| entry.container == container).and_then(|entry| entry.of(resource));
        let origin = Reason::FixedSource.because("the policy fixes the requests");
        Ok(request.map(|request| SourceRecommendation { is_exact: true, ..given(request, "the policy fixes", origin) }))
    } else if let Some(vpa) = source.and_then(|source| source.vpa.as_ref()) {
        from_vpa(context, state, &vpa.name, container, resource)
    } else {
        measured(context, container, resource).map(Some)
    }
}

/// The time of the newest sample, if that is too long ago to lower anything by.
pub fn stale_since(learned: &LearnedUsage, workload: &ObjectId, now: Time) -> Option<Time> {
    let longest = if workload.built_in() == Some(BuiltIn::CronJob) { CRON_JOB_STALE_AFTER } else { STALE_AFTER };
    learned.newest().filter(|newest| now - *newest > longest)
}

/// Why the workload's usage is not known up to the present, in which case it lowers nothing.
pub fn usage_fault(context: &Context<'_>) -> Option<String> {
    let (workload, observed) = (context.workload, context.observed);
    if let Some(cause) = observed.usage_fault.as_deref().or(workload.cluster.usage_fault(workload.namespace)) {
        return Some(cause.into());
    }
    if let Some(fault) = observed.checkpoint.fault() {
        return Some(fault.to_string());
    }
    let newest = stale_since(&observed.learned, workload.id, context.now)?;
    Some(format!("podfit has seen no usage since {newest}"))
}

fn given(request: Quantity, by: &str, origin: Note) -> SourceRecommendation {
    SourceRecommendation {
        recommendation: Recommendation { request, steps: [format!("{by} {request}")].into_iter().collect() },
        may_rise: true,
        may_fall: true,
        is_exact: false,
        follows_cycle: false,
        origin,
    }
}

fn from_vpa(
    context: &Context<'_>,
    state: &ResourceState,
    name: &str,
    container: &str,
    resource: Resource,
) -> Result<Option<SourceRecommendation>, Note> {
    let about = |what: &str| format!("VerticalPodAutoscaler {name} {what}");
    let Some(vpa) = context.workload.namespace_state.vpas.get(name) else {
        return Err(Reason::VPANotFound.because(about("does not exist")));
    };
    if vpa.recommendation.is_empty() {
        return Err(Reason::NoUsage.because(about("has no recommendation yet")));
    }
    if let Some(error) = vpa.recommendation.iter().find_map(|(_, _, target)| target.as_ref().err()) {
        return Err(Reason::QuantityOutOfRange.because(about(&format!("has a target that cannot be used: {error}"))));
    }
    let request = match vpa.recommendation.get(container, resource) {
        Some(Ok(request)) if *request > Quantity::ZERO => *request,
        _ => return Ok(None),
    };
    // A VPA goes on learning while a workload is idle, and idle time must lower nothing.
    let may_fall = !context.workload.is_scaled_to_zero() || state.target().is_none();
    let origin = Reason::VPASource.because(about("supplies the requests"));
    Ok(Some(SourceRecommendation { may_fall, ..given(request, &about("targets"), origin) }))
}

fn measured(context: &Context<'_>, container: &str, resource: Resource) -> Result<SourceRecommendation, Note> {
    let (learned, settings, is_batch) = (&context.observed.learned, context.settings(), context.workload.is_batch());
    let coverage = learned.coverage(container, resource);
    let mut fault = usage_fault(context).map(|cause| Reason::UsageUnavailable.because(cause));
    if fault.is_none() && coverage.ends_invalid() {
        let detail = format!("the {resource} usage of {container} comes back as NaN or out of range");
        fault = Some(Reason::UsageInvalid.because(detail));
    }
    let tuning = settings.rules(container, resource).tuning;
    let Some(estimate) = learned.estimate(container, resource, settings.profile, &tuning, context.now) else {
        let no_usage = || Reason::NoUsage.because(format!("no {resource} usage has been seen for {container} yet"));
        return Err(fault.unwrap_or_else(no_usage));
    };
    let needed = settings.min_history;
    let lost = if learned.is_backfilled { LOST_IN_BACKFILL.0.min(needed.0 / 100) } else { 0 };
    let is_enough =
        coverage.covers(Span(needed.0 - lost), is_batch) && (!is_batch || coverage.runs() >= RUNS_FOR_DECREASE);
    let origin = if is_enough {
        Reason::MeasuredUsage.because("from measured usage")
    } else {
        let runs = if is_batch { " and three runs" } else { "" };
        Reason::InsufficientHistory.because(format!("a decrease needs {needed} of usage{runs}"))
    };
    Ok(SourceRecommendation {
        recommendation: Recommendation {
            request: estimate.request,
            steps: estimate.steps.lines(resource).into_iter().collect(),
        },
        may_rise: coverage.allows_increase(needed, is_batch),
        may_fall: is_enough && fault.is_none() && !context.workload.is_scaled_to_zero(),
        is_exact: false,
        follows_cycle: settings.profile == Profile::Adaptive,
        origin: fault.unwrap_or(origin),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recommend::Observation;

    #[test]
    fn usage_goes_stale_after_a_day_and_a_weekly_jobs_does_not() {
        let mut learned = LearnedUsage::default();
        learned.observe("app", Observation { resource: Resource::Cpu, at: Time(0), usage: 1.0, started: None });
        let is_stale = |(api_version, kind): (&str, &str), days| {
            let workload = ObjectId::new(api_version, kind, "web", "web".into());
            stale_since(&learned, &workload, Time(0) + Span::days(days)).is_some()
        };
        assert_eq!([1, 2].map(|days| is_stale(("apps/v1", "Deployment"), days)), [false, true]);
        assert_eq!([7, 9].map(|days| is_stale(("batch/v1", "CronJob"), days)), [false, true]);
    }
}
