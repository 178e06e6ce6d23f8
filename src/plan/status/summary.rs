//! The columns of `kubectl get workloadsizes` and `podfit status`.

use smol_str::SmolStr;

use super::outlook::Outlook;
use crate::api::condition::{Condition, ConditionType};
use crate::api::workload_size::{Status, Summary};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::Resource;

use crate::plan::rollout::pods::PodPlan;
use crate::plan::rollout::view::RolloutView;

/// One pod's requests of one resource.
#[derive(Clone, Copy)]
pub struct Requests {
    declared: Quantity,
    sized: Quantity,
}

pub fn of(view: &RolloutView<'_>, status: &Status, outlook: Option<&Outlook>) -> Summary {
    let [cpu, memory] = Resource::ALL.map(|resource| column(&[requests(view, outlook, resource)], resource));
    let reason = most_pressing(status).map(|condition| condition.reason.clone()).unwrap_or_default();
    Summary { cpu, memory, pods: pods_column(view, outlook.is_none()), reason }
}

pub fn pods_column(view: &RolloutView<'_>, is_size_in_force: bool) -> SmolStr {
    let all = view.pods.count() + view.context.unreadable_pods.len();
    let has_size = |pod: &&PodPlan<'_>| pod.is_at_target() && pod.shortfall().is_none() && pod.pending.is_none();
    if is_size_in_force { format!("{}/{all}", view.pods.iter().filter(has_size).count()) } else { all.to_string() }
        .into()
}

pub fn requests(view: &RolloutView<'_>, outlook: Option<&Outlook>, resource: Resource) -> Requests {
    let new_pod = outlook.map(|outlook| &outlook.new_pod).or(view.pods.new_pod.as_ref().map(|sized| &sized.resources));
    let mut sums = Requests { declared: Quantity::ZERO, sized: Quantity::ZERO };
    for container in view.context.declared_template().long_running() {
        let declared = container.resources.requests[resource].unwrap_or_default();
        let new = new_pod.and_then(|pod| pod.container(&container.name)?.resources.requests[resource]);
        sums = Requests { declared: sums.declared + declared, sized: sums.sized + new.unwrap_or(declared) };
    }
    sums
}

/// As declared, and then as sized, which is a range where groups differ.
pub fn column(groups: &[Requests], resource: Resource) -> SmolStr {
    let sized = groups.iter().map(|group| group.sized);
    let [declared, least, most] =
        [groups.first().map(|group| group.declared), sized.clone().min(), sized.max()].map(Option::unwrap_or_default);
    let show = |amount: Quantity| amount.round_up(resource.unit());
    if least != most {
        format!("{} -> {}..{}", show(declared), show(least), show(most)).into()
    } else if declared != most {
        format!("{} -> {}", show(declared), show(most)).into()
    } else {
        show(declared).to_string().into()
    }
}

fn most_pressing(status: &Status) -> Option<&Condition> {
    use ConditionType::{Persisted, Recommended, ResizeBlocked, SizeTrimmed};
    let unless = |reason| move |condition: &&Condition| !condition.has_reason(reason);
    let if_false = |kind| status.condition(kind).filter(|condition| !condition.is_true());
    let trimmed = status.condition(SizeTrimmed).filter(|condition| condition.is_true());
    (status.condition(ResizeBlocked).filter(unless(Reason::ResizeUnchanged)))
        .or(if_false(Recommended))
        .or(trimmed.filter(unless(Reason::PolicyBound)))
        .or(if_false(Persisted))
}
