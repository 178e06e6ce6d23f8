//! The rows about groups: one DaemonSet on many nodes, each of which has a label of its own.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{path, until};
use crate::fleet::NAMESPACE;
use crate::metrics_server::Answer;
use crate::rig::Rig;
use crate::seed::Seed;
use crate::table::{Table, median};

const LABEL: &str = "example.com/edge";
/// With the one that the rest share.
const MOST_GROUPS: f64 = 33.0;
/// Under 5% of the 16 MiB that the added pods and their nodes cost themselves. Resident memory is not exact enough for zero.
const MOST_ADDED_MIB: f64 = 0.75;
/// One start's memory can differ from the next by more than that.
const TURNS: usize = 3;

pub async fn daemon_set(rig: &mut Rig, table: &mut Table, most: usize) -> Result<()> {
    let seed = Seed::make(&rig.api, 2).await?;
    let (mut planted, mut costs) = (0, Vec::new());
    for nodes in [most / 10, most] {
        for number in planted..nodes {
            let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
            let node = json!({"metadata": {"labels": {LABEL: number.to_string()}}, "status": {"allocatable": room}});
            rig.api.create("Node", "", &format!("edge-{number}"), node).await?;
        }
        seed.plant_daemons(&rig.api, NAMESPACE, planted..nodes).await?;
        planted = nodes;
        {
            let mut usage = rig.usage.lock();
            (usage.answer, usage.daemons) = (Answer::Usage, nodes);
        }

        let (mut together, mut apart, mut status) = (Vec::new(), Vec::new(), Value::Null);
        for _ in 0..TURNS {
            together.push(mib_after_sampling(rig).await?);
            erase_what_is_stored(rig).await?;
            let policy = json!({"spec": {"groups": {"by": "NodeLabel", "label": LABEL}}});
            rig.api.create("SizingPolicy", NAMESPACE, "apart", policy).await?;
            apart.push(mib_after_sampling(rig).await?);
            status = rig.api.get(&path("WorkloadSize", NAMESPACE, "daemonset-daemon")).await?["status"].take();
            erase_what_is_stored(rig).await?;
        }
        let groups = status["groups"].as_array().map_or(f64::NAN, |groups| groups.len() as f64);
        table.at_most(&format!("Groups of a DaemonSet on {nodes} nodes"), groups, MOST_GROUPS);
        table.note("Anonymous MiB without those groups, and with them", format!("{together:.1?} and {apart:.1?}"));
        costs.push(median(apart) - median(together));
        table.note("KiB in its WorkloadSize", status.to_string().len() / 1024);
    }
    let added = costs[1] - costs[0];
    table.at_most("MiB that the same groups cost more with ten times the pods", added, MOST_ADDED_MIB);
    for kind in ["DaemonSet", "Pod"] {
        rig.api.erase(kind, NAMESPACE).await?;
    }
    rig.api.send("DELETE", &format!("{}?labelSelector={LABEL}", path("Node", "", "")), String::new()).await?;
    let mut usage = rig.usage.lock();
    (usage.answer, usage.daemons) = (Answer::Nothing, 0);
    Ok(())
}

async fn erase_what_is_stored(rig: &Rig) -> Result<()> {
    for kind in ["SizingPolicy", "WorkloadSize", "UsageCheckpoint"] {
        rig.api.erase(kind, NAMESPACE).await?;
    }
    Ok(())
}

async fn mib_after_sampling(rig: &mut Rig) -> Result<f64> {
    rig.start(&["--usage-interval", "5s"]).await?;
    let (podfit, first) = (rig.running().await?, rig.usage.lock().rounds.len());
    until("podfit has read usage four times", async || Ok(rig.usage.lock().rounds.len() >= first + 4)).await?;
    let mib = podfit.anonymous_mib();
    rig.stop();
    mib
}
