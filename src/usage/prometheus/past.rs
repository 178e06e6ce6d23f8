//! Learns the history of many workloads once, for a command that keeps nothing.

use std::collections::HashMap;

use super::Prometheus;
use super::pod_owners::PodOwners;
use super::query::{self, Matcher};
use super::reader::{HISTORY_STEP, Reader};
use crate::base::schedule::{Span, Time};
use crate::model::cluster_state::ClusterState;
use crate::model::meta::{ObjectId, Uid};
use crate::recommend::{LONGEST_HISTORY, LearnedUsage};

/// Someone is waiting, and a few workloads make small replies, so they are read in long pieces.
const PIECE_FOR_FEW: Span = Span::hours(84);

impl Prometheus {
    /// Whether it has scraped cAdvisor lately. `None` stands for any namespace.
    pub async fn has_usage(&self, namespace: Option<&str>) -> Result<bool, String> {
        // One namespace may have only a nightly job. A day of a whole cluster would be a heavy query.
        let span = if namespace.is_some() { Span::days(1) } else { Span::minutes(15) };
        let namespace = namespace.map(Matcher::namespace);
        Ok(!self.instant(&query::count_containers(self.matchers().iter().chain(&namespace), span)).await?.is_empty())
    }

    pub async fn learn(
        &self,
        cluster: &ClusterState,
        namespace: &str,
        workloads: &[&ObjectId],
        now: Time,
    ) -> Result<HashMap<Uid, LearnedUsage>, String> {
        let pod_owners = cluster
            .namespaces
            .get(namespace)
            .map(|namespace_state| PodOwners::of(cluster, namespace_state))
            .unwrap_or_default();
        let mut reader = Reader::new(self, namespace, pod_owners, (now - LONGEST_HISTORY, now), HISTORY_STEP);
        if reader.narrow_if_few(workloads) {
            reader.read_in_pieces_of(PIECE_FOR_FEW);
        }
        let mut all = HashMap::<Uid, LearnedUsage>::new();
        while let Some(piece) = reader.next_piece().await? {
            for (workload, points) in piece {
                let learned = all.entry(workload).or_default();
                points.iter().for_each(|point| point.teach(learned));
            }
        }
        Ok(all)
    }
}
