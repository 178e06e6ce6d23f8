//! Whatever the body, a review is refused or allowed, and a patch applies to the pod that it was made for.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{decide, review};
use crate::base::schedule::Time;
use crate::index::{Index, Origin};
use crate::model::cluster_state::ClusterState;
use crate::model::features::Features;
use crate::model::meta::BuiltIn;
use crate::model::watched_kind::{WatchHealth, WatchedKind};

/// The owner of the pod in tests/cluster/reviews/deployment.json, with a fixed size, a boost and constraints.
static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let features = Features { minor: 34, has_resize_subresource: true };
    let index = Index::new(ClusterState { features, ..ClusterState::default() });
    let metadata = json!({"namespace": "shop", "name": "web", "uid": "fbbf8033-d315-4b87-ad54-2d265f23dee3"});
    let containers = json!([{"name": "app", "resources": {"requests": {"cpu": "100m"}}}, {"name": "proxy"}]);
    let fixed = json!([{"container": "app", "cpu": "700m", "memory": "64Mi"}, {"container": "proxy", "cpu": "20m"}]);
    for (watched_kind, spec) in [
        (WatchedKind::Controllers(BuiltIn::ReplicaSet), json!({"template": {"spec": {"containers": containers}}})),
        (WatchedKind::Policies, json!({"source": {"fixed": fixed}, "startupBoost": {"factor": 2}})),
        (WatchedKind::LimitRanges, json!({"limits": [{"type": "Pod", "min": {"memory": "100Mi"}}]})),
    ] {
        index.apply(&watched_kind, &json!({"metadata": metadata, "spec": spec}), Origin::List);
    }
    let namespace = json!({"metadata": {"name": "shop", "labels": {"podfit.dev/mode": "auto"}}});
    index.apply(&WatchedKind::Namespaces, &namespace, Origin::List);
    for watched_kind in WatchedKind::standard() {
        index.set_health(&watched_kind, WatchHealth::Synced);
    }
    index
});

/// Returns whether the pod was patched.
pub fn review(body: &[u8]) -> bool {
    let Ok(request) = review::parse(body) else { return false };
    let patch = decide(&INDEX, &request, &[], Time(0)).ok();
    let reply: Value = serde_json::from_str(&request.allow(patch.as_deref())).unwrap();
    assert_eq!(reply["response"]["allowed"], true);
    // podfit skips what it does not read, so a whole decoding may fail where it did not.
    let (Some(patch), Ok(mut whole)) = (reply["response"]["patch"].as_str(), serde_json::from_slice::<Value>(body))
    else {
        return false;
    };
    let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
    if let Some(pod) = whole.pointer_mut("/request/object") {
        json_patch::patch(pod, &patch).unwrap();
    }
    true
}

#[test]
fn a_list_in_place_of_an_object_gets_no_patch() {
    let recorded: Value = serde_json::from_str(include_str!("../../tests/cluster/reviews/deployment.json")).unwrap();
    assert!(review(recorded.to_string().as_bytes()));
    let pod = &recorded["request"]["object"];
    for (pointer, fields) in [
        ("", json!([pod["metadata"], pod["spec"]])),
        ("/metadata", json!([null, pod["metadata"]["ownerReferences"]])),
        ("/spec", json!([null, pod["spec"]["containers"]])),
        ("/spec/containers/1", json!(["proxy"])),
    ] {
        let mut changed = recorded.clone();
        *changed["request"]["object"].pointer_mut(pointer).unwrap() = fields;
        assert!(!review(changed.to_string().as_bytes()), "{pointer}");
    }
}
