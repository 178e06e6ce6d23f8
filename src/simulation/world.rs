//! Moves time. The cluster's controllers, the metrics pipeline and podfit's watches take their turns here, podfit's own
//! tasks run whenever this one sleeps, and the referee reads along.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::cluster::http::MOST_REQUESTS_IN_A_ROW;
use super::cluster::programs::Programs;
use super::cluster::{Cluster, SharedCluster, controllers, kubelet, scheduler};
use super::log::{Admission, Record};
use super::objects::{NAMESPACE, items, name, text};
use super::podfit::Podfit;
use super::referee::Referee;
use super::sizes::amount;
use crate::base::resources::{PerResource, Resource, Side};
use crate::base::schedule::{Span, Time};
use crate::clock;
use crate::usage::{Measure, Sample};

/// The longest that a write takes to reach a controller, a kubelet or podfit's watch.
pub const LONGEST_LAG: Duration = Duration::from_millis(900);
/// In cores and bytes.
const SIDECAR_USAGE: PerResource<f64> = PerResource { cpu: 0.02, memory: 40e6 };

pub struct World {
    pub cluster: SharedCluster,
    pub referee: Referee,
    /// `None` while it is down.
    podfit: Option<Podfit>,
    /// What the main container of each workload uses, in cores and bytes. One that is missing has no metrics.
    pub usage: BTreeMap<&'static str, PerResource<f64>>,
    pub sample_interval: Span,
    last_sample: Time,
    /// How much of the log has been handed to podfit and the referee.
    published: usize,
    /// Something has been written that the controllers and kubelets have not had a turn on.
    has_news: bool,
    /// Apart from the story's generator, so that the story does not depend on how often podfit writes.
    lags: StdRng,
}

impl World {
    pub fn new(cluster: SharedCluster, referee: Referee, seed: u64) -> Self {
        Self {
            cluster,
            referee,
            podfit: None,
            usage: BTreeMap::new(),
            sample_interval: Span::minutes(1),
            last_sample: Time::default(),
            published: 0,
            has_news: true,
            lags: StdRng::seed_from_u64(!seed),
        }
    }

    /// Changes the cluster from outside, and lets podfit see that at once.
    pub fn act<T>(&mut self, action: impl FnOnce(&mut Cluster) -> T) -> T {
        let outcome = action(&mut self.cluster.lock());
        self.has_news = true;
        self.publish();
        outcome
    }

    /// The agent on `node` reports to podfit.
    pub async fn report(&mut self, node: &str, report: Value) {
        self.check_on_podfit();
        if let Some(podfit) = &self.podfit {
            podfit.report(node, report).await;
        }
    }

    pub fn start_podfit(&mut self) {
        self.podfit = None;
        self.publish();
        self.cluster.lock().faults.has_podfit_crashed = false;
        self.podfit = Some(Podfit::start(&self.cluster));
        self.referee.saw_restart();
    }

    pub async fn stop_podfit(&mut self, is_graceful: bool) {
        if let Some(podfit) = self.podfit.take()
            && is_graceful
        {
            podfit.shut_down().await;
        }
    }

    pub async fn run_for(&mut self, span: Span) {
        let (end, written) = (clock::now() + span, self.cluster.lock().written.clone());
        while clock::now() < end {
            self.take_turn().await;
            if !self.has_news {
                let next_sample = self.podfit.as_ref().map(|_| self.last_sample + self.sample_interval);
                let next = [next_sample, self.cluster.lock().next_timer].into_iter().flatten().fold(end, Time::min);
                timeout(clock::until(next), written.notified()).await.ok();
            }
            sleep(self.lags.random_range(Duration::from_millis(5)..LONGEST_LAG)).await;
        }
        self.take_turn().await;
        sleep(Duration::from_millis(5)).await;
    }

    async fn take_turn(&mut self) {
        self.check_on_podfit();
        self.publish();
        let is_timer_due = self.cluster.lock().next_timer.is_some_and(|timer| timer <= clock::now());
        if std::mem::take(&mut self.has_news) || is_timer_due {
            let wanted_pods = {
                let mut cluster = self.cluster.lock();
                cluster.next_timer = None;
                kubelet::run(&mut cluster);
                scheduler::run(&mut cluster);
                let wanted_pods = controllers::run(&mut cluster);
                cluster.update_quota_status();
                wanted_pods
            };
            for pod in wanted_pods {
                let admitted = self.admit(pod).await;
                controllers::create(&mut self.cluster.lock(), admitted);
                self.has_news = true;
            }
            self.publish();
        }
        if clock::now() >= self.last_sample + self.sample_interval {
            // podfit picks at random among things that reach it in the same instant.
            sleep(Duration::from_millis(1)).await;
            self.send_samples();
        }
    }

    fn check_on_podfit(&mut self) {
        let (requests, has_crashed) = {
            let mut cluster = self.cluster.lock();
            (std::mem::take(&mut cluster.requests_in_a_row), cluster.faults.has_podfit_crashed)
        };
        assert!(requests <= MOST_REQUESTS_IN_A_ROW, "promise 4: podfit calls the API server in a tight loop");
        assert!(self.podfit.as_mut().is_none_or(Podfit::is_alive), "one of podfit's tasks has ended");
        if has_crashed && self.podfit.is_some() {
            self.start_podfit();
        }
    }

    /// Hands what is new in the log to podfit's watches and to the referee.
    fn publish(&mut self) {
        let cluster = self.cluster.lock();
        for entry in &cluster.log[self.published..] {
            self.published += 1;
            self.referee.read(entry);
            let Record::Write(write) = &entry.record else { continue };
            self.has_news |= write.is_to_pod_or_template();
            match &self.podfit {
                Some(podfit) if write.plural == "clusterroles" => podfit.observe_permissions(&cluster.objects),
                Some(podfit) => podfit.observe(write),
                None => {}
            }
        }
    }

    /// Under `failurePolicy: Ignore`, a pod goes through unchanged while podfit is down.
    async fn admit(&mut self, submitted: Value) -> Value {
        self.publish();
        let Some(podfit) = &self.podfit else { return submitted };
        let admitted = podfit.admit(&submitted).await;
        let admission = Admission { submitted: submitted.into(), admitted: admitted.clone().into() };
        self.cluster.lock().record(Record::Admission(admission));
        admitted
    }

    /// Shows the referee what a new pod would get now.
    pub async fn dry_run_pod(&mut self, workload: &str) {
        let pod = {
            let cluster = self.cluster.lock();
            controllers::next_pod(&cluster, &cluster.objects.workload(workload))
        };
        if let Some(pod) = pod {
            self.admit(pod).await;
            self.publish();
        }
    }

    fn send_samples(&mut self) {
        self.last_sample = clock::now();
        let Some(podfit) = &self.podfit else { return };
        let mut samples = Vec::new();
        for (workload, usage) in &self.usage {
            let before = samples.len();
            let cluster = self.cluster.lock();
            for pod in cluster.objects.pods_of(workload) {
                // In a workload with groups, the first pod or node is the busy one.
                let has_groups = cluster
                    .objects
                    .get("sizingpolicies", workload)
                    .is_some_and(|policy| policy["spec"]["groups"].is_object());
                let is_busy = !has_groups || name(&pod).ends_with("-0") || pod["spec"]["nodeName"] == "node-0";
                let usage = PerResource::from_fn(|resource| usage[resource] * if is_busy { 1.0 } else { 0.6 });
                samples.extend(samples_of(&pod, &usage, &cluster.programs));
            }
            if samples.len() > before {
                self.referee.saw_usage(workload, *usage, clock::now());
            }
        }
        podfit.take_samples(samples);
    }
}

fn samples_of(pod: &Value, app_usage: &PerResource<f64>, programs: &Programs) -> Vec<Sample> {
    let (pod_name, at) = (Arc::new((NAMESPACE.to_owned(), name(pod).to_owned())), clock::now());
    // Real usage is never flat. This repeats every seven samples or so.
    let ripple = 1.0 - 0.005 * (at.0 / 60 % 7) as f64;
    let mut samples = Vec::new();
    for status in
        items(&pod["status"]["containerStatuses"]).iter().filter(|status| status["state"]["waiting"].is_null())
    {
        let (mut usage, mut unreclaimable) = (SIDECAR_USAGE, SIDECAR_USAGE.memory);
        if status["name"] == "app" {
            usage.cpu = app_usage.cpu;
            (usage.memory, unreclaimable) = programs.memory(pod, app_usage.memory);
        }
        let measured = |resource, usage: f64| {
            (usage * ripple).min(amount(status, (resource, Side::Limit)).map_or(f64::MAX, |limit| limit.units()))
        };
        let mut measures = vec![Measure::Throttling(None)];
        measures.extend(Resource::ALL.map(|resource| Measure::Usage(resource, measured(resource, usage[resource]))));
        if programs.is_unreclaimable_measured {
            measures.push(Measure::Unreclaimable(measured(Resource::Memory, unreclaimable)));
        }
        let sample = |measure| Sample { pod: pod_name.clone(), container: text(&status["name"]).into(), at, measure };
        samples.extend(measures.into_iter().map(sample));
    }
    samples
}
