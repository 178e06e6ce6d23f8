//! Whether the cluster would take a pod of a given size. The checks mirror the API server's validation, its LimitRange
//! and ResourceQuota admission, and the scheduler's need for room. The search only asks whether a candidate passes, so
//! a new constraint needs nothing but a check here.

use super::{NodeBound, QuotaEntry, QuotaShare, SizingInput};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{KEYS, RequestLimit, Resource, Side};
use crate::model::features::Features;
use crate::model::limit_range::LimitRange;
use crate::model::node::{Room, covers};
use crate::model::pod_resources::{PodResources, Qos};

/// Checks `candidate`, which differs from the input's pod in `resource`.
pub fn check(input: &SizingInput<'_>, candidate: &PodResources, resource: Resource) -> Result<(), Note> {
    let constraints = input.constraints;
    check_validity(candidate, resource, constraints.features)?;
    check_qos(input, candidate)?;
    check_limit_ranges(candidate, resource, &constraints.limit_ranges)?;
    if candidate.qos() != Qos::BestEffort {
        constraints.quotas.iter().try_for_each(|share| check_quota(share, candidate, resource))?;
    }
    check_nodes(&constraints.nodes, input.pod.requests(), candidate.requests(), resource)
}

/// The built-in validation of a pod's resources.
pub fn check_validity(pod: &PodResources, resource: Resource, features: Features) -> Result<(), Note> {
    for container in &pod.containers {
        if let RequestLimit { request: Some(request), limit: Some(limit) } = container.resources.request_limit(resource)
            && request > limit
        {
            let name = &container.name;
            return Err(Reason::InvalidPod
                .because(format!("{name} requests {request} of {resource}, above its limit of {limit}")));
        }
    }
    let aggregate = pod.aggregate((resource, Side::Request)).unwrap_or_default();
    if aggregate > Quantity::LARGEST {
        return Err(
            Reason::QuantityOutOfRange.because(format!("the pod's {resource} requests add up to more than 1Pi"))
        );
    }
    let Some(envelope) = pod.defaulted_envelope().map(|envelope| envelope.request_limit(resource)) else {
        return Ok(());
    };
    let mut request = envelope.request;
    if request.is_none() && features.missing_envelope_request_is_zero() {
        request = Some(Quantity::ZERO);
    }
    if let Some(request) = request.filter(|request| *request < aggregate) {
        return Err(
            Reason::EnvelopeFull.because(format!("the envelope's {resource} request cannot rise above {request}"))
        );
    }
    let needed = pod.largest_container_limit(resource).unwrap_or_default().max(request.unwrap_or_default());
    match envelope.limit.filter(|limit| needed > *limit) {
        Some(limit) => {
            Err(Reason::EnvelopeFull.because(format!("the envelope's {resource} limit cannot rise above {limit}")))
        }
        None => Ok(()),
    }
}

fn check_qos(input: &SizingInput<'_>, candidate: &PodResources) -> Result<(), Note> {
    match (input.pod.qos(), candidate.qos()) {
        (before, after) if before == after => Ok(()),
        (Qos::BestEffort, Qos::Burstable) if input.constraints.live.is_none() => Ok(()),
        (Qos::Guaranteed, Qos::Burstable) if !input.stays_guaranteed() => Ok(()),
        (Qos::BestEffort, _) => {
            Err(Reason::QosWouldChange.because("a running BestEffort pod cannot gain requests; new pods are sized"))
        }
        (before, after) => {
            Err(Reason::QosWouldChange.because(format!("the pod would change from {before:?} to {after:?}")))
        }
    }
}

pub fn check_limit_ranges(pod: &PodResources, resource: Resource, ranges: &[&LimitRange]) -> Result<(), Note> {
    for range in ranges {
        let broken = |subject: &str, bound| {
            Reason::LimitRange.because(format!("LimitRange {} sets {bound} for {subject}", range.name))
        };
        for bounds in &range.per_container {
            for container in &pod.containers {
                if let Some(bound) = bounds.broken_by(resource, container.resources.request_limit(resource)) {
                    return Err(broken(&container.name, bound));
                }
            }
        }
        for bounds in &range.per_pod {
            let total = RequestLimit {
                request: pod.total((resource, Side::Request)),
                limit: pod.total((resource, Side::Limit)),
            };
            if let Some(bound) = bounds.broken_by(resource, total) {
                return Err(broken("the pod", bound));
            }
        }
    }
    Ok(())
}

fn check_quota(share: &QuotaShare<'_>, pod: &PodResources, resource: Resource) -> Result<(), Note> {
    let refusal = |cause: String| Err(Reason::Quota.because(format!("ResourceQuota {} {cause}", share.name)));
    if share.entry == Some(QuotaEntry::NoMorePods) {
        return refusal("would count the pod once it had requests, and has no room for more pods".into());
    }
    for key in KEYS {
        let Some(ceiling) = share.ceiling[key] else { continue };
        let (name, side) = key;
        let field = side.field();
        if share.entry.is_some() && pod.containers.iter().any(|container| container.resources[key].is_none()) {
            return refusal(format!(
                "would count the pod once it had requests, and demands {field}.{name} on every container"
            ));
        }
        if (name == resource || share.entry.is_some()) && pod.charge(key) > ceiling {
            return refusal(format!("has no more {field}.{name} for this pod, once room is kept for every replica"));
        }
    }
    Ok(())
}

fn check_nodes(bound: &NodeBound, before: Room, after: Room, resource: Resource) -> Result<(), Note> {
    // What the pod already asks for is never held against it.
    let stretched = |room: &Room| Room::from_fn(|resource| room[resource].max(before[resource]));
    match bound {
        _ if covers(&before, &after) => Ok(()),
        NodeBound::Own(room) if !covers(&stretched(room), &after) => {
            Err(Reason::NodeRoom.because(format!("the pod's node has no more free {resource}")))
        }
        NodeBound::Free(rooms) if !rooms.iter().any(|room| covers(&stretched(room), &after)) => {
            Err(Reason::NodeRoom.because(format!("no node that the pod may run on has more free {resource}")))
        }
        NodeBound::Largest(sizes) if !sizes.is_empty() => {
            let fitted = sizes.iter().any(|size| covers(size, &before));
            if sizes.iter().any(|size| covers(&if fitted { *size } else { stretched(size) }, &after)) {
                return Ok(());
            }
            let largest = sizes.iter().map(|size| size[resource].round_down(resource.unit())).max().unwrap_or_default();
            Err(Reason::NodeSize
                .because(format!("the largest node that the pod may run on has {largest} of {resource} for it")))
        }
        _ => Ok(()),
    }
}
