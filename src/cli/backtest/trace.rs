//! The usage to replay, by workload, and the sizes that a replay gives.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::base::resources::Amounts;
use crate::base::schedule::Time;
use crate::model::settings::Settings;
use crate::recommend::Leak;
use crate::recommend::hpa_replay::{Autoscaled, HpaReplay};
use crate::recommend::replay::{Replay, Row, replay};
use crate::recommend::score::Score;

const MOST_WORKLOADS: usize = 100_000;
const LONGEST_NAME: usize = 1024;

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    /// Each workload's position in `workloads`.
    positions: BTreeMap<String, usize>,
    workloads: Vec<Vec<Row>>,
    /// The workload of each row, in the order in which the rows were given.
    order: Vec<u32>,
}

/// One workload's replay.
pub struct Replayed<'a> {
    pub workload: &'a str,
    pub score: Score,
    pub leak: Option<Leak>,
    /// Each size, and from when it was in force.
    changes: Vec<(Time, Amounts)>,
}

impl Replayed<'_> {
    pub fn size_at(&self, at: Time) -> Amounts {
        let earlier = &self.changes[..self.changes.partition_point(|(from, _)| *from <= at)];
        earlier.last().map(|(_, size)| *size).unwrap_or_default()
    }
}

impl Trace {
    pub fn push(&mut self, workload: &str, row: Row) -> Result<(), String> {
        let position = match self.positions.get(workload) {
            Some(position) => *position,
            None if workload.len() > LONGEST_NAME => {
                return Err(format!("the workload's name is longer than {LONGEST_NAME} bytes"));
            }
            None if self.workloads.len() == MOST_WORKLOADS => {
                return Err(format!("there are more than {MOST_WORKLOADS} workloads; split the file"));
            }
            None => {
                self.positions.insert(workload.into(), self.workloads.len());
                self.workloads.push(Vec::new());
                self.workloads.len() - 1
            }
        };
        self.workloads[position].push(row);
        self.order.push(position as u32);
        Ok(())
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.workloads.iter().flatten()
    }

    pub fn workloads(&self) -> impl Iterator<Item = &str> {
        self.positions.keys().map(String::as_str)
    }

    pub fn rows_of(&self, workload: &str) -> &[Row] {
        self.positions.get(workload).map_or(&[], |position| &self.workloads[*position])
    }

    /// In order of name.
    pub fn replay(&self, settings: &Settings<'_>, hpa: Option<Autoscaled>) -> Vec<Replayed<'_>> {
        let mut all = Vec::new();
        for (workload, position) in &self.positions {
            let mut rows = Cow::Borrowed(&self.workloads[*position][..]);
            if !rows.is_sorted_by_key(|row| row.at) {
                rows.to_mut().sort_by_key(|row| row.at);
            }
            let (score, changes, leak) = match hpa {
                Some(hpa) => {
                    let replayed = HpaReplay::of(&rows, settings, hpa);
                    (replayed.score(settings.min_history), changes(replayed.sizes()), None)
                }
                None => {
                    let Replay { sizes, leak } = replay(&rows, settings);
                    (
                        Score::of(&rows, &sizes, settings.min_history),
                        changes(rows.iter().map(|row| row.at).zip(sizes)),
                        leak,
                    )
                }
            };
            all.push(Replayed { workload, score, leak, changes });
        }
        all
    }

    /// The workload, the time and the size in force for each row, in the order in which the rows were given.
    pub fn sizes<'a>(&'a self, replays: &'a [Replayed<'a>]) -> impl Iterator<Item = (&'a str, Time, Amounts)> {
        let mut cursors: Vec<_> = self.positions.values().zip(replays).collect();
        cursors.sort_by_key(|(position, _)| **position);
        let mut cursors: Vec<_> =
            cursors.into_iter().map(|(position, replayed)| (self.workloads[*position].iter(), replayed)).collect();
        self.order.iter().filter_map(move |position| {
            let (rows, replayed) = &mut cursors[*position as usize];
            let at = rows.next()?.at;
            Some((replayed.workload, at, replayed.size_at(at)))
        })
    }
}

fn changes(sizes: impl Iterator<Item = (Time, Amounts)>) -> Vec<(Time, Amounts)> {
    let mut changes = Vec::<(Time, Amounts)>::new();
    for (at, size) in sizes {
        if changes.last().is_none_or(|(_, last)| *last != size) {
            changes.push((at, size));
        }
    }
    changes
}
