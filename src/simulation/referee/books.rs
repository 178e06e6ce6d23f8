//! What the referee remembers of each workload, and how the log adds to it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Referee;
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Key, PerResource, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::simulation::cluster::kubelet::is_resize_stuck;
use crate::simulation::log::{Actor, Write};
use crate::simulation::objects::{HPAS, NAMESPACE, Object, count, is_terminating, items, name, text, uid, workload_of};
use crate::simulation::sizes::{MEMORY_LIMIT, MEMORY_REQUEST, allocatable, amount, app, app_status, set_amount};

pub const RAISE_HOLDS: Span = Span::hours(24);
pub const RESCUE_HOLDS: Span = Span::hours(1);
/// A change can be reverted for a day, and is then not tried again for a day.
const HARM_IS_REMEMBERED: Span = Span::hours(23);

#[derive(Default)]
pub struct Books {
    /// The workload as its user first wrote it.
    pub original: Object,
    /// The main container as its user last wrote it, value by value.
    pub declared: Value,
    pub raises: Vec<Raise>,
    /// A person has edited the template, and the rollout of that is not over.
    pub is_rollout_expected: bool,
    pub gated_since: Option<Time>,
    pub first_sample: Option<Time>,
    pub first_usage: Option<PerResource<f64>>,
    /// While the weight of an earlier level or of a peak fades, a measured size rightly keeps moving.
    pub has_usage_varied: bool,
    /// podfit has stored the WorkloadSize since the workload's HPA was made.
    pub is_hpa_acknowledged: bool,
    /// When each pod was last rescued, by UID.
    pub rescues: BTreeMap<String, Time>,
    /// Every request that the main container has had in a pod or in the template.
    pub past_requests: PerResource<BTreeSet<Quantity>>,
    pub highest_memory_limit: Option<Quantity>,
    /// By the name of the group, since each has its own floors. That is empty where memory is not sized apart.
    pub memory: BTreeMap<String, MemoryBooks>,
    /// The last pod that the webhook was asked about, as it left it.
    pub newest_admission: Option<(Object, Time)>,
    /// Nothing is left for podfit to do, so it may write to no pod or template.
    pub is_steady: bool,
    /// A pod that is created from this moment on must need no resize.
    pub right_sized_from: Option<Time>,
}

#[derive(Default)]
pub struct MemoryBooks {
    decrease: Option<Decrease>,
    /// The request from before the canary that is under way, which a further change is measured against.
    before_canary: Option<Quantity>,
    /// A decrease that was followed by an OOM kill, and when that was.
    harm: Option<(Quantity, Time)>,
}

pub struct Raise {
    /// The UID of the pod, or `None` for the template.
    pub pod: Option<String>,
    pub key: Key,
    pub to: Quantity,
    pub at: Time,
}

/// podfit's latest change of the main container's memory request, if it went down.
#[derive(Clone, Copy)]
pub struct Decrease {
    pub to: Quantity,
    pub at: Time,
}

impl Books {
    pub fn raises_in_force(&self, now: Time) -> impl Iterator<Item = &Raise> {
        self.raises.iter().filter(move |raise| now < raise.at + RAISE_HOLDS)
    }

    pub fn harmful_request(&self, group: &str, now: Time) -> Option<Quantity> {
        self.memory.get(group)?.harm.filter(|(_, at)| now < *at + HARM_IS_REMEMBERED).map(|(request, _)| request)
    }

    fn note_requests(&mut self, pod: &Value) {
        self.highest_memory_limit = self.highest_memory_limit.max(amount(app(pod), MEMORY_LIMIT));
        for resource in Resource::ALL {
            self.past_requests[resource].extend(amount(app(pod), (resource, Side::Request)));
        }
    }

    /// Returns whether anything was raised.
    fn note_raises(&mut self, pod: Option<&str>, before: &Value, after: &Value, at: Time) -> bool {
        let known = self.raises.len();
        for key in KEYS.into_iter().filter(|key| amount(app(after), *key) > amount(app(before), *key)) {
            self.raises.push(Raise { pod: pod.map(String::from), key, to: amount(app(after), key).unwrap(), at });
        }
        self.raises.len() > known
    }
}

impl Referee {
    /// The group that shares this pod's memory size.
    pub(super) fn memory_group(&self, pod: &Value) -> String {
        match text(&self.policy(workload_of(pod))["groups"]["by"]) {
            "Ordinal" => name(pod).rsplit('-').next().unwrap().into(),
            "NodeSize" => {
                let pinned = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
                let node =
                    self.objects.get("nodes", text(pod["spec"].pointer(pinned).unwrap_or(&pod["spec"]["nodeName"])));
                node.map(|node| allocatable(node, Resource::Cpu).units().log2().round().exp2().to_string())
                    .unwrap_or_default()
            }
            _ => String::new(),
        }
    }

    pub(super) fn keep_books(&mut self, write: &Write) {
        let object = write.object();
        if write.is_to_pod_or_template() {
            self.last_change = self.now;
        }
        match write.plural.as_str() {
            "pods" if object["metadata"]["namespace"] == NAMESPACE => self.note_pod(write),
            "workloadsizes" => self.note_workload_size(write),
            "events" => self.coverage.count(format!("Event {}", text(&object["reason"]))),
            HPAS => {
                let books = self.books_mut(name(object));
                books.is_hpa_acknowledged = false;
                // An HPA's hold ends the watch on a decrease of its resource.
                if object["spec"]["metrics"][0]["resource"]["name"] == "memory" {
                    books.memory.values_mut().for_each(|memory| memory.decrease = None);
                }
            }
            _ if write.is_to_workload() => self.note_workload(write),
            _ => {}
        }
        if (write.is_to_workload() || write.plural == "replicasets") && self.is_rolled_out(workload_of(object)) {
            self.books_mut(workload_of(object)).is_rollout_expected = false;
        }
        if write.actor == Actor::User {
            for workload in self.objects.workloads() {
                let (is_gated, now) = (self.is_gated(name(&workload)), self.now);
                let books = self.books_mut(name(&workload));
                books.gated_since = if is_gated { books.gated_since.or(Some(now)) } else { None };
            }
        }
    }

    fn note_workload(&mut self, write: &Write) {
        let (workload, now, coverage) = (write.object(), self.now, self.coverage.clone());
        let template = &workload["spec"]["template"];
        let books = self.books_mut(name(workload));
        books.note_requests(template);
        let Some(before) = &write.before else {
            books.original = workload.clone();
            books.declared = app(template).clone();
            books.is_rollout_expected = true;
            return;
        };
        if write.actor == Actor::User && before["spec"]["template"] != *template {
            books.is_rollout_expected = true;
            let old_template = &before["spec"]["template"];
            for key in KEYS.into_iter().filter(|key| amount(app(old_template), *key) != amount(app(template), *key)) {
                set_amount(&mut books.declared, key, amount(app(template), key).unwrap());
            }
            if books.note_raises(None, old_template, template, now)
                && !workload["metadata"]["annotations"]["podfit.dev/persisting"].is_null()
            {
                coverage.count("promise 7: a raise while a persist is half done");
            }
        }
    }

    pub(super) fn is_rolled_out(&self, workload: &str) -> bool {
        let workload = self.objects.workload(workload);
        let (spec, status) = (&workload["spec"], &workload["status"]);
        let (wanted, present, updated) = if workload["kind"] == "DaemonSet" {
            (&status["desiredNumberScheduled"], &status["currentNumberScheduled"], &status["updatedNumberScheduled"])
        } else {
            (&spec["replicas"], &status["replicas"], &status["updatedReplicas"])
        };
        // An old ReplicaSet that has just lost a pod is in no count, and will make another.
        let replica_sets = self.objects.owned_by("replicasets", &workload);
        status["observedGeneration"] == workload["metadata"]["generation"]
            && spec["paused"] != true
            && present == wanted
            && updated == wanted
            && replica_sets.iter().filter(|set| count(&set["spec"]["replicas"]) > 0).count() <= 1
    }

    fn note_pod(&mut self, write: &Write) {
        let (pod, now) = (write.object(), self.now);
        let workload = workload_of(pod);
        let Some(before) = &write.before else { return self.books_mut(workload).note_requests(pod) };
        if is_resize_stuck(pod) {
            self.refused_pods.insert(uid(pod).into());
        }
        if write.actor == Actor::Rollout && !is_terminating(before) {
            self.check_rollout(workload);
        }
        let group = self.memory_group(pod);
        let books = self.books_mut(workload);
        if before["spec"] != pod["spec"] {
            books.note_requests(pod);
            if write.actor == Actor::User {
                books.note_raises(Some(uid(pod)), before, pod, now);
            } else if write.actor == Actor::Rescue {
                books.rescues.insert(uid(pod).into(), now);
                books.has_usage_varied = true;
            }
        }
        let death = &app_status(pod)["lastState"]["terminated"];
        if death["reason"] == "OOMKilled" && *death != app_status(before)["lastState"]["terminated"] {
            books.has_usage_varied = true;
            let has_size = |decrease: &Decrease| {
                now < decrease.at + HARM_IS_REMEMBERED
                    && amount(app(pod), MEMORY_REQUEST) == Some(decrease.to)
                    && app(pod)["resources"] == app_status(pod)["resources"]
                    && amount(&books.declared, MEMORY_REQUEST) > Some(decrease.to)
            };
            let memory = books.memory.entry(group).or_default();
            if let Some(decrease) = memory.decrease.filter(has_size) {
                memory.harm = Some((decrease.to, now));
            }
        }
    }

    fn note_workload_size(&mut self, write: &Write) {
        let (status, now) = (&write.object()["status"], self.now);
        self.coverage.count(format!("phase {}", text(&status["phase"])));
        for condition in items(&status["conditions"]) {
            self.coverage.count(format!("{} {}", text(&condition["type"]), text(&condition["reason"])));
        }
        let known = write.before.as_ref().map_or(&[][..], |before| items(&before["status"]["history"]));
        let books = self.books_mut(text(&write.object()["spec"]["workload"]["name"]));
        books.is_hpa_acknowledged |= write.is_by_podfit();
        for entry in items(&status["history"]).iter().filter(|entry| !known.contains(entry)) {
            if let Some((from, to)) = memory_change(text(&entry["message"])) {
                let message = text(&entry["message"]);
                let group = message.strip_prefix("group ").and_then(|rest| rest.split_once(':')).map(|(name, _)| name);
                let memory =
                    books.memory.entry(group.filter(|name| *name != "(all)").unwrap_or_default().into()).or_default();
                let is_routine = entry["reason"] == "SizeChanged";
                let proven = memory.before_canary.unwrap_or(from);
                memory.decrease = (is_routine && to < proven).then_some(Decrease { to, at: now });
                memory.before_canary = is_routine.then_some(proven);
            }
        }
        if status["phase"] != "Canary" && status["phase"] != "Observing" {
            books.memory.values_mut().for_each(|memory| memory.before_canary = None);
        }
    }
}

/// Reads `app memory 512Mi -> 300Mi` out of a line of history.
fn memory_change(message: &str) -> Option<(Quantity, Quantity)> {
    let mut words = message.rsplit_once("app memory ")?.1.split([' ', ',', ';']);
    let (from, _arrow, to) = (words.next()?, words.next()?, words.next()?);
    Some((from.parse().ok()?, to.parse().ok()?))
}
