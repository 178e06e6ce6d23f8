//! Reads one namespace's usage over a range of time, and sorts it by workload.
//!
//! It reads a piece at a time and oldest first, so two weeks of a large namespace are never held at once. A piece that
//! is too much for the source is halved.

use std::collections::{BTreeMap, HashMap};

use super::pod_groups::PodGroups;
use super::pod_names::common_start;
use super::pod_owners::{Identity, PodOwners};
use super::{Error, HistorySource, RangeQuery};
use crate::api::workload_size::UsageSource;
use crate::base::schedule::{Span, Time};
use crate::model::meta::{ObjectId, Uid};
use crate::usage::Point;

pub const HISTORY_STEP: Span = Span::minutes(5);
const STEPS_IN_PIECE: i64 = 288;
/// For more workloads than this, the whole namespace is read.
const MOST_NAMED: usize = 16;
/// CPU needs two samples within its window. This holds them when they are a minute apart.
const CPU_WINDOW: Span = Span::minutes(3);

/// Each workload's points, in order of time.
pub type Piece = HashMap<Uid, Vec<Point>>;

pub struct Reader<'a> {
    source: &'a dyn HistorySource,
    pod_owners: PodOwners,
    pub pod_groups: PodGroups,
    pub needs_scrapes: bool,
    namespace: String,
    pod_prefixes: Option<Vec<String>>,
    step: Span,
    cpu_window: Span,
    steps_in_piece: i64,
    /// The ends of the first step, the next one to read, and the last.
    first: Time,
    next: Time,
    last: Time,
    /// By the name of the pod.
    first_seen: HashMap<String, Time>,
}

impl<'a> Reader<'a> {
    /// Reads the steps that end after `since` and by `until`. They are aligned, which query front ends would do anyway.
    pub fn new(
        source: &'a dyn HistorySource,
        namespace: &str,
        pod_owners: PodOwners,
        (since, until): (Time, Time),
        step: Span,
    ) -> Self {
        let aligned = |time: Time| time - Span(time.0.rem_euclid(step.0));
        let first = aligned(since) + step;
        Self {
            source,
            pod_owners,
            pod_groups: PodGroups::default(),
            needs_scrapes: true,
            namespace: namespace.into(),
            pod_prefixes: None,
            step,
            cpu_window: step.max(CPU_WINDOW),
            steps_in_piece: STEPS_IN_PIECE,
            first,
            next: first,
            last: aligned(until),
            first_seen: HashMap::new(),
        }
    }

    /// Spares the source the pods that are not named after one of these workloads.
    pub fn narrow_to<'b>(&mut self, workloads: impl Iterator<Item = &'b str>) {
        self.pod_prefixes = Some(workloads.map(|name| common_start(name).into()).collect());
    }

    pub fn describe(&self) -> UsageSource {
        self.source.describe(self.step, self.cpu_window)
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

    pub async fn next_piece(&mut self) -> Result<Option<Piece>, Error> {
        while self.next <= self.last {
            let steps = self.steps_in_piece.min((self.last - self.next).0 / self.step.0 + 1);
            let last = self.next + Span((steps - 1) * self.step.0);
            match self.fetch(last).await {
                Ok(points) => {
                    self.next = last + self.step;
                    return Ok(Some(tokio::task::block_in_place(|| self.group_by_workload(points))));
                }
                Err(Error::TooMuch(_)) if steps > 1 => self.steps_in_piece = steps / 2,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// The points up to `last`, by pod. Owners are asked for only if some pod no longer exists to name its own.
    async fn fetch(&mut self, last: Time) -> Result<BTreeMap<String, Vec<Point>>, Error> {
        let query = RangeQuery {
            namespace: &self.namespace,
            pod_prefixes: self.pod_prefixes.as_deref(),
            first: self.next,
            last,
            step: self.step,
            cpu_window: self.cpu_window,
            needs_scrapes: self.needs_scrapes,
        };
        let usage = self.source.usage(&query).await?;
        self.pod_groups.read(self.source, &query).await?;
        self.cpu_window = usage.cpu_window;
        if usage.points.keys().any(|pod| !self.pod_owners.exists(pod)) {
            let owners = self.source.owners(&self.namespace, last + self.cpu_window - self.next, last).await?;
            self.pod_owners.add_owners(owners);
        }
        Ok(usage.points)
    }

    fn group_by_workload(&mut self, by_pod: BTreeMap<String, Vec<Point>>) -> Piece {
        let mut piece = Piece::new();
        for (pod, mut points) in by_pod {
            let Some(identity) = self.pod_owners.identify(&pod) else { continue };
            let Some(earliest) = points.iter().map(|point| point.at).min() else { continue };
            self.pod_owners.rename_container(&identity.workload, &mut points);
            let first_seen = *self.first_seen.entry(pod).or_insert(earliest);
            points.retain(|point| identity.reset_at.is_none_or(|reset_at| point.at - self.cpu_window >= reset_at));
            points.iter_mut().for_each(|point| self.place_in_life(point, &identity, first_seen));
            points
                .iter_mut()
                .for_each(|point| point.group = self.pod_groups.group_of(&identity.workload, &point.pod, point.at));
            piece.entry(identity.workload).or_default().extend(points);
        }
        piece.values_mut().for_each(|points| points.sort_by_key(|point| point.at));
        piece
    }

    /// Sets when the point's pod started, and drops CPU that was used under a startup boost.
    fn place_in_life(&self, point: &mut Point, identity: &Identity, first_seen: Time) {
        let is_of_present_pod = identity.created.is_some_and(|created| created <= point.at);
        let boosted_until = if is_of_present_pod {
            point.started = identity.created;
            identity.boosted_until
        } else {
            // A pod that is there in the very first step may have started at any time before.
            if first_seen > self.first {
                point.started = Some(first_seen - self.step);
            }
            identity.boost.map(|longest| first_seen + longest)
        };
        if boosted_until.is_some_and(|until| point.at - self.cpu_window < until) {
            point.usage.cpu = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::BoxFuture;

    use super::*;
    use crate::base::resources::PerResource;
    use crate::model::meta::BuiltIn;
    use crate::usage::history::{Ownership, RangeUsage, points_of_workload};

    /// Has a point at every step for three past pods, and refuses a query for more steps than this.
    struct Store {
        most_steps: i64,
    }

    impl HistorySource for Store {
        fn describe(&self, _: Span, _: Span) -> UsageSource {
            UsageSource { name: "store".into(), query: None }
        }

        fn advice_if_empty(&self) -> &'static str {
            ""
        }

        fn usage<'a>(&'a self, query: &'a RangeQuery<'a>) -> BoxFuture<'a, Result<RangeUsage, Error>> {
            let steps = (query.last - query.first).0 / query.step.0 + 1;
            if steps > self.most_steps {
                return std::future::ready(Err(Error::TooMuch("too much".into()))).boxed();
            }
            let point = |pod: &str, step| Point {
                pod: pod.into(),
                container: "app".into(),
                at: query.first + Span(step * query.step.0),
                usage: PerResource { cpu: Some(1.0), memory: None },
                ..Point::default()
            };
            let pods = ["db-0", "db-adopted", "db-backup-0"];
            let points = pods.map(|pod| (pod.into(), (0..steps).map(|step| point(pod, step)).collect())).into();
            std::future::ready(Ok(RangeUsage { points, cpu_window: query.cpu_window })).boxed()
        }

        fn owners<'a>(&'a self, _: &'a str, _: Span, _: Time) -> BoxFuture<'a, Result<Vec<Ownership>, Error>> {
            let object = ("Pod".into(), "db-adopted".into());
            std::future::ready(Ok(vec![Ownership { object, owner: ("StatefulSet".into(), "db".into()) }])).boxed()
        }
    }

    async fn a_day_of_db(most_steps: i64) -> Result<Vec<Point>, Error> {
        let day = (Time(0), Time(0) + Span::days(1));
        points_of_workload(&Store { most_steps }, "shop", (BuiltIn::StatefulSet, "db"), day).await
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn pieces_shrink_until_the_source_takes_them_and_each_step_comes_once() {
        let points = a_day_of_db(50).await.unwrap();
        let times = |pod: &str| -> Vec<i64> {
            points.iter().filter(|point| *point.pod == *pod).map(|point| point.at.0).collect()
        };
        let every_step: Vec<i64> = (1..=288).map(|step| step * 300).collect();
        assert_eq!(times("db-0"), every_step, "by its name");
        assert_eq!(times("db-adopted"), every_step, "by its owner");
        assert!(times("db-backup-0").is_empty());
        assert!(matches!(a_day_of_db(0).await, Err(Error::TooMuch(_))));
    }
}
