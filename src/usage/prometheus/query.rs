//! The PromQL that podfit writes. Whatever comes from outside goes into it as a quoted string.

use std::fmt;
use std::str::FromStr;

use crate::api::workload_size::UsageQuery;
use crate::base::schedule::Span;

/// The label that tells the parts of the usage query apart, and its values.
pub const MEASURE: &str = "measure";
pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const THROTTLED: &str = "throttled";
pub const UNRECLAIMABLE: &str = "unreclaimable";
pub const POD_MEMORY: &str = "pod_memory";
pub const SCRAPES: &str = "scrapes";

/// The labels by which stores commonly tell clusters apart.
pub const CLUSTER_LABELS: [&str; 21] = [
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

/// Fewer scheduler periods than this say nothing about throttling.
const LEAST_PERIODS: u32 = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matcher {
    label: String,
    operator: &'static str,
    value: String,
}

impl Matcher {
    pub fn is_about(&self, label: &str) -> bool {
        self.label == label
    }

    pub fn namespace(name: &str) -> Self {
        Self { label: "namespace".into(), operator: "=", value: name.into() }
    }

    /// Lets through at least the pods whose names begin with one of `starts`.
    pub fn pods_starting<'a>(starts: impl Iterator<Item = &'a str>) -> Self {
        let starts: Vec<String> =
            starts.map(|start| start.replace(|c: char| !c.is_ascii_alphanumeric(), ".")).collect();
        Self { label: "pod".into(), operator: "=~", value: format!("({}).*", starts.join("|")) }
    }
}

impl FromStr for Matcher {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write one matcher, like cluster=prod or 'job=~\"kubelet|cadvisor\"'";
        let text = text.trim();
        let (label, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').ok_or(HINT)?);
        let split = |operator: &'static str| Some((operator, rest.trim_start().strip_prefix(operator)?.trim_start()));
        let (operator, value) = ["=~", "!~", "!=", "="].into_iter().find_map(split).ok_or(HINT)?;
        let value = match value {
            quoted if quoted.starts_with('"') => serde_json::from_str(quoted).map_err(|_| HINT)?,
            bare if bare.contains(['=', '\'']) => return Err(HINT),
            bare => bare.into(),
        };
        let is_label = label.starts_with(|c: char| !c.is_ascii_digit());
        is_label.then(|| Self { label: label.into(), operator, value }).ok_or(HINT)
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

/// Each container's CPU and share of throttled periods over `window`, and its peak memory within `step`.
///
/// `max` counts a container once, under however many ids and scrape jobs it appears. `deriv` is the slope through the
/// samples that exist. `rate` would thin a short run out over the whole window, and take a slight dip for a reset.
pub fn usage(selector: &str, step: Span, window: Span) -> String {
    let over = |metric: &str, span: Span| {
        format!(r#"container_{metric}{{{selector},container!="",container!="POD",pod!=""}}[{}s]"#, span.0)
    };
    let peak = |metric: &str| format!("max_over_time({})", over(&format!("memory_{metric}"), step));
    let cpu = over("cpu_usage_seconds_total", window);
    let [throttled, periods] = ["cpu_cfs_throttled_periods_total", "cpu_cfs_periods_total"]
        .map(|name| format!("increase({})", over(name, window)));
    // cAdvisor has no series for shared memory. That is the part of the cache that is on neither list of file pages.
    let [rss, cache, active, inactive] =
        ["rss", "cache", "total_active_file_bytes", "total_inactive_file_bytes"].map(peak);
    let of_pod = format!(r#"container_memory_working_set_bytes{{{selector},container="",pod!=""}}[{}s]"#, step.0);

    let mut parts = vec![
        // VictoriaMetrics gives the slope through a single sample as zero.
        (CPU, format!("deriv({cpu}) and count_over_time({cpu}) >= 2")),
        (MEMORY, peak("working_set_bytes")),
        (THROTTLED, format!("{throttled} / ({periods} >= {LEAST_PERIODS}) or 0 * {periods}")),
        (UNRECLAIMABLE, format!("{rss} + clamp_min({cache} - {active} - {inactive}, 0) or {rss}")),
        (POD_MEMORY, format!("max_over_time({of_pod})")),
    ];
    if step >= SHORTEST_COUNTED_STEP {
        parts.push((SCRAPES, format!("count_over_time({})", over("memory_working_set_bytes", step))));
    }
    let labelled = parts.into_iter().map(|(name, series)| {
        let clusters = if name == MEMORY { format!(", {}", CLUSTER_LABELS.join(", ")) } else { String::new() };
        format!(r#"label_replace(max by (pod, container{clusters}) ({series}), "{MEASURE}", "{name}", "", "")"#)
    });
    labelled.collect::<Vec<_>>().join(" or ")
}

/// The query that a WorkloadSize says was run for its namespace.
pub fn text(UsageQuery { matchers, step, window }: &UsageQuery, namespace: &str) -> String {
    let selector = format!("{matchers},{}", Matcher::namespace(namespace));
    usage(selector.trim_start_matches(','), *step, *window)
}

/// The number of containers whose usage was scraped within `span`, or nothing.
pub fn count_containers<'a>(matchers: impl IntoIterator<Item = &'a Matcher>, span: Span) -> String {
    let more: String = matchers.into_iter().map(|matcher| format!(",{matcher}")).collect();
    format!(r#"count(count_over_time(container_memory_working_set_bytes{{container!="",pod!=""{more}}}[{}s]))"#, span.0)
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

/// The controllers that objects have had within `span`.
pub fn owners(selector: &str, span: Span) -> String {
    OWNED
        .map(|(_, metric, label)| {
            let series = format!(r#"{metric}{{{selector},owner_is_controller!="false"}}[{}s]"#, span.0);
            format!("max by ({label}, owner_kind, owner_name) (max_over_time({series}))")
        })
        .join(" or ")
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
        for text in ["", "cluster", "=x", "1a=x", "a=b,c=d", r#"a="b",c="d""#, r#"a="b"} or up{"#] {
            assert!(text.parse::<Matcher>().is_err(), "{text}");
        }
    }

    #[test]
    fn names_stay_text() {
        let matchers = [Matcher::namespace("a\"}\\"), Matcher::pods_starting(["my.app", "a)|(\""].into_iter())];
        assert_eq!(selector(&matchers), r#"namespace="a\"}\\",pod=~"(my.app|a....).*""#);
    }
}
