//! Keeps what the user declared apart from what podfit wrote, value by value.
//!
//! Limits keep their declared ratio and ceilings are multiples of the declared limit, so a size that podfit wrote must
//! never be taken for a declared one. It would drift with every change.

use super::merged::Edit;
use super::workload::Workload;
use crate::api::annotation::Declared;
use crate::api::size::PodSize;
use crate::api::workload_size::{OpenPersist, Status};
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Key, Resource, Resources};
use crate::model::pod::Pod;
use crate::model::pod_resources::PodResources;

/// Three versions of a template's requests and limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredSizes {
    /// As the user wrote them.
    pub declared: PodSize,
    /// As podfit last wrote them, if that differs.
    pub persisted: Option<PodSize>,
    /// `persisted` came from `podfit export` by way of Git, so podfit leaves the template to Git.
    pub is_merged: bool,
    /// As they are now.
    pub in_template: PodSize,
}

/// What others have done to the template since the last reconcile.
#[derive(Debug, Default)]
pub struct TemplateChanges {
    pub edits: Vec<TemplateEdit>,
    /// Something has put the declared size back over a persisted one.
    pub is_persist_overwritten: bool,
    /// That happened to the persist which is still open.
    pub is_open_persist_undone: bool,
}

#[derive(Debug)]
pub struct TemplateEdit {
    /// `None` for the envelope.
    pub container: Option<String>,
    pub key: Key,
    /// The new value, if it is higher than the last.
    pub raised_to: Option<Quantity>,
}

/// A container's name, or `None` for the envelope.
type Holder<'a> = Option<&'a str>;

fn resources_of(size: &PodSize, holder: Holder<'_>) -> Option<Resources> {
    match holder {
        Some(name) => size.containers.get(name).copied(),
        None => size.envelope,
    }
}

fn value(size: &PodSize, holder: Holder<'_>, key: Key) -> Option<Quantity> {
    resources_of(size, holder)?[key]
}

fn set(size: &mut PodSize, holder: Holder<'_>, key: Key, value: Option<Quantity>) {
    match holder {
        Some(name) => size.containers.get_or_default(name)[key] = value,
        None if value.is_none() && size.envelope.is_none() => {}
        None => size.envelope.get_or_insert_default()[key] = value,
    }
}

impl DeclaredSizes {
    pub fn load(status: &Status) -> Self {
        Self {
            declared: status.declared.clone(),
            persisted: status.persisted.clone(),
            is_merged: status.merged,
            in_template: status.basis.clone(),
        }
    }

    pub fn store(&self, status: &mut Status) {
        status.declared.clone_from(&self.declared);
        status.persisted.clone_from(&self.persisted);
        status.merged = self.is_merged;
        status.basis.clone_from(&self.in_template);
    }
}

/// A template value becomes declared unless it is the declared one, podfit's last write, or a merged export.
pub fn track(workload: &Workload<'_>, stored: Option<&Status>) -> (DeclaredSizes, TemplateChanges) {
    let last = stored.map(DeclaredSizes::load).unwrap_or_default();
    let Some(template) = workload.template.as_ref().map(|template| template.resources.size()) else {
        return (last, TemplateChanges::default());
    };
    let annotation = workload.detail.declared.as_deref();
    let known = known_sizes(&last, annotation, &template);
    let last_seen = if last.in_template.containers.is_empty() { &template } else { &last.in_template };

    let mut changes = TemplateChanges::default();
    let mut open = stored.and_then(|status| status.persisting.as_deref());
    if open.is_some_and(|open| was_undone_during_rollout(workload, open, &template)) {
        changes.is_open_persist_undone = true;
        changes.is_persist_overwritten = true;
        open = None;
    }
    // A person can edit what podfit has just written before any reconcile has seen it.
    let annotated = annotation.and_then(|annotation| annotation.persisted.as_ref());
    let landed = open.map(|open| &open.to).filter(|to| annotated == Some(to));
    let (mut declared, mut persisted) = (template.clone(), template.clone());
    let has_podfit_written = known.persisted.is_some() || open.is_some();
    if known.size.envelope.is_none() && has_podfit_written {
        declared.envelope = None;
    }

    let edit = stored.map(|stored| Edit { workload, stored, before: last_seen, after: &template });
    let mut is_merged =
        open.is_none() && (last.is_merged || annotation.is_some_and(|annotation| annotation.is_exported));
    let known_containers = template.containers.keys().filter(|name| known.size.containers.get(name).is_some());
    let holders = known_containers.map(|name| Some(name.as_str())).chain([None]);
    for (holder, key) in holders.flat_map(|holder| KEYS.map(|key| (holder, key))) {
        let of = |size: &PodSize| value(size, holder, key);
        let (present, was_declared) = (of(&template), of(&known.size));
        let was_written = known.persisted.as_ref().map_or(was_declared, of);
        // A person may pick the very value that podfit is about to write. The annotation then shows no such write.
        let may_have_landed = landed.is_some() || annotation.is_none() || present == was_declared;
        let is_being_written =
            open.is_some_and(|open| present == of(&open.from) || (may_have_landed && present == of(&open.to)));
        // A WorkloadSize from a backup may not know of a write that the annotation, from the same patch, does.
        let is_annotated = present != was_declared
            && annotation.is_some_and(|annotation| {
                of(&annotation.size) == was_declared && annotation.persisted.as_ref().map(of) == Some(present)
            });
        // Or they may put back, in the middle of a persist, the higher value that podfit has just replaced.
        let is_raised_again = present != was_declared && landed.is_some_and(|landed| present > of(landed));
        if !is_raised_again && (is_being_written || is_annotated || present == was_written) {
            set(&mut declared, holder, key, was_declared);
        } else if present == was_declared {
            changes.is_persist_overwritten |= present != of(last_seen) && !last.is_merged;
            set(&mut persisted, holder, key, was_written);
        } else if (is_merged || !has_podfit_written) && edit.as_ref().is_some_and(|edit| edit.is_merged(holder, key)) {
            set(&mut declared, holder, key, was_declared);
            is_merged = true;
        } else {
            set(&mut declared, holder, key, present);
            let raised_to = if present > of(landed.unwrap_or(last_seen)) { present } else { None };
            changes.edits.push(TemplateEdit { container: holder.map(String::from), key, raised_to });
        }
    }
    let persisted = if persisted == declared { None } else { Some(persisted) };
    let is_merged = is_merged && persisted.is_some();
    (DeclaredSizes { declared, persisted, is_merged, in_template: template }, changes)
}

/// A tool can put the old size back before any reconcile has seen the new one. The annotation, which came in the same
/// patch, then shows that the write was made, and the generation that another followed it.
fn was_undone_during_rollout(workload: &Workload<'_>, open: &OpenPersist, template: &PodSize) -> bool {
    let written = workload.detail.declared.as_ref().and_then(|annotation| annotation.persisted.as_ref());
    open.rollout
        && *template == open.from
        && written == Some(&open.to)
        && workload.rollout().generation > open.generation + 1
}

/// What was declared and persisted: from the WorkloadSize, else from the workload's annotation, else all is the user's.
fn known_sizes(last: &DeclaredSizes, annotation: Option<&Declared>, template: &PodSize) -> Declared {
    if !last.declared.containers.is_empty() {
        return Declared { size: last.declared.clone(), persisted: last.persisted.clone(), ..Declared::default() };
    }
    annotation.cloned().unwrap_or_else(|| Declared { size: template.clone(), ..Declared::default() })
}

/// What it takes to tell a pod's declared size, for a pod that may have come from a template that podfit had written.
#[derive(Clone, Debug, Default)]
pub struct Baseline(Option<Box<Persisted>>);

/// Each as the API server completes it for a pod.
#[derive(Clone, Debug)]
struct Persisted {
    declared: PodSize,
    written: Vec<PodSize>,
    declares_envelope: bool,
}

impl Baseline {
    pub fn new(workload: &Workload<'_>, sizes: &DeclaredSizes, open: Option<&OpenPersist>) -> Self {
        // A rollout's first pods arrive before the WorkloadSize says that the write has landed.
        let written = sizes.persisted.iter().chain(open.map(|open| &open.to));
        let written: Vec<PodSize> = written.map(|size| workload.completed(size).size()).collect();
        if written.is_empty() {
            return Self(None);
        }
        let declared = workload.completed(&sizes.declared).size();
        Self(Some(Box::new(Persisted { declared, written, declares_envelope: sizes.declared.envelope.is_some() })))
    }

    /// A pod as its user declared it. Its annotation says so. Without one, its values are the user's unless podfit
    /// wrote them to the template.
    pub fn declared_pod(&self, pod: &PodResources, annotation: Option<&Declared>) -> PodResources {
        let mut declared = match &self.0 {
            Some(persisted) => persisted.undo(pod),
            None => pod.clone(),
        };
        if let Some(annotation) = annotation {
            declared = declared.with_size(&annotation.size);
        }
        declared
    }

    /// The same for a pod that exists, and that has `resources`.
    ///
    /// Between a rescue and its annotation, only the template says what memory was declared. Taking the pod's word in
    /// that gap would let each rescue double the default ceiling.
    pub fn declared_running_pod(&self, workload: &Workload<'_>, pod: &Pod, resources: &PodResources) -> PodResources {
        let mut declared = self.declared_pod(resources, pod.declared.as_deref());
        let (Some(rescue), None) = (&pod.rescue, &pod.declared) else { return declared };
        let stored = workload.stored().ok().flatten().map(|status| status.declared.clone()).unwrap_or_default();
        let template = workload.completed(&stored);
        for container in &mut declared.containers {
            if let Some(original) = template.container(&container.name)
                && rescue.containers.iter().any(|name| *name == container.name)
            {
                let memory = original.resources.request_limit(Resource::Memory);
                container.resources.set_request_limit(Resource::Memory, memory);
            }
        }
        if let (Some(envelope), Some(original)) = (&mut declared.envelope, template.envelope) {
            envelope.set_request_limit(Resource::Memory, original.request_limit(Resource::Memory));
        }
        declared
    }
}

impl Persisted {
    fn undo(&self, pod: &PodResources) -> PodResources {
        let mut holders: Vec<Holder<'_>> = self.declared.containers.keys().map(|name| Some(name.as_str())).collect();
        if self.declares_envelope {
            holders.push(None);
        }
        let mut size = pod.size();
        holders.retain(|holder| resources_of(&size, *holder).is_some());
        for written in &self.written {
            for (holder, key) in holders.iter().flat_map(|holder| KEYS.map(|key| (*holder, key))) {
                if value(&size, holder, key) == value(written, holder, key) {
                    set(&mut size, holder, key, value(&self.declared, holder, key));
                }
            }
        }
        pod.with_size(&size)
    }
}

/// The part of a pod's size that its `podfit.dev/declared` annotation keeps. Containers that podfit leaves alone are
/// not in it, so it is the same whether an injector ran before podfit or after.
pub fn annotated_size(pod: &PodResources, is_sized: impl Fn(&str) -> bool) -> PodSize {
    let sized = pod.long_running().filter(|container| is_sized(&container.name));
    PodSize {
        containers: sized.map(|container| (container.name.clone(), container.resources)).collect(),
        envelope: pod.envelope,
    }
}
