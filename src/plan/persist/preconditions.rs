//! What must hold before podfit writes a new size to a template. A revert waits for none of it.

use crate::api::policy::PersistWhen;
use crate::base::reason::{Note, Reason};
use crate::model::meta::BuiltIn;
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;
use crate::plan::nudges::without_nudges;
use crate::plan::rollout::pods::PodPlan;
use crate::plan::rollout::view::RolloutView;
use crate::plan::workload::Workload;

pub fn waiting(detail: impl Into<String>) -> Note {
    Reason::PersistWaiting.because(detail)
}

/// Whoever else writes this template would put its own values back.
pub fn check_ownership(workload: &Workload<'_>) -> Result<(), Note> {
    use BuiltIn::{CronJob, DaemonSet, Deployment, StatefulSet};
    if !matches!(workload.kind(), Some(Deployment | StatefulSet | DaemonSet | CronJob)) {
        let detail = "persist works for Deployments, StatefulSets, DaemonSets and CronJobs";
        return Err(Reason::PersistUnsupported.because(detail));
    }
    if let Some(owner) = &workload.controller.owner {
        return Err(Reason::PersistOperatorOwned.because(format!("{owner} owns the workload and would undo the write")));
    }
    if let Some(tool) = workload.detail.git_ops
        && workload.settings.persist.override_git_ops != Some(true)
    {
        let detail =
            format!("{tool} manages the workload; change the size in its files, or set persist.overrideGitOps");
        return Err(Reason::PersistGitOpsManaged.because(detail));
    }
    Ok(())
}

/// The size must have proved itself in pods. With `adopts_pods`, the running ones will count as pods of the new template.
pub fn check_pods(view: &RolloutView<'_>, new_pod: &PodResources, adopts_pods: bool) -> Result<(), Note> {
    let context = view.context;
    if let Some(gate) = &view.gates.closed {
        return Err(waiting(gate.to_string()));
    }
    if context.settings().persist.when == Some(PersistWhen::OnRecommendation) {
        return Ok(());
    }
    if !view.group.change().is_some_and(|change| change.passed) {
        return Err(waiting("the new size has not passed its observation"));
    }
    let is_resizing = context.workload.resizes_in_place();
    let is_unsettled =
        |pod: &&PodPlan<'_>| pod.pending.is_some() || (is_resizing && (pod.needs_resize() || is_stuck(pod)));
    if let Some(plan) = view.pods.iter().find(is_unsettled) {
        return Err(waiting(format!("{} does not have the size yet", plan.pod.name)));
    }

    // Pods in groups differ from any one template, and the webhook gives each replacement the size of its own.
    if matches!(context.grouping, Ok(Some(_))) {
        return Ok(());
    }
    let size_of = |pod: &Pod| Some(without_nudges(pod, pod.resources.as_deref().ok()?));
    if adopts_pods {
        let is_of_new_template =
            |size: PodResources| size.has_containers_of(new_pod) && size.envelope == new_pod.envelope;
        if let Some(pod) = context.pods.active().find(|pod| !size_of(pod).is_some_and(is_of_new_template)) {
            let detail = format!("{} differs from the new template, and strategy: InPlace replaces no pod", pod.name);
            return Err(waiting(detail));
        }
    } else if view.pods.count() > 0
        && !context.pods.all().filter_map(size_of).any(|size| size.has_containers_of(new_pod))
    {
        return Err(waiting("no pod has run with the whole of the new size yet"));
    }
    Ok(())
}

fn is_stuck(pod: &PodPlan<'_>) -> bool {
    use Reason::{NodeRoom, ResizeDeferred, ResizeError, ResizeInfeasible, ResizeRefused};
    let reason = pod.shortfall().map(|note| note.reason);
    matches!(reason, Some(NodeRoom | ResizeDeferred | ResizeInfeasible | ResizeError | ResizeRefused))
}
