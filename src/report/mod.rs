//! What the commands show, worked out and rendered with no I/O. `cli` reads the flags and the cluster, calls this
//! module and prints what it returns. Sizes come from the planner's own functions, so a command cannot disagree with
//! the controller.
//!
//! `podfit report` and `podfit dashboard` work out the findings of each [`Cluster`] from its `Inputs`, and join them in
//! one [`Report`]. That is rendered with `table`, `csv` or `html`, or through serde. `podfit export` renders the same
//! sizes with `export`. All start from [`preview`], which runs the planner's steps from the declared size. [`status`],
//! [`explain`] and [`savings`] are behind the commands of those names.

mod adaptive;
pub mod by;
pub mod cluster;
mod containers;
pub mod csv;
pub mod explain;
pub mod export;
mod findings;
mod held_back;
pub mod hpa;
pub mod html;
mod injected;
pub mod inputs;
pub mod job_runs;
pub mod namespaces;
mod next_steps;
pub mod nodes;
mod notes;
pub mod preview;
pub mod prices;
mod progress;
mod remedies;
pub mod savings;
pub mod status;
pub mod summary;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;
mod uneven;
pub mod words;
pub mod workload;

use std::collections::HashMap;

use serde::Serialize;

use crate::base::resources::is_default;
use crate::base::schedule::Time;
use by::By;
use cluster::Cluster;
use findings::Item;
use namespaces::Namespaces;
use nodes::NodeReport;
use prices::{Prices, cents};
use summary::{PolicyEffect, Summary, Totals};

/// What podfit would change and save. Its fields are the documented JSON and YAML output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    generated_at: Time,
    #[serde(skip_serializing_if = "is_default")]
    demo: bool,
    /// `None` for more than one.
    namespace: Option<String>,
    #[serde(skip)]
    namespaces: Namespaces,
    prices: Prices,
    summary: Summary,
    clusters: Vec<ClusterRow<'a>>,
    /// Where usage came from, and what the reader should bear in mind.
    notes: Vec<String>,
    /// By the money at stake.
    items: Vec<&'a Item>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClusterRow<'a> {
    name: &'a str,
    read_at: Option<Time>,
    error: Option<&'a str>,
    #[serde(flatten)]
    totals: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<&'a NodeReport>,
}

impl<'a> Report<'a> {
    pub fn new(clusters: &'a [Cluster], by: &By, prices: Prices, is_demo: bool, now: Time) -> Self {
        let (mut items, mut rows, mut cluster_notes) = (Vec::new(), Vec::new(), Vec::new());
        let (mut first_seen_in, mut effects) = (HashMap::new(), Vec::new());
        for Cluster { name, findings, error } in clusters {
            // Two contexts often lead to one cluster, whose workloads must count once.
            let (mut own, mut twin) = (Vec::new(), None);
            for item in findings.iter().flat_map(|findings| &findings.items) {
                match *first_seen_in.entry(&item.workload.key.uid).or_insert(name) {
                    first if first == name => own.push(item),
                    first => twin = Some(first),
                }
            }
            let distinct = findings.as_ref().filter(|_| twin.is_none());
            let prefix = if clusters.len() > 1 { format!("{name}: ") } else { String::new() };
            cluster_notes
                .extend(twin.map(|twin| format!("{prefix}This is the same cluster as {twin}, and counts once.")));
            cluster_notes.extend(distinct.iter().flat_map(|found| &found.notes).map(|note| format!("{prefix}{note}")));
            effects.extend(distinct.and_then(|findings| findings.policy));
            rows.push(ClusterRow {
                name,
                read_at: findings.as_ref().map(|findings| findings.read_at),
                error: error.as_deref(),
                totals: Totals::of(&own),
                nodes: distinct.and_then(|findings| findings.nodes.as_ref()),
            });
            items.extend(own);
        }
        // The sort is stable, so ties stay in order of name.
        items.sort_by(|a, b| b.stake().total_cmp(&a.stake()));
        let policy = effects.into_iter().reduce(|first, second| PolicyEffect {
            matched: first.matched + second.matched,
            monthly_saving_without: cents(first.monthly_saving_without + second.monthly_saving_without),
        });
        let read = clusters.iter().filter_map(|cluster| Some(cluster.findings.as_ref()?.namespaces.clone()));
        let namespaces = read.reduce(Namespaces::union).unwrap_or(Namespaces::All);
        Self {
            generated_at: now,
            demo: is_demo,
            namespace: namespaces.single().map(String::from),
            namespaces,
            prices,
            summary: Summary::of(&items, by, policy),
            clusters: rows,
            notes: [notes::on_higher_targets(&items), cluster_notes, vec![notes::on_prices(prices)]].concat(),
            items,
        }
    }

    fn has_groups(&self) -> bool {
        self.items.iter().flat_map(|item| &item.containers).any(|container| container.group.is_some())
    }

    fn has_several_clusters(&self) -> bool {
        self.clusters.len() > 1
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}
