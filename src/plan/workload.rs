//! One workload, with its settings, its WorkloadSize and the autoscalers that point at it.

use std::borrow::Cow;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::api::policy::Mode;
use crate::api::selector::Labels;
use crate::api::size::PodSize;
use crate::api::workload_size::Status;
use crate::base::reason::Reason;
use crate::model::autoscaler::{Hpa, ScaledObject, Vpa};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::controller::{Controller, Detail, Rollout};
use crate::model::limit_range::with_defaults;
use crate::model::meta::{BuiltIn, ObjectId};
use crate::model::namespace_state::NamespaceState;
use crate::model::pod_resources::PodResources;
use crate::model::policy::Policy;
use crate::model::settings::Settings;
use crate::model::spec::PodTemplate;
use crate::model::targeting::{HasTarget, Targeting};
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::model::workload_size::{StoredWorkloadSize, Unreadable, workload_size_name};

pub struct Workload<'a> {
    pub cluster: &'a ClusterState,
    pub namespace: &'a str,
    pub namespace_state: &'a NamespaceState,
    pub id: &'a ObjectId,
    pub controller: &'a Controller,
    pub detail: &'a Detail,
    /// The mode that the namespace's label allows.
    pub namespace_mode: Mode,
    /// The matching policies, best first.
    pub policies: Vec<&'a Policy>,
    pub settings: Settings<'a>,
    /// The WorkloadSize under this workload's name, which an earlier workload of that name may have left.
    pub workload_size: Option<&'a StoredWorkloadSize>,
    pub template: Option<Cow<'a, PodTemplate>>,
}

/// The controller with this UID, or a stand-in for a custom one that podfit may not read.
pub fn controller_of<'a>(cluster: &'a ClusterState, key: &WorkloadKey) -> Option<Cow<'a, Controller>> {
    let namespace_state = cluster.namespaces.get(&key.namespace)?;
    namespace_state.controller(&key.uid).map(Cow::Borrowed).or_else(|| {
        let id = namespace_state.reference_to(&key.uid).filter(|id| id.built_in().is_none())?;
        let WatchHealth::Failing(cause) = cluster.health.get(&WatchedKind::of_controller(id))? else { return None };
        Some(Cow::Owned(Controller::unreadable(id, cause)))
    })
}

/// Every workload with its labels, whether or not its namespace has opted in.
pub fn workloads(cluster: &ClusterState) -> impl Iterator<Item = (WorkloadKey, ObjectId, Labels)> {
    let keys = cluster.namespaces.iter().flat_map(|(namespace, namespace_state)| {
        namespace_state.owners().map(|uid| WorkloadKey { namespace: namespace.clone(), uid: uid.clone() })
    });
    keys.filter_map(|key| {
        let (id, labels) =
            with_workload(cluster, &key, |workload| (workload.id.clone(), workload.detail.labels.clone()))?;
        Some((key, id, labels))
    })
}

pub fn settings_of<T>(cluster: &ClusterState, key: &WorkloadKey, read: impl FnOnce(&Settings<'_>) -> T) -> Option<T> {
    with_workload(cluster, key, |workload| read(&workload.settings))
}

/// `None` if `key` is no workload.
pub fn with_workload<T>(cluster: &ClusterState, key: &WorkloadKey, read: impl FnOnce(&Workload<'_>) -> T) -> Option<T> {
    let controller = controller_of(cluster, key)?;
    Workload::new(cluster, &key.namespace, &controller, None).as_ref().map(read)
}

impl<'a> Workload<'a> {
    /// `None` if the controller is no workload. `arriving` is a pod under admission, and whether it comes through a
    /// ReplicaSet, for a custom owner whose children have not been seen yet.
    pub fn new(
        cluster: &'a ClusterState,
        namespace: &str,
        controller: &'a Controller,
        arriving: Option<(&'a PodTemplate, bool)>,
    ) -> Option<Self> {
        let (namespace, namespace_state) = cluster.namespaces.get_key_value(namespace)?;
        let detail = controller.detail.as_deref().filter(|_| !controller.stands_for_owner())?;
        let id = &controller.id;
        let policies: Vec<&Policy> =
            cluster.policies_of(namespace_state, id, &detail.labels).into_iter().map(Arc::as_ref).collect();
        let namespace_mode = cluster.namespace_mode(namespace);
        let settings = Settings::merge(namespace_mode, &policies);
        let workload_size = namespace_state.workload_sizes.get(&workload_size_name(id)).map(Box::as_ref);
        let mut workload = Self {
            cluster,
            namespace,
            namespace_state,
            id,
            controller,
            detail,
            namespace_mode,
            policies,
            settings,
            workload_size,
            template: None,
        };

        let is_workload = match id.built_in() {
            Some(BuiltIn::Job) => workload.settings.source.is_some(),
            Some(_) => true,
            None => {
                let owns_replica_sets =
                    namespace_state.links_of(&id.uid).next().is_some() || arriving.is_some_and(|(_, linked)| linked);
                let owns_pods = namespace_state.has_own_pods(&id.uid) || arriving.is_some();
                owns_replica_sets || (owns_pods && workload.policies.iter().any(|policy| policy.names_kind_of(id)))
            }
        };
        workload.template = workload.find_template().or(arriving.map(|(pod, _)| Cow::Borrowed(pod)));
        (is_workload || workload.matching_workload_size().is_some()).then_some(workload)
    }

    /// A custom kind shows its template only through its newest ReplicaSet, or else through its pods.
    fn find_template(&self) -> Option<Cow<'a, PodTemplate>> {
        if self.id.built_in().is_some() {
            return self.detail.template.as_ref().map(Cow::Borrowed);
        }
        if let Some(newest) = self.newest_replica_set() {
            return newest.template.as_ref().map(Cow::Borrowed);
        }
        let pods = self.namespace_state.pods_of(&self.id.uid);
        let (pod, resources) = pods.iter().rev().find_map(|pod| Some((pod, pod.resources.as_deref().ok()?)))?;
        // A pod's annotation never updates the WorkloadSize: it counts only until there is one.
        let recorded =
            self.stored().ok().flatten().map(|status| &status.declared).filter(|size| !size.containers.is_empty());
        let resources = pod
            .declared
            .as_ref()
            .map_or(resources.clone(), |declared| resources.with_size(recorded.unwrap_or(&declared.size)));
        Some(Cow::Owned(PodTemplate { resources, traits: pod.traits.clone(), ..PodTemplate::default() }))
    }

    /// For a custom kind, such as an Argo Rollout. Those of a Deployment are kept without their details.
    fn newest_replica_set(&self) -> Option<&'a Detail> {
        let links = self
            .namespace_state
            .links_of(&self.id.uid)
            .filter_map(|link| Some((link.detail.as_deref()?, &link.id.name)));
        links.max_by_key(|(link, name)| (link.replicas > Some(0), link.created, *name)).map(|(newest, _)| newest)
    }

    /// A hash of the template's images, commands and environments.
    pub fn release(&self) -> Option<&'a SmolStr> {
        self.detail.release.as_ref().or_else(|| self.newest_replica_set()?.release.as_ref())
    }

    /// Of a custom kind podfit reads only the metadata, so its rollout shows in having several ReplicaSets in use.
    pub fn rollout(&self) -> Rollout {
        if self.kind().is_some() {
            return self.detail.rollout;
        }
        let replicas = self.namespace_state.links_of(&self.id.uid).filter_map(|link| link.detail.as_ref()?.replicas);
        let of_newest = self.newest_replica_set().and_then(|newest| newest.replicas).unwrap_or(0);
        let outdated_pods = replicas.map(i64::from).sum::<i64>() - i64::from(of_newest);
        Rollout { is_observed: true, outdated_pods, ..Rollout::default() }
    }

    fn matching_workload_size(&self) -> Option<&'a StoredWorkloadSize> {
        self.workload_size.filter(|workload_size| workload_size.belongs_to(self.id))
    }

    /// The status of its WorkloadSize, if it has one.
    pub fn stored(&self) -> Result<Option<&'a Status>, &'a Unreadable> {
        self.matching_workload_size().map(|workload_size| workload_size.status.as_ref()).transpose()
    }

    /// Whether `podfit reset` has been run on it since its WorkloadSize was last stored.
    pub fn has_new_reset(&self) -> bool {
        self.stored().ok().flatten().is_some_and(|status| self.detail.reset_at > status.reset_at)
    }

    /// Without the label podfit starts nothing, but it keeps an existing WorkloadSize true and reverts what it must.
    pub fn needs_workload_size(&self) -> bool {
        let is_finished_job = self.kind() == Some(BuiltIn::Job) && self.detail.replicas == Some(0);
        let is_wanted = self.namespace_mode != Mode::Disabled && !is_finished_job;
        !self.detail.is_terminating && (is_wanted || self.matching_workload_size().is_some())
    }

    pub fn key(&self) -> WorkloadKey {
        WorkloadKey { namespace: self.namespace.into(), uid: self.id.uid.clone() }
    }

    pub fn kind(&self) -> Option<BuiltIn> {
        self.id.built_in()
    }

    /// Whether its pods run to completion.
    pub fn is_batch(&self) -> bool {
        matches!(self.kind(), Some(BuiltIn::CronJob | BuiltIn::Job))
    }

    /// Whether running pods are brought to a new size. A CronJob's next run gets it instead.
    pub fn resizes_in_place(&self) -> bool {
        self.settings.mode == Mode::Auto && self.kind() != Some(BuiltIn::CronJob)
    }

    /// The number of pods that the workload wants, where that is known.
    pub fn replicas(&self) -> Option<u32> {
        let of_links = || {
            self.namespace_state
                .links_of(&self.id.uid)
                .filter_map(|link| link.detail.as_ref()?.replicas)
                .reduce(u32::saturating_add)
        };
        self.detail.replicas.or_else(of_links)
    }

    /// Its replicas, and the extra pods that a rollout may add.
    pub fn most_pods(&self) -> i64 {
        let replicas = self.replicas().unwrap_or(0);
        // An Argo Rollout's default, which is also a Deployment's.
        let is_custom = self.kind().is_none() && self.rollout().is_complete();
        let surge = if is_custom { replicas.div_ceil(4) } else { self.detail.surge };
        i64::from(replicas) + i64::from(surge)
    }

    /// Older clusters have no ScaledToZero condition, and show only `replicas: 0`.
    pub fn is_scaled_to_zero(&self) -> bool {
        self.hpas().any(|hpa| hpa.is_scaled_to_zero) || (self.replicas() == Some(0) && !self.is_batch())
    }

    /// By a policy, or by its annotation.
    pub fn is_paused(&self) -> bool {
        self.settings.is_paused || self.detail.is_paused
    }

    /// A template as the API server would complete it.
    pub fn defaulted(&self, template: &PodResources) -> PodResources {
        with_defaults(template, self.namespace_state.limit_ranges.values(), self.cluster.features)
    }

    pub fn completed_template(&self) -> Option<PodResources> {
        Some(self.defaulted(&self.template.as_ref()?.resources))
    }

    /// The completed template, with the values of `size`.
    pub fn completed(&self, size: &PodSize) -> PodResources {
        self.template.as_ref().map(|template| self.defaulted(&template.resources.with_size(size))).unwrap_or_default()
    }

    pub fn has_too_many_containers(&self) -> bool {
        self.detail.fault.as_ref().is_some_and(|fault| fault.reason == Reason::TooManyContainers)
    }

    pub fn sizes_container(&self, name: &str) -> bool {
        self.template.as_ref().is_none_or(|template| template.resources.container(name).is_some())
            || self.settings.named_containers().any(|named| named == name)
    }

    /// The autoscalers that point at this workload or at one of its ancestors.
    fn targeted_by<T: HasTarget>(
        &self,
        all: &'a Targeting<T>,
        target: fn(&T) -> &ObjectId,
    ) -> impl Iterator<Item = &'a T> {
        let lineage = [self.id].into_iter().chain(self.namespace_state.ancestors(self.controller));
        lineage
            .flat_map(move |id| all.candidates(&id.name).filter(move |autoscaler| id.is_named_by(target(autoscaler))))
    }

    pub fn hpas(&self) -> impl Iterator<Item = &'a Hpa> {
        self.targeted_by(&self.namespace_state.hpas, |hpa| &hpa.target)
    }

    /// Whether an HPA scales it on utilization, or has lately.
    pub fn is_scaled_on_utilization(&self) -> bool {
        self.hpas().any(|hpa| !hpa.utilization.is_empty())
            || self.scaled_objects().any(|object| !object.utilization.is_empty())
            || self.stored().ok().flatten().is_some_and(|status| !status.hpas.is_empty())
    }

    pub fn scaled_objects(&self) -> impl Iterator<Item = &'a ScaledObject> {
        self.targeted_by(&self.namespace_state.scaled_objects, |object| &object.target)
    }

    pub fn vpas(&self) -> impl Iterator<Item = &'a Vpa> {
        self.targeted_by(&self.namespace_state.vpas, |vpa| &vpa.target)
    }
}
