//! Pods with pod-level resources, on servers that can resize them.

use serde_json::json;

use super::cluster::{Cluster, NAMESPACE};
use super::{fixed, persisted, proportional};
use crate::api::annotation::{Annotation, Declared};
use crate::api::workload_size::Phase;
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::fixtures::pod_resources;
use crate::model::meta::Meta;
use crate::model::pod_resources::PodResources;
use crate::model::spec::PodTemplate;
use crate::plan::admission::admit;
use crate::plan::admission::new_pod::{Admitted, Arrival};

const SMALL: &str = "app 100m 64Mi/64Mi; pod 100m 64Mi/64Mi";
const RAISED: &str = "app 150m 96Mi/96Mi; pod 150m 96Mi/96Mi";

#[test]
fn a_raise_goes_from_the_canary_to_every_pod_and_the_template() {
    let mut web = Cluster::on_version(36, SMALL, 4);
    web.set_policy(persisted(fixed("app 150m 96Mi", json!({}))));
    web.wait(Span::minutes(1));
    assert_eq!((web.count_with(RAISED), web.status().phase), (1, Phase::Observing));
    web.assert_next_pod(SMALL);
    web.wait(Span::minutes(10));
    web.assert_pods(RAISED);
    assert_eq!((web.template(), web.status().phase, web.rollouts), (pod_resources(RAISED), Phase::Settled, 0));
}

#[test]
fn a_revert_takes_the_envelope_back_in_pods_and_the_template() {
    let (large, small) = ("app 100m 256Mi/512Mi; pod 100m 256Mi/512Mi", "app 100m 64Mi/128Mi; pod 100m 64Mi/128Mi");
    let mut web = Cluster::on_version(36, large, 2);
    web.set_policy(persisted(proportional(fixed("app - 64Mi", json!({"envelope": "Fit"})))));
    web.wait(Span::minutes(10));
    assert_eq!(web.template(), pod_resources(small));
    web.oom(0);
    web.wait(Span::minutes(1));
    web.assert_pods(large);
    assert_eq!(web.template(), pod_resources(large));
}

#[test]
fn a_stuck_raise_is_taken_back_to_the_exact_envelope() {
    let odd = "app 100m 64Mi; pod 105m/155m 100M/200M";
    for answer in [Reason::ResizeInfeasible, Reason::ResizeDeferred, Reason::ResizeError] {
        let mut web = Cluster::on_version(36, odd, 1);
        web.kubelet_answer = Some(answer);
        web.set_policy(fixed("app 300m", json!({})));
        web.wait(Span::minutes(11));
        assert_eq!(web.resizes().nth(1).map(|undo| &undo.after), Some(&pod_resources(odd)));
        web.assert_pods(odd);
        assert_eq!(web.condition("ResizeBlocked"), format!("True {answer}"));
    }
}

/// What the webhook makes of a pod that arrives like this, perhaps with the note of an earlier invocation.
fn admitted(web: &Cluster, arrived: PodResources, earlier: Option<&Admitted>) -> Admitted {
    let note = earlier.and_then(|earlier| earlier.annotations[0].1.clone());
    let annotations = note.map(|note| [(Declared::KEY.to_owned(), note)].into());
    let meta = Meta { controller: web.pods[0].owner.clone(), annotations, ..Meta::default() };
    let pod = PodTemplate { resources: arrived, ..PodTemplate::default() };
    admit(&web.state, &Arrival { namespace: NAMESPACE, meta: &meta, pod: &pod, is_windows: false }, &[], web.now)
        .unwrap()
}

#[test]
fn on_1_37_running_pods_new_pods_and_the_template_agree_on_an_envelope_that_the_server_completes() {
    let mut web = Cluster::on_version(37, "a 100m 64Mi/128Mi; b 100m 64Mi/128Mi; pod 200m", 2);
    web.assert_pods("a 100m 64Mi/128Mi; b 100m 64Mi/128Mi; pod 200m 128Mi/256Mi");
    web.set_policy(fixed("a 300m 160Mi", json!({})));
    web.wait(Span::minutes(10));
    let raised = "a 300m 160Mi/160Mi; b 100m 64Mi/128Mi; pod 400m 224Mi/256Mi";
    web.assert_pods(raised);
    web.assert_next_pod(raised);

    web.set_policy(persisted(fixed("a 300m 160Mi", json!({}))));
    web.wait(Span::minutes(10));
    assert_eq!((web.condition("Persisted").as_str(), web.rollouts), ("True Persisted", 0));
    web.assert_next_pod(raised);
}

#[test]
fn on_1_37_a_pod_that_its_defaults_make_guaranteed_stays_so() {
    let mut web = Cluster::on_version(37, "app 500m/500m 64Mi/64Mi; pod 500m", 1);
    web.set_policy(fixed("app 800m", json!({})));
    web.wait(Span::minutes(10));
    web.assert_next_pod("app 800m/800m 64Mi/64Mi; pod 800m/800m 64Mi/64Mi");
}

#[test]
fn on_1_37_podfit_leaves_no_limit_that_the_server_would_not_have_given() {
    let mut web = Cluster::on_version(37, "app 100m 64Mi/128Mi; pod 100m", 1);
    let untouched = admitted(&web, web.template(), None);
    assert_eq!((&untouched.resources, &untouched.annotations[0].1), (&web.template(), &None));

    web.set_policy(fixed("app 200m", json!({})));
    web.wait(Span::minutes(10));
    let first = admitted(&web, web.template(), None);
    assert_eq!(first.resources, pod_resources("app 200m 64Mi/128Mi; pod 200m 64Mi/128Mi"));
    let mut injected = first.resources.clone();
    injected.containers.extend(pod_resources("proxy 50m 32Mi").containers);
    let second = admitted(&web, injected, Some(&first));
    assert_eq!(second.resources, pod_resources("app 200m 64Mi/128Mi; proxy 50m 32Mi; pod 250m 96Mi"));
}
