//! Pods of one workload that have sizes of their own. Live usage is generated, and served through a real APIService.

use std::time::Instant;

use crate::prometheus::history::*;
use crate::prometheus::server::Prometheus;
use crate::safety::actor::{actor, crash, spike};
use crate::safety::evidence::name;
use crate::support::metrics_api::MetricsApi;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

/// Flat usage, with the margins of its first day or, should midnight pass, its second.
pub fn is_sized_for(pod: &Value, used_millicores: i64, used_mebibytes: i64) -> bool {
    let is_near = |request: i64, used: i64| (used * 6 / 5..=used * 3 / 2).contains(&request);
    is_near(millicores(pod, "app"), used_millicores)
        && is_near(mebibytes(pod, "app"), used_mebibytes)
        && actual_size(pod, "app") == size(pod, "app")
}

pub fn grouped(groups: Value) -> Value {
    json!({"minHistory": "20s", "groups": groups})
}

#[test]
#[ignore = "needs `make test-groups`"]
fn each_member_of_a_stateful_set_gets_its_own_size_keeps_it_and_answers_for_its_own_kill() {
    if lab::lacks_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("auto"));
    let metrics = MetricsApi::install(&ns, "1m 1Mi");
    metrics.set_usage(|pod| if name(pod) == "db-1" { "100m 100Mi" } else { "20m 40Mi" });
    let db = ns.start(workload("StatefulSet", "db", 3, actor("200m 200Mi/200Mi")));
    let before = identities(&db.pods());
    db.policy(with(grouped(json!({"by": "Ordinal"})), json!({"memory": {"limits": "Proportional"}})));
    let is_apart = |pods: &Vec<Value>| {
        pods.len() == 3
            && is_sized_for(&pods[0], 20, 40)
            && is_sized_for(&pods[1], 100, 100)
            && is_sized_for(&pods[2], 20, 40)
    };
    let pods = until_it("each member has its own size", || db.pods(), is_apart);
    db.await_phase("Settled");
    assert_eq!(identities(&db.pods()), before);
    let status = ns.run("status").ok();
    assert!(["group 0", "group 1", "group 2"].iter().all(|group| status.contains(group)), "{status}");
    assert_eq!(lab::kubectl(&["get", "workloadsizes", "-n", &ns.name, "--no-headers"]).lines().count(), 1);
    assert!(ns.run("explain statefulset/db").ok().contains("Container app, cpu, in group 1"));

    for (ordinal, millicores, mebibytes) in [(1, 100, 100), (2, 20, 40)] {
        api::delete(&Object::of(&pods[ordinal]).path);
        let is_back =
            |all: &Vec<Value>| is_apart(all) && all[ordinal]["metadata"]["uid"] != pods[ordinal]["metadata"]["uid"];
        let member = until_it("the member is back", || db.pods(), is_back).remove(ordinal);
        assert!(is_sized_for(&member, millicores, mebibytes) && annotation(&member, "podfit.dev/resized").is_none());
    }

    crash(&db.pods()[0], &spike(90));
    let pods = until_it("the member has more memory", || db.pods(), |pods| mebibytes(&pods[0], "app") > 90);
    ns.podfit.catch_up();
    assert!(is_sized_for(&pods[1], 100, 100) && is_sized_for(&db.pods()[2], 20, 40));
    let has_setback = |group: &Value| group["setbacks"].is_object();
    assert_eq!(items(&db.status()["groups"]).iter().map(has_setback).collect::<Vec<_>>(), [true, false, false]);

    ns.set_mode(None);
    ns.run("restore statefulset/db").ok();
    until_it("all are as declared", || db.pods(), |pods| pods.iter().all(|pod| millicores(pod, "app") == 200));
}

#[test]
#[ignore = "needs `make test-groups`"]
fn a_new_leader_gets_its_cpu_at_once_and_memory_never_differs() {
    if lab::lacks_node() {
        return;
    }
    let ns = Turn::take().start().namespace(Some("auto"));
    let metrics = MetricsApi::install(&ns, "1m 1Mi");
    metrics.set_usage(|pod| if pod["metadata"]["labels"]["role"] == "leader" { "100m 100Mi" } else { "20m 40Mi" });
    let db = ns.start(deployment("db", 3, running("200m 200Mi")));
    let set_role = |position: usize, role: &str| {
        Object::of(&db.pods()[position]).merge(json!({"metadata": {"labels": {"role": role}}}))
    };
    for (position, role) in ["leader", "follower", "follower"].into_iter().enumerate() {
        set_role(position, role);
    }
    let policy = grouped(json!({"by": "PodLabel", "label": "role"}));
    db.policy(policy.clone());
    let has_sizes = |pods: &Vec<Value>, millicores: [i64; 3]| {
        pods.iter().zip(millicores).all(|(pod, used)| is_sized_for(pod, used, 100))
    };
    until_it("each role has its cpu", || db.pods(), |pods| has_sizes(pods, [100, 20, 20]));
    db.await_phase("Settled");
    db.policy(with(policy, json!({"pacing": {"cooldown": "1h"}})));
    ns.podfit.catch_up();

    metrics.fall_silent();
    set_role(0, "follower");
    set_role(2, "leader");
    let promoted = Instant::now();
    let pods = until_it("the new leader has its cpu", || db.pods(), |pods| has_sizes(pods, [100, 20, 100]));
    eprintln!("the kubelet had given the new leader its cpu {:?} after the label moved", promoted.elapsed());
    assert!(pods.iter().all(|pod| mebibytes(pod, "app") == mebibytes(&pods[0], "app")));
}

#[test]
#[ignore = "needs `make test-groups`"]
fn groups_are_learned_from_prometheus_and_without_them_the_report_names_the_setting() {
    let turn = Turn::take();
    let namespace = lab::unique("uneven");
    let mut history = History::new(&namespace);
    history.scrape_interval = 150;
    let busy = |at: i64| 1.764 * (0.7 + 0.3 * (std::f64::consts::TAU * at as f64 / DAY as f64).sin());
    let used_by = |at: i64| {
        1.764
            * (0.7 * (at + 30 * DAY) as f64
                - 0.3 * DAY as f64 / std::f64::consts::TAU * (std::f64::consts::TAU * at as f64 / DAY as f64).cos())
    };
    for shard in 0..8 {
        let labels = app(&format!("shards-{shard}"));
        history.series(CPU, &labels, WEEK, |at| if shard == 3 { used_by(at) } else { 0.196 * (at + 30 * DAY) as f64 });
        history.series(MEMORY, &labels, WEEK, |_| 200.0 * MI);
    }
    // These pods have gone, and so have their nodes. The small one had the label of the node that is here now.
    for (pod, node, cores) in [("daemon-x2k4p", "small", 0.1), ("daemon-b7d9f", "large", 1.0)] {
        history.steady(&app(pod), WEEK, cores, 200.0);
        history.series("kube_pod_info", &format!(r#"pod="{pod}",node="{node}""#), WEEK, |_| 1.0);
        let pool = if node == "small" { "node1" } else { "gone" };
        history.series(
            "kube_node_labels",
            &format!(r#"node="{node}",label_kubernetes_io_hostname="{pool}""#),
            WEEK,
            |_| 1.0,
        );
    }
    // The lead passes from one pod to the other halfway.
    for (number, leads) in [WEEK.start..-3 * DAY, -3 * DAY..1].into_iter().enumerate() {
        let labels = replica("roles", number);
        let led = |at: i64| (at.clamp(leads.start, leads.end) - leads.start) as f64;
        history.series(CPU, &labels, WEEK, |at| 0.1 * (at + 30 * DAY) as f64 + 0.9 * led(at));
        history.series(MEMORY, &labels, WEEK, |_| 200.0 * MI);
        let follows = if number == 0 { leads.end..1 } else { WEEK.start..leads.start };
        for (role, during) in [("leader", leads), ("follower", follows)] {
            history.series("kube_pod_labels", &format!(r#"{labels},label_spilo_role="{role}""#), during, |_| 1.0);
        }
    }
    let prometheus = Prometheus::start(&history, json!({}), &[]);
    let podfit = turn.start_with_flags(&lab::kubeconfig(), &["--prometheus-url", &prometheus.url()]);
    let ns = Namespace::named(podfit, namespace, Some("recommend"));
    let shards = ns.start(workload("StatefulSet", "shards", 8, pending("2 206Mi")));
    let report = |name: &str| {
        ns.run(&format!("report --prometheus-url {} -o json {name}", prometheus.url())).json()["items"][0].take()
    };
    let cpu_of = |item: &Value| -> Vec<i64> {
        items(&item["containers"]).iter().map(|row| thousandths(&row["cpu"]["recommended"])).collect()
    };

    let together = report("statefulset/shards");
    let needed = (busy(DAY / 4) * 1000.0) as i64;
    assert!((needed..2000).contains(&cpu_of(&together)[0]), "{together}");
    assert_eq!(together["heldBy"][0]["reason"], "UnevenPods");
    assert!(text(&together["heldBy"][0]["message"]).ends_with("a month, so set groups: {by: Ordinal}"));

    shards.policy(json!({"groups": {"by": "Ordinal"}}));
    let recommended = |workload: &Workload| -> Vec<i64> {
        let status = workload.status();
        items(&status["groups"])
            .iter()
            .map(|group| thousandths(&group["recommendation"]["app"]["cpu"]["request"]))
            .collect()
    };
    let apart = until_it(
        "each shard has its own",
        || recommended(&shards),
        |all| all.len() == 8 && (200..230).contains(&all[0]),
    );
    assert!(
        (needed..2000).contains(&apart[3]) && apart.iter().filter(|cpu| **cpu == apart[0]).count() == 7,
        "{apart:?}"
    );
    assert_eq!(cpu_of(&report("statefulset/shards"))[..3], apart[..3]);

    let roles = ns.start(deployment("roles", 2, pending("2 206Mi")));
    for (pod, role) in roles.pods().iter().zip(["leader", "follower"]) {
        Object::of(pod).merge(json!({"metadata": {"labels": {"spilo-role": role}}}));
    }
    roles.policy(json!({"groups": {"by": "PodLabel", "label": "spilo-role"}}));
    let is_by_role = |all: &Vec<i64>| all.len() == 3 && (105..120).contains(&all[1]) && (1080..1120).contains(&all[2]);
    until_it("each role has its own", || recommended(&roles), is_by_role);

    if !lab::lacks_node() {
        let daemon = ns.start(workload("DaemonSet", "daemon", 0, running("20m 32Mi")));
        daemon.policy(json!({"groups": {"by": "NodeLabel", "label": "kubernetes.io/hostname"}}));
        until_it("the node has its own", || recommended(&daemon), |all| all.len() == 1 && (105..120).contains(&all[0]));
    }
}

#[test]
fn a_grouping_that_cannot_work_is_refused() {
    let ns = Namespace::auto();
    let of = |kind: &str, groups: Value| json!({"target": {"kind": kind}, "groups": groups});
    for (spec, why) in [
        (of("Deployment", json!({"by": "Ordinal"})), "only for a StatefulSet"),
        (of("StatefulSet", json!({"by": "NodeSize"})), "only for a DaemonSet"),
        (of("DaemonSet", json!({"by": "NodeLabel"})), "give a label"),
        (of("StatefulSet", json!({"by": "Ordinal", "label": "role"})), "give a label"),
        (of("StatefulSet", json!({"by": "PodLabel", "label": "a\"b"})), "should match"),
        (with(fixed("1 -"), json!({"groups": {"by": "Ordinal"}})), "cannot have a source"),
    ] {
        let refusal = ns.dry_run(&policy("SizingPolicy", "bad", spec)).unwrap_err();
        assert!(refusal.code == 422 && refusal.body.contains(why), "{refusal:?}");
    }
    let web = ns.add(deployment("web", 1, pending("100m -")));
    ns.apply(policy("SizingPolicy", "all", json!({"groups": {"by": "Ordinal"}})));
    assert!(web.await_trimmed("GroupsUnusable").contains("it is no StatefulSet"));
}
