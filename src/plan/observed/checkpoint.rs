//! What the leader knows of a workload's stored UsageCheckpoint, and when to write it again.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::base::schedule::{Span, Time};
use crate::model::checkpoint::StoredCheckpoint;
use crate::model::meta::Uid;
use crate::model::workload_size::Unreadable;
use crate::recommend::LearnedUsage;

/// A little over half an hour, so that no hour has three saves.
const SAVE_EVERY: Span = Span::seconds(1830);
const RETRY_AFTER: Span = Span::minutes(1);

#[derive(Debug, Default)]
pub struct CheckpointState {
    /// `None` if no checkpoint is known.
    resource_version: Option<String>,
    saved_at: Time,
    /// A hash of the usage that it holds.
    saved_usage: Option<u64>,
    /// It is to be written at once, even with no usage. If another is there, the conflict brings that one in.
    is_due: bool,
    /// After a failed write, the next waits until then.
    retry_at: Time,
    /// Why the stored one cannot be used. Only a reset then overwrites it.
    fault: Option<Box<Unreadable>>,
    inline: Option<InlineUsage>,
}

/// The usage that an earlier release kept in the WorkloadSize. It stays there until a checkpoint has it.
#[derive(Debug)]
struct InlineUsage {
    hash: u64,
    is_in_checkpoint: bool,
    /// Why it cannot be used. Only a reset then removes it.
    fault: Option<Box<Unreadable>>,
}

/// A write of a UsageCheckpoint.
#[derive(Clone, Debug)]
pub struct SaveCheckpoint {
    pub name: String,
    /// The resourceVersion of the stored one, if there is one.
    pub replaces: Option<String>,
    pub usage: String,
    pub saved_at: Time,
}

fn hash(usage: &str) -> u64 {
    FixedState::default().hash_one(usage)
}

impl CheckpointState {
    /// Notes a checkpoint that was found under the workload's name, and returns its usage.
    pub(super) fn found(&mut self, stored: StoredCheckpoint, workload: &Uid, now: Time) -> Option<LearnedUsage> {
        let decode =
            |usage: &str| LearnedUsage::decode(usage).map_err(|cause| Unreadable::checkpoint(&stored.name, cause));
        self.resource_version = Some(stored.resource_version);
        match stored.usage.and_then(|usage| Ok((hash(&usage), decode(&usage)?))) {
            Ok((hash, usage)) => {
                self.fault = None;
                self.saved_at = stored.saved_at.min(now);
                self.saved_usage = Some(hash);
                self.is_due = stored.workload != *workload;
                Some(usage)
            }
            Err(fault) => {
                self.fault = Some(Box::new(fault));
                self.retry_at = now + SAVE_EVERY;
                None
            }
        }
    }

    /// Notes the usage in a WorkloadSize, and returns it if it is new to this process.
    pub(super) fn found_inline(&mut self, usage: &str) -> Option<LearnedUsage> {
        if usage.is_empty() {
            self.inline = None;
            return None;
        }
        let hash = hash(usage);
        if self.inline.as_ref().is_some_and(|inline| inline.hash == hash) {
            return None;
        }
        let decoded = LearnedUsage::decode(usage);
        let fault = decoded.as_ref().err().map(|cause| Box::new(Unreadable::inline_usage(cause)));
        self.inline = Some(InlineUsage { hash, is_in_checkpoint: false, fault });
        decoded.ok()
    }

    /// Has it written at once, as when the workload has taken the name of an earlier one, whose checkpoint may be there.
    pub(super) fn claim(&mut self) {
        self.is_due = true;
    }

    /// Whatever is stored may go, readable or not.
    pub(super) fn discard(&mut self) {
        self.fault = None;
        self.retry_at = Time(0);
        self.is_due = true;
        if let Some(inline) = &mut self.inline {
            inline.fault = None;
            inline.is_in_checkpoint = true;
        }
    }

    /// Whether the checkpoint has taken over the usage that was in the WorkloadSize.
    pub fn has_inline_usage(&self) -> bool {
        self.inline.as_ref().is_some_and(|inline| inline.is_in_checkpoint)
    }

    pub fn fault(&self) -> Option<&Unreadable> {
        self.fault.as_deref().or_else(|| self.inline.as_ref()?.fault.as_deref())
    }

    pub fn due_at(&self) -> Time {
        self.retry_at.max(self.saved_at + SAVE_EVERY)
    }

    /// The write to make now, if any. With `is_urgent` it does not wait for the periodic save.
    pub fn next_save(&self, name: &str, learned: &LearnedUsage, is_urgent: bool, now: Time) -> Option<SaveCheckpoint> {
        let is_migrating =
            self.inline.as_ref().is_some_and(|inline| !inline.is_in_checkpoint && inline.fault.is_none());
        let is_due = self.is_due || is_migrating;
        if now < self.retry_at || !(is_urgent || is_due || now >= self.due_at()) {
            return None;
        }
        let usage = learned.encode();
        let is_unchanged = self.saved_usage.map_or(usage.is_empty(), |saved| saved == hash(&usage));
        if is_unchanged && !is_due {
            return None;
        }
        // Trying to create one shows whether an unreadable checkpoint has been deleted since.
        let replaces = self.resource_version.clone().filter(|_| self.fault.is_none());
        Some(SaveCheckpoint { name: name.into(), replaces, usage, saved_at: now })
    }

    pub fn saved(&mut self, save: &SaveCheckpoint, resource_version: String) {
        self.resource_version = Some(resource_version);
        self.saved_at = save.saved_at;
        self.saved_usage = Some(hash(&save.usage));
        self.fault = None;
        self.is_due = false;
        if let Some(inline) = &mut self.inline {
            inline.is_in_checkpoint = inline.fault.is_none();
        }
    }

    /// Someone has deleted it, so the next save creates one.
    pub fn deleted(&mut self) {
        self.resource_version = None;
        self.saved_at = Time(0);
        self.saved_usage = None;
    }

    pub fn save_failed(&mut self, now: Time) {
        self.retry_at = now + RETRY_AFTER;
    }
}
