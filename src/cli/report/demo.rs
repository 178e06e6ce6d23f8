//! A made-up namespace with two weeks of generated usage, for `podfit report --demo`. Only the input is made up: it
//! goes through the same recommender and the same sizing as a real cluster's.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use crate::base::resources::Resource;
use crate::base::schedule::{Span, Time};
use crate::cli::connect::{NamedWorkload, Namespaces, Scope, Snapshot};
use crate::cli::usage::UsageByWorkload;
use crate::model::features::Features;
use crate::model::meta::{BuiltIn, Uid};
use crate::model::watched_kind::WatchedKind;
use crate::recommend::total_demand::PodDemand;
use crate::recommend::{LONGEST_HISTORY, LearnedUsage, Observation};
use crate::report::inputs::Source;

pub const CLUSTER: &str = "demo";
pub const NAMESPACE: &str = "demo-shop";
const FEATURES: Features = Features { minor: 36, has_resize_subresource: true };
const SAMPLE_EVERY: Span = Span::minutes(5);
const MIB: f64 = (1 << 20) as f64;

struct Example {
    kind: BuiltIn,
    name: &'static str,
    team: &'static str,
    replicas: u32,
    requests: [&'static str; 2],
    limits: [Option<&'static str>; 2],
    /// Cores and MiB, at the busiest time of the day.
    peak: [f64; 2],
    history: Span,
    /// The bounds of an HPA that keeps its CPU utilization at 70%.
    hpa_bounds: Option<[u32; 2]>,
}

/// It asks for several times what it uses. Each of the others differs from it to show one more thing.
const OVERSIZED: Example = Example {
    kind: BuiltIn::Deployment,
    name: "storefront",
    team: "web",
    replicas: 12,
    requests: ["2", "4Gi"],
    limits: [None, Some("4Gi")],
    peak: [0.45, 1100.0],
    history: LONGEST_HISTORY,
    hpa_bounds: None,
};

const EXAMPLES: [Example; 7] = [
    OVERSIZED,
    Example { name: "search", team: "catalog", replicas: 6, requests: ["1", "3Gi"], peak: [0.3, 1900.0], ..OVERSIZED },
    // It needs more than it asks for.
    Example {
        name: "thumbnails",
        team: "catalog",
        replicas: 3,
        requests: ["100m", "256Mi"],
        peak: [0.6, 700.0],
        ..OVERSIZED
    },
    Example {
        name: "checkout",
        team: "orders",
        replicas: 8,
        requests: ["1", "2Gi"],
        peak: [0.65, 600.0],
        hpa_bounds: Some([3, 20]),
        ..OVERSIZED
    },
    // Its HPA never leaves its minimum.
    Example {
        name: "payments",
        team: "orders",
        replicas: 4,
        requests: ["1", "1Gi"],
        peak: [0.15, 400.0],
        hpa_bounds: Some([4, 20]),
        ..OVERSIZED
    },
    // A Guaranteed pod keeps its size by default.
    Example {
        kind: BuiltIn::StatefulSet,
        name: "orders-db",
        team: "orders",
        replicas: 3,
        requests: ["1500m", "4Gi"],
        limits: [Some("1500m"), Some("4Gi")],
        ..OVERSIZED
    },
    Example {
        name: "reviews",
        replicas: 2,
        requests: ["500m", "1Gi"],
        peak: [0.1, 250.0],
        history: Span::days(2),
        ..OVERSIZED
    },
];

/// The demo's workloads that are in `scope`, with their usage up to `now`.
pub fn generate(scope: &Scope, now: Time) -> anyhow::Result<(UsageByWorkload, Vec<NamedWorkload>)> {
    let mut snapshot = Snapshot::empty(FEATURES, Namespaces::one(NAMESPACE));
    snapshot.apply(&WatchedKind::Namespaces, &json!({"metadata": {"name": NAMESPACE}}));
    for example in &EXAMPLES {
        snapshot.apply(&WatchedKind::Controllers(example.kind), &example.workload());
        if let Some(bounds) = example.hpa_bounds {
            snapshot.apply(&WatchedKind::Hpas, &example.hpa(bounds));
        }
    }
    let workloads = scope.select(&snapshot)?;
    anyhow::ensure!(!workloads.is_empty(), "the demo has no such workload; `podfit report --demo` shows them all");
    let mut usage = UsageByWorkload::without_usage(snapshot, now);
    usage.add(Source::Generated, EXAMPLES.iter().map(|example| (Uid::from(example.name), example.usage(now))));
    Ok((usage, workloads))
}

impl Example {
    fn metadata(&self) -> Value {
        json!({"name": self.name, "namespace": NAMESPACE, "uid": self.name, "labels": {"app": self.name, "team": self.team}})
    }

    fn workload(&self) -> Value {
        let resources = json!({
            "requests": {"cpu": self.requests[0], "memory": self.requests[1]},
            "limits": {"cpu": self.limits[0], "memory": self.limits[1]},
        });
        let template = json!({"spec": {"containers": [{"name": "app", "resources": resources}]}});
        json!({"metadata": self.metadata(), "spec": {"replicas": self.replicas, "template": template}})
    }

    fn hpa(&self, [least, most]: [u32; 2]) -> Value {
        let (api_version, kind, _) = self.kind.names();
        let target = json!({"apiVersion": api_version, "kind": kind, "name": self.name});
        let metric = json!({"resource": {"name": "cpu", "target": {"averageUtilization": 70}}});
        let spec = json!({"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most, "metrics": [metric]});
        json!({"metadata": self.metadata(), "spec": spec})
    }

    /// A daily wave with a ripple on it. It is counted back from `now`, so the report is the same at any hour.
    fn usage(&self, now: Time) -> LearnedUsage {
        let mut learned = LearnedUsage::default();
        for step in (0..self.history.0 / SAMPLE_EVERY.0).rev() {
            let age = Span(step * SAMPLE_EVERY.0);
            let days = age.0 as f64 / Span::days(1).0 as f64;
            let load =
                0.6 + 0.3 * (TAU * days).cos() + 0.06 * (TAU * days / 3.5).cos() + 0.04 * (TAU * days * 17.3).cos();
            let amounts = [self.peak[0] * load, self.peak[1] * MIB * (0.8 + 0.2 * load)];
            for (resource, usage) in Resource::ALL.into_iter().zip(amounts) {
                learned.observe("app", Observation { resource, at: now - age, usage, started: None });
            }
            let pod = PodDemand { container: "app", cores: amounts[0], is_starting: false, is_leaving: false };
            learned.total_demand.get_or_insert_default().observe(now - age, &vec![pod; self.replicas as usize]);
        }
        learned
    }
}
