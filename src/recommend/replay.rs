//! Replays one container's usage through the estimator, the deadbands and the cooldown that run in a cluster. `podfit
//! backtest` uses it to show the requests that podfit would have set.

use super::decision::{Decision, SourceRecommendation, decide};
use super::{Leak, LearnedUsage, Observation, PodKey};
use crate::api::policy::Profile;
use crate::api::workload_size::Recommendation;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{Amounts, PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::pod_status::START_UP;
use crate::model::settings::Settings;

const CONTAINER: &str = "";

/// Cores and bytes at one time. Rows with the same time are replicas, which are told apart by their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub at: Time,
    pub usage: PerResource<Option<f64>>,
}

pub struct Replay {
    /// The requests in force at each row. Each is decided from earlier times only.
    pub sizes: Vec<Amounts>,
    /// The one that is going on when the rows end.
    pub leak: Option<Leak>,
}

/// `rows` are in order of time.
pub fn replay(rows: &[Row], settings: &Settings<'_>) -> Replay {
    let mut learned = LearnedUsage::default();
    let mut in_force = Amounts::default();
    let mut changed_at = None;
    let mut sizes = Vec::with_capacity(rows.len());
    for replicas in rows.chunk_by(|a, b| a.at == b.at) {
        let (now, last_change) = (replicas[0].at, changed_at);
        for resource in Resource::ALL {
            if let Some(Decision::Move(request)) = decision(&learned, settings, resource, in_force, last_change, now) {
                in_force[resource] = Some(request);
                changed_at = Some(now);
            }
        }
        // Rows do not say when a container started, but it may have as they begin. A start's memory would count for ever.
        let started = PerResource { cpu: Some(rows[0].at).filter(|first| now - *first <= START_UP), memory: None };
        for (position, row) in replicas.iter().enumerate() {
            sizes.push(in_force);
            for resource in Resource::ALL {
                if let Some(usage) = row.usage[resource] {
                    let observation = Observation { resource, at: now, usage, started: started[resource] };
                    learned.observe_pod(PodKey(position as u32), CONTAINER, observation);
                }
            }
        }
    }
    Replay { sizes, leak: learned.leak(CONTAINER) }
}

fn decision(
    learned: &LearnedUsage,
    settings: &Settings<'_>,
    resource: Resource,
    in_force: Amounts,
    last_change: Option<Time>,
    now: Time,
) -> Option<Decision> {
    let rules = settings.rules(CONTAINER, resource);
    let coverage = learned.coverage(CONTAINER, resource);
    let request = learned.estimate(CONTAINER, resource, settings.profile, &rules.tuning, now)?.request;
    let recommendation = SourceRecommendation {
        recommendation: Recommendation { request, steps: Default::default() },
        may_rise: coverage.allows_increase(settings.min_history, false),
        may_fall: coverage.covers(settings.min_history, false),
        is_exact: false,
        follows_load: settings.profile == Profile::Adaptive,
        // Nothing was declared, so all of the request is podfit's own.
        takes_back_to: Some(Quantity::ZERO),
        held_by: None,
        origin: Reason::MeasuredUsage.because(""),
    };
    let cooling = last_change.map(|at| at + recommendation.cooldown(settings)).filter(|until| now < *until);
    Some(decide(&recommendation, &rules, resource, in_force[resource], cooling))
}
