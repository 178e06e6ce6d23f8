//! Takes a size back: the target returns to what it was, with a floor and a backoff so that it stays there.

use super::pass::{Pass, is_decrease};
use crate::api::size::ResourceTarget;
use crate::api::workload_size::{Backoff, Floor, Move, MoveState, Setback};
use crate::base::reason::Note;
use crate::base::resources::Resource;
use crate::base::schedule::Span;

/// Harm may follow a daily peak, so a decrease waits a day before it is tried again.
const AFTER_HARM: Span = Span::days(1);
const AFTER_REFUSAL: Span = Span::hours(1);
const LONGEST_BACKOFF: Span = Span::days(16);
const FLOOR_LASTS: Span = Span::days(30);
const FLOOR_PERCENT: i64 = 125;

/// Which moves to withdraw, with the resource that is to blame where that is known.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Decreases(Option<Resource>),
    Increases(Option<Resource>),
    /// All but what an OOM kill called for.
    All,
    /// Those on trial that an HPA or a policy has since taken out of podfit's hands.
    Held,
}

/// Whether a refusal leaves a raised memory limit standing. Going back to the old one would only kill the pod again.
pub fn spares_limit(refusal: &str) -> bool {
    !refusal.contains("limits.memory")
}

/// Returns whether anything was left to withdraw.
pub fn withdraw(pass: &mut Pass<'_>, cause: &Note, scope: Scope) -> bool {
    let now = pass.now;
    let mut lines = Vec::new();
    for (name, resource, moved) in pass.status.moves.clone().iter() {
        let Some(hurt) =
            pass.status.target.get(name, resource).copied().filter(|_| moved.state != MoveState::Withdrawn)
        else {
            continue;
        };
        let decrease = is_decrease(moved.from, &hurt);
        let oom_floor = pass.oom_floor(name, resource).map(|floor| floor.limit.filter(|_| spares_limit(&cause.detail)));
        let is_blamed = |culprit: Option<Resource>| culprit.is_none_or(|culprit| culprit == resource);
        let (is_in_scope, base) = match scope {
            Scope::Decreases(_) => (decrease, AFTER_HARM),
            Scope::Increases(culprit) => (!decrease && is_blamed(culprit), AFTER_REFUSAL),
            Scope::All => (decrease || oom_floor.is_none(), AFTER_REFUSAL),
            Scope::Held => (moved.state == MoveState::Trial && pass.subject.holds(name, resource), AFTER_REFUSAL),
        };
        if !is_in_scope {
            continue;
        }
        let restored = moved.from.map(|from| ResourceTarget {
            held: false,
            least_limit: from.least_limit.max(oom_floor.flatten()),
            ..from
        });
        pass.status.target.put(name, resource, restored);
        pass.status.held_range.remove(name, resource);
        pass.status.moves.set(name, resource, Move { from: Some(hurt), at: now, state: MoveState::Withdrawn });

        let count = pass.status.setbacks.get(name, resource).map_or(1, |old| old.backoff.count.saturating_add(1));
        let backoff = Backoff {
            reason: cause.reason,
            message: cause.detail.clone(),
            count,
            retry_at: now + base.backoff(count, LONGEST_BACKOFF),
        };
        if let (Scope::Decreases(culprit), Some(restored)) = (scope, restored)
            && is_blamed(culprit)
        {
            let request =
                Some(hurt.request.scale_up(FLOOR_PERCENT, 100).round_up(resource.unit()).min(restored.request));
            let limit = restored.least_limit.filter(|_| restored.request == hurt.request);
            let until = backoff.retry_at + FLOOR_LASTS;
            pass.add_floor(Floor { container: name.into(), resource, request, limit, reason: cause.reason, until });
        }
        pass.status.setbacks.set(name, resource, Setback { request: hurt.request, decrease, backoff });
        lines.push(format!(
            "{name} {resource} {} -> {}",
            hurt.request,
            restored.map_or("none".into(), |aim| aim.request.to_string())
        ));
    }
    if lines.is_empty() {
        return false;
    }
    pass.begin_change();
    let is_proven = !pass.is_on_trial();
    pass.status.change.iter_mut().for_each(|change| change.passed = is_proven);
    pass.announce(cause.reason.because(format!("{}; reverted {}", cause.detail, lines.join(", "))));
    true
}
