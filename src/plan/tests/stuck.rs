//! Resizes that the node or the API server will not make.

use serde_json::json;

use super::cluster::{Cluster, keeps_memory_limits};
use super::{fixed, persisted, proportional};
use crate::base::reason::Reason;
use crate::base::resources::{Resource, Side};
use crate::base::schedule::Span;
use crate::fixtures::pod_resources;
use crate::model::pod_resources::PodResources;
use crate::model::pod_status::PodStatus;
use crate::model::watched_kind::WatchedKind;
use crate::plan::refusal::{Denial, Refusal};

fn denial(code: u16, message: &str) -> Denial {
    Denial { code, message: message.into(), ..Denial::default() }
}

#[test]
fn a_stuck_resize_is_told_apart_taken_back_and_never_persisted() {
    for (answer, patience) in [(Reason::ResizeInfeasible, 0), (Reason::ResizeDeferred, 300), (Reason::ResizeError, 300)]
    {
        let mut web = Cluster::new("app 100m", 1);
        web.kubelet_answer = Some(answer);
        web.set_policy(persisted(fixed("app 2", json!({}))));
        if patience > 0 {
            web.wait(Span(patience - 1));
            web.assert_pods("app 2");
        }
        web.wait(Span::minutes(5));
        web.assert_pods("app 100m");
        assert_eq!(web.condition("ResizeBlocked"), format!("True {answer}"));
        web.wait(Span::hours(12));
        assert_eq!(web.template(), pod_resources("app 100m"));
        assert!(web.resizes().count() <= 16, "{} resizes", web.resizes().count());
    }
}

#[test]
fn an_error_that_passes_is_not_remembered() {
    let mut web = Cluster::new("app 100m", 2);
    web.kubelet_answer = Some(Reason::ResizeError);
    web.set_policy(fixed("app 2", json!({})));
    web.wait(Span::minutes(1));
    web.kubelet_answer = None;
    web.wait(Span::minutes(5));
    web.assert_pods("app 2");
    assert_eq!((web.resizes().count(), web.condition("ResizeBlocked").as_str()), (2, "False ResizeUnchanged"));
}

#[test]
fn a_condition_from_an_older_generation_is_ignored() {
    let status = json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible", "observedGeneration": 2}]});
    let answer = |generation| PodStatus::digest(&status, generation).unwrap().resize.map(|note| note.reason);
    assert_eq!([answer(2), answer(3)], [Some(Reason::ResizeInfeasible), None]);
}

#[test]
fn each_refusal_has_its_own_reason_and_a_conflict_has_none() {
    let reason = |denial: Denial| match Refusal::of(&denial)? {
        Refusal::AllPods(note, _) | Refusal::Envelopes(note) | Refusal::ThisPod(note, _) => Some(note.reason),
        Refusal::FixedEnvelope => Some(Reason::EnvelopeFull),
    };
    for (denial, expected) in [
        (denial(409, "the object has been modified"), None),
        (denial(500, "etcd"), None),
        (Denial { names_object: true, ..denial(404, "not found") }, None),
        (denial(404, "not found"), Some(Reason::ResizeUnsupported)),
        (denial(403, "User cannot patch resource \"pods/resize\""), Some(Reason::ResizeForbidden)),
        (denial(403, "exceeded quota: team"), Some(Reason::Quota)),
        (denial(403, "maximum cpu usage per Container is 1"), Some(Reason::LimitRange)),
        (denial(403, "pod update requires features X"), Some(Reason::EnvelopeFull)),
        (Denial { causes: vec!["NodeCapacity".into()], ..denial(403, "") }, Some(Reason::ResizeInfeasible)),
        (denial(403, "denied by policy"), Some(Reason::ResizeRefused)),
    ] {
        assert_eq!(reason(denial.clone()), expected, "{denial:?}");
    }
}

#[test]
fn one_refused_resource_does_not_hold_back_the_other() {
    for (refused, expected) in [(Resource::Memory, "app 100m 512Mi"), (Resource::Cpu, "app 500m 256Mi")] {
        let mut web = Cluster::new("app 500m 512Mi", 2);
        web.driver.refuses = Some((refused, denial(422, "is invalid")));
        web.set_policy(fixed("app 100m 256Mi", json!({})));
        web.wait(Span::hours(1));
        web.assert_pods(expected);
        assert_eq!(web.condition("ResizeBlocked"), "True ResizeRefused");
    }
}

#[test]
fn when_the_kubelet_refuses_half_of_a_resize_each_resource_is_tried_alone_and_then_the_request_without_the_limit() {
    type Rule = fn(&PodResources, &PodResources) -> Option<Reason>;
    let swap: Rule =
        |old, new| old.differs_at(new, (Resource::Memory, Side::Request)).then_some(Reason::ResizeInfeasible);
    let static_memory: Rule = |old, new| old.differs_in(new).memory.then_some(Reason::ResizeInfeasible);
    let static_cpu: Rule = |old, new| old.differs_in(new).cpu.then_some(Reason::ResizeInfeasible);
    let no_cpu_left: Rule = |old, new| (new.requests().cpu > old.requests().cpu).then_some(Reason::ResizeDeferred);
    let page_cache: Rule = keeps_memory_limits;
    let (burstable, guaranteed) = ("app 500m 512Mi/1Gi", "app 500m/500m 512Mi/512Mi");
    for (rule, declared, wanted, expected, reason) in [
        (page_cache, burstable, "app 100m 256Mi", "app 100m 256Mi/1Gi", "ResizeError"),
        (page_cache, guaranteed, "app 100m 256Mi", "app 100m/100m 512Mi/512Mi", "ResizeError"),
        (
            page_cache,
            "app 500m 512Mi; pod 500m 512Mi/1Gi",
            "app 100m 256Mi",
            "app 100m 256Mi; pod 100m 256Mi/1Gi",
            "ResizeError",
        ),
        (swap, burstable, "app 100m 256Mi", "app 100m 512Mi/1Gi", "ResizeInfeasible"),
        (swap, burstable, "app 900m 256Mi", "app 900m 512Mi/1Gi", "ResizeInfeasible"),
        (swap, burstable, "app 900m 768Mi", "app 900m 512Mi/1Gi", "ResizeInfeasible"),
        (static_memory, guaranteed, "app 900m 768Mi", "app 900m/900m 512Mi/512Mi", "ResizeInfeasible"),
        (static_cpu, guaranteed, "app 900m 768Mi", "app 500m/500m 768Mi/768Mi", "ResizeInfeasible"),
        (no_cpu_left, burstable, "app 900m 768Mi", "app 500m 768Mi/1536Mi", "ResizeDeferred"),
    ] {
        let mut web = Cluster::on_version(36, declared, 1);
        web.kubelet_rule = rule;
        web.set_policy(persisted(proportional(fixed(wanted, json!({"envelope": "Fit"})))));
        web.wait(Span::minutes(12));
        web.assert_pods(expected);
        assert_eq!(web.condition("ResizeBlocked"), format!("True {reason}"), "{declared} to {wanted}");
        web.wait(Span::days(1));
        assert_eq!(
            (web.pods[0].actual_resources(), web.template()),
            (Some(pod_resources(expected)), pod_resources(declared))
        );
        assert!(web.resizes().count() <= 30, "{} resizes from {declared} to {wanted}", web.resizes().count());

        web.kubelet_rule = |_, _| None;
        web.wait(Span::hours(7));
        assert_eq!(web.condition("Persisted"), "True Persisted", "{declared} to {wanted}");
    }
}

#[test]
fn part_of_an_increase_is_granted_and_the_rest_when_the_node_has_room() {
    let mut web = Cluster::new("app 500m", 2);
    web.set_node("2500m", "8Gi");
    web.set_policy(persisted(fixed("app 1500m", json!({"pacing": {"canaryPercent": 100, "maxParallel": 2}}))));
    web.wait(Span::minutes(10));
    assert_eq!(
        (web.count_with("app 1500m"), web.count_with("app 1"), web.template()),
        (1, 1, pod_resources("app 500m"))
    );
    assert_eq!(web.condition("SizeTrimmed"), "True NodeRoom");
    web.set_node("4", "8Gi");
    web.wait(Span::minutes(1));
    web.assert_pods("app 1500m");
}

#[test]
fn pods_that_shrink_go_before_pods_that_grow() {
    let mut web = Cluster::new("app 100m", 2);
    web.edit_pod(1, |pod| pod.resources = Ok(pod_resources("app 900m").into()));
    web.set_node("1", "8Gi");
    web.set_policy(fixed("app 500m", json!({"pacing": {"canaryPercent": 100}})));
    web.settle();
    web.assert_pods("app 500m");
    assert_eq!(
        web.resizes().map(|resize| resize.pod.clone()).collect::<Vec<_>>(),
        [1, 0].map(|n| web.pods[n].name.clone())
    );
}

#[test]
fn an_urgent_limit_does_not_wait_behind_a_deferred_request() {
    let mut web = Cluster::new("app 100m 256Mi/256Mi", 1);
    web.kubelet_answer = Some(Reason::ResizeDeferred);
    web.set_policy(fixed("app 2", json!({})));
    web.wait(Span::seconds(10));
    web.oom(0);
    web.wait(Span::seconds(1));
    assert_eq!(web.pods[0].actual_resources(), Some(pod_resources("app 100m 256Mi/384Mi")));
}

#[test]
fn oom_recovery_does_not_wait_behind_a_limit_that_the_kubelet_will_not_lower() {
    let mut web = Cluster::new("app - 64Mi/128Mi; cache - 256Mi/512Mi", 1);
    web.kubelet_rule = keeps_memory_limits;
    web.set_policy(fixed("cache - 128Mi", json!({"memory": {"limits": "Proportional"}})));
    web.wait(Span::seconds(10));
    web.assert_pods("app - 64Mi/128Mi; cache - 128Mi/256Mi");
    web.oom(0);
    web.wait(Span::seconds(1));
    assert_eq!(web.pods[0].actual_resources(), Some(pod_resources("app - 96Mi/192Mi; cache - 128Mi/512Mi")));
}

#[test]
fn a_binding_limit_range_causes_no_writes_after_the_first() {
    let mut web = Cluster::new("a 100m/300m; b 100m/300m", 2);
    web.put(&WatchedKind::LimitRanges, "bounds", json!({"spec": {"limits": [{"type": "Pod", "max": {"cpu": "1"}}]}}));
    web.set_policy(persisted(fixed("a 900m; b 700m", json!({}))));
    web.wait(Span::minutes(10));
    assert_eq!((web.resizes().count(), web.condition("Persisted").as_str()), (2, "True Persisted"));
    let writes = web.driver.writes;
    for _ in 0..50 {
        web.wait(Span::minutes(1));
    }
    assert_eq!(web.driver.writes, writes);
}

#[test]
fn a_refused_taking_back_is_not_tried_again_at_once() {
    let mut web = Cluster::new("app 100m", 1);
    web.kubelet_answer = Some(Reason::ResizeDeferred);
    web.set_policy(fixed("app 300m", json!({})));
    web.wait(Span::minutes(1));
    web.driver.refuses = Some((Resource::Cpu, denial(403, "minimum cpu usage per Container is 200m")));
    web.wait(Span::minutes(30));
    assert_eq!(web.driver.dry_runs, 4);
}

#[test]
fn on_1_33_a_stuck_resize_is_taken_back_without_lowering_its_limit() {
    let mut web = Cluster::new("app - 64Mi/128Mi", 1);
    web.state.features.minor = 33;
    web.kubelet_answer = Some(Reason::ResizeInfeasible);
    web.set_policy(fixed("app - 200Mi", json!({})));
    web.settle();
    web.assert_pods("app - 64Mi/200Mi");
}
