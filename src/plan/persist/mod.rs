//! Persist: decides whether to write a size to the workload's template. [`template`] works out the values, and
//! [`steps`] the writes that get them there without a rollout.

mod leftover;
mod preconditions;
pub mod steps;
pub mod template;

use smol_str::SmolStr;

use super::actions::Action;
use super::cluster_limits::ClusterLimits;
use super::context::Context;
use super::effects::Effects;
use super::rollout::view::RolloutView;
use super::state::persist::PersistState;
use crate::api::condition::Verdict;
use crate::api::policy::{Mode, PersistStrategy, PersistWhen};
use crate::api::size::PodSize;
use crate::api::workload_size::OpenPersist;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{KEYS, Resources};
use crate::base::schedule::Span;
use crate::model::meta::BuiltIn;
use crate::model::workload_size::short_hash;
use crate::plan::state::resource::ResourceState;
use preconditions::waiting;
use template::NewTemplate;

/// A rollout that has not finished by then stops counting against the cap.
const ROLLOUT_DEADLINE: Span = Span::minutes(15);

#[derive(Debug, Default)]
pub struct PersistFindings {
    /// The `Persisted` condition, where persist is on.
    pub persisted: Option<Verdict>,
    pub action: Option<Action>,
    /// The template still has a size that was reverted.
    pub is_reverting: bool,
    pub is_throttled: bool,
}

/// What to do about the template while no persist is open.
enum Next {
    UpToDate,
    Open(Box<OpenPersist>),
    Wait(Note),
    WaitForRolloutSlot,
}

pub fn decide(
    view: &RolloutView<'_>,
    state: &mut PersistState,
    limits: &mut ClusterLimits,
    effects: &mut Effects,
) -> PersistFindings {
    let context = view.context;
    if view.group.has_new_change() {
        state.allow_retry();
    }
    let revert = template::reverted(context, view.group);
    let is_revert = revert.is_some();
    let mut findings = PersistFindings::default();
    if is_revert && state.running_backoff(context.now).is_none() {
        findings.is_reverting = true;
    }
    close_if_ended(view, state, is_revert, effects);

    if state.open().is_none()
        && let Some(open) = leftover::to_finish(context, state)
    {
        state.begin(open);
    }

    let whose = if matches!(context.grouping, Ok(Some(_))) { " of the largest group" } else { "" };
    let has_size = || Some(Verdict::yes(Reason::Persisted.because(format!("the template has the size{whose}"))));
    let is_on = is_asked_for(context) && context.settings().mode >= Mode::Initial;
    if state.open().is_none() && (is_on || is_revert) {
        match next(view, state, revert, limits, effects).unwrap_or_else(Next::Wait) {
            Next::UpToDate => findings.persisted = has_size(),
            Next::Open(open) => {
                state.note_rollout((open.rollout && !is_revert).then(|| target_hash(view)));
                state.begin(*open);
            }
            Next::Wait(cause) => findings.persisted = Some(Verdict::no(cause)),
            Next::WaitForRolloutSlot => {
                findings.is_throttled = true;
                findings.persisted =
                    Some(Verdict::no(waiting("waiting for a turn under the cluster-wide cap on rollouts")));
            }
        }
    }
    if let Some(open) = state.open() {
        let is_written = is_rolling_out(context, open);
        findings.persisted =
            if is_written { has_size() } else { Some(Verdict::no(waiting("the template is being written"))) };
        if !(is_written && outcome_of(context, open).is_some()) {
            let is_current = open.started_at >= view.group.change_started();
            findings.action = Some(Action::Persist {
                open: Box::new(open.clone()),
                declared: context.sizes.declared.clone(),
                may_begin: is_current && (is_revert || (is_on && view.gates.closed.is_none())),
            });
        }
    }
    limits.set_rolling_out(&context.workload.key(), state.open().is_some_and(|open| open.rollout));
    findings
}

fn is_asked_for(context: &Context<'_>) -> bool {
    context.settings().persist.when.unwrap_or_default() != PersistWhen::Never
}

/// Whether the template has been written, and its controller is replacing the pods.
fn is_rolling_out(context: &Context<'_>, open: &OpenPersist) -> bool {
    open.rollout && context.sizes.in_template == open.to
}

/// How the persist's writes have ended, if they have.
fn outcome_of<'a>(context: &Context<'a>, open: &OpenPersist) -> Option<&'a Result<(), Note>> {
    context.observed.persist_ended.as_deref().filter(|(id, _)| *id == open.id).map(|(_, outcome)| outcome)
}

fn close_if_ended(view: &RolloutView<'_>, state: &mut PersistState, must_revert: bool, effects: &mut Effects) {
    let context = view.context;
    let Some(open) = state.open().cloned() else { return };
    let outcome = if is_rolling_out(context, &open) {
        let deadline = open.started_at + ROLLOUT_DEADLINE;
        let is_over = context.workload.rollout().is_complete() || must_revert;
        if !(is_over && outcome_of(context, &open).is_some()) && context.now < deadline {
            effects.requeue_at(deadline);
            return;
        }
        Ok(())
    } else {
        let Some(outcome) = outcome_of(context, &open) else { return };
        outcome.clone()
    };
    match outcome {
        Ok(()) if open.from == open.to => {
            state.succeed();
            effects
                .record_event(Reason::Persisted.because("released what an earlier persist still held of the workload"));
        }
        Ok(()) => {
            state.succeed();
            let change = template::describe_change(context, &open.from, &open.to);
            effects.record_event(Reason::Persisted.because(format!("template: {change}")));
        }
        Err(cause) => {
            // A later change ends the backoff, so the failure of an earlier one's persist must not start it again.
            if open.started_at >= view.group.change_started() {
                state.fail(&cause, context.now);
            } else {
                state.abandon();
            }
            effects.record_event(cause);
        }
    }
}

/// An error is why the template cannot be written now.
fn next(
    view: &RolloutView<'_>,
    state: &PersistState,
    revert: Option<NewTemplate>,
    limits: &ClusterLimits,
    effects: &mut Effects,
) -> Result<Next, Note> {
    let context = view.context;
    let is_revert = revert.is_some();
    let new = match revert {
        Some(new) => new,
        None => {
            preconditions::check_ownership(context.workload)?;
            if view.group.collect_targets(ResourceState::chosen_target).is_empty() {
                return Err(waiting("there is no size to write yet"));
            }
            template::sized(context, &context.template, &view.group.targets())?
        }
    };
    if new.values == context.sizes.in_template {
        return Ok(Next::UpToDate);
    }
    if let Some(backoff) = state.running_backoff(context.now) {
        effects.requeue_at(backoff.retry_at);
        return Err(backoff.cause());
    }
    let replaces_pods = context.workload.kind() != Some(BuiltIn::CronJob);
    let is_rollout_allowed =
        is_asked_for(context) && context.settings().persist.strategy == Some(PersistStrategy::Rollout);
    let (rollout, adopts_pods) = (replaces_pods && is_rollout_allowed, replaces_pods && !is_rollout_allowed);
    if is_revert {
        if adopts_pods && !context.workload.rollout().is_complete() {
            return Err(waiting("the template is restored once the rollout under way has finished"));
        }
    } else {
        preconditions::check_pods(view, &new.pod, adopts_pods)?;
        if rollout && state.has_rolled_out(&target_hash(view)) && only_catches_up(context, &new.values) {
            return Err(waiting(
                "the template has as much of the size as fitted at its rollout, and the webhook gives new pods the rest",
            ));
        }
        if rollout && !limits.has_rollout_slot(context.workload) {
            return Ok(Next::WaitForRolloutSlot);
        }
    }
    Ok(Next::Open(Box::new(OpenPersist {
        id: persist_id(context, &new.values, effects),
        started_at: context.now,
        generation: context.workload.rollout().generation,
        rollout,
        from: context.sizes.in_template.clone(),
        to: new.values,
    })))
}

fn target_hash(view: &RolloutView<'_>) -> SmolStr {
    short_hash(serde_json::json!([view.group.targets(), view.context.sizes.declared]).to_string().as_bytes()).into()
}

/// A quota leaves each pod more whenever the workload scales down, and that is not worth a rollout each time.
fn only_catches_up(context: &Context<'_>, values: &PodSize) -> bool {
    let present = &context.sizes.in_template;
    let does_not_fall = |(name, new): (&SmolStr, &Resources)| {
        present.containers.get(name).is_some_and(|old| KEYS.into_iter().all(|key| new[key] >= old[key]))
    };
    context.sizes.persisted.as_ref() == Some(present) && values.containers.iter().all(does_not_fall)
}

/// Two persists of the same values in the same second differ in what has happened before them.
fn persist_id(context: &Context<'_>, values: &PodSize, effects: &Effects) -> String {
    let history = context.workload.stored().ok().flatten().map(|status| &status.history);
    let identity = serde_json::json!([&*context.workload.id.uid, context.now, values, history, effects.events()]);
    short_hash(identity.to_string().as_bytes())
}
