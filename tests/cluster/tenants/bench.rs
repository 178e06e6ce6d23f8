//! `make bench-tenants`: how long a revert takes, and whether new pods are sized, beside a tenant that does its worst.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::{Tenant, start};
use crate::safety::trace::Trace;
use crate::support::podfit::PACE;
use crate::support::prelude::*;

const REVERTS: usize = 15;
/// How many times as long the median revert may take beside the hostile tenant.
const MOST_SLOWDOWN: f64 = 2.0;
const DECLARED_SIZE: &str = "100m 64Mi";
const LOWERED: &str = "20m 32Mi";

/// A canary that has been resized, and that dies when it is told to. One death is harm only if it looks like a lack of
/// memory, so its memory is lowered and it ends with the exit code of a kill.
fn prepare(shop: &Tenant, name: &str) -> Workload {
    let on_trial = with(fixed(LOWERED), json!({"pacing": {"observe": "1h", "promote": "Manual"}}));
    let app = with(
        container("app", DECLARED_SIZE),
        json!({"command": ["sh", "-c", "until [ -e /tmp/die ]; do sleep 1; done; exit 137"]}),
    );
    let web = shop.add_sized(name, 1, running_with(&[app]), on_trial);
    web.await_resized(LOWERED);
    web
}

/// From the moment when the pod's status shows the crash until its spec has the old size again.
fn time_revert(shop: &Tenant, web: &Workload) -> Duration {
    let (pod, trace) = (Object::of(&web.pod()), Trace::start(&shop.ns));
    lab::kubectl(&["exec", "-n", &pod.namespace, &pod.name, "--", "touch", "/tmp/die"]);
    let is_canary = |state: &Value| state["metadata"]["name"] == pod.name;
    let has_died = |status: &Value| status["restartCount"] != 0 || status["state"]["running"].is_null();
    let (crashed_at, _) =
        trace.first("the canary crashes", |state| is_canary(state) && container_statuses(state).any(has_died));
    let (reverted_at, _) =
        trace.first("the canary is reverted", |state| is_canary(state) && size(state, "app") == DECLARED_SIZE);
    assert!(crashed_at < reverted_at, "the canary was reverted before it crashed: {}", web.status());
    reverted_at - crashed_at
}

/// The median and the longest.
fn time_reverts(shop: &Tenant) -> [Duration; 2] {
    let time = |_| {
        let web = prepare(shop, &lab::unique("web"));
        let taken = time_revert(shop, &web);
        web.delete();
        taken
    };
    let mut times: Vec<Duration> = (0..REVERTS).map(time).collect();
    times.sort();
    [times[REVERTS / 2], times[REVERTS - 1]]
}

#[test]
#[ignore = "a benchmark: run `make bench-tenants`"]
fn beside_a_hostile_tenant() {
    let podfit = start(&[PACE, "50"]);
    let (hostile, shop) = (Tenant::of(&podfit), Tenant::of(&podfit));
    let sized = shop.add_sized("sized", 1, pending("10m -"), fixed("20m -"));
    sized.await_next_pod("20m -");
    let quiet = time_reverts(&shop);

    let is_over = AtomicBool::new(false);
    let (beside, (created, missed), hung) = thread::scope(|scope| {
        let creator = scope.spawn(|| {
            let (submission, began) = (sized.submission(), Instant::now());
            let (mut created, mut missed) = (0, 0);
            while !is_over.load(Ordering::Relaxed) && began.elapsed() < Duration::from_secs(900) {
                created += 1;
                missed += usize::from(size(&shop.ns.dry_run(&submission).unwrap(), "app") != "20m -");
                thread::sleep(Duration::from_millis(100));
            }
            (created, missed)
        });
        hostile.forge_stuck_resizes(60, "2099-01-01T00:00:00Z");
        hostile.forge_stuck_resizes(20, &format!("{:.0}", jiff::Timestamp::now()));
        (0..5).for_each(|_| hostile.nest_deeply(&hostile.create(pod(pending("10m -")))));
        hostile.name_owner_kinds(300);
        hostile.add_failed_creates(&hostile.add_many_containers(250), 1000);
        hostile.add_policies(498);
        hostile.add_pending_workloads("nowhere", 100);
        let webhook = hostile.hang_pod_updates();
        hostile.create(policy("SizingPolicy", "all", with(fixed("64 -"), json!({"cpu": {"max": "64"}}))));
        let before = webhook.calls();
        until("podfit's calls hang", || webhook.calls() > before);

        let beside = time_reverts(&shop);
        is_over.store(true, Ordering::Relaxed);
        (beside, creator.join().unwrap(), webhook.calls() - before)
    });

    println!("| Of {REVERTS} reverts | Median | Longest |\n|---|---|---|");
    for (setting, [median, longest]) in [("On a quiet cluster", quiet), ("Beside the hostile tenant", beside)] {
        println!("| {setting} | {median:.0?} | {longest:.0?} |");
    }
    let slowdown = beside[0].as_secs_f64() / quiet[0].as_secs_f64();
    println!("The median is {slowdown:.2} times as long.");
    println!("{missed} of {created} new pods went unsized, and {hung} of podfit's calls hung.");
    assert_eq!(missed, 0, "new pods went unsized");
    assert!(slowdown <= MOST_SLOWDOWN, "a revert may take at most {MOST_SLOWDOWN} times as long");
}
