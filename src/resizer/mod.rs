//! Runs the planner. One task makes every plan, so that the cluster-wide caps and the node ledger need no lock, and
//! jobs carry the plans out side by side. Watches, readings and timers wake it; it never polls.

mod bypass;
mod job;
mod pod;
pub mod policy_status;
mod queue;
mod readings;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::clock;
use crate::cluster::events::Events;
use crate::cluster::{Cluster, watch};
use crate::index::Index;
use crate::model::meta::{ObjectId, Uid};
use crate::model::record::{Record, record_name};
use crate::model::world::{Touched, WorkloadKey};
use crate::plan::budget::{Budget, Caps};
use crate::plan::memory::Memory;
use crate::plan::{Watch, plan};
use crate::reason::Note;
use crate::schedule::Time;
use crate::telemetry::Metrics;
use crate::telemetry::health::Pulse;
use crate::usage::{Reading, Tap, Watchlist};
use job::{Finding, Report};
use queue::{Lane, Queue};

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
    pub cluster: Cluster,
    pub index: Arc<Index>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Tracked {
    memory: Memory,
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
        let name = record_name(workload);
        let is_own = |record: &Record| record.workload == key.uid && record.has_usage();
        let has_usage = index
            .world()
            .namespaces
            .get(&key.namespace)
            .and_then(|own| own.records.get(&name))
            .is_some_and(|record| is_own(record));
        if has_usage {
            index.adjust_record(&key.namespace, &name, Record::lend_usage);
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

struct Resizer {
    context: Context,
    watchlist: Watchlist,
    budget: Budget,
    queue: Queue,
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
    let budget = Budget::new(caps, &index.world(), clock::now());
    let queue = Queue::new(writes_per_second, Instant::now());
    let (workloads, jobs) = Default::default();
    let mut resizer = Resizer { context, watchlist, budget, queue, workloads, jobs, is_stopping: false, backfills };
    resizer.touch(Touched::Everything);
    loop {
        pulse.beat();
        resizer.plan_some();
        let now = Instant::now();
        let has_work = resizer.queue.has_ready(now) && resizer.jobs.len() < PARALLEL_JOBS;
        tokio::select! {
            () = stop.cancelled() => break,
            touched = touches.next() => touched.into_iter().for_each(|touched| resizer.touch(touched)),
            Some(reading) = readings.recv() => {
                resizer.note_freshness(&reading);
                resizer.take(reading);
            }
            Some(ended) = resizer.jobs.join_next() => match ended {
                Ok((key, report)) => resizer.finish(&key, report),
                Err(_) => return,
            },
            () = resizer.queue.next_timer(now) => {}
            _ = beats.tick() => {}
            () = tokio::task::yield_now(), if has_work => {}
        }
        let free_slots = resizer.budget.free_slots(&index.world(), clock::now());
        resizer.queue.release_throttled(free_slots);
    }
    if tokio::time::timeout(SAVE_DEADLINE, resizer.save_all()).await.is_err() {
        tracing::warn!("stopped before all learned usage was saved");
    }
}

async fn catch_up(context: &Context) {
    context.index.warm().await;
    while let Err(error) = watch::refresh_records(&context.cluster, &context.index).await {
        tracing::warn!(%error, "cannot read the WorkloadSizes, so the resizer waits");
        tokio::time::sleep(CATCH_UP_RETRY).await;
    }
}

impl Resizer {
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
        let world = self.context.index.world();
        let namespaces = world.namespaces.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name));
        for (name, inventory) in namespaces {
            let is_opted_in = world.ceiling(name) != crate::api::policy::Mode::Disabled;
            let owners = inventory.owners().filter(|uid| is_opted_in && inventory.workload_of(uid) == *uid);
            let key = |uid: &Uid| WorkloadKey { namespace: name.clone(), uid: uid.clone() };
            owners.for_each(|uid| self.queue.push_to(Lane::Routine, key(uid)));
            for key in inventory.records.values().map(|record| key(&record.workload)) {
                // An earlier leader may have left it in the middle of a change.
                let lane = if self.workloads.contains_key(&key) { Lane::Routine } else { Lane::Prompt };
                self.queue.push_to(lane, key);
            }
        }
    }

    fn plan_some(&mut self) {
        for _ in 0..BATCH {
            let next = (self.jobs.len() < PARALLEL_JOBS).then(|| self.queue.pop(Instant::now())).flatten();
            let Some((key, lane)) = next else { return };
            self.plan_one(key, lane);
        }
    }

    fn plan_one(&mut self, key: WorkloadKey, lane: Lane) {
        let tracked = self.workloads.entry(key.clone()).or_default();
        let bypassed = tracked.judged.find_new(&self.context.index.world(), &key, clock::now());
        self.context.metrics.count_bypassed(bypassed, clock::now());
        let planned = plan(&self.context.index.world(), &key, &mut tracked.memory, &mut self.budget, clock::now());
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
        self.queue.set_timer(&key, plan.wake.map(|wake| Instant::now() + clock::until(wake)));
        if plan.is_throttled {
            self.queue.throttle(key.clone());
        }
        if self.is_stopping {
            plan.actions.clear();
        }
        if plan.save.is_some() || !plan.actions.is_empty() {
            if lane == Lane::Routine {
                let writes = plan.foreseen_writes(&self.context.index.world(), &key);
                self.queue.charge(writes, Instant::now());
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
            self.context.index.adjust_record(&key.namespace, name, |record| {
                if record.workload == key.uid {
                    record.take_back_usage(memory.learned.encode());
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
                    self.queue.hasten_timer(key, Instant::now() + clock::until(deadline))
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
