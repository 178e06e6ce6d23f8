//! Takes each group of a workload's pods one step on: its target, its canary, and the resizes that are due. By default all
//! the pods are one group.

use super::actions::Watch;
use super::cluster_limits::ClusterLimits;
use super::context::Context;
use super::effects::{Effects, about_group};
use super::gates::{Allow, Gates};
use super::grouping::EMPTY_GROUP_LASTS;
use super::rollout::canary::{self, Canaries, Progress};
use super::rollout::pod_actions::PodActions;
use super::rollout::pods::PodPlans;
use super::rollout::view::RolloutView;
use super::state::SizingState;
use super::state::group::GroupState;
use super::target::{self, TargetFindings};
use super::{largest, rollout};
use crate::api::policy::Promote;
use crate::api::workload_size::Phase;
use crate::base::schedule::{Span, Time};

/// A canary that has not passed this long after it could have stops keeping other groups waiting.
const SLOWEST_CANARY: Span = Span::minutes(15);

/// What one group has come to, or all of them together.
pub struct Advanced<'a> {
    pub target: TargetFindings,
    pub progress: Progress,
    pub pods: PodPlans<'a>,
}

/// `contexts` and `watches` have one for each of the state's sized groups, and so has the result.
pub fn each_group<'a>(
    contexts: &[&'a Context<'a>],
    watches: &[Watch],
    gates: &Gates,
    state: &mut SizingState,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) -> (Vec<Advanced<'a>>, PodActions) {
    let mut groups: Vec<&mut GroupState> = state.sized_groups().collect();
    let (mut all, mut chosen) = (Vec::new(), PodActions::default());
    for (position, (context, watch)) in contexts.iter().copied().zip(watches).enumerate() {
        effects.turn_to(context.group_name());
        let mut target_gates = gates.clone();
        if let Some(until) = waits_for_other_canaries(context, &groups, position) {
            target_gates.retarget = gates.retarget.min(Allow::OomRecovery);
            effects.requeue_at(until);
        }
        let group = &mut *groups[position];
        let target = target::update(context, &target_gates, &target::running_sizes(context), group, effects);
        let pods = PodPlans::new(context, group, limits);
        let progress = canary::advance(context, gates, &pods, watch, group, effects);
        let view = RolloutView { context, gates, group, pods: &pods };
        rollout::choose_actions(&view, &progress.canaries, &mut chosen, limits, effects);
        all.push(Advanced { target, progress, pods });
    }
    effects.turn_to(None);
    (all, chosen)
}

/// A group is often a single pod, so `canaryPercent` also bounds how many groups try a size at once.
fn waits_for_other_canaries(context: &Context<'_>, groups: &[&mut GroupState], position: usize) -> Option<Time> {
    let settings = context.settings();
    if groups.len() == 1 || groups[position].is_on_trial() || settings.promote == Promote::Manual {
        return None;
    }
    let trying = groups.iter().filter(|group| group.is_on_trial() && group.has_running_canary());
    let ends = trying.map(|group| group.change_started() + settings.observe + SLOWEST_CANARY);
    let ends: Vec<Time> = ends.filter(|end| context.now < *end).collect();
    let most = (groups.len() * usize::from(settings.canary_percent)).div_ceil(100).max(1);
    ends.iter().copied().min().filter(|_| ends.len() >= most)
}

/// Notes which groups have no pods, and has the workload's own state mirror the largest.
pub fn sum_up_state(whole: &Context<'_>, contexts: &[Context<'_>], state: &mut SizingState, effects: &mut Effects) {
    if contexts.is_empty() {
        return;
    }
    for (context, group) in contexts.iter().zip(&mut state.groups) {
        group.empty_since = group.empty_since.or(Some(whole.now)).filter(|_| context.pods.active().next().is_none());
        effects.requeue_at(group.empty_since.map(|since| since + EMPTY_GROUP_LASTS));
    }
    let groups: Vec<_> = contexts.iter().zip(state.groups.iter().map(|group| &group.state)).collect();
    state.group = largest::state(whole, &groups);
}

/// What the workload as a whole has come to. A group with no pods has no say, unless none has any.
pub fn together<'a>(
    whole: &Context<'_>,
    contexts: &[Context<'_>],
    mut groups: Vec<Advanced<'a>>,
    largest: &GroupState,
) -> Advanced<'a> {
    if contexts.is_empty() {
        return groups.remove(0);
    }
    let mut target = TargetFindings::default();
    let mut progress = Progress { phase: Phase::Learning, canaries: Canaries::Everyone, waiting: None };
    let stage = |phase| {
        [Phase::Settled, Phase::Rolling, Phase::Observing, Phase::Canary].iter().position(|stage| *stage == phase)
    };
    for (context, group) in contexts.iter().zip(&groups) {
        if !context.managed_pods.is_empty() || whole.managed_pods.is_empty() {
            target.add_group(context.group_name(), &group.target);
            progress.phase = std::cmp::max_by_key(progress.phase, group.progress.phase, |phase| stage(*phase));
            progress.waiting =
                progress.waiting.or(group.progress.waiting.clone().map(|note| about_group(context.group_name(), note)));
        }
    }
    let pods =
        PodPlans::joined(groups.into_iter().map(|group| group.pods).collect(), whole.size_new_pod(&largest.targets()));
    Advanced { target, progress, pods }
}
