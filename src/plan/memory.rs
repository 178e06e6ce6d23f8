//! What the resizer remembers about a workload between passes. Only the learned usage and the ledger are saved;
//! losing the rest costs a repeated dry run or a restarted timer.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::refusal::Refusals;
use super::rescued;
use super::savings::Books;
use crate::api::agent::Usage;
use crate::api::workload_size::Status;
use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::reason::Note;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::recommend::{LearnedUsage, Observation, demand};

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
    /// Whether `learned` has taken up the saved usage. Samples from before that would be overwritten.
    is_restored: bool,
    /// Why this workload's usage cannot be read at present.
    pub usage_fault: Option<String>,
    /// The workload is scaled to zero, so what its last pod uses says nothing about its needs.
    pub is_idle: bool,
    last_samples: HashMap<Uid, ByName<PerResource<Time>>>,
    /// Only for containers that have shown any, which most never do.
    pub signals: HashMap<Uid, ByName<Signals>>,
    /// A sample has been above its request, or heavily throttled, since this was last cleared.
    pub is_strained: bool,
    pub guardrails: BTreeMap<String, GuardrailReading>,
    pub refusals: Refusals,
    pub books: Books,
    /// How the persist with this id ended.
    pub persist_ended: Option<(String, Result<(), Note>)>,
    /// What the resizer has done that belongs in the history.
    pub deeds: Vec<Note>,
    /// Saves the learned usage at the next pass, as before a shutdown.
    pub must_save: bool,
}

/// Signs of distress in one container.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Signals {
    /// The latest share of throttled periods, and its time.
    throttled_share: (f64, Time),
    pub above_request: PerResource<Option<Streak>>,
    pub throttled: Option<Streak>,
    pub peak: Option<Peak>,
    pub child_kill: Option<ChildKill>,
}

/// The most memory that the node agent has seen a container use lately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peak {
    pub amount: Quantity,
    /// When it last rose by more than a trifle, and to what. A slow leak adds up from there.
    pub rose_at: Time,
    rose_to: Quantity,
}

/// The latest OOM kill that a container outlived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChildKill {
    pub at: Time,
    pub limit: Option<Quantity>,
    /// The container's deaths so far, and the kills in its present life. Together they name this one.
    pub deaths: u32,
    pub total: u64,
}

/// The first and the latest of an unbroken run of bad samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Streak {
    pub since: Time,
    pub until: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GuardrailReading {
    pub at: Time,
    /// The largest value that the query returned.
    pub value: Result<f64, String>,
}

fn extend(streak: Option<Streak>, is_bad: bool, at: Time) -> Option<Streak> {
    is_bad.then(|| Streak { since: streak.map_or(at, |streak| streak.since), until: at })
}

impl WorkloadState {
    /// Takes up the saved usage, once.
    pub fn restore(&mut self, stored: Option<&Status>) -> Result<(), String> {
        if !self.is_restored {
            let usage = stored.map_or("", |status| &status.usage);
            self.learned =
                LearnedUsage::decode(usage).map_err(|cause| format!("the WorkloadSize cannot be read: {cause}"))?;
            self.is_restored = true;
        }
        Ok(())
    }

    /// Takes one sample of a container's usage, in cores or bytes. One that was seen before is ignored.
    pub fn observe(&mut self, pod: &Pod, container: &str, resource: Resource, at: Time, usage: f64) {
        let Some(own) = pod
            .resources
            .as_deref()
            .ok()
            .and_then(|resources| resources.long_running().find(|own| own.name == container))
        else {
            return;
        };
        let last_sample =
            &mut self.last_samples.entry(pod.uid.clone()).or_default().get_or_default(container)[resource];
        if !self.is_restored || at <= *last_sample {
            return;
        }
        *last_sample = at;
        let (pair, used) = (own.resources.request_limit(resource), Quantity::from_units(usage));
        let is_above = usage.is_finite() && used > pair.request_or_zero().scale_up(TOLERATED_PERCENT[resource], 100);
        self.is_strained |= is_above;
        let mut signals = match is_above {
            true => Some(self.signals.entry(pod.uid.clone()).or_default().get_or_default(container)),
            false => self.signals.get_mut(&pod.uid).and_then(|signals| signals.get_mut(container)),
        };
        if let Some(signals) = signals.as_mut().filter(|_| usage.is_finite()) {
            signals.above_request[resource] = extend(signals.above_request[resource], is_above, at);
        }
        let usage = match (resource, signals.map(|signals| signals.throttled_share).unwrap_or_default()) {
            (Resource::Memory, _) => usage,
            (_, (share, measured_at)) if at <= measured_at + THROTTLING_LASTS => demand(usage, share),
            _ if pair.limit.is_some_and(|limit| used >= limit.scale_up(NEAR_LIMIT_PERCENT, 100)) => {
                demand(usage, HEAVY_THROTTLING)
            }
            _ => usage,
        };

        let is_boosted = pod.active_boost().is_some() || (pod.boost.is_some() && at < pod.sized_at() + BOOST_ECHO);
        if resource == Resource::Memory || !is_boosted {
            self.learn(container, Observation { resource, at, usage, started: Some(pod.created) });
        }
    }

    /// Takes a sample that says nothing about how a running pod is doing.
    pub fn learn(&mut self, container: &str, observation: Observation) {
        if self.is_restored && !self.is_idle {
            self.learned.observe(container, observation);
        }
    }

    /// Notes whether usage could be read, and returns whether that is news. Figures in a cause, such as a port, can
    /// differ at each try, and must not cost a write each time.
    pub fn set_usage_fault(&mut self, fault: Option<&String>) -> bool {
        let words = |cause: &String| cause.replace(|c: char| c.is_ascii_digit(), "");
        let is_news = self.usage_fault.as_ref().map(words) != fault.map(words);
        if is_news {
            self.usage_fault = fault.cloned();
        }
        is_news
    }

    /// Takes the share of recent scheduler periods in which a container was throttled.
    pub fn observe_throttling(&mut self, pod: &Pod, container: &str, at: Time, share: f64) {
        let signals = self.signals.entry(pod.uid.clone()).or_default().get_or_default(container);
        signals.throttled = extend(signals.throttled, share >= HEAVY_THROTTLING, at);
        signals.throttled_share = (share, at);
        self.is_strained |= signals.throttled.is_some();
    }

    /// Takes what the node agent saw of a container. Returns whether that may call for action before the next sample.
    pub fn observe_node(&mut self, pod: &Pod, container: &str, usage: &Usage, now: Time) -> bool {
        if !pod.resources.as_deref().is_ok_and(|resources| resources.long_running().any(|own| own.name == container)) {
            return false;
        }
        let bytes = |bytes: u64| Quantity::from_units(bytes as f64).min(Quantity::LARGEST);
        let amount = bytes(usage.peak_bytes);
        if self.is_restored && !self.is_idle {
            self.learned.observe_peak(container, amount.units(), now - pod.created);
        }
        if let Some(share) = usage.throttled_share {
            self.observe_throttling(pod, container, now, share);
        }
        let signals = self.signals.entry(pod.uid.clone()).or_default().get_or_default(container);
        let earlier = signals.peak.filter(|peak| now < peak.rose_at + rescued::HOLDS);
        let standing = earlier.filter(|peak| amount <= peak.rose_to.scale_up(101, 100));
        signals.peak = Some(match standing {
            Some(peak) => Peak { amount: peak.amount.max(amount), ..peak },
            None => Peak { amount, rose_at: now, rose_to: amount },
        });
        if let Some(kill) = usage.child_kill {
            let (at, limit) = (now - Span(kill.seconds_ago.into()), kill.limit_bytes.map(bytes));
            let deaths = pod.status.container(container).map_or(0, |status| status.deaths);
            signals.child_kill = Some(ChildKill { at, limit, deaths, total: kill.total });
        }
        usage.child_kill.is_some() || rescued::held_until(pod, container).is_some_and(|until| now < until)
    }

    pub fn forget_all_but(&mut self, pods: &[&Pod], is_sized: impl Fn(&str) -> bool) {
        let active: std::collections::HashSet<&Uid> =
            pods.iter().filter(|pod| pod.is_active()).map(|pod| &pod.uid).collect();
        self.last_samples.retain(|uid, _| active.contains(uid));
        self.signals.retain(|uid, _| active.contains(uid));
        self.refusals.retain(|uid| active.contains(uid));
        self.learned.retain(is_sized);
    }
}
