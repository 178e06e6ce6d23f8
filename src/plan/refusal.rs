//! Tells apart the ways in which a resize or an eviction can be refused, and remembers each for as long as it is
//! likely to hold.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Resize;
use crate::model::limit_range::LimitRange;
use crate::model::meta::Uid;
use crate::reason::{Note, Reason};
use crate::resources::{PerResource, Resource};
use crate::schedule::{Span, Time};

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
    /// Memory is held only because it was part of a refused request.
    is_memory_suspected: bool,
    pub frozen: PerResource<Option<Hold>>,
    /// The kubelet has found no room that the ledger sees, so requests must not grow.
    pub node_full: Option<Hold>,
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
            && resize.before.envelope != resize.after.envelope
            && entry.fixed_envelope_until <= now
        {
            entry.fixed_envelope_until = now + LONGEST_BACKOFF;
            return;
        }
        match note.reason {
            Reason::ResizeInfeasible => entry.node_full = Some(entry.hold(note, Span::hours(1), now)),
            Reason::ResizeDeferred => entry.node_full = Some(entry.hold(note, Span::minutes(10), now)),
            _ => entry.freeze(resize.resources(), note, Span::minutes(10), now),
        }
        // The static CPU and memory managers call every change infeasible, decreases included.
        let grew = Resource::ALL
            .iter()
            .any(|resource| resize.before.requests()[*resource] > resize.after.requests()[*resource]);
        if note.reason != Reason::ResizeError && !grew {
            entry.freeze(resize.resources(), note, Span::minutes(30), now);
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
                // A request is all or nothing, so one refused resource must not hold back the other. CPU is tried
                // alone first; if that is refused too, memory gets its turn.
                let (entry, changed) = (self.entry(resize), resize.resources());
                if std::mem::replace(&mut entry.is_memory_suspected, changed.cpu && changed.memory) {
                    entry.frozen.memory = None;
                }
                entry.freeze(
                    PerResource { cpu: changed.cpu && !changed.memory, memory: changed.memory },
                    &note,
                    base,
                    now,
                );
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

impl PodRefusals {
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
