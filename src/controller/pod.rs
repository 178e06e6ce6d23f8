//! Carries out the planner's actions on one pod: a resize or an eviction. It turns the API server's answer into a
//! [`Finding`], from which the planner learns what to try next.

use serde_json::json;

use super::context::Execution;
use crate::api::selector::Labels;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Span;
use crate::clock;
use crate::k8s::pod_resize::{DryRun, PodApi};
use crate::k8s::{Error, Write, path};
use crate::model::disruption_budget::{DisruptionBudget, may_disrupt};
use crate::model::json::items;
use crate::model::meta::Uid;
use crate::patch;
use crate::plan::actions::Resize;
use crate::plan::refusal::{self, Refusal};

/// What became of one resize or eviction.
pub enum Finding {
    Resized(Box<Resize>),
    Refused(Box<Resize>, Refusal),
    RestartRefused(Note),
    Evicted(Note),
    EvictionRefused(Note),
}

/// An error is a fault of the moment, to be tried again.
pub async fn resize(execution: Execution<'_>, resize: Box<Resize>) -> Result<Finding, Error> {
    match attempt(execution, &resize).await {
        Ok(Attempt::Done) => {
            if resize.before != resize.after {
                execution.record_event(resize.stuck.clone().unwrap_or_else(|| resize.why.clone()));
            }
            Ok(Finding::Resized(resize))
        }
        Ok(Attempt::DisruptionBudgetExhausted) => Ok(Finding::RestartRefused(refusal::budget_exhausted())),
        Ok(Attempt::WouldBeAltered(note)) => Ok(Finding::Refused(resize, Refusal::ThisPod(note, Span::minutes(10)))),
        Err(Error::Denied(denial)) => match Refusal::of(&denial) {
            Some(refusal) => Ok(Finding::Refused(resize, refusal)),
            None => Err(Error::Denied(denial)),
        },
        Err(error) => Err(error),
    }
}

/// How a resize ended that the API server did not refuse.
enum Attempt {
    Done,
    DisruptionBudgetExhausted,
    WouldBeAltered(Note),
}

/// Three calls, whatever the number of containers: a dry run, the annotations, and the resize.
async fn attempt(execution: Execution<'_>, resize: &Resize) -> Result<Attempt, Error> {
    let features = execution.context.index.cluster().features;
    let pod = PodApi {
        api_server: &execution.context.api_server,
        index: Some(&execution.context.index),
        features,
        namespace: execution.namespace,
        name: &resize.pod,
        uid: &resize.uid,
    };
    let Resize { resource_version, before, after, annotations, .. } = resize;
    if before == after {
        pod.annotate(Some(resource_version), annotations).await?;
        return Ok(Attempt::Done);
    }

    let labels = match pod.dry_run_resize(resource_version, before, after).await? {
        DryRun::AsAsked { labels } => labels,
        DryRun::Altered(result) => {
            let change = patch::describe(after, &result);
            let detail = format!("the API server would also change {change}; new pods are sized");
            return Ok(Attempt::WouldBeAltered(Reason::LimitRangeWouldInject.because(detail)));
        }
    };
    if resize.disrupts && !disruption_budgets_allow(execution, &resize.uid, &labels).await? {
        return Ok(Attempt::DisruptionBudgetExhausted);
    }

    let version = match pod.annotate(Some(resource_version), annotations).await {
        Ok(version) => version,
        // A policy engine that missed an earlier resize may refuse every update of the pod, and must not stop a revert.
        Err(error) if error.is_rejected() && !resize.needs_annotations => resource_version.clone(),
        Err(error) => return Err(error),
    };
    pod.resize(&version, before, after).await?;
    Ok(Attempt::Done)
}

/// The budgets are read at this moment and not watched, since a count that is out of date could allow too much.
async fn disruption_budgets_allow(execution: Execution<'_>, pod: &Uid, pod_labels: &Labels) -> Result<bool, Error> {
    let list = execution
        .context
        .api_server
        .get(&path("policy/v1", Some(execution.namespace), &["poddisruptionbudgets"]))
        .await?;
    let budgets: Vec<_> = items(&list["items"]).map(DisruptionBudget::digest).collect();
    let Execution { context, namespace, .. } = execution;
    let covering: Vec<&str> =
        budgets.iter().filter(|budget| budget.covers(pod_labels)).map(|budget| budget.name.as_str()).collect();
    Ok(may_disrupt(&budgets, pod_labels)
        && context.restarts.begin(&context.index.cluster(), namespace, &covering, pod, clock::now()))
}

/// One try only: even a failed eviction can use up a disruption.
pub async fn evict(execution: Execution<'_>, pod: &str, uid: &str, why: Note) -> Result<Finding, Error> {
    // The API server does not know of a restart that has just begun.
    let Execution { context, namespace, .. } = execution;
    if context.restarts.is_any_under_way(&context.index.cluster(), namespace, clock::now()) {
        return Ok(Finding::EvictionRefused(refusal::budget_exhausted()));
    }
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": {"preconditions": {"uid": uid}}});
    let eviction_path = path("v1", Some(execution.namespace), &["pods", pod, "eviction"]);
    match execution.context.api_server.without_retries().write(Write::Create, &eviction_path, &eviction).await {
        Ok(_) => Ok(Finding::Evicted(why)),
        Err(Error::Denied(denial)) => {
            refusal::of_eviction(&denial).map(Finding::EvictionRefused).ok_or(Error::Denied(denial))
        }
        Err(error) => Err(error),
    }
}
