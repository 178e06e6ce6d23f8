//! Where each running pod stands: what it should have, and what keeps it from that.

use std::sync::Arc;

use super::roles;
use super::running_pod::{RunningPodSizer, refusals_date_from};
use crate::api::workload_size::Backoff;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;
use crate::base::sharer::Sharer;
use crate::model::pod::Pod;
use crate::model::pod_resources::{PodResources, Qos};
use crate::model::pod_status::{Phase, START_UP};
use crate::plan::cluster_limits::ClusterLimits;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::pods::{RAISE_WINS_FOR, RESCUE_LASTS, recent_edits};
use crate::plan::refusal::unsupported;
use crate::plan::state::group::GroupState;
use crate::sizing::Sized;

pub struct PodPlans<'a> {
    /// They stay in their groups' lists, since joining those would copy the plan of every pod.
    by_group: Vec<Vec<PodPlan<'a>>>,
    order: Vec<Place>,
    /// A new pod at the target.
    pub new_pod: Option<Sized>,
}

/// Where a plan is in `by_group`.
#[derive(Clone, Copy)]
struct Place {
    group: u32,
    position: u32,
}

impl Place {
    fn of_each(group: usize, plans: &[PodPlan<'_>]) -> impl Iterator<Item = Self> + use<> {
        (0..plans.len() as u32).map(move |position| Self { group: group as u32, position })
    }

    fn find<T>(self, by_group: &[Vec<T>]) -> &T {
        &by_group[self.group as usize][self.position as usize]
    }
}

/// A reconcile has one for every pod, so what pods have in common is shared, and what most lack is boxed.
pub struct PodPlan<'a> {
    pub managed: &'a ManagedPod<'a>,
    pub pod: &'a Pod,
    /// What its spec says now.
    pub resources: &'a PodResources,
    /// The pod as near to the target as resizes could take it now.
    pub at_target: Arc<Sized>,
    /// Why the pod cannot be resized at all.
    pub blocked_by: Option<Box<Note>>,
    /// Why its status does not match its spec.
    pub pending: Option<Box<Note>>,
    /// No attempt to cancel a resize, or to write annotations alone, has been refused lately.
    pub may_tidy: bool,
    /// It is Guaranteed, and its replacement would not be.
    is_relaxed_when_replaced: bool,
    /// When the first thing that limits its resizes ends.
    pub retry_at: Option<Time>,
}

impl<'a> PodPlans<'a> {
    pub fn new(context: &'a Context<'a>, group: &GroupState, limits: &ClusterLimits) -> Self {
        let (targets, mut sizes) = (group.targets(), Sharer::default());
        let plans = context.managed_pods.iter().map(|managed| {
            let ManagedPod { pod, resources, .. } = *managed;
            let at_target = if pod.is_skipped {
                Sized { resources: resources.clone(), notes: Vec::new() }
            } else {
                RunningPodSizer::new(context, group, managed, limits).size(&targets)
            };
            let refusals = context.observed.refusals.of_pod(&pod.uid, refusals_date_from(context, group));
            let limits_end_at = (refusals.ends())
                .chain(context.observed.refusals.of_pods_like(resources).map(|backoff| backoff.retry_at))
                .chain(recent_edits(pod, context.now).map(|edit| edit.at + RAISE_WINS_FOR))
                .chain(pod.rescue.as_ref().map(|rescue| rescue.at + RESCUE_LASTS))
                .chain(roles::keeps_cpu_until(context, pod));
            PodPlan {
                managed,
                pod,
                resources,
                at_target: sizes.share(at_target),
                blocked_by: blocked_by(context, pod, resources).map(Box::new),
                pending: pod.unfinished_resize().map(Box::new),
                may_tidy: refusals.no_tidying_until <= context.now,
                is_relaxed_when_replaced: resources.qos() == Qos::Guaranteed
                    && context.settings().relaxes(&managed.declared),
                retry_at: limits_end_at.filter(|end| *end > context.now).min(),
            }
        });
        let plans: Vec<PodPlan<'a>> = plans.collect();
        let order = Place::of_each(0, &plans).collect();
        Self { by_group: vec![plans], order, new_pod: context.size_new_pod(&targets) }
    }

    /// Those of all groups. Of two plans for one pod, the one that is further from done stands for both.
    pub fn joined(groups: Vec<Self>, new_pod: Option<Sized>) -> Self {
        let mut order = Vec::with_capacity(groups.iter().map(Self::count).sum());
        let by_group: Vec<Vec<PodPlan<'a>>> = groups.into_iter().flat_map(|group| group.by_group).collect();
        for (group, plans) in by_group.iter().enumerate() {
            order.extend(Place::of_each(group, plans));
        }
        order.sort_unstable_by_key(|place| {
            let plan = place.find(&by_group);
            (plan.pod.created, &plan.pod.name, plan.is_at_target(), plan.shortfall().is_none(), place.group)
        });
        order.dedup_by_key(|place| &place.find(&by_group).pod.uid);
        Self { by_group, order, new_pod }
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &PodPlan<'a>> + Clone {
        self.order.iter().map(|place| place.find(&self.by_group))
    }

    pub fn count(&self) -> usize {
        self.order.len()
    }

    /// Whether the kubelet has yet to confirm a resize that podfit made.
    pub fn is_any_resizing(&self) -> bool {
        self.iter().any(|plan| plan.pod.is_resizing())
    }
}

fn blocked_by(context: &Context<'_>, pod: &Pod, resources: &PodResources) -> Option<Note> {
    let cluster = context.workload.cluster;
    if !cluster.features.may_resize() {
        return Some(unsupported());
    }
    if cluster.nodes.runs_on_windows(pod) {
        return Some(Reason::ResizeUnsupported.because("Windows pods cannot be resized; new pods are sized"));
    }
    let mut refusals = context.observed.refusals.of_pods_like(resources);
    refusals.find(|backoff| backoff.is_running(context.now)).map(Backoff::cause)
}

impl PodPlan<'_> {
    /// Whether no resize would bring it any nearer to the target.
    pub fn is_at_target(&self) -> bool {
        self.at_target.resources == *self.resources
    }

    pub fn needs_resize(&self) -> bool {
        self.blocked_by.is_none() && !self.is_at_target()
    }

    /// What keeps this pod, unlike a new one, from the target.
    pub fn shortfall(&self) -> Option<&Note> {
        if self.blocked_by.is_some() && !self.is_at_target() {
            return self.blocked_by.as_deref();
        }
        self.at_target.notes.iter().find(|note| match note.reason {
            Reason::QosWouldChange => self.resources.qos() == Qos::BestEffort || self.is_relaxed_when_replaced,
            Reason::LimitCap
            | Reason::MaxLimit
            | Reason::LimitRange
            | Reason::Quota
            | Reason::NodeSize
            | Reason::EnvelopeFull
            | Reason::LimitNeedsEvidence
            | Reason::HeapFollowsLimit
            | Reason::FeedsEnvironment
            | Reason::RuntimeMinimum
            | Reason::WholeCores => false,
            _ => true,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.pod.status.is_ready
    }

    pub fn is_scheduled(&self) -> bool {
        self.pod.node.is_some() || self.pod.status.phase == Phase::Running
    }

    /// The kubelet is still starting the pod. A resize waits for that.
    pub fn is_starting(&self) -> bool {
        self.is_scheduled()
            && self.pod.status.phase == Phase::Pending
            && self.pod.status.containers.iter().all(|container| container.deaths == 0)
    }

    /// Why the pod does not work, if it has had its time to.
    pub fn failure(&self, is_batch: bool, now: Time) -> Option<Note> {
        let (pod, status) = (self.pod, &self.pod.status);
        if status.is_ready {
            return None;
        }
        if let Some(crashing) = status.containers.iter().find(|container| container.deaths > 1 && container.died_young)
        {
            return Some(
                Reason::PodFailing
                    .because(format!("{} in {} keeps dying soon after it starts", crashing.name, pod.name)),
            );
        }
        let is_overdue = !is_batch && self.counts_as_failing_at().is_some_and(|at| at <= now);
        is_overdue.then(|| Reason::PodFailing.because(format!("{} has not been Ready for over {START_UP}", pod.name)))
    }

    pub fn counts_as_failing_at(&self) -> Option<Time> {
        let status = &self.pod.status;
        status.readiness_changed.filter(|_| !status.is_ready && self.is_scheduled()).map(|at| at + START_UP)
    }

    pub fn is_boosted(&self) -> bool {
        self.pod.active_boost().is_some()
    }
}
