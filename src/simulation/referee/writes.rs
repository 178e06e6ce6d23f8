//! What any write by podfit may change, and the rules for templates, evictions and rollouts.

use serde_json::Value;

use super::{REACTION_TIME, Referee};
use crate::base::resources::KEYS;
use crate::simulation::log::Write;
use crate::simulation::objects::{
    PDBS, REVISION_LABEL, is_ready, is_terminating, name, remove_field, text, uid, workload_of,
};
use crate::simulation::sizes::{amount, app, validate};

impl Referee {
    /// The referee's objects are still as they were before the write.
    pub(super) fn check_write(&mut self, write: &Write) {
        let is_podfits_kind = text(&write.object()["apiVersion"]).starts_with("podfit.dev/");
        if is_podfits_kind || write.plural == "events" {
            return;
        }
        if write.plural == "controllerrevisions" {
            let [before, after] =
                [&write.before, &write.after].map(|revision| revision.as_ref().expect("it is patched"));
            return assert_eq!(
                before["data"], after["data"],
                "promise 6: podfit changed more than a revision's number"
            );
        }
        assert!(write.is_to_pod_or_template(), "promise 6: podfit wrote to {}", write.plural);
        let (Some(before), Some(after)) = (&write.before, &write.after) else {
            panic!("promise 6: podfit created or deleted one of the {}", write.plural);
        };
        let workload = workload_of(after);
        assert!(!self.books[workload].is_steady, "promise 4: podfit wrote to {} in a steady cluster", name(after));
        if is_terminating(after) && !is_terminating(before) {
            return self.check_eviction(before);
        }
        self.coverage.count("promise 6: a write changes only what podfit may");
        assert_eq!(out_of_bounds(before), out_of_bounds(after), "promise 6: podfit changed more than sizes");
        if write.plural == "pods" && before["spec"] != after["spec"] {
            self.check_resize(write.actor, before, after);
        } else if write.is_to_workload() && before["spec"]["template"] != after["spec"]["template"] {
            self.check_persist(before, after);
        }
    }

    fn check_persist(&self, before: &Value, after: &Value) {
        let (workload, old, new) = (name(after), &before["spec"]["template"], &after["spec"]["template"]);
        let strategy = text(&self.policy(workload)["persist"]["strategy"]);
        assert!(!strategy.is_empty(), "promise 2: podfit wrote a template, and persist is off");
        self.coverage.count(format!("persist {strategy} of a {}", text(&after["kind"])));
        if let Err(why) = validate(new) {
            panic!("promise 1: no pod can be made from the template that podfit wrote: {why}");
        }
        for raise in self.books[workload].raises_in_force(self.now).filter(|raise| raise.pod.is_none()) {
            self.coverage.count("promise 7: a persist keeps a raise");
            assert!(amount(app(new), raise.key) >= Some(raise.to), "promise 7: a raise was undone in the template");
        }
        if KEYS.into_iter().any(|key| amount(app(new), key) < amount(app(old), key)) {
            self.check_usage_is_known(workload, new);
        }
    }

    fn check_eviction(&self, pod: &Value) {
        let workload = workload_of(pod);
        self.coverage.count("promise 2: an eviction");
        assert_eq!(self.policy(workload)["disruption"], "Evict", "promise 2: an eviction that the policy forbids");
        assert!(!self.has_been_gated(workload), "promise 3: an eviction passed a closed gate");
        self.check_disruption(pod);
    }

    /// For a restart or an eviction.
    pub(super) fn check_disruption(&self, pod: &Value) {
        if !is_ready(pod) {
            return;
        }
        for other in self.objects.pods_of(workload_of(pod)).iter().filter(|other| uid(other) != uid(pod)) {
            self.coverage.count("promise 2: one pod is disrupted at a time");
            assert!(is_ready(other), "promise 2: {} was disrupted while {} was not Ready", name(pod), name(other));
        }
        for budget in self.objects.all(PDBS) {
            assert_ne!(budget["status"]["disruptionsAllowed"], 0, "promise 2: a PodDisruptionBudget was ignored");
        }
    }

    /// A controller is replacing a pod because of its template.
    pub(super) fn check_rollout(&self, workload: &str) {
        self.coverage.count("promise 2: a rollout has a cause");
        assert!(
            self.books[workload].is_rollout_expected || self.policy(workload)["persist"]["strategy"] == "Rollout",
            "promise 2: podfit caused a rollout of {workload}"
        );
    }

    pub(super) fn has_been_gated(&self, workload: &str) -> bool {
        self.books[workload].gated_since.is_some_and(|since| since + REACTION_TIME <= self.now)
    }
}

/// An object without the parts that podfit may write, or that the API server keeps.
pub fn out_of_bounds(object: &Value) -> Value {
    let mut rest = object.clone();
    let metadata = &mut rest["metadata"];
    for field in ["resourceVersion", "generation", "managedFields"] {
        remove_field(metadata, field);
    }
    let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| !key.starts_with("podfit.dev/") || key == "podfit.dev/paused");
    // A persist renumbers the revision that it has replaced.
    annotations.remove("deployment.kubernetes.io/revision");
    metadata["annotations"] = annotations.into();

    // A persist borrows these. That it gives them back is checked at rest.
    remove_field(&mut metadata["labels"], REVISION_LABEL);
    remove_field(&mut rest["spec"], "paused");
    remove_field(&mut rest["spec"], "updateStrategy");

    let has_template = rest["spec"].get("template").is_some();
    let pod_spec = if has_template { &mut rest["spec"]["template"]["spec"] } else { &mut rest["spec"] };
    remove_field(pod_spec, "resources");
    for container in pod_spec["containers"].as_array_mut().into_iter().flatten() {
        remove_field(container, "resources");
    }
    rest
}
