//! What sizing a new pod takes from its workload. It borrows nothing, so it can be worked out ahead of any pod.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::api::policy::{Groups, Mode};
use crate::api::size::Targets;
use crate::api::workload_size::{Backoff, Status};
use crate::base::by_name::ByName;
use crate::base::reason::Reason;
use crate::base::resources::{Resource, Resources};
use crate::base::schedule::Time;
use crate::model::limit_range::with_default_requests;
use crate::model::node::Nodes;
use crate::model::pod_status::Phase;
use crate::model::policy::Policy;
use crate::model::settings::Settings;
use crate::plan::context::Context;
use crate::plan::declared::{Baseline, DeclaredSizes};
use crate::plan::effects::Effects;
use crate::plan::gates::Gates;
use crate::plan::grouping::{MOST_GROUPS, OTHER, fixed_key};
use crate::plan::hold::Hold;
use crate::plan::observed::WorkloadState;
use crate::plan::state::SizingState;
use crate::plan::target;
use crate::plan::workload::Workload;

#[derive(Debug)]
pub struct AdmissionInputs {
    pub namespace_mode: Mode,
    /// Best first.
    pub policies: Box<[Arc<Policy>]>,
    /// While it runs, pods are left as declared.
    pub suspension: Option<Box<Backoff>>,
    /// With groups, the largest size.
    pub targets: Targets,
    groups: Option<Box<(Groups, ByName<Targets>)>>,
    pub baseline: Baseline,
    /// The template's containers.
    pub containers: ByName<TemplateValues>,
    pub envelope: Option<Box<EnvelopeValues>>,
    /// The containers that may get a startup boost.
    pub boostable: Box<[SmolStr]>,
}

/// A value that is neither of these is an edit that the controller has not seen yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TemplateValues {
    /// When the targets were worked out.
    pub last_seen: Resources,
    pub declared: Resources,
}

#[derive(Debug, Default, PartialEq)]
pub struct EnvelopeValues {
    pub template: TemplateValues,
    /// What a person has lately raised it to.
    pub least: Resources,
}

impl AdmissionInputs {
    /// The targets of the group that a pod with this name and node will be in, if that is known.
    pub fn targets_of_group(&self, pod: &str, node: Option<&str>, nodes: &Nodes) -> Option<&Targets> {
        let (by, targets) = self.groups.as_deref()?;
        let key = fixed_key(by, pod, node, nodes)?;
        // While there are places left, a new key gets a group of its own, which starts from the largest size.
        targets.get(&key).or_else(|| targets.get(OTHER).filter(|_| targets.keys().count() > MOST_GROUPS))
    }

    pub fn sizes_container(&self, name: &str, settings: &Settings<'_>) -> bool {
        self.containers.get(name).is_some() || settings.named_containers().any(|named| named == name)
    }

    /// An error is why the workload's pods are left as they are.
    pub fn of(workload: &Workload<'_>, now: Time) -> Result<Self, Reason> {
        let stored = workload.stored().map_err(|_| Reason::RecordUnreadable)?;
        let gates = Gates::of(workload, None, now);
        if !gates.sizes_new_pods {
            return Err(gates.closed.map_or(Reason::Disabled, |gate| gate.reason));
        }
        let (sizes, state, targets) = match stored {
            Some(status) => (DeclaredSizes::load(status), SizingState::load(status), published_targets(status)),
            None => before_first_reconcile(workload, &gates, now),
        };
        let in_template = workload.template.iter().flat_map(|template| &template.resources.containers);
        let containers = in_template.map(|container| {
            let [last_seen, declared] = [&sizes.in_template, &sizes.declared].map(|size| {
                with_default_requests(size.containers.get(&container.name).copied().unwrap_or(container.resources))
            });
            (container.name.clone(), TemplateValues { last_seen, declared })
        });
        let containers: ByName<TemplateValues> = containers.collect();
        let mut envelope = EnvelopeValues { least: state.least_envelope(), ..EnvelopeValues::default() };
        if stored.is_some() {
            let [last_seen, declared] =
                [&sizes.in_template, &sizes.declared].map(|size| size.envelope.unwrap_or_default());
            envelope.template = TemplateValues { last_seen, declared };
        }
        let policies = workload.cluster.policies_of(workload.namespace_state, workload.id, &workload.detail.labels);
        Ok(Self {
            namespace_mode: workload.namespace_mode,
            policies: policies.into_iter().cloned().collect(),
            suspension: state.suspension().cloned().map(Box::new),
            targets,
            groups: stored.and_then(published_groups).map(Box::new),
            baseline: Baseline::new(workload, &sizes, state.persist.open()),
            boostable: boostable(workload, &containers),
            containers,
            envelope: (envelope != EnvelopeValues::default()).then(|| Box::new(envelope)),
        })
    }
}

fn published_targets(status: &Status) -> Targets {
    status.admission_target.as_ref().map(|published| published.containers.clone()).unwrap_or_default()
}

fn published_groups(status: &Status) -> Option<(Groups, ByName<Targets>)> {
    let sizes =
        status.groups.iter().filter_map(|group| Some((group.name.clone(), group.admission_target.clone()?.containers)));
    Some((status.grouped_by.as_deref()?.clone(), sizes.collect()))
}

/// A new workload's pods can arrive before its WorkloadSize exists, and a Job's always do. They get what that will say.
fn before_first_reconcile(workload: &Workload<'_>, gates: &Gates, now: Time) -> (DeclaredSizes, SizingState, Targets) {
    let (nothing_observed, mut effects) = (WorkloadState::default(), Effects::new(now));
    let (context, mut state) = Context::load(workload, &nothing_observed, now, &mut effects);
    // With pods already running, the first size has to pass the controller's canary.
    if !context.pods.all().any(|pod| pod.status.phase == Phase::Running && pod.declared.is_none()) {
        target::update(&context, gates, &target::running_sizes(&context), &mut state.group, &mut effects);
    }
    let targets = state.group.admission_targets();
    (context.sizes, state, targets)
}

fn boostable(workload: &Workload<'_>, in_template: &ByName<TemplateValues>) -> Box<[SmolStr]> {
    let settings = &workload.settings;
    // A boost is ended by a resize, which none of these would get.
    let is_idle = workload.hpas().any(|hpa| hpa.is_scaled_to_zero);
    if settings.startup_boost.is_none() || settings.mode != Mode::Auto || workload.is_paused() || is_idle {
        return Box::default();
    }
    let sized = in_template.keys().cloned().chain(settings.named_containers().map(SmolStr::from));
    sized.filter(|name| Hold::on(workload, name, Resource::Cpu).is_none()).collect()
}
