//! One reading of the cluster into the same digests that the server works from.

use std::collections::BTreeSet;

use anyhow::bail;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::Session;
use super::names::Workload;
use crate::api::record::Status;
use crate::cli::output::{notice, progress};
use crate::cluster::{Error, path};
use crate::model::features::Features;
use crate::model::feed::{Feed, Health};
use crate::model::meta::{BuiltIn, Meta, ObjectId};
use crate::model::record::record_name;
use crate::model::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Workloads, policies and podfit's records, which must be readable.
    Records,
    /// Also pods, nodes, autoscalers and every constraint.
    Everything,
    /// The same, whether or not podfit is installed.
    EverythingEvenWithoutPodfit,
}

pub struct Snapshot {
    pub world: World,
    /// `None` for all of them.
    pub namespace: Option<String>,
    /// The kinds that this account may not read, and that the command can do without.
    pub unreadable: Vec<Feed>,
    /// The custom kinds that own something.
    owners: BTreeSet<Feed>,
}

impl Snapshot {
    pub fn empty(features: Features, namespace: Option<&str>) -> Self {
        let world = World { features, ..World::default() };
        Self { world, namespace: namespace.map(String::from), unreadable: Vec::new(), owners: BTreeSet::new() }
    }

    pub async fn take(session: &Session, namespace: Option<&str>, depth: Depth) -> anyhow::Result<Self> {
        let _progress = progress("Reading the cluster");
        let snapshot = Mutex::new(Self::empty(session.features, namespace));
        // The rest is digested in the light of the namespaces' labels.
        read(session, &snapshot, &Feed::Namespaces, depth).await?;
        let is_wanted = |feed: &Feed| match feed {
            Feed::Namespaces | Feed::FailedCreates => false,
            Feed::Controllers(_) | Feed::Policies | Feed::ClusterPolicies | Feed::Records => true,
            _ => depth != Depth::Records,
        };
        read_all(session, &snapshot, Feed::standard().filter(is_wanted), depth).await?;
        let owners = snapshot.lock().owners.clone();
        read_all(session, &snapshot, owners.into_iter(), depth).await?;
        let mut snapshot = snapshot.into_inner();
        snapshot.unreadable.sort();
        Ok(snapshot)
    }

    /// podfit's record of a workload, if it has one. An error says why that cannot be read.
    pub fn record(&self, workload: &Workload) -> Option<Result<&Status, &String>> {
        let record = self.world.namespaces.get(&workload.key.namespace)?.records.get(&record_name(&workload.id))?;
        (record.workload == workload.id.uid).then_some(record.status.as_ref())
    }

    /// `namespace shop`, or `any namespace`.
    pub fn place(&self) -> String {
        self.namespace.as_ref().map_or("any namespace".into(), |namespace| format!("namespace {namespace}"))
    }

    /// Says on standard error what the answer could not take into account.
    pub fn mention_unreadable(&self) {
        let kinds: Vec<&str> = self.unreadable.iter().map(|feed| feed.kind().1).collect();
        if !kinds.is_empty() {
            notice(format!("Left out, since you may not list them: {} objects.", kinds.join(", ")));
        }
    }

    pub fn apply(&mut self, feed: &Feed, object: &Value) {
        let Ok(meta) = Meta::deserialize(&object["metadata"]) else { return };
        let recorded = ObjectId::deserialize(&object["spec"]["workload"]).ok().filter(|_| *feed == Feed::Records);
        let owner = recorded.as_ref().or(meta.controller());
        let custom = owner.filter(|id| id.built_in().is_none() && id.kind != "Node");
        self.owners.extend(custom.map(Feed::of_controller));
        self.world.apply(&meta, feed.digest(&meta, Some(object)));
    }
}

/// The first failure in the order of `feeds`, so that the same fault always gives the same line.
async fn read_all(
    session: &Session,
    snapshot: &Mutex<Snapshot>,
    feeds: impl Iterator<Item = Feed>,
    depth: Depth,
) -> anyhow::Result<()> {
    let reads = feeds.map(|feed| async move { read(session, snapshot, &feed, depth).await });
    futures::future::join_all(reads).await.into_iter().collect()
}

async fn read(session: &Session, snapshot: &Mutex<Snapshot>, feed: &Feed, depth: Depth) -> anyhow::Result<()> {
    let namespace = snapshot.lock().namespace.clone();
    let Err(error) = list(session, snapshot, feed, namespace.as_deref()).await else { return Ok(()) };
    let is_needed = match feed {
        Feed::Records => depth != Depth::EverythingEvenWithoutPodfit,
        Feed::Pods | Feed::Controllers(BuiltIn::Deployment | BuiltIn::ReplicaSet) => true,
        _ => false,
    };
    // Without permission the server says 403 even for a kind that it does not have.
    let is_absent = match error.code() {
        Some(404) => true,
        Some(403) => matches!(session.cluster.discover(feed).await, Ok(None)),
        _ => false,
    };
    match (feed, namespace) {
        (Feed::Namespaces, Some(name)) if is_absent => {
            bail!("there is no namespace {name}; `kubectl get namespaces` lists them")
        }
        (Feed::Records, _) if is_absent && is_needed => return Err(session.not_installed()),
        _ if is_absent => {}
        _ if is_needed || error.code() != Some(403) => {
            return Err(session.explain(&format!("list {} objects", feed.kind().1), &error));
        }
        // Its children still tell that it is there.
        (Feed::Custom { .. }, _) => {
            snapshot.lock().world.health.insert(feed.clone(), Health::Failing(error.to_string()));
        }
        _ => snapshot.lock().unreadable.push(feed.clone()),
    }
    Ok(())
}

async fn list(
    session: &Session,
    snapshot: &Mutex<Snapshot>,
    feed: &Feed,
    namespace: Option<&str>,
) -> Result<(), Error> {
    let cluster = &session.cluster;
    let Some(plural) = cluster.plural(feed).await? else { return Ok(()) };
    let take = |object: &Value| snapshot.lock().apply(feed, object);
    match (feed, namespace) {
        // A role in one namespace can get that namespace, but not list them all.
        (Feed::Namespaces, Some(name)) => cluster.get(&path("v1", None, &[&plural, name])).await.map(|own| take(&own)),
        _ => {
            let is_namespaced = !matches!(feed, Feed::Namespaces | Feed::Nodes | Feed::ClusterPolicies);
            cluster.for_each(&path(feed.kind().0, namespace.filter(|_| is_namespaced), &[&plural]), take).await
        }
    }
}
