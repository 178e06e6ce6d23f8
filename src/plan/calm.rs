//! When a workload is at rest, so that a pass for every sample would find nothing to do.

use super::pass::Pass;
use crate::api::workload_size::Phase;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};

/// CPU is learned in slots of this length.
const LOOK_EVERY: Span = Span::minutes(5);
/// With less history than this, one sample can move a recommendation a long way.
const LEAST_HISTORY: Span = Span::hours(1);

pub fn until(pass: &Pass<'_>) -> Option<Time> {
    let is_known = |name: &str| {
        Resource::ALL
            .into_iter()
            .all(|resource| pass.memory.learned.coverage(name, resource).observed() >= LEAST_HISTORY)
    };
    let is_calm = matches!(pass.status.phase, Phase::Learning | Phase::Recommended | Phase::Settled)
        && pass.actions.is_empty()
        && !pass.is_on_trial()
        && !pass.is_throttled;
    if !pass.template.long_running().all(|container| is_known(&container.name)) {
        return is_calm.then_some(pass.now);
    }
    // Each workload has its own moment, so that the passes are spread out.
    let offset = pass.subject.id.uid.bytes().fold(0, |sum, byte| (sum * 31 + i64::from(byte)) % LOOK_EVERY.0);
    is_calm.then(|| pass.now + Span(LOOK_EVERY.0 - (pass.now.0 + offset).rem_euclid(LOOK_EVERY.0)))
}
