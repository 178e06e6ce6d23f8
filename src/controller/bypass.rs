//! Finds the pods that were created without the webhook's answer, by asking what that would have been.

use foldhash::HashSet;

use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::{Meta, Uid};
use crate::model::pod::Pod;
use crate::model::spec::PodTemplate;
use crate::model::workload_size::workload_size_name;
use crate::plan::admission::admit;
use crate::plan::admission::new_pod::Arrival;

/// A new leader judges every pod afresh, and should not report last week's again.
const RECENT: Span = Span::hours(1);
/// Times are in whole seconds, and a size reaches the other replicas through their watches.
const GRACE: Span = Span::seconds(1);

/// The pods of one workload that have been judged, each once, when first seen.
#[derive(Default)]
pub struct Judged(HashSet<Uid>);

impl Judged {
    /// The pods that are newly found to have bypassed the webhook, and until when each is recent.
    pub fn find_new(&mut self, cluster: &ClusterState, key: &WorkloadKey, now: Time) -> Vec<(Uid, Time)> {
        let Some(namespace_state) = cluster.namespaces.get(&key.namespace) else { return Vec::new() };
        let mut unmarked = namespace_state.pods_of(&key.uid);
        unmarked.retain(|pod| pod.declared.is_none() && !pod.is_skipped && now - RECENT < pod.created);
        let known = std::mem::replace(&mut self.0, unmarked.iter().map(|pod| pod.uid.clone()).collect());
        unmarked.retain(|pod| !known.contains(&pod.uid));
        if unmarked.is_empty() {
            return Vec::new();
        }
        let workload_size = namespace_state
            .controller(&key.uid)
            .and_then(|controller| namespace_state.workload_sizes.get(&workload_size_name(&controller.id)));
        let workload_size = workload_size.filter(|workload_size| workload_size.workload.uid == key.uid);
        let change = workload_size.and_then(|workload_size| workload_size.status.as_ref().ok()?.change.as_ref());
        let template =
            namespace_state.controller(&key.uid).and_then(|controller| controller.detail.as_ref()?.template.as_ref());
        let bypassed = unmarked.into_iter().filter(|pod| {
            change.is_some_and(|change| change.started_at + GRACE < pod.created)
                && would_be_sized(cluster, &key.namespace, pod, template, now) == Some(true)
        });
        bypassed.map(|pod| (pod.uid.clone(), pod.created + RECENT)).collect()
    }
}

fn would_be_sized(
    cluster: &ClusterState,
    namespace: &str,
    pod: &Pod,
    template: Option<&PodTemplate>,
    now: Time,
) -> Option<bool> {
    let meta = Meta { controller: pod.owner.clone(), ..Meta::default() };
    let pod_template =
        PodTemplate { resources: pod.resources.as_deref().ok()?.clone(), ..template.cloned().unwrap_or_default() };
    let arrival = Arrival { namespace, meta: &meta, pod: &pod_template, is_windows: pod.is_windows };
    Some(admit(cluster, &arrival, &[], now).ok()?.resources != pod_template.resources)
}
