//! Sizes that come back from an export, by way of Git.

use serde_json::json;

use super::cluster::{Cluster, key};
use super::{fixed, proportional};
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::fixtures::pod_resources;
use crate::report::preview::{Evidence, preview};

/// It is recommended 415m and 129Mi.
fn measured(template: &str, mode: &str) -> Cluster {
    let mut web = Cluster::new(template, 2);
    web.label(mode);
    web.set_policy(json!({"minHistory": "5m"}));
    web.run_using(0.3, 100.0, Span::minutes(20));
    web
}

fn is_held(web: &Cluster) -> bool {
    web.status().floors.iter().any(|floor| floor.reason == Reason::RaisedByUser)
}

#[test]
fn a_merged_size_is_no_raise_and_leaves_what_was_declared_even_if_the_recommendation_has_moved() {
    for (mode, merged) in [("recommend", "app 415m/415m 129Mi/1Gi"), ("auto", "app 403m/403m 133Mi/1Gi")] {
        let mut web = measured("app 100m/400m 512Mi/1Gi", mode);
        web.edit_template(merged);
        web.wait(Span::minutes(10));
        web.restart_podfit();
        web.settle();
        assert!(web.status().merged && !is_held(&web), "{mode}");
        assert_eq!(web.status().declared, pod_resources("app 100m/400m 512Mi/1Gi").size());
        let seen = preview(&web.state, &key(), &web.observed, Evidence::AsPoliciesAsk, web.now).unwrap();
        assert_eq!(seen.committed_template.size(), pod_resources(merged).size());
    }
}

#[test]
fn an_inexact_raise_is_a_persons_and_so_is_a_limit_that_they_add_to_the_change() {
    for edited in ["app 400m/2 512Mi/1Gi", "app 403m/2 512Mi/1Gi", "app 537m/2 512Mi/1Gi", "app 415m/3 512Mi/1Gi"] {
        let mut web = measured("app 100m/2 512Mi/1Gi", "recommend");
        web.edit_template(edited);
        web.settle();
        assert!(is_held(&web) && !web.status().merged, "{edited}");
        assert_eq!(web.status().declared, pod_resources(edited).size());
    }
}

#[test]
fn the_saving_goes_on_counting_and_the_ceiling_of_the_limit_stays() {
    let mut web = Cluster::new("app 1/2 1Gi", 2);
    web.set_policy(proportional(fixed("app 250m", json!({}))));
    web.wait(Span::minutes(20));
    let rate = web.status().savings.as_ref().unwrap().rate;
    web.edit_template("app 250m/500m 1Gi");
    web.wait(Span::hours(7));
    assert_eq!((rate.cpu, web.status().savings.as_ref().unwrap().rate), (1500, rate));

    web.set_policy(proportional(fixed("app 1900m", json!({}))));
    web.wait(Span::minutes(20));
    web.assert_pods("app 1900m/3800m 1Gi");
}

#[test]
fn a_revert_goes_to_the_pods_and_leaves_a_merged_template_to_git() {
    let mut web = Cluster::new("app 1 1Gi/1Gi", 2);
    web.set_policy(proportional(fixed("app - 256Mi", json!({}))));
    web.wait(Span::minutes(20));
    web.edit_template("app 1 256Mi/256Mi");
    web.settle();
    web.oom(0);
    web.wait(Span::minutes(20));
    assert_eq!(web.template().size(), pod_resources("app 1 256Mi/256Mi").size());
    assert_eq!(web.count_with("app 1 256Mi/256Mi"), 0);
}
