//! The Events of one reconcile, and when the next is due.

use smol_str::SmolStr;

use crate::base::reason::Note;
use crate::base::schedule::Time;

#[derive(Debug)]
pub struct Effects {
    now: Time,
    events: Vec<Note>,
    requeue_at: Option<Time>,
    group: Option<SmolStr>,
}

impl Effects {
    pub fn new(now: Time) -> Self {
        Self { now, events: Vec::new(), requeue_at: None, group: None }
    }

    /// Adds an Event, which also becomes a line of the WorkloadSize's history.
    pub fn record_event(&mut self, event: Note) {
        self.events.push(about_group(self.group.as_ref(), event));
    }

    /// Names the group of pods that the next Events are about.
    pub fn turn_to(&mut self, group: Option<&SmolStr>) {
        self.group = group.cloned();
    }

    /// Asks for a reconcile at `time` at the latest. A time that has come already asks for nothing.
    pub fn requeue_at(&mut self, time: impl Into<Option<Time>>) {
        if let Some(time) = time.into()
            && time > self.now
        {
            self.requeue_at = Some(self.requeue_at.map_or(time, |earlier| earlier.min(time)));
        }
    }

    pub fn events(&self) -> &[Note] {
        &self.events
    }

    pub fn next_reconcile(&self) -> Option<Time> {
        self.requeue_at
    }
}

pub fn about_group(group: Option<&SmolStr>, note: Note) -> Note {
    match group {
        Some(name) => note.reason.because(format!("group {name}: {}", note.detail)),
        None => note,
    }
}
