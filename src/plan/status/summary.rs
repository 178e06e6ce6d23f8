//! The columns of `kubectl get workloadsizes` and `podfit status`.

use super::outlook::Outlook;
use crate::api::condition::{Condition, ConditionType};
use crate::api::workload_size::{Status, Summary};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::Resource;
use crate::model::pod_resources::PodResources;
use crate::plan::rollout::pods::PodPlan;
use crate::plan::rollout::view::RolloutView;

pub fn of(view: &RolloutView<'_>, status: &Status, outlook: Option<&Outlook>) -> Summary {
    let is_in_force = outlook.is_none();
    let new_pod = outlook.map(|outlook| &outlook.new_pod).or(view.pods.new_pod.as_ref().map(|sized| &sized.resources));
    let all = view.pods.count() + view.context.unreadable_pods.len();
    let has_size = |pod: &&PodPlan<'_>| pod.is_at_target() && pod.shortfall().is_none() && pod.pending.is_none();
    let pods =
        if is_in_force { format!("{}/{all}", view.pods.iter().filter(has_size).count()) } else { all.to_string() };
    Summary {
        cpu: requests_column(view, new_pod, Resource::Cpu).into(),
        memory: requests_column(view, new_pod, Resource::Memory).into(),
        pods: pods.into(),
        reason: most_pressing(status).map(|condition| condition.reason.clone()).unwrap_or_default(),
    }
}

/// One pod's requests: as declared, and then as in `new_pod`.
fn requests_column(view: &RolloutView<'_>, new_pod: Option<&PodResources>, resource: Resource) -> String {
    let (mut before, mut after) = (Quantity::ZERO, Quantity::ZERO);
    for container in view.context.declared_template().long_running() {
        let declared = container.resources.requests[resource].unwrap_or_default();
        let new = new_pod.and_then(|pod| pod.container(&container.name)?.resources.requests[resource]);
        before = before + declared;
        after = after + new.unwrap_or(declared);
    }
    let show = |amount: Quantity| amount.round_up(resource.unit());
    if before == after { show(before).to_string() } else { format!("{} -> {}", show(before), show(after)) }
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
