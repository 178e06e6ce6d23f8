//! What the steps of one reconcile have found.

use super::groups::Described;
use crate::base::reason::Note;
use crate::plan::persist::PersistFindings;
use crate::plan::rollout::canary::Progress;
use crate::plan::rollout::pod_actions::PodActions;
use crate::plan::target::TargetFindings;

pub struct Findings {
    pub target: TargetFindings,
    pub progress: Progress,
    pub pod_actions: PodActions,
    pub persist: PersistFindings,
    pub groups: Option<Described>,
    pub leak: Option<Note>,
}
