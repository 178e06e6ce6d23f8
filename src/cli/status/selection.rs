//! Which workloads `podfit status` lists, and in what order.

use std::cmp::Reverse;

use super::Item;
use crate::api::condition::ConditionType;
use crate::api::workload_size::Phase;
use crate::base::reason::{Note, Reason};

/// From what most needs a look to what needs none.
pub const PHASES: [Phase; 9] = [
    Phase::Reverting,
    Phase::Canary,
    Phase::Observing,
    Phase::Rolling,
    Phase::Persisting,
    Phase::Recommended,
    Phase::Learning,
    Phase::Settled,
    Phase::Disabled,
];

#[derive(clap::Args)]
pub struct Selection {
    /// Only workloads in one of these phases, such as Canary,Reverting
    #[arg(long, value_name = "PHASE", value_delimiter = ',', value_parser = phase)]
    phase: Vec<Phase>,
    /// Only workloads with one of these reasons, such as QosWouldChange
    #[arg(long, value_name = "REASON", value_delimiter = ',', value_parser = reason)]
    reason: Vec<Reason>,
    /// What comes first
    #[arg(long, value_name = "ORDER", default_value = "attention")]
    sort: Order,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Order {
    /// Reverts, then what is blocked, then what is under way
    Attention,
    Name,
    Phase,
    Reason,
    /// The largest
    Saving,
    /// The latest
    Changed,
}

impl Selection {
    /// `items` are in order of name, which the sorts keep among equals.
    pub fn apply(&self, items: &mut Vec<Item>) {
        items.retain(|item| self.phase.is_empty() || self.phase.contains(&item.standing.phase));
        items.retain(|item| self.reason.is_empty() || self.reason.iter().any(|reason| has_reason(item, *reason)));
        let rank = |item: &Item| PHASES.iter().position(|phase| *phase == item.standing.phase);
        let reason = |item: &Item| item.standing.summary.reason.clone();
        match self.sort {
            Order::Attention => items.sort_by_key(|item| {
                (item.standing.phase != Phase::Reverting, !is_blocked(item), rank(item), reason(item).is_empty())
            }),
            Order::Name => {}
            Order::Phase => items.sort_by_key(rank),
            Order::Reason => items.sort_by_key(|item| (reason(item).is_empty(), reason(item))),
            Order::Saving => items.sort_by(|a, b| b.monthly_saving.total_cmp(&a.monthly_saving)),
            Order::Changed => items.sort_by_key(|item| Reverse(item.standing.changed_at)),
        }
    }

    pub fn is_by_saving(&self) -> bool {
        self.sort == Order::Saving
    }
}

/// A workload's line shows one reason, and its conditions may have more.
fn has_reason(item: &Item, reason: Reason) -> bool {
    let lists_it = |message: &str| Note::split(message).iter().any(|note| note.reason == reason);
    item.standing.summary.reason == reason.to_string()
        || item.standing.conditions.iter().any(|condition| condition.has_reason(reason) || lists_it(&condition.message))
}

fn is_blocked(item: &Item) -> bool {
    let mut conditions = item.standing.conditions.iter();
    item.standing.phase != Phase::Disabled
        && conditions.any(|condition| condition.kind == ConditionType::ResizeBlocked.name() && condition.is_true())
}

fn phase(text: &str) -> Result<Phase, String> {
    let names = PHASES.map(|phase| format!("{phase:?}"));
    let position = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
    position.map(|position| PHASES[position]).ok_or_else(|| format!("the phases are {}", names.join(", ")))
}

fn reason(text: &str) -> Result<Reason, &'static str> {
    Reason::named(text.trim()).ok_or("there is no such reason; write it as the REASON column does, such as HPAParked")
}
