//! Adds up requests and usage by workload and window of time. It reads no clock, and counts no moment twice.
//!
//! Requests are charged at each poll of the pods, for the time since the previous poll. Usage arrives later, so a window
//! stays open for a while after its end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::tenant::{Payer, Tenant};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::index::Name;
use crate::model::meta::Uid;

/// Polls that are further apart than this have missed something.
const LONGEST_POLL_GAP: Span = Span::minutes(1);

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub window: Span,
    /// How long a window stays open for the samples that are about it.
    pub lag: Span,
    /// Two samples that are further apart say nothing about the time between them.
    pub longest_gap: Span,
}

#[derive(Debug)]
pub struct Window {
    pub start: Time,
    pub end: Time,
    pub tallies: BTreeMap<Uid, Tally>,
}

#[derive(Debug)]
pub struct Tally {
    pub payer: Arc<Payer>,
    pub pod_seconds: i64,
    pub container_seconds: i64,
    pub requested: PerResource<f64>,
    pub used: PerResource<f64>,
    /// The container-seconds that `used` is about.
    pub measured: PerResource<i64>,
}

struct Stay {
    tenant: Tenant,
    since: Time,
    /// A pod that has gone is remembered until its last samples have come.
    until: Option<Time>,
    samples: BTreeMap<String, PerResource<Option<Mark>>>,
}

#[derive(Clone, Copy)]
struct Mark {
    stamp: Time,
    counted_until: Time,
}

pub struct Meter {
    timing: Timing,
    counted_until: Time,
    is_counting: bool,
    stays: HashMap<Name, Stay>,
    /// By the multiple of the window's length at or before each one's start.
    open: BTreeMap<Time, Window>,
}

impl Meter {
    /// Nothing before `not_before` is counted, whatever the clock says.
    pub fn new(timing: Timing, not_before: Time) -> Self {
        Self { timing, counted_until: not_before, is_counting: false, stays: HashMap::new(), open: BTreeMap::new() }
    }

    /// Charges the pods of the last poll for the time since then, and returns the windows that are complete.
    pub fn advance(&mut self, now: Time, tenants: Vec<(Name, Tenant)>) -> Vec<Window> {
        if now < self.counted_until {
            return Vec::new();
        }
        let mut complete = if now - self.counted_until > LONGEST_POLL_GAP { self.stop() } else { Vec::new() };
        if self.is_counting {
            self.charge_until(now);
        }
        self.counted_until = now;
        self.is_counting = true;

        self.stays.values_mut().for_each(|stay| stay.until = stay.until.or(Some(now)));
        for (name, tenant) in tenants {
            let new = || Stay { tenant: tenant.clone(), since: now, until: None, samples: BTreeMap::new() };
            let stay = self.stays.entry(name).or_insert_with(new);
            let payer = if tenant.is_orphan && stay.until == Some(now) { &stay.tenant.payer } else { &tenant.payer };
            stay.tenant = Tenant { payer: payer.clone(), ..tenant };
            stay.until = None;
        }
        let Timing { window, lag, .. } = self.timing;
        self.stays.retain(|_, stay| stay.until.is_none_or(|until| now < until + lag));
        complete.extend(self.open.extract_if(.., |slot, _| *slot + window + lag <= now).map(|(_, window)| window));
        complete
    }

    /// Ends every window at the last poll. The next poll starts afresh.
    pub fn stop(&mut self) -> Vec<Window> {
        self.is_counting = false;
        self.stays.clear();
        std::mem::take(&mut self.open).into_values().collect()
    }

    fn charge_until(&mut self, now: Time) {
        for (slot, span) in self.counted_until.slices(now, self.timing.window) {
            let start = self.counted_until.max(slot);
            let window = self.open.entry(slot).or_insert(Window { start, end: start, tallies: BTreeMap::new() });
            window.end = start + span;
            for Stay { tenant, .. } in self.stays.values().filter(|stay| stay.until.is_none()) {
                let tally = window.tallies.entry(tenant.payer.id.uid.clone()).or_insert_with(|| Tally {
                    payer: tenant.payer.clone(),
                    pod_seconds: 0,
                    container_seconds: 0,
                    requested: PerResource::default(),
                    used: PerResource::default(),
                    measured: PerResource::default(),
                });
                tally.pod_seconds += span.0;
                tally.container_seconds += span.0 * tenant.running.len() as i64;
                for resource in Resource::ALL {
                    tally.requested[resource] += tenant.requests[resource] * span.0 as f64;
                }
            }
        }
    }

    /// Takes a container's usage, in cores or bytes, as having held since its previous sample.
    pub fn measure(&mut self, pod: &Name, container: &str, resource: Resource, stamp: Time, usage: f64) {
        // A running container always has some memory, so zero is a source that has not measured it yet.
        let is_valid = (0.0..=Quantity::LARGEST.units()).contains(&usage) && (usage > 0.0 || resource == Resource::Cpu);
        if !is_valid {
            return;
        }
        let Some(stay) = self.stays.get_mut(pod) else { return };
        let mark = &mut stay.samples.entry(container.into()).or_default()[resource];
        if mark.is_some_and(|mark| stamp <= mark.stamp) {
            return;
        }
        // Prometheus goes on giving a slope for a pod that has gone.
        let until = stamp.min(stay.until.unwrap_or(self.counted_until));
        let previous = mark.replace(Mark { stamp, counted_until: until });
        let Some(previous) = previous.filter(|previous| stamp - previous.stamp <= self.timing.longest_gap) else {
            return;
        };
        // The previous sample may be of an earlier run, or of an earlier pod of the same name.
        let starts = stay.tenant.running.iter().filter(|(name, since)| name == container && *since <= stamp);
        let start = starts.map(|(_, since)| *since).fold(previous.counted_until.max(stay.since), Time::max);
        for (slot, span) in start.slices(until, self.timing.window) {
            let window = self.open.get_mut(&slot);
            if let Some(tally) = window.and_then(|window| window.tallies.get_mut(&stay.tenant.payer.id.uid)) {
                tally.used[resource] += usage * span.0 as f64;
                tally.measured[resource] += span.0;
            }
        }
    }
}
