//! A backtest as one page that needs no network and no script: the scores, and charts of usage against size.

use maud::{Markup, html};

use super::output::{Scored, columns, comparison, notes, show};
use super::trace::{Replayed, Trace};
use crate::base::quantity::Quantity;
use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::recommend::replay::Row;
use crate::report::html::document;

const OWN_STYLE: &str = "\
    .sheet { margin: 16px 0; } section { padding: 14px 16px; } section h2 { overflow-wrap: anywhere; }\
    .pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(320px, 1fr)); gap: 8px 32px; }\
    .pair svg { width: 100%; height: auto; } svg rect { fill: var(--line); opacity: 0.5; }\
    svg .steady { stroke: var(--held); } svg .adaptive { stroke: var(--good); }\
    .legend .steady::before { color: var(--held); } .legend .adaptive::before { color: var(--good); }";
/// More would make the page heavy. The table still has every workload.
const MOST_CHARTED: usize = 100;
/// A chart has one point for each unit of its width.
const WIDTH: i64 = 560;
const HEIGHT: f64 = 150.0;

pub fn page(trace: &Trace, runs: &[Scored<'_>], warm_up: Span) -> String {
    let replays = &runs[0].replays;
    let mut charted: Vec<usize> = (0..replays.len()).collect();
    let cores = |position: &usize| replays[*position].score.mean_request.cpu.unwrap_or(0.0);
    charted.sort_by(|a, b| cores(b).total_cmp(&cores(a)));
    charted.truncate(MOST_CHARTED);
    let figures = columns(replays);
    let of_workloads = replays.iter().map(|replayed| {
        (replayed.workload.to_owned(), figures.iter().map(|(_, figure)| show(figure(&replayed.score))).collect())
    });
    let body = html! {
        h1 { "podfit backtest" }
        (table("profile", replays, comparison(runs)))
        p.legend {
            span.used { "highest usage" }
            @for run in runs { span class=(run.name()) { (run.name()) " request" } }
            " · The shaded part is the warm-up."
        }
        @for position in charted {
            section.sheet {
                h2 { (replays[position].workload) }
                div.pair {
                    @for resource in Resource::ALL {
                        (chart(trace.rows_of(replays[position].workload), runs, position, resource, warm_up))
                    }
                }
            }
        }
        (table(&format!("workload, under {}", runs[0].name()), replays, of_workloads.collect()))
        footer { ul { @for note in notes(replays, warm_up) { li { (note) } } } }
    };
    document("podfit backtest", "", OWN_STYLE, &body)
}

fn table(first: &str, replays: &[Replayed<'_>], rows: Vec<(String, Vec<String>)>) -> Markup {
    html! {
        div.sheet { table {
            tr { th { (first) } @for (name, _) in columns(replays) { th.number { (name) } } }
            @for (name, cells) in rows { tr { td { (name) } @for cell in cells { td.number { (cell) } } } }
        } }
    }
}

fn chart(rows: &[Row], runs: &[Scored<'_>], position: usize, resource: Resource, warm_up: Span) -> Markup {
    let times = || rows.iter().map(|row| row.at);
    let (first, last) = (times().min().unwrap_or_default(), times().max().unwrap_or_default());
    let x = |at: Time| ((at - first).0.saturating_mul(WIDTH) / (last - first).0.max(1)).min(WIDTH);
    let highs = |amount: &dyn Fn(&Row) -> Option<f64>| {
        let mut highs = vec![None::<f64>; WIDTH as usize + 1];
        for row in rows {
            let high = &mut highs[x(row.at) as usize];
            *high = high.iter().copied().chain(amount(row)).reduce(f64::max);
        }
        highs
    };
    let mut lines = vec![("used", highs(&|row| row.usage[resource]))];
    for run in runs {
        lines.push((run.name(), highs(&|row| Some(run.replays[position].size_at(row.at)[resource]?.units()))));
    }
    let Some(top) = lines.iter().flat_map(|(_, highs)| highs).flatten().copied().reduce(f64::max) else {
        return html! {};
    };
    let label = format!("{resource}, from 0 to {}", Quantity::from_units(top).round_up(resource.unit()));
    html! {
        svg viewBox=(format!("0 -18 {WIDTH} {}", HEIGHT + 36.0)) role="img" aria-label=(label) {
            rect width=(x(first + warm_up)) height=(HEIGHT) {}
            text y="-6" { (label) }
            text y=(HEIGHT + 14.0) { (first) }
            text x=(WIDTH) y=(HEIGHT + 14.0) text-anchor="end" { (last) }
            @for (class, highs) in &lines { path class=(class) d=(path(highs, top)) {} }
        }
    }
}

fn path(highs: &[Option<f64>], top: f64) -> String {
    let y = |high: f64| HEIGHT * (1.0 - high / top.max(f64::MIN_POSITIVE));
    let points = highs.iter().enumerate().filter_map(|(x, high)| Some(format!("{x} {:.1}", y((*high)?))));
    let points: Vec<String> = points.collect();
    if points.is_empty() { String::new() } else { format!("M{}", points.join(" ")) }
}
