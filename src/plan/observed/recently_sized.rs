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

/// People delete a crashing pod to give it another try, but not this soon. After it, a failed start has had time to show.
const TOO_SOON_FOR_A_PERSON: Span = Span::seconds(30);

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
    has_crashed: bool,
}

impl RecentlySized {
    /// `None` if there are none, or if the workload's own controller has reason to delete pods.
    pub(super) fn of(workload: &Workload<'_>, now: Time) -> Option<Self> {
        let (all, rollout, replicas) = (WorkloadPods::of(workload), workload.rollout(), workload.replicas());
        let has_surplus = replicas.is_some_and(|replicas| all.active().count() > replicas as usize);
        if workload.is_batch() || !rollout.is_complete() || has_surplus {
            return None;
        }
        let has_crashed = |pod: &Pod| pod.status.containers.iter().any(|container| container.deaths > 0);
        let sized = all.active().filter(|pod| pod.declared.is_some() && now < pod.sized_at() + RECENT);
        let pods: Vec<SizedPod> = sized
            .map(|pod| SizedPod {
                uid: pod.uid.clone(),
                node: pod.node.clone(),
                sized_at: pod.sized_at(),
                has_crashed: has_crashed(pod),
            })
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
            let soon = if sized.has_crashed { TOO_SOON_FOR_A_PERSON } else { RECENT };
            is_gone && !is_drained && now < sized.sized_at + soon
        });
        deleted.map(|sized| sized.sized_at).max()
    }
}
