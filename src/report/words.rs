//! The report's headline, and the way it writes money, amounts and lengths of history. The table and the HTML page
//! share them, so that both say the same.

use super::findings::{Container, Item};
use super::summary::{Summary, Total};
use super::text::{age, count};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::schedule::Span;

/// With cents below $100, and with no sign.
pub fn dollars(amount: f64) -> String {
    format!("${}", figure(amount.abs(), if amount.abs() < 100.0 { 2 } else { 0 }))
}

/// With commas between the thousands, if it has no decimals.
fn figure(number: f64, decimals: usize) -> String {
    let digits = format!("{number:.decimals$}");
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    if decimals == 0 { groups.collect::<Vec<_>>().join(",") } else { digits }
}

pub fn signed_dollars(change: f64) -> String {
    match change {
        0.0 => "$0".into(),
        _ => format!("{}{}", if change < 0.0 { '-' } else { '+' }, dollars(change)),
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

pub fn total(total: &Total, unit: &str, arrow: &str) -> String {
    let decimals = [100.0, 1.0].into_iter().filter(|bound| total.declared.max(total.target) < *bound).count();
    format!("{} {arrow} {} {unit}", figure(total.declared, decimals), figure(total.target, decimals))
}

pub fn headline(summary: &Summary, items: &[Item]) -> String {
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
    } else if !items.iter().any(Item::has_recommendation) {
        "There is no usage to go by yet".into()
    } else if has_short_history {
        "There is too little history to change anything yet".into()
    } else {
        format!("podfit would leave the cost at {} a month", dollars(summary.monthly_cost))
    }
}

/// What follows the headline.
pub fn verdicts(summary: &Summary, items: &[Item]) -> Vec<String> {
    let mut sentences = Vec::new();
    let workloads = count(summary.workloads, "workload");
    match summary.under_sized {
        0 => {}
        1 => sentences.push(format!("1 of {workloads} is under-sized: it needs more than it requests.")),
        many => sentences.push(format!("{many} of {workloads} are under-sized: they need more than they request.")),
    }
    let provisional = summary.provisional_monthly_change;
    if provisional > 0.0 {
        sentences.push(format!("With a longer history it might add {} a month.", dollars(provisional)));
    }
    // With no change today, the headline has already given this saving.
    if provisional < 0.0 && summary.monthly_change != 0.0 {
        sentences.push(format!("With a longer history it might save another {} a month.", dollars(provisional)));
    }
    let gains = items.iter().filter_map(|item| Some((item, item.adaptive_monthly_change?)));
    if let Some((most, change)) = gains.clone().min_by(|a, b| a.1.total_cmp(&b.1)) {
        let (all, name) = (dollars(summary.adaptive_monthly_change), &most.workload);
        let place = match gains.count() {
            1 => format!("in {name}"),
            many => format!("in {many} workloads, most of all in {name} ({})", dollars(change)),
        };
        sentences.push(format!("With profile: Adaptive it would save another {all} a month {place}."));
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_has_cents_only_while_they_matter() {
        let shown = [0.0, -0.04, 99.5, -100.4, 1_234_567.8].map(signed_dollars);
        assert_eq!(shown, ["$0", "-$0.04", "+$99.50", "-$100", "+$1,234,568"]);
    }
}
