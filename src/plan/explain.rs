//! The path from usage to the size in force, retraced with the planner's own steps.
//!
//! What blocks and trims a size is taken from the record, since only the server knows its own flags and what the API
//! server has refused it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::baseline;
use super::budget::{Caps, ClusterLimits};
use super::live::{self, Fleet};
use super::memory::WorkloadState;
use super::outlook::outlook;
use super::pass::Pass;
use super::subject::with_subject;
use super::wanted::wanted;
use crate::api::policy::{Change, Mode};
use crate::api::workload_size::{Phase, Recommendation, UsageSource};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::origins::{Setting, origins};
use crate::model::pod_resources::PodResources;
use crate::recommend::Highs;
use crate::recommend::decision::{Decision, SourceRecommendation, decide};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub mode: Mode,
    pub phase: Phase,
    pub sizes: Vec<Path>,
    /// What holds the size short of what is wanted.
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

/// The running pods that have the same values.
#[derive(Debug, Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub size: RequestLimit,
    pub pods: usize,
}

/// The target that would make an HPA scale as it does now, without tying down the request.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HpaTarget {
    pub name: String,
    pub resource: Resource,
    pub container: Option<String>,
    pub average_utilization: u32,
    pub average_value: Quantity,
}

/// An error says why the workload or its record cannot be read.
pub fn explain(cluster: &ClusterState, key: &WorkloadKey, now: Time) -> Result<Explanation, String> {
    let explained = with_subject(cluster, key, |subject| {
        let stored = subject.stored()?;
        let mut memory = WorkloadState::default();
        memory.restore(stored)?;
        let mut pass = Pass::new(subject, &memory, now);
        baseline::track(&mut pass);
        let fleet = live::assess(&pass, &ClusterLimits::new(Caps::default(), cluster, now));

        let blocked_by = match stored {
            Some(status) => status.note_if_true("ResizeBlocked"),
            None => pass.gates.closed.clone(),
        };
        let trimmed = stored.and_then(|status| status.note_if_true("SizeTrimmed"));
        Ok(Explanation {
            mode: stored.map_or(subject.settings.mode, |status| status.mode),
            phase: match stored {
                None if subject.settings.mode == Mode::Disabled => Phase::Disabled,
                _ => pass.status.phase,
            },
            sizes: paths(&pass, &fleet),
            constraints: trimmed.map(|trimmed| Note::split(&trimmed.detail)).unwrap_or_default(),
            next: outlook(&pass, &key.namespace, stored.is_some(), blocked_by.as_ref()),
            blocked_by,
            hpa_targets: hpa_targets(&pass, &fleet),
            settings: origins(&subject.settings, &subject.policies),
            usage_source: pass.status.usage_source.clone(),
        })
    });
    explained.unwrap_or_else(|| Err("it is no workload".into()))
}

fn paths(pass: &Pass<'_>, fleet: &Fleet<'_>) -> Vec<Path> {
    let status = &pass.status;
    let declared = pass.subject.completed(&status.declared);
    let new_pod = status.size.as_ref().and_then(|size| fleet.size_new_pod(pass, &size.containers));
    let new_pod = new_pod.as_ref().map_or(&pass.template, |sized| &sized.resources);
    let mut names: Vec<&str> = declared.long_running().map(|own| own.name.as_str()).collect();
    for injected in pass.subject.settings.named_containers() {
        names.extend(Some(injected).filter(|name| !names.contains(name)));
    }
    let has_envelope =
        declared.envelope.is_some() || fleet.members.iter().any(|member| member.resources.envelope.is_some());
    let holders = names.into_iter().map(Some).chain(has_envelope.then_some(None));

    let path = |(container, resource): (Option<&str>, Resource)| {
        let pair = |resources: &PodResources| match container {
            Some(name) => resources.container(name).map(|own| own.resources.request_limit(resource)),
            None => resources.envelope.map(|envelope| envelope.request_limit(resource)),
        };
        let mut groups = BTreeMap::<_, usize>::new();
        for own in fleet.members.iter().filter_map(|member| pair(&member.pod.actual_resources()?)) {
            *groups.entry((own.request, own.limit)).or_default() += 1;
        }
        let of_a_pod = || fleet.members.iter().find_map(|member| pair(&member.declared));
        let declared = pair(&declared).or_else(of_a_pod).unwrap_or_default();
        let target = container.and_then(|name| status.target.get(name, resource)).map(|aim| aim.request);
        Path {
            container: container.map(String::from),
            resource,
            declared,
            usage: container.and_then(|name| usage(pass, name, resource)),
            recommendation: container.and_then(|name| status.recommendation.get(name, resource)).cloned(),
            target,
            remark: container.and_then(|name| remark(pass, name, resource, target.or(declared.request))),
            new_pods: pair(new_pod).unwrap_or(declared),
            running: groups
                .into_iter()
                .map(|((request, limit), pods)| Group { size: RequestLimit { request, limit }, pods })
                .collect(),
        }
    };
    holders.flat_map(|holder| Resource::ALL.map(|resource| (holder, resource))).map(path).collect()
}

fn usage(pass: &Pass<'_>, container: &str, resource: Resource) -> Option<Usage> {
    let learned = &pass.memory.learned;
    let usage =
        Usage { observed: learned.coverage(container, resource).observed(), highs: learned.highs(container, resource) };
    (pass.subject.settings.source.is_none() && !usage.highs.amounts.is_empty()).then_some(usage)
}

fn remark(pass: &Pass<'_>, container: &str, resource: Resource, in_force: Option<Quantity>) -> Option<String> {
    let rules = pass.subject.settings.rules(container, resource);
    if rules.change == Change::Never {
        return Some("a policy leaves it alone".into());
    }
    let wanted = match (wanted(pass, container, resource), pass.status.recommendation.get(container, resource)) {
        (Ok(Some(wanted)), Some(stored)) => SourceRecommendation { recommendation: stored.clone(), ..wanted },
        (Ok(None), _) => return Some("the source leaves it out".into()),
        (Err(why), None) if why.reason != Reason::NoUsage || pass.subject.stored().is_ok_and(|own| own.is_some()) => {
            return Some(why.detail);
        }
        _ => return None,
    };
    let goal = Some(rules.bound(wanted.recommendation.request, resource));
    let is_allowed = if goal > in_force { wanted.may_rise } else { wanted.may_fall };
    match decide(&wanted, &rules, resource, in_force, None) {
        _ if pass.subject.holds(container, resource) => Some("an HPA scales on it, so it stays".into()),
        Decision::Stay if goal == in_force => None,
        Decision::Stay if rules.change == Change::Up && goal < in_force => Some("a policy lets it only rise".into()),
        Decision::Stay if !is_allowed => Some(wanted.origin.detail),
        Decision::Stay => Some("the difference is too small to be worth a resize".into()),
        _ => None,
    }
}

fn hpa_targets(pass: &Pass<'_>, fleet: &Fleet<'_>) -> Vec<HpaTarget> {
    let pod = fleet.members.last().map_or(&pass.template, |member| member.resources);
    let metrics = pass.subject.hpas().flat_map(|hpa| hpa.utilization.iter().map(move |metric| (hpa, metric)));
    let targets = metrics.filter_map(|(hpa, metric)| {
        let resource = metric.resource;
        let of_containers = || pod.long_running().map(|own| own.resources.requests[resource]).sum();
        let request = match &metric.container {
            Some(name) => pod.container(name)?.resources.requests[resource],
            None => pod.envelope.and_then(|envelope| envelope[(resource, Side::Request)]).or_else(of_containers),
        };
        Some(HpaTarget {
            name: hpa.name.clone(),
            resource,
            container: metric.container.clone(),
            average_utilization: metric.percent,
            average_value: request?.scale_up(metric.percent.into(), 100).round_up(resource.unit()),
        })
    });
    targets.collect()
}
