//! A pod reduced to its resources, with Kubernetes' own rules for adding them up.

use smol_str::SmolStr;

use crate::api::size::Size;
use crate::quantity::Quantity;
use crate::resources::{KEYS, Key, PerResource, Resource, Resources, Side};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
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
    /// The heap size that its runtime is configured to grow to.
    pub heap: Option<Quantity>,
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

impl Shape {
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
            .all(|wanted| self.container(&wanted.name).is_some_and(|own| own.resources == wanted.resources))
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

    pub fn qos(&self) -> Qos {
        match self.defaulted_envelope().filter(|envelope| *envelope != Resources::default()) {
            Some(envelope) => qos_of([&envelope].into_iter()),
            None => qos_of(self.containers.iter().map(|container| &container.resources)),
        }
    }

    pub fn size(&self) -> Size {
        let named = self.containers.iter().map(|container| (container.name.clone(), container.resources));
        Size { containers: named.collect(), envelope: self.envelope }
    }

    /// This pod with the values that `size` has for its containers and its envelope.
    pub fn with_size(&self, size: &Size) -> Self {
        let mut shape = self.clone();
        for container in &mut shape.containers {
            container.resources = size.containers.get(&container.name).copied().unwrap_or(container.resources);
        }
        shape.envelope = shape.envelope.map(|own| size.envelope.unwrap_or(own));
        shape
    }
}

fn qos_of<'a>(mut stanzas: impl Iterator<Item = &'a Resources> + Clone) -> Qos {
    let is_set = |amount: Option<Quantity>| amount > Some(Quantity::ZERO);
    if !stanzas.clone().any(|stanza| KEYS.iter().any(|key| is_set(stanza[*key]))) {
        Qos::BestEffort
    } else if stanzas.all(|stanza| stanza.requests == stanza.limits && KEYS.iter().all(|key| is_set(stanza[*key]))) {
        Qos::Guaranteed
    } else {
        Qos::Burstable
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{quantity, shape};

    #[test]
    fn an_init_container_counts_beside_the_sidecars_listed_before_it() {
        let cpu = |text| shape(text).aggregate((Resource::Cpu, Side::Request));
        assert_eq!(cpu("sidecar:a 100m; init:b 1; sidecar:c 200m; app 300m"), Some(quantity("1100m")));
        assert_eq!(cpu("init:b 500m; sidecar:c 200m; app 400m"), Some(quantity("600m")));
        assert_eq!(cpu("app"), None);
    }

    #[test]
    fn an_envelope_alone_decides_the_qos_class() {
        assert_eq!(shape("app 1/1 1Gi/1Gi").qos(), Qos::Guaranteed);
        assert_eq!(shape("init:a; app 1/1 1Gi/1Gi").qos(), Qos::Burstable);
        assert_eq!(shape("app 0").qos(), Qos::BestEffort);
        assert_eq!(shape("app 1/1 1Gi/1Gi; pod 2/3").qos(), Qos::Burstable);
        assert_eq!(shape("app; pod -/1 -/1Gi").qos(), Qos::Guaranteed);
    }
}
