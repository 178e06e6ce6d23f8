//! Prometheus, or anything that speaks its API, as a history source and for guardrails.
//!
//! `client` makes the HTTP calls, `query` writes the PromQL, and `source` turns the results into points. `service`
//! finds a Prometheus inside the cluster, for commands that are given no URL.

mod client;
mod clusters;
mod options;
mod query;
mod service;
mod source;

pub use client::Prometheus;
pub use options::Connection;
pub use query::text as query_text;
pub use service::Service;
#[cfg(any(test, fuzzing))]
pub use source::fuzz_reply;
