//! `report --nodes` against the real scheduler. Each generated cluster is scheduled as declared. Then the nodes that the
//! report lets go are removed, every pod gets the report's size, and the scheduler must place all that lost their node,
//! with no hint of where.
//!
//! The nodes have no kubelet, and the test stands in for the workload controllers. `make test-pages` runs it, and
//! `PODFIT_TEST_SEEDS=1..50` picks other clusters.

use std::collections::HashMap;
use std::{env, fs};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::support::prelude::*;

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const POOL: &str = "karpenter.sh/nodepool";
const ZONES: [&str; 2] = ["a", "b"];

struct Generated<'a> {
    ns: &'a Namespace,
    rng: StdRng,
    nodes: Vec<String>,
    policies: Vec<Value>,
    /// As they were submitted, by name.
    pods: HashMap<String, Value>,
}

impl Generated<'_> {
    fn add_pool(&mut self, pool: &str, count: usize, allocatable: Value, taints: Value) {
        for number in 0..count {
            let name = format!("{}-{pool}-{number}", self.ns.name);
            let labels = json!({HOST: name, POOL: pool, ZONE: ZONES[number % 2]});
            let status = json!({"allocatable": allocatable, "capacity": allocatable});
            let node =
                api::post("/api/v1/nodes", &json!({"metadata": {"name": name, "labels": labels}, "status": status}));
            // The API server taints a new node as not ready.
            Object::of(&node.unwrap()).merge(json!({"spec": {"taints": taints}}));
            self.nodes.push(name);
        }
    }

    /// Adds a workload with a policy that gives it `sized`, and returns a pod of it.
    fn add_workload(&mut self, kind: &str, name: &str, spec: Value, sized: &str) -> Value {
        let owner = self.ns.apply(workload(kind, name, 1, spec.clone()));
        let policy = policy("SizingPolicy", name, with(fixed(sized), json!({"target": {"name": name}})));
        self.policies.push(with(policy, json!({"apiVersion": "podfit.dev/v1alpha1"})));
        owner.owning(json!({"kind": "Pod", "metadata": {"labels": {"app": name}}, "spec": spec}))
    }

    fn submit(&mut self, name: String, pod: &Value) {
        let pod = with(pod.clone(), json!({"apiVersion": "v1", "metadata": {"name": name}}));
        api::post(&api::collection("Pod", &self.ns.name), &pod).unwrap();
        self.pods.insert(name, pod);
    }

    fn add_daemon_set(&mut self) {
        let spec = with(running("300m 512Mi"), json!({"tolerations": [{"operator": "Exists"}]}));
        let pod = self.add_workload("DaemonSet", "agent", spec, "200m 256Mi");
        for node in self.nodes.clone() {
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
            self.submit(format!("agent-{node}"), &with(pod.clone(), json!({"spec": {"affinity": affinity}})));
        }
    }

    /// A claim that is bound to a volume in one zone.
    fn add_volume(&mut self, claim: &str) -> Value {
        let (name, zone) = (format!("{}-{claim}", self.ns.name), ZONES.choose(&mut self.rng));
        let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        let volume = json!({
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "disk.example.com", "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        api::post("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": volume})).unwrap();
        let spec = json!({"volumeName": name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let metadata = json!({"name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        let claims = format!("/api/v1/namespaces/{}/persistentvolumeclaims", self.ns.name);
        api::post(&claims, &json!({"metadata": metadata, "spec": spec})).unwrap();
        json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}})
    }

    /// Returns the millicores that its pods declare.
    fn add_application(&mut self, name: &str) -> u32 {
        let millicores = *[100, 250, 250, 500, 500, 1000, 1000, 2500].choose(&mut self.rng).unwrap();
        let mebibytes = *[256, 512, 1024, 1024, 2048, 4096, 8192].choose(&mut self.rng).unwrap();
        let [cpu, memory] = [millicores, mebibytes].map(|amount: u32| amount * self.rng.random_range(20..=115) / 100);
        let required = |terms: Value| json!({"requiredDuringSchedulingIgnoredDuringExecution": terms});
        let own = json!({"matchLabels": {"app": name}});
        let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]});
        let spread =
            json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own});
        let rule = self.rng.random_range(0..24);
        let rules = match rule {
            0 | 1 => json!({"nodeSelector": {POOL: "large"}}),
            2 | 3 => json!({"affinity": {"nodeAffinity": required(json!({"nodeSelectorTerms": [in_zone]}))}}),
            4..=6 => {
                json!({"affinity": {"podAntiAffinity": required(json!([{"topologyKey": HOST, "labelSelector": own}]))}})
            }
            7 | 8 => json!({"tolerations": [{"key": "batch", "operator": "Exists"}]}),
            9 => json!({"tolerations": [{"key": "batch", "operator": "Exists"}], "nodeSelector": {POOL: "batch"}}),
            10 => json!({"topologySpreadConstraints": [spread]}),
            _ => json!({}),
        };
        let spec = with(running(&format!("{millicores}m {mebibytes}Mi")), rules);
        let pod = self.add_workload("ReplicaSet", name, spec, &format!("{cpu}m {memory}Mi"));
        let replicas = if rule == 10 { 2 } else { self.rng.random_range(1..=5) };
        for name in (0..replicas).map(|replica| format!("{name}-{replica}")) {
            let volume = if matches!(rule, 11 | 12) { self.add_volume(&name) } else { json!({}) };
            self.submit(name, &with(pod.clone(), volume));
        }
        replicas * millicores
    }

    /// Once the scheduler has given its verdict on every pod.
    fn await_verdicts(&self) -> Vec<Value> {
        let has_verdict = |pod: &Value| condition(&pod["status"], "PodScheduled").is_object();
        within(PATIENCE, "every pod has been tried", || {
            Some(self.ns.list("Pod")).filter(|pods| pods.iter().all(has_verdict)).ok_or("some have not".into())
        })
    }

    fn delete_pod(&self, name: &str) {
        api::delete(&format!("{}/{name}", api::collection("Pod", &self.ns.name)));
    }

    /// The scheduler hears of nodes in order, so once it knows of a new label, it knows of every change before that.
    fn await_scheduler(&mut self, node: &str) {
        let mark = json!({"seen": lab::unique("mark")});
        api::patch(&format!("/api/v1/nodes/{node}"), api::MERGE, &json!({"metadata": {"labels": mark}})).unwrap();
        let spec = with(running("- -"), json!({"nodeSelector": mark, "tolerations": [{"operator": "Exists"}]}));
        let probe = Object::of(&api::post(&api::collection("Pod", &self.ns.name), &pod(spec)).unwrap());
        until("the scheduler has seen the nodes", || probe.read()["spec"]["nodeName"] == node);
        probe.delete();
    }
}

impl Drop for Generated<'_> {
    fn drop(&mut self) {
        self.nodes.iter().for_each(|node| api::delete(&format!("/api/v1/nodes/{node}")));
    }
}

fn generate(ns: &Namespace, seed: u64) -> Generated<'_> {
    let rng = StdRng::seed_from_u64(seed);
    let mut cluster = Generated { ns, rng, nodes: Vec::new(), policies: Vec::new(), pods: HashMap::new() };
    let (small, large) = (cluster.rng.random_range(4..=9), cluster.rng.random_range(2..=4));
    let most_pods = ["12", "110"].choose(&mut cluster.rng).unwrap();
    cluster.add_pool("small", small, json!({"cpu": "4", "memory": "16Gi", "pods": most_pods}), json!([]));
    cluster.add_pool("large", large, json!({"cpu": "8", "memory": "24Gi", "pods": "110"}), json!([]));
    let taints = json!([{"key": "batch", "effect": "NoSchedule"}]);
    cluster.add_pool("batch", 2, json!({"cpu": "4", "memory": "16Gi", "pods": "110"}), taints);
    cluster.await_scheduler(&cluster.nodes.last().unwrap().clone());
    cluster.add_daemon_set();
    let (mut millicores, mut number) = (0, 0);
    while millicores < 2800 * (small + 2 * large) as u32 {
        number += 1;
        millicores += cluster.add_application(&format!("app{number}"));
    }
    for pod in cluster.await_verdicts().iter().filter(|pod| pod["spec"]["nodeName"].is_null()) {
        cluster.delete_pod(text(&pod["metadata"]["name"]));
    }
    cluster
}

/// Returns the report's pools.
fn shrink(cluster: &mut Generated<'_>, seed: u64) -> Vec<Value> {
    let (ns, file) = (cluster.ns, lab::dir().join(lab::unique("policies")));
    fs::write(&file, json!({"kind": "List", "items": cluster.policies}).to_string()).unwrap();
    let report = ns.run(&format!("report --nodes --no-prometheus --policy {} -o json", file.display())).json();
    let (nodes, pools) =
        (items(&report["clusters"][0]["nodes"]["items"]), items(&report["clusters"][0]["nodes"]["pools"]));
    let (kept, gone): (Vec<&Value>, Vec<&Value>) = nodes.iter().partition(|node| node["keptBy"].is_string());
    assert_eq!(pools.iter().map(|pool| pool["neededWithPodfit"].as_u64().unwrap()).sum::<u64>(), kept.len() as u64);
    let size_of = |pod: &Value| {
        let item =
            items(&report["items"]).iter().find(|item| item["workload"]["name"] == pod["metadata"]["labels"]["app"]);
        let sizes = &item.unwrap()["containers"][0];
        json!({"requests": {"cpu": sizes["cpu"]["target"], "memory": sizes["memory"]["target"]}})
    };

    let mut replacements = Vec::new();
    for pod in ns.list("Pod") {
        let (name, node) = (text(&pod["metadata"]["name"]), &pod["spec"]["nodeName"]);
        let has_outgrown = |own: &Value| items(&own["outgrownBy"]).contains(&json!(format!("{}/{name}", ns.name)));
        if kept.iter().any(|kept| kept["name"] == *node && !has_outgrown(kept)) {
            let resized = json!({"spec": {"containers": [{"name": "app", "resources": size_of(&pod)}]}});
            api::patch(&format!("{}/{name}/resize", api::collection("Pod", &ns.name)), api::STRATEGIC, &resized)
                .unwrap();
            continue;
        }
        cluster.delete_pod(name);
        if !name.starts_with("agent-") || kept.iter().any(|kept| kept["name"] == *node) {
            let mut replacement = cluster.pods[name].clone();
            replacement["spec"]["containers"][0]["resources"] = size_of(&pod);
            replacements.push((format!("{name}-again"), replacement));
        }
    }
    gone.iter().for_each(|node| api::delete(&format!("/api/v1/nodes/{}", text(&node["name"]))));
    cluster.await_scheduler(text(&kept.iter().find(|node| node["pool"] != "small").unwrap()["name"]));
    replacements.shuffle(&mut cluster.rng);
    // The largest pods last is the hardest order for a scheduler that spreads.
    if seed.is_multiple_of(2) {
        replacements.sort_by_key(|(_, pod)| millicores(pod, "app"));
    }
    let moved = replacements.len();
    replacements.into_iter().for_each(|(name, pod)| cluster.submit(name, &pod));

    let pending = cluster.await_verdicts().into_iter().filter(|pod| pod["spec"]["nodeName"].is_null());
    let pending: Vec<Value> =
        pending.map(|pod| json!([pod["metadata"]["name"], pod["status"]["conditions"]])).collect();
    assert!(pending.is_empty(), "seed {seed}: {pending:#?} {:#}", report["clusters"][0]["nodes"]);
    println!("seed {seed}: {} of {} nodes went, and {moved} pods moved: {}", gone.len(), nodes.len(), json!(pools));
    pools.to_vec()
}

#[test]
#[ignore = "needs a cluster with a scheduler and no node: run `make test-pages`"]
fn the_scheduler_places_every_pod_on_the_nodes_that_stay() {
    let seeds = env::var("PODFIT_TEST_SEEDS").unwrap_or("1..5".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut nodes, mut freed) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let ns = Podfit::shared().namespace(None);
        for pool in shrink(&mut generate(&ns, seed), seed) {
            nodes += pool["nodes"].as_i64().unwrap();
            freed += pool["freed"].as_i64().unwrap();
        }
    }
    println!("podfit freed {freed} of {nodes} nodes");
    assert!(freed * 10 >= nodes, "requests fell by about a third, and only {freed} of {nodes} nodes were freed");
}
