//! What the target step has found.

use crate::api::condition::Verdict;
use crate::api::size::ByContainer;
use crate::api::workload_size::Recommendation;
use crate::base::reason::Note;
use crate::base::schedule::Time;

#[derive(Debug, Default)]
pub struct TargetFindings {
    pub recommendations: ByContainer<Recommendation>,
    /// Whether there is a recommendation, and where it comes from or why there is none.
    pub recommended: Option<Verdict>,
    /// What keeps a target short of its recommendation.
    pub trims: Vec<Note>,
    /// The revert backoffs that keep a target from moving at all.
    pub blockers: Vec<Note>,
    /// When the first of those ends by itself.
    pub changes_at: Option<Time>,
}

impl TargetFindings {
    pub(super) fn lasts_until(&mut self, time: Time) {
        self.changes_at = Some(self.changes_at.map_or(time, |earlier| earlier.min(time)));
    }
}
