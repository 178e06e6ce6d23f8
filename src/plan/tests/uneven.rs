//! Pods of one workload that differ: the one size that they get by default, and sizes by role. The cluster tests and the
//! simulation have StatefulSets and DaemonSets.

use serde_json::{Value, json};

use super::cluster::{Cluster, key};
use super::{merged, persisted};
use crate::base::reason::Reason;
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::Span;
use crate::fixtures::{pod_resources, quantity};
use crate::model::watched_kind::WatchedKind;
use crate::plan::constraints::{Charge, WorkloadConstraints};
use crate::plan::workload::with_workload;
use crate::report::explain::explain;
use crate::report::savings::balance;
use crate::sizing::NodeBound;

const STEP: Span = Span::minutes(5);

/// Each pod uses the cores and Mi that `usage` gives for its position and the time of day, from 0 to 1.
fn sample(web: &mut Cluster, span: Span, usage: impl Fn(usize, f64) -> (f64, f64)) {
    for _ in 0..span.0 / STEP.0 {
        web.now = web.now + STEP;
        for (position, pod) in web.pods.iter().enumerate() {
            let (cores, mebibytes) = usage(position, (web.now.0 % 86_400) as f64 / 86_400.0);
            web.observed.observe(pod, &web.state.nodes, "app", Resource::Cpu, web.now, cores);
            web.observed.observe(pod, &web.state.nodes, "app", Resource::Memory, web.now, mebibytes * 1_048_576.0);
        }
    }
}

fn after_a_week(template: &str, pods: usize, usage: impl Fn(usize, f64) -> (f64, f64)) -> Cluster {
    let mut web = Cluster::new(template, pods);
    web.set_node("1000", "1Ti");
    web.settle();
    sample(&mut web, Span::days(8), usage);
    web.wait(Span::minutes(30));
    web
}

fn requests(web: &Cluster, position: usize) -> PerResource<f64> {
    let requests = web.pods[position].resources.as_deref().unwrap().requests();
    PerResource { cpu: requests.cpu.units(), memory: requests.memory.units() / 1_048_576.0 }
}

fn uneven_note(web: &Cluster) -> Option<String> {
    let report = web.reported();
    let mut notes = report["items"][0]["heldBy"].as_array().unwrap().iter();
    notes.find(|note| note["reason"] == "UnevenPods").map(|note| note["message"].to_string())
}

#[test]
fn one_busy_pod_gets_what_it_would_get_alone_however_many_idle_ones_there_are() {
    let busy = |day: f64| 1.764 * (0.7 + 0.3 * (std::f64::consts::TAU * day).sin());
    let alone = requests(&after_a_week("app 3 1Gi", 1, |_, day| (busy(day), 100.0)), 0).cpu;
    for pods in [2, 8, 30] {
        let web =
            after_a_week("app 3 1Gi", pods, |pod, day| (if pod == 1 { busy(day) } else { busy(day) / 9.0 }, 100.0));
        assert!(
            (alone * 0.97..alone * 1.05).contains(&requests(&web, 1).cpu),
            "{pods}: {:?}, and {alone}",
            requests(&web, 1)
        );
        assert!(uneven_note(&web).unwrap().contains("differ in cpu, "));
    }
}

#[test]
fn the_gap_between_pods_earns_no_margin() {
    let web = after_a_week("app 100m 4Gi", 30, |pod, _| (0.01, if pod == 7 { 1500.0 } else { 100.0 }));
    assert!((1545.0..=1548.0).contains(&requests(&web, 0).memory), "{:?}", requests(&web, 0));
    // 29 pods would give up fourteen fifteenths of 1546Mi each, at $3 a GiB.
    assert!(uneven_note(&web).unwrap().contains("about $123 a month"), "{:?}", uneven_note(&web));
}

#[test]
fn equal_pods_with_noise_of_their_own_are_not_uneven() {
    let noisy = |pod: usize, day: f64| (0.5 + 0.3 * (day * 977.0 + pod as f64 * 2.4).sin(), 100.0);
    let (one, many) = (after_a_week("app 3 1Gi", 1, noisy), after_a_week("app 3 1Gi", 12, noisy));
    assert_eq!((requests(&many, 0), uneven_note(&many)), (requests(&one, 0), None));
}

#[test]
fn a_rollout_forgets_no_busy_pod_and_makes_none_of_equal_ones() {
    let with_rollout = |pods: usize, busiest: f64, last_day: f64| {
        let wave = |day: f64| 0.7 + 0.3 * (std::f64::consts::TAU * day).sin();
        let usage =
            |scale: f64| move |pod: usize, day: f64| (scale * wave(day) * if pod == 0 { busiest } else { 0.2 }, 100.0);
        let mut web = after_a_week("app 3 1Gi", pods, usage(1.0));
        web.release("app:2");
        sample(&mut web, Span::days(1), usage(last_day));
        web.release("app:3");
        sample(&mut web, Span::hours(2), usage(1.0));
        web.wait(Span::hours(2));
        web.status().recommendation.get("app", Resource::Cpu).unwrap().clone()
    };
    assert!(with_rollout(8, 1.8, 1.0).request > quantity("1800m"));
    assert!(!json!(with_rollout(8, 0.2, 1.5).steps).to_string().contains("busiest"));
}

fn by_role(more: Value) -> Value {
    merged(json!({"minHistory": "1h", "groups": {"by": "PodLabel", "label": "role"}}), more)
}

const LEADER: &str = "app 1100m 387Mi";
const FOLLOWER: &str = "app 138m 387Mi";

fn run_led_by(web: &mut Cluster, leader: usize, span: Span) {
    for _ in 0..span.0 / STEP.0 {
        web.idle(STEP);
        web.now = web.now - STEP;
        sample(web, STEP, |pod, _| if pod == leader { (0.8, 300.0) } else { (0.1, 200.0) });
        web.settle();
    }
}

/// The first of three pods leads.
fn with_roles(more: Value) -> Cluster {
    let mut web = Cluster::new("app 2 1Gi", 3);
    for (position, role) in ["leader", "follower", "follower"].into_iter().enumerate() {
        web.label_pod(position, "role", role);
    }
    web.set_policy(by_role(more));
    web.settle();
    run_led_by(&mut web, 0, Span::hours(3));
    web
}

#[track_caller]
fn assert_sizes(web: &Cluster, expected: [&str; 3]) {
    let sizes: Vec<_> = web.pods.iter().map(|pod| pod.resources.as_deref().unwrap().size()).collect();
    assert_eq!(sizes, expected.map(|text| pod_resources(text).size()), "{}", json!(web.status()));
}

#[test]
fn a_promotion_raises_cpu_at_once_a_demotion_waits_and_memory_never_differs() {
    let mut web = with_roles(json!({}));
    assert_sizes(&web, [LEADER, FOLLOWER, FOLLOWER]);
    web.assert_next_pod(LEADER);
    web.restart_podfit();
    web.settle();

    web.label_pod(0, "role", "follower");
    web.label_pod(2, "role", "leader");
    web.settle();
    assert_sizes(&web, [LEADER, FOLLOWER, LEADER]);
    run_led_by(&mut web, 2, Span::minutes(55));
    assert_sizes(&web, [LEADER, FOLLOWER, LEADER]);
    run_led_by(&mut web, 2, Span::minutes(10));
    assert_sizes(&web, [FOLLOWER, FOLLOWER, LEADER]);
}

#[test]
fn a_leader_that_needs_what_is_declared_gets_it_back_too() {
    let mut web = Cluster::new("app 1100m 387Mi", 3);
    for (position, role) in ["leader", "follower", "follower"].into_iter().enumerate() {
        web.label_pod(position, "role", role);
    }
    web.set_policy(by_role(json!({})));
    web.settle();
    run_led_by(&mut web, 0, Span::hours(3));
    web.label_pod(1, "role", "leader");
    web.settle();
    assert_sizes(&web, ["app 1100m 387Mi", "app 1100m 387Mi", FOLLOWER]);
}

#[test]
fn the_commands_show_each_group_and_a_template_gets_the_largest() {
    let web = with_roles(persisted(json!({})));
    assert_eq!((web.template(), web.rollouts), (pod_resources(LEADER), 0));
    assert_sizes(&web, [LEADER, FOLLOWER, FOLLOWER]);
    let summary = &web.status().summary;
    assert_eq!([&*summary.cpu, &*summary.memory, &*summary.pods], ["2 -> 138m..1100m", "1Gi -> 387Mi", "3/3"]);

    let report = web.reported();
    let row = |row: &Value| {
        format!("{} {} {} {}", row["group"], row["pods"], row["cpu"]["target"], row["memory"]["target"])
            .replace('"', "")
    };
    let rows: Vec<String> = report["items"][0]["containers"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, ["follower 2 138m 387Mi", "leader 1 1100m 387Mi"]);
    assert_eq!((&report["summary"]["cores"]["target"], uneven_note(&web)), (&json!(1.376), None));

    let balance = balance(&web.state, &key(), &web.observed, web.now).unwrap();
    assert_eq!((balance.freed.cpu, balance.possible), (6000 - 1376, Default::default()));
    let explained =
        with_workload(&web.state, &key(), |workload| explain(workload, &web.observed, web.now)).unwrap().unwrap();
    let targets: Vec<_> =
        explained.sizes.iter().map(|path| (path.group.as_deref().unwrap(), path.target.unwrap())).collect();
    assert_eq!(targets, [("(all)", quantity("387Mi")), ("follower", quantity("138m")), ("leader", quantity("1100m"))]);
}

#[test]
fn a_new_pod_of_a_group_may_take_all_that_a_quota_has_free_only_if_no_other_is_missing() {
    for (replicas, most) in [(3, "9"), (6, "2250m")] {
        let mut web = Cluster::new("app 1", 2);
        let quota = json!({"spec": {"hard": {"requests.cpu": "11"}}, "status": {"used": {"requests.cpu": "0"}}});
        web.put(&WatchedKind::Quotas, "compute", quota);
        web.scale(replicas);
        let ceiling = with_workload(&web.state, &key(), |workload| {
            let of_group = WorkloadConstraints { group_pods: Some(1), ..WorkloadConstraints::of(workload) };
            let (pod, traits) = (pod_resources("app 1"), Default::default());
            of_group.on(&pod, &traits, Charge::Arriving, NodeBound::Unknown, Default::default()).quotas[0].ceiling
        });
        assert_eq!(ceiling.unwrap().requests.cpu, Some(quantity(most)));
    }
}

#[test]
fn groups_take_turns_as_the_canary() {
    let web = with_roles(json!({}));
    let stages: Vec<Reason> = web.driver.events.iter().map(|event| event.reason).collect();
    assert_eq!(stages, [[Reason::SizeChanged, Reason::Promoted]; 3].concat(), "{:#?}", web.history());
}

#[test]
fn without_groups_every_pod_returns_to_the_largest_size() {
    let mut web = with_roles(json!({}));
    web.set_policy(json!({"minHistory": "1h"}));
    run_led_by(&mut web, 0, Span::minutes(20));
    web.assert_pods(LEADER);
    assert!(web.status().groups.is_empty() && web.observed.learned.groups.is_none());
}

#[test]
fn a_broken_policy_costs_the_groups_nothing() {
    let mut web = with_roles(json!({}));
    let resizes = web.resizes().count();
    web.set_policy(json!({"groups": "PodLabel"}));
    web.wait(Span::minutes(5));
    assert_eq!(web.condition("ResizeBlocked"), "True PolicyInvalid");
    web.set_policy(by_role(json!({})));
    run_led_by(&mut web, 0, Span::minutes(20));
    assert_eq!(web.resizes().count(), resizes);
}

#[test]
fn there_are_at_most_32_groups_and_one_is_forgotten_two_weeks_after_its_last_pod() {
    let mut web = Cluster::new("app 100m", 40);
    (0..40).for_each(|position| web.label_pod(position, "role", &position.to_string()));
    web.set_policy(by_role(json!({})));
    web.settle();
    let pods = |web: &Cluster, name: &str| web.status().group(name).map(|group| group.summary.pods.to_string());
    assert_eq!((web.status().groups.len(), pods(&web, "(other)")), (34, Some("8/8".into())));

    web.scale(1);
    web.wait(Span::days(13));
    assert_eq!(web.status().groups.len(), 34);
    web.wait(Span::days(2));
    assert_eq!(web.status().groups.iter().map(|group| &*group.name).collect::<Vec<_>>(), ["(all)", "0"]);
}

#[test]
fn a_grouping_that_cannot_work_is_named_and_the_pods_keep_one_size() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let hpa = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9, "metrics": [{"resource": {"name": "cpu", "target": {"averageUtilization": 70}}}]}});
    for (groups, hpa, why) in [
        (json!({"by": "Ordinal"}), None, "it is no StatefulSet"),
        (json!({"by": "NodeSize"}), None, "it is no DaemonSet"),
        (json!({"by": "PodLabel", "label": "missing"}), None, "no pod has that label"),
        (json!({"by": "PodLabel", "label": "role"}), Some(hpa), "an HPA scales"),
    ] {
        let mut web = Cluster::new("app 1", 1);
        web.label_pod(0, "role", "leader");
        hpa.into_iter().for_each(|hpa| web.put(&WatchedKind::Hpas, "web", hpa));
        web.set_policy(json!({"groups": groups}));
        web.settle();
        assert!(web.status().groups.is_empty() && json!(web.status().conditions).to_string().contains(why), "{why}");
    }
}
