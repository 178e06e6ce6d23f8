//! Everything that podfit knows about one namespace, and who owns what in it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::autoscaler::{Hpa, ScaledObject, Vpa};
use super::controller::Controller;
use super::failed_create::FailedCreate;
use super::limit_range::LimitRange;
use super::meta::{BuiltIn, ObjectId, Uid};
use super::pod::Pod;
use super::policy::Policy;
use super::quota::Quota;
use super::quota_usage::QuotaUsage;
use super::targeting::Targeting;
use super::workload_size::{StoredWorkloadSize, workload_size_name};
use crate::api::selector::Labels;

/// Owner references can form a loop, so every walk up them is bounded.
const DEEPEST_LINEAGE: usize = 8;
const MOST_DELETED_OOM_PODS: usize = 32;
/// Anyone in the namespace can write Events, and each reconcile there reads these.
const MOST_FAILED_CREATES: usize = 256;

#[derive(Debug, Default)]
pub struct NamespaceState {
    /// `None` until the Namespace object itself has been seen.
    pub labels: Option<Labels>,
    pub policies: Targeting<Policy>,
    pub workload_sizes: HashMap<String, Box<StoredWorkloadSize>>,
    pub limit_ranges: BTreeMap<String, LimitRange>,
    pub quotas: BTreeMap<String, Quota>,
    pub hpas: Targeting<Hpa>,
    pub scaled_objects: Targeting<ScaledObject>,
    pub vpas: Targeting<Vpa>,
    pub failed_creates: HashMap<String, FailedCreate>,
    /// How many of its pods and controllers the index has only in outline, and so are missing here.
    pub outlines: usize,
    /// One for each quota, by the same name.
    quota_usage: BTreeMap<String, QuotaUsage>,
    controllers: HashMap<Uid, Controller>,
    pods: HashMap<Uid, Box<Pod>>,
    /// The pods and controllers that each controller owns, in order. Most own a few, for which a set is twice as large.
    children: HashMap<Uid, Vec<Uid>>,
    /// The latest deleted pods that ran out of memory. A controller can remove one before podfit has seen the kill.
    deleted_oom_pods: VecDeque<Pod>,
}

impl NamespaceState {
    pub fn is_empty(&self) -> bool {
        let counts = [
            self.policies.len(),
            self.workload_sizes.len(),
            self.limit_ranges.len(),
            self.quotas.len(),
            self.hpas.len(),
            self.scaled_objects.len(),
        ];
        let more = [self.vpas.len(), self.failed_creates.len(), self.controllers.len(), self.pods.len(), self.outlines];
        self.labels.is_none() && counts.into_iter().chain(more).all(|count| count == 0)
    }

    /// Stores or removes a pod, and returns its previous digest.
    pub fn set_pod(&mut self, uid: &Uid, mut pod: Option<Box<Pod>>) -> Option<Box<Pod>> {
        let previous = self.pods.remove(uid);
        let uid = previous.as_ref().map_or(uid, |previous| &previous.uid);
        if let Some(pod) = &mut pod {
            pod.uid = uid.clone();
            self.share_owner(&mut pod.owner);
            let sibling =
                pod.owner.as_ref().and_then(|owner| self.children_of(&owner.uid).find_map(|uid| self.pod(uid)));
            let mut kin = sibling.into_iter().chain(previous.as_deref());
            if let Some(same) = kin.clone().find(|sibling| sibling.declared == pod.declared) {
                pod.declared.clone_from(&same.declared);
            }
            if let Some(same) = kin.clone().find(|sibling| sibling.labels == pod.labels) {
                pod.labels.clone_from(&same.labels);
            }
            if let Some(same) = kin.find(|sibling| sibling.resources == pod.resources) {
                pod.resources.clone_from(&same.resources);
            }
        }
        let versions = [(previous.as_deref(), -1), (pod.as_deref(), 1)];
        let [old_owner, new_owner] = versions.map(|(pod, _)| pod?.owner.as_ref());
        self.relink(uid, old_owner, new_owner);
        self.update_quota_usage(|namespace_state, quota, quota_usage| {
            versions.iter().for_each(|(pod, sign)| pod.iter().for_each(|pod| quota_usage.count(quota, pod, *sign)));
            for owner in [old_owner, new_owner].into_iter().flatten() {
                quota_usage.recount(quota, namespace_state, namespace_state.workload_of(&owner.uid));
            }
        });
        if let Some(gone) = previous.as_deref().filter(|previous| pod.is_none() && previous.ran_out_of_memory()) {
            self.deleted_oom_pods.truncate(MOST_DELETED_OOM_PODS - 1);
            self.deleted_oom_pods.push_front(Pod { is_terminating: true, ..gone.clone() });
        }
        self.pods.extend(pod.map(|pod| (uid.clone(), pod)));
        previous
    }

    /// Stores or removes a controller, and returns its previous digest.
    pub fn set_controller(&mut self, uid: &Uid, mut controller: Option<Controller>) -> Option<Controller> {
        let previous = self.controllers.remove(uid);
        if let Some(controller) = &mut controller {
            let known = previous.as_ref().map(|previous| &previous.id).or_else(|| self.reference_to(uid));
            controller.id = known.filter(|known| **known == controller.id).unwrap_or(&controller.id).clone();
            self.share_owner(&mut controller.owner);
        }
        let uid = controller.as_ref().map_or(uid, |controller| &controller.id.uid).clone();
        let owners = [&previous, &controller].map(|version| version.as_ref()?.owner.clone());
        self.relink(&uid, owners[0].as_ref(), owners[1].as_ref());
        self.controllers.extend(controller.map(|controller| (uid.clone(), controller)));
        self.update_quota_usage(|namespace_state, quota, quota_usage| {
            for workload in owners.iter().flatten().map(|owner| &owner.uid).chain([&uid]) {
                quota_usage.recount(quota, namespace_state, workload);
            }
        });
        previous
    }

    /// Swaps a reference for an equal one that is already here.
    fn share_owner(&self, owner: &mut Option<ObjectId>) {
        let Some(reference) = owner else { return };
        let known =
            self.controller(&reference.uid).map(|known| &known.id).or_else(|| self.reference_to(&reference.uid));
        if let Some(known) = known.filter(|known| *known == reference) {
            *reference = known.clone();
        }
    }

    /// Stores or removes a quota, and returns the previous one.
    pub fn set_quota(&mut self, name: &str, quota: Option<Quota>) -> Option<Quota> {
        let previous = self.quotas.remove(name);
        match quota {
            Some(quota) => {
                if !previous.as_ref().is_some_and(|previous| previous.has_scopes_of(&quota)) {
                    self.quota_usage.insert(name.into(), QuotaUsage::of(&quota, self));
                }
                self.quotas.insert(name.into(), quota);
            }
            None => drop(self.quota_usage.remove(name)),
        }
        previous
    }

    /// Stores or removes a LimitRange, and returns whether that changed anything.
    pub fn set_limit_range(&mut self, name: &str, range: Option<LimitRange>) -> bool {
        let is_changed = self.limit_ranges.remove(name) != range;
        self.limit_ranges.extend(range.map(|range| (name.into(), range)));
        if is_changed {
            self.update_quota_usage(|namespace_state, quota, quota_usage| {
                *quota_usage = QuotaUsage::of(quota, namespace_state)
            });
        }
        is_changed
    }

    /// Stores or removes an Event. Beyond the bound, the oldest of the controller that has the most is dropped.
    pub fn set_failed_create(&mut self, name: &str, failure: Option<FailedCreate>) {
        self.failed_creates.remove(name);
        self.failed_creates.extend(failure.map(|failure| (name.into(), failure)));
        if self.failed_creates.len() <= MOST_FAILED_CREATES {
            return;
        }
        let mut counts = HashMap::<&Uid, usize>::default();
        self.failed_creates.values().for_each(|failure| *counts.entry(&failure.controller).or_default() += 1);
        let events = self.failed_creates.iter();
        let dropped = events.max_by_key(|(name, failure)| (counts[&failure.controller], Reverse(failure.at), *name));
        if let Some(name) = dropped.map(|(name, _)| name.clone()) {
            self.failed_creates.remove(&name);
        }
    }

    pub fn quota_usage(&self) -> impl Iterator<Item = (&Quota, &QuotaUsage)> {
        self.quotas.values().zip(self.quota_usage.values())
    }

    fn update_quota_usage(&mut self, update: impl Fn(&Self, &Quota, &mut QuotaUsage)) {
        let mut quota_usage = std::mem::take(&mut self.quota_usage);
        self.quotas
            .values()
            .zip(quota_usage.values_mut())
            .for_each(|(quota, quota_usage)| update(self, quota, quota_usage));
        self.quota_usage = quota_usage;
    }

    /// The workload of a built-in kind that has this name, going by the WorkloadSizes.
    pub fn workload_named(&self, kind: &str, name: &str) -> Option<&Uid> {
        let kind =
            BuiltIn::ALL.into_iter().map(BuiltIn::names).find(|(_, sibling, _)| sibling.eq_ignore_ascii_case(kind))?;
        Some(
            &self
                .workload_sizes
                .get(&workload_size_name(&ObjectId::new(kind.0, kind.1, name, Uid::default())))?
                .workload
                .uid,
        )
    }

    /// The WorkloadSize that has this UID in its spec, with its name.
    pub fn workload_size_naming(&self, workload: &Uid) -> Option<(&str, &StoredWorkloadSize)> {
        let found = self.workload_sizes.iter().find(|(_, stored)| stored.workload.uid == *workload);
        found.map(|(name, stored)| (name.as_str(), &**stored))
    }

    /// The workload that a WorkloadSize is for. After a recreation or a restore, that has another UID than it says.
    pub fn holder_of(&self, name: &str, stored: &StoredWorkloadSize) -> Option<&Controller> {
        self.controller(&stored.workload.uid).or_else(|| {
            self.controllers().find(|controller| {
                controller.id.name == stored.workload.name
                    && stored.belongs_to(&controller.id)
                    && workload_size_name(&controller.id) == name
            })
        })
    }

    fn relink(&mut self, child: &Uid, old: Option<&ObjectId>, new: Option<&ObjectId>) {
        if old.map(|old| &old.uid) == new.map(|new| &new.uid) {
            return;
        }
        if let Some(old) = old
            && let Some(siblings) = self.children.get_mut(&old.uid)
            && let Ok(position) = siblings.binary_search(child)
        {
            siblings.remove(position);
            if siblings.is_empty() {
                self.children.remove(&old.uid);
            }
        }
        if let Some(new) = new {
            let siblings = self.children.entry(new.uid.clone()).or_default();
            if let Err(position) = siblings.binary_search(child) {
                siblings.insert(position, child.clone());
            }
        }
    }

    pub fn controller(&self, uid: &str) -> Option<&Controller> {
        self.controllers.get(uid)
    }

    pub fn controllers(&self) -> impl Iterator<Item = &Controller> {
        self.controllers.values()
    }

    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods.get(uid).map(Box::as_ref)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(Box::as_ref)
    }

    fn children_of(&self, owner: &str) -> impl Iterator<Item = &Uid> {
        self.children.get(owner).into_iter().flatten()
    }

    /// How the children of `owner` refer to it, which is all that is known of an owner that cannot be read.
    pub fn reference_to(&self, owner: &str) -> Option<&ObjectId> {
        self.children_of(owner).find_map(|child| match self.controller(child) {
            Some(controller) => controller.owner.as_ref(),
            None => self.pod(child)?.owner.as_ref(),
        })
    }

    /// Every controller that is known, or that something names as its owner.
    pub fn owners(&self) -> impl Iterator<Item = &Uid> {
        self.controllers.keys().chain(self.children.keys().filter(|uid| !self.controllers.contains_key(*uid)))
    }

    pub fn has_own_pods(&self, owner: &str) -> bool {
        self.children_of(owner).any(|child| self.pods.contains_key(child))
    }

    /// The ReplicaSets or Jobs through which a workload owns its pods.
    pub fn links_of(&self, workload: &str) -> impl Iterator<Item = &Controller> {
        self.children_of(workload).filter_map(|child| self.controller(child)).filter(|child| child.stands_for_owner())
    }

    /// A workload's pods, oldest first. They belong to it by owner UID, never by name or selector.
    pub fn pods_of(&self, workload: &str) -> Vec<&Pod> {
        let owners = self.links_of(workload).map(|link| &*link.id.uid).chain([workload]);
        let mut pods: Vec<&Pod> =
            owners.flat_map(|owner| self.children_of(owner)).filter_map(|uid| self.pod(uid)).collect();
        pods.sort_by_key(|pod| (pod.created, &pod.name));
        pods
    }

    pub fn deleted_oom_pods_of<'a>(&'a self, workload: &'a Uid) -> impl Iterator<Item = &'a Pod> {
        self.deleted_oom_pods
            .iter()
            .filter(move |pod| pod.owner.as_ref().is_some_and(|owner| self.workload_of(&owner.uid) == workload))
    }

    /// The UID of the workload to which the pods of `owner` belong.
    pub fn workload_of<'a>(&'a self, owner: &'a Uid) -> &'a Uid {
        let link = self.controller(owner).filter(|controller| controller.stands_for_owner());
        link.and_then(|link| link.owner.as_ref()).map_or(owner, |workload| &workload.uid)
    }

    /// A workload's owner, that owner's owner, and so on.
    pub fn ancestors<'a>(&'a self, workload: &'a Controller) -> impl Iterator<Item = &'a ObjectId> + Clone {
        std::iter::successors(workload.owner.as_ref(), |id| self.controller(&id.uid)?.owner.as_ref())
            .take(DEEPEST_LINEAGE)
    }
}

impl Controller {
    /// Whether this controller's pods belong to its owner: any owner of a ReplicaSet, and the CronJob of a Job.
    pub fn stands_for_owner(&self) -> bool {
        if self.detail.is_none() {
            return true;
        }
        match (self.id.built_in(), &self.owner) {
            (Some(BuiltIn::ReplicaSet), Some(_)) => true,
            (Some(BuiltIn::Job), Some(owner)) => owner.built_in() == Some(BuiltIn::CronJob),
            _ => false,
        }
    }
}
