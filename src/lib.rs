//! podfit keeps Kubernetes pods the right size. This crate is the `podfit` program; it has no library interface.
//!
//! Each group of modules imports only from the groups above it. docs/architecture.md has the map.

// Vocabulary.
mod by_name;
mod pace;
mod quantity;
mod reason;
mod resources;
mod schedule;

// Decisions: no I/O, no clock and no logging.
mod api;
mod model;
mod patch;
mod plan;
mod recommend;
mod sizing;

// Adapters: I/O, and no decisions.
mod clock;
mod cluster;
mod index;
mod telemetry;
mod tls;
mod usage;

// Drivers, which never import each other.
mod agent;
mod chargeback;
mod intake;
mod resizer;
mod webhook;

// Wiring.
mod cli;
mod serve;

#[cfg(test)]
mod fixtures;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use cli::main;
