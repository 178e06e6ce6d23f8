//! The promises that hold once the faults have ended and podfit has had its time.

use serde_json::Value;

use super::Referee;
use super::books::{RAISE_HOLDS, RESCUE_HOLDS};
use super::resizes::is_boosted;
use crate::base::resources::{Resource, Side};
use crate::base::schedule::Time;
use crate::simulation::cluster::kubelet::is_resize_stuck;
use crate::simulation::objects::items;
use crate::simulation::objects::{HPAS, Object, condition, is_ready, name, text, uid};
use crate::simulation::sizes::{MEMORY_REQUEST, amount, app, describe, quantity, restarts_on};

impl Referee {
    pub fn check_at_rest(&mut self, workload: &str, now: Time) {
        self.now = now;
        self.check_nothing_is_half_done(workload);
        self.books[workload].memory.keys().for_each(|group| self.check_harm_is_undone(workload, group));
        self.check_settled_is_true(workload);
        self.check_groups_are_true(workload);
    }

    /// Each group says how many pods it has.
    fn check_groups_are_true(&self, workload: &str) {
        let (workload_size, pods) = (self.objects.workload_size(workload), self.objects.pods_of(workload));
        let groups = items(&workload_size["status"]["groups"]);
        if groups.is_empty() {
            return;
        }
        self.coverage.count("promise 8: every pod is in one group");
        let count =
            |group: &Value| text(&group["summary"]["pods"]).rsplit('/').next().unwrap().parse::<usize>().unwrap();
        let counted: usize = groups.iter().filter(|group| group["name"] != "(all)").map(count).sum();
        assert_eq!(counted, pods.len(), "promise 8: the groups of {workload} do not add up to its pods");
        if pods.iter().any(|pod| app(pod)["resources"] != app(&pods[0])["resources"]) {
            self.coverage.count("groups have sizes of their own");
        }
    }

    fn check_nothing_is_half_done(&self, workload: &str) {
        let (object, original) = (self.objects.workload(workload), &self.books[workload].original);
        self.coverage.count("promise 5: nothing is left half done");
        assert!(
            object["spec"]["paused"] != true
                && object["spec"]["updateStrategy"] == original["spec"]["updateStrategy"]
                && object["metadata"]["annotations"]["podfit.dev/persisting"].is_null(),
            "promise 5: a persist of {workload} was left half done"
        );
        for pod in self.objects.pods_of(workload).iter().filter(|pod| is_ready(pod)) {
            let is_backing_off = self.refused_pods.contains(uid(pod));
            assert!(is_backing_off || !is_boosted(pod), "promise 5: the boost of {} never ended", name(pod));
            let is_by_hand = self.books[workload].raises.iter().any(|raise| raise.pod.as_deref() == Some(uid(pod)));
            assert!(
                is_by_hand || !is_resize_stuck(pod),
                "promise 5: a stuck resize of {} was never taken back",
                name(pod)
            );
        }
    }

    fn check_harm_is_undone(&self, workload: &str, group: &str) {
        let Some(harmful) = self.books[workload].harmful_request(group, self.now) else { return };
        // podfit says that it holds the request for an HPA, or that a quota has no room for a revert. Where it has
        // stopped, it names only the reason for that.
        let workload_size = self.objects.workload_size(workload);
        let trims = text(&condition(&workload_size, "SizeTrimmed")["message"]);
        if self.hpa(workload).is_some_and(|(_, resource)| resource == Resource::Memory)
            || trims.contains("no more requests.memory")
            || (self.is_stopped() && self.has_quota())
        {
            return;
        }
        self.coverage.count("promise 5: a size that hurt is gone");
        let has_it = |pod: &Value| amount(app(pod), MEMORY_REQUEST) == Some(harmful);
        let may_restart = self.policy(workload)["disruption"] != "Never";
        for pod in self.objects.pods_of(workload).into_iter().filter(|pod| self.memory_group(pod) == group) {
            let is_backing_off = self.refused_pods.contains(uid(&pod));
            // Only a kubelet that can resize pod-level resources reports them.
            let is_envelope_fixed = !pod["spec"]["resources"].is_null() && pod["status"]["resources"].is_null();
            let can_be_resized =
                !is_backing_off && !is_envelope_fixed && (may_restart || !restarts_on(app(&pod), Resource::Memory));
            assert!(!can_be_resized || !has_it(&pod), "promise 5: {} still has the {harmful} that hurt", name(&pod));
        }
        let template = &self.objects.workload(workload)["spec"]["template"];
        // A write to the template would start yet another rollout behind the one that the quota has stopped.
        let is_rollout_stuck = self.has_quota() && !self.is_rolled_out(workload);
        assert!(
            is_rollout_stuck || !has_it(template),
            "promise 5: the template of {workload} still has the {harmful} that hurt"
        );
        if let Some(pod) = self.next_pod(workload).filter(|pod| self.memory_group(pod) == group) {
            assert!(!has_it(pod), "promise 5: a new pod of {workload} still gets the {harmful} that hurt");
        }
    }

    /// When the WorkloadSize gives no reason why not, every pod has the size that the policy asks for.
    fn check_settled_is_true(&self, workload: &str) {
        let workload_size = self.objects.workload_size(workload);
        if self.is_measured(workload) || !is_settled(&workload_size) || is_true(&workload_size, "SizeTrimmed") {
            return;
        }
        let (books, fixed) = (&self.books[workload], &self.policy(workload)["source"]["fixed"][0]);
        let has_size = |pod: &Value| {
            let is_wanted =
                |resource: Resource| amount(app(pod), (resource, Side::Request)) == quantity(&fixed[resource.name()]);
            Resource::ALL.into_iter().all(is_wanted)
        };
        for pod in self.objects.pods_of(workload) {
            let is_exempt = books.rescues.contains_key(uid(&pod))
                || books.raises.iter().any(|raise| raise.pod.as_deref() == Some(uid(&pod)));
            self.coverage.count("promise 8: a settled pod has the size that was asked for");
            assert!(
                is_exempt || has_size(&pod),
                "promise 8: Settled at {fixed}, and {} has {}",
                name(&pod),
                describe(&pod)
            );
        }
        // The dry run is a pod beyond the replicas, for which a quota need have no room.
        if let Some(pod) = self.next_pod(workload).filter(|pod| !is_boosted(pod) && !self.has_quota()) {
            assert!(has_size(pod), "promise 8: Settled at {fixed}, and a new pod gets {}", describe(pod));
        }
        if is_true(&workload_size, "Persisted") {
            self.coverage.count("promise 8: a persisted template has the size that was asked for");
            let template = &self.objects.workload(workload)["spec"]["template"];
            assert!(has_size(template), "promise 8: Persisted at {fixed}, and the template has {}", describe(template));
        }
    }

    fn next_pod(&self, workload: &str) -> Option<&Object> {
        self.books[workload].newest_admission.as_ref().filter(|(_, at)| *at == self.now).map(|(pod, _)| pod)
    }

    /// From now on, podfit may not write to a workload that has nothing to wait for until `end`.
    pub fn begin_steady_watch(&mut self, start: Time, end: Time) {
        for workload in self.objects.workloads() {
            let is_steady = self.has_nothing_to_wait_for(name(&workload), start, end);
            if is_steady {
                let source = if self.is_measured(name(&workload)) { "measured" } else { "fixed" };
                self.coverage.count(format!("promise 4: hours with no write at a {source} size"));
            }
            self.books_mut(name(&workload)).is_steady = is_steady;
        }
    }

    pub fn end_steady_watch(&mut self) {
        self.books.values_mut().for_each(|books| books.is_steady = false);
    }

    pub fn expect_right_sized_pods(&mut self, workload: &str, now: Time) {
        // Under a quota, a replacement has to make do with less until the pod before it has gone.
        if self.has_nothing_to_wait_for(workload, now, now + RESCUE_HOLDS) && !self.has_quota() {
            self.coverage.count("promise 4: a new pod in a steady cluster needs no resize");
            self.books_mut(workload).right_sized_from = Some(now);
        }
    }

    fn has_nothing_to_wait_for(&self, workload: &str, start: Time, end: Time) -> bool {
        let (books, workload_size) = (&self.books[workload], self.objects.workload_size(workload));
        let rescue_ends = books.rescues.values().map(|at| *at + RESCUE_HOLDS);
        let mut holds_end = rescue_ends.chain(books.raises.iter().map(|raise| raise.at + RAISE_HOLDS));
        let trims = text(&condition(&workload_size, "SizeTrimmed")["message"]);
        let may_drift = self.is_measured(workload) && books.has_usage_varied;
        // A revert's target stands for an hour, and an HPA's hold only then copies the running pods again.
        let has_recent_revert = workload_size["status"]["moves"].to_string().contains("Withdrawn");
        let awaits_hpa_hold = has_recent_revert && self.objects.get(HPAS, workload).is_some();
        is_settled(&workload_size)
            && !awaits_hpa_hold
            && !may_drift
            && !holds_end.any(|moment| (start..=end).contains(&moment))
            && !announces_retry(trims, end)
            && condition(&workload_size, "Persisted")["status"] != "False"
    }
}

fn is_true(workload_size: &Value, kind: &str) -> bool {
    condition(workload_size, kind)["status"] == "True"
}

fn is_settled(workload_size: &Value) -> bool {
    workload_size["status"]["phase"] == "Settled"
        && is_true(workload_size, "Recommended")
        && condition(workload_size, "ResizeBlocked")["reason"] == "ResizeUnchanged"
}

/// Whether a condition's message names a moment up to `end`.
fn announces_retry(message: &str, end: Time) -> bool {
    let mut moments = message.split([' ', ';', ',']).filter_map(|word| word.parse::<jiff::Timestamp>().ok());
    moments.any(|moment| Time::from(moment) <= end)
}
