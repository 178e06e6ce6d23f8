//! The requests that podfit has freed: what pods declare, less what they hold on their nodes.

use crate::api::ledger::Net;
use crate::api::policy::Mode;
use crate::base::resources::Resource;
use crate::model::autoscaler::Hpa;
use crate::model::node::Room;
use crate::model::pod_resources::PodResources;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::observed::ledger::LedgerState;
use crate::plan::replicas;

/// Brings the ledger up to now. Each change to a pod brings a reconcile, so the last rate has held since the last one.
pub fn count(context: &Context<'_>, ledger: &mut LedgerState) {
    let workload = context.workload;
    let sees_pods = workload.namespace_mode != Mode::Disabled && workload.cluster.sees_pods();
    let rate = sees_pods.then(|| freed(context));
    ledger.advance(workload.stored().ok().flatten(), rate, context.now);
}

/// What the workload's pods free at present, net of increases.
pub fn freed(context: &Context<'_>) -> Net {
    let pods = context.managed_pods.iter().filter_map(requests_before_and_after);
    net_saving(pods.chain(context.workload.hpas().next().and_then(|hpa| change_of_replicas(context, hpa))))
}

/// A pod that an HPA has added because of a lower request saves nothing, and costs all that it requests.
fn change_of_replicas(context: &Context<'_>, hpa: &Hpa) -> Option<(Room, Room)> {
    let with_node = context.managed_pods.iter().filter(|managed| managed.pod.node.is_some()).count();
    let (replicas, without_podfit) = (context.workload.replicas()?, replicas::at_declared_requests(context, hpa));
    let declared = context.managed_pods.last().filter(|_| replicas != without_podfit)?.declared.requests();
    let added = i64::from(replicas).min(with_node as i64) - i64::from(without_podfit);
    Some((Room::default(), Room::from_fn(|resource| declared[resource].times(added))))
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
    if pod.declared.is_none() && **resources == **declared {
        return None;
    }
    // What someone else has set is not podfit's doing.
    let mut before = PodResources::clone(declared);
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
