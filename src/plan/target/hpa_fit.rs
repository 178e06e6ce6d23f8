//! The recommendation for a request that an HPA scales on, under `hpa.mode: Fit`. [`crate::recommend::hpa`] gives the sum
//! for all that a metric covers, and this shares it out among the containers that podfit sizes.

use crate::api::policy::Direction;
use crate::api::workload_size::{Recommendation, Utilization};
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::model::autoscaler::Hpa;
use crate::model::pod_resources::{Container, PodResources};
use crate::plan::context::Context;
use crate::plan::hold::{fitted_hpas, is_fitted};
use crate::recommend::decision::SourceRecommendation;
use crate::recommend::hpa::{Claim, PEAK_MARGIN, Regime, Scaling, Sums, share_out};
use crate::recommend::total_demand::Series;

/// One metric of one HPA, with what it calls for.
pub struct MetricFit<'a> {
    pub hpa: &'a Hpa,
    pub metric: &'a Utilization,
    /// What the HPA would divide by without podfit.
    pub declared: Quantity,
    /// For CPU of all pods together, and for memory of one.
    pub peak: f64,
    /// Only CPU has one.
    pub demand: Option<&'a Series>,
    pub sums: Sums,
}

pub fn scaling(hpa: &Hpa, metric: &Utilization) -> Scaling {
    Scaling { min_replicas: hpa.min_replicas, max_replicas: hpa.max_replicas, percent: metric.percent }
}

/// Turns the recommendation that one pod's usage gives into the one that the HPAs call for. Of several, the largest wins.
pub fn recommend(
    context: &Context<'_>,
    name: &str,
    resource: Resource,
    in_force: Option<Quantity>,
    usual: SourceRecommendation,
) -> SourceRecommendation {
    let pod = context.declared_whole_pod();
    let mut shares = Vec::new();
    for hpa in fitted_hpas(context.workload) {
        for metric in hpa.utilization.iter().filter(|metric| metric.covers(name, resource)) {
            match MetricFit::of(context, &pod, hpa, metric) {
                Ok(fit) => shares.extend(fit.share_of(context, &pod, name, &usual).map(|share| (share, fit))),
                Err(why) => return held(usual, why),
            }
        }
    }
    let is_at_maximum = shares.iter().any(|(_, fit)| context.workload.replicas() >= Some(fit.hpa.max_replicas));
    let Some((request, fit)) = shares.into_iter().max_by_key(|(share, _)| *share) else {
        return held(
            usual,
            Reason::HPAHold.because(format!("{name} has no {resource} request for its HPA to scale on")),
        );
    };
    let declared = pod.container(name).and_then(|container| container.resources.requests[resource]);
    let lack = lack_of_demand(context, resource).filter(|_| usual.origin.reason.is_usable_source());
    // During a rollout, an old pod's container could pass for an injected one.
    let may_fall = usual.may_fall && lack.is_none() && !is_at_maximum && context.workload.rollout().is_complete();
    SourceRecommendation {
        recommendation: Recommendation { request, steps: fit.steps(name, request).into_iter().collect() },
        may_rise: Some(request) <= declared || (usual.may_rise && allows_increase(context)),
        may_fall,
        // The HPA was tuned for the declared request, so nearly that is not good enough.
        is_exact: Some(request) == declared
            && in_force.is_some_and(|in_force| in_force < request || (may_fall && in_force > request)),
        follows_load: false,
        takes_back_to: None,
        origin: lack.unwrap_or(usual.origin),
        held_by: usual.held_by.or_else(|| Some(fit.note())),
    }
}

fn held(usual: SourceRecommendation, why: Note) -> SourceRecommendation {
    let mut held =
        SourceRecommendation { may_rise: false, may_fall: false, follows_load: false, takes_back_to: None, ..usual };
    if why.reason == Reason::HPAHold {
        held.held_by = Some(why);
    } else if held.origin.reason.is_usable_source() {
        held.origin = why;
    }
    held
}

fn lack_of_demand(context: &Context<'_>, resource: Resource) -> Option<Note> {
    let coverage = context.learned.total_demand.as_ref().filter(|_| resource == Resource::Cpu)?.coverage;
    let needed = context.settings().min_history;
    if coverage.ends_invalid() {
        return Some(Reason::UsageInvalid.because("the cpu usage of some container comes back as NaN or out of range"));
    }
    // A sum is taken a little after its samples, and history loses a step at each end.
    let has_enough = coverage.covers(Span(needed.0 - needed.0 / 100), false);
    (!has_enough)
        .then(|| Reason::InsufficientHistory.because(format!("a decrease needs {needed} of usage under the HPA")))
}

fn allows_increase(context: &Context<'_>) -> bool {
    let demand = context.learned.total_demand.as_ref();
    demand.is_some_and(|demand| demand.coverage.allows_increase(context.settings().min_history, false))
}

impl<'a> MetricFit<'a> {
    /// `pod` is as declared. An error says why nothing can be worked out.
    pub fn of(context: &Context<'a>, pod: &PodResources, hpa: &'a Hpa, metric: &'a Utilization) -> Result<Self, Note> {
        let (resource, learned) = (metric.resource, context.learned);
        let declared = pod.request_for_utilization(metric.container.as_deref(), resource);
        let Some(declared) = declared.filter(|declared| *declared > Quantity::ZERO) else {
            return Err(Reason::HPAHold.because(format!(
                "HorizontalPodAutoscaler {} cannot work while a container has no {resource} request, and podfit does not \
                 switch it on; declare that request",
                hpa.name
            )));
        };
        let unknown = || {
            Reason::InsufficientHistory
                .because(format!("podfit has yet to see the {resource} usage that its HPA counts"))
        };
        let scaling = scaling(hpa, metric);
        let (peak, demand, sums) = match resource {
            Resource::Cpu => {
                let demand = learned.total_demand.as_ref().and_then(|demand| demand.of(metric.container.as_deref()));
                let demand = demand.ok_or_else(unknown)?;
                let sums = scaling.fit_cpu(demand.peak(), demand.p95(), context.settings().hpa_surge, declared.units());
                (demand.peak(), Some(demand), sums)
            }
            Resource::Memory => {
                let peaks = covered(pod, metric).map(|container| learned.memory_peak(&container.name));
                let peak = peaks.sum::<Option<Quantity>>().ok_or_else(unknown)?.units();
                (peak, None, scaling.fit_memory(peak, declared.units()))
            }
        };
        Ok(Self { hpa, metric, declared, peak, demand, sums })
    }

    /// No container falls while the sum rises, nor the other way round. The way back to the declared size then only raises.
    fn share_of(
        &self,
        context: &Context<'_>,
        pod: &PodResources,
        name: &str,
        usual: &SourceRecommendation,
    ) -> Option<Quantity> {
        let resource = self.metric.resource;
        let request_of = |container: &Container| container.resources.requests[resource].unwrap_or_default();
        let own = pod.container(name)?.resources.requests[resource]?;
        let change = self.sums.wanted - self.declared.units();
        if change == 0.0 {
            return Some(own);
        }
        let is_sized = |container: &&Container| {
            let name = &container.name;
            let may_move = change > 0.0 || context.settings().rules(name, resource).change != Direction::Up;
            context.workload.sizes_container(name)
                && is_fitted(context.workload, name, resource)
                && container.resources.requests[resource].is_some()
                && may_move
        };
        let (sized, others): (Vec<&Container>, Vec<&Container>) = covered(pod, self.metric).partition(is_sized);
        let sum =
            |containers: &[&Container]| containers.iter().map(|container| request_of(container).units()).sum::<f64>();
        // A pod-level request falls by what the containers give up, and rises only once they fill it.
        let total = if change < 0.0 { sum(&sized) + change } else { self.sums.wanted - sum(&others) };
        let claims = sized.iter().map(|container| {
            let (declared, peak) = (request_of(container).units(), self.peak_of(context, &container.name));
            if change > 0.0 {
                return Claim { weight: peak, least: declared, most: f64::INFINITY };
            }
            let pods = if resource == Resource::Cpu { f64::from(self.hpa.min_replicas) } else { 1.0 };
            Claim { weight: peak, least: declared.min(PEAK_MARGIN * peak / pods), most: declared }
        });
        let shares = share_out(total, &claims.collect::<Vec<_>>());
        let Some(position) = sized.iter().position(|container| container.name == name) else { return Some(own) };
        let mut share = Quantity::from_units(shares[position] - 1e-7).round_up(resource.unit());
        if resource == Resource::Memory {
            share = share.max(usual.recommendation.request);
        }
        Some(if change < 0.0 { share.min(own) } else { share.max(own) })
    }

    fn peak_of(&self, context: &Context<'_>, name: &str) -> f64 {
        let learned = context.learned;
        match self.metric.resource {
            Resource::Cpu => {
                learned.total_demand.as_ref().and_then(|demand| demand.of(Some(name))).map_or(0.0, Series::peak)
            }
            Resource::Memory => learned.memory_peak(name).unwrap_or_default().units(),
        }
    }

    pub fn amount(&self, units: f64) -> Quantity {
        Quantity::from_units(units - 1e-7).round_up(self.metric.resource.unit())
    }

    fn steps(&self, name: &str, request: Quantity) -> Vec<String> {
        let Sums { to_stay_parked, for_surge, at_max_replicas, wanted, .. } = self.sums;
        let (Hpa { min_replicas, max_replicas, .. }, percent) = (self.hpa, self.metric.percent);
        let whose = if self.demand.is_some() { "all pods together" } else { "one pod" };
        let mut steps = vec![
            format!("the peak of {whose} is {}", self.amount(self.peak)),
            format!("staying at {min_replicas} replicas under {percent}% takes {}", self.amount(to_stay_parked)),
        ];
        if for_surge > to_stay_parked {
            steps.push(format!("room for a surge at {max_replicas} replicas raises it to {}", self.amount(for_surge)));
        }
        if to_stay_parked.max(for_surge) > self.declared.units() {
            steps.push(format!("the declared request caps it at {}", self.declared));
        }
        if at_max_replicas >= wanted {
            steps.push(format!(
                "covering p95 of demand with {max_replicas} replicas raises it to {}",
                self.amount(wanted)
            ));
        }
        if request != self.amount(wanted) {
            steps.push(format!("the part of {name} is {request}"));
        }
        steps
    }

    /// It has no measured figure, since each change of the words costs a write.
    fn note(&self) -> Note {
        let (Hpa { name, min_replicas, max_replicas, .. }, Utilization { resource, percent, .. }) =
            (self.hpa, self.metric);
        let hpa = format!("HorizontalPodAutoscaler {name}");
        match self.sums.regime {
            Regime::Parked if self.sums.for_surge > self.sums.to_stay_parked => Reason::HPAParked.because(format!(
                "{hpa} stays at {min_replicas} replicas, and {resource} keeps room for a surge at {max_replicas}; a higher \
                 maxReplicas frees more"
            )),
            Regime::Parked => Reason::HPAParked.because(format!(
                "{hpa} stays at {min_replicas} replicas, and {resource} keeps it there; a target above {percent}% frees more"
            )),
            Regime::InRange => Reason::HPAInRange.because(format!(
                "{hpa} scales with the load, so a smaller {resource} request would only add replicas; a target above \
                 {percent}% frees some"
            )),
            Regime::Pinned => Reason::HPAPinned.because(format!(
                "{hpa} is often at its {max_replicas} replicas, so the {resource} request has to cover the load; raise \
                 maxReplicas to let it scale"
            )),
        }
    }
}

fn covered<'a>(pod: &'a PodResources, metric: &'a Utilization) -> impl Iterator<Item = &'a Container> {
    pod.long_running().filter(|container| metric.covers(&container.name, metric.resource))
}
