//! Runs the planner. One task makes every plan, so that the cluster-wide caps and the node ledger need no lock, and
//! jobs carry the plans out side by side. Watches, readings and timers wake it; it never polls.

mod bypass;
mod job;
mod pod;
pub mod policy_status;
mod readings;
mod workqueue;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::base::reason::Note;
use crate::base::schedule::Time;
use crate::clock;
use crate::index::Index;
use crate::k8s::events::Events;
use crate::k8s::{ApiServer, watch};
use crate::model::cluster_state::{Touched, WorkloadKey};
use crate::model::meta::{ObjectId, Uid};
use crate::model::workload_size::{StoredWorkloadSize, workload_size_name};
use crate::plan::budget::{Caps, ClusterLimits};
use crate::plan::memory::WorkloadState;
use crate::plan::{Watch, plan};
use crate::telemetry::Metrics;
use crate::telemetry::health::Pulse;
use crate::usage::{Reading, Tap, Watchlist};
use job::{Finding, Report};
use workqueue::{Lane, WorkQueue};

const PARALLEL_JOBS: usize = 16;
/// Plans made before the loop looks for news again.
const BATCH: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const CATCH_UP_RETRY: Duration = Duration::from_secs(2);
const SAVE_DEADLINE: Duration = Duration::from_secs(15);

/// What jobs need to reach the cluster.
#[derive(Clone)]
pub struct Context {
    pub api_server: ApiServer,
    pub index: Arc<Index>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Tracked {
    memory: WorkloadState,
    /// Jobs in a row that have failed.
    failures: u32,
    /// Why a step of the open persist was refused.
    persist_refusal: Option<Note>,
    is_unreadable: bool,
    judged: bypass::Judged,
    calm_until: Option<Time>,
    /// Whether the backfill has read the record's usage.
    has_history: bool,
    /// The record whose usage is kept only in `memory`.
    lender: Option<String>,
}

impl Tracked {
    /// Call it only after a plan, which has taken up the record's usage.
    fn borrow_usage(&mut self, index: &Index, key: &WorkloadKey, workload: &ObjectId) {
        let name = workload_size_name(workload);
        let is_own =
            |workload_size: &StoredWorkloadSize| workload_size.workload == key.uid && workload_size.has_usage();
        let has_usage = index
            .cluster()
            .namespaces
            .get(&key.namespace)
            .and_then(|own| own.workload_sizes.get(&name))
            .is_some_and(|workload_size| is_own(workload_size));
        if has_usage {
            index.adjust_record(&key.namespace, &name, StoredWorkloadSize::lend_usage);
            self.lender = Some(name);
        }
    }

    /// How soon the samples that have just been taken call for a pass, if they do.
    fn pass_needed(&mut self, now: Time) -> Option<Lane> {
        match (std::mem::take(&mut self.memory.is_strained), self.calm_until) {
            (false, Some(until)) => (until <= now).then_some(Lane::Routine),
            _ => Some(Lane::Prompt),
        }
    }
}

struct Reconciler {
    context: Context,
    watchlist: Watchlist,
    budget: ClusterLimits,
    queue: WorkQueue,
    workloads: HashMap<WorkloadKey, Box<Tracked>>,
    jobs: JoinSet<(WorkloadKey, Report)>,
    is_stopping: bool,
    backfills: bool,
}

/// Returns once it has been told to stop and has saved what it learned, or if a job has panicked.
pub async fn run(
    context: Context,
    caps: Caps,
    writes_per_second: NonZeroU32,
    tap: Tap,
    pulse: Arc<Pulse>,
    stop: CancellationToken,
) {
    let Tap { watchlist, mut readings, backfills } = tap;
    let index = context.index.clone();
    context.metrics.usage_timestamp.set(clock::now().0);
    if stop.run_until_cancelled(catch_up(&context)).await.is_none() {
        return;
    }
    let (touches, mut beats) = (index.touches(), tokio::time::interval(Pulse::INTERVAL));
    let budget = ClusterLimits::new(caps, &index.cluster(), clock::now());
    let queue = WorkQueue::new(writes_per_second, clock::instant());
    let (workloads, jobs) = Default::default();
    let mut reconciler =
        Reconciler { context, watchlist, budget, queue, workloads, jobs, is_stopping: false, backfills };
    reconciler.touch(Touched::Everything);
    loop {
        pulse.beat();
        reconciler.plan_some();
        reconciler.context.metrics.workqueue_depth.set((reconciler.queue.depth() + reconciler.jobs.len()) as i64);
        let now = clock::instant();
        let has_work = reconciler.queue.has_ready(now) && reconciler.jobs.len() < PARALLEL_JOBS;
        tokio::select! {
            () = stop.cancelled() => break,
            touched = touches.next() => touched.into_iter().for_each(|touched| reconciler.touch(touched)),
            Some(reading) = readings.recv() => {
                reconciler.note_freshness(&reading);
                reconciler.take(reading);
            }
            Some(ended) = reconciler.jobs.join_next() => match ended {
                Ok((key, report)) => reconciler.finish(&key, report),
                Err(_) => return,
            },
            () = reconciler.queue.next_timer(now) => {}
            _ = beats.tick() => {}
            () = tokio::task::yield_now(), if has_work => {}
        }
        let free_slots = reconciler.budget.free_slots(&index.cluster(), clock::now());
        reconciler.queue.release_throttled(free_slots);
    }
    if tokio::time::timeout(SAVE_DEADLINE, reconciler.save_all()).await.is_err() {
        tracing::warn!("stopped before all learned usage was saved");
    }
}

async fn catch_up(context: &Context) {
    context.index.synced().await;
    while let Err(error) = watch::refresh_workload_sizes(&context.api_server, &context.index).await {
        tracing::warn!(%error, "cannot read the WorkloadSizes, so the resizer waits");
        tokio::time::sleep(CATCH_UP_RETRY).await;
    }
}

impl Reconciler {
    fn note_freshness(&self, reading: &Reading) {
        let newest = match reading {
            Reading::Samples(samples) => samples.iter().map(|sample| sample.at).max(),
            Reading::Recent(_, Ok(points)) => points.iter().map(|point| point.at).max(),
            _ => None,
        };
        let gauge = &self.context.metrics.usage_timestamp;
        gauge.set(gauge.get().max(newest.unwrap_or_default().min(clock::now()).0));
    }

    fn touch(&mut self, touched: Touched) {
        let only = match touched {
            Touched::Workload(key) => return self.queue.push(key),
            Touched::Namespace(name) => Some(name),
            Touched::Everything | Touched::Structure => None,
        };
        let cluster = self.context.index.cluster();
        let namespaces = cluster.namespaces.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name));
        for (name, namespace_state) in namespaces {
            let is_opted_in = cluster.ceiling(name) != crate::api::policy::Mode::Disabled;
            let owners = namespace_state.owners().filter(|uid| is_opted_in && namespace_state.workload_of(uid) == *uid);
            let key = |uid: &Uid| WorkloadKey { namespace: name.clone(), uid: uid.clone() };
            owners.for_each(|uid| self.queue.push_to(Lane::Routine, key(uid)));
            for key in namespace_state.workload_sizes.values().map(|workload_size| key(&workload_size.workload)) {
                // An earlier leader may have left it in the middle of a change.
                let lane = if self.workloads.contains_key(&key) { Lane::Routine } else { Lane::Prompt };
                self.queue.push_to(lane, key);
            }
        }
    }

    fn plan_some(&mut self) {
        for _ in 0..BATCH {
            let next = (self.jobs.len() < PARALLEL_JOBS).then(|| self.queue.pop(clock::instant())).flatten();
            let Some((key, lane)) = next else { return };
            self.plan_one(key, lane);
        }
    }

    fn plan_one(&mut self, key: WorkloadKey, lane: Lane) {
        let tracked = self.workloads.entry(key.clone()).or_default();
        let bypassed = tracked.judged.find_new(&self.context.index.cluster(), &key, clock::now());
        self.context.metrics.count_bypassed(bypassed, clock::now());
        let planned = plan(&self.context.index.cluster(), &key, &mut tracked.memory, &mut self.budget, clock::now());
        let was_unreadable = std::mem::replace(&mut tracked.is_unreadable, planned.is_err());
        let mut plan = match planned {
            Ok(Some(plan)) => plan,
            Ok(None) => return self.forget(&key),
            Err(cause) if !was_unreadable => return tracing::error!(namespace = &*key.namespace, "{cause}"),
            Err(_) => return,
        };
        tracked.calm_until = plan.calm_until;
        if tracked.has_history || !self.backfills {
            tracked.borrow_usage(&self.context.index, &key, &plan.workload);
        }
        match std::mem::take(&mut plan.watch) {
            watch if watch == Watch::default() => self.watchlist.lock().remove(&key),
            watch => self.watchlist.lock().insert(key.clone(), (plan.workload.name.to_string(), watch)),
        };
        self.queue.set_timer(&key, plan.wake.map(|wake| clock::instant() + clock::until(wake)));
        if plan.is_throttled {
            self.queue.throttle(key.clone());
        }
        if self.is_stopping {
            plan.actions.clear();
        }
        if plan.save.is_some() || !plan.actions.is_empty() {
            if lane == Lane::Routine {
                let writes = plan.foreseen_writes(&self.context.index.cluster(), &key);
                self.queue.charge(writes, clock::instant());
            }
            self.queue.mark_busy(key.clone());
            let context = self.context.clone();
            self.jobs.spawn(async move {
                let report = job::run(&context, &key, plan).await;
                (key, report)
            });
        }
    }

    fn forget(&mut self, key: &WorkloadKey) {
        if let Some(Tracked { lender: Some(name), memory, .. }) = self.workloads.remove(key).as_deref() {
            self.context.index.adjust_record(&key.namespace, name, |workload_size| {
                if workload_size.workload == key.uid {
                    workload_size.take_back_usage(memory.learned.encode());
                }
            });
        }
        self.watchlist.lock().remove(key);
        self.queue.set_timer(key, None);
        self.budget.set_rolling_out(&key.uid, false);
    }

    fn finish(&mut self, key: &WorkloadKey, report: Report) {
        let (now, tracked) = (clock::now(), self.workloads.entry(key.clone()).or_default());
        let memory = &mut tracked.memory;
        self.budget.settle(&key.uid);
        let mut has_news = false;
        for finding in report.findings {
            has_news |= !matches!(finding, Finding::PersistWaits(_));
            match finding {
                Finding::Resized(resize) => memory.refusals.resized(&resize, now),
                Finding::Refused(resize, refusal) => memory.refusals.refused(&resize, refusal, now),
                Finding::Evicted(why) => {
                    memory.refusals.disrupted(now);
                    memory.deeds.push(why);
                }
                Finding::RestartRefused(why) => memory.refusals.disruption_refused(why, now),
                Finding::EvictionRefused(why) => {
                    memory.refusals.disruption_refused(why, now);
                    self.budget.refund_eviction();
                }
                Finding::PersistStepRefused(why) => tracked.persist_refusal = Some(why),
                Finding::PersistWaits(deadline) => {
                    self.queue.hasten_timer(key, clock::instant() + clock::until(deadline))
                }
                Finding::PersistEnded(id, outcome) => {
                    let refusal = tracked.persist_refusal.take();
                    memory.persist_ended = Some((id, outcome.map_err(|why| refusal.unwrap_or(why))));
                }
            }
        }
        tracked.failures = if report.has_failed { tracked.failures.saturating_add(1) } else { 0 };
        let pause = report.has_failed.then(|| LONGEST_RETRY.min(FIRST_RETRY * (1 << tracked.failures.min(10))));
        self.queue.mark_idle(key, pause);
        if has_news {
            self.queue.push(key.clone());
        }
    }

    /// Lets running jobs end, then stores every workload's learned usage.
    async fn save_all(&mut self) {
        self.is_stopping = true;
        while let Some(Ok((key, report))) = self.jobs.join_next().await {
            self.finish(&key, report);
        }
        for key in self.workloads.keys().cloned().collect::<Vec<_>>() {
            self.workloads.entry(key.clone()).or_default().memory.must_save = true;
            self.plan_one(key, Lane::Prompt);
            if self.jobs.len() >= PARALLEL_JOBS {
                self.jobs.join_next().await;
            }
        }
        while self.jobs.join_next().await.is_some() {}
    }
}
