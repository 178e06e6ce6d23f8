//! The stored forms of a pod's size: what it has, and the target that podfit has for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::base::by_name::ByName;
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, Resource, Resources, is_default};

/// The requests and limits of a pod or a template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodSize {
    /// By container name, init containers included.
    #[serde(default, skip_serializing_if = "ByName::is_empty")]
    pub containers: ByName<Resources>,
    /// The pod-level resources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Resources>,
}

/// The target for one resource of one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceTarget {
    /// The request, before constraints trim it.
    pub request: Quantity,
    /// The limit does not go below this, where the policy lets podfit move it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub least_limit: Option<Quantity>,
    /// Copied from the running pods: new pods get it, and running ones are left alone.
    #[serde(rename = "held", default, skip_serializing_if = "is_default")]
    pub copies_pods: bool,
    /// Chosen while limits could not fall. They still do not, so a switch to Proportional gets a canary of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub raise_only: bool,
    /// The request comes from measured memory, which may be page cache, so only leastLimit raises the limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit_needs_evidence: bool,
    /// Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running pods get it too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fits_hpa: bool,
    /// The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit_percent: u32,
}

impl ResourceTarget {
    pub fn at(request: Quantity) -> Self {
        Self {
            request,
            least_limit: None,
            copies_pods: false,
            raise_only: false,
            limit_needs_evidence: false,
            fits_hpa: false,
            limit_percent: 0,
        }
    }
}

/// A value for some resources of some containers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent, bound(serialize = "T: Serialize + PartialEq", deserialize = "T: Deserialize<'de>"))]
#[schemars(bound = "T: JsonSchema + Serialize + PartialEq")]
pub struct ByContainer<T>(ByName<PerResource<Option<T>>>);

pub type Targets = ByContainer<ResourceTarget>;

impl<T> Default for ByContainer<T> {
    fn default() -> Self {
        Self(ByName::default())
    }
}

impl<T> ByContainer<T> {
    pub fn get(&self, container: &str, resource: Resource) -> Option<&T> {
        self.0.get(container)?[resource].as_ref()
    }

    pub fn set(&mut self, container: &str, resource: Resource, value: T) {
        self.0.get_or_default(container)[resource] = Some(value);
    }

    pub fn remove(&mut self, container: &str, resource: Resource) -> Option<T> {
        let values = self.0.get_mut(container)?;
        let removed = values[resource].take();
        if values.cpu.is_none() && values.memory.is_none() {
            self.0.retain(|name| name != container);
        }
        removed
    }

    /// Sets or removes a value.
    pub fn put(&mut self, container: &str, resource: Resource, value: Option<T>) {
        match value {
            Some(value) => self.set(container, resource, value),
            None => drop(self.remove(container, resource)),
        }
    }

    /// The values that `change` keeps, as it changes them.
    pub fn filter_map<U>(&self, mut change: impl FnMut(&str, Resource, &T) -> Option<U>) -> ByContainer<U> {
        let changed = self.0.iter().filter_map(|(name, values)| {
            let values = PerResource::from_fn(|resource| change(name, resource, values[resource].as_ref()?));
            (values.cpu.is_some() || values.memory.is_some()).then(|| (name.clone(), values))
        });
        ByContainer(changed.collect())
    }

    /// The containers that have a value.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(SmolStr::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Resource, &T)> {
        self.0.iter().flat_map(|(name, values)| {
            Resource::ALL
                .into_iter()
                .filter_map(move |resource| Some((name.as_str(), resource, values[resource].as_ref()?)))
        })
    }
}

impl<'a, T> FromIterator<(&'a str, Resource, T)> for ByContainer<T> {
    fn from_iter<I: IntoIterator<Item = (&'a str, Resource, T)>>(entries: I) -> Self {
        let mut all = Self::default();
        for (container, resource, value) in entries {
            all.set(container, resource, value);
        }
        all
    }
}
