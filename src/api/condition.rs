//! Status conditions, in the shape that `kubectl wait` understands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: SmolStr,
    /// True or False.
    pub status: SmolStr,
    /// The cause, as one word.
    pub reason: SmolStr,
    /// The cause, for people.
    pub message: SmolStr,
    /// When the status last changed.
    pub last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Recommended,
    ResizeBlocked,
    SizeTrimmed,
    Persisted,
    /// Present only while it is true.
    MemoryLeak,
    /// On a policy.
    Valid,
}

/// What a condition should say.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub is_true: bool,
    pub cause: Note,
}

impl ConditionType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Recommended => "Recommended",
            Self::ResizeBlocked => "ResizeBlocked",
            Self::SizeTrimmed => "SizeTrimmed",
            Self::Persisted => "Persisted",
            Self::MemoryLeak => "MemoryLeak",
            Self::Valid => "Valid",
        }
    }
}

impl Verdict {
    pub fn yes(cause: Note) -> Self {
        Self { is_true: true, cause }
    }

    pub fn no(cause: Note) -> Self {
        Self { is_true: false, cause }
    }
}

/// The fields are text, since a stored condition may come from a later podfit.
impl Condition {
    /// Keeps the transition time of the same condition in `previous`, so that no change costs no write.
    pub fn new(kind: ConditionType, verdict: Verdict, previous: &[Self], now: Time) -> Self {
        let status = if verdict.is_true { "True" } else { "False" };
        let unchanged = previous.iter().find(|old| old.is_about(kind) && old.status == status);
        Self {
            kind: kind.name().into(),
            status: status.into(),
            reason: verdict.cause.reason.to_string().into(),
            message: verdict.cause.detail.into(),
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time),
        }
    }

    pub fn is_about(&self, kind: ConditionType) -> bool {
        self.kind == kind.name()
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        Reason::named(&self.reason) == Some(reason)
    }
}
