//! Safety: reverts a change that hurt, and answers a lack of memory or CPU with a floor.
//!
//! To add a cause for a revert:
//!
//! 1. Add it to `base::reason::Reason` and `Reason::is_revert_cause`, and to docs/reasons.md and docs/safety.md.
//! 2. If one pod shows it, write a check in [`regression`] and list it in `CHECKS` there. Otherwise call [`revert`] from
//!    [`respond`], as `TrialCancelled` does.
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
use crate::base::reason::Reason;
use revert::{Scope, revert};

/// Returns what must be measured for the decreases that are still on watch.
pub fn respond(context: &Context<'_>, state: &mut SizingState, effects: &mut Effects) -> Watch {
    scale_out::answer(context, state, effects);
    let group = &mut state.group;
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
    failed_create::answer(context, group, &mut state.failed_create, effects);
    conflict::answer(context, group, &mut state.conflict, effects);
    oom::recover(context, group, &mut state.oom_kills, effects);
    after_rescue::follow(context, group, effects);
    memory_growth::provide(context, group);
    cpu_shortage::answer(context, group, effects);
    regression::measurements_needed(context, group)
}
