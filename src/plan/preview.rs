//! What podfit would make of a workload in auto mode, at the steady size, whatever its namespace's label says.
//!
//! It runs the planner's own steps, starting from what the user declared.

use super::budget::{Caps, ClusterLimits};
use super::draft::{Draft, draft};
use super::memory::WorkloadState;
use super::pass::Pass;
use super::subject::{Workload, controller_of};
use super::wanted::wanted;
use super::{baseline, live, oom, target};
use crate::api::policy::{Change, Mode, Profile, ResourceTuning};
use crate::api::size::{ByContainer, PodSize, ResourceTarget, Targets};
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::pod_resources::PodResources;
use crate::model::settings::Settings;

/// A request this close to the recommendation has reached it.
const NEAR_PERCENT: i64 = 10;

/// How much usage a change must rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    AsPoliciesAsk,
    WhateverThereIs,
}

#[derive(Debug)]
pub struct Preview {
    /// A new pod as the user declared it, and as podfit would size it.
    pub declared: PodResources,
    pub sized: PodResources,
    /// The template that gives each of those. What a default supplies is not in it.
    pub declared_template: PodResources,
    pub sized_template: PodResources,
    pub used: ByContainer<Quantity>,
    pub recommended: ByContainer<Recommendation>,
    /// What keeps `sized` from `recommended`, or a decrease from freeing anything.
    pub held_by: Vec<Note>,
    /// The containers that have run out of memory lately.
    pub killed: Vec<String>,
    /// The pods that it wants. For a batch workload, in one run.
    pub pods: u32,
    pub is_batch: bool,
}

pub fn is_near(request: Option<Quantity>, recommended: Quantity) -> bool {
    request.is_some_and(|request| request.distance(recommended) <= request.scale_up(NEAR_PERCENT, 100))
}

/// `None` if `key` is no workload, or has no template.
pub fn preview(
    cluster: &ClusterState,
    key: &WorkloadKey,
    memory: &WorkloadState,
    evidence: Evidence,
    now: Time,
) -> Option<Preview> {
    let controller = controller_of(cluster, key)?;
    let mut subject = Workload::new(cluster, &key.namespace, &controller, None)?;
    let was_adaptive = subject.settings.profile == Profile::Adaptive;
    let is_off_limits = cluster.is_off_limits(&key.namespace);
    if !is_off_limits {
        opt_in(&mut subject, evidence);
    }
    let mut pass = Pass::new(&subject, memory, now);
    baseline::track(&mut pass);
    oom::recover(&mut pass);
    let declared_template = subject.template.as_ref()?.resources.with_size(&pass.status.declared);
    let declared_template = PodResources { envelope: pass.status.declared.envelope, ..declared_template };
    pass.template = subject.defaulted(&declared_template);

    let unreadable = subject.stored().err().map(|cause| Reason::RecordUnreadable.because(cause));
    let may_size = pass.gates.sizes_new_pods && unreadable.is_none();
    let mut targets = Some(steady_aims(&mut pass, was_adaptive)).filter(|_| may_size).unwrap_or_default();
    keep_persisted(&pass, &mut targets);
    pass.status.target = targets.clone();
    let fleet = live::assess(&pass, &ClusterLimits::new(Caps::default(), &ClusterState::default(), now));
    let drafted = (!targets.is_empty()).then(|| draft(&pass, &fleet, &pass.template, &targets)).transpose();

    let gate = match &pass.gates.closed {
        _ if is_off_limits => Some(Reason::NotOptedIn.because(format!("podfit never acts in {}", key.namespace))),
        gate => gate.clone().filter(|gate| gate.reason != Reason::RolloutInProgress),
    };
    let mut held_by: Vec<Note> = [gate, unreadable, drafted.as_ref().err().cloned()].into_iter().flatten().collect();
    let Draft { values, pod: sized } = drafted
        .ok()
        .flatten()
        .unwrap_or_else(|| Draft { values: declared_template.size(), pod: pass.template.clone() });
    // An envelope that only the pods have comes along in the draft, and was there before podfit too.
    let injected = fleet.members.iter().rev().find_map(|member| member.declared.envelope);
    let declared =
        PodResources { envelope: pass.template.envelope.or(sized.envelope.and(injected)), ..pass.template.clone() };

    held_by.extend(pass.blockers.iter().cloned());
    held_by.extend(fleet.new_pod.iter().flat_map(|pod| &pod.notes).cloned());
    // Only the bounds that someone chose are news.
    held_by.extend(pass.trims.iter().filter(|note| note.reason != Reason::PolicyBound).cloned());
    held_by.extend(slots(&sized).filter_map(|(name, resource)| shortfall(&pass, &sized, name, resource)));
    held_by.extend(Resource::ALL.into_iter().filter_map(|resource| unfreed(&declared, &sized, resource)));

    let usage = |name, resource| {
        let estimate = memory.learned.estimate(name, resource, Profile::Steady, &ResourceTuning::default(), now)?;
        Some((name, resource, estimate.steps.usage(resource)))
    };
    let active = pass.pods.iter().filter(|pod| pod.is_active()).count();
    let killed = sized.long_running().filter(|own| pass.oom_floor(&own.name, Resource::Memory).is_some());
    let used = slots(&sized).filter_map(|(name, resource)| usage(name, resource)).collect();
    Some(Preview {
        sized_template: with_values(&declared_template, &values),
        used,
        recommended: pass.status.recommendation.filter_map(|name, resource, own| {
            let request = own.request.max(subject.settings.rules(name, resource).min);
            Some(Recommendation { request, steps: own.steps.clone() })
        }),
        killed: killed.map(|own| own.name.to_string()).collect(),
        pods: subject.replicas().unwrap_or(active.try_into().unwrap_or(u32::MAX)),
        is_batch: subject.is_batch(),
        declared,
        sized,
        declared_template,
        held_by,
    })
}

/// Policies hold, apart from those that only say when or how the size arrives.
fn opt_in(subject: &mut Workload<'_>, evidence: Evidence) {
    subject.ceiling = Mode::Auto;
    subject.settings = Settings::merge(Mode::Auto, &subject.policies);
    let settings = &mut subject.settings;
    if settings.mode != Mode::Disabled && settings.fault(&subject.policies).is_none() {
        (settings.mode, settings.profile) = (Mode::Auto, Profile::Steady);
    }
    (settings.windows, settings.cooldown) = (&[], Span(0));
    if evidence == Evidence::WhateverThereIs {
        settings.min_history = Span(0);
    }
}

/// A target in the record stands unless it follows the daily cycle or its usage is stale, so that this agrees with the
/// server. Floors and setbacks always stand. What is only copied from running pods is no size of podfit's, so the pods
/// are left out.
fn steady_aims(pass: &mut Pass<'_>, was_adaptive: bool) -> Targets {
    let is_current = !was_adaptive && pass.memory.usage_fault.is_none();
    pass.status.target = pass.status.target.filter_map(|_, _, aim| (!aim.held && is_current).then_some(*aim));
    let pods = std::mem::take(&mut pass.pods);
    target::update(pass);
    pass.pods = pods;
    pass.status.target.filter_map(|name, resource, aim| {
        let declared = pass.template.container(name)?.resources.requests[resource];
        (!aim.held || declared == Some(aim.request)).then_some(*aim)
    })
}

/// Where podfit would change nothing, a template keeps what it has, which may be an earlier persist.
fn keep_persisted(pass: &Pass<'_>, targets: &mut Targets) {
    for (name, resource) in slots(&pass.template) {
        let [present, declared] = [&pass.status.basis, &pass.status.declared]
            .map(|size| size.containers.get(name).map(|own| own.request_limit(resource)).unwrap_or_default());
        if let Some(request) =
            present.request.filter(|_| present != declared && targets.get(name, resource).is_none_or(|aim| aim.held))
        {
            targets.set(name, resource, ResourceTarget { least_limit: present.limit, ..ResourceTarget::at(request) });
        }
    }
}

fn with_values(template: &PodResources, values: &PodSize) -> PodResources {
    PodResources { envelope: values.envelope, ..template.with_size(values) }
}

fn slots(pod: &PodResources) -> impl Iterator<Item = (&str, Resource)> {
    pod.long_running().flat_map(|own| Resource::ALL.map(|resource| (own.name.as_str(), resource)))
}

/// Why the source or a policy leaves a request away from the recommendation.
fn shortfall(pass: &Pass<'_>, sized: &PodResources, name: &str, resource: Resource) -> Option<Note> {
    let rules = pass.subject.settings.rules(name, resource);
    let wanted = match wanted(pass, name, resource) {
        Ok(wanted) => wanted?,
        Err(why) => return (rules.change != Change::Never).then_some(why),
    };
    let (request, asked) = (sized.container(name)?.resources.requests[resource], wanted.recommendation.request);
    let by_policy = |what: String| Some(Reason::PolicyBound.because(format!("a policy {what}")));
    let is_decrease = Some(asked) < request;
    match rules.change {
        _ if is_near(request, asked.max(rules.min)) => None,
        Change::Never => by_policy(format!("keeps {name} {resource} as it is")),
        Change::Up if is_decrease => by_policy(format!("lets {name} {resource} only rise")),
        _ if asked > rules.max => by_policy(format!("caps {name} {resource} at {}", rules.max)),
        _ => (wanted.origin.reason > Reason::MeasuredUsage).then_some(wanted.origin),
    }
}

/// The scheduler counts the envelope or a larger init container, and not what the containers gave up.
fn unfreed(declared: &PodResources, sized: &PodResources, resource: Resource) -> Option<Note> {
    let sum =
        |pod: &PodResources| pod.long_running().filter_map(|own| own.resources.requests[resource]).sum::<Quantity>();
    let (given_up, freed) = (sum(declared) - sum(sized), declared.requests()[resource] - sized.requests()[resource]);
    let has_envelope = sized.defaulted_envelope().is_some_and(|own| own[(resource, Side::Request)].is_some());
    let cause = if has_envelope { "its pod-level request, which envelope: Fit lowers" } else { "an init container" };
    let detail = format!("the pod still reserves {resource} {} for {cause}", sized.requests()[resource]);
    (freed < given_up).then(|| Reason::NotFreed.because(detail))
}
