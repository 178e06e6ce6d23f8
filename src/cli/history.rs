//! `podfit history`: lists the latest changes, which each WorkloadSize keeps in its status, oldest first.

use serde::Serialize;

use super::connect::{Depth, NamedWorkload, Scope};
use super::output::{BAD, Cell, List, Output, Table, age, notice};
use crate::api::workload_size::HistoryEntry;
use crate::base::reason::Reason;
use crate::base::schedule::Span;
use crate::clock;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    scope: Scope,
    /// Only what is newer than this, such as 2h or 7d
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Item<'a> {
    workload: &'a NamedWorkload,
    #[serde(flatten)]
    entry: &'a HistoryEntry,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (_, snapshot, workloads) = options.scope.open(Depth::WorkloadSizes).await?;
    let now = clock::now();
    let mut items = Vec::new();
    for workload in &workloads {
        match snapshot.workload_size(workload) {
            Some(Ok(status)) => items.extend(status.history.iter().map(|entry| Item { workload, entry })),
            Some(Err(cause)) => notice(cause.to_string()),
            None => {}
        }
    }
    items.retain(|item| options.since.is_none_or(|since| now - item.entry.at <= since));
    items.sort_by_key(|item| item.entry.at);
    options.output.print(&List { items: &items }, |is_wide| {
        if items.is_empty() {
            notice(format!("podfit has changed nothing of that in {}.", snapshot.place()));
            return String::new();
        }
        let mut table = Table::new([
            ("NAMESPACE", options.scope.spans_namespaces()),
            ("AGE", !is_wide),
            ("TIME", is_wide),
            ("WORKLOAD", true),
            ("REASON", true),
            ("WHAT HAPPENED", true),
        ]);
        for Item { workload, entry } in &items {
            let is_regression = matches!(entry.reason, Reason::Reverted | Reason::OOMRecovery);
            table.push([
                workload.key.namespace.as_str().into(),
                age(now - entry.at).into(),
                entry.at.to_string().into(),
                workload.to_string().into(),
                if is_regression { Cell::styled(BAD, entry.reason) } else { entry.reason.to_string().into() },
                entry.message.as_str().into(),
            ]);
        }
        table.to_string()
    })
}
