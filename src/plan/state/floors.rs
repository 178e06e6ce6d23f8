//! Floors: values that a request or a limit may not go below for a time. A revert, a lack of memory or CPU, and a
//! person's raise each leave one.

use crate::api::workload_size;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{Resource, Side};
use crate::base::schedule::Time;
use crate::plan::pods::RAISE_WINS_FOR;

/// A memory limit is kept this far above a known peak, which leaves the peak below the level of the agent's alarm.
pub const LIMIT_OVER_PEAK_PERCENT: i64 = 125;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Floor {
    pub cause: Reason,
    pub request: Option<Quantity>,
    pub limit: Option<Quantity>,
    pub until: Time,
}

/// The floors under one resource of one container, at most one for each cause.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Floors(Vec<Floor>);

impl Floors {
    pub const NONE: Self = Self(Vec::new());

    pub fn iter(&self) -> impl Iterator<Item = &Floor> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The least request that all of them allow.
    pub fn request(&self) -> Option<Quantity> {
        self.iter().filter_map(|floor| floor.request).max()
    }

    /// The least limit that all of them allow.
    pub fn limit(&self) -> Option<Quantity> {
        self.iter().filter_map(|floor| floor.limit).max()
    }

    /// `request`, or the highest floor if that is above it.
    pub fn lift(&self, request: Quantity) -> Quantity {
        request.max(self.request().unwrap_or_default())
    }

    pub fn of(&self, cause: Reason) -> Option<&Floor> {
        self.iter().find(|floor| floor.cause == cause)
    }

    /// The floors that OOM kills, rescues and growth have left, as one. It has the cause of the latest.
    pub fn after_shortage(&self) -> Option<Floor> {
        let causes = [Reason::MemoryGrowth, Reason::RescuePeak, Reason::OOMRecovery];
        causes.into_iter().filter_map(|cause| self.of(cause).copied()).reduce(|one, other| Floor {
            request: one.request.max(other.request),
            limit: one.limit.max(other.limit),
            ..if other.until >= one.until { other } else { one }
        })
    }

    /// Sets a floor. An earlier one with the same cause is raised, never lowered.
    pub(super) fn raise(&mut self, new: Floor) {
        match self.0.iter_mut().find(|old| old.cause == new.cause) {
            Some(old) => *old = Floor { request: old.request.max(new.request), limit: old.limit.max(new.limit), ..new },
            None => self.0.push(new),
        }
    }

    /// A person's edit replaces their earlier raise of the same value, even with a smaller one.
    pub(super) fn respect_edit(&mut self, side: Side, raised_to: Option<Quantity>, now: Time) {
        let position = self.0.iter().position(|floor| floor.cause == Reason::RaisedByUser);
        let until = now + RAISE_WINS_FOR;
        let mut floor = Floor { cause: Reason::RaisedByUser, request: None, limit: None, until };
        if let Some(position) = position {
            floor = Floor { until, ..self.0[position] };
        }
        let value = match side {
            Side::Request => &mut floor.request,
            Side::Limit => &mut floor.limit,
        };
        let earlier_raise = std::mem::replace(value, raised_to);
        match (position, raised_to) {
            (Some(position), Some(_)) => self.0[position] = floor,
            (None, Some(_)) => self.0.push(floor),
            (Some(position), None) if earlier_raise.is_some() => {
                self.0.remove(position);
            }
            (_, None) => {}
        }
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.0.retain(|floor| now < floor.until);
    }

    pub(super) fn load(stored: &[workload_size::Floor], container: &str, resource: Resource) -> Self {
        let here = stored.iter().filter(|floor| floor.container == container && floor.resource == resource);
        let floors = here.map(|floor| Floor {
            cause: floor.reason,
            request: floor.request,
            limit: floor.limit,
            until: floor.until,
        });
        Self(floors.collect())
    }

    pub(super) fn stored(&self, container: &str, resource: Resource) -> impl Iterator<Item = workload_size::Floor> {
        self.iter().map(move |&Floor { cause, request, limit, until }| workload_size::Floor {
            container: container.into(),
            resource,
            request,
            limit,
            reason: cause,
            until,
        })
    }
}
