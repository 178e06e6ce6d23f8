//! Carries out one plan: the WorkloadSize before any action, so that a restart at any later point finds out what was
//! meant.

use futures::{StreamExt, stream};
use serde_json::json;

use super::context::{Context, Execution};
use super::pod::{self, Finding};
use crate::api::checkpoint;
use crate::base::reason::Note;
use crate::index::Origin;
use crate::k8s::Error;
use crate::k8s::checkpoints::{self, Saved};
use crate::k8s::persist::{Persist, Standing};
use crate::k8s::workload_record::{WorkloadRecord, reference_to};
use crate::model::cluster_state::WorkloadKey;
use crate::model::watched_kind::WatchedKind;
use crate::plan::actions::{Action, Save};
use crate::plan::observed::checkpoint::SaveCheckpoint;
use crate::plan::reconcile::Plan;

const PARALLEL_ACTIONS: usize = 8;

/// What an execution has found.
#[derive(Default)]
pub struct Report {
    pub pods: Vec<Finding>,
    /// How the persist with this id stands.
    pub persist: Option<(String, Standing)>,
    pub persist_refusals: Vec<Note>,
    /// The outcome is `None` if the write failed.
    pub checkpoint: Option<(SaveCheckpoint, Option<Saved>)>,
    /// Something went wrong that is worth trying again, after a pause.
    pub has_failed: bool,
}

pub async fn run(context: &Context, key: &WorkloadKey, plan: Plan) -> Report {
    let execution = Execution { context, namespace: &key.namespace, workload: &plan.workload };
    let mut report = Report::default();
    // A checkpoint that cannot be written must not keep a pod from its resize, so it is no failure of the execution.
    if let Some(save) = plan.checkpoint {
        let saved = checkpoints::save(&context.api_server, execution.namespace, execution.workload, &save).await;
        report.checkpoint =
            Some((save, saved.inspect_err(|error| log(execution, "store the UsageCheckpoint", error)).ok()));
    }
    if let Some(save) = &plan.save
        && let Err(error) = store(execution, save).await
    {
        log(execution, "store the WorkloadSize", &error);
        return Report { has_failed: true, ..report };
    }
    plan.events.into_iter().for_each(|event| execution.record_event(event));

    let mut actions =
        stream::iter(plan.actions).map(|action| act(execution, action)).buffer_unordered(PARALLEL_ACTIONS);
    while let Some(part) = actions.next().await {
        report.pods.extend(part.pods);
        report.persist = report.persist.or(part.persist);
        report.persist_refusals.extend(part.persist_refusals);
        report.has_failed |= part.has_failed;
    }
    report
}

async fn act(execution: Execution<'_>, action: Action) -> Report {
    let mut report = Report::default();
    let (step, outcome) = match action {
        Action::Resize(resize) => {
            ("resize a pod", pod::resize(execution, resize).await.map(|finding| report.pods.push(finding)))
        }
        Action::Evict { pod, uid, why } => {
            ("evict a pod", pod::evict(execution, &pod, &uid, why).await.map(|finding| report.pods.push(finding)))
        }
        Action::Persist { open, declared, may_begin } => {
            let Execution { context, namespace, workload } = execution;
            let (api_server, index) = (&context.api_server, Some(&*context.index));
            let persist =
                Persist { api_server, index, namespace, workload, open: &open, declared: &declared, may_begin };
            let standing = persist.run(&mut report.persist_refusals).await;
            ("persist", standing.map(|standing| report.persist = Some((open.id, standing))))
        }
        Action::Remove { name, resource_version } => {
            ("delete the WorkloadSize of a workload that is gone", remove(execution, &name, &resource_version).await)
        }
    };
    if let Err(error) = outcome {
        log(execution, step, &error);
        report.has_failed = true;
    }
    report
}

fn log(execution: Execution<'_>, step: &str, error: &Error) {
    // Losing a race is routine, and so is a namespace on its way out.
    match error.code() {
        Some(404 | 409) => {
            tracing::debug!(namespace = execution.namespace, workload = %execution.workload, %error, "cannot {step}")
        }
        _ if error.is_namespace_terminating() => {}
        _ => tracing::warn!(namespace = execution.namespace, workload = %execution.workload, %error, "cannot {step}"),
    }
}

/// The index may not know a custom kind that owns nothing at present, so this asks the API server first.
async fn remove(
    Execution { context, namespace, workload }: Execution<'_>,
    name: &str,
    version: &str,
) -> Result<(), Error> {
    let api_server = &context.api_server;
    if api_server.has_workload_named(namespace, workload).await? {
        return Ok(());
    }
    let record = |kind, plural| WorkloadRecord { kind, plural, namespace, name, workload };
    record("UsageCheckpoint", checkpoint::PLURAL).delete(api_server, None).await?;
    record("WorkloadSize", "workloadsizes").delete(api_server, Some(version)).await
}

async fn store(execution: Execution<'_>, save: &Save) -> Result<(), Error> {
    let Execution { context, namespace, workload } = execution;
    let object =
        WorkloadRecord { kind: "WorkloadSize", plural: "workloadsizes", namespace, name: &save.name, workload };
    let fields = [("spec", json!({"workload": reference_to(workload)})), ("status", json!(save.status))];
    match object.write(&context.api_server, save.replaces.as_deref(), fields).await {
        Ok(stored) => {
            context.index.apply(&WatchedKind::WorkloadSizes, &stored, Origin::Reply);
            Ok(())
        }
        Err(error) => {
            if error.code() == Some(404) {
                context.index.remove(&WatchedKind::WorkloadSizes, &(namespace.into(), save.name.clone()), |_| true);
            }
            Err(error)
        }
    }
}
