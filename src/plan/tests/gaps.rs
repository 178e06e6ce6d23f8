//! Usage that is old or partial lowers nothing, in the controller and in the commands alike.

use serde_json::json;

use super::cluster::{Cluster, key};
use super::{fixed, measured, proportional};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::report::preview::{Evidence, preview};

const DECLARED: &str = "app 2 1Gi";

/// It has enough history, and then gives for `span` only the samples that `is_given` lets through.
fn after_gap(span: Span, is_given: fn(usize, Resource) -> bool) -> Cluster {
    let mut web = Cluster::new(DECLARED, 2);
    web.label("recommend");
    web.set_policy(measured(json!({})));
    web.run_using(0.3, 100.0, Span::hours(2));
    for _ in 0..span.0 / 600 {
        web.wait(Span::minutes(10));
        for (position, pod) in web.pods.iter().enumerate() {
            for (resource, usage) in [(Resource::Cpu, 0.3), (Resource::Memory, 1e8)] {
                if is_given(position, resource) {
                    web.observed.observe(pod, &web.state.nodes, "app", resource, web.now, usage);
                }
            }
        }
    }
    web
}

#[test]
fn a_silent_source_or_one_silent_pod_lowers_nothing_until_it_is_back() {
    let nothing: fn(usize, Resource) -> bool = |_, _| false;
    let one_pod: fn(usize, Resource) -> bool = |position, _| position == 0;
    for (span, is_given) in [(Span::days(6), nothing), (Span::hours(2), nothing), (Span::hours(2), one_pod)] {
        let mut web = after_gap(span, is_given);
        let foreseen = preview(&web.state, &key(), &web.observed, Evidence::AsPoliciesAsk, web.now).unwrap();
        assert_eq!(foreseen.sized, foreseen.declared);
        web.label("auto");
        web.wait(Span::minutes(20));
        web.assert_pods(DECLARED);
        assert_eq!(web.condition("Recommended"), "False UsageUnavailable");
        web.run_using(0.3, 100.0, Span::minutes(20));
        assert_eq!(web.count_with(DECLARED), 0);
    }
}

#[test]
fn a_resource_that_has_gone_silent_is_not_lowered() {
    let mut web = after_gap(Span::hours(2), |_, resource| resource == Resource::Cpu);
    web.label("auto");
    web.wait(Span::minutes(20));
    web.assert_pods("app 415m 1Gi");
}

#[test]
fn a_canary_with_a_lower_cpu_limit_waits_while_throttling_cannot_be_read() {
    let mut web = Cluster::new("app 1/2 1Gi", 3);
    web.driver.is_throttling_unreadable = true;
    web.set_policy(proportional(fixed("app 200m", json!({}))));
    web.wait(Span::hours(3));
    assert_eq!(web.count_with("app 200m/400m 1Gi"), 1);
    assert_eq!(web.condition("ResizeBlocked"), "False ThrottlingUnavailable");
    web.driver.is_throttling_unreadable = false;
    web.wait(Span::minutes(1));
    web.assert_pods("app 200m/400m 1Gi");
}
