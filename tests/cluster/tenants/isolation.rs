//! One namespace does its worst, and another is served as before.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Tenant, as_podfit, restart, start, start_through};
use crate::support::podfit::{PACE, Turn};
use crate::support::prelude::*;
use crate::support::proxy::{Proxy, forward};

#[test]
fn forged_resizes_take_no_more_than_the_namespaces_share_even_after_a_restart() {
    let podfit = start(&["--max-resizes", "4", "--resize-deadline", "1h"]);
    let (hostile, shop) = (Tenant::of(&podfit), Tenant::of(&podfit));
    hostile.forge_stuck_resizes(5, "2099-01-01T00:00:00Z");
    hostile.forge_stuck_resizes(5, &format!("{:.0}", jiff::Timestamp::now()));
    until("podfit counts them", || podfit.get("/metrics").body.contains("podfit_resizes_in_flight 10"));
    let own = hostile.add_sized("web", 1, pending("10m -"), fixed("20m -"));
    own.await_condition("ResizeBlocked", "False", "ClusterCapReached");

    let web = shop.add_sized("web", 3, pending("10m -"), fixed("20m -"));
    web.await_pods("20m -");
    restart(&podfit, &as_podfit(&lab::kubeconfig()));
    web.policy(fixed("30m -"));
    web.await_pods("30m -");
}

#[test]
fn a_deeply_nested_pod_stops_neither_a_watch_nor_a_list_nor_a_command() {
    let podfit = start(&[]);
    let (hostile, shop) = (Tenant::of(&podfit), Tenant::of(&podfit));
    let deep = hostile.add_sized("deep", 1, pending("10m -"), json!({}));
    let deep_pod = Object::of(&deep.pod());
    hostile.nest_deeply(&deep_pod);
    let assert_both_are_sized = |name: &str, wanted: &str| {
        shop.add_sized(name, 1, pending("10m -"), fixed(wanted)).await_pods(wanted);
        deep.policy(fixed(wanted));
        let request = "jsonpath={.spec.containers[0].resources.requests.cpu} -";
        until_eq(|| lab::kubectl(&["get", "pod", &deep_pod.name, "-n", &hostile.ns.name, "-o", request]), wanted);
    };
    assert_both_are_sized("watched", "20m -");
    assert!(!podfit.log().contains("cannot list"), "{}", podfit.log());
    restart(&podfit, &as_podfit(&lab::kubeconfig()));
    assert_both_are_sized("listed", "30m -");
    assert!(hostile.ns.run("explain deploy/deep").ok().contains("30m"));
    deep.delete();
    deep_pod.delete();
}

#[test]
fn owner_kinds_that_do_not_exist_cost_few_calls_and_none_once_nothing_names_them() {
    let calls = Arc::new(Mutex::new(Vec::<(Instant, String)>::new()));
    let seen = calls.clone();
    let proxy = Proxy::start(move |call| {
        // What other tests have left can fill several pages, which are still one list.
        let mut query = call.head.uri.query().unwrap_or_default().split('&');
        let is_later_page = query.any(|pair| pair.strip_prefix("continue=").is_some_and(|token| !token.is_empty()));
        if !is_later_page {
            seen.lock().push((Instant::now(), call.path().to_owned()));
        }
        forward(call)
    });
    let podfit = start_through(Turn::take(), &proxy.kubeconfig, &[]);
    let (hostile, shop) = (Tenant::of(&podfit), Tenant::of(&podfit));
    let about =
        |part: &str| calls.lock().iter().filter(|(_, path)| path.contains(part)).map(|(at, _)| *at).collect::<Vec<_>>();
    let began = Instant::now();
    let owned = hostile.name_owner_kinds(300);

    // Another namespace's kind is not behind those.
    let rollout = Workload(shop.ns.apply(object("Rollout", "web", json!({}))));
    shop.ns.apply(rollout.owning(workload("ReplicaSet", "web", 1, pending("10m -"))));
    rollout.policy(fixed("20m -"));
    rollout.await_pods("20m -");
    let asked = about(".example.com").len();
    assert!((1..300).contains(&asked) && asked as f64 <= 2.0 * began.elapsed().as_secs_f64() + 1.0, "{asked}");

    owned.iter().skip(1).take(299).for_each(Object::delete);
    let unreadable = || podfit.get("/metrics").body.contains("podfit_failing_lists 1");
    until("podfit has found that it may not list Services", unreadable);
    owned.iter().for_each(Object::delete);
    until("it has stopped trying", || !unreadable());
    // That took longer than a missing kind is ever left unasked.
    assert!(about(".example.com").last().unwrap().elapsed() > Duration::from_secs(11));
    for collection in ["/api/v1/pods", "/apis/podfit.dev/v1alpha1/sizingpolicies"] {
        assert_eq!(about(collection).len(), 1, "{collection} is listed once, as podfit starts");
    }
}

#[test]
fn a_namespace_whose_webhook_hangs_leaves_workers_for_the_others() {
    let held = Arc::new(Mutex::new(std::collections::BTreeSet::new()));
    let (seen, most) = (held.clone(), Arc::new(Mutex::new(0)));
    let peak = most.clone();
    let proxy = Proxy::start(move |call| {
        let is_hostile = call.path().contains("/pods/hostile-");
        if is_hostile {
            let mut held = seen.lock();
            held.insert(call.path().to_owned());
            let mut peak = peak.lock();
            *peak = held.len().max(*peak);
        }
        let reply = forward(call);
        seen.lock().remove(call.path());
        reply
    });
    let podfit = start_through(Turn::take(), &proxy.kubeconfig, &[]);
    let (hostile, shop) = (Tenant::of(&podfit), Tenant::of(&podfit));
    let web = shop.add_sized("web", 1, pending("10m -"), json!({}));
    hostile.add_pending_workloads("hostile", 24);
    let webhook = hostile.hang_pod_updates();
    hostile.create(policy("SizingPolicy", "all", fixed("20m -")));
    until("podfit's calls hang", || held.lock().len() >= 8);

    web.policy(fixed("30m -"));
    web.await_pods("30m -");
    assert!(webhook.calls() >= 8);
    assert!(*most.lock() < 16, "it had every worker");
}

#[test]
fn huge_increases_of_pods_that_match_no_node_delay_no_other_increase() {
    if lab::lacks_node() {
        return;
    }
    let podfit = start(&[PACE, "10"]);
    let (hostile, shop) = (Tenant::of(&podfit), Tenant::of(&podfit));
    let web = shop.ns.start(deployment("web", 1, running("10m -")));
    let nowhere = Workload(hostile.create(deployment("nowhere", 60, pending("10m -"))));
    nowhere.await_rollout();
    hostile.add_pending_workloads("later", 10);
    // A policy for a whole namespace is routine work, which is paced.
    hostile.create(policy("SizingPolicy", "all", fixed("64 -")));
    until("a huge increase is made", || hostile.ns.list("Pod").iter().any(|pod| millicores(pod, "app") > 32_000));

    shop.create(policy("SizingPolicy", "all", fixed("50m -")));
    web.await_resized("50m -");
    assert!(!lab::kubectl(&["get", "workloadsizes", "-n", &shop.ns.name, "-o", "json"]).contains("ClusterCapReached"));
    assert!(podfit.workqueue_depth() > 0 || nowhere.pods().iter().all(|pod| millicores(pod, "app") > 32_000));
}

#[test]
fn a_cluster_policys_bounds_are_ceilings() {
    let podfit = start(&[]);
    let tenant = Tenant::of(&podfit);
    let bounds = json!({
        "namespaceSelector": tenant.ns.selector(),
        "cpu": {"max": "2", "maxLimit": "3"},
        "disruption": "Never",
        "containers": [{"name": "app", "memory": {"max": "1Gi"}}],
    });
    tenant.ns.apply(policy("ClusterSizingPolicy", &tenant.ns.name, bounds));
    let looser = json!({
        "priority": 1000,
        "cpu": {"min": "8", "max": "64", "maxLimit": "64", "limits": "Proportional"},
        "disruption": "Evict",
        "containers": [{"name": "app", "cpu": {"max": "64"}, "memory": {"max": "64Gi"}}],
    });
    let web = tenant.add_sized("web", 1, pending("1/2 64Mi"), with(fixed("32 8Gi"), looser));
    web.await_next_pod("2/3 1Gi");
    let explained = tenant.ns.run("explain deploy/web").ok();
    for (field, value) in [("cpu.max ", "2"), ("cpu.maxLimit ", "3"), ("disruption ", "Never")] {
        let line = explained.lines().find(|line| line.trim_start().starts_with(field)).expect(&explained);
        assert!(line.split_whitespace().last() == Some(value) && line.contains("ClusterSizingPolicy"), "{line}");
    }
    web.policy(with(
        fixed("32 8Gi"),
        json!({"cpu": {"min": "1", "limits": "RaiseOnly"}, "containers": [{"name": "app", "cpu": {"max": "1500m"}}]}),
    ));
    web.await_next_pod("1500m/2 1Gi");
}

#[test]
fn too_many_containers_policies_or_events_stop_only_their_own_and_the_reason_says_so() {
    let podfit = start(&[]);
    let (hostile, shop) = (Tenant::of(&podfit), Tenant::of(&podfit));
    let wide = hostile.add_many_containers(250);
    wide.await_blocked("TooManyContainers");
    assert!(hostile.ns.run("status").ok().contains("TooManyContainers"));

    let neighbour = hostile.add_sized("web", 1, pending("10m -"), fixed("20m -"));
    hostile.add_failed_creates(&wide, 300);
    neighbour.await_pods("20m -");
    hostile.add_policies(501);
    neighbour.await_blocked("PolicyConflict");
    shop.add_sized("web", 1, pending("10m -"), fixed("20m -")).await_pods("20m -");
}

/// Every test cluster has OpenShift's admission plugin OwnerReferencesPermissionEnforcement switched on.
#[test]
fn a_recreated_workload_is_sized_where_owner_references_need_permission() {
    let podfit = start(&[]);
    let tenant = Tenant::of(&podfit);
    for kind in ["Deployment", "Job"] {
        for wanted in ["20m -", "30m -"] {
            let web = Workload(tenant.create(workload(kind, &kind.to_lowercase(), 0, pending("10m -"))));
            web.policy(fixed(wanted));
            until_eq(|| web.record()["spec"]["workload"]["uid"].take(), web.uid.as_str());
            web.await_next_pod(wanted);
            // The first release made the workload the owner, and such a WorkloadSize is taken over.
            let record = Object::of(&web.record());
            record.merge(web.owning(json!({})));
            until_eq(|| items(&record.read()["metadata"]["ownerReferences"]).len(), usize::from(kind == "Job"));
            web.delete();
        }
    }
    assert!(!podfit.log().contains("forbidden"), "{}", podfit.log());

    let pod = tenant.create(pod(pending("10m -")));
    let adoption = pod.owning(json!({}));
    let refusal = super::send_as(super::ACCOUNT, http::Method::PATCH, &pod.path, api::MERGE, &adoption).unwrap_err();
    assert!(refusal.body.contains("cannot set an ownerRef on a resource you can't delete"), "{refusal:?}");
}
