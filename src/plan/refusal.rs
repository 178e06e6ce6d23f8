//! Tells apart the ways in which the API server can refuse a resize or an eviction. Its answers have no codes of their
//! own, so this is the one place that reads their messages.

use crate::base::reason::{Note, Reason};
use crate::base::schedule::Span;
use crate::model::pod::Pod;

pub const LONGEST_BACKOFF: Span = Span::hours(6);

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
        let has_cause = |cause: &str| denial.causes.iter().any(|given| given == cause);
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

pub fn do_not_disrupt(pod: &Pod) -> Note {
    Reason::DoNotDisrupt
        .because(format!("{} would have to be restarted or evicted, and is annotated not to be disrupted", pod.name))
}
