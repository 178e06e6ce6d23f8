//! A pod reduced to its resources, with Kubernetes' own rules for adding them up. It gives a pod's effective requests
//! and its QoS class, taking account of init containers, sidecars, overhead and the envelope, which is the pod-level
//! resources.

use smol_str::SmolStr;

use super::program::Program;
use crate::api::size::PodSize;
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Key, PerResource, RequestLimit, Resource, Resources, Side};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodResources {
    /// Init containers and sidecars first, then regular containers, each in the pod's order.
    pub containers: Vec<Container>,
    pub envelope: Option<Resources>,
    /// What the RuntimeClass adds.
    pub overhead: PerResource<Quantity>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub name: SmolStr,
    pub role: Role,
    pub resources: Resources,
    /// Whether the container's `resizePolicy` restarts it for a change to each resource.
    pub restarts_on: PerResource<bool>,
    pub program: Program,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Sidecar,
    Regular,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Role {
    /// The field of a pod's spec that lists such containers.
    pub fn list(self) -> &'static str {
        if self == Self::Regular { "containers" } else { "initContainers" }
    }
}

impl PodResources {
    /// The name of its regular container, if it has only one.
    pub fn sole_container(&self) -> Option<&str> {
        let mut regular = self.containers.iter().filter(|container| container.role == Role::Regular);
        let first = regular.next()?;
        regular.next().is_none().then_some(&first.name)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// The containers that run for the pod's whole life, which are the ones that podfit sizes.
    pub fn long_running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.role != Role::Init)
    }

    /// Whether this pod has every long-running container of `other`, at the same size.
    pub fn has_containers_of(&self, other: &Self) -> bool {
        other
            .long_running()
            .all(|wanted| self.container(&wanted.name).is_some_and(|found| found.resources == wanted.resources))
    }

    /// The most that the containers need at any one time: all long-running ones together, or a plain init
    /// container beside the sidecars that started before it. `None` when no container sets the key.
    pub fn aggregate(&self, key: Key) -> Option<Quantity> {
        let mut running = Quantity::ZERO;
        let mut peak = None;
        for container in &self.containers {
            let Some(amount) = container.resources[key] else { continue };
            peak = peak.max(Some(running + amount));
            if container.role != Role::Init {
                running = running + amount;
            }
        }
        peak
    }

    /// The envelope's value where it has one, else the aggregate.
    pub fn total(&self, key: Key) -> Option<Quantity> {
        self.defaulted_envelope().and_then(|envelope| envelope[key]).or_else(|| self.aggregate(key))
    }

    /// What a quota, and for requests a node, is charged for this pod.
    pub fn charge(&self, key: Key) -> Quantity {
        match (self.total(key), key.1) {
            (None, Side::Limit) => Quantity::ZERO,
            (total, _) => total.unwrap_or_default() + self.overhead[key.0],
        }
    }

    pub fn requests(&self) -> PerResource<Quantity> {
        PerResource::from_fn(|resource| self.charge((resource, Side::Request)))
    }

    /// The envelope after the API server has filled its missing requests, as it does when there is any limit.
    pub fn defaulted_envelope(&self) -> Option<Resources> {
        let mut envelope = self.envelope?;
        if envelope.limits != PerResource::default() {
            for resource in Resource::ALL {
                let fallback = || self.aggregate((resource, Side::Request)).or(envelope.limits[resource]);
                envelope.requests[resource] = envelope.requests[resource].or_else(fallback);
            }
        }
        Some(envelope)
    }

    /// The envelope as 1.37 completes it. Any value in it makes the server fill in every missing request, and each
    /// missing limit that all of the containers have.
    pub fn envelope_with_default_limits(&self) -> Option<Resources> {
        let mut envelope = self.envelope?;
        if envelope == Resources::default() {
            return Some(envelope);
        }
        for resource in Resource::ALL {
            let RequestLimit { request, limit } = envelope.request_limit(resource);
            let request = request.or(self.aggregate((resource, Side::Request))).or(limit);
            let all_have_limits =
                self.containers.iter().all(|container| container.resources.limits[resource].is_some());
            let default_limit =
                if all_have_limits { self.aggregate((resource, Side::Limit)).max(request) } else { None };
            envelope.set_request_limit(resource, RequestLimit { request, limit: limit.or(default_limit) });
        }
        Some(envelope)
    }

    /// Raises the values that the envelope has until the containers fit inside it.
    pub fn widen_envelope(&mut self, is_guaranteed: bool) {
        let Some(mut envelope) = self.envelope else { return };
        for resource in Resource::ALL {
            let aggregate = self.aggregate((resource, Side::Request)).unwrap_or_default();
            let request = envelope.requests[resource].map(|request| request.max(aggregate));
            let needed = self.largest_container_limit(resource).max(request).unwrap_or_default();
            let limit = envelope.limits[resource].map(|limit| limit.max(needed));
            envelope.set_request_limit(
                resource,
                RequestLimit { request: if is_guaranteed { limit } else { request }, limit },
            );
        }
        self.envelope = Some(envelope);
    }

    /// The envelope's limit must be at least this. The API server holds only regular containers to it.
    pub fn largest_container_limit(&self, resource: Resource) -> Option<Quantity> {
        let regular = self.containers.iter().filter(|container| container.role == Role::Regular);
        regular.filter_map(|container| container.resources.limits[resource]).max()
    }

    /// The memory limit that the kubelet puts on a container: its own, or else the envelope's.
    pub fn enforced_memory_limit(&self, container: &str) -> Option<Quantity> {
        self.container(container)?.resources.limits.memory.or_else(|| self.envelope?.limits.memory)
    }

    /// What a container can count on under that limit. The envelope's also has to hold the others' requests.
    pub fn memory_within(&self, container: &str, enforced_limit: Quantity) -> Quantity {
        match self.container(container).map(|found| found.resources.request_limit(Resource::Memory)) {
            Some(unlimited @ RequestLimit { limit: None, .. }) => {
                let all = self.aggregate((Resource::Memory, Side::Request)).unwrap_or_default();
                enforced_limit - (all - unlimited.request_or_zero())
            }
            _ => enforced_limit,
        }
    }

    /// The resources in which this pod differs from another size of itself.
    pub fn differs_in(&self, other: &Self) -> PerResource<bool> {
        PerResource::from_fn(|resource| Side::ALL.into_iter().any(|side| self.differs_at(other, (resource, side))))
    }

    pub fn differs_at(&self, other: &Self, key: Key) -> bool {
        let mut containers = self.containers.iter().zip(&other.containers);
        containers.any(|(this, other)| this.resources[key] != other.resources[key])
            || self.envelope.map(|this| this[key]) != other.envelope.map(|other| other[key])
    }

    pub fn qos(&self) -> Qos {
        match self.defaulted_envelope().filter(|envelope| *envelope != Resources::default()) {
            Some(envelope) => qos_of([&envelope].into_iter()),
            None => qos_of(self.containers.iter().map(|container| &container.resources)),
        }
    }

    /// A container to which a kubelet with the static CPU manager would pin cores. No API says whether a node has that.
    pub fn with_whole_cores(&self) -> Option<&Container> {
        let has_envelope = self.envelope.is_some_and(|envelope| envelope != Resources::default());
        let is_whole = |container: &&Container| {
            container.resources.requests.cpu.is_some_and(|cpu| cpu.is_multiple_of(Quantity::ONE))
        };
        self.long_running().find(is_whole).filter(|_| !has_envelope && self.qos() == Qos::Guaranteed)
    }

    /// What an HPA divides usage by. `container` is `None` for the whole pod. The HPA fails if a request is missing.
    pub fn request_for_utilization(&self, container: Option<&str>, resource: Resource) -> Option<Quantity> {
        match container {
            Some(name) => self.container(name)?.resources.requests[resource],
            None => {
                let of_containers =
                    || self.long_running().map(|container| container.resources.requests[resource]).sum();
                self.defaulted_envelope().and_then(|envelope| envelope.requests[resource]).or_else(of_containers)
            }
        }
    }

    pub fn size(&self) -> PodSize {
        let named = self.containers.iter().map(|container| (container.name.clone(), container.resources));
        PodSize { containers: named.collect(), envelope: self.envelope }
    }

    /// This pod with the values that `size` has for its containers and its envelope.
    pub fn with_size(&self, size: &PodSize) -> Self {
        let mut resources = self.clone();
        for container in &mut resources.containers {
            container.resources = size.containers.get(&container.name).copied().unwrap_or(container.resources);
        }
        resources.envelope = resources.envelope.map(|envelope| size.envelope.unwrap_or(envelope));
        resources
    }
}

fn qos_of<'a>(mut all: impl Iterator<Item = &'a Resources> + Clone) -> Qos {
    let is_set = |amount: Option<Quantity>| amount.is_some_and(|amount| amount > Quantity::ZERO);
    if !all.clone().any(|resources| KEYS.iter().any(|key| is_set(resources[*key]))) {
        Qos::BestEffort
    } else if all
        .all(|resources| resources.requests == resources.limits && KEYS.iter().all(|key| is_set(resources[*key])))
    {
        Qos::Guaranteed
    } else {
        Qos::Burstable
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{pod_resources, quantity};

    #[test]
    fn an_init_container_counts_beside_the_sidecars_listed_before_it() {
        let cpu = |text| pod_resources(text).aggregate((Resource::Cpu, Side::Request));
        assert_eq!(cpu("sidecar:a 100m; init:b 1; sidecar:c 200m; app 300m"), Some(quantity("1100m")));
        assert_eq!(cpu("init:b 500m; sidecar:c 200m; app 400m"), Some(quantity("600m")));
        assert_eq!(cpu("app"), None);
    }

    #[test]
    fn from_1_37_an_envelope_gets_every_request_and_the_limits_that_all_containers_have() {
        for (given, completed) in [
            ("a 100m/1 64Mi/128Mi; b 100m/1 64Mi; pod 500m", "pod 500m/2 128Mi"),
            ("a 100m/200m 64Mi/128Mi; pod 500m", "pod 500m/500m 64Mi/128Mi"),
            ("init:a; b 100m/1; pod 500m", "pod 500m"),
            ("a; pod -/1", "pod 1/1"),
            ("a 100m/1; pod", "pod"),
        ] {
            assert_eq!(
                pod_resources(given).envelope_with_default_limits(),
                pod_resources(&format!("a; {completed}")).envelope,
                "{given}"
            );
        }
    }

    #[test]
    fn an_envelope_alone_decides_the_qos_class() {
        assert_eq!(pod_resources("app 1/1 1Gi/1Gi").qos(), Qos::Guaranteed);
        assert_eq!(pod_resources("init:a; app 1/1 1Gi/1Gi").qos(), Qos::Burstable);
        assert_eq!(pod_resources("app 0").qos(), Qos::BestEffort);
        assert_eq!(pod_resources("app 1/1 1Gi/1Gi; pod 2/3").qos(), Qos::Burstable);
        assert_eq!(pod_resources("app; pod -/1 -/1Gi").qos(), Qos::Guaranteed);
    }
}
