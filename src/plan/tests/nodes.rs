//! What several nodes, and pods that do not start on them, mean for a size.

use serde::Deserialize;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{fixed, merged, persisted};
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::fixtures::{pod_resources, spec};
use crate::model::meta::Meta;
use crate::model::pod::Pod;
use crate::model::pod_status::Phase;
use crate::model::watched_kind::WatchedKind;

impl Cluster {
    pub(super) fn add_node(&mut self, name: &str, cpu: &str, more: Value) {
        let labels = json!({"kubernetes.io/hostname": name});
        let node = json!({"metadata": {"labels": labels}, "status": {"allocatable": {"cpu": cpu, "memory": "64Gi"}}});
        self.put(&WatchedKind::Nodes, name, merged(node, more));
    }

    /// A pod of another workload takes that much of a node.
    pub(super) fn occupy(&mut self, node: &str, cpu: &str) {
        let pod_spec = merged(spec(&format!("other {cpu}")), json!({"nodeName": node}));
        self.put(&WatchedKind::Pods, node, json!({"metadata": {"uid": format!("on-{node}")}, "spec": pod_spec}));
    }

    /// Adds a replica with these scheduling rules, about which the scheduler says "Insufficient cpu".
    fn add_pending_pod(&mut self, rules: Value) {
        self.scale(self.pods.len() + 1);
        self.reconcile();
        let object = json!({"metadata": {"labels": {"app": "web"}}, "spec": merged(spec("app"), rules)});
        let scheduling = Pod::digest(&Meta::deserialize(&object["metadata"]).unwrap(), &object).scheduling;
        let now = self.now;
        self.edit_pod(self.pods.len() - 1, |pod| {
            pod.node = None;
            pod.scheduling = scheduling;
            pod.status.phase = Phase::Pending;
            pod.status.unschedulable.get_or_insert_default().cpu = Some(now);
        });
    }

    fn fail_to_start(&mut self, position: usize) {
        self.set_ready(position, false);
        self.edit_pod(position, |pod| pod.status.phase = Phase::Pending);
    }
}

fn one_for_each_node() -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

/// One pod, raised from 500m to 2 CPUs on a node with much to spare, and a second node with `free` millicores left.
fn raised_beside_a_node_with(free: u32, second_node: Value) -> Cluster {
    let mut web = Cluster::new("app 500m", 1);
    web.add_node("node", "64", json!({}));
    web.add_node("second", "4", second_node);
    web.occupy("second", &format!("{}m", 4000 - free));
    web.set_policy(fixed("app 2", json!({})));
    web.wait(Span::minutes(10));
    web
}

#[test]
fn an_increase_is_reverted_only_if_an_allowed_node_has_room_for_the_old_size_and_none_for_the_new() {
    let on_second = json!({"nodeSelector": {"kubernetes.io/hostname": "second"}});
    for (free, second_node, rules, expected) in [
        (100, json!({}), one_for_each_node(), "app 2"),
        (1000, json!({}), one_for_each_node(), "app 500m"),
        (1000, json!({"spec": {"unschedulable": true}}), one_for_each_node(), "app 2"),
        (1000, json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}), one_for_each_node(), "app 2"),
        // The first node has room, so something else keeps the pod off it, such as a volume's zone.
        (1000, json!({}), json!({}), "app 2"),
        (1000, json!({}), on_second.clone(), "app 500m"),
        (100, json!({}), on_second, "app 2"),
    ] {
        let mut web = raised_beside_a_node_with(free, second_node.clone());
        web.add_pending_pod(rules.clone());
        web.wait(Span::minutes(4));
        assert_eq!(web.pods[0].resources.as_deref(), Ok(&pod_resources("app 2")));
        web.wait(Span::minutes(30));
        assert_eq!(web.pods[0].resources.as_deref(), Ok(&pod_resources(expected)), "{free} {second_node} {rules}");
        assert_eq!(web.has_event(Reason::Unschedulable), expected == "app 500m");
    }
}

#[test]
fn a_pod_that_an_unknown_rule_keeps_off_the_roomy_node_goes_back_to_its_declared_request_alone() {
    for (free, expected) in [(1000, "app 500m"), (100, "app 2")] {
        let mut web = raised_beside_a_node_with(free, json!({}));
        web.add_pending_pod(json!({}));
        web.wait(Span::minutes(4));
        web.assert_pods("app 2");
        web.wait(Span::minutes(30));
        assert_eq!(web.pods[1].resources.as_deref(), Ok(&pod_resources(expected)), "{free}");
        assert_eq!(web.pods[0].resources.as_deref(), Ok(&pod_resources("app 2")));
        assert!(!web.has_event(Reason::Unschedulable));
    }
}

#[test]
fn room_for_the_old_size_that_comes_free_later_is_noticed() {
    let mut web = raised_beside_a_node_with(100, json!({}));
    web.add_pending_pod(one_for_each_node());
    web.wait(Span::hours(1));
    web.occupy("second", "3");
    web.now = web.requeue_at.unwrap();
    assert!(web.now - web.pods[1].created < Span::minutes(61));
    web.settle();
    web.assert_pods("app 500m");
}

#[test]
fn a_new_pod_is_sized_for_the_nodes_that_can_take_it_and_a_cordon_rewrites_no_template() {
    let mut web = Cluster::new("app 500m", 1);
    web.add_node("small", "2", json!({}));
    web.set_policy(fixed("app 6", json!({})));
    web.wait(Span::minutes(10));
    web.add_node("node", "64", json!({"spec": {"unschedulable": true}}));
    web.settle();
    web.assert_next_pod("app 2");
    web.assert_pods("app 6");

    web.set_policy(persisted(fixed("app 6", json!({}))));
    web.wait(Span::minutes(10));
    assert_eq!(web.template(), pod_resources("app 6"));
}

#[test]
fn a_windows_pod_is_known_by_its_spec_its_selector_its_affinity_or_its_node() {
    let on_systems = |terms: &[&[&str]]| {
        let term =
            |values| json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "In", "values": values}]});
        let required = json!({"nodeSelectorTerms": terms.iter().map(term).collect::<Value>()});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
    };
    for (rules, expected) in [
        (json!({"os": {"name": "windows"}}), true),
        (json!({"nodeSelector": {"kubernetes.io/os": "windows"}}), true),
        (json!({"nodeSelector": {"node.kubernetes.io/windows-build": "10.0.20348"}}), true),
        (on_systems(&[&["windows"]]), true),
        (on_systems(&[&["windows"], &["linux"]]), false),
        (on_systems(&[&["windows", "linux"]]), false),
        (json!({"nodeSelector": {"kubernetes.io/os": "linux"}}), false),
    ] {
        let pod = Pod::digest(&Meta::default(), &json!({"spec": merged(spec("app"), rules.clone())}));
        assert_eq!(pod.is_windows, expected, "{rules}");
    }

    let mut web = Cluster::new("app 500m", 1);
    web.add_node("node", "64", json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}));
    web.set_policy(fixed("app 200m", json!({})));
    web.wait(Span::hours(1));
    web.assert_pods("app 500m");
    web.assert_next_pod("app 200m");
    assert_eq!(web.condition("ResizeBlocked"), "True ResizeUnsupported");
}

#[test]
fn an_only_pod_that_never_starts_holds_new_pods_back_for_one_observation() {
    let mut web = Cluster::new("app 100m", 1);
    web.fail_to_start(0);
    web.set_policy(fixed("app 200m", json!({})));
    web.wait(Span::minutes(4));
    web.assert_next_pod("app 100m");
    assert_eq!(web.condition("ResizeBlocked"), "False PodNotReady");

    web.wait(Span::minutes(1));
    web.assert_next_pod("app 200m");
    assert_eq!((web.resizes().count(), web.condition("ResizeBlocked").as_str()), (0, "False AwaitingNewPod"));

    web.edit_pod(0, |pod| pod.status.phase = Phase::Running);
    web.set_ready(0, true);
    web.wait(Span::minutes(10));
    web.assert_pods("app 200m");
    assert_eq!(web.condition("ResizeBlocked"), "False ResizeUnchanged");
}

#[test]
fn a_pod_that_never_starts_does_not_stall_a_canary_that_needs_it() {
    let mut web = Cluster::new("app 100m", 3);
    web.fail_to_start(0);
    web.set_policy(fixed("app 200m", json!({"pacing": {"canaryPercent": 90}})));
    web.wait(Span::minutes(11));
    assert!(web.has_event(Reason::Promoted));
    assert_eq!((web.count_with("app 200m"), web.condition("ResizeBlocked").as_str()), (2, "False PodFailing"));
}

#[test]
fn a_canary_that_was_never_ready_holds_new_pods_back_for_one_observation_and_gives_way_to_a_ready_pod() {
    let mut web = Cluster::new("app 100m", 3);
    (0..3).for_each(|position| web.set_ready(position, false));
    web.set_policy(fixed("app 200m", json!({})));
    web.wait(Span::minutes(4));
    web.assert_next_pod("app 100m");
    assert_eq!(web.condition("ResizeBlocked"), "False PodNotReady");
    web.wait(Span::hours(1));
    web.assert_next_pod("app 200m");
    assert_eq!(web.count_with("app 200m"), 1);

    web.set_ready(2, true);
    web.wait(Span::minutes(10));
    web.assert_pods("app 200m");
}
