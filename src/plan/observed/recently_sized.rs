//! The pods that podfit had lately sized as of the last reconcile. One that is gone by the next, with nothing to explain
//! that, may have been deleted for its size.

use smol_str::SmolStr;

use crate::base::schedule::{Span, Time};
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::plan::pods::WorkloadPods;
use crate::plan::workload::Workload;

/// Operators compare their pods with their specs at least this often.
const RECENT: Span = Span::minutes(15);

#[derive(Debug)]
pub struct RecentlySized {
    /// Scaling and rollouts delete pods too, and change one of these.
    generation: i64,
    replicas: Option<u32>,
    pods: Vec<SizedPod>,
}

#[derive(Debug)]
struct SizedPod {
    uid: Uid,
    node: Option<SmolStr>,
    sized_at: Time,
}

impl RecentlySized {
    /// `None` if there are none, or if the workload's own controller has reason to delete pods.
    pub(super) fn of(workload: &Workload<'_>, now: Time) -> Option<Self> {
        let (all, rollout, replicas) = (WorkloadPods::of(workload), workload.rollout(), workload.replicas());
        let has_surplus = replicas.is_some_and(|replicas| all.active().count() > replicas as usize);
        if workload.is_batch() || !rollout.is_complete() || has_surplus {
            return None;
        }
        // People delete a crashing pod to give it another try.
        let is_sound = |pod: &Pod| pod.status.containers.iter().all(|container| container.deaths == 0);
        let sized = all.active().filter(|pod| pod.declared.is_some() && now < pod.sized_at() + RECENT && is_sound(pod));
        let pods: Vec<SizedPod> = sized
            .map(|pod| SizedPod { uid: pod.uid.clone(), node: pod.node.clone(), sized_at: pod.sized_at() })
            .collect();
        (!pods.is_empty()).then_some(Self { generation: rollout.generation, replicas, pods })
    }

    /// When the youngest of those that have been deleted for no known reason was sized.
    pub fn latest_deleted(&self, workload: &Workload<'_>, now: Time) -> Option<Time> {
        if (self.generation, self.replicas) != (workload.rollout().generation, workload.replicas()) {
            return None;
        }
        let deleted = self.pods.iter().filter(|sized| {
            let is_gone = workload.namespace_state.pod(&sized.uid).is_none_or(|pod| pod.is_terminating);
            let is_drained = sized.node.as_ref().is_some_and(|node| !workload.cluster.nodes.is_in_service(node));
            is_gone && !is_drained && now < sized.sized_at + RECENT
        });
        deleted.map(|sized| sized.sized_at).max()
    }
}
