//! Carries plans out on the cluster in memory, as the controller does on a real one, with faults on demand.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::cluster::{Cluster, NAMESPACE, annotate, key};
use crate::api::size::PodSize;
use crate::api::workload_size::{OpenPersist, Status};
use crate::base::reason::Note;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::meta::{BuiltIn, Meta, ObjectId};
use crate::model::pod::Pod;
use crate::model::watched_kind::Digest;
use crate::model::workload_size::StoredWorkloadSize;
use crate::plan::actions::{Action, Resize};
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::observed::WorkloadState;
use crate::plan::observed::checkpoint::SaveCheckpoint;
use crate::plan::persist::steps::{Situation, Step};
use crate::plan::reconcile::reconcile;
use crate::plan::refusal::{Denial, Refusal};

/// What becomes of one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Lands,
    Fails,
    /// It lands, and podfit dies.
    Crash,
}

#[derive(Default)]
pub struct Driver {
    /// The fates of the next writes. Later ones land.
    pub fates: VecDeque<Fate>,
    /// The API server refuses every resize that changes this resource.
    pub refuses: Option<(Resource, Denial)>,
    pub is_throttling_unreadable: bool,
    /// Every action that was planned.
    pub actions: Vec<Action>,
    pub events: Vec<Note>,
    pub writes: usize,
    pub dry_runs: usize,
    pub checkpoint: Option<SaveCheckpoint>,
    pub checkpoint_writes: usize,
}

/// What 1.34 says to a resize of CPU in a pod with pod-level resources.
pub fn refusal_of_envelopes() -> (Resource, Denial) {
    let message = "pods with pod-level resources cannot be resized".into();
    (Resource::Cpu, Denial { code: 422, message, ..Denial::default() })
}

impl Cluster {
    /// Runs everything until it comes to rest, with the clock stopped.
    #[track_caller]
    pub fn settle(&mut self) {
        for _ in 0..200 {
            if !(self.reconcile() | self.kubelet() | self.run_podfit()) {
                return;
            }
        }
        let last: Vec<String> = self.resizes().map(|resize| resize.why.to_string()).collect();
        panic!(
            "podfit never comes to rest: {:#?}\n{}",
            &last[last.len().saturating_sub(4)..],
            json!(self.workload_size)
        );
    }

    /// Lets time pass. podfit reconciles only when it has asked for a requeue.
    #[track_caller]
    pub fn wait(&mut self, span: Span) {
        self.settle();
        self.idle(span);
    }

    /// The same, where nothing has happened since the last reconcile.
    #[track_caller]
    pub fn idle(&mut self, span: Span) {
        let end = self.now + span;
        while let Some(requeue_at) = self.requeue_at.filter(|requeue_at| *requeue_at <= end) {
            assert!(requeue_at > self.now, "podfit asked to be woken in the past");
            self.now = requeue_at;
            self.settle();
        }
        self.now = end;
    }

    /// Every pod's first container uses this much, sampled each minute for `span`.
    pub fn run_using(&mut self, cores: f64, mebibytes: f64, span: Span) {
        for _ in 0..span.0 / 60 {
            self.wait(Span::minutes(1));
            for pod in &self.pods {
                let name = &pod.status.containers[0].name;
                self.observed.observe(pod, &self.state.nodes, name, Resource::Cpu, self.now, cores);
                self.observed.observe(
                    pod,
                    &self.state.nodes,
                    name,
                    Resource::Memory,
                    self.now,
                    mebibytes * 1_048_576.0,
                );
            }
        }
        self.settle();
    }

    /// The same for a source that also tells how much of the working set is no page cache. Both are in Mi.
    pub fn run_holding(&mut self, working_set: f64, unreclaimable: f64, span: Span) {
        for _ in 0..span.0 / 60 {
            self.now = self.now + Span::minutes(1);
            for pod in &self.pods {
                self.observed.observe(pod, &self.state.nodes, "app", Resource::Cpu, self.now, 0.05);
                self.observed.observe(
                    pod,
                    &self.state.nodes,
                    "app",
                    Resource::Memory,
                    self.now,
                    working_set * 1_048_576.0,
                );
                self.observed.observe_unreclaimable(
                    pod,
                    &self.state.nodes,
                    "app",
                    self.now,
                    unreclaimable * 1_048_576.0,
                );
            }
            self.settle();
        }
    }

    /// The lines of its history, each as `Reason: message`.
    pub fn history(&self) -> Vec<String> {
        self.status().history.iter().map(|entry| format!("{}: {}", entry.reason, entry.message)).collect()
    }

    /// A new process knows only what the cluster stores, and reads its WorkloadSize back from JSON.
    pub fn restart_podfit(&mut self) {
        if let Some(status) = self.workload_size.take() {
            let read_back: Status = serde_json::from_value(json!(status)).unwrap();
            assert_eq!(read_back, status);
            self.store(read_back);
        }
        self.observed = WorkloadState::default();
        if let Some(save) = &self.driver.checkpoint {
            let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web"});
            let spec = json!({"workload": workload, "savedAt": save.saved_at, "usage": save.usage});
            let stored = StoredCheckpoint::digest(&json!({"metadata": {"resourceVersion": "1"}, "spec": spec}));
            self.observed.load_checkpoint(stored, &key().uid, self.now);
        }
        self.limits = ClusterLimits::new(self.limits.caps, &self.state, self.now);
    }

    /// One reconcile. Returns whether it has reason to reconcile again at once.
    pub fn run_podfit(&mut self) -> bool {
        for pod in self.pods.iter().filter(|_| !self.driver.is_throttling_unreadable) {
            self.observed.observe_throttling(pod, &pod.status.containers[0].name, self.now, None);
        }
        let Some(plan) = reconcile(&self.state, &key(), &mut self.observed, &mut self.limits, self.now).unwrap() else {
            return false;
        };
        self.requeue_at = plan.requeue_at.into_iter().chain(plan.is_throttled.then_some(self.now + Span(1))).min();
        let writes = self.driver.writes;
        let mut has_changed = false;
        if let Some(save) = plan.checkpoint {
            self.driver.checkpoint = Some(save.clone());
            self.driver.checkpoint_writes += 1;
            self.observed.checkpoint.saved(&save, "1".into());
        }
        let is_saved = plan.save.is_none_or(|save| self.write(|cluster| cluster.store(save.status)).is_some());
        if is_saved {
            self.driver.events.extend(plan.events);
            self.driver.actions.extend(plan.actions.iter().cloned());
            for action in plan.actions {
                let outcome = match action {
                    Action::Resize(resize) => self.resize(&resize),
                    Action::Evict { uid, why, .. } => self.evict(&uid, why),
                    Action::Persist { open, declared, may_begin } => self.persist(&open, &declared, may_begin),
                    Action::Remove { name, .. } => self.write(|cluster| cluster.remove_records(&name)).map(|()| true),
                };
                let Some(is_news) = outcome else { break };
                has_changed |= is_news;
            }
        }
        self.limits.settle(&key());
        has_changed || writes != self.driver.writes
    }

    /// `None` if podfit does not get to know that the write landed.
    fn write(&mut self, land: impl FnOnce(&mut Self)) -> Option<()> {
        let fate = self.driver.fates.pop_front().unwrap_or(Fate::Lands);
        self.driver.writes += 1;
        if fate != Fate::Fails {
            land(self);
        }
        if fate == Fate::Crash {
            self.restart_podfit();
        }
        (fate == Fate::Lands).then_some(())
    }

    fn store(&mut self, status: Status) {
        let workload_size = StoredWorkloadSize {
            resource_version: self.next_serial().into(),
            workload: ObjectId::new("apps/v1", "Deployment", "web", key().uid),
            created: Time(0),
            is_owned: false,
            status: Ok(status.clone()),
        };
        self.state.apply(
            &Meta::naming(NAMESPACE, "deployment-web", "record".into()),
            Digest::WorkloadSize(Some(Box::new(workload_size))),
        );
        self.workload_size = Some(status);
    }

    fn remove_records(&mut self, name: &str) {
        self.state.apply(&Meta::naming(NAMESPACE, name, "record".into()), Digest::WorkloadSize(None));
        (self.workload_size, self.driver.checkpoint, self.requeue_at) = (None, None, None);
    }

    fn resize(&mut self, resize: &Resize) -> Option<bool> {
        let position = self
            .pods
            .iter()
            .position(|pod| pod.uid == resize.uid && pod.resource_version == resize.resource_version)
            .unwrap();
        self.driver.dry_runs += 1;
        if let Some((_, denial)) = self.driver.refuses.as_ref().filter(|(resource, _)| resize.resources()[*resource]) {
            self.observed.refusals.refused(resize, Refusal::of(denial)?, self.now);
            return Some(true);
        }
        self.write(|cluster| cluster.edit_pod(position, |pod| annotate(pod, &resize.annotations)))?;
        let resized = |pod: &mut Pod| {
            // The write takes the limit over from the rescue's field manager.
            if resize.resources().memory {
                pod.rescue = pod.resized.as_ref().and_then(|resized| resized.rescue.clone());
            }
            pod.resources = Ok(resize.after.clone().into());
        };
        self.write(|cluster| cluster.edit_pod(position, resized))?;
        self.observed.refusals.resized(resize, self.now);
        Some(true)
    }

    fn evict(&mut self, uid: &str, why: Note) -> Option<bool> {
        let position = self.pods.iter().position(|pod| *pod.uid == *uid).unwrap();
        // The replacement is made a moment later, as a real one is.
        self.now = Time(self.now.0 + 1);
        self.write(|cluster| cluster.remove_pod(position))?;
        self.observed.refusals.evicted(self.now);
        self.observed.unrecorded_events.push(why);
        Some(true)
    }

    fn persist(&mut self, open: &OpenPersist, declared: &PodSize, may_begin: bool) -> Option<bool> {
        let apply = |object: &mut Value, patch: Value| {
            object["metadata"].as_object_mut().unwrap().entry("resourceVersion").or_insert(Value::Null);
            json_patch::patch(object, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
        };
        let (kind, workload, revisions, now) = (BuiltIn::Deployment, &self.deployment, &self.replica_sets, self.now);
        match (Situation { kind, open, declared, may_begin, workload, revisions, pods: &[], is_refused: false, now })
            .next_step()
        {
            Step::PatchWorkload(patch) => {
                self.write(|cluster| cluster.edit_deployment(|deployment| apply(deployment, patch)))?
            }
            Step::PatchRevision(name, patch) => {
                self.write(|cluster| {
                    apply(cluster.replica_sets.iter_mut().find(|set| set["metadata"]["name"] == name).unwrap(), patch)
                })?;
            }
            Step::LabelPods(_) => unreachable!("a Deployment's pods keep their labels"),
            Step::Wait(deadline) => {
                self.requeue_at = self.requeue_at.into_iter().chain([deadline]).min();
                return Some(false);
            }
            Step::Done(outcome) => self.observed.persist_ended = Some(Box::new((open.id.clone(), outcome))),
        }
        Some(true)
    }

    pub fn resizes(&self) -> impl Iterator<Item = &Resize> {
        self.driver
            .actions
            .iter()
            .filter_map(|action| if let Action::Resize(resize) = action { Some(&**resize) } else { None })
    }

    pub fn has_event(&self, reason: crate::base::reason::Reason) -> bool {
        self.driver.events.iter().any(|note| note.reason == reason)
    }
}
