//! The writes that make up a persist. Each is chosen from what the cluster shows now and from nothing else, so any
//! podfit process can take over at any point.
//!
//! A Deployment is paused while its current ReplicaSet is given the same new template. A StatefulSet or DaemonSet is
//! set to `OnDelete` while its pods are labelled with the new revision.

use serde_json::{Value, json};

use crate::api::MANAGER;
use crate::api::annotation::{Annotation, Declared, Marker, on_delete};
use crate::api::size::PodSize;
use crate::api::workload_size::OpenPersist;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::{Span, Time};
use crate::model::controller::{Rollout, is_podfits_claim, template_of};
use crate::model::json::items;
use crate::model::meta::BuiltIn;
use crate::model::pod::REVISION_LABEL;
use crate::patch::template::{fingerprint, guarded_diff, object_at, set_size};

pub(super) const DEADLINE: Span = Span::minutes(2);
/// A persist that was found half done has no old template to go back to, so it waits only this long.
const LEFTOVER_DEADLINE: Span = Span::seconds(30);
const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";

/// A persist, and the objects that it involves as they are now.
pub struct Situation<'a> {
    pub kind: BuiltIn,
    pub open: &'a OpenPersist,
    pub declared: &'a PodSize,
    pub may_begin: bool,
    pub workload: &'a Value,
    /// The workload's own ReplicaSets or ControllerRevisions.
    pub revisions: &'a [Value],
    /// The workload's pods: name, UID and revision label.
    pub pods: &'a [(String, String, Option<String>)],
    /// The API server has refused the step that was due.
    pub is_refused: bool,
    pub now: Time,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// A JSON patch for the workload.
    PatchWorkload(Value),
    /// A JSON patch for the ReplicaSet or ControllerRevision with this name.
    PatchRevision(String, Value),
    /// A merge patch for each pod with these names.
    LabelPods(Vec<(String, Value)>),
    /// The controller has yet to catch up. This is the deadline.
    Wait(Time),
    Done(Result<(), Note>),
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn annotate(object: &mut Value, key: &str, text: Option<String>) {
    let annotations = object_at(object_at(object, "metadata"), "annotations").as_object_mut();
    match (annotations, text) {
        (Some(annotations), Some(text)) => annotations.insert(key.into(), text.into()),
        (Some(annotations), None) => annotations.remove(key),
        (None, _) => None,
    };
}

/// Whether a later podfit has written this annotation, or someone has damaged it. It is then never overwritten.
fn has_unreadable<T: Annotation>(object: &Value) -> bool {
    annotation(object, T::KEY).is_some_and(|text| T::parse(text).is_err())
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().into()
}

fn edit(object: &Value, change: impl FnOnce(&mut Value)) -> Value {
    let mut edited = object.clone();
    change(&mut edited);
    guarded_diff(object, &edited)
}

impl Situation<'_> {
    pub fn next_step(&self) -> Step {
        // `kubectl rollout undo` can bring back the marker of an earlier persist.
        match self.marker(self.workload) {
            Some(marker) => self.carry_on(&marker),
            None => match self.tidy_up().unwrap_or_else(|| self.begin()) {
                Step::Done(outcome) => {
                    self.demote_superseded(outcome.is_ok()).or_else(|| self.disown()).unwrap_or(Step::Done(outcome))
                }
                step => step,
            },
        }
    }

    fn marker(&self, object: &Value) -> Option<Marker> {
        Marker::parse(annotation(object, Marker::KEY)?).ok().filter(|marker| marker.id == self.open.id)
    }

    fn template(&self) -> &Value {
        self.workload.pointer(self.kind.template_pointer()).unwrap_or(&Value::Null)
    }

    fn has_size(&self, size: &PodSize) -> bool {
        template_of(self.kind, self.workload).is_ok_and(|template| template.resources.size() == *size)
    }

    /// The revision or ReplicaSet whose template is the workload's, at `size`.
    fn revision_with(&self, size: &PodSize) -> Option<&Value> {
        let wanted = fingerprint(self.template());
        let matching = self.revisions.iter().filter(|revision| {
            let holder = revision.get("data").unwrap_or(revision);
            let mut template = holder["spec"]["template"].clone();
            template.as_object_mut().map(|fields| fields.remove("$patch"));
            fingerprint(&template) == wanted
                && template_of(BuiltIn::ReplicaSet, holder).is_ok_and(|template| template.resources.size() == *size)
        });
        matching.max_by_key(|revision| (revision["revision"].as_i64(), revision["spec"]["replicas"].as_i64()))
    }

    fn write_size(&self, workload: &mut Value, size: &PodSize) {
        workload.pointer_mut(self.kind.template_pointer()).into_iter().for_each(|template| set_size(template, size));
        let declared = Declared {
            size: self.declared.clone(),
            persisted: Some(size.clone()).filter(|size| size != self.declared),
            ..Declared::default()
        };
        if !has_unreadable::<Declared>(workload) {
            annotate(workload, Declared::KEY, Some(declared.text()));
        }
    }

    fn begin(&self) -> Step {
        let give_up = |reason: Reason, detail: &str| Step::Done(Err(reason.because(detail)));
        if self.has_size(&self.open.to) {
            return Step::Done(Ok(()));
        }
        let rollout = Rollout::of(self.kind, self.workload);
        if !self.has_size(&self.open.from) || !self.may_begin || rollout.generation != self.open.generation {
            return match self.now > self.open.started_at + DEADLINE {
                true => {
                    give_up(Reason::PersistTimedOut, "the persist did not finish in time, so the template is as it was")
                }
                false => give_up(Reason::PersistInterrupted, "the workload or its size changed during the persist"),
            };
        }
        if self.open.rollout || self.kind == BuiltIn::CronJob {
            return Step::PatchWorkload(edit(self.workload, |workload| self.write_size(workload, &self.open.to)));
        }
        if has_unreadable::<Marker>(self.workload) {
            return give_up(
                Reason::PersistRefused,
                "the workload has a podfit.dev/persisting annotation that this podfit cannot read",
            );
        }
        let current = self.revision_with(&self.open.from).filter(|_| rollout.is_complete() && !rollout.is_paused);
        let Some(current) = current else {
            return give_up(Reason::PersistInterrupted, "a rollout began before the template was written");
        };
        let is_deployment = self.kind == BuiltIn::Deployment;
        if let Some(older) = self.revision_with(&self.open.to).filter(|_| is_deployment) {
            let detail = format!(
                "ReplicaSet {} already has that template, so the Deployment would roll over to it; delete it to go on",
                name_of(older)
            );
            return give_up(Reason::PersistWouldRollOut, &detail);
        }
        let marker = Marker {
            id: self.open.id.clone(),
            template: fingerprint(self.template()),
            deadline: self.now + DEADLINE,
            undoing: false,
            replica_set: is_deployment.then(|| name_of(current)),
            strategy: (!is_deployment).then(|| self.workload["spec"]["updateStrategy"].clone()),
        };
        Step::PatchWorkload(edit(self.workload, |workload| {
            self.write_size(workload, &self.open.to);
            annotate(workload, Marker::KEY, Some(marker.text()));
            match is_deployment {
                true => workload["spec"]["paused"] = json!(true),
                false => workload["spec"]["updateStrategy"] = on_delete(),
            }
        }))
    }

    fn carry_on(&self, marker: &Marker) -> Step {
        let size = if marker.undoing { &self.open.from } else { &self.open.to };
        let is_held = marker.holds(self.workload);
        // If anything else has changed, nothing is adopted, and the user's own rollout runs.
        if !is_held || fingerprint(self.template()) != marker.template || !self.has_size(size) {
            return self.release(marker, is_held);
        }
        if let Some(step) = self.adoption(marker, size).filter(|_| !self.is_refused) {
            return step;
        }
        let is_adopted = !self.is_refused
            && self.revision_with(size).is_some()
            && Rollout::of(self.kind, self.workload).is_complete();
        if self.open.from == self.open.to && !is_adopted {
            // A paused Deployment that has been restored without its ReplicaSet makes no pods.
            let deadline = self.open.started_at + LEFTOVER_DEADLINE;
            let is_hopeless = self.is_refused || (marker.replica_set.is_some() && self.revision_with(size).is_none());
            return if is_hopeless || self.now > deadline {
                self.release(marker, true)
            } else {
                Step::Wait(deadline + Span(1))
            };
        }
        if is_adopted || (marker.undoing && self.now > marker.deadline) {
            return self.release(marker, true);
        }
        if marker.undoing || (self.now <= marker.deadline && !self.is_refused) {
            return Step::Wait(marker.deadline + Span(1));
        }
        let undoing = Marker { undoing: true, deadline: self.now + DEADLINE, ..marker.clone() };
        Step::PatchWorkload(edit(self.workload, |workload| {
            self.write_size(workload, &self.open.from);
            annotate(workload, Marker::KEY, Some(undoing.text()));
        }))
    }

    /// The write that makes the existing pods count as pods of the template, while one is left to make.
    fn adoption(&self, marker: &Marker, size: &PodSize) -> Option<Step> {
        if let Some(name) = &marker.replica_set {
            let replica_set = self.revisions.iter().find(|revision| name_of(revision) == *name)?;
            let is_done =
                template_of(BuiltIn::ReplicaSet, replica_set).is_ok_and(|template| template.resources.size() == *size);
            let patch = || edit(replica_set, |edited| set_size(&mut edited["spec"]["template"], size));
            return (!is_done).then(|| Step::PatchRevision(name.clone(), patch()));
        }
        // A controller that has not seen `OnDelete` yet would replace a pod with a new label. To put the old label back
        // needs no such wait, and a stalled controller must find it there when it returns.
        let may_label = marker.undoing || Rollout::of(self.kind, self.workload).is_observed;
        let revision = self.revision_with(size).filter(|_| may_label)?;
        let label = match self.kind {
            BuiltIn::StatefulSet => name_of(revision),
            _ => revision["metadata"]["labels"][REVISION_LABEL].as_str()?.into(),
        };
        let outdated = self.pods.iter().filter(|(_, _, present)| present.as_ref() != Some(&label));
        let patches: Vec<_> = outdated
            .map(|(name, uid, _)| (name.clone(), json!({"metadata": {"uid": uid, "labels": {REVISION_LABEL: label}}})))
            .collect();
        (!patches.is_empty()).then_some(Step::LabelPods(patches))
    }

    /// Removes the marker, and with `restore` puts back the pause or the strategy.
    fn release(&self, marker: &Marker, restore: bool) -> Step {
        Step::PatchWorkload(edit(self.workload, |workload| {
            annotate(workload, Marker::KEY, None);
            match (&marker.strategy, workload["spec"].as_object_mut().filter(|_| restore)) {
                (Some(strategy), Some(spec)) => spec.insert("updateStrategy".into(), strategy.clone()),
                (None, Some(spec)) => spec.remove("paused"),
                (_, None) => None,
            };
        }))
    }

    /// The Deployment controller copies annotations to the ReplicaSet, and never removes one. The copy may be of an earlier
    /// persist, whose WorkloadSize was lost just after it had released the Deployment.
    fn tidy_up(&self) -> Option<Step> {
        let any_marker = |object| Marker::parse(annotation(object, Marker::KEY)?).ok();
        let in_use = any_marker(self.workload).map(|marker| marker.id);
        let mut copies = self.revisions.iter().filter_map(|revision| Some((revision, any_marker(revision)?)));
        let (marked, Marker { deadline, .. }) =
            copies.find(|(_, copy)| self.kind == BuiltIn::Deployment && Some(&copy.id) != in_use.as_ref())?;
        if !Rollout::of(self.kind, self.workload).is_observed && self.now <= deadline {
            return Some(Step::Wait(deadline + Span(1)));
        }
        (!self.is_refused)
            .then(|| Step::PatchRevision(name_of(marked), edit(marked, |edited| annotate(edited, Marker::KEY, None))))
    }

    /// `kubectl rollout undo` goes to the revision with the second highest number. That would now be the same release at
    /// another size, so the revision that the persist has replaced gets the lowest number instead.
    fn demote_superseded(&self, has_succeeded: bool) -> Option<Step> {
        let OpenPersist { from, to, started_at, .. } = self.open;
        let was_undone = self.has_size(from) && self.has_claim() && self.kind != BuiltIn::Deployment;
        let superseded = if has_succeeded {
            from
        } else if was_undone {
            to
        } else {
            return None;
        };
        let revision = self.revision_with(superseded).filter(|_| from != to && !self.is_refused)?;
        let patch = edit(revision, |edited| match self.kind {
            BuiltIn::Deployment => annotate(edited, DEPLOYMENT_REVISION, Some("0".into())),
            _ => edited["revision"] = json!(0),
        });
        if revision["revision"] == 0 || annotation(revision, DEPLOYMENT_REVISION) == Some("0") {
            return None;
        }
        // A controller that still has the old template in its cache would make that revision the newest again.
        if !Rollout::of(self.kind, self.workload).is_observed {
            let deadline = *started_at + DEADLINE + DEADLINE;
            return (self.now <= deadline).then_some(Step::Wait(deadline + Span(1)));
        }
        Some(Step::PatchRevision(name_of(revision), patch))
    }

    fn has_claim(&self) -> bool {
        items(&self.workload["metadata"]["managedFields"]).any(is_podfits_claim)
    }

    /// The API server makes podfit the owner of each field that it writes, and another value for one of those then fails
    /// a server-side apply, as Helm 4 makes. A field with no owner conflicts with nobody.
    fn disown(&self) -> Option<Step> {
        self.has_claim().then(|| Step::PatchWorkload(edit(self.workload, drop_claim)))
    }

    /// Whether the workload is paused or on `OnDelete` for this persist.
    pub fn is_half_done(&self) -> bool {
        self.marker(self.workload).is_some()
    }
}

/// A JSON patch that removes what persists have left on a workload, but for what a later podfit has written.
pub fn without_traces(workload: &Value) -> Value {
    edit(workload, |edited| {
        if !has_unreadable::<Declared>(workload) {
            annotate(edited, Declared::KEY, None);
        }
        if !has_unreadable::<Marker>(workload) {
            annotate(edited, Marker::KEY, None);
        }
        if items(&workload["metadata"]["managedFields"]).any(is_podfits_claim) {
            drop_claim(edited);
        }
    })
}

/// Removes podfit's entries from the object's `managedFields`.
fn drop_claim(object: &mut Value) {
    if let Some(entries) = object["metadata"]["managedFields"].as_array_mut() {
        entries.retain(|entry| entry["manager"] != MANAGER);
        // The API server takes an empty list to mean no change, and one empty entry to mean none.
        if entries.is_empty() {
            entries.push(json!({}));
        }
    }
}
