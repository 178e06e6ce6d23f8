//! The rows about what podfit costs: memory, CPU and calls to the API server.

use std::process::Command;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use crate::api::{names, until};
use crate::fleet::{NAMESPACE, saved_at};
use crate::metrics_server::Answer;
use crate::process::{self, Watched};
use crate::rig::{Rig, profile};
use crate::seed::{REPLICAS, Seed};
use crate::table::{Table, median};

/// That of podfit's lists.
const PAGE_SIZE: usize = 500;
const SAVED_KINDS: [&str; 2] = ["WorkloadSize", "UsageCheckpoint"];
const ROUNDS_AT_REST: usize = 4;
const WRITES: [&str; 5] = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];

#[derive(Clone, Copy)]
pub struct Cost {
    seconds_to_ready: f64,
    round: Round,
}

/// From one read of usage to the next.
#[derive(Clone, Copy)]
struct Round {
    percent_of_core: f64,
    most_mib: f64,
}

/// Measures one round for each answer, from the next read on.
async fn rounds(rig: &Rig, podfit: Watched, answers: &[Answer]) -> Result<Vec<Round>> {
    let (first, mut peaks) = (rig.usage.lock().rounds.len(), Vec::new());
    for (n, answer) in answers.iter().chain([&Answer::Usage]).enumerate() {
        rig.usage.lock().answer = *answer;
        let mut most = 0.0f64;
        until("podfit reads usage", async || {
            most = most.max(podfit.resident_mib()?);
            Ok(rig.usage.lock().rounds.len() > first + n)
        })
        .await?;
        peaks.push(most);
    }
    let starts = rig.usage.lock().rounds[first..].to_vec();
    let measured = starts.windows(2).zip(&peaks[1..]).map(|(ends, most_mib)| {
        let percent_of_core = 100.0 * (ends[1].1 - ends[0].1) / (ends[1].0 - ends[0].0).as_secs_f64();
        Round { percent_of_core, most_mib: *most_mib }
    });
    Ok(measured.collect())
}

/// The first read can come before the controller knows the workloads. The next then finds every checkpoint that fell due while
/// podfit was stopped, so it is left out.
async fn at_rest(rig: &Rig, podfit: Watched, then: &[Answer]) -> Result<(Round, Vec<Round>)> {
    let mut usual = rounds(rig, podfit, &[&[Answer::Usage; 1 + ROUNDS_AT_REST], then].concat()).await?;
    let later = usual.split_off(1 + ROUNDS_AT_REST);
    let percent_of_core = usual[1..].iter().map(|round| round.percent_of_core).sum::<f64>() / ROUNDS_AT_REST as f64;
    Ok((Round { percent_of_core, most_mib: usual.iter().map(|round| round.most_mib).fold(0.0, f64::max) }, later))
}

async fn seconds_to_ready(rig: &mut Rig) -> Result<f64> {
    Ok(median([rig.start(&[]).await?, rig.start(&[]).await?, rig.start(&[]).await?]))
}

pub async fn cost(rig: &mut Rig) -> Result<Cost> {
    let (seconds_to_ready, podfit) = (seconds_to_ready(rig).await?, rig.running().await?);
    Ok(Cost { seconds_to_ready, round: at_rest(rig, podfit, &[]).await?.0 })
}

pub async fn rest(rig: &mut Rig, table: &mut Table) -> Result<()> {
    let (writes, podfit) = (rig.api.calls(&["pods"], &WRITES).await?, rig.running().await?);
    let (round, _) = at_rest(rig, podfit, &[]).await?;
    table.under(
        &format!("CPU at rest under {}, with reading usage, in % of a core", profile()),
        round.percent_of_core,
        1.5,
    );
    table.at_most("Writes to pods meanwhile", rig.api.calls(&["pods"], &WRITES).await? - writes, 0.0);
    Ok(())
}

pub async fn idle(rig: &mut Rig, table: &mut Table, tenth: Cost) -> Result<()> {
    let others = async |rig: &Rig| rig.api.calls(&["pods", "deployments", "replicasets"], &WRITES).await;
    let other_writes = others(rig).await?;
    let (ready, podfit) = (seconds_to_ready(rig).await?, rig.running().await?);
    let since = Timestamp::now().as_second() - 2;
    let saves = [writes_to(rig, SAVED_KINDS[0]).await?, writes_to(rig, SAVED_KINDS[1]).await?];
    let (usual, later) = at_rest(rig, podfit, &[Answer::Outdated, Answer::Nothing]).await?;
    let [reading, silent] = [later[0], later[1]];

    let most = rig.fleet.workloads();
    for (what, few, many) in [
        ("Seconds to ready", tenth.seconds_to_ready, ready),
        ("Resident MiB", tenth.round.most_mib, usual.most_mib),
        ("CPU, in % of a core", tenth.round.percent_of_core, usual.percent_of_core),
    ] {
        table.note(&format!("{what}, at {} and {most} workloads", most / 10), format!("{few:.2} and {many:.2}"));
        table.at_most(&format!("{what}: the ratio"), many / few, 11.0);
    }
    let [usual, reading, silent] = [usual, reading, silent].map(|round| round.percent_of_core);
    table.note(
        "CPU in % of a core: reading usage, and with none to read",
        format!("{:.2} and {silent:.2}", reading - silent),
    );
    table.under("CPU when nothing changes, beyond reading usage, in % of a core", usual - (reading - silent), 1.0);
    table.at_most("Writes to pods and templates when nothing changes", others(rig).await? - other_writes, 0.0);

    // An hour is too long to wait, but each object says when it was written, and none was written twice.
    for (kind, before) in SAVED_KINDS.into_iter().zip(saves) {
        let saves = writes_to(rig, kind).await? - before;
        let now: Vec<i64> = rig.api.list(kind, NAMESPACE).await?.iter().map(saved_at).collect::<Result<_>>()?;
        let saved = now.iter().filter(|at| **at >= since).count();
        ensure!(saves > 0.0 && saves <= saved as f64, "{saves} writes went to {saved} {kind} objects");
        let shortest = now.iter().zip(&rig.fleet.saved_at).map(|(new, old)| new - old).filter(|gap| *gap > 0).min();
        table.at_most(
            &format!("Writes an hour to the most written {kind}"),
            3600.0 / shortest.unwrap_or(0) as f64,
            2.0,
        );
    }
    Ok(())
}

async fn writes_to(rig: &Rig, kind: &str) -> Result<f64> {
    rig.api.calls(&[&names(kind).1], &WRITES).await
}

pub async fn small_memory(rig: &mut Rig, table: &mut Table) -> Result<()> {
    let peak = rig.running().await?.peak_mib()?;
    table.under(&format!("Resident MiB, {} workloads", rig.fleet.workloads()), peak, 24.0);
    Ok(())
}

/// A new API server knows nothing of the past, so every watch has to start again from a list.
pub async fn large_memory(rig: &mut Rig, table: &mut Table) -> Result<()> {
    let podfit = rig.running().await?;
    let most = rounds(rig, podfit, &[Answer::Usage]).await?[0].most_mib;
    table.under(&format!("Resident MiB, {} workloads", rig.fleet.workloads()), most, 120.0);
    table.under("The same, in a replica that does not lead", rig.follower_peak_mib().await?, 80.0);

    let restart =
        || process::run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/cluster")).arg("restart"));
    tokio::select! {
        restarted = tokio::task::spawn_blocking(restart) => restarted??,
        // A watch that had seen etcd's very last write would just resume.
        failed = rig.api.keep_writing() => failed?,
    }
    for resource in ["pods", "replicasets", "deployments", "workloadsizes"] {
        let pages = (rig.fleet.workloads() / PAGE_SIZE) as f64;
        until(&format!("podfit lists {resource} again"), async || {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            Ok(rig.api.calls(&[resource], &["LIST"]).await? >= pages)
        })
        .await?;
    }
    rig.usage.lock().rounds.clear();
    table.under("Resident MiB at its highest, through a relist", rig.running().await?.peak_mib()?, 160.0);
    Ok(())
}

pub async fn outsiders(rig: &mut Rig, table: &mut Table, workloads: usize) -> Result<()> {
    rig.stop();
    let before = rig.running().await?.resident_mib()?;
    rig.stop();
    rig.api.namespace("outside", json!({})).await?;
    rig.fleet.copy(&rig.api, "Pod", "outside", 0..workloads).await?;
    let (added, pods) = (rig.running().await?.resident_mib()? - before, workloads * REPLICAS);
    let figure = format!("{added:.1} MiB, {:.0} bytes each", added * f64::from(1 << 20) / pods as f64);
    table.note(&format!("{pods} more pods, in a namespace that has not opted in"), figure);
    rig.stop();
    rig.api.erase("Pod", "outside").await
}

pub async fn calls(rig: &mut Rig, table: &mut Table) -> Result<()> {
    for containers in [2, 20] {
        let namespace = format!("containers-{containers}");
        rig.api.namespace(&namespace, json!({"podfit.dev/mode": "auto"})).await?;
        Seed::make(&rig.api, containers).await?.plant(&rig.api, &namespace, 0).await?;
        let names = ["app".into(), "proxy".into()].into_iter().chain((2..containers).map(|n| format!("extra-{n}")));
        let fixed: Vec<_> = names.map(|name| json!({"container": name, "cpu": "150m", "memory": "150Mi"})).collect();
        rig.api.create("SizingPolicy", &namespace, "fixed", json!({"spec": {"source": {"fixed": fixed}}})).await?;

        let calls = async |rig: &Rig| rig.api.calls(&["pods"], &[&WRITES[..], &["GET"]].concat()).await;
        let before = calls(rig).await?;
        rig.start(&[]).await?;
        rig.settled(&namespace, 1).await?;
        ensure!(rig.actions("Resized").await? == REPLICAS as f64, "not every pod was resized once");
        let each = (calls(rig).await? - before) / REPLICAS as f64;
        table.at_most(&format!("Calls on a pod for one resize of {containers} containers"), each, 3.0);
        rig.stop();
        for kind in crate::fleet::KINDS.into_iter().chain(["SizingPolicy"]) {
            rig.api.erase(kind, &namespace).await?;
        }
    }
    Ok(())
}
