//! What it takes to give a workload back as it was declared. It works from the WorkloadSize or, if that is gone, from
//! the annotations.

use super::actions::Save;
use super::context::Context;
use super::declared::{Baseline, annotated_size};
use super::effects::Effects;
use super::observed::WorkloadState;
use super::persist::template::describe_change;
use super::state::SizingState;
use super::state::group::GroupState;
use super::workload::{Workload, with_workload};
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

#[derive(Debug, Default)]
pub struct Restoration {
    /// The pods on which podfit has left anything.
    pub pods: Vec<PodRestoration>,
    /// The pods, by name, or the workload itself, whose declared size cannot be told.
    pub unreadable: Vec<(Option<String>, Note)>,
    /// Absent unless podfit has written to the template.
    pub template: Option<TemplateRestoration>,
    /// The WorkloadSize without its sizes, so that podfit starts afresh with a canary if it is let back in.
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
    with_workload(cluster, key, |workload| of_workload(workload, persisted, now)).unwrap_or_default()
}

fn of_workload(workload: &Workload<'_>, persisted: Option<&PodSize>, now: Time) -> Restoration {
    let nothing_observed = WorkloadState::default();
    let (context, state) = Context::load(workload, &nothing_observed, now, &mut Effects::new(now));
    let mut sizes = context.sizes.clone();
    sizes.persisted = sizes.persisted.or(persisted.cloned());
    let baseline = Baseline::new(workload, &sizes, state.persist.open());

    let mut restoration = Restoration {
        template: template(&context, state.persist.open()),
        workload_size: without_targets(&context),
        ..Restoration::default()
    };
    if let Some(fault) = workload.detail.fault.clone().filter(|fault| fault.reason == Reason::RecordUnreadable) {
        restoration.unreadable.push((None, fault));
    }
    for pod in context.pods.active() {
        match &pod.resources {
            Ok(present) => {
                let mut declared = baseline.declared_running_pod(workload, pod, present);
                if sizes.is_merged {
                    declared = declared.with_size(&context.template.size());
                }
                let size = annotated_size(&declared, |name| workload.sizes_container(name));
                restoration.pods.extend(of_pod(workload.cluster, pod, present, declared, size));
            }
            Err(fault) if fault.reason == Reason::RecordUnreadable || pod.declared.is_some() => {
                restoration.unreadable.push((Some(pod.name.clone()), fault.clone()));
            }
            Err(_) => {}
        }
    }
    restoration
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

fn template(context: &Context<'_>, open: Option<&OpenPersist>) -> Option<TemplateRestoration> {
    let (present, declared) = (&context.sizes.in_template, &context.sizes.declared);
    let detail = context.workload.detail;
    let is_untouched =
        present == declared && detail.declared.is_none() && !detail.is_owned_by_podfit && detail.held_by.is_none();
    if context.workload.kind().is_none() || is_untouched || context.sizes.is_merged {
        return None;
    }
    Some(TemplateRestoration {
        present: present.clone(),
        declared: declared.clone(),
        change: (present != declared).then(|| describe_change(context, present, declared)),
        open: open.cloned(),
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
    let only = |resource| merged(present, &reachable, |_, differing| differing == resource);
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
    let mut merge = |container: Option<&Container>, mut merged: Resources, other: Resources| {
        for resource in Resource::ALL {
            if merged.request_limit(resource) != other.request_limit(resource) && takes(container, resource) {
                merged.set_request_limit(resource, other.request_limit(resource));
            }
        }
        merged
    };
    let mut pod = base.clone();
    for ((container, base), other) in pod.containers.iter_mut().zip(&base.containers).zip(&other.containers) {
        container.resources = merge(Some(base), base.resources, other.resources);
    }
    pod.envelope = base.envelope.map(|envelope| merge(None, envelope, other.envelope.unwrap_or(envelope)));
    pod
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
        let name = container.map(|container| container.name.as_str());
        let values = |resources: &PodResources| {
            name.map_or(resources.envelope, |name| Some(resources.container(name)?.resources))
        };
        let [now, wanted] = [present, declared].map(|resources| values(resources).unwrap_or_default());
        let is_removed = |side: &Side| now[(resource, *side)].is_some() && wanted[(resource, *side)].is_none();
        let is_edited = pod.edits.iter().any(|edit| edit.container.as_deref() == name && edit.resource == resource);
        let obstacle = if is_edited {
            Some(Reason::RaisedByUser.because("someone has resized it by hand since"))
        } else if !cluster.features.may_resize() || cluster.nodes.runs_on_windows(pod) {
            Some(Reason::ResizeUnsupported.because("this pod cannot be resized in place here"))
        } else if Side::ALL.iter().any(is_removed) {
            Some(Reason::ResizeUnsupported.because("Kubernetes cannot remove a request from a running pod"))
        } else if container.is_some_and(|container| container.restarts_on[resource]) {
            Some(Reason::RestartRequired.because("its resizePolicy would restart the container"))
        } else if container.is_some_and(|container| container.role == Role::Sidecar)
            && !cluster.features.resizes_sidecars()
        {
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

/// Floors and revert backoffs stay, since they are as true as before.
fn without_targets(context: &Context<'_>) -> Option<Save> {
    let (workload, sizes) = (context.workload, &context.sizes);
    let stored = workload.stored().ok().flatten()?;
    let (mut before, mut state) = (stored.clone(), SizingState::load(stored));
    state.store(&mut before);
    let mut status = Status { admission_target: None, ..before.clone() };
    status.groups.iter_mut().for_each(|group| group.admission_target = None);
    state.each_group(GroupState::forget_targets);
    if sizes.in_template == sizes.declared && workload.detail.declared.is_none() {
        sizes.store(&mut status);
        status.persisted = None;
        state.persist = Default::default();
    }
    state.store(&mut status);
    if status == before {
        return None;
    }
    status.phase = Phase::Disabled;
    status.summary = Summary::default();
    if status.history.last().is_none_or(|entry| entry.reason != Reason::Restored) {
        status.add_history(&Reason::Restored.because("podfit restore asked for the declared size"), context.now);
    }
    let replaces = workload.workload_size.map(|stored| stored.resource_version.to_string());
    Some(Save { name: workload_size_name(workload.id), replaces, status })
}
