//! Gets a whole result from a store that cuts its replies at a number of series, as CloudWatch does at 500.
//!
//! The query is made twice, for the names that match a pattern and for those that do not, so each series is in exactly
//! one half, even one that the cut reply did not show. A half that is cut is split again.

use std::collections::BTreeSet;

use super::client::{Prometheus, When};
use super::labels::Label;
use super::query::Matcher;
use super::reply::{Cut, Series};
use crate::usage::history::Error;

/// Beyond this many queries, a shorter range of time is the better way to ask for less.
const MOST_QUERIES: usize = 256;
const NAME_CHARACTERS: &str = "0123456789abcdefghijklmnopqrstuvwxyz";

impl Prometheus {
    /// `query` is given further matchers for each of its selectors. They are all on `label`, which must hold the name
    /// of a Kubernetes object, and which the query must keep.
    pub(super) async fn whole(
        &self,
        when: When,
        label: &Label,
        query: impl Fn(&[Matcher]) -> String,
    ) -> Result<Vec<Series>, Error> {
        let (mut all, mut parts) = (Vec::new(), vec![Vec::new()]);
        for _ in 0..MOST_QUERIES {
            let Some(matchers) = parts.pop() else { break };
            match self.series(&query(&matchers), when).await? {
                Ok(series) => all.extend(series),
                Err(Cut { shown, warning }) => {
                    let names = shown.iter().map(|series| series.label(&label.0)).collect();
                    let pattern = halving_pattern(&names).ok_or(Error::TooMuch(warning))?;
                    for operator in ["=~", "!~"] {
                        parts.push([&matchers[..], &[Matcher::new(label, operator, &pattern)]].concat());
                    }
                }
            }
        }
        if !parts.is_empty() {
            return Err(Error::TooMuch(format!("Prometheus cut its replies short even in {MOST_QUERIES} parts")));
        }
        Ok(all)
    }
}

/// A pattern that about half of the names match, or nothing if none tells them apart. It looks at one character, counted
/// from the end, where the names of pods differ most.
fn halving_pattern(names: &BTreeSet<&str>) -> Option<String> {
    let longest = names.iter().map(|name| name.len()).max()?;
    let mut best = None;
    for from_end in 0..longest {
        let characters: Vec<char> = names.iter().filter_map(|name| name.chars().nth_back(from_end)).collect();
        // Every character up to some one, in the order of `NAME_CHARACTERS`.
        let mut matching = 0;
        for (position, last) in NAME_CHARACTERS.char_indices() {
            matching += characters.iter().filter(|character| **character == last).count();
            let smaller_half = matching.min(names.len() - matching);
            if smaller_half > best.map_or(0, |(smaller_half, _, _)| smaller_half) {
                best = Some((smaller_half, from_end, &NAME_CHARACTERS[..=position]));
            }
        }
    }
    best.map(|(_, from_end, class)| format!(".*[{class}].{{{from_end}}}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_halved_where_they_differ() {
        let pattern = |names: &[&str]| halving_pattern(&names.iter().copied().collect());
        assert_eq!(pattern(&["db-0", "db-1", "db-2", "db-3"]).unwrap(), ".*[01].{0}");
        assert_eq!(pattern(&["a-0", "b-0", "c-0", "d-0"]).unwrap(), ".*[0123456789ab].{2}");
        assert_eq!(pattern(&["0", "00"]).unwrap(), ".*[0].{1}");
        assert_eq!([pattern(&["db-0"]), pattern(&[])], [None, None]);
    }
}
