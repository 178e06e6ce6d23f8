//! The backoffs after refused and stuck resizes. Each lasts for as long as its cause is likely to, and stops as little
//! as explains the refusal.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;

use crate::api::workload_size::Backoff;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::limit_range::LimitRange;
use crate::model::meta::Uid;
use crate::model::pod_resources::PodResources;
use crate::plan::actions::Resize;
use crate::plan::refusal::{LONGEST_BACKOFF, Refusal};

/// Until the cache shows the pod that was just disrupted, the next one could look safe to take.
const DISRUPTION_GAP: Span = Span::seconds(5);

static NO_REFUSALS: LazyLock<PodRefusals> = LazyLock::new(PodRefusals::default);

#[derive(Debug, Default)]
pub struct Refusals {
    all_pods: Option<Box<Backoff>>,
    pods_with_envelopes: Option<Box<Backoff>>,
    /// Delays the next restart or eviction.
    pub disruptions: Option<Box<Backoff>>,
    /// When podfit last evicted one of the pods.
    pub evicted_at: Option<Time>,
    pods: HashMap<Uid, PodRefusals>,
    /// The LimitRanges under which those pods were refused.
    limit_ranges: BTreeMap<String, LimitRange>,
}

#[derive(Clone, Debug, Default)]
pub struct PodRefusals {
    /// The change that was refused. A later one may fare better.
    change: Time,
    /// Each failure of the pod doubles the next backoff, whatever that stops.
    latest: Option<Backoff>,
    /// A resize is all or nothing. Once one of both CPU and memory has failed, each is tried alone.
    pub one_resource_at_a_time: bool,
    /// The kubelet has failed a new request and limit together, so the request is tried without the limit.
    pub fixed_limits: PerResource<Option<Backoff>>,
    /// The resource is not changed at all.
    pub frozen: PerResource<Option<Backoff>>,
    /// The kubelet has found no room where podfit sees some, so the request must not grow.
    pub node_full: PerResource<Option<Backoff>>,
    pub fixed_envelope_until: Time,
    /// Delays the patches that freezing a resource would not stop: cancelling a resize, and annotations alone.
    pub no_tidying_until: Time,
}

/// The causes of those of `backoffs` that are still running.
pub fn running_causes(backoffs: &PerResource<Option<Backoff>>, now: Time) -> PerResource<Option<Note>> {
    PerResource::from_fn(|resource| {
        backoffs[resource].as_ref().filter(|backoff| backoff.is_running(now)).map(Backoff::cause)
    })
}

impl Refusals {
    pub fn of_pod(&self, uid: &str, change: Time) -> &PodRefusals {
        self.pods.get(uid).filter(|refusals| refusals.change == change).unwrap_or(&NO_REFUSALS)
    }

    /// The backoffs that are about no one pod, and that apply to one with these resources.
    pub fn of_pods_like(&self, pod: &PodResources) -> impl Iterator<Item = &Backoff> {
        let for_envelope = if pod.envelope.is_some() { self.pods_with_envelopes.as_deref() } else { None };
        self.all_pods.as_deref().into_iter().chain(for_envelope)
    }

    /// Someone who has changed a LimitRange should not have to wait for a backoff that it caused.
    pub(super) fn expire_if_changed(&mut self, limit_ranges: &BTreeMap<String, LimitRange>) {
        if self.limit_ranges != *limit_ranges {
            self.limit_ranges.clone_from(limit_ranges);
            self.pods.clear();
        }
    }

    pub(super) fn retain(&mut self, is_active: impl Fn(&Uid) -> bool) {
        self.pods.retain(|uid, _| is_active(uid));
    }

    fn entry(&mut self, resize: &Resize) -> &mut PodRefusals {
        let entry = self.pods.entry(resize.uid.clone()).or_default();
        if entry.change != resize.change {
            *entry = PodRefusals { change: resize.change, ..PodRefusals::default() };
        }
        entry
    }

    /// The API server has taken `resize`.
    pub fn resized(&mut self, resize: &Resize, now: Time) {
        if resize.disrupts {
            self.disrupted(now);
        }
        let Some(cause) = &resize.stuck else { return };
        let entry = self.entry(resize);
        // A node that cannot change envelopes may say so only by calling the resize infeasible.
        if cause.reason == Reason::ResizeInfeasible
            && !resize.node_resizes_envelopes
            && resize.before.envelope != resize.after.envelope
            && entry.fixed_envelope_until <= now
        {
            entry.fixed_envelope_until = now + LONGEST_BACKOFF;
            return;
        }
        if entry.split_resources(resize) {
            return;
        }
        for resource in Resource::ALL.into_iter().filter(|resource| resize.resources()[*resource]) {
            entry.back_off_after_stuck(resize, resource, cause, now);
        }
    }

    pub fn refused(&mut self, resize: &Resize, refusal: Refusal, now: Time) {
        match refusal {
            Refusal::AllPods(cause, wait) => self.all_pods = Some(Box::new(Backoff::until(&cause, now + wait))),
            Refusal::Envelopes(cause) => {
                self.pods_with_envelopes = Some(Box::new(Backoff::until(&cause, now + Span::hours(1))))
            }
            _ if resize.stuck.is_some() || resize.before == resize.after => {
                self.entry(resize).no_tidying_until = now + Span::minutes(10);
            }
            Refusal::FixedEnvelope if resize.before.envelope != resize.after.envelope => {
                self.entry(resize).fixed_envelope_until = now + Span::hours(1);
            }
            Refusal::FixedEnvelope => {
                let cause = Reason::ResizeUnsupported.because("the pod's node lacks a feature that the resize needs");
                self.entry(resize).freeze(resize.resources(), &cause, Span::hours(1), now);
            }
            Refusal::ThisPod(cause, first_wait) => {
                let entry = self.entry(resize);
                if !entry.split_resources(resize) {
                    entry.freeze(resize.resources(), &cause, first_wait, now);
                }
            }
        }
    }

    pub fn evicted(&mut self, now: Time) {
        self.evicted_at = Some(now);
        self.disrupted(now);
    }

    fn disrupted(&mut self, now: Time) {
        let cause = Reason::ResizeInProgress.because("pods are restarted or evicted one at a time");
        self.disruptions = Some(Box::new(Backoff::until(&cause, now + DISRUPTION_GAP)));
    }

    pub fn disruption_refused(&mut self, cause: Note, now: Time) {
        let wait = if cause.reason == Reason::DisruptionBudget { Span::seconds(10) } else { Span::minutes(10) };
        self.disruptions = Some(Box::new(Backoff::until(&cause, now + wait)));
    }
}

impl PodRefusals {
    /// When each of its backoffs ends.
    pub fn ends(&self) -> impl Iterator<Item = Time> {
        let all = [&self.fixed_limits, &self.frozen, &self.node_full];
        let backoffs = all.into_iter().flat_map(|backoffs| [&backoffs.cpu, &backoffs.memory]).flatten();
        backoffs.map(|backoff| backoff.retry_at).chain([self.fixed_envelope_until, self.no_tidying_until])
    }

    /// A failed resize of both resources does not tell which was at fault, so from now on each is tried alone. Returns
    /// whether that is new, in which case neither needs a backoff yet.
    fn split_resources(&mut self, failed: &Resize) -> bool {
        let changed = failed.resources();
        let is_new = changed.cpu && changed.memory && !self.one_resource_at_a_time;
        self.one_resource_at_a_time |= is_new;
        is_new
    }

    /// `cancel` is the resize that has just cancelled a stuck one of `resource`.
    fn back_off_after_stuck(&mut self, cancel: &Resize, resource: Resource, cause: &Note, now: Time) {
        let had_grown = cancel.before.requests()[resource] > cancel.after.requests()[resource];
        let had_request_and_limit =
            Side::ALL.iter().all(|side| cancel.before.differs_at(&cancel.after, (resource, *side)));
        let was_limit_fixed = self.fixed_limits[resource].as_ref().is_some_and(|backoff| backoff.is_running(now));
        match cause.reason {
            Reason::ResizeInfeasible if had_grown => {
                self.node_full[resource] = self.next_backoff(cause, Span::hours(1), now)
            }
            Reason::ResizeDeferred if had_grown => {
                self.node_full[resource] = self.next_backoff(cause, Span::minutes(10), now)
            }
            // The kubelet sets no memory limit below what is in use, and counts page cache as used.
            _ if had_request_and_limit && !was_limit_fixed => {
                self.fixed_limits[resource] = self.next_backoff(cause, Span::minutes(30), now);
            }
            Reason::ResizeError => self.frozen[resource] = self.next_backoff(cause, Span::minutes(10), now),
            // Swap and the static CPU and memory managers make decreases infeasible too.
            _ => self.frozen[resource] = self.next_backoff(cause, Span::minutes(30), now),
        }
    }

    fn next_backoff(&mut self, cause: &Note, first_wait: Span, now: Time) -> Option<Backoff> {
        self.latest = Some(Backoff::after(self.latest.as_ref(), cause, first_wait, LONGEST_BACKOFF, now));
        self.latest.clone()
    }

    fn freeze(&mut self, resources: PerResource<bool>, cause: &Note, first_wait: Span, now: Time) {
        let backoff = self.next_backoff(cause, first_wait, now);
        for resource in Resource::ALL.into_iter().filter(|resource| resources[*resource]) {
            self.frozen[resource].clone_from(&backoff);
        }
    }
}
