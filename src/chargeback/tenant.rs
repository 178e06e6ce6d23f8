//! The pods that hold room on a node, and the workload that pays for each. A Deployment pays for the pods of its
//! ReplicaSets, and a CronJob for those of its Jobs.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::resources::PerResource;
use crate::base::schedule::Time;
use crate::index::Name;
use crate::model::cluster_state::ClusterState;
use crate::model::meta::{ObjectId, Uid};

#[derive(Debug, PartialEq)]
pub struct Payer {
    pub namespace: String,
    pub id: ObjectId,
}

#[derive(Clone, Debug)]
pub struct Tenant {
    pub payer: Arc<Payer>,
    /// The pod's controller is not known: a ReplicaSet can be deleted before its pods.
    pub is_orphan: bool,
    /// In cores and bytes.
    pub requests: PerResource<f64>,
    /// The containers that run, and since when.
    pub running: Vec<(String, Time)>,
}

/// `None` while pods cannot be seen.
pub fn tenants(cluster: &ClusterState) -> Option<Vec<(Name, Tenant)>> {
    if !cluster.sees_pods() {
        return None;
    }
    let mut tenants = Vec::new();
    for (namespace, namespace_state) in cluster.opted_in().filter(|(_, namespace_state)| namespace_state.outlines == 0)
    {
        let mut payers = HashMap::<&Uid, Arc<Payer>>::new();
        for pod in namespace_state.pods() {
            let (Some(owner), Some(held)) = (&pod.owner, pod.reserved_resources()) else { continue };
            let payer = payers.entry(&owner.uid).or_insert_with(|| {
                let link = namespace_state.controller(&owner.uid).filter(|link| link.stands_for_owner());
                let id = link.and_then(|link| link.owner.as_ref()).unwrap_or(owner);
                Arc::new(Payer { namespace: namespace.into(), id: id.clone() })
            });
            let requests = held.requests();
            let tenant = Tenant {
                payer: payer.clone(),
                is_orphan: namespace_state.controller(&owner.uid).is_none(),
                requests: PerResource::from_fn(|resource| requests[resource].units()),
                running: pod
                    .status
                    .containers
                    .iter()
                    .filter_map(|container| Some((container.name.to_string(), container.running_since?)))
                    .collect(),
            };
            tenants.push(((namespace.to_owned(), pod.name.to_string()), tenant));
        }
    }
    Some(tenants)
}
