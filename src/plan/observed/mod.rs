//! What the leader has observed of a workload, and keeps between reconciles: usage, signs of distress, and refusals.
//!
//! Only the learned usage and the ledger are saved. Losing the rest costs a repeated dry run or a restarted timer.

pub mod checkpoint;
mod latest_cpu;
pub mod ledger;
mod membership;
mod recently_sized;
pub mod refusals;
pub mod signals;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::grouping::Grouping;
use super::pods::{RESCUE_LASTS, WorkloadPods, was_recently_rescued};
use super::workload::Workload;
use crate::api::agent::{ALARM_PERCENT, Usage};
use crate::api::policy::Profile;
use crate::api::workload_size::Status;
use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::reason::Note;
use crate::base::resources::{PerResource, RequestLimit, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::meta::Uid;
use crate::model::node::Nodes;
use crate::model::pod::Pod;
use crate::model::pod_status::Phase;
use crate::recommend::{LearnedUsage, Observation, PodKey, demand};
use checkpoint::CheckpointState;
use latest_cpu::LatestCpu;
use ledger::LedgerState;
use membership::Membership;
use recently_sized::RecentlySized;
use refusals::Refusals;
use signals::{ChildKill, Peak, Signals, Streak};

/// CPU is sized by a percentile, so usage a little above the request is by design.
const TOLERATED_PERCENT: PerResource<i64> = PerResource { cpu: 120, memory: 100 };
const HEAVY_THROTTLING: f64 = 0.25;
/// Throttling is not always measured. Usage this close to the limit is taken as heavily throttled.
const NEAR_LIMIT_PERCENT: i64 = 90;
/// A measure of throttling says nothing about samples that are later than this.
const THROTTLING_LASTS: Span = Span::minutes(2);
/// A rate that was read this soon after a boost ended still includes boosted time.
const BOOST_ECHO: Span = Span::seconds(90);

/// The kubelet measures a pod's total at other moments than its containers, so at first it lacks what they have written.
const POD_TOTAL_LAG: Span = Span::seconds(20);

#[derive(Debug, Default)]
pub struct WorkloadState {
    pub learned: LearnedUsage,
    pub checkpoint: CheckpointState,
    /// Why this workload's usage cannot be read at present.
    pub usage_fault: Option<String>,
    /// The workload is scaled to zero, so what its last pod uses says nothing about its needs.
    is_idle: bool,
    /// Its profile is Adaptive.
    follows_load: bool,
    last_samples: HashMap<Uid, ByName<PerResource<Time>>>,
    /// Only with groups.
    membership: Option<Box<Membership>>,
    /// Only under an HPA.
    latest_cpu: Option<Box<LatestCpu>>,
    /// By pod and container. Only for those that have shown any, which most never do.
    pub signals: HashMap<Uid, ByName<Signals>>,
    /// A sample has been above its request or heavily throttled, or has raised the tracker, since this was last cleared.
    pub is_strained: bool,
    pub guardrails: BTreeMap<String, GuardrailReading>,
    pub refusals: Refusals,
    pub recently_sized: Option<Box<RecentlySized>>,
    pub ledger: LedgerState,
    /// How the persist with this id ended.
    pub persist_ended: Option<Box<(String, Result<(), Note>)>>,
    /// What the controller has done that is not in the WorkloadSize's history yet.
    pub unrecorded_events: Vec<Note>,
    /// Saves the learned usage and the ledger at the next reconcile, as before a shutdown.
    pub must_save: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GuardrailReading {
    pub at: Time,
    /// The largest value that the query returned.
    pub value: Result<f64, String>,
}

impl WorkloadState {
    /// Takes up the checkpoint that is stored under the workload's name.
    pub fn load_checkpoint(&mut self, stored: StoredCheckpoint, workload: &Uid, now: Time) {
        if let Some(usage) = self.checkpoint.found(stored, workload, now) {
            self.learned.merge(usage);
        }
    }

    /// Takes up the usage that an earlier release kept in the WorkloadSize itself.
    pub fn load_inline_usage(&mut self, status: &Status) {
        if let Some(usage) = self.checkpoint.found_inline(&status.usage) {
            self.learned.merge(usage);
        }
    }

    /// Takes over from an earlier workload of the same kind and name.
    pub fn inherit(&mut self, earlier: Self) {
        self.learned.merge(earlier.learned);
        self.checkpoint = earlier.checkpoint;
    }

    pub(super) fn begin_reconcile(&mut self, workload: &Workload<'_>, stored: Option<&Status>, now: Time) {
        if let Some(status) = stored {
            self.load_inline_usage(status);
        }
        if workload.workload_size.is_some_and(|stored| stored.workload.uid != workload.id.uid) {
            self.checkpoint.claim();
        }
        if workload.has_new_reset() {
            self.refusals = Refusals::default();
            self.checkpoint.discard();
        }
        // At every reconcile, since an older checkpoint or history can turn up later.
        if let Some(reset_at) = workload.detail.reset_at {
            self.learned.forget_before(reset_at);
        }
        self.refusals.expire_if_changed(&workload.namespace_state.limit_ranges);
        self.is_idle = workload.is_scaled_to_zero();
        self.follows_load = workload.settings.profile == Profile::Adaptive;
        if let Some((old, new)) = stored.and_then(|stored| renamed_container(workload, stored)) {
            self.learned.rename(old, new);
            self.checkpoint.claim();
        }
        if workload.is_scaled_on_utilization() {
            self.latest_cpu.get_or_insert_default();
        } else {
            (self.latest_cpu, self.learned.total_demand) = (None, None);
        }
        let earlier = self.membership.take();
        match Grouping::of(workload, now) {
            Ok(Some(grouping)) => {
                self.learned.keep_groups(grouping.by.to_string(), &grouping.names);
                self.membership = Some(Box::new(Membership::after(earlier.as_deref(), workload, grouping, now)));
            }
            // What keeps the groups from working may pass.
            _ if workload.settings.groups.is_some() => {}
            _ => self.learned.groups = None,
        }
        if workload.has_too_many_containers() {
            self.learned.retain(|_| false);
        }
    }

    /// Forgets the pods and containers that are gone.
    pub(super) fn end_reconcile(&mut self, workload: &Workload<'_>, now: Time) {
        self.recently_sized = RecentlySized::of(workload, now).map(Box::new);
        let active: HashSet<&Uid> = WorkloadPods::of(workload).active().map(|pod| &pod.uid).collect();
        self.last_samples.retain(|uid, _| active.contains(uid));
        self.signals.retain(|uid, _| active.contains(uid));
        self.refusals.retain(|uid| active.contains(uid));
        self.latest_cpu.iter_mut().for_each(|latest| latest.retain(|uid| active.contains(uid)));
        // An HPA also counts the containers that podfit does not size.
        let is_counted = |name: &str| {
            let has_it = |pod: &Pod| pod.status.container(name).is_some();
            self.latest_cpu.is_some() && WorkloadPods::of(workload).active().any(has_it)
        };
        self.learned.retain(|name| workload.sizes_container(name) || is_counted(name));
    }

    /// A guardrail's value, or why it cannot be read, if it has been read since `time`.
    pub fn guardrail_since(&self, name: &str, time: Time) -> Option<&Result<f64, String>> {
        self.guardrails.get(name).filter(|reading| reading.at >= time).map(|reading| &reading.value)
    }

    /// Takes one sample of a container's usage, in cores or bytes. One that was seen before is ignored.
    pub fn observe(&mut self, pod: &Pod, nodes: &Nodes, container: &str, resource: Resource, at: Time, usage: f64) {
        let Some(size) = size_of(pod, container, resource) else { return };
        let last_sample =
            &mut self.last_samples.entry(pod.uid.clone()).or_default().get_or_default(container)[resource];
        if at <= *last_sample {
            return;
        }
        *last_sample = at;
        self.learn(pod, nodes, |learned| learned.pods.observe(&pod.name, at));
        let used = Quantity::from_units(usage);
        if usage.is_finite() {
            let is_above = used > size.request_or_zero().scale_up(TOLERATED_PERCENT[resource], 100);
            self.is_strained |= is_above;
            if is_above || self.signals_of(pod, container).is_some() {
                let signals = self.signals_mut(pod, container);
                signals.above_request[resource] = Streak::extended(signals.above_request[resource], is_above, at);
                if resource == Resource::Cpu {
                    signals.cpu = used;
                }
            }
        }

        let mut needed = usage;
        if resource == Resource::Cpu {
            if pod.active_boost().is_some() || (pod.boost.is_some() && at < pod.sized_at() + BOOST_ECHO) {
                return;
            }
            let (share, measured_at) = self.signals_of(pod, container).copied().unwrap_or_default().throttled_share;
            if at <= measured_at + THROTTLING_LASTS {
                needed = demand(usage, share);
            } else if size.limit.is_some_and(|limit| used >= limit.scale_up(NEAR_LIMIT_PERCENT, 100)) {
                needed = demand(usage, HEAVY_THROTTLING);
            }
            if let Some(latest) = self.latest_cpu.as_mut().filter(|_| !self.is_idle) {
                latest.observe(pod, container, at, needed, &mut self.learned);
            }
        }
        // A sample can arrive late, and be from before a restart.
        let started = Some(pod.started_at(container)).filter(|started| *started <= at).or(Some(pod.created));
        let tracked = (self.follows_load && resource == Resource::Cpu).then(|| self.tracked_cpu(pod, nodes, container));
        self.learn(pod, nodes, |learned| {
            learned.observe_pod(PodKey::of(&pod.name), container, Observation { resource, at, usage: needed, started })
        });
        if let Some([of_all, of_group]) = tracked {
            let now_tracked = self.tracked_cpu(pod, nodes, container);
            self.is_strained |= now_tracked[0] > of_all || now_tracked[1] > of_group;
        }
    }

    /// For all pods, and for this one's group.
    fn tracked_cpu(&self, pod: &Pod, nodes: &Nodes, container: &str) -> [f64; 2] {
        let group = self.membership.as_ref().and_then(|membership| membership.group_of(pod, nodes));
        let of_group = group.map_or(0.0, |name| self.learned.of_group(name, Span(0)).tracked_cpu(container));
        [self.learned.tracked_cpu(container), of_group]
    }

    /// Takes one sample of the memory that the kernel could not reclaim from a container.
    pub fn observe_unreclaimable(&mut self, pod: &Pod, nodes: &Nodes, container: &str, at: Time, bytes: f64) {
        self.learn(pod, nodes, |learned| learned.observe_unreclaimable(container, at, bytes));
        let limit = pod.resources.as_deref().ok().and_then(|resources| resources.enforced_memory_limit(container));
        let used = Quantity::from_units(bytes).min(Quantity::LARGEST);
        let is_near = limit.is_some_and(|limit| used >= limit.scale_down(ALARM_PERCENT as i64, 100));
        if at >= pod.started_at(container) && (is_near || self.signals_of(pod, container).is_some()) {
            let earlier = std::mem::replace(&mut self.signals_mut(pod, container).near_limit, is_near.then_some(used));
            self.is_strained |= is_near && Some(used) > earlier;
        }
    }

    /// Takes one sample of the memory that a pod holds beyond that of its running containers.
    pub fn observe_shared(&mut self, pod: &Pod, nodes: &Nodes, at: Time, bytes: f64) {
        let started = pod.status.containers.iter().filter_map(|container| container.running_since).max();
        if pod.status.phase == Phase::Running && started.is_none_or(|started| started + POD_TOTAL_LAG <= at) {
            self.learn(pod, nodes, |learned| learned.observe_shared(at, bytes));
        }
    }

    /// Adds to what has been learned of the workload and of the pod's group, unless the workload is idle.
    fn learn(&mut self, pod: &Pod, nodes: &Nodes, teach: impl Fn(&mut LearnedUsage)) {
        if !self.is_idle {
            let group = self.membership.as_ref().and_then(|membership| membership.group_of(pod, nodes));
            self.learned.teach(group.map(|name| name.as_str()), teach);
        }
    }

    /// The same for a pod that is gone, whose group is no longer known.
    pub fn learn_from_past_pod(&mut self, teach: impl Fn(&mut LearnedUsage)) {
        if !self.is_idle {
            teach(&mut self.learned);
        }
    }

    /// When the pod came into its present group under `PodLabel`.
    pub fn took_role_at(&self, pod: &Pod) -> Option<Time> {
        self.membership.as_ref()?.took_role_at(pod)
    }

    /// Notes whether usage could be read, and returns whether that has changed. Figures in a cause, such as a port, can
    /// differ at each try, and must not cost a write each time.
    pub fn set_usage_fault(&mut self, fault: Option<&String>) -> bool {
        let words = |cause: &String| cause.replace(|character: char| character.is_ascii_digit(), "");
        let has_changed = self.usage_fault.as_ref().map(words) != fault.map(words);
        if has_changed {
            self.usage_fault = fault.cloned();
        }
        has_changed
    }

    /// Takes the share of recent scheduler periods in which a container was throttled. `None` if it ran in too few.
    pub fn observe_throttling(&mut self, pod: &Pod, container: &str, at: Time, share: Option<f64>) {
        let signals = self.signals_mut(pod, container);
        signals.throttling_read_at = signals.throttling_read_at.max(at);
        let Some(share) = share else { return };
        let is_heavy = share >= HEAVY_THROTTLING;
        signals.throttled = Streak::extended(signals.throttled, is_heavy, at);
        signals.throttled_share = (share, at);
        self.is_strained |= is_heavy;
    }

    /// Takes what the node agent saw of a container. Returns whether that may call for action before the next sample.
    pub fn observe_node(&mut self, pod: &Pod, nodes: &Nodes, container: &str, usage: &Usage, now: Time) -> bool {
        if size_of(pod, container, Resource::Memory).is_none() {
            return false;
        }
        let bytes = |bytes: u64| Quantity::from_units(bytes as f64).min(Quantity::LARGEST);
        let amount = bytes(usage.peak_bytes);
        self.learn(pod, nodes, |learned| {
            learned.observe_peak(container, amount.units(), now - pod.started_at(container))
        });
        self.observe_unreclaimable(pod, nodes, container, now, amount.units());
        self.observe_throttling(pod, container, now, usage.throttled_share);
        let signals = self.signals_mut(pod, container);
        signals.peak = Some(match signals.peak {
            Some(peak) if now < peak.rose_at + RESCUE_LASTS && amount <= peak.rose_to.scale_up(101, 100) => {
                Peak { amount: peak.amount.max(amount), ..peak }
            }
            _ => Peak { amount, rose_at: now, rose_to: amount },
        });
        if let Some(kill) = usage.child_kill {
            let (at, limit) = (now - Span(kill.seconds_ago.into()), kill.limit_bytes.map(bytes));
            let deaths = pod.status.container(container).map_or(0, |status| status.deaths);
            signals.child_kill = Some(ChildKill { at, limit, deaths, total: kill.total });
        }
        usage.child_kill.is_some() || was_recently_rescued(pod, container, now)
    }

    pub fn signals_of(&self, pod: &Pod, container: &str) -> Option<&Signals> {
        self.signals.get(&pod.uid)?.get(container)
    }

    fn signals_mut(&mut self, pod: &Pod, container: &str) -> &mut Signals {
        self.signals.entry(pod.uid.clone()).or_default().get_or_default(container)
    }
}

/// The old and the new name, if the template's only regular container has just changed its name.
fn renamed_container<'a>(workload: &'a Workload<'_>, stored: &'a Status) -> Option<(&'a str, &'a str)> {
    let template = &workload.template.as_ref()?.resources;
    let new = template.sole_container().filter(|name| stored.declared.containers.get(name).is_none())?;
    let mut gone = stored.declared.containers.keys().filter(|name| template.container(name).is_none());
    let old = gone.next()?;
    gone.next().is_none().then_some((old, new))
}

/// `None` unless the pod has a long-running container of that name.
fn size_of(pod: &Pod, name: &str, resource: Resource) -> Option<RequestLimit> {
    let mut containers = pod.resources.as_deref().ok()?.long_running();
    Some(containers.find(|container| container.name == name)?.resources.request_limit(resource))
}
