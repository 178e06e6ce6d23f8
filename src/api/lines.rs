//! A few lines of text that are stored as a list, and held as one string. The index has four of these for a workload of
//! two containers, and with a `Vec<String>` the server misses its target for memory in `make bench`.

use std::fmt::{Display, Write};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Each line ends with a newline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lines(Box<str>);

impl Lines {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('\n')
    }
}

impl<T: Display> FromIterator<T> for Lines {
    fn from_iter<I: IntoIterator<Item = T>>(lines: I) -> Self {
        let mut text = String::with_capacity(256);
        // Writing to a string cannot fail.
        lines.into_iter().try_for_each(|line| writeln!(text, "{line}")).ok();
        Self(text.as_str().into())
    }
}

impl Serialize for Lines {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<String>::deserialize(deserializer)?.into_iter().collect())
    }
}
