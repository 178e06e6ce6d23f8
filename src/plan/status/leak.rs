//! The `MemoryLeak` condition, and the Event with which it begins.

use crate::api::condition::ConditionType;
use crate::api::policy::LimitMode;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::recommend::LONGEST_SILENCE;

/// The leak that will reach its limit first, if any container has one.
pub fn find(context: &Context<'_>) -> Option<Note> {
    let is_running =
        |name: &&str| context.learned.coverage(name, Resource::Memory).newest() >= Some(context.now - LONGEST_SILENCE);
    let leaks = context.sized_containers().into_iter().filter(is_running).filter_map(|name| {
        let leak = context.learned.leak(name)?;
        Some((name, leak, highest_limit(context, name).map(|(what, limit)| (leak.time_until(limit), what, limit))))
    });
    let (name, leak, end) = leaks.min_by_key(|(_, _, end)| end.map_or(Span(i64::MAX), |(left, ..)| left))?;
    let outcome = match end {
        Some((left, what, limit)) => format!("at that rate it reaches {what} of {limit} {}", in_words(left)),
        None => "it has no limit, so it will fill its node".into(),
    };
    let detail = format!("the memory of {name} grows by about {} a day; {outcome}", leak.each_day());
    Some(Reason::MemoryLeak.because(detail))
}

/// Records the Event if the stored status does not have the condition yet.
pub fn announce(context: &Context<'_>, leak: Option<&Note>, effects: &mut Effects) {
    let stored = context.workload.stored().ok().flatten();
    if let Some(leak) = leak
        && stored.is_none_or(|status| status.condition(ConditionType::MemoryLeak).is_none())
    {
        effects.record_event(leak.clone());
    }
}

/// The most that podfit would give the container, and the name for that.
fn highest_limit(context: &Context<'_>, name: &str) -> Option<(&'static str, Quantity)> {
    let declared = context.declared_pod_with(name)?.enforced_memory_limit(name)?;
    let rules = context.settings().rules(name, Resource::Memory);
    if rules.limits == LimitMode::Keep {
        return Some(("its limit", declared));
    }
    Some(("its maxLimit", rules.highest_limit(declared).max(declared)))
}

fn in_words(left: Span) -> String {
    match left.0 / Span::hours(1).0 {
        ..4 => "within hours".into(),
        hours @ ..48 => format!("in about {hours} hours"),
        hours => format!("in about {} days", (hours + 12) / 24),
    }
}
