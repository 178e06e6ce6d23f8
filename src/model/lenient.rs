//! Decodes an object field by field, so that one field of an unexpected type costs only that field.
//!
//! An HPA or a controller that failed to decode as a whole would look absent, and podfit would then act as if it were
//! not there. Custom kinds make that likely, since they reuse the names of built-in fields with types of their own.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Decodes a struct whose fields are marked with [`or_default`].
pub fn decode<'a, T: Deserialize<'a> + Default>(object: &'a Value) -> T {
    T::deserialize(object).unwrap_or_default()
}

/// For `deserialize_with`, under [`decode`] only: a parser of text could not go on after the error.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(T::deserialize(deserializer).unwrap_or_default())
}
