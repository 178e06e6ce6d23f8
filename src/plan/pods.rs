//! Which of a workload's pods count, and for what. Every step takes its pods from here.

use super::workload::Workload;
use crate::api::annotation::{Edit, Rescue};
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_status::Phase;

/// How long a person's raise wins.
pub const RAISE_WINS_FOR: Span = Span::hours(24);
/// How long a rescued container keeps all of its limit. After that it needs a floor to keep any.
pub const RESCUE_LASTS: Span = Span::hours(1);

#[derive(Clone)]
pub struct WorkloadPods<'a> {
    /// Oldest first.
    existing: Vec<&'a Pod>,
    deleted_after_oom: Vec<&'a Pod>,
}

impl<'a> WorkloadPods<'a> {
    pub fn of(workload: &Workload<'a>) -> Self {
        let (namespace, uid) = (workload.namespace_state, &workload.id.uid);
        Self { existing: namespace.pods_of(uid), deleted_after_oom: namespace.deleted_oom_pods_of(uid).collect() }
    }

    /// Sorts them into `count` sets. A pod that is given no position is in none.
    pub fn split(&self, count: usize, position_of: impl Fn(&Pod) -> Option<usize>) -> Vec<Self> {
        let mut sets = vec![Self { existing: Vec::new(), deleted_after_oom: Vec::new() }; count];
        for pod in &self.existing {
            position_of(pod).into_iter().for_each(|position| sets[position].existing.push(pod));
        }
        for pod in &self.deleted_after_oom {
            position_of(pod).into_iter().for_each(|position| sets[position].deleted_after_oom.push(pod));
        }
        sets
    }

    /// Every pod that exists, finished ones included.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &'a Pod> + Clone {
        self.existing.iter().copied()
    }

    /// The pods that take room on a node and in a quota, those on their way out included.
    pub fn unfinished(&self) -> impl Iterator<Item = &'a Pod> + Clone {
        self.all().filter(|pod| !pod.is_finished())
    }

    /// The pods that run, or are going to.
    pub fn active(&self) -> impl Iterator<Item = &'a Pod> + Clone {
        self.all().filter(|pod| pod.is_active())
    }

    /// The pods that podfit may resize. One with `podfit.dev/skip` counts only so that podfit can revert its own work.
    pub fn resizable(&self) -> impl Iterator<Item = &'a Pod> {
        self.active().filter(|pod| !pod.is_skipped || pod.declared.is_some())
    }

    /// The pods whose size is the workload's, and neither an exception nor a startup boost.
    pub fn representative(&self) -> impl Iterator<Item = &'a Pod> {
        self.active().filter(|pod| !pod.is_skipped && pod.active_boost().is_none())
    }

    /// The pods that ran to completion.
    pub fn succeeded(&self) -> impl Iterator<Item = &'a Pod> {
        self.all().filter(|pod| pod.status.phase == Phase::Succeeded && !pod.is_terminating)
    }

    /// The pods that can show that a size hurt. A controller can delete a killed pod before podfit has seen the kill.
    pub fn as_evidence(&self) -> impl Iterator<Item = &'a Pod> {
        self.all().chain(self.deleted_after_oom.iter().copied())
    }

    /// The pods whose lack of memory sets a floor for the whole workload.
    pub fn as_evidence_of_need(&self) -> impl Iterator<Item = &'a Pod> {
        self.as_evidence().filter(|pod| !pod.is_skipped)
    }
}

/// The resizes by hand that podfit may not lower yet, whether or not it has raised those values further since.
pub fn recent_edits(pod: &Pod, now: Time) -> impl Iterator<Item = &Edit> {
    let is_superseded =
        |old: &Edit| pod.edits.iter().any(|new| new.container == old.container && new.resource == old.resource);
    let carried = pod.resized.iter().flat_map(|resized| &resized.edits).filter(move |edit| !is_superseded(edit));
    pod.edits.iter().chain(carried).filter(move |edit| now < edit.at + RAISE_WINS_FOR)
}

/// The pod's rescue, for as long as it keeps the raised limit.
pub fn recent_rescue(pod: &Pod, now: Time) -> Option<&Rescue> {
    pod.rescue.as_deref().filter(|rescue| now < rescue.at + RESCUE_LASTS)
}

pub fn was_ever_rescued(pod: &Pod, container: &str) -> bool {
    pod.rescue.as_ref().is_some_and(|rescue| rescue.containers.iter().any(|name| name == container))
}

pub fn was_recently_rescued(pod: &Pod, container: &str, now: Time) -> bool {
    recent_rescue(pod, now).is_some() && was_ever_rescued(pod, container)
}
