//! What runs in the main container of every pod. Nothing in a pod's spec tells podfit which it is.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::quantity::Quantity;
use crate::simulation::objects::uid;
use crate::simulation::sizes::{MEMORY_LIMIT, MEMORY_REQUEST, amount, app_status};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Program {
    /// Its usage does not depend on its size.
    #[default]
    Plain,
    /// Page cache fills whatever limit it has now.
    FillsCache,
    /// Its heap fills the limit that it had at its start.
    FillsHeap,
    /// It runs at any size, but starts only with at least this memory request.
    NeedsToStart(Quantity),
}

#[derive(Default)]
pub struct Programs {
    pub program: Program,
    /// Whether the metrics tell page cache apart.
    pub is_unreclaimable_measured: bool,
    /// No container gets through its start, whatever its size.
    pub is_dependency_down: bool,
    /// By the UID of the pod.
    limits_at_start: BTreeMap<String, Option<Quantity>>,
}

impl Programs {
    /// Whether the pod's main container gets through the start that it has just made.
    pub fn start(&mut self, pod: &Value) -> bool {
        self.limits_at_start.insert(uid(pod).into(), amount(app_status(pod), MEMORY_LIMIT));
        match self.program {
            _ if self.is_dependency_down => false,
            Program::NeedsToStart(needed) => amount(app_status(pod), MEMORY_REQUEST) >= Some(needed),
            _ => true,
        }
    }

    /// The working set and its unreclaimable part, in bytes, of a main container that needs `needed`.
    pub fn memory(&self, pod: &Value, needed: f64) -> (f64, f64) {
        let share =
            |limit: Option<Quantity>, share: f64| limit.map_or(needed, |limit| needed.max(limit.units() * share));
        match self.program {
            Program::FillsCache => (share(amount(app_status(pod), MEMORY_LIMIT), 0.98), needed),
            Program::FillsHeap => {
                let heap = share(self.limits_at_start.get(uid(pod)).copied().flatten(), 0.94);
                (heap, heap)
            }
            Program::Plain | Program::NeedsToStart(_) => (needed, needed),
        }
    }
}
