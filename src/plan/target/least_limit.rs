//! The least limit that goes with a request: what a floor calls for, and for memory a margin above the recent peak.

use super::resource::ContainerResource;
use crate::base::quantity::Quantity;
use crate::plan::state::floors::LIMIT_OVER_PEAK_PERCENT;

pub fn for_request(current: &ContainerResource<'_>, request: Quantity) -> Option<Quantity> {
    let floor = current.state.floors().limit();
    let (mut in_proportion, mut needed) = (request, floor);
    if current.memory_limit_follows_request() {
        let context = current.context;
        let declared = context.sizes.declared.containers.get(current.name).copied().unwrap_or_default();
        let declared_limit = declared.limits.memory.or(current.template.limit);
        if let (Some(limit), Some(base)) = (declared_limit, declared.requests.memory.or(current.template.request)) {
            in_proportion = request.scale_up(limit.millis(), base.millis());
        }
        let ceiling = declared_limit.or(context.template.envelope.and_then(|envelope| envelope.limits.memory));
        if let (Some(peak), Some(ceiling)) = (context.observed.learned.memory_peak(current.name), ceiling) {
            let over_peak = peak.scale_up(LIMIT_OVER_PEAK_PERCENT, 100).round_up(Quantity::MIB).min(ceiling);
            if over_peak > in_proportion {
                needed = needed.max(Some(over_peak));
            }
        }
    }

    // The peak moves with every sample, and the limit must not.
    let present = match current.state.target() {
        Some(target) if target.request == request && target.least_limit >= floor => target.least_limit,
        _ => return needed,
    };
    let effective = |least: Option<Quantity>| least.unwrap_or_default().max(in_proportion);
    let is_near = effective(needed).distance(effective(present)) <= effective(present).scale_down(1, 10);
    let was_restored = current.state.is_reverted() && needed < present;
    if is_near || was_restored { present } else { needed }
}
