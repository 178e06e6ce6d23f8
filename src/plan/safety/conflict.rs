//! Stops podfit where something else keeps undoing its work: an operator that deletes a pod which differs from its spec or
//! resizes it back, or another tool that sets requests. Neither side would ever win.

use crate::api::workload_size::{Backoff, Conflict};
use crate::base::reason::Reason;
use crate::base::schedule::{Span, Time};
use crate::plan::context::{Context, ManagedPod};
use crate::plan::effects::Effects;
use crate::plan::state::group::GroupState;

/// Once or twice may be a person.
const UNDOINGS_TO_STOP: u32 = 3;
/// Undoings further apart than this do not add up.
const SAME_FIGHT: Span = Span::hours(1);
const SUSPENSION: Span = Span::hours(1);
const LONGEST_SUSPENSION: Span = Span::days(7);
/// For this long after a suspension, a single undoing starts the next.
const PROBATION: Span = Span::days(1);
/// A pod that podfit has evicted is gone within this long.
const OWN_EVICTION: Span = Span::minutes(1);

pub fn answer(context: &Context<'_>, group: &GroupState, state: &mut Option<Conflict>, effects: &mut Effects) {
    let now = context.now;
    state.take_if(|conflict| match &conflict.suspension {
        Some(suspension) => now >= suspension.retry_at + PROBATION,
        None => now >= conflict.last_at + SAME_FIGHT,
    });
    // What was done during a suspension is the other side clearing up.
    let counts_from = match state {
        Some(Conflict { suspension: Some(suspension), .. }) => suspension.retry_at,
        Some(conflict) => conflict.last_at,
        None => now - SAME_FIGHT,
    };
    if now < counts_from {
        return;
    }
    let resized_back = context.managed_pods.iter().find(|pod| was_resized_back(group, pod, counts_from));
    let how = if let Some(managed) = resized_back {
        format!("has changed the size of {} again", managed.pod.name)
    } else if was_sized_pod_deleted(context, counts_from) {
        "deletes pods soon after podfit has sized them".into()
    } else {
        return;
    };

    let conflict = state.get_or_insert_default();
    conflict.count = conflict.count.saturating_add(1);
    conflict.last_at = now;
    if conflict.count >= UNDOINGS_TO_STOP {
        let cause =
            Reason::ControllerConflict.because(format!("something else keeps undoing podfit's work, and {how}"));
        let mut suspension = Backoff::after(conflict.suspension.as_ref(), &cause, SUSPENSION, LONGEST_SUSPENSION, now);
        suspension.message = format!("{}; pods are left alone until {}", cause.detail, suspension.retry_at);
        effects.record_event(suspension.cause());
        conflict.suspension = Some(suspension);
    }
}

/// A raise to any other value is left as it is for a day, so no fight comes of that.
fn was_resized_back(group: &GroupState, ManagedPod { pod, resources, declared }: &ManagedPod<'_>, since: Time) -> bool {
    let mut edits = pod.edits.iter().filter(|edit| edit.at > since && pod.declared.is_some());
    edits.any(|edit| {
        let Some(name) = &edit.container else { return false };
        let Some(target) = group.get(name, edit.resource).chosen_target() else { return false };
        let [present, declared] = [*resources, declared]
            .map(|pod| pod.container(name).and_then(|found| found.resources.requests[edit.resource]));
        present < Some(target.request) || (present == declared && present != Some(target.request))
    })
}

/// Many pods that are deleted together count once, since only one that was sized after the last undoing counts again.
fn was_sized_pod_deleted(context: &Context<'_>, since: Time) -> bool {
    let observed = context.observed;
    // A pod that was sized after podfit's eviction is not the one that it evicted.
    let evicted_at = observed.refusals.evicted_at.filter(|at| context.now < *at + OWN_EVICTION);
    let deleted =
        observed.recently_sized.as_ref().and_then(|sized| sized.latest_deleted(context.workload, context.now));
    deleted.is_some_and(|sized_at| sized_at >= since && Some(sized_at) > evicted_at)
}
