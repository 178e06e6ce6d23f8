//! Datadog as a history source.
//!
//! Its rate limit is shared by a whole organization, so the server reads only each workload's past from it, and takes
//! live usage from the cluster. `client` makes the HTTP calls, `query` writes the queries, and `source` turns the results
//! into points.

mod client;
mod options;
mod query;
mod source;

pub use client::Datadog;
pub use options::Connection;
