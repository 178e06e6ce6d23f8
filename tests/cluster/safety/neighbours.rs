//! Pods of other workloads that podfit's changes could hurt, and controllers that undo those changes.

use super::allocatable;
use super::evidence::*;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

#[test]
fn a_daemon_set_of_high_priority_preempts_no_neighbour_for_what_podfit_adds() {
    if lab::lacks_node() {
        return;
    }
    let podfit = Turn::take().start();
    let (ns, other) = (podfit.namespace(Some("auto")), podfit.namespace(None));
    let class = ns.apply(json!({"kind": "PriorityClass", "metadata": {"name": ns.name}, "value": 1000}));
    let spec = with(running("10m 64Mi"), json!({"priorityClassName": class.name}));
    let daemon = ns.start(workload("DaemonSet", "daemon", 1, spec));
    let on_node =
        || api::list("/api/v1/pods?fieldSelector=spec.nodeName!%3D,status.phase!%3DSucceeded,status.phase!%3DFailed");
    until_eq(|| on_node().len(), 1);
    let neighbour = other.start(deployment("neighbour", 1, running(&format!("10m {}Mi", allocatable().1 - 128))));
    let before = identities(&neighbour.pods());
    daemon.policy(fixed("- 512Mi"));
    daemon.await_trimmed("NodeRoom");

    lab::kubectl(&["rollout", "restart", "daemonset/daemon", "--namespace", &ns.name]);
    daemon.await_rollout();
    until_it(
        "it has the room that is free",
        || mebibytes(&daemon.pod(), "app"),
        |request| (120..=128).contains(request),
    );
    assert_eq!(identities(&neighbour.pods()), before);
}

fn assert_podfit_gives_way(undo: fn(&Value)) {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, running("20m 32Mi")));
    web.policy(fixed("30m -"));
    let mut undoings = 0;
    let act = || {
        // An operator takes a few seconds, and Kubernetes records the time of an edit in whole ones.
        let is_due = |pod: &&Value| {
            let edits = items(&pod["metadata"]["managedFields"]).iter().map(|entry| time(&entry["time"]));
            is_ready(pod) && edits.max().unwrap().as_second() + 2 < jiff::Timestamp::now().as_second()
        };
        for pod in pods_at(&web, "30m 32Mi").iter().filter(is_due) {
            undo(pod);
            undoings += 1;
        }
        (undoings, condition(&web.status(), "ResizeBlocked")["reason"].take(), sizes(&web))
    };
    let (undoings, ..) = until_it("podfit gives way", act, |(_, reason, sizes)| {
        reason == "ControllerConflict" && *sizes == ["20m 32Mi"]
    });
    // A deleted pod's replacement may be admitted before podfit has counted the deletion.
    assert!((3..=4).contains(&undoings), "{undoings}");
    await_event(&web, "ControllerConflict", "Warning: something else keeps undoing");
    ns.podfit.catch_up();
    assert_eq!(sizes(&web), ["20m 32Mi"]);
    web.assert_next_pod_untouched("20m 32Mi");
}

#[test]
fn podfit_gives_way_to_an_operator_that_deletes_its_pods() {
    assert_podfit_gives_way(|pod| Object::of(pod).delete());
}

#[test]
fn podfit_gives_way_to_an_operator_that_resizes_its_pods_back() {
    assert_podfit_gives_way(|pod| {
        let patch = json!({"spec": {"containers": [{"name": "app", "resources": resources("20m -")}]}});
        api::patch(&format!("{}/resize", Object::of(pod).path), api::STRATEGIC, &patch).unwrap();
    });
}
