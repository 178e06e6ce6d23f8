//! One reconcile of one workload: the steps, in their order.

use super::actions::{Action, Save, Watch};
use super::advance::{self, Advanced};
use super::cluster_limits::ClusterLimits;
use super::context::Context;
use super::effects::Effects;
use super::gates::Gates;
use super::observed::WorkloadState;
use super::observed::checkpoint::SaveCheckpoint;
use super::rollout::view::RolloutView;
use super::status::findings::Findings;
use super::workload::{self, Workload};
use super::{gone, persist, safety, status};
use crate::base::reason::Note;
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::ObjectId;
use crate::model::workload_size::Unreadable;

#[derive(Debug, Default)]
pub struct Plan {
    pub workload: ObjectId,
    /// The WorkloadSize to store, if it has changed. No action may be taken unless that succeeds.
    pub save: Option<Save>,
    pub checkpoint: Option<SaveCheckpoint>,
    pub actions: Vec<Action>,
    pub events: Vec<Note>,
    pub watch: Watch,
    pub requeue_at: Option<Time>,
    /// Set for a workload at rest. Until then a sample needs no reconcile, unless it shows strain.
    pub resync_at: Option<Time>,
    /// A cluster-wide cap has delayed something.
    pub is_throttled: bool,
    /// A target has moved with the load, which counts against the write budget however urgent it is.
    pub has_followed_load: bool,
    /// Only the WorkloadSize is left of the workload.
    pub is_gone: bool,
}

impl Plan {
    pub fn has_writes(&self) -> bool {
        self.save.is_some() || self.checkpoint.is_some() || !self.actions.is_empty()
    }

    /// About how many API writes the plan leads to, with those of the later stages of a change that it begins.
    pub fn foreseen_writes(&self, cluster: &ClusterState, key: &WorkloadKey) -> usize {
        /// A save and an Event for each of two more stages.
        const FOR_STAGES: usize = 4;
        /// Three calls and an Event.
        const FOR_EACH_POD: usize = 4;
        let mut writes = usize::from(self.save.is_some()) + usize::from(self.checkpoint.is_some()) + self.events.len();
        if self.is_throttled || !self.actions.is_empty() {
            let pods = cluster.namespaces.get(&key.namespace).map_or(0, |namespace| namespace.pods_of(&key.uid).len());
            writes += FOR_STAGES + FOR_EACH_POD * pods;
        }
        writes
    }
}

/// `Ok(None)` means that `key` is not a workload that podfit looks after.
pub fn reconcile(
    cluster: &ClusterState,
    key: &WorkloadKey,
    observed: &mut WorkloadState,
    limits: &mut ClusterLimits,
    now: Time,
) -> Result<Option<Plan>, Unreadable> {
    if cluster.namespaces.get(&key.namespace).is_some_and(|namespace| namespace.outlines > 0) {
        return Ok(None);
    }
    let Some(controller) = workload::controller_of(cluster, key) else {
        return Ok(gone::plan(cluster, key, now).map(|gone| Plan {
            workload: gone.workload,
            save: gone.save,
            actions: Vec::from_iter(gone.removal),
            requeue_at: Some(gone.requeue_at),
            is_gone: true,
            ..Plan::default()
        }));
    };
    let workload = Workload::new(cluster, &key.namespace, &controller, None);
    let Some(workload) = workload.filter(Workload::needs_workload_size) else { return Ok(None) };
    let stored = workload.stored().map_err(Clone::clone)?;
    observed.begin_reconcile(&workload, stored, now);

    let mut effects = Effects::new(now);
    for event in std::mem::take(&mut observed.unrecorded_events) {
        effects.record_event(event);
    }
    let mut ledger = std::mem::take(&mut observed.ledger);
    let (context, mut state) = Context::load(&workload, observed, now, &mut effects);

    let of_groups = context.split();
    let contexts: Vec<&Context<'_>> = context.or_groups(&of_groups);
    let watches = safety::respond(&context, &contexts, &mut state, &mut effects);
    let gates =
        Gates { is_short_of_writes: limits.is_short_of_writes, ..Gates::of(&workload, state.suspension(), now) };
    effects.requeue_at(gates.opens);
    effects.requeue_at(state.next_floor_expiry());
    let (groups, mut pod_actions) = advance::each_group(&contexts, &watches, &gates, &mut state, limits, &mut effects);
    advance::sum_up_state(&context, &of_groups, &mut state, &mut effects);
    let described = status::groups::describe(&context, &of_groups, &groups, &gates, &state);
    let Advanced { target, progress, pods } = advance::together(&context, &of_groups, groups, &state.group);

    let view = RolloutView { context: &context, gates: &gates, group: &state.group, pods: &pods };
    let mut persist = persist::decide(&view, &mut state.persist, limits, &mut effects);

    let mut actions = std::mem::take(&mut pod_actions.actions);
    actions.extend(persist.action.take());
    let is_throttled = pod_actions.is_throttled || persist.is_throttled;
    status::savings::count(&context, &mut ledger);
    let leak = status::leak::find(&context);
    status::leak::announce(&context, leak.as_ref(), &mut effects);
    let findings = Findings { target, progress, pod_actions, persist, groups: described, leak };
    let status = status::build(&view, &state, &findings, &ledger, effects.events());
    let writes = status::writes::choose(&view, status, actions.is_empty() && !is_throttled, &mut effects);

    observed.ledger = ledger;
    observed.end_reconcile(&workload, now);
    Ok(Some(Plan {
        workload: workload.id.clone(),
        save: writes.workload_size,
        checkpoint: writes.checkpoint,
        actions,
        events: effects.events().to_vec(),
        watch: watches.into_iter().reduce(Watch::or).unwrap_or_default(),
        requeue_at: effects.next_reconcile(),
        resync_at: writes.resync_at,
        is_throttled,
        has_followed_load: findings.target.has_followed_load,
        is_gone: false,
    }))
}
