//! `podfit status`: one line for each workload, from the WorkloadSizes.

mod selection;
mod summary;

use std::collections::HashMap;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use serde::Serialize;

use super::connect::{Depth, NamedWorkload, Scope, Session, Snapshot};
use super::output::{self, BAD, Cell, DOUBTFUL, Format, GOOD, Output, Table, age, notice, program};
use super::prices::PriceFlags;
use crate::api::MODE_LABEL;
use crate::api::ledger::in_units;
use crate::api::policy::Mode;
use crate::api::workload_size::{Phase, WorkloadSize};
use crate::clock;
use crate::k8s::describe;
use crate::model::watched_kind::WatchedKind;
use crate::plan::workload::with_workload;
use crate::report::prices::cents;
use crate::report::status::{GroupStanding, Standing};
use crate::report::words::saving;
use selection::Selection;
use summary::Summary;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// Go on, and print a workload again whenever it changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    prices: PriceFlags,
}

#[derive(Serialize)]
struct Document<'a> {
    summary: Summary,
    items: &'a [Item],
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    workload: NamedWorkload,
    #[serde(flatten)]
    standing: Standing,
    /// What its pods free at present, in dollars.
    monthly_saving: f64,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (session, snapshot, workloads) = options.scope.open(Depth::WorkloadSizes).await?;
    let mut items = items(options, &snapshot, &workloads);
    let listed = items.len();
    options.selection.apply(&mut items);
    if listed == 0 {
        notice(nothing_yet(&snapshot));
    } else if items.is_empty() {
        notice(format!("No workload in {} has that phase and reason.", snapshot.place()));
    }
    if options.watch {
        return watch(options, &session, snapshot, items).await;
    }
    let document = Document { summary: Summary::of(&items), items: &items };
    options.output.print(&document, |_| match items.len() {
        0 => String::new(),
        1 => table(options, &items).to_string(),
        _ => format!("{}\n{}\n", table(options, &items), document.summary),
    })
}

/// A workload with no WorkloadSize is listed only where one is expected, or if it was asked for.
fn items(options: &Options, snapshot: &Snapshot, workloads: &[NamedWorkload]) -> Vec<Item> {
    let is_listed = |workload: &&NamedWorkload| {
        !options.scope.names.is_empty()
            || snapshot.cluster.namespace_mode(&workload.key.namespace) != Mode::Disabled
            || snapshot.workload_size(workload).is_some()
    };
    let item = |named: &NamedWorkload| {
        let standing = with_workload(&snapshot.cluster, &named.key, |workload| Standing::of(workload, program()))?;
        let ledger = snapshot.workload_size(named).and_then(|status| status.ok()?.savings.as_ref());
        let freed = in_units(ledger.map(|ledger| ledger.rate).unwrap_or_default());
        Some(Item { workload: named.clone(), standing, monthly_saving: cents(options.prices.prices().monthly(freed)) })
    };
    workloads.iter().filter(is_listed).filter_map(item).collect()
}

fn nothing_yet(snapshot: &Snapshot) -> String {
    let name = snapshot.namespaces.single().unwrap_or("NAME");
    match snapshot.cluster.opted_in().next() {
        Some(_) => format!("No such workload is in {}.", snapshot.place()),
        None => format!(
            "podfit looks after nothing in {}. Opt in with: kubectl label namespace {name} {MODE_LABEL}=recommend",
            snapshot.place()
        ),
    }
}

fn table(options: &Options, items: &[Item]) -> Table {
    let is_wide = options.output.format() == Some(Format::Wide);
    let always = ["WORKLOAD", "MODE", "PHASE", "CPU", "MEMORY", "PODS", "REASON"].map(|heading| (heading, true));
    let columns = [("NAMESPACE", options.scope.spans_namespaces())].into_iter().chain(always);
    let more = [("SAVING", is_wide || options.selection.is_by_saving()), ("CHANGED", is_wide), ("MESSAGE", is_wide)];
    let mut table = Table::new(columns.chain(more));
    for Item { workload, standing, monthly_saving } in items {
        let Standing { mode, phase, summary, message, changed_at, groups, .. } = standing;
        let colour = match phase {
            Phase::Settled | Phase::Recommended => GOOD,
            Phase::Reverting => BAD,
            _ => anstyle::Style::new(),
        };
        table.push([
            workload.key.namespace.as_str().into(),
            workload.to_string().into(),
            format!("{mode:?}").into(),
            Cell::styled(colour, format!("{phase:?}")),
            summary.cpu.as_str().into(),
            summary.memory.as_str().into(),
            summary.pods.as_str().into(),
            Cell::styled(DOUBTFUL, &summary.reason),
            saving(*monthly_saving).into(),
            changed_at.map_or("never".into(), |at| age(clock::now() - at) + " ago").into(),
            message.as_str().into(),
        ]);
        for GroupStanding { name, phase, summary } in groups {
            let cells = [
                "",
                &format!("  group {name}"),
                "",
                &format!("{phase:?}"),
                &summary.cpu,
                &summary.memory,
                &summary.pods,
                &summary.reason,
            ];
            table.push(cells.map(Cell::from));
        }
    }
    table
}

/// Follows the WorkloadSizes alone, and reads the rest again only when one names a workload that is new.
async fn watch(options: &Options, session: &Session, mut snapshot: Snapshot, first: Vec<Item>) -> anyhow::Result<()> {
    let (client, resource) = (session.api_server.client(), ApiResource::erase::<WorkloadSize>(&()));
    let watch_in = |namespace: Option<&str>| {
        let workload_sizes: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        watcher(workload_sizes, watcher::Config::default()).default_backoff().applied_objects().boxed()
    };
    let mut events = futures::stream::select_all(snapshot.namespaces.each().into_iter().map(watch_in));
    let mut workloads = options.scope.select(&snapshot)?;
    let (mut shown, mut widths) = (HashMap::new(), Vec::new());
    let mut changed_items = first;
    loop {
        changed_items.retain(|item| shown.insert(item.workload.key.clone(), item.clone()).as_ref() != Some(item));
        match options.output.format() {
            Some(Format::Json) => changed_items.iter().try_for_each(|item| output::print(&output::json(item)?))?,
            Some(Format::Yaml) => changed_items
                .iter()
                .try_for_each(|item| output::print(&format!("---\n{}", serde_saphyr::to_string(item)?)))?,
            _ if changed_items.is_empty() => {}
            _ => output::print_styled(&table(options, &changed_items).continuing(&mut widths).to_string())?,
        }
        let workload_size = match events.next().await {
            Some(Ok(workload_size)) => serde_json::to_value(workload_size)?,
            Some(Err(error)) => {
                notice(format!("The watch broke, and is tried again: {}", describe(&error)));
                continue;
            }
            None => return Ok(()),
        };
        let uid = workload_size["spec"]["workload"]["uid"].as_str().unwrap_or_default();
        if snapshot.cluster.namespaces.values().all(|namespace_state| namespace_state.controller(uid).is_none()) {
            snapshot =
                Snapshot::take(session, options.scope.namespaces(session), options.scope.depth(Depth::WorkloadSizes))
                    .await?;
            // A workload that was named may have gone since.
            workloads = options.scope.select(&snapshot).unwrap_or(workloads);
        }
        snapshot.apply(&WatchedKind::WorkloadSizes, &workload_size);
        let changed: Vec<NamedWorkload> =
            workloads.iter().filter(|workload| *workload.id.uid == *uid).cloned().collect();
        changed_items = items(options, &snapshot, &changed);
        options.selection.apply(&mut changed_items);
    }
}
