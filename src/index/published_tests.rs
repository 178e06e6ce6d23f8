//! What is published for the webhook must size a pod exactly as the cluster's state would, after any change.

use rand::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Index, Origin};
use crate::base::schedule::Time;
use crate::fixtures::{pod_resources, spec};
use crate::model::cluster_state::ClusterState;
use crate::model::features::Features;
use crate::model::meta::{BuiltIn, Meta};
use crate::model::spec::PodTemplate;
use crate::model::watched_kind::{WatchHealth, WatchedKind};
use crate::plan::admission::new_pod::Arrival;
use crate::plan::admission::{NotSized, admit};

const DECLARED: &str = "app 200m/4 256Mi";

fn owned_by(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}])
}

/// One of a few objects of each kind that bears on a new pod, with its name.
fn any_object(random: &mut StdRng) -> (WatchedKind, String, Value) {
    let (number, cores) = (random.random_range(0..2), random.random_range(1..9).to_string());
    let (deployment, replica_set) = (format!("web{number}"), format!("set{}", random.random_range(0..3)));
    let controller = json!({"replicas": random.random_range(0..4), "template": {"spec": spec(DECLARED)}});
    let (kind, name, object) = match random.random_range(0..24) {
        0 => {
            let mode = if random.random_ratio(1, 5) { "recommend" } else { "auto" };
            (WatchedKind::Namespaces, "shop".into(), json!({"metadata": {"labels": {"podfit.dev/mode": mode}}}))
        }
        1 => (WatchedKind::Nodes, "node".into(), json!({"status": {"allocatable": {"cpu": cores, "memory": "8Gi"}}})),
        2 | 3 => {
            let (hard, used) =
                (json!({"requests.cpu": "8"}), json!({"requests.cpu": random.random_range(0..5).to_string()}));
            (WatchedKind::Quotas, format!("quota{number}"), json!({"status": {"hard": hard, "used": used}}))
        }
        4 => {
            let limits = json!([{"type": "Container", "max": {"cpu": "8"}, "min": {"cpu": format!("{cores}00m")}}]);
            (WatchedKind::LimitRanges, "range".into(), json!({"spec": {"limits": limits}}))
        }
        5 | 6 => {
            let kind = if random.random() { WatchedKind::Policies } else { WatchedKind::ClusterPolicies };
            let target = random.random::<bool>().then(|| json!({"kind": "Deployment", "name": deployment}));
            let boost = random.random::<bool>().then(|| json!({"factor": 2}));
            (
                kind,
                "policy".into(),
                json!({"spec": {"target": target, "startupBoost": boost, "cpu": {"maxLimit": cores}}}),
            )
        }
        7 => {
            let metric = json!({"resource": {"name": "cpu", "target": {"averageUtilization": 50}}});
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment});
            (WatchedKind::Hpas, "hpa".into(), json!({"spec": {"scaleTargetRef": target, "metrics": [metric]}}))
        }
        8..11 => {
            let annotations = json!({"podfit.dev/skip": random.random_ratio(1, 6).to_string()});
            let object = json!({"metadata": {"annotations": annotations}, "spec": controller});
            (WatchedKind::Controllers(BuiltIn::Deployment), deployment, object)
        }
        11..14 => {
            let owners = random.random_ratio(4, 5).then(|| owned_by("Deployment", &deployment));
            let object = json!({"metadata": {"ownerReferences": owners}, "spec": controller});
            (WatchedKind::Controllers(BuiltIn::ReplicaSet), replica_set, object)
        }
        14..18 => {
            let (kind, uid) =
                if random.random_ratio(3, 4) { ("deployment", deployment) } else { ("replicaset", replica_set) };
            let status = json!({"size": {"containers": {"app": {"cpu": {"request": format!("{cores}50m")}}}}});
            let object = json!({"spec": {"workload": {"uid": uid}}, "status": status});
            (WatchedKind::WorkloadSizes, format!("{kind}-{uid}"), object)
        }
        _ => {
            let owners = if random.random_ratio(1, 4) {
                owned_by("DaemonSet", "agent")
            } else {
                owned_by("ReplicaSet", &replica_set)
            };
            let mut pod = spec(&format!("app {cores}00m 64Mi"));
            pod["nodeName"] = "node".into();
            let object = json!({"metadata": {"ownerReferences": owners}, "spec": pod});
            (WatchedKind::Pods, format!("pod{}", random.random_range(0..8)), object)
        }
    };
    (kind, name, object)
}

#[test]
fn after_any_change_a_pod_gets_the_same_from_what_is_published_as_from_the_cluster() {
    let features = Features { minor: 34, has_resize_subresource: true };
    let (mut random, index) =
        (StdRng::seed_from_u64(1), Index::sparing(ClusterState { features, ..Default::default() }));
    for kind in WatchedKind::standard() {
        index.set_health(&kind, WatchHealth::Synced);
    }
    let pod = PodTemplate { resources: pod_resources(DECLARED), ..PodTemplate::default() };
    let (mut sized, mut sizes) = (0, std::collections::HashSet::new());
    for step in 0..4000 {
        let (kind, name, mut object) = any_object(&mut random);
        let is_cluster_wide =
            matches!(kind, WatchedKind::Namespaces | WatchedKind::Nodes | WatchedKind::ClusterPolicies);
        let namespace = if is_cluster_wide { "" } else { "shop" };
        json_patch::merge(&mut object, &json!({"metadata": {"namespace": namespace, "name": name, "uid": name}}));
        if random.random_ratio(1, 6) && kind != WatchedKind::Namespaces {
            index.delete(&kind, &object);
        } else {
            index.apply(&kind, &object, Origin::Watch);
        }

        for replica_set in ["set0", "set1", "set2"] {
            let meta = Meta::deserialize(json!({"ownerReferences": owned_by("ReplicaSet", replica_set)})).unwrap();
            let arrival = Arrival { namespace: "shop", meta: &meta, pod: &pod, is_windows: false };
            let Some(published) = index.published().admit(&arrival, Time(0)) else { continue };
            if let Ok(admitted) = &published {
                sized += 1;
                sizes.insert(admitted.resources.requests().cpu);
            }
            let direct = admit(&index.cluster(), &arrival, &[], Time(0));
            assert_eq!(published.map_err(NotSized::Skipped), direct, "{replica_set} at step {step}, after {object}");
        }
    }
    assert!(sized > 2000 && sizes.len() > 30, "{sized} pods got {} sizes", sizes.len());
}
