//! The index: this replica's copy of the cluster. Watches and the replies to podfit's own writes keep it current. With
//! each change it updates what is published for the webhook, and tells the controller which workloads to reconcile.

#[cfg(test)]
mod published_tests;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use crate::clock;
use crate::model::cluster_state::{ClusterState, Touched};
use crate::model::controller::Controller;
use crate::model::meta::{Meta, Uid};
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::plan::admission::published::{Published, Update};
use store::Store;

/// An object's namespace and name.
pub type Name = (String, String);

pub struct Index {
    store: RwLock<Store>,
    published: RwLock<Published>,
    /// `None` while nobody reads it, as on a replica that does not lead.
    touched: Mutex<Option<BTreeSet<Touched>>>,
    has_touched: Notify,
    structure: watch::Sender<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The truth, even if its versions have gone backwards after a restore of etcd.
    List,
    /// It may be older than the reply to a write.
    Watch,
    /// It may be older than the watch, or be about an object that has since been deleted.
    Reply,
    /// It only replaces an outline.
    Filling,
}

impl Index {
    #[cfg(any(test, fuzzing))]
    pub fn new(cluster: ClusterState) -> Self {
        Self::with_store(Store::new(cluster, false))
    }

    /// An index that keeps only outlines of the pods and controllers in namespaces that have not opted in.
    pub fn sparing(cluster: ClusterState) -> Self {
        Self::with_store(Store::new(cluster, true))
    }

    fn with_store(store: Store) -> Self {
        Self {
            published: RwLock::new(Published::new(&store.cluster)),
            store: RwLock::new(store),
            touched: Mutex::default(),
            has_touched: Notify::new(),
            structure: watch::Sender::new(()),
        }
    }

    /// What the webhook reads. The planner never takes this lock, and a change holds it only to swap entries.
    pub fn published(&self) -> RwLockReadGuard<'_, Published> {
        self.published.read()
    }

    pub fn cluster(&self) -> MappedRwLockReadGuard<'_, ClusterState> {
        RwLockReadGuard::map(self.store.read(), |store| &store.cluster)
    }

    pub fn pod_uid(&self, (namespace, name): &Name) -> Option<Uid> {
        self.store.read().uid(&WatchedKind::Pods, namespace, name).cloned()
    }

    /// Whether the object exists, even if only its outline is kept.
    pub fn has(&self, watched_kind: &WatchedKind, namespace: &str, name: &str) -> bool {
        self.store.read().has(watched_kind, namespace, name)
    }

    /// Stores an object, and returns its name.
    pub fn apply(&self, watched_kind: &WatchedKind, object: &Value, origin: Origin) -> Option<Name> {
        let meta = Meta::deserialize(&object["metadata"]).ok()?;
        // Each of podfit's own writes comes back twice, as a reply and by the watch.
        let is_stale = self.store.read().is_stale(watched_kind, &meta, origin);
        if !is_stale {
            let digest = watched_kind.digest(&meta, Some(object));
            self.change(&meta.namespace, |store| store.apply(watched_kind, &meta, digest, origin));
        }
        Some((meta.namespace, meta.name))
    }

    /// Takes an object's last state, and then removes it.
    pub fn delete(&self, watched_kind: &WatchedKind, object: &Value) {
        let Some(name) = self.apply(watched_kind, object, Origin::Watch) else { return };
        self.remove(watched_kind, &name, |uid| object["metadata"]["uid"] == uid);
    }

    pub fn remove(&self, watched_kind: &WatchedKind, (namespace, name): &Name, is_meant: impl FnOnce(&str) -> bool) {
        self.change(namespace, |store| {
            let is_there = store.uid(watched_kind, namespace, name).is_none_or(|uid| is_meant(uid));
            if is_there { store.remove(watched_kind, namespace, name) } else { Vec::new() }
        });
    }

    pub fn begin_list(&self, watched_kind: &WatchedKind) {
        self.store.write().begin_list(watched_kind);
    }

    /// Whatever the list did not include is gone.
    pub fn end_list(&self, watched_kind: &WatchedKind) {
        let gone = self.store.read().unlisted(watched_kind);
        gone.iter().for_each(|name| self.remove(watched_kind, name, |_| true));
    }

    /// The kinds to list, each in one namespace, because outlines there are no longer enough.
    pub fn unfilled(&self) -> Vec<(WatchedKind, String)> {
        self.store.read().unfilled()
    }

    /// Waits until a namespace that has just opted in is known in full.
    pub async fn filled(&self, namespace: &str) {
        let mut changes = self.structure();
        while self.store.read().needs_filling(namespace) && changes.changed().await.is_ok() {}
    }

    /// Waits until a controller has been seen.
    pub async fn controller(&self, namespace: &str, uid: &str) -> Controller {
        let mut changes = self.structure();
        loop {
            if let Some(seen) =
                self.cluster().namespaces.get(namespace).and_then(|state| state.controller(uid).cloned())
            {
                return seen;
            }
            changes.changed().await.ok();
        }
    }

    /// Returns whether it has changed.
    pub fn set_health(&self, watched_kind: &WatchedKind, health: WatchHealth) -> bool {
        self.update(|cluster| cluster.health.insert(watched_kind.clone(), health.clone()) != Some(health))
    }

    /// Makes a change that may bear on every workload. `change` returns whether it changed anything.
    pub fn update(&self, change: impl FnOnce(&mut ClusterState) -> bool) -> bool {
        let mut is_changed = false;
        self.change("", |store| {
            is_changed = change(&mut store.cluster);
            if is_changed { vec![Touched::Everything, Touched::Structure] } else { Vec::new() }
        });
        is_changed
    }

    /// Every change goes through here. `change` is about objects in `namespace`, and returns what it has touched.
    fn change(&self, namespace: &str, change: impl FnOnce(&mut Store) -> Vec<Touched>) {
        let mut store = self.store.write();
        let touched = change(&mut store);
        let nodes = store.cluster.nodes.take_changed();
        // Other changes go on waiting, so updates are published in their order.
        let store = RwLockWriteGuard::downgrade(store);
        let update = Update::after(&store.cluster, namespace, &touched, nodes, clock::now());
        let _replaced = self.published.write().apply(update);
        drop(store);
        for what in touched {
            if what == Touched::Structure {
                self.structure.send_replace(());
            } else if self.touched.lock().as_mut().is_some_and(|touched| touched.insert(what)) {
                self.has_touched.notify_one();
            }
        }
    }

    /// Collects what is touched from now on. There is one such reader at a time.
    pub fn touches(&self) -> Touches<'_> {
        *self.touched.lock() = Some(BTreeSet::new());
        Touches(self)
    }

    /// Signals each change to namespaces, policies or the health of a watch, and to the labels and owners of controllers.
    pub fn structure(&self) -> watch::Receiver<()> {
        self.structure.subscribe()
    }

    pub async fn synced(&self) {
        let mut changes = self.structure();
        while !self.cluster().has_synced() && changes.changed().await.is_ok() {}
    }
}

pub struct Touches<'a>(&'a Index);

impl Touches<'_> {
    /// Waits until something has been touched, and returns all of it.
    pub async fn next(&self) -> BTreeSet<Touched> {
        self.0.has_touched.notified().await;
        self.0.touched.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }
}

impl Drop for Touches<'_> {
    fn drop(&mut self) {
        *self.0.touched.lock() = None;
    }
}
