//! What podfit would make of a workload in auto mode, at the steady size, whatever its namespace's label says.
//!
//! It runs the planner's own steps, starting from what the user declared.

use smol_str::SmolStr;

use super::hpa::{self, HigherTarget};
use super::{adaptive, injected, uneven};
use crate::api::policy::{Direction, LimitMode, Mode, Profile, ResourceTuning};
use crate::api::size::{ByContainer, PodSize, ResourceTarget, Targets};
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::pod_resources::PodResources;
use crate::model::settings::{DEFAULT_MIN, Settings};
use crate::model::workload_size::Unreadable;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::gates::Gates;
use crate::plan::grouping::ALL;
use crate::plan::largest;
use crate::plan::observed::WorkloadState;
use crate::plan::persist::template::{self, NewTemplate};
use crate::plan::safety::{memory_growth, oom};
use crate::plan::state::group::GroupState;
use crate::plan::status::leak;
use crate::plan::target::recommendation::{recommend, usage_fault};
use crate::plan::target::{self, TargetFindings};
use crate::plan::workload::{Workload, controller_of};

/// A request this close to the recommendation has reached it.
const NEAR_PERCENT: i64 = 10;

/// How much usage a change must rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    AsPoliciesAsk,
    WhateverThereIs,
}

#[derive(Debug, Default)]
pub struct Preview {
    /// A new pod with what is injected into it, as declared and as podfit would size it.
    pub declared: PodResources,
    pub sized: PodResources,
    /// The template that gives each of those. What a default supplies is not in it.
    pub declared_template: PodResources,
    pub sized_template: PodResources,
    /// The template as Git has it: the declared one, with any sizes from an export that have been merged since.
    pub committed_template: PodResources,
    /// The containers that its pods have and its template lacks.
    pub injected: Vec<SmolStr>,
    pub used: ByContainer<Quantity>,
    pub recommended: ByContainer<Recommendation>,
    /// What keeps `sized` from `recommended`, or a decrease from freeing anything.
    pub held_by: Vec<Note>,
    /// The containers that have run out of memory lately.
    pub killed: Vec<String>,
    /// The pods that it wants. For a batch workload, in one run.
    pub pods: u32,
    pub is_batch: bool,
    pub higher_target: Option<HigherTarget>,
    /// Those that have pods. The sizes above are then the largest, which is what a template gets.
    pub groups: Vec<(SmolStr, Preview)>,
    /// What would size its pods apart, if they are not already and could be.
    pub setting_for_groups: Option<&'static str>,
    /// The cores and bytes by which one pod's mean requests under Adaptive would differ from `sized`.
    pub adaptive_change: PerResource<f64>,
}

impl Preview {
    /// One for each set of pods that share a size, with the name of its group if it is one.
    pub fn parts(&self) -> Vec<(Option<&SmolStr>, &Self)> {
        if self.groups.is_empty() {
            return vec![(None, self)];
        }
        self.groups.iter().map(|(name, group)| (Some(name), group)).collect()
    }

    /// The cores and bytes that all of its pods request, if each is like the one that `pod` picks.
    pub fn requests(&self, pod: impl Fn(&Self) -> &PodResources) -> PerResource<f64> {
        let of_part = |part: &Self, resource| f64::from(part.pods) * pod(part).requests()[resource].units();
        PerResource::from_fn(|resource| self.parts().iter().map(|(_, part)| of_part(part, resource)).sum())
    }

    /// The size of the pods of that group, or of all pods.
    pub fn size_of(&self, group: Option<&SmolStr>) -> PodSize {
        let of_group = self.groups.iter().find(|(name, _)| Some(name) == group);
        of_group.map_or(self, |(_, preview)| preview).sized.size()
    }

    /// Those of all its groups, each once.
    pub fn notes(&self) -> Vec<&Note> {
        let mut notes = Vec::new();
        for note in self.parts().into_iter().flat_map(|(_, part)| &part.held_by) {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        notes
    }

    pub fn is_held_by(&self, reason: Reason) -> bool {
        self.notes().iter().any(|note| note.reason == reason)
    }
}

pub fn is_near(request: Option<Quantity>, recommended: Quantity) -> bool {
    request.is_some_and(|request| request.distance(recommended) <= request.scale_up(NEAR_PERCENT, 100))
}

/// What the containers give up of a resource that the pod still reserves.
pub fn still_reserved(declared: &PodResources, sized: &PodResources, resource: Resource) -> Quantity {
    let sum = |pod: &PodResources| {
        pod.long_running().filter_map(|container| container.resources.requests[resource]).sum::<Quantity>()
    };
    let (given_up, freed) = (sum(declared) - sum(sized), declared.requests()[resource] - sized.requests()[resource]);
    given_up - freed
}

/// `None` if `key` is no workload, or has no template.
pub fn preview(
    cluster: &ClusterState,
    key: &WorkloadKey,
    observed: &WorkloadState,
    evidence: Evidence,
    now: Time,
) -> Option<Preview> {
    let adjust = |settings: &mut Settings<'_>| {
        if evidence == Evidence::WhateverThereIs {
            settings.min_history = Span(0);
        }
    };
    preview_with(cluster, key, observed, &adjust, now)
}

/// The same, as if the policies had the settings that `adjust` makes.
pub fn preview_with(
    cluster: &ClusterState,
    key: &WorkloadKey,
    observed: &WorkloadState,
    adjust: &dyn Fn(&mut Settings<'_>),
    now: Time,
) -> Option<Preview> {
    let controller = controller_of(cluster, key)?;
    let mut workload = Workload::new(cluster, &key.namespace, &controller, None)?;
    let was_adaptive = workload.settings.profile == Profile::Adaptive;
    let is_off_limits = cluster.is_off_limits(&key.namespace);
    if !is_off_limits {
        opt_in(&mut workload);
        adjust(&mut workload.settings);
    }
    let (mut context, mut state) = Context::load(&workload, observed, now, &mut Effects::new(now));
    {
        let groups = context.split();
        let contexts = context.or_groups(&groups);
        oom::recover(&contexts, &mut state, &mut Effects::new(now));
        let with_memory = contexts.iter().zip(state.sized_groups()).filter(|(context, _)| !context.is_role());
        with_memory.for_each(|(context, group)| memory_growth::provide(context, group));
    }
    let declared_template = with_values(&workload.template.as_ref()?.resources, &context.sizes.declared);
    context.template = workload.defaulted(&declared_template);

    let gates = Gates::of(&workload, state.suspension(), now);
    let unreadable = workload.stored().err().map(Unreadable::note);
    let sizes_new_pods = gates.sizes_new_pods && unreadable.is_none();
    let mut held_by = Vec::new();
    if is_off_limits {
        held_by.push(Reason::NotOptedIn.because(format!("podfit never acts in {}", key.namespace)));
    } else {
        held_by.extend(gates.closed.clone().filter(|gate| gate.reason != Reason::RolloutInProgress));
    }
    held_by.extend(unreadable);
    held_by.extend(context.grouping.clone().err());

    let groups = context.split();
    let mut outcomes = Vec::new();
    for (context, group) in context.or_groups(&groups).into_iter().zip(state.sized_groups()) {
        let (targets, findings) = steady_targets(context, &gates, group, was_adaptive);
        outcomes.push((context, Outcome { targets, findings, state: group.clone() }));
    }
    let shared = Shared { declared_template, held_by, sizes_new_pods };
    let of_groups = outcomes.iter().filter_map(|(group, _)| {
        let name = group.group_name().filter(|name| *name != ALL && !group.managed_pods.is_empty())?;
        // A role has the memory of all pods.
        let own: Vec<_> = outcomes
            .iter()
            .filter(|(other, _)| other.group_name().is_some_and(|other| other == name || other == ALL))
            .collect();
        Some((name.clone(), size(group, &shared, Outcome::largest(&context, &own))))
    });
    let groups = of_groups.collect();
    let whole = match outcomes.as_slice() {
        [(only, outcome)] if only.part.is_none() => outcome.clone(),
        all => Outcome::largest(&context, &all.iter().collect::<Vec<_>>()),
    };
    Some(Preview { groups, ..size(&context, &shared, whole) })
}

/// What is the same for all of a workload's groups.
struct Shared {
    declared_template: PodResources,
    held_by: Vec<Note>,
    sizes_new_pods: bool,
}

/// What the planner's steps have come to for some pods.
#[derive(Clone)]
struct Outcome {
    targets: Targets,
    findings: TargetFindings,
    state: GroupState,
}

impl Outcome {
    fn largest(whole: &Context<'_>, groups: &[&(&Context<'_>, Self)]) -> Self {
        let mut findings = TargetFindings::default();
        groups.iter().for_each(|(_, group)| findings.add_group(None, &group.findings));
        let targets: Vec<_> = groups.iter().map(|(context, group)| (*context, group.targets.clone())).collect();
        let states: Vec<_> = groups.iter().map(|(context, group)| (*context, &group.state)).collect();
        Self { targets: largest::targets(whole, &targets), findings, state: largest::state(whole, &states) }
    }
}

fn size(context: &Context<'_>, shared: &Shared, Outcome { mut targets, findings, state }: Outcome) -> Preview {
    let (workload, declared_template, mut held_by) =
        (context.workload, shared.declared_template.clone(), shared.held_by.clone());
    if !shared.sizes_new_pods {
        targets = Targets::default();
    }
    keep_persisted(context, &mut targets);
    let mut new = NewTemplate { values: declared_template.size(), pod: context.template.clone(), injected: Vec::new() };
    let has_limit_removed = |name: &&str| workload.settings.rules(name, Resource::Cpu).limits == LimitMode::Remove;
    let removes_cpu_limit = context.sized_containers().iter().any(has_limit_removed);
    if !targets.is_empty() || (shared.sizes_new_pods && removes_cpu_limit) {
        match template::sized(context, &context.template, &targets) {
            Ok(sized) => new = sized,
            Err(cause) => held_by.push(cause),
        }
    }
    let (mut declared, mut sized) = (context.template.clone(), new.pod);
    // An envelope that only the pods have comes along in the new template, and was there before podfit too.
    if declared.envelope.is_none() && sized.envelope.is_some() {
        declared.envelope = context.managed_pods.iter().rev().find_map(|pod| pod.declared.envelope);
    }

    held_by.extend(findings.blockers);
    held_by.extend(context.size_new_pod(&targets).into_iter().flat_map(|new_pod| new_pod.notes));
    // `shortfall` names only the bounds that someone chose, and not the default minimum.
    held_by.extend(findings.trims.into_iter().filter(|note| note.reason != Reason::PolicyBound));
    held_by.extend(
        container_resources(&sized).filter_map(|(name, resource)| shortfall(context, &state, &sized, name, resource)),
    );
    let adaptive_change = if shared.sizes_new_pods {
        adaptive::change(context, &state, &targets, &sized)
    } else {
        PerResource::default()
    };

    let mut recommended = findings.recommendations;
    let injected = injected::containers(context);
    for container in &injected {
        declared.containers.push(container.clone());
        let resized = new.injected.iter().find(|resized| resized.name == container.name);
        sized.containers.push(resized.unwrap_or(container).clone());
        held_by.extend(injected::recommend_unsized(context, &state, container, &mut recommended));
    }
    held_by.extend(Resource::ALL.into_iter().filter_map(|resource| unfreed(&declared, &sized, resource)));
    held_by.extend(leak::find(context));

    let usage = |(name, resource)| {
        let estimate =
            context.learned.estimate(name, resource, Profile::Steady, &ResourceTuning::default(), context.now)?;
        Some((name, resource, estimate.steps.usage(resource)))
    };
    let used = container_resources(&sized).filter_map(usage).collect();
    let names = sized.long_running().map(|container| container.name.to_string());
    let killed = names.filter(|name| state.get(name, Resource::Memory).floors().after_shortage().is_some()).collect();
    let replicas = workload.replicas().filter(|_| context.part.is_none());
    Preview {
        groups: Vec::new(),
        setting_for_groups: uneven::setting(context),
        sized_template: with_values(&declared_template, &new.values),
        committed_template: with_values(
            &declared_template,
            if context.sizes.is_merged { &context.sizes.in_template } else { &context.sizes.declared },
        ),
        used,
        injected: injected.into_iter().map(|container| container.name).collect(),
        recommended: recommended.filter_map(|name, resource, recommendation| {
            let request = recommendation.request.max(default_min(context, name, resource));
            Some(Recommendation { request, steps: recommendation.steps.clone() })
        }),
        killed,
        pods: replicas.unwrap_or(context.pods.active().count().try_into().unwrap_or(u32::MAX)),
        is_batch: workload.is_batch(),
        higher_target: hpa::higher_target(context),
        adaptive_change,
        declared,
        sized,
        declared_template,
        held_by,
    }
}

/// Policies apply, apart from those that only say when or how the size arrives.
fn opt_in(workload: &mut Workload<'_>) {
    workload.namespace_mode = Mode::Auto;
    workload.settings = Settings::merge(Mode::Auto, &workload.policies);
    let settings = &mut workload.settings;
    if settings.mode != Mode::Disabled && settings.fault(&workload.policies).is_none() {
        settings.mode = Mode::Auto;
        settings.profile = Profile::Steady;
    }
    settings.windows = &[];
    settings.cooldown = Span(0);
}

/// A stored target stands unless it follows the load or its usage is stale, so that this agrees with the
/// controller. Floors and revert backoffs always stand. A copy of the running pods is no size of podfit's, so the pods
/// are left out.
fn steady_targets(
    context: &Context<'_>,
    gates: &Gates,
    group: &mut GroupState,
    was_adaptive: bool,
) -> (Targets, TargetFindings) {
    let is_stale = context.settings().source.is_none() && usage_fault(context).is_some();
    for (_, _, state) in group.iter_mut() {
        if was_adaptive || is_stale || (state.chosen_target().is_none() && !state.is_reverted()) {
            state.forget_target();
        }
    }
    let findings = target::update(context, gates, &[], group, &mut Effects::new(context.now));
    let targets = group.targets().filter_map(|name, resource, target| {
        let declared = context.declared_pod_with(name)?.container(name)?.resources.requests[resource];
        (!target.copies_pods || declared == Some(target.request)).then_some(*target)
    });
    (targets, findings)
}

/// Where podfit would change nothing, a template keeps what it has, which may be an earlier persist.
fn keep_persisted(context: &Context<'_>, targets: &mut Targets) {
    for (name, resource) in container_resources(&context.template) {
        let [present, declared] = [&context.sizes.in_template, &context.sizes.declared]
            .map(|size| size.containers.get(name).copied().unwrap_or_default().request_limit(resource));
        if let Some(request) = present.request
            && present != declared
            && targets.get(name, resource).is_none_or(|target| target.copies_pods)
        {
            targets.set(name, resource, ResourceTarget { least_limit: present.limit, ..ResourceTarget::at(request) });
        }
    }
}

fn with_values(template: &PodResources, values: &PodSize) -> PodResources {
    PodResources { envelope: values.envelope, ..template.with_size(values) }
}

fn container_resources(pod: &PodResources) -> impl Iterator<Item = (&str, Resource)> {
    pod.long_running().flat_map(|container| Resource::ALL.map(|resource| (container.name.as_str(), resource)))
}

/// A minimum above this is someone's choice, and so shows as holding a saving back.
fn default_min(context: &Context<'_>, name: &str, resource: Resource) -> Quantity {
    context.settings().rules(name, resource).min.min(DEFAULT_MIN[resource])
}

/// Why the source or a policy leaves a request away from the recommendation.
fn shortfall(
    context: &Context<'_>,
    group: &GroupState,
    sized: &PodResources,
    name: &str,
    resource: Resource,
) -> Option<Note> {
    let rules = context.settings().rules(name, resource);
    let recommended = match recommend(context, group.get(name, resource), name, resource) {
        Ok(recommended) => recommended?,
        Err(why) => return (rules.change != Direction::Never).then_some(why),
    };
    let (request, asked) = (sized.container(name)?.resources.requests[resource], recommended.recommendation.request);
    let by_policy = |what: String| Some(Reason::PolicyBound.because(format!("a policy {what}")));
    match rules.change {
        _ if is_near(request, asked.max(default_min(context, name, resource))) => None,
        Direction::Never => by_policy(format!("keeps {name} {resource} as it is")),
        Direction::Up if Some(asked) < request => by_policy(format!("lets {name} {resource} only rise")),
        _ if asked < rules.min && rules.min > DEFAULT_MIN[resource] => {
            by_policy(format!("keeps {name} {resource} at {} or more", rules.min))
        }
        _ if asked > rules.max => by_policy(format!("caps {name} {resource} at {}", rules.max)),
        _ if recommended.origin.reason.is_usable_source() => None,
        _ => Some(recommended.origin),
    }
}

/// The scheduler counts the envelope or a larger init container, and not what the containers gave up.
fn unfreed(declared: &PodResources, sized: &PodResources, resource: Resource) -> Option<Note> {
    let has_envelope = sized.defaulted_envelope().is_some_and(|envelope| envelope[(resource, Side::Request)].is_some());
    let cause = if has_envelope { "its pod-level request, which envelope: Fit lowers" } else { "an init container" };
    let detail = format!("the pod still reserves {resource} {} for {cause}", sized.requests()[resource]);
    (still_reserved(declared, sized, resource) > Quantity::ZERO).then(|| Reason::NotFreed.because(detail))
}
