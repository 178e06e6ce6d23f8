//! CPU on a logarithmic scale, and histograms over that scale. Each level is about 2% above the one before, so a small
//! and a large container are measured with the same relative precision, in two bytes.

use serde::{Deserialize, Serialize};

/// Level `n` stands for a millicore times 2^(n/32), so adding levels multiplies cores.
pub type Level = i16;

const PER_DOUBLING: Level = 32;
/// 1049 cores.
const HIGHEST: Level = 20 * PER_DOUBLING;
/// Lighter entries are dropped, which keeps a histogram small.
const NEGLIGIBLE: f32 = 1e-4;

/// The lowest level that covers `cores`.
pub fn level_of(cores: f64) -> Level {
    ((f64::from(PER_DOUBLING) * (cores * 1000.0).max(1.0).log2()).ceil() as Level).min(HIGHEST)
}

pub fn cores_at(level: Level) -> f64 {
    (f64::from(level) / f64::from(PER_DOUBLING)).exp2() / 1000.0
}

/// The weight at each level that has any, in order of level.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(Vec<Entry>);

/// Without padding, since these are most of what is learned.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[repr(C, packed(2))]
struct Entry(Level, f32);

/// A level or none, in the room of a level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Option<Level>", into = "Option<Level>")]
pub struct MaybeLevel(Level);

impl From<Option<Level>> for MaybeLevel {
    fn from(level: Option<Level>) -> Self {
        Self(level.unwrap_or(Level::MIN))
    }
}

impl From<MaybeLevel> for Option<Level> {
    fn from(MaybeLevel(level): MaybeLevel) -> Self {
        (level != Level::MIN).then_some(level)
    }
}

impl Histogram {
    pub fn add(&mut self, level: Level, weight: f32) {
        match self.0.binary_search_by_key(&level, |entry| entry.0) {
            Ok(at) => self.0[at].1 += weight,
            Err(at) => {
                // Doubling would leave a third of all this room empty.
                if self.0.len() == self.0.capacity() {
                    self.0.reserve_exact(8);
                }
                self.0.insert(at, Entry(level, weight));
            }
        }
    }

    pub fn decay(&mut self, factor: f32) {
        self.0.retain_mut(|entry| {
            entry.1 *= factor;
            entry.1 >= NEGLIGIBLE
        });
    }

    /// Each level with its share of the whole weight.
    pub fn shares(&self) -> impl DoubleEndedIterator<Item = (Level, f32)> {
        let total = self.total() as f32;
        self.0.iter().map(move |&Entry(level, weight)| (level, weight / total))
    }

    pub fn weights(&self) -> impl Iterator<Item = (Level, f32)> {
        self.0.iter().map(|&Entry(level, weight)| (level, weight))
    }

    /// The lowest level with at least `percent` of the weight at or below it.
    pub fn percentile(&self, percent: f64) -> Option<Level> {
        // From the top, where the answer usually is.
        let mut allowance = self.total() * (100.0 - percent) / 100.0;
        let found = self.0.iter().rev().find(|entry| {
            allowance -= f64::from(entry.1);
            allowance < 0.0
        });
        found.or(self.0.first()).map(|entry| entry.0)
    }

    fn total(&self) -> f64 {
        self.0.iter().map(|entry| f64::from(entry.1)).sum()
    }
}

/// The upper one, of an even number.
pub fn median(mut levels: Vec<Level>) -> Option<Level> {
    levels.sort_unstable();
    levels.get(levels.len() / 2).copied()
}

/// The two highest of some levels. One wild sample cannot set the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopTwo {
    pub first: Option<Level>,
    pub second: Option<Level>,
}

impl TopTwo {
    pub fn with(self, level: Level) -> Self {
        match self.first {
            Some(first) if first >= level => Self { second: self.second.max(Some(level)), ..self },
            first => Self { first: Some(level), second: first },
        }
    }

    pub fn of(levels: impl IntoIterator<Item = Level>) -> Self {
        levels.into_iter().fold(Self::default(), Self::with)
    }
}
