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
    /// `None` if no checkpoint is known that podfit may overwrite.
    resource_version: Option<String>,
    saved_at: Time,
    /// A hash of the usage that it holds.
    saved_usage: Option<u64>,
    /// After a failed write, the next waits until then.
    retry_at: Time,
    /// Why the stored one cannot be used. It is then never overwritten.
    fault: Option<Box<Unreadable>>,
    inline: Option<InlineUsage>,
}

/// The usage that an earlier release kept in the WorkloadSize. It stays there until a checkpoint has it.
#[derive(Debug)]
struct InlineUsage {
    hash: u64,
    is_in_checkpoint: bool,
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
    /// Notes a checkpoint that was found under the workload's name, and returns its usage if it is that workload's.
    pub(super) fn found(&mut self, stored: StoredCheckpoint, workload: &Uid, now: Time) -> Option<LearnedUsage> {
        let decode =
            |usage: &str| LearnedUsage::decode(usage).map_err(|cause| Unreadable::checkpoint(&stored.name, cause));
        match stored.usage.and_then(|usage| Ok((hash(&usage), decode(&usage)?))) {
            Ok((hash, usage)) => {
                let is_this_workloads = stored.workload == *workload;
                self.resource_version = Some(stored.resource_version);
                self.fault = None;
                self.saved_at = if is_this_workloads { stored.saved_at.min(now) } else { Time(0) };
                self.saved_usage = is_this_workloads.then_some(hash);
                is_this_workloads.then_some(usage)
            }
            Err(fault) => {
                // Trying to create one shows whether it has been deleted since.
                self.resource_version = None;
                self.fault = Some(Box::new(fault));
                self.retry_at = now + SAVE_EVERY;
                None
            }
        }
    }

    /// Notes the usage in a WorkloadSize, and returns whether it is new to this process.
    pub(super) fn found_inline(&mut self, usage: &str) -> bool {
        let hash = hash(usage);
        if self.inline.as_ref().is_some_and(|inline| inline.hash == hash) {
            return false;
        }
        self.inline = Some(InlineUsage { hash, is_in_checkpoint: false });
        true
    }

    /// Whether the checkpoint has taken over the usage that was in the WorkloadSize.
    pub fn has_inline_usage(&self) -> bool {
        self.inline.as_ref().is_some_and(|inline| inline.is_in_checkpoint)
    }

    pub fn fault(&self) -> Option<&Unreadable> {
        self.fault.as_deref()
    }

    pub fn due_at(&self) -> Time {
        self.retry_at.max(self.saved_at + SAVE_EVERY)
    }

    /// The write to make now, if any. With `is_urgent` it does not wait for the periodic save.
    pub fn next_save(&self, name: &str, learned: &LearnedUsage, is_urgent: bool, now: Time) -> Option<SaveCheckpoint> {
        let is_migrating = self.inline.is_some() && !self.has_inline_usage();
        if now < self.retry_at || !(is_urgent || is_migrating || now >= self.due_at()) {
            return None;
        }
        let usage = learned.encode();
        let is_unchanged = self.saved_usage.map_or(usage.is_empty(), |saved| saved == hash(&usage));
        if is_unchanged && !is_migrating {
            return None;
        }
        Some(SaveCheckpoint { name: name.into(), replaces: self.resource_version.clone(), usage, saved_at: now })
    }

    pub fn saved(&mut self, save: &SaveCheckpoint, resource_version: String) {
        self.resource_version = Some(resource_version);
        self.saved_at = save.saved_at;
        self.saved_usage = Some(hash(&save.usage));
        self.fault = None;
        if let Some(inline) = &mut self.inline {
            inline.is_in_checkpoint = true;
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
