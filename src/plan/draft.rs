//! The values that a persist would write to a template.

use super::baseline::declared_pod;
use super::live::{Fleet, Member};
use super::pass::Pass;
use super::room::Standing;
use crate::api::size::{PodSize, Targets};
use crate::api::workload_size::MoveState;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{KEYS, Resource};
use crate::model::pod_resources::PodResources;
use crate::sizing::{Job, check_limit_ranges, check_validity, size};

/// A template's new values, and the pod that they make.
pub struct Draft {
    pub values: PodSize,
    pub pod: PodResources,
}

/// The template without the withdrawn sizes, if podfit had written any of them there.
pub fn undo_draft(pass: &Pass<'_>, fleet: &Fleet<'_>) -> Option<Draft> {
    let status = &pass.status;
    status.persisted.as_ref()?;
    let declared = declared_pod(pass.subject, status, &pass.template, None);
    let undoing = pass.undoing(&pass.template, true);
    let (mut start, mut targets) = (pass.template.clone(), Targets::default());
    for (container, original) in start.containers.iter_mut().zip(&declared.containers) {
        for resource in Resource::ALL {
            let (name, written) = (container.name.clone(), container.resources.request_limit(resource));
            let restored = undoing.get(&name, resource).copied();
            // A container that had no request before goes back to having none, and so has no aim.
            let is_withdrawn =
                status.moves.get(&name, resource).is_some_and(|moved| moved.state == MoveState::Withdrawn);
            let has_hurt_size = restored.is_some() || (is_withdrawn && status.target.get(&name, resource).is_none());
            if has_hurt_size && written != original.resources.request_limit(resource) {
                container.resources.set_request_limit(resource, original.resources.request_limit(resource));
                targets.put(&name, resource, restored);
            }
        }
    }
    if start == pass.template {
        return None;
    }
    // The envelope follows the containers only along resources that have an aim.
    for (name, resource, aim) in status.target.iter().filter(|(name, ..)| pass.template.container(name).is_some()) {
        let request = start.container(name).and_then(|own| own.resources.requests[resource]);
        if targets.get(name, resource).is_none() && request == Some(aim.request) {
            targets.set(name, resource, *aim);
        }
    }
    draft(pass, fleet, &start, &targets).ok().filter(|draft| draft.values != status.basis)
}

/// Sizes the template as the webhook sizes its pods, with their injected containers counted and not written.
pub fn draft(pass: &Pass<'_>, fleet: &Fleet<'_>, start: &PodResources, targets: &Targets) -> Result<Draft, Note> {
    let subject = pass.subject;
    let template =
        subject.template.as_ref().ok_or_else(|| Reason::PersistWaiting.because("the template cannot be read"))?;
    let is_of_template = |member: &&Member<'_>| {
        start.containers.iter().all(|own| member.resources.container(&own.name).is_some())
            && (start.envelope.is_none() || member.resources.envelope.is_some())
    };
    // An envelope that the pods have and the template lacks comes along from here.
    let pod = fleet
        .members
        .iter()
        .rev()
        .find(is_of_template)
        .map_or_else(|| start.clone(), |member| member.declared.with_size(&start.size()));
    let declared = declared_pod(subject, &pass.status, &pod, None);
    let nodes = fleet.room.largest_nodes(&template.placement.ignoring_passing_taints());
    let constraints = fleet.room.constraints(&pod, &template.traits, Standing::Template, nodes);
    let sized =
        size(&Job { pod: &pod, declared: &declared, targets, settings: &subject.settings, constraints: &constraints })
            .resources;

    // Values that defaults supply stay out of the template. Writing one key can change another's default, hence twice.
    let original = template.resources.with_size(&pass.status.declared);
    let mut written = PodResources {
        envelope: template.resources.envelope.or(sized.envelope.map(|_| Default::default())),
        ..template.resources.clone()
    };
    for _ in 0..2 {
        let completed = subject.defaulted(&written);
        for ((own, completed), original) in
            written.containers.iter_mut().zip(&completed.containers).zip(&original.containers)
        {
            let wanted = sized.container(&own.name).map_or(completed.resources, |sized| sized.resources);
            for key in KEYS.into_iter().filter(|key| completed.resources[*key] != wanted[*key]) {
                own.resources[key] = wanted[key].or(original.resources[key]);
            }
        }
        if let (Some(own), Some(completed), Some(wanted)) = (&mut written.envelope, completed.envelope, sized.envelope)
        {
            KEYS.into_iter().filter(|key| completed[*key] != wanted[*key]).for_each(|key| own[key] = wanted[key]);
        }
    }
    // A template accepts values that no pod can be created from.
    let new_pod = subject.defaulted(&written);
    for resource in Resource::ALL {
        let checked = check_validity(&new_pod, resource, constraints.features)
            .and_then(|()| check_limit_ranges(&sized, resource, &constraints.limit_ranges));
        checked.map_err(|cause| {
            Reason::PersistRefused.because(format!("no pod could be created from the template: {}", cause.detail))
        })?;
    }
    Ok(Draft { values: written.size(), pod: new_pod })
}
