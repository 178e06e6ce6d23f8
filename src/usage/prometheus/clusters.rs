//! Notices when a store answers with the pods of several clusters, whose usage must not be mixed.

use std::collections::BTreeMap;

use super::labels::LabelNames;
use super::query::{MEASURE, MEMORY, Matcher, cluster_labels};
use super::reply::Series;
use crate::usage::history::Error;

/// When a label is renamed or added, the old series and the new one share a step or two.
const LEAST_SHARED_STEPS: usize = 3;

/// A label that a matcher is about has been thought of, whatever values that lets through.
pub fn check_single_cluster(all: &[Series], labels: &LabelNames, matchers: &[Matcher]) -> Result<(), Error> {
    let memory: Vec<&Series> = all.iter().filter(|series| series.label(MEASURE) == MEMORY).collect();
    for label in cluster_labels(labels).iter().filter(|label| !matchers.iter().any(|matcher| matcher.is_about(label))) {
        let label = &label.0;
        if let Some([one, other]) = values_side_by_side(&memory, label) {
            return Err(Error::Failed(format!(
                "the store has these pods under both {label}={one:?} and {label}={other:?}, which may be two clusters; \
                 name this one with --prometheus-matcher {label}=VALUE"
            )));
        }
    }
    Ok(())
}

/// Two values of the label that series have at the same time, either now or for a while.
fn values_side_by_side<'a>(all: &[&'a Series], label: &str) -> Option<[&'a str; 2]> {
    let first = all.first()?.label(label);
    if all.iter().all(|series| series.label(label) == first) {
        return None;
    }
    let mut least_and_greatest = BTreeMap::<i64, [&str; 2]>::new();
    for series in all {
        let value = series.label(label);
        for (at, _) in &series.values {
            let [least, greatest] = least_and_greatest.entry(*at as i64).or_insert([value; 2]);
            (*least, *greatest) = (value.min(least), value.max(greatest));
        }
    }
    let is_shared = |[least, greatest]: &&[&str; 2]| least != greatest;
    let latest = least_and_greatest.values().next_back().filter(is_shared);
    latest.or_else(|| least_and_greatest.values().filter(is_shared).nth(LEAST_SHARED_STEPS - 1)).copied()
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::super::reply::Number;
    use super::*;

    fn series(cluster: &str, steps: Range<i32>) -> Series {
        let metric = [(MEASURE, MEMORY), ("k8s_cluster", cluster)].map(|(name, value)| (name.into(), value.into()));
        Series { metric: metric.into(), values: steps.map(|step| (f64::from(step), Number(1.0))).collect() }
    }

    #[test]
    fn two_values_are_two_clusters_only_if_they_run_side_by_side() {
        let is_refused = |old: Range<i32>, new, matcher: &str| {
            let all = [series("", old), series("prod", new)];
            check_single_cluster(&all, &LabelNames::default(), &[matcher.parse().unwrap()]).is_err()
        };
        assert!(is_refused(0..10, 9..10, "job=kubelet"));
        assert!(is_refused(0..5, 0..10, "job=kubelet"));
        assert!(!is_refused(0..5, 4..10, "job=kubelet"));
        assert!(!is_refused(0..10, 0..10, "k8s_cluster=~.*"));
    }
}
