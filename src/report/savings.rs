//! What one workload's pods free at present, and what more mode Auto would.

use super::preview::{Evidence, Preview, preview};
use crate::api::ledger::Net;
use crate::api::policy::{Mode, Profile};
use crate::api::size::PodSize;
use crate::api::workload_size::Status;
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::node::Room;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::observed::WorkloadState;
use crate::plan::state::group::GroupState;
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
        let (context, mut state) = Context::load(workload, observed, now, &mut Effects::new(now));
        let steady = preview(cluster, key, observed, Evidence::AsPoliciesAsk, now);
        let groups = context.split();
        let mut requests = Vec::new();
        for (context, group) in context.or_groups(&groups).into_iter().zip(state.sized_groups()) {
            let size = wanted_size(context, group, steady.as_ref()).unwrap_or_default();
            let pods = context.managed_pods.iter().filter(|managed| !managed.pod.is_skipped);
            for reserved in pods.filter_map(|managed| managed.pod.reserved_resources()) {
                let (before, after) = (reserved.requests(), reserved.with_size(&size).requests());
                requests.push((
                    before,
                    Room::from_fn(
                        |resource| if context.sizes_resource(resource) { after[resource] } else { before[resource] },
                    ),
                ));
            }
        }
        let possible = net_saving(requests.into_iter());
        Balance { freed: freed(&context), possible }
    })
}

fn wanted_size(context: &Context<'_>, group: &GroupState, steady: Option<&Preview>) -> Option<PodSize> {
    let targets = group.targets();
    // A size that follows the load is seldom the steady one, and has nothing to gain from that.
    if context.settings().profile == Profile::Adaptive && !targets.is_empty() {
        return Some(context.size_new_pod(&targets)?.resources.size());
    }
    Some(steady?.size_of(context.group_name()))
}

/// One word for why what is possible has not happened.
pub fn obstacle(status: &Status) -> String {
    match status.summary.reason.as_str() {
        _ if status.mode < Mode::Auto => format!("{:?}Mode", status.mode),
        "" => format!("{:?}", status.phase),
        reason => reason.into(),
    }
}
