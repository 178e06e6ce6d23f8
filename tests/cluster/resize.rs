//! Live resizes that a server adds to, or that podfit must not make.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::podfit::Turn;
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

#[test]
fn the_defaults_of_a_newer_limit_range_are_never_injected() {
    let ns = Namespace::auto();
    let web = ns.start(deployment("web", 1, pending("100m 64Mi")));
    let defaults = json!({"type": "Container", "default": {"cpu": "500m", "memory": "128Mi"}});
    let range = ns.apply(limit_range("newer", defaults));
    web.await_next_pod("100m/500m 64Mi/128Mi");

    web.policy(fixed("200m -"));
    web.await_blocked("LimitRangeWouldInject");
    web.await_next_pod("200m/500m 64Mi/128Mi");
    assert_eq!(size(&web.pod(), "app"), "100m 64Mi");

    range.delete();
    web.await_pods("200m 64Mi");
}

#[test]
fn a_pod_that_asks_for_a_windows_node_is_sized_at_create_only() {
    let ns = Namespace::auto();
    let on_windows = with(pending("100m 64Mi"), json!({"nodeSelector": {"kubernetes.io/os": "windows"}}));
    let web = ns.start(deployment("web", 1, on_windows));
    web.policy(fixed("200m -"));
    web.await_blocked("ResizeUnsupported");
    web.await_next_pod("200m 64Mi");
    ns.podfit.catch_up();
    assert_eq!(size(&web.pod(), "app"), "100m 64Mi");
}

#[test]
fn a_change_that_would_restart_a_container_is_not_made() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let restarts = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let app = with(container("app", "40m 64Mi/128Mi"), json!({"resizePolicy": restarts}));
    let web = ns.start(deployment("web", 1, running_with(&[app])));
    let before = identities(&web.pods());
    web.policy(fixed("20m 96Mi"));
    web.await_resized("20m 64Mi/128Mi");
    web.await_blocked("RestartRequired");
    web.await_next_pod("20m 96Mi/128Mi");
    assert_eq!(identities(&web.pods()), before);
}

#[test]
fn a_steady_workload_sees_no_pod_or_template_writes() {
    if lab::lacks_node() {
        return;
    }
    // Counted at the proxy, because a write that changes nothing leaves no trace in the cluster.
    let writes = Arc::new(Mutex::new(Vec::new()));
    let seen = writes.clone();
    let proxy = Proxy::start(move |call| {
        if call.writes_in().is_some() && !call.path().starts_with("/apis/podfit.dev/") {
            seen.lock().push(call.path().to_owned());
        }
        forward(call)
    });
    let ns = Turn::take().start_with(&proxy.kubeconfig).namespace(Some("auto"));
    ns.apply(limit_range("floor", json!({"type": "Pod", "min": {"cpu": "30m"}})));
    let web = ns.start(deployment("web", 2, running("60m 64Mi")));
    web.policy(persisted_in_place(fixed("10m 48Mi")));
    web.await_resized("30m 48Mi");
    web.await_true("Persisted");
    web.await_phase("Settled");
    let take_writes = || {
        let mut writes = std::mem::take(&mut *writes.lock());
        writes.retain(|path| path.contains(&ns.name));
        writes
    };
    assert!(!take_writes().is_empty());

    for pass in 0..50 {
        web.policy(with(persisted_in_place(fixed("10m 48Mi")), json!({"priority": pass})));
        Object::of(&web.pods()[0]).annotate("pass", Some(&pass.to_string()));
    }
    web.scale(3);
    web.await_rollout();
    ns.podfit.kill();
    ns.podfit.start_again(&proxy.kubeconfig);
    ns.podfit.catch_up();
    web.await_resized("30m 48Mi");
    assert_eq!(take_writes(), [""; 0]);
}
