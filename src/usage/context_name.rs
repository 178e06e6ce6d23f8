//! `{context}` in a store's flags, which lets one command read each of several clusters from the same store.

pub const PLACEHOLDER: &str = "{context}";
/// As it stands in the path of a parsed URL.
pub const PLACEHOLDER_IN_PATH: &str = "%7Bcontext%7D";
