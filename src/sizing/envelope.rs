//! How the envelope, which is Kubernetes' pod-level resources, follows the containers. It rises when they no longer fit
//! in it, and with `envelope: Fit` it also falls by what they gave up. podfit never adds an envelope to a pod.

use super::limit::LimitRule;
use super::{SizingInput, runtime};
use crate::api::policy::{EnvelopeMode, LimitMode};
use crate::base::quantity::Quantity;
use crate::base::resources::{Resource, Side};
use crate::model::pod_resources::PodResources;

/// The envelope's rules for one resource. `None` when there is no envelope, or it cannot change.
pub fn limit_rule<'a>(input: &SizingInput<'_>, resource: Resource) -> Option<LimitRule<'a>> {
    let current = input.pod.envelope?;
    if input.constraints.live.as_ref().is_some_and(|live| live.is_envelope_fixed) {
        return None;
    }
    let mut rule = LimitRule {
        subject: "the envelope's",
        resource,
        declared: input.declared.envelope.unwrap_or(current).request_limit(resource),
        current: current.request_limit(resource),
        rules: input.settings.envelope_rules(resource),
        is_guaranteed: input.stays_guaranteed(),
        limit_percent: 0,
        unit: resource.unit(),
        outer_ceiling: None,
        max_ratio: None,
        is_limit_one_way: false,
    };
    // A container with no limit of its own sees the envelope's.
    let mut unlimited = input.pod.long_running().filter(|container| container.resources.limits[resource].is_none());
    let is_followed = unlimited.any(|container| runtime::follows_limit(input, container, resource));
    let is_under_hpa = input.targets.iter().any(|(_, of, target)| of == resource && target.fits_hpa);
    if rule.rules.limits == LimitMode::Proportional
        && (is_followed || is_under_hpa || input.settings.relaxes(input.declared))
    {
        rule.rules.limits = LimitMode::RaiseOnly;
    }
    if is_followed {
        rule.is_limit_one_way = input.constraints.may_have_started() && rule.current.limit > rule.declared.limit;
    }
    if resource == Resource::Memory && lacks_evidence(input) {
        rule.rise_only_to(
            input.constraints.least_envelope.limits.memory.max(input.pod.largest_container_limit(resource)),
        );
    }
    Some(rule)
}

/// Whether memory is measured, and no container is known to need a larger limit than it declares.
fn lacks_evidence(input: &SizingInput<'_>) -> bool {
    let mut is_measured = false;
    for container in input.declared.long_running() {
        let Some(target) = input.targets.get(&container.name, Resource::Memory) else { continue };
        if target.least_limit > container.resources.limits.memory {
            return false;
        }
        is_measured |= target.limit_needs_evidence;
    }
    is_measured
}

/// Refits `pod`'s envelope to its containers. `headroom` is what containers with no limit of their own need above
/// their requests.
pub fn follow(input: &SizingInput<'_>, rule: &LimitRule<'_>, pod: &mut PodResources, headroom: Quantity) {
    let resource = rule.resource;
    let aggregate_of = |resources: &PodResources| resources.aggregate((resource, Side::Request)).unwrap_or_default();
    let aggregate = aggregate_of(pod);
    let given_up = match input.settings.envelope {
        EnvelopeMode::RaiseOnly => Quantity::ZERO,
        EnvelopeMode::Fit => aggregate_of(input.declared) - aggregate,
    };
    let least = input.constraints.least_envelope.request_limit(resource);
    let wanted = aggregate.max(rule.declared.request_or_zero() - given_up).max(least.request_or_zero());

    let largest_limit = pod.largest_container_limit(resource);
    let mut least_limit = largest_limit.unwrap_or_default().max(least.limit.unwrap_or_default());
    if headroom > Quantity::ZERO {
        least_limit = least_limit.max(aggregate + headroom);
    }
    let (mut pair, _) = rule.pair_for(wanted, Some(least_limit));

    let Some(envelope) = &mut pod.envelope else { return };
    // A missing request stays missing, unless the server is about to fill it in from the containers anyway.
    let will_be_defaulted = envelope.limits != Default::default() && aggregate != aggregate_of(input.pod);
    if rule.current.request.is_none() && !will_be_defaulted {
        pair.request = None;
    }
    envelope.set_request_limit(resource, pair);
}
