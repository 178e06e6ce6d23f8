//! The cluster, the stand-ins and the podfit under test.

use std::env;
use std::fs::File;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::json;

use crate::api::{self, Api, path, until};
use crate::etcd::plain_client;
use crate::fleet::{self, Fleet, MOULDS, NAMESPACE};
use crate::metrics_server::{self, Answer};
use crate::process::{self, Process, Watched};
use crate::seed::{REPLICAS, Seed};

pub const POLICY: &str = "/apis/podfit.dev/v1alpha1/clustersizingpolicies/pacing";

pub struct Rig {
    pub api: Api,
    pub fleet: Fleet,
    pub usage: Arc<Mutex<metrics_server::State>>,
    pub webhook: SocketAddr,
    probes: SocketAddr,
    client: reqwest::Client,
    podfit: Option<Process>,
    started: Instant,
}

pub fn profile() -> String {
    std::env::var("PROFILE").unwrap_or_else(|_| "Steady".into())
}

impl Rig {
    pub async fn set_up() -> Result<Self> {
        let (started, api) = (Instant::now(), Api::connect().await?);
        let crds = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/crds.yaml");
        process::run(Command::new("kubectl").args(["apply", "--server-side", "-f", crds]))?;
        process::run(Command::new("kubectl").args(["wait", "--for=condition=Established", "-f", crds]))?;
        // A change then needs no five minutes of observation.
        api.create(
            "ClusterSizingPolicy",
            "",
            "pacing",
            json!({"spec": {"profile": profile(), "pacing": {"observe": "0s"}}}),
        )
        .await?;
        api.namespace(NAMESPACE, json!({"podfit.dev/mode": "auto"})).await?;
        fleet::add_node(&api, 0).await?;
        let (usage, [webhook, probes]) = (metrics_server::install(&api).await?, process::free_addresses()?);
        Ok(Self {
            api,
            fleet: Fleet::default(),
            usage,
            webhook,
            probes,
            client: plain_client()?,
            podfit: None,
            started,
        })
    }

    pub fn say(&self, what: &str) {
        eprintln!("bench: {what}, {} s in", self.started.elapsed().as_secs());
    }

    /// Has podfit learn eight days of usage for a few workloads, resize their pods and save its state.
    pub async fn make_moulds(&mut self) -> Result<()> {
        let seed = Seed::make(&self.api, 2).await?;
        for mould in 0..MOULDS {
            seed.plant(&self.api, NAMESPACE, mould).await?;
        }
        // Samples count only for workloads that the controller has already looked at.
        let unlimited = ["--usage-interval", "2s", "--max-writes-per-second", "10000"];
        self.start(&unlimited).await?;
        until("there are WorkloadSizes", async || Ok(self.api.list("WorkloadSize", NAMESPACE).await?.len() == MOULDS))
            .await?;
        self.usage.lock().answer = Answer::History;
        self.settled(NAMESPACE, MOULDS).await?;
        self.podfit.take().map(Process::terminate).transpose()?;
        // A size that follows the load may have been chosen partway through the history. A new podfit looks at each again.
        self.usage.lock().answer = Answer::Nothing;
        self.start(&unlimited).await?;
        self.running().await?;
        self.settled(NAMESPACE, MOULDS).await?;
        self.podfit.take().map(Process::terminate).transpose()?;
        self.usage.lock().answer = Answer::Usage;
        self.fleet = Fleet::cast(&self.api).await?;
        Ok(())
    }

    pub async fn settled(&self, namespace: &str, workloads: usize) -> Result<()> {
        until("the workloads have been resized", async || {
            let records = self.api.list("WorkloadSize", namespace).await?;
            let statuses = records.iter().map(|record| &record["status"]).filter(|status| status["size"].is_object());
            let all = format!("{REPLICAS}/{REPLICAS}");
            Ok(statuses.filter(|status| status["phase"] == "Settled" && status["summary"]["pods"] == all).count()
                == workloads)
        })
        .await
    }

    pub async fn grow_to(&mut self, workloads: usize) -> Result<()> {
        self.stop();
        self.fleet.grow_to(&self.api, workloads).await?;
        self.usage.lock().workloads = workloads;
        self.say(&format!("{workloads} workloads"));
        Ok(())
    }

    pub fn stop(&mut self) {
        self.podfit = None;
    }

    /// Starts a new podfit, and returns the seconds until it was ready.
    pub async fn start(&mut self, flags: &[&str]) -> Result<f64> {
        self.stop();
        // It would take 15 s to lapse.
        self.api.send("DELETE", &path("Lease", "podfit-system", "podfit"), String::new()).await.ok();
        let started = Instant::now();
        let mut podfit = self.spawn(self.webhook, self.probes, flags)?;
        self.usage.lock().reader = Some(podfit.watched());
        self.usage.lock().rounds.clear();
        until("podfit is ready", async || Ok(podfit.check().is_err() || self.probe("/readyz").await.is_ok())).await?;
        podfit.check()?;
        self.podfit = Some(podfit);
        Ok(started.elapsed().as_secs_f64())
    }

    /// Starts a second podfit beside the leader, and returns the most memory that it took to become ready.
    pub async fn follower_peak_mib(&self) -> Result<f64> {
        let [webhook, probes] = process::free_addresses()?;
        let mut follower = self.spawn(webhook, probes, &[])?;
        until("the follower is ready", async || {
            Ok(follower.check().is_err() || self.probe_at(probes, "/readyz").await.is_ok())
        })
        .await?;
        follower.check()?;
        let metrics = self.probe_at(probes, "/metrics").await?;
        ensure!(metrics.lines().any(|line| line == "podfit_leader 0"), "the second replica leads");
        follower.watched().peak_mib()
    }

    fn spawn(&self, webhook: SocketAddr, probes: SocketAddr, flags: &[&str]) -> Result<Process> {
        let log = File::options().create(true).append(true).open(env::var("PODFIT_LAB_DIR")? + "/podfit.log")?;
        let mut command = Command::new(env::var("PODFIT").context("PODFIT must name the binary; run `make bench`")?);
        (command.args(["serve", "--webhook-url", &format!("https://{}", self.webhook)]))
            .args(["--listen", &webhook.to_string(), "--metrics-listen", &probes.to_string()])
            .args(["--max-cpu-added-per-minute", "100000"])
            .args(flags)
            .env("KUBECONFIG", api::kubeconfig()?)
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .stderr(log);
        Process::start(&mut command)
    }

    /// A podfit that leads, has taken in its first usage, and has come to rest.
    pub async fn running(&mut self) -> Result<Watched> {
        if self.podfit.is_none() {
            self.start(&[]).await?;
        }
        let podfit = self.podfit.as_ref().context("podfit is not running")?.watched();
        until("podfit is at rest", async || {
            let (has_read, before) = (!self.usage.lock().rounds.is_empty(), podfit.cpu_seconds()?);
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            Ok(has_read && podfit.cpu_seconds()? - before < 0.003)
        })
        .await?;
        Ok(podfit)
    }

    pub async fn probe(&self, path: &str) -> Result<String> {
        self.probe_at(self.probes, path).await
    }

    async fn probe_at(&self, address: SocketAddr, path: &str) -> Result<String> {
        Ok(self.client.get(format!("http://{address}{path}")).send().await?.error_for_status()?.text().await?)
    }

    pub async fn actions(&self, reason: &str) -> Result<f64> {
        let label = format!("\"{reason}\"");
        Ok(api::sum(&self.probe("/metrics").await?, "podfit_actions_total", |labels| labels.contains(&label)))
    }
}
