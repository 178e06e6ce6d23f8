//! The numbers that a pod ends up with.

use crate::support::prelude::*;

#[test]
fn bytes_are_rounded_up_to_whole_mebibytes() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("- 768Mi/1Gi")));
    web.policy(proportional(fixed("- 548861636")));
    web.await_next_pod("- 524Mi/699Mi");
}

#[test]
fn another_spelling_of_the_same_value_causes_no_write() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("1000m 1Gi")));
    web.policy(fixed("1 1073741824"));
    web.await_true("Recommended");
    web.await_condition("ResizeBlocked", "False", "ResizeUnchanged");
    ns.podfit.catch_up();

    web.assert_next_pod_untouched("1 1Gi");
    let pod = web.pod();
    assert_eq!(pod["metadata"]["generation"], 1);
    assert_eq!(annotation(&pod, DECLARED), None);
}

#[track_caller]
fn await_out_of_range(workload: &Workload) {
    let named = |reasons: &Vec<String>| reasons.iter().any(|r| r == "QuantityOutOfRange");
    until_it("a condition says QuantityOutOfRange", || workload.reasons(), named);
}

#[test]
fn a_pod_with_an_enormous_quantity_is_untouched() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("100m 100E")));
    web.policy(fixed("200m 64Mi"));
    await_out_of_range(&web);
    ns.podfit.catch_up();
    web.assert_next_pod_untouched("100m 100E");
    assert_eq!(size(&web.pod(), "app"), "100m 100E");
}

#[test]
fn an_enormous_vpa_target_changes_nothing() {
    let ns = Namespace::auto();
    for (name, target) in [("exa", "- 100E"), ("exponent", "1e4294967297 -")] {
        let web = ns.add(deployment(name, 0, pending("100m 64Mi")));
        ns.apply(vpa(&web, Some("Off"), target));
        web.policy(from_vpa(&web));
        await_out_of_range(&web);
        web.assert_next_pod_untouched("100m 64Mi");
    }
}

#[test]
fn an_enormous_bound_is_refused_or_changes_nothing() {
    let ns = Namespace::auto();
    for (name, min) in [("exa", "100E"), ("exponent", "1e4294967297")] {
        let web = ns.add(deployment(name, 0, pending("100m 64Mi")));
        match web.try_policy(with(fixed("- 128Mi"), json!({"memory": {"min": min}}))) {
            Err(refusal) => assert_eq!(refusal.code, 422, "{refusal:?}"),
            Ok(_) => {
                let says_why = |r: &String| r == "QuantityOutOfRange" || r == "PolicyInvalid";
                until_it("it says why", || web.reasons(), |all| all.iter().any(says_why));
            }
        }
        web.assert_next_pod_untouched("100m 64Mi");
    }
}

fn assert_capped_on_every_write_path(ns: &Namespace, declared: &str, persisted: &str) {
    let web = ns.start(deployment("web", 1, pending(declared)));
    let keep = with(fixed("800m -"), json!({"cpu": {"limits": "Keep"}}));
    web.policy(keep.clone());
    web.await_pods("500m/500m 64Mi");
    web.await_next_pod("500m/500m 64Mi");
    let message = web.await_trimmed("LimitCap");
    assert!(message.contains("500m"), "{message}");

    web.policy(persisted_at_once(keep));
    until_eq(|| size(&web.template(), "app"), persisted);
}

#[test]
fn a_kept_limit_caps_the_request_on_every_write_path() {
    assert_capped_on_every_write_path(&Namespace::auto(), "200m/500m 64Mi", "500m/500m 64Mi");
}

#[test]
fn a_limit_from_a_limit_range_default_caps_it_in_the_same_way() {
    let ns = Namespace::auto();
    ns.apply(limit_range("defaults", json!({"type": "Container", "default": {"cpu": "500m"}})));
    until_eq(|| size(&ns.dry_run(&pod(pending("200m -"))).unwrap(), "app"), "200m/500m -");
    assert_capped_on_every_write_path(&ns, "200m 64Mi", "500m 64Mi");
}

#[test]
fn a_proportional_limit_stops_at_max_limit_and_does_not_drift() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("20m/1 -")));
    let pod = identities(&web.pods());
    web.policy(proportional(fixed("1 -")));
    web.await_next_pod("1/2 -");
    web.await_trimmed("MaxLimit");

    let sizes = [("1 -", "1/2 -"), ("33m -", "33m/1650m -"), ("700m -", "700m/2 -"), ("20m -", "20m/1 -")];
    for (wanted, expected) in sizes.into_iter().cycle().take(100) {
        web.policy(proportional(fixed(wanted)));
        web.await_pods(expected);
    }
    web.await_next_pod("20m/1 -");
    assert_eq!(identities(&web.pods()), pod);
}

#[test]
fn a_limit_is_raised_to_make_room_and_never_lowered_by_default() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("200m/500m 256Mi/512Mi")));
    web.policy(fixed("800m 64Mi"));
    let next = || web.next_pod();
    let pod = until_it("the pod is sized", next, |pod| millicores(pod, "app") == 800);
    let limits = &resources_of(&pod, "app")["limits"];
    assert!((800..=1000).contains(&thousandths(&limits["cpu"])), "{limits}");
    assert_eq!((mebibytes(&pod, "app"), text(&limits["memory"])), (64, "512Mi"));
}

#[test]
fn a_guaranteed_pod_shrinks_only_when_its_limits_may_follow_or_its_class_may_change() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("400m/400m 256Mi/256Mi")));
    web.policy(fixed("200m 128Mi"));
    let message = web.await_trimmed("QosWouldChange");
    assert!(message.contains("qos: Relax"), "{message}");
    web.assert_next_pod_untouched("400m/400m 256Mi/256Mi");

    web.policy(proportional(fixed("200m 128Mi")));
    let pod = web.await_next_pod("200m/200m 128Mi/128Mi");
    assert_eq!(pod["status"]["qosClass"], "Guaranteed");

    web.policy(with(fixed("200m 128Mi"), json!({"qos": "Relax"})));
    let pod = web.await_next_pod("200m/400m 128Mi/256Mi");
    assert_eq!(pod["status"]["qosClass"], "Burstable");
}

#[test]
fn memory_that_a_vpa_omits_is_held_from_the_live_pods() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("100m 512Mi")));
    let raise = json!({"spec": {"containers": [{"name": "app", "resources": resources("- 1Gi")}]}});
    let resize = format!("{}/resize", Object::of(&web.pod()).path);
    api::patch(&resize, api::STRATEGIC, &raise).unwrap();
    ns.podfit.catch_up();

    ns.apply(vpa(&web, Some("Off"), "300m -"));
    web.policy(from_vpa(&web));
    web.await_pods("300m 1Gi");
    web.await_next_pod("300m 1Gi");
}

#[test]
fn memory_that_a_vpa_omits_is_held_from_the_template_when_there_are_no_pods() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("100m 512Mi")));
    ns.apply(vpa(&web, Some("Off"), "300m -"));
    web.policy(from_vpa(&web));
    web.await_next_pod("300m 512Mi");
}

#[test]
fn a_persons_raise_of_the_template_is_not_lowered() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 0, pending("200m 128Mi")));
    web.policy(fixed("100m 64Mi"));
    web.await_next_pod("100m 64Mi");

    ns.start(deployment("web", 0, pending("200m 512Mi")));
    assert_eq!(mebibytes(&web.next_pod(), "app"), 512);
    until_eq(|| show(&web.status()["declared"]["containers"]["app"]), "200m 512Mi");
    ns.podfit.catch_up();
    assert_eq!(size(&web.next_pod(), "app"), "100m 512Mi");
}
