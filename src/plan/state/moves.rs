//! A move: one step of a target from one value to another.

use crate::api::size::ResourceTarget;
use crate::api::workload_size::MoveState;
use crate::base::resources::RequestLimit;
use crate::base::schedule::Time;

/// The move that led to the present target.
#[derive(Clone, Copy, Debug)]
pub struct LatestMove {
    /// `None` if the container had no request.
    pub from: Option<ResourceTarget>,
    pub to: ResourceTarget,
    pub at: Time,
    pub state: MoveState,
    pub settled_at: Option<Time>,
}

impl LatestMove {
    pub fn is_decrease(&self) -> bool {
        is_decrease(self.from, &self.to)
    }

    /// Whether a container with these values has been taken at least part of the way.
    pub fn has_reached(&self, container: RequestLimit) -> bool {
        match self.from {
            Some(from) if self.is_decrease() => has_less_than(container, &from, &self.to),
            Some(from) => container.request > Some(from.request),
            None => container.request.is_some(),
        }
    }
}

/// Whether going from `from` to `to` takes something away, from the request or else from the limit.
pub fn is_decrease(from: Option<ResourceTarget>, to: &ResourceTarget) -> bool {
    let Some(from) = from else { return false };
    if to.request != from.request {
        return to.request < from.request;
    }
    to.least_limit < from.least_limit || frees_limit(&from, to)
}

/// Whether the limit comes to follow the request, or to follow it by another ratio, which may be a lower one.
pub fn frees_limit(from: &ResourceTarget, to: &ResourceTarget) -> bool {
    let is_known_higher = from.limit_percent != 0 && to.limit_percent > from.limit_percent;
    !to.raise_only && (from.raise_only || (from.limit_percent != to.limit_percent && !is_known_higher))
}

/// Whether a container with these values has been taken at least part of the way down from `from` to `to`.
pub fn has_less_than(container: RequestLimit, from: &ResourceTarget, to: &ResourceTarget) -> bool {
    let has_lower_request = container.request < Some(from.request);
    let has_lower_limit = container.limit.is_some() && container.limit < from.least_limit;
    let limit_now_follows_request = frees_limit(from, to) && container.request == Some(to.request);
    has_lower_request || has_lower_limit || limit_now_follows_request
}
