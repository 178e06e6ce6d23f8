//! Finds a row whose time is far from all the others. One at time 0 would use up the warm-up, and spoil every score in silence.

use crate::base::schedule::{Span, Time};

/// At each end.
const MOST_STRAYS: usize = 3;
const LEAST_GAP: Span = Span::days(1);
/// How many times the longest gap among the other rows.
const FAR: i64 = 10;

/// A stray among `times`, which may come in any order, and the end of a sentence about it.
pub fn find(times: impl Iterator<Item = Time>) -> Option<(Time, String)> {
    let mut times: Vec<Time> = times.collect();
    times.sort_unstable();
    times.dedup();
    if times.len() < 4 * MOST_STRAYS {
        return None;
    }
    let gap = |position: usize| times[position + 1] - times[position];
    let (last, middle) = (times.len() - 1, MOST_STRAYS..times.len() - 1 - MOST_STRAYS);
    let least = LEAST_GAP.max(Span(FAR * middle.map(gap).max()?.0));
    let say = |gap: Span, side: &str| {
        format!("is {} days {side} the rest of its series; mend it or remove the row", gap.0 / Span::days(1).0)
    };
    if let Some(position) = (0..MOST_STRAYS).find(|position| gap(*position) >= least) {
        return Some((times[position], say(gap(position), "before")));
    }
    let position = (last - MOST_STRAYS..last).rfind(|position| gap(*position) >= least)?;
    Some((times[position + 1], say(gap(position), "after")))
}
