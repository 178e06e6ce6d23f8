//! The rows about the webhook's speed.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::api::{path, text, until};
use crate::etcd::stored_form;
use crate::fleet::NAMESPACE;
use crate::load::{Load, Run};
use crate::process::{Process, Watched, free_addresses};
use crate::rig::{POLICY, Rig};
use crate::table::{Table, median};
use crate::{fixed, seed};

/// Short turns, taken in alternation, share the machine's moods. One turn's rate also depends on where the scheduler
/// has put the threads, so it takes many.
const SHORT_TURN: Duration = Duration::from_millis(250);
const SHORT_TURNS: usize = 99;
/// Long enough for rare stalls to show in each p99.
const TURN: Duration = Duration::from_secs(1);
/// Above every size that the usage asks for, so as a minimum it moves every workload.
const RAISED_CPU: &str = "450m";

/// podfit and the fixed-reply server, with the same reviews for both.
struct Contest {
    reviews: Vec<String>,
    podfit: Load,
    fixed: Load,
    fixed_address: SocketAddr,
    fixed_reply: Vec<u8>,
    authority: String,
    processes: [Watched; 2],
    may_be_raised: bool,
    _server: Process,
}

impl Contest {
    async fn new(rig: &mut Rig) -> Result<Self> {
        let running = rig.running().await?;
        let secret = rig.api.get(&path("Secret", "podfit-system", "podfit-webhook-tls")).await?;
        let pem = |key: &str| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][key]))?)?);
        let reviews: Vec<String> = (0..rig.fleet.workloads()).map(|own| seed::review(NAMESPACE, own)).collect();
        let authority = pem("ca.crt")?;
        let mut podfit = Load::new(rig.webhook, running, &authority, &reviews)?;
        podfit.run(TURN)?;

        let first = podfit.unchecked.get_mut().iter().find(|(workload, _)| *workload == 0).context("no reply came")?;
        let (fixed_reply, [fixed_address]) = (first.1.clone(), free_addresses()?);
        let server = fixed::start(fixed_address, &pem("tls.crt")?, &pem("tls.key")?, str::from_utf8(&fixed_reply)?)?;
        until("the fixed-reply server listens", async || Ok(std::net::TcpStream::connect(fixed_address).is_ok()))
            .await?;
        let mut fixed = Load::new(fixed_address, server.watched(), &authority, &reviews)?;
        fixed.run(TURN)?;
        let processes = [running, server.watched()];
        Ok(Self {
            reviews,
            podfit,
            fixed,
            fixed_address,
            fixed_reply,
            authority,
            processes,
            may_be_raised: false,
            _server: server,
        })
    }

    /// podfit's run and the fixed server's, for each turn.
    fn turns(&mut self, rig: &Rig, count: usize, each: Duration) -> Result<Vec<[Run; 2]>> {
        let turns = (0..count).map(|_| Ok([self.podfit.run(each)?, self.fixed.run(each)?])).collect::<Result<_>>()?;
        for (workload, reply) in self.podfit.unchecked.take() {
            let checked = self.patched(workload, &reply).and_then(|pod| self.check(rig, workload, &pod));
            checked.with_context(|| format!("workload {workload} got {}", String::from_utf8_lossy(&reply)))?;
        }
        ensure!(
            self.fixed.unchecked.take().iter().all(|(_, reply)| *reply == self.fixed_reply),
            "the fixed reply changed"
        );
        Ok(turns)
    }

    fn patched(&self, workload: usize, reply: &[u8]) -> Result<Value> {
        let response = serde_json::from_slice::<Value>(reply)?["response"].take();
        ensure!(response["allowed"] == true && response["patchType"] == "JSONPatch", "the pod was not patched");
        let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(text(&response["patch"]))?)?;
        let mut pod = seed::pod_of(&self.reviews[workload])?;
        json_patch::patch(&mut pod, &patch)?;
        Ok(pod)
    }

    /// The pod must have the size in its own workload's WorkloadSize.
    fn check(&self, rig: &Rig, workload: usize, pod: &Value) -> Result<()> {
        for (position, name) in ["app", "proxy"].into_iter().enumerate() {
            for resource in ["cpu", "memory"] {
                let got = text(&pod["spec"]["containers"][position]["resources"]["requests"][resource]);
                let wanted = &rig.fleet.size_of(workload)[name][resource]["request"];
                let is_raised = self.may_be_raised && resource == "cpu" && got == RAISED_CPU;
                ensure!(*wanted == got || is_raised, "{name} has {got:?} of {resource}, and not {wanted}");
            }
        }
        let note = text(&pod["metadata"]["annotations"]["podfit.dev/declared"]);
        ensure!(note.contains(&seed::replica_set_uid(workload)), "the pod does not say what was declared");
        Ok(())
    }
}

fn ratio(turns: &[[Run; 2]], figure: fn(Run) -> f64) -> f64 {
    median(turns.iter().map(|[podfit, fixed]| figure(*podfit) / figure(*fixed)))
}

fn typical(turns: &[[Run; 2]], figure: fn(Run) -> f64) -> [f64; 2] {
    [0, 1].map(|server| median(turns.iter().map(|turn| figure(turn[server]))))
}

/// Returns podfit's CPU for each request, as a multiple of the fixed server's.
pub async fn against_fixed(rig: &mut Rig, table: &mut Table, stage: &str) -> Result<f64> {
    let turns = Contest::new(rig).await?.turns(rig, SHORT_TURNS, SHORT_TURN)?;
    let (rate, p99) = (typical(&turns, |run| run.per_second), typical(&turns, |run| run.p99_ms));
    let cpu = typical(&turns, |run| run.cpu_us);
    for (server, name) in ["podfit", "fixed reply"].into_iter().enumerate() {
        let figures =
            format!("{:.0} a second, p99 {:.2} ms, {:.1} µs of CPU each", rate[server], p99[server], cpu[server]);
        table.note(&format!("Admission requests, {stage}: {name}"), figures);
    }
    let share = ratio(&turns, |run| run.per_second);
    table.at_least(&format!("Admission requests a second over the fixed reply's, {stage}"), share, 0.6);
    table.at_most(&format!("p99 over the fixed reply's, {stage}"), ratio(&turns, |run| run.p99_ms), 2.0);
    Ok(ratio(&turns, |run| run.cpu_us))
}

/// Dry runs, which pass through all of admission. With no write to etcd, the webhook is a larger share of each.
pub async fn create(rig: &mut Rig, table: &mut Table) -> Result<()> {
    let contest = Contest::new(rig).await?;
    rig.api.namespace("fixed", json!({})).await?;
    let mut webhook = rig.api.get(&path("MutatingWebhookConfiguration", "", "podfit")).await?["webhooks"][0].take();
    webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": "fixed"}});
    let url = format!("https://{}/mutate", contest.fixed_address);
    webhook["clientConfig"] = json!({"url": url, "caBundle": BASE64_STANDARD.encode(&contest.authority)});
    rig.api.create("MutatingWebhookConfiguration", "", "fixed-reply", json!({"webhooks": [webhook]})).await?;

    let timed = async |namespace: &str, workload: usize| {
        let pod = seed::pod_of(&seed::review(namespace, workload))?.to_string();
        let started = Instant::now();
        let reply = rig.api.send("POST", &(path("Pod", namespace, "") + "?dryRun=All"), pod).await?;
        let took = started.elapsed().as_secs_f64() * 1e3;
        contest.check(rig, workload, &serde_json::from_slice(&reply)?).map(|()| took)
    };
    until("the API server calls the fixed-reply server", async || timed("fixed", 0).await.map(|_| true)).await?;
    let mut pairs = Vec::new();
    for n in 0..1500 {
        pairs.push([timed(NAMESPACE, n * 7919 % contest.reviews.len()).await?, timed("fixed", 0).await?]);
    }
    let [podfit, fixed] = [0, 1].map(|server| median(pairs.iter().map(|pair| pair[server])));
    table.note("Median pod CREATE", format!("{podfit:.2} ms with podfit, {fixed:.2} ms with the fixed reply"));
    table.at_most("Median pod CREATE over the fixed reply's", podfit / fixed, 1.1);
    Ok(())
}

/// More idle connections than podfit keeps, then more slow bodies, then more large ones than it has room for.
pub async fn flood(rig: &mut Rig, table: &mut Table) -> Result<()> {
    let mut contest = Contest::new(rig).await?;
    let head = |length: usize| format!("POST /mutate HTTP/1.1\r\nHost: podfit\r\nContent-Length: {length}\r\n\r\n");
    let floods = [
        ("no other connections", 0, String::new()),
        ("2000 idle connections", 2000, head(0)),
        ("2000 bodies that stall at 60 KiB", 2000, head(64 << 10) + &" ".repeat(60 << 10)),
        ("20 bodies that stall at 19 MiB", 20, head(20 << 20) + &" ".repeat(19 << 20)),
    ];
    for (what, count, text) in floods {
        let mut open = Vec::new();
        for _ in 0..count {
            let mut stream = contest.podfit.connect().await?;
            // podfit hangs up on what it refuses.
            async { stream.write_all(text.as_bytes()).await.and(stream.flush().await) }.await.ok();
            open.push(stream);
        }
        let [p99, _] = typical(&contest.turns(rig, 1, TURN)?, |run| run.p99_ms);
        let peak = contest.processes[0].peak_mib()?;
        table.note(
            &format!("Admission requests beside {what}"),
            format!("p99 {p99:.2} ms, at most {peak:.0} MiB so far"),
        );
    }
    Ok(())
}

/// Every workload has a policy and an HPA of its own, under a quota and a LimitRange. None of them changes a size.
pub async fn crowded(rig: &mut Rig, table: &mut Table) -> Result<()> {
    rig.running().await?;
    let (api, name) = (&rig.api, seed::name(0));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "1"}}});
    let hpa = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9, "metrics": [metric]}});
    let policy = json!({"spec": {"target": {"kind": "Deployment", "name": name}, "cpu": {"max": "8"}}});
    api.create("HorizontalPodAutoscaler", NAMESPACE, &name, hpa).await?;
    api.create("SizingPolicy", NAMESPACE, &name, policy).await?;
    let policy = path("SizingPolicy", NAMESPACE, &name);
    until("the policy has a status", async || Ok(api.get(&policy).await?["status"]["matched"] == 1)).await?;
    rig.stop();

    let api = &rig.api;
    for kind in ["HorizontalPodAutoscaler", "SizingPolicy"] {
        let (_, first) = stored_form(api.get(&path(kind, NAMESPACE, &name)).await?)?;
        let copy = |workload| (seed::name(workload), first.replace(&seed::token(0), &seed::token(workload)));
        api.store(kind, NAMESPACE, (1..rig.fleet.workloads()).map(copy)).await?;
    }
    let (hard, used) = (
        json!({"requests.cpu": "1M", "requests.memory": "100Ti"}),
        json!({"requests.cpu": "0", "requests.memory": "0"}),
    );
    api.create("ResourceQuota", NAMESPACE, "all", json!({"spec": {"hard": hard}})).await?;
    api.merge(&path("ResourceQuota", NAMESPACE, "all/status"), json!({"status": {"hard": hard, "used": used}})).await?;
    api.create("LimitRange", NAMESPACE, "all", json!({"spec": {"limits": [{"type": "Pod", "min": {"cpu": "1m"}}]}}))
        .await?;
    against_fixed(rig, table, "with a policy and an HPA each, and a quota").await?;
    rig.stop();
    for kind in ["HorizontalPodAutoscaler", "SizingPolicy", "ResourceQuota", "LimitRange"] {
        rig.api.erase(kind, NAMESPACE).await?;
    }
    Ok(())
}

/// One policy edit moves every workload. The API server that the controller then keeps busy would not share podfit's cores
/// in a cluster, so this is measured both with them kept apart and without.
pub async fn busy(rig: &mut Rig, table: &mut Table) -> Result<()> {
    let mut contest = Contest::new(rig).await?;
    let supervisor = std::fs::read_to_string(std::env::var("PODFIT_LAB_DIR")? + "/pid")?;
    let control_plane = Watched(supervisor.trim().parse()?).children()?;
    let (own, cores) = (
        [&contest.processes[..], &[Watched(std::process::id())]].concat(),
        std::thread::available_parallelism()?.get(),
    );
    ensure!(cores > 1, "the busy row needs two cores");
    let mut measure = |rig: &Rig, may_be_raised| {
        contest.may_be_raised = may_be_raised;
        let layouts = [[0..cores / 2, cores / 2..cores], [0..cores, 0..cores]].into_iter().map(|layout| {
            for (processes, cores) in [&own, &control_plane].into_iter().zip(layout) {
                processes.iter().try_for_each(|process| process.pin(&format!("{}-{}", cores.start, cores.end - 1)))?;
            }
            Ok(typical(&contest.turns(rig, 5, TURN)?, |run| run.p99_ms))
        });
        layouts.collect::<Result<Vec<_>>>()
    };
    let quiet = measure(rig, false)?;
    let writes = async |rig: &Rig| rig.api.calls(&["workloadsizes", "pods"], &["PATCH"]).await;
    rig.api.merge(POLICY, json!({"spec": {"cpu": {"min": RAISED_CPU}}})).await?;
    until("the controller is at work", async || Ok(rig.actions("SizeChanged").await? > 0.0)).await?;
    let (started, before) = (Instant::now(), writes(rig).await?);
    let busy = measure(rig, true)?;
    let rate = (writes(rig).await? - before) / started.elapsed().as_secs_f64();
    let pods = rig.fleet.workloads() * seed::REPLICAS;
    ensure!(rig.actions("Resized").await? < pods as f64, "the controller had finished before the measurement had");
    table.note("The busy controller's writes a second", format!("{rate:.0}"));
    for ((layout, quiet), busy) in ["control plane on other cores", "all cores shared"].into_iter().zip(quiet).zip(busy)
    {
        let figures = format!(
            "podfit {:.2} ms, then {:.2}; fixed reply {:.2} ms, then {:.2}",
            quiet[0], busy[0], quiet[1], busy[1]
        );
        table.note(&format!("p99 quiet and busy, {layout}"), figures);
        table.at_most(&format!("Busy p99 over quiet p99, {layout}"), busy[0] / quiet[0], 2.0);
    }
    Ok(())
}
