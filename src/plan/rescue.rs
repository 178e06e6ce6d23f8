//! Raises the memory limit of a container that is about to be OOM-killed. Any replica may decide this, so it reads the
//! world and nothing that only the leader knows. What follows a rescue is the leader's work, in `rescued`.

use super::baseline::{declared_pod, kept_size};
use super::gates::{Allow, Gates};
use super::refusal::unsupported;
use super::room::{Room, Standing};
use super::subject::{Workload, controller_of};
use crate::api::agent::{ALARM_PERCENT, Alarm};
use crate::api::annotation::{Declared, Rescue, Resized};
use crate::api::policy::{Change, LimitMode, Mode, RescueMode};
use crate::api::size::ResourceTarget;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource::{Cpu, Memory};
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::ObjectId;
use crate::model::node;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};
use crate::patch::describe;
use crate::sizing::{Job, Live, NodeBound, size};

const STEP_PERCENT: i64 = 150;
/// The kubelet can take a second over a resize that follows another, so each provides for several seconds of growth.
const SECONDS_PROVIDED: i64 = 5;
/// A raise that is on its way is enough if it provides for this many.
const SECONDS_NEEDED: i64 = 2;

pub struct Emergency<'a> {
    pub namespace: &'a str,
    pub pod: &'a Pod,
    pub container: &'a str,
    pub alarm: &'a Alarm,
    pub node_available: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Raise(Box<Raise>),
    /// The pod's spec already has a limit that will do.
    UnderWay,
    /// Nobody has asked for this container to be rescued.
    NotWanted(Reason),
    /// It is wanted and cannot be done, which the workload's owner should hear.
    Refused(ObjectId, Note),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Raise {
    pub workload: ObjectId,
    pub before: PodResources,
    pub after: PodResources,
    /// For a pod that does not yet say so. It is written after the resize, which cannot wait for it.
    pub declared: Option<Declared>,
    /// For a container under the envelope's limit alone. A resize of that leaves no mark in `managedFields`, so this
    /// goes on the pod first, with `declared`.
    pub mark: Option<Resized>,
    pub why: Note,
}

pub fn decide(cluster: &ClusterState, emergency: &Emergency<'_>, now: Time) -> Decision {
    let Emergency { namespace, pod, container, .. } = *emergency;
    let key = || {
        let uid = cluster.namespaces.get(namespace)?.workload_of(&pod.owner.as_ref()?.uid).clone();
        Some(WorkloadKey { namespace: namespace.into(), uid })
    };
    let controller = key().and_then(|key| controller_of(cluster, &key));
    let Some(subject) =
        controller.as_deref().and_then(|controller| Workload::new(cluster, namespace, controller, None))
    else {
        return Decision::NotWanted(Reason::NoWorkload);
    };
    let is_sized =
        pod.resources.as_deref().is_ok_and(|resources| resources.long_running().any(|own| own.name == container))
            && subject.sizes_container(container)
            && subject.settings.rules(container, Memory).change != Change::Never;
    if subject.settings.mode < Mode::Auto || subject.settings.rescue == RescueMode::Disabled {
        Decision::NotWanted(Reason::Disabled)
    } else if pod.is_skipped || subject.detail.is_skipped || !is_sized || pod.is_finished() {
        Decision::NotWanted(Reason::Skipped)
    } else {
        raise(&subject, emergency, now).unwrap_or_else(|obstacle| refused(&subject, emergency, &obstacle))
    }
}

fn refused(subject: &Workload<'_>, emergency: &Emergency<'_>, obstacle: &Note) -> Decision {
    use Reason::{LimitRange, MaxLimit, NodeRoom, NodeSize, PolicyBound, Quota};
    let is_ceiling = matches!(obstacle.reason, MaxLimit | PolicyBound | LimitRange | Quota | NodeRoom | NodeSize);
    let reason = if is_ceiling { Reason::RescueExhausted } else { Reason::RescueRefused };
    let detail = format!("{}, and cannot have more: {obstacle}", plight(emergency));
    Decision::Refused(subject.id.clone(), reason.because(detail))
}

fn plight(Emergency { pod, container, alarm, .. }: &Emergency<'_>) -> String {
    let [used, limit] = [alarm.used_bytes, alarm.limit_bytes].map(|amount| bytes(amount).round_up(Quantity::MIB));
    format!("{container} in {} was using {used} of {limit}", pod.name)
}

fn bytes(amount: u64) -> Quantity {
    Quantity::from_units(amount as f64).min(Quantity::LARGEST)
}

fn raise(subject: &Workload<'_>, emergency: &Emergency<'_>, now: Time) -> Result<Decision, Note> {
    let Emergency { pod, container, alarm, .. } = *emergency;
    let stored = subject.stored().map_err(|cause| Reason::RecordUnreadable.because(cause))?;
    let gates = Gates::of(subject, stored, now);
    if let Some(gate) = gates.closed.filter(|_| gates.resize < Allow::OomRecovery) {
        return Err(gate);
    }
    let before = pod.resources.as_deref().map_err(Clone::clone)?;
    let limit_in = |resources: &PodResources| resources.enforced_memory_limit(container);
    let Some(limit) = limit_in(before) else { return Ok(Decision::NotWanted(Reason::Skipped)) };
    check_cluster(subject, before)?;

    let (used, growth) = (bytes(alarm.used_bytes), bytes(alarm.growth_bytes_per_second));
    let base = without_pending_requests(pod, before);
    let is_on_its_way = limit.round_down(Quantity::MIB) > bytes(alarm.limit_bytes).round_up(Quantity::MIB);
    let needed = (used + growth.times(SECONDS_NEEDED)).max(used.scale_up(100, ALARM_PERCENT as i64));
    let step = bytes(alarm.limit_bytes).scale_up(STEP_PERCENT, 100).max(used + growth.times(SECONDS_PROVIDED));
    let wanted = if is_on_its_way && needed < limit { limit } else { step.min(Quantity::LARGEST) };
    let (wanted, obstacle) = match most_allowed(subject, emergency, before) {
        Some((most, note)) if most < wanted.round_up(Quantity::MIB) => (most.round_down(Quantity::MIB), Some(note)),
        _ => (wanted, None),
    };

    let declared = declared_pod(subject, &stored.cloned().unwrap_or_default(), before, pod.declared.as_deref());
    let mut declared = as_before_rescue(subject, pod, declared);
    // A rescue takes the limit over from a person who had raised it, so from then on theirs counts as declared.
    let is_edited =
        pod.edits.iter().any(|edit| edit.container.as_deref() == Some(container) && edit.resource == Memory);
    for own in declared.containers.iter_mut().filter(|own| is_edited && own.name == container) {
        own.resources.limits.memory = own.resources.limits.memory.max(Some(limit));
        if before.qos() == Qos::Guaranteed {
            own.resources.requests.memory = own.resources.limits.memory;
        }
    }
    let free = pod.node.as_ref().and_then(|name| subject.cluster.nodes.free(name));
    let nodes = free.map_or(NodeBound::Own(base.requests()), |free| {
        NodeBound::Own(node::Room::from_fn(|resource| pod.footprint()[resource] + free[resource]))
    });
    let mut constraints = Room::of(subject).constraints(&base, &pod.traits, Standing::Existing, nodes);
    constraints.live = Some(Live::default());
    let request = base.container(container).and_then(|own| own.resources.requests.memory).unwrap_or_default();
    // Under Proportional the limit may be far below the declared one, and must not jump back to it.
    let raise_only = subject.settings.rules(container, Memory).limits != LimitMode::Proportional;
    let aim = ResourceTarget {
        request,
        least_limit: Some(base.memory_within(container, wanted.max(limit))),
        held: false,
        raise_only,
    };
    let targets = [(container, Memory, aim)].into_iter().collect();
    let sized = size(&Job {
        pod: &base,
        declared: &declared,
        targets: &targets,
        settings: &subject.settings,
        constraints: &constraints,
    });

    let is_unblocked = is_on_its_way && base != *before && limit_in(&sized.resources) == Some(limit);
    if limit_in(&sized.resources) > Some(limit) || is_unblocked {
        return Ok(Decision::Raise(Box::new(Raise {
            workload: subject.id.clone(),
            declared: (pod.declared.is_none() || is_edited)
                .then(|| Declared { size: kept_size(subject, &declared), ..Declared::default() }),
            mark: before
                .container(container)
                .filter(|own| own.resources.limits.memory.is_none())
                .map(|_| marked(emergency, now)),
            why: Reason::Rescued.because(format!("{}: {}", plight(emergency), describe(before, &sized.resources))),
            before: before.clone(),
            after: sized.resources,
        })));
    }
    let is_stuck = pod.status.resize.as_ref().filter(|note| note.reason != Reason::ResizeInProgress);
    if is_on_its_way {
        return is_stuck.map_or(Ok(Decision::UnderWay), |stuck| Err(stuck.clone()));
    }
    // Notes are in the order of reasons, where a bound that would only have been met later comes first.
    sized.notes.last().cloned().or(obstacle).map_or(Ok(Decision::UnderWay), Err)
}

/// The pod's note on its latest resize, with this rescue added.
fn marked(Emergency { pod, container, .. }: &Emergency<'_>, now: Time) -> Resized {
    let mut containers = pod.rescue.as_ref().map(|earlier| earlier.containers.clone()).unwrap_or_default();
    if !containers.iter().any(|name| name == container) {
        containers.push((*container).into());
    }
    let never_resized = Resized { at: pod.created, was_ready: pod.status.is_ready, ..Resized::default() };
    Resized { rescue: Some(Box::new(Rescue { containers, at: now })), ..pod.resized.clone().unwrap_or(never_resized) }
}

/// What the resizer learns from a dry run, for which there is no time here.
fn check_cluster(subject: &Workload<'_>, pod: &PodResources) -> Result<(), Note> {
    let features = subject.cluster.features;
    if !features.may_resize() {
        Err(unsupported())
    } else if pod.envelope.is_some() && !features.resizes_envelopes() {
        Err(Reason::EnvelopeNotResizable.because("a pod with pod-level resources can be resized from Kubernetes 1.36"))
    } else if subject.defaulted(pod).containers != pod.containers {
        Err(Reason::LimitRangeWouldInject.because("a LimitRange that is newer than the pod would add its defaults"))
    } else {
        Ok(())
    }
}

/// The bounds on the limit that sizing does not know of.
fn most_allowed(subject: &Workload<'_>, emergency: &Emergency<'_>, pod: &PodResources) -> Option<(Quantity, Note)> {
    let (name, alarm) = (emergency.container, emergency.alarm);
    let allocatable = emergency.pod.node.as_ref().and_then(|node| subject.cluster.nodes.allocatable(node));
    let by_size = allocatable.map(|room| (room.memory, Reason::NodeSize.because("its node has no more memory")));
    let by_room = emergency.node_available.map(|available| {
        (bytes(alarm.used_bytes.saturating_add(available)), Reason::NodeRoom.because("its node has no memory to spare"))
    });
    // A Guaranteed container's request rises with its limit.
    let by_request = (pod.qos() == Qos::Guaranteed).then(|| match subject.holds(name, Memory) {
        true => (Quantity::ZERO, Reason::HPAHold.because("its request would rise too, and an HPA scales on that")),
        false => {
            (subject.settings.rules(name, Memory).max, Reason::PolicyBound.because("its request is at memory.max"))
        }
    });
    [by_size, by_room, by_request].into_iter().flatten().min()
}

/// The kubelet holds a new limit back for as long as it has no room for a larger request in the same pod.
fn without_pending_requests(pod: &Pod, spec: &PodResources) -> PodResources {
    let mut base = spec.clone();
    for own in &mut base.containers {
        let Some((status, actual)) = pod.status.container(&own.name).and_then(|own| Some((own, own.actual?))) else {
            continue;
        };
        let granted = |resource| status.allocated[resource].or(actual.requests[resource]);
        if granted(Cpu).is_some() && own.resources.requests.cpu > granted(Cpu) {
            own.resources.requests.cpu = granted(Cpu);
            own.resources.limits.cpu = own.resources.limits.cpu.map(|limit| actual.limits.cpu.unwrap_or(limit));
        }
        if granted(Memory).is_some() && spec.qos() != Qos::Guaranteed {
            own.resources.requests.memory = own.resources.requests.memory.min(granted(Memory));
        }
    }
    if let Some(envelope) = &mut base.envelope {
        for resource in [Cpu, Memory] {
            let granted = pod.allocated_to_envelope(spec, resource);
            if granted.is_some() {
                envelope.requests[resource] = envelope.requests[resource].min(granted);
            }
        }
        base.widen_envelope(false);
    }
    if base.qos() == spec.qos() { base } else { spec.clone() }
}

/// Between a rescue and its annotation, only the template says what was declared. Without this, each rescue in that
/// gap would double the default ceiling.
pub fn as_before_rescue(subject: &Workload<'_>, pod: &Pod, mut declared: PodResources) -> PodResources {
    let Some(rescue) = pod.rescue.as_ref().filter(|_| pod.declared.is_none()) else { return declared };
    let recorded = subject.stored().ok().flatten().map(|status| status.declared.clone()).unwrap_or_default();
    let template = subject.completed(&recorded);
    for own in declared.containers.iter_mut().filter(|own| rescue.containers.iter().any(|name| *name == own.name)) {
        if let Some(original) = template.container(&own.name) {
            own.resources.set_request_limit(Memory, original.resources.request_limit(Memory));
        }
    }
    if let (Some(own), Some(original)) = (&mut declared.envelope, template.envelope) {
        own.set_request_limit(Memory, original.request_limit(Memory));
    }
    declared
}
