//! One round of `restore` for one template. It finishes a half-done persist, persists the declared size, and then
//! removes podfit's annotations.

use std::time::Duration;

use futures::future::select_all;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::{POLL_INTERVAL, Run, is_race};
use crate::api::annotation::{Annotation, Marker};
use crate::api::workload_size::OpenPersist;

use crate::base::reason::{Note, Reason};
use crate::cli::connect::NamedWorkload;
use crate::cli::output::{notice, progress};
use crate::clock;
use crate::k8s::persist::{Persist, Standing};
use crate::k8s::{Error, Write, path};
use crate::model::controller::{Rollout, template_of};
use crate::model::meta::BuiltIn;
use crate::plan::persist::steps::without_traces;
use crate::plan::restore::TemplateRestoration;

/// The id of every persist that `restore` makes. No WorkloadSize has it, so a running podfit keeps out of them.
const PERSIST_ID: &str = "restore";

/// Longer than a persist and its revert may take together.
const LONGEST_PERSIST: Duration = Duration::from_secs(300);

/// Locked while a persist may have a workload paused or on `OnDelete`.
static HOLDING_A_WORKLOAD: Mutex<()> = Mutex::const_new(());

/// Ends the process when it is told to, but leaves no workload paused unless it is told twice.
pub async fn exit_on_interrupt() -> std::io::Result<()> {
    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let mut signals = [interrupt?, terminate?, hangup?];
    let mut next = async || select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await.0;
    next().await;
    notice("Stopping. Run the command again to go on.");
    tokio::select! {
        _ = HOLDING_A_WORKLOAD.lock() => {}
        _ = next() => {}
    }
    std::process::exit(130);
}

/// A template that is being put back.
struct Job<'a> {
    workload: &'a NamedWorkload,
    kind: BuiltIn,
    path: String,
    template: &'a TemplateRestoration,
}

impl Job<'_> {
    fn to_declared(&self, object: &Value, rollout: bool) -> OpenPersist {
        OpenPersist {
            id: PERSIST_ID.into(),
            started_at: clock::now(),
            generation: Rollout::of(self.kind, object).generation,
            rollout,
            from: self.template.present.clone(),
            to: self.template.declared.clone(),
        }
    }
}

impl Run<'_> {
    pub(super) async fn restore_template(
        &mut self,
        workload: &NamedWorkload,
        template: &TemplateRestoration,
    ) -> anyhow::Result<()> {
        let Some(kind) = workload.id.built_in() else { return Ok(()) };
        let uid = &workload.id.uid;
        let namespace = &workload.key.namespace;
        let name = workload.to_string();
        let (api_version, _, plural) = kind.names();
        let job =
            Job { workload, kind, path: path(api_version, Some(namespace), &[plural, &workload.id.name]), template };
        if template.change.is_some() {
            self.persisted.insert(uid.clone(), template.present.clone());
        }
        if !self.refusals.contains_key(uid) && self.may_try(uid).await {
            match self.write_template(&job).await {
                Ok(Ok(())) => {}
                Ok(Err(why)) => drop(self.refusals.insert(uid.clone(), why)),
                Err(error) if is_race(&error) => {}
                Err(error @ Error::Denied(_)) => drop(self.refusals.insert(uid.clone(), error.to_string())),
                Err(error) => return Err(self.session.explain(&format!("restore {name}"), &error)),
            }
            self.round.has_written = true;
        }
        if let Some(why) = self.refusals.get(uid).cloned() {
            let what = template.change.as_ref().map_or("template".into(), |change| format!("template: {change}"));
            self.leave(namespace, &name, &format!("{what}: {why}"));
        }
        Ok(())
    }

    async fn write_template(&mut self, job: &Job<'_>) -> Result<Result<(), String>, Error> {
        let Job { workload, template, .. } = job;
        let namespace = &workload.key.namespace;
        let name = workload.to_string();
        let object = self.await_observed(job).await?;
        if !template_of(job.kind, &object).is_ok_and(|current| current.resources.size() == template.present) {
            // It has changed since the round began.
            return Ok(Ok(()));
        }
        if let Some(open) = half_done(&object, template, job.to_declared(&object, false)) {
            // Whichever way it ends, the workload is no longer held, and the next round sees what the template has.
            if !self.options.dry_run {
                self.persist(job, &open, false).await?.ok();
            }
            self.tell(namespace, &name, "finished a persist that was half done");
            if let Some(change) = &template.change
                && self.options.dry_run
            {
                self.tell(namespace, &name, &format!("template: {change}, which cannot be tried until then"));
            }
            return Ok(Ok(()));
        }
        let Some(change) = &template.change else {
            return self.write(Write::JsonPatch, &job.path, &without_traces(&object)).await.map(|_| Ok(()));
        };
        let Err(why) = self.persist(job, &job.to_declared(&object, false), true).await? else {
            self.tell(namespace, &name, &format!("template: {change}"));
            return Ok(Ok(()));
        };
        if !self.options.allow_rollout {
            return Ok(Err(match why.reason {
                Reason::PersistWouldRollOut | Reason::PersistInterrupted => {
                    "that would replace its pods; pass --allow-rollout to let it".into()
                }
                _ => format!("{why}; --allow-rollout writes the template alone, and replaces the pods"),
            }));
        }
        let rolled = self.roll_out(job).await?;
        Ok(rolled.map(|()| self.tell(namespace, &name, &format!("template: {change}, with a rollout"))))
    }

    async fn roll_out(&mut self, job: &Job<'_>) -> Result<Result<(), String>, Error> {
        if let Some(stalled) = &self.stalled {
            return Ok(Err(format!("the rollout of {stalled} has not finished; run this again when it has")));
        }
        let object = self.await_observed(job).await?;
        if let Err(why) = self.persist(job, &job.to_declared(&object, true), true).await? {
            return Ok(Err(why.to_string()));
        }
        let _progress = progress(format!("Waiting for the rollout of {}", job.workload));
        let has_ended = |object: &Value| has_rolled_out(job.kind, object);
        if !has_ended(&self.await_controller(job, has_ended).await?) && !self.options.dry_run {
            notice(format!("The rollout of {} has not finished within --timeout, so no other is begun.", job.workload));
            self.stalled = Some(job.workload.to_string());
        }
        Ok(Ok(()))
    }

    /// Sees a persist through, past faults of the moment, since the workload must not stay held.
    async fn persist(&self, job: &Job<'_>, open: &OpenPersist, may_begin: bool) -> Result<Result<(), Note>, Error> {
        let Job { workload, template, .. } = job;
        let persist = Persist {
            api_server: &self.session.api_server,
            index: None,
            namespace: &workload.key.namespace,
            workload: &workload.id,
            open,
            declared: &template.declared,
            may_begin,
        };
        if self.options.dry_run {
            return persist.rehearse().await;
        }
        let _held = HOLDING_A_WORKLOAD.lock().await;
        let _progress = progress(format!("Writing the template of {workload}"));
        let deadline = Instant::now() + LONGEST_PERSIST;
        let mut refusals = Vec::new();
        loop {
            match persist.run(&mut refusals).await {
                Ok(Standing::Ended(outcome)) => {
                    return Ok(outcome.map_err(|why| refusals.into_iter().next().unwrap_or(why)));
                }
                Err(error) if matches!(error.code(), Some(400..=404 | 422)) || Instant::now() > deadline => {
                    notice(format!("{workload} may be left paused, or on OnDelete. Run this again to finish it."));
                    return Err(error);
                }
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Even an annotation gives a Deployment a new generation, which its controller must see before a persist begins.
    async fn await_observed(&self, job: &Job<'_>) -> Result<Value, Error> {
        self.await_controller(job, |object| Rollout::of(job.kind, object).is_observed).await
    }

    /// The workload, once `is_done` holds or the time is up.
    async fn await_controller(&self, job: &Job<'_>, is_done: impl Fn(&Value) -> bool) -> Result<Value, Error> {
        let deadline = Instant::now() + self.options.timeout.duration();
        loop {
            let object = self.session.api_server.get(&job.path).await?;
            if is_done(&object) || self.options.dry_run || Instant::now() >= deadline {
                return Ok(object);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// Whether its pods are all new and available, or its owner has chosen to replace none.
fn has_rolled_out(kind: BuiltIn, object: &Value) -> bool {
    let rollout = Rollout::of(kind, object);
    let status = &object["status"];
    let (wanted, available) = match kind {
        BuiltIn::DaemonSet => (&status["desiredNumberScheduled"], &status["numberAvailable"]),
        _ => (&object["spec"]["replicas"], &status["availableReplicas"]),
    };
    is_held(object) || (rollout.is_complete() && available.as_u64().unwrap_or(0) >= wanted.as_u64().unwrap_or(0))
}

fn is_held(object: &Value) -> bool {
    object["spec"]["paused"] == true || object["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// The persist that holds the workload paused or on `OnDelete`, if one does.
fn half_done(object: &Value, template: &TemplateRestoration, to_declared: OpenPersist) -> Option<OpenPersist> {
    let marker = Marker::parse(object["metadata"]["annotations"][Marker::KEY].as_str()?).ok()?;
    if let Some(open) = template.open.as_ref().filter(|open| open.id == marker.id) {
        return Some(open.clone());
    }
    // With only the marker to go by, the one way on is to adopt the template as it stands. A marker on a workload that
    // nothing holds was brought back by `kubectl rollout undo`.
    is_held(object).then(|| OpenPersist { id: marker.id, to: to_declared.from.clone(), ..to_declared })
}
