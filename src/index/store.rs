//! Which version of each object the index has, and whether whole or in outline.
//!
//! Of a pod in a namespace that podfit has no business in, a sparing store keeps only what it takes of its node, and of
//! a controller there only that it exists. Should podfit come to have business there, the namespace waits until each
//! outline has been filled in.

use foldhash::HashMap;

use super::{Name, Origin};
use crate::api::policy::Mode;
use crate::model::cluster_state::{ClusterState, Touched};
use crate::model::meta::{Meta, Uid};
use crate::model::node::Tenancy;
use crate::model::watched_kind::{Digest, WatchedKind};

type Shelf = HashMap<Box<str>, Known>;

pub struct Store {
    pub cluster: ClusterState,
    is_sparing: bool,
    /// By kind, namespace and name.
    known: HashMap<WatchedKind, HashMap<Box<str>, Shelf>>,
}

struct Known {
    stamp: Stamp,
    form: Form,
}

/// An object's version, and in the highest bit whether the latest list has included it. There is one for every object,
/// and a flag of its own would take as much room as the version.
#[derive(Clone, Copy)]
struct Stamp(u64);

impl Stamp {
    const LISTED: u64 = 1 << 63;

    fn new(version: u64, is_listed: bool) -> Self {
        Self(if is_listed { version | Self::LISTED } else { version })
    }

    fn version(self) -> u64 {
        self.0 & !Self::LISTED
    }

    fn is_listed(self) -> bool {
        self.0 & Self::LISTED != 0
    }
}

enum Form {
    Whole(Uid),
    Outline(Option<Box<Tenancy>>),
}

/// Zero if it is no number that etcd gives.
fn version_of(meta: &Meta) -> u64 {
    meta.resource_version.parse().ok().filter(|version| *version < Stamp::LISTED).unwrap_or(0)
}

impl Store {
    pub fn new(cluster: ClusterState, is_sparing: bool) -> Self {
        Self { cluster, is_sparing, known: HashMap::default() }
    }

    fn get(&self, watched_kind: &WatchedKind, namespace: &str, name: &str) -> Option<&Known> {
        self.known.get(watched_kind)?.get(namespace)?.get(name)
    }

    pub fn has(&self, watched_kind: &WatchedKind, namespace: &str, name: &str) -> bool {
        self.get(watched_kind, namespace, name).is_some()
    }

    pub fn uid(&self, watched_kind: &WatchedKind, namespace: &str, name: &str) -> Option<&Uid> {
        match &self.get(watched_kind, namespace, name)?.form {
            Form::Whole(uid) => Some(uid),
            Form::Outline(_) => None,
        }
    }

    /// A namespace that has lost its label still has WorkloadSizes, and work of podfit's that may need reverting.
    fn has_business_in(&self, namespace: &str) -> bool {
        self.cluster.namespace_mode(namespace) != Mode::Disabled
            || namespace == self.cluster.own_namespace
            || self
                .cluster
                .namespaces
                .get(namespace)
                .is_some_and(|namespace_state| !namespace_state.workload_sizes.is_empty())
    }

    pub fn needs_filling(&self, namespace: &str) -> bool {
        self.cluster.namespaces.get(namespace).is_some_and(|state| state.outlines > 0)
            && self.has_business_in(namespace)
    }

    /// The lists that would fill in every outline that needs it.
    pub fn unfilled(&self) -> Vec<(WatchedKind, String)> {
        let mut lists = Vec::new();
        for namespace in self.cluster.namespaces.keys().filter(|namespace| self.needs_filling(namespace)) {
            let has_outline = |shelf: &Shelf| shelf.values().any(|known| matches!(known.form, Form::Outline(_)));
            let watched_kinds =
                self.known.iter().filter(|(_, shelves)| shelves.get(&**namespace).is_some_and(has_outline));
            lists.extend(watched_kinds.map(|(watched_kind, _)| (watched_kind.clone(), namespace.to_string())));
        }
        lists
    }

    pub fn is_stale(&self, watched_kind: &WatchedKind, meta: &Meta, origin: Origin) -> bool {
        let version = version_of(meta);
        match (origin, self.get(watched_kind, &meta.namespace, &meta.name)) {
            (Origin::List, _) | (Origin::Watch, None) => false,
            (Origin::Reply, None) => *watched_kind != WatchedKind::WorkloadSizes,
            (Origin::Watch | Origin::Reply, Some(old)) => version != 0 && version <= old.stamp.version(),
            (Origin::Filling, None | Some(Known { form: Form::Whole(_), .. })) => true,
            (Origin::Filling, Some(old)) => version < old.stamp.version(),
        }
    }

    pub fn apply(&mut self, watched_kind: &WatchedKind, meta: &Meta, digest: Digest, origin: Origin) -> Vec<Touched> {
        if self.is_stale(watched_kind, meta, origin) {
            return Vec::new();
        }
        let (namespace, version) = (meta.namespace.as_str(), version_of(meta));
        let old = self.get(watched_kind, namespace, &meta.name);
        let is_listed = origin == Origin::List || old.is_some_and(|old| old.stamp.is_listed());
        let may_outline = self.is_sparing && matches!(watched_kind, WatchedKind::Pods | WatchedKind::Controllers(_));
        let is_outline = may_outline && !self.has_business_in(namespace);
        let kept =
            self.uid(watched_kind, namespace, &meta.name).filter(|uid| !is_outline && **uid == meta.uid).cloned();
        let mut touched = if kept.is_some() { Vec::new() } else { self.remove(watched_kind, namespace, &meta.name) };
        let form = if is_outline {
            let tenancy = if let Digest::Pod(Some(pod)) = &digest { Tenancy::of(pod) } else { None };
            tenancy.iter().for_each(|tenancy| self.cluster.nodes.charge(tenancy));
            self.cluster.namespaces.entry(namespace.into()).or_default().outlines += 1;
            Form::Outline(tenancy.map(Box::new))
        } else {
            touched.extend(self.cluster.apply(meta, digest));
            Form::Whole(kept.unwrap_or_else(|| meta.uid.clone()))
        };
        let shelf = self.known.entry(watched_kind.clone()).or_default().entry(namespace.into()).or_default();
        shelf.insert(meta.name.as_str().into(), Known { stamp: Stamp::new(version, is_listed), form });
        touched.extend(
            (*watched_kind == WatchedKind::WorkloadSizes && self.needs_filling(namespace))
                .then_some(Touched::Structure),
        );
        touched
    }

    pub fn remove(&mut self, watched_kind: &WatchedKind, namespace: &str, name: &str) -> Vec<Touched> {
        match self.take(watched_kind, namespace, name) {
            None => Vec::new(),
            Some(Form::Whole(uid)) => {
                let meta = Meta::naming(namespace, name, uid);
                self.cluster.apply(&meta, watched_kind.digest(&meta, None))
            }
            Some(Form::Outline(tenancy)) => {
                tenancy.iter().for_each(|tenancy| self.cluster.nodes.refund(tenancy));
                let Some(namespace_state) = self.cluster.namespaces.get_mut(namespace) else { return Vec::new() };
                namespace_state.outlines -= 1;
                let was_last = namespace_state.outlines == 0;
                if namespace_state.is_empty() {
                    self.cluster.namespaces.remove(namespace);
                }
                let is_filled = was_last && self.has_business_in(namespace);
                if is_filled { vec![Touched::Namespace(namespace.into()), Touched::Structure] } else { Vec::new() }
            }
        }
    }

    fn take(&mut self, watched_kind: &WatchedKind, namespace: &str, name: &str) -> Option<Form> {
        let shelves = self.known.get_mut(watched_kind)?;
        let shelf = shelves.get_mut(namespace)?;
        let known = shelf.remove(name)?;
        if shelf.is_empty() {
            shelves.remove(namespace);
        }
        Some(known.form)
    }

    pub fn begin_list(&mut self, watched_kind: &WatchedKind) {
        let shelves = self.known.get_mut(watched_kind).into_iter().flat_map(HashMap::values_mut);
        shelves.flat_map(Shelf::values_mut).for_each(|known| known.stamp = Stamp::new(known.stamp.version(), false));
    }

    pub fn unlisted(&self, watched_kind: &WatchedKind) -> Vec<Name> {
        let shelves = self.known.get(watched_kind).into_iter().flatten();
        let all = shelves.flat_map(|(namespace, shelf)| shelf.iter().map(move |entry| (namespace, entry)));
        let unlisted = all.filter(|(_, (_, known))| !known.stamp.is_listed());
        unlisted.map(|(namespace, (name, _))| (namespace.to_string(), name.to_string())).collect()
    }
}
