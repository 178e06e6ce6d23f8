//! An upgrade from the first release, at every moment of a run that was recorded on a real cluster.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::cluster::{Cluster, SharedCluster};
use super::log::Actor;
use super::objects::{Object, items, name, text, time, uid};
use super::referee::Referee;
use super::user;
use super::world::World;
use crate::api::annotation::{Annotation, Declared, Marker, Resized};
use crate::api::workload_size::Status;
use crate::base::schedule::Span;
use crate::clock;
use crate::recommend::LearnedUsage;

/// Every version of every object, in the order of their writing.
fn recording() -> Vec<Value> {
    let lines = include_str!("../../tests/recorded/first-release.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn what_the_first_release_wrote_opens_whole_in_every_phase() {
    fn assert_opens_whole<T: Annotation>(object: &Value) {
        let Some(stored) = object["metadata"]["annotations"][T::KEY].as_str() else { return };
        let rewritten = T::parse(stored).unwrap().text();
        assert_eq!(serde_json::from_str::<Value>(&rewritten).unwrap(), serde_json::from_str::<Value>(stored).unwrap());
    }

    let mut phases = BTreeSet::new();
    for object in recording() {
        assert_opens_whole::<Declared>(&object);
        assert_opens_whole::<Resized>(&object);
        assert_opens_whole::<Marker>(&object);
        if object["kind"] == "WorkloadSize" {
            let status: Status = serde_json::from_value(object["status"].clone()).unwrap();
            assert_eq!(json!(status), object["status"]);
            phases.insert(text(&object["status"]["phase"]).to_owned());
        }
    }
    let all =
        ["Canary", "Disabled", "Learning", "Observing", "Persisting", "Recommended", "Reverting", "Rolling", "Settled"];
    assert_eq!(phases, BTreeSet::from(all.map(String::from)));
}

#[test]
fn a_new_leader_carries_on_wherever_the_first_release_stopped() {
    let recording = recording();
    let last_policy = recording.iter().position(|object| object["kind"] == "SizingPolicy" && name(object) == "cache");
    let mut half_done_persists = 0;
    for stop in last_policy.unwrap()..recording.len() {
        let is_persisting = !recording[stop]["metadata"]["annotations"]["podfit.dev/persisting"].is_null();
        half_done_persists += usize::from(is_persisting);
        if is_persisting || recording[stop]["kind"] == "WorkloadSize" {
            println!("upgrading after line {}", stop + 1);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            runtime.unwrap().block_on(upgrade_after(&recording[..=stop]));
        }
    }
    assert!(half_done_persists >= 6);
}

async fn upgrade_after(written: &[Value]) {
    let saved_at = written.iter().map(|object| time(&object["status"]["savedAt"])).max().unwrap();
    clock::follow_tokio_from(saved_at + Span::seconds(2));
    let cluster = SharedCluster::default();
    load(&mut cluster.lock(), written);
    let pods_before = pod_uids(&cluster.lock());
    let sizes_before = cluster.lock().objects.all("workloadsizes");

    let mut world = World::new(cluster.clone(), Referee::absent(), 0);
    world.start_podfit();
    world.run_for(Span::minutes(15)).await;

    let cluster = cluster.lock();
    assert_eq!(pod_uids(&cluster), pods_before, "a pod was replaced");
    for workload in ["web", "db"] {
        assert_is_settled_and_persisted(&cluster, workload);
    }
    for before in &sizes_before {
        assert_nothing_is_lost(&cluster, before);
    }
}

fn load(cluster: &mut Cluster, written: &[Value]) {
    cluster.minor = 34;
    for object in written {
        let plural = format!("{}s", text(&object["kind"]).to_lowercase()).replace("policys", "policies");
        cluster.import(&plural, object.clone());
    }
    let status =
        json!({"allocatable": {"cpu": "2", "memory": "8Gi"}, "conditions": [{"type": "Ready", "status": "True"}]});
    cluster.create(Actor::Kubelet, "nodes", json!({"metadata": {"name": "node1"}, "status": status}));
    user::set_opted_in(cluster, true);
    user::let_podfit_list_hpas(cluster, true);
}

fn pod_uids(cluster: &Cluster) -> Vec<String> {
    cluster.objects.all("pods").iter().map(|pod| uid(pod).to_owned()).collect()
}

fn assert_is_settled_and_persisted(cluster: &Cluster, workload: &str) {
    let (object, status) = (cluster.objects.workload(workload), &cluster.objects.workload_size(workload)["status"]);
    assert_eq!(status["phase"], "Settled", "{status}");
    assert_eq!(status["declared"]["containers"]["app"]["requests"], json!({"cpu": "100m", "memory": "128Mi"}));
    let pods = cluster.objects.pods_of(workload);
    for spec in pods.iter().map(|pod| &pod["spec"]).chain([&object["spec"]["template"]["spec"]]) {
        let requests = &spec["containers"][0]["resources"]["requests"];
        assert_eq!(*requests, json!({"cpu": "50m", "memory": "64Mi"}), "{}{status}", super::account(cluster, true));
    }
    assert_ne!(object["spec"]["paused"], true);
    assert_ne!(object["spec"]["updateStrategy"]["type"], "OnDelete");
    assert_eq!(object["metadata"]["annotations"]["podfit.dev/persisting"], Value::Null);
}

fn assert_nothing_is_lost(cluster: &Cluster, before: &Object) {
    let (old, new) = (&before["status"], &cluster.objects.get("workloadsizes", name(before)).unwrap()["status"]);
    for kept in ["floors", "setbacks"].into_iter().filter(|field| !old[field].is_null()) {
        assert_eq!(new[kept], old[kept]);
    }
    assert!(items(&new["history"]).starts_with(items(&old["history"])));
    if !old["savings"].is_null() {
        assert_eq!(new["savings"]["since"], old["savings"]["since"]);
    }
    if let Some(usage) = old["usage"].as_str() {
        let checkpoint = cluster.objects.get("usagecheckpoints", name(before)).expect("the usage has a checkpoint");
        assert_eq!(LearnedUsage::decode(text(&checkpoint["spec"]["usage"])), LearnedUsage::decode(usage));
        assert_eq!(new["usage"], Value::Null);
    }
}
