//! Waiting for a condition. No test sleeps for a fixed time.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::lab;

/// Only a failing test waits this long, so it can be generous to a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);
const EMULATION_SLOWDOWN: u32 = 3;

/// Polls until `look` gives `Ok`. Its `Err` says what it saw instead.
#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Result<T, String>) -> T {
    let limit = if lab::has_emulated_node() { limit * EMULATION_SLOWDOWN } else { limit };
    let start = Instant::now();
    loop {
        match look() {
            Ok(found) => return found,
            Err(seen) if start.elapsed() > limit => {
                panic!("waited {limit:?} until {what}, and last saw: {seen}")
            }
            Err(_) => sleep((start.elapsed() / 5).clamp(MIN_PAUSE, MAX_PAUSE)),
        }
    }
}

const MIN_PAUSE: Duration = Duration::from_millis(15);
const MAX_PAUSE: Duration = Duration::from_millis(400);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    within(PATIENCE, what, || holds().then_some(()).ok_or_else(|| "that it did not".into()));
}

/// Polls `look` until what it reads is acceptable, and returns that.
#[track_caller]
pub fn until_it<T: Debug>(what: &str, mut look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    within(PATIENCE, what, || match look() {
        seen if accept(&seen) => Ok(seen),
        seen => Err(format!("{seen:?}")),
    })
}

/// `assert_eq!` for something that takes a moment.
#[track_caller]
pub fn until_eq<T: Debug + PartialEq<E>, E: Debug>(look: impl FnMut() -> T, expected: E) {
    until_it(&format!("it is {expected:?}"), look, |seen| *seen == expected);
}
