//! Checks podfit's promises. It sees only what a user could: the log of writes, the objects that it rebuilds from that
//! log, the metrics, and when podfit restarts. Of a WorkloadSize it reads the phase, the conditions and the history.
//!
//! | Promise | |
//! |---|---|
//! | 1 | podfit does not get a pod rejected, or leave one Pending |
//! | 2 | Nothing is restarted, evicted or rolled out unless the policy allows it |
//! | 3 | Unknown is never zero, and a closed gate stops all but undoing |
//! | 4 | It converges, and does not fight another controller |
//! | 5 | A size that caused harm is reverted everywhere, and nothing is left half done |
//! | 6 | Only CPU, memory and `podfit.dev/*` metadata change |
//! | 7 | A person's raise wins for 24 hours |
//! | 8 | What podfit says is true |

mod admission;
mod at_rest;
mod books;
mod programs;
mod resizes;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::coverage::Coverage;
use super::log::{Entry, Record};
use super::objects::{HPAS, NAMESPACE, Object, Objects, name, text};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use books::Books;

/// A write that podfit had already decided on may follow a change by this much.
const REACTION_TIME: Span = Span::seconds(2);

pub struct Referee {
    objects: Objects,
    /// The time of the entry that is being read.
    now: Time,
    /// By workload.
    books: BTreeMap<String, Books>,
    /// When a pod or a template was last written to, by anyone.
    last_change: Time,
    /// The UIDs of those for which the API server or the kubelet has refused a resize.
    refused_pods: BTreeSet<String>,
    coverage: Coverage,
    is_absent: bool,
}

impl Referee {
    pub fn new(coverage: Coverage) -> Self {
        let (objects, now, books, last_change, refused_pods) = Default::default();
        Self { objects, now, books, last_change, refused_pods, coverage, is_absent: false }
    }

    /// For a story that begins in the middle, where a referee would have no books to judge by.
    pub fn absent() -> Self {
        Self { is_absent: true, ..Self::new(Coverage::default()) }
    }

    /// Panics if the entry breaks a promise.
    pub fn read(&mut self, entry: &Entry) {
        if self.is_absent {
            return;
        }
        self.now = entry.at;
        match &entry.record {
            Record::Story(_) => {}
            Record::Fault(fate, _) => self.coverage.count(format!("fault: {fate:?}")),
            Record::DeniedResize(pod) => drop(self.refused_pods.insert(pod.clone())),
            Record::Admission(admission) => self.check_admission(admission),
            Record::InvalidResize(why) => panic!("promise 6: podfit sent an invalid resize: {why}"),
            Record::Write(write) => {
                if write.is_by_podfit() {
                    self.check_write(write);
                }
                self.objects.set(&write.plural, name(write.object()), write.after.clone());
                self.keep_books(write);
            }
        }
    }

    /// `usage` is the level that the workload's main container runs at.
    pub fn saw_usage(&mut self, workload: &str, usage: PerResource<f64>, at: Time) {
        let books = self.books_mut(workload);
        books.first_sample.get_or_insert(at);
        books.has_usage_varied |= *books.first_usage.get_or_insert(usage) != usage;
    }

    /// A new process has forgotten its backoffs on single pods, and has to try them again.
    pub fn saw_restart(&mut self) {
        self.refused_pods.clear();
    }

    pub fn last_change(&self) -> Time {
        self.last_change
    }

    /// Whether podfit may only undo its own work.
    pub fn is_gated(&self, workload: &str) -> bool {
        self.is_stopped() || self.objects.workload(workload)["metadata"]["annotations"]["podfit.dev/paused"] == "true"
    }

    /// Whether podfit may not even size new pods.
    fn is_stopped(&self) -> bool {
        let namespace = self.objects.get("namespaces", NAMESPACE);
        namespace.is_none_or(|namespace| namespace["metadata"]["labels"]["podfit.dev/mode"] != "auto")
            || !self.objects.may_list_hpas()
    }

    fn books_mut(&mut self, workload: &str) -> &mut Books {
        self.books.entry(workload.into()).or_default()
    }

    fn policy(&self, workload: &str) -> &Value {
        self.objects.get("sizingpolicies", workload).map_or(&Value::Null, |policy| &policy["spec"])
    }

    fn has_quota(&self) -> bool {
        !self.objects.all("resourcequotas").is_empty()
    }

    fn is_measured(&self, workload: &str) -> bool {
        self.policy(workload)["source"].is_null()
    }

    /// Whether podfit says that it is reverting this resource for harm, which it does under an HPA too.
    fn is_reverting_harm(&self, workload: &str, resource: Resource) -> bool {
        let status = &self.objects.workload_size(workload)["status"];
        status["moves"]["app"][resource.name()]["state"] == "Withdrawn"
            && status["setbacks"]["app"][resource.name()]["reason"] != "TrialCancelled"
    }

    /// The workload's HPA, and the resource whose request it holds. A measured request is fitted to it instead.
    fn hpa(&self, workload: &str) -> Option<(&Object, Resource)> {
        let hpa = self.objects.get(HPAS, workload).filter(|_| !self.policy(workload)["source"].is_null())?;
        Some((hpa, Resource::named(text(&hpa["spec"]["metrics"][0]["resource"]["name"]))?))
    }
}
