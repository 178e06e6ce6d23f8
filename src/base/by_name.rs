//! A map for the few containers of a pod, or the labels of an object. For the resources of two containers it allocates
//! 112 bytes, where a `BTreeMap` allocates 632, and the index has about ten such maps for every workload.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Index;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

/// In order of name, with no spare capacity.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ByName<V>(Box<[(SmolStr, V)]>);

impl<V> ByName<V> {
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(entry, _)| entry.as_str().cmp(name))
    }

    /// Among a few names, most differ in length and need no comparing.
    fn find(&self, name: &str) -> Option<usize> {
        if self.0.len() <= 8 { self.0.iter().position(|(entry, _)| entry == name) } else { self.position(name).ok() }
    }

    fn add(&mut self, at: usize, name: SmolStr, value: V) {
        self.edit(|entries| {
            entries.reserve_exact(1);
            entries.insert(at, (name, value));
        });
    }

    fn edit(&mut self, change: impl FnOnce(&mut Vec<(SmolStr, V)>)) {
        let mut entries = std::mem::take(&mut self.0).into_vec();
        change(&mut entries);
        self.0 = entries.into();
    }

    pub fn get(&self, name: &str) -> Option<&V> {
        self.find(name).map(|at| &self.0[at].1)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut V> {
        self.find(name).map(|at| &mut self.0[at].1)
    }

    pub fn get_or_default(&mut self, name: &str) -> &mut V
    where
        V: Default,
    {
        let at = self.find(name).map_or_else(|| self.position(name), Ok).unwrap_or_else(|at| {
            self.add(at, name.into(), V::default());
            at
        });
        &mut self.0[at].1
    }

    pub fn insert(&mut self, name: SmolStr, value: V) {
        match self.position(&name) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.add(at, name, value),
        }
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&str) -> bool) {
        self.edit(|entries| entries.retain(|(name, _)| is_kept(name)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, &V)> + Clone {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &SmolStr> + Clone {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.0.iter().map(|(_, value)| value)
    }
}

impl<V> Default for ByName<V> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<V> Index<&str> for ByName<V> {
    type Output = V;

    fn index(&self, name: &str) -> &V {
        self.get(name).expect("no entry has that name")
    }
}

impl<V> From<Vec<(SmolStr, V)>> for ByName<V> {
    /// Of two values with one name, the later is kept.
    fn from(mut entries: Vec<(SmolStr, V)>) -> Self {
        if !entries.is_sorted_by(|one, next| one.0 < next.0) {
            entries.reverse();
            entries.sort_by(|one, other| one.0.cmp(&other.0));
            entries.dedup_by(|one, other| one.0 == other.0);
        }
        Self(entries.into())
    }
}

impl<K: Into<SmolStr>, V> FromIterator<(K, V)> for ByName<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        let mut all = Vec::with_capacity(entries.size_hint().1.unwrap_or(0));
        all.extend(entries.map(|(name, value)| (name.into(), value)));
        all.into()
    }
}

impl<V> IntoIterator for ByName<V> {
    type Item = (SmolStr, V);
    type IntoIter = std::vec::IntoIter<(SmolStr, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_vec().into_iter()
    }
}

impl<V: fmt::Debug> fmt::Debug for ByName<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<V: Serialize> Serialize for ByName<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for ByName<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<V>(PhantomData<V>);

        impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
            type Value = ByName<V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ByName<V>, A::Error> {
                // Shrinking a list to fit leaves a hole in the heap. The length is only a claim, though.
                let mut entries = Vec::with_capacity(map.size_hint().unwrap_or(0).min(64));
                while let Some(entry) = map.next_entry()? {
                    entries.push(entry);
                }
                Ok(entries.into())
            }
        }

        deserializer.deserialize_map(Entries(PhantomData))
    }
}

impl<V: JsonSchema> JsonSchema for ByName<V> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        BTreeMap::<String, V>::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        BTreeMap::<String, V>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_stored_as_a_map_in_order_of_name_and_the_later_value_wins() {
        let entries = [("b", 1), ("c", 2), ("a", 3), ("b", 4)].map(|(name, value)| (name.to_owned(), value));
        let (mut by_name, mut map) = (ByName::from_iter(entries.clone()), BTreeMap::from(entries));
        *by_name.get_or_default("bb") += 5;
        map.insert("bb".into(), 5);
        assert_eq!(serde_json::to_string(&by_name).unwrap(), r#"{"a":3,"b":4,"bb":5,"c":2}"#);
        assert_eq!(postcard::to_stdvec(&by_name), postcard::to_stdvec(&map));
    }
}
