//! Tells apart the ways in which a resize or an eviction can be refused, and remembers each for as long as it is
//! likely to hold.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Resize;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::model::limit_range::LimitRange;
use crate::model::meta::Uid;

const LONGEST_BACKOFF: Span = Span::hours(6);
/// Until the cache shows the pod that was just disrupted, the next one could look safe to take.
const DISRUPTION_GAP: Span = Span::seconds(5);

/// The API server's answer to a call that it did not carry out.
#[derive(Clone, Debug, Default)]
pub struct Denial {
    pub code: u16,
    pub message: String,
    /// Whether the answer names the object. A 404 that does not is about the subresource.
    pub names_object: bool,
    pub causes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No pod of this workload can be resized.
    AllPods(Note, Span),
    /// No pod with an envelope can be resized.
    Envelopes(Note),
    /// The pod's node takes changes to containers only.
    FixedEnvelope,
    /// Some part of this pod's resize was refused.
    ThisPod(Note, Span),
}

impl Refusal {
    /// `None` for a pod that has changed or gone, and for a fault of the moment. Neither is remembered.
    pub fn of(denial: &Denial) -> Option<Self> {
        let says = |words: &str| denial.message.contains(words);
        let has_cause = |cause: &str| denial.causes.iter().any(|own| own == cause);
        let quoted = |reason: Reason| reason.because(denial.message.chars().take(400).collect::<String>());
        Some(match denial.code {
            404 if denial.names_object => return None,
            422 if says("metadata.uid") => return None,
            422 if says("pods with pod-level resources") => Self::Envelopes(
                Reason::EnvelopeNotResizable
                    .because("this cluster cannot resize pods with pod-level resources; new pods are sized"),
            ),
            404 | 405 => Self::AllPods(unsupported(), Span::minutes(10)),
            422 if says("may not change fields other than") => Self::AllPods(unsupported(), Span::minutes(10)),
            403 if says("requires features") => Self::FixedEnvelope,
            403 if has_cause("NodeCapacity") => Self::ThisPod(quoted(Reason::ResizeInfeasible), Span::hours(1)),
            403 if has_cause("UnsupportedPlatform") => {
                Self::ThisPod(quoted(Reason::ResizeUnsupported), LONGEST_BACKOFF)
            }
            403 if says("exceeded quota") || says("failed quota") => {
                Self::ThisPod(quoted(Reason::Quota), Span::minutes(1))
            }
            403 if says(" per Container") || says(" per Pod") => {
                Self::ThisPod(quoted(Reason::LimitRange), Span::minutes(5))
            }
            403 if says("cannot patch resource") || says("cannot list resource") => {
                Self::AllPods(Reason::ResizeForbidden.because(without_object(&denial.message)), Span::minutes(1))
            }
            400 | 403 | 422 => Self::ThisPod(quoted(Reason::ResizeRefused), Span::minutes(5)),
            _ => return None,
        })
    }
}

pub fn unsupported() -> Note {
    Reason::ResizeUnsupported
        .because("this cluster cannot resize running pods (InPlacePodVerticalScaling is off); new pods are sized")
}

fn without_object(message: &str) -> &str {
    message.split_once("is forbidden: ").map_or(message, |(_, rest)| rest)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub note: Note,
    pub until: Time,
}

#[derive(Debug, Default)]
pub struct Refusals {
    pub all_pods: Option<Hold>,
    pub envelopes: Option<Hold>,
    /// Holds back the next restart or eviction.
    pub disruptions: Option<Hold>,
    pods: HashMap<Uid, PodRefusals>,
    /// The LimitRanges under which those pods were refused.
    limit_ranges: BTreeMap<String, LimitRange>,
}

#[derive(Clone, Debug, Default)]
pub struct PodRefusals {
    /// The change that was refused. A later one may fare better.
    change: Time,
    failures: u32,
    /// A resize is all or nothing. Once one of both CPU and memory has failed, each is tried alone.
    pub one_resource_at_a_time: bool,
    /// The kubelet has failed a new request and limit together, so the request is tried without the limit.
    pub fixed_limits: PerResource<Option<Hold>>,
    pub frozen: PerResource<Option<Hold>>,
    /// The kubelet has found no room where the ledger sees some, so the request must not grow.
    pub node_full: PerResource<Option<Hold>>,
    pub fixed_envelope_until: Time,
    /// Holds back patches that freezing a resource would not stop: taking a resize back, and annotations alone.
    pub no_tidying_until: Time,
}

impl Refusals {
    pub fn of_pod(&self, uid: &str, change: Time) -> Option<&PodRefusals> {
        self.pods.get(uid).filter(|refusals| refusals.change == change)
    }

    /// Someone who has changed a LimitRange should not have to wait for a backoff that it caused.
    pub fn expire_if_changed(&mut self, limit_ranges: &BTreeMap<String, LimitRange>) {
        if self.limit_ranges != *limit_ranges {
            self.limit_ranges.clone_from(limit_ranges);
            self.pods.clear();
        }
    }

    pub fn retain(&mut self, is_active: impl Fn(&Uid) -> bool) {
        self.pods.retain(|uid, _| is_active(uid));
    }

    fn entry(&mut self, resize: &Resize) -> &mut PodRefusals {
        let entry = self.pods.entry(resize.uid.clone()).or_default();
        if entry.change != resize.change {
            *entry = PodRefusals { change: resize.change, ..PodRefusals::default() };
        }
        entry
    }

    pub fn resized(&mut self, resize: &Resize, now: Time) {
        if resize.disrupts {
            self.disrupted(now);
        }
        let Some(note) = &resize.stuck else { return };
        let entry = self.entry(resize);
        // A node that cannot change envelopes may say so only by calling the resize infeasible.
        if note.reason == Reason::ResizeInfeasible
            && !resize.node_resizes_envelopes
            && resize.before.envelope != resize.after.envelope
            && entry.fixed_envelope_until <= now
        {
            entry.fixed_envelope_until = now + LONGEST_BACKOFF;
            return;
        }
        if entry.begins_to_take_turns(resize) {
            return;
        }
        for resource in Resource::ALL.into_iter().filter(|resource| resize.resources()[*resource]) {
            entry.hold_stuck(resize, resource, note, now);
        }
    }

    pub fn refused(&mut self, resize: &Resize, refusal: Refusal, now: Time) {
        match refusal {
            Refusal::AllPods(note, wait) => self.all_pods = Some(Hold { note, until: now + wait }),
            Refusal::Envelopes(note) => self.envelopes = Some(Hold { note, until: now + Span::hours(1) }),
            _ if resize.stuck.is_some() || resize.before == resize.after => {
                self.entry(resize).no_tidying_until = now + Span::minutes(10);
            }
            Refusal::FixedEnvelope if resize.before.envelope != resize.after.envelope => {
                self.entry(resize).fixed_envelope_until = now + Span::hours(1);
            }
            Refusal::FixedEnvelope => {
                let note = Reason::ResizeUnsupported.because("the pod's node lacks a feature that the resize needs");
                self.entry(resize).freeze(resize.resources(), &note, Span::hours(1), now);
            }
            Refusal::ThisPod(note, base) => {
                let entry = self.entry(resize);
                if !entry.begins_to_take_turns(resize) {
                    entry.freeze(resize.resources(), &note, base, now);
                }
            }
        }
    }

    pub fn disrupted(&mut self, now: Time) {
        let note = Reason::ResizeInProgress.because("pods are restarted or evicted one at a time");
        self.disruptions = Some(Hold { note, until: now + DISRUPTION_GAP });
    }

    pub fn disruption_refused(&mut self, note: Note, now: Time) {
        let wait = if note.reason == Reason::DisruptionBudget { Span::seconds(10) } else { Span::minutes(10) };
        self.disruptions = Some(Hold { note, until: now + wait });
    }
}

impl Hold {
    pub fn note_at(hold: Option<&Self>, now: Time) -> Option<&Note> {
        hold.filter(|hold| now < hold.until).map(|hold| &hold.note)
    }
}

impl PodRefusals {
    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        let all = [&self.fixed_limits, &self.frozen, &self.node_full];
        all.into_iter().flat_map(|holds| [&holds.cpu, &holds.memory]).flatten()
    }

    /// A failed resize of both resources does not tell which of them was at fault, so it holds back neither.
    fn begins_to_take_turns(&mut self, failed: &Resize) -> bool {
        let changed = failed.resources();
        let begins = changed.cpu && changed.memory && !self.one_resource_at_a_time;
        self.one_resource_at_a_time |= begins;
        begins
    }

    /// Holds back the least that explains a stuck resize of `resource`, which `undo` has just taken back.
    fn hold_stuck(&mut self, undo: &Resize, resource: Resource, note: &Note, now: Time) {
        let had_grown = undo.before.requests()[resource] > undo.after.requests()[resource];
        let has_request_and_limit = Side::ALL.iter().all(|side| undo.before.differs_at(&undo.after, (resource, *side)));
        let was_limit_fixed = Hold::note_at(self.fixed_limits[resource].as_ref(), now).is_some();
        match note.reason {
            Reason::ResizeInfeasible if had_grown => {
                self.node_full[resource] = Some(self.hold(note, Span::hours(1), now))
            }
            Reason::ResizeDeferred if had_grown => {
                self.node_full[resource] = Some(self.hold(note, Span::minutes(10), now))
            }
            // The kubelet sets no memory limit below what is in use, and counts page cache as used.
            _ if has_request_and_limit && !was_limit_fixed => {
                self.fixed_limits[resource] = Some(self.hold(note, Span::minutes(30), now));
            }
            Reason::ResizeError => self.frozen[resource] = Some(self.hold(note, Span::minutes(10), now)),
            // Swap and the static CPU and memory managers make decreases infeasible too.
            _ => self.frozen[resource] = Some(self.hold(note, Span::minutes(30), now)),
        }
    }

    fn hold(&mut self, note: &Note, base: Span, now: Time) -> Hold {
        self.failures = self.failures.saturating_add(1);
        Hold { note: note.clone(), until: now + base.backoff(self.failures, LONGEST_BACKOFF) }
    }

    fn freeze(&mut self, resources: PerResource<bool>, note: &Note, base: Span, now: Time) {
        let hold = self.hold(note, base, now);
        for resource in Resource::ALL.into_iter().filter(|resource| resources[*resource]) {
            self.frozen[resource] = Some(hold.clone());
        }
    }
}

/// Why an eviction was refused. `None` when the pod has already changed or gone.
pub fn of_eviction(denial: &Denial) -> Option<Note> {
    match denial.code {
        404 | 409 => None,
        429 => Some(budget_exhausted()),
        _ => Some(Reason::EvictionRefused.because(without_object(&denial.message))),
    }
}

pub fn budget_exhausted() -> Note {
    Reason::DisruptionBudget.because("a PodDisruptionBudget allows no disruption now")
}
