//! The report's headline, and the way it writes money, amounts and lengths of history. The table and the HTML page
//! share them, so that both say the same.

use super::Report;
use super::containers::Container;
use super::findings::Item;
use super::prices::cents;
use super::summary::{PolicyEffect, Requests};
use super::text::{age, count, figure};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::schedule::Span;

/// With cents below $100, and with no sign.
pub fn dollars(amount: f64) -> String {
    format!("${}", figure(amount.abs(), if amount.abs() < 100.0 { 2 } else { 0 }))
}

/// A saving has no sign, and a cost that rises has a minus.
pub fn saving(amount: f64) -> String {
    match cents(amount) {
        0.0 => "$0".into(),
        amount => format!("{}{}", if amount < 0.0 { "-" } else { "" }, dollars(amount)),
    }
}

/// Memory that was declared in bytes, or as `1G`, is hard to compare with Mi.
pub fn amount(quantity: Quantity) -> String {
    if quantity >= Quantity::MIB { quantity.round_up(Quantity::MIB) } else { quantity }.to_string()
}

pub fn history(container: &Container) -> String {
    // Reading in steps takes a few minutes off the ends, which must not cost a whole day.
    let days = (container.history.0 + Span::minutes(15).0) / Span::days(1).0;
    match container.runs {
        _ if container.cpu.used.or(container.memory.used).is_none() => "none".into(),
        Some(runs) => count(runs as usize, "run"),
        None if days >= 2 => Span::days(days).to_string(),
        None => age(container.history),
    }
}

pub fn total(total: &Requests, unit: &str, arrow: &str) -> String {
    let decimals = [100.0, 1.0].into_iter().filter(|bound| total.declared.max(total.target) < *bound).count();
    format!("{} {arrow} {} {unit}", figure(total.declared, decimals), figure(total.target, decimals))
}

/// Such as `cluster prod, namespace shop`.
pub fn place(report: &Report<'_>) -> String {
    match report.clusters.as_slice() {
        [only] => format!("cluster {}, {}", only.name, report.namespaces),
        all => format!("{}, {}", count(all.len(), "cluster"), report.namespaces),
    }
}

pub fn headline(report: &Report<'_>) -> String {
    let (summary, items) = (&report.summary.all, &report.items);
    let change = summary.monthly_change;
    let provisional = summary.provisional_monthly_change;
    let has_short_history = items.iter().any(|item| item.is_held_by(Reason::InsufficientHistory));
    if change < 0.0 {
        let percent = -100.0 * change / summary.monthly_cost;
        format!(
            "podfit would save {} a month: {percent:.0}% of the {} that requests cost",
            dollars(change),
            dollars(summary.monthly_cost)
        )
    } else if change > 0.0 {
        format!(
            "podfit would add {} a month to the {} that requests cost",
            dollars(change),
            dollars(summary.monthly_cost)
        )
    } else if provisional < 0.0 {
        format!("Too early to be sure, but podfit might save {} a month", dollars(provisional))
    } else if !items.iter().any(|item| item.has_recommendation()) {
        "There is no usage to go by yet".into()
    } else if has_short_history {
        "There is too little history to change anything yet".into()
    } else {
        format!("podfit would leave the cost at {} a month", dollars(summary.monthly_cost))
    }
}

/// What follows the headline, apart from what is held back.
pub fn verdicts(report: &Report<'_>) -> Vec<String> {
    let (summary, items) = (&report.summary.all, &report.items);
    let mut sentences = Vec::new();
    let failed = report.clusters.iter().filter(|cluster| cluster.error.is_some() && cluster.read_at.is_none()).count();
    if failed > 0 {
        sentences.push(format!("That leaves out {} that could not be read.", count(failed, "cluster")));
    }
    sentences.extend(report.summary.policy.map(|effect| on_policy(effect, summary.monthly_saving)));
    sentences.extend(on_risk(report));
    let provisional = summary.provisional_monthly_change;
    if provisional > 0.0 {
        sentences.push(format!("With a longer history it might add {} a month.", dollars(provisional)));
    }
    let gains = items.iter().filter_map(|item| Some((item, item.adaptive_monthly_change?)));
    if let Some((most, change)) = gains.clone().min_by(|a, b| a.1.total_cmp(&b.1)) {
        let (all, name) = (dollars(summary.adaptive_monthly_change), name_of(report, most));
        let place = match gains.count() {
            1 => format!("in {name}"),
            many => format!("in {}, most of all in {name} ({})", count(many, "workload"), dollars(change)),
        };
        sentences.push(format!("With profile: Adaptive it would save another {all} a month {place}."));
    }
    sentences
}

fn on_policy(PolicyEffect { matched, monthly_saving_without }: PolicyEffect, with_it: f64) -> String {
    let difference = match cents(with_it - monthly_saving_without) {
        0.0 => "the same as".into(),
        gain if gain > 0.0 => format!("{} more than", dollars(gain)),
        loss => format!("{} less than", dollars(loss)),
    };
    format!("That is with your policy, which matches {}, and is {difference} without it.", count(matched, "workload"))
}

/// With as much of its cluster and namespace as it takes to tell it from the report's others.
fn name_of(report: &Report<'_>, item: &Item) -> String {
    let mut name = item.workload.to_string();
    if report.namespace.is_none() {
        name = format!("{}/{name}", item.workload.key.namespace);
    }
    if report.has_several_clusters() {
        name = format!("{}/{name}", item.cluster);
    }
    name
}

fn on_risk(report: &Report<'_>) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let items = &report.items;
    let mut short: Vec<&&Item> = items.iter().filter(|item| item.under_sized).collect();
    short.sort_by(|a, b| b.shortage.total_cmp(&a.shortage));
    let names: Vec<String> = short.iter().take(MOST_NAMED).map(|item| name_of(report, item)).collect();
    let (names, all) = (names.join(", "), count(items.len(), "workload"));
    match short.len() {
        0 => None,
        1 => Some(format!("At risk: 1 of {all} needs more than it requests: {names}.")),
        few @ ..=MOST_NAMED => Some(format!("At risk: {few} of {all} need more than they request: {names}.")),
        many => {
            let many = figure(many as f64, 0);
            Some(format!("At risk: {many} of {all} need more than they request, most of all {names}."))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_has_cents_only_while_they_matter() {
        let shown = [-0.001, -0.04, 99.5, -100.4, 1_234_567.8].map(saving);
        assert_eq!(shown, ["$0", "-$0.04", "$99.50", "-$100", "$1,234,568"]);
    }
}
