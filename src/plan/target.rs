//! Brings the target up to date, and records each move so that it can be watched and undone.

use std::collections::BTreeSet;

use super::aim::next_aim;
use super::gates::Allow;
use super::pass::{Pass, is_decrease};
use super::slot::{Slot, running_shapes};
use super::wanted::wanted;
use crate::api::policy::Change;
use crate::api::size::{ByContainer, ResourceTarget};
use crate::api::workload_size::{Move, MoveState};
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;

pub fn update(pass: &mut Pass<'_>) {
    let now = pass.now;
    pass.status.floors.retain(|floor| now < floor.until);
    pass.wake_at(pass.status.floors.iter().map(|floor| floor.until).min());
    let running = running_shapes(pass);
    let named = pass.subject.settings.named_containers().filter(|name| pass.template.container(name).is_none());
    let names: BTreeSet<String> =
        pass.template.long_running().map(|own| own.name.as_str()).chain(named).map(String::from).collect();

    let mut recommendation = ByContainer::default();
    let (mut origins, mut changes) = (Vec::new(), Vec::new());
    for (name, resource) in names.iter().flat_map(|name| Resource::ALL.map(|resource| (name.as_str(), resource))) {
        let slot = Slot::new(pass, &running, name, resource);
        let wanted = wanted(pass, name, resource);
        if slot.rules.change != Change::Never {
            origins.extend(
                wanted.as_ref().map_or_else(|why| Some(why.clone()), |wanted| Some(wanted.as_ref()?.origin.clone())),
            );
        }
        let wanted = wanted.ok().flatten();
        recommendation.put(name, resource, wanted.as_ref().map(|wanted| wanted.recommendation.clone()));
        if pass.gates.retarget > Allow::Undo {
            let (aim, state) = next_aim(pass, &slot, wanted.as_ref());
            changes.extend(adopt(pass, &slot, aim, state));
        }
    }
    if pass.subject.template.is_some() {
        pass.status.held_range =
            pass.status.held_range.filter_map(|name, _, range| names.contains(name).then_some(*range));
        pass.status.target = pass.status.target.filter_map(|name, _, aim| names.contains(name).then_some(*aim));
        pass.status.moves = pass.status.moves.filter_map(|name, _, moved| names.contains(name).then_some(*moved));
    }
    pass.status.recommendation = recommendation;
    pass.recommended = verdict(pass, origins);
    if !changes.is_empty() {
        pass.begin_change();
        let is_urgent = changes.iter().any(|(state, _)| *state == MoveState::Urgent);
        let lines: Vec<String> = changes.into_iter().map(|(_, line)| line).collect();
        pass.announce(if is_urgent { Reason::OOMRecovery } else { Reason::SizeChanged }.because(lines.join(", ")));
    }
}

/// A recommendation stands only if every container that should have one does.
fn verdict(pass: &Pass<'_>, origins: Vec<Note>) -> Option<(bool, Note)> {
    let is_ready = |note: &Note| matches!(note.reason, Reason::FixedSource | Reason::VPASource | Reason::MeasuredUsage);
    let exists = |name: &str| {
        let mut pod_resources =
            pass.pods.iter().filter_map(|pod| pod.resources.as_deref().ok()).chain([&pass.template]);
        pod_resources.any(|resources| resources.long_running().any(|own| own.name == name))
    };
    let unknown = pass.subject.settings.named_containers().find(|name| !exists(name) && !pass.pods.is_empty());
    let is_only_one = !pass.status.recommendation.iter().any(|(name, ..)| exists(name));
    match unknown.filter(|_| is_only_one && pass.subject.settings.source.is_some()) {
        Some(name) => {
            Some((false, Reason::ContainerNotFound.because(format!("no pod has a container or sidecar named {name}"))))
        }
        None => origins.into_iter().min_by_key(is_ready).map(|note| (is_ready(&note), note)),
    }
}

/// Makes `aim` the slot's target, and describes the change if it is one that pods will feel.
fn adopt(
    pass: &mut Pass<'_>,
    slot: &Slot<'_>,
    aim: Option<ResourceTarget>,
    state: MoveState,
) -> Option<(MoveState, String)> {
    let (name, resource) = (slot.name, slot.resource);
    if aim == slot.aim {
        return None;
    }
    pass.status.target.put(name, resource, aim);
    let Some(aim) = aim.filter(|aim| !aim.held) else {
        pass.status.moves.remove(name, resource);
        return None;
    };
    // A higher limit alone can hurt nothing, so it needs no trial, and the move that set the request stays watched.
    let is_limit_raise =
        slot.aim.is_some_and(|old| !old.held && old.request == aim.request && !is_decrease(Some(old), &aim));
    if is_limit_raise && state != MoveState::Urgent {
        return None;
    }
    // Pods that the webhook sized before there was a record already have the new value.
    let untouched = slot.live.filter(|live| live.request != Some(aim.request)).unwrap_or(slot.template);
    let before = slot.aim.filter(|old| !old.held).or_else(|| slot.holding(untouched));
    let moved = match slot.moved {
        Some(moved) if moved.state == MoveState::Trial => Move { from: moved.from, at: pass.now, state },
        _ => Move { from: before, at: pass.now, state },
    };
    let is_real = moved.from.is_none_or(|from| {
        from.request != aim.request
            || (from.raise_only && !aim.raise_only)
            || (from.least_limit != aim.least_limit && !(from.held && aim.least_limit.is_none()))
    });
    pass.status.moves.put(name, resource, is_real.then_some(moved));

    if !is_real && slot.aim.is_none_or(|old| old.held) {
        return None;
    }
    if before.is_some_and(|old| old.request == aim.request && old.raise_only && !aim.raise_only) {
        return Some((state, format!("{name} {resource} limit now follows its request of {}", aim.request)));
    }
    let old = before.map_or("none".into(), |old| old.request.to_string());
    let limit = aim.least_limit.map(|least| format!(" (limit at least {least})")).unwrap_or_default();
    Some((state, format!("{name} {resource} {old} -> {}{limit}", aim.request)))
}
