//! Many workloads under one set of cluster-wide caps.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::cluster::{CAPS, Cluster, NAMESPACE};
use super::fixed;
use crate::base::resources::PerResource;
use crate::base::schedule::Span;
use crate::fixtures::{quantity, spec};
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::BuiltIn;
use crate::model::watched_kind::WatchedKind;
use crate::model::workload_size::workload_size_name;
use crate::plan::actions::Action;
use crate::plan::cluster_limits::{Caps, ClusterLimits};
use crate::plan::observed::WorkloadState;
use crate::plan::reconcile::reconcile;

const WORKLOADS: usize = 3000;

fn pod(name: &str, spec_size: &str, actual_size: &str, annotations: &Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": name, "controller": true});
    json!({
        "metadata": {"uid": format!("{name}-0"), "ownerReferences": [owner], "annotations": annotations},
        "spec": super::merged(spec(spec_size), json!({"nodeName": "node"})),
        "status": {"phase": "Running", "containerStatuses": spec(actual_size)["containers"]},
    })
}

/// A new podfit process looks at every workload once. Returns the annotations of the pods that it resized.
fn look_at_all(cluster: &mut Cluster, caps: Caps) -> HashMap<String, Value> {
    let (mut limits, mut resized) = (ClusterLimits::new(caps, &cluster.state, cluster.now), HashMap::new());
    for name in (0..WORKLOADS).map(|number| format!("w{number}")) {
        let key = WorkloadKey { namespace: NAMESPACE.into(), uid: name.as_str().into() };
        let plan =
            reconcile(&cluster.state, &key, &mut WorkloadState::default(), &mut limits, cluster.now).unwrap().unwrap();
        if let Some(save) = plan.save {
            cluster.put(
                &WatchedKind::WorkloadSizes,
                &workload_size_name(&plan.workload),
                json!({"spec": {"workload": {"uid": name}}, "status": save.status}),
            );
        }
        for action in plan.actions {
            let Action::Resize(resize) = action else { panic!("{action:?}") };
            let annotations = json!(resize.annotations.into_iter().collect::<HashMap<_, _>>());
            cluster.put(&WatchedKind::Pods, &name, pod(&name, "app 130m", "app 100m", &annotations));
            resized.insert(name.clone(), annotations);
        }
        limits.settle(&key);
    }
    resized
}

#[test]
fn the_caps_hold_across_a_restart_when_three_thousand_deployments_are_all_wrong() {
    let mut cluster = Cluster::new("app", 0);
    cluster.set_node("1000", "1Ti");
    cluster.set_policy(fixed("app 130m", json!({})));
    for number in 0..WORKLOADS {
        let (name, is_paused, is_rolling) = (format!("w{number}"), number % 3 == 1, number % 3 == 2);
        let deployment = json!({
            "metadata": {"uid": name},
            "spec": {"paused": is_paused, "template": {"spec": spec("app 100m")}},
            "status": {"replicas": 1, "updatedReplicas": u8::from(!is_rolling)},
        });
        cluster.put(&WatchedKind::Controllers(BuiltIn::Deployment), &name, deployment);
        cluster.put(&WatchedKind::Pods, &name, pod(&name, "app 100m", "app 100m", &Value::Null));
    }
    let caps = Caps { added_per_minute: PerResource { cpu: quantity("2100m"), memory: quantity("1Gi") }, ..CAPS };

    let first = look_at_all(&mut cluster, caps);
    assert_eq!(first.len(), 50);
    assert!(first.keys().all(|name| name[1..].parse::<usize>().unwrap() % 3 == 0), "{:?}", first.keys());

    // The kubelet confirms all but ten. That frees forty slots, but this minute has CPU left for only twenty.
    for (name, annotations) in first.iter().skip(10) {
        cluster.put(&WatchedKind::Pods, name, pod(name, "app 130m", "app 130m", annotations));
    }
    assert_eq!(look_at_all(&mut cluster, caps).len(), 20);
    cluster.now = cluster.now + Span::minutes(1);
    assert_eq!(look_at_all(&mut cluster, caps).len(), 20);
}
