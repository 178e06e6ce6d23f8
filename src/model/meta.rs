//! The parts of an object's metadata that podfit reads. `ObjectId` names an owner or a workload, and `BuiltIn` lists
//! the controller kinds that podfit knows.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use crate::api::SKIP_ANNOTATION;
use crate::api::annotation::Annotation;
use crate::api::selector::Labels;
use crate::base::reason::{Note, Reason};
use crate::base::resources::null_as_default;
use crate::base::schedule::Time;

pub type Uid = Arc<str>;

/// What the API server allows for the keys and values of an object's annotations together.
pub const MOST_ANNOTATION_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: Uid,
    pub resource_version: SmolStr,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    #[serde(deserialize_with = "null_as_default")]
    pub labels: Labels,
    pub annotations: Option<BTreeMap<String, String>>,
    /// For a pod under admission, the size of all its annotations. Only podfit's own are kept.
    #[serde(skip)]
    pub annotation_bytes: usize,
    #[serde(rename = "ownerReferences", deserialize_with = "controller_among")]
    pub controller: Option<ObjectId>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: SmolStr,
    kind: SmolStr,
    name: SmolStr,
    uid: Uid,
    controller: Option<bool>,
}

/// Reads `ownerReferences`.
pub fn controller_among<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ObjectId>, D::Error> {
    let owners: Vec<Reference> = null_as_default(deserializer)?;
    Ok(owners.into_iter().find(|owner| owner.controller == Some(true)).map(ObjectId::from))
}

/// Names one object in a namespace that is known from context. An owner shares its own with all of its children.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Reference")]
pub struct ObjectId(Arc<Names>);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Names {
    pub name: SmolStr,
    pub uid: Uid,
    of_type: TypeRef,
}

/// A built-in type is static, since concurrent admission requests would contend for its reference count.
#[derive(Debug, PartialEq, Eq)]
enum TypeRef {
    BuiltIn(&'static Type),
    Other(Box<Type>),
}

impl Default for TypeRef {
    fn default() -> Self {
        Self::Other(Box::default())
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Type {
    pub api_version: String,
    pub kind: String,
    built_in: Option<BuiltIn>,
}

static BUILT_IN_TYPES: LazyLock<[Type; 6]> = LazyLock::new(|| {
    BuiltIn::ALL.map(|built_in| {
        let (api_version, kind, _) = built_in.names();
        Type { api_version: api_version.into(), kind: kind.into(), built_in: Some(built_in) }
    })
});

impl Deref for Names {
    type Target = Type;

    fn deref(&self) -> &Type {
        match &self.of_type {
            TypeRef::BuiltIn(built_in) => built_in,
            TypeRef::Other(other) => other,
        }
    }
}

impl Deref for ObjectId {
    type Target = Names;

    fn deref(&self) -> &Names {
        &self.0
    }
}

impl From<Reference> for ObjectId {
    fn from(Reference { api_version, kind, name, uid, .. }: Reference) -> Self {
        Self::new(api_version, kind, name, uid)
    }
}

/// The kinds of controller that podfit knows the insides of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BuiltIn {
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    CronJob,
    Job,
}

impl BuiltIn {
    pub const ALL: [Self; 6] =
        [Self::Deployment, Self::ReplicaSet, Self::StatefulSet, Self::DaemonSet, Self::CronJob, Self::Job];

    /// The API version, kind and plural.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Deployment => ("apps/v1", "Deployment", "deployments"),
            Self::ReplicaSet => ("apps/v1", "ReplicaSet", "replicasets"),
            Self::StatefulSet => ("apps/v1", "StatefulSet", "statefulsets"),
            Self::DaemonSet => ("apps/v1", "DaemonSet", "daemonsets"),
            Self::CronJob => ("batch/v1", "CronJob", "cronjobs"),
            Self::Job => ("batch/v1", "Job", "jobs"),
        }
    }

    /// Where such an object keeps its pod template, as a JSON pointer.
    pub fn template_pointer(self) -> &'static str {
        if self == Self::CronJob { "/spec/jobTemplate/spec/template" } else { "/spec/template" }
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl ObjectId {
    pub fn new(api_version: impl AsRef<str>, kind: impl AsRef<str>, name: impl Into<SmolStr>, uid: Uid) -> Self {
        let (api_version, kind) = (api_version.as_ref(), kind.as_ref());
        let is_same = |known: &&Type| known.kind == kind && group_of(&known.api_version) == group_of(api_version);
        let of_type = match BUILT_IN_TYPES.iter().find(is_same) {
            Some(known) if known.api_version == api_version => TypeRef::BuiltIn(known),
            known => {
                let built_in = known.and_then(|known| known.built_in);
                TypeRef::Other(Box::new(Type { api_version: api_version.into(), kind: kind.into(), built_in }))
            }
        };
        Self(Arc::new(Names { name: name.into(), uid, of_type }))
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn built_in(&self) -> Option<BuiltIn> {
        self.0.built_in
    }

    /// Whether a reference by name, as an autoscaler makes, can mean this object.
    pub fn is_named_by(&self, reference: &Self) -> bool {
        let same_group = reference.group().is_empty() || reference.group() == self.group();
        same_group && reference.kind.eq_ignore_ascii_case(&self.kind) && reference.name == self.name
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl Meta {
    pub fn naming(namespace: &str, name: &str, uid: Uid) -> Self {
        Self { namespace: namespace.into(), name: name.into(), uid, ..Self::default() }
    }

    pub fn controller(&self) -> Option<&ObjectId> {
        self.controller.as_ref()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn is_annotated_true(&self, key: &str) -> bool {
        self.annotation(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn is_skipped(&self) -> bool {
        self.is_annotated_true(SKIP_ANNOTATION)
    }

    /// One of podfit's own annotations.
    pub fn stored<T: Annotation>(&self) -> Result<Option<T>, Note> {
        self.annotation(T::KEY).map(T::parse).transpose().map_err(|error| Reason::RecordUnreadable.because(error))
    }
}
