//! `FailedCreate` Events: the only sign that something refused a pod after podfit had sized it.

use serde::Deserialize;
use serde_json::Value;

use super::meta::Uid;
use crate::base::schedule::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedCreate {
    /// The controller that failed to create a pod.
    pub controller: Uid,
    pub at: Time,
    pub message: String,
    pub is_by_quota: bool,
    /// Whether a quota refused the pod's memory limit, and not only its requests.
    pub is_about_memory_limit: bool,
}

impl FailedCreate {
    /// `None` for a failure that the pod's size cannot have caused.
    pub fn digest(event: &Value) -> Option<Self> {
        let message = event["message"].as_str().filter(|message| may_be_about_size(message))?;
        let times = [&event["lastTimestamp"], &event["series"]["lastObservedTime"], &event["eventTime"]];
        Some(Self {
            controller: event["involvedObject"]["uid"].as_str()?.into(),
            at: times.into_iter().filter_map(|time| Time::deserialize(time).ok()).max()?,
            message: message.chars().take(400).collect(),
            is_by_quota: message.contains("exceeded quota"),
            is_about_memory_limit: names_memory_limit(message),
        })
    }
}

/// An Event has no field for the cause, so its message is read here, once.
pub fn names_memory_limit(message: &str) -> bool {
    message.contains("limits.memory")
}

fn may_be_about_size(message: &str) -> bool {
    const REFUSED: [&str; 3] = ["forbidden", "denied", "is invalid"];
    const UNRELATED: [&str; 5] =
        ["being terminated", "service account", "violates PodSecurity", "no PriorityClass", "status unknown for quota"];
    if let Some((_, requested)) =
        message.split_once("exceeded quota").and_then(|(_, rest)| rest.split_once("requested:"))
    {
        return requested.contains("cpu=") || requested.contains("memory=");
    }
    REFUSED.iter().any(|word| message.contains(word)) && !UNRELATED.iter().any(|words| message.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_refusals_that_a_size_could_cause_count() {
        for (message, counts) in [
            (r#"pods "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request"#, true),
            (r#"admission webhook "validate.kyverno.svc" denied the request"#, true),
            (r#"pods "a" is forbidden: exceeded quota: q, requested: requests.cpu=1, used: requests.cpu=2"#, true),
            (r#"pods "a" is forbidden: exceeded quota: cpu, requested: pods=1, used: pods=2, limited: pods=2"#, false),
            (r#"pods "a-" is forbidden: error looking up service account shop/web"#, false),
            (r#"Internal error occurred: failed calling webhook "other""#, false),
        ] {
            assert_eq!(may_be_about_size(message), counts, "{message}");
        }
    }
}
