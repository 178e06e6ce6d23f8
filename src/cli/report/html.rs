//! The report as one page that needs no network. Its headline and notes are plain HTML, so that a mail preview shows
//! them. Its rows are data, which page.js draws as they are needed.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::Report;
use super::findings::{Container, Item, Sizes};
use super::words::{amount, dollars, headline, history, signed_dollars, total, verdicts};
use crate::base::quantity::Quantity;
use crate::base::schedule::Span;
use crate::cli::output::{age, count};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// More points than this would only make the page heavy.
const MOST_POINTS: usize = 112;

pub fn page(report: &Report) -> String {
    let Report { summary, items, .. } = report;
    let place = escape(&report.namespace.as_ref().map_or("all namespaces".into(), |name| format!("namespace {name}")));
    let title = if report.demo { "podfit report (demo, from generated data)" } else { "podfit report" };
    let time = jiff::Timestamp::from(report.generated_at).strftime("%Y-%m-%d %H:%M UTC");
    let each = |tag: &str, texts: &[String]| -> String {
        texts.iter().map(|text| format!("<{tag}>{}</{tag}>", escape(text))).collect()
    };
    let (headline, verdicts) = (escape(&headline(summary, items)), each("p", &[verdicts(summary).join(" ")]));
    let (cost, new_cost) = (summary.monthly_cost, summary.monthly_cost + summary.monthly_change);
    let tiles = [
        tile("Monthly cost", &format!("{} → {}", dollars(cost), dollars(new_cost)), cost, new_cost),
        tile("CPU requests", &total(&summary.cores, "cores", "→"), summary.cores.declared, summary.cores.target),
        tile(
            "Memory requests",
            &total(&summary.gibibytes, "GiB", "→"),
            summary.gibibytes.declared,
            summary.gibibytes.target,
        ),
    ]
    .concat();
    let (workloads, notes) = (count(summary.workloads, "workload"), each("li", &report.notes));
    // With no `<` in it, nothing in the data can end the element that holds it.
    let data = items.iter().map(workload).collect::<Value>().to_string().replace('<', "\\u003c");
    let script_hash = STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'">
<title>{title}: {place}</title>
<style>{STYLE}</style>
<header>
<p class="about"><b>{title}</b> · {place} · {workloads} · {time}</p>
<h1>{headline}</h1>
{verdicts}
<div class="tiles">{tiles}</div>
</header>
<main><noscript>The table of workloads needs JavaScript. Open this file in a browser.</noscript></main>
<footer><ul>
<li>Click a row for its details. A size in brackets is recommended, but held back. Use is the 95th percentile of CPU and the peak of memory.</li>
{notes}</ul></footer>
<script type="application/json" id="data">{data}</script>
<script>{SCRIPT}</script>
</html>
"#
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn tile(label: &str, figure: &str, before: f64, after: f64) -> String {
    let [before, after] = [before, after].map(|amount| 100.0 * amount / before.max(after).max(f64::MIN_POSITIVE));
    let bars = format!(r#"<i style="width:{before:.1}%"></i><i style="width:{after:.1}%"></i>"#);
    format!("<div><span>{label}</span><strong>{figure}</strong>{bars}</div>")
}

fn workload(item: &Item) -> Value {
    json!({
        "namespace": item.workload.key.namespace,
        "kind": item.workload.id.kind,
        "name": item.workload.id.name,
        "pods": item.pods,
        "heldBy": item.held_by,
        "containers": item.containers.iter().map(container).collect::<Value>(),
    })
}

/// A figure is a pair: the number to sort and draw by, and its text.
fn container(own: &Container) -> Value {
    let later = own.provisional_monthly_change.filter(|later| *later != 0.0);
    let money = |change: Option<f64>| change.map(|change| (change, signed_dollars(change)));
    json!({
        "name": own.name,
        "history": (own.history.0, history(own)),
        "change": money(own.monthly_change),
        "later": money(later.zip(own.monthly_change).map(|(later, change)| later + change)),
        "cpu": sizes(&own.cpu, Quantity::MILLI),
        "memory": sizes(&own.memory, Quantity::MIB),
    })
}

fn sizes(sizes: &Sizes, unit: Quantity) -> Value {
    let in_units = |amount: f64| (amount / unit.units()).ceil() as i64;
    let figure = |quantity: Option<Quantity>| quantity.map(|own| (in_units(own.units()), amount(own)));
    let together = sizes.highs.amounts.len().div_ceil(MOST_POINTS).max(1);
    let highs = sizes.highs.amounts.chunks(together).map(|chunk| in_units(chunk.iter().copied().fold(0.0, f64::max)));
    json!({
        "declared": figure(sizes.declared),
        "used": figure(sizes.used),
        "recommended": figure(sizes.recommended),
        "target": figure(sizes.target),
        "limits": [figure(sizes.declared_limit), figure(sizes.target_limit)],
        "withheld": sizes.withheld().is_some(),
        "short": sizes.under_sized,
        "steps": sizes.steps,
        "each": age(Span(sizes.highs.each.0.saturating_mul(together as i64))),
        "highs": highs.collect::<Value>(),
    })
}
