//! Prometheus, or anything that speaks its API, as a history source and for guardrails.
//!
//! `client` makes the HTTP calls, `query` writes the PromQL, `reply` reads the results, and `source` turns them into
//! points. `service` finds a Prometheus inside the cluster, for commands that are given no URL. The clouds' stores also
//! need `sign_in`, `labels` and `split`.

mod client;
mod clusters;
mod labels;
mod options;
mod query;
mod reply;
mod service;
mod sign_in;
mod source;
mod split;

pub use client::Prometheus;
pub use options::Connection;
pub use query::text as query_text;
pub use service::Service;
#[cfg(any(test, fuzzing))]
pub use source::fuzz_reply;
