//! Answers a node agent's alarm that a container is about to run out of memory. `plan::rescue` decides whether to raise
//! its limit, and this carries the rescue out.
//!
//! Every millisecond counts, so there is no dry run, and the annotation and the Event come after the resize. Only a
//! rescue that raises nothing but an envelope has to be marked first.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Scope;
use crate::api::RESCUE_MANAGER;
use crate::api::agent::{Alarm, Verdict};
use crate::api::annotation::{Annotation, Declared, Resized};
use crate::base::reason::{Note, Reason};
use crate::clock;
use crate::index::Index;
use crate::k8s::events::Events;
use crate::k8s::pod_resize::PodApi;
use crate::k8s::{ApiServer, Error};
use crate::model::meta::{ObjectId, Uid};
use crate::plan::rescue::{Decision, Emergency, Raise, decide};
use crate::telemetry::Metrics;

/// When the agent should ask again: while a raise is on its way, after a fault, and after a refusal.
const SOON: Duration = Duration::from_millis(50);
const AFTER_FAULT: Duration = Duration::from_millis(200);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
const NOT_WANTED: Duration = Duration::from_secs(20);
/// A pod that changed under the patch is decided afresh, once the watch has had this long to bring the change.
const WATCH_LAG: Duration = Duration::from_millis(8);
const MOST_TRIES: usize = 5;
/// A container that stays at its ceiling gets one Event in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(3600);
const MOST_REMEMBERED: usize = 10_000;

pub struct Rescuer {
    api_server: ApiServer,
    index: Arc<Index>,
    events: Events,
    metrics: Arc<Metrics>,
    /// The refusals that have had an Event, by container ID.
    reported: Mutex<HashMap<(String, Reason), Instant>>,
}

/// The pod as it was when the decision was made.
#[derive(Clone)]
struct PodVersion {
    namespace: String,
    name: String,
    uid: Uid,
    version: String,
}

fn verdict(message: impl ToString, wait: Duration) -> Verdict {
    let message = message.to_string().chars().take(500).collect();
    Verdict { message, retry_after_millis: wait.as_millis().try_into().unwrap_or(u32::MAX) }
}

impl Rescuer {
    pub fn new(api_server: ApiServer, index: Arc<Index>, events: Events, metrics: Arc<Metrics>) -> Self {
        Self { api_server, index, events, metrics, reported: Mutex::default() }
    }

    pub async fn answer(self: &Arc<Self>, node: &str, alarm: &Alarm, node_available: Option<u64>) -> Verdict {
        let started = Instant::now();
        for _ in 0..MOST_TRIES {
            let (pod_version, raise) = match self.decide(node, alarm, node_available) {
                Ok(found) => found,
                Err(verdict) => return verdict,
            };
            // A task of its own, so that an agent that hangs up cannot part the resize from its annotation.
            let carried_out = tokio::spawn(self.clone().carry_out(pod_version.clone(), raise.clone(), started)).await;
            match carried_out.unwrap_or_else(|error| Err(Error::Unreachable(error.to_string()))) {
                Ok(()) => return verdict(raise.why, SOON),
                Err(error) if error.is_conflict() => tokio::time::sleep(WATCH_LAG).await,
                Err(error) if error.is_rejected() => {
                    let detail =
                        format!("the API server refused to raise a memory limit in {}: {error}", pod_version.name);
                    return self.refuse(&pod_version, &raise.workload, alarm, Reason::RescueRefused.because(detail));
                }
                Err(error) => {
                    tracing::warn!(namespace = pod_version.namespace, pod = pod_version.name, %error, "cannot rescue");
                    return verdict(error, AFTER_FAULT);
                }
            }
        }
        verdict("the pod keeps changing", SOON)
    }

    /// An error is an answer that needs no write.
    fn decide(&self, node: &str, alarm: &Alarm, node_available: Option<u64>) -> Result<(PodVersion, Raise), Verdict> {
        let cluster = self.index.cluster();
        // The same words for a pod on another node, so that an agent learns nothing of those.
        let unknown = || verdict("podfit looks after no such pod on this node", NOT_WANTED);
        let (namespace, _, pod) = Scope::of(&cluster, node).pod(&alarm.container).ok_or_else(unknown)?;
        let container = pod.status.named_by_id(&alarm.container.container_id);
        let container = container.ok_or_else(|| verdict("the pod's status does not show this container yet", SOON))?;
        let pod_version = PodVersion {
            namespace: namespace.into(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            version: pod.resource_version.to_string(),
        };
        match decide(&cluster, &Emergency { namespace, pod, container, alarm, node_available }, clock::now()) {
            Decision::Raise(raise) => Ok((pod_version, *raise)),
            Decision::UnderWay => Err(verdict("a raise is on its way", SOON)),
            Decision::NotWanted(reason) => Err(verdict(reason, NOT_WANTED)),
            Decision::Refused(workload, why) => Err(self.refuse(&pod_version, &workload, alarm, why)),
        }
    }

    fn refuse(&self, pod_version: &PodVersion, workload: &ObjectId, alarm: &Alarm, why: Note) -> Verdict {
        let mut reported = self.reported.lock();
        reported.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let key = (alarm.container.container_id.chars().take(16).collect(), why.reason);
        if reported.len() < MOST_REMEMBERED && !reported.contains_key(&key) {
            reported.insert(key, Instant::now());
            self.metrics.count_rescue(why.reason, None);
            self.events.publish(&pod_version.namespace, workload, why.clone());
        }
        verdict(why, AFTER_REFUSAL)
    }

    async fn carry_out(
        self: Arc<Self>,
        mut pod_version: PodVersion,
        mut raise: Raise,
        started: Instant,
    ) -> Result<(), Error> {
        if let Some(mark) = &raise.mark {
            let mut annotations = vec![(Resized::KEY, Some(mark.text()))];
            if let Some(declared) = raise.declared.take() {
                annotations.push((Declared::KEY, Some(declared.text())));
            }
            let marked = self.pod_api(&pod_version).annotate(Some(&pod_version.version), &annotations).await?;
            pod_version.version = marked;
        }
        self.resize(&pod_version, &raise).await?;
        self.metrics.count_rescue(Reason::Rescued, Some(started.elapsed()));
        self.events.publish(&pod_version.namespace, &raise.workload, raise.why);
        if let Some(declared) = raise.declared {
            tokio::spawn(self.annotate(pod_version, declared));
        }
        Ok(())
    }

    /// The field manager marks a container's limit as rescued in the very same write, so the leader can never see one
    /// without the other.
    async fn resize(&self, pod_version: &PodVersion, raise: &Raise) -> Result<(), Error> {
        let api_server = self.api_server.managed_as(RESCUE_MANAGER);
        let pod = PodApi { api_server: &api_server, ..self.pod_api(pod_version) };
        pod.resize(&pod_version.version, &raise.before, &raise.after).await
    }

    async fn annotate(self: Arc<Self>, pod_version: PodVersion, declared: Declared) {
        // If this fails, the template stands in for the annotation until the pod's next resize.
        if let Err(error) = self.pod_api(&pod_version).annotate(None, &[(Declared::KEY, Some(declared.text()))]).await {
            tracing::warn!(namespace = pod_version.namespace, pod = pod_version.name, %error, "cannot annotate");
        }
    }

    fn pod_api<'a>(&'a self, pod: &'a PodVersion) -> PodApi<'a> {
        PodApi {
            api_server: &self.api_server,
            index: Some(&self.index),
            features: self.index.cluster().features,
            namespace: &pod.namespace,
            name: &pod.name,
            uid: &pod.uid,
        }
    }
}
