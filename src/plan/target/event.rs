//! The Event for a change of target. It gives what pods get, and not the target itself, which a constraint may trim to
//! nothing.

use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource};
use crate::model::pod_resources::PodResources;
use crate::plan::context::Context;
use crate::plan::state::resource::Retargeted;

/// `shortage` is the lack of memory that called for the change, if one did. `None` if no pod would differ.
pub fn of_changes(
    context: &Context<'_>,
    targets: &Targets,
    changes: &[(&str, Resource, Retargeted)],
    shortage: Option<Reason>,
) -> Option<Note> {
    let mut earlier = targets.clone();
    for (name, resource, change) in changes {
        earlier.put(name, *resource, change.from);
    }
    let [before, after] = [&earlier, targets]
        .map(|targets| context.size_new_pod(targets).map(|sized| sized.resources).unwrap_or_default());
    let lines = changes.iter().filter_map(|(name, resource, change)| {
        let [old, new] =
            [(&before, change.from), (&after, change.to)].map(|(pod, target)| values(pod, name, *resource, target));
        Some(format!("{name} {resource} {}", describe(old, new)?))
    });
    let lines = lines.collect::<Vec<_>>().join(", ");
    let why = match shortage {
        Some(Reason::RescuePeak) => ", to stay above the peak at which a container had to be rescued",
        Some(Reason::MemoryGrowth) => ", since memory that cannot be reclaimed has grown close to the limit",
        _ => "",
    };
    (!lines.is_empty()).then(|| shortage.unwrap_or(Reason::SizeChanged).because(lines + why))
}

/// Of an injected container, which the template lacks, only the target is known.
fn values(pod: &PodResources, name: &str, resource: Resource, target: Option<ResourceTarget>) -> RequestLimit {
    let Some(container) = pod.container(name) else {
        return RequestLimit {
            request: target.map(|target| target.request),
            limit: target.and_then(|target| target.least_limit),
        };
    };
    let own = container.resources.request_limit(resource);
    RequestLimit { limit: own.limit.or_else(|| pod.envelope?.limits[resource]), ..own }
}

fn describe(old: RequestLimit, new: RequestLimit) -> Option<String> {
    let show = |amount: Option<Quantity>| amount.map_or("none".into(), |amount| amount.to_string());
    let step = |old, new| (old != new).then(|| format!("{} -> {}", show(old), show(new)));
    match (step(old.request, new.request), step(old.limit, new.limit)) {
        (Some(request), Some(limit)) => Some(format!("{request} (limit {limit})")),
        (None, Some(limit)) => Some(format!("limit {limit}")),
        (request, None) => request,
    }
}
