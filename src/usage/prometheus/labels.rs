//! The names that a store gives the labels of the usage series. A scrape of the kubelet gives `namespace`, `pod` and
//! `container`, but OpenTelemetry's collector has names of its own.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

/// What podfit calls them.
const OWN_NAMES: [&str; 4] = ["namespace", "pod", "container", "cluster"];
const OPENTELEMETRY: [&str; 4] = ["k8s_namespace_name", "k8s_pod_name", "k8s_container_name", "k8s_cluster_name"];
const CLOUDWATCH: [&str; 4] = [
    "@resource.k8s.namespace.name",
    "@resource.k8s.pod.name",
    "@resource.k8s.container.name",
    "@resource.k8s.cluster.name",
];

/// A label's name, which prints as PromQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label(pub String);

impl fmt::Display for Label {
    /// Only a store with the syntax of Prometheus 3 has other names than plain ones, and there they are quoted.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let starts_well = self.0.starts_with(|c: char| !c.is_ascii_digit());
        if starts_well && self.0.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            f.write_str(&self.0)
        } else {
            serde_json::Value::from(self.0.as_str()).fmt(f)
        }
    }
}

impl Label {
    /// A name without quotes, as a flag takes it.
    pub fn bare(name: &str) -> Option<Self> {
        let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
        (starts_well && name.chars().all(Self::may_have)).then(|| Self(name.into()))
    }

    pub fn may_have(character: char) -> bool {
        character.is_ascii_alphanumeric() || "_.@/-".contains(character)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelNames {
    pub namespace: Label,
    pub pod: Label,
    pub container: Label,
    pub cluster: Label,
}

impl LabelNames {
    fn of(names: [&str; 4]) -> Self {
        let [namespace, pod, container, cluster] = names.map(|name| Label(name.into()));
        Self { namespace, pod, container, cluster }
    }

    fn in_order(&self) -> [&str; 4] {
        [&self.namespace, &self.pod, &self.container, &self.cluster].map(|label| label.0.as_str())
    }

    /// Gives a series' pod and container the names that podfit knows them by.
    pub fn rename(&self, labels: &mut HashMap<String, String>) {
        let [pod, container] = [&self.pod, &self.container].map(|label| labels.remove(&label.0).unwrap_or_default());
        labels.extend([("pod".into(), pod), ("container".into(), container)]);
    }
}

impl Default for LabelNames {
    fn default() -> Self {
        Self::of(OWN_NAMES)
    }
}

impl FromStr for LabelNames {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write opentelemetry, cloudwatch, or pairs such as pod=pod_name,container=container_name; \
                            the labels are namespace, pod, container and cluster";
        let mut names = OWN_NAMES;
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            match part {
                "opentelemetry" => names = OPENTELEMETRY,
                "cloudwatch" => names = CLOUDWATCH,
                pair => {
                    let (own, theirs) = pair.split_once('=').ok_or(HINT)?;
                    Label::bare(theirs).ok_or(HINT)?;
                    names[OWN_NAMES.iter().position(|name| *name == own).ok_or(HINT)?] = theirs;
                }
            }
        }
        if (1..names.len()).any(|position| names[..position].contains(&names[position])) {
            return Err("two labels cannot have the same name");
        }
        Ok(Self::of(names))
    }
}

impl fmt::Display for LabelNames {
    /// As the flag takes them, and empty if none is renamed.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let renamed = OWN_NAMES.into_iter().zip(self.in_order()).filter(|(own, theirs)| own != theirs);
        f.write_str(&renamed.map(|(own, theirs)| format!("{own}={theirs}")).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_of_names_can_be_amended_and_reads_back_as_it_prints() {
        let names: LabelNames = "cloudwatch, container=name".parse().unwrap();
        assert_eq!([names.pod.to_string(), names.container.to_string()], [r#""@resource.k8s.pod.name""#, "name"]);
        assert_eq!(names.to_string().parse(), Ok(names));
        assert_eq!(LabelNames::default().to_string(), "");
        for text in ["otel", "node=x", "pod=", "pod=a) or (up", "pod=container"] {
            assert!(text.parse::<LabelNames>().is_err(), "{text}");
        }
    }
}
