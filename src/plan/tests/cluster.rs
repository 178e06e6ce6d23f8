//! A cluster in memory: one Deployment on one node, with just enough of a controller and a kubelet.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::annotation::Edit;
use crate::api::annotation::{Annotation, Boost, Declared, Resized};
use crate::api::workload_size::Status;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{Amounts, PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::fixtures::{pod_resources, resources_of, spec};
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::controller::template_of;
use crate::model::features::Features;
use crate::model::meta::{BuiltIn, Meta, ObjectId};
use crate::model::pod::Pod;
use crate::model::pod_labels::PodLabels;
use crate::model::pod_resources::PodResources;
use crate::model::pod_status::{ContainerStatus, Kill, Phase, PodStatus};
use crate::model::watched_kind::{Digest, WatchHealth, WatchedKind};
use crate::patch::template::set_size;
use crate::plan::admission::admit;
use crate::plan::admission::new_pod::Arrival;
use crate::plan::cluster_limits::{Caps, ClusterLimits};
use crate::plan::observed::WorkloadState;

pub const NAMESPACE: &str = "shop";
pub const CAPS: Caps = Caps {
    resizes_in_flight: 50,
    added_per_minute: PerResource { cpu: Quantity::LARGEST, memory: Quantity::LARGEST },
    rollouts: 5,
    evictions_per_minute: 10,
    resize_deadline: Span::minutes(5),
};

pub struct Cluster {
    pub state: ClusterState,
    pub now: Time,
    pub deployment: Value,
    pub replica_sets: Vec<Value>,
    pub pods: Vec<Pod>,
    pub workload_size: Option<Status>,
    /// What the kubelet says to every resize instead of making it.
    pub kubelet_answer: Option<Reason>,
    /// What it says to some, given the pod as it runs and as its spec has it.
    pub kubelet_rule: fn(&PodResources, &PodResources) -> Option<Reason>,
    /// The controller has stopped, so nothing observes a new generation.
    pub is_controller_down: bool,
    pub rollouts: usize,
    serial: u64,

    // podfit's side.
    pub observed: WorkloadState,
    pub limits: ClusterLimits,
    pub requeue_at: Option<Time>,
    pub driver: super::driver::Driver,
}

pub fn key() -> WorkloadKey {
    WorkloadKey { namespace: NAMESPACE.into(), uid: "web".into() }
}

impl Cluster {
    /// The pods are running, as declared, before podfit first looks.
    pub fn new(template: &str, replicas: usize) -> Self {
        Self::with_spec(spec(template), replicas)
    }

    pub fn on_version(minor: u32, template: &str, replicas: usize) -> Self {
        Self::start(minor, spec(template), replicas)
    }

    pub fn with_spec(pod_spec: Value, replicas: usize) -> Self {
        Self::start(34, pod_spec, replicas)
    }

    fn start(minor: u32, pod_spec: Value, replicas: usize) -> Self {
        let (mut state, now) = (
            ClusterState { features: Features { minor, has_resize_subresource: true }, ..ClusterState::default() },
            Time(1_800_000_000),
        );
        state.health.extend(WatchedKind::standard().map(|watched_kind| (watched_kind, WatchHealth::Synced)));
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_spec});
        let metadata =
            json!({"name": "web", "namespace": NAMESPACE, "uid": "web", "generation": 1, "resourceVersion": "0"});
        let mut cluster = Self {
            limits: ClusterLimits::new(CAPS, &state, now),
            state,
            now,
            deployment: json!({"metadata": metadata, "spec": {"replicas": replicas, "template": template}}),
            replica_sets: Vec::new(),
            pods: Vec::new(),
            workload_size: None,
            kubelet_answer: None,
            kubelet_rule: |_, _| None,
            is_controller_down: false,
            rollouts: 0,
            serial: 0,
            observed: WorkloadState::default(),
            requeue_at: None,
            driver: Default::default(),
        };
        cluster.set_node("64", "256Gi");
        cluster.label("auto");
        cluster.reconcile();
        cluster.rollouts = 0;
        cluster.now = now + Span::hours(1);
        cluster
    }

    pub fn next_serial(&mut self) -> String {
        self.serial += 1;
        self.serial.to_string()
    }

    pub fn put(&mut self, watched_kind: &WatchedKind, name: &str, mut object: Value) {
        let is_cluster_wide =
            matches!(watched_kind, WatchedKind::Namespaces | WatchedKind::Nodes | WatchedKind::ClusterPolicies);
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"name": name, "namespace": if is_cluster_wide { "" } else { NAMESPACE }}}),
        );
        let meta = Meta::deserialize(&object["metadata"]).unwrap();
        self.state.apply(&meta, watched_kind.digest(&meta, Some(&object)));
    }

    pub fn delete(&mut self, watched_kind: &WatchedKind, name: &str) {
        let meta = Meta::naming(NAMESPACE, name, name.into());
        self.state.apply(&meta, watched_kind.digest(&meta, None));
    }

    pub fn label(&mut self, mode: &str) {
        self.put(&WatchedKind::Namespaces, NAMESPACE, json!({"metadata": {"labels": {"podfit.dev/mode": mode}}}));
    }

    pub fn set_node(&mut self, cpu: &str, memory: &str) {
        self.put(&WatchedKind::Nodes, "node", json!({"status": {"allocatable": {"cpu": cpu, "memory": memory}}}));
    }

    pub fn set_policy(&mut self, spec: Value) {
        self.put(&WatchedKind::Policies, "web", json!({"spec": spec}));
    }

    /// Gives a pod labels, as an operator does.
    pub fn label_pod(&mut self, position: usize, key: &str, value: &str) {
        self.edit_pod(position, |pod| pod.labels = PodLabels::of(&[(key, value.into())].into_iter().collect()));
    }

    pub fn edit_deployment(&mut self, edit: impl FnOnce(&mut Value)) {
        let spec = self.deployment["spec"].clone();
        edit(&mut self.deployment);
        let generation =
            self.deployment["metadata"]["generation"].as_i64().unwrap() + i64::from(spec != self.deployment["spec"]);
        self.deployment["metadata"]["generation"] = generation.into();
        self.deployment["metadata"]["resourceVersion"] = self.next_serial().into();
        self.put(&WatchedKind::Controllers(BuiltIn::Deployment), "web", self.deployment.clone());
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.edit_deployment(|deployment| deployment["metadata"]["annotations"][key] = value.into());
    }

    pub fn edit_template(&mut self, text: &str) {
        self.edit_deployment(|deployment| set_size(&mut deployment["spec"]["template"], &pod_resources(text).size()));
    }

    pub fn scale(&mut self, replicas: usize) {
        self.edit_deployment(|deployment| deployment["spec"]["replicas"] = replicas.into());
    }

    pub fn template(&self) -> PodResources {
        resources_of(&self.deployment["spec"]["template"]["spec"])
    }

    pub fn is_paused(&self) -> bool {
        self.deployment["spec"]["paused"] == true
    }

    /// The Deployment and ReplicaSet controllers, with rollouts that take no time. Returns whether they did anything.
    pub fn reconcile(&mut self) -> bool {
        if self.is_controller_down {
            return false;
        }
        let serial = self.serial;
        let is_current = |cluster: &Self| {
            cluster
                .replica_sets
                .last()
                .is_some_and(|set| set["spec"]["template"] == cluster.deployment["spec"]["template"])
        };
        if !is_current(self) && !self.is_paused() {
            let name = format!("web-{}", self.next_serial());
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web", "controller": true});
            let set = json!({"metadata": {"uid": name, "name": name, "ownerReferences": [owner]}, "spec": self.deployment["spec"]});
            self.put(&WatchedKind::Controllers(BuiltIn::ReplicaSet), &name, set.clone());
            self.replica_sets = vec![set];
            self.rollouts += 1;
            (0..self.pods.len()).for_each(|_| self.remove_pod(0));
        }
        let replicas = self.deployment["spec"]["replicas"].as_u64().unwrap() as usize;
        (replicas..self.pods.len()).for_each(|_| self.remove_pod(replicas));
        (self.pods.len()..replicas).for_each(|_| self.add_pod());
        let updated = if is_current(self) { replicas } else { 0 };
        let status = json!({"observedGeneration": self.deployment["metadata"]["generation"], "replicas": replicas, "updatedReplicas": updated});
        if status != self.deployment["status"] {
            self.edit_deployment(|deployment| deployment["status"] = status);
        }
        serial != self.serial
    }

    /// The pod that the ReplicaSet would get now, running and Ready.
    pub fn next_pod(&self) -> Pod {
        let set = self.replica_sets.last().unwrap();
        let name = set["metadata"]["name"].as_str().unwrap();
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
        let meta = Meta::deserialize(json!({"ownerReferences": [owner]})).unwrap();
        let pod_template = template_of(BuiltIn::ReplicaSet, set).unwrap();
        let admitted = admit(
            &self.state,
            &Arrival { namespace: NAMESPACE, meta: &meta, pod: &pod_template, is_windows: false },
            &[],
            self.now,
        )
        .ok();
        let mut resources = admitted.as_ref().map_or(pod_template.resources, |admitted| admitted.resources.clone());
        if self.state.features.defaults_envelopes_last() {
            resources.envelope = resources.envelope_with_default_limits();
        }
        let status = |own: &crate::model::pod_resources::Container| ContainerStatus {
            name: own.name.clone(),
            id: 0,
            actual: Some(own.resources),
            allocated: own.resources.requests,
            running_since: Some(self.now),
            deaths: 0,
            died_young: false,
            kill: None,
        };
        let containers = resources.containers.iter().map(status).collect();
        let mut pod = Pod {
            name: String::new(),
            uid: "".into(),
            resource_version: String::new().into(),
            owner: Some(ObjectId::deserialize(&owner).unwrap()),
            created: self.now,
            node: Some("node".into()),
            scheduling: None,
            revision: None,
            labels: Default::default(),
            is_terminating: false,
            is_skipped: false,
            is_windows: false,
            never_restarts: false,
            refuses_disruption: false,
            resources: Ok(resources.into()),
            requests_if_left_alone: None,
            traits: Default::default(),
            status: PodStatus {
                phase: Phase::Running,
                is_ready: true,
                readiness_changed: Some(self.now),
                containers,
                ..PodStatus::default()
            },
            declared: None,
            resized: None,
            boost: None,
            edits: Vec::new(),
            rescue: None,
        };
        if self.state.features.resizes_envelopes() {
            report_envelope(&mut pod);
        }
        annotate(&mut pod, &admitted.map(|admitted| admitted.annotations).unwrap_or_default());
        pod
    }

    fn add_pod(&mut self) {
        let name = format!("web-{:0>6}", self.next_serial());
        self.pods.push(Pod { uid: name.as_str().into(), name, ..self.next_pod() });
        self.edit_pod(self.pods.len() - 1, |_| {});
    }

    pub fn remove_pod(&mut self, position: usize) {
        let pod = self.pods.remove(position);
        self.next_serial();
        self.state.apply(&Meta::naming(NAMESPACE, &pod.name, pod.uid), Digest::Pod(None));
    }

    pub fn edit_pod(&mut self, position: usize, edit: impl FnOnce(&mut Pod)) {
        let version = self.next_serial();
        let pod = &mut self.pods[position];
        edit(pod);
        pod.resource_version = version.into();
        self.state
            .apply(&Meta::naming(NAMESPACE, &pod.name, pod.uid.clone()), Digest::Pod(Some(Box::new(pod.clone()))));
    }

    /// A person resizes the first container.
    pub fn resize_by_hand(&mut self, position: usize, text: &str) {
        let (at, wanted) = (self.now, pod_resources(text));
        self.edit_pod(position, |pod| {
            let (old, new) = (pod.resources.clone().unwrap(), wanted.containers[0].resources);
            let edited = Resource::ALL.into_iter().filter(|resource| {
                old.containers[0].resources.request_limit(*resource) != new.request_limit(*resource)
            });
            pod.edits.extend(edited.map(|resource| Edit {
                container: Some(wanted.containers[0].name.to_string()),
                resource,
                at,
            }));
            pod.resources = Ok(old.with_size(&wanted.size()).into());
        });
    }

    /// The first container dies and is restarted.
    pub fn kill(&mut self, position: usize, kill: Option<Kill>) {
        self.edit_pod(position, |pod| {
            let status = &mut pod.status.containers[0];
            (status.deaths, status.kill) = (status.deaths + 1, kill);
        });
    }

    /// The first container exits with an error just after a start, and waits for its next.
    pub fn fail_start(&mut self, position: usize) {
        self.set_ready(position, false);
        self.edit_pod(position, |pod| {
            let status = &mut pod.status.containers[0];
            (status.deaths, status.died_young, status.running_since) = (status.deaths + 1, true, None);
        });
    }

    /// The pod is deleted, and its replacement is the last of the pods.
    pub fn replace_pod(&mut self, position: usize) {
        self.remove_pod(position);
        self.settle();
    }

    pub fn release(&mut self, image: &str) {
        self.edit_deployment(|deployment| {
            deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image.into()
        });
        self.settle();
    }

    pub fn oom(&mut self, position: usize) {
        self.kill(position, Some(Kill { is_oom: true, at: Some(self.now) }));
    }

    pub fn set_ready(&mut self, position: usize, is_ready: bool) {
        let now = self.now;
        self.edit_pod(position, |pod| (pod.status.is_ready, pod.status.readiness_changed) = (is_ready, Some(now)));
    }

    /// Makes or answers every outstanding resize. Returns whether it did anything.
    pub fn kubelet(&mut self) -> bool {
        let serial = self.serial;
        for position in 0..self.pods.len() {
            let (pod, now) = (&self.pods[position], self.now);
            let (wanted, actual) = (pod.resources.clone().unwrap(), pod.actual_resources().unwrap());
            let grows =
                Resource::ALL.iter().any(|resource| wanted.requests()[*resource] > actual.requests()[*resource]);
            let to_all =
                self.kubelet_answer.filter(|answer| *wanted != actual && (grows || *answer == Reason::ResizeError));
            let answer: Option<Note> =
                (self.kubelet_rule)(&actual, &wanted).or(to_all).map(|answer| answer.because("said the kubelet"));
            if pod.status.resize.as_deref() == answer.as_ref() && (answer.is_some() || *wanted == actual) {
                continue;
            }
            self.edit_pod(position, |pod| {
                for (own, status) in
                    wanted.containers.iter().zip(&mut pod.status.containers).filter(|_| answer.is_none())
                {
                    let changes = |resource: Resource| {
                        status.actual.is_some_and(|actual| {
                            actual.request_limit(resource) != own.resources.request_limit(resource)
                        })
                    };
                    if Resource::ALL.into_iter().any(|resource| own.restarts_on[resource] && changes(resource)) {
                        (status.deaths, status.kill) = (status.deaths + 1, Some(Kill { is_oom: false, at: Some(now) }));
                    }
                    (status.actual, status.allocated) = (Some(own.resources), own.resources.requests);
                }
                if answer.is_none() && pod.status.allocated != Amounts::default() {
                    report_envelope(pod);
                }
                pod.status.resize = answer.map(Box::new);
            });
        }
        serial != self.serial
    }

    pub fn status(&self) -> &Status {
        self.workload_size.as_ref().unwrap()
    }

    /// A condition's status and reason, such as `True Paused`.
    pub fn condition(&self, kind: &str) -> String {
        let condition = self.status().conditions.iter().find(|condition| condition.kind == kind);
        condition.map(|condition| format!("{} {}", condition.status, condition.reason)).unwrap_or_default()
    }

    pub fn count_with(&self, text: &str) -> usize {
        self.pods.iter().filter(|pod| pod.resources.as_deref().unwrap().size() == pod_resources(text).size()).count()
    }

    #[track_caller]
    pub fn assert_pods(&self, text: &str) {
        let sizes: Vec<_> = self.pods.iter().map(|pod| pod.resources.as_deref().unwrap().size()).collect();
        assert_eq!(sizes, vec![pod_resources(text).size(); sizes.len().max(1)], "{:#?}", self.workload_size);
    }

    #[track_caller]
    pub fn assert_next_pod(&self, text: &str) {
        assert_eq!(self.next_pod().resources.unwrap().size(), pod_resources(text).size(), "{:#?}", self.workload_size);
    }
}

/// The kubelet fails a resize that lowers a memory limit, as it does under page cache, or after a container's restart.
pub fn keeps_memory_limits(actual: &PodResources, wanted: &PodResources) -> Option<Reason> {
    let is_lowered = |name: &str| wanted.enforced_memory_limit(name) < actual.enforced_memory_limit(name);
    wanted.containers.iter().any(|own| is_lowered(&own.name)).then_some(Reason::ResizeError)
}

/// What a 1.36 kubelet says of the pod as a whole, once it has the size in its spec.
fn report_envelope(pod: &mut Pod) {
    let spec = pod.resources.clone().unwrap();
    pod.status.allocated = Amounts::from_fn(|resource| Some(spec.requests()[resource]));
    pod.status.pod_memory_limit = spec.envelope.and_then(|envelope| envelope.limits.memory);
}

pub fn annotate(pod: &mut Pod, annotations: &[(&str, Option<String>)]) {
    for (key, text) in annotations {
        let text = text.as_deref();
        match *key {
            Declared::KEY => pod.declared = text.map(|text| std::sync::Arc::new(Declared::parse(text).unwrap())),
            Resized::KEY => pod.resized = text.map(|text| Box::new(Resized::parse(text).unwrap())),
            Boost::KEY => pod.boost = text.map(|text| Boost::parse(text).unwrap().into()),
            other => panic!("podfit wrote the annotation {other}"),
        }
    }
}
