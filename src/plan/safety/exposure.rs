//! An exposure: one pod that has run with one move, and so can show whether that move hurt.

use crate::base::reason::Note;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::model::pod::Pod;
use crate::model::pod_resources::{Container, PodResources};
use crate::plan::context::Context;
use crate::plan::state::group::GroupState;
use crate::plan::state::moves::LatestMove;

const CLOCK_SLACK: Span = Span::seconds(5);
/// After a move has settled, every sign of harm counts for this long. A lack of memory counts for as long as the
/// move can be reverted.
const CLOSE_WATCH: Span = Span::hours(1);

pub struct Exposure<'a> {
    pub pod: &'a Pod,
    pub pod_resources: &'a PodResources,
    pub container: &'a Container,
    pub resource: Resource,
    pub latest_move: LatestMove,
    /// Since when the pod has had the move.
    pub since: Time,
    pub is_on_close_watch: bool,
}

/// What one check makes of an exposure.
pub enum Finding {
    Nothing,
    /// It may be harm, if it lasts until then.
    UndecidedUntil(Time),
    Harm(Note),
}

impl Exposure<'_> {
    /// Whether any sign of distress in the pod counts against a decrease, and not just a lack of memory.
    pub fn is_decrease_under_test(&self) -> bool {
        self.latest_move.is_decrease() && self.is_on_close_watch && self.pod.is_active()
    }
}

/// When the close watch on a move ends. `None` while that has not settled.
pub fn close_watch_ends(context: &Context<'_>, latest_move: &LatestMove) -> Option<Time> {
    Some(latest_move.settled_at? + context.settings().observe.max(CLOSE_WATCH))
}

/// Memory's come first: when both resources were lowered, an OOM kill is memory's doing.
pub fn all<'a>(context: &Context<'a>, group: &GroupState) -> Vec<Exposure<'a>> {
    let mut exposures = Vec::new();
    for (name, resource, state) in group.iter() {
        let Some(latest_move) = state.watched_move() else { continue };
        let is_on_close_watch = close_watch_ends(context, &latest_move).is_none_or(|ends| context.now < ends);
        for pod in context.pods.as_evidence() {
            let Ok(pod_resources) = pod.resources.as_deref() else { continue };
            let Some(container) = pod_resources.container(name) else { continue };
            let values = container.resources.request_limit(resource);
            let sized_at = pod.resized_at(resource).unwrap_or_default().max(pod.created);
            let is_by_podfit =
                sized_at + CLOCK_SLACK >= latest_move.at || values.request == Some(latest_move.to.request);
            if latest_move.has_reached(values) && is_by_podfit {
                let since = sized_at.max(latest_move.at);
                exposures.push(Exposure {
                    pod,
                    pod_resources,
                    container,
                    resource,
                    latest_move,
                    since,
                    is_on_close_watch,
                });
            }
        }
    }
    exposures.sort_by_key(|exposure| exposure.resource != Resource::Memory);
    exposures
}
