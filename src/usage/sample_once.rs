//! What pods use at this moment, for a command that has no history to go by.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use kube::Config;
use tokio::time::{Instant, sleep, timeout_at};

use super::kubelet::Kubelets;
use super::{Measure, Sample, metrics_api};
use crate::base::resources::Resource;
use crate::k8s::ApiServer;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::model::pod_status::Phase;
use crate::recommend::{LearnedUsage, Observation};

/// A CPU rate takes two readings of a counter that the kubelet refreshes every 10 to 20 seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const BETWEEN_READINGS: Duration = Duration::from_secs(2);

/// The pods of a workload that have usage to measure.
pub fn running_pods<'a>(cluster: &'a ClusterState, key: &WorkloadKey) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let pods = cluster.namespaces.get(&key.namespace).map(|namespace_state| namespace_state.pods_of(&key.uid));
    pods.into_iter().flatten().filter(|pod| pod.is_active() && pod.status.phase == Phase::Running)
}

/// From metrics.k8s.io, or else from the kubelets if `kubelets` has credentials for them, and whether to trust any.
pub async fn learn(
    api_server: &ApiServer,
    kubelets: Option<(Config, bool)>,
    cluster: &ClusterState,
    workloads: &[&WorkloadKey],
) -> Result<HashMap<Uid, LearnedUsage>, String> {
    let pods: HashMap<(String, String), (&Uid, &Pod)> = workloads
        .iter()
        .flat_map(|key| {
            running_pods(cluster, key).map(|pod| ((key.namespace.to_string(), pod.name.clone()), (&key.uid, pod)))
        })
        .collect();
    let namespaces: BTreeSet<String> = pods.keys().map(|(namespace, _)| namespace.clone()).collect();
    let mut samples = match metrics_api::read(api_server, &namespaces, &|_| {}).await {
        Ok(samples) => samples,
        Err(first) => {
            let kubelets =
                kubelets.ok_or_else(|| format!("{first}; --read-kubelets asks the nodes, with your credentials"))?;
            let nodes = pods.values().filter_map(|(_, pod)| cluster.nodes.kubelet(pod.node.as_deref()?));
            let read = from_kubelets(kubelets, nodes.map(String::from).collect(), &namespaces, &pods).await;
            read.map_err(|second| format!("{first}, and {second}"))?
        }
    };
    samples.sort_by_key(|sample| sample.at);
    let mut all = HashMap::<Uid, LearnedUsage>::new();
    for Sample { pod, container, at, measure } in samples {
        let (Some((workload, pod)), Measure::Usage(resource, usage)) = (pods.get(&pod), measure) else { continue };
        // Memory that is zero has not been measured yet.
        if resource == Resource::Cpu || usage > 0.0 {
            let learned = all.entry((*workload).clone()).or_default();
            // An estimate distrusts a lone sample, and here one may be all there is.
            for _ in 0..2 {
                learned.observe(&container, Observation { resource, at, usage, started: Some(pod.created) });
            }
        }
    }
    Ok(all)
}

async fn from_kubelets<T>(
    (config, is_insecure): (Config, bool),
    addresses: BTreeSet<String>,
    namespaces: &BTreeSet<String>,
    pods: &HashMap<(String, String), T>,
) -> Result<Vec<Sample>, String> {
    if addresses.is_empty() {
        return Err("no kubelet's address is known without permission to list nodes".into());
    }
    let mut kubelets =
        Kubelets::new(config, is_insecure).map_err(|error| format!("no kubelet can be read ({error})"))?;
    let (deadline, mut samples) = (Instant::now() + LONGEST_WAIT, Vec::<Sample>::new());
    while let Ok(reading) = timeout_at(deadline, kubelets.usage(&addresses, namespaces)).await {
        samples.extend(reading?.into_iter().filter(|sample| pods.contains_key(&sample.pod)));
        let seen = |resource| -> HashSet<_> {
            let own = samples.iter().filter(|sample| matches!(sample.measure, Measure::Usage(of, _) if of == resource));
            own.map(|sample| (&sample.pod, &sample.container)).collect()
        };
        let with_cpu = seen(Resource::Cpu);
        let pods_seen: HashSet<_> = with_cpu.iter().map(|(pod, _)| *pod).collect();
        if pods_seen.len() == pods.len() && seen(Resource::Memory) == with_cpu {
            break;
        }
        sleep(BETWEEN_READINGS).await;
    }
    if samples.is_empty() { Err("the kubelets gave no usage in time".into()) } else { Ok(samples) }
}
