//! The whole cluster as last seen. Applying a digest says which workloads may need a reconcile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::controller::Controller;
use super::features::Features;
use super::meta::{Meta, ObjectId, Uid};
use super::namespace_state::NamespaceState;
use super::node::{Nodes, Tenancy};
use super::policy::Policy;
use super::watched_kind::{Digest, WatchHealth, WatchedKind};
use crate::api::MODE_LABEL;
use crate::api::policy::Mode;
use crate::api::selector::Labels;
use crate::api::workload_size::UsageSource;
use crate::base::schedule::Time;

#[derive(Debug, Default)]
pub struct ClusterState {
    pub own_namespace: String,
    /// A recommend-only install has no webhook, so nothing sizes new pods.
    pub lacks_webhook: bool,
    pub features: Features,
    pub nodes: Nodes,
    pub cluster_policies: BTreeMap<String, Arc<Policy>>,
    pub namespaces: HashMap<SmolStr, NamespaceState>,
    /// A kind is missing here until its first list has ended, one way or the other.
    pub health: BTreeMap<WatchedKind, WatchHealth>,
    /// The pods whose resize by podfit the kubelet has not confirmed, with the namespace and the time of each.
    pub resizes_in_flight: HashMap<Uid, (SmolStr, Time)>,
    /// By namespace, why the live source cannot read its usage at present.
    pub usage_faults: BTreeMap<String, String>,
    pub usage_source: Option<UsageSource>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadKey {
    pub namespace: SmolStr,
    pub uid: Uid,
}

/// What a change may bear on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touched {
    Everything,
    Namespace(String),
    Workload(WorkloadKey),
    /// Which policies match which workloads, or which custom kinds own them.
    Structure,
}

impl ClusterState {
    /// The mode that a namespace's label allows.
    pub fn namespace_mode(&self, namespace: &str) -> Mode {
        let labels = self.namespaces.get(namespace).and_then(|namespace_state| namespace_state.labels.as_ref());
        match labels.and_then(|labels| labels.get(MODE_LABEL)).map(SmolStr::as_str) {
            _ if self.is_off_limits(namespace) => Mode::Disabled,
            Some("recommend") => Mode::Recommend,
            Some("initial") => Mode::Initial,
            Some("auto") => Mode::Auto,
            _ => Mode::Disabled,
        }
    }

    /// Whether podfit stays out of a namespace, whatever its label says.
    pub fn is_off_limits(&self, namespace: &str) -> bool {
        namespace == "kube-system" || namespace == self.own_namespace
    }

    pub fn opted_in(&self) -> impl Iterator<Item = (&str, &NamespaceState)> {
        let all = self.namespaces.iter().map(|(name, namespace_state)| (name.as_str(), namespace_state));
        all.filter(|(name, _)| self.namespace_mode(name) != Mode::Disabled)
    }

    /// Whether every first list has ended, and those that podfit cannot work without have succeeded.
    pub fn has_synced(&self) -> bool {
        // Every change asks, and counting is quicker than looking each kind up.
        self.health.keys().filter(|watched_kind| !matches!(watched_kind, WatchedKind::Custom { .. })).count()
            == WatchedKind::standard().count()
    }

    pub fn usage_fault(&self, namespace: &str) -> Option<&str> {
        self.usage_faults.get(namespace).map(String::as_str)
    }

    pub fn sees_pods(&self) -> bool {
        self.health.get(&WatchedKind::Pods) == Some(&WatchHealth::Synced)
    }

    /// Every policy that could apply in a namespace.
    pub fn policies_in<'a>(&'a self, namespace_state: &'a NamespaceState) -> impl Iterator<Item = &'a Policy> {
        namespace_state.policies.values().chain(self.cluster_policies_in(namespace_state).map(Arc::as_ref))
    }

    /// The policies that apply to one workload, best first.
    pub fn policies_of<'a>(
        &'a self,
        namespace_state: &'a NamespaceState,
        workload: &ObjectId,
        labels: &Labels,
    ) -> Vec<&'a Arc<Policy>> {
        let candidates = namespace_state.policies.shared_candidates(&workload.name);
        let candidates = candidates.chain(self.cluster_policies_in(namespace_state));
        let mut policies: Vec<_> = candidates.filter(|policy| policy.matches(workload, labels)).collect();
        policies.sort_by_key(|policy| policy.rank());
        policies
    }

    fn cluster_policies_in<'a>(&'a self, namespace_state: &'a NamespaceState) -> impl Iterator<Item = &'a Arc<Policy>> {
        let labels = namespace_state.labels.as_ref();
        self.cluster_policies
            .values()
            .filter(move |policy| labels.is_some_and(|labels| policy.covers_namespace(labels)))
    }

    /// Whether podfit sizes the pods that `owner` owns directly: those of a built-in kind, or of one that a policy names.
    pub fn follows_pods_of(&self, namespace_state: &NamespaceState, owner: &ObjectId) -> bool {
        owner.built_in().is_some() || self.policies_in(namespace_state).any(|policy| policy.names_kind_of(owner))
    }

    /// For each namespace that has any, the custom kinds that own a workload or a ReplicaSet, or that own pods and are
    /// named by a policy. A kind that is being watched also counts while it has a WorkloadSize.
    pub fn custom_kinds(&self) -> BTreeMap<SmolStr, BTreeSet<WatchedKind>> {
        let mut by_namespace = BTreeMap::new();
        for (name, namespace_state) in &self.namespaces {
            if self.namespace_mode(name) == Mode::Disabled && namespace_state.workload_sizes.is_empty() {
                continue;
            }
            let is_named = |id: &&ObjectId| self.policies_in(namespace_state).any(|policy| policy.names_kind_of(id));
            let is_custom = |id: &&ObjectId| id.built_in().is_none();
            let is_watched =
                |id: &&ObjectId| self.health.get(&WatchedKind::of_controller(id)) == Some(&WatchHealth::Synced);
            let above_controllers =
                namespace_state.controllers().filter_map(|controller| controller.owner.as_ref()).filter(is_custom);
            let above_pods =
                namespace_state.pods().filter_map(|pod| pod.owner.as_ref()).filter(is_custom).filter(is_named);
            let sized = namespace_state.workload_sizes.values().map(|stored| &stored.workload);
            let owners = above_controllers.chain(above_pods).chain(sized.filter(is_custom).filter(is_watched));
            let watched_kinds: BTreeSet<_> =
                owners.filter(|id| WatchedKind::may_own_workloads(id)).map(WatchedKind::of_controller).collect();
            if !watched_kinds.is_empty() {
                by_namespace.insert(name.clone(), watched_kinds);
            }
        }
        by_namespace
    }

    pub fn apply(&mut self, meta: &Meta, digest: Digest) -> Vec<Touched> {
        let everything_if =
            |changed: bool| if changed { vec![Touched::Everything, Touched::Structure] } else { vec![] };
        if let Digest::Pod(pod) = &digest {
            match pod.as_ref().filter(|pod| pod.is_resizing()) {
                Some(pod) => {
                    self.resizes_in_flight.insert(pod.uid.clone(), (meta.namespace.as_str().into(), pod.sized_at()))
                }
                None => self.resizes_in_flight.remove(&meta.uid),
            };
        }
        match digest {
            Digest::Node(node) => everything_if(self.nodes.set(&meta.name, node)),
            Digest::Policy(policy) if meta.namespace.is_empty() => {
                let previous = self.cluster_policies.remove(&meta.name);
                let changed = has_new_spec(previous.as_deref(), policy.as_deref());
                self.cluster_policies.extend(policy.map(|policy| (meta.name.clone(), policy.into())));
                [everything_if(changed), vec![Touched::Structure]].concat()
            }
            digest => {
                let namespace = if matches!(digest, Digest::Namespace(_)) { &meta.name } else { &meta.namespace };
                let namespace_state = self.namespaces.entry(namespace.as_str().into()).or_default();
                let touched =
                    apply_within(namespace_state, &mut self.nodes, &self.cluster_policies, namespace, meta, digest);
                if namespace_state.is_empty() {
                    self.namespaces.remove(namespace.as_str());
                }
                touched
            }
        }
    }
}

fn apply_within(
    namespace_state: &mut NamespaceState,
    nodes: &mut Nodes,
    cluster_policies: &BTreeMap<String, Arc<Policy>>,
    namespace: &str,
    meta: &Meta,
    digest: Digest,
) -> Vec<Touched> {
    let name = &meta.name;
    let whole_if = |changed: bool| if changed { vec![Touched::Namespace(namespace.into())] } else { vec![] };
    let workload = |namespace_state: &NamespaceState, owner: &Uid| {
        Touched::Workload(WorkloadKey { namespace: namespace.into(), uid: namespace_state.workload_of(owner).clone() })
    };
    // A namespace may have a policy and an autoscaler for every workload, and a VPA changes every minute.
    let those_named = |namespace_state: &NamespaceState, targets: Vec<Option<(&str, &str)>>| {
        let found = targets.into_iter().map(|target| {
            let (kind, name) = target?;
            Some(workload(namespace_state, namespace_state.workload_named(kind, name)?))
        });
        found.collect::<Option<Vec<Touched>>>().unwrap_or_else(|| whole_if(true))
    };
    match digest {
        Digest::Namespace(labels) => {
            let changed = std::mem::replace(&mut namespace_state.labels, labels) != namespace_state.labels;
            [whole_if(changed), vec![Touched::Structure]].concat()
        }
        Digest::Pod(pod) => {
            pod.iter().filter_map(|pod| Tenancy::of(pod)).for_each(|tenancy| nodes.charge(&tenancy));
            let previous = namespace_state.set_pod(&meta.uid, pod);
            previous.iter().filter_map(|pod| Tenancy::of(pod)).for_each(|tenancy| nodes.refund(&tenancy));
            let versions = [previous.as_deref(), namespace_state.pod(&meta.uid)];
            let owners = versions.into_iter().flatten().filter_map(|pod| pod.owner.as_ref());
            let has_new_custom_owner = previous.is_none() && owners.clone().any(|owner| owner.built_in().is_none());
            owners
                .map(|owner| workload(namespace_state, &owner.uid))
                .chain(has_new_custom_owner.then_some(Touched::Structure))
                .collect()
        }
        Digest::Controller(controller) => {
            let previous = namespace_state.set_controller(&meta.uid, controller);
            let current = namespace_state.controller(&meta.uid);
            if previous.as_ref() == current {
                return vec![];
            }
            // A custom object may be an ancestor through which an autoscaler reaches any workload below it.
            let versions = || [previous.as_ref(), current].into_iter().flatten();
            let may_be_ancestor = versions().any(|version| version.id.built_in().is_none() && version.owner.is_some());
            let owners = versions().filter_map(|version| Some(&version.owner.as_ref()?.uid)).chain([&meta.uid]);
            let workloads = owners.map(|uid| workload(namespace_state, uid));
            let is_structural = previous.as_ref().map(place_of) != current.map(place_of);
            workloads.chain(whole_if(may_be_ancestor)).chain(is_structural.then_some(Touched::Structure)).collect()
        }
        Digest::Policy(policy) => {
            let previous = namespace_state.policies.set(name, policy.map(|policy| *policy));
            let [old, new] = [previous.as_deref(), namespace_state.policies.get(name)];
            let changed = old.into_iter().chain(new).filter(|_| has_new_spec(old, new));
            [those_named(namespace_state, changed.map(Policy::sole_target).collect()), vec![Touched::Structure]]
                .concat()
        }
        Digest::WorkloadSize(mut workload_size) => {
            if let Some(workload_size) = &mut workload_size
                && let Some(known) = namespace_state.controller(&workload_size.workload.uid)
            {
                workload_size.workload = known.id.clone();
            }
            let previous = namespace_state.workload_sizes.remove(name);
            namespace_state.workload_sizes.extend(workload_size.map(|workload_size| (name.clone(), workload_size)));
            let versions = previous.iter().chain(namespace_state.workload_sizes.get(name));
            let holders = versions
                .map(|stored| namespace_state.holder_of(name, stored).map_or(&stored.workload, |holder| &holder.id));
            holders.map(|holder| workload(namespace_state, &holder.uid)).collect()
        }
        Digest::LimitRange(range) => whole_if(namespace_state.set_limit_range(name, range)),
        Digest::Quota(quota) => {
            // Usage moves with every pod. The workloads that it limits are requeued on a timer.
            let hard = quota.as_ref().map(|new| new.hard);
            whole_if(namespace_state.set_quota(name, quota).map(|old| old.hard) != hard)
        }
        Digest::Hpa(hpa) => {
            let previous = namespace_state.hpas.set(name, hpa);
            let [old, new] = [previous.as_deref(), namespace_state.hpas.get(name)];
            let changed = old.into_iter().chain(new).filter(|_| old != new);
            those_named(namespace_state, changed.map(|hpa| built_in_target(&hpa.target)).collect())
        }
        Digest::ScaledObject(scaled_object) => {
            let previous = namespace_state.scaled_objects.set(name, scaled_object);
            let [old, new] = [previous.as_deref(), namespace_state.scaled_objects.get(name)];
            let changed = old.into_iter().chain(new).filter(|_| old != new);
            those_named(namespace_state, changed.map(|object| built_in_target(&object.target)).collect())
        }
        Digest::Vpa(vpa) => {
            let previous = namespace_state.vpas.set(name, vpa);
            let [old, new] = [previous.as_deref(), namespace_state.vpas.get(name)];
            let targets = old.into_iter().chain(new).map(|vpa| built_in_target(&vpa.target));
            let policies = namespace_state.policies.values().chain(cluster_policies.values().map(Arc::as_ref));
            let takers = policies.filter(|policy| policy.takes_from_vpa(name)).map(Policy::sole_target);
            if old == new { vec![] } else { those_named(namespace_state, targets.chain(takers).collect()) }
        }
        Digest::FailedCreate(rejection) => {
            let touched = rejection.iter().map(|rejection| workload(namespace_state, &rejection.controller)).collect();
            namespace_state.set_failed_create(name, rejection);
            touched
        }
        Digest::Node(_) => vec![],
    }
}

fn built_in_target(target: &ObjectId) -> Option<(&str, &str)> {
    target.built_in().map(|_| (target.kind.as_str(), target.name.as_str()))
}

/// What decides which policies match a controller, and which kinds own it.
fn place_of(controller: &Controller) -> impl PartialEq {
    (&controller.owner, controller.detail.as_ref().map(|detail| &detail.labels))
}

fn has_new_spec(old: Option<&Policy>, new: Option<&Policy>) -> bool {
    old.zip(new).map_or(old != new, |(old, new)| !old.has_same_spec(new))
}
