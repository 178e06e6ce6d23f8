//! What the commands show, worked out and rendered with no I/O. `cli` reads the flags and the cluster, calls this
//! module and prints what it returns. Sizes come from the planner's own functions, so a command cannot disagree with
//! the controller.
//!
//! `podfit report` builds one [`Report`] from its [`Inputs`], and renders it with `table`, `csv` or `html`, or through
//! serde. `podfit export` renders the same sizes with `export`. Both start from [`preview`], which runs the planner's
//! steps from the declared size. [`status`], [`explain`] and [`savings`] are behind the commands of those names.

mod adaptive;
pub mod csv;
pub mod explain;
pub mod export;
mod findings;
pub mod hpa;
pub mod html;
pub mod inputs;
pub mod job_runs;
pub mod namespaces;
mod next_steps;
mod notes;
pub mod preview;
pub mod prices;
mod remedies;
pub mod savings;
pub mod status;
mod summary;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;
mod uneven;
pub mod words;
pub mod workload;

use serde::Serialize;

use crate::base::resources::is_default;
use crate::base::schedule::Time;
use findings::Item;
use inputs::Inputs;
use namespaces::Namespaces;
use prices::Prices;
use summary::Summary;

/// What podfit would change and save. Its fields are the documented JSON and YAML output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    generated_at: Time,
    #[serde(skip_serializing_if = "is_default")]
    demo: bool,
    /// `None` for more than one.
    namespace: Option<String>,
    #[serde(skip)]
    namespaces: Namespaces,
    prices: Prices,
    summary: Summary,
    /// Where usage came from, and what the reader should bear in mind.
    notes: Vec<String>,
    items: Vec<Item>,
}

impl Report {
    /// Under-sized workloads come first, by how much they lack. The rest follow by the money at stake.
    pub fn new(inputs: &Inputs<'_>) -> Self {
        let mut items: Vec<Item> = inputs.workloads.iter().filter_map(|usage| Item::of(usage, inputs)).collect();
        let weight = |item: &Item| if item.under_sized { item.shortage(inputs.prices) } else { item.stake() };
        // The sort is stable, so ties stay in order of name.
        items.sort_by(|a, b| b.under_sized.cmp(&a.under_sized).then(weight(b).total_cmp(&weight(a))));
        Self {
            generated_at: inputs.now,
            demo: inputs.is_demo,
            namespace: inputs.namespaces.single().map(String::from),
            namespaces: inputs.namespaces.clone(),
            prices: inputs.prices,
            summary: Summary::of(&items),
            notes: notes::notes(inputs, &items),
            items,
        }
    }

    pub fn has_recommendation(&self) -> bool {
        self.items.iter().any(Item::has_recommendation)
    }

    fn has_groups(&self) -> bool {
        self.items.iter().flat_map(|item| &item.containers).any(|container| container.group.is_some())
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}
