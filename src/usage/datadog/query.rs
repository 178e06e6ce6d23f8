//! The metric queries that podfit writes. Datadog's language has no quoting, so a value gets in only if it is made of
//! the characters that a tag can have.

use std::fmt;
use std::str::FromStr;

use crate::base::schedule::Span;
use crate::usage::context_name::PLACEHOLDER;

pub const POD: &str = "pod_name";
pub const CONTAINER: &str = "kube_container_name";
pub const CLUSTER: &str = "kube_cluster_name";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Nanocores,
    WorkingSet,
    Rss,
    /// The agent sends both counts of scheduler periods as rates.
    Periods,
    ThrottledPeriods,
    Samples,
}

/// In the order of the queries, each with its metric and how the samples of a step are rolled up. The default is their
/// mean, which would hide memory's peak.
pub const MEASURES: [(Measure, &str, &str); 6] = [
    (Measure::Nanocores, "kubernetes.cpu.usage.total", "avg"),
    (Measure::WorkingSet, "kubernetes.memory.working_set", "max"),
    (Measure::Rss, "kubernetes.memory.rss", "max"),
    (Measure::Periods, "kubernetes.cpu.cfs.periods", "avg"),
    (Measure::ThrottledPeriods, "kubernetes.cpu.cfs.throttled.periods", "avg"),
    (Measure::Samples, "kubernetes.memory.working_set", "count"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    pub key: String,
    value: String,
}

impl Tag {
    pub fn names_context(&self) -> bool {
        self.value.contains(PLACEHOLDER)
    }

    /// Datadog itself turns a character that a tag cannot have into an underscore.
    pub fn name_context(&mut self, name: &str) {
        let fit = name.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !"-:./".contains(c), "_");
        self.value = self.value.replace(PLACEHOLDER, &fit);
    }
}

impl FromStr for Tag {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write one tag, like kube_cluster_name:prod, of letters, digits and _-:./*";
        let (key, value) = text.split_once(':').ok_or(HINT)?;
        let is_fit = format!("{key}{}", value.replace(PLACEHOLDER, ""))
            .chars()
            .all(|c| c.is_alphanumeric() || "_-:./*".contains(c));
        if !is_fit || !key.starts_with(char::is_alphabetic) || value.is_empty() {
            return Err(HINT);
        }
        Ok(Self { key: key.to_lowercase(), value: value.to_lowercase() })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.key, self.value)
    }
}

/// Every measure of each container, in one request.
pub fn usage(tags: &[Tag], namespace: &str, pod_prefixes: Option<&[String]>, step: Span) -> Result<String, String> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if !is_name(namespace) {
        return Err(format!("{namespace:?} is not the name of a namespace"));
    }
    let mut filters = vec![format!("kube_namespace:{namespace}")];
    filters.extend(tags.iter().map(Tag::to_string));
    // The prefixes only spare Datadog some work, so they can be left out.
    if let Some(prefixes) = pod_prefixes.filter(|all| !all.is_empty() && all.iter().all(|prefix| is_name(prefix))) {
        let pods: Vec<String> = prefixes.iter().map(|prefix| format!("{POD}:{prefix}*")).collect();
        filters.push(format!("({})", pods.join(" OR ")));
    }
    let scope = filters.join(" AND ");
    // `max` counts a container once under however many ids it appears. `fill(null)` keeps Datadog from making up points.
    let queries = MEASURES.map(|(_, metric, rollup)| {
        format!("max:{metric}{{{scope}}} by {{{CLUSTER},{POD},{CONTAINER}}}.fill(null).rollup({rollup}, {})", step.0)
    });
    Ok(queries.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_from_outside_can_end_a_scope() {
        for text in ["prod", "env:", "env:a,team:b", "env:a} by {host", "env:a OR env:b", "-env:prod"] {
            assert!(text.parse::<Tag>().is_err(), "{text}");
        }
        assert!(usage(&[], "shop} by {host", None, Span(300)).is_err());
        let mut tag: Tag = "env:{context}".parse().unwrap();
        tag.name_context("A} by *");
        assert_eq!(tag.to_string(), "env:a__by__");
        assert!(usage(&[], "*", None, Span(300)).is_err());
        let query = usage(&["Env:Prod".parse().unwrap()], "shop", Some(&["a)".into()]), Span(300)).unwrap();
        assert!(query.contains("{kube_namespace:shop AND env:prod} by"), "{query}");
    }
}
