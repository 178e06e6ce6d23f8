//! Raises a memory limit that unreclaimable memory is growing towards, before there is a kill to answer.
//!
//! Some programs size themselves by their limit, and would fill any. So after a first raise, only a container that has
//! been running since before it can show that more is needed.

use crate::api::agent::ALARM_PERCENT;
use crate::api::policy::LimitMode;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::RequestLimit;
use crate::base::resources::Resource::Memory;
use crate::plan::context::Context;
use crate::plan::hold::Hold;
use crate::plan::pods::recent_rescue;
use crate::plan::state::floors::LIMIT_OVER_PEAK_PERCENT;
use crate::plan::state::group::GroupState;
use crate::plan::state::resource::ResourceState;

pub fn provide(context: &Context<'_>, group: &mut GroupState) {
    // A rescue knows the true peak, and sets a floor of its own.
    if !context.is_measured() || context.pods.active().any(|pod| recent_rescue(pod, context.now).is_some()) {
        return;
    }
    for name in context.sized_containers() {
        let is_left_alone = matches!(Hold::on(context.workload, name, Memory), Some(Hold::Policy))
            || context.settings().rules(name, Memory).limits == LimitMode::Keep;
        let Some(peak) = peak_that_counts(context, group.get(name, Memory), name).filter(|_| !is_left_alone) else {
            continue;
        };
        if limit_in_force(context, group, name).is_some_and(|limit| peak >= limit.scale_down(ALARM_PERCENT as i64, 100))
        {
            let limit = peak.scale_up(LIMIT_OVER_PEAK_PERCENT, 100).round_up(Quantity::MIB).min(Quantity::LARGEST);
            let floor = RequestLimit { request: None, limit: Some(limit) };
            group.get_mut(name, Memory).raise_memory_floor(Reason::MemoryGrowth, floor, context.now);
        }
    }
}

fn peak_that_counts(context: &Context<'_>, state: &ResourceState, name: &str) -> Option<Quantity> {
    if !state.has_raised_limit() {
        return context.learned.unreclaimable_peak(name);
    }
    let from_before = context.pods.representative().filter(|pod| !state.was_limit_raised_before(pod.started_at(name)));
    from_before.filter_map(|pod| context.signals(pod, name)?.near_limit).max()
}

/// The limit that the container has or is going to get. `None` if it has none.
fn limit_in_force(context: &Context<'_>, group: &GroupState, name: &str) -> Option<Quantity> {
    let declared = context.declared_pod_with(name)?;
    let sized = context.size_unconstrained(&declared, &declared, &group.targets());
    let limit = sized.memory_within(name, sized.enforced_memory_limit(name)?);
    Some(limit.max(group.get(name, Memory).floors().limit().unwrap_or_default()))
}
