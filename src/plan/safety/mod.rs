//! Safety: reverts a change that hurt, and answers a lack of memory or CPU with a floor.
//!
//! To add a cause for a revert:
//!
//! 1. Add it to `base::reason::Reason` and `Reason::is_revert_cause`, and to docs/reasons.md and docs/safety.md.
//! 2. If one pod shows it, write a check in [`regression`] and list it in `CHECKS` there. Otherwise call [`revert`] from
//!    `revert_harm`, as `TrialCancelled` does.
//! 3. If it needs a new measurement, keep that in `observed::signals`. Ask for a costly one through [`Watch`].
//! 4. Tell its story in `plan/tests/reverts.rs`.

mod after_rescue;
mod conflict;
mod cpu_shortage;
mod exposure;
mod failed_create;
mod first_start;
pub mod memory_growth;
pub mod oom;
mod regression;
mod revert;
mod scale_out;
mod unschedulable;

use super::actions::Watch;
use super::context::Context;
use super::effects::Effects;
use super::state::SizingState;
use super::state::group::GroupState;
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use revert::{Scope, revert};

/// `contexts` has one for each of the state's sized groups. Returns what must be measured for the decreases on watch in each.
pub fn respond(
    whole: &Context<'_>,
    contexts: &[&Context<'_>],
    state: &mut SizingState,
    effects: &mut Effects,
) -> Vec<Watch> {
    scale_out::answer(whole, state, effects);
    for (context, group) in contexts.iter().zip(state.sized_groups()) {
        effects.turn_to(context.group_name());
        revert_harm(context, group, effects);
    }
    effects.turn_to(None);
    failed_create::answer(whole, contexts, state, effects);
    let mut conflict = state.conflict.take();
    for (context, group) in contexts.iter().zip(state.sized_groups()) {
        conflict::answer(context, group, &mut conflict, effects);
    }
    state.conflict = conflict;
    oom::recover(contexts, state, effects);

    let mut watches = Vec::new();
    for (context, group) in contexts.iter().zip(state.sized_groups()) {
        effects.turn_to(context.group_name());
        if context.sizes_resource(Resource::Memory) {
            after_rescue::follow(context, group, effects);
            memory_growth::provide(context, group);
        }
        if context.sizes_resource(Resource::Cpu) {
            cpu_shortage::answer(context, group, effects);
        }
        watches.push(regression::measurements_needed(context, group));
    }
    effects.turn_to(None);
    watches
}

fn revert_harm(context: &Context<'_>, group: &mut GroupState, effects: &mut Effects) {
    let failed_start = first_start::find_failure(context, group, effects);
    if let Some((cause, scope)) = regression::find(context, group, effects) {
        revert(context, group, &cause, scope, effects);
    }
    if let Some(failure) = failed_start {
        first_start::revert_failure(context, group, &failure, effects);
    }
    first_start::note_successes(context, group, effects);
    if group.has_running_canary() {
        let cause = Reason::TrialCancelled.because("an HPA or a policy now holds what the canary was trying");
        revert(context, group, &cause, Scope::HeldTrials, effects);
    }
}
