//! Samples what pods use at this moment, for a command that has no history to go by. It reads the same live sources as
//! the server, in the same order, and waits for a second reading where a source needs one.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kube::Config;
use tokio::time::{Instant, sleep, timeout_at};

use super::live::{self, KubeletAccess, LiveSource, Scope};
use super::{Measure, Sample};
use crate::base::resources::Resource;
use crate::index::Name;
use crate::k8s::ApiServer;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::model::pod_status::Phase;
use crate::recommend::{LearnedUsage, Observation};

/// A CPU rate takes two readings of a counter that the kubelet refreshes every 10 to 20 seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const BETWEEN_READINGS: Duration = Duration::from_secs(2);

/// The pods to sample, each with its workload.
type Pods<'a> = HashMap<Name, &'a Uid>;

/// The pods of a workload that have usage to measure.
pub fn running_pods<'a>(cluster: &'a ClusterState, key: &WorkloadKey) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let pods = cluster.namespaces.get(&key.namespace).map(|namespace_state| namespace_state.pods_of(&key.uid));
    pods.into_iter().flatten().filter(|pod| pod.is_active() && pod.status.phase == Phase::Running)
}

/// The kubelets are read only if `kubelets` has credentials for them, and says whether to skip their verification.
pub async fn learn(
    api_server: &ApiServer,
    kubelets: Option<(Config, bool)>,
    cluster: &ClusterState,
    workloads: &[&WorkloadKey],
) -> Result<HashMap<Uid, LearnedUsage>, String> {
    let mut pods = Pods::new();
    let mut scope = Scope::default();
    for key in workloads {
        for pod in running_pods(cluster, key) {
            pods.insert((key.namespace.to_string(), pod.name.clone()), &key.uid);
            scope.add(&key.namespace, pod.node.as_deref().and_then(|node| cluster.nodes.kubelet(node)));
        }
    }
    let kubelets = kubelet_access(kubelets, &scope);
    let mut causes = Vec::new();
    for mut source in live::sources(api_server.clone(), kubelets.clone().ok()) {
        match sample(&mut *source, &scope, &pods).await {
            Ok(samples) => return Ok(learn_from(samples, &pods)),
            Err(cause) => causes.push(cause),
        }
    }
    let causes = causes.join(", and ");
    Err(match kubelets {
        Ok(_) => causes,
        Err(NoKubelets::NotAsked) => format!("{causes}; --read-kubelets asks the nodes, with your credentials"),
        Err(NoKubelets::Unusable(cause)) => format!("{causes}, and {cause}"),
    })
}

#[derive(Clone)]
enum NoKubelets {
    NotAsked,
    Unusable(String),
}

fn kubelet_access(access: Option<(Config, bool)>, scope: &Scope) -> Result<KubeletAccess, NoKubelets> {
    let (config, is_insecure) = access.ok_or(NoKubelets::NotAsked)?;
    if scope.kubelets().is_empty() {
        return Err(NoKubelets::Unusable("no kubelet's address is known without permission to list nodes".into()));
    }
    Ok(KubeletAccess::as_user(config, is_insecure))
}

fn learn_from(mut samples: Vec<Sample>, pods: &Pods<'_>) -> HashMap<Uid, LearnedUsage> {
    samples.sort_by_key(|sample| (!matches!(sample.measure, Measure::Usage(..)), sample.at));
    let mut all = HashMap::<Uid, LearnedUsage>::new();
    for Sample { pod, container, at, measure } in samples {
        let Some(workload) = pods.get(&pod) else { continue };
        let learned = all.entry((*workload).clone()).or_default();
        match measure {
            // Memory that is zero has not been measured yet.
            Measure::Usage(resource, usage) if resource == Resource::Cpu || usage > 0.0 => {
                // An estimate distrusts a lone sample, and here one may be all there is.
                for _ in 0..2 {
                    learned.observe(&container, Observation { resource, at, usage, started: None });
                }
            }
            Measure::Unreclaimable(bytes) => learned.observe_unreclaimable(&container, at, bytes),
            Measure::Shared(bytes) => learned.observe_shared(at, bytes),
            Measure::Usage(..) | Measure::Throttling(_) => {}
        }
    }
    all
}

/// It is an error only if no namespace can be read. The workloads of one that cannot are shown as having no usage.
async fn read(source: &mut dyn LiveSource, scope: &Scope) -> Result<Vec<Sample>, String> {
    let round = source.read(scope, &|_| {}).await;
    match round.outage(scope) {
        Some(cause) => Err(cause.into()),
        None => Ok(round.samples),
    }
}

async fn sample(source: &mut dyn LiveSource, scope: &Scope, pods: &Pods<'_>) -> Result<Vec<Sample>, String> {
    if !source.needs_two_readings() {
        return read(source, scope).await;
    }
    let deadline = Instant::now() + LONGEST_WAIT;
    let mut samples = Vec::new();
    while let Ok(reading) = timeout_at(deadline, read(source, scope)).await {
        samples.extend(reading?.into_iter().filter(|sample| pods.contains_key(&sample.pod)));
        if is_complete(&samples, pods) {
            break;
        }
        sleep(BETWEEN_READINGS).await;
    }
    if samples.is_empty() { Err(format!("{} gave no usage in time", source.name())) } else { Ok(samples) }
}

/// Whether every pod has been seen, and each of its containers has both CPU and memory.
fn is_complete(samples: &[Sample], pods: &Pods<'_>) -> bool {
    let containers_with = |resource| -> HashSet<_> {
        let measured =
            samples.iter().filter(|sample| matches!(sample.measure, Measure::Usage(of, _) if of == resource));
        measured.map(|sample| (&sample.pod, &sample.container)).collect()
    };
    let with_cpu = containers_with(Resource::Cpu);
    let pods_seen: HashSet<_> = with_cpu.iter().map(|(pod, _)| *pod).collect();
    pods_seen.len() == pods.len() && containers_with(Resource::Memory) == with_cpu
}
