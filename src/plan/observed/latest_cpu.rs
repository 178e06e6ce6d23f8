//! Adds live samples up to the demand of all pods. Each pod is sampled at moments of its own, so this keeps the latest of
//! each, and takes the sum whenever one comes round again.

use foldhash::HashMap;

use crate::base::by_name::ByName;
use crate::base::schedule::Time;
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::model::pod_status::START_UP;
use crate::recommend::LearnedUsage;
use crate::recommend::total_demand::PodDemand;

#[derive(Debug, Default)]
pub struct LatestCpu {
    by_pod: HashMap<Uid, ByName<Sample>>,
    newest: Time,
    round: u32,
}

#[derive(Debug, Default)]
struct Sample {
    cores: f64,
    is_starting: bool,
    round: Option<u32>,
}

impl LatestCpu {
    pub fn observe(&mut self, pod: &Pod, container: &str, at: Time, cores: f64, learned: &mut LearnedUsage) {
        let known = self.by_pod.get(&pod.uid).and_then(|containers| containers.get(container));
        if known.is_some_and(|known| known.round == Some(self.round)) {
            let samples = self.by_pod.values().flat_map(|containers| containers.iter());
            let pods = samples.map(|(container, &Sample { cores, is_starting, .. })| PodDemand {
                container,
                cores,
                is_starting,
                is_leaving: false,
            });
            learned.total_demand.get_or_insert_default().observe(self.newest, &pods.collect::<Vec<_>>());
            self.round = self.round.wrapping_add(1);
        }
        // An HPA does not count what a pod uses before it is Ready either.
        let is_starting = at - pod.started_at(container) <= START_UP;
        if is_starting && !pod.status.is_ready {
            self.by_pod.remove(&pod.uid);
            return;
        }
        *self.by_pod.entry(pod.uid.clone()).or_default().get_or_default(container) =
            Sample { cores, is_starting, round: Some(self.round) };
        self.newest = self.newest.max(at);
    }

    pub fn retain(&mut self, is_active: impl Fn(&Uid) -> bool) {
        self.by_pod.retain(|uid, _| is_active(uid));
    }
}
