//! Takes a change through its stages: canary, observation, promotion, and settling.

use foldhash::HashSet;

use super::gates::Allow;
use super::live::{Fleet, Member};
use super::pass::{Pass, has_moved, is_decrease};
use super::rescued;
use crate::api::policy::{PersistWhen, Promote};
use crate::api::workload_size::{Change, Move, MoveState, Phase, Range};
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::meta::{BuiltIn, Uid};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::model::pod_status;

/// How long a move can still be withdrawn after its change has settled, and at the very most.
const WATCH: Span = Span::days(1);
const LONGEST_WATCH: Span = Span::days(7);
/// A pod that was admitted just before a withdrawal may appear well after it.
const WITHDRAWAL_LINGERS: Span = Span::hours(1);
const SETBACK_REMEMBERED: Span = Span::days(30);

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

pub fn canary_count(pass: &Pass<'_>, pods: usize) -> usize {
    let settings = &pass.subject.settings;
    // Such a policy has asked for the template to be written at once, which no canary could precede.
    let is_unpaced = settings.persist.when == Some(PersistWhen::OnRecommendation) || !pass.is_on_trial();
    if is_unpaced { pods } else { (pods * usize::from(settings.canary_percent)).div_ceil(100).clamp(pods.min(1), pods) }
}

/// Whether a pod runs with the change: all of it, or as much as fits.
pub fn is_exposed(pass: &Pass<'_>, member: &Member<'_>) -> bool {
    let mut latest = pass.status.moves.iter().filter(|(_, _, moved)| moved.at >= pass.change_started());
    let has_part = member.pod.edits.is_empty()
        && latest.any(|(name, resource, moved)| has_move(pass, member.resources, name, resource, moved));
    let is_there = member.at_target.resources == *member.resources && (member.shortfall().is_none() || has_part);
    // A rescued pod keeps its memory for a while, and so says nothing about having less.
    let is_cushioned = rescued::holding(member.pod, pass.now).is_some()
        && pass.aims_in(MoveState::Trial).iter().any(|(name, resource, aim)| {
            resource == Resource::Memory
                && is_decrease(pass.status.moves.get(name, resource).and_then(|moved| moved.from), aim)
        });
    is_there && member.is_scheduled() && !member.is_boosted() && !member.pod.is_skipped && !is_cushioned
}

fn has_move(pass: &Pass<'_>, pod: &PodResources, name: &str, resource: Resource, moved: &Move) -> bool {
    let own = pod.container(name).map(|own| own.resources.request_limit(resource));
    own.zip(pass.status.target.get(name, resource)).is_some_and(|(own, aim)| has_moved(own, moved.from, aim))
}

pub fn advance(pass: &mut Pass<'_>, fleet: &Fleet<'_>) -> Canaries {
    let Some(mut change) = pass.status.change.clone() else {
        pass.status.phase = Phase::Learning;
        return Canaries::Everyone;
    };
    let subject = pass.subject;
    let is_resizing = subject.resizes_in_place();
    let (exposed, others): (Vec<&Member<'_>>, Vec<_>) =
        fleet.members.iter().partition(|member| is_exposed(pass, member));
    // A pod that does not come up can show nothing about the size, so new pods wait for it only so long.
    let ready_by = change.started_at + pass.time_to_start();
    let is_overdue = !change.passed
        && fleet.members.iter().any(|member| is_down_regardless(member, &change))
        && pass.has_come(ready_by);
    let stalled = fleet.members.iter().filter(|member| is_overdue && is_down_regardless(member, &change));
    let stalled: HashSet<&Uid> = stalled.map(|member| &member.pod.uid).collect();
    let is_stalled = |member: &Member<'_>| stalled.contains(&member.pod.uid);
    let mut candidates: Vec<&Member<'_>> = others
        .into_iter()
        .filter(|member| is_resizing && member.needs_resize() && member.is_scheduled() && !member.is_boosted())
        .filter(|member| !(member.is_starting() && is_stalled(member)))
        .collect();
    let has_canary = pass.is_on_trial()
        && subject.settings.canary_percent < 100
        && subject.settings.persist.when != Some(PersistWhen::OnRecommendation);
    if exposed.is_empty() && !candidates.is_empty() && !change.passed {
        change.observed_since = None;
    }

    // Once the observation has begun, no canary is added: pods that come and go would keep restarting it.
    let wanted =
        if has_canary && change.observed_since.is_some() { 0 } else { canary_count(pass, fleet.members.len()) };
    // A stalled canary gives its place to a Ready pod, and never to another that is down.
    let ready_candidates = candidates.iter().filter(|member| member.pod.status.is_ready).count();
    let replaced = exposed.iter().filter(|member| is_stalled(member)).count().min(ready_candidates);
    let to_add = wanted.saturating_sub(exposed.len() - replaced).min(candidates.len());
    if pass.gates.retarget > Allow::Undo {
        let was_resized =
            |member: &&Member<'_>| member.pod.resized.as_ref().is_some_and(|resized| resized.at >= change.started_at);
        let resizable = candidates.iter().copied().filter(|member| is_surely_resizable(pass, member));
        let mut canaries = exposed.iter().copied().filter(was_resized).chain(resizable);
        change.in_place = has_canary && canaries.any(|member| !is_stalled(member));
    }
    let is_confirmed = to_add == 0 && exposed.iter().all(|member| member.pending.is_none());
    let has_witness = exposed.iter().any(|member| member.pod.status.is_ready) || has_completed_run(pass, fleet);
    if change.observed_since.is_none() && is_confirmed && has_witness && !change.passed {
        change.observed_since = Some(pass.now);
    }
    if !change.passed {
        judge(pass, &mut change, &exposed);
    }

    start_watches(pass, &mut change);

    let awaits_canary = has_canary && !change.passed;
    let is_next = |member: &Member<'_>| {
        is_resizing && !awaits_canary && member.needs_resize() && !member.is_boosted() && !member.is_starting()
    };
    let is_rolling = fleet.members.iter().any(|member| member.pod.is_resizing() || is_next(member));
    if change.passed && !is_rolling {
        change.settled_at.get_or_insert(pass.now);
    }
    pass.status.phase = match change.observed_since {
        Some(_) if !change.passed => Phase::Observing,
        None if awaits_canary && (change.in_place || to_add > 0) => Phase::Canary,
        _ if is_rolling => Phase::Rolling,
        _ => Phase::Settled,
    };
    if pass.status.phase == Phase::Settled && !change.passed {
        pass.waiting =
            Some(Reason::AwaitingNewPod.because("no pod has been Ready at the new size yet; new pods get it"));
    }
    if pass.status.phase == Phase::Canary
        && to_add == 0
        && let Some(canary) = exposed.iter().find(|member| !member.pod.status.is_ready && member.pending.is_none())
    {
        pass.waiting = Some(Reason::PodNotReady.because(format!("the canary {} is not Ready", canary.pod.name)));
    }
    pass.status.change = Some(change);
    forget_old_moves(pass);
    if !awaits_canary {
        return Canaries::Everyone;
    }

    // The oldest pod is the last to be scaled away, but in a StatefulSet it is often the primary.
    if subject.kind() == Some(BuiltIn::StatefulSet) {
        candidates.reverse();
    }
    let trial_began = pass
        .status
        .moves
        .iter()
        .filter(|(_, _, moved)| moved.state == MoveState::Trial)
        .filter_map(|(name, resource, moved)| Some((name, resource, moved.from?.request)));
    let before: Vec<_> = trial_began.collect();
    let is_untouched = |member: &Member<'_>| {
        before.iter().all(|(name, resource, request)| {
            member.resources.container(name).is_none_or(|own| own.resources.requests[*resource] == Some(*request))
        })
    };
    // An earlier trial's canary goes on as the canary, so that no more pods are put at risk.
    candidates.sort_by_key(|member| {
        (is_stalled(member), member.pod.resized.is_none() || is_untouched(member), !member.pod.status.is_ready)
    });
    Canaries::Only(exposed.iter().chain(candidates.iter().take(to_add)).map(|member| member.pod.uid.clone()).collect())
}

/// Whether the pod is not Ready, and was not Ready either when this change reached it.
fn is_down_regardless(member: &Member<'_>, change: &Change) -> bool {
    let resized = member.pod.resized.as_ref().filter(|resized| resized.at >= change.started_at);
    !member.pod.status.is_ready && !resized.is_some_and(|resized| resized.was_ready)
}

/// Where only a dry run can tell, new pods are not held back for a canary that may never exist.
fn is_surely_resizable(pass: &Pass<'_>, member: &Member<'_>) -> bool {
    let features = pass.subject.cluster.features;
    features.has_resize_subresource && (member.resources.envelope.is_none() || features.resizes_envelopes())
}

/// Whether a pod that ran to completion had the target, as a CronJob's may between two looks.
fn has_completed_run(pass: &Pass<'_>, fleet: &Fleet<'_>) -> bool {
    let Some(new_pod) = &fleet.new_pod else { return false };
    let completed =
        pass.pods.iter().filter(|pod| pod.status.phase == pod_status::Phase::Succeeded && !pod.is_terminating);
    completed
        .filter_map(|pod| pod.resources.as_deref().ok())
        .any(|resources| resources.has_containers_of(&new_pod.resources))
}

/// Passes the observation if nothing speaks against it, or if a person says so.
fn judge(pass: &mut Pass<'_>, change: &mut Change, exposed: &[&Member<'_>]) {
    let (settings, is_on_trial) = (&pass.subject.settings, pass.is_on_trial());
    let promote = &pass.subject.detail.promote;
    let is_by_hand = is_on_trial && promote.is_some() && *promote != change.promote_seen;
    if !is_by_hand {
        let Some(since) = change.observed_since else { return };
        let is_failing = |member: &&&Member<'_>| {
            !member.pod.status.is_ready && member.pod.resized.as_ref().is_some_and(|resized| resized.was_ready)
        };
        pass.waiting = if !pass.has_come(since + settings.observe) {
            Some(
                Reason::ResizeInProgress
                    .because(format!("the new size is observed until {}", since + settings.observe)),
            )
        } else if let Some(member) = exposed.iter().find(is_failing) {
            Some(Reason::ResizeInProgress.because(format!("waiting for {} to be Ready", member.pod.name)))
        } else if is_on_trial && settings.promote == Promote::Manual {
            Some(Reason::AwaitingPromotion.because("run `podfit promote` on the workload to go on"))
        } else {
            unread_guardrail(pass, since)
        };
        if pass.waiting.is_some() {
            return;
        }
    }
    if pass.gates.retarget < Allow::Everything {
        return;
    }
    if is_on_trial && change.in_place {
        pass.announce(Reason::Promoted.because(if is_by_hand {
            "the canary was promoted by annotation"
        } else {
            "the canary ran well"
        }));
    }
    (change.passed, change.in_place) = (true, false);
    for (name, resource, aim) in pass.status.target.iter().filter(|(_, _, aim)| !aim.held) {
        let old =
            pass.status.held_range.get(name, resource).copied().unwrap_or(Range { min: aim.request, max: aim.request });
        pass.status.held_range.set(
            name,
            resource,
            Range { min: old.min.min(aim.request), max: old.max.max(aim.request) },
        );
    }
    pass.status.moves = pass.status.moves.filter_map(|_, _, moved| {
        Some(if moved.state == MoveState::Trial { Move { state: MoveState::Untried, ..*moved } } else { *moved })
    });
}

/// A move's watch runs from when a pod first has it, which for one that only new pods can get may be much later.
fn start_watches(pass: &mut Pass<'_>, change: &mut Change) {
    pass.status.moves = pass.status.moves.filter_map(|name, resource, moved| {
        let mut pod_resources = pass.pods.iter().filter_map(|pod| pod.resources.as_deref().ok());
        if moved.state != MoveState::Untried
            || !pod_resources.any(|resources| has_move(pass, resources, name, resource, moved))
        {
            return Some(*moved);
        }
        change.settled_at = None;
        Some(Move { state: MoveState::Promoted, at: moved.at.max(pass.now - WATCH), ..*moved })
    });
}

/// A guardrail that cannot be read has not been passed.
fn unread_guardrail(pass: &Pass<'_>, since: Time) -> Option<Note> {
    pass.watch.guardrails.iter().find_map(|guardrail| {
        let cause = match pass.memory.guardrails.get(&guardrail.name).filter(|reading| reading.at >= since) {
            Some(reading) => reading.value.as_ref().err()?,
            None => "it has not been read yet",
        };
        Some(
            Reason::GuardrailUnavailable.because(format!("the guardrail {} holds the canary: {cause}", guardrail.name)),
        )
    })
}

fn forget_old_moves(pass: &mut Pass<'_>) {
    let (now, settled_at) = (pass.now, pass.status.change.as_ref().and_then(|change| change.settled_at));
    pass.status.moves = pass.status.moves.filter_map(|_, _, moved| match (moved.state, settled_at) {
        (MoveState::Promoted, _) if now > moved.at + LONGEST_WATCH => None,
        (MoveState::Promoted, Some(settled)) if now > settled + WATCH => None,
        (MoveState::Withdrawn, Some(settled)) if now > settled + WITHDRAWAL_LINGERS => None,
        (MoveState::Urgent, Some(_)) => Some(Move { state: MoveState::Promoted, ..*moved }),
        _ => Some(*moved),
    });
    pass.status.setbacks = pass
        .status
        .setbacks
        .filter_map(|_, _, setback| (now < setback.backoff.retry_at + SETBACK_REMEMBERED).then(|| setback.clone()));
}
