//! The report as one page that needs no network. Its headline and notes are plain HTML, so that a mail preview shows
//! them. Its rows are data, which page.js draws as they are needed.
//!
//! The template escapes every value that is not marked `PreEscaped`.

mod data;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Report;
use super::summary::{Summary, Total};
use super::text::count;
use super::words::{dollars, headline, total, verdicts};

pub const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub fn page(report: &Report) -> String {
    let Report { summary, items, notes, .. } = report;
    let title = if report.demo { "podfit report (demo, from generated data)" } else { "podfit report" };
    let place = report.namespaces.to_string();
    let workloads = count(summary.workloads, "workload");
    let time = jiff::Timestamp::from(report.generated_at).strftime("%Y-%m-%d %H:%M UTC").to_string();
    // A browser does not decode entities in a script element, so the JSON cannot be escaped as HTML. With no `<` in it,
    // nothing in it can end the element.
    let rows = data::rows(items).to_string().replace('<', "\\u003c");
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(content_security_policy());
                title { (title) ": " (place) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    p.about { b { (title) } " · " (place) " · " (workloads) " · " (time) }
                    h1 { (headline(summary, items)) }
                    p { (verdicts(summary, items).join(" ")) }
                    (tiles(summary))
                }
                main {
                    noscript { "The table of workloads needs JavaScript. Open this file in a browser." }
                }
                footer {
                    ul {
                        li {
                            "Click a row for its details. A size in brackets is recommended, but held back. "
                            "Use is the 95th percentile of CPU and the peak of memory."
                        }
                        @for note in notes {
                            li { (note) }
                        }
                    }
                }
                script type="application/json" id="data" { (PreEscaped(rows)) }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    page.into_string() + "\n"
}

/// The page may load nothing, and may run only its own script.
fn content_security_policy() -> String {
    let script_hash = STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'")
}

fn tiles(summary: &Summary) -> Markup {
    let cost = Total { declared: summary.monthly_cost, target: summary.monthly_cost + summary.monthly_change };
    html! {
        div.tiles {
            (tile("Monthly cost", &format!("{} → {}", dollars(cost.declared), dollars(cost.target)), &cost))
            (tile("CPU requests", &total(&summary.cores, "cores", "→"), &summary.cores))
            (tile("Memory requests", &total(&summary.gibibytes, "GiB", "→"), &summary.gibibytes))
        }
    }
}

/// A figure, with a bar for the declared amount and one for the target.
fn tile(label: &str, figure: &str, total: &Total) -> Markup {
    let longest = total.declared.max(total.target).max(f64::MIN_POSITIVE);
    html! {
        div {
            span { (label) }
            strong { (figure) }
            @for amount in [total.declared, total.target] {
                i style=(format!("width:{:.1}%", 100.0 * amount / longest)) {}
            }
        }
    }
}
