//! Carries out one plan: the record first, so that a restart at any later point finds out what was meant.

use futures::{StreamExt, stream};
use serde_json::json;

use super::{Context, pod};
use crate::api::API_VERSION;
use crate::base::reason::Note;
use crate::base::schedule::Time;
use crate::index::Origin;
use crate::k8s::persist::{Persist, Standing};
use crate::k8s::{Error, Write, path};
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::ObjectId;
use crate::model::watched_kind::WatchedKind;
use crate::plan::refusal::Refusal;
use crate::plan::{Action, Plan, Resize, Save};

const PARALLEL_ACTIONS: usize = 8;

#[derive(Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// Something went wrong that is worth trying again, after a pause.
    pub has_failed: bool,
}

pub enum Finding {
    Resized(Box<Resize>),
    Refused(Box<Resize>, Refusal),
    RestartRefused(Note),
    Evicted(Note),
    EvictionRefused(Note),
    PersistStepRefused(Note),
    PersistWaits(Time),
    PersistEnded(String, Result<(), Note>),
}

/// The workload that a job is for.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub context: &'a Context,
    pub namespace: &'a str,
    pub workload: &'a ObjectId,
}

impl Job<'_> {
    pub fn announce(&self, note: Note) {
        self.context.metrics.count_action(note.reason);
        self.context.events.publish(self.namespace, self.workload, note);
    }
}

pub async fn run(context: &Context, key: &WorkloadKey, plan: Plan) -> Report {
    let job = Job { context, namespace: &key.namespace, workload: &plan.workload };
    let mut report = Report::default();
    let mut fail = |step: &str, error: Error| {
        report.has_failed = true;
        // Losing a race is routine, and so is a namespace on its way out.
        match error.code() {
            Some(404 | 409) => {
                tracing::debug!(namespace = job.namespace, workload = %job.workload, %error, "cannot {step}")
            }
            _ if error.is_namespace_terminating() => {}
            _ => tracing::warn!(namespace = job.namespace, workload = %job.workload, %error, "cannot {step}"),
        }
    };
    if let Some(save) = &plan.save
        && let Err(error) = store(job, save).await
    {
        fail("store the WorkloadSize", error);
        return report;
    }
    plan.news.into_iter().for_each(|note| job.announce(note));

    let actions = plan.actions.into_iter().map(|action| async move {
        let mut findings = Vec::new();
        let outcome = match action {
            Action::Resize(resize) => pod::resize(job, resize).await.map_err(|error| ("resize a pod", error)),
            Action::Evict { pod, uid, why } => {
                pod::evict(job, &pod, &uid, why).await.map_err(|error| ("evict a pod", error))
            }
            Action::Persist { open, declared, may_begin } => {
                let (api_server, index) = (&context.api_server, Some(&*context.index));
                let (namespace, workload, declared) = (job.namespace, job.workload, &declared);
                let mut refusals = Vec::new();
                let standing = Persist { api_server, index, namespace, workload, open: &open, declared, may_begin }
                    .run(&mut refusals)
                    .await;
                findings.extend(refusals.into_iter().map(Finding::PersistStepRefused));
                standing.map_err(|error| ("persist", error)).map(|standing| match standing {
                    Standing::Waits(deadline) => Finding::PersistWaits(deadline),
                    Standing::Ended(outcome) => Finding::PersistEnded(open.id, outcome),
                })
            }
        };
        (findings, outcome)
    });
    let mut all = Vec::new();
    for (findings, outcome) in stream::iter(actions).buffer_unordered(PARALLEL_ACTIONS).collect::<Vec<_>>().await {
        all.extend(findings);
        all.extend(outcome.map_err(|(step, error)| fail(step, error)));
    }
    Report { findings: all, ..report }
}

async fn store(job: Job<'_>, save: &Save) -> Result<(), Error> {
    let Job { context, namespace, workload } = job;
    let reference =
        json!({"apiVersion": workload.api_version, "kind": workload.kind, "name": workload.name, "uid": workload.uid});
    let mut workload_size = json!({
        "apiVersion": API_VERSION,
        "kind": "WorkloadSize",
        "metadata": {"name": save.name, "ownerReferences": [reference]},
        "spec": {"workload": reference},
        "status": save.status,
    });
    let reply = match &save.replaces {
        None => {
            context
                .api_server
                .write(Write::Create, &path(API_VERSION, Some(namespace), &["workloadsizes"]), &workload_size)
                .await
        }
        Some(version) => {
            // A patch, so that labels and annotations that others have added stay.
            let mut set = |pointer: &str| json!({"op": "add", "path": pointer, "value": workload_size.pointer_mut(pointer).map(serde_json::Value::take)});
            let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
            let patch = json!([guard, set("/metadata/ownerReferences"), set("/spec"), set("/status")]);
            context
                .api_server
                .write(Write::JsonPatch, &path(API_VERSION, Some(namespace), &["workloadsizes", &save.name]), &patch)
                .await
        }
    };
    match reply {
        Ok(stored) => drop(context.index.apply(&WatchedKind::WorkloadSizes, &stored, Origin::Reply)),
        Err(error) => {
            if error.code() == Some(404) {
                context.index.remove(&WatchedKind::WorkloadSizes, &(namespace.into(), save.name.clone()), |_| true);
            }
            return Err(error);
        }
    }
    Ok(())
}
