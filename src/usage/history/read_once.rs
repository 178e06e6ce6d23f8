//! Reads history once, for the commands that keep nothing between runs: `report`, `export` and `backtest`.

use std::collections::HashMap;

use super::pod_groups::PodGroups;
use super::pod_owners::PodOwners;
use super::reader::{HISTORY_STEP, Reader};
use super::{Error, HistorySource};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::{BuiltIn, ObjectId, Uid};
use crate::recommend::{LONGEST_HISTORY, LearnedUsage};
use crate::usage::Point;
use crate::usage::reading::teach_all;

/// Someone is waiting, and a few workloads make small replies, so they are read in long pieces.
const PIECE_FOR_FEW: Span = Span::hours(84);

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
    if reader.narrow_if_few(workloads) {
        reader.read_in_pieces_of(PIECE_FOR_FEW);
    }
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
