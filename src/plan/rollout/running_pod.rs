//! Sizes one running pod: within the room on its node, and around what the kubelet has refused, what a person has
//! resized by hand, and what a rescue has raised.

use super::{pending, roles};
use crate::api::agent::ALARM_PERCENT;
use crate::api::policy::{Direction, Disruption};
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::MoveState;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{KEYS, PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::node::Room;
use crate::model::pod_resources::{PodResources, Qos};
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::constraints::Charge;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::hold::{Hold, limit_despite_hold};
use crate::plan::nudges::{keeping_nudges, memory_of};
use crate::plan::observed::refusals::{PodRefusals, running_causes};
use crate::plan::pods::{RAISE_WINS_FOR, recent_edits, was_recently_rescued};
use crate::plan::refusal::do_not_disrupt;
use crate::plan::room_on_node::most_requests;
use crate::plan::state::group::GroupState;
use crate::sizing::{Constraints, Live, NodeBound, Sized, SizingInput, size};

pub struct RunningPodSizer<'a> {
    context: &'a Context<'a>,
    group: &'a GroupState,
    pod: &'a ManagedPod<'a>,
    limits: &'a ClusterLimits,
    refusals: &'a PodRefusals,
}

impl<'a> RunningPodSizer<'a> {
    pub fn new(
        context: &'a Context<'a>,
        group: &'a GroupState,
        pod: &'a ManagedPod<'a>,
        limits: &'a ClusterLimits,
    ) -> Self {
        let refusals = context.observed.refusals.of_pod(&pod.pod.uid, refusals_date_from(context, group));
        Self { context, group, pod, limits, refusals }
    }

    /// The pod as near to `targets` as resizes could take it now.
    pub fn size(&self, targets: &Targets) -> Sized {
        let ManagedPod { pod, resources, ref declared } = *self.pod;
        let node_full = running_causes(&self.refusals.node_full, self.context.now);
        let constraints = self.constraints(&node_full);
        let mut notes = Vec::new();
        let targets = targets.filter_map(|name, resource, target| self.adapt(name, resource, target, &mut notes));
        let settings = self.context.settings();
        let input = SizingInput { pod: resources, declared, targets: &targets, settings, constraints: &constraints };
        let mut sized = size(&input);
        if let Some(targets) = keeping_nudges(pod, resources, &sized.resources, &targets) {
            sized = size(&SizingInput { targets: &targets, ..input });
        }
        sized.notes.extend(notes);
        for note in sized.notes.iter_mut().filter(|note| note.reason == Reason::RestartRequired) {
            if self.policy_allows_restarts() {
                *note = do_not_disrupt(pod);
            }
        }
        if is_negligible(resources, &sized) {
            sized.resources = resources.clone();
        }
        // The kubelet's own words say more than podfit's sums.
        if let Some(kubelets_word) = node_full.cpu.or(node_full.memory) {
            for note in sized.notes.iter_mut().filter(|note| note.reason == Reason::NodeRoom) {
                note.clone_from(&kubelets_word);
            }
        }
        sized
    }

    /// What the pod's next resize towards `targets` should ask for.
    pub fn next_resize(&self, targets: &Targets) -> PodResources {
        let whole = self.size(targets).resources;
        let changed = self.pod.resources.differs_in(&whole);
        if changed.cpu && changed.memory && self.refusals.one_resource_at_a_time {
            // CPU goes first, since the kubelet far more often fails memory.
            let cpu_targets = targets.filter_map(|_, resource, target| (resource == Resource::Cpu).then_some(*target));
            let cpu_alone = self.size(&cpu_targets).resources;
            if cpu_alone != *self.pod.resources {
                return cpu_alone;
            }
        }
        whole
    }

    fn constraints(&self, node_full: &PerResource<Option<Note>>) -> Constraints<'a> {
        let (context, now) = (self.context, self.context.now);
        let charge = Charge::Existing(context.workload.template.is_some().then_some(&context.template));
        let (traits, nodes) = (&self.pod.pod.traits, self.node_bound(node_full));
        let mut constraints = context.constraints.on(self.pod.resources, traits, charge, nodes, context.least_envelope);
        let is_envelope_edited = Resource::ALL.iter().any(|resource| self.is_resized_by_hand(None, *resource));
        constraints.live = Some(Live {
            is_envelope_fixed: now < self.refusals.fixed_envelope_until || is_envelope_edited,
            may_restart: (self.policy_allows_restarts() && !self.pod.pod.refuses_disruption)
                || self.is_down_for_its_size(),
            is_unscheduled: self.pod.pod.node.is_none(),
            frozen: running_causes(&self.refusals.frozen, now),
            fixed_limits: running_causes(&self.refusals.fixed_limits, now),
        });
        constraints
    }

    fn policy_allows_restarts(&self) -> bool {
        self.context.settings().disruption >= Disruption::Restart
    }

    /// Whether the containers that a resize would restart are down anyway, and a revert or more memory may be the cure.
    fn is_down_for_its_size(&self) -> bool {
        let is_down = |name: &str| {
            self.pod
                .pod
                .status
                .container(name)
                .is_some_and(|status| status.deaths > 0 && status.running_since.is_none())
        };
        let mut restarting =
            self.pod.resources.long_running().filter(|spec| spec.restarts_on.cpu || spec.restarts_on.memory);
        restarting.all(|spec| is_down(&spec.name))
            && self.group.iter().any(|(name, _, state)| {
                is_down(name) && matches!(state.move_state(), Some(MoveState::Reverted | MoveState::Urgent))
            })
    }

    /// Whether lowering this container's raised limit would only bring the next rescue.
    fn fills_lower_limit(&self, name: &str, target: &ResourceTarget) -> bool {
        let declared = self.pod.declared.enforced_memory_limit(name);
        let Some(lower) = declared.map(|limit| self.pod.declared.memory_within(name, limit)).max(target.least_limit)
        else {
            return false;
        };
        let peak = self.context.signals(self.pod.pod, name).and_then(|signals| signals.peak);
        self.pod.resources.enforced_memory_limit(name) > declared
            && peak.is_some_and(|peak| peak.amount >= lower.scale_down(ALARM_PERCENT as i64, 100))
    }

    /// Whether `target` would give the container more memory on a node that is short of it.
    fn adds_to_memory_pressure(&self, name: &str, target: &ResourceTarget) -> bool {
        let ManagedPod { pod, resources, ref declared } = *self.pod;
        if !pod.node.as_ref().is_some_and(|node| self.context.workload.cluster.nodes.has_memory_pressure(node)) {
            return false;
        }
        let sized = self.context.size_unconstrained(
            resources,
            declared,
            &[(name, Resource::Memory, *target)].into_iter().collect(),
        );
        let (old, new) = (memory_of(resources, name), memory_of(&sized, name));
        new.request > old.request || sized.enforced_memory_limit(name) > resources.enforced_memory_limit(name)
    }

    fn node_bound(&self, node_full: &PerResource<Option<Note>>) -> NodeBound {
        let pod = self.pod.pod;
        let Some(node) = &pod.node else {
            let largest = pod.scheduling.as_ref().map(|pod| self.context.constraints.largest_nodes(&pod.placement));
            return largest.unwrap_or_default();
        };
        let nodes = &self.context.workload.cluster.nodes;
        let most = most_requests(nodes, pod, self.pod.resources, self.limits.promised_on(node));
        NodeBound::Own(Room::from_fn(|resource| match most {
            _ if node_full[resource].is_some() => self.pod.resources.requests()[resource],
            Some(most) => most[resource],
            None => Quantity::UNBOUNDED,
        }))
    }

    /// `container` is `None` for the envelope.
    fn is_resized_by_hand(&self, container: Option<&str>, resource: Resource) -> bool {
        recent_edits(self.pod.pod, self.context.now)
            .any(|edit| edit.container.as_deref() == container && edit.resource == resource)
    }

    /// The workload's target as it applies to this pod. `None` leaves the container as it is.
    fn adapt(
        &self,
        name: &str,
        resource: Resource,
        target: &ResourceTarget,
        notes: &mut Vec<Note>,
    ) -> Option<ResourceTarget> {
        let (pod, resources, now) = (self.pod.pod, self.pod.resources, self.context.now);
        let present = resources.container(name)?.resources.request_limit(resource);
        let state = self.group.get(name, resource);
        if target.copies_pods {
            let limit = limit_despite_hold(state.floors(), resources.qos() == Qos::Guaranteed)?;
            let least_limit = present.limit.max(Some(limit));
            return Some(ResourceTarget { least_limit, ..ResourceTarget::at(present.request?) });
        }

        let mut target = *target;
        // Under an HPA, a request that is not fitted to it moves only for a revert that this pod needs, or for the end of a boost.
        let is_held = matches!(Hold::on(self.context.workload, name, resource), Some(Hold::Hpa(_)));
        let needs_revert = state.revert_for(present, self.pod.was_sized(), now).is_some();
        if is_held && !target.fits_hpa && !needs_revert && pod.active_boost().is_none() {
            target.request = present.request?;
        }
        if resource == Resource::Memory
            && (was_recently_rescued(pod, name, now) || self.fills_lower_limit(name, &target))
            && let Some(limit) = resources.enforced_memory_limit(name)
        {
            target.least_limit = target.least_limit.max(Some(resources.memory_within(name, limit)));
        }
        if let Some(declared) = self.pod.declared.container(name).and_then(|spec| spec.resources.requests[resource])
            && declared < target.request
            && pending::needs_declared_requests(self.context, self.group, self.pod)
        {
            target.request = declared;
            let detail = format!("{} has found no node, so it goes without its increase until it runs", pod.name);
            notes.push(Reason::NodeRoom.because(detail));
        }
        let is_routine = !needs_revert && state.move_state() != Some(MoveState::Urgent);
        if resource == Resource::Memory && is_routine && self.adds_to_memory_pressure(name, &target) {
            notes.push(Reason::NodeMemoryPressure.because("a pod's node is short of memory, so its increase waits"));
            return None;
        }

        let is_decrease = target.request < present.request_or_zero();
        if is_decrease
            && !needs_revert
            && pod.active_boost().is_none()
            && let Some(until) = roles::keeps_cpu_until(self.context, pod)
        {
            let detail = format!("{} is new in its role, and keeps its cpu until {until}", pod.name);
            notes.push(Reason::Cooldown.because(detail));
            return None;
        }
        let is_reverting_increase = state.running_backoff(now).is_some_and(|reverted| !reverted.decrease);
        let may_only_rise = self.context.settings().rules(name, resource).change == Direction::Up
            && !is_reverting_increase
            && pod.active_boost().is_none();
        let is_resized_by_hand = self.is_resized_by_hand(Some(name), resource);
        if is_resized_by_hand {
            target.least_limit = target.least_limit.max(present.limit);
            if is_decrease {
                let detail = format!(
                    "someone has resized {name} in {}, which podfit does not lower for {RAISE_WINS_FOR}",
                    pod.name
                );
                notes.push(Reason::RaisedByUser.because(detail));
            }
        }
        if is_decrease && (is_resized_by_hand || may_only_rise) {
            target.request = present.request_or_zero();
        }
        Some(target)
    }
}

/// A new change forgets a pod's refusals. Where two groups have the same pod, they must agree on when that was.
pub fn refusals_date_from(context: &Context<'_>, group: &GroupState) -> Time {
    if Resource::ALL.into_iter().all(|resource| context.sizes_resource(resource)) {
        return group.change_started();
    }
    let groups = context.workload.stored().ok().flatten().into_iter().flat_map(|status| &status.groups);
    groups.filter_map(|group| Some(group.change.as_ref()?.started_at)).max().unwrap_or_default()
}

/// Room on a busy node or in a quota comes free a little at a time, and each little would otherwise cost a resize.
fn is_negligible(before: &PodResources, after: &Sized) -> bool {
    let is_short_of_room = after.notes.iter().any(|note| note.reason.is_lack_of_room());
    let is_small = |old: Option<Quantity>, new: Option<_>| old <= new && new <= old.map(|old| old.scale_down(105, 100));
    let mut containers = before.containers.iter().zip(&after.resources.containers);
    is_short_of_room
        && containers.all(|(old, new)| KEYS.iter().all(|key| is_small(old.resources[*key], new.resources[*key])))
}
