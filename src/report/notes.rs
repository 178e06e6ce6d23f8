//! The notes under a report. They say where the usage came from, and what the figures leave out.

use super::by::{By, UNLABELLED};
use super::findings::Item;
use super::hpa::HigherTarget;
use super::inputs::{Inputs, Source};
use super::prices::Prices;
use super::text::count;
use super::words::dollars;
use crate::base::reason::Reason;

pub fn on_cluster(inputs: &Inputs<'_>, items: &[Item]) -> Vec<String> {
    let mut notes = on_sources(inputs, items);
    notes.extend(on_gaps(inputs, items));
    notes
}

pub fn on_prices(Prices { core_month, gib_month }: Prices) -> String {
    format!(
        "Prices are ${core_month} a core and ${gib_month} a GiB for a month. Freed requests save money once nodes are \
         removed, which --nodes works out."
    )
}

pub fn on_higher_targets(items: &[&Item]) -> Vec<String> {
    const MOST_SHOWN: usize = 5;
    let mut all: Vec<_> =
        items.iter().filter_map(|item| Some((&item.workload, item.higher_target.as_ref()?))).collect();
    all.sort_by(|a, b| a.1.monthly_change.total_cmp(&b.1.monthly_change));
    let mut notes = Vec::new();
    for (workload, priced) in all.iter().take(MOST_SHOWN) {
        let HigherTarget { from_percent, to_percent, edit, .. } = &priced.target;
        let saving = dollars(priced.monthly_change);
        notes.push(format!("An HPA target of {to_percent}% instead of {from_percent}% would save up to {saving} a month on {workload}: {edit}"));
    }
    if all.len() > MOST_SHOWN {
        notes.push(format!("-o json has the same for {} more.", all.len() - MOST_SHOWN));
    }
    notes
}

fn on_sources(inputs: &Inputs<'_>, items: &[Item]) -> Vec<String> {
    let from = |source| count_workloads(items, |item| item.source == Some(source));
    let mut notes = Vec::new();
    if from(Source::Generated).is_some() {
        notes.push("This is a demo: the workloads and their usage are generated, and no cluster was read.".into());
    }
    if let Some((store, name)) = inputs.store {
        if let Some(workloads) = from(store) {
            notes.push(format!("The usage of {workloads} is from {store:?} at {name}."));
        } else if inputs.unused_store.is_none() {
            notes.push(format!("{store:?} at {name} adds no usage for these pods."));
        }
    }
    if let Some(workloads) = from(Source::Checkpoint) {
        notes.push(format!("The usage of {workloads} is from podfit's checkpoints."));
    }
    if let Some(workloads) = from(Source::Live) {
        notes.push(format!(
            "The usage of {workloads} is one sample, taken just now. It misses every peak, so do not size by it: pass \
             --prometheus-url, or run podfit in recommend mode for a week."
        ));
    }
    if let Some(cause) = inputs.unused_store {
        notes.push(format!("{cause}."));
    }
    if let Some(cause) = inputs.sampling_error {
        notes.push(format!("Sampling failed: {cause}."));
    }
    notes
}

fn on_gaps(inputs: &Inputs<'_>, items: &[Item]) -> Vec<String> {
    let mut notes = Vec::new();
    // A live sample has a note of its own.
    let is_short = |item: &Item| item.source != Some(Source::Live) && item.is_held_by(Reason::InsufficientHistory);
    if let Some(workloads) = count_workloads(items, is_short) {
        notes.push(format!(
            "The history of {workloads} is too short. By default a decrease needs 7 days, and an increase an hour."
        ));
    }
    if let Some(workloads) = count_workloads(items, |item| !item.has_recommendation()) {
        notes.push(format!("No usage was found for {workloads}."));
    }
    if let Some(workloads) = count_workloads(items, |item| item.share_of_time.is_none()) {
        notes.push(format!("The totals leave out {workloads} with too few completed Jobs to tell how long they run."));
    }
    if let By::Label(key) = inputs.by
        && let Some(workloads) = count_workloads(items, |item| item.counted_under == UNLABELLED)
    {
        notes.push(format!("{UNLABELLED} stands for {workloads} without the label {key}, on itself or its namespace."));
    }
    if !inputs.unreadable.is_empty() {
        let kinds: Vec<&str> = inputs.unreadable.iter().map(|watched_kind| watched_kind.kind().1).collect();
        notes.push(format!("Not taken into account, since you may not list them: {} objects.", kinds.join(", ")));
    }
    notes
}

/// Such as `2 workloads`, or `None` if none matches.
fn count_workloads(items: &[Item], matches: impl Fn(&Item) -> bool) -> Option<String> {
    match items.iter().filter(|item| matches(item)).count() {
        0 => None,
        number => Some(count(number, "workload")),
    }
}
