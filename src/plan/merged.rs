//! Tells a size that came from `podfit export`, by way of Git, from a person's own edit.
//!
//! An export only reads the cluster, so there is no record of it, and the recommendation has moved a little by the time of the
//! merge. An edit is therefore taken for podfit's if one of its values is the one that podfit wants, or is a decrease to near that and
//! no round number. Its other values must be near too. A raise alone takes an exact match, since a person's has to win.

use super::pods::WorkloadPods;
use super::workload::Workload;
use crate::api::policy::{LimitMode, PersistWhen};
use crate::api::size::PodSize;
use crate::api::workload_size::Status;
use crate::base::quantity::Quantity;
use crate::base::resources::{Key, RequestLimit, Resource, Side};

const NEAR_PERCENT: i64 = 10;

/// One edit of a template.
pub struct Edit<'a> {
    pub workload: &'a Workload<'a>,
    pub stored: &'a Status,
    pub before: &'a PodSize,
    pub after: &'a PodSize,
}

/// How one resource of one container has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    Unchanged,
    Foreign,
    /// To near what podfit wants, in a way that a person might have chosen too.
    Possible,
    Evident,
}

impl Edit<'_> {
    /// Whether this value, of a container or else of the pod, is podfit's own.
    pub fn is_merged(&self, container: Option<&str>, key @ (resource, _): Key) -> bool {
        // Where podfit persists, it writes its sizes itself.
        if self.workload.settings.persist.when.unwrap_or_default() != PersistWhen::Never {
            return false;
        }
        let of_resource = |resource| self.after.containers.keys().map(move |name| self.likeness(name, resource));
        let has_evidence =
            Resource::ALL.into_iter().flat_map(of_resource).any(|likeness| likeness == Likeness::Evident);
        has_evidence
            && match container {
                Some(name) => matches!(self.likeness(name, resource), Likeness::Possible | Likeness::Evident),
                None => {
                    of_resource(resource).all(|likeness| likeness != Likeness::Foreign)
                        && self.only_holds_containers(key)
                }
            }
    }

    fn likeness(&self, name: &str, resource: Resource) -> Likeness {
        let pair = |size: &PodSize| size.containers.get(name).copied().unwrap_or_default().request_limit(resource);
        let (before, after) = (pair(self.before), pair(self.after));
        if before == after {
            return Likeness::Unchanged;
        }
        if after.limit != before.limit && !self.is_limit_explained(name, resource, pair(&self.stored.declared), after) {
            return Likeness::Foreign;
        }
        let is_raise = after.request > before.request || after.limit > before.limit;
        if is_raise && self.was_tried_by_hand(name, resource, after) {
            return Likeness::Foreign;
        }
        let moved = if after.request == before.request { after.limit } else { after.request };
        let Some(moved) = moved else { return Likeness::Possible };
        let is_for_limit = after.request == before.request || after.request == after.limit;
        let requests = self.wanted_request(name, resource).filter(|_| after.request != before.request);
        let mut wanted = requests.into_iter().chain(self.wanted_limit(name, resource).filter(|_| is_for_limit));
        if wanted.clone().any(|wanted| wanted == moved) {
            Likeness::Evident
        } else if self.workload.settings.source.is_some() || !wanted.any(|wanted| is_near(moved, wanted)) {
            Likeness::Foreign
        } else if is_round(moved, resource) || is_raise {
            Likeness::Possible
        } else {
            Likeness::Evident
        }
    }

    /// podfit's target can follow a pod that someone has resized, and that person may then put the same in the template.
    fn was_tried_by_hand(&self, name: &str, resource: Resource, values: RequestLimit) -> bool {
        WorkloadPods::of(self.workload).all().any(|pod| {
            let mut edits = pod.edits.iter().chain(pod.resized.iter().flat_map(|resized| &resized.edits));
            let container = pod.resources.as_deref().ok().and_then(|resources| resources.container(name));
            edits.any(|edit| edit.is_of(name, resource))
                && container.is_some_and(|container| container.resources.request_limit(resource) == values)
        })
    }

    fn wanted_request(&self, name: &str, resource: Resource) -> Option<Quantity> {
        let target = self.stored.target.get(name, resource).filter(|target| !target.copies_pods);
        let recommended = || {
            let request = self.stored.recommendation.get(name, resource)?.request;
            Some(self.workload.settings.rules(name, resource).bound(request, resource))
        };
        target.map(|target| target.request).or_else(recommended)
    }

    fn wanted_limit(&self, name: &str, resource: Resource) -> Option<Quantity> {
        let floors = self.stored.floors.iter().filter(|floor| floor.container == name && floor.resource == resource);
        let of_target = self
            .stored
            .target
            .get(name, resource)
            .filter(|target| !target.copies_pods)
            .and_then(|target| target.least_limit);
        floors.filter_map(|floor| floor.limit).max().max(of_target)
    }

    /// Someone may have raised a limit in the pull request, and podfit must not take that back.
    fn is_limit_explained(&self, name: &str, resource: Resource, declared: RequestLimit, after: RequestLimit) -> bool {
        let rules = self.workload.settings.rules(name, resource);
        let Some(limit) = after.limit else { return rules.limits == LimitMode::Remove };
        let in_proportion = match (after.request, declared.request, declared.limit, rules.limit_percent()) {
            _ if rules.limits != LimitMode::Proportional => None,
            (Some(request), Some(base), Some(base_limit), 0) => {
                Some(request.scale_up(base_limit.millis(), base.millis().max(1)))
            }
            (request, .., percent) => request.map(|request| request.scale_up(percent.into(), 100)),
        };
        after.request == after.limit
            || in_proportion.is_some_and(|expected| expected.distance(limit) <= resource.unit())
            || self.wanted_limit(name, resource).is_some_and(|wanted| is_near(limit, wanted))
    }

    /// Whether a pod-level value is just what the containers need.
    fn only_holds_containers(&self, key @ (resource, side): Key) -> bool {
        let (Some(template), Some(envelope)) = (&self.workload.template, self.after.envelope) else { return false };
        let needed = template.resources.aggregate(key);
        envelope[key] == needed || (side == Side::Limit && envelope[key] == envelope.requests[resource])
    }
}

fn is_near(amount: Quantity, wanted: Quantity) -> bool {
    amount.distance(wanted) <= wanted.scale_up(NEAR_PERCENT, 100)
}

fn is_round(amount: Quantity, resource: Resource) -> bool {
    let is_multiple_of = |units| amount.is_multiple_of(resource.unit().times(units));
    is_multiple_of(10)
        || is_multiple_of(25)
        || !is_multiple_of(1)
        || (resource == Resource::Memory && is_multiple_of(16))
}
