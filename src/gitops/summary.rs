//! Tells what was written and what was skipped: in lines for a terminal, and in Markdown for a pull request.

use super::location::Holder;
use super::write::{Change, Outcome};
use crate::base::quantity::Quantity;
use crate::base::resources::{PerResource, RequestLimit, Resource};
use crate::report::prices::Prices;
use crate::report::text::count;
use crate::report::words::{amount, dollars, saving};

pub fn lines(outcome: &Outcome<'_>) -> Vec<String> {
    let changes = outcome.changes.iter().map(|change| {
        format!("{}: {} {} {}", change.file.display(), change.holder.name(), change.resource, movement(change))
    });
    let skips =
        outcome.skips.iter().map(|skip| format!("Skipped {} {}: {}.", skip.holder.name(), skip.resource, skip.cause));
    changes.chain(skips).chain(outcome.notices.iter().cloned()).collect()
}

pub fn markdown(outcome: &Outcome<'_>, prices: Prices) -> String {
    let total: f64 = outcome.changes.iter().filter_map(|change| monthly_change(change, prices)).sum();
    let sizes = count(outcome.changes.len(), "size");
    let mut text = match outcome.changes.len() {
        0 => "podfit has no size to change.\n".to_owned(),
        _ if total <= 0.0 => {
            format!("podfit changes {sizes}, which saves {} a month in requests.\n", as_text(&dollars(total)))
        }
        _ => format!("podfit changes {sizes}, which adds {} a month in requests.\n", as_text(&dollars(total))),
    };
    if !outcome.changes.is_empty() {
        text += "\nMerging starts a rollout. Usage is the 95th percentile of CPU and the peak of memory.\n\n";
        text += "| Container | Resource | Change | Usage | Reason | Monthly saving | File |\n|---|---|---|---|---|---|---|\n";
    }
    for change in &outcome.changes {
        let used = change.holder.container.and_then(|name| change.holder.preview.used.get(name, change.resource));
        let price = monthly_change(change, prices).map(|change| saving(-change));
        text += &row(&[
            &change.holder.name(),
            change.resource.name(),
            &movement(change),
            &used.copied().map(amount).unwrap_or_default(),
            &reason(change),
            &price.unwrap_or_default(),
            &change.file.to_string_lossy(),
        ]);
    }
    if !outcome.skips.is_empty() {
        text +=
            "\n### Skipped\n\n| Container | Resource | Steady request | Cause, and what to do |\n|---|---|---|---|\n";
    }
    for skip in &outcome.skips {
        let request = show(skip.holder.steady().requests[skip.resource]);
        text += &row(&[&skip.holder.name(), skip.resource.name(), &request, &skip.cause]);
    }
    outcome.notices.iter().fold(text, |text, notice| format!("{text}\n{}\n", as_text(notice)))
}

fn movement(Change { from, to, .. }: &Change<'_>) -> String {
    let step = |what: &str, from, to| (from != to).then(|| format!("{what} {} -> {}", show(from), show(to)));
    let steps = [step("request", from.request, to.request), step("limit", from.limit, to.limit)];
    steps.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn show(quantity: Option<Quantity>) -> String {
    quantity.map_or("none".into(), |quantity| quantity.to_string())
}

fn reason(change: &Change<'_>) -> String {
    let Holder { preview, container, .. } = change.holder;
    let Some(name) = container else { return "the pod-level resources hold the containers".into() };
    if change.to != change.holder.steady().request_limit(change.resource) {
        return "the same value feeds a container that needs this much".into();
    }
    let steps =
        preview.recommended.get(name, change.resource).into_iter().flat_map(|recommended| recommended.steps.iter());
    let held = preview.held_by.iter().filter(|note| note.detail.starts_with(&format!("{name} {}", change.resource)));
    steps.map(ToString::to_string).chain(held.map(|note| note.detail.clone())).collect::<Vec<_>>().join("; ")
}

/// `None` for a batch workload, which runs only part of the time, and for a container within a pod-level request.
fn monthly_change(change: &Change<'_>, prices: Prices) -> Option<f64> {
    let Holder { preview, container, .. } = change.holder;
    let has_envelope =
        preview.sized_template.envelope.is_some_and(|envelope| envelope.requests[change.resource].is_some());
    if preview.is_batch || has_envelope == container.is_some() {
        return None;
    }
    let reserved = |pair: RequestLimit| pair.request.or(pair.limit).unwrap_or_default().units();
    let added = |resource: Resource| {
        if resource == change.resource { reserved(change.to) - reserved(change.from) } else { 0.0 }
    };
    Some(f64::from(preview.pods) * prices.monthly(PerResource::from_fn(added)))
}

fn row(cells: &[&str]) -> String {
    format!("| {} |\n", cells.iter().map(|cell| as_text(cell)).collect::<Vec<_>>().join(" | "))
}

/// No markup, link or mention can come of it.
fn as_text(text: &str) -> String {
    let mut escaped = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let next = characters.peek().copied().unwrap_or(' ');
        match character {
            _ if character.is_control() => escaped.push(' '),
            // The hosts find mentions, references and addresses after they have undone any escape.
            '@' | '#' | '!' if next != ' ' => escaped += &format!("\\{character}&#8203;"),
            ':' if next == '/' => escaped += ":&#8203;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '|' | '~' | '&' | '$' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text() {
        assert_eq!(as_text("a|b\n/close <i>[x](y)"), "a\\|b /close \\<i>\\[x\\](y)");
        assert_eq!(as_text("@all #1 http://x"), "\\@&#8203;all \\#&#8203;1 http:&#8203;//x");
    }
}
