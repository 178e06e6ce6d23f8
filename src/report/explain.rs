//! The path from usage to the size in force, retraced with the planner's own steps.
//!
//! What blocks and trims a size is taken from the WorkloadSize, since only the controller knows its own flags and what
//! the API server has refused it.

use std::collections::BTreeMap;

use serde::Serialize;
use smol_str::SmolStr;

use super::hpa::{self, HpaTarget};
use super::next_steps::{backoffs, next_steps};
use super::status::Standing;
use crate::api::condition::ConditionType;
use crate::api::group::GroupStatus;
use crate::api::policy::{Direction, Mode, Runtime};
use crate::api::workload_size::{Phase, Recommendation, Status, UsageSource};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::origins::{Setting, origins};
use crate::model::pod_resources::PodResources;
use crate::model::program::Heap;
use crate::model::workload_size::Unreadable;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::gates::Gates;
use crate::plan::hold::{Hold, is_fitted};
use crate::plan::observed::WorkloadState;
use crate::plan::state::group::GroupState;
use crate::plan::state::resource::ResourceState;
use crate::plan::target::recommendation::recommend;
use crate::plan::workload::Workload;
use crate::recommend::Highs;
use crate::recommend::decision::{Decision, SourceRecommendation, decide};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub mode: Mode,
    pub phase: Phase,
    pub sizes: Vec<Path>,
    pub runtimes: Vec<Program>,
    /// What keeps the size short of the recommendation.
    pub constraints: Vec<Note>,
    pub blocked_by: Option<Note>,
    pub next: Vec<String>,
    pub hpa_targets: Vec<HpaTarget>,
    pub settings: Vec<Setting>,
    #[serde(skip)]
    pub usage_source: Option<UsageSource>,
}

/// One resource of one container, or of the envelope.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<SmolStr>,
    /// `None` for the envelope.
    pub container: Option<String>,
    pub resource: Resource,
    pub declared: RequestLimit,
    pub usage: Option<Usage>,
    pub recommendation: Option<Recommendation>,
    pub target: Option<Quantity>,
    /// Why there is no recommendation, or why the target is not it.
    pub remark: Option<String>,
    pub new_pods: RequestLimit,
    pub running: Vec<Group>,
}

#[derive(Debug, Serialize)]
pub struct Usage {
    pub observed: Span,
    #[serde(flatten)]
    pub highs: Highs,
}

/// What podfit takes one container's program for.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Program {
    pub container: String,
    pub runtime: Runtime,
    /// What in the pod's spec gave the runtime away, or that a policy names it.
    pub found_from: String,
    /// What that means for its size.
    pub effects: Vec<String>,
    /// Most containers show no sign of a runtime, which is not worth a line of text.
    #[serde(skip)]
    pub is_noteworthy: bool,
}

/// The running pods that have the same values.
#[derive(Debug, Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub size: RequestLimit,
    pub pods: usize,
}

/// `observed` has the workload's learned usage.
pub fn explain(workload: &Workload<'_>, observed: &WorkloadState, now: Time) -> Result<Explanation, Unreadable> {
    let stored = workload.stored().map_err(Clone::clone)?;
    let (context, state) = Context::load(workload, observed, now, &mut Effects::new(now));
    let Standing { mode, phase, .. } = Standing::of(workload, "podfit");
    let blocked_by = match stored {
        Some(status) => status.note_if_true(ConditionType::ResizeBlocked),
        None => Gates::of(workload, None, now).closed,
    };
    let trimmed = stored.and_then(|status| status.note_if_true(ConditionType::SizeTrimmed));
    let (groups, mut sizes, mut next) =
        (context.split(), Vec::new(), next_steps(&context, &state.group, blocked_by.as_ref()));
    for (context, group) in groups.iter().zip(&state.groups) {
        let status =
            stored.and_then(|status| status.group(&group.name)).map(GroupStatus::to_status).unwrap_or_default();
        sizes.extend(paths(context, &group.state, &status));
        next.extend(backoffs(&group.state, now).map(|backoff| format!("In group {}, {backoff}", group.name)));
    }
    if groups.is_empty() {
        sizes = paths(&context, &state.group, stored.unwrap_or(&Status::default()));
    }
    Ok(Explanation {
        mode,
        phase,
        sizes,
        runtimes: programs(&context),
        constraints: trimmed.map(|trimmed| Note::split(&trimmed.detail)).unwrap_or_default(),
        next,
        blocked_by,
        hpa_targets: hpa::targets(&context),
        settings: origins(&workload.settings, &workload.policies),
        usage_source: stored.and_then(|status| status.usage_source.clone()),
    })
}

fn paths(context: &Context<'_>, group: &GroupState, status: &Status) -> Vec<Path> {
    let declared = context.declared_template();
    let new_pod = status.admission_target.as_ref().and_then(|published| context.size_new_pod(&published.containers));
    let new_pod = new_pod.as_ref().map_or(&context.template, |sized| &sized.resources);
    let mut names: Vec<&str> = declared.long_running().map(|container| container.name.as_str()).collect();
    for injected in context.settings().named_containers() {
        if !names.contains(&injected) {
            names.push(injected);
        }
    }
    let mut holders: Vec<Option<&str>> = names.into_iter().map(Some).collect();
    if declared.envelope.is_some() || context.managed_pods.iter().any(|pod| pod.resources.envelope.is_some()) {
        holders.push(None);
    }

    let path = |(container, resource): (Option<&str>, Resource)| {
        let values_in = |pod: &PodResources| match container {
            Some(name) => pod.container(name).map(|container| container.resources.request_limit(resource)),
            None => pod.envelope.map(|envelope| envelope.request_limit(resource)),
        };
        let mut counts = BTreeMap::<_, usize>::new();
        for values in context.managed_pods.iter().filter_map(|managed| values_in(&managed.pod.actual_resources()?)) {
            *counts.entry((values.request, values.limit)).or_default() += 1;
        }
        let running =
            counts.into_iter().map(|((request, limit), pods)| Group { size: RequestLimit { request, limit }, pods });
        let in_a_pod = || context.managed_pods.iter().find_map(|managed| values_in(&managed.declared));
        let declared = values_in(&declared).or_else(in_a_pod).unwrap_or_default();
        let mut path = Path {
            group: context.group_name().cloned(),
            container: container.map(String::from),
            resource,
            declared,
            usage: None,
            recommendation: None,
            target: None,
            remark: None,
            new_pods: values_in(new_pod).unwrap_or(declared),
            running: running.collect(),
        };
        if let Some(name) = container {
            let state = group.get(name, resource);
            path.usage = usage(context, name, resource);
            path.recommendation = status.recommendation.get(name, resource).cloned();
            path.target = state.target().map(|target| target.request);
            path.remark = remark(context, state, name, &path);
        }
        path
    };
    let all = holders.into_iter().flat_map(|holder| Resource::ALL.map(|resource| (holder, resource)));
    all.filter(|(_, resource)| context.sizes_resource(*resource)).map(path).collect()
}

fn programs(context: &Context<'_>) -> Vec<Program> {
    let program = |name: &str| {
        let (pod, setting) = (context.declared_pod_with(name)?, context.settings().runtime(name));
        let program = pod.container(name)?.program;
        let found_from = match program.clue() {
            _ if setting != Runtime::Auto => "a policy's runtime".into(),
            Some(clue) => clue.to_string(),
            None => "nothing in its command, variables or image".into(),
        };
        let mut effects = match program.heap(setting) {
            Heap::Unknown => Vec::new(),
            Heap::Fixed(heap) => vec![format!("its heap is fixed at {heap}, and the memory limit stays above that")],
            Heap::FollowsLimit => vec!["its heap follows the memory limit, so that is not lowered".into()],
        };
        for resource in Resource::ALL.into_iter().filter(|resource| program.reads((*resource, Side::Request))) {
            effects.push(format!("it reads its {resource} request, so usage does not move that"));
        }
        if program.reads((Resource::Cpu, Side::Limit)) {
            effects.push("it reads its cpu limit, so that is not lowered".into());
        }
        let is_noteworthy = setting != Runtime::Auto || program.clue().is_some() || !effects.is_empty();
        Some(Program { container: name.into(), runtime: program.runtime(setting), found_from, effects, is_noteworthy })
    };
    context.sized_containers().into_iter().filter_map(program).collect()
}

fn usage(context: &Context<'_>, container: &str, resource: Resource) -> Option<Usage> {
    let learned = context.learned;
    let usage =
        Usage { observed: learned.coverage(container, resource).observed(), highs: learned.highs(container, resource) };
    (context.settings().source.is_none() && !usage.highs.amounts.is_empty()).then_some(usage)
}

fn remark(context: &Context<'_>, state: &ResourceState, container: &str, path: &Path) -> Option<String> {
    let (resource, in_force) = (path.resource, path.target.or(path.declared.request));
    let hold = Hold::on(context.workload, container, resource);
    if matches!(hold, Some(Hold::Policy)) {
        return Some("a policy leaves it alone".into());
    }
    let is_reconciled = context.workload.stored().is_ok_and(|stored| stored.is_some());
    let recommended = match (recommend(context, state, container, resource), &path.recommendation) {
        (Ok(Some(fresh)), Some(stored)) => SourceRecommendation { recommendation: stored.clone(), ..fresh },
        (Ok(None), _) => return Some("the source leaves it out".into()),
        (Err(why), None) if why.reason != Reason::NoUsage || is_reconciled => return Some(why.detail),
        _ => return None,
    };
    match hold {
        Some(Hold::Hpa(_)) if is_fitted(context.workload, container, resource) => {}
        Some(Hold::Hpa(_)) => return Some("an HPA scales on it, so it stays".into()),
        Some(Hold::Environment) => return Some("the program reads it as it starts, so it stays".into()),
        _ => {}
    }
    let rules = context.settings().rules(container, resource);
    let goal = Some(rules.bound(recommended.recommendation.request, resource));
    if goal == in_force || decide(&recommended, &rules, resource, in_force, None) != Decision::Stay {
        return None;
    }
    let is_trusted = if goal > in_force { recommended.may_rise } else { recommended.may_fall };
    Some(if rules.change == Direction::Up && goal < in_force {
        "a policy lets it only rise".into()
    } else if !is_trusted {
        recommended
            .held_by
            .filter(|_| recommended.origin.reason.is_usable_source())
            .unwrap_or(recommended.origin)
            .detail
    } else {
        "the difference is too small to be worth a resize".into()
    })
}
