//! Datadog as a [`HistorySource`]. Usage comes from the metrics of its agent's kubelet check, and past pods are matched
//! to workloads by their names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Datadog;
use super::client::Series;
use super::query::{self, CLUSTER, CONTAINER, MEASURES, Measure, POD};
use crate::api::workload_size::UsageSource;
use crate::base::schedule::{Span, Time};
use crate::usage::Point;
use crate::usage::history::{Error, HistorySource, LEAST_PERIODS, Ownership, RangeQuery, RangeUsage};

const NANOCORES_IN_CORE: f64 = 1e9;

impl HistorySource for Datadog {
    fn describe(&self, _: Span, _: Span) -> UsageSource {
        UsageSource { name: "Datadog".into(), query: None }
    }

    fn advice_if_empty(&self) -> &'static str {
        "check --datadog-tag, and that Datadog has kubernetes.memory.working_set with the tags kube_namespace, pod_name \
         and kube_container_name"
    }

    fn usage<'a>(&'a self, range: &'a RangeQuery<'a>) -> BoxFuture<'a, Result<RangeUsage, Error>> {
        async move {
            let query =
                query::usage(&self.tags, range.namespace, range.pod_prefixes, range.step).map_err(Error::Failed)?;
            // Datadog names a step by its start, and podfit by its end.
            let series = self.series(&query, range.first - range.step, range.last - Span(1)).await?;
            if self.tags.iter().all(|tag| tag.key != CLUSTER) {
                check_single_cluster(&series)?;
            }
            let points = tokio::task::block_in_place(|| points_by_pod(&series, range))?;
            Ok(RangeUsage { points, cpu_window: range.step })
        }
        .boxed()
    }

    fn owners<'a>(&'a self, _: &'a str, _: Span, _: Time) -> BoxFuture<'a, Result<Vec<Ownership>, Error>> {
        std::future::ready(Ok(Vec::new())).boxed()
    }
}

fn check_single_cluster(all: &[Series]) -> Result<(), Error> {
    let clusters: BTreeSet<&str> = all.iter().map(|series| series.tag(CLUSTER).unwrap_or_default()).collect();
    match Vec::from_iter(clusters)[..] {
        [one, other, ..] => Err(Error::Failed(format!(
            "Datadog has this namespace under both the cluster names {one:?} and {other:?}; name this one with \
             --datadog-tag {CLUSTER}:NAME"
        ))),
        _ => Ok(()),
    }
}

/// One container in one step.
#[derive(Default)]
struct Step {
    point: Point,
    periods: Option<f64>,
    throttled_periods: Option<f64>,
}

fn points_by_pod(all: &[Series], range: &RangeQuery<'_>) -> Result<BTreeMap<String, Vec<Point>>, Error> {
    let mut steps = BTreeMap::<(&str, &str, Time), Step>::new();
    for series in all.iter().filter(|series| !series.pointlist.is_empty()) {
        // Datadog coarsens a long range without saying so, and the mean of a longer step hides CPU's peaks.
        if ![range.step.0, range.step.0 * 1000].contains(&series.interval) {
            let (asked, given) = (range.step.0, series.interval);
            return Err(Error::TooMuch(format!("Datadog answered in steps of {given} s, and podfit needs {asked} s")));
        }
        let (Some(pod), Some(container)) = (series.tag(POD), series.tag(CONTAINER)) else { continue };
        let Some((measure, ..)) = MEASURES.get(series.query_index) else { continue };
        let names = (Arc::<str>::from(pod), Arc::<str>::from(container));
        for (start, value) in &series.pointlist {
            let at = Time((start / 1000.0) as i64) + range.step;
            // A null is a step without a sample, and not one without usage.
            let Some(value) = value.filter(|value| *value >= 0.0 && (range.first..=range.last).contains(&at)) else {
                continue;
            };
            let step = steps.entry((pod, container, at)).or_insert_with(|| Step {
                point: Point { pod: names.0.clone(), container: names.1.clone(), at, ..Point::default() },
                ..Step::default()
            });
            step.take(*measure, value);
        }
    }
    let mut by_pod = BTreeMap::<String, Vec<Point>>::new();
    for ((pod, ..), step) in steps {
        by_pod.entry(pod.into()).or_default().push(step.into_point(range.step));
    }
    Ok(by_pod)
}

impl Step {
    /// A step can have two values, if the cluster has had two names. The larger one counts.
    fn take(&mut self, measure: Measure, value: f64) {
        let raise = |known: &mut Option<f64>, value: f64| *known = Some(known.map_or(value, |other| other.max(value)));
        match measure {
            Measure::Nanocores => raise(&mut self.point.usage.cpu, value / NANOCORES_IN_CORE),
            // Memory that has not been measured yet is zero.
            Measure::WorkingSet | Measure::Rss | Measure::Samples if value == 0.0 => {}
            Measure::WorkingSet => raise(&mut self.point.usage.memory, value),
            Measure::Rss => raise(&mut self.point.unreclaimable, value),
            Measure::Periods => raise(&mut self.periods, value),
            Measure::ThrottledPeriods => raise(&mut self.throttled_periods, value),
            Measure::Samples => self.point.scrapes = self.point.scrapes.max(Some(value as u32)),
        }
    }

    fn into_point(mut self, step: Span) -> Point {
        if let (Some(periods), Some(throttled)) = (self.periods, self.throttled_periods) {
            let has_run_enough = periods * step.0 as f64 >= LEAST_PERIODS.into();
            self.point.throttled = Some(if has_run_enough { (throttled / periods).min(1.0) } else { 0.0 });
        }
        self.point
    }
}
