use serde_json::{Value, json};

use super::*;
use crate::fixtures::spec;

fn index() -> Index {
    let (index, allocatable) = (Index::sparing(ClusterState::default()), json!({"cpu": "10", "memory": "1Gi"}));
    index.apply(
        &WatchedKind::Nodes,
        &json!({"metadata": {"name": "n"}, "status": {"allocatable": allocatable}}),
        Origin::List,
    );
    index
}

fn pod(name: &str, version: u32, cpu: u32) -> Value {
    let mut spec = spec(&format!("app {cpu}"));
    spec["nodeName"] = "n".into();
    let metadata = json!({"namespace": "shop", "name": name, "uid": name, "resourceVersion": version.to_string()});
    json!({"metadata": metadata, "spec": spec})
}

fn opt_in(index: &Index) {
    let namespace = json!({"metadata": {"name": "shop", "labels": {"podfit.dev/mode": "auto"}}});
    index.apply(&WatchedKind::Namespaces, &namespace, Origin::Watch);
}

/// The pods that are whole, and the node's free cores.
fn state(index: &Index) -> (usize, i64) {
    let cluster = index.cluster();
    let whole = cluster.namespaces.get("shop").map_or(0, |shop| shop.pods().count());
    (whole, cluster.nodes.free("n").unwrap().cpu.millis() / 1000)
}

#[test]
fn a_pod_in_a_namespace_without_the_label_counts_only_on_its_node() {
    let index = index();
    index.apply(&WatchedKind::Pods, &pod("a", 1, 1), Origin::List);
    index.apply(&WatchedKind::Pods, &pod("a", 2, 3), Origin::Watch);
    assert_eq!((state(&index), index.unfilled()), ((0, 7), vec![]));
    index.delete(&WatchedKind::Pods, &pod("a", 3, 3));
    assert_eq!(state(&index), (0, 10));
    assert!(index.cluster().namespaces.is_empty());
}

#[test]
fn a_namespace_that_opts_in_later_is_filled_in_and_no_deleted_pod_comes_back() {
    let index = index();
    for name in ["listed", "changed", "deleted"] {
        index.apply(&WatchedKind::Pods, &pod(name, 1, 1), Origin::List);
    }
    opt_in(&index);
    assert_eq!(index.unfilled(), [(WatchedKind::Pods, "shop".to_owned())]);
    index.apply(&WatchedKind::Pods, &pod("changed", 2, 4), Origin::Watch);
    index.delete(&WatchedKind::Pods, &pod("deleted", 3, 1));
    let _touches = index.touches();
    for name in ["listed", "changed", "deleted"] {
        index.apply(&WatchedKind::Pods, &pod(name, 1, 1), Origin::Filling);
    }
    assert_eq!((state(&index), index.unfilled()), ((2, 5), vec![]));
    assert!(index.touched.lock().as_ref().unwrap().contains(&Touched::Namespace("shop".into())));
}

#[test]
fn a_record_is_business_even_without_the_label() {
    let index = index();
    index.apply(&WatchedKind::Pods, &pod("a", 1, 1), Origin::List);
    let structure = index.structure();
    index.apply(&WatchedKind::WorkloadSizes, &json!({"metadata": {"namespace": "shop", "name": "r"}}), Origin::Watch);
    assert!(structure.has_changed().unwrap() && !index.unfilled().is_empty());
}

#[test]
fn a_list_removes_what_it_does_not_include_and_is_believed_after_a_restore() {
    for is_opted_in in [false, true] {
        let index = index();
        is_opted_in.then(|| opt_in(&index));
        index.apply(&WatchedKind::Pods, &pod("kept", 8, 1), Origin::List);
        index.apply(&WatchedKind::Pods, &pod("gone", 9, 1), Origin::List);
        index.begin_list(&WatchedKind::Pods);
        index.apply(&WatchedKind::Pods, &pod("kept", 2, 3), Origin::List);
        index.end_list(&WatchedKind::Pods);
        assert_eq!(state(&index), (is_opted_in.into(), 7));
    }
}
