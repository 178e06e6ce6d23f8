//! Counts the executions that are running. An admission webhook that hangs keeps a namespace's executions running for a
//! long time, so the workers are shared as the caps are.

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::base::fair;

pub const WORKERS: usize = 16;

#[derive(Default)]
pub struct Workers {
    busy: i64,
    by_namespace: HashMap<SmolStr, i64>,
}

impl Workers {
    pub fn are_all_busy(&self) -> bool {
        self.busy >= WORKERS as i64
    }

    pub fn has_one_for(&self, namespace: &str) -> bool {
        fair::room(WORKERS as i64 - self.busy, self.by_namespace.get(namespace).copied().unwrap_or(0)) > 0
    }

    pub fn take(&mut self, namespace: &SmolStr) {
        self.busy += 1;
        *self.by_namespace.entry(namespace.clone()).or_default() += 1;
    }

    pub fn give_back(&mut self, namespace: &SmolStr) {
        self.busy -= 1;
        self.by_namespace.retain(|holder, held| {
            *held -= i64::from(holder == namespace);
            *held > 0
        });
    }
}
