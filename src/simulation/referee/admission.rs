//! The rules for what the webhook makes of a new pod.

use serde_json::Value;

use super::Referee;
use super::writes::out_of_bounds;
use crate::base::resources::{Resource, Side};
use crate::base::schedule::Span;
use crate::simulation::cluster::pod_api::check_quota;
use crate::simulation::cluster::scheduler::allowed_nodes;
use crate::simulation::log::Admission;
use crate::simulation::objects::Object;
use crate::simulation::objects::{time, workload_of};
use crate::simulation::sizes::footprint;
use crate::simulation::sizes::room_for;
use crate::simulation::sizes::{allocatable, amount, app, describe, is_guaranteed, requested, validate};

/// Longer than any run of failed writes in a history.
const LONGEST_WRITE_OUTAGE: Span = Span::minutes(5);

impl Referee {
    pub(super) fn check_admission(&mut self, Admission { submitted, admitted }: &Admission) {
        let (workload, now) = (workload_of(submitted), self.now);
        self.books_mut(workload).newest_admission = Some((admitted.clone(), now));
        if self.is_stopped() {
            self.coverage.count("promise 3: no pod is sized without the label, or while a list fails");
            assert!(admitted == submitted, "promise 3: a pod was sized without the label, or while a list failed");
        }
        if admitted == submitted {
            return;
        }
        let what = format!("{} became {}", describe(submitted), describe(admitted));
        self.coverage.count("promise 6: an admission changes only sizes");
        assert_eq!(out_of_bounds(submitted), out_of_bounds(admitted), "promise 6: the webhook changed more than sizes");
        assert!(is_guaranteed(submitted) == is_guaranteed(admitted), "promise 6: the QoS class changed: {what}");
        self.check_pod_can_run(submitted, admitted, &what);
        self.check_usage_is_known(workload, admitted);

        let books = &self.books[workload];
        for raise in books.raises_in_force(now).filter(|raise| raise.pod.is_none()) {
            self.coverage.count("promise 7: an admission keeps a raise");
            let least = amount(app(submitted), raise.key).min(Some(raise.to));
            let is_from_raised_template = least == Some(raise.to);
            assert!(
                !is_from_raised_template || amount(app(admitted), raise.key) >= least,
                "promise 7: a raise was undone at CREATE: {what}"
            );
        }
        self.check_hpa_holds(admitted, &what);
    }

    /// The webhook learns of an HPA through the WorkloadSize, which podfit does not bring up to date behind a gate.
    fn check_hpa_holds(&self, admitted: &Value, what: &str) {
        let workload = workload_of(admitted);
        let Some((hpa, resource)) = self.hpa(workload) else { return };
        let books = &self.books[workload];
        let is_overdue = time(&hpa["metadata"]["creationTimestamp"]) + LONGEST_WRITE_OUTAGE <= self.now;
        if self.is_gated(workload) || !(books.is_hpa_acknowledged || is_overdue) {
            return;
        }
        if self.is_reverting_harm(workload, resource) {
            return;
        }
        self.coverage.count("promise 4: a new pod under an HPA gets no new request");
        let request = amount(app(admitted), (resource, Side::Request)).unwrap_or_default();
        let known = &books.past_requests[resource];
        // A quota or the nodes may leave less than the running pods have, and promise 1 comes first.
        let largest = known.last().copied().unwrap_or_default();
        let has_room = |node: &Object| {
            let at_largest = requested(admitted, resource) - request + largest;
            // A StatefulSet's dry run has the name of a pod that exists, and that keeps its room.
            room_for(&self.objects, node, &Value::Null, resource, footprint) >= at_largest
        };
        let is_room_short = !allowed_nodes(&self.objects, admitted).iter().all(has_room);
        let may_be_trimmed = (self.has_quota() || is_room_short) && request < largest;
        assert!(known.contains(&request) || may_be_trimmed, "promise 4: an HPA scales on {resource}, and {what}");
    }

    /// Whatever would have let the pod in as it was submitted must still do so.
    fn check_pod_can_run(&self, submitted: &Value, admitted: &Value, what: &str) {
        if let Err(why) = validate(admitted) {
            panic!("promise 1: {what}, which is invalid: {why}");
        }
        let fits_quota = |pod: &Value| check_quota(&self.objects, |resource| requested(pod, resource)).is_ok();
        if self.has_quota() && fits_quota(submitted) {
            self.coverage.count("promise 1: a sized pod fits the quota");
            assert!(fits_quota(admitted), "promise 1: {what}, which the quota refuses");
        }
        let fits_a_node = |pod: &Value| {
            let mut nodes = allowed_nodes(&self.objects, pod).into_iter();
            nodes.any(|node| {
                Resource::ALL.into_iter().all(|resource| requested(pod, resource) <= allocatable(&node, resource))
            })
        };
        if fits_a_node(submitted) {
            self.coverage.count("promise 1: a sized pod fits a node");
            assert!(fits_a_node(admitted), "promise 1: {what}, which is larger than any node that it may use");
        }
    }
}
