//! Keeps what the user declared apart from what podfit wrote, key by key.

use super::pass::Pass;
use super::room::Standing;
use super::subject::Workload;
use crate::api::annotation::Declared;
use crate::api::size::{PodSize, ResourceTarget};
use crate::api::workload_size::{Backoff, Floor, Status};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{KEYS, Key, RequestLimit, Resources, Side};
use crate::base::schedule::Span;
use crate::model::pod_resources::PodResources;

/// How long a person's raise wins.
pub const RAISE_HOLDS: Span = Span::hours(24);

/// Stands for the envelope among floors. No container can have this name.
const ENVELOPE: &str = "(envelope)";

/// A container's name, or `None` for the envelope.
type Holder<'a> = Option<&'a str>;

fn stanza(size: &PodSize, holder: Holder<'_>) -> Option<Resources> {
    holder.map_or(size.envelope, |name| size.containers.get(name).copied())
}

fn value(size: &PodSize, holder: Holder<'_>, key: Key) -> Option<Quantity> {
    stanza(size, holder)?[key]
}

fn set(size: &mut PodSize, holder: Holder<'_>, key: Key, value: Option<Quantity>) {
    match holder {
        Some(name) => size.containers.get_or_default(name)[key] = value,
        None if value.is_none() && size.envelope.is_none() => {}
        None => size.envelope.get_or_insert_default()[key] = value,
    }
}

/// A template value that is neither the declared one nor podfit's last write becomes declared.
pub fn track(pass: &mut Pass<'_>) {
    let Some(template) = pass.subject.template.as_ref().map(|template| template.resources.size()) else { return };
    let old = known(pass.subject, &pass.status, &template);
    let seen = if pass.status.basis.containers.is_empty() { template.clone() } else { pass.status.basis.clone() };
    let is_put_back = was_put_back_during_rollout(pass, &template);
    pass.status.persisting.take_if(|_| is_put_back);
    let (open, noted) = (pass.status.persisting.clone(), pass.subject.detail.declared.as_ref());
    let (mut declared, mut persisted) = (template.clone(), template.clone());
    declared.envelope =
        declared.envelope.filter(|_| old.size.envelope.is_some() || old.persisted.is_none() && open.is_none());
    let mut is_overwritten = is_put_back;

    let holders = template.containers.keys().map(|name| Some(name.as_str())).chain([None]);
    for (holder, key) in holders.flat_map(|holder| KEYS.map(|key| (holder, key))) {
        let of = |size: &PodSize| value(size, holder, key);
        let (present, was_declared) = (of(&template), of(&old.size));
        let was_written = old.persisted.as_ref().map_or(was_declared, of);
        let is_being_written = open.as_ref().is_some_and(|open| present == of(&open.to) || present == of(&open.from));
        if holder.is_some() && stanza(&old.size, holder).is_none() {
            continue;
        }
        // A record from a backup may not know of a write that the annotation, from the same patch, does.
        let is_noted = present != was_declared
            && noted
                .is_some_and(|note| of(&note.size) == was_declared && note.persisted.as_ref().map(of) == Some(present));
        if is_being_written || is_noted || present == was_written {
            set(&mut declared, holder, key, was_declared);
        } else if present == was_declared {
            is_overwritten |= present != of(&seen);
            set(&mut persisted, holder, key, was_written);
        } else {
            set(&mut declared, holder, key, present);
            respect_edit(pass, holder.unwrap_or(ENVELOPE), key, present.filter(|_| present > of(&seen)));
        }
    }
    pass.status.persisted = Some(persisted).filter(|persisted| *persisted != declared);
    (pass.status.declared, pass.status.basis) = (declared, template);
    if is_overwritten {
        count_overwrite(pass);
    }
}

/// A tool can put the old size back before any pass has seen the new one. The annotation, which came in the same patch,
/// then shows that the write was made, and the generation that another followed it.
fn was_put_back_during_rollout(pass: &Pass<'_>, template: &PodSize) -> bool {
    let detail = pass.subject.detail;
    let written = detail.declared.as_ref().and_then(|note| note.persisted.as_ref());
    pass.status.persisting.as_ref().is_some_and(|open| {
        open.rollout
            && *template == open.from
            && written == Some(&open.to)
            && detail.rollout.generation > open.generation + 1
    })
}

/// What was declared and persisted: from the record, else from the workload's annotation, else all is the user's.
fn known(subject: &Workload<'_>, status: &Status, template: &PodSize) -> Declared {
    if status.declared.containers.is_empty() {
        subject
            .detail
            .declared
            .as_deref()
            .cloned()
            .unwrap_or_else(|| Declared { size: template.clone(), ..Declared::default() })
    } else {
        Declared { size: status.declared.clone(), persisted: status.persisted.clone(), owner: None }
    }
}

/// An edit ends any hold on the value, and a raise sets a floor that applies at once, whatever the gates.
fn respect_edit(pass: &mut Pass<'_>, name: &str, (resource, side): Key, raised_to: Option<Quantity>) {
    let mut aim = pass.status.target.get(name, resource).copied().filter(|aim| !aim.held);
    let is_earlier_raise =
        |floor: &Floor| (&*floor.container, floor.resource, floor.reason) == (name, resource, Reason::RaisedByUser);
    if raised_to.is_some() {
        let (request, limit) = if side == Side::Request { (raised_to, None) } else { (None, raised_to) };
        let lift = |aim: ResourceTarget| ResourceTarget {
            request: aim.request.max(request.unwrap_or_default()),
            least_limit: aim.least_limit.max(limit),
            ..aim
        };
        aim = aim.map(lift);
        if let Some(mut moved) = pass.status.moves.get(name, resource).copied() {
            moved.from = moved.from.map(lift);
            pass.status.moves.set(name, resource, moved);
        }
        // A later edit replaces an earlier one, even with a smaller value.
        for floor in pass.status.floors.iter_mut().filter(|floor| is_earlier_raise(floor)) {
            *if side == Side::Request { &mut floor.request } else { &mut floor.limit } = None;
        }
        pass.add_floor(Floor {
            container: name.into(),
            resource,
            request,
            limit,
            reason: Reason::RaisedByUser,
            until: pass.now + RAISE_HOLDS,
        });
    } else {
        let is_taken_back = |floor: &Floor| {
            is_earlier_raise(floor) && if side == Side::Request { floor.request } else { floor.limit }.is_some()
        };
        pass.status.floors.retain(|floor| !is_taken_back(floor));
    }
    pass.status.target.put(name, resource, aim);
}

/// Once may be a person's `kubectl apply`. Twice in a day is a tool that will not stop.
fn count_overwrite(pass: &mut Pass<'_>) {
    let earlier = pass.status.persist_setback.as_ref();
    let earlier =
        earlier.filter(|old| old.reason == Reason::PersistOverwritten && pass.now < old.retry_at + Span::days(1));
    let count = earlier.map_or(1, |old| old.count.saturating_add(1));
    let retry_at = pass.now + if count > 1 { Span::days(7) } else { Span(0) };
    let message =
        "something keeps putting the declared size back in the template; change it at its source, or turn persist off";
    pass.status.persist_setback =
        Some(Backoff { reason: Reason::PersistOverwritten, message: message.into(), count, retry_at });
    if count > 1 {
        pass.announce(Reason::PersistOverwritten.because(message));
    }
}

/// What a person has raised the envelope to: lately, or in a pod that has arrived before the resizer saw the edit.
pub fn raised_envelope(subject: &Workload<'_>, pod: &PodResources, standing: Standing) -> Resources {
    let mut least = Resources::default();
    let Some((status, own)) = subject.stored().ok().flatten().zip(pod.envelope) else { return least };
    for floor in status.floors.iter().filter(|floor| floor.container == ENVELOPE) {
        least.set_request_limit(floor.resource, RequestLimit { request: floor.request, limit: floor.limit });
    }
    for key in KEYS.into_iter().filter(|_| standing == Standing::Arriving) {
        let [seen, declared] = [&status.basis, &status.declared].map(|size| value(size, None, key));
        if seen.is_some() && own[key] > seen && own[key] != declared {
            least[key] = own[key];
        }
    }
    least
}

/// A pod as its user declared it. Its own annotation says so; without one, its values are the user's unless they
/// came from a template that podfit had written.
pub fn declared_pod(
    subject: &Workload<'_>,
    status: &Status,
    pod: &PodResources,
    annotation: Option<&Declared>,
) -> PodResources {
    let mut declared = pod.clone();
    // A rollout's first pods arrive before the record says that the write has landed.
    for persisted in status.persisted.iter().chain(status.persisting.as_ref().map(|open| &open.to)) {
        let [written, original] = [persisted, &status.declared].map(|size| subject.completed(size).size());
        let mut size = declared.size();
        let envelope = status.declared.envelope.and(pod.envelope).map(|_| None);
        for holder in original.containers.keys().map(|name| Some(name.as_str())).chain(envelope) {
            for key in KEYS {
                if stanza(&size, holder).is_some() && value(&size, holder, key) == value(&written, holder, key) {
                    set(&mut size, holder, key, value(&original, holder, key));
                }
            }
        }
        declared = pod.with_size(&size);
    }
    annotation.map(|annotation| declared.with_size(&annotation.size)).unwrap_or(declared)
}

/// The part of a pod's size that its annotation keeps. Containers that podfit leaves alone are not in it, so it is the
/// same whether an injector ran before podfit or after.
pub fn kept_size(subject: &Workload<'_>, pod: &PodResources) -> PodSize {
    let sized = pod.long_running().filter(|container| subject.sizes_container(&container.name));
    PodSize {
        containers: sized.map(|container| (container.name.clone(), container.resources)).collect(),
        envelope: pod.envelope,
    }
}
