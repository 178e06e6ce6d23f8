//! Takes workloads from the work queue, plans each, starts an execution for its writes, and takes in what the execution found.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::task::JoinSet;

use super::bypass;
use super::context::Context;
use super::execution::{self, Report};
use super::pod::Finding;
use super::stale_gauges::StaleGauges;
use super::workers::{WORKERS, Workers};
use super::workqueue::{Lane, WorkQueue};
use crate::api::policy::Mode;
use crate::base::reason::Note;
use crate::base::schedule::Time;
use crate::clock;
use crate::k8s::checkpoints::Saved;
use crate::k8s::persist::Standing;
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::cluster_state::{Touched, WorkloadKey};
use crate::model::meta::Uid;
use crate::model::workload_size::workload_size_name;
use crate::plan::actions::Watch;
use crate::plan::cluster_limits::{Caps, ClusterLimits};
use crate::plan::observed::WorkloadState;
use crate::plan::reconcile::{Plan, reconcile};
use crate::telemetry::Figures;
use crate::usage::Watchlist;

/// Reconciles made before the loop checks its watches and timers again.
const BATCH: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub struct Reconciler {
    pub context: Context,
    pub queue: WorkQueue,
    pub workloads: HashMap<WorkloadKey, Box<Tracked>>,
    pub executions: JoinSet<(WorkloadKey, Report)>,
    pub stale_gauges: StaleGauges,
    watchlist: Watchlist,
    limits: ClusterLimits,
    workers: Workers,
    is_stopping: bool,
}

/// What the controller keeps for one workload.
#[derive(Default)]
pub struct Tracked {
    pub state: WorkloadState,
    /// Jobs in a row that have failed.
    failures: u32,
    /// Why a step of the open persist was refused.
    persist_refusal: Option<Box<Note>>,
    is_unreadable: bool,
    has_been_reconciled: bool,
    judged: bypass::Judged,
    resync_at: Option<Time>,
}

impl Tracked {
    /// How soon the samples that have just been taken call for a reconcile, if they do.
    pub fn lane_after_samples(&mut self, now: Time) -> Option<Lane> {
        let is_strained = std::mem::take(&mut self.state.is_strained);
        match self.resync_at {
            Some(resync_at) if !is_strained => (resync_at <= now).then_some(Lane::Routine),
            _ => Some(Lane::Prompt),
        }
    }
}

impl Reconciler {
    pub fn new(context: Context, caps: Caps, writes_per_second: NonZeroU32, watchlist: Watchlist) -> Self {
        let limits = ClusterLimits::new(caps, &context.index.cluster(), clock::now());
        Self {
            context,
            queue: WorkQueue::new(writes_per_second, clock::instant()),
            workloads: HashMap::default(),
            executions: JoinSet::new(),
            stale_gauges: StaleGauges::default(),
            watchlist,
            limits,
            workers: Workers::default(),
            is_stopping: false,
        }
    }

    pub fn load_checkpoint(&mut self, checkpoint: StoredCheckpoint) {
        let key = checkpoint.key();
        // One that nothing else names would never be reconciled, and so never be forgotten.
        if self.is_known(&key) {
            self.workloads.entry(key.clone()).or_default().state.load_checkpoint(checkpoint, &key.uid, clock::now());
        }
    }

    fn is_known(&self, key: &WorkloadKey) -> bool {
        self.context.index.cluster().namespaces.get(&key.namespace).is_some_and(|namespace| {
            namespace.controller(&key.uid).is_some()
                || namespace.reference_to(&key.uid).is_some()
                || namespace.workload_size_naming(&key.uid).is_some()
        })
    }

    pub fn has_work(&self, now: Instant) -> bool {
        !self.workers.are_all_busy() && self.queue.has_ready(now, |namespace| self.workers.has_one_for(namespace))
    }

    /// Queues the workloads that a change in the cluster may bear on.
    pub fn touch(&mut self, touched: Touched) {
        let only = match touched {
            Touched::Workload(key) => return self.queue.push(key),
            Touched::Namespace(name) => Some(name),
            Touched::Everything | Touched::Structure => None,
        };
        let cluster = self.context.index.cluster();
        let namespaces = cluster.namespaces.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name));
        for (name, namespace) in namespaces {
            let key_of = |uid: &Uid| WorkloadKey { namespace: name.clone(), uid: uid.clone() };
            if cluster.namespace_mode(name) != Mode::Disabled {
                for uid in namespace.owners().filter(|uid| namespace.workload_of(uid) == *uid) {
                    self.queue.push_to(Lane::Routine, key_of(uid));
                }
            }
            for key in namespace.workload_sizes.values().map(|workload_size| key_of(&workload_size.workload.uid)) {
                // An earlier leader may have left it in the middle of a change.
                let is_new = self.workloads.get(&key).is_none_or(|tracked| !tracked.has_been_reconciled);
                self.queue.push_to(if is_new { Lane::Prompt } else { Lane::Routine }, key);
            }
        }
    }

    pub fn release_throttled(&mut self) {
        let free_slots = self.limits.free_slots(&self.context.index.cluster(), clock::now());
        self.queue.release_throttled(free_slots);
    }

    pub fn reconcile_some(&mut self) {
        for _ in 0..BATCH {
            if self.workers.are_all_busy() {
                return;
            }
            let has_worker = |namespace: &str| self.workers.has_one_for(namespace);
            let Some((key, lane)) = self.queue.pop(clock::instant(), has_worker) else { return };
            self.reconcile_one(key, lane);
        }
    }

    pub fn refresh_some_gauges(&mut self) {
        let (cluster, now) = (self.context.index.cluster(), clock::now());
        for key in self.stale_gauges.take_batch() {
            let figures = self.workloads.get(&key).and_then(|tracked| Figures::of(&cluster, &key, &tracked.state, now));
            self.context.metrics.workloads.set(key, figures);
        }
    }

    /// Hands a workload what was learned of an earlier one with its kind and name.
    fn inherit(&mut self, key: &WorkloadKey) -> Option<()> {
        let cluster = self.context.index.cluster();
        let namespace = cluster.namespaces.get(&key.namespace)?;
        let id = &namespace.controller(&key.uid)?.id;
        let stored = namespace.workload_sizes.get(&workload_size_name(id))?;
        if stored.workload.uid == key.uid || !stored.belongs_to(id) {
            return None;
        }
        let earlier_key = WorkloadKey { uid: stored.workload.uid.clone(), ..key.clone() };
        let earlier = self.workloads.remove(&earlier_key)?;
        self.context.metrics.workloads.set(earlier_key, None);
        self.workloads.entry(key.clone()).or_default().state.inherit(earlier.state);
        Some(())
    }

    fn reconcile_one(&mut self, key: WorkloadKey, lane: Lane) {
        self.inherit(&key);
        if self.context.metrics.workloads.are_on() {
            self.stale_gauges.add(&key);
        }
        let (index, now) = (&self.context.index, clock::now());
        let tracked = self.workloads.entry(key.clone()).or_default();
        let bypassed = tracked.judged.find_new(&index.cluster(), &key, now);
        self.context.metrics.count_bypassed(bypassed, now);
        self.limits.is_short_of_writes = lane == Lane::Prompt && self.queue.is_short_of_writes(clock::instant());
        let planned = reconcile(&index.cluster(), &key, &mut tracked.state, &mut self.limits, now);
        tracked.has_been_reconciled = true;
        let was_unreadable = std::mem::replace(&mut tracked.is_unreadable, planned.is_err());
        match planned {
            Ok(Some(plan)) => {
                tracked.resync_at = plan.resync_at;
                self.start(key, lane, plan);
            }
            Ok(None) => self.forget(&key),
            Err(cause) if !was_unreadable => tracing::error!(namespace = &*key.namespace, "{cause}"),
            Err(_) => {}
        }
    }

    fn start(&mut self, key: WorkloadKey, lane: Lane, mut plan: Plan) {
        if plan.is_gone {
            self.limits.set_rolling_out(&key, false);
        }
        if plan.watch == Watch::default() {
            self.watchlist.lock().remove(&key);
        } else {
            self.watchlist.lock().insert(key.clone(), (plan.workload.name.to_string(), plan.watch.clone()));
        }
        self.queue.set_timer(&key, plan.requeue_at.map(|time| clock::instant() + clock::until(time)));
        if plan.is_throttled {
            self.queue.throttle(key.clone());
        }
        if self.is_stopping {
            plan.actions.clear();
        }
        if !plan.has_writes() {
            return;
        }
        if lane == Lane::Routine || plan.has_followed_load {
            let writes = plan.foreseen_writes(&self.context.index.cluster(), &key);
            self.queue.charge(&key.namespace, writes.try_into().unwrap_or(u32::MAX), clock::instant());
        }
        self.queue.mark_busy(key.clone());
        self.workers.take(&key.namespace);
        let context = self.context.clone();
        self.executions.spawn(async move {
            let report = execution::run(&context, &key, plan).await;
            (key, report)
        });
    }

    fn forget(&mut self, key: &WorkloadKey) {
        // A workload that exists may come back, as when its namespace has been listed, and needs its usage then.
        let has_usage = self.workloads.get(key).is_some_and(|tracked| tracked.state.learned.newest().is_some());
        if !has_usage || !self.is_known(key) {
            self.workloads.remove(key);
        }
        self.watchlist.lock().remove(key);
        self.queue.set_timer(key, None);
        self.limits.set_rolling_out(key, false);
    }

    pub fn finish(&mut self, key: &WorkloadKey, report: Report) {
        let (now, tracked) = (clock::now(), self.workloads.entry(key.clone()).or_default());
        let state = &mut tracked.state;
        self.limits.settle(key);
        self.workers.give_back(&key.namespace);
        let mut needs_reconcile = !report.pods.is_empty() || !report.persist_refusals.is_empty();
        for finding in report.pods {
            match finding {
                Finding::Resized(resize) => state.refusals.resized(&resize, now),
                Finding::Refused(resize, refusal) => state.refusals.refused(&resize, refusal, now),
                Finding::Evicted(why) => {
                    state.refusals.evicted(now);
                    state.unrecorded_events.push(why);
                }
                Finding::RestartRefused(why) => state.refusals.disruption_refused(why, now),
                Finding::EvictionRefused(why) => {
                    state.refusals.disruption_refused(why, now);
                    self.limits.refund_eviction(&key.namespace);
                }
            }
        }
        if let Some(refusal) = report.persist_refusals.into_iter().next_back() {
            tracked.persist_refusal = Some(Box::new(refusal));
        }
        match report.persist {
            Some((_, Standing::Waits(deadline))) => {
                self.queue.hasten_timer(key, clock::instant() + clock::until(deadline))
            }
            Some((id, Standing::Ended(outcome))) => {
                let refusal = tracked.persist_refusal.take();
                state.persist_ended =
                    Some(Box::new((id, outcome.map_err(|why| refusal.map_or(why, |refusal| *refusal)))));
                needs_reconcile = true;
            }
            None => {}
        }
        if let Some((save, outcome)) = report.checkpoint {
            match outcome {
                Some(Saved::Stored(resource_version)) => state.checkpoint.saved(&save, resource_version),
                Some(Saved::Conflict(stored)) => state.load_checkpoint(stored, &key.uid, now),
                Some(Saved::Gone) => state.checkpoint.deleted(),
                None => state.checkpoint.save_failed(now),
            }
            self.queue.push_to(Lane::Routine, key.clone());
        }
        tracked.failures = if report.has_failed { tracked.failures.saturating_add(1) } else { 0 };
        let pause = report.has_failed.then(|| LONGEST_RETRY.min(FIRST_RETRY * (1 << tracked.failures.min(10))));
        self.queue.mark_idle(key, pause.map(clock::jittered));
        if needs_reconcile {
            self.queue.push(key.clone());
        }
    }

    /// Lets running executions end, then stores every workload's learned usage and ledger.
    pub async fn save_all(&mut self) {
        self.is_stopping = true;
        while let Some(Ok((key, report))) = self.executions.join_next().await {
            self.finish(&key, report);
        }
        for key in self.workloads.keys().cloned().collect::<Vec<_>>() {
            self.workloads.entry(key.clone()).or_default().state.must_save = true;
            self.reconcile_one(key, Lane::Prompt);
            if self.executions.len() >= WORKERS {
                self.executions.join_next().await;
            }
        }
        while self.executions.join_next().await.is_some() {}
    }
}
