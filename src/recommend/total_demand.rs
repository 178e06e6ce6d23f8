//! The CPU that all of a workload's pods want together. An HPA keeps each pod's usage near a share of its request, so that
//! says nothing about what is needed. The sum does, and no resize changes it.

use serde::{Deserialize, Serialize};

use super::level::{Histogram, cores_at, level_of};
use super::{Coverage, DAY, DAYS_KEPT, SLOT, is_amount, push_keeping};
use crate::base::by_name::ByName;
use crate::base::schedule::{Span, Time};

const HALF_LIFE: Span = Span::days(7);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TotalDemand {
    pub coverage: Coverage,
    /// Of all containers, injected ones too.
    whole_pods: Series,
    containers: ByName<Series>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The Unix time of the newest sum.
    last: i64,
    /// Of the days that had any, oldest first.
    peaks: Vec<f32>,
    sums: Histogram,
}

/// What one container of one pod wanted at one moment.
#[derive(Clone, Copy, Debug)]
pub struct PodDemand<'a> {
    pub container: &'a str,
    pub cores: f64,
    pub is_starting: bool,
    /// The pod is on its way out, and its replacement is already counted.
    pub is_leaving: bool,
}

impl TotalDemand {
    /// Takes all that the workload's pods wanted at one moment.
    pub fn observe(&mut self, at: Time, pods: &[PodDemand<'_>]) {
        if pods.iter().all(|pod| pod.is_leaving) || self.coverage.newest().is_some_and(|newest| at <= newest) {
            return;
        }
        // A sum with a part missing would pass for a fall in demand.
        if !pods.iter().all(|pod| is_amount(pod.cores)) {
            return self.coverage.observe_invalid(at);
        }
        let mut busiest = ByName::<f64>::default();
        for pod in pods.iter().filter(|pod| !pod.is_starting) {
            let most = busiest.get_or_default(pod.container);
            *most = most.max(pod.cores);
        }
        let mut sums = ByName::<f64>::default();
        for pod in pods.iter().filter(|pod| !pod.is_leaving) {
            // What a starting pod uses beyond the others is its start, and no load.
            *sums.get_or_default(pod.container) +=
                busiest.get(pod.container).map_or(pod.cores, |most| most.min(pod.cores));
        }
        self.coverage.observe(at, None);
        self.whole_pods.observe(at, sums.values().sum());
        for (name, cores) in sums.iter() {
            self.containers.get_or_default(name).observe(at, *cores);
        }
        let is_gone = |series: &Series| at - Time(series.last) > Span::days(1);
        if self.containers.values().any(is_gone) {
            self.containers =
                std::mem::take(&mut self.containers).into_iter().filter(|(_, series)| !is_gone(series)).collect();
        }
    }

    /// `None` stands for whole pods.
    pub fn of(&self, container: Option<&str>) -> Option<&Series> {
        container
            .map_or(Some(&self.whole_pods), |name| self.containers.get(name))
            .filter(|series| !series.peaks.is_empty())
    }
}

impl Series {
    fn observe(&mut self, at: Time, cores: f64) {
        let elapsed = if self.peaks.is_empty() { 1 } else { (at.0 - self.last).clamp(1, DAY) };
        if self.peaks.is_empty() || at.0 / DAY > self.last / DAY {
            push_keeping(&mut self.peaks, 0.0, DAYS_KEPT);
        }
        if let Some(today) = self.peaks.last_mut() {
            *today = today.max(cores as f32);
        }
        self.sums.decay(0.5f64.powf(elapsed as f64 / HALF_LIFE.0 as f64) as f32);
        self.sums.add(level_of(cores), elapsed.min(SLOT) as f32 / SLOT as f32);
        self.last = at.0;
    }

    /// In cores, over the last 14 days.
    pub fn peak(&self) -> f64 {
        self.peaks.iter().copied().fold(0.0, f32::max).into()
    }

    pub fn p95(&self) -> f64 {
        self.sums.percentile(95.0).map_or(0.0, cores_at).min(self.peak())
    }

    /// The mean over time of something that depends on the demand.
    pub fn mean_of(&self, value_at: impl Fn(f64) -> f64) -> f64 {
        self.sums.shares().map(|(level, share)| value_at(cores_at(level).min(self.peak())) * f64::from(share)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_is_no_peak() {
        let pod = |cores, is_starting, is_leaving| PodDemand { container: "app", cores, is_starting, is_leaving };
        let mut demand = TotalDemand::default();
        demand.observe(Time(300), &[pod(0.25, false, false); 2]);
        demand.observe(Time(600), &[[pod(0.25, false, true); 2], [pod(2.0, true, false); 2]].concat());
        demand.observe(Time(900), &[pod(0.25, false, false), pod(f64::NAN, false, false)]);
        assert_eq!([None, Some("app")].map(|container| demand.of(container).unwrap().peak()), [0.5; 2]);
        assert!(demand.coverage.ends_invalid() && demand.of(Some("other")).is_none());
    }
}
