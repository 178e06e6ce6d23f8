//! The page that `report -o html` prints and `dashboard` serves. It needs no network. The scripts in this folder draw it
//! from data, which the report has inside it and the dashboard fetches. The report's decision and notes are also there
//! as plain HTML, so that a mail preview shows them.
//!
//! The templates escape every value that is not marked `PreEscaped`.

mod data;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Report;
use super::remedies::fix;
use super::words::{dollars, headline, place, verdicts};

pub use data::data;

const STYLE: &str = include_str!("page.css");
/// One script, in which each file may use those before it.
const SCRIPT: &str = concat!(
    include_str!("elements.js"),
    include_str!("view.js"),
    include_str!("chart.js"),
    include_str!("overview.js"),
    include_str!("workloads.js"),
    include_str!("detail.js"),
    include_str!("page.js"),
);

pub fn page(report: &Report<'_>) -> String {
    let title = if report.demo { "podfit report (demo, from generated data)" } else { "podfit report" };
    // A browser does not decode entities in a script element, so the JSON cannot be escaped as HTML. With no `<` in it,
    // nothing in it can end the element.
    let data = data(report).replace('<', "\\u003c");
    let body = html! {
        main {
            p.about { b { (title) } " · " (place(report)) }
            h1 { (headline(report)) }
            p { (verdicts(report).join(" ")) }
            ul {
                @for (reason, amount) in report.summary.all.held_back.by_reason() {
                    li { (dollars(*amount)) " a month is held back by " (reason) ". " (fix(*reason)) "." }
                }
                @for note in &report.notes { li { (note) } }
            }
            noscript { "The workloads need JavaScript. Open this file in a browser." }
        }
        script type="application/json" id="data" { (PreEscaped(data)) }
        script { (PreEscaped(SCRIPT)) }
    };
    document(&format!("{title}: {}", place(report)), &script_policy(), "", &body)
}

pub fn live_page() -> String {
    let body = html! {
        main { noscript { "The dashboard needs JavaScript." } }
        script { (PreEscaped(SCRIPT)) }
    };
    document("podfit dashboard", &format!("{}; connect-src 'self'", script_policy()), "", &body)
}

/// A page that may load and run nothing but what `allowed` adds to its content security policy.
pub fn document(title: &str, allowed: &str, own_style: &'static str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content={ "default-src 'none'; style-src 'unsafe-inline'" (allowed) };
                title { (title) }
                style { (PreEscaped(STYLE)) (PreEscaped(own_style)) }
            }
            body { (body) }
        }
    };
    page.into_string() + "\n"
}

fn script_policy() -> String {
    format!("; script-src 'sha256-{}'", STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes())))
}
