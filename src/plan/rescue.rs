//! A rescue: raises the memory limit of a container that is about to be OOM-killed. Any replica may decide this, so it
//! reads nothing that only the leader knows. What follows is the leader's work, in `safety::after_rescue`.

use super::constraints::Charge;
use super::context::Context;
use super::declared::annotated_size;
use super::effects::Effects;
use super::gates::{Allow, Gates};
use super::hold::Hold;
use super::observed::WorkloadState;
use super::pods::recent_edits;
use super::refusal::unsupported;
use super::room_on_node::most_requests;
use super::workload::{Workload, controller_of};
use crate::api::agent::{ALARM_PERCENT, Alarm};
use crate::api::annotation::{Declared, Rescue, Resized};
use crate::api::policy::{Direction, LimitMode, Mode, RescueMode};
use crate::api::size::ResourceTarget;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource::{Cpu, Memory};
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::ObjectId;
use crate::model::node::Room;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::workload_size::Unreadable;
use crate::patch::describe;
use crate::sizing::{Live, NodeBound, Sized, SizingInput, size};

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
    let Some(workload) =
        controller.as_deref().and_then(|controller| Workload::new(cluster, namespace, controller, None))
    else {
        return Decision::NotWanted(Reason::NoWorkload);
    };
    let is_sized =
        pod.resources.as_deref().is_ok_and(|resources| resources.long_running().any(|spec| spec.name == container))
            && workload.sizes_container(container)
            && workload.settings.rules(container, Memory).change != Direction::Never;
    if workload.settings.mode < Mode::Auto || workload.settings.rescue == RescueMode::Disabled {
        Decision::NotWanted(Reason::Disabled)
    } else if pod.is_skipped || workload.detail.is_skipped || !is_sized || pod.is_finished() {
        Decision::NotWanted(Reason::Skipped)
    } else {
        raise(&workload, emergency, now).unwrap_or_else(|obstacle| refused(&workload, emergency, &obstacle))
    }
}

fn refused(workload: &Workload<'_>, emergency: &Emergency<'_>, obstacle: &Note) -> Decision {
    use Reason::{LimitRange, MaxLimit, NodeRoom, NodeSize, PolicyBound, Quota};
    let is_ceiling = matches!(obstacle.reason, MaxLimit | PolicyBound | LimitRange | Quota | NodeRoom | NodeSize);
    let reason = if is_ceiling { Reason::RescueExhausted } else { Reason::RescueRefused };
    let detail = format!("{}, and cannot have more: {obstacle}", situation(emergency));
    Decision::Refused(workload.id.clone(), reason.because(detail))
}

fn situation(Emergency { pod, container, alarm, .. }: &Emergency<'_>) -> String {
    let [used, limit] = [alarm.used_bytes, alarm.limit_bytes].map(|amount| bytes(amount).round_up(Quantity::MIB));
    format!("{container} in {} was using {used} of {limit}", pod.name)
}

fn bytes(amount: u64) -> Quantity {
    Quantity::from_units(amount as f64).min(Quantity::LARGEST)
}

fn raise(workload: &Workload<'_>, emergency: &Emergency<'_>, now: Time) -> Result<Decision, Note> {
    let Emergency { pod, container, alarm, .. } = *emergency;
    workload.stored().map_err(Unreadable::note)?;
    let nothing_observed = WorkloadState::default();
    let (context, state) = Context::load(workload, &nothing_observed, now, &mut Effects::new(now));
    let gates = Gates::of(workload, state.suspension(), now);
    if gates.resize < Allow::OomRecovery
        && let Some(gate) = gates.closed
    {
        return Err(gate);
    }
    let before = pod.resources.as_deref().map_err(Clone::clone)?;
    let limit_in = |resources: &PodResources| resources.enforced_memory_limit(container);
    let Some(limit) = limit_in(before) else { return Ok(Decision::NotWanted(Reason::Skipped)) };
    check_cluster(workload, before)?;

    let (used, growth) = (bytes(alarm.used_bytes), bytes(alarm.growth_bytes_per_second));
    let base = without_pending_requests(pod, before);
    let is_on_its_way = limit.round_down(Quantity::MIB) > bytes(alarm.limit_bytes).round_up(Quantity::MIB);
    let needed = (used + growth.times(SECONDS_NEEDED)).max(used.scale_up(100, ALARM_PERCENT as i64));
    let step = bytes(alarm.limit_bytes).scale_up(STEP_PERCENT, 100).max(used + growth.times(SECONDS_PROVIDED));
    let wanted = if is_on_its_way && needed < limit { limit } else { step.min(Quantity::LARGEST) };
    let (wanted, obstacle) = match most_allowed(workload, emergency, before) {
        Some((most, note)) if most < wanted.round_up(Quantity::MIB) => (most.round_down(Quantity::MIB), Some(note)),
        _ => (wanted, None),
    };

    let mut declared = context.baseline.declared_running_pod(workload, pod, before);
    // A rescue takes the limit over from a person who had raised it, so from then on theirs counts as declared.
    let is_edited =
        pod.edits.iter().any(|edit| edit.container.as_deref() == Some(container) && edit.resource == Memory);
    if is_edited && let Some(edited) = declared.containers.iter_mut().find(|declared| declared.name == container) {
        edited.resources.limits.memory = edited.resources.limits.memory.max(Some(limit));
        if before.qos() == Qos::Guaranteed {
            edited.resources.requests.memory = edited.resources.limits.memory;
        }
    }
    let sized = size_for_limit(&context, emergency, &base, &declared, wanted.max(limit));

    let would_restart = before.container(container).is_some_and(|spec| spec.restarts_on.memory);
    let is_unblocked = is_on_its_way && !would_restart && base != *before && limit_in(&sized.resources) == Some(limit);
    if limit_in(&sized.resources) > Some(limit) || is_unblocked {
        let size = annotated_size(&declared, |name| workload.sizes_container(name));
        let has_only_envelope_limit =
            before.container(container).is_some_and(|spec| spec.resources.limits.memory.is_none());
        return Ok(Decision::Raise(Box::new(Raise {
            workload: workload.id.clone(),
            declared: (pod.declared.is_none() || is_edited).then(|| Declared { size, ..Declared::default() }),
            // Neither of these changes a container's limit, so managedFields would not show the rescue.
            mark: (has_only_envelope_limit || is_unblocked).then(|| marked(emergency, now)),
            why: Reason::Rescued.because(format!("{}: {}", situation(emergency), describe(before, &sized.resources))),
            before: before.clone(),
            after: sized.resources,
        })));
    }
    let cause = if is_on_its_way {
        pod.status.resize.as_deref().cloned().filter(|pending| pending.reason != Reason::ResizeInProgress)
    } else {
        // A bound in the policy may be one that would only have been met later, so the cluster's own says more.
        sized.notes.into_iter().max().or(obstacle)
    };
    cause.map_or(Ok(Decision::UnderWay), Err)
}

/// `base` with the container's memory limit as near to `limit` as the constraints allow.
fn size_for_limit(
    context: &Context<'_>,
    Emergency { pod, container, .. }: &Emergency<'_>,
    base: &PodResources,
    declared: &PodResources,
    limit: Quantity,
) -> Sized {
    let room = most_requests(&context.workload.cluster.nodes, pod, base, Room::default());
    let room = room.unwrap_or_else(|| base.requests());
    let charge = Charge::Existing(context.workload.template.is_some().then_some(&context.template));
    let mut constraints =
        context.constraints.on(base, &pod.traits, charge, NodeBound::Own(room), context.least_envelope);
    constraints.live = Some(Live::default());
    let target = ResourceTarget {
        request: base.container(container).and_then(|spec| spec.resources.requests.memory).unwrap_or_default(),
        least_limit: Some(base.memory_within(container, limit)),
        copies_pods: false,
        limit_needs_evidence: false,
        fits_hpa: false,
        limit_percent: 0,
        // Under Proportional the limit may be far below the declared one, and must not jump back to it.
        raise_only: context.settings().rules(container, Memory).limits != LimitMode::Proportional,
    };
    let targets = [(*container, Memory, target)].into_iter().collect();
    size(&SizingInput {
        pod: base,
        declared,
        targets: &targets,
        settings: context.settings(),
        constraints: &constraints,
    })
}

/// The pod's annotation about its latest resize, with this rescue added.
fn marked(Emergency { pod, container, .. }: &Emergency<'_>, now: Time) -> Resized {
    let mut containers = pod.rescue.as_ref().map(|earlier| earlier.containers.clone()).unwrap_or_default();
    if !containers.iter().any(|name| name == container) {
        containers.push((*container).into());
    }
    let never_resized = Resized { at: pod.created, was_ready: pod.status.is_ready, ..Resized::default() };
    Resized {
        rescue: Some(Box::new(Rescue { containers, at: now })),
        edits: recent_edits(pod, now).cloned().collect(),
        ..pod.resized.as_deref().cloned().unwrap_or(never_resized)
    }
}

/// What the controller learns from a dry run, for which there is no time here.
fn check_cluster(workload: &Workload<'_>, pod: &PodResources) -> Result<(), Note> {
    let features = workload.cluster.features;
    if !features.may_resize() {
        Err(unsupported())
    } else if pod.envelope.is_some() && !features.resizes_envelopes() {
        Err(Reason::EnvelopeNotResizable.because("a pod with pod-level resources can be resized from Kubernetes 1.36"))
    } else if workload.defaulted(pod).containers != pod.containers {
        Err(Reason::LimitRangeWouldInject.because("a LimitRange that is newer than the pod would add its defaults"))
    } else {
        Ok(())
    }
}

/// The bounds on the limit that sizing does not know of.
fn most_allowed(workload: &Workload<'_>, emergency: &Emergency<'_>, pod: &PodResources) -> Option<(Quantity, Note)> {
    let (name, alarm) = (emergency.container, emergency.alarm);
    let allocatable = emergency.pod.node.as_ref().and_then(|node| workload.cluster.nodes.allocatable(node));
    let by_size = allocatable.map(|room| (room.memory, Reason::NodeSize.because("its node has no more memory")));
    let by_room = emergency.node_available.map(|available| {
        (bytes(alarm.used_bytes.saturating_add(available)), Reason::NodeRoom.because("its node has no memory to spare"))
    });
    // A Guaranteed container's request rises with its limit.
    let by_request = (pod.qos() == Qos::Guaranteed).then(|| match Hold::on(workload, name, Memory) {
        Some(_) => (Quantity::ZERO, Reason::HPAHold.because("its request would rise too, and an HPA scales on that")),
        None => {
            (workload.settings.rules(name, Memory).max, Reason::PolicyBound.because("its request is at memory.max"))
        }
    });
    [by_size, by_room, by_request].into_iter().flatten().min()
}

/// The kubelet keeps a new limit waiting for as long as it has no room for a larger request in the same pod.
fn without_pending_requests(pod: &Pod, spec: &PodResources) -> PodResources {
    let mut base = spec.clone();
    for container in &mut base.containers {
        let Some((status, actual)) =
            pod.status.container(&container.name).and_then(|status| Some((status, status.actual?)))
        else {
            continue;
        };
        let granted = |resource| status.allocated[resource].or(actual.requests[resource]);
        if granted(Cpu).is_some() && container.resources.requests.cpu > granted(Cpu) {
            container.resources.requests.cpu = granted(Cpu);
            container.resources.limits.cpu =
                container.resources.limits.cpu.map(|limit| actual.limits.cpu.unwrap_or(limit));
        }
        if granted(Memory).is_some() && spec.qos() != Qos::Guaranteed {
            container.resources.requests.memory = container.resources.requests.memory.min(granted(Memory));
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
