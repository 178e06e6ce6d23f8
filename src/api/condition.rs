//! Status conditions, in the shape that `kubectl wait` understands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::base::reason::Note;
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

impl Condition {
    /// Keeps the transition time of the same condition in `previous`, so that no news costs no write.
    pub fn new(kind: &str, holds: bool, note: Note, previous: &[Self], now: Time) -> Self {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.iter().find(|old| old.kind == kind && old.status == status);
        Self {
            kind: kind.into(),
            status: status.into(),
            reason: note.reason.to_string().into(),
            message: note.detail.into(),
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time),
        }
    }
}
