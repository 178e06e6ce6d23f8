//! The size of a pod at CREATE.

use std::borrow::Cow;

use super::baseline::{self, declared_pod, kept_size};
use super::gates::Gates;
use super::memory::Memory;
use super::pass::Pass;
use super::room::{Room, Standing};
use super::subject::Subject;
use super::{boost, prefetch, target};
use crate::api::PROBE_ANNOTATION;
use crate::api::annotation::{Annotation, Boost, Declared};
use crate::api::policy::Mode;
use crate::api::record::{HandedOut, Status};
use crate::api::size::{Aim, Aims};
use crate::model::controller::Controller;
use crate::model::limit_range::{was_defaulted, with_default_requests};
use crate::model::meta::{Meta, ObjectId};
use crate::model::pod_status::Phase;
use crate::model::shape::Shape;
use crate::model::spec::Blueprint;
use crate::model::world::World;
use crate::reason::Reason;
use crate::resources::{Resource, Side};
use crate::schedule::Time;
use crate::sizing::{Job, check_validity, size};

pub struct Arrival<'a> {
    pub namespace: &'a str,
    pub meta: &'a Meta,
    pub pod: &'a Blueprint,
    pub is_windows: bool,
}

#[derive(Debug, PartialEq)]
pub struct Admitted {
    pub shape: Shape,
    /// An annotation with no value is removed.
    pub annotations: Vec<(&'static str, Option<String>)>,
}

#[derive(Debug, PartialEq)]
pub enum NotSized {
    Skipped(Reason),
    /// This owner is not in the world yet. Look it up, and ask again with it among `found`.
    NeedsOwner(ObjectId),
}

pub fn admit(world: &World, arrival: &Arrival<'_>, found: &[Controller], now: Time) -> Result<Admitted, NotSized> {
    let skip = NotSized::Skipped;
    if !world.is_warm() {
        return Err(skip(Reason::CacheUnavailable));
    }
    let inventory =
        world.namespaces.get(arrival.namespace).filter(|_| world.ceiling(arrival.namespace) >= Mode::Initial);
    let inventory = inventory.ok_or(skip(Reason::NotOptedIn))?;
    if inventory.outlines > 0 {
        return Err(skip(Reason::CacheUnavailable));
    }
    if arrival.meta.is_skipped() {
        return Err(skip(Reason::Skipped));
    }
    if arrival.meta.controller().is_none() && arrival.meta.annotation(PROBE_ANNOTATION).is_some() {
        let answer = (PROBE_ANNOTATION, Some(env!("CARGO_PKG_VERSION").into()));
        return Ok(Admitted { shape: arrival.pod.shape.clone(), annotations: vec![answer] });
    }
    let is_followed =
        |id: &&ObjectId| id.built_in().is_some() || world.policies_in(inventory).any(|policy| policy.names_kind_of(id));
    let owner = arrival.meta.controller().filter(is_followed).ok_or(skip(Reason::NoWorkload))?;
    let find = |id: &ObjectId| {
        let known =
            inventory.controller(&id.uid).or_else(|| found.iter().find(|controller| controller.id.uid == id.uid));
        known.ok_or_else(|| NotSized::NeedsOwner(id.clone()))
    };
    let direct = find(owner)?;
    let above = direct.owner.as_ref().filter(|_| direct.stands_for_owner());
    prefetch::workload(inventory, above.unwrap_or(owner));
    let above = above.map(find).transpose()?;
    let template = direct.detail.as_ref().and_then(|detail| detail.template.as_ref()).unwrap_or(arrival.pod);
    let subject = Subject::new(world, arrival.namespace, above.unwrap_or(direct), Some((template, above.is_some())));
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
fn first_status(subject: &Subject<'_>, now: Time) -> Status {
    let memory = Memory::default();
    let mut pass = Pass::new(subject, &memory, now);
    baseline::track(&mut pass);
    // With pods already running, the first size is for the resizer to hand out, after its canary.
    if !pass.pods.iter().any(|pod| pod.status.phase == Phase::Running && pod.declared.is_none()) {
        target::update(&mut pass);
    }
    Status { size: Some(HandedOut { containers: pass.handed_out() }), ..pass.status }
}

fn size_arrival(
    subject: &Subject<'_>,
    status: &Status,
    arrival: &Arrival<'_>,
    owner: &ObjectId,
    may_boost: bool,
) -> Result<Admitted, Reason> {
    // A second invocation starts again from the pod as it first arrived, so the order of webhooks does not matter.
    let mut earlier =
        arrival.meta.stored::<Declared>().ok().flatten().filter(|note| note.owner.as_deref() == Some(&*owner.uid));
    let arrived = &arrival.pod.shape;
    let submitted = earlier.as_ref().map_or(Cow::Borrowed(arrived), |note| {
        Cow::Owned(arrived.with_size(note.persisted.as_ref().unwrap_or(&note.size)))
    });
    let mut original = Cow::Borrowed(&*submitted);
    // The envelope that the server is about to complete decides the QoS class and the quota, so that is the one to
    // size. It is completed afresh each time, since a container that was injected since then changes its defaults.
    if subject.world.features.defaults_envelopes_last() && submitted.envelope.is_some() {
        original.to_mut().envelope = submitted.envelope_with_default_limits();
        earlier.iter_mut().for_each(|note| note.size.envelope = None);
    }
    let declared = declared_pod(subject, status, &original, earlier.as_ref());
    let is_valid = |pod: &Shape| {
        Resource::ALL.into_iter().all(|resource| check_validity(pod, resource, subject.world.features).is_ok())
    };
    if earlier.is_none() && !is_valid(&original) {
        return Err(Reason::InvalidPod);
    }

    let nothing = Aims::default();
    let handed_out = status.size.as_ref().map_or(&nothing, |size| &size.containers);
    let aims = respect_raises(subject, status, arrival.meta, &original, handed_out);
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
        aims: &aims,
        settings: &subject.settings,
        constraints: &constraints,
    };
    let steady = size(&job).shape;
    let (shape, boost) = match may_boost.then(|| boost::begin(subject, &job, &steady)).flatten() {
        Some((boosted, boost)) => (boosted, Some(boost)),
        None => (steady, None),
    };
    if !is_valid(&shape) {
        return Err(Reason::InvalidPod);
    }

    // A pod that needs no change is left for the server to complete.
    let shape = if shape == *original { Shape { envelope: submitted.envelope, ..shape } } else { shape };
    let note = (shape != *submitted || earlier.is_some()).then(|| {
        let size = kept_size(subject, &declared);
        let persisted = (declared != *submitted).then(|| kept_size(subject, &submitted)).filter(|kept| *kept != size);
        Declared { size, persisted, owner: Some(String::from(&*owner.uid)) }.text()
    });
    Ok(Admitted { shape, annotations: vec![(Declared::KEY, note), (Boost::KEY, boost.map(|boost| boost.text()))] })
}

/// A value above the one that the size was computed from is a person's raise that the resizer has not seen yet.
fn respect_raises<'a>(
    subject: &Subject<'_>,
    status: &Status,
    meta: &Meta,
    pod: &Shape,
    aims: &'a Aims,
) -> Cow<'a, Aims> {
    let Some(template) = &subject.template else { return Cow::Borrowed(aims) };
    let [basis, declared] = [&status.basis, &status.declared].map(|size| {
        move |name: &str| {
            let written = template.shape.container(name)?.resources;
            Some(with_default_requests(size.containers.get(name).copied().unwrap_or(written)))
        }
    });
    if pod.containers.iter().all(|own| basis(&own.name).is_none_or(|basis| basis == own.resources)) {
        return Cow::Borrowed(aims);
    }
    Cow::Owned(aims.filter_map(|name, resource, aim| {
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
                Some(Aim { request, least_limit: aim.least_limit.max(limit.flatten()), ..*aim })
            }
        }
    }))
}
