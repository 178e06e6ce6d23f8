//! Writing a size to the workload's template.

mod interruptions;
mod refusals;
mod templates;
mod tools;

use crate::support::prelude::*;

const MARKER: &str = "podfit.dev/persisting";
const DECLARED_SIZE: &str = "20m 64Mi";
const WANTED: &str = "10m 48Mi";
const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

/// Running pods, under a strategy that differs from the default so that its loss would show.
fn with_own_strategy(kind: &str) -> Value {
    let spec = match kind {
        "Deployment" => json!({"strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 1}}}),
        "StatefulSet" => json!({"updateStrategy": {"type": "RollingUpdate"}}),
        _ => json!({"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}),
    };
    with(workload(kind, "web", 2, running(DECLARED_SIZE)), json!({"spec": spec}))
}

/// What a persist without a rollout must leave as it found it.
#[derive(Debug, PartialEq)]
struct Undisturbed {
    spec_without_template: Value,
    pods: Vec<String>,
    markers: usize,
}

impl Undisturbed {
    fn read(web: &Workload) -> Self {
        let object = web.read();
        let holders = web.replica_sets().into_iter().chain([object.clone()]);
        Self {
            spec_without_template: with(object["spec"].clone(), json!({"template": null})),
            pods: identities(&web.pods()),
            markers: holders.filter(|holder| annotation(holder, MARKER).is_some()).count(),
        }
    }

    /// A controller that counts every pod as up to date has none left to replace.
    #[track_caller]
    fn assert_still_holds(&self, web: &Workload) {
        web.await_rollout();
        assert_eq!(&Self::read(web), self, "{}", web.path);
    }
}
