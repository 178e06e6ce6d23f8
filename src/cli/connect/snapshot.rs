//! One reading of the cluster into the same digests that the server works from.

use std::collections::{BTreeSet, HashMap};

use anyhow::bail;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::{NamedWorkload, Namespaces, Session};
use crate::api::workload_size::Status;
use crate::cli::output::{notice, progress};
use crate::clock;
use crate::k8s::{Error, checkpoints, path};
use crate::model::cluster_state::ClusterState;
use crate::model::features::Features;
use crate::model::meta::{BuiltIn, Meta, ObjectId, Uid};
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::model::workload_size::{Unreadable, workload_size_name};
use crate::plan::observed::WorkloadState;
use crate::plan::workload::with_workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Workloads, policies and WorkloadSizes, which must be readable.
    WorkloadSizes,
    /// Also pods, nodes, autoscalers and every constraint.
    Everything,
    /// The same, whether or not podfit is installed.
    EverythingEvenWithoutPodfit,
}

pub struct Snapshot {
    pub cluster: ClusterState,
    pub namespaces: Namespaces,
    /// The kinds that this account may not read, and that the command can do without.
    pub unreadable: Vec<WatchedKind>,
    /// The custom kinds that own something.
    owners: BTreeSet<WatchedKind>,
}

impl Snapshot {
    pub fn empty(features: Features, namespaces: Namespaces) -> Self {
        let cluster = ClusterState { features, ..ClusterState::default() };
        Self { cluster, namespaces, unreadable: Vec::new(), owners: BTreeSet::new() }
    }

    pub async fn take(session: &Session, namespaces: Namespaces, depth: Depth) -> anyhow::Result<Self> {
        let _progress = progress("Reading the cluster");
        let snapshot = Mutex::new(Self::empty(session.features, namespaces));
        // The rest is digested in the light of the namespaces' labels.
        read(session, &snapshot, &WatchedKind::Namespaces, depth).await?;
        let is_wanted = |watched_kind: &WatchedKind| match watched_kind {
            WatchedKind::Namespaces | WatchedKind::FailedCreates => false,
            WatchedKind::Controllers(_)
            | WatchedKind::Policies
            | WatchedKind::ClusterPolicies
            | WatchedKind::WorkloadSizes => true,
            _ => depth != Depth::WorkloadSizes,
        };
        read_all(session, &snapshot, WatchedKind::standard().filter(is_wanted), depth).await?;
        let owners = snapshot.lock().owners.clone();
        read_all(session, &snapshot, owners.into_iter(), depth).await?;
        let mut snapshot = snapshot.into_inner();
        snapshot.unreadable.sort();
        snapshot.unreadable.dedup();
        Ok(snapshot)
    }

    /// The status of a workload's WorkloadSize, if it has one.
    pub fn workload_size(&self, workload: &NamedWorkload) -> Option<Result<&Status, &Unreadable>> {
        let workload_size = self
            .cluster
            .namespaces
            .get(&workload.key.namespace)?
            .workload_sizes
            .get(&workload_size_name(&workload.id))?;
        workload_size.belongs_to(&workload.id).then_some(workload_size.status.as_ref())
    }

    /// What podfit has learned of these workloads' usage, by their UIDs, as its next leader would start with it.
    pub async fn stored_usage(
        &self,
        session: &Session,
        workloads: &[NamedWorkload],
    ) -> anyhow::Result<HashMap<Uid, WorkloadState>> {
        // A checkpoint goes by its name, since it may be that of an earlier workload.
        let mut by_name = HashMap::new();
        for workload in workloads {
            if let Some(Ok(status)) = self.workload_size(workload) {
                let mut state = WorkloadState::default();
                state.load_inline_usage(status);
                by_name
                    .insert((workload.key.namespace.to_string(), workload_size_name(&workload.id)), (workload, state));
            }
        }
        if by_name.is_empty() {
            return Ok(HashMap::new());
        }
        for namespace in self.namespaces.each() {
            let listed = checkpoints::for_each(&session.api_server, namespace, |checkpoint| {
                if let Some((workload, state)) =
                    by_name.get_mut(&(checkpoint.namespace.clone(), checkpoint.name.clone()))
                {
                    state.load_checkpoint(checkpoint, &workload.key.uid, clock::now());
                }
            });
            match listed.await {
                Err(error) if error.code() == Some(403) => {
                    notice("Left out, since you may not list them: UsageCheckpoint objects.")
                }
                // The first release has no such kind.
                Err(error) if error.code() != Some(404) => {
                    return Err(session.explain("list UsageCheckpoint objects", &error));
                }
                _ => {}
            }
        }
        let states = by_name.into_values().map(|(workload, mut state)| {
            if let Some(reset_at) = with_workload(&self.cluster, &workload.key, |found| found.detail.reset_at).flatten()
            {
                state.learned.forget_before(reset_at);
            }
            (workload.key.uid.clone(), state)
        });
        Ok(states.collect())
    }

    /// Such as `namespace shop`, or `any namespace`.
    pub fn place(&self) -> String {
        if self.namespaces == Namespaces::All { "any namespace".into() } else { self.namespaces.to_string() }
    }

    /// An HPA that cannot be seen may hold any request.
    pub fn distrust_unseen_hpas(&mut self) {
        if self.unreadable.contains(&WatchedKind::Hpas) {
            self.cluster.health.insert(WatchedKind::Hpas, WatchHealth::Failing("you have no permission".into()));
        }
    }

    /// Says on standard error what the answer could not take into account.
    pub fn mention_unreadable(&self) {
        let kinds: Vec<&str> = self.unreadable.iter().map(|watched_kind| watched_kind.kind().1).collect();
        if !kinds.is_empty() {
            notice(format!("Left out, since you may not list them: {} objects.", kinds.join(", ")));
        }
    }

    pub fn apply(&mut self, watched_kind: &WatchedKind, object: &Value) {
        let Ok(meta) = Meta::deserialize(&object["metadata"]) else { return };
        let recorded = ObjectId::deserialize(&object["spec"]["workload"])
            .ok()
            .filter(|_| *watched_kind == WatchedKind::WorkloadSizes);
        let owner = recorded.as_ref().or(meta.controller());
        let custom = owner.filter(|id| WatchedKind::may_own_workloads(id));
        self.owners.extend(custom.map(WatchedKind::of_controller));
        self.cluster.apply(&meta, watched_kind.digest(&meta, Some(object)));
    }
}

/// The first failure in the order of the kinds, so that the same fault always gives the same line.
async fn read_all(
    session: &Session,
    snapshot: &Mutex<Snapshot>,
    watched_kinds: impl Iterator<Item = WatchedKind>,
    depth: Depth,
) -> anyhow::Result<()> {
    let reads = watched_kinds.map(|watched_kind| async move { read(session, snapshot, &watched_kind, depth).await });
    futures::future::join_all(reads).await.into_iter().collect()
}

async fn read(
    session: &Session,
    snapshot: &Mutex<Snapshot>,
    watched_kind: &WatchedKind,
    depth: Depth,
) -> anyhow::Result<()> {
    let is_cluster_wide = matches!(watched_kind, WatchedKind::Nodes | WatchedKind::ClusterPolicies);
    let namespaces = if is_cluster_wide { Namespaces::All } else { snapshot.lock().namespaces.clone() };
    for namespace in namespaces.each() {
        read_in(session, snapshot, watched_kind, namespace, depth).await?;
    }
    Ok(())
}

async fn read_in(
    session: &Session,
    snapshot: &Mutex<Snapshot>,
    watched_kind: &WatchedKind,
    namespace: Option<&str>,
    depth: Depth,
) -> anyhow::Result<()> {
    let Err(error) = list(session, snapshot, watched_kind, namespace).await else { return Ok(()) };
    let is_needed = match watched_kind {
        WatchedKind::WorkloadSizes => depth != Depth::EverythingEvenWithoutPodfit,
        WatchedKind::Pods | WatchedKind::Controllers(BuiltIn::Deployment | BuiltIn::ReplicaSet) => true,
        _ => false,
    };
    // Without permission the server says 403 even for a kind that it does not have.
    let is_absent = match error.code() {
        Some(404) => true,
        Some(403) => matches!(session.api_server.discover(watched_kind).await, Ok(None)),
        _ => false,
    };
    match (watched_kind, namespace) {
        (WatchedKind::Namespaces, Some(name)) if is_absent => {
            bail!("there is no namespace {name}; `kubectl get namespaces` lists them")
        }
        (WatchedKind::WorkloadSizes, _) if is_absent && is_needed => return Err(session.not_installed()),
        _ if is_absent => {}
        _ if is_needed || error.code() != Some(403) => {
            return Err(session.explain(&format!("list {} objects", watched_kind.kind().1), &error));
        }
        // Its children still tell that it is there.
        (WatchedKind::Custom { .. }, _) => {
            snapshot.lock().cluster.health.insert(watched_kind.clone(), WatchHealth::Failing(error.to_string()));
        }
        _ => snapshot.lock().unreadable.push(watched_kind.clone()),
    }
    Ok(())
}

async fn list(
    session: &Session,
    snapshot: &Mutex<Snapshot>,
    watched_kind: &WatchedKind,
    namespace: Option<&str>,
) -> Result<(), Error> {
    let api_server = &session.api_server;
    let Some(plural) = api_server.plural(watched_kind).await? else { return Ok(()) };
    let take = |object: &Value| snapshot.lock().apply(watched_kind, object);
    match (watched_kind, namespace) {
        // A role in one namespace can get that namespace, but not list them all.
        (WatchedKind::Namespaces, Some(name)) => {
            api_server.get(&path("v1", None, &[&plural, name])).await.map(|object| take(&object))
        }
        _ => api_server.for_each(&path(watched_kind.kind().0, namespace, &[&plural]), take).await,
    }
}
