//! The size of a pod at CREATE.

use std::borrow::Cow;

use super::baseline::{self, declared_pod, kept_size};
use super::gates::Gates;
use super::memory::WorkloadState;
use super::pass::Pass;
use super::room::{Room, Standing};
use super::subject::Workload;
use super::{boost, prefetch, target};
use crate::api::PROBE_ANNOTATION;
use crate::api::annotation::{Annotation, Boost, Declared};
use crate::api::policy::Mode;
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::{AdmissionTarget, Status};
use crate::base::reason::Reason;
use crate::base::resources::{Resource, Side};
use crate::base::schedule::Time;
use crate::model::cluster_state::ClusterState;
use crate::model::controller::Controller;
use crate::model::limit_range::{was_defaulted, with_default_requests};
use crate::model::meta::{Meta, ObjectId};
use crate::model::pod_resources::PodResources;
use crate::model::pod_status::Phase;
use crate::model::spec::PodTemplate;
use crate::sizing::{Job, check_validity, size};

pub struct Arrival<'a> {
    pub namespace: &'a str,
    pub meta: &'a Meta,
    pub pod: &'a PodTemplate,
    pub is_windows: bool,
}

#[derive(Debug, PartialEq)]
pub struct Admitted {
    pub resources: PodResources,
    /// An annotation with no value is removed.
    pub annotations: Vec<(&'static str, Option<String>)>,
}

#[derive(Debug, PartialEq)]
pub enum NotSized {
    Skipped(Reason),
    /// This owner is not in the world yet. Look it up, and ask again with it among `found`.
    NeedsOwner(ObjectId),
}

pub fn admit(
    cluster: &ClusterState,
    arrival: &Arrival<'_>,
    found: &[Controller],
    now: Time,
) -> Result<Admitted, NotSized> {
    let skip = NotSized::Skipped;
    if !cluster.has_synced() {
        return Err(skip(Reason::CacheUnavailable));
    }
    let namespace_state =
        cluster.namespaces.get(arrival.namespace).filter(|_| cluster.ceiling(arrival.namespace) >= Mode::Initial);
    let namespace_state = namespace_state.ok_or(skip(Reason::NotOptedIn))?;
    if namespace_state.outlines > 0 {
        return Err(skip(Reason::CacheUnavailable));
    }
    if arrival.meta.is_skipped() {
        return Err(skip(Reason::Skipped));
    }
    if arrival.meta.controller().is_none() && arrival.meta.annotation(PROBE_ANNOTATION).is_some() {
        let answer = (PROBE_ANNOTATION, Some(env!("CARGO_PKG_VERSION").into()));
        return Ok(Admitted { resources: arrival.pod.resources.clone(), annotations: vec![answer] });
    }
    let is_followed = |id: &&ObjectId| {
        id.built_in().is_some() || cluster.policies_in(namespace_state).any(|policy| policy.names_kind_of(id))
    };
    let owner = arrival.meta.controller().filter(is_followed).ok_or(skip(Reason::NoWorkload))?;
    let find = |id: &ObjectId| {
        let known =
            namespace_state.controller(&id.uid).or_else(|| found.iter().find(|controller| controller.id.uid == id.uid));
        known.ok_or_else(|| NotSized::NeedsOwner(id.clone()))
    };
    let direct = find(owner)?;
    let above = direct.owner.as_ref().filter(|_| direct.stands_for_owner());
    prefetch::workload(namespace_state, above.unwrap_or(owner));
    let above = above.map(find).transpose()?;
    let template = direct.detail.as_ref().and_then(|detail| detail.template.as_ref()).unwrap_or(arrival.pod);
    let subject = Workload::new(cluster, arrival.namespace, above.unwrap_or(direct), Some((template, above.is_some())));
    let subject = subject.ok_or(skip(Reason::NoWorkload))?;

    let stored = subject.stored().map_err(|_| skip(Reason::RecordUnreadable))?;
    let gates = Gates::of(&subject, stored, now);
    if !gates.sizes_new_pods {
        return Err(skip(gates.closed.map_or(Reason::Disabled, |gate| gate.reason)));
    }
    let status = stored.map_or_else(|| Cow::Owned(first_status(&subject, now)), Cow::Borrowed);
    let is_idle = subject.hpas().any(|hpa| hpa.is_scaled_to_zero);
    let may_boost = subject.settings.mode == Mode::Auto
        && !subject.settings.is_paused
        && !subject.detail.is_paused
        && !is_idle
        && !arrival.is_windows;
    size_arrival(&subject, &status, arrival, owner, may_boost).map_err(skip)
}

/// A new workload's pods can arrive before its record exists, and a Job's always do. They get what the record will say.
fn first_status(subject: &Workload<'_>, now: Time) -> Status {
    let memory = WorkloadState::default();
    let mut pass = Pass::new(subject, &memory, now);
    baseline::track(&mut pass);
    // With pods already running, the first size is for the resizer to hand out, after its canary.
    if !pass.pods.iter().any(|pod| pod.status.phase == Phase::Running && pod.declared.is_none()) {
        target::update(&mut pass);
    }
    Status { size: Some(AdmissionTarget { containers: pass.handed_out() }), ..pass.status }
}

fn size_arrival(
    subject: &Workload<'_>,
    status: &Status,
    arrival: &Arrival<'_>,
    owner: &ObjectId,
    may_boost: bool,
) -> Result<Admitted, Reason> {
    // A second invocation starts again from the pod as it first arrived, so the order of webhooks does not matter.
    let mut earlier =
        arrival.meta.stored::<Declared>().ok().flatten().filter(|note| note.owner.as_deref() == Some(&*owner.uid));
    let arrived = &arrival.pod.resources;
    let submitted = earlier.as_ref().map_or(Cow::Borrowed(arrived), |note| {
        Cow::Owned(arrived.with_size(note.persisted.as_ref().unwrap_or(&note.size)))
    });
    let mut original = Cow::Borrowed(&*submitted);
    // The envelope that the server is about to complete decides the QoS class and the quota, so that is the one to
    // size. It is completed afresh each time, since a container that was injected since then changes its defaults.
    if subject.cluster.features.defaults_envelopes_last() && submitted.envelope.is_some() {
        original.to_mut().envelope = submitted.envelope_with_default_limits();
        earlier.iter_mut().for_each(|note| note.size.envelope = None);
    }
    let declared = declared_pod(subject, status, &original, earlier.as_ref());
    let is_valid = |pod: &PodResources| {
        Resource::ALL.into_iter().all(|resource| check_validity(pod, resource, subject.cluster.features).is_ok())
    };
    if earlier.is_none() && !is_valid(&original) {
        return Err(Reason::InvalidPod);
    }

    let nothing = Targets::default();
    let handed_out = status.size.as_ref().map_or(&nothing, |size| &size.containers);
    let targets = respect_raises(subject, status, arrival.meta, &original, handed_out);
    let room = Room::of(subject);
    let constraints = room.constraints(
        &original,
        &arrival.pod.traits,
        Standing::Arriving,
        room.largest_nodes(&arrival.pod.placement),
    );
    let job = Job {
        pod: &original,
        declared: &declared,
        targets: &targets,
        settings: &subject.settings,
        constraints: &constraints,
    };
    let steady = size(&job).resources;
    let (resources, boost) = match may_boost.then(|| boost::begin(subject, &job, &steady)).flatten() {
        Some((boosted, boost)) => (boosted, Some(boost)),
        None => (steady, None),
    };
    if !is_valid(&resources) {
        return Err(Reason::InvalidPod);
    }

    // A pod that needs no change is left for the server to complete.
    let resources =
        if resources == *original { PodResources { envelope: submitted.envelope, ..resources } } else { resources };
    let note = (resources != *submitted || earlier.is_some()).then(|| {
        let size = kept_size(subject, &declared);
        let persisted = (declared != *submitted).then(|| kept_size(subject, &submitted)).filter(|kept| *kept != size);
        Declared { size, persisted, owner: Some(String::from(&*owner.uid)) }.text()
    });
    Ok(Admitted { resources, annotations: vec![(Declared::KEY, note), (Boost::KEY, boost.map(|boost| boost.text()))] })
}

/// A value above the one that the size was computed from is a person's raise that the resizer has not seen yet.
fn respect_raises<'a>(
    subject: &Workload<'_>,
    status: &Status,
    meta: &Meta,
    pod: &PodResources,
    targets: &'a Targets,
) -> Cow<'a, Targets> {
    let Some(template) = &subject.template else { return Cow::Borrowed(targets) };
    let [basis, declared] = [&status.basis, &status.declared].map(|size| {
        move |name: &str| {
            let written = template.resources.container(name)?.resources;
            Some(with_default_requests(size.containers.get(name).copied().unwrap_or(written)))
        }
    });
    if pod.containers.iter().all(|own| basis(&own.name).is_none_or(|basis| basis == own.resources)) {
        return Cow::Borrowed(targets);
    }
    Cow::Owned(targets.filter_map(|name, resource, aim| {
        let (Some(own), Some(basis), Some(declared)) = (pod.container(name), basis(name), declared(name)) else {
            return Some(*aim);
        };
        let edited = |side| {
            let key = (resource, side);
            let is_edit = own.resources[key] != basis[key]
                && own.resources[key] != declared[key]
                && !was_defaulted(meta, name, key);
            is_edit.then(|| own.resources[key].filter(|_| own.resources[key] > basis[key]))
        };
        match (edited(Side::Request), edited(Side::Limit)) {
            (None, None) => Some(*aim),
            _ if aim.held => None,
            (request, limit) => {
                let request = aim.request.max(request.flatten().unwrap_or_default());
                Some(ResourceTarget { request, least_limit: aim.least_limit.max(limit.flatten()), ..*aim })
            }
        }
    }))
}
