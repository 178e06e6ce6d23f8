//! What is wrong with the cluster at present.

use std::collections::VecDeque;

use crate::base::resources::Resource;

#[derive(Default)]
pub struct Faults {
    /// What becomes of podfit's next writes. Later ones land.
    pub fates: VecDeque<Fate>,
    /// podfit has died, and is yet to be started again.
    pub has_podfit_crashed: bool,
    /// A policy engine denies every resize that changes this resource.
    pub denied_resource: Option<Resource>,
    pub kubelet: Option<KubeletFault>,
    pub are_controllers_down: bool,
    pub raise_during_persist: Option<RaiseDuringPersist>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Lands,
    Fails,
    /// Someone else writes to the object just before.
    LosesRace,
    /// It lands, and podfit never hears.
    ReplyLost,
    /// It lands, and podfit dies.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeletFault {
    /// It finds no room for a larger request, although the API shows some.
    DefersGrowth,
    /// It calls every larger request infeasible.
    RejectsGrowth,
    /// It cannot lower a memory limit, as under page cache.
    KeepsMemoryLimits,
    FailsEveryResize,
}

/// A person raises the template between two of podfit's calls, which no step of a story could do.
#[derive(Clone, Copy, Debug)]
pub struct RaiseDuringPersist {
    pub resource: Resource,
    /// How many of podfit's requests go through first, once a WorkloadSize says `Persisting`. `None` stands for
    /// all up to the first write to the workload.
    pub requests_before: Option<u32>,
}
