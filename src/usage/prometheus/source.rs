//! Prometheus as a [`HistorySource`]. Usage comes from cAdvisor's series, and the owners of past pods from those of
//! kube-state-metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::client::{Prometheus, When};
use super::clusters::check_single_cluster;
use super::labels::{Label, LabelNames};
use super::query::{self, Matcher};
use super::reply::Series;
use crate::api::policy::{GroupBy, Groups};
use crate::api::workload_size::{UsageQuery, UsageSource};
use crate::base::resources::PerResource;
use crate::base::schedule::{Span, Time};
use crate::plan::grouping::key_of_cores;
use crate::usage::Point;
use crate::usage::history::{Error, HistorySource, Ownership, PastGroups, RangeQuery, RangeUsage};

/// CPU needs two scrapes within its window. This holds them when they are five minutes apart.
const WIDE_CPU_WINDOW: Span = Span::minutes(11);

impl HistorySource for Prometheus {
    fn describe(&self, step: Span, cpu_window: Span) -> UsageSource {
        let (matchers, labels) = (query::selector(self.matchers()), self.labels().to_string());
        let query = UsageQuery { matchers, labels, step, window: cpu_window };
        UsageSource { name: "Prometheus".into(), query: Some(query) }
    }

    fn advice_if_empty(&self) -> &'static str {
        "check --prometheus-matcher and --prometheus-labels, and that the store has cAdvisor's series"
    }

    fn usage<'a>(&'a self, range: &'a RangeQuery<'a>) -> BoxFuture<'a, Result<RangeUsage, Error>> {
        async move {
            let mut cpu_window = range.cpu_window;
            let mut series = self.usage_series(range, cpu_window).await?;
            if cpu_window < WIDE_CPU_WINDOW && are_scrapes_far_apart(&series) {
                cpu_window = WIDE_CPU_WINDOW;
                series = self.usage_series(range, cpu_window).await?;
            }
            check_single_cluster(&series, self.labels(), self.matchers())?;
            let points = tokio::task::block_in_place(|| points_by_pod(series, range.first, range.last));
            Ok(RangeUsage { points, cpu_window })
        }
        .boxed()
    }

    fn owners<'a>(
        &'a self,
        namespace: &'a str,
        span: Span,
        until: Time,
    ) -> BoxFuture<'a, Result<Vec<Ownership>, Error>> {
        async move {
            let of_kind = |metric: &str, label: &str, more: &[Matcher]| {
                query::owners(metric, label, &self.object_selector(namespace, more), span)
            };
            let of_all_kinds = query::OWNED.map(|(_, metric, label)| of_kind(metric, label, &[])).join(" or ");
            if let Ok(series) = self.series(&of_all_kinds, When::At(until)).await? {
                return Ok(series.into_iter().filter_map(ownership).collect());
            }
            // Each kind has its name in another label, so a reply that was cut is split by kind first.
            let mut series = Vec::new();
            for (_, metric, label) in query::OWNED {
                let query = |more: &[Matcher]| of_kind(metric, label, more);
                series.extend(self.whole(When::At(until), &Label(label.into()), query).await?);
            }
            Ok(series.into_iter().filter_map(ownership).collect())
        }
        .boxed()
    }

    fn groups<'a>(&'a self, range: &'a RangeQuery<'a>, by: &'a Groups) -> BoxFuture<'a, Result<PastGroups, Error>> {
        let label = query::label_name(by.label.as_deref().unwrap_or_default());
        match by.by {
            GroupBy::PodLabel => self.past_labels(range, label).boxed(),
            GroupBy::NodeLabel => self.past_nodes(range, Some(label)).boxed(),
            GroupBy::NodeSize | GroupBy::Ordinal => self.past_nodes(range, None).boxed(),
        }
    }
}

impl Prometheus {
    async fn past_labels(&self, range: &RangeQuery<'_>, label: String) -> Result<PastGroups, Error> {
        let (has_it, by) = (format!(r#"{label}!="""#), format!("pod, {label}"));
        let query = |more: &[Matcher]| {
            query::seen("kube_pod_labels", &self.object_selector(range.namespace, more), &has_it, &by, range.step)
        };
        let mut past = PastGroups::default();
        for series in self.whole(steps_of(range), &Label("pod".into()), query).await? {
            let steps = past.labels.entry(series.label("pod").into()).or_default();
            for (at, _) in &series.values {
                steps
                    .entry(Time(*at as i64))
                    .and_modify(|value| *value = None)
                    .or_insert_with(|| Some(series.label(&label).into()));
            }
        }
        Ok(past)
    }

    /// With no label, a node's key is its size.
    async fn past_nodes(&self, range: &RangeQuery<'_>, label: Option<String>) -> Result<PastGroups, Error> {
        let span = range.last + range.cpu_window - range.first;
        let mut past = PastGroups::default();
        let pods = |more: &[Matcher]| {
            query::seen("kube_pod_info", &self.object_selector(range.namespace, more), r#"node!="""#, "pod, node", span)
        };
        for series in self.whole(When::At(range.last), &Label("pod".into()), pods).await? {
            past.nodes_of_pods.insert(series.label("pod").into(), series.label("node").into());
        }
        let (metric, has_it, by) = match &label {
            Some(label) => ("kube_node_labels", format!(r#"{label}!="""#), format!("node, {label}")),
            None => ("kube_node_status_allocatable", r#"resource="cpu""#.into(), "node".into()),
        };
        let nodes = |more: &[Matcher]| {
            query::seen(metric, &query::selector(self.matchers().iter().chain(more)), &has_it, &by, span)
        };
        let last_step = When::Range { first: range.last, last: range.last, step: range.step };
        for series in self.whole(last_step, &Label("node".into()), nodes).await? {
            let key = match &label {
                Some(label) => Some(series.label(label).into()),
                None => series.values.first().map(|(_, cores)| key_of_cores(cores.0)),
            };
            past.keys_of_nodes.extend(key.map(|key| (series.label("node").into(), key)));
        }
        Ok(past)
    }

    /// Whether it has scraped cAdvisor lately. `None` stands for any namespace.
    pub async fn has_usage(&self, namespace: Option<&str>) -> Result<bool, String> {
        // One namespace may have only a nightly job. A day of a whole cluster would be a heavy query.
        let span = if namespace.is_some() { Span::days(1) } else { Span::minutes(15) };
        let namespace = namespace.map(|name| Matcher::namespace(self.labels(), name));
        let count = query::count_containers(self.labels(), self.matchers().iter().chain(&namespace), span);
        Ok(!self.instant(&count).await?.is_empty())
    }

    /// For the series of kube-state-metrics. Their labels describe an object, so a collector does not rename them.
    fn object_selector(&self, namespace: &str, more: &[Matcher]) -> String {
        let namespace = Matcher::namespace(&LabelNames::default(), namespace);
        query::selector(self.matchers().iter().chain([&namespace]).chain(more))
    }

    async fn usage_series(&self, range: &RangeQuery<'_>, cpu_window: Span) -> Result<Vec<Series>, Error> {
        let labels = self.labels();
        let mut matchers = [self.matchers(), &[Matcher::namespace(labels, range.namespace)]].concat();
        if let Some(prefixes) = range.pod_prefixes {
            matchers.push(Matcher::pods_starting(labels, prefixes.iter().map(String::as_str)));
        }
        let query = |more: &[Matcher]| {
            let selector = query::selector(matchers.iter().chain(more));
            query::usage(labels, &selector, range.step, cpu_window, range.needs_scrapes)
        };
        let mut all = self.whole(steps_of(range), &labels.pod, query).await?;
        all.iter_mut().for_each(|series| labels.rename(&mut series.metric));
        Ok(all)
    }
}

fn steps_of(range: &RangeQuery<'_>) -> When {
    When::Range { first: range.first, last: range.last, step: range.step }
}

/// Memory needs only one scrape and CPU needs two, so then there is much memory and little CPU. Nodes can be scraped at
/// different intervals, so one container that has run for some time is enough.
fn are_scrapes_far_apart(all: &[Series]) -> bool {
    const LEAST_STEPS: usize = 12;
    let mut counts = BTreeMap::<(&str, &str), PerResource<usize>>::new();
    for series in all.iter().filter(|series| !series.label("container").is_empty()) {
        let count = counts.entry((series.label("pod"), series.label("container"))).or_default();
        match series.label(query::MEASURE) {
            query::CPU => count.cpu += series.values.len(),
            query::MEMORY => count.memory += series.values.len(),
            _ => {}
        }
    }
    let total = PerResource::from_fn(|resource| counts.values().map(|count| count[resource]).sum::<usize>());
    let lacks_cpu = |count: &PerResource<usize>| count.cpu * 2 < count.memory;
    lacks_cpu(&total) || counts.values().any(|count| count.memory >= LEAST_STEPS && lacks_cpu(count))
}

fn ownership(Series { mut metric, .. }: Series) -> Option<Ownership> {
    let object = query::OWNED.iter().find_map(|(kind, _, label)| Some(((*kind).to_owned(), metric.remove(*label)?)))?;
    let owner = ["owner_kind", "owner_name"].map(|label| metric.remove(label).unwrap_or_default());
    Some(Ownership { object, owner: owner.into() })
}

fn points_by_pod(all: Vec<Series>, first: Time, last: Time) -> BTreeMap<String, Vec<Point>> {
    let mut series_by_pod = BTreeMap::<String, Vec<Series>>::new();
    for series in all {
        series_by_pod.entry(series.label("pod").into()).or_default().push(series);
    }
    let mut by_pod = BTreeMap::new();
    for (pod, series) in series_by_pod {
        let points = points_of(&pod, &series, first, last);
        by_pod.insert(pod, points);
    }
    by_pod
}

/// Joins the series of one pod. A time that was not asked for is dropped: one in the future would shut out the rest.
fn points_of(pod: &str, all: &[Series], first: Time, last: Time) -> Vec<Point> {
    let pod = Arc::<str>::from(pod);
    let mut points = BTreeMap::new();
    for series in all {
        let name = series.label("container");
        let measure = series.label(query::MEASURE);
        let container = Arc::<str>::from(name);
        let values = series.values.iter().map(|(at, value)| (Time(*at as i64), value.0));
        for (at, value) in values.filter(|(at, _)| (first..=last).contains(at)) {
            let point = points.entry((name, at)).or_insert_with(|| Point {
                pod: pod.clone(),
                container: container.clone(),
                at,
                ..Point::default()
            });
            match measure {
                // A counter that was reset slopes down, and memory that has not been measured yet is zero.
                query::CPU if value >= 0.0 || value.is_nan() => point.usage.cpu = Some(value),
                query::MEMORY | query::POD_MEMORY if value != 0.0 => {
                    point.usage.memory = Some(point.usage.memory.map_or(value, |other| other.max(value)))
                }
                query::UNRECLAIMABLE if value > 0.0 => point.unreclaimable = Some(value),
                query::SCRAPES => point.scrapes = Some(value as u32),
                query::THROTTLED if value.is_finite() => point.throttled = Some(value),
                _ => {}
            }
        }
    }
    let (of_pod, mut of_containers): (Vec<Point>, Vec<Point>) =
        points.into_values().partition(|point| point.container.is_empty());
    add_shared_memory(&mut of_containers, &of_pod);
    of_containers
}

/// Gives one point of each time what the pod's own total has beyond all of its containers.
fn add_shared_memory(of_containers: &mut [Point], of_pod: &[Point]) {
    let mut left: BTreeMap<Time, f64> =
        of_pod.iter().filter_map(|point| Some((point.at, point.usage.memory?))).collect();
    for point in of_containers.iter() {
        left.entry(point.at).and_modify(|bytes| *bytes -= point.usage.memory.unwrap_or(0.0));
    }
    for point in of_containers.iter_mut().filter(|point| point.usage.memory.is_some()) {
        point.shared = left.remove(&point.at).map(|bytes| bytes.max(0.0));
    }
}

/// Reads the reply to a range query, and learns from it.
#[cfg(any(test, fuzzing))]
pub fn fuzz_reply(body: &[u8]) -> bool {
    use super::reply::series_of;
    use crate::base::resources::Resource;
    use crate::recommend::LearnedUsage;
    use crate::usage::exchange::Answer;

    let Ok(Ok(result)) = series_of(&Answer { body: body.into(), ..Answer::default() }) else { return false };
    let now = Time(Span::days(30).0);
    let mut learned = LearnedUsage::default();
    for point in points_of("pod", &result, Time(0), now) {
        for observation in Resource::ALL.into_iter().filter_map(|resource| point.observation(resource)) {
            learned.observe("app", observation);
        }
    }
    assert_eq!(LearnedUsage::decode(&learned.encode()).as_ref(), Ok(&learned));
    let estimate = |resource| learned.estimate("app", resource, Default::default(), &Default::default(), now);
    Resource::ALL.map(estimate).iter().any(Option::is_some)
}
