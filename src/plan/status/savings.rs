//! The requests that podfit has freed: what pods declare, less what they hold on their nodes.

use crate::api::ledger::Net;
use crate::api::policy::Mode;
use crate::base::resources::Resource;
use crate::model::node::Room;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::observed::ledger::LedgerState;

/// Brings the ledger up to now. Each change to a pod brings a reconcile, so the last rate has held since the last one.
pub fn count(context: &Context<'_>, ledger: &mut LedgerState) {
    let workload = context.workload;
    let sees_pods = workload.namespace_mode != Mode::Disabled && workload.cluster.sees_pods();
    let rate = sees_pods.then(|| freed(context));
    ledger.advance(workload.stored().ok().flatten(), rate, context.now);
}

/// What the workload's pods free at present, net of increases.
pub fn freed(context: &Context<'_>) -> Net {
    net_saving(context.managed_pods.iter().filter_map(requests_before_and_after))
}

/// The sum of before less after, in millicores and Mi, rounded towards the smaller saving.
pub fn net_saving(requests: impl Iterator<Item = (Room, Room)>) -> Net {
    let mut millis = Net::default();
    for (before, after) in requests {
        for resource in Resource::ALL {
            millis[resource] = millis[resource].saturating_add(before[resource].millis() - after[resource].millis());
        }
    }
    Net::from_fn(|resource| millis[resource].div_euclid(resource.unit().millis()))
}

fn requests_before_and_after(ManagedPod { pod, resources, declared }: &ManagedPod<'_>) -> Option<(Room, Room)> {
    let reserved = pod.reserved_resources()?;
    if pod.declared.is_none() && *resources == declared {
        return None;
    }
    // What someone else has set is not podfit's doing.
    let mut before = declared.clone();
    for edit in &pod.edits {
        let (declared, present) = match &edit.container {
            Some(name) => (
                before
                    .containers
                    .iter_mut()
                    .find(|container| container.name == *name)
                    .map(|found| &mut found.resources),
                reserved.container(name).map(|container| container.resources),
            ),
            None => (before.envelope.as_mut(), reserved.envelope),
        };
        if let (Some(declared), Some(present)) = (declared, present) {
            declared.set_request_limit(edit.resource, present.request_limit(edit.resource));
        }
    }
    Some((before.requests(), reserved.requests()))
}
