//! What the webhook reads: for each workload, the size that its WorkloadSize publishes, with all that it takes to give
//! that size to a pod.
//!
//! It is a copy, so that the webhook shares nothing with the planner. Every replica keeps one, and brings it up to date
//! with each change of its [`ClusterState`]. An [`Update`] is worked out first, so that applying it takes a moment.

use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::inputs::AdmissionInputs;
use super::new_pod::{self, Admitted, Arrival};
use crate::api::policy::Mode;
use crate::base::reason::Reason;
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, Touched, WorkloadKey};
use crate::model::features::Features;
use crate::model::limit_range::LimitRange;
use crate::model::meta::Uid;
use crate::model::namespace_state::NamespaceState;
use crate::model::node::{NodeCapacity, Nodes};
use crate::model::quota::Quota;
use crate::model::quota_usage::{QuotaTotals, Stake};
use crate::plan::constraints::{QuotaAccount, WorkloadConstraints};
use crate::plan::workload::{Workload, with_workload};

#[derive(Debug, Default)]
pub struct Published {
    features: Features,
    nodes: Nodes,
    namespaces: HashMap<SmolStr, PublishedNamespace>,
}

#[derive(Debug)]
struct PublishedNamespace {
    limit_ranges: Vec<LimitRange>,
    quotas: Vec<(Quota, QuotaTotals)>,
    /// By the UID of the workload, and of each ReplicaSet or Job through which it owns pods.
    workloads: HashMap<Uid, Arc<PublishedWorkload>>,
}

#[derive(Debug)]
struct PublishedWorkload {
    uid: Uid,
    /// False for a custom kind that no policy names. Its own pods are not sized, only those of its ReplicaSets.
    sizes_direct_pods: bool,
    links: Box<[Uid]>,
    inputs: Result<AdmissionInputs, Reason>,
    most_pods: i64,
    /// One for each of the namespace's quotas.
    stakes: Box<[Stake]>,
}

pub struct Update {
    features: Features,
    nodes: Vec<NodeCapacity>,
    replaces_all: bool,
    namespaces: Vec<(SmolStr, Option<PublishedNamespace>)>,
    workloads: Vec<(WorkloadKey, Option<PublishedWorkload>)>,
    /// ReplicaSets and Jobs of workloads for which nothing is published. One may have been a workload until now.
    unpublished_links: Vec<WorkloadKey>,
    quotas: Option<(SmolStr, Vec<(Quota, QuotaTotals)>)>,
}

impl Published {
    /// Starts with the bound on nodes that `cluster` has been given.
    pub fn new(cluster: &ClusterState) -> Self {
        Self { nodes: Nodes::bounded_like(&cluster.nodes), ..Self::default() }
    }

    /// `None` if nothing is published for the pod's owner, and only the cluster's state can tell.
    pub fn admit(&self, arrival: &Arrival<'_>, now: Time) -> Option<Result<Admitted, Reason>> {
        let (namespace, owner) = (self.namespaces.get(arrival.namespace)?, arrival.meta.controller()?);
        let workload = namespace.workloads.get(&owner.uid)?;
        if arrival.meta.is_skipped() {
            return Some(Err(Reason::Skipped));
        }
        if owner.uid == workload.uid && !workload.sizes_direct_pods {
            return Some(Err(Reason::NoWorkload));
        }
        let inputs = match &workload.inputs {
            Ok(inputs) => inputs,
            Err(reason) => return Some(Err(*reason)),
        };
        let quotas = namespace.quotas.iter().zip(&workload.stakes);
        let quotas = quotas.filter_map(|((quota, totals), stake)| QuotaAccount::new(quota, totals.seen_by(stake)));
        let constraints = WorkloadConstraints {
            features: self.features,
            limit_ranges: namespace.limit_ranges.iter().collect(),
            quotas: quotas.collect(),
            nodes: &self.nodes,
            most_pods: workload.most_pods,
            group_pods: None,
        };
        Some(new_pod::size_pod(inputs, &constraints, arrival, owner, now))
    }

    pub fn node_count(&self) -> usize {
        self.nodes.count()
    }

    /// Returns what it has replaced. That can be large, so the caller drops it once it has let go of any lock.
    pub fn apply(&mut self, update: Update) -> impl Sized + use<> {
        self.features = update.features;
        update.nodes.into_iter().for_each(|node| self.nodes.set_capacity(node));
        let mut replaced = Vec::new();
        if update.replaces_all {
            replaced.extend(self.namespaces.drain().map(|(_, namespace)| namespace));
        }
        for (name, namespace) in update.namespaces {
            replaced.extend(match namespace {
                Some(namespace) => self.namespaces.insert(name, namespace),
                None => self.namespaces.remove(&name),
            });
        }
        let unpublished = update.unpublished_links.into_iter().map(|key| (key, None));
        for (key, workload) in unpublished.chain(update.workloads) {
            if let Some(namespace) = self.namespaces.get_mut(&key.namespace) {
                namespace.remove(&key.uid);
                workload.into_iter().for_each(|workload| namespace.insert(workload));
            }
        }
        if let Some((name, quotas)) = update.quotas
            && let Some(namespace) = self.namespaces.get_mut(&name)
        {
            namespace.quotas = quotas;
        }
        replaced
    }
}

impl Update {
    /// The update for a change in `namespace` that has `touched` these things and changed the capacity of `nodes`.
    pub fn after(
        cluster: &ClusterState,
        namespace: &str,
        touched: &[Touched],
        nodes: Vec<NodeCapacity>,
        now: Time,
    ) -> Self {
        let mut update = Self {
            features: cluster.features,
            nodes,
            replaces_all: touched.contains(&Touched::Everything),
            namespaces: Vec::new(),
            workloads: Vec::new(),
            unpublished_links: Vec::new(),
            quotas: None,
        };
        let whole = |name: &str| (SmolStr::from(name), PublishedNamespace::of(cluster, name, now));
        if update.replaces_all {
            update.namespaces = cluster.opted_in().map(|(name, _)| whole(name)).collect();
            return update;
        }
        for touched in touched {
            match touched {
                Touched::Namespace(name) => update.namespaces.push(whole(name)),
                // A change of a pod names its workload twice, as it was and as it is.
                Touched::Workload(key) if update.workloads.iter().any(|(known, _)| known == key) => {}
                Touched::Workload(key) => update.add_workload(cluster, key, now),
                Touched::Everything | Touched::Structure => {}
            }
        }
        // What is left of a quota moves with every pod, and that touches no other workload.
        update.quotas = sizes_new_pods(cluster, namespace).map(|state| (namespace.into(), quotas_of(state)));
        update
    }

    fn add_workload(&mut self, cluster: &ClusterState, key: &WorkloadKey, now: Time) {
        let Some(namespace) = sizes_new_pods(cluster, &key.namespace) else { return };
        let workload = PublishedWorkload::of(cluster, key, now);
        if workload.is_none() {
            let links = namespace.links_of(&key.uid).map(|link| link.id.uid.clone());
            self.unpublished_links.extend(links.map(|uid| WorkloadKey { namespace: key.namespace.clone(), uid }));
        }
        self.workloads.push((key.clone(), workload));
    }
}

/// The namespace, if the webhook sizes its pods and podfit knows all of it.
fn sizes_new_pods<'a>(cluster: &'a ClusterState, namespace: &str) -> Option<&'a NamespaceState> {
    let state = cluster.namespaces.get(namespace)?;
    (cluster.has_synced() && cluster.namespace_mode(namespace) >= Mode::Initial && state.outlines == 0).then_some(state)
}

fn quotas_of(namespace: &NamespaceState) -> Vec<(Quota, QuotaTotals)> {
    namespace.quota_usage().map(|(quota, usage)| (quota.clone(), usage.totals())).collect()
}

impl PublishedNamespace {
    fn of(cluster: &ClusterState, name: &str, now: Time) -> Option<Self> {
        let state = sizes_new_pods(cluster, name)?;
        let limit_ranges = state.limit_ranges.values().cloned().collect();
        let mut namespace = Self { limit_ranges, quotas: quotas_of(state), workloads: HashMap::default() };
        for stored in state.workload_sizes.values() {
            let key = WorkloadKey { namespace: name.into(), uid: stored.workload.uid.clone() };
            if let Some(workload) = PublishedWorkload::of(cluster, &key, now) {
                namespace.insert(workload);
            }
        }
        Some(namespace)
    }

    fn insert(&mut self, workload: PublishedWorkload) {
        let workload = Arc::new(workload);
        for uid in workload.links.iter().chain([&workload.uid]) {
            self.workloads.insert(uid.clone(), workload.clone());
        }
    }

    /// A link may have passed to another workload since, which then keeps it.
    fn remove(&mut self, uid: &Uid) {
        let Some(workload) = self.workloads.get(uid).filter(|workload| workload.uid == *uid).cloned() else { return };
        for uid in workload.links.iter().chain([uid]) {
            if self.workloads.get(uid).is_some_and(|entry| Arc::ptr_eq(entry, &workload)) {
                self.workloads.remove(uid);
            }
        }
    }
}

impl PublishedWorkload {
    fn of(cluster: &ClusterState, key: &WorkloadKey, now: Time) -> Option<Self> {
        let publish = |workload: &Workload<'_>| {
            // Without these, the size depends on the running pods and on the arriving one.
            if matches!(workload.stored(), Ok(None)) || workload.template.is_none() {
                return None;
            }
            let (namespace, uid) = (workload.namespace_state, &workload.id.uid);
            namespace.controller(uid)?;
            Some(Self {
                uid: uid.clone(),
                sizes_direct_pods: cluster.follows_pods_of(namespace, workload.id),
                links: namespace.links_of(uid).map(|link| link.id.uid.clone()).collect(),
                inputs: AdmissionInputs::of(workload, now),
                most_pods: workload.most_pods(),
                stakes: namespace.quota_usage().map(|(_, usage)| usage.stake_of(uid).clone()).collect(),
            })
        };
        with_workload(cluster, key, publish)?
    }
}
