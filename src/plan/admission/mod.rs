//! The size of a pod at CREATE.
//!
//! [`inputs::AdmissionInputs`] is all that this takes from a workload. The webhook finds it in [`published`] for a
//! workload that has a WorkloadSize. For any other, [`admit`] works it out from the cluster's state. Either way,
//! [`new_pod`] then sizes the pod.

mod inputs;
pub mod new_pod;
mod node_room;
pub mod published;
pub mod startup_boost;

use super::constraints::WorkloadConstraints;
use super::workload::Workload;
use crate::api::PROBE_ANNOTATION;
use crate::api::policy::Mode;
use crate::base::reason::Reason;
use crate::base::schedule::Time;
use crate::model::cluster_state::ClusterState;
use crate::model::controller::Controller;
use crate::model::meta::ObjectId;
use inputs::AdmissionInputs;
use new_pod::{Admitted, Arrival};

#[derive(Debug, PartialEq)]
pub enum NotSized {
    Skipped(Reason),
    /// This owner has not been seen yet. Look it up, and ask again with it among `found`.
    NeedsOwner(ObjectId),
}

pub fn admit(
    cluster: &ClusterState,
    arrival: &Arrival<'_>,
    found: &[Controller],
    now: Time,
) -> Result<Admitted, NotSized> {
    let skip = NotSized::Skipped;
    if !cluster.has_synced() {
        return Err(skip(Reason::CacheUnavailable));
    }
    let namespace = match cluster.namespaces.get(arrival.namespace) {
        Some(namespace) if cluster.namespace_mode(arrival.namespace) >= Mode::Initial => namespace,
        _ => return Err(skip(Reason::NotOptedIn)),
    };
    if namespace.outlines > 0 {
        return Err(skip(Reason::CacheUnavailable));
    }
    if arrival.meta.is_skipped() {
        return Err(skip(Reason::Skipped));
    }
    if arrival.meta.controller().is_none() && arrival.meta.annotation(PROBE_ANNOTATION).is_some() {
        let answer = (PROBE_ANNOTATION, Some(env!("CARGO_PKG_VERSION").into()));
        return Ok(Admitted { resources: arrival.pod.resources.clone(), annotations: vec![answer] });
    }
    let owner = arrival.meta.controller().filter(|owner| cluster.follows_pods_of(namespace, owner));
    let owner = owner.ok_or(skip(Reason::NoWorkload))?;
    let find = |id: &ObjectId| {
        let known = namespace.controller(&id.uid).or_else(|| found.iter().find(|found| found.id.uid == id.uid));
        known.ok_or_else(|| NotSized::NeedsOwner(id.clone()))
    };
    let direct = find(owner)?;
    let above = direct.owner.as_ref().filter(|_| direct.stands_for_owner()).map(find).transpose()?;
    let template = direct.detail.as_ref().and_then(|detail| detail.template.as_ref()).unwrap_or(arrival.pod);
    let workload =
        Workload::new(cluster, arrival.namespace, above.unwrap_or(direct), Some((template, above.is_some())));
    let workload = workload.ok_or(skip(Reason::NoWorkload))?;
    let inputs = AdmissionInputs::of(&workload, now).map_err(skip)?;
    new_pod::size_pod(&inputs, &WorkloadConstraints::of(&workload), arrival, owner, now).map_err(skip)
}
