//! Hands each measurement to the workload that it is about.

use super::reconciler::Reconciler;
use super::workqueue::Lane;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::model::cluster_state::WorkloadKey;
use crate::model::workload_size::workload_size_name;
use crate::plan::observed::WorkloadState;
use crate::usage::{Measure, NodeUsage, Point, Reading, Sample};

/// A timestamp further ahead than this is from a broken clock.
const CLOCK_SKEW: Span = Span::minutes(5);

impl Reconciler {
    pub(super) fn take(&mut self, reading: Reading) {
        self.note_freshness(&reading);
        match reading {
            Reading::Samples(samples) => {
                let now = clock::now();
                for of_one_pod in samples.chunk_by(|one, next| one.at == next.at && one.pod == next.pod) {
                    self.take_samples(of_one_pod, now);
                }
            }
            Reading::History(key, history) => {
                if let Some(state) = self.state_of(&key) {
                    state.set_usage_fault(history.as_ref().err());
                    if let Ok(history) = history {
                        state.learned.adopt(history);
                    }
                    self.queue.push_to(Lane::Routine, key);
                }
            }
            Reading::Recent(key, points) => {
                let Some(state) = self.state_of(&key) else { return };
                let has_fault_changed = state.set_usage_fault(points.as_ref().err());
                let points = points.unwrap_or_default();
                for point in &points {
                    self.take_point(&key, point);
                }
                let needed = self.workloads.get_mut(&key).and_then(|tracked| tracked.lane_after_samples(clock::now()));
                // A source that fails does so for every workload at once.
                if let Some(lane) = needed.filter(|_| !points.is_empty()).or(has_fault_changed.then_some(Lane::Routine))
                {
                    self.queue.push_to(lane, key);
                }
            }
            Reading::Node(containers) => {
                for container in containers {
                    self.take_node_usage(container);
                }
            }
            Reading::LearnedUsageWanted(keys, answer) => {
                let learned = keys.iter().map(|key| self.state_of(key).map(|state| state.learned.clone()));
                answer.send(learned.map(Option::unwrap_or_default).collect()).ok();
            }
            Reading::Guardrail(key, name, reading) => {
                if let Some(tracked) = self.workloads.get_mut(&key) {
                    tracked.state.guardrails.insert(name, reading);
                    self.queue.push(key);
                }
            }
        }
    }

    fn note_freshness(&self, reading: &Reading) {
        let newest = match reading {
            Reading::Samples(samples) => samples.iter().map(|sample| sample.at).max(),
            Reading::Recent(_, Ok(points)) => points.iter().map(|point| point.at).max(),
            _ => None,
        };
        let gauge = &self.context.metrics.usage_timestamp;
        gauge.set(gauge.get().max(newest.unwrap_or_default().min(clock::now()).0));
    }

    /// After a restart, history can arrive before the workload's first reconcile.
    fn state_of(&mut self, key: &WorkloadKey) -> Option<&mut WorkloadState> {
        let cluster = self.context.index.cluster();
        let namespace_state = cluster.namespaces.get(&key.namespace)?;
        let workload_size =
            namespace_state.workload_sizes.get(&workload_size_name(&namespace_state.controller(&key.uid)?.id))?;
        let state = &mut self.workloads.entry(key.clone()).or_default().state;
        state.load_inline_usage(workload_size.status.as_ref().ok()?);
        Some(state)
    }

    /// A point arrives late, so its pod may have finished or be gone. There is still as much to learn from it.
    fn take_point(&mut self, key: &WorkloadKey, point: &Point) -> Option<()> {
        let uid = self.context.index.pod_uid(&(key.namespace.to_string(), point.pod.to_string()));
        let cluster = self.context.index.cluster();
        let pod = uid.and_then(|uid| cluster.namespaces.get(&key.namespace)?.pod(&uid));
        let running = pod.filter(|pod| pod.is_active() && pod.created <= point.at);
        let state = &mut self.workloads.get_mut(key)?.state;
        let Some(pod) = running else {
            state.learn_from_past_pod(|learned| point.teach(learned));
            return Some(());
        };
        if point.throttled.is_some() {
            state.observe_throttling(pod, &point.container, point.at, point.throttled);
        }
        for resource in Resource::ALL {
            if let Some(usage) = point.usage[resource] {
                state.observe(pod, &cluster.nodes, &point.container, resource, point.at, usage);
            }
        }
        if let Some(bytes) = point.unreclaimable {
            state.observe_unreclaimable(pod, &cluster.nodes, &point.container, point.at, bytes);
        }
        if let Some(bytes) = point.shared {
            state.observe_shared(pod, &cluster.nodes, point.at, bytes);
        }
        Some(())
    }

    fn take_node_usage(&mut self, seen: NodeUsage) -> Option<()> {
        let index = self.context.index.clone();
        self.state_of(&seen.workload)?;
        let cluster = index.cluster();
        let pod = cluster.namespaces.get(&seen.workload.namespace)?.pod(&seen.pod)?;
        let state = &mut self.workloads.get_mut(&seen.workload)?.state;
        state
            .observe_node(pod, &cluster.nodes, &seen.container, &seen.usage, clock::now())
            .then(|| self.queue.push(seen.workload))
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
        let state = &mut tracked.state;
        for Sample { container, at, measure, .. } in samples {
            match *measure {
                // A running container always has some memory, so zero is a source that has not measured it yet.
                Measure::Usage(Resource::Memory, bytes) if bytes <= 0.0 => {}
                Measure::Usage(resource, usage) => state.observe(pod, &cluster.nodes, container, resource, *at, usage),
                Measure::Throttling(share) => state.observe_throttling(pod, container, *at, share),
                Measure::Unreclaimable(bytes) => {
                    state.observe_unreclaimable(pod, &cluster.nodes, container, *at, bytes)
                }
                Measure::Shared(bytes) => state.observe_shared(pod, &cluster.nodes, *at, bytes),
            }
        }
        tracked.lane_after_samples(now).map(|lane| self.queue.push_to(lane, key))
    }
}
