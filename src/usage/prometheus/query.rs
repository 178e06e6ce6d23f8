//! The PromQL that podfit writes. Whatever comes from outside goes into it as a quoted string.

use std::fmt;
use std::str::FromStr;

use super::labels::{Label, LabelNames};
use crate::api::workload_size::UsageQuery;
use crate::base::schedule::Span;
use crate::usage::context_name::PLACEHOLDER;
use crate::usage::history::LEAST_PERIODS;

/// The label that tells the parts of the usage query apart, and its values.
pub const MEASURE: &str = "measure";
pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const THROTTLED: &str = "throttled";
pub const UNRECLAIMABLE: &str = "unreclaimable";
pub const POD_MEMORY: &str = "pod_memory";
pub const SCRAPES: &str = "scrapes";

/// The labels by which stores commonly tell clusters apart.
const CLUSTER_LABELS: [&str; 21] = [
    "cluster",
    "cluster_id",
    "cluster_name",
    "clusterName",
    "k8s_cluster",
    "k8s_cluster_name",
    "kube_cluster",
    "kube_cluster_name",
    "kubernetes_cluster",
    "origin_prometheus",
    "tenant",
    "tenant_id",
    "__tenant_id__",
    "project_id",
    "env",
    "environment",
    "region",
    "location",
    "site",
    "datacenter",
    "dc",
];

/// A shorter step seldom holds more than one scrape.
const SHORTEST_COUNTED_STEP: Span = Span::minutes(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matcher {
    label: Label,
    operator: &'static str,
    value: String,
}

impl Matcher {
    pub fn new(label: &Label, operator: &'static str, value: &str) -> Self {
        Self { label: label.clone(), operator, value: value.into() }
    }

    pub fn is_about(&self, label: &Label) -> bool {
        self.label == *label
    }

    pub fn names_context(&self) -> bool {
        self.value.contains(PLACEHOLDER)
    }

    /// In a pattern, the name stands for itself alone.
    pub fn name_context(&mut self, name: &str) {
        let is_pattern = self.operator.ends_with('~');
        let mut literal = String::new();
        for character in name.chars() {
            if is_pattern && character.is_ascii_punctuation() {
                literal.push('\\');
            }
            literal.push(character);
        }
        self.value = self.value.replace(PLACEHOLDER, &literal);
    }

    pub fn namespace(labels: &LabelNames, name: &str) -> Self {
        Self::new(&labels.namespace, "=", name)
    }

    /// Lets through at least the pods whose names begin with one of `starts`.
    pub fn pods_starting<'a>(labels: &LabelNames, starts: impl Iterator<Item = &'a str>) -> Self {
        let starts: Vec<String> =
            starts.map(|start| start.replace(|c: char| !c.is_ascii_alphanumeric(), ".")).collect();
        Self::new(&labels.pod, "=~", &format!("({}).*", starts.join("|")))
    }
}

impl FromStr for Matcher {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write one matcher, like cluster=prod or 'job=~\"kubelet|cadvisor\"'";
        let text = text.trim();
        let (label, rest) = match text.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or(HINT)?,
            None => text.split_at(text.find(|c: char| !Label::may_have(c)).ok_or(HINT)?),
        };
        let split = |operator: &'static str| Some((operator, rest.trim_start().strip_prefix(operator)?.trim_start()));
        let (operator, value) = ["=~", "!~", "!=", "="].into_iter().find_map(split).ok_or(HINT)?;
        let value = match value {
            quoted if quoted.starts_with('"') => serde_json::from_str(quoted).map_err(|_| HINT)?,
            bare if bare.contains(['=', '\'']) => return Err(HINT),
            bare => bare.into(),
        };
        Ok(Self { label: Label::bare(label).ok_or(HINT)?, operator, value })
    }
}

impl fmt::Display for Matcher {
    /// A JSON string is a PromQL string too.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.label, self.operator, serde_json::Value::from(self.value.as_str()))
    }
}

pub fn selector<'a>(matchers: impl IntoIterator<Item = &'a Matcher>) -> String {
    matchers.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

pub fn cluster_labels(labels: &LabelNames) -> Vec<Label> {
    let mut all = Vec::from(CLUSTER_LABELS.map(|name| Label(name.into())));
    if !all.contains(&labels.cluster) {
        all.push(labels.cluster.clone());
    }
    all
}

/// Each container's CPU and share of throttled periods over `window`, and its peak memory within `step`.
///
/// `max` counts a container once, under however many ids and scrape jobs it appears. `deriv` is the slope through the
/// samples that exist. `rate` would thin a short run out over the whole window, and take a slight dip for a reset.
pub fn usage(labels: &LabelNames, selector: &str, step: Span, window: Span, counts_scrapes: bool) -> String {
    let LabelNames { pod, container, .. } = labels;
    let over = |metric: &str, span: Span| {
        format!(r#"container_{metric}{{{selector},{container}!="",{container}!="POD",{pod}!=""}}[{}s]"#, span.0)
    };
    let peak = |metric: &str| format!("max_over_time({})", over(&format!("memory_{metric}"), step));
    let cpu = over("cpu_usage_seconds_total", window);
    let [throttled, periods] = ["cpu_cfs_throttled_periods_total", "cpu_cfs_periods_total"]
        .map(|name| format!("increase({})", over(name, window)));
    // cAdvisor has no series for shared memory. That is the part of the cache that is on neither list of file pages.
    let [rss, cache, active, inactive] =
        ["rss", "cache", "total_active_file_bytes", "total_inactive_file_bytes"].map(peak);
    let of_pod = format!(r#"container_memory_working_set_bytes{{{selector},{container}="",{pod}!=""}}[{}s]"#, step.0);

    // At each `or`, Prometheus goes through all the series before it again. So those that every store has come last.
    let mut parts = vec![
        (THROTTLED, format!("{throttled} / ({periods} >= {LEAST_PERIODS}) or 0 * {periods}")),
        (UNRECLAIMABLE, format!("{rss} + clamp_min({cache} - {active} - {inactive}, 0) or {rss}")),
        (POD_MEMORY, format!("max_over_time({of_pod})")),
    ];
    if counts_scrapes && step >= SHORTEST_COUNTED_STEP {
        parts.push((SCRAPES, format!("count_over_time({})", over("memory_working_set_bytes", step))));
    }
    // VictoriaMetrics gives the slope through a single sample as zero.
    parts.push((CPU, format!("deriv({cpu}) and count_over_time({cpu}) >= 2")));
    parts.push((MEMORY, peak("working_set_bytes")));
    let cluster_labels: String = cluster_labels(labels).iter().map(|label| format!(", {label}")).collect();
    let labelled = parts.into_iter().map(|(name, series)| {
        let clusters = if name == MEMORY { &cluster_labels } else { "" };
        format!(r#"label_replace(max by ({pod}, {container}{clusters}) ({series}), "{MEASURE}", "{name}", "", "")"#)
    });
    labelled.collect::<Vec<_>>().join(" or ")
}

/// The query that a WorkloadSize says was run for its namespace.
pub fn text(UsageQuery { matchers, labels, step, window }: &UsageQuery, namespace: &str) -> String {
    let labels = labels.parse().unwrap_or_default();
    let selector = format!("{matchers},{}", Matcher::namespace(&labels, namespace));
    usage(&labels, selector.trim_start_matches(','), *step, *window, true)
}

/// The number of containers whose usage was scraped within `span`, or nothing.
pub fn count_containers<'a>(
    labels: &LabelNames,
    matchers: impl IntoIterator<Item = &'a Matcher>,
    span: Span,
) -> String {
    let LabelNames { pod, container, .. } = labels;
    let more: String = matchers.into_iter().map(|matcher| format!(",{matcher}")).collect();
    let series = format!(r#"container_memory_working_set_bytes{{{container}!="",{pod}!=""{more}}}"#);
    format!("count(count_over_time({series}[{}s]))", span.0)
}

/// The kinds of object whose owners kube-state-metrics reports, each with its metric and the label that names it.
pub const OWNED: [(&str, &str, &str); 3] = [
    ("Pod", "kube_pod_owner", "pod"),
    ("ReplicaSet", "kube_replicaset_owner", "replicaset"),
    ("Job", "kube_job_owner", "job_name"),
];

/// The name that kube-state-metrics gives a Kubernetes label.
pub fn label_name(key: &str) -> String {
    let mut name = String::from("label_");
    let mut is_after_lower_case = false;
    for character in key.chars() {
        if character.is_ascii_uppercase() && is_after_lower_case {
            name.push('_');
        }
        name.push(if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' });
        is_after_lower_case = character.is_ascii_lowercase() || character.is_ascii_digit();
    }
    name
}

/// The values that the labels `by` of a metric have had within `span`. `more` are further matchers.
pub fn seen(metric: &str, selector: &str, more: &str, by: &str, span: Span) -> String {
    let selector = format!("{selector},{more}");
    format!("max by ({by}) (max_over_time({metric}{{{}}}[{}s]))", selector.trim_start_matches(','), span.0)
}

/// The controllers that objects of one of the `OWNED` kinds have had within `span`.
pub fn owners(metric: &str, label: &str, selector: &str, span: Span) -> String {
    seen(metric, selector, r#"owner_is_controller!="false""#, &format!("{label}, owner_kind, owner_name"), span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_is_read_with_or_without_quotes() {
        for (text, expected) in [("cluster=prod", r#"cluster="prod""#), (r#" job =~ "a|b\\.c" "#, r#"job=~"a|b\\.c""#)]
        {
            assert_eq!(text.parse::<Matcher>().unwrap().to_string(), expected);
        }
        for text in ["@resource.k8s.cluster.name=prod", r#""@resource.k8s.cluster.name"="prod""#] {
            assert_eq!(text.parse::<Matcher>().unwrap().to_string(), r#""@resource.k8s.cluster.name"="prod""#);
        }
        for text in ["", "cluster", "=x", "1a=x", "a=b,c=d", r#"a="b",c="d""#, r#"a="b"} or up{"#] {
            assert!(text.parse::<Matcher>().is_err(), "{text}");
        }
    }

    #[test]
    fn names_stay_text() {
        let labels = LabelNames::default();
        let matchers =
            [Matcher::namespace(&labels, "a\"}\\"), Matcher::pods_starting(&labels, ["my.app", "a)|(\""].into_iter())];
        assert_eq!(selector(&matchers), r#"namespace="a\"}\\",pod=~"(my.app|a....).*""#);
    }
}
