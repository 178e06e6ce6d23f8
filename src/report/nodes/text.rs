//! The nodes that could go, in words and as tables for a terminal.

use super::NodeReport;
use crate::report::text::{Cell, HEADING, Table, count, styled};
use crate::report::words::{dollars, saving};

/// Without `-o wide`, no more of the nodes that stay are listed.
const MOST_LISTED: usize = 20;

pub fn headline(cluster: &str, report: &NodeReport) -> String {
    let freed: i64 = report.pools.iter().map(|pool| pool.freed).sum();
    let worth: f64 = report.pools.iter().map(|pool| pool.monthly_saving).sum();
    let as_declared: usize = report.pools.iter().map(|pool| pool.needed_as_declared).sum();
    let nodes = count(freed.unsigned_abs() as usize, "node");
    let effect = match freed {
        0 => format!("podfit frees no node in {cluster}"),
        1.. => format!("podfit frees {nodes} in {cluster}, worth {} a month", saving(worth)),
        _ => format!("podfit needs {nodes} more in {cluster}, for {} a month", dollars(worth)),
    };
    format!("{effect}. It has {}, and its pods as declared need {as_declared}.", count(report.items.len(), "node"))
}

pub fn text(cluster: &str, report: &NodeReport, is_wide: bool) -> String {
    let headings = ["POOL", "NODES", "AS DECLARED", "WITH PODFIT", "FREED", "SAVING", "BINDS"];
    let mut pools = Table::new(headings.map(|heading| (heading, true)));
    for pool in &report.pools {
        let binds = pool.binds.as_ref().zip(pool.requested_share);
        let cells = [
            pool.name.clone(),
            pool.nodes.to_string(),
            pool.needed_as_declared.to_string(),
            pool.needed_with_podfit.to_string(),
            pool.freed.to_string(),
            saving(pool.monthly_saving),
            binds.map(|(resource, share)| format!("{resource} ({:.0}%)", 100.0 * share)).unwrap_or_default(),
        ];
        pools.push(cells.map(Cell::from));
    }

    let mut nodes = Table::new([("NODE", true), ("POOL", true), ("STAYS BECAUSE", true)]);
    let listed: Vec<_> = report.items.iter().filter(|node| is_wide || node.kept_by.is_some()).collect();
    let shown = if is_wide { listed.len() } else { listed.len().min(MOST_LISTED) };
    for node in &listed[..shown] {
        nodes.push([&node.name, &node.pool, node.kept_by.as_deref().unwrap_or("(it can go)")].map(Cell::from));
    }
    let mut text = format!("{}\n{pools}\n{nodes}", styled(HEADING, &headline(cluster, report)));
    if shown < listed.len() {
        text += &format!("-o wide lists all {}.\n", count(report.items.len(), "node"));
    }
    text
}
