//! What the source asks for: fixed requests, a VPA's target, or measured usage.

use super::gates::is_scaled_to_zero;
use super::pass::Pass;
use crate::api::policy::{FixedRequests, Profile};
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::recommend::decision::SourceRecommendation;

const RUNS_FOR_DECREASE: u32 = 3;
/// History is read from Prometheus in steps and a little late, which takes up to this much off its ends.
const LOST_IN_BACKFILL: Span = Span::minutes(15);

/// An error says why nothing is wanted. `Ok(None)` is a source that leaves this resource out on purpose.
pub fn wanted(pass: &Pass<'_>, container: &str, resource: Resource) -> Result<Option<SourceRecommendation>, Note> {
    let source = pass.subject.settings.source;
    if let Some(fixed) = source.and_then(|source| source.fixed.as_ref()) {
        let entry = fixed.iter().find(|entry| entry.container == container);
        let origin = Reason::FixedSource.because("the policy fixes the requests");
        let request = entry.and_then(|entry: &FixedRequests| entry.of(resource));
        Ok(request.map(|request| SourceRecommendation { is_exact: true, ..given(request, "the policy fixes", origin) }))
    } else if let Some(vpa) = source.and_then(|source| source.vpa.as_ref()) {
        from_vpa(pass, &vpa.name, container, resource)
    } else {
        measured(pass, container, resource).map(Some)
    }
}

fn given(request: Quantity, by: &str, origin: Note) -> SourceRecommendation {
    let recommendation = Recommendation { request, steps: [format!("{by} {request}")].into_iter().collect() };
    SourceRecommendation {
        recommendation,
        may_rise: true,
        may_fall: true,
        is_exact: false,
        follows_cycle: false,
        origin,
    }
}

fn from_vpa(
    pass: &Pass<'_>,
    name: &str,
    container: &str,
    resource: Resource,
) -> Result<Option<SourceRecommendation>, Note> {
    let about = |what: &str| format!("VerticalPodAutoscaler {name} {what}");
    let vpa = pass
        .subject
        .namespace_state
        .vpas
        .get(name)
        .ok_or_else(|| Reason::VPANotFound.because(about("does not exist")))?;
    if vpa.recommendation.is_empty() {
        return Err(Reason::NoUsage.because(about("has no recommendation yet")));
    }
    if let Some(error) = vpa.recommendation.iter().find_map(|(_, _, target)| target.as_ref().err()) {
        return Err(Reason::QuantityOutOfRange.because(about(&format!("has a target that cannot be used: {error}"))));
    }
    let target = vpa.recommendation.get(container, resource).and_then(|target| target.clone().ok());
    // A VPA goes on learning while a workload is idle, and idle time must lower nothing.
    let may_fall = !is_scaled_to_zero(pass.subject) || pass.status.target.get(container, resource).is_none();
    let origin = Reason::VPASource.because(about("supplies the requests"));
    Ok(target
        .filter(|target| *target > Quantity::ZERO)
        .map(|target| SourceRecommendation { may_fall, ..given(target, &about("targets"), origin) }))
}

fn measured(pass: &Pass<'_>, container: &str, resource: Resource) -> Result<SourceRecommendation, Note> {
    let (subject, learned) = (pass.subject, &pass.memory.learned);
    let (settings, is_batch) = (&subject.settings, subject.is_batch());
    let coverage = learned.coverage(container, resource);
    let failure = pass.memory.usage_fault.as_deref().or(subject.cluster.usage_fault(subject.namespace));
    let fault = failure.map(|cause| Reason::UsageUnavailable.because(cause)).or_else(|| {
        let detail = || format!("the {resource} usage of {container} comes back as NaN or out of range");
        coverage.ends_invalid().then(|| Reason::UsageInvalid.because(detail()))
    });
    let tuning = settings.rules(container, resource).tuning;
    let Some(estimate) = learned.estimate(container, resource, settings.profile, &tuning, pass.now) else {
        return Err(fault.unwrap_or_else(|| {
            Reason::NoUsage.because(format!("no {resource} usage has been seen for {container} yet"))
        }));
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
        recommendation: Recommendation { request: estimate.request, steps: estimate.steps.lines(resource) },
        may_rise: coverage.allows_increase(needed, is_batch),
        may_fall: is_enough && fault.is_none() && !is_scaled_to_zero(subject),
        is_exact: false,
        follows_cycle: settings.profile == Profile::Adaptive,
        origin: fault.unwrap_or(origin),
    })
}
