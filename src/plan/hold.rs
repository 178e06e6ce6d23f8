//! A hold: an HPA or a policy keeps podfit from moving one request of one container.
//!
//! An HPA that scales on utilization divides usage by the request, so a new request would change the replica count.

use super::state::floors::Floors;
use super::workload::Workload;
use crate::api::policy::Direction;
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;
use crate::model::autoscaler::Hpa;
use crate::model::pod_resources::{PodResources, Qos};

#[derive(Clone, Copy, Debug)]
pub enum Hold<'a> {
    /// A policy says `change: Never`, or skips the container.
    Policy,
    Hpa(&'a Hpa),
}

impl<'a> Hold<'a> {
    pub fn on(workload: &Workload<'a>, container: &str, resource: Resource) -> Option<Self> {
        if workload.settings.rules(container, resource).change == Direction::Never {
            return Some(Self::Policy);
        }
        workload.hpas().find(|hpa| hpa.holds(container, resource)).map(Self::Hpa)
    }
}

/// The memory limit that an OOM kill calls for under an HPA's hold. The HPA goes by the request, so the limit may
/// still rise, except in a Guaranteed pod, whose request would rise with it.
pub fn limit_despite_hold(floors: &Floors, pod: &PodResources) -> Option<Quantity> {
    if pod.qos() == Qos::Guaranteed {
        return None;
    }
    floors.after_oom()?.limit
}
