//! Every decision that podfit makes about a workload, as pure functions of the world and the time.
//!
//! [`admit`] sizes a pod under admission. [`plan`] takes one look at a workload and returns its new record, the
//! writes to make once that record is stored, and when to look again.

mod admit;
mod aim;
mod baseline;
mod boost;
pub mod budget;
mod calm;
mod disruption;
mod draft;
pub mod explain;
mod gates;
mod harm;
mod live;
pub mod memory;
mod oom;
mod order;
mod outlook;
mod pass;
mod persist;
pub mod persist_steps;
pub mod policy_status;
mod prefetch;
pub mod preview;
mod progress;
mod refresh;
pub mod refusal;
mod rejection;
mod report;
pub mod rescue;
mod rescued;
mod resizes;
pub mod restore;
mod room;
pub mod savings;
mod slot;
mod subject;
mod target;
#[cfg(test)]
mod tests;
mod unschedulable;
mod urgent;
mod wanted;
mod withdraw;

use crate::api::policy::Guardrail;
use crate::api::size::PodSize;
use crate::api::workload_size::{OpenPersist, Status};
use crate::base::reason::Note;
use crate::base::resources::PerResource;
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::{ObjectId, Uid};
use crate::model::pod_resources::PodResources;
use budget::ClusterLimits;
use memory::WorkloadState;
use pass::Pass;
use subject::Workload;

pub use admit::{Admitted, Arrival, NotSized, admit};
pub use boost::DEFAULT_DURATION as DEFAULT_BOOST_DURATION;
pub use subject::{settings_of, workloads};

#[derive(Debug, Default)]
pub struct Plan {
    pub workload: ObjectId,
    /// The record to store, if it has changed. No action may be taken unless that succeeds.
    pub save: Option<Save>,
    pub actions: Vec<Action>,
    /// What happened in this pass, for Events.
    pub news: Vec<Note>,
    pub watch: Watch,
    pub wake: Option<Time>,
    /// Set for a workload at rest. Until then a sample needs no pass, unless it shows strain.
    pub calm_until: Option<Time>,
    /// A cluster-wide cap held something back.
    pub is_throttled: bool,
}

impl Plan {
    /// About how many API writes the plan leads to, with those of the later stages of a change that it begins.
    pub fn foreseen_writes(&self, cluster: &ClusterState, key: &WorkloadKey) -> usize {
        /// A save and an Event for each of two more stages.
        const FOR_STAGES: usize = 4;
        /// Three calls and an Event.
        const FOR_EACH_POD: usize = 4;
        let pods = || cluster.namespaces.get(&key.namespace).map_or(0, |own| own.pods_of(&key.uid).len());
        let moves_pods = self.is_throttled || !self.actions.is_empty();
        1 + self.news.len() + if moves_pods { FOR_STAGES + FOR_EACH_POD * pods() } else { 0 }
    }
}

#[derive(Debug)]
pub struct Save {
    pub name: String,
    /// The version of the stored record that this one replaces.
    pub replaces: Option<String>,
    pub status: Status,
}

/// What should be measured for a workload while a decrease is on trial, beyond its usage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watch {
    pub throttling: bool,
    pub guardrails: Vec<Guardrail>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Resize(Box<Resize>),
    Evict {
        pod: String,
        uid: Uid,
        why: Note,
    },
    /// Takes a persist as far as it can go. Its first write is made only if `may_begin`.
    Persist {
        open: Box<OpenPersist>,
        declared: PodSize,
        may_begin: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub pod: String,
    pub uid: Uid,
    pub resource_version: String,
    pub before: PodResources,
    pub after: PodResources,
    /// Written before the resize, so that what was declared is never lost. One with no value is removed.
    pub annotations: Vec<(&'static str, Option<String>)>,
    /// False for an urgent resize of a pod that already says what was declared.
    pub needs_annotations: bool,
    /// The resize restarts a container of a Ready pod, so the pod's disruption budgets must allow it.
    pub disrupts: bool,
    pub why: Note,
    /// Set when this takes back a stuck resize, which must then not be tried again at once.
    pub stuck: Option<Note>,
    /// The pod's status shows that its node can resize envelopes.
    pub node_resizes_envelopes: bool,
    /// Identifies the change that this belongs to. Refusals are forgotten when it does.
    pub change: Time,
}

impl Resize {
    pub fn resources(&self) -> PerResource<bool> {
        self.before.differs_in(&self.after)
    }
}

/// `Ok(None)` means that `key` is not a workload that podfit looks after. An error means that its record cannot be read.
pub fn plan(
    cluster: &ClusterState,
    key: &WorkloadKey,
    memory: &mut WorkloadState,
    budget: &mut ClusterLimits,
    now: Time,
) -> Result<Option<Plan>, String> {
    if cluster.namespaces.get(&key.namespace).is_some_and(|namespace_state| namespace_state.outlines > 0) {
        return Ok(None);
    }
    let Some(controller) = subject::controller_of(cluster, key) else { return Ok(None) };
    let Some(subject) = Workload::new(cluster, &key.namespace, &controller, None).filter(Workload::needs_record) else {
        return Ok(None);
    };
    let stored = subject.stored()?;
    memory.restore(stored)?;
    memory.refusals.expire_if_changed(&subject.namespace_state.limit_ranges);
    memory.is_idle = gates::is_scaled_to_zero(&subject);
    let deeds = std::mem::take(&mut memory.deeds);
    let mut books = std::mem::take(&mut memory.books);
    let mut pass = Pass::new(&subject, memory, now);
    deeds.into_iter().for_each(|deed| pass.announce(deed));

    baseline::track(&mut pass);
    harm::respond(&mut pass);
    oom::recover(&mut pass);
    rescued::follow(&mut pass);
    target::update(&mut pass);
    let fleet = live::assess(&pass, budget);
    let canaries = progress::advance(&mut pass, &fleet);
    resizes::choose(&mut pass, &fleet, &canaries, budget);
    disruption::evict(&mut pass, &fleet, budget);
    persist::decide(&mut pass, &fleet, budget);
    savings::count(&mut pass, &fleet, &mut books);
    let plan = report::finish(pass, &fleet, stored);

    memory.books = books;
    memory.forget_all_but(&subject.namespace_state.pods_of(&key.uid), |name| subject.sizes_container(name));
    Ok(Some(plan))
}
