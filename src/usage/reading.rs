//! What the controller is told about usage. These types are the same whichever source measured it.

use std::collections::HashSet;
use std::sync::Arc;

use smol_str::SmolStr;
use tokio::sync::oneshot;

use crate::api::agent::Usage;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Time;
use crate::index::Name;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::Uid;
use crate::model::pod_status::START_UP;
use crate::plan::observed::GuardrailReading;
use crate::recommend::total_demand::PodDemand;
use crate::recommend::{LearnedUsage, Observation, PodKey, demand};

#[derive(Debug)]
pub enum Reading {
    /// From a live source.
    Samples(Vec<Sample>),
    /// All that a history source had about a workload, or why it cannot be read. It comes before any `Recent`.
    History(WorkloadKey, Result<LearnedUsage, String>),
    /// What a history source has gained since.
    Recent(WorkloadKey, Result<Vec<Point>, String>),
    /// The value of the guardrail with this name.
    Guardrail(WorkloadKey, String, GuardrailReading),
    /// From a node agent.
    Node(Vec<NodeUsage>),
    /// A backfill goes on from what is known already, which only the controller has. It answers in the same order.
    LearnedUsageWanted(Vec<WorkloadKey>, oneshot::Sender<Vec<LearnedUsage>>),
}

/// One measure of one container, from a live source.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub pod: Arc<Name>,
    pub container: SmolStr,
    /// The source's own timestamp.
    pub at: Time,
    pub measure: Measure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// In cores or bytes.
    Usage(Resource, f64),
    /// The share of scheduler periods in which the container was throttled. `None` if it ran in too few to tell.
    Throttling(Option<f64>),
    /// The bytes of its working set that are no page cache.
    Unreclaimable(f64),
    /// The bytes that the pod holds beyond those of its running containers. Such a sample names no container.
    Shared(f64),
}

/// One container's usage in the step that ends at `at`, from a history source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Point {
    pub pod: Arc<str>,
    pub container: Arc<str>,
    pub at: Time,
    /// When the pod started, if that is known. A source leaves it out.
    pub started: Option<Time>,
    /// The pod's group at that time, if that is known. A source leaves it out.
    pub group: Option<SmolStr>,
    /// In cores and bytes.
    pub usage: PerResource<Option<f64>>,
    /// The share of scheduler periods in which it was throttled.
    pub throttled: Option<f64>,
    /// The peak of the memory that is no page cache.
    pub unreclaimable: Option<f64>,
    /// What its pod holds beyond its running containers. Only one of a pod's points at one time has it.
    pub shared: Option<f64>,
    /// How many samples the memory is the peak of.
    pub scrapes: Option<u32>,
}

impl Point {
    /// What there is to learn from it. A throttled container wanted more CPU than it used.
    pub fn observation(&self, resource: Resource) -> Option<Observation> {
        let throttled = if resource == Resource::Cpu { self.throttled.unwrap_or(0.0) } else { 0.0 };
        let usage = demand(self.usage[resource]?, throttled);
        Some(Observation { resource, at: self.at, usage, started: self.started })
    }

    pub fn teach(&self, learned: &mut LearnedUsage) {
        learned.pods.observe(&self.pod, self.at);
        if let Some(count) = self.scrapes {
            learned.observe_scrapes(&self.container, self.at, count);
        }
        for observation in Resource::ALL.into_iter().filter_map(|resource| self.observation(resource)) {
            learned.observe_pod(PodKey::of(&self.pod), &self.container, observation);
        }
        if let Some(bytes) = self.unreclaimable {
            learned.observe_unreclaimable(&self.container, self.at, bytes);
        }
        if let Some(bytes) = self.shared {
            learned.observe_shared(self.at, bytes);
        }
    }
}

/// Learns from a workload's points, which are in order of time.
pub fn teach_all(points: &[Point], learned: &mut LearnedUsage) {
    points.iter().for_each(|point| learned.teach(point.group.as_deref(), |learned| point.teach(learned)));

    // A pod that ends within a step shows its whole rate in that step, beside the pod that took over its work. Only the
    // next step tells, so the last is left out.
    let steps: Vec<&[Point]> = points.chunk_by(|one, next| one.at == next.at).collect();
    for pair in steps.windows(2) {
        let (step, next) = (pair[0], pair[1]);
        let staying: HashSet<&str> = next.iter().map(|point| &*point.pod).collect();
        let pods = step.iter().filter_map(|point| {
            Some(PodDemand {
                container: &point.container,
                cores: point.observation(Resource::Cpu)?.usage,
                is_starting: point.started.is_some_and(|started| point.at - started <= START_UP),
                is_leaving: !staying.contains(&*point.pod),
            })
        });
        learned.total_demand.get_or_insert_default().observe(step[0].at, &pods.collect::<Vec<_>>());
    }
}

/// What a node agent saw of one container.
#[derive(Debug)]
pub struct NodeUsage {
    pub workload: WorkloadKey,
    pub pod: Uid,
    pub container: SmolStr,
    pub usage: Usage,
}
