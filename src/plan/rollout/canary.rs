//! Takes a change through its stages: canary, observation, promotion, and settling.
//!
//! Canaries are not listed anywhere. A canary is a pod that has the target, so a restart of podfit loses nothing.

use super::observation::{self, Judgement};
use super::pods::{PodPlan, PodPlans};
use crate::api::policy::PersistWhen;
use crate::api::workload_size::{Change, MoveState, Phase};
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::model::meta::{BuiltIn, Uid};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::plan::actions::Watch;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::gates::{Allow, Gates};
use crate::plan::pods::recent_rescue;
use crate::plan::state::group::GroupState;
use crate::plan::state::moves::LatestMove;

pub struct Progress {
    pub phase: Phase,
    pub canaries: Canaries,
    /// What the change is waiting for.
    pub waiting: Option<Note>,
}

/// The running pods that should have the target now. The others keep the size from before it.
pub enum Canaries {
    Everyone,
    Only(Vec<Uid>),
}

impl Canaries {
    pub fn includes(&self, pod: &Pod) -> bool {
        match self {
            Self::Everyone => true,
            Self::Only(chosen) => chosen.contains(&pod.uid),
        }
    }
}

/// The pods, by their part in the change.
struct Selection<'a> {
    /// Those that run with it.
    exposed: Vec<&'a PodPlan<'a>>,
    /// Those that a resize could give it to, the best canary first.
    candidates: Vec<&'a PodPlan<'a>>,
    /// How many of those should get it now.
    missing: usize,
    /// Whether a running pod is, or can be, a canary that shows anything.
    has_running_canary: bool,
}

pub fn advance(
    context: &Context<'_>,
    gates: &Gates,
    pods: &PodPlans<'_>,
    watch: &Watch,
    group: &mut GroupState,
    effects: &mut Effects,
) -> Progress {
    let Some(mut change) = group.change().cloned() else {
        return Progress { phase: Phase::Learning, canaries: Canaries::Everyone, waiting: None };
    };
    let uses_canary = uses_canary(context, group);
    if !change.passed && pods.iter().any(|pod| is_down_regardless(pod, &change)) {
        effects.requeue_at(change.started_at + context.time_to_start());
    }
    let selection = select(context, group, pods, &change);
    if gates.retarget > Allow::Reverts {
        change.in_place = uses_canary && selection.has_running_canary;
    }

    let mut waiting = None;
    if !change.passed {
        if selection.has_lost_its_canaries() {
            change.observed_since = None;
        }
        if change.observed_since.is_none() && selection.can_be_observed(context, pods) {
            change.observed_since = Some(context.now);
        }
        match observation::judge(context, &change, group.is_on_trial(), &selection.exposed, watch) {
            Judgement::NotBegun => {}
            Judgement::Waiting { cause, until } => {
                effects.requeue_at(until);
                waiting = Some(cause);
            }
            Judgement::Passed(_) if gates.retarget < Allow::Everything => {}
            Judgement::Passed(event) => {
                if group.is_on_trial() && change.in_place {
                    effects.record_event(event);
                }
                change.passed = true;
                change.in_place = false;
            }
        }
    }
    group.advance_change(change.clone());
    if start_watches(context, group) {
        change.settled_at = None;
    }

    let awaits_canary = uses_canary && !change.passed;
    let is_next = |pod: &PodPlan<'_>| pod.needs_resize() && !pod.is_boosted() && !pod.is_starting();
    let has_pods_to_resize = context.workload.resizes_in_place() && !awaits_canary && pods.iter().any(is_next);
    let is_rolling = has_pods_to_resize || pods.is_any_resizing();
    if change.passed && !is_rolling {
        change.settled_at.get_or_insert(context.now);
    }
    let phase = match change.observed_since {
        Some(_) if !change.passed => Phase::Observing,
        None if awaits_canary && (change.in_place || selection.missing > 0) => Phase::Canary,
        _ if is_rolling => Phase::Rolling,
        _ => Phase::Settled,
    };
    if phase == Phase::Settled && !change.passed {
        waiting = Some(Reason::AwaitingNewPod.because("no pod has been Ready at the new size yet; new pods get it"));
    }
    if phase == Phase::Canary
        && selection.missing == 0
        && let Some(canary) = selection.exposed.iter().find(|pod| !pod.is_ready() && pod.pending.is_none())
    {
        waiting = Some(Reason::PodNotReady.because(format!("the canary {} is not Ready", canary.pod.name)));
    }
    group.advance_change(change);
    group.expire(context.now);
    Progress { phase, canaries: if awaits_canary { selection.canaries() } else { Canaries::Everyone }, waiting }
}

/// Whether some pods get the change before the others.
fn uses_canary(context: &Context<'_>, group: &GroupState) -> bool {
    let settings = context.settings();
    // Such a policy has asked for the template to be written at once, which no canary could precede.
    let persists_at_once = settings.persist.when == Some(PersistWhen::OnRecommendation);
    group.is_on_trial() && settings.canary_percent < 100 && !persists_at_once
}

pub fn canary_count(context: &Context<'_>, group: &GroupState, pods: usize) -> usize {
    if !uses_canary(context, group) {
        return pods;
    }
    (pods * usize::from(context.settings().canary_percent)).div_ceil(100).clamp(pods.min(1), pods)
}

/// Whether a pod runs with the change: all of it, or as much as fits.
pub fn is_exposed(context: &Context<'_>, group: &GroupState, pod: &PodPlan<'_>) -> bool {
    if !pod.is_at_target() || !pod.is_scheduled() || pod.is_boosted() || pod.pod.is_skipped {
        return false;
    }
    let mut moves = group.iter().filter_map(|(name, resource, state)| Some((name, resource, state.latest_move()?)));
    // A rescued pod keeps its memory for a while, and so says nothing about having less.
    if recent_rescue(pod.pod, context.now).is_some() && is_trying_less_memory(group) {
        return false;
    }
    let is_part_of_change = |(name, resource, latest): (&str, Resource, LatestMove)| {
        latest.at >= group.change_started() && has_move(pod.resources, name, resource, &latest)
    };
    pod.shortfall().is_none() || (pod.pod.edits.is_empty() && moves.any(is_part_of_change))
}

fn is_trying_less_memory(group: &GroupState) -> bool {
    group.iter().any(|(_, resource, state)| {
        resource == Resource::Memory
            && state.is_on_trial()
            && state.latest_move().is_some_and(|trial| trial.is_decrease())
    })
}

fn has_move(pod: &PodResources, name: &str, resource: Resource, latest: &LatestMove) -> bool {
    pod.container(name).is_some_and(|container| latest.has_reached(container.resources.request_limit(resource)))
}

fn select<'a>(context: &Context<'_>, group: &GroupState, pods: &'a PodPlans<'a>, change: &Change) -> Selection<'a> {
    // A pod that does not come up can show nothing about the size, so new pods wait for it only so long.
    let is_overdue = !change.passed && context.now >= change.started_at + context.time_to_start();
    let is_stalled = |pod: &PodPlan<'_>| is_overdue && is_down_regardless(pod, change);
    let (exposed, mut candidates): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| is_exposed(context, group, pod));
    candidates.retain(|pod| {
        let is_resizable = context.workload.resizes_in_place() && pod.needs_resize() && pod.is_scheduled();
        is_resizable && !pod.is_boosted() && !(pod.is_starting() && is_stalled(pod))
    });
    // The oldest pod is the last to be scaled away, but in a StatefulSet it is often the primary.
    if context.workload.kind() == Some(BuiltIn::StatefulSet) {
        candidates.reverse();
    }
    // An earlier trial's canary goes on as the canary, so that no more pods are put at risk.
    candidates.sort_by_key(|pod| (is_stalled(pod), !was_earlier_canary(group, pod), !pod.is_ready()));

    let was_resized =
        |pod: &&&PodPlan<'_>| pod.pod.resized.as_ref().is_some_and(|resized| resized.at >= change.started_at);
    let has_running_canary = (exposed.iter().filter(was_resized))
        .chain(candidates.iter().filter(|pod| is_surely_resizable(context, pod)))
        .any(|pod| !is_stalled(pod));
    let mut selection = Selection { exposed, candidates, missing: 0, has_running_canary };

    // Once the observation has begun, no canary is added: pods that come and go would keep restarting it.
    let is_observing = change.observed_since.is_some() && (change.passed || !selection.has_lost_its_canaries());
    if !(is_observing && uses_canary(context, group)) {
        // A stalled canary gives its place to a Ready pod, and never to another that is down.
        let ready_candidates = selection.candidates.iter().filter(|pod| pod.is_ready()).count();
        let replaced = selection.exposed.iter().filter(|pod| is_stalled(pod)).count().min(ready_candidates);
        let wanted = canary_count(context, group, pods.count());
        selection.missing = wanted.saturating_sub(selection.exposed.len() - replaced).min(selection.candidates.len());
    }
    selection
}

impl Selection<'_> {
    fn has_lost_its_canaries(&self) -> bool {
        self.exposed.is_empty() && !self.candidates.is_empty()
    }

    /// Whether the kubelet has confirmed every canary, and one of them has run with the change.
    fn can_be_observed(&self, context: &Context<'_>, pods: &PodPlans<'_>) -> bool {
        let is_confirmed = self.missing == 0 && self.exposed.iter().all(|pod| pod.pending.is_none());
        is_confirmed && (self.exposed.iter().any(|pod| pod.is_ready()) || has_completed_run(context, pods))
    }

    fn canaries(&self) -> Canaries {
        let chosen = self.exposed.iter().chain(self.candidates.iter().take(self.missing));
        Canaries::Only(chosen.map(|pod| pod.pod.uid.clone()).collect())
    }
}

/// Whether podfit has resized the pod away from where the moves on trial began.
fn was_earlier_canary(group: &GroupState, pod: &PodPlan<'_>) -> bool {
    let mut trials = group.iter().filter(|(_, _, state)| state.is_on_trial());
    pod.pod.resized.is_some()
        && trials.any(|(name, resource, state)| match (pod.resources.container(name), state.proven_target()) {
            (Some(container), Some(before)) => container.resources.requests[resource] != Some(before.request),
            _ => false,
        })
}

/// Whether the pod is not Ready, and was not Ready either when this change reached it.
fn is_down_regardless(pod: &PodPlan<'_>, change: &Change) -> bool {
    let was_ready =
        pod.pod.resized.as_ref().is_some_and(|resized| resized.at >= change.started_at && resized.was_ready);
    !pod.is_ready() && !was_ready
}

/// Where only a dry run can tell, new pods do not wait for a canary that may never exist.
fn is_surely_resizable(context: &Context<'_>, pod: &PodPlan<'_>) -> bool {
    let features = context.workload.cluster.features;
    features.has_resize_subresource && (pod.resources.envelope.is_none() || features.resizes_envelopes())
}

/// Whether a pod that ran to completion had the target, as a CronJob's may between two reconciles.
fn has_completed_run(context: &Context<'_>, pods: &PodPlans<'_>) -> bool {
    let Some(new_pod) = &pods.new_pod else { return false };
    let mut completed = context.pods.succeeded().filter_map(|pod| pod.resources.as_deref().ok());
    completed.any(|pod| pod.has_containers_of(&new_pod.resources))
}

/// A move's watch runs from when a pod first has it. Returns whether any has just begun.
fn start_watches(context: &Context<'_>, group: &mut GroupState) -> bool {
    let mut has_begun = false;
    for (name, resource, state) in group.iter_mut() {
        let Some(latest) = state.latest_move() else { continue };
        let mut pods = context.pods.all().filter_map(|pod| pod.resources.as_deref().ok());
        if latest.state == MoveState::AwaitingPod && pods.any(|pod| has_move(pod, name, resource, &latest)) {
            state.start_watch(context.now);
            has_begun = true;
        }
    }
    has_begun
}
