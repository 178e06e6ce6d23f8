//! What it takes to give a workload back as it was declared. It works from the record or, if that is gone, from the
//! annotations.

use super::Save;
use super::baseline::{self, declared_pod, kept_size};
use super::memory::WorkloadState;
use super::pass::Pass;
use super::rescue::as_before_rescue;
use super::subject::with_subject;
use crate::api::annotation::Declared;
use crate::api::size::PodSize;
use crate::api::workload_size::{OpenPersist, Phase, Status, Summary};
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Resource, Resources, Side};
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::Uid;
use crate::model::namespace_state::NamespaceState;
use crate::model::pod::Pod;
use crate::model::pod_resources::{Container, PodResources, Role};
use crate::model::workload_size::workload_size_name;
use crate::patch::describe;

#[derive(Debug, Default)]
pub struct Restoration {
    /// The pods on which podfit has left anything.
    pub pods: Vec<PodRestoration>,
    /// The pods, by name, or the workload itself, whose declared size cannot be told.
    pub unreadable: Vec<(Option<String>, Note)>,
    /// Absent unless podfit has written to the template.
    pub template: Option<TemplateRestoration>,
    /// The record without its sizes, so that podfit starts afresh with a canary if it is let back in.
    pub workload_size: Option<Save>,
}

#[derive(Debug)]
pub struct TemplateRestoration {
    pub present: PodSize,
    pub declared: PodSize,
    /// The change in words, if there is one to make.
    pub change: Option<String>,
    pub open: Option<OpenPersist>,
}

#[derive(Debug)]
pub struct PodRestoration {
    pub name: String,
    pub uid: Uid,
    pub resource_version: String,
    pub present: PodResources,
    pub declared: PodResources,
    /// The resizes to try, the most complete first.
    pub attempts: Vec<PodResources>,
    /// Why some value cannot be put back in place.
    pub obstacle: Option<Note>,
    /// Why the pod's status does not show what its spec says.
    pub pending: Option<Note>,
    /// To be written first. It lets a later run go on, and keeps podfit from taking the resize for its own.
    pub note: Option<Declared>,
}

/// `persisted` is what the template had before it was put back, since a pod may just have been made from that.
pub fn restoration(cluster: &ClusterState, key: &WorkloadKey, persisted: Option<&PodSize>, now: Time) -> Restoration {
    let planned = with_subject(cluster, key, |subject| {
        let memory = WorkloadState::default();
        let mut pass = Pass::new(subject, &memory, now);
        baseline::track(&mut pass);
        pass.status.persisted = pass.status.persisted.take().or(persisted.cloned());
        let mut restoration = Restoration { template: template(&pass), ..Restoration::default() };
        let fault = subject.detail.fault.clone().filter(|fault| fault.reason == Reason::RecordUnreadable);
        restoration.unreadable.extend(fault.map(|fault| (None, fault)));
        for pod in pass.pods.iter().filter(|pod| pod.is_active()) {
            match &pod.resources {
                Ok(resources) => {
                    let declared = declared_pod(subject, &pass.status, resources, pod.declared.as_deref());
                    let declared = as_before_rescue(subject, pod, declared);
                    let size = kept_size(subject, &declared);
                    restoration.pods.extend(of_pod(cluster, pod, resources, declared, size));
                }
                Err(fault) if fault.reason == Reason::RecordUnreadable || pod.declared.is_some() => {
                    restoration.unreadable.push((Some(pod.name.clone()), fault.clone()));
                }
                Err(_) => {}
            }
        }
        restoration.workload_size = forgetting(pass);
        restoration
    });
    planned.unwrap_or_default()
}

/// The pods that podfit has sized and that belong to no workload now, as when the policy that named their kind is gone.
pub fn strays(
    cluster: &ClusterState,
    namespace_state: &NamespaceState,
    is_workload: impl Fn(&Uid) -> bool,
) -> Vec<PodRestoration> {
    let is_stray =
        |pod: &&Pod| pod.owner.as_ref().is_none_or(|owner| !is_workload(namespace_state.workload_of(&owner.uid)));
    let restoration = |pod: &Pod| {
        let (present, size) = (pod.resources.as_deref().ok()?, &pod.declared.as_ref()?.size);
        of_pod(cluster, pod, present, present.with_size(size), size.clone())
    };
    let mut pods: Vec<_> =
        namespace_state.pods().filter(|pod| pod.is_active()).filter(is_stray).filter_map(restoration).collect();
    pods.sort_by(|one, other| one.name.cmp(&other.name));
    pods
}

fn template(pass: &Pass<'_>) -> Option<TemplateRestoration> {
    let (subject, status) = (pass.subject, &pass.status);
    subject.kind()?;
    let resources = |size: &PodSize| PodResources {
        envelope: Some(size.envelope.unwrap_or_default()),
        ..pass.template.with_size(size)
    };
    let differs = status.basis != status.declared;
    (differs || subject.detail.declared.is_some()).then(|| TemplateRestoration {
        present: status.basis.clone(),
        declared: status.declared.clone(),
        change: differs.then(|| describe(&resources(&status.basis), &resources(&status.declared))),
        open: status.persisting.as_deref().cloned(),
    })
}

/// `size` is the part of `declared` to note on a pod that has no note.
fn of_pod(
    cluster: &ClusterState,
    pod: &Pod,
    present: &PodResources,
    declared: PodResources,
    size: PodSize,
) -> Option<PodRestoration> {
    let has_other_notes = pod.resized.is_some() || pod.boost.is_some();
    if declared == *present && pod.declared.is_none() && !has_other_notes {
        return None;
    }
    let (reachable, obstacle) = within_reach(cluster, pod, present, &declared);
    let only = |resource| merged(present, &reachable, |_, own| own == resource);
    let mut attempts = vec![reachable.clone()];
    attempts.extend(Resource::ALL.map(only).into_iter().filter(|part| *part != reachable));
    attempts.retain(|attempt| attempt != present);
    let note = pod.declared.as_deref().cloned().unwrap_or(Declared { size, ..Declared::default() });
    Some(PodRestoration {
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        resource_version: pod.resource_version.to_string(),
        present: present.clone(),
        note: (declared != *present && (has_other_notes || pod.declared.is_none())).then_some(note),
        declared,
        attempts,
        obstacle,
        pending: pod.unfinished_resize(),
    })
}

/// `base` with the values of `other` wherever `takes` agrees. Its first argument is `None` for the envelope.
fn merged(
    base: &PodResources,
    other: &PodResources,
    mut takes: impl FnMut(Option<&Container>, Resource) -> bool,
) -> PodResources {
    let mut merge = |container: Option<&Container>, mut own: Resources, other: Resources| {
        for resource in Resource::ALL {
            if own.request_limit(resource) != other.request_limit(resource) && takes(container, resource) {
                own.set_request_limit(resource, other.request_limit(resource));
            }
        }
        own
    };
    let mut resources = base.clone();
    for ((container, own), other) in resources.containers.iter_mut().zip(&base.containers).zip(&other.containers) {
        container.resources = merge(Some(own), own.resources, other.resources);
    }
    resources.envelope = base.envelope.map(|own| merge(None, own, other.envelope.unwrap_or(own)));
    resources
}

/// As much of the declared size as a resize can give without a restart, and why that is not all of it.
fn within_reach(
    cluster: &ClusterState,
    pod: &Pod,
    present: &PodResources,
    declared: &PodResources,
) -> (PodResources, Option<Note>) {
    let mut first = None;
    let reachable = merged(present, declared, |container, resource| {
        let name = container.map(|own| own.name.as_str());
        let stanza = |resources: &PodResources| {
            name.map_or(resources.envelope, |name| Some(resources.container(name)?.resources))
        };
        let [own, wanted] = [present, declared].map(|resources| stanza(resources).unwrap_or_default());
        let is_removed = |side: &Side| own[(resource, *side)].is_some() && wanted[(resource, *side)].is_none();
        let is_edited = pod.edits.iter().any(|edit| edit.container.as_deref() == name && edit.resource == resource);
        let obstacle = if is_edited {
            Some(Reason::RaisedByUser.because("someone has resized it by hand since"))
        } else if !cluster.features.may_resize() || cluster.nodes.runs_on_windows(pod) {
            Some(Reason::ResizeUnsupported.because("this pod cannot be resized in place here"))
        } else if Side::ALL.iter().any(is_removed) {
            Some(Reason::ResizeUnsupported.because("Kubernetes cannot remove a request from a running pod"))
        } else if container.is_some_and(|own| own.restarts_on[resource]) {
            Some(Reason::RestartRequired.because("its resizePolicy would restart the container"))
        } else if container.is_some_and(|own| own.role == Role::Sidecar) && !cluster.features.resizes_sidecars() {
            Some(Reason::SidecarNotResizable.because("sidecars can be resized from Kubernetes 1.33"))
        } else {
            None
        };
        let is_free = obstacle.is_none();
        first = first.take().or(obstacle);
        is_free
    });
    (reachable, first)
}

/// Floors, setbacks and learned usage stay, since they are as true as before.
fn forgetting(mut pass: Pass<'_>) -> Option<Save> {
    let subject = pass.subject;
    let stored = subject.stored().ok().flatten()?;
    let Status { target, size, change, moves, .. } = Status::default();
    let mut status = Status { target, size, change, moves, ..stored.clone() };
    if pass.status.basis == pass.status.declared && subject.detail.declared.is_none() {
        (status.declared, status.basis) = (pass.status.declared.clone(), pass.status.basis.clone());
        (status.persisted, status.persisting, status.persist_setback) = (None, None, None);
    }
    if status == *stored {
        return None;
    }
    pass.status = Status { phase: Phase::Disabled, summary: Summary::default(), ..status };
    if pass.status.history.last().is_none_or(|entry| entry.reason != Reason::Restored) {
        pass.announce(Reason::Restored.because("podfit restore asked for the declared size"));
    }
    let replaces = subject.workload_size.map(|workload_size| workload_size.resource_version.to_string());
    Some(Save { name: workload_size_name(subject.id), replaces, status: pass.status })
}
