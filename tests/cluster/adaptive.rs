//! The Adaptive profile on a real kubelet, with a real load that the kubelet measures.

use std::time::{Duration, Instant};

use crate::safety::actor::{actor, cue};
use crate::support::podfit::Turn;
use crate::support::prelude::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Its limit keeps the load small, and so is what a busy one gets.
fn start(ns: &Namespace) -> Workload {
    ns.start(deployment("web", 2, actor("80m/100m 32Mi")))
}

fn follow(web: &Workload) {
    let rules = json!({"cpu": {"limits": "Keep"}, "memory": {"change": "Never"}});
    web.policy(with(json!({"profile": "Adaptive", "minHistory": "1m"}), rules));
}

#[track_caller]
fn await_cpu(web: &Workload, wanted: std::ops::RangeInclusive<i64>, limit: Duration) {
    let began = Instant::now();
    within(limit, &format!("each pod has {wanted:?} millicores"), || {
        let pods = web.pods();
        let has_it =
            |pod: &Value| wanted.contains(&millicores(pod, "app")) && actual_size(pod, "app") == size(pod, "app");
        pods.iter().all(has_it).then_some(()).ok_or_else(|| size(&pods[0], "app"))
    });
    eprintln!("the kubelet had given each pod {wanted:?} millicores after {:?}", began.elapsed());
}

fn burn(web: &Workload, seconds: u32) {
    web.pods().iter().for_each(|pod| cue(pod, &format!("timeout {seconds} sh -c 'while :; do :; done'")));
}

#[test]
fn an_idle_workload_is_lowered_and_a_step_in_its_load_raises_it_with_no_restart() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = start(&ns);
    let before = identities(&web.pods());
    follow(&web);
    await_cpu(&web, 10..=75, 4 * MINUTE);
    burn(&web, 180);
    await_cpu(&web, 90..=100, 3 * MINUTE);
    assert_eq!(identities(&web.pods()), before);
    assert!(web.status()["setbacks"].is_null(), "{}", web.status());
}

#[test]
#[ignore = "takes two hours; run `make test-adaptive`"]
fn a_stepped_load_is_followed_up_and_down_at_the_default_pace() {
    let ns = Turn::take().start_with_flags(&lab::kubeconfig(), &["--usage-interval", "30s"]).namespace(None);
    let web = start(&ns);
    let before = identities(&web.pods());
    // CPU in a container's first ten minutes would be taken for that of a start.
    std::thread::sleep(10 * MINUTE);
    follow(&web);
    ns.set_mode(Some("auto"));
    await_cpu(&web, 10..=40, 10 * MINUTE);
    burn(&web, 150);
    await_cpu(&web, 90..=100, 5 * MINUTE);
    await_cpu(&web, 10..=40, 120 * MINUTE);
    assert_eq!(identities(&web.pods()), before);
    assert!(web.status()["setbacks"].is_null(), "{}", web.status());
}
