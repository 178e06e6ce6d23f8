//! Turns a decision to resize one pod into an action, with the annotations that must be written first.

use super::baseline::kept_size;
use super::budget::ClusterLimits;
use super::disruption::may_disrupt;
use super::live::{Fleet, Member};
use super::pass::Pass;
use super::{Action, Resize, refresh, rescued};
use crate::api::annotation::{Annotation, Boost, Declared, EnvelopeChange, Refresh, Resized};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Amounts, Resource};
use crate::model::node::Room;
use crate::model::pod_resources::PodResources;
use crate::patch::describe;

pub struct Order {
    pub after: PodResources,
    pub reason: Reason,
    /// Why a stuck resize is being taken back.
    pub stuck: Option<Note>,
    /// The state of a refresh that this order carries on.
    pub refresh: Option<Refresh>,
}

pub fn growth(before: &PodResources, after: &PodResources) -> Room {
    let (before, after) = (before.requests(), after.requests());
    Room::from_fn(|resource| after[resource] - before[resource])
}

impl Order {
    pub fn new(after: PodResources, reason: Reason) -> Self {
        Self { after, reason, stuck: None, refresh: None }
    }

    /// Adds the action to the pass, unless it would restart a container out of turn.
    pub fn place(mut self, pass: &mut Pass<'_>, fleet: &Fleet<'_>, member: &Member<'_>, budget: &mut ClusterLimits) {
        if self.reason != Reason::CgroupRefreshed && self.stuck.is_none() {
            refresh::begin(pass, fleet, member, &mut self, budget);
        }
        let nudged = refresh::nudged_after(member, &self);
        let (Self { after, reason, stuck, refresh }, pod) = (self, member.pod);
        let restarts = member.resources.containers.iter().zip(&after.containers).any(|(old, new)| {
            let changes = |resource| old.resources.request_limit(resource) != new.resources.request_limit(resource);
            Resource::ALL.into_iter().any(|resource| old.restarts_on[resource] && changes(resource))
        });
        let disrupts = restarts && pod.status.is_ready && stuck.is_none();
        if (after == *member.resources && !member.may_tidy) || (disrupts && !may_disrupt(pass, fleet, pod)) {
            return;
        }

        let added = growth(member.resources, &after);
        budget.spend_resize(&pass.subject.id.uid, pod.node.as_deref(), added, pass.now);
        let deaths =
            pod.status.containers.iter().filter(|own| own.deaths > 0).map(|own| (own.name.to_string(), own.deaths));

        let (refresh, rescue) = (refresh.map(Box::new), rescued::holding(pod, pass.now).cloned().map(Box::new));
        let envelopes = pod.actual_resources().and_then(|actual| actual.envelope).zip(after.envelope);
        let envelope = envelopes.map(|(from, to)| Box::new(EnvelopeChange { from, to }));
        let resized = Resized {
            at: pass.now,
            was_ready: pod.status.is_ready,
            deaths: deaths.collect(),
            added,
            refresh,
            envelope,
            nudged,
            rescue,
        };

        let mut declared = pod.declared.as_deref().cloned().unwrap_or_default();
        let kept = kept_size(pass.subject, &member.declared);
        declared.size.containers = declared.size.containers.into_iter().chain(kept.containers).collect();
        declared.size.envelope = kept.envelope;
        let mut annotations = vec![(Declared::KEY, Some(declared.text())), (Resized::KEY, Some(resized.text()))];
        if pod.boost.is_some() && (!member.is_boosted() || (reason == Reason::BoostEnded && after == *member.resources))
        {
            annotations.push((Boost::KEY, None));
        }
        pass.actions.push(Action::Resize(Box::new(Resize {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            resource_version: pod.resource_version.to_string(),
            why: reason.because(format!("{}: {}", pod.name, describe(member.resources, &after))),
            before: member.resources.clone(),
            after,
            annotations,
            needs_annotations: pod.declared.is_none() || reason == Reason::Resized,
            disrupts,
            stuck,
            node_resizes_envelopes: pod.status.allocated != Amounts::default(),
            change: pass.change_started(),
        })));
    }
}
