//! Each rule that `--nodes` honours, on a few nodes of 4 cores and 16Gi. The real scheduler checks whole clusters, in
//! tests/cluster/cli/nodes.rs.

use serde_json::{Value, json};

use super::*;
use crate::model::node::Room;

const PRICES: Prices = Prices { core_month: 20.0, gib_month: 5.0 };

#[derive(Default)]
struct Cluster {
    objects: Vec<(&'static str, Value)>,
    sizes: HashMap<Uid, PodSizes>,
}

fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

impl Cluster {
    fn of(nodes: &[&str]) -> Self {
        let mut cluster = Self::default();
        nodes.iter().for_each(|name| cluster.node(name, json!({})));
        cluster
    }

    fn node(&mut self, name: &str, change: Value) {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
        let status = json!({"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}});
        self.objects.push(("nodes", merged(json!({"metadata": metadata, "status": status}), change)));
    }

    /// `cpu` is the request as declared, and as podfit would have it.
    fn pod(&mut self, name: &str, node: &str, cpu: [&str; 2], change: Value) {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true});
        let metadata = json!({"name": name, "namespace": "shop", "uid": name, "labels": {"app": "web"}, "ownerReferences": [owner]});
        let spec = json!({"nodeName": node, "containers": [{"name": "app"}]});
        self.objects.push(("pods", merged(json!({"metadata": metadata, "spec": spec, "status": {}}), change)));
        let [declared, sized] = cpu.map(|cpu| Room { cpu: cpu.parse().unwrap(), memory: "1Gi".parse().unwrap() });
        self.sizes.insert(name.into(), PodSizes { declared, sized });
    }

    fn report(&self) -> NodeReport {
        let mut inventory = Inventory::default();
        for (_, plural) in Inventory::KINDS {
            self.objects.iter().filter(|(own, _)| *own == plural).for_each(|(_, object)| inventory.add(plural, object));
        }
        inventory.pin_pods_that_share_a_volume();
        NodeReport::at_sizes(&inventory, &self.sizes, None, PRICES)
    }

    /// As declared, and with podfit.
    fn needed(&self) -> [usize; 2] {
        let pools = self.report().pools;
        [pools.iter().map(|pool| pool.needed_as_declared).sum(), pools.iter().map(|pool| pool.needed_with_podfit).sum()]
    }

    /// Two nodes with a pod each, which podfit shrinks so that one node would do.
    fn pair(node_b: Value, pods: Value) -> Self {
        let mut cluster = Self::of(&["a"]);
        cluster.node("b", node_b);
        cluster.pod("one", "a", ["3", "1"], pods.clone());
        cluster.pod("two", "b", ["3", "1"], pods);
        cluster
    }

    fn reasons(&self) -> String {
        self.report().items.iter().filter_map(|node| node.kept_by.clone()).collect::<Vec<_>>().join("; ")
    }
}

#[test]
fn podfit_is_credited_only_with_what_repacking_alone_does_not_free() {
    let mut cluster = Cluster::of(&["a", "b", "c", "empty"]);
    for node in ["a", "b", "c"] {
        cluster.pod(node, node, ["3", "1"], json!({}));
    }
    let pool = &cluster.report().pools[0];
    assert_eq!((pool.nodes, pool.needed_as_declared, pool.needed_with_podfit, pool.freed), (4, 3, 1, 2));
    assert_eq!((pool.monthly_saving, pool.binds.as_deref(), pool.requested_share), (320.0, Some("cpu"), Some(0.75)));
}

#[test]
fn nodes_that_have_gone_already_are_credited_and_a_raise_is_charged() {
    let mut shrunk = Cluster::of(&["a"]);
    ["one", "two", "three"].iter().for_each(|name| shrunk.pod(name, "a", ["3", "1"], json!({})));
    assert_eq!(shrunk.needed(), [3, 1]);

    let mut grown = Cluster::of(&["a"]);
    ["one", "two"].iter().for_each(|name| grown.pod(name, "a", ["1", "3"], json!({})));
    assert_eq!((grown.needed(), grown.report().items[0].outgrown_by.len()), ([1, 2], 1));
}

#[test]
fn a_daemon_set_takes_room_on_every_node_and_keeps_none() {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "agent", "controller": true});
    for (cpu, needed) in [("1", 1), ("2500m", 2)] {
        let mut cluster = Cluster::pair(json!({}), json!({}));
        for node in ["a", "b"] {
            cluster.pod(node, node, [cpu; 2], json!({"metadata": {"ownerReferences": [owner]}}));
        }
        assert_eq!(cluster.needed()[1], needed);
    }
}

#[test]
fn pod_counts_and_devices_bind_like_cpu() {
    let mut cluster = Cluster::default();
    for node in ["a", "b"] {
        cluster.node(node, json!({"status": {"allocatable": {"pods": "1"}}}));
        cluster.pod(node, node, ["3", "1"], json!({}));
    }
    assert_eq!((cluster.needed(), cluster.report().pools[0].binds.as_deref()), ([2, 2], Some("pods")));

    let mut cluster = Cluster::default();
    let gpu = json!({"containers": [{"name": "app", "resources": {"requests": {"nvidia.com/gpu": "1"}}}]});
    for node in ["a", "b"] {
        cluster.node(node, json!({"status": {"allocatable": {"nvidia.com/gpu": "1"}}}));
        cluster.pod(node, node, ["3", "1"], json!({"spec": gpu}));
    }
    assert!(cluster.reasons().contains("for lack of nvidia.com/gpu"), "{}", cluster.reasons());
}

#[test]
fn a_pod_moves_only_where_its_selector_and_the_taints_allow() {
    let taint = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    for (tolerations, needed) in [(json!([]), 2), (json!([{"key": "gpu", "operator": "Exists"}]), 1)] {
        let mut cluster = Cluster::of(&["a"]);
        cluster.node("b", taint.clone());
        cluster.pod("one", "a", ["3", "1"], json!({"spec": {"tolerations": tolerations}}));
        let on_b = json!({"nodeSelector": {"kubernetes.io/hostname": "b"}, "tolerations": [{"operator": "Exists"}]});
        cluster.pod("two", "b", ["3", "1"], json!({"spec": on_b}));
        assert_eq!(cluster.needed()[1], needed);
    }
}

#[test]
fn anti_affinity_keeps_pods_apart_whichever_of_them_has_it() {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}});
    let avoiding = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let mut cluster = Cluster::of(&["a", "b"]);
    cluster.pod("one", "a", ["3", "1"], json!({"spec": avoiding, "metadata": {"labels": {"app": "other"}}}));
    cluster.pod("two", "b", ["3", "1"], json!({}));
    assert_eq!(cluster.reasons().matches("anti-affinity keeps pod shop/").count(), 2);
}

#[test]
fn a_volume_keeps_its_pod_in_its_zone_and_counts_against_the_attachments() {
    let zone = |name: &str| json!({"topology.kubernetes.io/zone": name});
    let in_zone =
        json!({"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["y"]}]});
    let by_affinity = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}}}});
    let by_label = json!({"metadata": {"labels": zone("y__z")}});
    let by_driver = json!({"spec": {"csi": {"driver": "ebs"}}});
    for (volume, zone_of_a, attachments, needed) in [
        (&by_affinity, "x", 9, 2),
        (&by_affinity, "y", 9, 1),
        (&by_label, "x", 9, 2),
        (&by_label, "z", 9, 1),
        (&by_driver, "x", 0, 2),
        (&by_driver, "x", 1, 1),
    ] {
        let mut cluster = Cluster::default();
        cluster.node("a", json!({"metadata": {"labels": zone(zone_of_a)}}));
        cluster.node("b", json!({"metadata": {"labels": zone("y")}}));
        cluster.pod("one", "a", ["3", "1"], json!({"metadata": {"ownerReferences": null}}));
        let mount = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
        cluster.pod("two", "b", ["3", "1"], json!({"spec": {"volumes": [mount]}}));
        let drivers = json!({"drivers": [{"name": "ebs", "allocatable": {"count": attachments}}]});
        let claim = json!({"metadata": {"name": "data", "namespace": "shop"}, "spec": {"volumeName": "disk"}});
        cluster.objects.extend([
            ("csinodes", json!({"metadata": {"name": "a"}, "spec": drivers})),
            ("persistentvolumes", merged(json!({"metadata": {"name": "disk"}}), volume.clone())),
            ("persistentvolumeclaims", claim),
        ]);
        assert_eq!(cluster.needed()[1], needed, "{volume} {zone_of_a} {attachments}");
    }
}

#[test]
fn a_rule_that_is_not_modelled_pins_its_node_and_is_named() {
    assert_eq!(Cluster::pair(json!({}), json!({})).needed(), [2, 1]);
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}});
    for (change, why) in [
        (json!({"metadata": {"ownerReferences": null}}), "has no controller"),
        (json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}), "not to be disrupted"),
        (json!({"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}}), "names its node"),
        (json!({"spec": {"affinity": affinity}}), "required pod affinity"),
        (json!({"spec": {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}}), "topology spread"),
        (json!({"spec": {"containers": [{"name": "app", "ports": [{"hostPort": 80}]}]}}), "host port"),
        (json!({"spec": {"volumes": [{"hostPath": {}}]}}), "hostPath"),
        (json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "x"}}]}}), "unbound"),
        (json!({"spec": {"resourceClaims": [{}]}}), "resource claim"),
        (json!({"spec": {"schedulerName": "volcano"}}), "another scheduler"),
    ] {
        let reasons = Cluster::pair(json!({}), change).reasons();
        assert_eq!(reasons.matches(why).count(), 2, "{reasons}");
    }
    let mut budgeted = Cluster::pair(json!({}), json!({}));
    let budget = json!({"metadata": {"name": "all", "namespace": "shop"}, "spec": {"selector": {}}});
    budgeted.objects.push(("poddisruptionbudgets", budget));
    assert_eq!(budgeted.reasons().matches("PodDisruptionBudget").count(), 2);

    let control_plane = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    assert_eq!(Cluster::pair(control_plane, json!({})).reasons(), "it is part of the control plane");
}

#[test]
fn a_packing_that_the_scheduler_would_not_find_does_not_count() {
    // Tightly packed, the small pods share one node and the large pod gets the other. Spread out, they block both.
    let mut cluster = Cluster::of(&["a", "b", "c", "d", "e"]);
    for node in ["a", "b"] {
        cluster.pod(node, node, ["100m"; 2], json!({"metadata": {"ownerReferences": null}}));
    }
    cluster.pod("c", "c", ["1500m"; 2], json!({}));
    cluster.pod("d", "d", ["1500m"; 2], json!({}));
    cluster.pod("large", "e", ["3"; 2], json!({}));
    assert_eq!(cluster.needed(), [3, 3]);
    assert!(cluster.reasons().ends_with("might leave no room for pod shop/large"), "{}", cluster.reasons());
}

#[test]
fn room_is_kept_for_a_pod_whose_zone_the_default_spreading_would_fill() {
    // By resources, web-2 would go to the large node. If that has a fellow replica, it takes the room that db needs.
    for (controller_of_web_1, needed) in [("other", 2), ("web", 3)] {
        let mut cluster = Cluster::default();
        for (name, zone, cpu, stays) in
            [("large", "x", "16", true), ("small", "y", "4", true), ("c", "x", "4", false), ("d", "y", "64", false)]
        {
            let annotations = json!({"karpenter.sh/do-not-disrupt": stays.to_string()});
            let metadata = json!({"labels": {"topology.kubernetes.io/zone": zone}, "annotations": annotations});
            cluster.node(name, json!({"metadata": metadata, "status": {"allocatable": {"cpu": cpu}}}));
        }
        let owned_by = |uid: &str| {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": uid, "uid": uid, "controller": true});
            json!({"metadata": {"ownerReferences": [owner]}})
        };
        cluster.pod("web-1", "large", ["1500m"; 2], owned_by(controller_of_web_1));
        cluster.pod("web-2", "c", ["1500m"; 2], owned_by("web"));
        let in_zone = json!({"spec": {"nodeSelector": {"topology.kubernetes.io/zone": "y"}}});
        cluster.pod("db", "d", ["3"; 2], merged(owned_by("db"), in_zone));
        assert_eq!(cluster.needed(), [needed; 2], "{}", cluster.reasons());
    }
}
