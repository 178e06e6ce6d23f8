//! The namespaces that a command is about.

use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Namespaces {
    All,
    Only(BTreeSet<String>),
}

impl Namespaces {
    pub fn one(name: &str) -> Self {
        Self::Only([name.to_owned()].into())
    }

    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Only(first), Self::Only(second)) => Self::Only(&first | &second),
            _ => Self::All,
        }
    }

    /// The name, if there is exactly one.
    pub fn single(&self) -> Option<&str> {
        match self.each()[..] {
            [only] => only,
            _ => None,
        }
    }

    /// One entry for each list that it takes to read them, where `None` is a list of the whole cluster.
    pub fn each(&self) -> Vec<Option<&str>> {
        match self {
            Self::All => vec![None],
            Self::Only(names) => names.iter().map(|name| Some(name.as_str())).collect(),
        }
    }
}

/// `namespace shop`, `namespaces shop and web`, or `all namespaces`.
impl fmt::Display for Namespaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.each().into_iter().flatten().collect();
        match names.as_slice() {
            [] => f.write_str("all namespaces"),
            [only] => write!(f, "namespace {only}"),
            [others @ .., last] => write!(f, "namespaces {} and {last}", others.join(", ")),
        }
    }
}
