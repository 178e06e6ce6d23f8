//! How long a workload at rest goes between reconciles. One for every sample would find nothing to do.

use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::plan::context::Context;

/// CPU is learned in slots of this length.
const RESYNC_EVERY: Span = Span::minutes(5);
/// With less history than this, one sample can move a recommendation a long way.
const LEAST_HISTORY: Span = Span::hours(1);

pub fn next(context: &Context<'_>) -> Time {
    let learned = context.learned;
    let is_known = |name: &str| {
        Resource::ALL.into_iter().all(|resource| learned.coverage(name, resource).observed() >= LEAST_HISTORY)
    };
    if !context.template.long_running().all(|container| is_known(&container.name)) {
        return context.now;
    }
    // Each workload has its own moment, so that the reconciles are spread out.
    let offset = context.workload.id.uid.bytes().fold(0, |sum, byte| (sum * 31 + i64::from(byte)) % RESYNC_EVERY.0);
    context.now + Span(RESYNC_EVERY.0 - (context.now.0 + offset).rem_euclid(RESYNC_EVERY.0))
}
