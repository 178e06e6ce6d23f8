//! Where a workload stands, as its WorkloadSize says or as the lack of one implies. `status` and `explain` both ask here.

use serde::Serialize;

use crate::api::condition::Condition;
use crate::api::policy::Mode;
use crate::api::workload_size::{Phase, Summary};
use crate::base::reason::Reason;
use crate::base::schedule::Time;
use crate::plan::workload::Workload;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub mode: Mode,
    pub phase: Phase,
    #[serde(flatten)]
    pub summary: Summary,
    /// What the summary's reason means for this workload.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Time>,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupStanding>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupStanding {
    pub name: String,
    pub phase: Phase,
    #[serde(flatten)]
    pub summary: Summary,
}

impl Standing {
    /// `program` is how the user runs podfit.
    pub fn of(workload: &Workload<'_>, program: &str) -> Self {
        let without_status = |phase, reason: Reason, message: String| Self {
            mode: workload.settings.mode,
            phase,
            summary: Summary { reason: reason.to_string().into(), ..Summary::default() },
            message,
            changed_at: None,
            conditions: Vec::new(),
            groups: Vec::new(),
        };
        match workload.stored() {
            Ok(Some(status)) => {
                let cause = status.conditions.iter().find(|condition| condition.reason == status.summary.reason);
                Self {
                    mode: status.mode,
                    phase: status.phase,
                    summary: status.summary.clone(),
                    message: cause.map(|cause| cause.message.to_string()).unwrap_or_default(),
                    changed_at: status.history.last().map(|entry| entry.at),
                    conditions: status.conditions.clone(),
                    groups: status
                        .groups
                        .iter()
                        .map(|group| GroupStanding {
                            name: group.name.to_string(),
                            phase: group.phase,
                            summary: group.summary.clone(),
                        })
                        .collect(),
                }
            }
            Err(cause) => without_status(Phase::Disabled, Reason::RecordUnreadable, cause.to_string()),
            Ok(None) if workload.namespace_mode == Mode::Disabled => {
                without_status(Phase::Disabled, Reason::NotOptedIn, "its namespace has not opted in".into())
            }
            Ok(None) if workload.settings.mode == Mode::Disabled => {
                without_status(Phase::Disabled, Reason::Disabled, "a policy sets mode: Disabled".into())
            }
            Ok(None) => {
                let advice = format!("podfit has not looked at it yet; if that lasts, run `{program} doctor`");
                without_status(Phase::Learning, Reason::NoUsage, advice)
            }
        }
    }
}
