//! The rules for a program that is awkward to size, in a history with no kill and no real growth.

use serde_json::Value;

use super::Referee;
use super::resizes::MOST_NUDGES;
use crate::base::schedule::{Span, Time};
use crate::simulation::objects::{condition, count, is_ready, name, text, time};
use crate::simulation::sizes::{MEMORY_LIMIT, amount, app_status, describe};

/// Three undoings stop podfit. Each of three pods may need one more, and so may a replacement that was already sized.
const LONGEST_FIGHT: usize = 9;
const TIME_TO_NOTICE: Span = Span::seconds(5);

impl Referee {
    pub fn check_limit_rose_once_at_most(&self, workload: &str) {
        let books = &self.books[workload];
        let (Some(declared), Some(highest)) = (amount(&books.declared, MEMORY_LIMIT), books.highest_memory_limit)
        else {
            return;
        };
        if highest > declared + MOST_NUDGES {
            self.coverage.count("promise 4: a limit has risen once");
        }
        // A rise goes a quarter above a peak, which is below the limit.
        let once = declared.scale_up(125, 100) + MOST_NUDGES;
        assert!(highest <= once, "promise 4: the limit has gone from {declared} to {highest} with no kill or growth");
    }

    pub fn check_failure_is_told(&self, workload: &str, now: Time) {
        let is_crash_looping = |pod: &Value| {
            let status = app_status(pod);
            let died_at = time(&status["lastState"]["terminated"]["finishedAt"]);
            !is_ready(pod) && count(&status["restartCount"]) >= 2 && died_at + TIME_TO_NOTICE <= now
        };
        let status = &self.objects.workload_size(workload)["status"];
        for pod in self.objects.pods_of(workload).iter().filter(|pod| is_crash_looping(pod)) {
            self.coverage.count("promise 8: a failing pod is not Settled without a reason");
            let blocked = condition(&self.objects.workload_size(workload), "ResizeBlocked")["reason"].clone();
            let is_told = status["phase"] != "Settled"
                || (blocked != "ResizeUnchanged" && status["summary"]["reason"] == blocked);
            assert!(is_told, "promise 8: {} is crash-looping, and the status says {}", name(pod), status["summary"]);
        }
    }

    pub fn check_fight_was_short(&self, workload: &str, undoings: usize) {
        let workload_size = self.objects.workload_size(workload);
        if text(&condition(&workload_size, "ResizeBlocked")["reason"]) == "ControllerConflict" {
            self.coverage.count("promise 4: podfit has given way to a rival");
        }
        assert!(undoings <= LONGEST_FIGHT, "promise 4: a rival had to undo podfit's work {undoings} times");
    }

    /// For the end of a history, when nothing but a size could keep a pod down.
    pub fn check_pods_run(&self, workload: &str) {
        let may_evict = self.policy(workload)["disruption"] == "Evict";
        for pod in self.objects.pods_of(workload) {
            // Only a kubelet that can resize pod-level resources reports them.
            let is_envelope_fixed = !pod["spec"]["resources"].is_null() && pod["status"]["resources"].is_null();
            if may_evict || !is_envelope_fixed {
                self.coverage.count("promise 5: no pod is left failing at its start");
                assert!(is_ready(&pod), "promise 5: {} is left failing at {}", name(&pod), describe(&pod));
            }
        }
    }
}
