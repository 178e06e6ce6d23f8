//! The line under the table of `podfit status`.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::Item;
use super::selection::PHASES;
use crate::cli::output::{count, plain};
use crate::report::prices::cents;
use crate::report::words::saving;

const MOST_REASONS: usize = 3;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    workloads: usize,
    /// How many workloads have each.
    phases: BTreeMap<String, usize>,
    reasons: BTreeMap<String, usize>,
    monthly_saving: f64,
}

impl Summary {
    pub fn of(items: &[Item]) -> Self {
        let mut summary = Self { workloads: items.len(), ..Self::default() };
        for Item { standing, monthly_saving, .. } in items {
            *summary.phases.entry(format!("{:?}", standing.phase)).or_default() += 1;
            if !standing.summary.reason.is_empty() {
                *summary.reasons.entry(standing.summary.reason.to_string()).or_default() += 1;
            }
            summary.monthly_saving = cents(summary.monthly_saving + monthly_saving);
        }
        summary
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |counts: &[(&String, &usize)]| {
            counts.iter().map(|(name, number)| format!("{number} {}", plain(name))).collect::<Vec<_>>().join(", ")
        };
        let phases: Vec<_> =
            PHASES.iter().filter_map(|phase| self.phases.get_key_value(&format!("{phase:?}"))).collect();
        write!(f, "{}: {}.", count(self.workloads, "workload"), list(&phases))?;
        let mut reasons: Vec<_> = self.reasons.iter().collect();
        reasons.sort_by(|a, b| b.1.cmp(a.1));
        reasons.truncate(MOST_REASONS);
        if !reasons.is_empty() {
            write!(f, " Commonest reasons: {}.", list(&reasons))?;
        }
        write!(f, " Saving {} a month.", saving(self.monthly_saving))
    }
}
