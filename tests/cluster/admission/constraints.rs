//! What the cluster would refuse: a size is trimmed or withdrawn, and pods keep starting.

use crate::support::prelude::*;

#[test]
fn a_limit_range_ratio_trims_a_decrease_and_is_named() {
    let ns = Namespace::auto();
    let ratio = json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "4"}});
    ns.apply(limit_range("four-to-one", ratio));
    ns.podfit.catch_up();
    let web = ns.add(deployment("web", 0, pending("500m/1 -")));
    web.policy(fixed("50m -"));
    web.await_next_pod("250m/1 -");
    let message = web.await_trimmed("LimitRange");
    assert!(message.contains("four-to-one"), "{message}");
}

#[test]
fn a_tight_quota_leaves_room_for_every_replica_and_the_surge() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    // Three replicas and one more for the surge need 80m as declared, and 400m as wanted.
    ns.add_quota("team-budget", json!({"hard": {"requests.cpu": "160m"}}));
    let surge = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    let web = with(deployment("web", 3, running("20m -")), json!({"spec": {"strategy": surge}}));
    let web = ns.start(web);
    web.policy(fixed("100m -"));
    let message = web.await_trimmed("Quota");
    assert!(message.contains("team-budget"), "{message}");

    // The second rollout starts from pods that were all sized at CREATE.
    for round in ["first", "second"] {
        web.merge(json!({"spec": {"template": {"metadata": {"annotations": {"round": round}}}}}));
        web.await_rollout();
    }
    let requests = || web.pods().iter().map(|pod| millicores(pod, "app")).collect::<Vec<_>>();
    let requests = until_it("a pod has grown", requests, |all| all.iter().any(|&cpu| cpu > 20));
    assert_eq!(requests.len(), 3);
    assert!(requests.iter().all(|&cpu| cpu >= 20), "{requests:?}");
    assert!(requests.iter().sum::<i64>() + 20 <= 160, "{requests:?}");
}

#[test]
fn a_new_pod_divides_a_quota_with_the_pods_that_another_workload_is_about_to_get() {
    let ns = Namespace::auto();
    ns.add_quota("team-budget", json!({"hard": {"requests.cpu": "1300m"}}));
    let web = ns.add(deployment("web", 0, pending("100m -")));
    web.policy(fixed("2 -"));
    web.await_next_pod("1300m -");
    // Being paused keeps its three pods missing. They and its surge leave 800m for four new pods to grow into.
    ns.add(with(deployment("api", 3, pending("100m -")), json!({"spec": {"paused": true}})));
    web.await_next_pod("300m -");
}

#[test]
fn a_size_beyond_the_largest_node_is_trimmed_and_reported() {
    let ns = Namespace::auto();
    for memory in ["4Gi", "7Gi"] {
        let room = json!({"cpu": "2", "memory": memory, "pods": "10"});
        let node = ns.apply(json!({
            "kind": "Node",
            "metadata": {"name": lab::unique("fake"), "labels": {"pool": ns.name}},
            "spec": {"taints": [{"key": "fake", "effect": "NoSchedule"}]},
        }));
        let status = json!({"status": {"capacity": room, "allocatable": room}});
        api::patch(&format!("{}/status", node.path), api::MERGE, &status).unwrap();
    }
    let placement = json!({"nodeSelector": {"pool": ns.name}, "tolerations": [{"operator": "Exists"}]});
    let web = ns.add(deployment("web", 0, with(pending("100m 1Gi"), placement)));
    web.policy(fixed("- 9Gi"));
    web.await_trimmed("NodeSize");
    web.await_next_pod("100m 7Gi");
}

#[test]
fn a_size_that_a_policy_engine_refuses_is_withdrawn() {
    let ns = Namespace::auto();
    let small = "object.spec.containers.all(c, \
                 quantity(c.resources.requests.cpu).isLessThan(quantity('150m')))";
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"],
    });
    let engine = json!({
        "matchConstraints": {"namespaceSelector": ns.selector(), "resourceRules": [rule]},
        "validations": [{"expression": small, "message": "too much CPU"}],
    });
    ns.apply(object("ValidatingAdmissionPolicy", &ns.name, engine));
    let binding = json!({"policyName": ns.name, "validationActions": ["Deny"]});
    ns.apply(object("ValidatingAdmissionPolicyBinding", &ns.name, binding));

    let web = ns.add(deployment("web", 0, pending("100m -")));
    web.policy(fixed("200m -"));
    until("the sized pod is refused", || {
        ns.dry_run(&web.submission()).is_err_and(|refusal| refusal.body.contains("too much CPU"))
    });

    web.scale(1);
    web.await_blocked("AdmissionRejected");
    assert_eq!(size(&web.pod(), "app"), "100m -");
    ns.podfit.catch_up();
    web.assert_next_pod_untouched("100m -");
}
