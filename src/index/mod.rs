//! The shared copy of the world. Watches and the replies to podfit's own writes feed it, and it tells the resizer
//! what they touched.

mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use crate::model::cluster_state::{ClusterState, Touched};
use crate::model::controller::Controller;
use crate::model::meta::{Meta, Uid};
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::model::workload_size::StoredWorkloadSize;
use store::Store;

/// An object's namespace and name.
pub type Name = (String, String);

pub struct Index {
    store: RwLock<Store>,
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
    pub fn new(cluster: ClusterState) -> Self {
        let store = RwLock::new(Store::new(cluster, false));
        Self { store, touched: Mutex::default(), has_touched: Notify::new(), structure: watch::Sender::new(()) }
    }

    /// An index that keeps only outlines of the pods and controllers in namespaces that have not opted in.
    pub fn sparing(cluster: ClusterState) -> Self {
        Self { store: RwLock::new(Store::new(cluster, true)), ..Self::new(ClusterState::default()) }
    }

    pub fn cluster(&self) -> MappedRwLockReadGuard<'_, ClusterState> {
        RwLockReadGuard::map(self.store.read(), |store| &store.cluster)
    }

    pub fn pod_uid(&self, (namespace, name): &Name) -> Option<Uid> {
        self.store.read().uid(&WatchedKind::Pods, namespace, name).cloned()
    }

    /// Stores an object, and returns its name.
    pub fn apply(&self, watched_kind: &WatchedKind, object: &Value, origin: Origin) -> Option<Name> {
        let meta = Meta::deserialize(&object["metadata"]).ok()?;
        // Each of podfit's own writes comes back twice, as a reply and by the watch.
        let is_stale = self.store.read().is_stale(watched_kind, &meta, origin);
        if !is_stale {
            let digest = watched_kind.digest(&meta, Some(object));
            let touched = self.store.write().apply(watched_kind, &meta, digest, origin);
            self.touch(touched);
        }
        Some((meta.namespace, meta.name))
    }

    /// Takes an object's last state, and then removes it.
    pub fn delete(&self, watched_kind: &WatchedKind, object: &Value) {
        let Some(name) = self.apply(watched_kind, object, Origin::Watch) else { return };
        self.remove(watched_kind, &name, |uid| object["metadata"]["uid"] == uid);
    }

    pub fn remove(&self, watched_kind: &WatchedKind, (namespace, name): &Name, is_meant: impl FnOnce(&str) -> bool) {
        let mut store = self.store.write();
        if store.uid(watched_kind, namespace, name).is_none_or(|uid| is_meant(uid)) {
            let touched = store.remove(watched_kind, namespace, name);
            drop(store);
            self.touch(touched);
        }
    }

    pub fn begin_list(&self, watched_kind: &WatchedKind) {
        self.store.write().begin_list(watched_kind);
    }

    /// Whatever the list did not include is gone.
    pub fn end_list(&self, watched_kind: &WatchedKind) {
        let gone = self.store.read().unlisted(watched_kind);
        gone.iter().for_each(|name| self.remove(watched_kind, name, |_| true));
    }

    /// The feeds to list, each in one namespace, because outlines there are no longer enough.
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
            if let Some(seen) = self.cluster().namespaces.get(namespace).and_then(|own| own.controller(uid).cloned()) {
                return seen;
            }
            changes.changed().await.ok();
        }
    }

    /// Changes a record in a way that bears on no plan.
    pub fn adjust_record(&self, namespace: &str, name: &str, change: impl FnOnce(&mut StoredWorkloadSize)) {
        let mut store = self.store.write();
        if let Some(workload_size) =
            store.cluster.namespaces.get_mut(namespace).and_then(|own| own.workload_sizes.get_mut(name))
        {
            change(workload_size);
        }
    }

    /// Returns whether that is news.
    pub fn set_health(&self, watched_kind: &WatchedKind, health: WatchHealth) -> bool {
        self.update(|cluster| cluster.health.insert(watched_kind.clone(), health.clone()) != Some(health))
    }

    /// Makes a change that may bear on every workload. `change` returns whether it changed anything.
    pub fn update(&self, change: impl FnOnce(&mut ClusterState) -> bool) -> bool {
        let is_changed = change(&mut self.store.write().cluster);
        if is_changed {
            self.touch(vec![Touched::Everything, Touched::Structure]);
        }
        is_changed
    }

    fn touch(&self, touched: Vec<Touched>) {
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

    /// Signals each change to namespaces, policies or the health of a feed, and to the labels and owners of controllers.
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
