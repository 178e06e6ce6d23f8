//! What the node agent and the server say to each other: one JSON report, and one reply.
//!
//! Unknown fields are ignored and optional ones may be absent, so a new field needs no new version.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::resources::is_default;

pub const PATH: &str = "/agent";
/// The name of the agent's DaemonSet, and of its namespace.
pub const AGENT: &str = "podfit-agent";
/// The audience of the agent's token, which makes it worthless at the API server.
pub const AUDIENCE: &str = "podfit";
/// Bounds a report and a reply alike.
pub const LARGEST_MESSAGE: usize = 512 << 10;
pub const MOST_ALARMS: usize = 32;
pub const MOST_USAGES: usize = 1024;
/// A container that has this share of its limit is in danger, however slowly it grows.
pub const ALARM_PERCENT: u64 = 85;

/// The versions of the protocol that one side speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub min: u32,
    pub max: u32,
}

impl Versions {
    pub const OWN: Self = Self { min: 1, max: 1 };

    /// The highest version that both speak.
    pub fn shared(agent: Self, server: Self) -> Result<u32, String> {
        let (highest, lowest) = (agent.max.min(server.max), agent.min.max(server.min));
        (highest >= lowest).then_some(highest).ok_or_else(|| {
            let older = if agent.max < server.max { "agent" } else { "server" };
            format!("the agent speaks protocol {agent} and the server {server}; upgrade the {older}")
        })
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.min, self.max)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub speaks: Versions,
    /// The version that the rest is written in.
    pub version: u32,
    /// Any replica acts on these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alarms: Vec<Alarm>,
    /// Only the leader takes these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Vec<Usage>,
    /// What the node's kernel could still give out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_available_bytes: Option<u64>,
}

/// A container, as the path of its cgroup names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerRef {
    pub pod_uid: String,
    pub container_id: String,
}

/// A container that is about to run out of memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alarm {
    #[serde(flatten)]
    pub container: ContainerRef,
    /// The memory that cannot be reclaimed.
    pub used_bytes: u64,
    pub limit_bytes: u64,
    #[serde(default)]
    pub growth_bytes_per_second: u64,
}

/// What a container has done since the last report that the leader took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    #[serde(flatten)]
    pub container: ContainerRef,
    pub peak_bytes: u64,
    /// The share of scheduler periods in which it was throttled. Absent if it ran in none, or has no CPU limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub throttled_share: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub child_kill: Option<ChildKill>,
}

/// An OOM kill that the container outlived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildKill {
    /// The kills in the container's whole life, so that one that is reported twice counts once.
    pub total: u64,
    #[serde(default)]
    pub seconds_ago: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub speaks: Versions,
    /// Why nothing in the report was acted on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// One for each alarm, in their order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Vec<Verdict>,
    /// Until this is true the agent keeps the usage, and offers it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage_taken: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// For the agent's log.
    pub message: String,
    /// When an alarm for this container is worth sending again.
    pub retry_after_millis: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("{0}")]
    Version(String),
    #[error("the report cannot be read: {0}")]
    Malformed(String),
}

impl Report {
    pub fn new(version: u32) -> Self {
        Self { speaks: Versions::OWN, version, alarms: Vec::new(), usage: Vec::new(), node_available_bytes: None }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        /// What every version has, read first so that a later one is not called malformed.
        #[derive(Deserialize)]
        struct Preamble {
            speaks: Versions,
            version: u32,
        }
        let malformed = |error: serde_json::Error| Unreadable::Malformed(error.to_string().chars().take(200).collect());
        if bytes.len() > LARGEST_MESSAGE {
            return Err(Unreadable::Malformed(format!("it is above {} KiB", LARGEST_MESSAGE >> 10)));
        }
        let Preamble { speaks, version } = serde_json::from_slice(bytes).map_err(malformed)?;
        let shared = Versions::shared(speaks, Versions::OWN).map_err(Unreadable::Version)?;
        if !(Versions::OWN.min..=Versions::OWN.max).contains(&version) {
            return Err(Unreadable::Version(format!("the report is in protocol {version}; send it in {shared}")));
        }
        let report: Self = serde_json::from_slice(bytes).map_err(malformed)?;
        if report.alarms.len() > MOST_ALARMS || report.usage.len() > MOST_USAGES {
            return Err(Unreadable::Malformed(format!(
                "it has more than {MOST_ALARMS} alarms or {MOST_USAGES} usages"
            )));
        }
        if report.usage.iter().filter_map(|usage| usage.throttled_share).any(|share| !(0.0..=1.0).contains(&share)) {
            return Err(Unreadable::Malformed("a throttledShare is not between 0 and 1".into()));
        }
        Ok(report)
    }
}

impl Default for Reply {
    fn default() -> Self {
        Self { speaks: Versions::OWN, error: None, verdicts: Vec::new(), usage_taken: false }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(change: Value) -> Result<Report, Unreadable> {
        let mut report = json!({"speaks": {"min": 1, "max": 1}, "version": 1});
        json_patch::merge(&mut report, &change);
        Report::parse(report.to_string().as_bytes())
    }

    #[test]
    fn version_1_opens_whole() {
        let report = r#"{"speaks":{"min":1,"max":1},"version":1,"alarms":[{"podUid":"p","containerId":"c","usedBytes":9,"limitBytes":10,"growthBytesPerSecond":3}],"usage":[{"podUid":"p","containerId":"c","peakBytes":9,"throttledShare":0.5,"childKill":{"total":2,"secondsAgo":10,"limitBytes":10}}],"nodeAvailableBytes":99}"#;
        assert_eq!(serde_json::to_string(&Report::parse(report.as_bytes()).unwrap()).unwrap(), report);
        let reply = r#"{"speaks":{"min":1,"max":1},"error":"e","verdicts":[{"message":"m","retryAfterMillis":50}],"usageTaken":true}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Reply>(reply).unwrap()).unwrap(), reply);
    }

    #[test]
    fn unknown_fields_are_ignored_and_optional_ones_may_be_absent() {
        let alarm = json!({"podUid": "p", "containerId": "c", "usedBytes": 9, "limitBytes": 10, "new": [1]});
        let report = parse(json!({"alarms": [alarm], "new": {}})).unwrap();
        assert_eq!((report.alarms[0].growth_bytes_per_second, report.usage.len()), (0, 0));
    }

    #[test]
    fn the_highest_shared_version_is_used_and_no_overlap_says_what_to_upgrade() {
        let shared = |agent: (u32, u32), server: (u32, u32)| {
            let [agent, server] = [agent, server].map(|(min, max)| Versions { min, max });
            Versions::shared(agent, server)
        };
        assert_eq!((shared((1, 3), (2, 5)), shared((1, 5), (1, 2))), (Ok(3), Ok(2)));
        assert!(shared((1, 1), (2, 3)).unwrap_err().ends_with("the server 2 to 3; upgrade the agent"));
        let later = |min| parse(json!({"speaks": {"min": min, "max": 3}, "version": 3, "alarms": "changed"}));
        assert!(later(2).unwrap_err().to_string().ends_with("upgrade the server"));
        assert!(later(1).unwrap_err().to_string().ends_with("send it in 1"));
    }

    #[test]
    fn a_report_that_is_too_large_or_out_of_range_is_refused() {
        let alarm = json!({"podUid": "p", "containerId": "c", "usedBytes": 9, "limitBytes": 10});
        let usage = |share| json!([{"podUid": "p", "containerId": "c", "peakBytes": 9, "throttledShare": share}]);
        for change in [
            json!({"alarms": vec![alarm; MOST_ALARMS + 1]}),
            json!({"usage": usage(1.5)}),
            json!({"padding": "x".repeat(LARGEST_MESSAGE)}),
            json!({"nodeAvailableBytes": -1}),
        ] {
            assert!(matches!(parse(change), Err(Unreadable::Malformed(_))));
        }
        assert!(parse(json!({"usage": usage(1.0)})).is_ok());
    }
}
