//! `make bench`: the image's binary against a real API server that is filled in stages. docs/performance.md
//! describes each row.

mod api;
mod etcd;
mod fixed;
mod fleet;
mod group_rows;
mod load;
mod metrics_server;
mod process;
mod review_rows;
mod rig;
mod scale_rows;
mod seed;
mod table;

#[path = "../../src/http_server/bodies.rs"]
mod bodies;
#[path = "../../src/http_server/connections.rs"]
mod connections;
#[path = "../../src/http_server/server.rs"]
mod server;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use rig::Rig;
use table::Table;

/// The fixed-reply server must have podfit's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: [&str; 11] =
    ["reviews", "flood", "create", "busy", "crowded", "memory", "outsiders", "idle", "rest", "calls", "groups"];

fn main() -> Result<ExitCode> {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let runtime = server::runtime()?;
    if env::args().nth(1).as_deref() == Some(fixed::COMMAND) {
        return runtime.block_on(fixed::serve()).map(|()| ExitCode::SUCCESS);
    }
    let setting = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let most = setting("WORKLOADS").map_or(Ok(5000), |text| text.parse()).context("WORKLOADS is not a number")?;
    ensure!((1000..=100_000).contains(&most), "WORKLOADS must be from 1000 to 100000");
    let rows = setting("ROWS").unwrap_or_else(|| ROWS.join(","));
    let rows: Vec<&str> = rows.split(',').collect();
    ensure!(rows.iter().all(|row| ROWS.contains(row)), "ROWS takes some of {}", ROWS.join(","));

    let mut table = Table::default();
    runtime.block_on(run(most, &|row| rows.contains(&row), &mut table))?;
    print!("{table}");
    Ok(if table.has_miss() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn run(most: usize, wants: &dyn Fn(&str) -> bool, table: &mut Table) -> Result<()> {
    let rig = &mut Rig::set_up().await?;
    if wants("calls") {
        scale_rows::calls(rig, table).await?;
    }
    if wants("groups") {
        group_rows::daemon_set(rig, table, most).await?;
    }
    rig.make_moulds().await?;

    rig.grow_to(50).await?;
    if wants("reviews") {
        let cpu = review_rows::against_fixed(rig, table, "50 workloads").await?;
        table.note("CPU for each over the fixed reply's, 50 workloads", format!("{cpu:.2}"));
    }
    if wants("flood") {
        review_rows::flood(rig, table).await?;
    }

    rig.grow_to(100).await?;
    if wants("memory") {
        scale_rows::small_memory(rig, table).await?;
    }
    if wants("outsiders") {
        scale_rows::outsiders(rig, table, most).await?;
    }

    rig.grow_to(most / 10).await?;
    let tenth = if wants("idle") { Some(scale_rows::cost(rig).await?) } else { None };

    rig.grow_to(most).await?;
    if wants("rest") {
        scale_rows::rest(rig, table).await?;
    }
    if let Some(tenth) = tenth {
        scale_rows::idle(rig, table, tenth).await?;
    }
    if wants("reviews") {
        let cpu = review_rows::against_fixed(rig, table, &format!("{most} workloads")).await?;
        table.at_most(&format!("CPU for each over the fixed reply's, {most} workloads"), cpu, 2.0);
    }
    if wants("create") {
        review_rows::create(rig, table).await?;
    }
    if wants("memory") {
        scale_rows::large_memory(rig, table).await?;
    }
    if wants("crowded") {
        review_rows::crowded(rig, table).await?;
    }
    if wants("busy") {
        review_rows::busy(rig, table).await?;
    }
    Ok(())
}
