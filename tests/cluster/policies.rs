//! What the schema refuses, how policies combine, and what their status says.

use std::collections::BTreeSet;

use crate::support::podfit::{PACE, Turn};
use crate::support::prelude::*;

/// A ClusterSizingPolicy that reaches only this namespace.
fn cluster_policy(ns: &Namespace, spec: Value) -> Object {
    let spec = with(spec, json!({"namespaceSelector": ns.selector()}));
    ns.apply(policy("ClusterSizingPolicy", &ns.name, spec))
}

#[test]
fn the_schema_refuses_bad_policies() {
    let ns = Namespace::auto();
    let bad = [
        ("source", with(fixed("100m -"), json!({"source": {"vpa": {"name": "web"}}}))),
        ("min", json!({"cpu": {"min": "2", "max": "500m"}})),
        ("min", json!({"memory": {"min": "1Gi", "max": "900Mi"}})),
        ("min", json!({"containers": [{"name": "app", "cpu": {"min": 2, "max": 1}}]})),
        ("Rollout", json!({"persist": {"when": "OnRecommendation", "strategy": "InPlace"}})),
        ("Rollout", json!({"persist": {"when": "OnRecommendation"}})),
        ("cpu.min", json!({"cpu": {"min": "lots"}})),
        ("cpu.max", json!({"cpu": {"max": "-1"}})),
        ("memory", fixed("- 64MB")),
        ("memory", fixed("- 256m")),
        ("minHistory", json!({"minHistory": "a week"})),
        ("observe", json!({"pacing": {"observe": "5"}})),
        ("mode", json!({"mode": "Sometimes"})),
        ("limits", json!({"memory": {"limits": "Remove"}})),
        ("percentile", json!({"cpu": {"percentile": 101}})),
    ];
    for kind in ["SizingPolicy", "ClusterSizingPolicy"] {
        for (named, spec) in &bad {
            let Err(refusal) = ns.dry_run(&policy(kind, "bad", spec.clone())) else {
                panic!("a {kind} with {spec} was accepted");
            };
            assert_eq!(refusal.code, 422, "{spec}: {refusal:?}");
            assert!(refusal.body.contains(named), "{spec}: {refusal:?}");
        }
    }
}

#[test]
fn the_schema_accepts_every_field_and_adds_no_defaults() {
    let ns = Namespace::auto();
    let tuning = json!({
        "change": "Up", "min": "500m", "max": 2, "limits": "Proportional", "maxLimit": "4",
        "percentile": 95, "marginPercent": 20, "minChangePercent": 5,
    });
    let full = json!({
        "target": {"apiGroup": "apps", "kind": "Deployment", "selector": {"matchLabels": {"a": "b"}}},
        "priority": 3, "mode": "Initial", "paused": true, "minHistory": "7d",
        "source": {"vpa": {"name": "web"}},
        "cpu": tuning, "memory": {"min": "900Mi", "max": "1Gi"},
        "containers": [{"name": "proxy", "skip": true}, {"name": "app", "cpu": tuning}],
        "envelope": "Fit", "pacing": {"observe": "5m"},
        "persist": {"when": "OnRecommendation", "strategy": "Rollout", "overrideGitOps": true},
    });
    let sparse = json!({"cpu": {}, "pacing": {}, "persist": {"when": "AfterSuccessfulResize"}});
    for kind in ["SizingPolicy", "ClusterSizingPolicy"] {
        for spec in [&full, &sparse, &json!({})] {
            assert_eq!(&ns.dry_run(&object(kind, "good", spec.clone())).unwrap()["spec"], spec);
        }
    }
}

#[test]
fn priority_beats_a_name_which_beats_a_selector_which_beats_no_target() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("50m -")));
    cluster_policy(&ns, with(fixed("100m -"), json!({"priority": 99})));
    web.await_next_pod("100m -");

    let each_better_than_the_last = [
        ("b-all", "110m -", json!({})),
        ("a-all", "120m -", json!({})),
        ("c-selector", "130m -", json!({"target": {"selector": {"matchLabels": {"app": "web"}}}})),
        ("d-name", "140m -", json!({"target": {"kind": "Deployment", "name": "web"}})),
        ("e-priority", "150m -", json!({"priority": 1})),
    ];
    for (name, wanted, spec) in each_better_than_the_last {
        ns.apply(policy("SizingPolicy", name, with(fixed(wanted), spec)));
        web.await_next_pod(wanted);
    }
}

#[test]
fn each_field_comes_from_the_best_policy_that_sets_it() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("100m/200m 64Mi")));
    cluster_policy(&ns, json!({"cpu": {"max": "180m", "limits": "Proportional"}}));
    ns.apply(policy("SizingPolicy", "all", json!({"cpu": {"max": "150m"}, "memory": {"min": "96Mi"}})));
    web.policy(fixed("400m 40Mi"));
    web.await_next_pod("150m/300m 96Mi");
    web.await_trimmed("PolicyBound");
}

#[test]
fn containers_and_directions_can_be_exempted() {
    let ns = Namespace::auto();
    let names = ["app", "proxy", "cache"];
    let web = ns.add(deployment("web", 0, pending_with(&names.map(|n| container(n, "100m 128Mi")))));
    let containers = json!([
        {"name": "proxy", "skip": true},
        {"name": "cache", "cpu": {"change": "Never"}, "memory": {"change": "Both"}},
    ]);
    let tuning = json!({"memory": {"change": "Up"}, "containers": containers});
    web.policy(with(fixed_for(&names.map(|name| (name, "200m 64Mi"))), tuning));

    let pod = web.await_next_pod("200m 128Mi");
    assert_eq!([size(&pod, "proxy"), size(&pod, "cache")], ["100m 128Mi", "100m 64Mi"]);
}

#[test]
fn a_cluster_policys_mode_and_pause_cannot_be_loosened() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("100m -")));
    cluster_policy(&ns, json!({"mode": "Recommend"}));
    ns.podfit.catch_up();
    web.policy(with(fixed("200m -"), json!({"mode": "Auto", "paused": false})));
    web.await_phase("Recommended");
    web.assert_next_pod_untouched("100m -");

    cluster_policy(&ns, json!({"paused": true}));
    web.await_blocked("Paused");
    ns.podfit.catch_up();
    assert_eq!(size(&web.pod(), "app"), "100m -");
}

#[test]
fn valid_policies_that_merge_into_an_invalid_one_block() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("100m -")));
    let ceiling = cluster_policy(&ns, json!({"cpu": {"max": "200m"}}));
    ns.podfit.catch_up();
    web.policy(with(fixed("400m -"), json!({"cpu": {"min": "300m"}})));
    web.await_blocked("PolicyConflict");
    web.assert_next_pod_untouched("100m -");

    ceiling.delete();
    web.await_pods("400m -");
}

#[test]
fn a_policys_status_lists_what_it_matches() {
    let ns = Namespace::auto();
    let web = ns.add(deployment("web", 0, pending("100m -")));
    ns.add(workload("StatefulSet", "db", 0, pending("100m -")));
    let all = ns.apply(policy("SizingPolicy", "all", json!({})));
    let typo = ns.apply(policy("SizingPolicy", "typo", json!({"target": {"kind": "Deployment", "name": "wbe"}})));
    let cluster = cluster_policy(&ns, json!({"target": {"kind": "StatefulSet"}}));

    let matches = |policy: &Object| {
        let status = &policy.read()["status"];
        json!([status["matched"], items(&status["workloads"]), condition(status, "Valid")["status"]])
    };
    until_eq(|| matches(&all), json!([2, ["Deployment/web", "StatefulSet/db"], "True"]));
    until_eq(|| matches(&typo), json!([0, [], "True"]));
    until_eq(|| matches(&cluster), json!([1, [format!("{}/StatefulSet/db", ns.name)], "True"]));

    web.delete();
    until_eq(|| matches(&all), json!([1, ["StatefulSet/db"], "True"]));
}

/// Stores a policy that the schema refuses, as an older schema might have.
fn store_unchecked(ns: &Namespace, policy: Value) -> Object {
    let crd = format!("{}/sizingpolicies.podfit.dev", api::collection("CustomResourceDefinition", ""));
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let set_schema = |schema: &Value| {
        let patch = json!([{"op": "replace", "path": path, "value": schema}]);
        api::patch(&crd, "application/json-patch+json", &patch).unwrap();
    };
    let strict = api::get(&crd).unwrap().pointer(path).unwrap().clone();
    set_schema(&json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let stored = until_it("the policy is stored", || ns.try_apply(policy.clone()), Result::is_ok);
    set_schema(&strict);
    let another = with(policy, json!({"metadata": {"name": "another"}}));
    until("the schema is strict again", || ns.dry_run(&another).is_err());
    stored.unwrap()
}

#[test]
fn one_policy_that_no_longer_decodes_does_not_stop_a_hundred_others() {
    let ns = Turn::take().start().namespace(Some("auto"));
    let add = |name: &str| ns.add(workload("ReplicaSet", name, 0, pending("50m -")));
    let named = add("named");
    let target = json!({"target": {"kind": "ReplicaSet", "name": "named"}, "cpu": {"limits": "Sometimes"}});
    let broken = store_unchecked(&ns, policy("SizingPolicy", "broken", with(fixed("200m -"), target)));
    // The bad policy must also be survived when it comes in the first list.
    ns.podfit.kill();
    let good: Vec<_> = (100..200).map(|n| (add(&format!("good-{n}")), format!("{n}m -"))).collect();
    for (workload, wanted) in &good {
        workload.policy(fixed(wanted));
    }
    ns.podfit.start_again(&lab::kubeconfig());

    for (workload, wanted) in &good {
        workload.await_next_pod(wanted);
    }
    let valid = || condition(&broken.read()["status"], "Valid");
    let valid = until_it("the policy is flagged", valid, |c| c["status"] == "False");
    assert_eq!(valid["reason"], "PolicyInvalid");
    assert!(text(&valid["message"]).contains("Sometimes"), "{valid}");
    named.await_blocked("PolicyInvalid");
    named.assert_next_pod_untouched("50m -");
}

#[test]
fn an_edit_that_reaches_many_workloads_is_paced_and_news_of_one_goes_first() {
    const COUNT: usize = 20;
    let podfit = Turn::take().start_with_flags(&lab::kubeconfig(), &[PACE, "2"]);
    let ns = podfit.namespace(Some("auto"));
    let add = |name: &str| ns.add(workload("ReplicaSet", name, 0, pending("10m -")));
    let (all, single): (Vec<_>, _) = ((0..COUNT).map(|n| add(&format!("web-{n}"))).collect(), add("single"));
    all.iter().for_each(|web| web.await_condition("Recommended", "False", "NoUsage"));
    let reached = || {
        let is_reached = |record: &&Value| record["status"]["target"]["app"]["cpu"]["request"] == "20m";
        ns.list("WorkloadSize").iter().filter(is_reached).count()
    };

    ns.apply(policy("SizingPolicy", "all", fixed("20m -")));
    until("the edit has begun to take effect", || reached() > 0);
    single.policy(fixed("30m -"));
    single.await_next_pod("30m -");
    assert!(reached() < COUNT, "the single workload waited for all the others");
    until_eq(reached, COUNT);
    // At two writes a second, and a save and an Event for each, only the first few can share a second.
    let seconds: BTreeSet<String> = all.iter().map(|web| web.status()["change"]["startedAt"].to_string()).collect();
    assert!(seconds.len() >= COUNT / 2, "{seconds:?}");
}
