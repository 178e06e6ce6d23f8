//! What each pod of a workload would ask of its node as declared, and at the size that the report shows.

use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::meta::Uid;
use crate::model::node::Room;
use crate::plan::context::Context;
use crate::plan::effects::Effects;
use crate::plan::observed::WorkloadState;
use crate::plan::workload::with_workload;
use crate::report::preview::{Evidence, preview};

#[derive(Clone, Copy)]
pub struct PodSizes {
    pub declared: Room,
    pub sized: Room,
}

pub fn of_pods(cluster: &ClusterState, key: &WorkloadKey, observed: &WorkloadState, now: Time) -> Vec<(Uid, PodSizes)> {
    let mut sizes = Vec::new();
    let Some(steady) = preview(cluster, key, observed, Evidence::AsPoliciesAsk, now) else { return sizes };
    with_workload(cluster, key, |workload| {
        let (context, _) = Context::load(workload, observed, now, &mut Effects::new(now));
        let groups = context.split();
        // The group of all pods, which a role has for its memory, adds nothing to the role's own preview.
        let has_own_size = |group: &&Context<'_>| steady.parts().iter().any(|(name, _)| *name == group.group_name());
        let mut contexts: Vec<&Context<'_>> = groups.iter().filter(has_own_size).collect();
        if contexts.is_empty() {
            contexts.push(&context);
        }
        for context in contexts {
            let size = steady.size_of(context.group_name());
            for managed in context.managed_pods.iter().filter(|managed| !managed.pod.is_skipped) {
                let (declared, sized) = (managed.declared.requests(), managed.declared.with_size(&size).requests());
                sizes.push((managed.pod.uid.clone(), PodSizes { declared, sized }));
            }
        }
    });
    sizes
}
