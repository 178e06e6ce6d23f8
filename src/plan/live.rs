//! Where each running pod stands: what it should have, and what keeps it from that.

use super::baseline::{RAISE_HOLDS, declared_pod};
use super::budget::ClusterLimits;
use super::pass::Pass;
use super::refresh::keeping_nudges;
use super::refusal::{Hold, PodRefusals, unsupported};
use super::rescue::as_before_rescue;
use super::rescued;
use super::room::{Room, Standing};
use crate::api::policy::{Change, Disruption};
use crate::api::size::{ResourceTarget, Targets};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{KEYS, PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::node;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::pod_status::Phase;
use crate::sizing::{Job, Live, NodeBound, Sized, size};

pub struct Fleet<'a> {
    pub room: Room<'a>,
    /// The active pods that podfit understands, oldest first.
    pub members: Vec<Member<'a>>,
    /// What keeps podfit from the others.
    pub faults: Vec<Note>,
    /// A new pod at the target.
    pub new_pod: Option<Sized>,
}

pub struct Member<'a> {
    pub pod: &'a Pod,
    pub resources: &'a PodResources,
    pub declared: PodResources,
    /// The pod as near to the target as a resize could take it now.
    pub at_target: Sized,
    /// Why the pod cannot be resized at all.
    pub bar: Option<Note>,
    /// Why its status does not match its spec.
    pub pending: Option<Note>,
    /// No attempt to take a resize back, or to write annotations alone, has been refused lately.
    pub may_tidy: bool,
    /// When the earliest of its refusals is worth another try.
    pub retry_at: Option<Time>,
}

impl Member<'_> {
    pub fn needs_resize(&self) -> bool {
        self.bar.is_none() && self.at_target.resources != *self.resources
    }

    /// What keeps this pod, unlike a new one, from the target.
    pub fn shortfall(&self) -> Option<&Note> {
        let is_live_only = |note: &&Note| match note.reason {
            Reason::QosWouldChange => self.resources.qos() == Qos::BestEffort,
            Reason::LimitCap
            | Reason::MaxLimit
            | Reason::LimitRange
            | Reason::Quota
            | Reason::NodeSize
            | Reason::EnvelopeFull
            | Reason::WholeCores => false,
            _ => true,
        };
        let barred = self.bar.as_ref().filter(|_| self.at_target.resources != *self.resources);
        barred.or_else(|| self.at_target.notes.iter().find(is_live_only))
    }

    pub fn is_scheduled(&self) -> bool {
        self.pod.node.is_some() || self.pod.status.phase == Phase::Running
    }

    /// The kubelet is still starting the pod. A resize waits for that.
    pub fn is_starting(&self) -> bool {
        self.is_scheduled()
            && self.pod.status.phase == Phase::Pending
            && self.pod.status.containers.iter().all(|own| own.deaths == 0)
    }

    pub fn is_boosted(&self) -> bool {
        self.pod.active_boost().is_some()
    }
}

pub fn assess<'a>(pass: &Pass<'a>, budget: &ClusterLimits) -> Fleet<'a> {
    let subject = pass.subject;
    let mut fleet = Fleet { room: Room::of(subject), members: Vec::new(), faults: Vec::new(), new_pod: None };
    fleet.new_pod = fleet.size_new_pod(pass, &pass.status.target);
    // A skipped pod is exempt, except that podfit still undoes what it has done there.
    for pod in pass.pods.iter().filter(|pod| pod.is_active() && (!pod.is_skipped || pod.declared.is_some())) {
        let resources = match pod.resources.as_deref() {
            Ok(resources) => resources,
            Err(fault) => {
                fleet.faults.push(fault.clone());
                continue;
            }
        };
        let refusals = pass.memory.refusals.of_pod(&pod.uid, pass.change_started());
        let holds = refusals.into_iter().flat_map(PodRefusals::holds).chain(shared_holds(pass, resources).flatten());
        let edits = pod.edits.iter().map(|edit| edit.at + RAISE_HOLDS);
        let ends = holds
            .map(|hold| hold.until)
            .chain(refusals.iter().flat_map(|own| [own.fixed_envelope_until, own.no_tidying_until]))
            .chain(edits)
            .chain(pod.rescue.as_ref().map(|rescue| rescue.at + rescued::HOLDS));
        let mut member = Member {
            pod,
            resources,
            declared: as_before_rescue(
                subject,
                pod,
                declared_pod(subject, &pass.status, resources, pod.declared.as_deref()),
            ),
            at_target: Sized { resources: resources.clone(), notes: Vec::new() },
            bar: bar(pass, pod, resources),
            may_tidy: refusals.is_none_or(|own| own.no_tidying_until <= pass.now),
            pending: pod.unfinished_resize(),
            retry_at: ends.filter(|end| *end > pass.now).min(),
        };
        if !pod.is_skipped {
            member.at_target = fleet.resize(pass, &member, &pass.status.target, budget);
        }
        fleet.members.push(member);
    }
    fleet
}

fn shared_holds<'a>(pass: &Pass<'a>, resources: &PodResources) -> impl Iterator<Item = &'a Option<Hold>> {
    let refusals = &pass.memory.refusals;
    [&refusals.all_pods].into_iter().chain(resources.envelope.map(|_| &refusals.envelopes))
}

fn bar(pass: &Pass<'_>, pod: &Pod, resources: &PodResources) -> Option<Note> {
    if !pass.subject.cluster.features.may_resize() {
        Some(unsupported())
    } else if pass.subject.cluster.nodes.runs_on_windows(pod) {
        Some(Reason::ResizeUnsupported.because("Windows pods cannot be resized; new pods are sized"))
    } else {
        shared_holds(pass, resources).flatten().find(|hold| pass.now < hold.until).map(|hold| hold.note.clone())
    }
}

impl Fleet<'_> {
    /// What the webhook would make of the template.
    pub fn size_new_pod(&self, pass: &Pass<'_>, targets: &Targets) -> Option<Sized> {
        let subject = pass.subject;
        let template = subject.template.as_ref()?;
        let declared = declared_pod(subject, &pass.status, &pass.template, None);
        let nodes = self.room.largest_nodes(&template.placement);
        let constraints = self.room.constraints(&pass.template, &template.traits, Standing::Template, nodes);
        Some(size(&Job {
            pod: &pass.template,
            declared: &declared,
            targets,
            settings: &subject.settings,
            constraints: &constraints,
        }))
    }

    /// What the pod's next resize towards `aims` should ask for.
    pub fn next_step(
        &self,
        pass: &Pass<'_>,
        member: &Member<'_>,
        targets: &Targets,
        budget: &ClusterLimits,
    ) -> PodResources {
        let whole = self.resize(pass, member, targets, budget).resources;
        let (changed, refusals) =
            (member.resources.differs_in(&whole), pass.memory.refusals.of_pod(&member.pod.uid, pass.change_started()));
        if changed.cpu && changed.memory && refusals.is_some_and(|own| own.one_resource_at_a_time) {
            // CPU goes first, since the kubelet far more often fails memory.
            let cpu_aims = targets.filter_map(|_, resource, aim| (resource == Resource::Cpu).then_some(*aim));
            let cpu_alone = self.resize(pass, member, &cpu_aims, budget).resources;
            if cpu_alone != *member.resources {
                return cpu_alone;
            }
        }
        whole
    }

    /// A running pod moved towards `aims`, within the room that is left on its node.
    pub fn resize(&self, pass: &Pass<'_>, member: &Member<'_>, targets: &Targets, budget: &ClusterLimits) -> Sized {
        let (subject, pod) = (pass.subject, member.pod);
        let refusals = pass.memory.refusals.of_pod(&pod.uid, pass.change_started());
        let in_force = |holds: fn(&PodRefusals) -> &PerResource<Option<Hold>>| {
            PerResource::from_fn(|resource| Hold::note_at(holds(refusals?)[resource].as_ref(), pass.now).cloned())
        };
        let node_full = in_force(|own| &own.node_full);
        let nodes = match (&pod.node, &pod.scheduling) {
            (Some(name), _) => {
                let (free, own, promised) =
                    (subject.cluster.nodes.free(name), pod.footprint(), budget.promised_on(name));
                NodeBound::Own(node::Room::from_fn(|resource| match free {
                    _ if node_full[resource].is_some() => member.resources.requests()[resource],
                    Some(free) => own[resource] + (free[resource] - promised[resource]),
                    None => Quantity::UNBOUNDED,
                }))
            }
            (None, Some(scheduling)) => self.room.largest_nodes(&scheduling.placement),
            (None, None) => NodeBound::Unknown,
        };
        let is_edited = |container: Option<&str>, resource: Resource| {
            pod.edits.iter().any(|edit| {
                edit.container.as_deref() == container && edit.resource == resource && pass.now < edit.at + RAISE_HOLDS
            })
        };
        let mut constraints = self.room.constraints(member.resources, &pod.traits, Standing::Existing, nodes);
        constraints.live = Some(Live {
            is_envelope_fixed: refusals.is_some_and(|own| pass.now < own.fixed_envelope_until)
                || Resource::ALL.iter().any(|resource| is_edited(None, *resource)),
            may_restart: subject.settings.disruption >= Disruption::Restart,
            frozen: in_force(|own| &own.frozen),
            fixed_limits: in_force(|own| &own.fixed_limits),
        });

        let mut respected = Vec::new();
        let targets = targets.filter_map(|name, resource, aim| {
            let own = member.resources.container(name)?.resources.request_limit(resource);
            if aim.held {
                let least_limit =
                    pass.oom_floor(name, resource)?.limit.filter(|_| member.resources.qos() != Qos::Guaranteed)?;
                return Some(ResourceTarget {
                    least_limit: own.limit.max(Some(least_limit)),
                    ..ResourceTarget::at(own.request?)
                });
            }
            let is_rescued = rescued::held_until(pod, name).is_some_and(|until| pass.now < until);
            let kept =
                member.resources.enforced_memory_limit(name).filter(|_| is_rescued && resource == Resource::Memory);
            let kept = kept.map(|limit| member.resources.memory_within(name, limit));
            let aim = &ResourceTarget { least_limit: aim.least_limit.max(kept), ..*aim };
            let is_undo = pass
                .status
                .setbacks
                .get(name, resource)
                .is_some_and(|setback| !setback.decrease && pass.now < setback.backoff.retry_at);
            let is_one_way =
                subject.settings.rules(name, resource).change == Change::Up && !is_undo && !member.is_boosted();
            let request = aim.request.max(own.request_or_zero());
            if is_edited(Some(name), resource) {
                let detail = format!(
                    "someone has resized {name} in {}, which podfit does not lower for {RAISE_HOLDS}",
                    pod.name
                );
                respected.extend((request > aim.request).then(|| Reason::RaisedByUser.because(detail)));
                Some(ResourceTarget { request, least_limit: aim.least_limit.max(own.limit), ..*aim })
            } else {
                Some(if is_one_way { ResourceTarget { request, ..*aim } } else { *aim })
            }
        });
        let job = Job {
            pod: member.resources,
            declared: &member.declared,
            targets: &targets,
            settings: &subject.settings,
            constraints: &constraints,
        };
        let mut sized = size(&job);
        if let Some(targets) = keeping_nudges(member, &targets, &sized.resources) {
            sized = size(&Job { targets: &targets, ..job });
        }
        sized.notes.extend(respected);
        if is_crumb(member.resources, &sized) {
            sized.resources = member.resources.clone();
        }
        if let Some(why) = node_full.cpu.or(node_full.memory) {
            sized
                .notes
                .iter_mut()
                .filter(|note| note.reason == Reason::NodeRoom)
                .for_each(|note| note.clone_from(&why));
        }
        sized
    }
}

/// Room on a busy node or in a quota comes free in crumbs, and each would otherwise cost a resize.
fn is_crumb(before: &PodResources, after: &Sized) -> bool {
    let is_short_of_room = after.notes.iter().any(|note| matches!(note.reason, Reason::NodeRoom | Reason::Quota));
    let is_small = |old: Option<Quantity>, new: Option<_>| old <= new && new <= old.map(|old| old.scale_down(105, 100));
    let mut pairs = before.containers.iter().zip(&after.resources.containers);
    is_short_of_room
        && pairs.all(|(old, new)| KEYS.iter().all(|key| is_small(old.resources[*key], new.resources[*key])))
}
