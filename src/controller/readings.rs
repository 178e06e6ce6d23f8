//! Hands each measurement to the workload that it is about.

use super::Reconciler;
use super::workqueue::Lane;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::model::cluster_state::WorkloadKey;
use crate::model::workload_size::workload_size_name;
use crate::plan::memory::WorkloadState;
use crate::usage::{Measure, NodeUsage, Point, Reading, Sample};

/// A timestamp further ahead than this is from a broken clock.
const CLOCK_SKEW: Span = Span::minutes(5);

impl Reconciler {
    pub(super) fn take(&mut self, reading: Reading) {
        match reading {
            Reading::Samples(samples) => {
                let now = clock::now();
                for of_one_pod in samples.chunk_by(|one, next| one.at == next.at && one.pod == next.pod) {
                    self.take_samples(of_one_pod, now);
                }
            }
            Reading::History(key, history) => {
                if let Some(memory) = self.restored_memory(&key) {
                    memory.set_usage_fault(history.as_ref().err());
                    let is_read = history.map(|history| memory.learned.adopt(history)).is_ok();
                    self.workloads.entry(key.clone()).and_modify(|tracked| tracked.has_history |= is_read);
                    self.queue.push_to(Lane::Routine, key);
                }
            }
            Reading::Recent(key, points) => {
                let Some(memory) = self.restored_memory(&key) else { return };
                let is_news = memory.set_usage_fault(points.as_ref().err());
                let points = points.unwrap_or_default();
                for point in &points {
                    self.take_point(&key, point);
                }
                let needed = self.workloads.get_mut(&key).and_then(|tracked| tracked.pass_needed(clock::now()));
                // A source that fails does so for every workload at once.
                if let Some(lane) = needed.filter(|_| !points.is_empty()).or(is_news.then_some(Lane::Routine)) {
                    self.queue.push_to(lane, key);
                }
            }
            Reading::Node(containers) => {
                for container in containers {
                    self.take_node_usage(container);
                }
            }
            Reading::Guardrail(key, name, reading) => {
                if let Some(tracked) = self.workloads.get_mut(&key) {
                    tracked.memory.guardrails.insert(name, reading);
                    self.queue.push(key);
                }
            }
        }
    }

    /// After a restart, history can arrive before the workload's first pass.
    fn restored_memory(&mut self, key: &WorkloadKey) -> Option<&mut WorkloadState> {
        let cluster = self.context.index.cluster();
        let namespace_state = cluster.namespaces.get(&key.namespace)?;
        let workload_size =
            namespace_state.workload_sizes.get(&workload_size_name(&namespace_state.controller(&key.uid)?.id))?;
        let memory = &mut self.workloads.entry(key.clone()).or_default().memory;
        memory.restore(Some(workload_size.status.as_ref().ok()?)).ok()?;
        Some(memory)
    }

    /// A point arrives late, so its pod may have finished or be gone. There is still as much to learn from it.
    fn take_point(&mut self, key: &WorkloadKey, point: &Point) -> Option<()> {
        let uid = self.context.index.pod_uid(&(key.namespace.to_string(), point.pod.to_string()));
        let cluster = self.context.index.cluster();
        let pod = uid.and_then(|uid| cluster.namespaces.get(&key.namespace)?.pod(&uid));
        let running = pod.filter(|pod| pod.is_active() && pod.created <= point.at);
        let memory = &mut self.workloads.get_mut(key)?.memory;
        if let Some((pod, share)) = running.zip(point.throttled) {
            memory.observe_throttling(pod, &point.container, point.at, share);
        }
        for resource in Resource::ALL {
            match (running, point.usage[resource], point.observation(resource)) {
                (Some(pod), Some(usage), _) => memory.observe(pod, &point.container, resource, point.at, usage),
                (None, _, Some(observation)) => memory.learn(&point.container, observation),
                _ => {}
            }
        }
        Some(())
    }

    fn take_node_usage(&mut self, seen: NodeUsage) -> Option<()> {
        let index = self.context.index.clone();
        self.restored_memory(&seen.workload)?;
        let cluster = index.cluster();
        let pod = cluster.namespaces.get(&seen.workload.namespace)?.pod(&seen.pod)?;
        let memory = &mut self.workloads.get_mut(&seen.workload)?.memory;
        memory.observe_node(pod, &seen.container, &seen.usage, clock::now()).then(|| self.queue.push(seen.workload))
    }

    /// They are all about one pod, at one time.
    fn take_samples(&mut self, samples: &[Sample], now: Time) -> Option<()> {
        let sample = samples.first()?;
        let (index, namespace) = (&self.context.index, &sample.pod.0);
        let uid = index.pod_uid(&sample.pod)?;
        let cluster = index.cluster();
        let namespace_state = cluster.namespaces.get(namespace.as_str())?;
        // A StatefulSet's pod has the name of the one that it replaced.
        let pod = namespace_state
            .pod(&uid)
            .filter(|pod| pod.is_active() && (pod.created..=now + CLOCK_SKEW).contains(&sample.at))?;
        let key = WorkloadKey {
            namespace: namespace.as_str().into(),
            uid: namespace_state.workload_of(&pod.owner.as_ref()?.uid).clone(),
        };
        let tracked = self.workloads.get_mut(&key)?;
        let memory = &mut tracked.memory;
        for Sample { container, at, measure, .. } in samples {
            match *measure {
                // A running container always has some memory, so zero is a source that has not measured it yet.
                Measure::Usage(Resource::Memory, bytes) if bytes <= 0.0 => {}
                Measure::Usage(resource, usage) => memory.observe(pod, container, resource, *at, usage),
                Measure::Throttling(share) => memory.observe_throttling(pod, container, *at, share),
            }
        }
        tracked.pass_needed(now).map(|lane| self.queue.push_to(lane, key))
    }
}
