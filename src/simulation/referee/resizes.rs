//! The rules for a resize of a running pod.

use serde_json::Value;

use super::books::RESCUE_HOLDS;
use super::{REACTION_TIME, Referee};
use crate::base::quantity::Quantity;
use crate::base::resources::{KEYS, Resource, Side};
use crate::base::schedule::Span;
use crate::simulation::log::Actor;
use crate::simulation::objects::{items, name, text, time, uid, workload_of};
use crate::simulation::sizes::{
    CPU_REQUEST, MEMORY_LIMIT, MEMORY_REQUEST, allocated, amount, app, app_status, changes, describe, footprint,
    quantity, requested, restarts_on, room_for,
};

/// A limit that is going to `maxLimit` stops this far short, and takes the rest in nudges.
pub const MOST_NUDGES: Quantity = Quantity::from_millis(8 * Quantity::MIB.millis());

/// Why podfit resized a pod, as far as the objects tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    /// The kubelet has not made an earlier resize, and the spec returns to what the pod runs with.
    TakeBack,
    Revert,
    BoostEnd,
    /// A memory limit rises by a few Mi, so that the kubelet writes the pod's cgroup again.
    Nudge,
    Rescue,
    NewSize,
}

impl Referee {
    pub(super) fn check_resize(&self, actor: Actor, before: &Value, after: &Value) {
        let (workload, purpose) = (workload_of(after), self.purpose(actor, before, after));
        let what = format!("{} from {} to {}", name(after), describe(before), describe(after));
        self.coverage.count(format!("resize: {purpose:?}"));
        if purpose == Purpose::NewSize {
            let source = if self.is_measured(workload) { "measured" } else { "fixed" };
            self.coverage
                .count(format!("resize of a {} to a {source} size", text(&self.objects.workload(workload)["kind"])));
        }
        if self.objects.pods_of(workload).iter().any(|pod| pod["spec"]["nodeName"] != after["spec"]["nodeName"]) {
            self.coverage.count("resize: on one of several nodes");
        }
        if !after["spec"]["resources"].is_null() {
            self.coverage.count("resize of a pod with pod-level resources");
        }
        if self.has_been_gated(workload) {
            self.coverage.count("promise 3: only undoing passes a closed gate");
            let is_undo = !matches!(purpose, Purpose::NewSize | Purpose::Rescue);
            assert!(is_undo, "promise 3: a resize passed a closed gate: {what}");
        }
        if purpose == Purpose::TakeBack {
            return;
        }
        self.check_restart(purpose, before, after, &what);
        self.check_node_room(before, after, &what);
        self.check_raises_stand(purpose, before, after, &what);
        if purpose == Purpose::NewSize {
            self.check_new_size(before, after, &what);
        }
        if matches!(purpose, Purpose::NewSize | Purpose::Rescue) {
            self.check_hpa(before, after, &what);
        }
    }

    fn purpose(&self, actor: Actor, before: &Value, after: &Value) -> Purpose {
        let containers =
            || items(&after["spec"]["containers"]).iter().zip(items(&before["status"]["containerStatuses"]));
        let changed = |key| amount(app(before), key) != amount(app(after), key);
        let limits = amount(app(after), MEMORY_LIMIT).zip(amount(app(before), MEMORY_LIMIT));
        if actor == Actor::Rescue {
            Purpose::Rescue
        } else if containers()
            .all(|(spec, status)| KEYS.into_iter().all(|key| amount(spec, key) == amount(status, key)))
        {
            Purpose::TakeBack
        } else if self.objects.workload_size(workload_of(after))["status"]["phase"] == "Reverting" {
            Purpose::Revert
        } else if is_boosted(before) && !changed(MEMORY_REQUEST) && !changed(MEMORY_LIMIT) {
            Purpose::BoostEnd
        } else if limits.is_some_and(|(new, old)| old < new && new <= old + MOST_NUDGES) && !changed(CPU_REQUEST) {
            Purpose::Nudge
        } else {
            Purpose::NewSize
        }
    }

    fn check_restart(&self, purpose: Purpose, before: &Value, after: &Value, what: &str) {
        let restarts = |resource| restarts_on(app(before), resource) && changes(app(before), app(after), resource);
        // A container that is down anyway loses nothing.
        if Resource::ALL.into_iter().any(restarts) && app_status(before)["state"]["waiting"].is_null() {
            self.coverage.count("promise 2: a resize that restarts a container");
            let is_allowed = self.policy(workload_of(after))["disruption"] != "Never" && purpose != Purpose::Rescue;
            assert!(is_allowed, "promise 2: a restart that the policy forbids: {what}");
            self.check_disruption(before);
        }
    }

    fn check_node_room(&self, before: &Value, after: &Value, what: &str) {
        let node = self.objects.get("nodes", text(&after["spec"]["nodeName"])).expect("a resized pod has a node");
        for resource in Resource::ALL {
            if requested(after, resource) > footprint(before, resource) {
                self.coverage.count("promise 1: a pod grows only into its node's room");
                let room = room_for(&self.objects, node, after, resource, allocated);
                assert!(requested(after, resource) <= room, "promise 1: the node has no room for {what}");
            }
        }
    }

    fn check_raises_stand(&self, purpose: Purpose, before: &Value, after: &Value, what: &str) {
        let books = &self.books[workload_of(after)];
        for raise in books.raises_in_force(self.now) {
            if raise.pod.as_ref().is_none_or(|pod| pod == uid(after)) && raise.at + REACTION_TIME <= self.now {
                self.coverage.count("promise 7: a resize keeps a raise");
                // A rescue resets what the kubelet has not granted, since its limit would have to wait behind that.
                let present = if purpose == Purpose::Rescue { app_status(before) } else { app(before) };
                let least = amount(present, raise.key).min(Some(raise.to));
                assert!(amount(app(after), raise.key) >= least, "promise 7: a raise was undone on {what}");
            }
        }
        if books.rescues.get(uid(after)).is_some_and(|at| self.now < *at + RESCUE_HOLDS) {
            self.coverage.count("promise 5: a rescued pod keeps its limit");
            let least = amount(app(before), MEMORY_LIMIT).min(amount(app_status(before), MEMORY_LIMIT));
            assert!(amount(app(after), MEMORY_LIMIT) >= least, "promise 5: a rescue was undone on {what}");
        }
    }

    fn check_new_size(&self, before: &Value, after: &Value, what: &str) {
        let workload = workload_of(after);
        let books = &self.books[workload];
        if let Some(harmful) = books.harmful_request(&self.memory_group(after), self.now) {
            self.coverage.count("promise 5: a size that hurt is not tried again");
            let (old, new) = (amount(app(before), MEMORY_REQUEST), amount(app(after), MEMORY_REQUEST));
            assert!(new >= old || new > Some(harmful), "promise 5: {harmful} had hurt, and podfit took {what}");
        }
        if KEYS.into_iter().any(|key| amount(app(after), key) < amount(app(before), key)) {
            self.check_usage_is_known(workload, after);
        }
        let is_new = books.right_sized_from.is_some_and(|from| from <= time(&after["metadata"]["creationTimestamp"]));
        assert!(!is_new, "promise 4: a pod that the webhook had just sized was resized: {what}");
    }

    /// A resize changes the utilization that an HPA sees, and so the number of replicas.
    fn check_hpa(&self, before: &Value, after: &Value, what: &str) {
        let Some((hpa, resource)) = self.hpa(workload_of(after)) else { return };
        let is_known = time(&hpa["metadata"]["creationTimestamp"]) + REACTION_TIME <= self.now;
        if is_known && !self.is_reverting_harm(workload_of(after), resource) {
            self.coverage.count("promise 4: a resize leaves an HPA's resource alone");
            let key = (resource, Side::Request);
            for (old, new) in items(&before["spec"]["containers"]).iter().zip(items(&after["spec"]["containers"])) {
                assert!(
                    amount(old, key) == amount(new, key),
                    "promise 4: an HPA scales on {resource}, and podfit took {what}"
                );
            }
        }
    }

    /// Until there is `minHistory` of usage, a measured size goes below nothing that was declared.
    pub(super) fn check_usage_is_known(&self, workload: &str, sized: &Value) {
        let (books, policy) = (&self.books[workload], self.policy(workload));
        let min_history: Span = text(&policy["minHistory"]).parse().unwrap();
        if self.is_measured(workload) && books.first_sample.is_none_or(|first| self.now < first + min_history) {
            self.coverage.count("promise 3: too little usage lowers nothing");
            let original = app(&books.original["spec"]["template"]);
            for key in KEYS {
                assert!(
                    amount(app(sized), key) >= amount(original, key),
                    "promise 3: {} rests on too little usage",
                    describe(sized)
                );
            }
        }
    }
}

pub fn is_boosted(pod: &Value) -> bool {
    let annotation = text(&pod["metadata"]["annotations"]["podfit.dev/boost"]);
    let boost: Value = serde_json::from_str(annotation).unwrap_or_default();
    items(&pod["spec"]["containers"]).iter().any(|container| {
        let boosted = quantity(&boost["containers"][text(&container["name"])]["boosted"]);
        boosted.is_some() && boosted == amount(container, CPU_REQUEST)
    })
}
