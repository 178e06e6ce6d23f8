//! The state of writing a size to the template: the persist that is open, and the backoff after one that failed.

use smol_str::SmolStr;

use crate::api::workload_size::{Backoff, OpenPersist, Status};
use crate::base::reason::{Note, Reason};
use crate::base::schedule::{Span, Time};

const LONGEST_BACKOFF: Span = Span::days(1);
const AFTER_REPEATED_OVERWRITE: Span = Span::days(7);

#[derive(Clone, Debug, Default)]
pub struct PersistState {
    open: Option<OpenPersist>,
    backoff: Option<Backoff>,
    /// A hash of the target for which the latest rollout was started.
    rolled_out_target: Option<SmolStr>,
}

impl PersistState {
    pub fn open(&self) -> Option<&OpenPersist> {
        self.open.as_ref()
    }

    pub fn running_backoff(&self, now: Time) -> Option<&Backoff> {
        self.backoff.as_ref().filter(|backoff| backoff.is_running(now))
    }

    pub fn has_rolled_out(&self, target: &str) -> bool {
        self.rolled_out_target.as_deref() == Some(target)
    }

    pub fn note_rollout(&mut self, target: Option<SmolStr>) {
        self.rolled_out_target = target;
    }

    pub(super) fn forget_backoff(&mut self) {
        self.backoff = None;
    }

    pub fn begin(&mut self, open: OpenPersist) {
        self.open = Some(open);
    }

    pub fn succeed(&mut self) {
        self.open = None;
        self.allow_retry();
    }

    pub fn fail(&mut self, cause: &Note, now: Time) {
        self.abandon();
        let previous = self.backoff.as_ref().filter(|backoff| backoff.reason == cause.reason);
        let first = if cause.reason == Reason::PersistInterrupted { Span::seconds(10) } else { Span::minutes(10) };
        self.backoff = Some(Backoff::after(previous, cause, first, LONGEST_BACKOFF, now));
    }

    /// Closes the open persist with no backoff.
    pub fn abandon(&mut self) {
        self.rolled_out_target = None;
        self.open = None;
    }

    /// Ends the backoff, unless it is against a tool that would overwrite any size.
    pub fn allow_retry(&mut self) {
        self.backoff.take_if(|backoff| backoff.reason != Reason::PersistOverwritten);
    }

    /// Once may be a person's `kubectl apply`. Twice in a day is a tool that will not stop, and returns a warning.
    pub(super) fn count_overwrite(&mut self, now: Time) -> Option<Note> {
        let cause = Reason::PersistOverwritten.because(
            "something keeps putting the declared size back in the template; change it at its source, or turn persist off",
        );
        let is_recent = |backoff: &&Backoff| backoff.reason == cause.reason && now < backoff.retry_at + Span::days(1);
        let previous = self.backoff.as_ref().filter(is_recent);
        let is_repeat = previous.is_some();
        let wait = if is_repeat { AFTER_REPEATED_OVERWRITE } else { Span(0) };
        self.backoff = Some(Backoff::after(previous, &cause, wait, wait, now));
        is_repeat.then_some(cause)
    }

    pub(super) fn load(status: &Status) -> Self {
        Self {
            open: status.persisting.as_deref().cloned(),
            backoff: status.persist_backoff.as_deref().cloned(),
            rolled_out_target: status.rolled_out_target.clone(),
        }
    }

    pub(super) fn store(&self, status: &mut Status) {
        status.persisting = self.open.clone().map(Box::new);
        status.persist_backoff = self.backoff.clone().map(Box::new);
        status.rolled_out_target.clone_from(&self.rolled_out_target);
    }
}
