//! The PodDisruptionBudgets under which podfit is restarting a pod. A budget's own count falls only once that pod is no
//! longer Ready, so until then another workload under the same budget would find a disruption to spare.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::Uid;

/// Until then the pod may not show the resize yet.
const LEAST: Span = Span::seconds(5);
/// By then the budget has long counted a pod that stays down.
const LONGEST: Span = Span::minutes(10);

/// By the namespace and name of the budget, the pod and when its restart began.
#[derive(Default)]
pub struct Restarts(Mutex<HashMap<(String, String), (Uid, Time)>>);

impl Restarts {
    /// Takes all of these budgets for a restart of `pod`, or none if another restart has one.
    pub fn begin(&self, cluster: &ClusterState, namespace: &str, budgets: &[&str], pod: &Uid, now: Time) -> bool {
        self.forget_finished(cluster, now);
        let mut taken = self.0.lock();
        let keys = || budgets.iter().map(|budget| (namespace.to_owned(), (*budget).to_owned()));
        if keys().any(|key| taken.get(&key).is_some_and(|(other, _)| other != pod)) {
            return false;
        }
        taken.extend(keys().map(|key| (key, (pod.clone(), now))));
        true
    }

    pub fn is_any_under_way(&self, cluster: &ClusterState, namespace: &str, now: Time) -> bool {
        self.forget_finished(cluster, now);
        self.0.lock().keys().any(|(of, _)| of == namespace)
    }

    fn forget_finished(&self, cluster: &ClusterState, now: Time) {
        self.0.lock().retain(|(namespace, _), (uid, began)| {
            let pod = cluster.namespaces.get(namespace.as_str()).and_then(|state| state.pod(uid));
            let is_restarting = pod.is_some_and(|pod| pod.is_resizing() || !pod.status.is_ready);
            now < *began + if is_restarting { LONGEST } else { LEAST }
        });
    }
}
