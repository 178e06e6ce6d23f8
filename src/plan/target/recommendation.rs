//! What the source recommends, and how far that can be trusted. The source is a policy's fixed requests, a VPA's
//! target, or measured usage.

use super::hpa_fit;
use crate::api::policy::{Direction, LimitMode, Mode, Profile};
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::meta::{BuiltIn, ObjectId};
use crate::model::pod_resources::Role;
use crate::plan::context::Context;
use crate::plan::hold::is_fitted;
use crate::plan::state::resource::ResourceState;
use crate::recommend::decision::SourceRecommendation;
use crate::recommend::{Coverage, Estimate, LONGEST_SILENCE, LearnedUsage, MemoryRole};

const RUNS_FOR_DECREASE: u32 = 3;
/// With fewer, the moment at which a run does its work is likely to fall between two samples.
const SAMPLES_IN_EACH_RUN: u32 = 10;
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
    } else if is_fitted(context.workload, container, resource) {
        let (usual, in_force) =
            (measured(context, state, container, resource)?, state.target().map(|target| target.request));
        Ok(Some(hpa_fit::recommend(context, container, resource, in_force, usual)))
    } else {
        measured(context, state, container, resource).map(Some)
    }
}

/// The time of the newest sample, if that is too long ago to lower anything by.
pub fn stale_since(learned: &LearnedUsage, workload: &ObjectId, now: Time) -> Option<Time> {
    let is_often_silent = workload.built_in() == Some(BuiltIn::CronJob) || learned.is_part_time();
    let longest = if is_often_silent { CRON_JOB_STALE_AFTER } else { STALE_AFTER };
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
    let newest = stale_since(context.learned, workload.id, context.now)?;
    Some(format!("podfit has seen no usage since {newest}"))
}

fn given(request: Quantity, by: &str, origin: Note) -> SourceRecommendation {
    SourceRecommendation {
        recommendation: Recommendation { request, steps: [format!("{by} {request}")].into_iter().collect() },
        may_rise: true,
        may_fall: true,
        is_exact: false,
        follows_load: false,
        takes_back_to: None,
        held_by: None,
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

fn measured(
    context: &Context<'_>,
    state: &ResourceState,
    container: &str,
    resource: Resource,
) -> Result<SourceRecommendation, Note> {
    let settings = context.settings();
    let coverage = context.learned.coverage(container, resource);
    let mut fault = usage_fault(context).map(|cause| Reason::UsageUnavailable.because(cause));
    if fault.is_none() && coverage.ends_invalid() {
        let detail = format!("the {resource} usage of {container} comes back as NaN or out of range");
        fault = Some(Reason::UsageInvalid.because(detail));
    }
    let profile = if can_follow_load(context, container, resource) { settings.profile } else { Profile::Steady };
    let Some(estimate) = estimate(context, state, container, resource, profile) else {
        let no_usage = || Reason::NoUsage.because(format!("no {resource} usage has been seen for {container} yet"));
        return Err(fault.unwrap_or_else(no_usage));
    };
    let gap = || gap_in_usage(context, &coverage, container, resource).map(|gap| Reason::UsageUnavailable.because(gap));
    let lack = || lack_of_history(context, &coverage, container).map(|lack| Reason::InsufficientHistory.because(lack));
    let obstacle = fault.or_else(gap).or_else(lack);
    let held_by = unmeasured_volume(context, container).filter(|_| resource == Resource::Memory);
    // Being at zero replicas is part of how a part-time workload runs.
    let is_idle = context.workload.is_scaled_to_zero() && !coverage.is_part_time();
    let is_free_to_fall = held_by.is_none() && !is_idle;
    let may_rise = coverage.allows_increase(settings.min_history, context.workload.is_batch());
    // A batch workload's few samples of a run may have missed its work.
    let lacks_only_history = obstacle.as_ref().is_some_and(|obstacle| obstacle.reason == Reason::InsufficientHistory)
        && may_rise
        && is_free_to_fall
        && !context.workload.is_batch();
    let takes_back_to = lacks_only_history.then(|| declared_request(context, container, resource).unwrap_or_default());
    Ok(SourceRecommendation {
        recommendation: Recommendation {
            request: estimate.request,
            steps: estimate.steps.lines(resource).into_iter().collect(),
        },
        may_rise,
        may_fall: obstacle.is_none() && is_free_to_fall,
        is_exact: false,
        follows_load: profile == Profile::Adaptive,
        takes_back_to,
        origin: obstacle.unwrap_or_else(|| Reason::MeasuredUsage.because("from measured usage")),
        held_by,
    })
}

/// A pod that cannot be resized freely keeps one size for its life, which must then cover the whole week.
pub fn can_follow_load(context: &Context<'_>, container: &str, resource: Resource) -> bool {
    let (workload, features) = (context.workload, context.workload.cluster.features);
    let own = context.template.container(container);
    let is_resizable = features.may_resize()
        && (context.template.envelope.is_none() || features.resizes_envelopes())
        && own
            .is_none_or(|own| !own.restarts_on[resource] && (own.role == Role::Regular || features.resizes_sidecars()));
    // A percentile would leave such a container throttled for the rest of the time.
    let needs_peak = resource == Resource::Cpu && is_cpu_limit_its_request(context, container);
    let may_resize_at_any_time = context.settings().mode != Mode::Initial && context.settings().windows.is_empty();
    is_resizable && may_resize_at_any_time && !needs_peak && !workload.is_batch()
}

fn declared_request(context: &Context<'_>, container: &str, resource: Resource) -> Option<Quantity> {
    context.declared_pod_with(container)?.container(container)?.resources.requests[resource]
}

pub fn estimate(
    context: &Context<'_>,
    state: &ResourceState,
    container: &str,
    resource: Resource,
    profile: Profile,
) -> Option<Estimate> {
    let (learned, settings) = (context.learned, context.settings());
    let mut tuning = settings.rules(container, resource).tuning;
    if resource == Resource::Cpu {
        if is_cpu_limit_its_request(context, container) {
            tuning.percentile.get_or_insert(100.0);
        }
        return learned.estimate(container, resource, profile, &tuning, context.now);
    }
    let declared = declared_request(context, container, resource);
    let role = MemoryRole {
        covers_shared: covers_shared_memory(context, container),
        is_shared_unreclaimable: has_memory_volume(context),
        cache_ceiling: declared.max(state.target().map(|target| target.request)).unwrap_or_default(),
    };
    learned.estimate_memory(container, profile, &tuning, role)
}

fn is_cpu_limit_its_request(context: &Context<'_>, name: &str) -> bool {
    let rules = context.settings().rules(name, Resource::Cpu);
    if rules.limits != LimitMode::Proportional {
        return false;
    }
    let Some(pod) = context.declared_pod_with(name) else { return false };
    let cpu = pod.container(name).map(|container| container.resources.request_limit(Resource::Cpu)).unwrap_or_default();
    match rules.limit_percent() {
        _ if cpu.limit.is_none() => false,
        0 => cpu.request == cpu.limit && !context.settings().relaxes(&pod),
        percent => percent == 100 || (cpu.request == cpu.limit && context.settings().keeps_guaranteed(&pod)),
    }
}

/// The first container whose memory podfit may change answers for what the pod holds outside its containers.
fn covers_shared_memory(context: &Context<'_>, name: &str) -> bool {
    let mut regular = context.template.containers.iter().filter(|container| container.role == Role::Regular);
    let first = regular
        .find(|container| context.settings().rules(&container.name, Resource::Memory).change != Direction::Never);
    first.is_some_and(|container| container.name == name)
}

fn has_memory_volume(context: &Context<'_>) -> bool {
    context.workload.template.as_ref().is_some_and(|template| template.has_memory_volume)
}

/// What an init container, or a container before its restart, wrote to such a volume shows only in the pod's own total.
fn unmeasured_volume(context: &Context<'_>, container: &str) -> Option<Note> {
    let is_unknown = has_memory_volume(context) && !context.learned.knows_shared_memory();
    (is_unknown && covers_shared_memory(context, container)).then(|| {
        Reason::SharedMemory.because(format!(
            "{container} memory is not lowered, since the usage source does not show what the pod holds in a memory-backed emptyDir"
        ))
    })
}

/// A running pod, or this resource in all of them, for which the source has gone silent.
fn gap_in_usage(context: &Context<'_>, coverage: &Coverage, container: &str, resource: Resource) -> Option<String> {
    let since = context.now - LONGEST_SILENCE;
    let ready_throughout = context.pods.active().filter(|pod| {
        let is_running = pod.status.container(container).is_some_and(|status| status.running_since.is_some());
        is_running && pod.status.is_ready && pod.status.readiness_changed.unwrap_or(pod.created) <= since
    });
    for pod in ready_throughout {
        if let Some(newest) = coverage.newest().filter(|newest| *newest < since) {
            return Some(format!("podfit has seen no {resource} usage of {container} since {newest}"));
        }
        if context.whole().learned.pods.was_sampled_since(&pod.name, since) == Some(false) {
            return Some(format!("podfit has seen no usage of {} for over {LONGEST_SILENCE}", pod.name));
        }
    }
    None
}

/// What a decrease still needs.
fn lack_of_history(context: &Context<'_>, coverage: &Coverage, container: &str) -> Option<String> {
    let (learned, needed, is_batch) = (context.learned, context.settings().min_history, context.workload.is_batch());
    let lost = if learned.is_backfilled { LOST_IN_BACKFILL.0.min(needed.0 / 100) } else { 0 };
    let has_history = coverage.covers(Span(needed.0 - lost), is_batch);
    let has_runs = !is_batch || coverage.runs() >= RUNS_FOR_DECREASE;
    match (has_history, has_runs) {
        (false, false) => Some(format!("a decrease needs {needed} of usage and three runs")),
        (false, true) => Some(format!("a decrease needs {needed} of usage")),
        (true, false) => Some(format!("a decrease needs three runs, and podfit has seen {}", coverage.runs())),
        (true, true) if is_batch && learned.samples_in_each_run(container) < SAMPLES_IN_EACH_RUN => Some(format!(
            "a decrease needs {SAMPLES_IN_EACH_RUN} samples of each run, and the runs are too short for that"
        )),
        (true, true) => None,
    }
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
