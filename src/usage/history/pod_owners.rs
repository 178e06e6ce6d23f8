//! Finds the workload that a pod in the history belonged to.
//!
//! A pod that exists names its owner itself. For a past one, the owners that the source reports decide. Failing that,
//! its name must be one that only a single workload could have given.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use smol_str::SmolStr;

use super::pod_names::{common_start, could_name};
use super::{KindAndName, Ownership};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::{BuiltIn, Uid};
use crate::model::pod::Pod;
use crate::plan::admission::startup_boost::DEFAULT_DURATION as DEFAULT_BOOST_DURATION;
use crate::usage::Point;

#[derive(Debug, Default)]
pub struct PodOwners {
    /// By how the names of their pods begin.
    claimants: HashMap<String, Vec<Claimant>>,
    /// For each of those, the longest startup boost that its policies ask for.
    boosts: HashMap<Uid, Option<Span>>,
    /// When each workload that has been reset was.
    resets: HashMap<Uid, Time>,
    sole_containers: HashMap<Uid, SoleContainer>,
    /// The workload of each controller that exists.
    controllers: HashMap<KindAndName, Uid>,
    pods: HashMap<String, Present>,
    /// As the source reports them. Over time one name can have had several.
    owners: HashMap<KindAndName, BTreeSet<KindAndName>>,
}

#[derive(Debug)]
struct Claimant {
    uid: Uid,
    name: String,
    /// The kind whose pods are named as its own are.
    names_like: Option<BuiltIn>,
}

/// A workload's only regular container, which may have had another name.
#[derive(Debug)]
struct SoleContainer {
    name: SmolStr,
    /// Its sidecars and init containers, injected ones too.
    others: BTreeSet<SmolStr>,
}

#[derive(Debug)]
struct Present {
    workload: Option<Uid>,
    created: Time,
    boosted_until: Option<Time>,
}

/// What is known about the pods that have had one name.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub workload: Uid,
    /// Of the one that exists.
    pub created: Option<Time>,
    pub boosted_until: Option<Time>,
    /// How long one that is gone may have been boosted for.
    pub boost: Option<Span>,
    /// Usage from before this is not to be learned.
    pub reset_at: Option<Time>,
}

impl PodOwners {
    pub fn of(cluster: &ClusterState, namespace: &str) -> Self {
        let mut pod_owners = Self::default();
        let Some(namespace_state) = cluster.namespaces.get(namespace) else { return pod_owners };
        for controller in namespace_state.controllers() {
            let id = &controller.id;
            pod_owners
                .controllers
                .insert(folded((id.kind.clone(), id.name.to_string())), namespace_state.workload_of(&id.uid).clone());
            if controller.stands_for_owner() {
                continue;
            }
            let Some(detail) = &controller.detail else { continue };
            pod_owners.resets.extend(detail.reset_at.map(|at| (id.uid.clone(), at)));
            if let Some(template) = detail.template.as_ref().map(|template| &template.resources)
                && let Some(name) = template.sole_container()
            {
                let pods = namespace_state.pods_of(&id.uid);
                let present = pods
                    .iter()
                    .filter_map(|pod| pod.resources.as_deref().ok())
                    .filter(|pod| pod.container(name).is_some());
                let containers = present.chain([template]).flat_map(|pod| &pod.containers);
                let others = containers
                    .filter(|container| container.name != name)
                    .map(|container| container.name.as_str().into());
                pod_owners
                    .sole_containers
                    .insert(id.uid.clone(), SoleContainer { name: name.into(), others: others.collect() });
            }
            let policies = cluster.policies_of(namespace_state, id, &detail.labels);
            let boosts = policies.into_iter().filter_map(|policy| policy.tuning.as_ref().ok()?.startup_boost);
            let claimant = Claimant {
                uid: id.uid.clone(),
                name: id.name.to_string(),
                names_like: id
                    .built_in()
                    .or_else(|| namespace_state.links_of(&id.uid).next().map(|_| BuiltIn::Deployment)),
            };
            pod_owners.add(claimant, boosts.map(|boost| boost.max_duration.unwrap_or(DEFAULT_BOOST_DURATION)).max());
        }
        for pod in namespace_state.pods() {
            let workload = pod.owner.as_ref().map(|owner| namespace_state.workload_of(&owner.uid).clone());
            pod_owners.pods.insert(
                pod.name.clone(),
                Present { workload, created: pod.created, boosted_until: boosted_until(pod) },
            );
        }
        pod_owners
    }

    /// Adds a workload that is known only by kind and name. Its name stands for its UID.
    pub fn with(mut self, kind: BuiltIn, name: &str) -> Self {
        self.controllers.insert(folded((kind.names().1.into(), name.into())), name.into());
        self.add(Claimant { uid: name.into(), name: name.into(), names_like: Some(kind) }, None);
        self
    }

    fn add(&mut self, claimant: Claimant, boost: Option<Span>) {
        self.boosts.insert(claimant.uid.clone(), boost);
        self.claimants.entry(common_start(&claimant.name).into()).or_default().push(claimant);
    }

    pub fn exists(&self, pod: &str) -> bool {
        self.pods.contains_key(pod)
    }

    pub fn add_owners(&mut self, ownerships: Vec<Ownership>) {
        for Ownership { object, owner } in ownerships {
            self.owners.entry(folded(object)).or_default().insert(folded(owner));
        }
    }

    pub fn identify(&self, pod: &str) -> Option<Identity> {
        let present = self.pods.get(pod);
        let workload = match present {
            Some(present) => present.workload.as_ref(),
            None => self.by_owner(pod).unwrap_or_else(|| self.by_name(pod)),
        }?;
        Some(Identity {
            workload: workload.clone(),
            created: present.map(|present| present.created),
            boosted_until: present.and_then(|present| present.boosted_until),
            boost: *self.boosts.get(workload)?,
            reset_at: self.resets.get(workload).copied(),
        })
    }

    /// Gives the points of one pod the name that its workload's only regular container has today.
    pub fn rename_container(&self, workload: &Uid, points: &mut [Point]) {
        let Some(sole) = self.sole_containers.get(workload) else { return };
        let names: BTreeSet<&Arc<str>> = points.iter().map(|point| &point.container).collect();
        let old = only(names.into_iter().filter(|name| !sole.others.contains(&***name))).cloned();
        if let Some(old) = old.filter(|old| **old != *sole.name) {
            let new: Arc<str> = sole.name.as_str().into();
            points.iter_mut().filter(|point| point.container == old).for_each(|point| point.container = new.clone());
        }
    }

    /// `None` if the reported owners do not tell, and `Some(None)` if they tell of no one workload that exists.
    fn by_owner(&self, pod: &str) -> Option<Option<&Uid>> {
        let Some(owner) = only(self.owners.get(&("pod".into(), pod.into()))?) else { return Some(None) };
        match (self.controllers.get(owner), owner.0.as_str()) {
            (None, "replicaset" | "job") => {
                Some(only(self.owners.get(owner)?).and_then(|top| self.controllers.get(top)))
            }
            (workload, _) => Some(workload),
        }
    }

    fn by_name(&self, pod: &str) -> Option<&Uid> {
        let could_claim =
            |claimant: &&Claimant| claimant.names_like.is_some_and(|kind| could_name(kind, &claimant.name, pod));
        let starts = (0..=common_start(pod).len()).filter_map(|end| self.claimants.get(pod.get(..end)?));
        only(starts.flatten().filter(could_claim)).map(|claimant| &claimant.uid)
    }
}

/// Azure Monitor ignores case, and may give a kind back in any.
fn folded((kind, name): KindAndName) -> KindAndName {
    (kind.to_ascii_lowercase(), name)
}

fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    let first = items.next();
    if items.next().is_none() { first } else { None }
}

fn boosted_until(pod: &Pod) -> Option<Time> {
    let longest = pod.created + pod.boost.as_ref()?.max_duration;
    Some(if pod.active_boost().is_some() { Time(i64::MAX) } else { pod.sized_at().min(longest) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod_owners(owners: &[(&str, &str, &str, &str)]) -> PodOwners {
        let mut pod_owners =
            PodOwners::default().with(BuiltIn::Deployment, "api").with(BuiltIn::DaemonSet, "api-bcdfgh");
        let ownerships = owners.iter().map(|&(kind, name, owner_kind, owner)| Ownership {
            object: (kind.into(), name.into()),
            owner: (owner_kind.into(), owner.into()),
        });
        pod_owners.add_owners(ownerships.collect());
        pod_owners
    }

    fn workload(pod_owners: &PodOwners, pod: &str) -> Option<String> {
        pod_owners.identify(pod).map(|identity| identity.workload.to_string())
    }

    #[test]
    fn a_name_that_two_workloads_could_have_given_is_discarded() {
        assert_eq!(workload(&pod_owners(&[]), "api-7d9f8c6b5d-x2k4p").as_deref(), Some("api"));
        assert_eq!(workload(&pod_owners(&[]), "api-bcdfgh-x2k4p"), None);
    }

    #[test]
    fn reported_owners_come_before_names() {
        let pod_owners = pod_owners(&[
            ("Pod", "api-bcdfgh-x2k4p", "DaemonSet", "api-bcdfgh"),
            ("Pod", "adopted", "ReplicaSet", "old"),
            ("ReplicaSet", "old", "Deployment", "api"),
            ("Pod", "api-7d9f8c6b5d-bbbbb", "<none>", "<none>"),
            ("Pod", "api-7d9f8c6b5d-ccccc", "ReplicaSet", "unreported"),
        ]);
        let found = ["api-bcdfgh-x2k4p", "adopted", "api-7d9f8c6b5d-bbbbb", "api-7d9f8c6b5d-ccccc"];
        let expected = [Some("api-bcdfgh"), Some("api"), None, Some("api")];
        assert_eq!(found.map(|pod| workload(&pod_owners, pod)), expected.map(|name| name.map(String::from)));
    }
}
