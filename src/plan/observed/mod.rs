//! What the leader has observed of a workload, and keeps between reconciles: usage, signs of distress, and refusals.
//!
//! Only the learned usage and the ledger are saved. Losing the rest costs a repeated dry run or a restarted timer.

pub mod checkpoint;
pub mod ledger;
pub mod refusals;
pub mod signals;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::pods::{RESCUE_LASTS, WorkloadPods, was_recently_rescued};
use super::workload::Workload;
use crate::api::agent::Usage;
use crate::api::workload_size::Status;
use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::reason::Note;
use crate::base::resources::{PerResource, RequestLimit, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::model::workload_size::Unreadable;
use crate::recommend::{LearnedUsage, Observation, demand};
use checkpoint::CheckpointState;
use ledger::LedgerState;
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

#[derive(Debug, Default)]
pub struct WorkloadState {
    pub learned: LearnedUsage,
    pub checkpoint: CheckpointState,
    /// Why this workload's usage cannot be read at present.
    pub usage_fault: Option<String>,
    /// The workload is scaled to zero, so what its last pod uses says nothing about its needs.
    is_idle: bool,
    last_samples: HashMap<Uid, ByName<PerResource<Time>>>,
    /// By pod and container. Only for those that have shown any, which most never do.
    pub signals: HashMap<Uid, ByName<Signals>>,
    /// A sample has been above its request, or heavily throttled, since this was last cleared.
    pub is_strained: bool,
    pub guardrails: BTreeMap<String, GuardrailReading>,
    pub refusals: Refusals,
    pub ledger: LedgerState,
    /// How the persist with this id ended.
    pub persist_ended: Option<(String, Result<(), Note>)>,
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
    pub fn load_inline_usage(&mut self, status: &Status) -> Result<(), Unreadable> {
        if status.usage.is_empty() {
            return Ok(());
        }
        let usage = LearnedUsage::decode(&status.usage).map_err(Unreadable::inline_usage)?;
        if self.checkpoint.found_inline(&status.usage) {
            self.learned.merge(usage);
        }
        Ok(())
    }

    pub(super) fn begin_reconcile(
        &mut self,
        workload: &Workload<'_>,
        stored: Option<&Status>,
    ) -> Result<(), Unreadable> {
        if let Some(status) = stored {
            self.load_inline_usage(status)?;
        }
        self.refusals.expire_if_changed(&workload.namespace_state.limit_ranges);
        self.is_idle = workload.is_scaled_to_zero();
        Ok(())
    }

    /// Forgets the pods and containers that are gone.
    pub(super) fn end_reconcile(&mut self, workload: &Workload<'_>) {
        let active: HashSet<&Uid> = WorkloadPods::of(workload).active().map(|pod| &pod.uid).collect();
        self.last_samples.retain(|uid, _| active.contains(uid));
        self.signals.retain(|uid, _| active.contains(uid));
        self.refusals.retain(|uid| active.contains(uid));
        self.learned.retain(|name| workload.sizes_container(name));
    }

    /// A guardrail's value, or why it cannot be read, if it has been read since `time`.
    pub fn guardrail_since(&self, name: &str, time: Time) -> Option<&Result<f64, String>> {
        self.guardrails.get(name).filter(|reading| reading.at >= time).map(|reading| &reading.value)
    }

    /// Takes one sample of a container's usage, in cores or bytes. One that was seen before is ignored.
    pub fn observe(&mut self, pod: &Pod, container: &str, resource: Resource, at: Time, usage: f64) {
        let Some(size) = size_of(pod, container, resource) else { return };
        let last_sample =
            &mut self.last_samples.entry(pod.uid.clone()).or_default().get_or_default(container)[resource];
        if at <= *last_sample {
            return;
        }
        *last_sample = at;
        let used = Quantity::from_units(usage);
        if usage.is_finite() {
            let is_above = used > size.request_or_zero().scale_up(TOLERATED_PERCENT[resource], 100);
            self.is_strained |= is_above;
            if is_above || self.signals_of(pod, container).is_some() {
                let streak = &mut self.signals_mut(pod, container).above_request[resource];
                *streak = Streak::extended(*streak, is_above, at);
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
        }
        self.learn(container, Observation { resource, at, usage: needed, started: Some(pod.created) });
    }

    /// Takes a sample that says nothing about how a running pod is doing.
    pub fn learn(&mut self, container: &str, observation: Observation) {
        if !self.is_idle {
            self.learned.observe(container, observation);
        }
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

    /// Takes the share of recent scheduler periods in which a container was throttled.
    pub fn observe_throttling(&mut self, pod: &Pod, container: &str, at: Time, share: f64) {
        let is_heavy = share >= HEAVY_THROTTLING;
        let signals = self.signals_mut(pod, container);
        signals.throttled = Streak::extended(signals.throttled, is_heavy, at);
        signals.throttled_share = (share, at);
        self.is_strained |= is_heavy;
    }

    /// Takes what the node agent saw of a container. Returns whether that may call for action before the next sample.
    pub fn observe_node(&mut self, pod: &Pod, container: &str, usage: &Usage, now: Time) -> bool {
        if size_of(pod, container, Resource::Memory).is_none() {
            return false;
        }
        let bytes = |bytes: u64| Quantity::from_units(bytes as f64).min(Quantity::LARGEST);
        let amount = bytes(usage.peak_bytes);
        if !self.is_idle {
            self.learned.observe_peak(container, amount.units(), now - pod.created);
        }
        if let Some(share) = usage.throttled_share {
            self.observe_throttling(pod, container, now, share);
        }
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

/// `None` unless the pod has a long-running container of that name.
fn size_of(pod: &Pod, name: &str, resource: Resource) -> Option<RequestLimit> {
    let mut containers = pod.resources.as_deref().ok()?.long_running();
    Some(containers.find(|container| container.name == name)?.resources.request_limit(resource))
}
