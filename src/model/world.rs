//! The whole cluster as last seen. Applying a digest says which workloads may need a fresh look.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use smol_str::SmolStr;

use super::controller::Controller;
use super::features::Features;
use super::feed::{Digest, Feed, Health};
use super::inventory::Inventory;
use super::meta::{Meta, ObjectId, Uid};
use super::node::{Nodes, Tenancy};
use super::policy::Policy;
use crate::api::MODE_LABEL;
use crate::api::policy::Mode;
use crate::api::record::UsageSource;
use crate::api::selector::Labels;
use crate::schedule::Time;

#[derive(Debug, Default)]
pub struct World {
    pub own_namespace: String,
    /// A recommend-only install has no webhook, so nothing sizes new pods.
    pub lacks_webhook: bool,
    pub features: Features,
    pub nodes: Nodes,
    pub cluster_policies: BTreeMap<String, Policy>,
    pub namespaces: HashMap<SmolStr, Inventory>,
    /// A feed is missing here until its first list has ended, one way or the other.
    pub health: BTreeMap<Feed, Health>,
    /// The pods whose resize by podfit the kubelet has not confirmed, and when each was made.
    pub resizes_in_flight: HashMap<Uid, Time>,
    /// Why usage cannot be read at present.
    pub usage_fault: Option<String>,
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

impl World {
    /// The mode that a namespace's label allows.
    pub fn ceiling(&self, namespace: &str) -> Mode {
        let labels = self.namespaces.get(namespace).and_then(|inventory| inventory.labels.as_ref());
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

    pub fn opted_in(&self) -> impl Iterator<Item = (&str, &Inventory)> {
        let all = self.namespaces.iter().map(|(name, inventory)| (name.as_str(), inventory));
        all.filter(|(name, _)| self.ceiling(name) != Mode::Disabled)
    }

    /// Whether every first list has ended, and those that podfit cannot work without have succeeded.
    pub fn is_warm(&self) -> bool {
        // Every review asks, and counting is quicker than looking each feed up.
        self.health.keys().filter(|feed| !matches!(feed, Feed::Custom { .. })).count() == Feed::standard().count()
    }

    pub fn sees_pods(&self) -> bool {
        self.health.get(&Feed::Pods) == Some(&Health::Synced)
    }

    /// Every policy that could apply in a namespace.
    pub fn policies_in<'a>(&'a self, inventory: &'a Inventory) -> impl Iterator<Item = &'a Policy> {
        inventory.policies.values().chain(self.cluster_policies_in(inventory))
    }

    /// The policies that apply to one workload, in no order.
    pub fn policies_of<'a>(
        &'a self,
        inventory: &'a Inventory,
        workload: &ObjectId,
        labels: &Labels,
    ) -> impl Iterator<Item = &'a Policy> {
        let candidates = inventory.policies.candidates(&workload.name).chain(self.cluster_policies_in(inventory));
        candidates.filter(move |policy| policy.matches(workload, labels))
    }

    fn cluster_policies_in<'a>(&'a self, inventory: &'a Inventory) -> impl Iterator<Item = &'a Policy> {
        let covers = |policy: &&Policy| inventory.labels.as_ref().is_some_and(|labels| policy.covers_namespace(labels));
        self.cluster_policies.values().filter(covers)
    }

    /// The custom kinds that own a workload or a ReplicaSet, or that own pods and are named by a policy.
    pub fn custom_feeds(&self) -> BTreeSet<Feed> {
        let mut feeds = BTreeSet::new();
        for (_, inventory) in self.opted_in() {
            let is_named = |id: &&ObjectId| self.policies_in(inventory).any(|policy| policy.names_kind_of(id));
            let is_custom = |id: &&ObjectId| id.built_in().is_none();
            let above_controllers =
                inventory.controllers().filter_map(|controller| controller.owner.as_ref()).filter(is_custom);
            let above_pods = inventory.pods().filter_map(|pod| pod.owner.as_ref()).filter(is_custom).filter(is_named);
            feeds.extend(above_controllers.chain(above_pods).map(Feed::of_controller));
        }
        feeds
    }

    pub fn apply(&mut self, meta: &Meta, digest: Digest) -> Vec<Touched> {
        let everything_if =
            |changed: bool| if changed { vec![Touched::Everything, Touched::Structure] } else { vec![] };
        if let Digest::Pod(pod) = &digest {
            match pod.as_ref().filter(|pod| pod.is_resizing()) {
                Some(pod) => self.resizes_in_flight.insert(pod.uid.clone(), pod.sized_at()),
                None => self.resizes_in_flight.remove(&meta.uid),
            };
        }
        match digest {
            Digest::Node(node) => everything_if(self.nodes.set(&meta.name, node)),
            Digest::Policy(policy) if meta.namespace.is_empty() => {
                let previous = self.cluster_policies.remove(&meta.name);
                let changed = has_new_spec(previous.as_ref(), policy.as_deref());
                self.cluster_policies.extend(policy.map(|policy| (meta.name.clone(), *policy)));
                [everything_if(changed), vec![Touched::Structure]].concat()
            }
            digest => {
                let namespace = if matches!(digest, Digest::Namespace(_)) { &meta.name } else { &meta.namespace };
                let inventory = self.namespaces.entry(namespace.as_str().into()).or_default();
                let touched = apply_within(inventory, &mut self.nodes, &self.cluster_policies, namespace, meta, digest);
                if inventory.is_empty() {
                    self.namespaces.remove(namespace.as_str());
                }
                touched
            }
        }
    }
}

fn apply_within(
    inventory: &mut Inventory,
    nodes: &mut Nodes,
    cluster_policies: &BTreeMap<String, Policy>,
    namespace: &str,
    meta: &Meta,
    digest: Digest,
) -> Vec<Touched> {
    let name = &meta.name;
    let whole_if = |changed: bool| if changed { vec![Touched::Namespace(namespace.into())] } else { vec![] };
    let workload = |inventory: &Inventory, owner: &Uid| {
        Touched::Workload(WorkloadKey { namespace: namespace.into(), uid: inventory.workload_of(owner).clone() })
    };
    // A namespace may have a policy and an autoscaler for every workload, and a VPA changes every minute.
    let those_named = |inventory: &Inventory, targets: Vec<Option<(&str, &str)>>| {
        let found = targets.into_iter().map(|target| {
            let (kind, name) = target?;
            Some(workload(inventory, inventory.workload_named(kind, name)?))
        });
        found.collect::<Option<Vec<Touched>>>().unwrap_or_else(|| whole_if(true))
    };
    match digest {
        Digest::Namespace(labels) => {
            let changed = std::mem::replace(&mut inventory.labels, labels) != inventory.labels;
            [whole_if(changed), vec![Touched::Structure]].concat()
        }
        Digest::Pod(pod) => {
            pod.iter().filter_map(|pod| Tenancy::of(pod)).for_each(|tenancy| nodes.charge(&tenancy));
            let previous = inventory.set_pod(&meta.uid, pod);
            previous.iter().filter_map(|pod| Tenancy::of(pod)).for_each(|tenancy| nodes.refund(&tenancy));
            let versions = [previous.as_deref(), inventory.pod(&meta.uid)];
            let owners = versions.into_iter().flatten().filter_map(|pod| pod.owner.as_ref());
            let has_new_custom_owner = previous.is_none() && owners.clone().any(|owner| owner.built_in().is_none());
            owners
                .map(|owner| workload(inventory, &owner.uid))
                .chain(has_new_custom_owner.then_some(Touched::Structure))
                .collect()
        }
        Digest::Controller(controller) => {
            let previous = inventory.set_controller(&meta.uid, controller);
            let current = inventory.controller(&meta.uid);
            if previous.as_ref() == current {
                return vec![];
            }
            // A custom object may be an ancestor through which an autoscaler reaches any workload below it.
            let versions = || [previous.as_ref(), current].into_iter().flatten();
            let may_be_ancestor = versions().any(|version| version.id.built_in().is_none() && version.owner.is_some());
            let owners = versions().filter_map(|version| Some(&version.owner.as_ref()?.uid)).chain([&meta.uid]);
            let workloads = owners.map(|uid| workload(inventory, uid));
            let is_structural = previous.as_ref().map(place_of) != current.map(place_of);
            workloads.chain(whole_if(may_be_ancestor)).chain(is_structural.then_some(Touched::Structure)).collect()
        }
        Digest::Policy(policy) => {
            let previous = inventory.policies.set(name, policy.map(|policy| *policy));
            let [old, new] = [previous.as_deref(), inventory.policies.get(name)];
            let changed = old.into_iter().chain(new).filter(|_| has_new_spec(old, new));
            [those_named(inventory, changed.map(Policy::sole_target).collect()), vec![Touched::Structure]].concat()
        }
        Digest::Record(mut record) => {
            if let Some(record) = &mut record
                && let Some(known) = inventory.controller(&record.workload)
            {
                record.workload = known.id.uid.clone();
            }
            let previous = inventory.records.remove(name);
            inventory.records.extend(record.map(|record| (name.clone(), record)));
            previous
                .iter()
                .chain(inventory.records.get(name))
                .map(|record| workload(inventory, &record.workload))
                .collect()
        }
        Digest::LimitRange(range) => whole_if(inventory.set_limit_range(name, range)),
        Digest::Quota(quota) => {
            // Usage moves with every pod. The workloads that it holds back look again on a timer.
            let hard = quota.as_ref().map(|new| new.hard);
            whole_if(inventory.set_quota(name, quota).map(|old| old.hard) != hard)
        }
        Digest::Hpa(hpa) => {
            let previous = inventory.hpas.set(name, hpa);
            let [old, new] = [previous.as_deref(), inventory.hpas.get(name)];
            let changed = old.into_iter().chain(new).filter(|_| old != new);
            those_named(inventory, changed.map(|hpa| built_in_target(&hpa.target)).collect())
        }
        Digest::Vpa(vpa) => {
            let previous = inventory.vpas.set(name, vpa);
            let [old, new] = [previous.as_deref(), inventory.vpas.get(name)];
            let targets = old.into_iter().chain(new).map(|vpa| built_in_target(&vpa.target));
            let policies = inventory.policies.values().chain(cluster_policies.values());
            let takers = policies.filter(|policy| policy.takes_from_vpa(name)).map(Policy::sole_target);
            if old == new { vec![] } else { those_named(inventory, targets.chain(takers).collect()) }
        }
        Digest::Rejection(rejection) => {
            let touched = rejection.iter().map(|rejection| workload(inventory, &rejection.controller)).collect();
            inventory.rejections.remove(name);
            inventory.rejections.extend(rejection.map(|rejection| (name.clone(), rejection)));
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
