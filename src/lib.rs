//! podfit keeps Kubernetes pods the right size. This crate is the `podfit` program; it has no library interface.
//!
//! Each group of modules imports only from the groups above it. docs/architecture.md has the map.

// Pure: no I/O, no clock and no logging.
mod api;
mod base;
mod model;
mod patch;
mod plan;
mod recommend;
mod report;
mod sizing;

// I/O, and no decisions.
mod clock;
mod gitops;
mod http_server;
mod index;
mod k8s;
mod telemetry;
mod tls;
mod usage;

// Drivers, which never import each other.
mod agent;
mod agent_api;
mod chargeback;
mod controller;
mod webhook;

// Wiring.
mod cli;
mod serve;

#[cfg(test)]
mod fixtures;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod simulation;

pub use cli::main;
