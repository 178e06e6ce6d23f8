//! What the status, the history and the commands say.

use serde_json::json;

use super::cluster::{Cluster, key};
use super::driver::refusal_of_envelopes;
use super::{fixed, measured, persisted, spec_with};
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::model::watched_kind::WatchedKind;
use crate::plan::workload::with_workload;
use crate::report::explain::{Explanation, explain};
use crate::report::preview::{Evidence, preview};
use crate::report::savings::balance;

fn explained(web: &Cluster) -> Explanation {
    with_workload(&web.state, &key(), |workload| explain(workload, &web.observed, web.now)).unwrap().unwrap()
}

#[test]
fn in_recommend_mode_the_status_the_savings_and_the_report_all_say_what_auto_then_does() {
    for (declared, has_hpa, columns, possible) in [
        ("app 2 1Gi", false, ["2 -> 415m", "1Gi -> 129Mi", ""], (3170, 1790)),
        ("app 2/2 1Gi/1Gi", false, ["2", "1Gi", "QosWouldChange"], (0, 0)),
        ("app 2 1Gi", true, ["2", "1Gi -> 129Mi", "HPAHold"], (0, 1790)),
    ] {
        let mut web = Cluster::new(declared, 2);
        web.label("recommend");
        if has_hpa {
            let metric = json!({"resource": {"name": "cpu", "target": {"averageUtilization": 70}}});
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
            web.put(&WatchedKind::Hpas, "web", json!({"spec": {"scaleTargetRef": target, "metrics": [metric]}}));
        }
        web.set_policy(measured(json!({})));
        web.run_using(0.3, 100.0, Span::hours(1));
        let summary = &web.status().summary;
        assert_eq!([summary.cpu.as_str(), summary.memory.as_str(), summary.reason.as_str()], columns);
        let foreseen = balance(&web.state, &key(), &web.observed, web.now).unwrap().possible;
        assert_eq!((foreseen.cpu, foreseen.memory), possible);
        let reported = preview(&web.state, &key(), &web.observed, Evidence::AsPoliciesAsk, web.now).unwrap().sized;

        web.label("auto");
        web.run_using(0.3, 100.0, Span::minutes(20));
        assert_eq!(balance(&web.state, &key(), &web.observed, web.now).unwrap().freed, foreseen);
        assert_eq!(**web.pods[0].resources.as_ref().unwrap(), reported);
    }
}

#[test]
fn a_target_that_changes_no_pod_leaves_no_line() {
    let mut web = Cluster::new("app 2/2 1Gi/1Gi", 2);
    web.set_policy(measured(json!({})));
    web.run_using(0.3, 100.0, Span::hours(1));
    assert_eq!((web.history(), web.driver.events.len()), (vec![], 0));
}

#[test]
fn the_longest_wait_is_the_one_that_is_named() {
    let mut web = Cluster::new("app 1 1Gi", 1);
    web.set_policy(persisted(measured(json!({"memory": {"change": "Never"}}))));
    web.run_using(0.3, 100.0, Span::minutes(30));
    web.edit_template("app 800m 1Gi");
    let until = web.now + Span::hours(24);
    web.run_using(0.3, 100.0, Span::minutes(3));
    let constraints = explained(&web).constraints;
    assert_eq!(constraints, [Reason::RaisedByUser.because(format!("app cpu stays at 800m or more until {until}"))]);
}

#[test]
fn a_blocker_that_never_clears_comes_with_what_to_do() {
    let restarts = json!({"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]});
    for (pod, advice) in [
        (spec_with("app 2/2 1Gi/1Gi", json!({})), "set limits: Proportional"),
        (spec_with("app 1500m/1500m 1Gi/1Gi", json!({})), "set qos: Relax"),
        (spec_with("app 2 1Gi", restarts), "set disruption: Restart"),
        (spec_with("app 2 1Gi; pod 3", json!({})), "replace them, or set disruption: Evict"),
    ] {
        let mut web = Cluster::with_spec(pod, 1);
        web.driver.refuses = Some(refusal_of_envelopes());
        web.set_policy(fixed("app 500m", json!({})));
        web.wait(Span::minutes(20));
        let next = explained(&web).next;
        assert!(next[0].contains(advice), "{next:?}");
    }
}

#[test]
fn explain_says_which_runtime_it_found_and_from_what() {
    let mut web = Cluster::with_spec(spec_with("app 2 1Gi/1Gi", json!({"command": ["java", "-Xmx512m"]})), 1);
    web.settle();
    let expected = json!([{
        "container": "app", "runtime": "JVM", "foundFrom": "the command java",
        "effects": ["its heap is fixed at 512Mi, and the memory limit stays above that"],
    }]);
    assert_eq!(json!(explained(&web).runtimes), expected);
}
