//! What the target step has found.

use smol_str::SmolStr;

use crate::api::condition::Verdict;
use crate::api::size::ByContainer;
use crate::api::workload_size::Recommendation;
use crate::base::reason::Note;
use crate::base::schedule::Time;
use crate::plan::effects::about_group;

#[derive(Clone, Debug, Default)]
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
    /// Whether a target has just moved with the load.
    pub has_followed_load: bool,
}

impl TargetFindings {
    /// Takes in those of one group. The largest recommendation stands for all.
    pub fn add_group(&mut self, name: Option<&SmolStr>, group: &Self) {
        for (container, resource, recommendation) in group.recommendations.iter() {
            if self.recommendations.get(container, resource).is_none_or(|known| known.request < recommendation.request)
            {
                self.recommendations.set(container, resource, recommendation.clone());
            }
        }
        if self.recommended.as_ref().is_none_or(|known| known.is_true) && group.recommended.is_some() {
            self.recommended.clone_from(&group.recommended);
        }
        self.has_followed_load |= group.has_followed_load;
        self.trims.extend(group.trims.iter().map(|note| about_group(name, note.clone())));
        self.blockers.extend(group.blockers.iter().map(|note| about_group(name, note.clone())));
    }

    pub(super) fn lasts_until(&mut self, time: Time) {
        self.changes_at = Some(self.changes_at.map_or(time, |earlier| earlier.min(time)));
    }
}
