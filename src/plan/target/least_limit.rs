//! The least limit that goes with a request: what a floor calls for, a margin above the peak where the limit follows the
//! request down, and a memory limit that has been raised and is still in use.

use super::resource::ContainerResource;
use crate::api::policy::LimitMode;
use crate::api::size::ResourceTarget;
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;
use crate::plan::state::floors::LIMIT_OVER_PEAK_PERCENT;

const LIMIT_OVER_AVERAGE_VALUE_PERCENT: i64 = 125;

/// `may_fall` says whether usage is known well enough to lower anything.
pub fn for_request(current: &ContainerResource<'_>, request: Quantity, may_fall: bool) -> Option<Quantity> {
    let mut floor = current.state.floors().limit().max(for_average_value(current));
    if current.fitted_from.is_some() && current.resource == Resource::Memory {
        // A Guaranteed pod's request would rise with its limit.
        if current.context.keeps_guaranteed() {
            return None;
        }
        floor = floor.max(current.state.target().and_then(|target| target.least_limit));
    }
    let still_in_use = raised_limit_in_use(current, may_fall);
    let (mut in_proportion, mut needed) = (request, floor.max(still_in_use));
    if current.rules.limits == LimitMode::Proportional {
        let (context, resource) = (current.context, current.resource);
        let declared = context.sizes.declared.containers.get(current.name).copied().unwrap_or_default();
        let declared_limit = declared.limits[resource].or(current.template.limit);
        if let (Some(limit), Some(base)) = (declared_limit, declared.requests[resource].or(current.template.request)) {
            in_proportion = match current.rules.limit_percent() {
                percent if percent > 0 && !context.keeps_guaranteed() => request.scale_up(percent.into(), 100),
                _ => request.scale_up(limit.millis(), base.millis()),
            };
        }
        let ceiling = declared_limit.or(context.template.envelope.and_then(|envelope| envelope.limits[resource]));
        if let (Some(peak), Some(ceiling)) = (limit_for_peak(current), ceiling)
            && peak.min(ceiling) > in_proportion
        {
            needed = needed.max(Some(peak.min(ceiling)));
        }
        if current.limit_needs_evidence() {
            in_proportion = in_proportion.min(ceiling.unwrap_or(in_proportion));
        }
    }

    // The peak moves with every sample, and the limit must not.
    let is_comparable = |target: &ResourceTarget| {
        target.request == request
            && target.least_limit >= floor
            && (target.limit_needs_evidence || still_in_use.is_none())
    };
    let Some(present) = current.state.target().filter(is_comparable).map(|target| target.least_limit) else {
        return needed;
    };
    let effective = |least: Option<Quantity>| least.unwrap_or_default().max(in_proportion);
    let is_near = effective(needed).distance(effective(present)) <= effective(present).scale_down(1, 10);
    let was_restored = current.state.is_reverted() && needed < present;
    if is_near || was_restored { present } else { needed }
}

/// A limit below an HPA's `averageValue` would keep usage from ever reaching it. This only keeps a limit from falling.
pub fn for_average_value(current: &ContainerResource<'_>) -> Option<Quantity> {
    let ContainerResource { context, name, resource, .. } = *current;
    if current.rules.limits != LimitMode::Proportional {
        return None;
    }
    let targets = context.workload.hpas().flat_map(|hpa| &hpa.average_values);
    let own = targets
        .filter(|target| target.resource == resource && target.container.as_deref().is_none_or(|only| only == name));
    let needed = own.map(|target| target.amount).max()?.scale_up(LIMIT_OVER_AVERAGE_VALUE_PERCENT, 100);
    let pod = context.declared_pod_with(name)?;
    let declared = pod.container(name)?.resources.limits[resource].or_else(|| pod.envelope?.limits[resource])?;
    Some(needed.round_up(resource.unit()).min(declared))
}

/// For memory a quarter above the recent peak, and for CPU what a start takes.
fn limit_for_peak(current: &ContainerResource<'_>) -> Option<Quantity> {
    let learned = current.context.learned;
    match current.resource {
        Resource::Memory => {
            Some(learned.memory_peak(current.name)?.scale_up(LIMIT_OVER_PEAK_PERCENT, 100).round_up(Quantity::MIB))
        }
        // A person who fixes a size has chosen its limit too.
        Resource::Cpu => learned.start_up_cpu(current.name).filter(|_| current.context.is_measured()),
    }
}

/// A measured request never lifts a memory limit, so nothing else would keep one up once its floor has ended.
fn raised_limit_in_use(current: &ContainerResource<'_>, may_fall: bool) -> Option<Quantity> {
    let target = current.state.target().filter(|_| current.limit_needs_evidence())?;
    if target.limit_needs_evidence && target.least_limit.is_none() {
        return None;
    }
    let (context, name) = (current.context, current.name);
    let declared = context.declared_pod_with(name)?;
    let sized =
        context.size_unconstrained(&declared, &declared, &[(name, Resource::Memory, target)].into_iter().collect());
    let limit =
        sized.enforced_memory_limit(name).filter(|limit| Some(*limit) > declared.enforced_memory_limit(name))?;
    let raised = target.least_limit.filter(|_| target.limit_needs_evidence).unwrap_or(sized.memory_within(name, limit));
    let in_use = limit_for_peak(current).filter(|_| may_fall).map_or(raised, |needed| needed.min(raised));
    Some(in_use).filter(|in_use| Some(*in_use) > declared.container(name).and_then(|own| own.resources.limits.memory))
}
