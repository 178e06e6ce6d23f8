//! What an earlier persist has left on a workload, with no open persist to account for it.

use super::steps::DEADLINE;
use crate::api::policy::Mode;
use crate::api::workload_size::OpenPersist;
use crate::plan::context::Context;
use crate::plan::state::persist::PersistState;

/// A persist that changes no size, and so only finishes: it releases the workload, and gives up podfit's field ownership.
pub fn to_finish(context: &Context<'_>, state: &PersistState) -> Option<OpenPersist> {
    let (workload, detail) = (context.workload, context.workload.detail);
    let id = match &detail.held_by {
        // A marker from a time that the WorkloadSize has seen is of a persist that has ended, or of `podfit restore`.
        Some(marker) => {
            let known_since = workload.workload_size.map_or(context.now, |stored| stored.created.max(detail.created));
            (marker.deadline - DEADLINE <= known_since).then(|| marker.id.clone())?
        }
        None => {
            let is_in_charge = context.settings().mode >= Mode::Initial && !detail.is_skipped;
            let is_due = detail.is_owned_by_podfit && is_in_charge && state.running_backoff(context.now).is_none();
            is_due.then(|| format!("ownership-{}", context.now.0))?
        }
    };
    let size = &context.sizes.in_template;
    Some(OpenPersist {
        id,
        started_at: context.now,
        generation: workload.rollout().generation,
        rollout: false,
        from: size.clone(),
        to: size.clone(),
    })
}
