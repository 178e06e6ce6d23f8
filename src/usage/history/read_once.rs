//! Reads history once, for the commands that keep nothing between runs: `report`, `export` and `backtest`.

use std::collections::HashMap;

use super::pod_groups::PodGroups;
use super::pod_owners::PodOwners;
use super::reader::{HISTORY_STEP, Reader};
use super::{Error, HistorySource};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::{BuiltIn, ObjectId, Uid};
use crate::model::pod::Pod;
use crate::recommend::{LONGEST_HISTORY, LearnedUsage};
use crate::usage::Point;
use crate::usage::reading::teach_all;

/// Someone is waiting, and queries are rationed, so a piece is as long as keeps its reply to about 10 MiB. This is the
/// number of its containers times that of its steps.
const POINTS_IN_PIECE: i64 = 60_000;

/// Learns the usage of these workloads, and perhaps of others in their namespace.
pub async fn learn(
    source: &dyn HistorySource,
    cluster: &ClusterState,
    namespace: &str,
    workloads: &[&ObjectId],
    now: Time,
) -> Result<HashMap<Uid, LearnedUsage>, Error> {
    let pod_owners = PodOwners::of(cluster, namespace);
    let mut reader = Reader::new(source, namespace, pod_owners, (now - LONGEST_HISTORY, now), HISTORY_STEP);
    reader.pod_groups = PodGroups::of(cluster, namespace, workloads.iter().map(|id| &id.uid), now);
    reader.needs_scrapes = workloads.iter().any(|id| matches!(id.built_in(), Some(BuiltIn::CronJob | BuiltIn::Job)));
    let is_narrowed = reader.narrow_if_few(workloads);
    let containers = count_containers(cluster, namespace, workloads, is_narrowed);
    reader.read_in_pieces_of(Span(POINTS_IN_PIECE / containers * HISTORY_STEP.0).max(Span::days(1)));
    let mut all = HashMap::<Uid, LearnedUsage>::new();
    while let Some(piece) = reader.next_piece().await? {
        for (workload, points) in piece {
            let learned = all.entry(workload.clone()).or_default();
            reader.pod_groups.prepare(&workload, learned);
            teach_all(&points, learned);
        }
    }
    Ok(all)
}

/// About how many containers a query will find at each step. A workload with no pod now has probably had one.
fn count_containers(cluster: &ClusterState, namespace: &str, workloads: &[&ObjectId], is_narrowed: bool) -> i64 {
    let pods: Vec<&Pod> = match cluster.namespaces.get(namespace) {
        Some(state) if is_narrowed => workloads.iter().flat_map(|id| state.pods_of(&id.uid)).collect(),
        Some(state) => state.pods().collect(),
        None => Vec::new(),
    };
    let containers = pods.iter().map(|pod| pod.resources.as_ref().map_or(1, |pod| pod.long_running().count()));
    containers.sum::<usize>().max(workloads.len()).max(1) as i64
}

/// The usage of one workload, for a caller that has no cluster to ask about its pods.
pub async fn points_of_workload(
    source: &dyn HistorySource,
    namespace: &str,
    (kind, name): (BuiltIn, &str),
    range: (Time, Time),
) -> Result<Vec<Point>, Error> {
    let mut reader = Reader::new(source, namespace, PodOwners::default().with(kind, name), range, HISTORY_STEP);
    reader.narrow_to([name].into_iter());
    let mut points = Vec::new();
    while let Some(piece) = reader.next_piece().await? {
        points.extend(piece.into_values().flatten());
    }
    Ok(points)
}
