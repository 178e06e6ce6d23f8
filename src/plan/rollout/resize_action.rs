//! Turns a decision to resize one pod into an action, with the annotations that must be written first.

use super::pods::PodPlan;
use super::running_pod::refusals_date_from;
use super::view::RolloutView;
use crate::api::annotation::{Annotation, Boost, Declared, EnvelopeChange, Refresh, Resized};
use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Amounts, PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::pod_resources::PodResources;
use crate::patch::describe;
use crate::plan::actions::{Resize, added_requests};
use crate::plan::declared::annotated_size;
use crate::plan::nudges::{limit_before_nudges, memory_of};
use crate::plan::pods::{recent_edits, recent_rescue};

/// The size that a pod should get next, and why.
pub struct ResizeIntent {
    pub after: PodResources,
    pub reason: Reason,
    /// Why a stuck resize is being cancelled.
    pub stuck: Option<Note>,
    /// The state of the cgroup workaround that this resize carries on.
    pub refresh: Option<Refresh>,
}

impl ResizeIntent {
    pub fn new(after: PodResources, reason: Reason) -> Self {
        Self { after, reason, stuck: None, refresh: None }
    }

    pub fn into_action(self, view: &RolloutView<'_>, plan: &PodPlan<'_>) -> Resize {
        let (pod, before) = (plan.pod, plan.resources);
        let mut annotations = vec![
            (Declared::KEY, Some(declared_annotation(view, plan).text())),
            (Resized::KEY, Some(self.resized_annotation(plan, view.context.now).text())),
        ];
        let is_boost_over = !plan.is_boosted() || (self.reason == Reason::BoostEnded && self.after == *before);
        if pod.boost.is_some() && is_boost_over {
            annotations.push((Boost::KEY, None));
        }
        Resize {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            resource_version: pod.resource_version.to_string(),
            why: self.reason.because(format!("{}: {}", pod.name, describe(before, &self.after))),
            disrupts: restarts_a_container(before, &self.after) && plan.is_ready() && self.stuck.is_none(),
            before: before.clone(),
            after: self.after,
            annotations,
            needs_annotations: pod.declared.is_none() || self.reason == Reason::Resized,
            stuck: self.stuck,
            node_resizes_envelopes: pod.status.allocated != Amounts::default(),
            change: refusals_date_from(view.context, view.group),
        }
    }

    fn resized_annotation(&self, plan: &PodPlan<'_>, now: Time) -> Resized {
        let pod = plan.pod;
        let changes = plan.resources.differs_in(&self.after);
        let died = pod.status.containers.iter().filter(|container| container.deaths > 0);
        let envelopes = pod.actual_resources().and_then(|actual| actual.envelope).zip(self.after.envelope);
        Resized {
            at: now,
            was_ready: plan.is_ready(),
            changed_at: Some(PerResource::from_fn(|resource| {
                if changes[resource] { now } else { pod.resized_at(resource).unwrap_or_default() }
            })),
            deaths: died.map(|container| (container.name.clone(), container.deaths)).collect(),
            added: added_requests(plan.resources, &self.after),
            refresh: self.refresh.clone().map(Box::new),
            envelope: envelopes.map(|(from, to)| Box::new(EnvelopeChange { from, to })),
            nudged: self.limits_before_nudges(plan),
            rescue: recent_rescue(pod, now).cloned().map(Box::new),
            edits: recent_edits(pod, now).cloned().collect(),
        }
    }

    /// For each container that will have a nudged limit after this resize, the limit that it stands for.
    fn limits_before_nudges(&self, plan: &PodPlan<'_>) -> ByName<Quantity> {
        let meant = |name: &str| {
            let known = limit_before_nudges(plan.pod, plan.resources, name);
            let new_limit = memory_of(&self.after, name).limit;
            match &self.refresh {
                Some(refresh) if refresh.container == name && refresh.nudges > 0 => {
                    known.or(refresh.settled.limits.memory).filter(|meant| Some(*meant) < new_limit)
                }
                _ if new_limit == memory_of(plan.resources, name).limit => known,
                _ => None,
            }
        };
        let names = self.after.containers.iter().map(|container| container.name.as_str());
        names.filter_map(|name| Some((name, meant(name)?))).collect()
    }
}

fn declared_annotation(view: &RolloutView<'_>, plan: &PodPlan<'_>) -> Declared {
    let mut annotation = plan.pod.declared.as_deref().cloned().unwrap_or_default();
    let size = annotated_size(&plan.managed.declared, |name| view.context.workload.sizes_container(name));
    annotation.size.containers = annotation.size.containers.into_iter().chain(size.containers).collect();
    annotation.size.envelope = size.envelope;
    annotation
}

fn restarts_a_container(before: &PodResources, after: &PodResources) -> bool {
    before.containers.iter().zip(&after.containers).any(|(old, new)| {
        let changes = |resource| old.resources.request_limit(resource) != new.resources.request_limit(resource);
        Resource::ALL.into_iter().any(|resource| old.restarts_on[resource] && changes(resource))
    })
}
