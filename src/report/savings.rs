//! What one workload's pods free at present, and what more mode Auto would.

use super::preview::{Evidence, preview};
use crate::api::ledger::Net;
use crate::api::policy::{Mode, Profile};
use crate::api::workload_size::Status;
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::observed::WorkloadState;
use crate::plan::status::savings::{freed, net_saving};
use crate::plan::workload::with_workload;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    /// The rate at which the controller's ledger grows.
    pub freed: Net,
    /// What the pods would free beyond that at the size that `podfit report` shows.
    pub possible: Net,
}

/// `None` if `key` is no workload. `observed` has its learned usage.
pub fn balance(cluster: &ClusterState, key: &WorkloadKey, observed: &WorkloadState, now: Time) -> Option<Balance> {
    with_workload(cluster, key, |workload| {
        let (context, state) = Context::load(workload, observed, now, &mut Effects::new(now));
        let targets = state.group.targets();
        // A size that follows the load is seldom the steady one, and has nothing to gain from that.
        let new_pod = if workload.settings.profile == Profile::Adaptive && !targets.is_empty() {
            context.size_new_pod(&targets).map(|sized| sized.resources)
        } else {
            preview(cluster, key, observed, Evidence::AsPoliciesAsk, now).map(|preview| preview.sized)
        };
        let size = new_pod.map(|pod| pod.size()).unwrap_or_default();
        let pods = context.managed_pods.iter().filter(|managed| !managed.pod.is_skipped);
        let reserved = pods.filter_map(|managed| managed.pod.reserved_resources());
        let possible = net_saving(reserved.map(|reserved| (reserved.requests(), reserved.with_size(&size).requests())));
        Balance { freed: freed(&context), possible }
    })
}

/// One word for why what is possible has not happened.
pub fn obstacle(status: &Status) -> String {
    match status.summary.reason.as_str() {
        _ if status.mode < Mode::Auto => format!("{:?}Mode", status.mode),
        "" => format!("{:?}", status.phase),
        reason => reason.into(),
    }
}
