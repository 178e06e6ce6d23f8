//! Where one resource of one container stands: in the template, in the running pods and in podfit's state.

use std::sync::Arc;

use super::running::commonest;
use crate::api::policy::{LimitMode, QosMode};
use crate::api::size::ResourceTarget;
use crate::api::workload_size::Change;
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::resources::{RequestLimit, Resource};
use crate::model::pod_resources::PodResources;
use crate::model::settings::Rules;
use crate::plan::context::Context;
use crate::plan::hold::is_fitted;
use crate::plan::state::group::GroupState;
use crate::plan::state::resource::ResourceState;

pub struct ContainerResource<'a> {
    pub context: &'a Context<'a>,
    pub name: &'a str,
    pub resource: Resource,
    pub rules: Rules,
    pub template: RequestLimit,
    /// The declared request, if the request is fitted to an HPA.
    pub fitted_from: Option<Quantity>,
    /// What most running pods have, if any can be trusted to show it.
    pub running: Option<RequestLimit>,
    pub state: &'a ResourceState,
    /// The group's latest change, which may have been of another resource.
    pub change: Option<&'a Change>,
}

impl<'a> ContainerResource<'a> {
    pub fn new(
        context: &'a Context<'a>,
        group: &'a GroupState,
        running: &[Arc<PodResources>],
        name: &'a str,
        resource: Resource,
    ) -> Self {
        let in_template = context.template.container(name).map(|container| container.resources).unwrap_or_default();
        let mut rules = context.settings().rules(name, resource);
        let declared = || context.declared_pod_with(name)?.container(name)?.resources.requests[resource];
        let fitted_from = is_fitted(context.workload, name, resource).then(declared).flatten();
        if let Some(declared) = fitted_from {
            // A bound must not move the request away from the one that the HPA was tuned for.
            (rules.min, rules.max) = (rules.min.min(declared), rules.max.max(declared));
        }
        let keeps_limits = fitted_from.is_some()
            || (rules.tuning.limit_ratio.is_none()
                && context.settings().qos == QosMode::Relax
                && context.settings().relaxes(&context.declared_template()));
        if keeps_limits && rules.limits == LimitMode::Proportional {
            rules.limits = LimitMode::RaiseOnly;
        }
        Self {
            context,
            name,
            resource,
            rules,
            fitted_from,
            template: in_template.request_limit(resource),
            running: commonest(running, name, resource),
            state: group.get(name, resource),
            change: group.change(),
        }
    }

    /// The request that pods have, or are on their way to.
    pub fn request_in_force(&self) -> Option<Quantity> {
        match self.state.target() {
            Some(target) => Some(target.request),
            None => self.running.unwrap_or(self.template).request,
        }
    }

    pub fn memory_limit_follows_request(&self) -> bool {
        self.rules.limits == LimitMode::Proportional && self.resource == Resource::Memory
    }

    /// Measured memory includes page cache, which fills any limit.
    pub fn limit_needs_evidence(&self) -> bool {
        self.resource == Resource::Memory && self.context.is_measured()
    }

    /// During a rollout, pods of two templates run side by side.
    pub fn is_running_size_unknown(&self) -> bool {
        !self.context.workload.rollout().is_complete()
    }

    pub fn any_pod_has(&self, request: Quantity) -> bool {
        let pods = self.context.pods.representative().filter_map(|pod| pod.resources.as_deref().ok());
        let mut containers = pods.filter_map(|pod| pod.container(self.name));
        containers.any(|container| container.resources.requests[self.resource] == Some(request))
    }

    /// A target that gives new pods `values`, and leaves running ones alone. Those may be from before a person's raise.
    pub fn copy_of(&self, values: RequestLimit) -> Option<ResourceTarget> {
        let keeps_limit = values.limit > self.template.limit || self.memory_limit_follows_request();
        let least_limit = if keeps_limit { values.limit } else { None };
        let raised = self.state.floors().of(Reason::RaisedByUser).and_then(|floor| floor.request);
        Some(ResourceTarget {
            least_limit,
            copies_pods: true,
            ..ResourceTarget::at(values.request?.max(raised.unwrap_or_default()))
        })
    }

    /// A target that makes new pods like the running ones, if the template would not.
    pub fn copy_of_running_pods(&self) -> Option<ResourceTarget> {
        self.copy_of(self.running.filter(|running| *running != self.template)?)
    }

    /// What pods have apart from `target`. Those that the webhook sized before there was a WorkloadSize have it already.
    pub fn untouched_by(&self, target: Option<ResourceTarget>) -> Option<ResourceTarget> {
        let request = target?.request;
        self.copy_of(self.running.filter(|running| running.request != Some(request)).unwrap_or(self.template))
    }
}
