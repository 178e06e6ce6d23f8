//! Past usage, as cAdvisor and kube-state-metrics would have reported it.

use std::fmt::Write;
use std::ops::Range;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// And a little more, so that it touches eight calendar days even around midnight.
pub const WEEK: Range<i64> = -7 * DAY - 30 * MINUTE..1;
pub const MI: f64 = 1_048_576.0;

pub const CPU: &str = "container_cpu_usage_seconds_total";
pub const MEMORY: &str = "container_memory_working_set_bytes";

/// Times are seconds from its making, so the past is negative.
pub struct History {
    now: i64,
    pub namespace: String,
    pub scrape_interval: i64,
    text: String,
}

impl History {
    pub fn new(namespace: &str) -> Self {
        let now = jiff::Timestamp::now().as_second();
        Self { now, namespace: namespace.into(), scrape_interval: 2 * MINUTE, text: String::new() }
    }

    /// podfit learns by calendar day, so a history whose first hour may cross midnight has no one exact result.
    pub fn last_noon(&self) -> i64 {
        -(self.now - 12 * HOUR).rem_euclid(DAY)
    }

    pub fn series(&mut self, metric: &str, labels: &str, during: Range<i64>, value: impl Fn(i64) -> f64) {
        for at in during.step_by(self.scrape_interval as usize) {
            let (namespace, value) = (&self.namespace, value(at));
            writeln!(self.text, r#"{metric}{{namespace="{namespace}",{labels}}} {value} {}"#, self.now + at).unwrap();
        }
    }

    /// A counter that has been growing since long before the history.
    pub fn counter(&mut self, metric: &str, labels: &str, during: Range<i64>, per_second: f64) {
        self.series(metric, labels, during, |at| per_second * (at + 30 * DAY) as f64);
    }

    pub fn steady(&mut self, labels: &str, during: Range<i64>, cores: f64, mebibytes: f64) {
        self.counter(CPU, labels, during.clone(), cores);
        self.series(MEMORY, labels, during, |_| mebibytes * MI);
    }

    pub fn owner(&mut self, metric: &str, object: &str, during: Range<i64>, kind: &str, name: &str) {
        let labels = format!(r#"{object},owner_kind="{kind}",owner_name="{name}",owner_is_controller="true""#);
        self.series(metric, &labels, during, |_| 1.0);
    }

    pub fn open_metrics(&self) -> Option<String> {
        (!self.text.is_empty()).then(|| format!("{}# EOF\n", self.text))
    }
}

/// The labels of a pod's container `app`.
pub fn app(pod: &str) -> String {
    format!(r#"pod="{pod}",container="app""#)
}

/// The same, for the nth pod that a Deployment has had.
pub fn replica(deployment: &str, n: usize) -> String {
    let alphabet = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix: String = (0..5).map(|place| char::from(alphabet[n / 27usize.pow(place) % 27])).collect();
    app(&format!("{deployment}-7d9f8c6b5d-{suffix}"))
}
