//! The order, the filters and the summary of `podfit status`.

use crate::support::prelude::*;

#[test]
fn what_needs_a_look_comes_first_and_filters_narrow_the_list() {
    let ns = Podfit::shared().namespace(Some("initial"));
    let [api, paused, zero] = [("api", 1), ("paused", 1), ("zero", 0)]
        .map(|(name, replicas)| ns.start(deployment(name, replicas, pending("100m -"))));
    api.policy(fixed("20m -"));
    api.await_phase("Settled");
    paused.policy(json!({"paused": true}));
    paused.await_blocked("Paused");
    zero.await_blocked("ScaledToZero");

    let names = |flags: &str| {
        let listed = ns.run(&format!("status -o json {flags}")).json();
        assert_eq!(listed["summary"]["workloads"], items(&listed["items"]).len());
        items(&listed["items"]).iter().map(|item| text(&item["workload"]["name"])).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(""), "paused zero api");
    assert_eq!(names("--sort name"), "api paused zero");
    assert_eq!(names("--phase settled,Canary"), "api");
    assert_eq!(names("--reason ScaledToZero,Quota"), "zero");
    assert_eq!(names("--phase Settled --reason Paused"), "");
    let table = ns.run("status").ok();
    assert!(table.lines().last().unwrap().starts_with("3 workloads: 2 Learning, 1 Settled."), "{table}");
    let mistake = ns.run("status --phase Setled");
    assert!(mistake.code == 2 && mistake.stderr.contains("the phases are Reverting, Canary"), "{mistake:?}");
}
