//! What the status says about each group of pods, and how their sizes show in the workload's one line.

use smol_str::SmolStr;

use super::drift::without_drift;
use super::outlook::Outlook;
use super::summary::{self, Requests};
use crate::api::group::GroupStatus;
use crate::api::policy::Mode;
use crate::api::size::{ByContainer, Targets};
use crate::api::workload_size::{AdmissionTarget, Phase, Recommendation, Status, Summary};
use crate::base::resources::{PerResource, Resource};
use crate::plan::advance::Advanced;
use crate::plan::context::Context;
use crate::plan::gates::Gates;
use crate::plan::largest;
use crate::plan::rollout::view::RolloutView;
use crate::plan::state::SizingState;

pub struct Described {
    groups: Vec<Group>,
    /// For a new pod whose group is unknown.
    pub largest: Targets,
}

struct Group {
    phase: Phase,
    summary: Summary,
    recommendation: ByContainer<Recommendation>,
    admission_target: Option<AdmissionTarget>,
    /// Of the resources that it sizes, if it has pods.
    requests: PerResource<Option<Requests>>,
}

/// `None` if the workload has no groups.
pub fn describe(
    whole: &Context<'_>,
    contexts: &[Context<'_>],
    advanced: &[Advanced<'_>],
    gates: &Gates,
    state: &SizingState,
) -> Option<Described> {
    contexts.first()?;
    let (mut groups, mut for_new_pods) = (Vec::new(), Vec::new());
    for ((context, advanced), group) in contexts.iter().zip(advanced).zip(&state.groups) {
        let view = RolloutView { context, gates, group: &group.state, pods: &advanced.pods };
        let stored = whole.workload.stored().ok().flatten().and_then(|status| status.group(&group.name));
        let containers = group.state.admission_targets();
        groups.push(describe_one(&view, advanced, stored, &containers));
        for_new_pods.push((context, containers));
    }
    Some(Described { groups, largest: largest::targets(whole, &for_new_pods) })
}

fn describe_one(
    view: &RolloutView<'_>,
    advanced: &Advanced<'_>,
    stored: Option<&GroupStatus>,
    for_new_pods: &Targets,
) -> Group {
    let (context, fresh) = (view.context, &advanced.target.recommendations);
    let recommendation = stored.map_or_else(|| fresh.clone(), |stored| without_drift(fresh, &stored.recommendation));
    let status =
        Status { mode: context.settings().mode, target: view.group.targets(), recommendation, ..Status::default() };
    let outlook = Outlook::of(view, &status);
    let requests = PerResource::from_fn(|resource| {
        context.sizes_resource(resource).then(|| summary::requests(view, outlook.as_ref(), resource))
    });
    let column =
        |resource| requests[resource].map(|requests| summary::column(&[requests], resource)).unwrap_or_default();
    let reason = advanced.target.blockers.first().or(advanced.target.trims.iter().min());
    let is_recommended = advanced.target.recommended.as_ref().is_some_and(|verdict| verdict.is_true);
    Group {
        phase: match view.group.change() {
            Some(_) if status.mode > Mode::Recommend => advanced.progress.phase,
            _ if !is_recommended => Phase::Learning,
            _ if status.mode > Mode::Recommend => Phase::Settled,
            _ => Phase::Recommended,
        },
        summary: Summary {
            cpu: column(Resource::Cpu),
            memory: column(Resource::Memory),
            pods: summary::pods_column(view, outlook.is_none()),
            reason: reason.map(|note| SmolStr::from(note.reason.to_string())).unwrap_or_default(),
        },
        admission_target: view.gates.sizes_new_pods.then(|| AdmissionTarget { containers: for_new_pods.clone() }),
        requests: if context.managed_pods.is_empty() { PerResource::default() } else { requests },
        recommendation: status.recommendation,
    }
}

impl Described {
    /// `status` must have the groups' states already.
    pub fn store(&self, status: &mut Status) {
        for (stored, group) in status.groups.iter_mut().zip(&self.groups) {
            stored.phase = group.phase;
            stored.summary.clone_from(&group.summary);
            stored.recommendation.clone_from(&group.recommendation);
            stored.admission_target.clone_from(&group.admission_target);
        }
    }

    /// Of the groups that have pods.
    pub fn requests(&self, resource: Resource) -> Vec<Requests> {
        self.groups.iter().filter_map(|group| group.requests[resource]).collect()
    }
}
