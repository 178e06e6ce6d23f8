//! How well a replay's sizes fitted the usage that followed them. It measures what was wasted, how often usage passed
//! the request, and how often the size changed.

use std::collections::BTreeMap;

use super::DAY;
use super::replay::Row;
use crate::base::resources::{Amounts, PerResource, Resource};
use crate::base::schedule::Span;

/// A figure is absent when no row had both the usage and the size for it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// The mean of the request less usage, in cores and bytes.
    pub unused: PerResource<Option<f64>>,
    /// The percentage of CPU usage that was above the request.
    pub cpu_depth: Option<f64>,
    /// The percentage of the request that went unused.
    pub slack: PerResource<Option<f64>>,
    /// The percentage of samples with CPU usage above the request.
    pub cpu_short: Option<f64>,
    /// The percentage of days on which memory usage passed the request.
    pub memory_overrun_days: Option<f64>,
    /// Changes of either request.
    pub resizes_per_day: Option<f64>,
    /// In cores and bytes.
    pub mean_request: PerResource<Option<f64>>,
    /// Only under an HPA.
    pub mean_replicas: Option<f64>,
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

fn percent_true(answers: impl IntoIterator<Item = bool>) -> Option<f64> {
    mean(answers.into_iter().map(|holds| if holds { 100.0 } else { 0.0 }))
}

impl Score {
    /// Scores the rows from `warm_up` after the first. They are in order of time, and each has its entry in `sizes`.
    pub fn of(rows: &[Row], sizes: &[Amounts], warm_up: Span) -> Self {
        let Some(start) = rows.first().map(|first| first.at + warm_up) else { return Self::default() };
        let skipped = rows.partition_point(|row| row.at < start);
        let (rows, sizes) = (&rows[skipped..], &sizes[skipped..]);
        let pairs = |resource: Resource| {
            let pair =
                move |(row, size): (&Row, &Amounts)| Some((row.at, row.usage[resource]?, size[resource]?.units()));
            rows.iter().zip(sizes).filter_map(pair)
        };
        let mean_request = PerResource::from_fn(|resource| mean(pairs(resource).map(|(_, _, size)| size)));
        let mean_used = |resource| mean(pairs(resource).map(|(_, usage, size)| usage.min(size)));
        let mut overruns = BTreeMap::<i64, bool>::new();
        for (at, usage, size) in pairs(Resource::Memory) {
            *overruns.entry((at - start).0 / DAY).or_default() |= usage > size;
        }
        let resizes = sizes.windows(2).filter(|pair| pair[0] != pair[1]).count() as f64;
        let has_sizes = mean_request != PerResource::default();
        Self {
            unused: PerResource::from_fn(|resource| {
                mean(pairs(resource).map(|(_, usage, size)| (size - usage).max(0.0)))
            }),
            cpu_depth: mean(pairs(Resource::Cpu).map(|(_, usage, _)| usage)).and_then(|usage| {
                let lacking = mean(pairs(Resource::Cpu).map(|(_, usage, size)| (usage - size).max(0.0)))?;
                Some(if usage > 0.0 { 100.0 * lacking / usage } else { 0.0 })
            }),
            slack: PerResource::from_fn(|resource| {
                Some(100.0 * (1.0 - mean_used(resource)? / mean_request[resource]?))
            }),
            cpu_short: percent_true(pairs(Resource::Cpu).map(|(_, usage, size)| usage > size)),
            memory_overrun_days: percent_true(overruns.into_values()),
            resizes_per_day: if has_sizes { days_of(rows).map(|days| resizes / days) } else { None },
            mean_request,
            mean_replicas: None,
        }
    }
}

/// The last time stands for as long as the others do on average.
fn days_of(rows: &[Row]) -> Option<f64> {
    let times = rows.chunk_by(|a, b| a.at == b.at).count() as f64;
    let span = rows.last()?.at - rows.first()?.at;
    (times > 1.0).then(|| span.0 as f64 * times / (times - 1.0) / DAY as f64)
}
