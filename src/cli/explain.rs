//! `podfit explain`: why a workload has its size.

use std::fmt::Write;

use anyhow::{anyhow, bail};
use serde::Serialize;

use super::connect::{Depth, NamedWorkload, Scope};
use super::output::{BAD, Cell, HEADING, Output, Table, age, count, plain, program, sparkline, styled};
use crate::api::workload_size::{HistoryEntry, UsageSource};
use crate::base::quantity::Quantity;
use crate::base::resources::{RequestLimit, Resource};
use crate::base::schedule::Span;
use crate::clock;
use crate::model::origins::DEFAULT;
use crate::plan::workload::with_workload;
use crate::recommend::hpa::Regime;
use crate::report::explain::{Explanation, Path, Program, Usage, explain};
use crate::report::hpa::HpaTarget;
use crate::usage::prometheus;

const LATEST_CHANGES: usize = 3;

#[derive(clap::Args)]
#[command(mut_arg("names", |names| names.required(true)))]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    workload: &'a NamedWorkload,
    #[serde(flatten)]
    explanation: Explanation,
    usage_source: Option<String>,
    query: Option<String>,
    #[serde(skip)]
    history: &'a [HistoryEntry],
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (session, snapshot, workloads) = options.scope.open(Depth::Everything).await?;
    let [workload] = workloads.as_slice() else {
        bail!("that names {}; name one, as `{} status` lists them", count(workloads.len(), "workload"), program());
    };
    let observed = snapshot.stored_usage(&session, &workloads).await?.remove(&workload.key.uid).unwrap_or_default();
    let (key, now) = (&workload.key, clock::now());
    let explanation = with_workload(&snapshot.cluster, key, |found| explain(found, &observed, now));
    let explanation = explanation.ok_or_else(|| anyhow!("cannot explain {workload}: it is no workload"))?;
    let mut explanation = explanation.map_err(|cause| anyhow!("cannot explain {workload}: {cause}"))?;
    let source = explanation.usage_source.take();
    let document = Document {
        workload,
        explanation,
        query: source
            .as_ref()
            .and_then(|source| Some(prometheus::query_text(source.query.as_ref()?, &workload.key.namespace))),
        usage_source: source.map(|UsageSource { name, .. }| name.into()),
        history: snapshot.workload_size(workload).and_then(Result::ok).map_or(&[], |status| &status.history),
    };
    snapshot.mention_unreadable();
    options.output.print(&document, |is_wide| document.text(is_wide))
}

impl Document<'_> {
    fn text(&self, is_wide: bool) -> String {
        let Explanation { mode, phase, sizes, runtimes, constraints, blocked_by, next, hpa_targets, .. } =
            &self.explanation;
        let (title, namespace) = (styled(HEADING, &self.workload.to_string()), &self.workload.key.namespace);
        let mut text = format!("{title} in {namespace}: mode {mode:?}, phase {phase:?}\n");
        let mut section = |heading: &str, body: String| {
            if !body.is_empty() {
                write!(text, "\n{}\n{body}", styled(HEADING, heading)).ok();
            }
        };
        for path in sizes {
            let holder = path.container.as_ref().map_or("Pod-level".into(), |name| format!("Container {name},"));
            let group = path.group.as_ref().map(|name| format!(", in group {name}")).unwrap_or_default();
            section(&format!("{holder} {}{group}", path.resource), steps(path).to_string());
        }
        section("Runtime", lines(runtimes.iter().filter(|program| program.is_noteworthy).map(runtime)));
        for target in hpa_targets {
            section(&format!("HorizontalPodAutoscaler {}, {}", target.name, target.resource), autoscaler(target));
        }
        section("Bound by", lines(constraints.iter().map(ToString::to_string)));
        section(
            "Blocked by",
            blocked_by.iter().map(|note| format!("  {}\n", styled(BAD, &note.to_string()))).collect(),
        );
        section("Next", lines(next.iter().cloned()));
        let latest = &self.history[self.history.len().saturating_sub(LATEST_CHANGES)..];
        let change =
            |entry: &HistoryEntry| format!("{} ago: {}: {}", age(clock::now() - entry.at), entry.reason, entry.message);
        section("Latest changes", lines(latest.iter().map(change)));
        section("Settings", self.settings(is_wide));
        let source = self.usage_source.iter().map(|name| format!("Read from {name}"));
        section("Usage", lines(source.chain(self.query.clone())));
        text
    }

    fn settings(&self, is_wide: bool) -> String {
        let mut table = Table::default().indented(2);
        for setting in self.explanation.settings.iter().filter(|setting| is_wide || setting.from != DEFAULT) {
            let value = setting.value.as_str().map_or_else(|| setting.value.to_string(), String::from);
            table.push([setting.field.clone(), setting.from.clone(), value].map(Cell::from));
        }
        format!("{table}{}", if is_wide { "" } else { "  The rest are defaults, which -o wide lists.\n" })
    }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| format!("  {}\n", plain(&line))).collect()
}

fn steps(path: &Path) -> Table {
    let mut table = Table::default().indented(2);
    let mut row = |stage: &str, text: String| table.push([stage.into(), text.into()]);
    row("declared", pair(path.declared));
    if let Some(usage) = &path.usage {
        row("used", used(usage, path.resource));
    }
    if let Some(recommendation) = &path.recommendation {
        row("recommended", recommendation.request.to_string());
        recommendation.steps.iter().for_each(|step| row("", format!("  {step}")));
    }
    match (path.target, &path.remark) {
        (Some(target), Some(remark)) => row("target", format!("{target}: {remark}")),
        (Some(target), None) => row("target", target.to_string()),
        (None, Some(remark)) => row("target", format!("none: {remark}")),
        (None, None) => {}
    }
    row("new pods", pair(path.new_pods));
    for (position, group) in path.running.iter().enumerate() {
        row(if position == 0 { "running" } else { "" }, format!("{} ({})", pair(group.size), count(group.pods, "pod")));
    }
    table
}

fn pair(RequestLimit { request, limit }: RequestLimit) -> String {
    let request = request.map_or("no request".into(), |request| request.to_string());
    limit.map_or(request.clone(), |limit| format!("{request}, limit {limit}"))
}

fn used(Usage { observed, highs }: &Usage, resource: Resource) -> String {
    let amounts = || highs.amounts.iter().map(|amount| Quantity::from_units(*amount).round_up(resource.unit()));
    let (least, most) = (amounts().min().unwrap_or_default(), amounts().max().unwrap_or_default());
    let range = if least == most { most.to_string() } else { format!("{least} to {most}") };
    let period = match highs.each {
        each if each == Span::days(1) => "daily".into(),
        each if each == Span::hours(1) => "hourly".into(),
        each => format!("{}-minute", each.0 / 60),
    };
    format!("{}  {period} highs of {range}, over {}", sparkline(&highs.amounts), age(*observed))
}

fn runtime(Program { container, runtime, found_from, effects, .. }: &Program) -> String {
    let effects: String = effects.iter().map(|effect| format!("; {effect}")).collect();
    format!("{container}: {runtime}, from {found_from}{effects}")
}

fn autoscaler(target: &HpaTarget) -> String {
    let HpaTarget { resource, average_utilization, average_value, min_replicas, max_replicas, wakes_at, .. } = target;
    let mut table = Table::default().indented(2);
    let mut row = |stage: &str, text: String| table.push([stage.into(), text.into()]);
    let of = target.container.as_ref().map_or("the pod", String::as_str);
    row("target", format!("{average_utilization}% of the {resource} request of {of}, which is {average_value} today"));
    row("replicas", format!("{min_replicas} to {max_replicas}"));
    if let Some(fit) = &target.fit {
        row(
            "regime",
            match fit.regime {
                Regime::Parked => "Parked: at the declared request it stays at minReplicas",
                Regime::InRange => "InRange: at the declared request it scales with the load",
                Regime::Pinned => "Pinned: at the declared request it is often at maxReplicas",
            }
            .into(),
        );
        row(
            "demand",
            match fit.p95 {
                Some(p95) => format!("peak {}, p95 {p95}, of all pods together", fit.peak),
                None => format!("peak {}, of one pod", fit.peak),
            },
        );
        let sums = [
            (Some(fit.declared), "is declared"),
            (Some(fit.to_stay_parked), "keeps it parked at the peak"),
            (fit.for_surge, "leaves room for a surge at maxReplicas"),
            (fit.at_max_replicas, "covers p95 at maxReplicas"),
        ];
        row("request", fit.wanted.to_string());
        for (request, meaning) in sums {
            if let Some(request) = request {
                row("", format!("  {request} {meaning}"));
            }
        }
    }
    row("wakes", format!("once all pods together use more than {wakes_at}"));
    table.to_string()
}
