//! Replays one container's usage through the estimator, the deadbands and the cooldown that run in a cluster. `podfit
//! backtest` uses it to show the requests that podfit would have set.

use super::decision::{Decision, SourceRecommendation, decide};
use super::{LearnedUsage, Observation, PodKey};
use crate::api::workload_size::Recommendation;
use crate::base::reason::Reason;
use crate::base::resources::{Amounts, PerResource, Resource};
use crate::base::schedule::Time;
use crate::model::settings::Settings;

const CONTAINER: &str = "";

/// Cores and bytes at one time. Rows with the same time are replicas, which are told apart by their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub at: Time,
    pub usage: PerResource<Option<f64>>,
}

/// The requests in force at each of `rows`, which are in order of time. Each is decided from earlier times only.
pub fn replay(rows: &[Row], settings: &Settings<'_>) -> Vec<Amounts> {
    let mut learned = LearnedUsage::default();
    let mut in_force = Amounts::default();
    let mut cools_until = None;
    let mut sizes = Vec::with_capacity(rows.len());
    for replicas in rows.chunk_by(|a, b| a.at == b.at) {
        let now = replicas[0].at;
        let cooling = cools_until.filter(|until| now < *until);
        for resource in Resource::ALL {
            if let Some(Decision::Move(request)) = decision(&learned, settings, resource, in_force, cooling, now) {
                in_force[resource] = Some(request);
                cools_until = Some(now + settings.cooldown);
            }
        }
        for (position, row) in replicas.iter().enumerate() {
            sizes.push(in_force);
            for resource in Resource::ALL {
                if let Some(usage) = row.usage[resource] {
                    learned.observe_pod(
                        PodKey(position as u32),
                        CONTAINER,
                        Observation { resource, at: now, usage, started: None },
                    );
                }
            }
        }
    }
    sizes
}

fn decision(
    learned: &LearnedUsage,
    settings: &Settings<'_>,
    resource: Resource,
    in_force: Amounts,
    cooling: Option<Time>,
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
        follows_cycle: false,
        held_by: None,
        origin: Reason::MeasuredUsage.because(""),
    };
    Some(decide(&recommendation, &rules, resource, in_force[resource], cooling))
}
