//! Reads one namespace's usage over a range of time, a piece at a time and oldest first, and sorts it by workload.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::client::{Error, Prometheus, Series};
use super::names::common_start;
use super::pod_owners::{Identity, PodOwners};
use super::query::{self, Matcher};
use crate::api::workload_size::{UsageQuery, UsageSource};
use crate::base::resources::{PerResource, Resource};
use crate::base::schedule::{Span, Time};
use crate::model::meta::{ObjectId, Uid};
use crate::recommend::{LearnedUsage, Observation, demand};

pub const HISTORY_STEP: Span = Span::minutes(5);
const STEPS_IN_PIECE: i64 = 288;
/// For more workloads than this, the whole namespace is read.
const MOST_NAMED: usize = 16;
/// CPU needs two scrapes within its window. This holds them when they are a minute apart.
const CPU_WINDOW: Span = Span::minutes(3);
/// The same for five minutes.
const WIDE_CPU_WINDOW: Span = Span::minutes(11);

/// One container's usage in the step that ends at `at`.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub pod: Arc<str>,
    pub container: Arc<str>,
    pub at: Time,
    pub started: Option<Time>,
    pub usage: PerResource<Option<f64>>,
    /// The share of scheduler periods in which it was throttled.
    pub throttled: Option<f64>,
}

impl Point {
    /// What there is to learn from it.
    pub fn observation(&self, resource: Resource) -> Option<Observation> {
        let share = self.throttled.filter(|_| resource == Resource::Cpu).unwrap_or(0.0);
        Some(Observation { resource, at: self.at, usage: demand(self.usage[resource]?, share), started: self.started })
    }

    pub fn teach(&self, learned: &mut LearnedUsage) {
        let observations = Resource::ALL.into_iter().filter_map(|resource| self.observation(resource));
        observations.for_each(|observation| learned.observe(&self.container, observation));
    }
}

/// Each workload's points, in order of time.
pub type Piece = HashMap<Uid, Vec<Point>>;

pub struct Reader<'a> {
    prometheus: &'a Prometheus,
    pod_owners: PodOwners,
    namespace: Matcher,
    pods: Option<Matcher>,
    step: Span,
    window: Span,
    steps_in_piece: i64,
    first: Time,
    next: Time,
    last: Time,
    first_seen: HashMap<Arc<str>, Time>,
}

impl<'a> Reader<'a> {
    /// Reads the steps that end after `since` and by `until`. They are aligned, which query front ends would do anyway.
    pub fn new(
        prometheus: &'a Prometheus,
        namespace: &str,
        pod_owners: PodOwners,
        (since, until): (Time, Time),
        step: Span,
    ) -> Self {
        let aligned = |time: Time| time - Span(time.0.rem_euclid(step.0));
        let first = aligned(since) + step;
        Self {
            prometheus,
            pod_owners,
            namespace: Matcher::namespace(namespace),
            pods: None,
            step,
            window: step.max(CPU_WINDOW),
            steps_in_piece: STEPS_IN_PIECE,
            first,
            next: first,
            last: aligned(until),
            first_seen: HashMap::new(),
        }
    }

    /// Spares Prometheus the pods that are not named after one of these workloads.
    pub fn narrow_to<'b>(&mut self, workloads: impl Iterator<Item = &'b str>) {
        self.pods = Some(Matcher::pods_starting(workloads.map(common_start)));
    }

    pub fn source(&self) -> UsageSource {
        let query =
            UsageQuery { matchers: query::selector(self.prometheus.matchers()), step: self.step, window: self.window };
        UsageSource { name: "Prometheus".into(), query: Some(query) }
    }

    /// Narrows the reading if the workloads are few, and of kinds whose pods' names are known. Says whether it did.
    pub fn narrow_if_few(&mut self, workloads: &[&ObjectId]) -> bool {
        let are_few = workloads.len() <= MOST_NAMED && workloads.iter().all(|id| id.built_in().is_some());
        if are_few {
            self.narrow_to(workloads.iter().map(|id| id.name.as_str()));
        }
        are_few
    }

    pub fn read_in_pieces_of(&mut self, span: Span) {
        self.steps_in_piece = span.0 / self.step.0;
    }

    /// The end of the last step that has been read.
    pub fn position(&self) -> Time {
        self.next - self.step
    }

    pub async fn next_piece(&mut self) -> Result<Option<Piece>, String> {
        while self.next <= self.last {
            let steps = self.steps_in_piece.min((self.last - self.next).0 / self.step.0 + 1);
            let last = self.next + Span((steps - 1) * self.step.0);
            match self.fetch(last).await {
                Ok(series) => {
                    self.next = last + self.step;
                    return Ok(Some(tokio::task::block_in_place(|| self.sort_out(series))));
                }
                Err(Error::TooMuch(_)) if steps > 1 => self.steps_in_piece = steps / 2,
                Err(error) => return Err(error.to_string()),
            }
        }
        Ok(None)
    }

    async fn fetch(&mut self, last: Time) -> Result<Vec<Series>, Error> {
        let everywhere = query::selector(self.prometheus.matchers().iter().chain([&self.namespace]));
        let selector = self.pods.as_ref().map_or(everywhere.clone(), |pods| format!("{everywhere},{pods}"));
        let series = loop {
            let query = query::usage(&selector, self.step, self.window);
            let series = self.prometheus.range(&query, self.next, last, self.step).await?;
            let count = |measure| -> usize {
                series.iter().filter(|own| label(own, query::MEASURE) == measure).map(|own| own.values.len()).sum()
            };
            // Memory needs only one scrape, so much memory with little CPU means that scrapes are far apart.
            let (cpu, memory) = (count(query::CPU), count(query::MEMORY));
            if self.window >= WIDE_CPU_WINDOW || cpu * 2 >= memory {
                break series;
            }
            self.window = WIDE_CPU_WINDOW;
        };
        if series.iter().any(|own| !self.pod_owners.exists(label(own, "pod"))) {
            let query = query::owners(&everywhere, last + self.window - self.next);
            self.pod_owners.add_owners(self.prometheus.series_at(&query, last).await?);
        }
        Ok(series)
    }

    fn sort_out(&mut self, series: Vec<Series>) -> Piece {
        let mut pods = BTreeMap::<&str, Vec<&Series>>::new();
        series.iter().for_each(|own| pods.entry(label(own, "pod")).or_default().push(own));
        let mut piece = Piece::new();
        for (pod, series) in pods {
            let Some(identity) = self.pod_owners.identify(pod) else { continue };
            let mut points = points_of(pod, &series, self.first, self.position());
            let Some(earliest) = points.iter().map(|point| point.at).min() else { continue };
            let first_seen = *self.first_seen.entry(pod.into()).or_insert(earliest);
            points.iter_mut().for_each(|point| self.place_in_life(point, &identity, first_seen));
            piece.entry(identity.workload).or_default().extend(points);
        }
        piece.values_mut().for_each(|points| points.sort_by_key(|point| point.at));
        piece
    }

    /// Sets when the point's pod started, and drops CPU that was used under a startup boost.
    fn place_in_life(&self, point: &mut Point, identity: &Identity, first_seen: Time) {
        let (started, boosted_until) = match identity.created.filter(|created| *created <= point.at) {
            Some(created) => (Some(created), identity.boosted_until),
            None => (
                (first_seen > self.first).then(|| first_seen - self.step),
                identity.boost.map(|longest| first_seen + longest),
            ),
        };
        point.started = started;
        if boosted_until.is_some_and(|until| point.at - self.window < until) {
            point.usage.cpu = None;
        }
    }
}

fn label<'a>(series: &'a Series, name: &str) -> &'a str {
    series.metric.get(name).map_or("", String::as_str)
}

/// Joins the series of one pod. A time that was not asked for is dropped: one in the future would shut out the rest.
pub(super) fn points_of(pod: &str, series: &[&Series], first: Time, last: Time) -> Vec<Point> {
    let (pod, mut points) = (Arc::<str>::from(pod), BTreeMap::new());
    for own in series {
        let (name, measure) = (label(own, "container"), label(own, query::MEASURE));
        let container = Arc::<str>::from(name);
        let values = own.values.iter().map(|(at, value)| (Time(*at as i64), value.0));
        for (at, value) in values.filter(|(at, _)| (first..=last).contains(at)) {
            let point = points.entry((name, at)).or_insert_with(|| {
                let (pod, container) = (pod.clone(), container.clone());
                Point { pod, container, at, started: None, usage: PerResource::default(), throttled: None }
            });
            match measure {
                // A counter that was reset slopes down, and memory that has not been measured yet is zero.
                query::CPU if value >= 0.0 || value.is_nan() => point.usage.cpu = Some(value),
                query::MEMORY if value != 0.0 => point.usage.memory = Some(value),
                query::THROTTLED if value.is_finite() => point.throttled = Some(value),
                _ => {}
            }
        }
    }
    points.into_values().collect()
}
