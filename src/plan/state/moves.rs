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
    to.least_limit < from.least_limit || (from.raise_only && !to.raise_only)
}

/// Whether a container with these values has been taken at least part of the way down from `from` to `to`.
pub fn has_less_than(container: RequestLimit, from: &ResourceTarget, to: &ResourceTarget) -> bool {
    let has_lower_request = container.request < Some(from.request);
    let has_lower_limit = container.limit.is_some() && container.limit < from.least_limit;
    let limit_now_follows_request = from.raise_only && !to.raise_only && container.request == Some(to.request);
    has_lower_request || has_lower_limit || limit_now_follows_request
}
