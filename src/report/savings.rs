//! What one workload's pods free at present, and what more the recommendation would.

use crate::api::condition::ConditionType;
use crate::api::ledger::Net;
use crate::api::policy::{Direction, Mode};
use crate::api::size::{ResourceTarget, Targets};
use crate::api::workload_size::Status;
use crate::base::reason::Reason;
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::pod_resources::PodResources;
use crate::plan::constraints::Charge;
use crate::plan::context::{Context, ManagedPod};
use crate::plan::effects::Effects;
use crate::plan::observed::WorkloadState;
use crate::plan::state::group::GroupState;
use crate::plan::status::savings::{freed, net_saving};
use crate::plan::workload::with_workload;
use crate::recommend::decision::{Decision, SourceRecommendation, decide};
use crate::sizing::{NodeBound, SizingInput, size};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    /// The rate at which the controller's ledger grows.
    pub freed: Net,
    /// What the recommendation would free beyond that, if no gate, HPA or backoff stood in its way.
    pub possible: Net,
}

/// `None` if `key` is no workload.
pub fn balance(cluster: &ClusterState, key: &WorkloadKey, now: Time) -> Option<Balance> {
    with_workload(cluster, key, |workload| {
        let nothing_observed = WorkloadState::default();
        let (context, state) = Context::load(workload, &nothing_observed, now, &mut Effects::new(now));
        let before_and_after = |ManagedPod { pod, declared, .. }: &ManagedPod<'_>| {
            let reserved = pod.reserved_resources()?;
            let targets = recommended_targets(&context, &state.group, &reserved)?;
            let (charge, nodes) = (Charge::Existing(Some(&context.template)), NodeBound::Unknown);
            let constraints = context.constraints.on(&reserved, &pod.traits, charge, nodes, context.least_envelope);
            let settings = context.settings();
            let sized =
                size(&SizingInput { pod: &reserved, declared, targets: &targets, settings, constraints: &constraints });
            Some((reserved.requests(), sized.resources.requests()))
        };
        let pods = context.managed_pods.iter().filter(|managed| !managed.pod.is_skipped);
        Balance { freed: freed(&context), possible: net_saving(pods.filter_map(before_and_after)) }
    })
}

/// One word for why what is possible has not happened.
pub fn obstacle(status: &Status) -> String {
    match status.summary.reason.as_str() {
        "" if status.mode < Mode::Auto => format!("{:?}Mode", status.mode),
        "" => format!("{:?}", status.phase),
        reason => reason.into(),
    }
}

/// The controller's recommendation within the policy and above the floors, once there is enough usage to act on it.
fn recommended_targets(context: &Context<'_>, group: &GroupState, pod: &PodResources) -> Option<Targets> {
    let status = context.workload.stored().ok()??;
    let origin = status.note_if_true(ConditionType::Recommended)?;
    Some(status.recommendation.filter_map(|name, resource, recommendation| {
        let rules = context.settings().rules(name, resource);
        let recommended = SourceRecommendation {
            recommendation: recommendation.clone(),
            may_rise: true,
            may_fall: true,
            is_exact: origin.reason == Reason::FixedSource,
            follows_cycle: false,
            origin: origin.clone(),
        };
        let present = pod.container(name)?.resources.requests[resource];
        match decide(&recommended, &rules, resource, present, None) {
            Decision::Move(goal) if rules.change != Direction::Never => {
                Some(ResourceTarget::at(group.get(name, resource).floors().lift(goal)))
            }
            _ => None,
        }
    }))
}
