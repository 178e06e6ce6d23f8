//! Everything that the steps of a reconcile read, and that none of them changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use smol_str::SmolStr;

use super::constraints::{Charge, WorkloadConstraints};
use super::declared::{self, Baseline, DeclaredSizes};
use super::effects::Effects;
use super::grouping::{ALL, Grouping};
use super::observed::WorkloadState;
use super::observed::signals::Signals;
use super::pods::WorkloadPods;
use super::state::SizingState;
use super::workload::Workload;
use crate::api::size::Targets;
use crate::base::reason::Note;
use crate::base::resources::{PerResource, Resource, Resources};
use crate::base::schedule::{Span, Time};
use crate::base::sharer::Sharer;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::settings::Settings;
use crate::recommend::LearnedUsage;
use crate::sizing::{Constraints, Sized, SizingInput, size};

pub struct Context<'a> {
    pub workload: &'a Workload<'a>,
    /// Usage and other measurements, which only the leader has.
    pub observed: &'a WorkloadState,
    /// Of the pods below. A group with too little history has that of the whole workload.
    pub learned: &'a LearnedUsage,
    pub now: Time,
    /// An error says why a policy's groups are not used.
    pub grouping: Result<Option<Grouping>, Note>,
    /// Set in a context that [`Self::split`] has narrowed to one group of pods.
    pub part: Option<Part<'a>>,
    /// The template as the API server would complete it.
    pub template: PodResources,
    pub sizes: DeclaredSizes,
    pub baseline: Baseline,
    pub constraints: WorkloadConstraints<'a>,
    /// What a person has lately raised the envelope to.
    pub least_envelope: Resources,
    /// When the present release replaced another.
    pub released_at: Option<Time>,
    /// When an HPA last got other bounds or another target.
    pub hpa_changed_at: Option<Time>,
    pub pods: WorkloadPods<'a>,
    /// The resizable pods that podfit understands, oldest first.
    pub managed_pods: Vec<ManagedPod<'a>>,
    /// Why it does not understand the others.
    pub unreadable_pods: Vec<&'a Note>,
}

#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub name: &'a SmolStr,
    resources: PerResource<bool>,
    whole: &'a Context<'a>,
}

#[derive(Clone)]
pub struct ManagedPod<'a> {
    pub pod: &'a Pod,
    /// What its spec says now.
    pub resources: &'a PodResources,
    /// Shared with the other pods that declare the same.
    pub declared: Arc<PodResources>,
}

impl<'a> Context<'a> {
    /// The context, and the stored state brought up to date with the time and with edits of the template. Every
    /// reconcile and every command starts here, which is why they agree.
    pub fn load(
        workload: &'a Workload<'a>,
        observed: &'a WorkloadState,
        now: Time,
        effects: &mut Effects,
    ) -> (Self, SizingState) {
        let stored = workload.stored().ok().flatten();
        let (sizes, changes) = declared::track(workload, stored);
        let mut state = stored.map(SizingState::load).unwrap_or_default();
        state.expire_floors(now);
        state.follow_workload(workload, now, effects);
        state.follow_template(&changes, now, effects);

        let grouping = Grouping::of(workload, now);
        state.follow_grouping(grouping.as_ref().ok().and_then(Option::as_ref));
        let baseline = Baseline::new(workload, &sizes, state.persist.open());
        let pods = WorkloadPods::of(workload);
        let (mut managed_pods, mut unreadable_pods) = (Vec::new(), Vec::new());
        let mut declared_sizes = Sharer::default();
        for pod in pods.resizable() {
            match pod.resources.as_deref() {
                Ok(resources) => {
                    let declared = declared_sizes.share(baseline.declared_running_pod(workload, pod, resources));
                    managed_pods.push(ManagedPod { pod, resources, declared });
                }
                Err(fault) => unreadable_pods.push(fault),
            }
        }
        let context = Self {
            workload,
            observed,
            learned: &observed.learned,
            grouping,
            part: None,
            now,
            template: workload.completed_template().unwrap_or_default(),
            sizes,
            baseline,
            constraints: WorkloadConstraints::of(workload),
            least_envelope: state.least_envelope(),
            released_at: state.released_at(),
            hpa_changed_at: state.hpas.iter().filter_map(|hpa| hpa.changed_at).max(),
            pods,
            managed_pods,
            unreadable_pods,
        };
        (context, state)
    }

    /// One context for each group, in the order of their states. None if the workload has no groups.
    pub fn split(&self) -> Vec<Context<'_>> {
        let Ok(Some(grouping)) = &self.grouping else { return Vec::new() };
        let position_of = |pod: &Pod| grouping.position_of(pod, &self.workload.cluster.nodes);
        let members = self.pods.split(grouping.names.len(), position_of);
        let mut managed: Vec<Vec<_>> = members.iter().map(|pods| Vec::with_capacity(pods.active().count())).collect();
        for pod in &self.managed_pods {
            position_of(pod.pod).into_iter().for_each(|position| managed[position].push(pod.clone()));
        }
        let members = members.into_iter().zip(managed);
        let mut contexts = Vec::new();
        for (name, (mut pods, mut managed_pods)) in grouping.names.iter().zip(members) {
            let mut group_pods = Some(pods.active().count() as i64);
            if name == ALL {
                (pods, managed_pods, group_pods) = (self.pods.clone(), self.managed_pods.clone(), None);
            }
            contexts.push(Context {
                learned: self.learned.of_group(name, self.settings().min_history),
                grouping: Ok(None),
                part: Some(Part { name, resources: grouping.resources_of(name), whole: self }),
                template: self.template.clone(),
                sizes: self.sizes.clone(),
                baseline: self.baseline.clone(),
                constraints: WorkloadConstraints { group_pods, ..self.constraints.clone() },
                pods,
                managed_pods,
                unreadable_pods: Vec::new(),
                ..*self
            });
        }
        contexts
    }

    /// One context for each group that is sized: those of `split`, or else this one.
    pub fn or_groups<'b>(&'b self, groups: &'b [Context<'b>]) -> Vec<&'b Context<'b>> {
        if groups.is_empty() { vec![self] } else { groups.iter().collect() }
    }

    /// The context of all the workload's pods.
    pub fn whole(&self) -> &Self {
        self.part.map_or(self, |part| part.whole)
    }

    pub fn group_name(&self) -> Option<&'a SmolStr> {
        self.part.map(|part| part.name)
    }

    /// Whether this resource is sized here, and not by another group that has the same pods.
    pub fn sizes_resource(&self, resource: Resource) -> bool {
        self.part.is_none_or(|part| part.resources[resource])
    }

    /// Whether these are the pods of one role, such as the followers, between which a pod can move.
    pub fn is_role(&self) -> bool {
        !self.sizes_resource(Resource::Memory)
    }

    pub fn settings(&self) -> &'a Settings<'a> {
        &self.workload.settings
    }

    pub fn signals(&self, pod: &Pod, container: &str) -> Option<&'a Signals> {
        self.observed.signals_of(pod, container)
    }

    /// How long a pod gets to find a node, or to start and become Ready, before podfit stops counting on it.
    pub fn time_to_start(&self) -> Span {
        self.settings().observe.clamp(Span::seconds(30), Span::minutes(10))
    }

    /// Whether sizes follow measured usage, and not a policy's source.
    pub fn is_measured(&self) -> bool {
        self.settings().source.is_none()
    }

    /// A pod of the template as the user declared it.
    pub fn declared_template(&self) -> PodResources {
        self.workload.completed(&self.sizes.declared)
    }

    /// Whether new pods are Guaranteed, so that each request stays equal to its limit.
    pub fn keeps_guaranteed(&self) -> bool {
        self.template.qos() == Qos::Guaranteed && !self.settings().relaxes(&self.declared_template())
    }

    /// The declared template, with what is injected into its pods.
    pub fn declared_whole_pod(&self) -> PodResources {
        let mut pod = self.declared_template();
        if let Some(newest) = self.managed_pods.last() {
            let injected =
                newest.declared.long_running().filter(|container| self.template.container(&container.name).is_none());
            pod.containers.extend(injected.cloned());
            pod.envelope = pod.envelope.or(newest.declared.envelope);
        }
        pod
    }

    /// The declared template, or for an injected container the newest pod that has it.
    pub fn declared_pod_with(&self, container: &str) -> Option<PodResources> {
        if self.template.container(container).is_some() {
            return Some(self.declared_template());
        }
        self.managed_pods.iter().rev().map(|pod| &*pod.declared).find(|pod| pod.container(container).is_some()).cloned()
    }

    /// The template's long-running containers, and the injected ones that a policy names.
    pub fn sized_containers(&self) -> BTreeSet<&str> {
        let mut names: BTreeSet<&str> = self.template.long_running().map(|container| container.name.as_str()).collect();
        for name in self.settings().named_containers().filter(|name| self.template.container(name).is_none()) {
            names.insert(name);
        }
        names
    }

    /// What the webhook would make of a pod of the template.
    pub fn size_new_pod(&self, targets: &Targets) -> Option<Sized> {
        let template = self.workload.template.as_ref()?;
        let declared = self.baseline.declared_pod(&self.template, None);
        let nodes = self.constraints.largest_nodes(&template.placement);
        let constraints =
            self.constraints.on(&self.template, &template.traits, Charge::Template, nodes, self.least_envelope);
        let settings = self.settings();
        Some(size(&SizingInput {
            pod: &self.template,
            declared: &declared,
            targets,
            settings,
            constraints: &constraints,
        }))
    }

    /// What `targets` would make of `pod` if no LimitRange, quota or node stood in the way.
    pub fn size_unconstrained(&self, pod: &PodResources, declared: &PodResources, targets: &Targets) -> PodResources {
        let constraints = Constraints { features: self.workload.cluster.features, ..Constraints::default() };
        size(&SizingInput { pod, declared, targets, settings: self.settings(), constraints: &constraints }).resources
    }
}

impl ManagedPod<'_> {
    /// Whether podfit has had a hand in the pod's size, at creation, by a resize or through its template.
    pub fn was_sized(&self) -> bool {
        self.pod.declared.is_some() || *self.declared != *self.resources
    }
}
