//! The cluster in memory with an HPA controller, which follows the algorithm in the Kubernetes documentation. Its
//! stabilization window lasts until the next step of a story.

use serde_json::{Value, json};

use super::cluster::Cluster;
use crate::base::resources::Resource;
use crate::base::schedule::Span;
use crate::model::watched_kind::WatchedKind;

pub const STEP: Span = Span::minutes(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    pub least: u32,
    pub most: u32,
    pub percent: u32,
    pub container: Option<&'static str>,
}

impl Spec {
    pub const USUAL: Self = Self { least: 2, most: 10, percent: 70, container: None };

    /// `requested` is the sum over `replicas` pods.
    pub fn desired(self, replicas: u32, used: f64, requested: f64) -> u32 {
        let ratio = (100.0 * used / requested).floor() / f64::from(self.percent);
        let desired = if (ratio - 1.0).abs() <= 0.1 { replicas } else { (ratio * f64::from(replicas)).ceil() as u32 };
        desired.clamp(self.least, self.most)
    }
}

pub struct Autoscaled {
    pub web: Cluster,
    pub spec: Spec,
    /// What each container after the first uses in all pods together, as a share of what the first does.
    pub sidecar_share: f64,
    published: Option<(u32, Option<u32>, Spec)>,
}

impl Autoscaled {
    pub fn without_hpa(web: Cluster, spec: Spec) -> Self {
        Self { web, spec, sidecar_share: 0.25, published: None }
    }

    pub fn new(web: Cluster, spec: Spec) -> Self {
        let mut autoscaled = Self::without_hpa(web, spec);
        autoscaled.publish(spec.least, None);
        autoscaled.web.settle();
        autoscaled
    }

    pub fn of(template: &str, spec: Spec) -> Self {
        Self::new(Cluster::on_version(36, template, spec.least as usize), spec)
    }

    pub fn replicas(&self) -> u32 {
        self.web.pods.len() as u32
    }

    /// What all pods request of the CPU that the HPA counts.
    pub fn requested(&self) -> f64 {
        let pods = self.web.pods.iter().map(|pod| pod.resources.as_deref().unwrap());
        pods.map(|pod| match self.spec.container {
            Some(name) => pod.container(name).unwrap().resources.requests.cpu.unwrap().units(),
            None => pod.requests().cpu.units(),
        })
        .sum()
    }

    fn publish(&mut self, desired: u32, percent: Option<u32>) {
        let Spec { least, most, container, .. } = self.spec;
        let metric = |side: &str, percent: Option<u32>| -> Value {
            let field = if container.is_some() { "containerResource" } else { "resource" };
            json!([{field: {"name": "cpu", "container": container, side: {"averageUtilization": percent}}}])
        };
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let metrics = metric("target", Some(self.spec.percent));
        let spec = json!({"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most, "metrics": metrics});
        let status = json!({"desiredReplicas": desired, "currentMetrics": metric("current", percent)});
        self.web.put(&WatchedKind::Hpas, "web", json!({"spec": spec, "status": status}));
    }

    /// The HPA looks until it has nothing more to change. The first containers of all pods want `cores` together.
    pub fn react(&mut self, cores: f64) {
        let sidecars = if self.spec.container.is_some() { 0 } else { self.web.pods[0].status.containers.len() - 1 };
        let used = cores * (1.0 + self.sidecar_share * sidecars as f64);
        let mut has_scaled_up = false;
        for _ in 0..10 {
            let (replicas, requested) = (self.replicas(), self.requested());
            let desired = self.spec.desired(replicas, used, requested).max(if has_scaled_up { replicas } else { 0 });
            has_scaled_up |= desired > replicas;
            let status = (desired, (desired > self.spec.least).then_some((100.0 * used / requested) as u32), self.spec);
            if self.published.replace(status) == Some(status) {
                return;
            }
            self.publish(desired, status.1);
            if desired != replicas {
                self.web.scale(desired as usize);
            }
            self.web.settle();
            if (replicas, requested) == (self.replicas(), self.requested()) {
                return;
            }
        }
        panic!(
            "podfit and the HPA keep answering each other, at {cores} cores, {:?}: {:#?}",
            self.spec,
            self.web.history()
        );
    }

    pub fn sample(&mut self, cores: f64, mebibytes: f64) {
        let (web, sidecar_share) = (&mut self.web, self.sidecar_share);
        for pod in &web.pods {
            for status in &pod.status.containers {
                let share = if status.name == "app" { 1.0 } else { sidecar_share };
                web.observed.observe(
                    pod,
                    &web.state.nodes,
                    &status.name,
                    Resource::Cpu,
                    web.now,
                    share * cores / web.pods.len() as f64,
                );
                web.observed.observe(
                    pod,
                    &web.state.nodes,
                    &status.name,
                    Resource::Memory,
                    web.now,
                    share * mebibytes * 1_048_576.0,
                );
            }
        }
    }

    pub fn run(&mut self, cores: f64, span: Span) {
        for _ in 0..span.0 / STEP.0 {
            self.react(cores);
            self.web.wait(STEP);
            self.sample(cores, 100.0);
            self.web.settle();
        }
        self.react(cores);
    }
}
