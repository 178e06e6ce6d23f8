//! What mode Auto would make of a new pod, for a workload that has no size in force. The status shows that, and not the
//! bare recommendation, so that it agrees with `podfit report`.

use crate::api::policy::Mode;
use crate::api::workload_size::Status;
use crate::base::reason::Note;
use crate::model::pod_resources::PodResources;
use crate::plan::rollout::view::RolloutView;
use crate::plan::target;

pub struct Outlook {
    pub new_pod: PodResources,
    /// What would keep it from the recommendation.
    pub notes: Vec<Note>,
}

impl Outlook {
    /// `None` if a size is in force.
    pub fn of(view: &RolloutView<'_>, status: &Status) -> Option<Self> {
        let has_target = !status.target.is_empty() || status.groups.iter().any(|group| !group.target.is_empty());
        if status.mode >= Mode::Initial && has_target {
            return None;
        }
        let (targets, mut notes) = target::outlook(view.context, view.group, &status.recommendation);
        let sized = view.context.size_new_pod(&targets);
        notes.extend(sized.iter().flat_map(|sized| &sized.notes).filter(|note| note.reason.is_trim()).cloned());
        Some(Self { new_pod: sized.map(|sized| sized.resources).unwrap_or_default(), notes })
    }
}
