//! The group of each pod as of the last reconcile, so that a sample can be learned for it.

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::base::schedule::Time;
use crate::model::meta::Uid;
use crate::model::pod::Pod;
use crate::plan::grouping::Grouping;
use crate::plan::pods::WorkloadPods;
use crate::plan::workload::Workload;

#[derive(Debug, Default)]
pub struct Membership {
    names: Vec<SmolStr>,
    /// The position of each pod's group in `names`, and since when it is known to have been in it.
    pods: HashMap<Uid, (usize, Time)>,
}

impl Membership {
    pub(super) fn after(earlier: Option<&Self>, workload: &Workload<'_>, grouping: Grouping, now: Time) -> Self {
        let mut pods = HashMap::default();
        for pod in WorkloadPods::of(workload).active() {
            let Some(position) = grouping.position_of(pod, &workload.cluster.nodes) else { continue };
            let since = match earlier.and_then(|earlier| earlier.of(pod)) {
                Some((name, since)) if *name == grouping.names[position] => since,
                Some(_) => now,
                None => pod.created,
            };
            pods.insert(pod.uid.clone(), (position, since));
        }
        Self { names: grouping.names, pods }
    }

    pub fn of(&self, pod: &Pod) -> Option<(&SmolStr, Time)> {
        self.pods.get(&pod.uid).map(|(position, since)| (&self.names[*position], *since))
    }
}
