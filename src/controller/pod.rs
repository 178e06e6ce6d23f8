//! The calls that resize or evict one pod.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::context::Job;
use crate::api::selector::{Labels, Selector};
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Span;
use crate::index::Origin;
use crate::k8s::{Error, Write, path};
use crate::model::autoscaler::items;
use crate::model::spec::PodSpec;
use crate::model::watched_kind::WatchedKind;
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
pub async fn resize(job: Job<'_>, resize: Box<Resize>) -> Result<Finding, Error> {
    match attempt(job, &resize).await {
        Ok(Ok(())) => {
            if resize.before != resize.after {
                job.record_event(resize.stuck.clone().unwrap_or_else(|| resize.why.clone()));
            }
            Ok(Finding::Resized(resize))
        }
        Ok(Err(Stop::ClusterLimits)) => Ok(Finding::RestartRefused(refusal::budget_exhausted())),
        Ok(Err(Stop::Altered(note))) => Ok(Finding::Refused(resize, Refusal::ThisPod(note, Span::minutes(10)))),
        Err(Error::Denied(denial)) => match Refusal::of(&denial) {
            Some(refusal) => Ok(Finding::Refused(resize, refusal)),
            None => Err(Error::Denied(denial)),
        },
        Err(error) => Err(error),
    }
}

/// Why podfit itself stopped short of a resize that the server would have taken.
enum Stop {
    ClusterLimits,
    Altered(Note),
}

/// Three calls, whatever the number of containers: a dry run, the annotations, and the resize.
async fn attempt(job: Job<'_>, resize: &Resize) -> Result<Result<(), Stop>, Error> {
    let (api_server, index) = (&job.context.api_server, &job.context.index);
    let pod_path = path("v1", Some(job.namespace), &["pods", &resize.pod]);
    if resize.before == resize.after {
        return annotate(job, &pod_path, resize).await.map(|_| Ok(()));
    }
    let has_subresource = index.cluster().features.has_resize_subresource;
    let resize_path = if has_subresource { format!("{pod_path}/resize") } else { pod_path.clone() };
    let patch_at = |version: &str| patch::resize::patch(&resize.uid, version, &resize.before, &resize.after);

    let trial = api_server.dry_run(Write::StrategicPatch, &resize_path, &patch_at(&resize.resource_version)).await?;
    // A LimitRange that is newer than the pod adds its defaults to every container during a resize.
    if let Some(result) = PodSpec::resources_in(&trial).filter(|result| *result != resize.after) {
        let detail =
            format!("the API server would also change {}; new pods are sized", patch::describe(&resize.after, &result));
        return Ok(Err(Stop::Altered(Reason::LimitRangeWouldInject.because(detail))));
    }
    if resize.disrupts && !budgets_allow(job, &trial).await? {
        return Ok(Err(Stop::ClusterLimits));
    }

    // A policy engine that missed an earlier resize may refuse every update of the pod, and must not stop its revert.
    let noted = match annotate(job, &pod_path, resize).await {
        Err(error) if !resize.needs_annotations && matches!(error.code(), Some(400 | 403 | 422)) => Value::Null,
        noted => noted?,
    };
    let version = noted["metadata"]["resourceVersion"].as_str().unwrap_or(&resize.resource_version);
    let resized = api_server.write(Write::StrategicPatch, &resize_path, &patch_at(version)).await?;
    index.apply(&WatchedKind::Pods, &resized, Origin::Reply);
    Ok(Ok(()))
}

/// The resize subresource drops changes to annotations, so they need a patch of their own.
async fn annotate(job: Job<'_>, pod_path: &str, resize: &Resize) -> Result<Value, Error> {
    let annotations: Map<String, Value> =
        resize.annotations.iter().map(|(key, value)| ((*key).into(), json!(value))).collect();
    let patch = json!({"metadata": {"uid": resize.uid, "resourceVersion": resize.resource_version, "annotations": annotations}});
    let pod = job.context.api_server.write(Write::MergePatch, pod_path, &patch).await?;
    job.context.index.apply(&WatchedKind::Pods, &pod, Origin::Reply);
    Ok(pod)
}

/// A resize that restarts a container does not pass through the eviction API, so podfit asks the budgets itself.
async fn budgets_allow(job: Job<'_>, pod: &Value) -> Result<bool, Error> {
    let budgets =
        job.context.api_server.get(&path("policy/v1", Some(job.namespace), &["poddisruptionbudgets"])).await?;
    let labels = Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
    let covers = |budget: &&Value| {
        Selector::deserialize(&budget["spec"]["selector"]).is_ok_and(|selector| selector.matches(&labels))
    };
    Ok(items(&budgets["items"]).filter(covers).all(|budget| {
        let is_current = budget["status"]["observedGeneration"].as_i64() >= budget["metadata"]["generation"].as_i64();
        is_current && budget["status"]["disruptionsAllowed"].as_i64() > Some(0)
    }))
}

/// One try only: even a failed eviction can use up a disruption.
pub async fn evict(job: Job<'_>, pod: &str, uid: &str, why: Note) -> Result<Finding, Error> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": {"preconditions": {"uid": uid}}});
    match job
        .context
        .api_server
        .write(Write::Create, &path("v1", Some(job.namespace), &["pods", pod, "eviction"]), &eviction)
        .await
    {
        Ok(_) => Ok(Finding::Evicted(why)),
        Err(Error::Denied(denial)) => {
            refusal::of_eviction(&denial).map(Finding::EvictionRefused).ok_or(Error::Denied(denial))
        }
        Err(error) => Err(error),
    }
}
