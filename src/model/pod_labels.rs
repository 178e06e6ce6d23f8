//! A pod's labels, in a form that its replicas can share. A policy may come to group pods by any of them.

use std::sync::Arc;

use crate::api::selector::Labels;

/// Controllers set these, to tell pods or their templates apart.
const NOT_SHARED: [&str; 9] = [
    "pod-template-hash",
    "pod-template-generation",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "controller-uid",
    "job-name",
];

/// As `key=value,`. No label can contain either mark.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodLabels(Arc<str>);

impl PodLabels {
    pub fn of(labels: &Labels) -> Self {
        let kept = labels.iter().filter(|(key, _)| !NOT_SHARED.contains(&key.as_str()));
        Self(kept.flat_map(|(key, value)| [key.as_str(), "=", value, ","]).collect::<String>().into())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(',').find_map(|label| label.strip_prefix(key)?.strip_prefix('='))
    }
}
