//! The report's sentences and figures, which the table and the page share.

use super::demo;
use super::findings::{Container, Item};
use super::summary::{Summary, Total};
use crate::base::quantity::Quantity;
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::cli::output::{age, count};
use crate::cli::prices::Prices;
use crate::cli::usage::{Source, UsageByWorkload};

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
    let (observed, days) = (container.history, (container.history.0 + Span::minutes(15).0) / Span::days(1).0);
    match container.runs {
        _ if container.cpu.used.or(container.memory.used).is_none() => "none".into(),
        Some(runs) => count(runs as usize, "run"),
        None if days >= 2 => Span::days(days).to_string(),
        None => age(observed),
    }
}

pub fn total(total: &Total, unit: &str, arrow: &str) -> String {
    let decimals = [100.0, 1.0].into_iter().filter(|bound| total.declared.max(total.target) < *bound).count();
    format!("{} {arrow} {} {unit}", figure(total.declared, decimals), figure(total.target, decimals))
}

pub fn headline(summary: &Summary, items: &[Item]) -> String {
    let (change, provisional) = (summary.monthly_change, summary.provisional_monthly_change);
    let is_thin = items.iter().any(|item| item.is_held_by(Reason::InsufficientHistory));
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
    } else if is_thin {
        "There is too little history to change anything yet".into()
    } else {
        format!("podfit would leave the cost at {} a month", dollars(summary.monthly_cost))
    }
}

/// What follows the headline.
pub fn verdicts(summary: &Summary) -> Vec<String> {
    let (under_sized, provisional) = (summary.under_sized, summary.provisional_monthly_change);
    let (verb, end) = if under_sized == 1 {
        ("is", "it needs more than it requests")
    } else {
        ("are", "they need more than they request")
    };
    let later = if provisional < 0.0 { "save another" } else { "add" };
    let sentences = [
        (under_sized > 0)
            .then(|| format!("{under_sized} of {} {verb} under-sized: {end}.", count(summary.workloads, "workload"))),
        (provisional != 0.0 && (summary.monthly_change != 0.0 || provisional > 0.0))
            .then(|| format!("With a longer history it might {later} {} a month.", dollars(provisional))),
    ];
    sentences.into_iter().flatten().collect()
}

pub fn notes(
    usage_by_workload: &UsageByWorkload,
    items: &[Item],
    unsampled: Option<String>,
    prices: Prices,
) -> Vec<String> {
    let those = |is_one: &dyn Fn(&Item) -> bool| {
        Some(items.iter().filter(|item| is_one(item)).count()).filter(|n| *n > 0).map(|n| count(n, "workload"))
    };
    let from = |source| those(&|item| item.source == Some(source));
    let unreadable: Vec<&str> =
        usage_by_workload.snapshot.unreadable.iter().map(|watched_kind| watched_kind.kind().1).collect();
    let notes = [
        from(Source::Generated).map(|_| demo::NOTICE.into()),
        usage_by_workload.prometheus.as_ref().map(|name| match from(Source::Prometheus) {
            Some(those) => format!("The usage of {those} is from Prometheus at {name}."),
            None => format!("Prometheus at {name} adds no usage for these pods."),
        }),
        from(Source::Record).map(|those| format!("The usage of {those} is from podfit's records.")),
        from(Source::Live).map(|those| {
            format!(
                "The usage of {those} is one sample, taken just now. It misses every peak, so do not size by it: pass \
                 --prometheus-url, or run podfit in recommend mode for a week."
            )
        }),
        usage_by_workload.passed_over.as_ref().map(|cause| format!("{cause}.")),
        unsampled.map(|cause| format!("Sampling failed: {cause}.")),
        those(&|item| item.source != Some(Source::Live) && item.is_held_by(Reason::InsufficientHistory)).map(|those| {
            format!("The history of {those} is too short. By default a decrease needs 7 days, and an increase an hour.")
        }),
        those(&|item| !item.has_recommendation()).map(|those| format!("No usage was found for {those}.")),
        those(&|item| item.share_of_time.is_none()).map(|those| {
            format!("The totals leave out {those} with too few completed Jobs to tell how long they run.")
        }),
        (!unreadable.is_empty()).then(|| {
            format!("Not taken into account, since you may not list them: {} objects.", unreadable.join(", "))
        }),
        Some(format!(
            "Prices are ${} a core and ${} a GiB for a month. Freed requests save money once nodes are removed.",
            prices.core_month, prices.gib_month
        )),
    ];
    notes.into_iter().flatten().collect()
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
