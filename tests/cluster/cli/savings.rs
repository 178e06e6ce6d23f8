//! `podfit savings`, on pods that the real kubelet has resized.

use crate::support::cli::podfit;
use crate::support::prelude::*;

#[test]
fn savings_are_net_of_increases_and_leave_out_envelopes_and_what_is_only_possible() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 2, running("60m 32Mi")));
    let boxed = ns.add(deployment("boxed", 0, enveloped("50m 64Mi", running("40m 48Mi"))));
    let cart = ns.start(deployment("cart", 1, running("40m 64Mi")));
    web.policy(fixed("20m 48Mi"));
    boxed.policy(fixed("10m 32Mi"));
    cart.policy(with(fixed("10m 32Mi"), json!({"mode": "Recommend"})));
    boxed.await_next_pod("10m 32Mi");
    boxed.scale(1);
    boxed.await_resized("10m 32Mi");
    web.await_resized("20m 48Mi");
    cart.await_true("Recommended");

    // The ledger is written along with any other change of status, which a pause is.
    let mut is_paused = false;
    let has_saved = |ledger: &Value| ledger["rate"]["cpu"] == 80 && ledger["total"]["cpu"].as_i64() >= Some(160);
    let look = || {
        is_paused = !is_paused;
        web.0.annotate("podfit.dev/paused", is_paused.then_some("true"));
        web.status()["savings"].take()
    };
    let ledger = until_it("the ledger has grown", look, has_saved);
    assert_eq!(ledger["rate"], json!({"cpu": 80, "memory": -32}));

    let document = ns.run("savings --since 2d --cpu-price 100 --memory-price 32 -o json").json();
    let total = &document["total"];
    assert_eq!(total["freed"], json!({"cpuCores": 0.08, "memoryBytes": -33_554_432.0, "moneyPerMonth": 7.0}));
    assert_eq!(total["possible"], json!({"cpuCores": 0.03, "memoryBytes": 33_554_432.0, "moneyPerMonth": 4.0}));
    let item = &document["items"][2];
    let second = |field: &str| text(&item[field]).parse::<jiff::Timestamp>().unwrap().as_second() as f64;
    let most = 0.08 * (second("countedUntil") - second("countedFrom")) + 1e-9;
    assert!((0.16..=most).contains(&total["saved"]["cpuSeconds"].as_f64().unwrap()), "{document}");
    assert_eq!((&item["saved"], &document["namespaces"][&ns.name]), (&total["saved"], total));

    web.0.merge(json!({"metadata": {"labels": {"owner": ns.name}}}));
    let printed = [
        ns.run("savings").ok(),
        ns.run("savings deploy/web -o wide").ok(),
        podfit(&format!("savings -A -l owner={} --since 7d", ns.name)).ok(),
        ns.run("savings cart -o yaml").ok(),
    ];
    // Around midnight the seconds above fall on two days.
    ns.assert_snapshot("savings", &printed.join("\n").replace(|c| ('▁'..='█').contains(&c), "▁"));
}
