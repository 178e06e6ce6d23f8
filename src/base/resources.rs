//! CPU and memory, and the request and limit that a container has for each. podfit sizes only these two resources, so
//! they are fields of a struct and not keys of a map.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Index, IndexMut};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::base::quantity::Quantity;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|resource| resource.name() == name)
    }

    /// podfit writes whole millicores and whole Mi.
    pub fn unit(self) -> Quantity {
        match self {
            Self::Cpu => Quantity::MILLI,
            Self::Memory => Quantity::MIB,
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One value for CPU and one for memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, bound(serialize = "T: Serialize + Default + PartialEq"))]
#[serde(bound(deserialize = "T: Deserialize<'de> + Default"))]
#[schemars(bound = "T: JsonSchema + Serialize + Default + PartialEq", description = "")]
pub struct PerResource<T> {
    #[serde(skip_serializing_if = "is_default")]
    pub cpu: T,
    #[serde(skip_serializing_if = "is_default")]
    pub memory: T,
}

pub type Amounts = PerResource<Option<Quantity>>;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl<T> PerResource<T> {
    pub fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }

    pub fn try_from_fn<E>(mut value: impl FnMut(Resource) -> Result<T, E>) -> Result<Self, E> {
        Ok(Self { cpu: value(Resource::Cpu)?, memory: value(Resource::Memory)? })
    }
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;
    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Request,
    Limit,
}

impl Side {
    pub const ALL: [Self; 2] = [Self::Request, Self::Limit];

    /// The field of a `resources` block that holds this side.
    pub fn field(self) -> &'static str {
        match self {
            Self::Request => "requests",
            Self::Limit => "limits",
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.field().trim_end_matches('s'))
    }
}

/// One of the four values of a `resources` block.
pub type Key = (Resource, Side);

pub const KEYS: [Key; 4] = [
    (Resource::Cpu, Side::Request),
    (Resource::Memory, Side::Request),
    (Resource::Cpu, Side::Limit),
    (Resource::Memory, Side::Limit),
];

/// The request and limit for one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RequestLimit {
    pub request: Option<Quantity>,
    pub limit: Option<Quantity>,
}

impl RequestLimit {
    pub fn request_or_zero(self) -> Quantity {
        self.request.unwrap_or_default()
    }
}

/// The CPU and memory of a `resources` block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    pub limits: Amounts,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    pub requests: Amounts,
}

impl Resources {
    pub fn request_limit(&self, resource: Resource) -> RequestLimit {
        RequestLimit { request: self.requests[resource], limit: self.limits[resource] }
    }

    pub fn set_request_limit(&mut self, resource: Resource, pair: RequestLimit) {
        self.requests[resource] = pair.request;
        self.limits[resource] = pair.limit;
    }
}

impl Index<Key> for Resources {
    type Output = Option<Quantity>;
    fn index(&self, (resource, side): Key) -> &Option<Quantity> {
        match side {
            Side::Request => &self.requests[resource],
            Side::Limit => &self.limits[resource],
        }
    }
}

impl IndexMut<Key> for Resources {
    fn index_mut(&mut self, (resource, side): Key) -> &mut Option<Quantity> {
        match side {
            Side::Request => &mut self.requests[resource],
            Side::Limit => &mut self.limits[resource],
        }
    }
}

impl JsonSchema for Resources {
    fn schema_name() -> Cow<'static, str> {
        "Resources".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let amounts = Amounts::json_schema(generator);
        schemars::json_schema!({"type": "object", "properties": {"requests": amounts, "limits": amounts}})
    }
}

/// Go writes an empty list or map as `null` where the field is not optional.
pub fn null_as_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
