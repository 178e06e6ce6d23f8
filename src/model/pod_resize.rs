//! Whether the kubelet has carried out a resize, and what a pod really has until then.
//!
//! The containers' statuses and `status.allocatedResources` are exact. The pod's own `status.resources` is not: its
//! memory request keeps the value from before the resize, and its CPU is read back from the cgroup, rounded. So only
//! its memory limit counts as evidence, and none of its values ever goes into a spec.

use std::borrow::Cow;

use super::node::Room;
use super::pod::Pod;
use super::pod_resources::{Container, PodResources, Qos};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{KEYS, Key, Resource, Resources, Side};

/// A cgroup holds a memory limit in whole pages, of at most 64 KiB.
const LARGEST_PAGE: Quantity = Quantity::from_millis(1000 << 16);

impl Pod {
    /// Whether podfit is waiting for the kubelet to confirm a resize.
    pub fn is_resizing(&self) -> bool {
        self.own_resize().is_some() && self.is_active() && self.unfinished_resize().is_some()
    }

    /// Why the pod does not yet have what its spec says. The kubelet sets its conditions late, so their absence proves
    /// nothing: the sizes in the status must agree too.
    pub fn unfinished_resize(&self) -> Option<Note> {
        let spec = self.resources.as_deref().ok()?;
        if let Some(answer) = self.status.resize.as_deref() {
            return Some(answer.clone());
        }
        let is_behind =
            self.is_envelope_behind(spec) || spec.long_running().any(|container| self.is_container_behind(container));
        is_behind.then(|| Reason::ResizeInProgress.because("the pod's status does not show the new size yet"))
    }

    fn is_container_behind(&self, container: &Container) -> bool {
        let Some(actual) = self.status.container(&container.name).and_then(|status| status.actual) else {
            return false;
        };
        KEYS.into_iter().any(|key| {
            // A kubelet that sets no CPU quota (`cpuCFSQuota: false`, or pinned cores) goes on reporting the first CPU
            // limit. All that shows a new one is that the kubelet has seen this spec, and has no condition about it.
            if key == (Resource::Cpu, Side::Limit) && self.status.has_observed_spec {
                return false;
            }
            // A container with no limit of its own may report the pod's, so only keys in the spec are compared.
            let reported = as_enforced(actual[key].unwrap_or_default(), key);
            container.resources[key].is_some_and(|wanted| as_enforced(wanted, key) != reported)
        })
    }

    fn is_envelope_behind(&self, spec: &PodResources) -> bool {
        let Some(envelope) = spec.envelope else { return false };
        let awaits_request = Resource::ALL.into_iter().any(|resource| {
            let both = envelope.requests[resource].zip(self.allocated_to_envelope(spec, resource));
            both.is_some_and(|(wanted, allocated)| wanted.distance(allocated) >= smallest_step(resource))
        });
        let limits = envelope.limits.memory.zip(self.status.pod_memory_limit);
        let awaits_limit =
            limits.is_some_and(|(wanted, enforced)| (wanted + spec.overhead.memory).distance(enforced) >= LARGEST_PAGE);
        awaits_request || awaits_limit
    }

    /// The envelope's request that the kubelet has made room for. It reports that with the RuntimeClass's overhead.
    pub fn allocated_to_envelope(&self, spec: &PodResources, resource: Resource) -> Option<Quantity> {
        Some(self.status.allocated[resource]? - spec.overhead[resource])
    }

    /// The pod as it really runs. It is a valid spec for the pod, so a stuck resize can be reverted to it.
    pub fn actual_resources(&self) -> Option<PodResources> {
        let spec = self.resources.as_deref().ok()?;
        let mut resources = spec.clone();
        if self.unfinished_resize().is_none() {
            return Some(resources);
        }
        let is_guaranteed = spec.qos() == Qos::Guaranteed;
        for container in &mut resources.containers {
            let Some(actual) = self.status.container(&container.name).and_then(|status| status.actual) else {
                continue;
            };
            let values = &mut container.resources;
            for key in KEYS {
                values[key] = values[key].map(|wanted| actual[key].unwrap_or(wanted));
            }
            // Where no CPU quota is set, the reported limit can be older than the request.
            let is_limit_stale =
                values.limits.cpu.zip(values.requests.cpu).is_some_and(|(limit, request)| limit < request);
            if is_limit_stale || (is_guaranteed && spec.envelope.is_none()) {
                values.limits.cpu = values.requests.cpu;
            }
        }
        resources.envelope = self.envelope_before_resize(spec);
        resources.widen_envelope(is_guaranteed);
        Some(resources)
    }

    /// podfit notes the envelope before each resize of its own. After any other, only the requests can be known.
    fn envelope_before_resize(&self, spec: &PodResources) -> Option<Resources> {
        let mut envelope = spec.envelope?;
        if let Some(resized) = self.own_resize()
            && let Some(change) = &resized.envelope
            && change.to == envelope
            && self.rescue.as_ref().is_none_or(|rescue| rescue.at < resized.at)
        {
            return Some(change.from);
        }
        for resource in Resource::ALL {
            if envelope.requests[resource].is_some() {
                envelope.requests[resource] =
                    self.allocated_to_envelope(spec, resource).or(envelope.requests[resource]);
            }
            if spec.qos() == Qos::Guaranteed {
                envelope.limits[resource] = envelope.requests[resource];
            }
        }
        Some(envelope)
    }

    /// What the pod holds on its node, if it holds anything. A resize shows here once the kubelet has confirmed it.
    pub fn reserved_resources(&self) -> Option<Cow<'_, PodResources>> {
        if self.node.is_none() || self.is_finished() {
            return None;
        }
        let resources = self.resources.as_deref().ok()?;
        match self.unfinished_resize() {
            Some(_) => self.actual_resources().map(Cow::Owned),
            None => Some(Cow::Borrowed(resources)),
        }
    }

    /// The room that the pod takes on its node. During a resize that is the largest of what its spec asks for, what
    /// the kubelet has allocated, and what its containers have.
    pub fn footprint(&self) -> Room {
        let (Ok(spec), Some(mut largest)) = (&self.resources, self.actual_resources()) else {
            return self.requests_if_left_alone.as_deref().copied().unwrap_or_default();
        };
        for resource in Resource::ALL {
            for (container, in_spec) in largest.containers.iter_mut().zip(&spec.containers) {
                let allocated = self.status.container(&in_spec.name).and_then(|status| status.allocated[resource]);
                let request = &mut container.resources.requests[resource];
                *request = (*request).max(in_spec.resources.requests[resource]).max(allocated);
            }
            if let (Some(envelope), Some(in_spec)) = (&mut largest.envelope, spec.envelope) {
                envelope.requests[resource] = envelope.requests[resource].max(in_spec.requests[resource]);
            }
        }
        largest.requests()
    }
}

/// The smallest difference that a node can tell: a millicore, or a byte.
fn smallest_step(resource: Resource) -> Quantity {
    match resource {
        Resource::Cpu => Quantity::MILLI,
        Resource::Memory => Quantity::ONE,
    }
}

/// The nearest value that a cgroup can hold, which is what some kubelets report back.
fn as_enforced(amount: Quantity, key: Key) -> Quantity {
    match key {
        (Resource::Memory, _) => amount.round_up(Quantity::ONE),
        (Resource::Cpu, Side::Request) => amount.max(Quantity::from_millis(2)),
        (Resource::Cpu, Side::Limit) => amount.max(Quantity::from_millis(10)),
    }
}

#[cfg(test)]
mod tests;
