//! The resizes and evictions that one reconcile has chosen, and why it has not chosen others.

use crate::base::reason::{Note, Reason};
use crate::plan::actions::Action;

#[derive(Debug, Default)]
pub struct PodActions {
    pub actions: Vec<Action>,
    /// What keeps a pod from the target until someone acts.
    pub blockers: Vec<Note>,
    /// What the next action waits for, and will get by itself.
    pub waiting: Option<Note>,
    /// Some pod still has a size that was reverted.
    pub is_reverting: bool,
    /// A cluster-wide cap has delayed an action.
    pub is_throttled: bool,
}

impl PodActions {
    pub(super) fn wait_for_cluster_cap(&mut self, cap: &str) {
        self.is_throttled = true;
        self.waiting =
            Some(Reason::ClusterCapReached.because(format!("waiting for a turn under the cluster-wide {cap}")));
    }
}
