//! `explain`. The Prometheus tests cover it for measured usage.

use crate::support::prelude::*;

#[test]
fn it_names_each_policy_each_constraint_and_where_an_hpa_wakes() {
    let ns = Namespace::auto();
    let spec = with(pending("200m/1 64Mi/128Mi"), json!({"initContainers": [sidecar("proxy", "100m 32Mi")]}));
    let web = ns.start(deployment("web", 2, spec));
    let metric = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}});
    let metrics = json!([{"type": "Resource", "resource": metric}]);
    let hpa = json!({"scaleTargetRef": web.reference(), "minReplicas": 2, "maxReplicas": 3, "metrics": metrics});
    ns.apply(object("HorizontalPodAutoscaler", "web", hpa));
    let shared = json!({"namespaceSelector": ns.selector(), "memory": {"limits": "Keep", "max": "1Gi"}});
    ns.apply(object("ClusterSizingPolicy", &ns.name, shared));
    ns.podfit.catch_up();
    web.policy(with(fixed("50m 256Mi"), json!({"memory": {"max": "2Gi"}})));
    web.await_pods("200m/1 128Mi/128Mi");
    web.await_trimmed("LimitCap");
    web.await_condition("ResizeBlocked", "False", "AwaitingNewPod");

    let pod = text(&web.pods()[0]["metadata"]["name"]).to_owned();
    ns.assert_snapshot("explain", &ns.run(&format!("explain pod/{pod}")).ok());
    ns.assert_snapshot("explain-json", &ns.run("explain deploy/web -o json").ok());
}

#[test]
fn it_says_what_blocks_a_workload_and_what_would_let_it_go_on() {
    let ns = Podfit::shared().namespace(None);
    let web = ns.start(deployment("web", 1, enveloped("1 1Gi", pending("200m -"))));
    let not_opted_in = ns.run("explain web -o wide").ok();
    ns.apply(vpa(&web, Some("Recreate"), "50m 64Mi"));
    ns.podfit.catch_up();
    ns.set_mode(Some("auto"));
    web.await_blocked("VPAConflict");
    // Whether podfit has read any usage yet depends on other tests' pods.
    let blocked = ns.run("explain web").ok().replace("\nUsage\n  Read from the kubelets\n", "");
    ns.assert_snapshot("explain-blocked", &format!("{not_opted_in}\n{blocked}"));
}
